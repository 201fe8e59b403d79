"""Put a shot's frames, which have any length and come in any order, together into chunks.

A `FramePlacer` decides where in the shot each frame belongs, and skips those that do not fit. It
passes the rest to a `ChunkAssembler`, which writes each chunk once it has all its samples.
"""

from collections.abc import Callable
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
from intershot.pipelines.streams.kafka.messages import Frame, SkippedMessages
from intershot.pipelines.streams.kafka.reader import Offsets, Record
from intershot.pipelines.streams.kafka.shot import KafkaShot

# Partial chunks may take this much memory, but a few are always allowed.
_PARTIAL_CHUNKS_BYTES = 2**28
_MIN_PARTIAL_CHUNKS = 4
# If no stop says whether a last frame is the shot's, it is kept only after a gap up to this long.
_MAX_LAST_GAP_S = 1.0
_BEYOND_THE_END = "beyond the shot's end"


class _PlacedFrame(NamedTuple):
    start: int
    """The index in the shot of the frame's first sample."""
    samples: Samples | None
    """The samples, or None for an unusable frame, which only shows that the shot goes this far."""
    time_ns: int
    record: Record


class _SeenId(NamedTuple):
    """A frame's ID, with the time and the record that it came with."""

    number: int
    time_ns: int
    record: Record


class FramePlacer:
    """Checks each frame, finds its place in the shot, and passes it to the assembler.

    One wrong timestamp must not lengthen the shot. So the furthest frame is held back while it
    leaves a gap, until a still further frame or the stop confirms it.
    """

    def __init__(
        self, assembler: "ChunkAssembler", sink: Sink, config: Config, skipped: SkippedMessages
    ) -> None:
        self._assembler, self._sink, self._config, self._skipped = assembler, sink, config, skipped
        self._shot = KafkaShot.from_announcement(sink.announcement)
        self._rate = sink.announcement.sample_rate
        self._rerun_flags = f"--overwrite --set stream.shot_id={self._shot.job_id}"
        self._unconfirmed: _PlacedFrame | None = None
        self._highest_id: _SeenId | None = None
        self._id_reset: _SeenId | None = None
        """The frame with which the IDs began again, if they have."""
        self._check_place_by()

    def add(self, frame: Frame, record: Record) -> bool:
        """Place a frame, and return False if it is skipped."""
        announcement, shot, length = self._sink.announcement, self._shot, self._sink.length
        samples = frame.samples(None if shot.tag else self._config.source.time_axis)
        start, fault = shot.place(frame, self._rate), ""
        is_by_id = shot.first_number is not None
        form = samples.ndim, len(samples), samples.dtype.name
        if form != (2, len(announcement.channels), announcement.dtype):
            fault = "another shape or type than the shot's arrays"
        elif is_by_id and samples.shape[1] > shot.frame_samples:
            fault = "longer than the first array"
        elif is_by_id and (fault := self._check_id(frame, record)):
            start = max(shot.place_by_time(frame, self._rate), self._assembler.end)

        if start is None or start < 0:
            advice = ""
            if not fault and not shot.tag:
                advice = f"To include it, run again with {self._rerun_flags}."
            self._skipped.add(fault or "earlier than the first array", record, advice)
            return False
        # After a longer gap than this, the timeout would have ended the shot.
        latest_start = self._assembler.end + self._config.stream.timeout * self._rate
        limit = length.n_samples if length.is_final else announcement.timeline.n_samples
        stop = start + (1 if fault else samples.shape[1])
        if start > latest_start or stop > limit:
            self._skipped.add(fault or _BEYOND_THE_END, record)
            return False
        if fault:
            self._skipped.add(fault, record)
        self._put_or_hold(_PlacedFrame(start, None if fault else samples, frame.time_ns, record))
        return not fault

    def settle(self, stop_ns: int | None) -> None:
        """Keep or skip the frame that is held back, now that the stop is known or will not come."""
        held, self._unconfirmed = self._unconfirmed, None
        if held is None:
            return
        if stop_ns is None:
            is_in_shot = held.start - self._assembler.end <= _MAX_LAST_GAP_S * self._rate
        else:
            is_in_shot = held.time_ns < stop_ns
        if is_in_shot:
            self._put(held)
        elif held.samples is not None:
            self._skipped.add(_BEYOND_THE_END, held.record)

    def needed_offsets(self) -> list[Offsets]:
        """Return the records that a new process must read again to decide as this one would."""
        frames = self._unconfirmed, self._highest_id, self._id_reset
        return [{frame.record.partition: frame.record.offset} for frame in frames if frame]

    def _check_place_by(self) -> None:
        """Refuse a `kafka.place_by` other than the one with which the store was begun."""
        kafka, shot = self._config.kafka, self._shot
        used = "timestamp" if shot.first_number is None else "id"
        if "place_by" in kafka.model_fields_set and kafka.place_by != used and not shot.tag:
            raise InputError(
                f"The store's arrays were placed with kafka.place_by={used}. To place them anew, "
                f"add {self._rerun_flags}."
            )

    def _check_id(self, frame: Frame, record: Record) -> str:
        """Return why the frame's ID cannot place it, or an empty text if it can."""
        if frame.number is None:
            return ""
        seen, highest = _SeenId(frame.number, frame.time_ns, record), self._highest_id
        if highest and not self._id_reset:
            if seen.number == highest.number and seen.time_ns != highest.time_ns:
                return "the ID of another array"
            # A lower ID at a later time is not a duplicate: the counter was reset.
            if seen.number < highest.number and seen.time_ns > highest.time_ns:
                self._id_reset = seen
        if self._id_reset and seen.time_ns >= self._id_reset.time_ns:
            return "after the arrays' IDs began again"
        if highest is None or seen.number > highest.number:
            self._highest_id = seen
        return ""

    def _put_or_hold(self, frame: _PlacedFrame) -> None:
        if self._shot.tag:  # `send` gives each frame's exact place.
            self._put(frame)
            return
        held, self._unconfirmed = self._unconfirmed, None
        if held is not None and held.start == frame.start:  # A duplicate confirms nothing.
            frame = frame if held.samples is None else held
        elif held is not None:  # The further of the two confirms the nearer.
            nearer, frame = (held, frame) if held.start < frame.start else (frame, held)
            self._put(nearer)
        if frame.start > self._assembler.end:
            self._unconfirmed = frame
        else:
            self._put(frame)

    def _put(self, frame: _PlacedFrame) -> None:
        if frame.samples is None:
            self._assembler.end = max(self._assembler.end, frame.start + 1)
        elif not self._assembler.add(frame.start, frame.samples, frame.record):
            advice = ""
            if self._shot.first_number is None and not self._shot.tag:
                advice = (
                    "Check source.sample_rate. If timestamps are not exact to a sample, run again "
                    f"with {self._rerun_flags} --set kafka.place_by=id."
                )
            self._skipped.add("overlapping another array", frame.record, advice)


