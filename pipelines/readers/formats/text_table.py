"""A table in a text file, as oscilloscopes and spreadsheets save it: a row for each sample.

`text_layout` finds the headings and `text_numbers` parses the rows. This module gives the columns
their roles, and finds a start and a step in the preamble. docs/lab-formats.md has the rules.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.choosing import choose_by_name
from intershot.pipelines.readers.containers.variable import Variable
from intershot.pipelines.readers.per_channel import Channel, combine_channels, some_of
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.text_layout import SEPARATORS, Layout, find_layout, to_number
from intershot.pipelines.readers.text_numbers import Numbers, parse_numbers
from intershot.pipelines.readers.timing import (
    UNITS_PER_SECOND,
    Timing,
    read_times,
    simplest_rate,
    stated_units,
)

NAME = "CSV or text table"

_COUNTER_NAMES = ("", "#", "i", "n", "no", "no.", "x", "index", "sample", "samples", "sequence")
# What instruments call these in a preamble, in lower case and without spaces or underscores.
_KEYS = {
    "step": r"[xt]?inc(rement|r)?|(sample|sampling|time)(interval|period|step)|delta[xt]|dt"
    r"|hresolution|xspacing",
    "rate": r"(sample|sampling)(rate|frequency)|fs",
    "start": r"[xt]?start|starttime|[xt]0|xorg|xorigin|xzero|hoffset",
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
_QUANTITY = re.compile(r"([+-]?[\d.,]+(?:e[+-]?\d+)?)\s*(\S*)")
# Tektronix writes its preamble beside this many rows at most.
_MAX_ROWS_BESIDE = 32
# A stated step is often rounded, so it need only agree with the time's to this share.
_STEP_TOLERANCE = 0.01
# A time without units that gives a lower rate is more likely in ms or us.
_MIN_PLAUSIBLE_HZ = 999


@dataclass(frozen=True)
class _Roles:
    """The columns' parts, as their indices."""

    channels: dict[int, str]
    """The channels, with their names."""
    times: list[int]
    counters: list[int]
    notes: list[str]


@dataclass(frozen=True)
class _Stated:
    """A number in the preamble, in s or Hz, and the words before it."""

    key: str
    value: float


def recognises(location: str) -> bool:
    try:
        return Path(location).is_file() and find_layout(Path(location)) is not None
    except InputError:  # it is a table, and opening it says what is wrong
        return True


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    path = Path(location)
    if (layout := find_layout(path)) is None:
        raise OSError("it changed while it was opened")
    roles = _find_roles(path, layout, config)
    stated = _read_preamble(path, layout, is_needed=not roles.times)
    if not (roles.times or "rate" in stated or config.sample_rate):
        raise InputError(
            f"{path} has no column of times, and states no sample rate: name the column with "
            "source.time_variable, or set source.sample_rate (Hz). Times must be numbers, or dates "
            "like 2024-01-31 12:00:00.5."
        )
    clocks = [*roles.times, *roles.counters]
    with parse_numbers(path, layout, [*clocks, *roles.channels], has_clock=bool(clocks)) as numbers:
        times = {at: _time(layout, numbers, at) for at in roles.times}
        timings = {at: _measured(path, time, stated, config) for at, time in times.items()}
        timings = timings or {-1: _counted(path, numbers, roles.counters, stated, config)}
        channels = []
        for at, name in roles.channels.items():
            # A channel's time is the nearest one on its left.
            own = max((time for time in timings if time < at), default=min(timings))
            units = layout.headings[at].units
            channels.append(
                Channel(
                    name,
                    partial(numbers.read, at),
                    times[own].size if times else numbers.n_rows,
                    timings[own],
                    units="V" if units.casefold() in ("volt", "volts") else units,
                )
            )
        origins = dict.fromkeys(timing.origin for timing in timings.values())
        mark = " and decimal commas" if layout.decimal == "," else ""
        form = f"{SEPARATORS[layout.separator]}{mark}" if len(layout.kinds) > 1 else "one column"
        description = {
            "layout": f"text table with {form}",
            "variable": f"the columns from line {layout.rows[0].line} on",
            "time": some_of(list(origins)),
        }
        counters = [_label(layout, at) for at in roles.counters]
        choices = {"Row numbers": some_of(counters)} if counters else {}
        yield combine_channels(
            path, channels, config, description=description, choices=choices, notes=roles.notes
        )


