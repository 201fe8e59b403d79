"""Sketches a block of samples: how noisy each channel is, and in which patterns lines stand out.

The search for modes cannot afford every channel of a large shot. The sketches tell it which few
sums of channels are worth searching. Spectra are kept with a channel in each lane of a vector, as
(group of channels, bin, re or im, lane).
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit.simd import (
    Array,
    Index,
    Sum,
    Vector,
    columns,
    loop,
    vector_kernel,
    where,
    wide_and_single,
)
from intershot.kernels.jit.tiling import native_tiling
from intershot.kernels.signal.lane_fft import Complex, FftPlan, LaneFft, plan_fft
from intershot.kernels.signal.sample_types import as_bytes, as_float, each_type, readable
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

_Terms: TypeAlias = Callable[[Index, int], Vector]


def sketch(samples: NDArray[Any]) -> Float32:
    """Sketch (channel, sample) as (channel, `SKETCH_WIDTH`). A non-finite channel gives zeros."""
    n_channels, n_samples = samples.shape
    result = np.zeros((n_channels, SKETCH_WIDTH), np.float32)
    if n_samples < 4 * N_MEANS:
        return result
    raw, tiling = as_bytes(readable(samples)), native_tiling()
    measured = np.empty((n_channels, 1 + N_MEANS))
    _measure(tiling, *raw, measured)
    measured[~np.isfinite(measured[:, 0])] = 0
    noise = np.sqrt(measured[:, 0] / (2 * n_samples - 2))
    means = measured[:, 1:] / np.diff(np.arange(N_MEANS + 1) * n_samples // N_MEANS)
    with np.errstate(over="ignore"):  # The search sketches such samples again, in other units.
        result[:, NOISE], result[:, MEANS] = noise, np.where(noise[:, None] > 0, means, 0)

    plan, taper = _plan(n_samples)
    n_lanes, n_bins = tiling.n_lanes, len(plan.places)
    n_groups = -(-n_channels // n_lanes)
    scaling = _scaling(noise, means, n_samples, n_groups * n_lanes)
    values = aligned_empty((2 * n_bins, n_lanes))
    powers = aligned_empty((len(_WIDTHS) + 1, n_bins // 2 + 2 * _N_FLANK_BANDS + 2, n_lanes))
    spectra = aligned_empty((n_groups, n_bins, 2, n_lanes))
    # After the groups comes their sum.
    excess = [aligned_empty((n_groups + 1, n_bins // it, n_lanes)) for it in _WIDTHS]
    for it in excess:
        it[-1] = 0
    _transform(tiling, *raw, scaling, taper, values, *plan, spectra, _FLANK_SHARES, powers, *excess)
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


def _scaling(noise: Float64, means: Float64, n_samples: int, n_padded: int) -> Float64:
    """Give (origin or gain, channel), with which a bin of white noise has a power near 1."""
    scaling = np.zeros((2, n_padded))
    scaling[0, : len(noise)] = means.sum(axis=1) / N_MEANS
    np.divide(0.5 / math.sqrt(n_samples), noise, out=scaling[1, : len(noise)], where=noise > 0)
    return scaling


def _find_patterns(spectra: Float32, excess: list[Float32], n_channels: int) -> list[Complex64]:
    """Give the patterns of the bands that stand out most. A pattern's squared norm is its score."""
    bands, least = [], _LEAST_SCORE + _SCORE_PER_CHANNEL * n_channels
    for width, values in zip(_WIDTHS, excess, strict=True):
        scores = np.einsum("bl->b", values[-1])
        high = np.flatnonzero(scores > least)
        for band in high[np.argsort(-scores[high])[: 3 * N_PATTERNS]].tolist():
            bands.append((scores[band], band * width, width, values[:-1, band]))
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


