"""The interface between a live input and whatever keeps its chunks.

A `Feed` first announces a shot, and then puts the shot's chunks into a `Sink`. The sink is the
store of a run, or the spool of a relay.
"""

import math
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.source import Chunk, Samples
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.store.slow_values import MAX_READINGS, SlowValueWriter
from intershot.pipelines.streams.announcement import Announcement, Length

NO_ROOM_FOR_READINGS = (
    f"Slow values are left out from here on, since a store keeps {MAX_READINGS:,}."
)


@dataclass(frozen=True)
class Handshake:
    """What a receiver learns from a sender before any chunk is sent."""

    announcement: Announcement
    obtainable: ChunkSet | None = None
    """The chunks that the sender has now, or None if it can send any chunk again."""


class Feed(Protocol):
    """A live input.

    The two calls that wait raise a PeerLostError when the timeout expires, and an InputError
    when either end refuses the other.
    """

    def await_handshake(self, at_most_s: float = math.inf) -> Handshake:
        """Wait for the sender to announce a shot. If no sender answers, wait only `at_most_s`."""

    def deliver(self, sink: "Sink") -> None:
        """Put each chunk that the sink lacks into it, once, and return when no more will come.

        Raise a RunStoppedError with the reason if the sink does not have the whole shot by then.
        """

    def close(self) -> None: ...


class Sink(Protocol):
    """A place where chunks become durable: a store or a spool. Any thread may call it."""

    @property
    def announcement(self) -> Announcement: ...

    @property
    def name(self) -> str:
        """An ID that stays the same after a restart, and that no other sink has."""

    @property
    def stored(self) -> ChunkSet:
        """The chunks that a power cut would not lose. Only these may be acknowledged."""

    @property
    def length(self) -> Length:
        """The stream's length, as far as it is durably recorded."""

    def extend_to(self, length: Length) -> None:
        """Record that the stream is at least this long, or raise an InputError if it cannot be."""

    def put(self, chunk: Chunk, checksum: int) -> None:
        """Write a chunk, which joins `stored` now or soon. The caller may then reuse its memory."""


@runtime_checkable
class SlowValueSink(Protocol):
    """A sink that also keeps slow values, such as coil currents."""

    def slow_values(self, time_zero: str) -> SlowValueWriter:
        """Open the table anew. After a failed write, an earlier writer must not be used again."""


def may_have_slow_values(announcement: Announcement) -> bool:
    """Return whether the shot began in Kafka, which is the only input that has slow values."""
    return "kafka_job_id" in announcement.description


def is_whole(sink: Sink) -> bool:
    """Return whether the stream has ended, and the sink has stored every chunk of it."""
    length = sink.length
    lacking = sink.announcement.timeline.chunks(length.n_samples) - sink.stored
    return length.is_final and not lacking


class ChunkCutter:
    """Cuts and joins blocks of any length into chunks, and puts those into a sink.

    The blocks must come in order. A chunk that overlaps a gap between them is left out.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._timeline = sink.announcement.timeline
        self.taken = sink.stored
        """The chunks that the sink has, whether they are durable yet or not."""
        self.position = 0
        """The number of the sample that follows the last block."""
        self._pieces: list[Samples] = []
        """The parts so far of the chunk that is being filled."""

    def add(self, start: int, block: Samples) -> None:
        """Take a block of shape (channel, sample), whose first sample has the number `start`."""
        timeline, stop = self._timeline, start + block.shape[1]
        if start != self.position:
            self._pieces.clear()
        if stop > timeline.n_samples:
            self._sink.extend_to(
                Length(stop)
            )  # This raises the error for a stream that is too long.
        self.position = stop
        for index in range(timeline.index_of(start), timeline.count(stop)):
            span = timeline.span(index)
            piece = block[:, max(0, span.start - start) : span.stop - start]
            if span.start < start and not self._pieces:
                continue  # The chunk's beginning was lost in a gap.
            if span.stop > stop:
                self._pieces.append(piece.copy())  # The caller may reuse the block.
            else:
                self._pieces.append(piece)
                self._put(index)

    def flush(self) -> None:
        """Put the samples that are left over as the stream's last, short chunk."""
        if self._pieces:
            self._put(self._timeline.index_of(self.position - 1))

    def _put(self, index: int) -> None:
        pieces, self._pieces = self._pieces, []
        if index not in self.taken:
            samples = np.ascontiguousarray(pieces[0] if len(pieces) == 1 else np.hstack(pieces))
            self._sink.put(Chunk(index, samples), checksum(samples))
            self.taken = self.taken.plus(index)
