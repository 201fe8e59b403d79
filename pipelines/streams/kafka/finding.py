"""Find the next shot in the topics, and work out its announcement."""

import logging
import math
import time
import zlib
from collections import Counter
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from pydantic import ValidationError

from intershot.pipelines.analysis.power_scale import choose_power_scale, spectral_decades
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.errors import InputError, PeerLostError
from intershot.pipelines.core.timeline import MAX_CHUNKS, Span
from intershot.pipelines.streams.announcement import Announcement, announce, first_problem
from intershot.pipelines.streams.kafka.group_offsets import GroupOffsets
from intershot.pipelines.streams.kafka.messages import (
    NS_PER_MS,
    Frame,
    SkippedMessages,
    Start,
    Stop,
    decode,
    schema_of,
)
from intershot.pipelines.streams.kafka.reader import Offsets, Record, TopicReader
from intershot.pipelines.streams.kafka.shot import CLOCK_ADVICE, KafkaShot
from intershot.pipelines.streams.timeout import PeerTimeout

# A shot's earliest frame may arrive after others, so this much is searched for it.
_FIRST_FRAME_BYTES = 2**27
_FIRST_FRAME_S = 0.5
_MAX_NAMED_SOURCES = 20
_LOG = logging.getLogger(__name__)

_Form: TypeAlias = tuple[tuple[int, ...], str]
"""A frame's shape without its time axis, and its type."""


class _UnusableShot(NamedTuple):
    job_id: str
    reason: str


class ShotFinder:
    """Searches the topics for a run start whose shot has usable arrays."""

    def __init__(self, reader: TopicReader, config: Config, peer_timeout: PeerTimeout) -> None:
        self._reader, self._config, self._peer_timeout = reader, config, peer_timeout
        self._wanted_id = config.stream.shot_id
        self._other_sources: set[str] = set()
        """The sources that the current shot has besides the wanted one, to name in a warning."""
        self._outside = ""
        """A sentence on the arrays that were read with the current shot, and lie outside it."""

    def find(self, at_most_s: float) -> Announcement:
        """Announce the shot in `stream.shot_id`, or else the group's oldest unfinished shot.

        Wait at most `at_most_s` for a start.
        """
        reader, listener = self._reader, self._peer_timeout.listener
        # A named shot leaves the group where it is.
        group = None if self._wanted_id else GroupOffsets(reader)
        offsets = self._first_offsets(group)
        unusable: list[_UnusableShot] = []
        while True:
            start, record = self._next_start(offsets, group, at_most_s, unusable)
            _LOG.debug("Found the start of shot %s at %s", start.job_id, record)
            if unusable:
                listener.say(f"Shot {unusable[-1].job_id} is unusable, so {start.job_id} is tried.")
            offsets, shot = dict(reader.positions), KafkaShot.from_start(start, record)
            data_from = reader.offsets_at(shot.since_ms)
            self._other_sources.clear()
            self._outside = ""
            try:
                announcement = self._announce(start, shot, data_from)
            except InputError as error:
                reader.connection.raise_if_refused()  # A refusal is not the shot's fault.
                unusable.append(_UnusableShot(start.job_id, str(error)))
                continue
            if announcement:
                break
            self._warn_of_empty_shot(start.job_id)
        # Only a usable shot moves the group on, or wrong settings would use up every shot.
        for job_id, reason in unusable:
            listener.warn(
                f"Shot {job_id} is passed over. {reason} To take it, set stream.shot_id={job_id}."
            )
        if group:
            at_start = offsets | {record.partition: record.offset}
            group.shot_context(announcement.identity, at_start, data_from)
        return announcement

    def _first_offsets(self, group: GroupOffsets | None) -> Offsets:
        """Return where the search begins. `auto.offset.reset` decides for a new group."""
        reset = self._reader.connection.settings.get("auto.offset.reset")
        skips_old_shots = group is not None and reset in ("latest", "largest", "end")
        offsets = {
            partition: high if skips_old_shots else low
            for partition, (low, high) in self._reader.watermarks().items()
        }
        if group:
            offsets |= group.search_from
        return offsets

    def _warn_of_empty_shot(self, job_id: str) -> None:
        variable = self._config.source.one_variable()
        lacking = f"array from {variable}" if variable else "array"
        warning = f"Shot {job_id} has no {lacking}, and is passed over."
        if self._other_sources:
            warning += f" It has arrays from {', '.join(sorted(self._other_sources))}."
        self._peer_timeout.listener.warn(f"{warning} {self._outside}".rstrip())

    def _next_start(
        self,
        offsets: Offsets,
        group: GroupOffsets | None,
        at_most_s: float,
        unusable: list[_UnusableShot],
    ) -> tuple[Start, Record]:
        """Read on from `offsets` to the next wanted run start.

        After an unusable shot, do not wait: raise its error unless a start is already there.
        """
        reader, skipped = self._reader, SkippedMessages(self._peer_timeout.listener)
        what = "a new run start (pl72)"
        if self._wanted_id:
            what = f"the start of shot {self._wanted_id}"
        ends: Offsets = {}
        if unusable:
            ends = {partition: high for partition, (_, high) in reader.watermarks().items()}
        reader.seek(offsets)
        while not (unusable and (self._wanted_id or reader.has_passed(ends))):
            record = reader.next()
            start = decode(record, skipped) if record and schema_of(record) == b"pl72" else None
            if record and isinstance(start, Start) and self._wanted_id in (None, start.job_id):
                return start, record
            try:
                reader.check_timeout(what, at_most_s)
            except PeerLostError:
                # Commit, so that a watch does not read all that lies between two shots again.
                if group and not unusable:
                    group.skip_to(reader.positions)
                raise
        job_id, reason = unusable[-1]
        raise InputError(f"Shot {job_id} is unusable. {reason}")

    def _announce(self, start: Start, shot: KafkaShot, data_from: Offsets) -> Announcement | None:
        """Return the shot's announcement, or None if it has no array from the wanted source.

        A start from `send` carries one. For any other, it is made from the first frame.
        """
        source = self._config.source
        if start.announcement is None:
            frame = self._first_frame(replace(shot, source=source.one_variable() or ""), data_from)
            return _announce_from_frame(start, shot, frame, self._config) if frame else None
        if source.variable not in (None, start.source):
            return None
        sent = start.announcement
        zero_ns = start.time_ns - round(sent.windows[0][0] * 1e9)
        shot = replace(shot, source=start.source or "", zero_ns=zero_ns)
        changes: dict[str, object] = {"description": sent.description | shot.description()}
        if "chunk_size" in source.model_fields_set:
            changes["chunk_size"] = source.chunk_size
        try:
            return Announcement.model_validate(sent.model_dump() | changes)
        except ValidationError as error:
            raise InputError(f"It breaks a limit: {first_problem(error)}.") from None

    def _first_frame(self, shot: KafkaShot, data_from: Offsets) -> Frame | None:
        """Return the shot's earliest frame, or None if the shot ends without any."""
        reader = self._reader
        quiet = SkippedMessages(None)  # The delivery reads these messages again, and warns then.
        frames = _FirstFrameVote(self._config.source.time_axis)
        stop_ns, n_bytes, seen_at = shot.stop_ns, 0, time.monotonic()
        lateness_ms = 1000 * self._config.stream.stall_timeout
        stop_ms = stop_ns / NS_PER_MS if stop_ns else math.inf
        misdated = ""
        times: list[int] = []  # These are of the frames that a wrong clock may have kept out.
        reader.seek(data_from)
        self._peer_timeout.renew()
        while n_bytes < _FIRST_FRAME_BYTES:
            record = reader.next()
            message = record and decode(record, quiet)
            if record and isinstance(message, Start | Stop) and shot.is_ended_by(message, record):
                stop_ns = min(message.time_ns, stop_ns or message.time_ns)
                frames.end_at(stop_ns)
                stop_ms = min(stop_ms, max(record.time_ms, stop_ns / NS_PER_MS))
            elif record and isinstance(message, Frame) and shot.is_during(message, record, stop_ns):
                if shot.includes(message, record, stop_ns):
                    if frames.first is None:
                        seen_at, n_bytes = time.monotonic(), 0
                    frames.add(message)
                    times.append(message.time_ns)
                elif len(self._other_sources) < _MAX_NAMED_SOURCES:
                    self._other_sources.add(message.source)
            elif record and isinstance(message, Frame):
                is_left_out = shot.is_left_out(message, record, stop_ns, stop_ms)
                if is_left_out:
                    times.append(message.time_ns)
                if is_left_out and shot.is_misdated(message, record) and not misdated:
                    miss = shot.describe_miss(message.time_ns, stop_ns)
                    misdated = f" (those that come are stamped {miss})"
            if frames.first is not None:
                n_bytes += len(record.value) if record else 0
                if reader.is_at_end and time.monotonic() - seen_at > _FIRST_FRAME_S:
                    break
            elif record or reader.is_at_end:
                now_ms = record.time_ms if record else 1000 * time.time()
                if now_ms > stop_ms + lateness_ms:
                    break
            reader.check_timeout(f"an array of shot {shot.job_id}{misdated}")
        if frames.first is None and times:
            self._outside = (
                f"Arrays that were published during it, but are dated outside it: {len(times):,}. "
                f"The first is stamped {shot.describe_miss(times[0], stop_ns)}. {CLOCK_ADVICE}"
            )
        return frames.first


