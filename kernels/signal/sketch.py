"""Sketches a block of samples: how noisy each channel is, and in which patterns lines stand out.

The search for modes cannot afford every channel of a large shot. The sketches tell it which few
sums of channels are worth searching.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from intershot.kernels.jit import kernel, summing_kernel
from intershot.kernels.spec.arrays import Complex64, Float32, Float64, batches
from intershot.kernels.spec.sketch import MEANS, N_MEANS, N_PATTERNS, NOISE, PATTERNS, SKETCH_WIDTH

# Bands this many bins wide suit anything from a steady line to a hundredth of the block.
_WIDTHS = (2, 8, 32, 128)
_N_FLANK_BANDS = 8
# A channel sees a band if its log-likelihood against its flanks is above this.
_SEEN = 2.5
# Noise seldom reaches this sum of the channels' excess over that, with a little for each channel.
_LEAST_SCORE, _SCORE_PER_CHANNEL = 22.0, 0.07
# The sum of those channels must reach this log-likelihood, against flanks at least this wide.
_LEAST_BEAM_SCORE, _FLANK_BINS = 35.0, 24
_BATCH_VALUES = 2**17


def sketch(samples: NDArray[Any]) -> Float32:
    """Sketch (channel, sample) as (channel, `SKETCH_WIDTH`). A non-finite channel gives zeros."""
    n_channels, n_samples = samples.shape
    result = np.zeros((n_channels, SKETCH_WIDTH), np.float32)
    if samples.dtype == np.float16:
        samples = samples.astype(np.float32)
    if n_samples < 4 * N_MEANS:
        return result
    spectra = np.empty((n_channels, n_samples // 2 + 1), np.complex64)
    noise, means = np.empty(n_channels), np.empty((n_channels, N_MEANS))
    for batch in batches(n_channels, n_samples, _BATCH_VALUES):
        tapered = np.empty(samples[batch].shape, np.float32)
        _measure(samples[batch], noise[batch], means[batch])
        noise[batch][~np.isfinite(noise[batch])] = 0
        _scale(samples[batch], means[batch], noise[batch], _taper(n_samples), tapered)
        spectra[batch] = scipy.fft.rfft(tapered)
    result[:, NOISE], result[:, MEANS] = noise, np.where(noise[:, None] > 0, means, 0)
    for place, pattern in enumerate(_find_patterns(spectra)):
        result[:, PATTERNS.start + 2 * place] = pattern.real
        result[:, PATTERNS.start + 2 * place + 1] = pattern.imag
    return result


@cache
def _taper(n_samples: int) -> Float32:
    """Give a window that is flat but for its ends, so that a short mode counts wherever it is."""
    distance = np.minimum(np.arange(n_samples), np.arange(n_samples, 0, -1)) / n_samples
    return np.asarray(np.sin(np.pi / 2 * np.minimum(1, distance / 0.06)) ** 2, np.float32)


def _find_patterns(spectra: Complex64) -> list[Complex64]:
    """Give the patterns of the bands that stand out most. A pattern's squared norm is its score."""
    power, bands = _pair_power(spectra.view(np.float32)), []
    least = _LEAST_SCORE + _SCORE_PER_CHANNEL * len(spectra)
    for width in _WIDTHS:
        if width > _WIDTHS[0]:
            power = _sum_in_fours(power)
        excess = _excess(power, width)
        scores = excess.sum(axis=0)
        for band in np.argsort(-scores)[: 3 * N_PATTERNS]:
            if scores[band] > least:
                bands.append((scores[band], band * width, width, excess[:, band] > 0))
    patterns: list[Complex64] = []
    is_taken = np.zeros(spectra.shape[1], bool)
    for score, start, width, is_seen in sorted(bands, key=lambda band: -band[0]):
        if len(patterns) < N_PATTERNS and not is_taken[start : start + width].any():
            is_taken[start - width : start + 2 * width] = True
            pattern = _pattern_in(spectra, is_seen, start, width)
            if pattern is not None:
                patterns.append(np.zeros(len(spectra), np.complex64))
                patterns[-1][is_seen] = pattern * np.sqrt(score)
    return patterns


