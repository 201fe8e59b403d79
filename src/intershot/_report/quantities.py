"""Writes a report's times, frequencies, sizes and counts, with as many digits as suit the shot."""

import math
from collections.abc import Sequence
from itertools import pairwise

from intershot._report.groups import Facts

# A time is given to this share of the record, and to this share of what it is the start or end of.
_RECORD_SHARE, _LIFE_SHARE = 1 / 300, 1 / 4
_FEWEST_DECIMALS, _MOST_DECIMALS = 3, 9
# Rounding may move a frequency by this share of its distance from the nearest other one.
_GAP_SHARE = 0.2
_NUMERALS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def time_digits(facts: Facts, time: float, life: float = math.inf) -> str:
    """Write a time without its unit. `life` is the length of the span that it limits."""
    start, end = facts["time_range"]
    step = max(min(_RECORD_SHARE * (end - start), _LIFE_SHARE * life), 10.0**-_MOST_DECIMALS)
    return f"{time:z.{max(_FEWEST_DECIMALS, math.ceil(-math.log10(step)))}f}"


def time_span(facts: Facts, start: float, end: float, word: str = "to") -> str:
    first, last = (time_digits(facts, time, end - start) for time in (start, end))
    return f"{first} {word} {last} s"


def seconds(length: float) -> str:
    """Write a length of time, such as "4.2 ms"."""
    size, unit = (1, "s") if length >= 0.1 else (1e-3, "ms") if length >= 1e-4 else (1e-6, "µs")
    return f"{_rounded(length / size, 2)} {unit}"


def frequency_unit(hertz: float) -> tuple[float, str]:
    """Return the size and the name of the unit that suits frequencies up to this one."""
    return (1e6, "MHz") if hertz >= 1e6 else (1e3, "kHz") if hertz >= 1e3 else (1, "Hz")


def frequency(hertz: float, digits: int = 3) -> str:
    size, unit = frequency_unit(hertz)
    return f"{_rounded(hertz / size, digits)} {unit}"


def frequencies(values: Sequence[float], fewest_digits: int = 2) -> tuple[list[str], str]:
    """Write several frequencies in one unit, with digits that tell them apart, and name it."""
    size, unit = frequency_unit(max(values))
    tolerance = _GAP_SHARE * min(high - low for low, high in pairwise(sorted(values)))
    for digits in range(fewest_digits, 7):
        texts = [_rounded(value / size, digits) for value in values]
        if max(abs(float(a) * size - b) for a, b in zip(texts, values, strict=True)) < tolerance:
            return texts, unit
    return [_rounded(value / size, 3) for value in values], unit


def frequency_span(first: float, last: float) -> str:
    texts, unit = frequencies([first, last])
    return f"{texts[0]} to {texts[1]} {unit}"


def amplitude(facts: Facts, rms: float) -> str:
    """Write an RMS in the report's units. A relative fluctuation, such as dT/T, is in per cent."""
    if facts["quantity"] != "signal":
        return f"{_rounded(100 * rms, 2)} %"
    number = _rounded(rms, 2) if 1e-3 <= rms < 1e5 else f"{rms:.1e}"
    return number if facts["units"] == "1" else f"{number} {facts['units']}"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Write a count in figures, such as "1 chunk" or "1,200 chunks"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def numeral(count: int) -> str:
    """Write a small count as a word, and a larger one in figures."""
    return _NUMERALS[count] if count < len(_NUMERALS) else f"{count:,}"


def how_often(count: int) -> str:
    return "twice" if count == 2 else f"{numeral(count)} times"


def listed(items: Sequence[object], most: int, word: str = "and") -> str:
    """Join items as in a sentence. Those after the first `most` are only counted."""
    texts = [str(item) for item in items]
    if len(texts) > most + 1:
        texts[most:] = [f"{len(texts) - most:,} others"]
    return f" {word} ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))


def _rounded(value: float, digits: int) -> str:
    """Round to significant digits, but keep every digit before the point."""
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value) or 1)))
    text = f"{value:z.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text
