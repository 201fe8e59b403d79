"""Computes the page's spectrograms and its trace from the raw signal, whatever the run's STFT."""

import math
from dataclasses import replace

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from intershot._physics.modes.signals import RawSignal
from intershot._physics.search.reduction import Signal
from intershot._reader.samples import gapless_spans
from intershot._reader.view import View
from intershot._report.framing import Frame
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.core.timeline import within

_MOST_COLUMNS = 800
# A window spans at most this many columns, which bounds the work for a long one.
_COLUMNS_IN_WINDOW = 6
_BATCH_SAMPLES = 2**18
# A spectrum is interpolated if the band has fewer bins than this.
_SMOOTH_BINS = 100
# The background is a running median over this share of the bins, which no line or mode fills.
_BACKGROUND_SHARE = 0.3


def contrast(view: View, frame: Frame) -> tuple[Float64, Float64]:
    """Return the channels' mean power over their backgrounds, and the frequencies of its bins.

    The power is (column, bin), in equal columns across the frame's time. A column that has no
    samples is NaN.
    """
    rate, length = view.shot.sample_rate, frame.time[1] - frame.time[0]
    n_window = 2 * round(frame.window * rate / 2)
    padding = math.ceil(_SMOOTH_BINS / (frame.window * (frame.band[1] - frame.band[0])))
    nfft = scipy.fft.next_fast_len(n_window * padding, real=True)
    first = math.floor(frame.band[0] * nfft / rate)
    bins = slice(first, min(math.ceil(frame.band[1] * nfft / rate), nfft // 2) + 1)
    n_columns = min(_MOST_COLUMNS, math.ceil(_COLUMNS_IN_WINDOW * length / frame.window))
    # A column that is long averages segments, which overlap by a quarter or more.
    n_averaged = math.ceil(length / n_columns / (0.75 * frame.window))
    n_segments = n_columns * n_averaged
    centres = frame.time[0] + (np.arange(n_segments) + 0.5) * length / n_segments

    around = frame.time[0] - frame.window, frame.time[1] + frame.window
    signals = _stretches(view, frame.channels, around)
    n_channels = signals[0].n_channels if signals else 1
    power, counts = np.zeros((n_columns, n_channels, bins.stop - first)), np.zeros(n_columns)
    for signal in signals:
        inside = np.flatnonzero((centres >= signal.t_start) & (centres < signal.t_end))
        if signal.n_samples < n_window or not len(inside):
            continue
        starts = np.rint((centres[inside] - signal.t_start) * rate).astype(int) - n_window // 2
        starts = np.clip(starts, 0, signal.n_samples - n_window)
        n_batches = min(len(inside), math.ceil(len(inside) * nfft / _BATCH_SAMPLES))
        for batch in np.array_split(np.arange(len(inside)), n_batches):
            columns, edges = np.unique(inside[batch] // n_averaged, return_index=True)
            spectra = _spectra(signal, starts[batch], n_window, nfft, bins)
            power[columns] += np.add.reduceat(spectra, edges)
            counts[columns] += np.diff(edges, append=len(batch))
    frequencies = np.arange(first, bins.stop) * rate / nfft
    power /= np.where(counts, counts, np.nan)[:, None, None]
    is_free = np.ones(len(frequencies), bool)
    for low, high in frame.filled_bands:
        is_free &= (frequencies < low) | (frequencies > high)
    if counts.any():
        power /= _background(power[counts > 0], n_averaged, is_free)
    return power.mean(axis=1), frequencies


def envelope(view: View, channel: int, time: tuple[float, float]) -> Float64:
    """Return a channel's lowest and highest sample in equal columns, as (2, column), or NaN.

    A calibrated channel is given in volts above its dark level.
    """
    rate, length = view.shot.sample_rate, time[1] - time[0]
    n_columns = max(1, min(_MOST_COLUMNS, math.floor(length * rate)))
    limits = np.full((2, n_columns), np.nan)
    for signal in _stretches(view, [channel], time):
        borders = (time[0] - signal.t_start + np.arange(n_columns + 1) * length / n_columns) * rate
        edges = np.clip(np.rint(borders).astype(int), 0, signal.n_samples)
        columns, samples = np.flatnonzero(np.diff(edges)), signal.read(0, signal.n_samples)[0]
        for row, extreme in zip(limits, (np.fmin, np.fmax), strict=True):
            row[columns] = extreme(row[columns], extreme.reduceat(samples, edges[columns]))
    if (calibration := view.shot.diagnostic.calibration) is not None:
        row = view.rows[channel]
        limits = limits * calibration.volts_per_count[row] - calibration.dark_level[row]
    return limits


def _stretches(view: View, channels: list[int], time: tuple[float, float]) -> list[Signal]:
    """Read as the search does, since the usual reader masks clipped channels."""
    shot, raw = view.shot, RawSignal(replace(view, rows=view.rows[sorted(channels)]))
    return raw.stretches(within(list(gapless_spans(shot, view.available)), time, shot.sample_rate))


def _spectra(signal: Signal, starts: Indices, n_window: int, nfft: int, bins: slice) -> Float64:
    """Return the power of the segments that begin at these samples, as (segment, channel, bin)."""
    samples = signal.read(int(starts[0]), int(starts[-1]) + n_window)
    # Small integers are exact in float32, which is quicker. Other signals may need the range.
    kind = np.float32 if samples.dtype.kind in "iu" and samples.itemsize <= 2 else np.float64
    windows = sliding_window_view(samples, n_window, axis=1)
    segments: NDArray[np.floating] = windows[:, starts - starts[0]].astype(kind)
    segments -= segments.mean(axis=2, keepdims=True)
    segments *= np.hanning(n_window + 2)[1:-1].astype(kind)
    spectra = scipy.fft.rfft(segments, nfft)[:, :, bins]
    return np.asarray(np.abs(spectra) ** 2, float).swapaxes(0, 1)


def _background(power: Float64, n_averaged: int, is_free: NDArray[np.bool_]) -> Float64:
    """Return the mean power of each (channel, bin) in the absence of modes and events.

    It is interpolated across the bins that are not free of lasting modes.
    """
    # The median of a chi-squared variable lies this far below its mean.
    usual = np.median(power, axis=0) / (1 - 1 / (9 * n_averaged)) ** 3
    if is_free.any():
        bins = np.arange(len(is_free))
        usual = np.array([np.interp(bins, bins[is_free], row[is_free]) for row in usual])
    reach = round(_BACKGROUND_SHARE * usual.shape[1] / 2)
    # The outermost bins are too low, since a segment's mean is removed, so their neighbours pad.
    padded = np.pad(usual, [(0, 0), (reach, reach)], mode="maximum", stat_length=1 + reach // 6)
    smooth = np.median(sliding_window_view(padded, 2 * reach + 1, axis=1), axis=2)
    # Without a floor, the rounding errors of a filtered or noiseless signal would look like modes.
    floor = np.maximum(1e-9 * power.mean(axis=0).max(axis=1, keepdims=True), np.finfo(float).tiny)
    return np.asarray(np.maximum(smooth, floor))
