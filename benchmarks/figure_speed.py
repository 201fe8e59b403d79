"""Measures the figures of the signal itself: traces, time-radius images and scalograms.

Each is timed from the call to its PNG, for 0.1 s of the reference shot and for a long signal.
"""

import io
import time
import tracemalloc

import click
import matplotlib.pyplot as plt
import numpy as np
from harness import (
    Report,
    folder_option,
    in_turns,
    scratch_folder,
    turns_option,
    write_reference_shot,
)

import intershot

TIME, BAND = (0.05, 0.15), (6e3, 30e3)


def seconds_to_save(draw):
    start = time.perf_counter()
    draw().figure.savefig(io.BytesIO(), format="png")
    seconds = time.perf_counter() - start
    plt.close("all")
    return seconds


def zoomed(ax):
    ax.figure.canvas.draw()
    ax.set_xlim(5, 5.001)
    return ax


@click.command(help=__doc__, context_settings={"show_default": True})
@turns_option(3)
@folder_option()
def main(turns, folder):
    plt.switch_backend("agg")
    with Report() as report, scratch_folder(folder) as scratch:
        quick = {"analysis.statistics": []}
        shot = write_reference_shot(scratch, 10)
        intershot.run(shot, scratch / "shot.zarr", settings=quick, progress=False)
        plot = intershot.open(scratch / "shot.zarr").intershot.plot
        signal = np.random.default_rng(0).standard_normal((8, 5_000_000), np.float32)
        long = intershot.analyse(signal, 500e3, settings=quick).intershot.plot
        draws = {
            "192 raw traces of 0.1 s": lambda: plot.traces(time=TIME),
            "192 filtered traces of 0.1 s": lambda: plot.traces(time=TIME, band=BAND),
            "their filtered image": lambda: plot.traces(time=TIME, band=BAND, show="image"),
            "a scalogram of 0.1 s": lambda: plot.scalogram("GT1203", time=TIME),
            "a trace of 5 million samples": lambda: long.traces("0"),
            "the same, and a zoom": lambda: zoomed(long.traces("0")),
            "an image of 8 such channels": lambda: long.traces(show="image"),
        }
        timers = {name: lambda draw=draw: seconds_to_save(draw) for name, draw in draws.items()}
        for name, seconds in in_turns(timers, turns).items():
            report.figure(name, seconds, "s", at_most=2)
        tracemalloc.start()
        long.traces(band=BAND)
        peak = tracemalloc.get_traced_memory()[1]
        report.figure("memory for 8 such channels, filtered", peak / 1e6, "MB", at_most=300)


if __name__ == "__main__":
    main()
