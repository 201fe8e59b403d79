"""Averages the signal itself: round events, or over the cycles of a mode."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.filtering import filtered
from intershot._physics.labels import about
from intershot._physics.windows import checked_window, mode_phase
from intershot._reader.samples import gapless_spans, seconds_to_samples, selected_spans, span_times
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import SAMPLE_TOLERANCE, Span

_MAX_VALUES = 2 * 10**7
_FEWEST_PHASES, _MOST_PHASES = 4, 32
# The blocks' levels and the waveform are fitted in turn. Each turn gains a factor of ten or more.
_N_TURNS = 3
# More blocks of cycles would be less independent, and fewer would give a rougher error.
_N_BLOCKS = 24


def event_average(view: View, events: Float64, window: Any, step: float | None) -> xr.Dataset:
    """Return the mean signal against the time from an event, with its standard error.

    An event counts if its whole window was recorded, and for a channel if that is unmasked in it.
    For the error, each event is taken about its own level, so that a slow drift does not count.
    """
    shot, rate = view.shot, view.shot.sample_rate
    limits = np.array(checked_window(window, events)) * rate
    first, last = (int(it) for it in np.ceil(limits - SAMPLE_TOLERANCE))
    stride = 1 if step is None else seconds_to_samples(step, shot, "step")
    if (n_lags := (last - first) // stride) < 1:
        raise InputError(f"window is shorter than one step, of {stride / rate:g} s.")
    spans, is_whole = _spans_round(view, events, first, first + n_lags * stride)
    if n_lags * len(view.rows) > _MAX_VALUES:
        raise InputError(
            f"That would be {n_lags:,} times, and {_MAX_VALUES // len(view.rows):,} fit. Give a "
            "shorter window, or a step in seconds."
        )
    lags = (first + stride * np.arange(n_lags) + (stride - 1) / 2) / rate
    before = slice(np.count_nonzero(lags < 0) or n_lags)
    mean, error = np.empty((2, len(view.rows), n_lags))
    counts = np.empty(len(view.rows), int)
    for batch, signal in filtered(view, spans):
        repeats = signal.reshape(len(signal), len(spans), n_lags, stride).mean(axis=3)
        is_used = np.isfinite(repeats).all(axis=2)
        counts[batch], repeats[~is_used] = is_used.sum(axis=1), 0
        count = counts[batch, np.newaxis]
        mean[batch] = repeats.sum(axis=1) / _nan_unless_positive(count)
        repeats -= mean[batch, np.newaxis]
        if n_lags > 1:  # A single lag is its own level.
            repeats -= repeats[..., before].mean(axis=2, keepdims=True)
        repeats[~is_used] = 0
        squares = np.einsum("cel,cel->cl", repeats, repeats)
        error[batch] = np.sqrt(squares / _nan_unless_positive(count * (count - 1)))
    result = _labelled(view, spans, "lag", mean, error, mean[:, before].mean(axis=1))
    result["n_averaged"] = "channel", counts, about("events in the mean")
    result.attrs["n_left_out"] = int((~is_whole).sum())
    return result.assign_coords(
        lag=("lag", lags, about("time from the event", "s")),
        event_time=("event", events[is_whole], about("time of the event", "s")),
    )


def phase_average(view: View, ref: int, n_phases: int | None) -> xr.Dataset:
    """Return the mean signal against the phase that `ref` has in the view's band.

    The signal itself is not filtered, so that it keeps the mode's harmonics.
    """
    from scipy.sparse import csr_array

    spans = selected_spans(view)
    mode = mode_phase(view, ref, spans)
    n_phases = n_phases or _usual_count(mode.angles)
    cycles, bins, samples = _cells(np.concatenate(mode.angles), n_phases)
    if (n_cycles := int(cycles.max()) + 1) < 2:
        raise InputError("time holds less than two cycles of the mode.")
    if max(n_cycles, len(view.rows)) * n_phases > _MAX_VALUES:
        raise InputError(f"{n_phases:,} phases are too many. Lower n_phases, or shorten time.")
    shape = n_cycles * n_phases, sum(span.n_samples for span in spans)
    add_up = csr_array((np.ones(len(samples)), (cycles * n_phases + bins, samples)), shape)
    all_counts = add_up.sum(axis=1).reshape(n_cycles, n_phases)
    rate = view.shot.sample_rate
    clock = np.concatenate([span.t_start + np.arange(span.n_samples) / rate for span in spans])
    time_sums = (add_up @ clock).reshape(n_cycles, n_phases)

    mean, error, n_averaged = np.full((3, len(view.rows), n_phases), np.nan)
    for batch, signal in filtered(replace(view, band=None), spans):
        for row, values in enumerate(signal, batch.start):
            sums = (add_up @ values).reshape(n_cycles, n_phases)
            is_used = np.isfinite(sums) & (all_counts > 0)
            n_averaged[row] = is_used.sum(axis=0)
            if is_used.any():
                blocks = _in_blocks(np.where(is_used, [all_counts, sums, time_sums], 0))
                mean[row], error[row] = _mean_cycle(*blocks)
    n_known = _nan_unless_positive(np.isfinite(mean).sum(axis=1))
    result = _labelled(view, spans, "phase", mean, error, np.nansum(mean, axis=1) / n_known)
    result["n_averaged"] = (
        ("phase", "channel"),
        n_averaged.T.astype(int),
        about("cycles in the mean"),
    )
    result.attrs["noise_share"] = mode.noise_share
    centres = 2 * np.pi * np.arange(n_phases) / n_phases
    return result.assign_coords(
        phase=("phase", centres, about("phase of the mode", "rad")), ref=view.shot.channels[ref]
    )


def _spans_round(view: View, events: Float64, first: int, last: int) -> tuple[list[Span], Any]:
    """Return the windows round the events' nearest samples, and which events have a whole one."""
    rate, spans, is_whole = view.shot.sample_rate, [], np.zeros(len(events), bool)
    for whole in gapless_spans(view.shot, view.available):
        nearest = np.rint((events - whole.t_start) * rate)
        fits = (nearest + first >= 0) & (nearest + last <= whole.n_samples) & ~is_whole
        spans += [whole.part(int(at) + first, int(at) + last, rate) for at in nearest[fits]]
        is_whole |= fits
    if not spans:
        start, end = view.shot.extent
        raise InputError(
            f"No event has its whole window, {first / rate:g} to {last / rate:g} s from it, in the "
            f"Dataset. The shot runs from {start:g} to {end:g} s."
        )
    return spans, is_whole


