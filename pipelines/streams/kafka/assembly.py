"""Put a shot's frames, which have any length and come in any order, together into chunks."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Chunk, Samples
from intershot.pipelines.streams.announcement import Length
from intershot.pipelines.streams.feed import Sink
from intershot.pipelines.streams.kafka.messages import Frame, Skipped, SlowValue
from intershot.pipelines.streams.kafka.reader import Offsets, Record
from intershot.pipelines.streams.kafka.shot_marks import ShotMarks

HOLD_S = 0.25
_MOST_BYTES = 2**26
_MOST_MESSAGES = 10_000
_PARTS_BYTES = 2**28
_LEAST_PARTS = 4
# How far a lone last frame may lie ahead, if no stop can say whether it is the shot's.
_CREDIBLE_GAP_S = 1.0


class Holding:
    def __init__(self) -> None:
        self._held: deque[tuple[Frame | SlowValue, Record, float]] = deque()
        self._n_bytes = 0

    def add(self, message: Frame | SlowValue, record: Record) -> None:
        self._held.append((message, record, time.monotonic()))
        self._n_bytes += len(record.value)

    def due(self, now_ms: float, *, is_live: bool) -> Iterator[tuple[Frame | SlowValue, Record]]:
        """By Kafka's clock in a backlog, and by ours when nothing more is there to read."""
        while self._held:
            message, record, since = self._held[0]
            is_full = self._n_bytes > _MOST_BYTES or len(self._held) > _MOST_MESSAGES
            has_waited = is_live and time.monotonic() - since > HOLD_S
            if not (is_full or has_waited or now_ms - record.time_ms > 1000 * HOLD_S):
                return
            self._held.popleft()
            self._n_bytes -= len(record.value)
            yield message, record

    def needed_records(self) -> Offsets:
        return {record.partition: record.offset for _, record, _ in reversed(self._held)}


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


class _Placed(NamedTuple):
    start: int
    samples: Samples | None
    """None for an unusable frame, which only shows that the shot goes this far."""
    time_ns: int
    record: Record


class Placing:
    def __init__(self, assembly: Assembly, sink: Sink, config: Config, skipped: Skipped) -> None:
        self._assembly, self._sink, self._config, self._skip = assembly, sink, config, skipped.add
        self._marks, self._rate = ShotMarks.of(sink.announcement), sink.announcement.sample_rate
        self._anew = f"--overwrite --set stream.shot_id={self._marks.job_id}"
        self._ahead: _Placed | None = None
        """The furthest frame, if it leaves a gap. Its timestamp may be wild, so it waits."""
        self._highest: tuple[int, int, Record] | None = None
        """The ID, time and record of the frame with the highest ID."""
        self._restart: tuple[int, Record] | None = None
        """The time and record of the frame with which the IDs began again."""
        self._check_same_placing()

    def add(self, frame: Frame, record: Record) -> bool:
        """False if it is skipped."""
        held, marks, length = self._sink.announcement, self._marks, self._sink.length
        samples = frame.samples(None if marks.tag else self._config.source.time_axis)
        start, fault = marks.place(frame, self._rate), ""
        if (samples.ndim, len(samples), samples.dtype.name) != (2, len(held.channels), held.dtype):
            fault = "another shape or type than the shot's arrays"
        elif marks.first_number is not None and samples.shape[1] > marks.frame_samples:
            fault = "longer than the first array"
        elif marks.first_number is not None and (fault := self._fault_of_id(frame, record)):
            start = max(marks.place_by_time(frame, self._rate), self._assembly.end)
        if start is None or start < 0:
            advice = f"To include it, run again with {self._anew}." * (not fault and not marks.tag)
            self._skip(fault or "earlier than the first array", record, advice)
            return False
        in_reach = self._assembly.end + self._config.stream.timeout * self._rate
        limit = length.n_samples if length.is_final else held.timeline.n_samples
        if start > in_reach or start + (1 if fault else samples.shape[1]) > limit:
            self._skip(fault or "beyond the shot's end", record)
            return False
        if fault:
            self._skip(fault, record)
        self._offer(_Placed(start, None if fault else samples, frame.time_ns, record))
        return not fault

    def settle(self, stop_ns: int | None) -> None:
        """Decide on a frame that waits, now that the stop is known or will not come."""
        ahead, self._ahead = self._ahead, None
        if ahead is None:
            return
        is_near = ahead.start - self._assembly.end <= _CREDIBLE_GAP_S * self._rate
        if is_near if stop_ns is None else ahead.time_ns < stop_ns:
            self._put(ahead)
        elif ahead.samples is not None:
            self._skip("beyond the shot's end", ahead.record)

    def needed_records(self) -> list[Offsets]:
        records = (it[-1] for it in (self._ahead, self._highest, self._restart) if it)
        return [{record.partition: record.offset} for record in records]

    def _check_same_placing(self) -> None:
        kafka, marks = self._config.kafka, self._marks
        used = "timestamp" if marks.first_number is None else "id"
        if "place_by" in kafka.model_fields_set and kafka.place_by != used and not marks.tag:
            raise InputError(
                f"The store's arrays were placed with kafka.place_by={used}. To place them anew, "
                f"add {self._anew}."
            )

    def _fault_of_id(self, frame: Frame, record: Record) -> str:
        """A lower ID at a later time is no second copy: the counter was reset."""
        if frame.number is None:
            return ""
        if self._highest and not self._restart:
            number, time_ns, _ = self._highest
            if frame.number == number and frame.time_ns != time_ns:
                return "the ID of another array"
            if frame.number < number and frame.time_ns > time_ns:
                self._restart = frame.time_ns, record
        if self._restart and frame.time_ns >= self._restart[0]:
            return "after the arrays' IDs began again"
        if self._highest is None or frame.number > self._highest[0]:
            self._highest = frame.number, frame.time_ns, record
        return ""

    def _offer(self, placed: _Placed) -> None:
        if self._marks.tag:
            return self._put(placed)
        ahead, self._ahead = self._ahead, None
        if ahead is not None and ahead.start == placed.start:  # a copy vouches for nothing
            placed = placed if ahead.samples is None else ahead
        elif ahead is not None:  # the further of the two vouches for the nearer
            nearer, placed = sorted((ahead, placed), key=lambda it: it.start)
            self._put(nearer)
        if placed.start > self._assembly.end:
            self._ahead = placed
        else:
            self._put(placed)
        return None

    def _put(self, placed: _Placed) -> None:
        if placed.samples is None:
            self._assembly.end = max(self._assembly.end, placed.start + 1)
        elif not self._assembly.add(placed.start, placed.samples, placed.record):
            advice = (
                "Check source.sample_rate. If timestamps are not exact to a sample, run again with "
                f"{self._anew} --set kafka.place_by=id."
            )
            is_by_time = self._marks.first_number is None and not self._marks.tag
            self._skip("overlapping another array", placed.record, advice * is_by_time)
