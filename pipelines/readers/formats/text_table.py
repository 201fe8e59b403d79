"""A table in a text file, as oscilloscopes and spreadsheets save it: a row for each sample.

`text.layout` finds the headings, `text.numbers` parses the rows and `text.preamble` reads the lines
above them. This module gives the columns their roles. docs/lab-formats.md has the rules.
"""

import bisect
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.containers.variable import Variable
from intershot.pipelines.readers.gains import in_one_unit
from intershot.pipelines.readers.names import choose_by_name, some_of
from intershot.pipelines.readers.per_channel import Channel, combine_channels
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.text.layout import (
    NOT_UTF8,
    SEPARATORS,
    UNDECODED,
    Layout,
    as_heading,
    find_layout,
    to_number,
)
from intershot.pipelines.readers.text.numbers import Numbers, parse_numbers
from intershot.pipelines.readers.text.preamble import RATE_TOLERANCE, Preamble, Stated, is_statement
from intershot.pipelines.readers.time_units import UNITS_PER_SECOND, split_unit, stated_units
from intershot.pipelines.readers.timing import (
    Timing,
    UnevenError,
    read_even_part,
    simplest_rate,
    spread_about,
)

NAME = "CSV or text table"

_COUNTER_NAMES = ("", "#", "i", "n", "no", "no.", "x", "index", "sample", "samples", "sequence")
# These names, such as `X2` or `t_A`, are a time's if the column rises in even steps.
_LIKE_A_TIME = re.compile(r"[xt][ _]?\d+|(x|t)[ _].+|.+[ _](x|t)|.*time.*")
# A time without units that gives a lower rate is more likely in ms or us.
_MIN_PLAUSIBLE_HZ = 999
_N_PROBED_ROWS = 12
_N_ROUNDED_ROWS = 1000


@dataclass(frozen=True)
class _Roles:
    """The columns' parts, as their indices."""

    channels: dict[int, str]
    """The channels, with their names."""
    places: dict[int, int]
    """Each channel's place among all that the table has, whether they are chosen or not."""
    times: dict[int, int]
    """Each channel's column of times, if the table has any."""
    counters: list[int]
    notes: list[str]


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
    preamble = Preamble(path, layout, len(roles.places), config)
    if not (roles.times or config.sample_rate or preamble.rate(0)):
        raise InputError(
            f"{path} has no column of times, and states no sample rate: name the column with "
            "source.time_variable, or set source.sample_rate (Hz). Times must be numbers, or dates "
            "like 2024-01-31 12:00:00.5."
        )
    if len(set(roles.times.values())) == 1 and len(roles.places) > 1:
        _check_one_time_fits(path, preamble, config)
    clocks = [*dict.fromkeys(roles.times[at] for at in roles.channels if roles.times)]
    clocks += roles.counters
    with parse_numbers(path, layout, [*clocks, *roles.channels], has_clock=bool(clocks)) as numbers:
        measured: dict[int, tuple[Timing, int]] = {}
        channels, timings = [], {}
        for at, name in roles.channels.items():
            place = roles.places[at]
            if (own := roles.times.get(at)) is None:
                timing = _counted(path, numbers, roles.counters, preamble, place, config)
                length = numbers.n_rows
            else:
                if own not in measured:
                    time = _time(path, layout, numbers, own, preamble, config)
                    timing, length = _measured(path, time, preamble.rate_if_clear(place), config)
                    epoch = numbers.first_date if layout.kinds[own] == "date" else ""
                    measured[own] = replace(timing, epoch=epoch), length
                timing, length = measured[own]
            timings[at] = replace(timing, epoch=timing.epoch or preamble.waveform_date(place))
            units = layout.headings[at].units
            units = "V" if units.casefold() in ("volt", "volts") else units
            channels.append(
                Channel(name, partial(numbers.read, at), length, timings[at], units=units)
            )
        notes = list(roles.notes)
        if numbers.stump:
            notes.append(
                f"The last line, which ends in '{numbers.stump[-20:]}', seems to be cut off and is "
                "left out. If it is whole, end it with a line break."
            )
        if numbers.n_overrange:
            notes.append(
                "An instrument's mark for a value out of range, 9.9E+37, is taken as missing in "
                f"{numbers.n_overrange:,} of the cells."
            )
        if any(UNDECODED in channel.name + channel.units for channel in channels):
            notes.append(f"Some names or units are garbled. {NOT_UTF8}.")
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
            path,
            in_one_unit(channels),
            config,
            description=description,
            choices=choices,
            notes=notes,
        )


