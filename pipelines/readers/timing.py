"""Work out when a file's samples were taken, from its time variable or from a sample rate.

`find_time` picks the time variable, if there is one. `read_timing` then reconciles it with any
sample rate that the file or the user states.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import as_number, as_text
from intershot.pipelines.readers.containers.variable import RATE_NAMES, START_NAMES, Variable
from intershot.pipelines.readers.contents import MAX_LISTED, Contents

# Units are matched in lower case, and no units at all mean seconds or Hz.
UNITS_PER_SECOND = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e3),
    **dict.fromkeys(("us", "\u03bcs", "usec", "microsecond", "microseconds"), 1e6),
    **dict.fromkeys(("ns", "nsec", "nanosecond", "nanoseconds"), 1e9),
    **dict.fromkeys(("min", "minute", "minutes"), 1 / 60),
    **dict.fromkeys(("h", "hour", "hours"), 1 / 3600),
    **dict.fromkeys(("d", "day", "days"), 1 / 86400),
}
_SECONDS_PER_UNIT = {unit: 1 / count for unit, count in UNITS_PER_SECOND.items()}
_HZ_PER_UNIT = {"": 1, "hz": 1, "1/s": 1, "s-1": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}

# A stated rate is often rounded, so it need only agree with the time's to this share.
_RATE_TOLERANCE = 0.01
# A time without units that gives a lower rate or a later end is more likely in ms or us.
_MIN_PLAUSIBLE_HZ = 999
_MAX_PLAUSIBLE_S = 1000
# How far a time may be from even spacing, in samples. One dropped sample puts some time at least
# half a sample off.
_MAX_JITTER = 0.25
# The spacing is checked for this many times at once, which bounds memory.
_TIMES_AT_ONCE = 2**18
_SPACING_REMEDY = "If the samples are evenly spaced all the same, set source.sample_rate (Hz)."


@dataclass(frozen=True)
class Timing:
    t_start: float
    """The time of the first sample, in s."""
    sample_rate: float
    """The sample rate, in Hz."""
    origin: str
    """The variables or settings that these came from, in words."""
    notes: tuple[str, ...] = ()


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
    t_start, rate = read_time_axis(time, contents.path, units, config.sample_rate)
    origin = f"{time.name} in {units or 's'}"
    if config.sample_rate:
        return Timing(t_start, rate, f"{origin} and source.sample_rate")
    if stated is None:
        notes = () if units else _notes_on_assuming_seconds(time, t_start, rate, config)
        return Timing(t_start, rate, origin, notes)
    if math.isclose(stated.value, rate, rel_tol=_RATE_TOLERANCE):
        return Timing(t_start, rate, origin)
    if rate == 1 and not units:  # the variable only counts the samples
        t_start = _stated_start(contents, signal) + t_start / stated.value
        return Timing(t_start, stated.value, stated.name)
    conflict = f"{origin} gives {rate:g} Hz, and '{stated.name}' says {stated.value:g} Hz"
    if not units:
        raise InputError(
            f"In {contents.path}, {conflict}. Set source.time_units, or source.sample_rate (Hz)."
        )
    return Timing(t_start, rate, origin, (f"The first is used: {conflict}.",))


def read_time_axis(
    time: Variable, path: Path, units: str, sample_rate: float | None
) -> tuple[float, float]:
    """Return the first sample's time in s, and the sample rate in Hz, from a 1-D time.

    The time must be evenly spaced, unless a `sample_rate` is given to overrule it.
    """
    (n_samples,) = time.shape
    if time.dtype.kind not in "iufMm":
        raise InputError(f"'{time.name}' in {path} holds {time.dtype} values, which are not times.")
    first = time.read(slice(0, 1))
    per_second = _units_per_second(time, path, units)

    def elapsed(start: int, stop: int) -> Float64:
        """Read these times as seconds since the first."""
        values = time.read(slice(start, stop))
        if time.is_datetime:
            return np.asarray((values - first) / np.timedelta64(1, "s"))
        # Subtract first: nanoseconds since 1970 do not fit a float64.
        wide = np.float64 if values.dtype.kind == "f" else np.int64
        return np.asarray((values.astype(wide) - first.astype(wide)) / per_second, np.float64)

    if first.dtype.kind == "M":
        t_start = 0.0  # dates count from the first sample
    elif first.dtype.kind == "m":
        t_start = float(first[0] / np.timedelta64(1, "s"))
    else:
        t_start = float(first[0]) / per_second
    # The rate comes from the whole span: two neighbours in float32 can put it off by a percent.
    duration = float(elapsed(n_samples - 1, n_samples)[0])
    if sample_rate is not None and math.isfinite(t_start):
        return t_start + (duration if duration < 0 else 0), sample_rate

    if duration < 0:
        raise InputError(
            f"'{time.name}' in {path} runs backwards. If the samples do too, save both reversed, "
            "or every phase has the wrong sign. If they do not, set source.sample_rate (Hz)."
        )
    if not 0 < duration < math.inf:
        raise InputError(
            f"'{time.name}' in {path} does not advance, or is not finite. {_SPACING_REMEDY}"
        )
    step = duration / (n_samples - 1)
    # Far from zero, a float's last digit may be coarser than the jitter that is allowed.
    precision = float(np.finfo(first.dtype).eps) if first.dtype.kind == "f" else 0.0
    largest = max(abs(t_start), abs(t_start + duration), duration) * per_second
    last_digit = precision * 2.0 ** math.floor(math.log2(largest)) / per_second
    tolerance = max(_MAX_JITTER * step, 2 * last_digit)
    for start in range(0, n_samples, _TIMES_AT_ONCE):
        stop = min(start + _TIMES_AT_ONCE, n_samples)
        error = np.abs(elapsed(start, stop) - step * np.arange(start, stop))
        if not (error <= tolerance).all():
            worst = int(np.argmax(error))
            raise InputError(
                f"'{time.name}' in {path} is not evenly spaced: sample {start + worst} is "
                f"{error[worst] / step:.3g} samples away from its place. {_SPACING_REMEDY}"
            )
    return t_start, simplest_rate(1 / step, precision * (abs(t_start) + duration) / duration)


def simplest_rate(rate: float, uncertainty: float) -> float:
    """Round a rate to the fewest digits within its relative uncertainty: 31,249.96 to 31,250."""
    limit = rate * min(max(uncertainty, 1e-14), 1e-4)
    rounded = (float(f"{rate:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if abs(value - rate) <= limit)


def stated_units(time: Variable) -> str:
    """Return the units in a time's attribute, or in a name such as `time_ms`, or else ""."""
    if time.is_datetime:
        return "s"
    if unit := _plain_unit(time.units.partition(" since ")[0]):
        return unit
    suffix = re.search(r"_(s|ms|us|ns)$", time.name.casefold())
    return suffix[1] if suffix else ""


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


def _units_per_second(time: Variable, path: Path, units: str) -> float:
    unit = "s" if time.is_datetime else units
    if unit not in UNITS_PER_SECOND:
        raise InputError(
            f"'{time.name}' in {path} has the units '{unit}', which are not units of time. Set "
            "source.time_units to s, ms, us or ns."
        )
    return UNITS_PER_SECOND[unit]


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
    factor = factors.get(_plain_unit(units), math.nan)
    return _Quantity(scalar.name, as_number(scalar.value) * factor)


def _units_beside(contents: Contents, variable: Variable, name: str) -> str:
    """Return the units of `name` from a scalar such as `time_units` near `variable`, or ""."""
    name = name.casefold()
    scalar = contents.nearest_scalar(variable, (f"{name}_units", f"{name}_unit"))
    return as_text(scalar.value).casefold() if scalar else ""


def _plain_unit(text: str) -> str:
    return text.strip("[]() ").casefold()
