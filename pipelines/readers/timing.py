"""When a file's samples were taken: from its time variable, or from a sample rate."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import as_number, as_text
from intershot.pipelines.readers.containers.variable import RATE_NAMES, START_NAMES, Variable
from intershot.pipelines.readers.contents import Contents

UNITS_PER_SECOND = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e3),
    **dict.fromkeys(("us", "\u03bcs", "usec", "microsecond", "microseconds"), 1e6),
    **dict.fromkeys(("ns", "nsec", "nanosecond", "nanoseconds"), 1e9),
    **dict.fromkeys(("min", "minute", "minutes"), 1 / 60),
    **dict.fromkeys(("h", "hour", "hours"), 1 / 3600),
    **dict.fromkeys(("d", "day", "days"), 1 / 86400),
}
_PIECE = 2**18
# In samples. One dropped sample puts some time at least half a sample off the line.
_MAX_JITTER = 0.25
_HZ_PER_UNIT = {"": 1, "hz": 1, "1/s": 1, "s-1": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_SECONDS_PER_UNIT = {unit: 1 / count for unit, count in UNITS_PER_SECOND.items()}
# A stated rate is often rounded.
_RATE_TOLERANCE = 0.01
# Beyond these, a time without units is more likely in ms or us than in seconds.
_SLOWEST_HZ, _LATEST_S = 999, 1000


def read_time_axis(
    time: Variable, path: Path, units: str, sample_rate: float | None
) -> tuple[float, float]:
    """The first sample's time and the sample rate. A given `sample_rate` overrules the axis."""
    (n_samples,) = time.shape
    if time.dtype.kind not in "iufMm":
        raise InputError(f"'{time.name}' in {path} holds {time.dtype} values, which are not times.")
    first = time.read(slice(0, 1))
    per_second = _units_per_second(time, path, units)

    def elapsed(start: int, stop: int) -> Float64:
        values = time.read(slice(start, stop))
        if values.dtype.kind in "Mm":
            return np.asarray((values - first) / np.timedelta64(1, "s"))
        # Subtract first: nanoseconds since 1970 do not fit a float64.
        wide = np.float64 if values.dtype.kind == "f" else np.int64
        return np.asarray((values.astype(wide) - first.astype(wide)) / per_second, np.float64)

    if first.dtype.kind == "M":
        t_start = 0.0  # dates count from the first sample
    else:
        t_start = float(first[0] / (np.timedelta64(1, "s") if first.dtype.kind == "m" else 1.0))
        t_start /= per_second
    # From the whole span: two neighbours in float32 can put the rate off by a percent.
    duration = float(elapsed(n_samples - 1, n_samples)[0])
    if sample_rate is not None and math.isfinite(t_start):
        return t_start + (duration if duration < 0 else 0), sample_rate

    if duration < 0:
        raise InputError(
            f"'{time.name}' in {path} runs backwards. If the samples do too, save both reversed, "
            "or every phase has the wrong sign. If they do not, set source.sample_rate (Hz)."
        )
    remedy = "If the samples are evenly spaced all the same, set source.sample_rate (Hz)."
    if not 0 < duration < math.inf:
        raise InputError(f"'{time.name}' in {path} does not advance, or is not finite. {remedy}")
    step = duration / (n_samples - 1)
    precision = float(np.finfo(first.dtype).eps) if first.dtype.kind == "f" else 0.0
    largest = max(abs(t_start), abs(t_start + duration), duration) * per_second
    last_digit = precision * 2.0 ** math.floor(math.log2(largest)) / per_second
    tolerance = max(_MAX_JITTER * step, 2 * last_digit)
    for start in range(0, n_samples, _PIECE):
        stop = min(start + _PIECE, n_samples)
        error = np.abs(elapsed(start, stop) - step * np.arange(start, stop))
        if not (error <= tolerance).all():
            worst = int(np.argmax(error))
            raise InputError(
                f"'{time.name}' in {path} is not evenly spaced: sample {start + worst} is "
                f"{error[worst] / step:.3g} samples away from its place. {remedy}"
            )
    return t_start, simplest_rate(1 / step, precision * (abs(t_start) + duration) / duration)


def simplest_rate(rate: float, uncertainty: float) -> float:
    """The roundest rate within the axis's own rounding: 31,250 Hz and not 31,249.96 Hz."""
    limit = rate * min(max(uncertainty, 1e-14), 1e-4)
    rounded = (float(f"{rate:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if abs(value - rate) <= limit)


def stated_units(time: Variable) -> str:
    """By its attribute, or by a name such as `time_ms`. NumPy's dates count as seconds."""
    if time.dtype.kind in "Mm":
        return "s"
    suffix = re.search(r"_(s|ms|us|ns)$", time.name.casefold())
    unit = time.units.partition(" since ")[0].strip("[]() ").casefold()
    return unit or (suffix[1] if suffix else "")


def _units_per_second(time: Variable, path: Path, units: str) -> float:
    unit = "s" if time.dtype.kind in "Mm" else units
    if unit not in UNITS_PER_SECOND:
        raise InputError(
            f"'{time.name}' in {path} has the units '{unit}', which are no time. Set "
            "source.time_units to s, ms, us or ns."
        )
    return UNITS_PER_SECOND[unit]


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
