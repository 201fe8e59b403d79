"""The short-time Fourier transform: float64 through the FFT, then normalised float32."""

import math
from collections.abc import Iterable

import ducc0
import numpy as np

from intershot.kernels.jit import kernel, summing_kernel
from intershot.kernels.jit.simd import Array, Index, Sum, interleaved, loop, vector_kernel, where
from intershot.kernels.jit.tiling import Tiling
from intershot.kernels.spec.arrays import Float64, aligned_empty
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.spectra import Spectra

# Channels go through the FFT with about this many samples, to stay in cache.
_FFT_SAMPLES = 40_000


def stft(
    batches: Iterable[Float64], shape: tuple[int, ...], segmenting: Segmenting, tiling: Tiling
) -> Spectra:
    """Transform a (channel, sample) signal of this shape, which comes some channels at a time."""
    n_channels, n_samples = shape
    nfft, n_frequencies = segmenting.nfft, segmenting.n_frequencies
    n_segments = segmenting.n_segments(n_samples)
    if n_segments == 0:
        raise ValueError(f"{n_samples} samples hold no segment of {nfft}")
    n_groups = -(-n_frequencies // tiling.n_lanes)
    n_padded = n_channels + -n_channels % math.lcm(tiling.n_refs, tiling.n_cmps)

    normalised = aligned_empty((n_groups, n_padded, n_segments, 2, tiling.n_lanes))
    normalised[:, n_channels:] = 0
    energy = np.empty((n_channels, n_groups * tiling.n_lanes))
    scales = np.empty(n_channels)

    most = min(n_channels, max(1, _FFT_SAMPLES // (n_segments * nfft)))
    segments = np.empty((most, n_segments, nfft))
    transforms = np.zeros((most, n_segments, n_groups * tiling.n_lanes), np.complex128)
    window, n_terms, first = segmenting.window, segmenting.n_trend_terms, 0
    for signal in (it[at : at + most] for it in batches for at in range(0, len(it), most)):
        count = len(signal)
        _cut_segments(signal, window, segmenting.hop, n_terms, segments, scales[first:])
        ducc0.fft.r2c(segments[:count], axes=(2,), out=transforms[:count, :, :n_frequencies])
        _normalise(tiling, transforms[:count].view(np.float64), first, normalised, energy)
        first += count
    return Spectra(normalised, energy[:, :n_frequencies], scales, segmenting)


@kernel
def _cut_segments(
    signal: Float64, window: Float64, hop: int, n_terms: int, segments: Float64, scales: Float64
) -> None:
    """Detrend, window and divide by a scale. A flat or non-finite channel gives zeros."""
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
        # A power of two changes no digit.
        scales[channel] = 2.0 ** max(-1000, math.frexp(spread / len(used))[1])
        gain = 1 / scales[channel]

        for segment in range(n_segments):
            source, out = samples[segment * hop :], segments[channel, segment]
            # Taking off a sample first is exact, so a large offset costs the mean no digits.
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
    """Zero only if all samples are equal, and finite only if all are."""
    first, total = samples[0], 0.0
    for sample in range(len(samples)):
        total += abs(samples[sample] - first)
    return total


@vector_kernel
def _normalise(
    tiling: Tiling, transforms: Array, first: Index, normalised: Array, energy: Array
) -> None:
    """Sum |X|^2 over the segments, and store X divided by the root of that sum."""
    n_lanes, width = tiling.n_lanes, 2 * tiling.n_lanes
    normalised.assume_ending(2, n_lanes)
    n_channels, n_segments, _ = transforms.shape
    parts = range(0, width, 2), range(1, width, 2)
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
