"""The short-time Fourier transform: float64 through the FFT, then normalised float32."""

import math
from dataclasses import dataclass
from functools import cached_property

import ducc0
import numpy as np

from intershot.kernels.arrays import Complex128, Float32, Float64, aligned_empty
from intershot.kernels.jit import kernel, summing_kernel
from intershot.kernels.segmenting import Segmenting
from intershot.kernels.tiling import Tiling

_DETREND_TERMS = {"none": 0, "constant": 1, "linear": 2}
# Channels go through the FFT in batches of about this many samples, to stay in cache.
_BATCH_SAMPLES = 40_000
# Smaller weights add nothing to a correlation, and their products would be slow denormals.
_NEGLIGIBLE_WEIGHT = 1e-12


@dataclass(frozen=True)
class Spectra:
    """One chunk's STFT, split into a shape and a size for each channel and frequency.

    `normalised` has unit length along the segments. Its sum of products is therefore the complex
    coherency, and float32 holds it well whatever the units or the spectrum's dynamic range.
    A flat or non-finite channel has zeros there, and NaN everywhere else.
    """

    normalised: Float32
    """(frequency group, channel, segment, re/im, lane); groups and channels padded with zeros."""
    auto_power: Float64
    """(channel, frequency): the one-sided density."""
    variance: Float64
    """(channel,): the windowed zero-lag autocorrelation."""
    variance_share: Float64
    """(channel, frequency): the part of the variance in one bin of the two-sided spectrum."""

    @cached_property
    def defined(self) -> Float32:
        """(channel, frequency): 1, or NaN where there is no power to normalise by."""
        return np.where(self.variance_share > 0, np.float32(1), np.float32(np.nan))

    @cached_property
    def weights(self) -> Float32:
        """(channel, frequency): coherency times two channels' weights is their normalised S."""
        weights = np.sqrt(self.variance_share)
        weights[weights < _NEGLIGIBLE_WEIGHT] = 0
        return weights.astype(np.float32)


def stft(signal: Float64, segmenting: Segmenting, tiling: Tiling) -> Spectra:
    """Transform `signal`, which is (channel, sample) and holds at least one segment."""
    n_channels, n_samples = signal.shape
    nfft, n_frequencies = segmenting.nfft, segmenting.n_frequencies
    n_segments = segmenting.n_segments(n_samples)
    if n_segments == 0:
        raise ValueError(f"{n_samples} samples hold no segment of {nfft}")
    n_groups = -(-n_frequencies // tiling.n_lanes)
    n_padded = n_channels + -n_channels % math.lcm(tiling.n_refs, tiling.n_cmps)

    normalised = aligned_empty((n_groups, n_padded, n_segments, 2, tiling.n_lanes))
    normalised[:, n_channels:] = 0
    energy = np.empty((n_channels, n_frequencies))
    scales = np.empty(n_channels)

    batch = min(n_channels, max(1, _BATCH_SAMPLES // (n_segments * nfft)))
    segments = np.empty((batch, n_segments, nfft))
    transforms = np.empty((batch, n_segments, n_frequencies), np.complex128)
    n_terms = _DETREND_TERMS[segmenting.detrend]
    for first in range(0, n_channels, batch):
        count = min(batch, n_channels - first)
        rows = slice(first, first + count)
        _cut_segments(
            signal[rows], segmenting.window, segmenting.hop, n_terms, segments, scales[rows]
        )
        ducc0.fft.r2c(segments[:count], axes=(2,), out=transforms[:count])
        _normalise(transforms[:count], first, normalised, energy)

    one_sided = energy * segmenting.n_sides
    total = one_sided.sum(axis=1)
    total[total == 0] = np.nan
    scales[np.isnan(total)] = np.nan
    with np.errstate(over="ignore"):  # samples beyond 1e154 have no power in float64
        to_power = scales**2 / (n_segments * np.sum(segmenting.window**2))
        return Spectra(
            normalised,
            auto_power=one_sided * (to_power / segmenting.sample_rate)[:, None],
            variance=total * to_power / nfft,
            variance_share=energy / total[:, None],
        )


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


@kernel
def _normalise(transforms: Complex128, first: int, normalised: Float32, energy: Float64) -> None:
    """Sum |X|^2 over the segments, and store X divided by the root of that sum."""
    n_channels, n_segments, n_frequencies = transforms.shape
    n_groups, n_lanes = normalised.shape[0], normalised.shape[4]
    gains = np.empty(n_frequencies)
    row = np.zeros((2, n_groups * n_lanes), np.float32)
    for offset in range(n_channels):
        channel = first + offset
        sums = energy[channel]
        sums[:] = 0
        for segment in range(n_segments):
            values = transforms[offset, segment]
            for frequency in range(n_frequencies):
                sums[frequency] += values[frequency].real ** 2 + values[frequency].imag ** 2
        for frequency in range(n_frequencies):
            gains[frequency] = 1 / np.sqrt(sums[frequency]) if sums[frequency] > 0 else 0.0
        for segment in range(n_segments):
            values = transforms[offset, segment]
            for frequency in range(n_frequencies):
                row[0, frequency] = values[frequency].real * gains[frequency]
                row[1, frequency] = values[frequency].imag * gains[frequency]
            for group in range(n_groups):
                for lane in range(n_lanes):
                    at = np.uint64(group * n_lanes + lane)
                    normalised[group, channel, segment, 0, lane] = row[0, at]
                    normalised[group, channel, segment, 1, lane] = row[1, at]