@vector_kernel
def _measure(tiling: Tiling, raw: Array, itemsize: Index, out: Array) -> None:
    """Give each channel's sum of squared steps between samples, and its sums over equal parts."""
    n_samples, width = raw.shape[1] // itemsize, 4 * tiling.n_lanes
    for dtype in each_type(itemsize):
        for channel in loop(0, raw.shape[0]):

            def read(at: Index, n: int, dtype: Any = dtype, channel: Index = channel) -> Vector:
                return as_float(raw.load_as(dtype, channel, at, n_lanes=n), dtype)

            def square_of_step(at: Index, n: int, read: _Terms = read) -> Vector:
                step = read(at + 1, n) - read(at, n)
                return step * step

            n_bits = 32 if dtype.kind == "i" else 64
            squares = _total(square_of_step, Index.of(0), n_samples - 1, width, n_bits)
            out.store(squares, channel, 0)
            for part in loop(0, N_MEANS):
                start, stop = (n_samples * (part + k) // N_MEANS for k in (0, 1))
                out.store(_total(read, start, stop, width, n_bits), channel, part + 1)


def _total(terms: _Terms, start: Index, stop: Index, width: int, n_bits: int) -> Vector:
    total = Sum(1, n_bits=64)
    for n_lanes, begin, end in wide_and_single(start, stop, width):
        part = Sum(n_lanes, n_bits)
        for at in loop(begin, end, n_lanes):
            part.add(terms(at, n_lanes))
        total.add(part.value.to_float64().reduced(operator.add))
    return total.value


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
    spectra: Array,
    shares: Array,
    powers: Array,
    *excess: Array,
) -> None:
    """Fill `spectra` and `excess`. A group goes through all steps while it is in the cache."""
    fft = LaneFft(values, passes, roots, places)
    spectra.assume_ending(2, tiling.n_lanes)
    for array in (powers, *excess):
        array.assume_ending(tiling.n_lanes)
    for group in loop(0, spectra.shape[0]):
        _read_group(fft, raw, itemsize, group * tiling.n_lanes, scaling, taper)

        def take(bins: Sequence[Index], spectrum: Sequence[Complex], group: Index = group) -> None:
            for at, (re, im) in zip(bins, spectrum, strict=True):
                spectra.store(re, group, at, 0, 0)
                spectra.store(im, group, at, 1, 0)
                values.store(re * re + im * im, at * 2, 0)

        fft.forward(fft.load, take)
        _weigh_bands(values, shares, powers, excess, group)


def _read_group(
    fft: LaneFft, raw: Array, itemsize: Index, first: Index, scaling: Array, taper: Array
) -> None:
    """Put the scaled samples of the channels from `first` in place. A gain of 0 gives zeros."""
    n_lanes, n_samples = fft.values.n_lanes, taper.shape[0]
    rows = [(first + k).at_most(raw.shape[0] - 1) for k in range(n_lanes)]

    def store(column: Vector, at: Index) -> None:
        fft.values.store(column, fft.places.index(at // 2) * 2 + at - at // 2 * 2, 0)

    for dtype in each_type(itemsize):
        origins, gains = (as_float(scaling.load(k, first, n_lanes=n_lanes), dtype) for k in (0, 1))

        def read(row: Index, at: Index, count: int, dtype: Any = dtype) -> Vector:
            return raw.load_as(dtype, row, at, n_lanes=count).widened()

        for at, column in columns(rows, n_samples, read):
            scaled = where(gains > 0, (as_float(column, dtype) - origins) * gains, 0)
            store(scaled.to_float32() * taper.spread(at), at)
    for at in loop(n_samples, fft.roots.shape[0]):
        store(taper.spread(0).like(0), at)


def _weigh_bands(
    values: Array, shares: Array, powers: Array, excess: Sequence[Array], group: Index
) -> None:
    """Give each (band, lane) its log-likelihood against its higher flank, less `_SEEN`.

    Every second row of `values` has a bin's power, and `shares` is `_FLANK_SHARES`. `powers` is
    working space for each width's bands, with zeros beside them, and then for the flanks' sums.
    """
    margin, flanks, zero = _N_FLANK_BANDS + 1, len(_WIDTHS), values.load(0, 0).like(0)
    for stage, (width, out) in enumerate(zip(_WIDTHS, excess, strict=True)):
        n_groups, n_bands = out.shape[0] - 1, out.shape[1]
        for at in loop(0, margin):
            powers.store(zero, stage, at, 0)
            powers.store(zero, stage, at + margin + n_bands, 0)
        for band in loop(0, n_bands):
            if stage == 0:
                parts = [values.load((band * 2 + k) * 2, 0) for k in range(2)]
            else:
                parts = [powers.load(stage - 1, band * 4 + margin + k, 0) for k in range(4)]
            powers.store(sum(parts[1:], parts[0]), stage, band + margin, 0)
        for at in loop(0, n_bands + margin + 2):
            parts = [powers.load(stage, at + k, 0) for k in range(_N_FLANK_BANDS)]
            powers.store(sum(parts[1:], parts[0]), flanks, at, 0)
        for band in loop(0, n_bands):
            below, above = (
                powers.load(flanks, at, 0) * shares.spread(count.at_most(margin))
                for at, count in ((band, band), (band + margin + 2, n_bands - band - 1))
            )
            own = powers.load(stage, band + margin, 0)
            ratio = (own / below.larger(above)).larger(zero.like(1))
            # This is the logarithm, near enough wherever it is not small beside the ratio.
            log = (ratio - 1) * 6 / (ratio + 1 + ratio.sqrt() * 4)
            gain = (ratio - 1 - log) * width - _SEEN
            gain = where(below > 0, where(gain > 0, gain, 0), 0)
            out.store(gain, group, band, 0)
            out.store(out.load(n_groups, band, 0) + gain, n_groups, band, 0)
