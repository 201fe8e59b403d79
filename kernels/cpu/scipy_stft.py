"""The STFT for lengths that `signal/lane_fft.py` cannot do, around SciPy's FFT."""

from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from intershot.kernels.jit import kernel, summing_kernel
from intershot.kernels.jit.simd import (
    Array,
    Index,
    Sum,
    interleaved,
    loop,
    steps,
    vector_kernel,
    where,
)
from intershot.kernels.spec.arrays import Float32, Float64, batches
from intershot.kernels.spec.pair_plan import Tiling
from intershot.kernels.spec.segmenting import Segmenting

# One call of the FFT gets about this many samples, which stay in cache.
_FFT_SAMPLES = 40_000


def transform_channels(
    tiling: Tiling,
    segmenting: Segmenting,
    samples: NDArray[Any],
    origins: Float64,
    gains: Float64,
    first: int,
    energy: Float64,
    normalised: Float32,
) -> None:
    """Do what the function of this name in `lane_stft.py` does, for any nfft."""
    n_channels, n_samples = samples.shape
    window, hop, n_terms = segmenting.window, segmenting.hop, segmenting.n_trend_terms
    n_segments = segmenting.n_segments(n_samples)
    for rows in batches(n_channels, n_segments * len(window), _FFT_SAMPLES):
        signal = samples[rows].astype(np.float64)
        segments = np.empty((len(signal), n_segments, len(window)))
        _cut_segments(signal, origins[rows], gains[rows], window, hop, n_terms, segments)
        parts = scipy.fft.rfft(segments).view(np.float64)
        _normalise(tiling, parts, first + rows.start, energy, normalised)


@kernel
def _cut_segments(
    signal: Float64,
    origins: Float64,
    gains: Float64,
    window: Float64,
    hop: int,
    n_terms: int,
    segments: Float64,
) -> None:
    """Fill `segments` with the scaled, detrended and windowed signal."""
    n_segments, nfft = segments.shape[1:]
    middle = (nfft - 1) / 2
    ramp_norm = nfft * (nfft * nfft - 1.0) / 12
    for channel in range(len(signal)):
        samples, gain = signal[channel], gains[channel]
        if gain == 0:
            segments[channel] = 0
            continue
        for segment in range(n_segments):
            source, out = samples[segment * hop :], segments[channel, segment]
            # Subtracting a sample first is exact, so a large offset costs the mean no digits.
            origin = source[0] if n_terms else origins[channel]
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


@vector_kernel
def _normalise(
    tiling: Tiling, transforms: Array, first: Index, energy: Array, normalised: Array
) -> None:
    """Store the sum of |X|^2 over the segments in `energy`, and X over its root in `normalised`.

    `transforms` is (channel, segment, re and im in turn), and starts at the channel `first`.
    """
    n_lanes, width = tiling.n_lanes, 2 * tiling.n_lanes
    normalised.assume_ending(2, n_lanes)
    n_channels, n_segments, n_values = transforms.shape
    parts = range(0, width, 2), range(1, width, 2)  # the real lanes, and the imaginary ones
    for channel in loop(0, n_channels):
        for at in steps(n_values, width):
            group = Index(at.value) // width
            squares = Sum(width, n_bits=64)
            for segment in loop(0, n_segments):
                values = transforms.load(channel, segment, at)
                squares.add(values * values)
                normalised.prefetch(group + 1, first + channel, segment, 0, 0)
            total = squares.value.pick(parts[0]) + squares.value.pick(parts[1])
            energy.store(total, first + channel, group * n_lanes)
            gains = where(total > 0, total.like(1) / total.sqrt(), 0)
            gains = interleaved(gains, gains)
            for segment in loop(0, normalised.shape[2]):
                unit = (transforms.load(channel, segment, at) * gains).to_float32()
                for part, lanes in enumerate(parts):
                    normalised.store(unit.pick(lanes), group, first + channel, segment, part, 0)
