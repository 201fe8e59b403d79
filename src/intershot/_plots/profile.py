"""Draws the figure of `submit-workflow profile`: a run's progress, workers, queue and ingest."""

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
    panels = [(_draw_progress, 2.2), (_draw_workers, 2.6)]
    # The chunks that tasks read from a file pass through neither the queue nor the actor.
    if profile.has_queued_chunks:
        panels.append((_draw_queue, 2.6))
    if len(profile.ingest_laps[0]):
        panels.append((_draw_ingest, 1.3))
    heights = [height for _, height in panels]
    figure = Figure((8, sum(heights)), dpi=120, layout="constrained")
    axes = figure.subplots(len(panels), sharex=True, height_ratios=heights)
    for ax, (draw, _) in zip(axes, panels, strict=True):
        draw(ax, profile)
        ax.set_ylim(bottom=0)
        for end in profile.run_ends[:-1]:
            ax.axvline(end, color="0.3", linestyle=":")
    set_title(axes[0], escape(name))
    axes[-1].set(xlim=(0, profile.seconds), xlabel="time since the first chunk (s)")
    figure.align_ylabels()
    return figure


def _draw_progress(ax: Axes, profile: Profile) -> None:
    """Count the finished chunks, beside the pace at which the diagnostic recorded them."""
    ends = profile.finishing_times
    ax.step([0, *ends], np.arange(len(ends) + 1), where="post", color=_COLOURS["pairs"])
    ax.set(ylabel="chunks finished", ylim=(0, 1.05 * max(1, len(ends))))
    pace = [0, len(ends) * profile.chunk_seconds], [0, len(ends)]
    ax.plot(*pace, color="0.3", linestyle="--", linewidth=1, label="real time")
    ax.legend(loc="lower right", frameon=False)


def _draw_ingest(ax: Axes, profile: Profile) -> None:
    edges = _bin_edges(profile)
    receiving = _mean_count(*profile.ingest_laps, edges)
    ax.stairs(receiving, edges, fill=True, color=_COLOURS["receive"])
    ax.set(ylabel="chunks in the\ningest actor", ylim=(0, 1.05 * max(1, receiving.max())))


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


def _draw_workers(ax: Axes, profile: Profile) -> None:
    """Stack the number of threads that were in each stage of a task."""
    elapsed, edges = profile.tasks.elapsed, _bin_edges(profile)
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


def _bin_edges(profile: Profile) -> Float64:
    n_bins = int(np.clip(profile.n_chunks / 4, _MIN_BINS, _MAX_BINS))
    return np.linspace(0, profile.seconds, n_bins + 1)


def _mean_count(starts: Float64, lengths: Float64, edges: Float64) -> Float64:
    """Return how many of the intervals were under way, on average, in each bin of time."""
    is_timed = np.isfinite(starts + lengths)
    if not is_timed.any():
        return np.zeros(len(edges) - 1)
    times, counts = occupancy(starts[is_timed], lengths[is_timed])
    integral = np.concatenate([[0], np.cumsum(counts[:-1] * np.diff(times))])
    return np.asarray(np.diff(np.interp(edges, times, integral)) / np.diff(edges))
