"""Headless Chromium, kept off the network."""

import contextlib
import os
import shutil

from selenium import webdriver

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
