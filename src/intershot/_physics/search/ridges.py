"""Finds the ridges in spectrograms of the traces, at every window length in octaves."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import scipy.ndimage
import scipy.special

from intershot._physics.search.traces import PASSBAND, Traces
from intershot.kernels.signal import ridges as kernels
from intershot.kernels.signal.demodulation import transform_at
from intershot.kernels.signal.line_background import line_background
from intershot.kernels.signal.spectrogram import hann, spectrogram
from intershot.kernels.spec.arrays import Complex64, Float32, Float64, Indices, median

SHORTEST_WINDOW = 32
WINDOW_PREFERENCE = 0.15
"""A ridge's energy counts times its window to this power, since a longer one has less noise."""

# A longer window is taken at a lower rate. So a line is resolved to about a 400th of its frequency.
_MAX_NFFT = 2048
# The background is measured anew for about this many frames.
_TILE = 64
# A cell of noise starts a ridge with this probability.
_SEED_CHANCE = 1e-4
# Power this far below a tile's highest is rounding error.
_DYNAMIC_RANGE = 1e-10
# A frame still holds its ridge if this share of its power is left after stronger modes are removed.
_SHARE_LEFT = 0.3
_N_PROBED_FRAMES = 24
_WEAK, _CLEAR = 25, 200
# A ridge with fewer cycles in its window than the first number is probed with the second...
_FEW_CYCLES, _PROBE_CYCLES = 16, 16
# ...at these multiples of its frequency. This share of its peak must show in all traces' sum.
_PROBE_FACTORS, _SHARE_ABOVE = (1, 0.75, 0.65, 1.25, 1.35), 0.62
# Its beam must be this many times its sides, and more if its path may follow the noise's peaks.
_PEAK, _WEAK_PEAK = 1.5, 4.0

# The search's threads end with it, and so free what they keep here.
_THREAD = threading.local()