def _find_roles(path: Path, layout: Layout, config: SourceConfig) -> _Roles:
    headings, filled = layout.headings, layout.value_columns
    if any(heading.name.casefold() == "channel" for heading in headings):
        raise InputError(
            f"{path} has a column 'channel', so it is no table of samples, which has a column for "
            "each channel. A table of geometry is given with source.geometry."
        )
    labels = [_label(layout, at) for at in range(len(headings))]
    notes = []
    times = [at for at in filled if _is_time(layout, at)]
    if config.time_variable is not None:
        names = [labels[at] for at in filled]
        chosen = choose_by_name(names, [config.time_variable], path, "source.time_variable")
        others, times = times, [filled[at] for at in chosen]
    else:
        others = []
    counters = [at for at in filled if at not in times and _is_counter(layout, at)]
    rest = [at for at in filled if at not in (*times, *others, *counters)]
    if not times and len(rest) > 1 and _rises(layout, rest[0]):
        times = [rest[0]]
        notes.append(
            f"The time is taken from '{labels[rest[0]]}', since it rises. If that is wrong, set "
            "source.time_variable."
        )
    # A channel may be empty in the first rows, or throughout.
    unfilled = [at for at, kind in enumerate(layout.kinds) if kind == "empty"]
    columns = sorted({*rest, *(at for at in unfilled if _is_channel(layout, at))} - {*times})
    channels = {at: headings[at].name or str(row) for row, at in enumerate(columns)}
    if config.variable is not None:
        chosen = choose_by_name(list(channels.values()), config.variable_names, path)
        channels = {columns[row]: channels[columns[row]] for row in chosen}
    if not channels:
        raise InputError(f"{path} has no column of samples beside its time.")
    if len(times) > 1 and not any(times[0] < at < times[-1] for at in columns):
        raise InputError(
            f"{path} has several columns that could be the time. Set source.time_variable to one "
            f"of them: {', '.join(labels[at] for at in times)}."
        )
    if texts := [labels[at] for at, kind in enumerate(layout.kinds) if kind == "text"]:
        notes.append(f"These columns hold text, and are left out: {some_of(texts)}.")
    return _Roles(channels, times, counters, notes)


def _label(layout: Layout, column: int) -> str:
    return layout.headings[column].name or f"column {column + 1}"


def _first_values(layout: Layout, column: int) -> list[float]:
    values = (to_number(row.cells[column]) for row in layout.rows if column < len(row.cells))
    return [value for value in values if value is not None and not math.isnan(value)]


def _rises(layout: Layout, column: int) -> bool:
    """Recognise a time without a telling name: it never falls, and mostly rises."""
    steps = np.diff(_first_values(layout, column))
    return len(steps) > 0 and bool((steps >= 0).all() and (steps > 0).mean() > 0.05)


def _is_time(layout: Layout, column: int) -> bool:
    heading = layout.headings[column]
    if layout.kinds[column] == "date":
        return True
    has_time_units = bool(heading.units) and heading.units.casefold() in UNITS_PER_SECOND
    if heading.name == "T":  # that may be a temperature
        return has_time_units or (not heading.units and _rises(layout, column))
    return heading.names_a_time or (has_time_units and _rises(layout, column))


def _is_counter(layout: Layout, column: int) -> bool:
    is_first = column == layout.value_columns[0]
    if not is_first and (layout.headings[column].name.casefold() or "?") not in _COUNTER_NAMES:
        return False
    values = _first_values(layout, column)
    return len(layout.value_columns) > 1 and all(b - a == 1 for a, b in pairwise(values))


def _is_channel(layout: Layout, column: int) -> bool:
    """Decide on a column that is empty at the end of the first rows."""
    if (heading := layout.headings[column]).name:
        is_statement = _parse_statement(heading.name) is not None
        return not (is_statement or heading.names_a_time or heading.name.casefold() == "comment")
    # Numbers with words on their left are a preamble beside the table.
    beside = [cell for row in layout.rows for cell in row.cells[max(0, column - 1) : column + 1]]
    return bool(_first_values(layout, column)) and None not in map(to_number, beside)


def _time(layout: Layout, numbers: Numbers, column: int) -> Variable:
    units = "s" if layout.kinds[column] == "date" else layout.headings[column].units
    length = numbers.n_rows
    # With a time for each channel, a short channel's time ends early.
    while length and np.isnan(numbers.read(column, length - 1, length)[0]):
        start = max(0, length - 2**18)
        known = np.flatnonzero(~np.isnan(numbers.read(column, start, length)))
        length = start + (int(known[-1]) + 1 if len(known) else 0)
    return Variable(
        _label(layout, column),
        (length,),
        np.dtype(np.float64),
        lambda index: numbers.read(column, *index[0].indices(length)[:2]),
        attributes={"units": units},
    )


