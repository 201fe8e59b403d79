"""Draws the figure of `profile` and `bench-imaging`: the progress, the workers and the queues."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from intershot._plots.canvas import set_title
from intershot._plots.text import escape
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.tools.profile import Profile, Timeline, occupancy

_MAX_BINS, _MIN_BINS = 200, 40
_GREY, _BLUE, _ORANGE = "0.55", "#0072B2", "#E69F00"
# The stages take these colours in their order, but writing is always orange.
_COLOURS = (_GREY, "#56B4E9", "#009E73", _BLUE, "#CC79A7")

_Panel: TypeAlias = tuple[Callable[[Axes], None], float]
"""What draws a panel, and its height in inches."""


def draw_profile(profile: Profile, name: str) -> Figure:
    """Return the figure of a store's runs."""
    timeline = profile.timeline()
    panels: list[_Panel] = []
    # The chunks that tasks read from a file pass through neither the queue nor the actor.
    if profile.has_queued_chunks:
        panels.append((partial(_draw_queue, profile), 2.6))
    if len(profile.ingest_laps[0]):
        panels.append((partial(_draw_ingest, profile, _bin_edges(timeline)), 1.3))
    figure = draw_timeline(timeline, name, *panels)
    progress, n_chunks = figure.axes[0], len(timeline.finishing_times)
    pace = [0, n_chunks * profile.chunk_seconds], [0, n_chunks]
    progress.plot(*pace, color="0.3", linestyle="--", linewidth=1, label="real time")
    progress.legend(loc="lower right", frameon=False)
    figure.axes[-1].set_xlabel("time since the first chunk (s)")
    return figure


def draw_timeline(timeline: Timeline, name: str, *more_panels: _Panel) -> Figure:
    """Return the figure of any workload, with more panels below its own.

    A dotted line marks where one run ended and the next one resumed.
    """
    own = [(_draw_progress, 2.2), (_draw_workers, 2.6)]
    if timeline.traffic:
        own.append((_draw_traffic, 2.2))
    panels: list[_Panel] = [(partial(draw, timeline), height) for draw, height in own]
    panels += more_panels
    heights = [height for _, height in panels]
    figure = Figure((8, sum(heights)), dpi=120, layout="constrained")
    axes = figure.subplots(len(panels), sharex=True, height_ratios=heights)
    for ax, (draw, _) in zip(axes, panels, strict=True):
        draw(ax)
        ax.set_ylim(bottom=0)
        for end in timeline.run_ends[:-1]:
            ax.axvline(end, color="0.3", linestyle=":")
    set_title(axes[0], escape(name))
    axes[-1].set(xlim=(0, timeline.run_ends[-1]), xlabel="time since the first task (s)")
    figure.align_ylabels()
    return figure


def _draw_progress(timeline: Timeline, ax: Axes) -> None:
    ends = timeline.finishing_times
    ax.step([0, *ends], np.arange(len(ends) + 1), where="post", color=_BLUE)
    ax.set(ylabel=f"{timeline.unit} finished", ylim=(0, 1.05 * max(1, len(ends))))


def _draw_ingest(profile: Profile, edges: Float64, ax: Axes) -> None:
    receiving = _mean_count(*profile.ingest_laps, edges)
    ax.stairs(receiving, edges, fill=True, color=_GREY)
    ax.set(ylabel="chunks in the\ningest actor", ylim=(0, 1.05 * max(1, receiving.max())))


def _draw_queue(profile: Profile, ax: Axes) -> None:
    """Draw how long each chunk waited, at the time at which it left the queue."""
    start, waited = profile.tasks.start, profile.tasks.waited
    ax.plot(
        start,
        waited,
        ".",
        markersize=4,
        color=_BLUE,
        clip_on=False,
        in_layout=False,
        rasterized=True,
    )
    ax.set_ylabel("a chunk's time in the queue (s)")


def _draw_workers(timeline: Timeline, ax: Axes) -> None:
    """Stack the number of threads that were in each stage of a task."""
    edges, colours = _bin_edges(timeline), iter(_COLOURS)
    floor = np.zeros(len(edges) - 1)
    for label, (starts, lengths) in timeline.stages.items():
        top = floor + _mean_count(starts, lengths, edges)
        colour = _ORANGE if label == "write" else next(colours)
        ax.stairs(top, edges, baseline=floor, fill=True, color=colour, label=label)
        floor = top
    ends = [0, *timeline.run_ends]
    ax.stairs(timeline.run_threads, ends, baseline=None, color="black", label="all threads")
    ax.set(ylabel="busy worker threads", ylim=(0, 1.25 * max(timeline.run_threads)))
    n_entries = len(timeline.stages) + 1
    ax.legend(loc="upper center", ncols=n_entries, frameon=False, columnspacing=1, handlelength=1)


def _draw_traffic(timeline: Timeline, ax: Axes) -> None:
    """Draw the rate of each kind of transfer. One transfer's bytes are spread over its time."""
    edges, highest = _bin_edges(timeline), 1.0
    for (label, laps), colour in zip(timeline.traffic.items(), (_BLUE, _ORANGE), strict=False):
        starts, lengths, n_bytes = laps
        lengths = np.maximum(lengths, 1e-6)
        rates = _mean_count(starts, lengths, edges, n_bytes / lengths / 1e6)
        ax.stairs(rates, edges, baseline=None, color=colour, label=label)
        highest = max(highest, rates.max())
    ax.set(ylabel="MB/s", ylim=(0, 1.3 * highest))
    ax.legend(loc="upper center", ncols=2, frameon=False)


def _bin_edges(timeline: Timeline) -> Float64:
    n_bins = int(np.clip(len(timeline.finishing_times) / 4, _MIN_BINS, _MAX_BINS))
    return np.linspace(0, timeline.run_ends[-1], n_bins + 1)


def _mean_count(
    starts: Float64, lengths: Float64, edges: Float64, weights: Float64 | float = 1.0
) -> Float64:
    """Return how many of the intervals were under way, on average, in each bin of time."""
    is_timed = np.isfinite(starts + lengths)
    if not is_timed.any():
        return np.zeros(len(edges) - 1)
    weights = np.broadcast_to(weights, starts.shape)
    times, counts = occupancy(starts[is_timed], lengths[is_timed], weights[is_timed])
    integral = np.concatenate([[0], np.cumsum(counts[:-1] * np.diff(times))])
    return np.asarray(np.diff(np.interp(edges, times, integral)) / np.diff(edges))
