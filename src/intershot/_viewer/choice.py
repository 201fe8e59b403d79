"""What a panel shows of its shot, and how a URL says that."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

Range: TypeAlias = tuple[float, float]

QUANTITIES = ("power", "coherence", "phase", "n")
SEGMENT_LENGTHS = tuple(2**power for power in range(4, 15))
# A limit is rounded to this share of its range, or finer, which is less than a pixel.
_PRECISION = 1e-4


@dataclass(frozen=True)
class Box:
    """A rectangle in time, in s, and frequency, in Hz."""

    time: Range
    band: Range

    def within(self, time: Range, band: Range) -> "Box | None":
        """Return the part of the box that lies in these ranges, if any does."""
        shared_time, shared_band = overlap(self.time, time), overlap(self.band, band)
        return Box(shared_time, shared_band) if shared_time and shared_band else None


@dataclass(frozen=True)
class Choice:
    """One view of a shot. None leaves a field to the viewer."""

    show: str = "power"
    ref: str | None = None
    cmp: str | None = None
    time: Range | None = None
    """None is all that there is, even as a running shot grows."""
    band: Range | None = None
    nfft: int | None = None
    box: Box | None = None
    marks: bool = True
    """Whether the modes and events are drawn."""

    @classmethod
    def parse(cls, query: Mapping[str, str], suffix: str = "") -> tuple["Choice", list[str]]:
        """Read the keys that end in `suffix`, and say which values had to be left out."""
        choice, complaints = cls(), []
        for field, (read, form) in _READERS.items():
            if (text := query.get(field + suffix)) is not None:
                try:
                    choice = replace(choice, **{field: read(text)})
                except ValueError:
                    complaints.append(f"The URL's {field}{suffix} should be {form}, not '{text}'.")
        return choice, complaints

    def as_query(self, suffix: str = "") -> dict[str, str | None]:
        """Return every key, with None for those that the URL should lack."""
        values = {
            "show": None if self.show == "power" else self.show,
            "ref": self.ref,
            "cmp": self.cmp,
            "time": self.time and write_numbers(*self.time),
            "band": self.band and write_numbers(*self.band),
            "nfft": None if self.nfft is None else str(self.nfft),
            "box": None if self.box is None else write_numbers(*self.box.time, *self.box.band),
            "marks": None if self.marks else "0",
        }
        return {key + suffix: value for key, value in values.items()}


def rounded(low: float, high: float) -> Range:
    """Drop the digits of a range that no screen shows, so that URLs and code stay short."""
    decimals = math.ceil(-math.log10(_PRECISION * (high - low)))
    return round(float(low), decimals) + 0.0, round(float(high), decimals) + 0.0


def overlap(first: Range, second: Range) -> Range | None:
    low, high = max(first[0], second[0]), min(first[1], second[1])
    return (low, high) if low < high else None


def write_numbers(*numbers: float) -> str:
    return ",".join(repr(float(number)).removesuffix(".0") for number in numbers)


def read_range(text: str) -> Range:
    low, high = map(float, text.split(","))
    if not -math.inf < low < high < math.inf:
        raise ValueError(text)
    return low, high


def _read_box(text: str) -> Box:
    start, end, low, high = text.split(",")
    return Box(read_range(f"{start},{end}"), read_range(f"{low},{high}"))


def _one_of(*values: Any) -> Callable[[str], Any]:
    return lambda text: values[list(map(str, values)).index(text)]


_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "show": (_one_of(*QUANTITIES), "power, coherence, phase or n"),
    "ref": (str, "a channel"),
    "cmp": (str, "a channel"),
    "time": (read_range, "START,END in s"),
    "band": (read_range, "LOW,HIGH in Hz"),
    "nfft": (_one_of(*SEGMENT_LENGTHS), "a power of two from 16 to 16384"),
    "box": (_read_box, "START,END,LOW,HIGH in s and Hz"),
    "marks": (lambda text: bool(_one_of(0, 1)(text)), "0 or 1"),
}
