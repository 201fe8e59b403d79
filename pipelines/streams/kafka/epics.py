"""Encode PVAccess values as ESS's FlatBuffers: an NTNDArray as `ad00`, and numbers as `f144`."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import streaming_data_types as ess
from p4p import Value
from streaming_data_types.area_detector_ad00 import Attribute

from intershot.pipelines.core.errors import IntershotError

# This exceeds a frame's readout, and is less than the 18 and 37 s by which GPS and TAI lead UTC.
_MAX_CLOCK_ERROR_NS = 10 * 10**9
_EPICS_EPOCH_NS = 631_152_000 * 10**9
# A clock that began at power-on, in 1970 or at EPICS's epoch of 1990, has not reached 2000.
_EARLIEST_DATE_NS = 946_684_800 * 10**9

Times: TypeAlias = tuple[int | None, int | None]
"""An update's `dataTimeStamp` and `timeStamp` in ns, of which either may be lacking."""


class UnsupportedError(IntershotError):
    """A value cannot be forwarded. The message is a clause that says why."""


def is_frame(value: Value) -> bool:
    return bool(value.getID().startswith("epics:nt/NTNDArray"))


class Stamp(NamedTuple):
    """The time of an update, in ns since the Unix epoch."""

    time_ns: int
    data_clock_error_s: float | None = None
    """How far off the `dataTimeStamp` is, if it was passed over for that reason."""


def stamp_of(value: Value, now_ns: int) -> Stamp:
    """Return when the data was taken, or else when it was posted, or else the present time.

    Many cameras fill `dataTimeStamp` from a clock of their own, which began at power-on. So it
    counts only if the server's `timeStamp` or this host's clock bears it out.
    """
    taken, posted = times_of(value)
    fallback = posted or now_ns
    if taken is None:
        return Stamp(fallback)
    is_borne_out = min(abs(taken - fallback), abs(taken - now_ns)) <= _MAX_CLOCK_ERROR_NS
    if is_borne_out or (posted is None and taken > _EARLIEST_DATE_NS):
        return Stamp(taken)
    return Stamp(fallback, (taken - fallback) / 1e9)


def times_of(value: Value) -> Times:
    return _read_time(value, "dataTimeStamp"), _read_time(value, "timeStamp")


def _read_time(value: Value, name: str) -> int | None:
    """Return a time stamp in ns, or None if it is absent or was never set."""
    seconds = int(value.get(f"{name}.secondsPastEpoch") or 0)
    time_ns = seconds * 10**9 + int(value.get(f"{name}.nanoseconds") or 0)
    return None if time_ns in (0, _EPICS_EPOCH_NS) else time_ns


def plain_value(value: Value) -> Any:
    """Return the variable's content, which for an enumeration is its index."""
    content = value.get("value")
    return content.get("index") if isinstance(content, Value) else content


def encode_frame(name: str, value: Value, time_ns: int) -> bytes | None:
    """Encode an NTNDArray, or return None for the empty one before a detector's first frame."""
    samples = value["value"]
    if samples is None or not np.size(samples):
        return None
    if codec := value["codec.name"]:
        raise UnsupportedError(f"its frames are compressed with {codec}")
    # EPICS lists the fastest dimension first, and NumPy last.
    shape = [dimension["size"] for dimension in reversed(value["dimension"])]
    if samples.dtype.kind not in "iuf" or (shape and np.prod(shape) != samples.size):
        raise UnsupportedError(f"a frame has {samples.size} {samples.dtype} for the shape {shape}")
    attributes = [
        Attribute(
            entry["name"], entry.get("descriptor") or "", entry.get("source") or "", entry["value"]
        )
        for entry in value["attribute"] or ()
        if _fits_ad00(entry["value"])
    ]
    frame = samples.reshape(shape or -1)
    return bytes(ess.serialise_ad00(name, value["uniqueId"], time_ns, frame, attributes))


def _fits_ad00(attribute: Any) -> bool:
    return type(attribute) in (float, str) or (type(attribute) is int and attribute < 2**63)


def encode_number(name: str, value: Value, time_ns: int) -> bytes:
    numbers = np.asarray(plain_value(value))
    if numbers.dtype.kind not in "biuf":
        raise UnsupportedError("it is neither a number, an array of numbers nor an NTNDArray")
    numbers = numbers.astype(np.int8) if numbers.dtype.kind == "b" else numbers
    return bytes(ess.serialise_f144(name, numbers, time_ns))
