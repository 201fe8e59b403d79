"""Make shots for the table of shots, and read it, in its HTML or in a browser."""

import contextlib
import time
from html.parser import HTMLParser
from pathlib import Path

import intershot
from intershot.pipelines.catalogue import State
from intershot.pipelines.catalogue.outcome import as_outcome
from intershot.pipelines.catalogue.record import new_record, write_record
from support.browser import in_bokeh
from support.campaigns import write_shot


def outcome(name, state=State.COMPLETE, modes=None, **fields):
    """Make a shot's outcome without any file."""
    record = new_record(state, "", 0) | {"modes": modes}
    return as_outcome(Path("/shots"), f"{name}.zarr", record, has_store=True)._replace(**fields)


def mode(frequency_hz, **keys):
    usual = {"t_start": 0.0, "t_end": 1.0, "n": None, "m": None, "behaviour": "steady"}
    return {"frequency_hz": frequency_hz} | usual | keys


def run_day(client, folder):
    """Make two reported shots, with modes at 40 kHz and at 45 and 110 kHz, and a refused one."""
    settings, output = {"analysis.statistics": [], "store.report": True}, folder / "out"
    for name, modes in {"monday/101": {40e3: 3}, "tuesday/102": {45e3: 3, 110e3: 2}}.items():
        shot = write_shot(folder / f"{name}.npz", modes)
        intershot.run(shot, output / f"{name}.zarr", settings=settings, client=client)
    refuse(output / "103.zarr", "It is <b>empty</b>.", time.time())
    return output


def refuse(store, reason, came=0):
    """Leave the record of an input that got no store."""
    write_record(store, new_record(State.REFUSED, "", came) | {"reason": reason})


class _Cells(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.rows, self._is_in_cell = [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        if tag == "tr":
            self.rows.append([])
        elif tag == "td":
            self.rows[-1].append("")
            self._is_in_cell = True

    def handle_endtag(self, tag):
        self._is_in_cell = self._is_in_cell and tag != "td"

    def handle_data(self, data):
        if self._is_in_cell:
            self.rows[-1][-1] += data


def rows_of(text):
    """Return the text of each cell of a table, without its head."""
    return [row for row in _Cells(text).rows if row]


def rows_in(browser, name="shots"):
    return rows_of(in_bokeh(browser, name, "model.text") or "")


def states_in(browser):
    return [(name, state) for name, state, *_ in rows_in(browser)]


def lost_server_notice(browser):
    """Return the notice that the page has lost its server, "" if it is hidden, or None if early."""
    return browser.execute_script(
        "const it = document.getElementById('lost-server');"
        "return it && (it.hidden ? '' : it.textContent)"
    )


def is_wider_than_screen(browser):
    return browser.execute_script(
        "return document.documentElement.scrollWidth > document.documentElement.clientWidth"
    )


@contextlib.contextmanager
def screen_of(browser, width, height):
    """Emulate a screen, which may be narrower than Chromium's window can be."""
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
