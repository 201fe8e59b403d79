"""A live source is a `Feed`: it announces a shot, and then puts chunks into a `Sink`."""

import math
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from intershot.pipelines.chunk_set import ChunkSet
from intershot.pipelines.live.announcement import Announcement
from intershot.pipelines.live.length import Length
from intershot.pipelines.source import Chunk
from intershot.pipelines.store.slow_values import SlowValueWriter


@dataclass(frozen=True)
class Greeting:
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

    def greet(self, at_most_s: float = math.inf) -> Greeting:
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
