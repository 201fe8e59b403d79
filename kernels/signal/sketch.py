"""Sketches a block of samples: how noisy each channel is, and in which patterns lines stand out.

The search for modes cannot afford every channel of a large shot. The sketches tell it which few
sums of channels are worth searching. Spectra are kept with a channel in each lane of a vector, as
(group of channels, bin, re or im, lane).
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit import summing_kernel
from intershot.kernels.jit.simd import (
    Array,
    Index,
    Vector,
    joined,
    loop,
    transposed,
    vector_kernel,
    where,
)
from intershot.kernels.jit.tiling import native_tiling
from intershot.kernels.signal.lane_fft import Complex, FftPlan, LaneFft, plan_fft
from intershot.kernels.signal.sample_types import as_bytes, each_type, readable
from intershot.kernels.spec.arrays import Complex64, Float32, Float64, aligned_empty
from intershot.kernels.spec.pair_plan import Tiling
from intershot.kernels.spec.sketch import MEANS, N_MEANS, N_PATTERNS, NOISE, PATTERNS, SKETCH_WIDTH

# Bands this many bins wide suit anything from a steady line to a hundredth of the block.
_WIDTHS = (2, 8, 32, 128)
_N_FLANK_BANDS = 8
# This is the weight of a flank's bands, by the number of bands on that side. The nearest is unused.
_FLANK_SHARES = np.array([0, 0, *(1 / np.arange(1, _N_FLANK_BANDS + 1))], np.float32)
# A channel sees a band if its log-likelihood against its flanks is above this.
_SEEN = 2.5
# Noise seldom reaches this sum of the channels' excess over that, with a little for each channel.
_LEAST_SCORE, _SCORE_PER_CHANNEL = 22.0, 0.07
# The sum of those channels must reach this log-likelihood, against flanks at least this wide.
_LEAST_BEAM_SCORE, _FLANK_BINS = 35.0, 24


def sketch(samples: NDArray[Any]) -> Float32:
    """Sketch (channel, sample) as (channel, `SKETCH_WIDTH`). A non-finite channel gives zeros."""
    n_channels, n_samples = samples.shape
    result = np.zeros((n_channels, SKETCH_WIDTH), np.float32)
    if n_samples < 4 * N_MEANS:
        return result
    samples, tiling = readable(samples), native_tiling()
    plan, taper = _plan(n_samples)
    n_groups, n_bins = -(-n_channels // tiling.n_lanes), len(plan.places)
    spectra = aligned_empty((n_groups, n_bins, 2, tiling.n_lanes))
    excess = [aligned_empty((n_groups, n_bins // it, tiling.n_lanes)) for it in _WIDTHS]
    power = aligned_empty((len(_WIDTHS), n_bins // 2 + 2 * _N_FLANK_BANDS + 2, tiling.n_lanes))
    noise, means = np.empty(n_channels), np.empty((n_channels, N_MEANS))
    # A group goes through all steps while it is in the cache.
    for group, values in enumerate(spectra.reshape(n_groups, -1, tiling.n_lanes)):
        rows = slice(group * tiling.n_lanes, (group + 1) * tiling.n_lanes)
        _measure(samples[rows], noise[rows], means[rows])
        is_lost = ~np.isfinite(noise[rows])
        noise[rows][is_lost] = means[rows][is_lost] = 0
        scaling = _scaling(noise[rows], means[rows], n_samples, tiling.n_lanes)
        _transform(tiling, *as_bytes(samples[rows]), scaling, taper, values, *plan)
        _weigh_bands(tiling, values, _FLANK_SHARES, power, *(it[group] for it in excess))
    result[:, NOISE], result[:, MEANS] = noise, np.where(noise[:, None] > 0, means, 0)
    for place, pattern in enumerate(_find_patterns(spectra, excess, n_channels)):
        result[:, PATTERNS.start + 2 * place] = pattern.real[:n_channels]
        result[:, PATTERNS.start + 2 * place + 1] = pattern.imag[:n_channels]
    return result


@lru_cache(maxsize=8)
def _plan(n_samples: int) -> tuple[FftPlan, Float32]:
    """Plan the shortest transform that holds the samples, and give a taper for them.

    The taper is flat but for its ends, so that a short mode counts wherever it is.
    """
    plan = next(filter(None, (plan_fft(it, np.float32) for it in range(n_samples, 2 * n_samples))))
    distance = np.minimum(np.arange(n_samples), np.arange(n_samples, 0, -1)) / n_samples
    return plan, np.asarray(np.sin(np.pi / 2 * np.minimum(1, distance / 0.06)) ** 2, np.float32)


def _scaling(noise: Float64, means: Float64, n_samples: int, n_lanes: int) -> Float64:
    """Give (origin or gain, lane), with which a bin of white noise has a power near 1."""
    scaling = np.zeros((2, n_lanes))
    scaling[0, : len(noise)] = means.sum(axis=1) / N_MEANS
    np.divide(0.5 / math.sqrt(n_samples), noise, out=scaling[1, : len(noise)], where=noise > 0)
    return scaling


def _find_patterns(spectra: Float32, excess: list[Float32], n_channels: int) -> list[Complex64]:
    """Give the patterns of the bands that stand out most. A pattern's squared norm is its score."""
    bands, least = [], _LEAST_SCORE + _SCORE_PER_CHANNEL * n_channels
    for width, values in zip(_WIDTHS, excess, strict=True):
        scores = np.einsum("gbl->b", values)
        high = np.flatnonzero(scores > least)
        for band in high[np.argsort(-scores[high])[: 3 * N_PATTERNS]].tolist():
            bands.append((scores[band], band * width, width, values[:, band]))
    patterns: list[Complex64] = []
    is_taken = np.zeros(spectra.shape[1], bool)
    for score, start, width, shares in sorted(bands, key=lambda band: -band[0]):
        if len(patterns) < N_PATTERNS and not is_taken[start : start + width].any():
            is_taken[start - width : start + 2 * width] = True
            pattern = _pattern_in(spectra, shares > 0, start, width)
            if pattern is not None:
                patterns.append(np.zeros(shares.size, np.complex64))
                patterns[-1][shares.ravel() > 0] = pattern * np.sqrt(score)
    return patterns


