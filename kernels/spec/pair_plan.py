"""The arrangement of any list of channel pairs into register tiles and cache-sized blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from intershot.kernels.spec.arrays import Indices, Int32

# A block's cross-spectra should stay in the last-level cache until every statistic has read them.
# Smaller blocks fetch each channel's spectra more often.
_BLOCK_BYTES = 1_600_000
# A block's pairs share about this many cmp channels, whose spectra are then fetched only once.
_CMP_SPAN = 48

PairGroups: TypeAlias = Sequence[tuple[Indices, Indices]]
"""The ref and cmp channels of each group of pairs. Computing one group at a time bounds memory."""


@dataclass(frozen=True)
class Tiling:
    """A register tile: `n_refs` x `n_cmps` pairs at `n_lanes` frequencies are summed at once."""

    n_lanes: int
    n_refs: int
    n_cmps: int


@dataclass(frozen=True)
class PairBlock:
    """A block of pairs whose cross-spectra are computed together."""

    pairs: Int32
    """Each row holds a pair's ref, its cmp, and its position in the list that was planned."""
    tiles: Int32
    """Each row holds a tile's first ref, its first cmp, and a channel to prefetch meanwhile."""
    tile_rows: Int32
    """The row in `pairs` of each (tile, pair of the tile). An unwanted pair has `len(pairs)`."""


def plan_pairs(ref: Indices, cmp: Indices, n_frequencies: int, tiling: Tiling) -> list[PairBlock]:
    """Cover the pairs (ref[k], cmp[k]), which must be distinct, with the tiles that hold them."""
    if len(ref) == 0:
        return []
    pairs_per_tile = tiling.n_refs * tiling.n_cmps
    # A tile is known by its first two channels, and a pair by its slot in that tile.
    origins = np.stack([ref - ref % tiling.n_refs, cmp - cmp % tiling.n_cmps], axis=1)
    slots = ref % tiling.n_refs * tiling.n_cmps + cmp % tiling.n_cmps

    order = np.lexsort((slots, origins[:, 1], origins[:, 0], origins[:, 1] // _CMP_SPAN))
    origins, slots = origins[order], slots[order]
    opens_tile = np.r_[True, (origins[1:] != origins[:-1]).any(axis=1)]
    if (~opens_tile[1:] & (slots[1:] == slots[:-1])).any():
        raise ValueError("a pair is listed twice")
    tile_of_pair = np.cumsum(opens_tile) - 1

    tile_bytes = pairs_per_tile * n_frequencies * np.dtype(np.complex64).itemsize
    tiles_per_block = max(1, _BLOCK_BYTES // tile_bytes)
    block_starts = np.flatnonzero(opens_tile)[tiles_per_block::tiles_per_block]
    blocks = []
    for members in np.split(np.arange(len(order)), block_starts):
        tiles = tile_of_pair[members] - tile_of_pair[members[0]]
        tile_rows = np.full((tiles[-1] + 1, pairs_per_tile), len(members))
        # Results are written fastest in the order in which they lie in memory.
        positions = np.sort(order[members])
        tile_rows[tiles, slots[members]] = np.searchsorted(positions, order[members])
        tile_origins = origins[members[opens_tile[members]]]
        # The tiles share out the prefetching of the block's channels for the next frequencies.
        prefetched = np.resize(np.union1d(ref[positions], cmp[positions]), len(tile_origins))
        block = PairBlock(
            pairs=np.column_stack([ref[positions], cmp[positions], positions]).astype(np.int32),
            tiles=np.column_stack([tile_origins, prefetched]).astype(np.int32),
            tile_rows=tile_rows.astype(np.int32),
        )
        blocks.append(block)
    return blocks
