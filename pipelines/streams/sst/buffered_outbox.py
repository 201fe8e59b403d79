"""A running program's chunks: sent from memory while the link keeps up, and else from a spool."""

import threading
import time
from dataclasses import dataclass

from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Chunk, Samples
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.streams.announcement import Length
from intershot.pipelines.streams.sst.messages import Inventory
from intershot.pipelines.streams.sst.spool import Spool

# The most that a power cut can cost, if the disk keeps up.
_MAX_AGE_S = 1.0


@dataclass(frozen=True)
class _Buffered:
    slot: int
    samples: Samples
    checksum: int
    since: float


class BufferedOutbox:
    """One thread adds, releases and spills. The server's threads only read and acknowledge."""

    def __init__(self, spool: Spool, n_slots: int) -> None:
        self.spool, self.announcement, self._n_slots = spool, spool.announcement, n_slots
        self.buffered: dict[int, _Buffered] = {}
        self.length = spool.length
        """Not kept in the spool, so that a full disk does not stop a link that works."""
        self._lock = threading.Lock()

    def add(self, index: int, slot: int, samples: Samples) -> None:
        buffered = _Buffered(slot, samples, checksum(samples), time.monotonic())
        if self.spool.checksums.get(index, buffered.checksum) != buffered.checksum:
            raise InputError(
                f"Chunk {index} differs from the one in {self.spool.path}: two different shots "
                f"have the shot ID {self.announcement.shot_id}. This one was stopped there."
            )
        self.reach(Length(self.announcement.timeline.span(index).start + samples.shape[1]))
        with self._lock:
            self.buffered[index] = buffered

    def reach(self, length: Length) -> None:
        self.length = self.length.merged(length, self.announcement.timeline)

    def release(self) -> list[int]:
        """The slots whose chunks are now durable, here or at the receiver."""
        stored = self.spool.stored
        with self._lock:
            return [self.buffered.pop(i).slot for i in list(self.buffered) if i in stored]

    def spill_one(self, *, is_urgent: bool = False) -> bool:
        """Write the oldest chunk to the spool if it is due. `release` then gives its slot."""
        if not self.buffered:
            return False
        index, oldest = next(iter(self.buffered.items()))
        is_crowded = 2 * len(self.buffered) > self._n_slots
        if not (is_urgent or is_crowded or time.monotonic() - oldest.since > _MAX_AGE_S):
            return False
        self.spool.reach(self.length)
        self.spool.put(Chunk(index, oldest.samples), oldest.checksum)
        return True

    def inventory(self) -> Inventory:
        is_closed = self.spool.is_closed
        with self._lock:  # before the spool's, to which a chunk may be moving
            buffered = ChunkSet.from_ranges((index, index + 1) for index in self.buffered)
        ready = self.spool.held | buffered
        return Inventory(ready=ready, length=self.length, is_closed=is_closed, note=self.spool.note)

    def read(self, index: int, into: Samples) -> int | None:
        with self._lock:
            if buffered := self.buffered.get(index):
                into[...] = buffered.samples
                return buffered.checksum
        return self.spool.read(index, into)

    def acknowledge(self, stored: ChunkSet) -> None:
        self.spool.acknowledge(stored)