def _pattern_in(
    spectra: Float32, is_seen: NDArray[np.bool_], start: int, width: int
) -> Complex64 | None:
    """Give a band's pattern in the channels that see it, or None if it is only turbulence.

    Turbulence has many patterns. Its channels also rise and fall together, and so count as one.
    """
    reach = width + max(width, _FLANK_BINS)
    first = max(0, start - reach)
    near, start = spectra[:, first : start + width + reach], start - first
    parts = [slice(start, start + width), slice(0, start - width), slice(start + 2 * width, None)]

    def means(values: Float32) -> list[float]:
        return [values[part].sum() / len(values[part]) for part in parts if len(values[part])]

    weights = np.tile(is_seen, 2).astype(np.float32)[..., None]
    power = (np.square(near).reshape(*near.shape[:2], -1) @ weights).sum(axis=(0, 2))
    whole, *flanks = means(power)
    if not whole > 1.5 * max(flanks):
        return None
    groups, lanes = np.nonzero(is_seen)
    seen = np.ascontiguousarray(near[groups, :, :, lanes]).view(np.complex64)[..., 0]
    cells = seen[:, parts[0]]
    pattern = cells[:, np.argmax(power[parts[0]])]
    for _ in range(3):  # power iteration
        pattern = cells @ (pattern.conj() @ cells).conj()
        pattern /= math.sqrt(np.vdot(pattern, pattern).real)
    own, *own_flanks = means(np.abs(pattern.conj() @ seen) ** 2)
    ratio = max(1.0, own / (max(own_flanks) + 1e-30))
    is_peak = width * (ratio - 1 - math.log(ratio)) > _LEAST_BEAM_SCORE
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


