"""Decode ESS's FlatBuffers into the four kinds of message that make up a shot.

They come from another program, so any may be damaged. Such a message is counted and skipped.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import streaming_data_types as ess

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Samples
from intershot.pipelines.readers.attributes import as_number
from intershot.pipelines.readers.time_units import UNITS_PER_SECOND
from intershot.pipelines.readers.timing import simplest_rate
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.kafka.reader import Record

METADATA_KEY = "intershot"
"""The entry of a run start's JSON metadata in which `send` puts its announcement."""
# These two are names of an ad00 array's attributes.
FIRST_SAMPLE = "first_sample"
SAMPLE_RATE = "sample_rate"
NS_PER_MS = 10**6

_MAX_SLOW_ELEMENTS = 256
_MAX_SKIP_REASONS = 20


@dataclass(frozen=True)
class Frame:
    """An array of samples (`ad00` or `da00`). What the message does not say is None."""

    source: str
    time_ns: int
    """The time of the first sample."""
    values: Samples
    number: int | None = None
    """The unique ID that an `ad00` has."""
    first_sample: int | None = None
    """The first sample's index in the shot, which `send` gives."""
    sample_rate: float | None = None
    time_axis: int | None = None
    units: str = "1"

    def samples(self, time_axis: int | None) -> Samples:
        """Return the values as (channel, sample). A given `time_axis` overrules the frame's."""
        axis = self.time_axis if time_axis is None else time_axis
        if self.values.ndim == 1:
            return self.values[np.newaxis]
        return self.values.T if axis == 0 else self.values


@dataclass(frozen=True)
class SlowValue:
    """One reading of a slowly changing variable (`f144`)."""

    source: str
    time_ns: int
    values: Float64


@dataclass(frozen=True)
class Start:
    """A run start (`pl72`), which begins a shot."""

    job_id: str
    run_name: str
    time_ns: int
    stop_ns: int | None
    announcement: Announcement | None
    """The shot's announcement, if `send` published it."""
    source: str | None
    """The source name of the shot's arrays, if `send` published it."""


@dataclass(frozen=True)
class Stop:
    """A run stop (`6s4t`), which ends a shot."""

    job_id: str
    time_ns: int


Message: TypeAlias = Frame | SlowValue | Start | Stop


class _OverLimitError(Exception):
    """A message is sound, but too large to keep."""


class SkippedMessages:
    """Counts skipped messages by reason. It warns of each reason once, and later of the totals."""

    def __init__(self, listener: Listener | None) -> None:
        self._listener = listener
        self._counts: Counter[str] = Counter()

    def add(self, reason: str, record: Record, advice: str = "") -> None:
        if reason not in self._counts and len(self._counts) >= _MAX_SKIP_REASONS:
            reason = "other"
        self._counts[reason] += 1
        if self._counts[reason] == 1 and self._listener:
            self._listener.warn(f"Skipped the message at {record}: {reason}. {advice}".rstrip())

    def report(self) -> None:
        if self._counts and self._listener:
            reasons = "; ".join(f"{reason}: {count:,}" for reason, count in self._counts.items())
            self._listener.warn(f"Messages skipped: {self._counts.total():,} in all ({reasons}).")


def describe_duration(seconds: float) -> str:
    """Put a clock's error into words, in a unit that shows what kind of error it is."""
    for unit, length_s in (("years", 365.25 * 86400), ("days", 86400), ("h", 3600)):
        if seconds >= (length_s if unit == "h" else 2 * length_s):
            return f"{seconds / length_s:.3g} {unit}"
    return f"{seconds:.4g} s"


def schema_of(record: Record) -> bytes:
    """Return the four characters with which a FlatBuffer names its schema."""
    return record.value[4:8]


def decode(record: Record, skipped: SkippedMessages) -> Message | None:
    """Return the record's message, or None for a heartbeat and for one that is skipped."""
    schema = schema_of(record)
    if schema in _DECODERS:
        try:
            return _DECODERS[schema](record)
        except _OverLimitError as error:
            skipped.add(str(error), record)
        except Exception:  # noqa: BLE001  (FlatBuffers checks nothing, so any error may come.)
            skipped.add(f"damaged or unusable {schema.decode()}", record)
    elif schema != b"x5f2":  # A heartbeat is ignored in silence.
        is_name = len(schema) == 4 and schema.isalnum()
        skipped.add(f"unknown schema {schema.decode()}" if is_name else "no schema", record)
    return None


def _decode_area_detector(record: Record) -> Frame:
    array = ess.deserialise_ad00(record.value)
    attributes = {attribute.name: attribute.data for attribute in array.attributes}
    first, rate = attributes.get(FIRST_SAMPLE), as_number(attributes.get(SAMPLE_RATE))
    return Frame(
        array.source_name,
        array.timestamp_ns,
        _checked_samples(array.data),
        number=array.unique_id,
        first_sample=None if first is None else int(first),
        sample_rate=rate if rate > 0 else None,
    )


def _decode_data_array(record: Record) -> Frame:
    array = ess.deserialise_da00(record.value)
    variables = {variable.name: variable for variable in array.data}
    signal, clock = variables.get("signal", array.data[0]), variables.get("time")
    axes, rate = list(signal.axes or ()), None
    if clock is not None and (per_second := UNITS_PER_SECOND.get((clock.unit or "").casefold())):
        rate = _rate_of(np.ravel(clock.data), per_second)
    return Frame(
        array.source_name,
        array.timestamp_ns,
        _checked_samples(signal.data),
        sample_rate=rate,
        time_axis=axes.index("time") if "time" in axes else None,
        units=signal.unit or "1",
    )


def _rate_of(times: Samples, per_second: float) -> float | None:
    """Return the simplest rate in Hz that fits the times within their precision, if they rise."""
    first, last = times[[0, -1]].tolist() if len(times) else (0, 0)
    if not last > first:
        return None
    precision = float(np.finfo(times.dtype).eps) if times.dtype.kind == "f" else 0.0
    uncertainty = precision * (abs(first) + last - first) / (last - first)
    return simplest_rate(per_second * (len(times) - 1) / (last - first), uncertainty)


def _decode_log_data(record: Record) -> SlowValue:
    log = ess.deserialise_f144(record.value)
    values = np.array(log.value, np.float64)
    if values.size > _MAX_SLOW_ELEMENTS:
        raise _OverLimitError(f"f144 of over {_MAX_SLOW_ELEMENTS} numbers")
    return SlowValue(log.source_name, log.timestamp_unix_ns, values)


def _decode_run_start(record: Record) -> Start:
    start = ess.deserialise_pl72(record.value)
    if not start.job_id:
        raise ValueError("no job_id")
    metadata = json.loads(start.metadata)[METADATA_KEY] if record.tag else {}
    return Start(
        start.job_id,
        start.run_name,
        (start.start_time or record.time_ms) * NS_PER_MS,
        start.stop_time * NS_PER_MS or None,
        Announcement.model_validate(metadata["announcement"]) if metadata else None,
        metadata.get("source"),
    )


def _decode_run_stop(record: Record) -> Stop:
    stop = ess.deserialise_6s4t(record.value)
    return Stop(stop.job_id, (stop.stop_time or record.time_ms) * NS_PER_MS)


def _checked_samples(values: Any) -> Samples:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "iuf" or not values.size:
        raise ValueError("no samples")
    return values


_DECODERS: dict[bytes, Callable[[Record], Message]] = {
    b"ad00": _decode_area_detector,
    b"da00": _decode_data_array,
    b"f144": _decode_log_data,
    b"pl72": _decode_run_start,
    b"6s4t": _decode_run_stop,
}
