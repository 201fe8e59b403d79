"""Cut frames of any length, which come in any order, into a stream's chunks."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.chunk_set import ChunkSet
from intershot.pipelines.facility.reader import Offsets, Record
from intershot.pipelines.live.feed import Sink
from intershot.pipelines.live.length import Length
from intershot.pipelines.source import Chunk, Samples

_PARTS_BYTES = 2**28
_LEAST_PARTS = 4


@dataclass
class _Part:
    samples: Samples
    is_filled: NDArray[np.bool_]
    frames: set[tuple[int, int]] = field(default_factory=set)


class Assembly:
    """It also knows which records must be read again if this process dies."""

    def __init__(self, sink: Sink, write: Callable[[Chunk], None]) -> None:
        self._write = write
        self._sink, self._timeline = sink, sink.announcement.timeline
        self._most_parts = max(_LEAST_PARTS, _PARTS_BYTES // sink.announcement.chunk_bytes)
        self.taken = sink.stored
        self.end = sink.length.n_samples
        """How far the stream is known to go."""
        self._parts: dict[int, _Part] = {}
        self._origins: dict[int, Offsets] = {}
        """For each chunk that is not yet durable, its first record in each partition."""

    def add(self, start: int, frame: Samples, record: Record) -> bool:
        """False if it overlaps a different frame. A second copy is simply dropped."""
        timeline, stop = self._timeline, start + frame.shape[1]
        self.end, is_clean = max(self.end, stop), True
        for index in range(timeline.index_of(start), timeline.count(stop)):
            if index in self.taken:
                continue
            span = timeline.span(index, self._final_length)
            first, last = max(start, span.start), min(stop, span.stop)
            piece = frame[:, first - start : last - start]
            self._origins.setdefault(index, {}).setdefault(record.partition, record.offset)
            if last - first == span.n_samples:
                self._put(index, piece)
                continue
            part = self._parts.get(index) or self._begin(index, span.n_samples, frame)
            at = slice(first - span.start, last - span.start)
            if part.is_filled[at].any():
                is_clean &= (start, stop) in part.frames
                continue
            part.frames.add((start, stop))
            part.samples[:, at], part.is_filled[at] = piece, True
            if part.is_filled.all():
                self._put(index, part.samples)
        return is_clean

    @property
    def has_gap(self) -> bool:
        lacking = ChunkSet.below(self._timeline.count(self.end)) - self.taken
        return bool(lacking) and (len(lacking) > 1 or self._short_last() is None)

    def finish(self) -> None:
        """The stream ends with the furthest frame."""
        last = self._short_last()
        self._sink.reach(Length(self.end, is_final=True))
        if last is not None:
            self._put(self._timeline.index_of(self.end - 1), last)

    def needed_records(self, stored: ChunkSet) -> list[Offsets]:
        self._origins = {index: it for index, it in self._origins.items() if index not in stored}
        return list(self._origins.values())

    @property
    def _final_length(self) -> int | None:
        length = self._sink.length
        return length.n_samples if length.is_final else None

    def _short_last(self) -> Samples | None:
        index = self._timeline.count(self.end) - 1
        if (part := self._parts.get(index)) is None:
            return None
        n_samples = self._timeline.span(index, self.end).n_samples
        return part.samples[:, :n_samples] if part.is_filled[:n_samples].all() else None

    def _begin(self, index: int, n_samples: int, frame: Samples) -> _Part:
        if len(self._parts) >= self._most_parts:  # the one that has waited longest is given up
            oldest = next(iter(self._parts))
            del self._parts[oldest], self._origins[oldest]
        empty = np.empty((len(frame), n_samples), frame.dtype)
        self._parts[index] = _Part(empty, np.zeros(n_samples, bool))
        return self._parts[index]

    def _put(self, index: int, samples: Samples) -> None:
        self._parts.pop(index, None)
        self._write(Chunk(index, np.ascontiguousarray(samples)))
        self.taken = self.taken.plus(index)
