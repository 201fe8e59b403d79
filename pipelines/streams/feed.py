"""A live source is a `Feed`: it announces a shot, and then puts chunks into a `Sink`."""

import math
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.source import Chunk, Samples
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.store.slow_values import SlowValueWriter
from intershot.pipelines.streams.announcement import Announcement, Length


@dataclass(frozen=True)
class Handshake:
    announcement: Announcement
    obtainable: ChunkSet | None = None
    """The chunks so far that the sender still has. None if it can send any chunk again."""


class Sink(Protocol):
    """Where chunks become durable: a store or a spool. Any thread may call it."""

    @property
    def announcement(self) -> Announcement: ...

    @property
    def name(self) -> str:
        """The same after a restart, and different for any other sink."""

    @property
    def stored(self) -> ChunkSet:
        """The chunks that a power cut would not lose. Only these may be acknowledged."""

    @property
    def length(self) -> Length:
        """As far as it is durable."""

    def reach(self, length: Length) -> None:
        """The stream goes at least this far."""

    def put(self, chunk: Chunk, checksum: int) -> None:
        """Write a chunk, which joins `stored` then or soon after. Its memory is free on return."""


@runtime_checkable
class KeepsSlowValues(Protocol):
    """A sink that is a store."""

    def slow_values(self, time_zero: str) -> SlowValueWriter: ...


class Feed(Protocol):
    """Both calls raise a PeerLostError when patience runs out, and an InputError on a refusal."""

    def await_handshake(self, at_most_s: float = math.inf) -> Handshake:
        """Wait for the sender to announce a shot, but only `at_most_s` if there is no sender."""

    def deliver(self, sink: Sink) -> None:
        """Put each chunk that the sink lacks, once, until no more will come.

        If the sink is not whole by then, a RunStoppedError says why.
        """

    def close(self) -> None: ...


def is_whole(sink: Sink) -> bool:
    length = sink.length
    n_chunks = sink.announcement.timeline.count(length.n_samples)
    return length.is_final and not ChunkSet.below(n_chunks) - sink.stored


class Cutter:
    """Blocks come in order. A chunk that a gap between them touches is left out."""

    def __init__(self, sink: Sink) -> None:
        self._sink, self._timeline = sink, sink.announcement.timeline
        self.taken = sink.stored
        self.position = 0
        """Where the last block ended."""
        self._pieces: list[Samples] = []

    def add(self, start: int, block: Samples) -> None:
        timeline, stop = self._timeline, start + block.shape[1]
        if start != self.position:
            self._pieces.clear()
        if stop > timeline.n_samples:
            self._sink.reach(Length(stop))  # refuses it
        self.position = stop
        for index in range(timeline.index_of(start), timeline.count(stop)):
            span = timeline.span(index)
            piece = block[:, max(0, span.start - start) : span.stop - start]
            if span.start < start and not self._pieces:
                continue
            if span.stop > stop:
                self._pieces.append(piece.copy())
            else:
                self._pieces.append(piece)
                self._put(index)

    def flush(self) -> None:
        """What is left over is the last chunk."""
        if self._pieces:
            self._put(self._timeline.index_of(self.position - 1))

    def _put(self, index: int) -> None:
        pieces, self._pieces = self._pieces, []
        if index not in self.taken:
            samples = np.ascontiguousarray(pieces[0] if len(pieces) == 1 else np.hstack(pieces))
            self._sink.put(Chunk(index, samples), checksum(samples))
            self.taken = self.taken.plus(index)
