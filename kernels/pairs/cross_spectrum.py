"""The sum over segments of X conj(Y), which is a matrix product at every frequency."""

import itertools

import numpy as np

from intershot.kernels.jit import kernel
from intershot.kernels.jit.simd import Array, Index, Sum, Vector, loop, vector_kernel, when
from intershot.kernels.spec.arrays import Float32
from intershot.kernels.spec.pair_plan import Tiling

# Summing in runs keeps float32's rounding small even for a million segments.
_SEGMENTS_PER_RUN = 256
_FLOATS_PER_CACHE_LINE = 16


@vector_kernel
def sum_products(tiling: Tiling, spectra: Array, tiles: Array, rows: Array, out: Array) -> None:
    """Fill out[row, re/im, frequency] with the sum over segments of X conj(Y), for one block.

    `spectra` is (frequency group, channel, segment, re/im, lane). A vector's lanes are adjacent
    frequencies, so each pair's result is contiguous with no transpose. `tiles` and `rows` are the
    `PairBlock`'s `tiles` and `tile_rows`.
    """
    spectra.assume_ending(2, tiling.n_lanes)
    n_groups, _, n_segments, _, _ = spectra.shape
    for group in loop(0, n_groups):
        for start in loop(0, n_segments, _SEGMENTS_PER_RUN):
            stop = (start + _SEGMENTS_PER_RUN).at_most(n_segments)
            for tile in loop(0, tiles.shape[0]):
                sums = _sum_tile(tiling, spectra, group, tiles, tile, start, stop)
                at = group * tiling.n_lanes
                places = [
                    (rows.index(tile, pair), part, at)
                    for pair, part in itertools.product(range(len(sums) // 2), (0, 1))
                ]
                with when(start > 0):  # add the earlier runs
                    for total, place in zip(sums, places, strict=True):
                        total.add(out.load(*place))
                for total, place in zip(sums, places, strict=True):
                    out.store(total.total, *place)


def _sum_tile(
    tiling: Tiling,
    spectra: Array,
    group: Index,
    tiles: Array,
    tile: Index,
    start: Index,
    stop: Index,
) -> list[Sum]:
    """Sum one tile over a run of segments, into (ref, cmp, re/im) as a flat list."""
    ref, cmp, prefetched = (tiles.index(tile, column) for column in range(3))
    sums = [Sum(tiling.n_lanes) for _ in range(2 * tiling.n_refs * tiling.n_cmps)]
    for segment in loop(start, stop):
        for offset in range(0, 2 * tiling.n_lanes, _FLOATS_PER_CACHE_LINE):
            spectra.prefetch(group + 1, prefetched, segment, 0, offset)
        xs = [_load_parts(spectra, group, ref, k, segment) for k in range(tiling.n_refs)]
        ys = [_load_parts(spectra, group, cmp, k, segment) for k in range(tiling.n_cmps)]
        pairs = list(zip(itertools.product(xs, ys), sums[::2], sums[1::2], strict=True))
        # Two sweeps ensure that no multiply-add waits for the one just before it.
        for ((x_re, x_im), (y_re, _)), real, imag in pairs:
            real.add(x_re * y_re)
            imag.add(x_im * y_re)
        for ((x_re, x_im), (_, y_im)), real, imag in pairs:
            real.add(x_im * y_im)
            imag.add(-x_re * y_im)
    return sums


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