def _find_roles(path: Path, layout: Layout, config: SourceConfig) -> _Roles:
    headings, filled = layout.headings, layout.value_columns
    if any(heading.name.casefold() == "channel" for heading in headings):
        raise InputError(
            f"{path} has a column 'channel', so it is no table of samples, which has a column for "
            "each channel. A table of geometry is given with source.geometry."
        )
    labels = [_label(layout, at) for at in range(len(headings))]
    times = [at for at in filled if _is_time(layout, at)]
    counters = [at for at in filled if at not in times and _is_counter(layout, at)]
    rest = [at for at in filled if at not in (*times, *counters)]
    # A column that source.variable names in full is a channel, however it rises.
    named = {name.casefold() for name in config.variable_names}
    undecided = [at for at in rest if len(filled) > 1 and labels[at].casefold() not in named]
    ramps = {at: step for at in undecided if (step := _even_step(layout, at))}
    if counters:  # every channel may have its own row numbers
        numbers = _first_values(layout, counters[0])
        counters += [at for at in ramps if _first_values(layout, at) == numbers]
    rest = [at for at in rest if at not in counters]
    guessed = [
        at for at in rest if at in ramps and _LIKE_A_TIME.fullmatch(headings[at].name.casefold())
    ]
    notes: list[str] = []
    if config.time_variable is not None:
        rest = [at for at in rest if at not in guessed]
        found, times = [*times, *guessed], _named_times(path, layout, config.time_variable)
        notes += _notes_on_ignored_times(layout, times[0], [at for at in found if at not in times])
        counters = [at for at in counters if at not in times]
    else:
        if not times and len(rest) > 1 and _rises(layout, rest[0]):
            guessed.append(rest[0])
        steps = [_even_step(layout, at) for at in (*times, *guessed)]
        guessed += [
            at
            for at in rest
            if at in ramps and any(math.isclose(ramps[at], it, rel_tol=1e-3) for it in steps)
        ]
        if guessed := sorted(set(guessed)):
            which = some_of([f"'{labels[at]}'" for at in guessed])
            notes.append(
                f"The time is taken from {which}, since {'each' if guessed[1:] else 'it'} rises. "
                "If that is wrong, set source.time_variable."
            )
            if not (config.time_units or all(_units_of(layout, at) for at in guessed)):
                notes[-1] += " If no units are stated and it is not in s, set source.time_units."
        times = sorted([*times, *guessed])
    # A channel may be empty in the first rows, or throughout.
    unfilled = [at for at, kind in enumerate(layout.kinds) if kind == "empty"]
    columns = sorted({*rest, *(at for at in unfilled if _is_channel(layout, at))} - {*times})
    channels = {at: headings[at].name or str(row) for row, at in enumerate(columns)}
    if config.variable is not None:
        chosen = choose_by_name(list(channels.values()), config.variable_names, path)
        channels = {columns[row]: channels[columns[row]] for row in chosen}
    if not channels:
        raise InputError(f"{path} has no column of samples beside its time.")
    unexplained = [at for at in columns if at in ramps and len(columns) > 1]
    if config.variable is not None:  # those that it names are channels, and it may omit others
        unexplained = [at for at in unexplained if times and at not in channels]
    if unexplained and config.time_variable is None:
        raise InputError(
            f"In {path}, '{labels[unexplained[0]]}' rises in even steps, so it could be a time or "
            "a channel. Name the column of times with source.time_variable, or all the channels "
            "with source.variable."
        )
    if texts := [labels[at] for at, kind in enumerate(layout.kinds) if kind == "text"]:
        notes.append(f"These columns hold text, and are left out: {some_of(texts)}.")
    places = {at: place for place, at in enumerate(columns)}
    return _Roles(channels, places, _own_times(path, labels, columns, times), counters, notes)


def _notes_on_ignored_times(layout: Layout, chosen: int, others: Sequence[int]) -> Iterator[str]:
    """Warn of a column that has the chosen time's step but other values: another channel's time."""
    if not (step := _even_step(layout, chosen)):
        return
    for at in others:
        if math.isclose(_even_step(layout, at), step, rel_tol=RATE_TOLERANCE):
            late = _first_values(layout, at)[0] - _first_values(layout, chosen)[0]
            if abs(late) > 0.01 * step:
                yield (
                    f"The times in '{_label(layout, at)}' differ from those in "
                    f"'{_label(layout, chosen)}' and are ignored, so phases may be off. Unset "
                    "source.time_variable to align the channels."
                )
                return