@dataclass
class _PartialChunk:
    samples: Samples
    is_filled: NDArray[np.bool_]
    frames: set[tuple[int, int]] = field(default_factory=set)
    """The start and stop of each frame in it, which tell a duplicate from an overlap."""


class ChunkAssembler:
    """Cuts and joins placed frames into chunks, and calls `write` once with each whole chunk."""

    def __init__(self, sink: Sink, write: Callable[[Chunk], None]) -> None:
        self._write = write
        self._sink, self._timeline = sink, sink.announcement.timeline
        n_fitting = _PARTIAL_CHUNKS_BYTES // sink.announcement.chunk_bytes
        self._max_partials = max(_MIN_PARTIAL_CHUNKS, n_fitting)
        self.written = sink.stored
        """The chunks that are stored, or on their way to the sink."""
        self.end = sink.length.n_samples
        """The number of samples that the shot is known to have at least."""
        self._partials: dict[int, _PartialChunk] = {}
        self._first_offsets: dict[int, Offsets] = {}
        """The first record, in each partition, of every chunk that is not yet durable."""

    def add(self, start: int, frame: Samples, record: Record) -> bool:
        """Add a frame, and return False if it overlaps a different one. A duplicate is dropped."""
        timeline, stop = self._timeline, start + frame.shape[1]
        self.end = max(self.end, stop)
        is_clean = True
        for index in range(timeline.index_of(start), timeline.count(stop)):
            if index in self.written:
                continue
            span = timeline.span(index, self._final_length)
            first, last = max(start, span.start), min(stop, span.stop)
            piece = frame[:, first - start : last - start]
            self._first_offsets.setdefault(index, {}).setdefault(record.partition, record.offset)
            if last - first == span.n_samples:
                self._put(index, piece)
                continue
            partial = self._partials.get(index) or self._begin_chunk(index, span.n_samples, frame)
            within = slice(first - span.start, last - span.start)
            if partial.is_filled[within].any():
                is_clean &= (start, stop) in partial.frames
                continue
            partial.frames.add((start, stop))
            partial.samples[:, within], partial.is_filled[within] = piece, True
            if partial.is_filled.all():
                self._put(index, partial.samples)
        return is_clean

    @property
    def has_gap(self) -> bool:
        """Whether any sample before `end` is missing."""
        lacking = self._timeline.chunks(self.end) - self.written
        return bool(lacking) and (len(lacking) > 1 or self._short_last_chunk() is None)

    def finish(self) -> None:
        """End the shot at the furthest frame, and write its last chunk even if that is short."""
        last = self._short_last_chunk()
        self._sink.extend_to(Length(self.end, is_final=True))
        if last is not None:
            self._put(self._timeline.index_of(self.end - 1), last)

    def needed_offsets(self, stored: ChunkSet) -> list[Offsets]:
        """Return where a new process must read from, to get the chunks that are not `stored`."""
        self._first_offsets = {
            index: offsets for index, offsets in self._first_offsets.items() if index not in stored
        }
        return list(self._first_offsets.values())

    @property
    def _final_length(self) -> int | None:
        length = self._sink.length
        return length.n_samples if length.is_final else None

    def _short_last_chunk(self) -> Samples | None:
        """Return the last chunk's samples if it is partial, but lacks nothing before `end`."""
        index = self._timeline.count(self.end) - 1
        if (partial := self._partials.get(index)) is None:
            return None
        n_samples = self._timeline.span(index, self.end).n_samples
        return partial.samples[:, :n_samples] if partial.is_filled[:n_samples].all() else None

    def _begin_chunk(self, index: int, n_samples: int, frame: Samples) -> _PartialChunk:
        """Allocate a partial chunk. If there are too many, give up the oldest as missing."""
        if len(self._partials) >= self._max_partials:
            oldest = next(iter(self._partials))
            del self._partials[oldest], self._first_offsets[oldest]
        empty = np.empty((len(frame), n_samples), frame.dtype)
        self._partials[index] = _PartialChunk(empty, np.zeros(n_samples, bool))
        return self._partials[index]

    def _put(self, index: int, samples: Samples) -> None:
        self._partials.pop(index, None)
        self._write(Chunk(index, np.ascontiguousarray(samples)))
        self.written = self.written.plus(index)