class _FirstFrameVote:
    """Chooses the earliest frame among those of the commonest shape and type.

    The first frame sets the shot's form, so one odd frame could otherwise make all others unusable.
    """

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
        """Forget the frames that turn out to lie after the shot's stop."""
        self._earliest = {
            form: frame for form, frame in self._earliest.items() if frame.time_ns < stop_ns
        }

    @property
    def first(self) -> Frame | None:
        form = max(self._earliest, key=self._counts.__getitem__, default=None)
        return None if form is None else self._earliest[form]


def _announce_from_frame(
    start: Start, shot: KafkaShot, first: Frame, config: Config
) -> Announcement:
    """Make an open-ended announcement from the shot's first frame and the `source` settings."""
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
    shot = replace(shot, source=first.source, zero_ns=start.time_ns, first_ns=first.time_ns)
    if config.kafka.place_by == "id":
        if first.number is None:
            raise InputError(f"{about} are da00, which has no ID. Set kafka.place_by=timestamp.")
        shot = replace(shot, first_number=first.number, frame_samples=samples.shape[1])
    description = {"layout": "Kafka arrays", "run_name": start.run_name[:200]}
    # A job ID may be used again, or for several sources, so it does not identify the samples.
    identity = f"{start.time_ns} {config.kafka.place_by} {first.source}"
    return announce(
        Diagnostic(
            names, samples.dtype, rate, first.units, description=description | shot.description()
        ),
        [Span(0, MAX_CHUNKS * source.chunk_size, (first.time_ns - start.time_ns) / 1e9)],
        shot_id=start.job_id,
        fingerprint=zlib.crc32(identity.encode()),
        chunk_size=source.chunk_size,
        is_open_ended=True,
        power_scale=choose_power_scale(spectral_decades(samples, rate)),
    )
