"""The sum over segments of X conj(Y): a matrix product at every frequency."""

import itertools

from intershot.kernels.jit.simd import Array, Index, Sum, loop, vector_kernel, when
from intershot.kernels.jit.tiling import Tiling

# Summing in runs keeps float32's rounding small even for a million segments.
_SEGMENTS_PER_RUN = 256
_FLOATS_PER_LINE = 16


@vector_kernel
def sum_products(tiling: Tiling, spectra: Array, tiles: Array, rows: Array, out: Array) -> None:
    """out[row, re/im, frequency] = sum over segments of X_ref conj(X_cmp), for a block's pairs.

    `spectra` is (frequency group, channel, segment, re/im, lane). A vector's lanes are adjacent
    frequencies, so each pair's result is contiguous with no transpose.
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
                with when(start > 0):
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
    """The real and the imaginary part for each pair, ref-major."""
    ref, cmp, upcoming = (tiles.index(tile, column) for column in range(3))
    sums = [Sum(tiling.n_lanes) for _ in range(2 * tiling.n_refs * tiling.n_cmps)]
    for segment in loop(start, stop):
        for offset in range(0, 2 * tiling.n_lanes, _FLOATS_PER_LINE):
            spectra.prefetch(group + 1, upcoming, segment, 0, offset)
        xs, ys = (
            [
                [spectra.load(group, first + k, segment, part, 0) for part in (0, 1)]
                for k in range(n)
            ]
            for first, n in ((ref, tiling.n_refs), (cmp, tiling.n_cmps))
        )
        pairs = list(zip(itertools.product(xs, ys), sums[::2], sums[1::2], strict=True))
        # In two sweeps, so that no multiply-add waits for the one just before it.
        for ((x_re, x_im), (y_re, _)), real, imag in pairs:
            real.add(x_re * y_re)
            imag.add(x_im * y_re)
        for ((x_re, x_im), (_, y_im)), real, imag in pairs:
            real.add(x_im * y_im)
            imag.add(-x_re * y_im)
    return sums
