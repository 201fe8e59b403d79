"""The small arrays that have a row for each chunk. The ingest actor is their only writer."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.store.block_writer import BlockWriter
from intershot.pipelines.store.reading import Store

_STATUS = "chunk_status"


class Ledger:
    """Collects changes, so that one commit serves every chunk that moved since the last.

    No array stays in memory: a block is read back when one of its rows changes.
    """

    def __init__(self, store: Store, staging: Path) -> None:
        self._store, self._staging = store, staging
        self.initial_statuses = store.statuses()
        self._changes: dict[str, dict[int, Any]] = {}
        self._writers: dict[str, BlockWriter] = {}
        self._has_failed = False
        # Chunks whose files are gone are marked unfinished before anything is added to them.
        for index, stored in enumerate(store.read(_STATUS).tolist()):
            if stored != self.initial_statuses[index]:
                self.record(index, self.initial_statuses[index])
        self.take_commit()()

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def record(
        self, index: int, status: ChunkStatus, rows: Mapping[str, Any] | None = None
    ) -> None:
        for name, row in {**(rows or {}), _STATUS: status.value}.items():
            self._changes.setdefault(name, {})[index] = row

    def take_commit(self) -> Callable[[], None]:
        """A function that makes the changes so far durable. Run them one at a time, in order."""
        changes, self._changes = self._changes, {}

        def commit() -> None:
            # A later commit could mark a chunk done whose rows were in the one that failed.
            if self._has_failed:
                return
            self._has_failed = True
            # The status goes last: a reader who sees "done" finds everything else in place.
            for name in sorted(changes, key=lambda name: name == _STATUS):
                self._write_rows(name, changes[name])
            self._has_failed = False

        return commit

    def _write_rows(self, name: str, rows: dict[int, Any]) -> None:
        if name not in self._writers:
            self._writers[name] = BlockWriter(self._store.path / name, self._staging)
        writer = self._writers[name]
        length = writer.block_shape[0]
        blocks: dict[int, NDArray[Any]] = {}
        for index, row in rows.items():
            block, offset = divmod(index, length)
            if block not in blocks:
                part = slice(block * length, (block + 1) * length)
                blocks[block] = self._store.read(name, part).copy()
            blocks[block][offset] = row
        for block, values in blocks.items():
            writer.write((block,), values)