def _usual_count(phases: list[Float64]) -> int:
    """Return the largest power of two of phases that the samples fill well.

    A wide bin lowers the crests. The samples of many cycles fill more bins than one cycle's do,
    unless the frequency divides the sample rate.
    """
    steps = np.concatenate([np.diff(angles) for angles in phases])
    steps = np.abs(steps[np.isfinite(steps)])
    period = 2 * np.pi / np.median(steps) if len(steps) else 1
    known = np.concatenate([angles[np.isfinite(angles)] for angles in phases])
    count = _MOST_PHASES
    while count > max(period, _FEWEST_PHASES):
        bins = np.rint(known * count / (2 * np.pi)).astype(int) % count
        least = max(_N_BLOCKS, len(known) / count / 2)
        fits = 2 * count * len(known) / period <= _MAX_VALUES
        if fits and np.bincount(bins, minlength=count).min() >= least:
            break
        count //= 2
    return count


def _cells(phases: Float64, n_phases: int) -> tuple[Indices, Indices, Indices]:
    """Return the cycle and the bin of each sample that has a phase, and those samples."""
    samples = np.flatnonzero(np.isfinite(phases))
    turns, bins = np.divmod(np.rint(phases[samples] * n_phases / (2 * np.pi)).astype(int), n_phases)
    # The count of turns starts again after a gap, which must not join two distant cycles.
    steps = np.diff(turns, prepend=turns[0])
    has_restarted = (steps < -1) | (np.diff(samples, prepend=samples[0]) > 1)
    serial = turns + np.cumsum(has_restarted) * (np.ptp(turns) + 1)
    return np.unique(serial, return_inverse=True)[1], bins, samples


def _in_blocks(totals: Float64) -> Float64:
    """Add up totals of (quantity, cycle, phase) over blocks of cycles. The first is the counts.

    Noise near the mode's frequency lasts for many cycles, so only such blocks are independent.
    """
    cycles = np.flatnonzero(totals[0].any(axis=1))
    n_blocks = min(len(cycles), _N_BLOCKS)
    return np.add.reduceat(totals, cycles[np.arange(n_blocks) * len(cycles) // n_blocks], axis=1)


def _mean_cycle(counts: Float64, sums: Float64, time_sums: Float64) -> tuple[Float64, Float64]:
    """Return the mean waveform and its standard error, from totals of samples as (block, phase).

    A slow drift must neither shape the waveform nor count as noise. So each block has a level of
    its own, and a slope that follows its neighbours' levels.
    """
    by_phase, by_block = np.maximum(counts.sum(axis=0), 1), counts.sum(axis=1)
    centres = time_sums.sum(axis=1) / by_block
    lateness = time_sums - counts * centres[:, np.newaxis]
    mean = sums.sum(axis=0) / by_phase
    for _ in range(_N_TURNS):
        levels = (sums.sum(axis=1) - counts @ mean) / by_block
        slopes = np.gradient(levels, centres) if len(levels) > 1 else np.zeros(1)
        drift = levels[:, np.newaxis] * counts + slopes[:, np.newaxis] * lateness
        mean = (sums - drift).sum(axis=0) / by_phase
    squares = np.sum((sums - drift - counts * mean) ** 2, axis=0)
    n_blocks = np.count_nonzero(counts, axis=0)
    error = np.sqrt(squares * n_blocks / _nan_unless_positive(n_blocks - 1)) / by_phase
    return np.where(n_blocks > 0, mean, np.nan), error


def _labelled(
    view: View, spans: list[Span], axis: str, mean: Float64, error: Float64, level: Float64
) -> xr.Dataset:
    shot, times = view.shot, span_times(spans, view.shot.sample_rate)
    name, units = labels.quantity(shot, view.rows), shot.units_of(view.rows)
    return xr.Dataset(
        {
            "signal": ((axis, "channel"), mean.T, about(f"mean {name}", units)),
            "error": ((axis, "channel"), error.T, about(f"standard error of {name}", units)),
            "level": ("channel", level, about(f"level of {name}", units)),
        },
        labels.channel_coordinates(shot, view.rows, times),
        labels.provenance(replace(view, spans=None), times),
    )


def _nan_unless_positive(divisors: Any) -> Float64:
    return np.where(divisors > 0, divisors, np.nan)
