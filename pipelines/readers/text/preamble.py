"""Find what the preamble of a text table says about time: a rate or a step, a start and a date.

A statement has one value for all channels, or one for each. It is judged only if it is needed.
"""

import math
import re
from collections.abc import Callable, Iterator
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import EPOCH_SECONDS
from intershot.pipelines.readers.text.layout import NOT_UTF8, UNDECODED, Layout, is_date, to_number
from intershot.pipelines.readers.time_units import UNITS_PER_SECOND, plain_unit
from intershot.pipelines.readers.timing import simplest_rate

# A stated rate is often rounded, so it need only agree with another to this share.
RATE_TOLERANCE = 0.01

# What instruments call these, in lower case and without spaces or underscores.
_KEYS = {
    "step": r"[xt]?inc(rement|r)?|(sample|sampling|time)(interval|period|step)|delta[xt]|dt"
    r"|hresolution|xspacing",
    "rate": r"(sample|sampling)(rate|frequency)|fs",
    "start": r"[xt]?start|starttime|[xt]0|xorg|xorigin|xzero|hoffset",
    "units": r"(h|horizontal|x|time|dim)units?",
}
_HZ = {
    prefix + unit: factor
    for prefix, factor in (("", 1.0), ("k", 1e3), ("m", 1e6), ("g", 1e9))
    for unit in ("hz", "s/s", "sa/s", "sps")
}
_STATEMENT = re.compile(
    r"[#% ]*(?P<key>[A-Za-z][A-Za-z_ ]*+(?:(?<=[tTxX])0)?) ?(?:[(\[](?P<units>[^)\]]*)[)\]])?"
    r"[ :=]*(?P<value>.*)"
)
_QUANTITY = re.compile(
    r"(?!\d\d?\.\d\d?\.\d{4})([+-]?[.,]?\d[\d.,' ]*?(?:[eE][+-]?\d+)?)\s*([^\d\s.,:/+-][^\d\s]*|)"
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_CLOCK = re.compile(r"\d\d:\d\d:\d\d([.,]\d+)?")
# Tektronix writes its preamble beside this many rows at most.
_MAX_ROWS_BESIDE = 32
# A later start without units is more likely a date, a count, or in ms.
_MAX_PLAUSIBLE_S = 1000


class Stated(NamedTuple):
    """A rate in Hz or a start in s, and the words before it."""

    key: str
    value: float
    has_units: bool = True


class _Statement(NamedTuple):
    kind: str
    key: str
    units: str
    texts: tuple[str, ...]


class _UnclearError(InputError):
    """A statement cannot be read, or can be read in two ways."""


def is_statement(cell: str) -> bool:
    return _parse(cell) is not None


class Preamble:
    """The statements of one table. A `channel` is the place among all of the table's channels."""

    def __init__(self, path: Path, layout: Layout, n_channels: int, config: SourceConfig) -> None:
        self._path, self._layout, self._config = path, layout, config
        self._n_channels = n_channels
        self._statements = list(_statements(layout))
        # Beside its XOrg, Keysight's `Start` is the number of the first sample.
        if any(said.key == "XOrg" for said in self._statements):
            self._statements = [said for said in self._statements if said.key != "Start"]
        # LabVIEW dates the file first, and then each waveform.
        self._rows = {row.cells[0]: [it for it in row.cells[1:] if it] for row in layout.above}

    @property
    def time_units(self) -> str:
        """The units of any step, start or column of times that has none of its own."""
        found = {
            plain_unit(it) for said in self._statements if said.kind == "units" for it in said.texts
        }
        if len(found) > 1 and not self._config.time_units:
            raise InputError(
                f"{self._path} states several units of time: {', '.join(sorted(found))}. Set "
                "source.time_units."
            )
        return min(found, default="")

    def rate(self, channel: int) -> Stated | None:
        remedy = "Set source.sample_rate (Hz)."
        return self._agreed(("rate", "step"), channel, self._rate, RATE_TOLERANCE, remedy)

    def rate_if_clear(self, channel: int) -> Stated | None:
        """Return the rate for checking a column of times, which does not depend on it."""
        try:
            return self.rate(channel)
        except _UnclearError:
            return None

    def start(self, channel: int) -> Stated | None:
        try:
            return self._agreed(("start",), channel, self._start, 1e-9, "Set source.t_start (s).")
        except _UnclearError:
            if self._config.t_start is None:
                raise
            return None

    def start_date(self, channel: int) -> str:
        """Return the date of the first row, if a start is given as one."""
        starts = [said.texts for said in self._statements if said.kind == "start"]
        texts = (it[channel if len(it) == self._n_channels else 0] for it in starts)
        return next(filter(is_date, texts), "")

    def waveform_date(self, channel: int) -> str:
        """Return the date from which LabVIEW counts a channel's times."""
        dates, clocks = self._rows.get("Date", []), self._rows.get("Time", [])
        if not (clocks and all(map(_CLOCK.fullmatch, clocks))):
            return ""
        if "***End_of_Header***" in self._rows and len(dates) == len(clocks) == self._n_channels:
            return f"{dates[channel].replace('/', '-')}T{clocks[channel].replace(',', '.')[:18]}"
        if len(set(clocks)) > 1 and self._config.t_start is None:
            raise InputError(
                f"In {self._path}, 'Time' differs between the channels, and may or may not be "
                "their start. If they do start together, set source.t_start (s)."
            )
        return ""

    def differing(self, *kinds: str) -> str:
        """Return the key of a statement of these kinds that gives the channels different values."""
        own = (it for it in self._statements if len(it.texts) == self._n_channels)
        return next((it.key for it in own if it.kind in kinds and len(set(it.texts)) > 1), "")

    def _agreed(
        self,
        kinds: tuple[str, ...],
        channel: int,
        convert: Callable[[_Statement, float, str], Stated],
        tolerance: float,
        remedy: str,
    ) -> Stated | None:
        """Return the value on which all clear statements of these kinds agree."""
        found, problems = [], []
        for said in self._statements:
            if said.kind in kinds and _QUANTITY.fullmatch(said.texts[0]):
                try:
                    found.append(convert(said, *self._quantity(said, channel)))
                except _UnclearError as error:
                    problems.append(f"'{said.key}' is '{','.join(said.texts)[:40]}', {error}")
        if problems and not found:
            raise _UnclearError(f"In {self._path}, {problems[0]}. {remedy}")
        for one, other in pairwise(found):
            if not math.isclose(one.value, other.value, rel_tol=tolerance):
                raise _UnclearError(
                    f"In {self._path}, '{one.key}' gives {one.value:g}, and '{other.key}' gives "
                    f"{other.value:g}. {remedy}"
                )
        return next((it for it in found if it.has_units), found[0] if found else None)

    def _quantity(self, said: _Statement, channel: int) -> tuple[float, str]:
        """Return the channel's number, and its units."""
        texts = said.texts
        matches = [match for it in texts if (match := _QUANTITY.fullmatch(it))]
        is_split = self._layout.separator == "," and (
            len({match[2] for match in matches}) > 1
            or any(re.match(r"0\d", it) for it in texts[1:])
        )
        if is_split or (len(set(texts)) > 1 and len(matches) != self._n_channels):
            raise _UnclearError("which is neither one number nor one for each channel")
        number, units = matches[channel if len(matches) == self._n_channels else 0].groups()
        if (grouped := _THOUSANDS.fullmatch(number)) and grouped[1] != self._layout.decimal:
            raise _UnclearError(f"in which '{grouped[1]}' could mark decimals or thousands")
        if (value := to_number(number)) is None or not math.isfinite(value):
            raise _UnclearError("which is not a number like 1234.5")
        return value, units or said.units

    def _rate(self, said: _Statement, value: float, units: str) -> Stated:
        if value <= 0:
            raise _UnclearError("which is not above 0")
        if said.kind == "step":
            units = self._config.time_units or units or self.time_units
            return Stated(said.key, simplest_rate(_per_second(units) / value, 0), bool(units))
        if units.startswith("m") and not units.islower():
            raise _UnclearError("in which 'm' could be milli or mega")
        if (factor := _HZ.get(units.casefold() or "hz")) is None:
            raise _UnclearError(f"and '{units}' are not units of a rate")
        return Stated(said.key, value * factor, bool(units))

    def _start(self, said: _Statement, value: float, units: str) -> Stated:
        if not units or units.casefold() not in UNITS_PER_SECOND:
            units = self._config.time_units or units or self.time_units
        is_epoch = EPOCH_SECONDS[0] < value < EPOCH_SECONDS[1]
        if not units and abs(value) > _MAX_PLAUSIBLE_S and not is_epoch:
            raise _UnclearError("which has no units, and is more likely a date or a count than s")
        return Stated(said.key, value / _per_second(units), bool(units))


def _per_second(units: str) -> float:
    if UNDECODED in units:
        raise _UnclearError(f"in units that are garbled. {NOT_UTF8}, or set source.time_units")
    if units.casefold() not in UNITS_PER_SECOND:
        raise _UnclearError(f"and '{units}' are not units of time")
    return UNITS_PER_SECOND[units.casefold()]


def _statements(layout: Layout) -> Iterator[_Statement]:
    """List the keys with their values. A value follows its key, or stands below it."""
    rows = [row.cells for row in (*layout.above, *layout.rows[:_MAX_ROWS_BESIDE])]
    if layout.separator == " ":
        rows = [re.split(r"[,;] ", " ".join(cells)) for cells in rows]
    elif len(layout.kinds) == 1:  # the numbers did not show what separates the preamble's cells
        marks = r";|,(?!\d)|(?<!\d),|(?<=[tTxX]0),"  # a comma between digits is part of a number
        rows = [[it.strip() for cell in cells for it in re.split(marks, cell)] for cells in rows]
    for cells, below in pairwise([*rows, []]):
        for at, cell in enumerate(cells):
            if (said := _parse(cell)) is None:
                continue
            if at in layout.value_columns and cell == layout.headings[at].name and not said.texts:
                below_it = []
            else:
                below_it = below[at : at + 1]
            if said.kind == "units":
                after = list(takewhile(lambda it: it and to_number(it) is None, cells[at + 1 :]))
                # Cells after the first may be the next keys of the line.
                after[1:] = [it for it in after[1:] if it.casefold() in UNITS_PER_SECOND]
            else:
                after = list(takewhile(_is_value, cells[at + 1 :]))
            # Units may also have a cell of their own.
            beside = "".join(cells[at + 1 + len(after) :][:1])
            if beside.casefold() in (*_HZ, *UNITS_PER_SECOND) or UNDECODED in beside[:1]:
                said = said._replace(units=said.units or beside)
            if not said.texts:
                said = said._replace(texts=tuple(after or filter(None, below_it)))
            elif layout.separator == "," and after and re.fullmatch(r"[+-]?\d+", said.texts[0]):
                # The comma in `rate: 2,5 MHz` is part of the number, and no separator.
                said = said._replace(texts=(",".join((*said.texts, *after)),))
            if said.texts:
                yield said


def _is_value(cell: str) -> bool:
    return is_date(cell) or _QUANTITY.fullmatch(cell) is not None


def _parse(cell: str) -> _Statement | None:
    """Split `Sample Interval (us): 2` into its kind, its key, its units and its value."""
    if match := _STATEMENT.fullmatch(cell):
        for kind, pattern in _KEYS.items():
            if re.fullmatch(pattern, re.sub(r"[ _]", "", match["key"].lower())):
                texts = (match["value"],) if match["value"] else ()
                return _Statement(kind, match["key"].strip(), match["units"] or "", texts)
    return None
