"""Arrange any list of channel pairs into register tiles and cache-sized blocks."""

from dataclasses import dataclass

import numpy as np

from intershot.kernels.jit.tiling import Tiling
from intershot.kernels.spec.arrays import Indices, Int32

# A block's cross-spectra should stay in cache until every statistic has read them.
_BLOCK_BYTES = 560_000
# Pairs of a block share this few cmp channels, whose spectra are then fetched once for all.
_CMP_SPAN = 16


@dataclass(frozen=True)
class PairBlock:
    """Pairs whose cross-spectra are computed together."""

    pairs: Int32
    """(pair, 3): ref, cmp, and its position in the list that was planned."""
    tiles: Int32
    """(tile, 3): its first ref and its first cmp channel, and a channel to fetch meanwhile."""
    tile_rows: Int32
    """(tile, pair of the tile): its row in the block; one past the last if it is not wanted."""


def plan_pairs(ref: Indices, cmp: Indices, n_frequencies: int, tiling: Tiling) -> list[PairBlock]:
    """Cover the pairs (ref[k], cmp[k]), which must be distinct, with the tiles that hold them."""
    if len(ref) == 0:
        return []
    pairs_per_tile = tiling.n_refs * tiling.n_cmps
    origins = np.stack([ref - ref % tiling.n_refs, cmp - cmp % tiling.n_cmps], axis=1)
    slots = ref % tiling.n_refs * tiling.n_cmps + cmp % tiling.n_cmps

    order = np.lexsort((slots, origins[:, 1], origins[:, 0], origins[:, 1] // _CMP_SPAN))
    origins, slots = origins[order], slots[order]
    opens_tile = np.r_[True, (origins[1:] != origins[:-1]).any(axis=1)]
    if (~opens_tile[1:] & (slots[1:] == slots[:-1])).any():
        raise ValueError("a pair is listed twice")
    tile_of_pair = np.cumsum(opens_tile) - 1

    tiles_per_block = max(1, _BLOCK_BYTES // (8 * n_frequencies * pairs_per_tile))
    edges = np.flatnonzero(opens_tile)[tiles_per_block::tiles_per_block]
    blocks = []
    for members in np.split(np.arange(len(order)), edges):
        tiles = tile_of_pair[members] - tile_of_pair[members[0]]
        tile_rows = np.full((tiles[-1] + 1, pairs_per_tile), len(members))
        tile_rows[tiles, slots[members]] = np.arange(len(members))
        positions = order[members]
        firsts = origins[members[opens_tile[members]]]
        upcoming = np.resize(np.union1d(ref[positions], cmp[positions]), len(firsts))
        pairs = np.column_stack([ref[positions], cmp[positions], positions])
        tables = (pairs, np.column_stack([firsts, upcoming]), tile_rows)
        blocks.append(PairBlock(*(table.astype(np.int32) for table in tables)))
    return blocks