def _units_of(layout: Layout, column: int) -> str:
    """Return the units in a column's heading, or else the unit of time in its name."""
    name, units = layout.headings[column]
    return units or split_unit(name)[1]


def _named_times(path: Path, layout: Layout, wanted: str) -> list[int]:
    """Find columns by their number, by their heading with its units, or by their name."""
    filled, heading = layout.value_columns, as_heading(wanted.casefold())
    exact = [
        at
        for at in filled
        if wanted.casefold() == f"column {at + 1}"
        or (heading.units and heading == tuple(it.casefold() for it in layout.headings[at]))
    ]
    names = [layout.headings[at].name or f"column {at + 1}" for at in filled]
    return exact or sorted(
        filled[at] for at in choose_by_name(names, [wanted], path, "source.time_variable")
    )


def _own_times(
    path: Path, labels: Sequence[str], channels: Sequence[int], times: Sequence[int]
) -> dict[int, int]:
    """Give each channel its time. Several times must each lead, or each follow, their channels."""
    if len(times) < 2:
        return {at: time for at in channels for time in times}
    n_before = {at: bisect.bisect(times, at) for at in channels}
    for shift in (1, 0):
        if {n - shift for n in n_before.values()} == set(range(len(times))):
            return {at: times[n - shift] for at, n in n_before.items()}
    raise InputError(
        f"{path} has several columns that could be the time. Set source.time_variable to one "
        f"of them: {', '.join(labels[at] for at in times)}."
    )


def _check_one_time_fits(path: Path, preamble: Preamble, config: SourceConfig) -> None:
    for key, value, setting in (
        (preamble.differing("rate", "step"), config.sample_rate, "source.sample_rate (Hz)"),
        (preamble.differing("start"), config.t_start, "source.t_start (s)"),
    ):
        if key and value is None:
            raise InputError(
                f"In {path}, '{key}' differs between the channels, but one column gives the times "
                f"of all. To treat them alike, set {setting}."
            )


def _label(layout: Layout, column: int) -> str:
    """Name a column so that `source.time_variable` can tell it from all others."""
    name, units = heading = layout.headings[column]
    if name and sum(other.name == name for other in layout.headings) == 1:
        return name
    is_unique = name and units and layout.headings.count(heading) == 1
    return f"{name} ({units})" if is_unique else f"column {column + 1}"


def _first_values(layout: Layout, column: int) -> list[float]:
    values = (to_number(row.cells[column]) for row in layout.rows if column < len(row.cells))
    return [value for value in values if value is not None and not math.isnan(value)]


def _rises(layout: Layout, column: int) -> bool:
    """Recognise a time without a telling name: it never falls, and mostly rises."""
    steps = np.diff(_first_values(layout, column))
    return len(steps) > 0 and bool((steps >= 0).all() and (steps > 0).mean() > 0.05)


def _even_step(layout: Layout, column: int) -> float:
    """Return the step in which a column rises through the first rows, or 0 if it is uneven."""
    # A few rows rule out most columns, which matters in a wide table.
    if not _rises(replace(layout, rows=layout.rows[:_N_PROBED_ROWS]), column):
        return 0.0
    values = np.array(_first_values(layout, column))
    if len(values) < _N_PROBED_ROWS or not np.isfinite(values).all():
        return 0.0
    line, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    return float(step) if np.abs(values - line).max() <= step / 2 else 0.0


def _is_time(layout: Layout, column: int) -> bool:
    heading = layout.headings[column]
    if layout.kinds[column] == "date":
        return True
    has_time_units = (_units_of(layout, column).casefold() or "?") in UNITS_PER_SECOND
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
        is_comment = heading.name.casefold() == "comment"
        return not (is_statement(heading.name) or heading.names_a_time or is_comment)
    # Numbers with words on their left are a preamble beside the table.
    beside = [cell for row in layout.rows for cell in row.cells[max(0, column - 1) : column + 1]]
    return bool(_first_values(layout, column)) and None not in map(to_number, beside)


