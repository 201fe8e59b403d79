"""Tell one shot's messages from the others in a topic, and place each of its frames."""

import math
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.kafka.messages import (
    NS_PER_MS,
    Frame,
    Start,
    Stop,
    describe_duration,
)
from intershot.pipelines.streams.kafka.reader import Record

SKEW_MS = 2000
"""How far reading goes beyond a shot's ends, for clock skew and for messages out of order."""

CLOCK_ADVICE = "The arrays and the run start must be stamped by clocks that agree."

_PREFIX = "kafka_"


@dataclass(frozen=True)
class KafkaShot:
    """A shot's identity and timing in Kafka. Times count from the Unix epoch.

    The announcement carries the fields into the store, so that a run can resume without the start
    message. Their names are therefore part of the store's format.
    """

    job_id: str
    tag: str | None
    """The header that `send` puts on the shot's records, or None for any other producer.

    `send` publishes faster than the shot's clock runs, so times alone could mix up two shots.
    """
    since_ms: int
    """The Kafka timestamp from which to read."""
    start_ns: int
    stop_ns: int | None
    """The stop time, if the start message gives one."""
    source: str = ""
    """The source name of the shot's arrays, or empty while any source will do."""
    zero_ns: int = 0
    """The moment at which the shot's own time is 0."""
    first_ns: int = 0
    """The time of the first frame's first sample."""
    first_number: int | None = None
    """The first frame's ID if frames are placed by their IDs, or None if by their timestamps."""
    frame_samples: int = 0
    """The length of every frame, if frames are placed by their IDs."""

    @classmethod
    def from_start(cls, start: Start, record: Record) -> "KafkaShot":
        since_ms = min(start.time_ns // NS_PER_MS, record.time_ms) - SKEW_MS
        return cls(start.job_id, record.tag, since_ms, start.time_ns, start.stop_ns)

    @classmethod
    def from_announcement(cls, announcement: Announcement) -> "KafkaShot":
        facts: dict[str, Any] = announcement.description
        if f"{_PREFIX}job_id" not in facts:
            raise InputError(f"The store's shot, {announcement.shot_id}, did not come from Kafka.")
        return cls(**{field.name: facts[_PREFIX + field.name] for field in fields(cls)})

    def description(self) -> dict[str, Any]:
        """Return the entries that carry this shot in an announcement's description."""
        entries = {_PREFIX + key: value for key, value in asdict(self).items()}
        if not self.tag:  # The times of `send` say when it published, not when the shot was.
            entries["time_zero"] = self.time_zero
        return entries

    @property
    def time_zero(self) -> str:
        """`zero_ns` as a date in ISO 8601."""
        date = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=self.zero_ns // 1000)
        return date.isoformat()

    def is_started_by(self, start: Start, record: Record) -> bool:
        """Return whether this is the shot's start, which a restarted sender publishes again."""
        if self.tag or record.tag:
            return record.tag == self.tag
        return (start.job_id, start.time_ns) == (self.job_id, self.start_ns)

    def is_ended_by(self, message: Start | Stop, record: Record) -> bool:
        """Return whether this is the shot's stop, or a later shot's start."""
        if isinstance(message, Stop):
            return message.job_id == self.job_id and message.time_ns >= self.start_ns
        is_same_kind_of_sender = bool(record.tag) == bool(self.tag)
        is_later = message.time_ns > self.start_ns
        return is_same_kind_of_sender and is_later and not self.is_started_by(message, record)

    def includes(self, frame: Frame, record: Record, stop_ns: int | None) -> bool:
        """Return whether the frame is of this shot, and from its source."""
        return self.source in ("", frame.source) and self.is_during(frame, record, stop_ns)

    def is_during(self, frame: Frame, record: Record, stop_ns: int | None) -> bool:
        """Return whether the frame has this shot's tag or lies in its time, whatever its source."""
        if record.tag != self.tag:
            return False
        is_before_stop = stop_ns is None or frame.time_ns < stop_ns
        return bool(self.tag) or (frame.time_ns >= self.start_ns and is_before_stop)

    def is_left_out(
        self, frame: Frame, record: Record, stop_ns: int | None, stop_ms: float | None
    ) -> bool:
        """Return whether the frame was published during the shot, but is dated outside it.

        `stop_ms` is the shot's stop on the clock of Kafka's timestamps.
        """
        is_wanted = not (self.tag or record.tag) and self.source in ("", frame.source)
        is_published_during = self.start_ns // NS_PER_MS <= record.time_ms <= (stop_ms or math.inf)
        return is_wanted and is_published_during and not self.is_during(frame, record, stop_ns)

    @staticmethod
    def is_misdated(frame: Frame, record: Record) -> bool:
        """Tell a wrong clock from a camera that merely also runs before and after the shot."""
        return abs(frame.time_ns / NS_PER_MS - record.time_ms) > SKEW_MS

    def describe_miss(self, time_ns: int, stop_ns: int | None) -> str:
        """Say how far outside the shot a time lies."""
        if time_ns < self.start_ns or stop_ns is None:
            return f"{describe_duration((self.start_ns - time_ns) / 1e9)} before the shot's start"
        return f"{describe_duration((time_ns - stop_ns) / 1e9)} after the shot's stop"

    def place(self, frame: Frame, sample_rate: float) -> int | None:
        """Return the index in the shot of the frame's first sample, or None if it is unknown."""
        if self.tag:
            return frame.first_sample
        if self.first_number is None:
            return self.place_by_time(frame, sample_rate)
        if frame.number is None:
            return None
        return (frame.number - self.first_number) * self.frame_samples

    def place_by_time(self, frame: Frame, sample_rate: float) -> int:
        return round((frame.time_ns - self.first_ns) * sample_rate / 1e9)
