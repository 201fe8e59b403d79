"""Find the subgrids that each shard needs, and divide the work into batches.

A piece is the visibilities that one shard has in one cell. A batch is the pieces of a few cells of
one column, and is degridded by one task. Batches go by stack, by column and by row.

A shard may have pieces in several batches. The last of those writes it, and the earlier ones send
it their pieces. So each shard has one writer, and each byte is written once.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.imaging.degridding import CELL, FIRST, RAY, STOP, find_runs
from intershot.kernels.imaging.grid import Grid
from intershot.kernels.spec.arrays import Indices, batches
from intershot.pipelines.tools.imaging.observation import Observation
from intershot.pipelines.tools.imaging.sizes import MAX_BATCH_SUBGRIDS, MAX_BATCH_VISIBILITIES

# These are the columns of a table of pieces.
STACK, COLUMN, ROW, SHARD, COUNT = range(5)
# A small run has smaller batches, so that each worker gets at least this many.
_MIN_BATCHES_PER_WORKER = 8
# The client and a batch work out at most this many rows of shards at once, or else one shard.
_RAYS_AT_ONCE = 2**18
# These are the bytes of a row while it is degridded, and of a run's place while it waits.
_RAY_BYTES, _RUN_BYTES = 320, 32


@dataclass(frozen=True, eq=False)
class Batch:
    """Pieces of one column's cells, in the order of their rows. The arrays have one item each."""

    index: int
    stack: int
    column: int
    rows: Indices
    shards: Indices
    counts: Indices
    """The number of visibilities."""
    writers: Indices
    """The index of the batch that writes the piece's shard."""

    @property
    def subgrids(self) -> list[int]:
        """The rows of the subgrids that it needs."""
        return sorted(set(self.rows.tolist()))

    @property
    def destinations(self) -> list[int]:
        """The batches that write its pieces, which may include itself."""
        return sorted(set(self.writers.tolist()))


def find_pieces(observation: Observation, grid: Grid) -> Indices:
    """Return the table of all pieces, sorted by cell and then by shard."""
    height, all_shards = observation.shard_shape[1], np.arange(observation.n_shards)
    parts = []
    for part in batches(len(all_shards), height, _RAYS_AT_ONCE):
        shards = all_shards[part]
        runs = find_runs(*observation.rays(grid, shards), observation.frequencies)
        lengths = runs[:, STOP] - runs[:, FIRST]
        parts.append(
            _merged(np.column_stack([runs[:, CELL], shards[runs[:, RAY] // height], lengths]))
        )
    return _merged(np.concatenate(parts))


def divide(pieces: Indices, height: int, n_workers: int) -> list[Batch]:
    """Cut the pieces into batches of bounded size. A shard has `height` times.

    A central cell has far more visibilities than others. It is split among several batches, each
    of which gets the subgrid's contributions.
    """
    share = int(pieces[:, COUNT].sum()) // (_MIN_BATCHES_PER_WORKER * n_workers)
    most = min(MAX_BATCH_VISIBILITIES, share)
    total = np.cumsum(pieces[:, COUNT])
    columns, cells = (np.cumsum(_is_new(pieces[:, :stop])) for stop in (ROW, SHARD))
    starts = [0]
    while (start := starts[-1]) < len(pieces):
        stop = min(
            start + _RAYS_AT_ONCE // height,
            np.searchsorted(columns, columns[start] + 1),
            np.searchsorted(cells, cells[start] + MAX_BATCH_SUBGRIDS),
            np.searchsorted(total, total[start] - pieces[start, COUNT] + most, side="right"),
        )
        starts.append(max(start + 1, int(stop)))
    writers = np.zeros(pieces[:, SHARD].max() + 1, np.int64)
    batch_of_piece = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    np.maximum.at(writers, pieces[:, SHARD], batch_of_piece)
    return [
        Batch(
            index, int(own[0, STACK]), int(own[0, COLUMN]),
            own[:, ROW], own[:, SHARD], own[:, COUNT], writers[own[:, SHARD]],
        )
        for index, own in enumerate(np.split(pieces, starts[1:-1]))
    ]  # fmt: skip


def shard_bytes(plan: list[Batch], height: int, n_workers: int, n_cores: int) -> int:
    """Estimate the most memory that a worker needs for shards that are not yet written.

    The pieces that wait for a later batch are not in the queue, which could then never empty. But
    the plan shows how many they will be, and they are spread over the workers.
    """
    made, written = np.zeros((2, len(plan)), np.int64)
    for batch in plan:
        sizes = 8 * batch.counts + _RUN_BYTES * np.minimum(batch.counts, height)
        made[batch.index] = sizes.sum()
        np.add.at(written, batch.writers, sizes)
    waiting = int(np.cumsum(made - written).max()) // n_workers
    rays = _RAY_BYTES * height * max(len(batch.shards) for batch in plan)
    # A shard is there twice while it is filled.
    return waiting + 2 * int(written.max()) + n_cores * rays


def _merged(pieces: Indices) -> Indices:
    """Sort pieces, and add up those of the same cell and shard."""
    pieces = pieces[np.lexsort(pieces[:, SHARD::-1].T)]
    starts = np.flatnonzero(_is_new(pieces[:, :COUNT]))
    return np.column_stack([pieces[starts, :COUNT], np.add.reduceat(pieces[:, COUNT], starts)])


def _is_new(table: Indices) -> NDArray[np.bool_]:
    """Say for each row whether it differs from the row above."""
    return np.concatenate([[True], np.any(table[1:] != table[:-1], axis=1)])
