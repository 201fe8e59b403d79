"""Find the next shot in the topics, and work out its announcement."""

import math
import time
import zlib
from collections import Counter
from dataclasses import replace
from typing import TypeAlias

from pydantic import ValidationError

from intershot.pipelines.analysis.power_scale import choose_power_scale, spectral_decades
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.errors import InputError, PeerLostError
from intershot.pipelines.core.timeline import MAX_CHUNKS, Span
from intershot.pipelines.streams.announcement import Announcement, announce, first_problem
from intershot.pipelines.streams.kafka.bookmark import Bookmark
from intershot.pipelines.streams.kafka.messages import (
    NS_PER_MS,
    Frame,
    Skipped,
    Start,
    Stop,
    decode,
    schema_of,
)
from intershot.pipelines.streams.kafka.reader import Offsets, Reader, Record
from intershot.pipelines.streams.kafka.shot_marks import ShotMarks
from intershot.pipelines.streams.timeout import PeerTimeout

# The first frame may come after others: this much is looked through for it.
_FIRST_FRAME_BYTES = 2**27
_FIRST_FRAME_S = 0.5
_MOST_NAMED = 20
_Form: TypeAlias = tuple[tuple[int, ...], str]


class Finder:
    def __init__(self, reader: Reader, config: Config, peer_timeout: PeerTimeout) -> None:
        self._reader, self._config, self._peer_timeout = reader, config, peer_timeout
        self._named = config.stream.shot_id
        self._other_sources: set[str] = set()

    def find(self, at_most_s: float) -> Announcement:
        """The shot that is named, or else the oldest that the consumer group has not finished."""
        reader, listener = self._reader, self._peer_timeout.listener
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
        reader, skipped = self._reader, Skipped(self._peer_timeout.listener)
        what = f"the start of shot {self._named}" if self._named else "a new run start (pl72)"
        ends = {partition: it[1] for partition, it in reader.limits().items()} if unusable else {}
        reader.seek(offsets)
        while not (unusable and (self._named or reader.has_passed(ends))):
            record = reader.next()
            start = decode(record, skipped) if record and schema_of(record) == b"pl72" else None
            if record and isinstance(start, Start) and self._named in (None, start.job_id):
                return start, record
            try:
                self._peer_timeout.check(reader.connection.awaiting(what), at_most_s)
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
        self._peer_timeout.renew()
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
            self._peer_timeout.check(reader.connection.awaiting(f"an array of shot {marks.job_id}"))
        return frames.first


class FirstFrames:
    """One odd frame must not make all the others unusable, so the commonest form counts."""

    def __init__(self, time_axis: int | None) -> None:
        self._time_axis = time_axis
        self._earliest: dict[_Form, Frame] = {}
        self._counts: Counter[_Form] = Counter()

    def add(self, frame: Frame) -> None:
        if (first := self.first) and first.source != frame.source:
            raise InputError(
                f"It has arrays from several sources, among them '{first.source}' and "
                f"'{frame.source}'. Name one in source.variable."
            )
        samples = frame.samples(self._time_axis)
        form = samples.shape[:-1], samples.dtype.name
        self._counts[form] += 1
        if frame.time_ns < self._earliest.setdefault(form, frame).time_ns:
            self._earliest[form] = frame

    def end_at(self, stop_ns: int) -> None:
        """Forget those that overtook the stop."""
        self._earliest = {form: it for form, it in self._earliest.items() if it.time_ns < stop_ns}

    @property
    def first(self) -> Frame | None:
        form = max(self._earliest, key=self._counts.__getitem__, default=None)
        return None if form is None else self._earliest[form]


def announce_frames(start: Start, marks: ShotMarks, first: Frame, config: Config) -> Announcement:
    source, about = config.source, f"The arrays from '{first.source}'"
    if first.values.ndim > 2:
        raise InputError(f"{about} have shape {first.values.shape}, and not (channel, sample).")
    samples, rate = first.samples(source.time_axis), source.sample_rate or first.sample_rate
    if rate is None:
        raise InputError(f"{about} do not give their sample rate. Set source.sample_rate.")
    names = source.channel_names
    if names in (None, ("numbered",)):
        names = tuple(map(str, range(len(samples))))
    assert names is not None
    if len(names) != len(samples):
        raise InputError(
            f"{about} have {len(samples)} channels, and source.channel_names has {len(names)}. If "
            "time is their first axis, set source.time_axis=0."
        )
    marks = replace(marks, source=first.source, zero_ns=start.time_ns, first_ns=first.time_ns)
    if config.kafka.place_by == "id":
        if first.number is None:
            raise InputError(f"{about} are da00, which has no ID. Set kafka.place_by=timestamp.")
        marks = replace(marks, first_number=first.number, frame_samples=samples.shape[1])
    description = {"layout": "Kafka arrays", "run_name": start.run_name[:200]}
    # A facility may use a job ID again, or for several sources.
    own = f"{start.time_ns} {config.kafka.place_by} {first.source}"
    return announce(
        Diagnostic(
            names, samples.dtype, rate, first.units, description=description | marks.description()
        ),
        [Span(0, MAX_CHUNKS * source.chunk_size, (first.time_ns - start.time_ns) / 1e9)],
        shot_id=start.job_id,
        fingerprint=zlib.crc32(own.encode()),
        chunk_size=source.chunk_size,
        is_open_ended=True,
        power_scale=choose_power_scale(spectral_decades(samples, rate)),
    )
