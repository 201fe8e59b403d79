"""The small arrays that have a row for each chunk. The ingest actor is their only writer."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import Span
from intershot.pipelines.store.metadata import lengthen_arrays, publish_root
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.schema import time_rows
from intershot.pipelines.store.shards import BlockWriter

_STATUS = "chunk_status"
_TIME_ROWS = ("time", "t_start", "n_samples")


@dataclass
class _Changes:
    rows: dict[str, dict[int, Any]] = field(default_factory=lambda: defaultdict(dict))
    growth: tuple[int, dict[str, Any]] | None = None
    """The new number of chunks, and the new `source` attribute."""
    callbacks: list[Callable[[], None]] = field(default_factory=list)


class Journal:
    """Collects changes from any thread, so that one commit serves every chunk that moved.

    Only the blocks that an array's last commit wrote stay in memory. Others are read back.
    """

    def __init__(self, store: Store, staging: Path) -> None:
        self.store, self._staging = store, staging
        """As of the last commit."""
        self.statuses = store.statuses()
        """With the changes that are not yet committed."""
        self._counts = Counter(self.statuses)
        self._lost: set[int] = set()
        self._changes = _Changes()
        self._lock = threading.Lock()
        self._writers: dict[str, BlockWriter] = {}
        self._last_blocks: dict[str, dict[int, NDArray[Any]]] = {}
        self._has_failed = False
        # Chunks whose files are gone are marked unfinished before anything is added to them.
        for index, stored in enumerate(store.read(_STATUS).tolist()):
            if stored != self.statuses[index]:
                self.record(index, self.statuses[index])
        self.take_commit()()

    @property
    def has_changes(self) -> bool:
        return bool(self._changes.rows or self._changes.callbacks)

    @property
    def n_settled(self) -> int:
        return sum(self._counts[status] for status in ChunkStatus if status.is_settled)

    @property
    def n_received(self) -> int:
        return self.n_settled + self._counts[ChunkStatus.RECEIVED]

    @property
    def n_lost(self) -> int:
        """The chunks that this run found missing or gave up on."""
        return len(self._lost)

    def record(
        self, index: int, status: ChunkStatus, rows: Mapping[str, Any] | None = None
    ) -> None:
        with self._lock:
            for name, row in {**(rows or {}), _STATUS: status.value}.items():
                self._changes.rows[name][index] = row
            self._counts[self.statuses[index]] -= 1
            self._counts[status] += 1
            self.statuses[index] = status
            if status in (ChunkStatus.MISSING, ChunkStatus.FAILED):
                self._lost.add(index)

    def extend(self, first: int, spans: Sequence[Span], source: dict[str, Any]) -> None:
        """The time axis goes on with `spans` from chunk `first`, and `source` is its attribute."""
        rows = time_rows(spans, self.store.attributes["sample_rate"])
        with self._lock:
            for name in _TIME_ROWS:
                self._changes.rows[name].update(enumerate(rows[name].tolist(), first))
            self.statuses += [ChunkStatus.PENDING] * (first + len(spans) - len(self.statuses))
            self._changes.growth = len(self.statuses), source

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call this, on the committing thread, once all that was recorded so far is durable."""
        with self._lock:
            self._changes.callbacks.append(callback)

    def take_commit(self) -> Callable[[], None]:
        """A function that makes the changes so far durable. Run them one at a time, in order."""
        with self._lock:
            changes, self._changes = self._changes, _Changes()

        def commit() -> None:
            # A later commit could mark a chunk done whose rows were in the one that failed.
            if self._has_failed:
                return
            self._has_failed = True
            if changes.growth is not None:
                self._grow(*changes.growth, changes.rows)
            # The status goes last: a reader who sees "done" finds everything else in place.
            for name in sorted(changes.rows, key=lambda name: name == _STATUS):
                self._write_rows(self.store, name, changes.rows[name])
            self._has_failed = False
            for callback in changes.callbacks:
                callback()

        return commit

    def _grow(self, n_chunks: int, source: dict[str, Any], rows: dict[str, dict[int, Any]]) -> None:
        longer = lengthen_arrays(self.store, n_chunks, source, self._staging)
        self._writers.clear()
        self._last_blocks.clear()
        for name in _TIME_ROWS:
            self._write_rows(longer, name, rows.pop(name))
        publish_root(longer.path, longer.root, self._staging)
        self.store = longer

    def _write_rows(self, store: Store, name: str, rows: dict[int, Any]) -> None:
        if name not in self._writers:
            self._writers[name] = BlockWriter(store.path / name, self._staging)
        writer = self._writers[name]
        length = writer.block_shape[0]
        kept = self._last_blocks.get(name, {})
        blocks = self._last_blocks[name] = {}
        for index, row in rows.items():
            block, offset = divmod(index, length)
            if block not in blocks:
                part = slice(block * length, (block + 1) * length)
                blocks[block] = kept[block] if block in kept else store.read(name, part).copy()
            blocks[block][offset] = row
        for block, values in blocks.items():
            writer.write((block,), values)
