"""Find the next shot in the topics, and work out its announcement."""

import math
import time
from dataclasses import replace

from pydantic import ValidationError

from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError
from intershot.pipelines.facility.announcing import announce_frames
from intershot.pipelines.facility.bookmark import Bookmark
from intershot.pipelines.facility.first_frames import FirstFrames
from intershot.pipelines.facility.messages import (
    NS_PER_MS,
    Frame,
    Skipped,
    Start,
    Stop,
    decode,
    schema_of,
)
from intershot.pipelines.facility.reader import Offsets, Reader, Record
from intershot.pipelines.facility.shot_marks import ShotMarks
from intershot.pipelines.live.announcement import Announcement, first_problem
from intershot.pipelines.live.patience import Patience, PeerLostError

# The first frame may come after others: this much is looked through for it.
_FIRST_FRAME_BYTES = 2**27
_FIRST_FRAME_S = 0.5
_MOST_NAMED = 20


class Finder:
    def __init__(self, reader: Reader, config: Config, patience: Patience) -> None:
        self._reader, self._config, self._patience = reader, config, patience
        self._named = config.stream.shot_id
        self._other_sources: set[str] = set()

    def find(self, at_most_s: float) -> Announcement:
        """The shot that is named, or else the oldest that the consumer group has not finished."""
        reader, listener = self._reader, self._patience.listener
        # A named shot leaves the group where it is.
        bookmark = None if self._named else Bookmark(reader)
        reset = reader.connection.settings.get("auto.offset.reset")
        wants_new = bookmark is not None and reset in ("latest", "largest", "end")
        offsets = {partition: ends[wants_new] for partition, ends in reader.limits().items()}
        offsets |= bookmark.search_from if bookmark else {}
        unusable: list[tuple[str, str]] = []
        while True:
            start, record = self._next_start(offsets, bookmark, at_most_s, unusable)
            if unusable:
                listener.say(f"Shot {unusable[-1][0]} is unusable, so {start.job_id} is tried.")
            offsets, marks = dict(reader.positions), ShotMarks.begun_by(start, record)
            data_from = reader.offsets_at(marks.since_ms)
            self._other_sources.clear()
            try:
                announcement = self._announce(start, marks, data_from)
            except InputError as error:
                reader.connection.check()  # a refusal by the broker is no fault of the shot
                unusable.append((start.job_id, str(error)))
                continue
            if announcement:
                break
            wanted, others = self._config.source.variable, sorted(self._other_sources)
            listener.warn(
                f"Shot {start.job_id} has no array{f' from {wanted}' * bool(wanted)}, and is "
                "passed over." + f" It has arrays from {', '.join(others)}." * bool(others)
            )
        # Only a usable shot moves the group on, or wrong settings would use up every shot.
        for job_id, reason in unusable:
            listener.warn(
                f"Shot {job_id} is passed over. {reason} To take it, set stream.shot_id={job_id}."
            )
        if bookmark:
            at_start = offsets | {record.partition: record.offset}
            bookmark.open_shot(announcement.identity, at_start, data_from)
        return announcement

    def _next_start(
        self,
        offsets: Offsets,
        bookmark: Bookmark | None,
        at_most_s: float,
        unusable: list[tuple[str, str]],
    ) -> tuple[Start, Record]:
        """After an unusable shot, only one that is there already will do."""
        reader, skipped = self._reader, Skipped(self._patience.listener)
        what = f"the start of shot {self._named}" if self._named else "a new run start (pl72)"
        ends = {partition: it[1] for partition, it in reader.limits().items()} if unusable else {}
        reader.seek(offsets)
        while not (unusable and (self._named or reader.has_passed(ends))):
            record = reader.next()
            start = decode(record, skipped) if record and schema_of(record) == b"pl72" else None
            if record and isinstance(start, Start) and self._named in (None, start.job_id):
                return start, record
            try:
                self._patience.check(reader.connection.awaiting(what), at_most_s)
            except PeerLostError:
                # Or a watch would read all that lies between two shots again.
                if bookmark and not unusable:
                    bookmark.move_on(reader.positions)
                raise
        job_id, reason = unusable[-1]
        raise InputError(f"Shot {job_id} is unusable. {reason}")

    def _announce(self, start: Start, marks: ShotMarks, data_from: Offsets) -> Announcement | None:
        source = self._config.source
        if start.announcement is None:
            frame = self._first_frame(replace(marks, source=source.variable or ""), data_from)
            return announce_frames(start, marks, frame, self._config) if frame else None
        if source.variable not in (None, start.source):
            return None
        sent = start.announcement
        zero_ns = start.time_ns - round(sent.windows[0][0] * 1e9)
        marks = replace(marks, source=start.source or "", zero_ns=zero_ns)
        changes: dict[str, object] = {"description": sent.description | marks.description()}
        if "chunk_size" in source.model_fields_set:
            changes["chunk_size"] = source.chunk_size
        try:
            return Announcement.model_validate(sent.model_dump() | changes)
        except ValidationError as error:
            raise InputError(f"It breaks a limit: {first_problem(error)}.") from None

    def _first_frame(self, marks: ShotMarks, data_from: Offsets) -> Frame | None:
        """None if the shot ends without one."""
        reader, quiet = self._reader, Skipped(None)  # these messages are read again
        frames = FirstFrames(self._config.source.time_axis)
        stop_ns, n_bytes, seen_at = marks.stop_ns, 0, time.monotonic()
        lateness_ms = 1000 * self._config.stream.stall_timeout
        given_up_ms = stop_ns / NS_PER_MS + lateness_ms if stop_ns else math.inf
        reader.seek(data_from)
        self._patience.renew()
        while n_bytes < _FIRST_FRAME_BYTES:
            record = reader.next()
            message = record and decode(record, quiet)
            if record and isinstance(message, Start | Stop) and marks.is_ended_by(message, record):
                stop_ns = min(message.time_ns, stop_ns or message.time_ns)
                frames.end_at(stop_ns)
                given_up_ms = min(
                    given_up_ms, max(record.time_ms, stop_ns / NS_PER_MS) + lateness_ms
                )
            elif record and isinstance(message, Frame) and marks.covers(message, record, stop_ns):
                if marks.holds(message, record, stop_ns):
                    if frames.first is None:
                        seen_at, n_bytes = time.monotonic(), 0
                    frames.add(message)
                elif len(self._other_sources) < _MOST_NAMED:
                    self._other_sources.add(message.source)
            if frames.first is not None:
                n_bytes += len(record.value) if record else 0
                if reader.is_at_end and time.monotonic() - seen_at > _FIRST_FRAME_S:
                    break
            elif record or reader.is_at_end:
                now_ms = record.time_ms if record else 1000 * time.time()
                if now_ms > given_up_ms:
                    break
            self._patience.check(reader.connection.awaiting(f"an array of shot {marks.job_id}"))
        return frames.first
