"""Headless Chromium, kept off the network."""

import contextlib
import os
import shutil

from selenium import webdriver
from selenium.webdriver.common.actions.action_builder import ActionBuilder

QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server"
)
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def why_no_browser():
    """Return the reason to skip a browser test, or None if it can run."""
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        return "needs chromium and chromedriver"
    return None


@contextlib.contextmanager
def open_browser(width=1400, height=900):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in [*QUIET.split(), ONLY_LOOPBACK, f"--window-size={width},{height}"]:
        options.add_argument(flag)
    if os.geteuid() == 0:  # Chromium does not start as root otherwise.
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        browser.set_page_load_timeout(60)
        yield browser


def in_bokeh(browser, name, expression):
    """Evaluate JavaScript with `model` as the page's Bokeh model of that name."""
    return browser.execute_script(
        f"const model = window.Bokeh?.documents[0]?.get_model_by_name('{name}');"
        f"return model ? {expression} : null;"
    )


# Bokeh's elements lie in nested shadow roots, which selectors do not enter, but its views do.
_FIND_VIEW = """
const find = (view) =>
  view.model.name === arguments[0] ? view : (view.child_views ?? []).map(find).find(Boolean);
const view = Object.values(Bokeh.index).filter((it) => it?.model).map(find).find(Boolean);
"""


def in_view(browser, name, expression):
    """Evaluate JavaScript with `view` as what shows the Bokeh model of that name."""
    return browser.execute_script(f"{_FIND_VIEW} return view ? {expression} : null;", name)


def bokeh_elements(browser, name, selector):
    """Return the elements within a Bokeh widget, such as its buttons or links."""
    return in_view(browser, name, f"[...view.el.shadowRoot.querySelectorAll('{selector}')]") or []


def drag(browser, name, start, end):
    """Drag the mouse over a plot, between points in its own coordinates. Equal ones click."""
    in_view(browser, name, "view.el.scrollIntoView({block: 'nearest'})")
    pixel = (
        "[view.el.getBoundingClientRect().left + view.frame.x_scale.compute({}),"
        " view.el.getBoundingClientRect().top + view.frame.y_scale.compute({})]"
    )
    (x0, y0), (x1, y1) = (in_view(browser, name, pixel.format(*it)) for it in (start, end))
    actions = ActionBuilder(browser, duration=20)
    mouse = actions.pointer_action.move_to_location(round(x0), round(y0)).pointer_down()
    if start != end:
        mouse.move_to_location(round((x0 + x1) / 2), round((y0 + y1) / 2))
        mouse.move_to_location(round(x1), round(y1))
    mouse.pointer_up()
    actions.perform()
