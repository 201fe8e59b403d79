"""The journal, which records durably how far each chunk has come.

It consists of the store's small arrays, which have one row for each chunk: `chunk_status`, the
checksums, the channels' flags and so on. The ingest actor is their only writer. A chunk is recorded
whenever more of it is durable: its raw samples, its per-channel results, or all of its results.

`Journal.record` only notes a change in memory. A commit then writes all changes so far, with the
statuses last. So whoever reads "done" finds everything else in place, and a crash loses only the
last commit, whose chunks are done again.
"""

import functools
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.core.status import ChannelFlag, ChunkStatus
from intershot.pipelines.core.timeline import Span
from intershot.pipelines.store.metadata import GroupEditor
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.schema import JOURNAL_ARRAYS, time_rows
from intershot.pipelines.store.shards import BlockWriter

_LOG = logging.getLogger(__name__)
_STATUS, _FLAGS = "chunk_status", "channel_flags"
# These arrays say when each chunk lies, so a new chunk needs them before readers may see it.
_TIME_ARRAYS = ("time", "t_start", "n_samples")


class _Growth(NamedTuple):
    """The number of chunks that a stream's store grows to, and its `source` attribute then."""

    n_chunks: int
    source: dict[str, Any]


@dataclass
class _Changes:
    """What one commit writes, and whom it tells afterwards."""

    rows: dict[str, dict[int, Any]] = field(default_factory=lambda: defaultdict(dict))
    """The new rows, by the array's name and then by the chunk's index."""
    growth: _Growth | None = None
    callbacks: list[Callable[[], None]] = field(default_factory=list)


