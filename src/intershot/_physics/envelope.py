"""Reduces the signal to its extremes in bins of time, so that a long trace keeps every spike."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from intershot._physics.filtering import filtered
from intershot._reader.parallel import on_cores
from intershot._reader.samples import chunk_edges, chunks_of, mean_level, selected_spans
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.core.status import ChannelFlag
from intershot.pipelines.core.timeline import Span, cut_chunks

_BLOCK_VALUES = 2**21
# A block holds this many periods of the filter's slowest response, so its margins cost little.
_BLOCK_PERIODS = 40


@dataclass(frozen=True)
class Envelope:
    """Some channels in bins of time. The values are (row, bin), and NaN where there is none."""

    limits: Float64
    """Each bin's start and end in s, as (bin, 2). No bin crosses a gap in time."""
    minimum: Float64
    maximum: Float64
    mean: Float64
    is_masked: NDArray[np.bool_]
    """Whether the channel's results are masked at any moment of the bin."""


def as_recorded(view: View) -> View:
    """Return a view of the samples themselves, which no flag hides and no preprocessing changes.

    Only the channels that the user has marked as bad stay masked. dT/T is about the level of this
    view's time, also in every narrower view that is made from the result, so that zooming in does
    not move a trace.
    """
    shot, recorded = view.shot, copy.copy(view.shot)
    recorded.steps = ()
    recorded.is_masked = (shot.flags & ChannelFlag.MARKED_BAD.value) != 0
    rows = np.arange(len(shot.channels))
    chunks = chunks_of(shot, selected_spans(view))
    level = mean_level(shot, chunks, rows)
    level = np.where(np.isnan(level), mean_level(shot, shot.finished, rows), level)
    if np.isnan(level[view.rows]).all():
        # The dT/T of a faulty channel may be huge, so it is given only if it drowns no sound one.
        level = mean_level(recorded, chunks, rows)
    recorded.mean_level = np.broadcast_to(level, shot.is_masked.shape)
    return replace(view, shot=recorded)


def envelope(view: View, n_bins: int, time: tuple[float, float] | None = None) -> Envelope:
    """Return the extremes of the signal `as_recorded`, in about `n_bins` bins of whole samples.

    The signal is filtered to the view's band, if it has one. If there are no more samples than
    bins, each bin is one sample. `time` zooms in on a part of the view.
    """
    spans = selected_spans(view if time is None else replace(view, interval=time))
    return envelope_of_spans(view, spans, math.ceil(sum(it.n_samples for it in spans) / n_bins))


def envelope_of_spans(view: View, spans: list[Span], width: int) -> Envelope:
    """Return the extremes in bins of `width` samples. Only a few blocks are in memory at a time."""
    recorded, rate, length = as_recorded(view), view.shot.sample_rate, _block_length(view)
    firsts = [np.arange(0, span.n_samples, width) for span in spans]
    starts = np.concatenate([span.start + at for span, at in zip(spans, firsts, strict=True)])
    stops = np.minimum(starts + width, np.repeat([it.stop for it in spans], list(map(len, firsts))))
    times = np.concatenate([it.t_start + at / rate for it, at in zip(spans, firsts, strict=True)])

    def reduce(block: Span) -> tuple[slice, Float64]:
        first, last = np.searchsorted(starts, [block.start, block.stop - 1], "right")
        cuts = np.maximum(starts[first - 1 : last] - block.start, 0)
        parts = [_reduce(signal, cuts) for _, signal in filtered(recorded, [block])]
        return slice(first - 1, last), np.concatenate(parts, axis=1)

    low, high = np.full((2, len(view.rows), len(starts)), np.nan)
    total, count = np.zeros((2, *low.shape))
    bytes_each = 8 * 8 * max(length, _BLOCK_VALUES)
    for bins, part in on_cores(reduce, cut_chunks(spans, length, rate), bytes_each):
        low[:, bins], high[:, bins] = (
            np.fmin(low[:, bins], part[0]),
            np.fmax(high[:, bins], part[1]),
        )
        total[:, bins] += part[2]
        count[:, bins] += part[3]
    limits = np.column_stack([times, times + (stops - starts) / rate])
    mean = total / np.where(count, count, np.nan)
    return Envelope(limits, low, high, mean, _is_masked(view, starts, stops))


def _block_length(view: View) -> int:
    low, high = view.band or (0, math.inf)
    slowest = min((hertz for hertz in (low, high - low) if hertz > 0), default=math.inf)
    settling = min(_BLOCK_PERIODS * view.shot.sample_rate / slowest, chunk_edges(view.shot)[-1])
    return max(_BLOCK_VALUES // len(view.rows), math.ceil(settling), 1)


def _reduce(signal: Float64, cuts: Indices) -> Float64:
    """Return the minimum, maximum, sum and count of the finite samples from each cut on."""
    is_finite = np.isfinite(signal)
    if is_finite.all():
        known, count = signal, np.tile(np.diff(cuts, append=signal.shape[1]), (len(signal), 1))
    else:
        signal, known = np.where(is_finite, signal, np.nan), np.where(is_finite, signal, 0)
        count = np.add.reduceat(is_finite, cuts, axis=1, dtype=np.int64)
    low, high = np.fmin.reduceat(signal, cuts, axis=1), np.fmax.reduceat(signal, cuts, axis=1)
    return np.stack([low, high, np.add.reduceat(known, cuts, axis=1), count])


def _is_masked(view: View, starts: Indices, stops: Indices) -> NDArray[np.bool_]:
    """Tell for each (row, bin) whether any of the bin's chunks is masked."""
    first, last = np.searchsorted(chunk_edges(view.shot), [starts, stops - 1], "right")
    n_before = np.pad(np.cumsum(view.shot.is_masked[:, view.rows], axis=0), [(1, 0), (0, 0)])
    return np.asarray(n_before[last] > n_before[first - 1]).T
