"""The sum over segments of X conj(Y): a matrix product at every frequency."""

from intershot.kernels.arrays import Float32, Indices
from intershot.kernels.jit import kernel
from intershot.kernels.simd import Tiling, add_products, load_cmps, load_refs, store_tile, zero_tile

# Summing in runs keeps float32's rounding small even for a million segments.
_SEGMENTS_PER_RUN = 256


@kernel
def sum_products(
    spectra: Float32, tile_origins: Indices, tile_rows: Indices, tiling: Tiling, out: Float32
) -> None:
    """out[row, re/im, frequency] = sum over segments of X_ref conj(X_cmp), for a block's pairs.

    `spectra` is (frequency group, channel, segment, re/im, lane). A vector's lanes are adjacent
    frequencies, so each pair's result is contiguous with no transpose.
    """
    n_groups, _, n_segments, _, n_lanes = spectra.shape
    for group in range(n_groups):
        for start in range(0, n_segments, _SEGMENTS_PER_RUN):
            stop = min(start + _SEGMENTS_PER_RUN, n_segments)
            for tile in range(len(tile_origins)):
                ref, cmp = tile_origins[tile, 0], tile_origins[tile, 1]
                sums = zero_tile(tiling)
                for segment in range(start, stop):
                    sums = add_products(
                        sums,
                        load_refs(tiling, spectra, group, ref, segment),
                        load_cmps(tiling, spectra, group, cmp, segment),
                    )
                store_tile(sums, out, tile_rows, tile, group * n_lanes, start > 0)
