"""Find a generic signal's time: its time variable, or a sample rate and a start.

`find_time` picks the time variable, if there is one. `read_timing` then reconciles it with any
sample rate that the file or the user states.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import as_number, as_text
from intershot.pipelines.readers.containers.variable import RATE_NAMES, START_NAMES, Variable
from intershot.pipelines.readers.contents import MAX_LISTED, Contents
from intershot.pipelines.readers.timing import (
    UNITS_PER_SECOND,
    Timing,
    plain_unit,
    read_times,
    stated_units,
)

_SECONDS_PER_UNIT = {unit: 1 / count for unit, count in UNITS_PER_SECOND.items()}
_HZ_PER_UNIT = {"": 1, "hz": 1, "1/s": 1, "s-1": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}

# A stated rate is often rounded, so it need only agree with the time's to this share.
_RATE_TOLERANCE = 0.01
# A time without units that gives a lower rate or a later end is more likely in ms or us.
_MIN_PLAUSIBLE_HZ = 999
_MAX_PLAUSIBLE_S = 1000


class _Quantity(NamedTuple):
    """A number that the file states, in SI units, and the name under which it does."""

    name: str
    value: float


def find_time(contents: Contents, signal: Variable, config: SourceConfig) -> Variable | None:
    """Return the signal's time variable, or None if a sample rate has to stand in for it."""
    if config.time_variable is not None:
        return contents.named(config.time_variable, "source.time_variable").squeezed()
    found = contents.times_by_name(signal)
    if config.sample_rate or _stated_rate(contents, signal):
        found = [time for time in found if _belongs_to(signal, time, config)]
        # With a rate at hand, a variable of any other name must have units of time.
        found = found or list(filter(_has_time_units, contents.times_by_dimension(signal)))
    elif not found:
        guesses = contents.times_by_dimension(signal) or contents.times_by_shape(signal)
        # Whole numbers without units count samples, and tell no time.
        found = [time for time in guesses if time.dtype.kind not in "iu" or time.units]
        if not found:
            raise InputError(
                f"{contents.path} has no 'time' variable and no sample rate: name one with "
                "source.time_variable, or set source.sample_rate (Hz)."
            )
    if len(found) > 1:
        names = ", ".join(time.name for time in found[:MAX_LISTED])
        raise InputError(
            f"{contents.path} has several variables that could be the time. Set "
            f"source.time_variable to one of them: {names}."
        )
    return found[0].squeezed() if found else None


def read_timing(
    contents: Contents, signal: Variable, time: Variable | None, config: SourceConfig
) -> Timing:
    """Find the start and the rate. `source.sample_rate` overrules whatever the file says."""
    stated = None if config.sample_rate else _stated_rate(contents, signal)
    if time is None:
        name, rate = stated or ("source.sample_rate", config.sample_rate or 0.0)
        return Timing(_stated_start(contents, signal), rate, name)

    units = config.time_units or stated_units(time) or _units_beside(contents, time, time.base_name)
    timing = read_times(time, contents.path, config, units)
    t_start, rate, origin = timing.t_start, timing.sample_rate, timing.origin
    if config.sample_rate:
        return timing
    if stated is None:
        notes = () if units else _notes_on_assuming_seconds(time, t_start, rate, config)
        return replace(timing, notes=timing.notes + notes)
    if math.isclose(stated.value, rate, rel_tol=_RATE_TOLERANCE):
        return timing
    if rate == 1 and not units:  # the variable only counts the samples
        zero, rate = _stated_start(contents, signal), stated.value
        restarts = tuple((index, zero + count / rate) for index, count in timing.restarts)
        return Timing(zero + t_start / rate, rate, stated.name, restarts=restarts)
    conflict = f"{origin} gives {rate:g} Hz, and '{stated.name}' says {stated.value:g} Hz"
    if not units:
        raise InputError(
            f"In {contents.path}, {conflict}. Set source.time_units, or source.sample_rate (Hz)."
        )
    return replace(timing, notes=(*timing.notes, f"The first is used: {conflict}."))


def _belongs_to(signal: Variable, time: Variable, config: SourceConfig) -> bool:
    """Decide whether a time is this signal's, when a sample rate could stand in for it.

    One of the wrong length is taken for another signal's if it lies in another group, or if the
    user gave the rate. Otherwise it is kept, so that the mismatch is reported.
    """
    return time.size in signal.shape or (time.group == signal.group and not config.sample_rate)


def _has_time_units(time: Variable) -> bool:
    units = stated_units(time)
    return units != "" and units in UNITS_PER_SECOND


def _notes_on_assuming_seconds(
    time: Variable, t_start: float, rate: float, config: SourceConfig
) -> tuple[str, ...]:
    """Warn of a time without units if its values are implausible or its role is a guess."""
    is_implausible = rate < _MIN_PLAUSIBLE_HZ or t_start + time.size / rate > _MAX_PLAUSIBLE_S
    is_guess = time.base_name.casefold() != "time" and not config.time_variable
    if not (is_implausible or is_guess):
        return ()
    return (
        f"The time is taken from '{time.name}', as seconds, which gives {rate:g} Hz from "
        f"{t_start:g} s on. If that is wrong, set source.time_units, source.time_variable or "
        "source.sample_rate.",
    )


def _stated_rate(contents: Contents, signal: Variable) -> _Quantity | None:
    rate = _find_quantity(contents, signal, RATE_NAMES, _HZ_PER_UNIT)
    return rate if rate and 0 < rate.value < math.inf else None


def _stated_start(contents: Contents, signal: Variable) -> float:
    """Return the stated time of the first sample, or 0 if there is none or it is a date."""
    start = _find_quantity(contents, signal, START_NAMES, _SECONDS_PER_UNIT)
    return start.value if start and math.isfinite(start.value) else 0.0


def _find_quantity(
    contents: Contents, signal: Variable, names: tuple[str, ...], factors: dict[str, float]
) -> _Quantity | None:
    """Find the nearest scalar with one of these names. In unknown units, its value is NaN."""
    if (scalar := contents.nearest_scalar(signal, names)) is None:
        return None
    base_name = scalar.name.rpartition("/")[2].casefold()
    suffix = base_name.rpartition("_")[2]
    units = scalar.units or _units_beside(contents, signal, base_name)
    if not units and suffix in factors:
        units = suffix
    factor = factors.get(plain_unit(units), math.nan)
    return _Quantity(scalar.name, as_number(scalar.value) * factor)


def _units_beside(contents: Contents, variable: Variable, name: str) -> str:
    """Return the units of `name` from a scalar such as `time_units` near `variable`, or ""."""
    name = name.casefold()
    scalar = contents.nearest_scalar(variable, (f"{name}_units", f"{name}_unit"))
    return as_text(scalar.value).casefold() if scalar else ""
