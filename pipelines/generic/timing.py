"""When a generic file's samples were taken: from its time variable, or from a sample rate."""

import math
from dataclasses import dataclass

from intershot.pipelines.attributes import as_number, as_text
from intershot.pipelines.config import SourceConfig
from intershot.pipelines.errors import InputError
from intershot.pipelines.generic.contents import Contents
from intershot.pipelines.generic.time_axis import UNITS_PER_SECOND, read_time_axis, stated_units
from intershot.pipelines.generic.variable import RATE_NAMES, START_NAMES, Variable

_HZ_PER_UNIT = {"": 1, "hz": 1, "1/s": 1, "s-1": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_SECONDS_PER_UNIT = {unit: 1 / count for unit, count in UNITS_PER_SECOND.items()}
# A stated rate is often rounded.
_RATE_TOLERANCE = 0.01
# Beyond these, a time without units is more likely in ms or us than in seconds.
_SLOWEST_HZ, _LATEST_S = 999, 1000


@dataclass(frozen=True)
class Timing:
    t_start: float
    sample_rate: float
    origin: str
    notes: tuple[str, ...] = ()


def find_time(contents: Contents, signal: Variable, config: SourceConfig) -> Variable | None:
    if config.time_variable is not None:
        return contents.named(config.time_variable, "source.time_variable").squeezed()
    found, by_shape = contents.times_by_name(signal), contents.times_by_shape(signal)
    if config.sample_rate or _stated_rate(contents, signal):
        # One that does not fit is another signal's, if it lies elsewhere or is overruled.
        found = [
            it
            for it in found
            if it.size in signal.shape or (it.group == signal.group and not config.sample_rate)
        ] or [
            it
            for it in by_shape
            if it.last_name in signal.dimensions
            and stated_units(it) in _SECONDS_PER_UNIT.keys() - {""}
        ]
    elif not found:
        # Whole numbers without units count samples, and tell no time.
        found = [it for it in by_shape if it.dtype.kind not in "iu" or it.units]
        if not found:
            raise InputError(
                f"{contents.path} has no 'time' variable and no sample rate: name one with "
                "source.time_variable, or set source.sample_rate (Hz)."
            )
    if len(found) > 1:
        raise InputError(
            f"{contents.path} has several variables that could be the time. Set "
            f"source.time_variable to one of them: {', '.join(it.name for it in found[:8])}."
        )
    return found[0].squeezed() if found else None


def read_timing(
    contents: Contents, signal: Variable, time: Variable | None, config: SourceConfig
) -> Timing:
    stated = None if config.sample_rate else _stated_rate(contents, signal)
    if time is None:
        name, rate = stated or ("source.sample_rate", config.sample_rate or 0.0)
        return Timing(_stated_start(contents, signal), rate, name)
    units = config.time_units or stated_units(time) or _units_beside(contents, time, time.last_name)
    t_start, rate = read_time_axis(time, contents.path, units, config.sample_rate)
    origin = f"{time.name} in {units or 's'}"
    if config.sample_rate:
        return Timing(t_start, rate, f"{origin} and source.sample_rate")
    if stated is None:
        is_odd = rate < _SLOWEST_HZ or t_start + time.size / rate > _LATEST_S
        note = (
            f"The time is taken from '{time.name}', as seconds, which gives {rate:g} Hz from "
            f"{t_start:g} s on. If that is wrong, set source.time_units, source.time_variable or "
            "source.sample_rate."
        )
        is_guess = time.last_name.casefold() != "time" and not config.time_variable
        return Timing(t_start, rate, origin, (note,) * (not units and (is_odd or is_guess)))
    if math.isclose(stated[1], rate, rel_tol=_RATE_TOLERANCE):
        return Timing(t_start, rate, origin)
    if rate == 1 and not units:  # it counts the samples
        return Timing(_stated_start(contents, signal) + t_start / stated[1], stated[1], stated[0])
    conflict = f"{origin} gives {rate:g} Hz, and '{stated[0]}' says {stated[1]:g} Hz"
    if not units:
        raise InputError(
            f"In {contents.path}, {conflict}. Set source.time_units, or source.sample_rate (Hz)."
        )
    return Timing(t_start, rate, origin, (f"The first is used: {conflict}.",))


def _stated_rate(contents: Contents, signal: Variable) -> tuple[str, float] | None:
    found = _quantity(contents, signal, RATE_NAMES, _HZ_PER_UNIT)
    return found if found and 0 < found[1] < math.inf else None


def _stated_start(contents: Contents, signal: Variable) -> float:
    """0 also for a date, from which the samples then count."""
    found = _quantity(contents, signal, START_NAMES, _SECONDS_PER_UNIT)
    return found[1] if found and math.isfinite(found[1]) else 0.0


def _quantity(
    contents: Contents, signal: Variable, names: tuple[str, ...], factors: dict[str, float]
) -> tuple[str, float] | None:
    """Its name, and its value in SI units or NaN."""
    if (fact := contents.fact(signal, names)) is None:
        return None
    name, value, units = fact
    last_name = name.rpartition("/")[2].casefold()
    ending = last_name.rpartition("_")[2]
    units = units or _units_beside(contents, signal, last_name) or ending * (ending in factors)
    return name, as_number(value) * factors.get(units.strip("[]() ").casefold(), math.nan)


def _units_beside(contents: Contents, variable: Variable, name: str) -> str:
    fact = contents.fact(variable, (f"{name.casefold()}_units", f"{name.casefold()}_unit"))
    return as_text(fact[1]).casefold() if fact else ""
