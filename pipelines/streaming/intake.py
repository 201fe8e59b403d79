"""Check each chunk that arrives, and put it into the sink exactly once."""

import threading
from collections import Counter

from intershot.pipelines.chunk_set import ChunkSet
from intershot.pipelines.live.feed import Sink
from intershot.pipelines.observer import Listener
from intershot.pipelines.source import Chunk, Samples
from intershot.pipelines.store.block_writer import checksum
from intershot.pipelines.streaming.lanes import LaneError, stamp
from intershot.pipelines.streaming.messages import Inventory, Receipt

# Damage on the way is seldom the same twice. A chunk that is always wrong must not hold up the end.
_MAX_DAMAGED_COPIES = 3


class Intake:
    """Outlives connections, so that a chunk which two of them carry is still written once."""

    def __init__(self, sink: Sink, listener: Listener) -> None:
        self.sink, self._listener = sink, listener
        self._lock = threading.Lock()
        self._taken = ChunkSet()
        """Being written, or written and not yet durable."""
        self._n_damaged: Counter[int] = Counter()
        self.declined = ChunkSet()
        self.n_written = self.n_writing = 0
        self.error: Exception | None = None

    def receipt(self, *, is_last: bool = False) -> Receipt:
        stored = self.sink.stored  # first, so that the length covers it
        return Receipt(
            stored=stored, declined=self.declined, length=self.sink.length, is_last=is_last
        )

    def lacking(self, inventory: Inventory) -> ChunkSet:
        with self._lock:
            stored = self.sink.stored
            self._taken -= stored
            return inventory.ready - stored - self._taken - self.declined

    def has_all(self, inventory: Inventory) -> bool:
        if not inventory.is_closed or self.lacking(inventory) or self._taken:
            return False
        length = self.sink.length
        return length.merged(inventory.length, self.sink.announcement.timeline) == length

    def take(self, samples: Samples, sealed: list[int]) -> bool:
        """False if the chunk should be sent again."""
        announcement, (index, expected, _) = self.sink.announcement, sealed
        timeline, n_samples = announcement.timeline, samples.shape[1]
        is_sound = sealed == stamp(announcement, index, n_samples, expected)
        if not is_sound or index >= timeline.n_chunks or n_samples > timeline.span(index).n_samples:
            raise LaneError("a chunk came with a damaged sequence number or length")
        is_intact = checksum(samples) == expected
        with self._lock:
            if index in self._taken or index in self.sink.stored:
                return True
            if not is_intact:
                return not self._count_damage(index)
            self._taken = self._taken.plus(index)
            self.n_writing += 1
        try:
            self.sink.put(Chunk(index, samples), expected)
            self.n_written += 1
        except Exception as error:  # noqa: BLE001  (raised by the watchdog, whatever the link does)
            self.error = error
        finally:
            with self._lock:
                self.n_writing -= 1
        return True

    def _count_damage(self, index: int) -> bool:
        """Whether to ask for it again."""
        self._n_damaged[index] += 1
        if self._n_damaged[index] < _MAX_DAMAGED_COPIES:
            self._listener.warn(f"Chunk {index} arrived damaged, and is asked for again.")
            return True
        self._listener.warn(f"Chunk {index} arrived damaged {_MAX_DAMAGED_COPIES} times.")
        self.declined = self.declined.plus(index)
        return False
