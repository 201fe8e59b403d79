"""The sum over segments of X conj(Y), which is a matrix product at every frequency."""

import itertools
from collections.abc import Iterator

import numpy as np

from intershot.kernels.jit import kernel
from intershot.kernels.jit.simd import (
    Array,
    Index,
    Sum,
    Variable,
    Vector,
    loop,
    vector_kernel,
    when,
)
from intershot.kernels.spec.arrays import CACHE_LINE_BYTES, Float32
from intershot.kernels.spec.pair_plan import Tiling

# Summing in runs keeps float32's rounding small even for a million segments.
_SEGMENTS_PER_RUN = 256
_FLOATS_PER_CACHE_LINE = CACHE_LINE_BYTES // 4


@vector_kernel
def sum_products(
    tiling: Tiling, spectra: Array, n_complex: Index, tiles: Array, rows: Array, out: Array
) -> None:
    """Fill out[row, re/im, frequency] with the sum over segments of X conj(Y), for one block.

    `spectra` is (frequency group, channel, segment, re/im, lane). A vector's lanes are adjacent
    frequencies, so each pair's result is contiguous with no transpose. From the bin `n_complex` on,
    the spectra are real. `tiles` and `rows` are the `PairBlock`'s `tiles` and `tile_rows`.
    """
    spectra.assume_ending(2, tiling.n_lanes)
    n_groups, _, n_segments, _, _ = spectra.shape
    # With the usual lengths, the last group holds only the Nyquist frequency.
    first_real = (n_complex + tiling.n_lanes - 1) // tiling.n_lanes
    for groups, sum_tile in ((0, first_real), _sum_complex), ((first_real, n_groups), _sum_real):
        for group in loop(*groups):
            for start in loop(0, n_segments, _SEGMENTS_PER_RUN):
                stop = (start + _SEGMENTS_PER_RUN).at_most(n_segments)
                for tile in loop(0, tiles.shape[0]):
                    channels = [tiles.index(tile, column) for column in range(3)]
                    sums = sum_tile(tiling, spectra, group, channels, loop(start, stop))
                    places = [
                        (rows.index(tile, pair), part, group * tiling.n_lanes)
                        for pair, part in itertools.product(range(len(sums) // 2), (0, 1))
                    ]
                    totals = [Variable(total) for total in sums]
                    with when(start > 0):  # add the earlier runs
                        for total, place in zip(totals, places, strict=True):
                            total.add(out.load(*place))
                    for total, place in zip(totals, places, strict=True):
                        out.store(total.value, *place)


def _sum_complex(
    tiling: Tiling, spectra: Array, group: Index, channels: list[Index], segments: Iterator[Index]
) -> list[Vector]:
    """Sum one tile over a run of segments, into (ref, cmp, re/im) as a flat list.

    It takes three products instead of four, since the real part of (a + ib)(c - id) is
    (a + b)(c + d) - bc - ad, and the imaginary part is bc - ad.
    """
    ref, cmp, prefetched = channels
    sums = [
        [[Sum(tiling.n_lanes) for _ in range(3)] for _ in range(tiling.n_cmps)]
        for _ in range(tiling.n_refs)
    ]
    for segment in segments:
        for offset in range(0, 2 * tiling.n_lanes, _FLOATS_PER_CACHE_LINE):
            spectra.prefetch(group + 1, prefetched, segment, 0, offset)
        ys = [_load_parts(spectra, group, cmp, k, segment) for k in range(tiling.n_cmps)]
        for k, row in enumerate(sums):
            a, b = _load_parts(spectra, group, ref, k, segment)
            for (c, d), (whole, bc, ad) in zip(ys, row, strict=True):
                bc.add(b * c)
                ad.add(a * d)
                whole.add((a + b) * (c + d))
    totals = ([part.value for part in pair] for pair in itertools.chain(*sums))
    return [part for whole, bc, ad in totals for part in (whole - (bc + ad), bc - ad)]


def _sum_real(
    tiling: Tiling, spectra: Array, group: Index, channels: list[Index], segments: Iterator[Index]
) -> list[Vector]:
    """Do the same for frequencies at which the spectra are real."""
    ref, cmp, _ = channels
    pairs = list(itertools.product(range(tiling.n_refs), range(tiling.n_cmps)))
    sums = [Sum(tiling.n_lanes) for _ in pairs]
    for segment in segments:
        for (j, k), total in zip(pairs, sums, strict=True):
            x, y = (spectra.load(group, channel, segment, 0, 0) for channel in (ref + j, cmp + k))
            total.add(x * y)
    return [part for total in sums for part in (total.value, total.value.like(0))]


def _load_parts(spectra: Array, group: Index, first: Index, k: int, segment: Index) -> list[Vector]:
    """Load the real and the imaginary part of the channel `first + k`."""
    return [spectra.load(group, first + k, segment, part, 0) for part in (0, 1)]


@kernel
def keep_phases(spectra: Float32, out: Float32) -> None:
    """Scale every value to the length 1 / sqrt(n_segments). Zero has no phase, and stays zero."""
    n_groups, n_channels, n_segments, _, n_lanes = spectra.shape
    for group in range(n_groups):
        for channel in range(n_channels):
            for segment in range(n_segments):
                source, target = spectra[group, channel, segment], out[group, channel, segment]
                for lane in range(n_lanes):
                    re, im = np.float64(source[0, lane]), np.float64(source[1, lane])
                    square = (re * re + im * im) * n_segments
                    gain = 1 / np.sqrt(square) if square > 0 else 0.0
                    target[0, lane], target[1, lane] = re * gain, im * gain