@dataclass(frozen=True)
class Ridge:
    """A line in one spectrogram. The arrays have a value for each frame in which it is seen."""

    level: int
    nfft: int
    starts: Float64
    """Each frame's first sample, at the level's rate."""
    frequencies: Float64
    power: Float64
    """The squared amplitude of the beam."""
    noise: Float64
    beam: Complex64
    pattern: Complex64

    @cached_property
    def window(self) -> int:
        return int(self.nfft * 2**self.level)

    @cached_property
    def times(self) -> Float64:
        return np.asarray(self.starts * 2**self.level + self.window / 2)

    @cached_property
    def frequency(self) -> float:
        return median(self.frequencies)

    @cached_property
    def span(self) -> tuple[float, float]:
        """The start of its first window, and the end of its last."""
        first, last = self.starts[[0, -1]] * 2**self.level
        return first, last + self.window

    @cached_property
    def is_weak(self) -> bool:
        """Whether it is long, and so near the noise that it may break off by chance."""
        return bool(len(self.starts) >= 8 and median(self.power / self.noise) < _WEAK)

    @cached_property
    def energy(self) -> float:
        """Its energy, less what choosing the peaks of noise adds. A burst's frames count little."""
        trust = np.minimum(1, 3 * median(self.noise) / self.noise)
        trust[self.power > _WEAK * self.noise] = 1  # A strong mode's own edges look like a burst.
        excess = np.maximum(self.power - 2 * self.noise, self.power / 4)
        return float(np.sum(trust * excess) * self.window / 2)

    @cached_property
    def priority(self) -> float:
        return float(self.energy * self.window**WINDOW_PREFERENCE)

    def stands_above(self, noise: float) -> bool:
        """Tell whether it would still be a ridge in noise of this power."""
        return bool(
            self.power.sum() > noise * kernels.needed_evidence(len(self.power), len(self.beam))
        )

    def what_is_left(self, traces: Traces) -> list["Ridge"]:
        """Give the parts that the traces still hold, now that stronger modes have been removed."""
        count = len(self.starts)
        probed = np.arange(count)
        if count > _N_PROBED_FRAMES:
            probed = np.linspace(0, count - 1, _N_PROBED_FRAMES).round().astype(int)
            probed = np.union1d(probed, np.argsort(self.power)[-3:])
        power = self._power_now(traces, probed)
        is_left = power > _SHARE_LEFT * self.power[probed]
        if is_left.mean() > 0.9 and power.sum() > 0.6 * self.power[probed].sum():
            return [self]
        if not np.any(is_left & (power > 8 * self.noise[probed])):
            return []
        if len(probed) < count:
            power = self._power_now(traces, np.arange(count))
        left = np.flatnonzero((power > _SHARE_LEFT * self.power) & (power > 4 * self.noise))
        parts = []
        for run in np.split(left, np.flatnonzero(np.diff(left) > 3) + 1):
            needed = kernels.needed_evidence(len(run), len(self.beam))
            if np.sum(power[run] / self.noise[run]) > needed:
                kept = self.starts[run], self.frequencies[run], power[run], self.noise[run]
                parts.append(Ridge(self.level, self.nfft, *kept, self.beam, self.pattern))
        return parts

    def _power_now(self, traces: Traces, frames: Indices) -> Float64:
        samples, frequencies = traces.levels[self.level], self.frequencies[frames] * 2**self.level
        taper = _hann(self.nfft, traces.count)
        cells = transform_at(samples, self.starts[frames], taper, frequencies)
        return np.asarray(np.abs(cells @ self.beam) ** 2, float)

    def is_in_wide_band(self, traces: Traces, times: Float64, frequencies: Float64) -> bool:
        """Tell whether a ridge of few cycles a window is, along a path, only a part of a wide band.

        Such a band fits into one bin or two. Its pattern also changes with the frequency, so a beam
        picks a peak out of it. A longer window and the sum of the traces show that there is none.
        """
        frequency = median(frequencies)
        if frequency * self.window > _FEW_CYCLES:
            return False
        # The probe would smear a clear chirp of a few cycles over its sides.
        is_brief = frequency * np.ptp(times) < _PROBE_CYCLES
        if is_brief and median(self.power / self.noise) > _CLEAR:
            return False
        level = int(np.clip(np.log2(0.2 / frequencies.max()), 0, self.level))
        samples, step = traces.levels[level], 2**level
        length = min(len(samples), round(_PROBE_CYCLES / frequency / step))
        count = int(np.clip(2 * np.ptp(times) / step / length + 1, 1, 8 * _N_PROBED_FRAMES))
        middles = np.linspace(times[0], times[-1], 2 * count + 1)[1::2]
        starts = np.clip(middles / step - length / 2, 0, len(samples) - length)
        path = step * np.interp(middles, times, frequencies)
        if self.is_weak:  # Its path follows the noise's peaks, which would then seem to stand out.
            path = scipy.ndimage.median_filter(path, 5, mode="nearest")
        taper = _hann(length, traces.count)
        cells = np.array([transform_at(samples, starts, taper, path * it) for it in _PROBE_FACTORS])
        power = np.abs(cells).astype(float) ** 2
        # No frame may count for much more than the others, as a burst's would.
        flanks = np.median(power[1:].sum(axis=2), axis=0) + 1e-30
        trust = 1 / np.maximum(flanks, 3 * median(flanks))
        # Nor may a trace that holds the noise which the channels share.
        levels = np.mean(trust @ power[1:], axis=0)
        scales = 1 / np.maximum(levels, 2 * median(levels) + 1e-30)
        beam = self.pattern.conj() * scales / np.sqrt(np.abs(self.pattern) ** 2 @ scales)
        (whole, whole_beside), (own, own_beside) = (
            (centre, np.sqrt(max(below * lower, above * higher)))
            for centre, below, lower, above, higher in (
                power @ scales @ trust,
                np.abs(cells @ beam) ** 2 @ trust,
            )
        )
        is_peak = own > (_WEAK_PEAK if self.is_weak else _PEAK) * own_beside
        return not (is_peak and whole - whole_beside > _SHARE_ABOVE * (own - own_beside))


