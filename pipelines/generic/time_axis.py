"""A file's time variable, reduced to its start and its sample rate."""

import math
import re
from pathlib import Path

import numpy as np

from intershot.kernels.arrays import Float64
from intershot.pipelines.errors import InputError
from intershot.pipelines.generic.variable import Variable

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
