"""Time the viewer's page of a large folder, and the dashboard's, in a real Chromium.

Each time ends when the browser has the new rows and has painted a frame. The folder's index exists
beforehand, as it does once a watch or a query has been there.
"""

import sys
import time
from pathlib import Path

import click
from campaign_speed import build_campaign
from harness import (
    Report,
    by_name,
    count_option,
    folder_option,
    local_cluster,
    scratch_folder,
    turns_option,
)
from viewer_speed import serving

import intershot
from intershot._api.progress import LineDisplay
from intershot.cluster.dashboard import offer_dashboard
from intershot.pipelines.catalogue import Catalogue

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.browser import open_browser
from support.campaigns import write_shot
from support.shot_table import refuse

_WAIT_S = 120
# A user's browser is already open, and a new one goes on starting for about this long.
_SETTLING_S = 2
# Runs its argument, and answers once other rows than the last ones have been painted.
_UNTIL_LISTED = """
const [action, done] = arguments;
const named = (name) => window.Bokeh?.documents[0]?.get_model_by_name(name);
new Function("named", action)(named);
const check = () => {
  const rows = named("shots")?.text;
  const is_new = rows?.includes("<table") && rows !== window.last_rows;
  if (!is_new || !Bokeh.documents[0].is_idle) return setTimeout(check, 5);
  window.last_rows = rows;
  requestAnimationFrame(() => requestAnimationFrame(done));
};
check();
"""


def seconds_until_listed(browser, action="", first=lambda: None):
    began = time.perf_counter()
    first()
    browser.execute_async_script(_UNTIL_LISTED, action)
    return time.perf_counter() - began


def measure_viewer(browser, output, scratch):
    def choose(name, values):
        return seconds_until_listed(browser, f"named('{name}').setv({values})")

    def add_shot():
        refuse(output / f"new-{time.time_ns()}.zarr", "It is empty.", time.time() + 3600)

    with serving(output, scratch) as url:
        time.sleep(_SETTLING_S)
        return {
            ("The first rows", 3): seconds_until_listed(browser, first=lambda: browser.get(url)),
            ("A new shot, until it shows", 3): seconds_until_listed(browser, first=add_shot),
            ("A filter on the modes", 1): choose("to_khz", {"value": "20"}),
            ("A search", 1): choose("search", {"value_input": "77"}),
        }


@click.command(help=__doc__, context_settings={"show_default": True})
@count_option("--shots", 10_000, "The folder has this many shots, with five modes each.", 1000)
@turns_option(3)
@folder_option()
def main(shots, turns, folder):
    with (
        Report() as report,
        scratch_folder(folder) as scratch,
        local_cluster(scratch, 1) as client,
        open_browser() as browser,
    ):
        browser.set_script_timeout(_WAIT_S)
        shot, settings = write_shot(scratch / "one.npz", {20e3: 3}), {"store.report": True}
        store = intershot.run(shot, scratch / "one.zarr", settings=settings, client=client).store
        _, output = build_campaign(store, scratch, shots)
        Catalogue(output).refresh()
        times = by_name([measure_viewer(browser, output, scratch) for _ in range(turns)])
        for (label, target), values in times.items():
            report.figure(label, values, "s", at_most=target)
        offer_dashboard(client, None, LineDisplay(), output, output)
        url = client.dashboard_link.replace("status", "intershot")
        seconds = seconds_until_listed(browser, first=lambda: browser.get(url))
        report.figure("The dashboard's first rows, with its import of Bokeh", seconds, "s")


if __name__ == "__main__":
    main()