def _pattern_in(
    spectra: Complex64, is_seen: NDArray[np.bool_], start: int, width: int
) -> Complex64 | None:
    """Give a band's pattern in the channels that see it, or None if it is only turbulence.

    Turbulence has many patterns. Its channels also rise and fall together, and so count as one.
    """
    reach, cells = max(width, _FLANK_BINS), spectra[is_seen, start : start + width]
    below = spectra[is_seen, max(0, start - width - reach) : start - width]
    above = spectra[is_seen, start + 2 * width : start + 2 * width + reach]
    pattern = cells[:, np.argmax(np.sum(np.abs(cells) ** 2, axis=0))]
    for _ in range(3):  # power iteration
        pattern = cells @ (cells.conj().T @ pattern)
        pattern /= np.linalg.norm(pattern)
    parts = [part for part in (cells, below, above) if part.size]
    own, *own_flanks = (np.mean(np.abs(pattern.conj() @ part) ** 2) for part in parts)
    whole, *flanks = (np.sum(np.abs(part) ** 2) / part.shape[1] for part in parts)
    ratio = max(1.0, own / (max(own_flanks) + 1e-30))
    is_peak = width * (ratio - 1 - math.log(ratio)) > _LEAST_BEAM_SCORE and whole > 1.5 * max(
        flanks
    )
    return pattern if is_peak and own > (whole - max(flanks)) / 2 else None


@summing_kernel
def _measure(samples: NDArray[Any], noise: Float64, means: Float64) -> None:
    """Fill in the RMS step between samples over the root of 2, and the means of equal parts."""
    n_samples = samples.shape[1]
    for channel in range(len(samples)):
        row, squares = samples[channel], 0.0
        for sample in range(n_samples - 1):
            step = np.float64(row[sample + 1]) - np.float64(row[sample])
            squares += step * step
        noise[channel] = math.sqrt(squares / (2 * n_samples - 2))
        for part in range(N_MEANS):
            values, total = (
                row[part * n_samples // N_MEANS : (part + 1) * n_samples // N_MEANS],
                0.0,
            )
            for sample in range(len(values)):
                total += values[sample]
            means[channel, part] = total / len(values)


@kernel
def _scale(
    samples: NDArray[Any], means: Float64, noise: Float64, taper: Float32, out: Float32
) -> None:
    for channel in range(len(samples)):
        row, result = samples[channel], out[channel]
        if noise[channel] == 0:
            result[:] = 0
            continue
        mean, gain = means[channel].sum() / N_MEANS, 1 / noise[channel] / math.sqrt(len(row))
        for sample in range(len(row)):
            result[sample] = np.float32((row[sample] - mean) * gain) * taper[sample]


@kernel
def _pair_power(parts: Float32) -> Float32:
    """Sum the power of each two bins, from (channel, bin and re or im)."""
    power = np.empty((len(parts), parts.shape[1] // 4), np.float32)
    for channel in range(len(parts)):
        row, result = parts[channel], power[channel]
        for at in range(len(result)):
            a, b, c, d = row[4 * at], row[4 * at + 1], row[4 * at + 2], row[4 * at + 3]
            result[at] = a * a + b * b + c * c + d * d
    return power


@kernel
def _sum_in_fours(power: Float32) -> Float32:
    sums = np.empty((len(power), power.shape[1] // 4), np.float32)
    for channel in range(len(power)):
        row, result = power[channel], sums[channel]
        for at in range(len(result)):
            result[at] = row[4 * at] + row[4 * at + 1] + row[4 * at + 2] + row[4 * at + 3]
    return sums


@kernel
def _excess(power: Float32, width: int) -> Float32:
    """Give each (channel, band) its log-likelihood against its higher flank, less `_SEEN`."""
    n_bands = power.shape[1]
    excess, sums = np.zeros_like(power), np.zeros(n_bands + 1)
    least = 1 + math.sqrt(2 * _SEEN / width)
    for channel in range(len(power)):
        row = power[channel]
        for band in range(n_bands):
            sums[band + 1] = sums[band] + row[band]
        for band in range(2, n_bands):
            low, high = max(0, band - 1 - _N_FLANK_BANDS), min(n_bands, band + 2 + _N_FLANK_BANDS)
            if row[band] * (band - 1 - low) > least * (sums[band - 1] - sums[low]) > 0:
                flank = (sums[band - 1] - sums[low]) / (band - 1 - low)
                if high > band + 2:
                    flank = max(flank, (sums[high] - sums[band + 2]) / (high - band - 2))
                ratio = max(1.0, row[band] / flank)
                excess[channel, band] = max(0.0, width * (ratio - 1 - math.log(ratio)) - _SEEN)
    return excess
