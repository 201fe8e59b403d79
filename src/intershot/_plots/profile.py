"""Draws the figure of `submit-workflow profile`: a run's queue, workers and ingest over time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from intershot._plots.canvas import set_title
from intershot._plots.text import escape
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.stages import STAGES
from intershot.pipelines.tools.profile import Profile, occupancy

_MAX_BINS, _MIN_BINS = 200, 40
_COLOURS = {
    "receive": "0.55",
    "read": "#56B4E9",
    "stft": "#009E73",
    "pairs": "#0072B2",
    "write": "#E69F00",
}


def draw_profile(profile: Profile, name: str) -> Figure:
    """Return the figure. A dotted line marks where one run ended and the next one resumed."""
    figure = Figure((8, 6.5), dpi=120, layout="constrained")
    queue, workers, ingest = figure.subplots(3, sharex=True, height_ratios=[3, 3, 1.4])
    n_bins = int(np.clip(profile.n_chunks / 4, _MIN_BINS, _MAX_BINS))
    edges = np.linspace(0, profile.seconds, n_bins + 1)
    set_title(queue, escape(name))
    _draw_queue(queue, profile)
    _draw_workers(workers, profile, edges)
    receiving = _mean_count(*profile.ingest_laps, edges)
    ingest.stairs(receiving, edges, fill=True, color=_COLOURS["receive"])
    ingest.set(ylabel="chunks in the\ningest actor", xlabel="time since the first chunk (s)")
    ingest.set(xlim=(0, profile.seconds), ylim=(0, 1.05 * max(1, receiving.max())))
    for ax in (queue, workers, ingest):
        ax.set_ylim(bottom=0)
        for end in profile.run_ends[:-1]:
            ax.axvline(end, color="0.3", linestyle=":")
    figure.align_ylabels()
    return figure


def _draw_queue(ax: Axes, profile: Profile) -> None:
    """Draw how long each chunk waited, at the time at which it left the queue."""
    start, waited = profile.tasks.start, profile.tasks.waited
    ax.plot(
        start,
        waited,
        ".",
        markersize=4,
        color=_COLOURS["pairs"],
        clip_on=False,
        in_layout=False,
        rasterized=True,
    )
    ax.set_ylabel("a chunk's time in the queue (s)")


def _draw_workers(ax: Axes, profile: Profile, edges: Float64) -> None:
    """Stack the number of threads that were in each stage of a task."""
    elapsed = profile.tasks.elapsed
    # With several shards, the stages "pairs" and "write" alternate. They are drawn as if in a row.
    before = np.cumsum(elapsed, axis=1) - elapsed
    starts, floor = profile.tasks.start[:, None] + before, np.zeros(len(edges) - 1)
    for label, colour in _COLOURS.items():
        stage = STAGES.index(label)
        top = floor + _mean_count(starts[:, stage], elapsed[:, stage], edges)
        ax.stairs(top, edges, baseline=floor, fill=True, color=colour, label=label)
        floor = top
    ends = [0, *profile.run_ends]
    ax.stairs(profile.run_threads, ends, baseline=None, color="black", label="all threads")
    ax.set(ylabel="busy worker threads", ylim=(0, 1.25 * max(profile.run_threads)))
    ax.legend(loc="upper center", ncols=6, frameon=False, columnspacing=1)


def _mean_count(starts: Float64, lengths: Float64, edges: Float64) -> Float64:
    """Return how many of the intervals were under way, on average, in each bin of time."""
    is_timed = np.isfinite(starts + lengths)
    if not is_timed.any():
        return np.zeros(len(edges) - 1)
    times, counts = occupancy(starts[is_timed], lengths[is_timed])
    integral = np.concatenate([[0], np.cumsum(counts[:-1] * np.diff(times))])
    return np.asarray(np.diff(np.interp(edges, times, integral)) / np.diff(edges))