def _measured(
    path: Path, time: Variable, stated: dict[str, _Stated], config: SourceConfig
) -> Timing:
    """Read a column of times, and check one without units against the preamble."""
    timing = read_times(time, path, config)
    if config.sample_rate:
        return timing
    # The times were rounded when they were printed.
    rate = simplest_rate(timing.sample_rate, 2 * timing.jitter * timing.sample_rate / time.size)
    timing = replace(timing, sample_rate=rate)
    if config.time_units or stated_units(time):
        return timing
    if (said := stated.get("rate")) and not math.isclose(said.value, rate, rel_tol=_STEP_TOLERANCE):
        raise InputError(
            f"In {path}, '{time.name}' in s gives {rate:g} Hz, and '{said.key}' says "
            f"{said.value:g} Hz. Set source.time_units, or source.sample_rate (Hz)."
        )
    if said or rate >= _MIN_PLAUSIBLE_HZ:
        return timing
    note = (
        f"'{time.name}' has no units and is taken as seconds, which gives {rate:g} Hz. If that is "
        "wrong, set source.time_units."
    )
    return replace(timing, notes=(*timing.notes, note))


def _counted(
    path: Path,
    numbers: Numbers,
    counters: Sequence[int],
    stated: dict[str, _Stated],
    config: SourceConfig,
) -> Timing:
    """Date the rows of a table without times by its preamble or the settings."""
    said = _Stated("source.sample_rate", config.sample_rate or 0)
    rate, first = said if config.sample_rate else stated["rate"], 0.0
    if counters:
        ends = (0, numbers.n_rows - 1)
        first, last = (float(numbers.read(counters[0], row, row + 1)[0]) for row in ends)
        if last - first != numbers.n_rows - 1:
            raise InputError(
                f"{path} numbers its rows from {first:.0f} to {last:.0f}, but has "
                f"{numbers.n_rows:,}: some are missing or repeated."
            )
    if (start := stated.get("start")) is None:
        return Timing(0.0, rate.value, rate.key)
    # The start is that of row 0, unless the rows are counted from 1.
    skipped = 0 if first == 1 else first
    return Timing(start.value + skipped / rate.value, rate.value, f"{rate.key} and {start.key}")


def _read_preamble(path: Path, layout: Layout, *, is_needed: bool) -> dict[str, _Stated]:
    """Find the "rate" and the "start". A value follows its key, or stands below it."""
    rows = [row.cells for row in (*layout.above, *layout.rows[:_MAX_ROWS_BESIDE])]
    if layout.separator == " ":
        rows = [re.split(r"[,;] ", " ".join(cells)) for cells in rows]
    found: dict[str, _Stated] = {}
    for cells, below in pairwise([*rows, []]):
        for at, cell in enumerate(cells):
            if (statement := _parse_statement(cell)) is None:
                continue
            kind, key, units, text = statement
            is_heading = at in layout.value_columns and cell == layout.headings[at].name
            after = [text] if text else list(takewhile(_is_quantity, cells[at + 1 :]))
            if not (texts := after or ([] if is_heading else below[at : at + 1])):
                continue
            # Units may also have a cell of their own.
            beside = "".join(cells[at + 1 + len(after) :][:1]).casefold()
            if not text and (beside in _HZ or beside in UNITS_PER_SECOND):
                units = units or beside
            values = {_in_si(kind, it, units) for it in texts} - {None}
            if len(values) > 1 and is_needed:
                raise InputError(f"In {path}, '{key}' differs between the channels.")
            for value in values:
                found.setdefault("start" if kind == "start" else "rate", _Stated(key, value or 0))
    return found


def _parse_statement(cell: str) -> tuple[str, str, str, str] | None:
    """Split `Sample Interval (us): 2` into its kind, its key, its units and its value."""
    if match := _STATEMENT.fullmatch(cell):
        for kind, pattern in _KEYS.items():
            if re.fullmatch(pattern, re.sub(r"[ _]", "", match["key"].lower())):
                return kind, match["key"].strip(), match["units"] or "", match["value"] or ""
    return None


def _is_quantity(cell: str) -> bool:
    return _QUANTITY.fullmatch(cell.casefold()) is not None


def _in_si(kind: str, text: str, units: str) -> float | None:
    """Return a start in s, or the rate in Hz that a step or a rate gives, or None for neither."""
    if (
        not (match := _QUANTITY.fullmatch(text.casefold()))
        or (value := to_number(match[1])) is None
    ):
        return None
    units = match[2] or units.casefold()
    if kind == "rate":
        value *= _HZ.get(units or "hz", math.nan)
    else:
        value /= UNITS_PER_SECOND.get(units, math.nan)
    if not math.isfinite(value) or (kind != "start" and value <= 0):
        return None
    return simplest_rate(1 / value, 0) if kind == "step" else value
