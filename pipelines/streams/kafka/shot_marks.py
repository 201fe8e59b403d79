"""What tells one shot's messages from the others, and where each frame belongs in it."""

from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.kafka.messages import NS_PER_MS, Frame, Start, Stop
from intershot.pipelines.streams.kafka.reader import Record

# For clocks that differ a little, and for messages that overtook the start or follow the stop.
SKEW_MS = 2000

_PREFIX = "kafka_"


@dataclass(frozen=True)
class ShotMarks:
    """The announcement carries them into the store, so a run resumes without the start message."""

    job_id: str
    tag: str | None
    """Set for a shot from `send`, whose clock may run ahead into the next one's time."""
    since_ms: int
    """Kafka's time from which to read."""
    start_ns: int
    stop_ns: int | None
    """If the start says so."""
    source: str = ""
    zero_ns: int = 0
    """When the shot's own time is 0."""
    first_ns: int = 0
    first_number: int | None = None
    """Set, with `frame_samples`, if frames are placed by their numbers."""
    frame_samples: int = 0

    @classmethod
    def begun_by(cls, start: Start, record: Record) -> "ShotMarks":
        since_ms = min(start.time_ns // NS_PER_MS, record.time_ms) - SKEW_MS
        return cls(start.job_id, record.tag, since_ms, start.time_ns, start.stop_ns)

    @classmethod
    def of(cls, announcement: Announcement) -> "ShotMarks":
        facts: dict[str, Any] = announcement.description
        if f"{_PREFIX}job_id" not in facts:
            raise InputError(f"The store's shot, {announcement.shot_id}, did not come from Kafka.")
        return cls(**{it.name: facts[_PREFIX + it.name] for it in fields(cls)})

    def description(self) -> dict[str, Any]:
        own = {_PREFIX + key: value for key, value in asdict(self).items()}
        # The clock of `send` says only when it published.
        return own if self.tag else own | {"time_zero": self.time_zero}

    @property
    def time_zero(self) -> str:
        date = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=self.zero_ns // 1000)
        return date.isoformat()

    def is_own_start(self, start: Start, record: Record) -> bool:
        """A sender that was started again repeats it."""
        if self.tag or record.tag:
            return record.tag == self.tag
        return (start.job_id, start.time_ns) == (self.job_id, self.start_ns)

    def is_ended_by(self, message: Start | Stop, record: Record) -> bool:
        """By its stop, or by the next shot's start."""
        if isinstance(message, Stop):
            return message.job_id == self.job_id and message.time_ns >= self.start_ns
        is_alike = bool(record.tag) == bool(self.tag)
        is_later = message.time_ns > self.start_ns
        return is_alike and is_later and not self.is_own_start(message, record)

    def holds(self, frame: Frame, record: Record, stop_ns: int | None) -> bool:
        return self.source in ("", frame.source) and self.covers(frame, record, stop_ns)

    def covers(self, frame: Frame, record: Record, stop_ns: int | None) -> bool:
        """Whatever its source."""
        if record.tag != self.tag:
            return False
        is_before_stop = stop_ns is None or frame.time_ns < stop_ns
        return bool(self.tag) or (frame.time_ns >= self.start_ns and is_before_stop)

    def place(self, frame: Frame, sample_rate: float) -> int | None:
        """The number of its first sample in the shot, if it says."""
        if self.tag:
            return frame.first_sample
        if self.first_number is None:
            return self.place_by_time(frame, sample_rate)
        if frame.number is None:
            return None
        return (frame.number - self.first_number) * self.frame_samples

    def place_by_time(self, frame: Frame, sample_rate: float) -> int:
        return round((frame.time_ns - self.first_ns) * sample_rate / 1e9)
