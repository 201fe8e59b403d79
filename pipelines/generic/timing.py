"""When a generic file's samples were taken: from its time variable, or from a sample rate."""

import math
from dataclasses import dataclass

from intershot.pipelines.attributes import as_number
from intershot.pipelines.config import SourceConfig
from intershot.pipelines.errors import InputError
from intershot.pipelines.generic.contents import Contents
from intershot.pipelines.generic.time_axis import read_time_axis, stated_units
from intershot.pipelines.generic.variable import RATE_NAMES, START_NAMES, Variable

_HZ_PER_UNIT = {"": 1, "hz": 1, "1/s": 1, "s-1": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
# A stated rate is often rounded.
_RATE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Timing:
    t_start: float
    sample_rate: float
    origin: str
    notes: tuple[str, ...] = ()


def find_time(contents: Contents, signal: Variable, config: SourceConfig) -> Variable | None:
    if config.time_variable is not None:
        return contents.named(config.time_variable, "source.time_variable").squeezed()
    found = contents.times_by_name(signal)
    if not (found or config.sample_rate or _stated_rate(contents, signal)):
        # Whole numbers without units count samples, and tell no time.
        found = [
            it for it in contents.times_by_shape(signal) if it.dtype.kind not in "iu" or it.units
        ]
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
        _, t_start, units = _scalar(contents, signal, START_NAMES)
        is_known = math.isfinite(t_start) and units in ("", "s")
        name, rate = stated or ("source.sample_rate", config.sample_rate or 0.0)
        return Timing(t_start if is_known else 0.0, rate, name)
    t_start, rate = read_time_axis(time, contents.path, config)
    units = config.time_units or stated_units(time)
    timing = Timing(t_start, rate, f"{time.name} in {units or 's'}")
    if config.sample_rate:
        return Timing(t_start, rate, f"{timing.origin} and source.sample_rate")
    if stated and rate == 1 and not units:  # it counts the samples
        return Timing(0.0, stated[1], stated[0])
    if stated and not (units or math.isclose(stated[1], rate, rel_tol=_RATE_TOLERANCE)):
        raise InputError(
            f"In {contents.path}, '{time.name}' as seconds gives {rate:g} Hz, and '{stated[0]}' "
            f"says {stated[1]:g} Hz. Set source.time_units, or source.sample_rate (Hz)."
        )
    notes: tuple[str, ...] = ()
    if not units and (time.name != "time" or rate <= 1) and not config.time_variable:
        notes = (
            f"The time is taken from '{time.name}', as seconds, which gives {rate:g} Hz. If that "
            "is wrong, set source.time_variable, source.time_units or source.sample_rate.",
        )
    return Timing(t_start, rate, timing.origin, notes)


def _stated_rate(contents: Contents, signal: Variable) -> tuple[str, float] | None:
    name, value, units = _scalar(contents, signal, RATE_NAMES)
    units = units or next((it for it in ("khz", "mhz") if name.casefold().endswith(it)), "")
    rate = value * _HZ_PER_UNIT.get(units.casefold(), math.nan)
    return (name, rate) if 0 < rate < math.inf else None


def _scalar(contents: Contents, signal: Variable, names: tuple[str, ...]) -> tuple[str, float, str]:
    """The name, value and units of a variable or an attribute. NaN if there is none."""
    variable = contents.beside(signal, names)
    if variable and variable.size == 1 and variable.dtype.kind in "iuf":
        return variable.name, as_number(variable.read()), variable.units
    found = (key for name in names for key in signal.attributes if key.casefold() == name)
    name = next(found, "")
    return name, as_number(signal.attributes.get(name)), ""
