"""The sum over segments of X conj(Y), in tiles of channels that pass through shared memory.

A block of threads sums a tile of 16 x 16 channels at 8 frequencies. Each thread sums a patch of
4 x 4 of those channels at one frequency, in registers.
"""

from typing import Any

import numpy as np
from numba import cuda, float32

from intershot.kernels.cuda.stft import N_LANES
from intershot.kernels.spec.arrays import Indices, Int32

TILE, _PATCH = 16, 4
_N_PATCHES = TILE // _PATCH
TILE_THREADS = _N_PATCHES * _N_PATCHES * N_LANES
# This many segments are in shared memory at once. Summing in such runs also
# keeps float32's rounding small.
_RUN = 16


def plan_tiles(ref: Indices, cmp: Indices) -> tuple[Int32, Int32]:
    """Give each tile's first ref and cmp, and for each (tile, ref, cmp) the pair's index or -1."""
    origins, tiles = np.unique(np.column_stack([ref, cmp]) // TILE, axis=0, return_inverse=True)
    positions = np.full((len(origins), TILE, TILE), -1, np.int32)
    positions[tiles.ravel(), ref % TILE, cmp % TILE] = np.arange(len(ref))
    return (origins * TILE).astype(np.int32), positions


@cuda.jit
def sum_products(spectra: Any, origins: Any, positions: Any, out: Any) -> None:
    """Fill out[pair, frequency]. The grid has a block for each tile and frequency group."""
    tile, group = divmod(cuda.blockIdx.x, spectra.shape[0])
    patch, lane = divmod(cuda.threadIdx.x, N_LANES)
    down, across = divmod(patch, _N_PATCHES)
    # In the order (ref/cmp, segment, re/im, channel of a patch, patch, lane), a warp reads
    # 32 consecutive banks.
    held = cuda.shared.array((2, _RUN, 2, _PATCH, _N_PATCHES, N_LANES), float32)
    run = cuda.local.array((2, _PATCH, _PATCH), float32)
    sums = cuda.local.array((2, _PATCH, _PATCH), float32)
    errors = cuda.local.array((2, _PATCH, _PATCH), float32)
    is_wanted = False
    for i in range(_PATCH):
        for j in range(_PATCH):
            is_wanted |= positions[tile, down * _PATCH + i, across * _PATCH + j] >= 0
            for part in range(2):
                sums[part, i, j] = errors[part, i, j] = run[part, i, j] = 0

    for start in range(0, spectra.shape[2], _RUN):
        length = _RUN if start + _RUN < spectra.shape[2] else spectra.shape[2] - start
        for side in range(2):
            channel = origins[tile, side] + patch
            is_present = channel < spectra.shape[1]
            for segment in range(length):
                for part in range(2):
                    held[side, segment, part, across, down, lane] = (
                        spectra[group, channel, start + segment, part, lane]
                        if is_present
                        else float32(0)
                    )
        cuda.syncthreads()
        if is_wanted:
            for segment in range(length):
                for i in range(_PATCH):
                    a, b = held[0, segment, 0, i, down, lane], held[0, segment, 1, i, down, lane]
                    for j in range(_PATCH):
                        c = held[1, segment, 0, j, across, lane]
                        d = held[1, segment, 1, j, across, lane]
                        run[0, i, j] = run[0, i, j] + a * c + b * d
                        run[1, i, j] = run[1, i, j] + b * c - a * d
            # Kahan's summation keeps the error from growing with the number of segments.
            for part in range(2):
                for i in range(_PATCH):
                    for j in range(_PATCH):
                        term = run[part, i, j] - errors[part, i, j]
                        total = sums[part, i, j] + term
                        errors[part, i, j] = (total - sums[part, i, j]) - term
                        sums[part, i, j], run[part, i, j] = total, 0
        cuda.syncthreads()

    frequency = group * N_LANES + lane
    for i in range(_PATCH):
        for j in range(_PATCH):
            pair = positions[tile, down * _PATCH + i, across * _PATCH + j]
            if pair >= 0 and frequency < out.shape[1]:
                out[pair, frequency] = complex(sums[0, i, j], sums[1, i, j])
