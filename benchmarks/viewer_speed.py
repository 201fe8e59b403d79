"""Time the viewer as a user sees it: the command's own server, and a real Chromium.

Each time ends when the browser has the new picture and has painted a frame. The first picture is
timed from the request for the page, with an empty cache and a new server for each turn.
"""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import click
from harness import (
    COMMAND,
    TIMEOUT_S,
    Report,
    by_name,
    chunks_option,
    folder_option,
    scratch_folder,
    turns_option,
    write_reference_shot,
)

import intershot

_WAIT_S = 120
# A user's browser is already open, and a new one goes on starting for about this long.
_SETTLING_S = 2
# Runs its argument, and answers once another picture than the last one has been painted.
_UNTIL_DRAWN = """
const [action, done] = arguments;
const named = (name) => window.Bokeh?.documents[0]?.get_model_by_name(name);
const picture = () => named("image")?.data.image[0];
new Function("named", action)(named);
const check = () => {
  if (picture() === window.last_picture || !Bokeh.documents[0].is_idle) return setTimeout(check, 5);
  window.last_picture = picture();
  requestAnimationFrame(() => requestAnimationFrame(done));
};
check();
"""


@contextmanager
def serving(store, scratch):
    environment = os.environ | {"XDG_STATE_HOME": str(scratch)}
    command = [*COMMAND, "view", store, "--address", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def measure(store, scratch):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.browser import drag, in_bokeh, open_browser

    def seconds(action="", first=lambda: None):
        began = time.perf_counter()
        first()
        browser.execute_async_script(_UNTIL_DRAWN, action)
        return time.perf_counter() - began

    def zoom(share):
        """Time a drag over the middle of the picture, including the mouse's own moves."""
        start, end, low, high = in_bokeh(
            browser,
            "spectrogram",
            "[model.x_range.start, model.x_range.end, model.y_range.start, model.y_range.end]",
        )
        margin, inset = (end - start) * (1 - share) / 2, 0.02 * (high - low)
        corners = (start + margin, low + inset), (end - margin, high - inset)
        return seconds(first=lambda: drag(browser, "spectrogram", *corners))

    def choose(name, value):
        return seconds(f"named('{name}').setv({value})")

    with serving(store, scratch) as url, open_browser() as browser:
        browser.set_script_timeout(_WAIT_S)
        time.sleep(_SETTLING_S)
        times = {"The first picture": seconds(first=lambda: browser.get(url))}
        names = in_bokeh(browser, "cmp", "model.options.map(([name]) => name)")
        times["The whole shot's coherence"] = choose("show", {"active": 1})
        times["A new pair, for the whole shot"] = choose("cmp", {"value": names[0]})
        times["A zoom to 90 % of it"] = zoom(0.9)
        times["A zoom to a tenth of that"] = zoom(0.1)
        times["A zoom to a fiftieth of that"] = zoom(0.02)
    return times


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--store",
    type=click.Path(exists=True, file_okay=False),
    help="View this store. Without it, a reference shot is made, with a report and no pairs.",
)
@chunks_option(50, minimum=10)
@turns_option(3)
@folder_option()
def main(store, chunks, turns, folder):
    with scratch_folder(folder) as scratch, Report() as report:
        if store is None:
            store = scratch / "shot.zarr"
            run = [*COMMAND, "run", write_reference_shot(scratch, chunks), "-o", store, "--quick"]
            subprocess.run(run, check=True, capture_output=True, timeout=TIMEOUT_S)
        summary = intershot.status(store)
        print(f"{summary.n_chunks} chunks of {summary.n_channels} channels")
        times = by_name([measure(store, scratch) for _ in range(turns)])
        for label, values in times.items():
            report.figure(label, values, "s", at_most=3 if label == "The first picture" else 1)


if __name__ == "__main__":
    main()