def _time(
    path: Path,
    layout: Layout,
    numbers: Numbers,
    column: int,
    preamble: Preamble,
    config: SourceConfig,
) -> Variable:
    name, units = layout.headings[column]
    if layout.kinds[column] == "date":
        units = "s"
    elif not _units_of(layout, column):
        units = preamble.time_units
    if UNDECODED in units and not config.time_units:
        raise InputError(
            f"The units of '{_label(layout, column)}' in {path} are garbled. {NOT_UTF8}, or set "
            "source.time_units to s, ms, us or ns."
        )
    if not np.isfinite(numbers.read(column, 0, 1)[0]) and _first_values(layout, column):
        raise InputError(
            f"{path}, line {layout.rows[0].line}: the first time in '{_label(layout, column)}' is "
            "missing or infinite. Fill it in, or delete that row."
        )
    length = numbers.n_rows
    # With a time for each channel, a short channel's time ends early.
    while length and np.isnan(numbers.read(column, length - 1, length)[0]):
        start = max(0, length - 2**18)
        known = np.flatnonzero(~np.isnan(numbers.read(column, start, length)))
        length = start + (int(known[-1]) + 1 if len(known) else 0)
    return Variable(
        name or _label(layout, column),
        (length,),
        np.dtype(np.float64),
        lambda index: numbers.read(column, *index[0].indices(length)[:2]),
        attributes={"units": units},
    )


def _measured(
    path: Path, time: Variable, said: Stated | None, config: SourceConfig
) -> tuple[Timing, int]:
    """Read a column of times, and return the number of rows that it dates."""
    try:
        timing, length = read_even_part(time, path, config)
    except UnevenError:
        per_second = UNITS_PER_SECOND[config.time_units or stated_units(time)]
        if said is None or not _is_rounded_from(time, per_second / said.value):
            raise
        t_start = float(time.read(slice(0, 1))[0]) / per_second
        return Timing(t_start, said.value, f"{time.name} and {said.key}"), time.size
    return timing if config.sample_rate else _checked(path, time, timing, said, config), length


def _is_rounded_from(time: Variable, step: float) -> bool:
    """Tell whether times with this step, printed with too few digits, would be these."""
    ends = [time.read(slice(0, _N_ROUNDED_ROWS)), time.read(slice(-_N_ROUNDED_ROWS, None))]
    largest = max(ends, key=lambda values: np.abs(values).max())
    digits = 10.0 ** (math.floor(math.log10(step)) + np.arange(3, -2, -1))
    digit = next((it for it in digits if _are_whole(largest / it)), 0.0)
    # A step that those digits can hold is not rounded, so the times are uneven indeed.
    return digit > 0 and not _are_whole(step / digit) and spread_about(time, step) <= 1.001 * digit


def _are_whole(values: ArrayLike) -> bool:
    return bool(np.allclose(values, np.rint(values), 0, 1e-4))


def _checked(
    path: Path, time: Variable, timing: Timing, said: Stated | None, config: SourceConfig
) -> Timing:
    """Round the rate of a column of times, and check one without units against the preamble."""
    # The times were rounded when they were printed.
    rate = simplest_rate(timing.sample_rate, 2 * timing.jitter * timing.sample_rate / time.size)
    timing = replace(timing, sample_rate=rate)
    if config.time_units or stated_units(time):
        return timing
    if said and not math.isclose(said.value, rate, rel_tol=RATE_TOLERANCE):
        raise InputError(
            f"In {path}, '{time.name}' in s gives {rate:g} Hz, and '{said.key}' says "
            f"{said.value:g} Hz. Set source.time_units, or source.sample_rate (Hz)."
        )
    if (said and said.has_units) or rate >= _MIN_PLAUSIBLE_HZ:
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
    preamble: Preamble,
    channel: int,
    config: SourceConfig,
) -> Timing:
    """Date the rows of a table without times by its preamble or the settings."""
    said = None if config.sample_rate else preamble.rate(channel)
    rate, first = said or Stated("source.sample_rate", config.sample_rate or 0), 0.0
    if counters:
        ends = (0, numbers.n_rows - 1)
        first, last = (float(numbers.read(counters[0], row, row + 1)[0]) for row in ends)
        if last - first != numbers.n_rows - 1:
            raise InputError(
                f"{path} numbers its rows from {first:.0f} to {last:.0f}, but has "
                f"{numbers.n_rows:,}: some are missing or repeated."
            )
    timing = Timing(0.0, rate.value, rate.key, epoch=preamble.start_date(channel))
    if said and said.value < _MIN_PLAUSIBLE_HZ:
        note = (
            f"'{said.key}' gives only {said.value:g} Hz. If that is wrong, set source.sample_rate"
            f"{'' if said.has_units else ', or source.time_units for a step'}."
        )
        timing = replace(timing, notes=(note,))
    if (start := preamble.start(channel)) is None:
        return timing
    # The start is that of row 0, unless the rows are counted from 1.
    t_start = start.value + (0 if first == 1 else first) / rate.value
    return replace(timing, t_start=t_start, origin=f"{rate.key} and {start.key}")
