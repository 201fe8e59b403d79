"""Encode PVAccess values as ESS's FlatBuffers: an NTNDArray as `ad00`, and numbers as `f144`."""

import time
from typing import Any

import numpy as np
import streaming_data_types as ess
from p4p import Value
from streaming_data_types.area_detector_ad00 import Attribute

from intershot.pipelines.core.errors import IntershotError


class UnsupportedError(IntershotError):
    """A value cannot be forwarded. The message is a clause that says why."""


def is_frame(value: Value) -> bool:
    return bool(value.getID().startswith("epics:nt/NTNDArray"))


def time_ns_of(value: Value) -> int:
    """Return when the data was taken, or else when it was posted, or else the present time."""
    for name in ("dataTimeStamp", "timeStamp"):
        if seconds := value.get(f"{name}.secondsPastEpoch"):
            return int(seconds) * 10**9 + int(value.get(f"{name}.nanoseconds", 0))
    return time.time_ns()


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
