"""Read what npTDMS does not tell of a TDMS file's segments: their layout and their own starts."""

import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

# Flags in a segment's table of contents. DAQmx's raw samples are always interleaved.
_HAS_SAMPLES, _INTERLEAVED, _BIG_ENDIAN, _DAQMX = 8, 32, 64, 128
_TIME_STAMP, _DOUBLE = 0x44, 10
_MAX_METADATA_BYTES = 2**26


class Start(NamedTuple):
    stamp: int | None = None
    """`wf_start_time` in 2**-64 s since 1904, which overflows a float."""
    offset: float | None = None
    """`wf_start_offset`, in the waveform's units."""


class _Segment(NamedTuple):
    flags: int
    metadata: bytes
    has_samples: bool


def is_interleaved(path: Path) -> bool:
    flags = next((it.flags for it in _segments(path) if it.has_samples), 0)
    return bool(flags & (_INTERLEAVED | _DAQMX))


def stated_starts(path: Path, objects: Iterable[str]) -> tuple[dict[str, dict[int, Start]], int]:
    """Find the starts that each of the file's objects is given. npTDMS keeps only the last.

    Each start is listed under the number of segments with samples before it. The number of all
    such segments is returned too.
    """
    starts: dict[str, dict[int, Start]] = {name: {} for name in objects}
    patterns = {order: _pattern(starts, order) for order in "<>"}
    latest = dict.fromkeys(starts, Start())
    count = 0
    for flags, metadata, has_samples in _segments(path):
        order, name = ">" if flags & _BIG_ENDIAN else "<", ""
        for match in patterns[order].finditer(metadata if b"wf_start_" in metadata else b""):
            if match["name"]:
                name = match["name"][4:].decode()
            elif name:
                if match["stamp"]:
                    ordered = match["stamp"][:: 1 if order == ">" else -1]
                    stamp = int.from_bytes(ordered, "big", signed=True)
                    start = latest[name]._replace(stamp=stamp)
                else:
                    offset = struct.unpack(f"{order}d", match["offset"])[0]
                    start = latest[name]._replace(offset=offset)
                if start != latest[name]:
                    latest[name] = starts[name][count] = start
        count += has_samples
    return starts, count


def _pattern(names: Iterable[str], order: str) -> re.Pattern[bytes]:
    """Match an object's path or a property of its start. Each text follows its length."""

    def text(words: str) -> bytes:
        return re.escape(struct.pack(f"{order}I", len(words.encode())) + words.encode())

    def key(name: str, kind: int) -> bytes:
        return text(name) + re.escape(struct.pack(f"{order}I", kind))

    parts = (
        b"|".join(map(text, names)),
        key("wf_start_time", _TIME_STAMP),
        key("wf_start_offset", _DOUBLE),
    )
    return re.compile(b"(?P<name>%b)|%b(?P<stamp>.{16})|%b(?P<offset>.{8})" % parts, re.DOTALL)


def _segments(path: Path) -> Iterator[_Segment]:
    size = path.stat().st_size
    with path.open("rb") as file:
        while len(lead_in := file.read(28)) == 28:
            (flags,) = struct.unpack_from("<I", lead_in, 4)
            length, described = struct.unpack_from(
                ">QQ" if flags & _BIG_ENDIAN else "<QQ", lead_in, 12
            )
            # A segment that was never closed runs to the end of the file.
            end = min(file.tell() + length, size)
            has_samples = bool(flags & _HAS_SAMPLES) and file.tell() + described < end
            yield _Segment(flags, file.read(min(described, _MAX_METADATA_BYTES)), has_samples)
            file.seek(end)