@vector_kernel
def _transform(
    tiling: Tiling,
    raw: Array,
    itemsize: Index,
    scaling: Array,
    taper: Array,
    values: Array,
    passes: Array,
    roots: Array,
    places: Array,
) -> None:
    """Fill `values` with the spectra of a group's scaled samples. A gain of 0 gives zeros."""
    fft, n_lanes = LaneFft(values, passes, roots, places), tiling.n_lanes
    n_samples, rows = (
        taper.shape[0],
        [Index.of(k).at_most(raw.shape[0] - 1) for k in range(n_lanes)],
    )
    n_whole = n_samples // n_lanes * n_lanes
    origins, gains = (scaling.load(k, 0, n_lanes=n_lanes) for k in (0, 1))
    is_live = gains > 0

    def put(at: Index, column: Vector) -> None:
        scaled = where(is_live, ((column.to_float64() - origins) * gains).to_float32(), 0)
        values.store(scaled * taper.spread(at), places.index(at // 2) * 2 + at - at // 2 * 2, 0)

    for dtype in each_type(itemsize):
        for at in loop(0, n_whole, n_lanes):
            block = [raw.load_as(dtype, row, at, n_lanes=n_lanes).widened() for row in rows]
            for k, column in enumerate(transposed(block)):
                put(at + k, column)
        for at in loop(n_whole, n_samples):
            put(at, joined([raw.load_as(dtype, row, at, n_lanes=1) for row in rows]))
    for at in loop(n_samples, roots.shape[0]):
        values.store(gains.to_float32().like(0), places.index(at // 2) * 2 + at - at // 2 * 2, 0)

    def take(bins: Sequence[Index], spectrum: Sequence[Complex]) -> None:
        for at, value in zip(bins, spectrum, strict=True):
            fft.store(at, value)

    fft.forward(fft.load, take)


@vector_kernel
def _weigh_bands(
    tiling: Tiling, values: Array, shares: Array, powers: Array, *excess: Array
) -> None:
    """Give each (band, lane) its log-likelihood against its higher flank, less `_SEEN`.

    `shares` is `_FLANK_SHARES`. `powers` is working space, with zeros beside each width's bands.
    """
    margin, zero = _N_FLANK_BANDS + 1, values.load(0, 0).like(0)
    for stage, (width, out) in enumerate(zip(_WIDTHS, excess, strict=True)):
        n_bands = out.shape[0]
        for at in loop(0, margin):
            powers.store(zero, stage, at, 0)
            powers.store(zero, stage, at + margin + n_bands, 0)
        for band in loop(0, n_bands):
            if stage == 0:
                parts = [values.load(band * 4 + k, 0) for k in range(4)]
                parts = [part * part for part in parts]
            else:
                parts = [powers.load(stage - 1, band * 4 + margin + k, 0) for k in range(4)]
            powers.store(sum(parts[1:], parts[0]), stage, band + margin, 0)
        for band in loop(0, n_bands):
            around = [powers.load(stage, band + k, 0) for k in range(2 * margin + 1)]
            below, above = (
                sum(side[1:], side[0]) * shares.spread(count.at_most(_N_FLANK_BANDS + 1))
                for side, count in (
                    (around[: margin - 1], band),
                    (around[margin + 2 :], n_bands - band - 1),
                )
            )
            ratio = (around[margin] / below.larger(above)).larger(zero.like(1))
            # This is the logarithm, near enough wherever it is not small beside the ratio.
            log = (ratio - 1) * 6 / (ratio + 1 + ratio.sqrt() * 4)
            gain = (ratio - 1 - log) * width - _SEEN
            out.store(where(below > 0, where(gain > 0, gain, 0), 0), band, 0)
