"""The short-time Fourier transform on the CPU.

It stays in float64 through the FFT, since in float32 the strongest bins' rounding would swamp the
weak ones. Only the normalised result is dropped to float32.
"""

import math

import ducc0
import numpy as np

from intershot.kernels.jit import kernel, summing_kernel
from intershot.kernels.jit.simd import Array, Index, Sum, interleaved, loop, vector_kernel, where
from intershot.kernels.spec.arrays import Float64, aligned_empty
from intershot.kernels.spec.pair_plan import Tiling
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.spectra import Spectra

# One call of the FFT gets about this many samples, which stay in cache.
_FFT_SAMPLES = 40_000


class Stft:
    """The STFT of one chunk, which is given its channels in order, a batch at a time."""

    def __init__(
        self, n_channels: int, n_samples: int, segmenting: Segmenting, tiling: Tiling
    ) -> None:
        self._segmenting, self._tiling = segmenting, tiling
        nfft, n_segments = segmenting.nfft, segmenting.n_segments(n_samples)
        if n_segments == 0:
            raise ValueError(f"{n_samples} samples hold no segment of {nfft}")

        # Frequencies are padded to whole vectors, and channels to whole tiles.
        n_groups = math.ceil(segmenting.n_frequencies / tiling.n_lanes)
        n_bins = n_groups * tiling.n_lanes
        n_padded = n_channels + -n_channels % math.lcm(tiling.n_refs, tiling.n_cmps)
        self._normalised = aligned_empty((n_groups, n_padded, n_segments, 2, tiling.n_lanes))
        self._normalised[:, n_channels:] = 0
        self._energy = np.empty((n_channels, n_bins))
        self._scales = np.empty(n_channels)
        self._n_done = 0

        self._channels_per_fft = min(n_channels, max(1, _FFT_SAMPLES // (n_segments * nfft)))
        self._segments = np.empty((self._channels_per_fft, n_segments, nfft))
        self._transforms = np.zeros((self._channels_per_fft, n_segments, n_bins), np.complex128)

    def add_channels(self, signal: Float64) -> None:
        """Detrend, window, transform and normalise the next channels, as (channel, sample)."""
        window, hop = self._segmenting.window, self._segmenting.hop
        n_terms, n_frequencies = self._segmenting.n_trend_terms, self._segmenting.n_frequencies
        for start in range(0, len(signal), self._channels_per_fft):
            rows, first = signal[start : start + self._channels_per_fft], self._n_done
            segments, transforms = self._segments[: len(rows)], self._transforms[: len(rows)]
            _cut_segments(rows, window, hop, n_terms, segments, self._scales[first:])
            ducc0.fft.r2c(segments, axes=(2,), out=transforms[..., :n_frequencies])
            parts = transforms.view(np.float64)
            _normalise(self._tiling, parts, first, self._normalised, self._energy)
            self._n_done += len(rows)

    def spectra(self) -> Spectra:
        """Give the result, once all channels have been added."""
        energy = self._energy[:, : self._segmenting.n_frequencies]
        return Spectra(self._normalised, energy, self._scales, self._segmenting)


@kernel
def _cut_segments(
    signal: Float64, window: Float64, hop: int, n_terms: int, segments: Float64, scales: Float64
) -> None:
    """Fill `segments` with the detrended and windowed signal, divided by each channel's scale.

    The scale keeps squares within range in any units. A flat or non-finite channel gives zeros,
    and its scale is NaN.
    """
    n_segments, nfft = segments.shape[1:]
    middle = (nfft - 1) / 2
    ramp_norm = nfft * (nfft * nfft - 1.0) / 12
    for channel in range(len(signal)):
        samples = signal[channel]
        used = samples[: (n_segments - 1) * hop + nfft]
        spread = _distance_from_first(used)
        if spread == 0 or not np.isfinite(spread + _distance_from_first(samples)):
            scales[channel] = np.nan
            segments[channel] = 0
            continue
        # Dividing by a power of two changes no digit.
        scales[channel] = 2.0 ** max(-1000, math.frexp(spread / len(used))[1])
        gain = 1 / scales[channel]

        for segment in range(n_segments):
            source, out = samples[segment * hop :], segments[channel, segment]
            # Subtracting a sample first is exact, so a large offset costs the mean no digits.
            origin = source[0] if n_terms else 0.0
            for sample in range(nfft):
                out[sample] = (source[sample] - origin) * gain
            mean = _total(out) / nfft if n_terms else 0.0
            if n_terms == 2:
                slope = _first_moment(out, middle) / ramp_norm
                for sample in range(nfft):
                    out[sample] -= slope * (sample - middle)
            for sample in range(nfft):
                out[sample] = (out[sample] - mean) * window[sample]


@summing_kernel
def _total(values: Float64) -> float:
    total = 0.0
    for sample in range(len(values)):
        total += values[sample]
    return total


@summing_kernel
def _first_moment(values: Float64, middle: float) -> float:
    total = 0.0
    for sample in range(len(values)):
        total += values[sample] * (sample - middle)
    return total


@summing_kernel
def _distance_from_first(samples: Float64) -> float:
    """Sum the distances, which is zero only for a flat row and finite only for a finite one."""
    first, total = samples[0], 0.0
    for sample in range(len(samples)):
        total += abs(samples[sample] - first)
    return total


@vector_kernel
def _normalise(
    tiling: Tiling, transforms: Array, first: Index, normalised: Array, energy: Array
) -> None:
    """Store the sum of |X|^2 over the segments in `energy`, and X over its root in `normalised`.

    `transforms` is (channel, segment, re and im in turn), and starts at the channel `first`.
    """
    n_lanes, width = tiling.n_lanes, 2 * tiling.n_lanes
    normalised.assume_ending(2, n_lanes)
    n_channels, n_segments, _ = transforms.shape
    parts = range(0, width, 2), range(1, width, 2)  # the real lanes, and the imaginary ones
    for channel in loop(0, n_channels):
        for group in loop(0, normalised.shape[0]):
            squares = Sum(width, n_bits=64)
            for segment in loop(0, n_segments):
                values = transforms.load(channel, segment, group * width, n_lanes=width)
                squares.add(values * values)
                normalised.prefetch(group + 1, first + channel, segment, 0, 0)
            total = squares.total.pick(parts[0]) + squares.total.pick(parts[1])
            energy.store(total, first + channel, group * n_lanes)
            gains = where(total > 0, total.like(1) / total.sqrt(), 0)
            gains = interleaved(gains, gains)
            for segment in loop(0, n_segments):
                values = transforms.load(channel, segment, group * width, n_lanes=width)
                unit = (values * gains).to_float32()
                for part, lanes in enumerate(parts):
                    normalised.store(unit.pick(lanes), group, first + channel, segment, part, 0)