class Journal:
    """Collects changes from any thread, so that one commit serves many chunks."""

    def __init__(self, store: Store, staging: Path) -> None:
        self.store = store
        """The store as the last commit left it."""
        losses = store.losses()
        self.statuses = store.statuses(losses)
        """Each chunk's status, including the changes that are not yet committed."""
        self._staging = staging

        # The threads that record share these, under the lock.
        self._lock = threading.Lock()
        self._changes = _Changes()
        self._counts = Counter(self.statuses)
        self._lost: set[int] = set()

        # Only the thread that commits uses these.
        self._writers: dict[str, BlockWriter] = {}
        self._last_blocks: dict[str, dict[int, NDArray[Any]]] = {}
        self._has_failed = False

        # A chunk that has lost shards is done again, but keeps its status on disk meanwhile, so
        # that its other results stay visible however the run ends. One that has lost rows of the
        # journal cannot: the file that a commit writes for its neighbour would hide that loss.
        has_lost_rows = np.zeros(len(self.statuses), bool)
        for name in losses.keys() & JOURNAL_ARRAYS:
            has_lost_rows |= losses[name]
        self._kept: dict[int, ChunkStatus] = {}
        for index, stored in enumerate(store.recorded_statuses()):
            if stored != self.statuses[index]:
                _LOG.debug("Chunk %d of %s has lost files, and is done again.", index, store.path)
                if has_lost_rows[index]:
                    self.record(index, self.statuses[index])
                else:
                    self._kept[index] = stored
        # Old flags would vouch for per-channel results that may be gone. A received chunk loses
        # them now, and any other with the next commit, before it can count as received.
        is_received = np.array(self.statuses) == ChunkStatus.RECEIVED
        is_settled = np.array([status.is_settled for status in self.statuses])
        is_stale = store.has_flags() & ~is_settled & ~store.awaiting_pairs(self.statuses)
        is_stale[[index for index, kept in self._kept.items() if kept.is_settled]] = False
        self._clear_flags(is_stale & is_received)
        commit = self.take_commit()
        commit()
        self._clear_flags(is_stale & ~is_received)

    def record(
        self, index: int, status: ChunkStatus, rows: Mapping[str, Any] | None = None
    ) -> None:
        """Note a chunk's new status, and its `rows` of the other small arrays, by their names."""
        with self._lock:
            kept = self._kept.get(index)
            is_setback = kept and not (status.is_settled if kept.is_settled else status.has_signal)
            on_disk = kept if kept and is_setback else status
            for name, row in {**(rows or {}), _STATUS: on_disk.value}.items():
                self._changes.rows[name][index] = row
            self._counts[self.statuses[index]] -= 1
            self._counts[status] += 1
            self.statuses[index] = status
            if status in (ChunkStatus.MISSING, ChunkStatus.FAILED):
                self._lost.add(index)

    def extend(self, first: int, spans: Sequence[Span], source: dict[str, Any]) -> None:
        """Note that a stream goes on with `spans` from chunk `first`.

        `source` becomes the store's attribute of that name.
        """
        rows = time_rows(spans, self.store.attributes["sample_rate"])
        with self._lock:
            for name in _TIME_ARRAYS:
                self._changes.rows[name].update(enumerate(rows[name].tolist(), first))
            n_new = first + len(spans) - len(self.statuses)
            self.statuses += [ChunkStatus.PENDING] * n_new
            self._changes.growth = _Growth(len(self.statuses), source)

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Have the committing thread call `callback` once all that is noted so far is durable."""
        with self._lock:
            self._changes.callbacks.append(callback)

    def take_commit(self) -> Callable[[], None]:
        """Take the changes so far, and return a function that makes them durable.

        It may run on another thread while recording goes on. Run such functions one at a time, in
        the order in which they were taken.
        """
        with self._lock:
            changes, self._changes = self._changes, _Changes()
        return functools.partial(self._commit, changes)

    @property
    def has_changes(self) -> bool:
        return bool(self._changes.rows or self._changes.callbacks)

    @property
    def n_settled(self) -> int:
        """The number of chunks for which nothing is left to do."""
        return sum(self._counts[status] for status in ChunkStatus if status.is_settled)

    @property
    def n_received(self) -> int:
        """The number of chunks whose raw samples are in the store, analysed or not."""
        return self.n_settled + self._counts[ChunkStatus.RECEIVED]

    @property
    def n_lost(self) -> int:
        """The number of chunks that this run found missing or gave up on."""
        return len(self._lost)

    def _clear_flags(self, is_chosen: NDArray[np.bool_]) -> None:
        for index in np.flatnonzero(is_chosen).tolist():
            self._changes.rows[_FLAGS][index] = ChannelFlag.NOT_EVALUATED.value

    def _commit(self, changes: _Changes) -> None:
        # After a failure, a later commit could mark a chunk done whose rows were never written.
        if self._has_failed:
            return
        try:
            if changes.growth is not None:
                self._grow(changes.growth, changes.rows)
            # The flags and then the statuses go last, so that a reader who sees a chunk's flags
            # finds its other per-channel results in place, and one who sees "done" finds all.
            for name in sorted(changes.rows, key=lambda name: (name == _STATUS, name == _FLAGS)):
                self._write_rows(self.store, name, changes.rows[name])
        except BaseException:
            self._has_failed = True
            raise
        for callback in changes.callbacks:
            callback()

    def _grow(self, growth: _Growth, rows: dict[str, dict[int, Any]]) -> None:
        """Lengthen the arrays, write the new chunks' times, and only then let readers see them.

        The times are taken out of `rows`.
        """
        editor = GroupEditor(self.store.path, self.store.root, self._staging)
        editor.attributes["source"] = growth.source
        editor.lengthen_dimension("time", growth.n_chunks)
        longer = Store(self.store.path, editor.root)
        # The writers and the blocks in memory still have the old length.
        self._writers.clear()
        self._last_blocks.clear()
        for name in _TIME_ARRAYS:
            self._write_rows(longer, name, rows.pop(name))
        editor.publish(only_grew=not growth.source["stream"]["has_ended"])
        self.store = longer

    def _write_rows(self, store: Store, name: str, rows: dict[int, Any]) -> None:
        """Change some rows of an array, by rewriting each block, or file, that holds one.

        The next commit is likely to change the same blocks, so they stay in memory until then.
        Any other block is read back.
        """
        if name not in self._writers:
            self._writers[name] = BlockWriter(store.path / name, self._staging)
        writer = self._writers[name]
        rows_per_block = writer.block_shape[0]
        in_memory = self._last_blocks.get(name, {})
        changed: dict[int, NDArray[Any]] = {}
        for index, row in rows.items():
            block, offset = divmod(index, rows_per_block)
            if block in in_memory:
                changed[block] = in_memory[block]
            elif block not in changed:
                changed[block] = writer.read_back(block)
            changed[block][offset] = row
        for block, values in changed.items():
            writer.write((block,), values)
        self._last_blocks[name] = changed