def resolutions(traces: Traces) -> list[tuple[int, int]]:
    """List (level, nfft) for windows that double, up to the whole of the traces."""
    chosen, window = [], SHORTEST_WINDOW
    while window < 0.8 * traces.n_samples:
        nfft = min(window, _MAX_NFFT)
        chosen.append(((window // nfft).bit_length() - 1, nfft))
        window *= 2
    level = next(at for at, samples in enumerate(traces.levels) if len(samples) <= _MAX_NFFT)
    return [*chosen, (level, len(traces.levels[level]) // 2 * 2)]


def searched_band(n_samples: int) -> tuple[float, float]:
    """Give the lowest and the highest frequency at which a stretch of this length shows a ridge."""
    return kernels.FIRST_BIN / n_samples, 0.5 - 1 / min(n_samples, _MAX_NFFT)


def find_ridges(traces: Traces, level: int, nfft: int) -> list[Ridge]:
    """Find the ridges at one resolution."""
    samples = traces.levels[level]
    n_frames = -(-2 * (len(samples) - nfft) // nfft) + 1 if len(samples) > nfft + 1 else 1
    starts = np.linspace(0, len(samples) - nfft, n_frames).round()
    n_bins = int(PASSBAND * nfft) if level else nfft // 2 + 1
    spectra = _room_for_spectra(n_frames, n_bins, traces.count)
    spectrogram(samples, starts.astype(np.int64), nfft, spectra)
    edges = np.linspace(0, n_frames, max(1, round(n_frames / _TILE)) + 1).round().astype(int)
    tiles = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    weights = np.reciprocal(_background(spectra, edges))
    contrast = kernels.mean_contrast(spectra.view(np.float32).reshape(n_frames, -1), weights, tiles)
    least = scipy.special.gammainccinv(traces.count, _SEED_CHANCE) / traces.count
    seeds = kernels.find_seeds(contrast, least)
    seeds = seeds[np.argsort(-contrast.ravel()[seeds], kind="stable")]
    return [
        Ridge(
            level,
            nfft,
            starts[table[:, kernels.FRAME].astype(int)],
            table[:, kernels.BIN] / (nfft * 2**level),
            table[:, kernels.POWER],
            table[:, kernels.NOISE],
            beam,
            pattern,
        )
        for table, (beam, pattern) in zip(
            *kernels.follow_ridges(spectra, weights, tiles, contrast, seeds), strict=True
        )
    ]


@lru_cache(maxsize=64)
def _hann(nfft: int, n_traces: int) -> Float32:
    """Give the spectrogram's taper for (sample, trace)."""
    return np.repeat(hann(nfft), n_traces)


def _room_for_spectra(*shape: int) -> Complex64:
    """Lend this thread's array. The operating system would clear a new one page by page."""
    if len(getattr(_THREAD, "room", ())) < math.prod(shape):
        _THREAD.room = np.empty(math.prod(shape), np.complex64)
    return np.reshape(_THREAD.room[: math.prod(shape)], shape)


def _background(spectra: Complex64, edges: Indices) -> Float32:
    """Give the power that a line must stand above, as (tile, bin, trace)."""
    n_frames, n_bins, n_traces = spectra.shape
    parts = spectra.view(np.float32).reshape(n_frames, -1)
    means = kernels.geometric_mean_power(parts, edges).reshape(-1, n_bins, n_traces)
    floor = _DYNAMIC_RANGE * means.max(axis=(1, 2), keepdims=True) + 1e-20
    rows = np.ascontiguousarray(means.transpose(0, 2, 1), float).reshape(-1, n_bins)
    # The fewer frames a mean has, the more bins it takes to know the level or to trust a valley.
    n_flank = int(np.clip(60 // n_frames, 5, 24))
    levels = line_background(rows, n_flank, 2 + 200 / n_frames**1.5).reshape(-1, n_traces, n_bins)
    return np.ascontiguousarray(kernels.LOG_BIAS * levels.transpose(0, 2, 1) + floor, np.float32)
