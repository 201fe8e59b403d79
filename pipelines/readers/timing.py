"""Work out a start, a sample rate and any gaps from a vector of times.

`timing_of` takes an array in memory, and `read_times` a variable, which it reads in pieces.
"""

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span
from intershot.pipelines.readers.containers.plain import PlainChannels
from intershot.pipelines.readers.containers.variable import Variable, in_memory
from intershot.pipelines.readers.time_units import UNITS_PER_SECOND, stated_units

SAME_RATE = 0.01
"""Rates that differ by more than this share are those of different signals."""

# How far a time may be from even spacing, in samples. One dropped sample puts some time at least
# half a sample off.
_MAX_JITTER = 0.25
# With shorter stretches than this on average, the time is uneven, and does not merely pause.
_MIN_MEAN_STRETCH = 200
# The spacing is checked for this many times at once, which bounds memory.
_TIMES_AT_ONCE = 2**18
# Where short reads are cheap, this many are checked sooner, since they stay in the CPU's cache.
_TIMES_IN_CACHE = 2**16
_SPACING_REMEDY = "If the samples are evenly spaced all the same, set source.sample_rate (Hz)."


@dataclass(frozen=True)
class Timing:
    """When a signal's samples were taken."""

    t_start: float
    """The time of the first sample, in s."""
    sample_rate: float
    """The sample rate, in Hz."""
    origin: str = ""
    """The variables or settings that these came from, in words."""
    notes: tuple[str, ...] = ()
    restarts: tuple[tuple[int, float], ...] = ()
    """The index and the time of the first sample after each gap."""
    jitter: float = 0.0
    """The furthest that a stated time is from even spacing, in s, which is how exact they are."""
    start_origin: str = ""
    """The name under which the file states the start, if there is no vector of times."""
    epoch: str = ""
    """The date at which t is 0, if known from NumPy's dates or from CF's units."""
    overruled_rate: float | None = None
    """The rate that the times give, if `source.sample_rate` stands in its place."""
    remainder: float | None = None
    """What `t_start` lacks of an exact time, in s: a float cannot hold nanoseconds since 1970."""

    def spans(self, n_samples: int) -> list[Span]:
        """Divide this many samples into stretches without a gap."""
        starts = [item for item in ((0, self.t_start), *self.restarts) if item[0] < n_samples]
        stops = [*(start for start, _ in starts[1:]), n_samples]
        return [Span(start, stop, t) for (start, t), stop in zip(starts, stops, strict=False)]


def starting_at(spans: Sequence[Span], t_start: float | None) -> list[Span]:
    """Shift spans in time so that the first starts at `source.t_start`, if that is set."""
    if t_start is None:
        return list(spans)
    return [replace(span, t_start=t_start + (span.t_start - spans[0].t_start)) for span in spans]


def on_one_clock(timings: Mapping[int, Timing], path: Path | str) -> dict[int, Timing]:
    """Count the times that have different dates for t = 0 from the earliest of those dates."""
    epochs = sorted({timing.epoch for timing in timings.values()} - {""})
    if len(epochs) < 2:
        return dict(timings)
    import pandas as pd  # slow to import, and seldom needed

    try:
        dates = dict(zip(epochs, pd.to_datetime(epochs, format="ISO8601", utc=True), strict=True))
    except ValueError:
        raise InputError(
            f"The channels of {path} count their times from different dates, such as "
            f"'{epochs[0]}' and '{epochs[1]}', which are not all in ISO 8601. Choose those with "
            "one date with source.channels."
        ) from None
    zero = min(dates, key=dates.__getitem__)

    def shifted(timing: Timing) -> Timing:
        late = (dates[timing.epoch] - dates[zero]) / pd.Timedelta(1, "s")
        restarts = tuple((index, time + late) for index, time in timing.restarts)
        t_start = timing.t_start + late
        return replace(timing, t_start=t_start, restarts=restarts, epoch=zero, remainder=None)

    return {row: shifted(timing) if timing.epoch else timing for row, timing in timings.items()}


def timing_of(
    times: ArrayLike, name: str, path: Path | str, config: SourceConfig, units: str = ""
) -> Timing:
    """Apply `read_times` to a 1-D array in these `units`. `name` and `path` are for messages."""
    return read_times(in_memory(name, np.asarray(times), attributes={"units": units}), path, config)


def read_times(time: Variable, path: Path | str, config: SourceConfig, units: str = "") -> Timing:
    """Read a 1-D time, which must be evenly spaced between any gaps, or raise an InputError.

    `source.sample_rate` overrules the spacing, and `source.time_units` the units. `units` stands
    in for those that the variable does not state.
    """
    units = config.time_units or stated_units(time) or units
    clock = _Clock(time, f"'{time.name}' in {path}", units)
    origin = f"{time.name} in {units or 's'}"
    if config.sample_rate is None or not math.isfinite(clock.t_start):
        timing = _measure(clock)
        notes = list(_notes_on_gaps(time, timing))
        return replace(timing, origin=origin, notes=tuple(notes), epoch=clock.epoch)

    rate, notes = config.sample_rate, []
    own_rate = (clock.n_samples - 1) / clock.duration if 0 < clock.duration < math.inf else None
    if clock.duration * rate > clock.n_samples - 0.5 and (gaps := clock.gaps()):
        own_rate = None
        late = float(np.diff(clock.elapsed(gaps[0] - 1, gaps[0] + 1))[0])
        notes.append(
            f"'{time.name}' jumps by {late:g} s at sample {gaps[0]}, but source.sample_rate closes "
            "every gap, so later samples are dated too early. Unset it to keep the gaps."
        )
    # Times without units may count samples or milliseconds, and then the setting tells which.
    scales = [1] if units else [1, rate, 1e3, 1e6, 1e9]
    scale = next((it for it in scales if abs((own_rate or rate) * it / rate - 1) <= SAME_RATE), 0)
    if not scale:
        notes.append(
            f"The sample rate is set to {rate:g} Hz, though '{time.name}' gives {own_rate:g} Hz."
        )
    elif scale != 1:
        origin = f"{time.name} in units of {1 / scale:g} s"
    t_start = clock.t_start + (clock.duration if clock.duration < 0 else 0)
    return Timing(
        t_start / (scale or 1),
        rate,
        f"{origin} and source.sample_rate",
        tuple(notes),
        epoch=clock.epoch,
        overruled_rate=own_rate and own_rate * (scale or 1),
        remainder=clock.remainder if scale == 1 else None,
    )


def read_even_part(
    time: Variable, path: Path | str, config: SourceConfig, units: str = ""
) -> tuple[Timing, int]:
    """Apply `read_times`, and return the number of samples that the timing dates.

    A time that is uneven as a whole need only be even in `source.time_range` and the dark window.
    """
    try:
        return read_times(time, path, config, units), time.size
    except UnevenError as error:
        if config.time_range is None or config.t_start is not None:
            remedy = "If only a part is, select that with source.time_range, and no source.t_start."
            raise UnevenError(f"{error} {remedy}") from None
        ends = [*config.time_range, *(config.dark_window or ())]
        clock = _Clock(time, time.name, config.time_units or stated_units(time) or units)
        if len(part := clock.covering(min(ends), max(ends))) < 2:
            raise
    timing = read_times(_part_of(time, part), path, config, units)
    if part.start:
        # The earlier samples are never read, and need only be dated before all that are.
        later = tuple((part.start + index, start) for index, start in timing.restarts)
        timing = replace(
            timing,
            t_start=min(ends) - (part.start + 1) / timing.sample_rate,
            restarts=((part.start, timing.t_start), *later),
            remainder=None,
        )
    return timing, part.stop


def without_padding(time: Variable) -> Variable:
    """Cut off the missing values, or the repeated zeros, with which a vector of times ends."""

    def is_missing(index: int) -> bool:
        return bool(np.isnan(time.read(slice(index, index + 1))[0]))

    def is_zero(index: int) -> bool:
        return not time.read(slice(index, index + 2)).any()

    if time.dtype.kind not in "iufMm" or not time.size:
        return time
    last = _read(time, PlainChannels.of(time), max(0, time.size - 2), time.size)
    if np.isnan(last[-1]):
        return _part_of(time, range(bisect.bisect_left(range(time.size), True, key=is_missing)))
    # Times that come from below may really end at zero.
    if time.dtype.kind in "iuf" and time.size > 2 and not last.any():
        length = bisect.bisect_left(range(time.size), True, key=is_zero)
        if length > 1 and time.read(slice(length - 1, length))[0] > 0:
            return _part_of(time, range(length))
    return time


def _read(time: Variable, plain: PlainChannels | None, start: int, stop: int) -> NDArray[Any]:
    if plain is None:
        return time.read(slice(start, stop))
    return np.asarray(plain.read([0], [start, stop])[0][0])


def _part_of(time: Variable, part: range) -> Variable:
    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        wanted = part[index[0]]
        return time.read_stored((slice(wanted.start, wanted.stop, wanted.step),))

    return replace(time, shape=(len(part),), read_stored=read)


def simplest_rate(rate: float, uncertainty: float, most: float = 1e-4) -> float:
    """Round a rate to the fewest digits within its relative uncertainty: 31,249.96 to 31,250."""
    limit = rate * min(max(uncertainty, 1e-14), most)
    rounded = (float(f"{rate:.{digits}g}") for digits in range(1, 18))
    return next(value for value in rounded if abs(value - rate) <= limit)


class _Clock:
    """Reads a time variable as seconds since its first value."""

    def __init__(self, time: Variable, subject: str, units: str) -> None:
        if time.dtype.kind not in "iufMm":
            raise InputError(f"{subject} holds {time.dtype} values, which are not times.")
        if len(time.shape) != 1 or not time.size:
            raise InputError(f"{subject} has shape {time.shape}, and is not a vector of times.")
        if not time.is_datetime and units not in UNITS_PER_SECOND:
            raise InputError(
                f"{subject} has the units '{units}', which are not units of time. Set "
                "source.time_units to s, ms, us or ns."
            )
        self.subject, self.n_samples = subject, time.size
        self._time, self._plain = time, PlainChannels.of(time)
        self._first = _read(time, self._plain, 0, 1)
        self.fastest_piece = _TIMES_IN_CACHE if self._plain else _TIMES_AT_ONCE
        self._per_second = 1.0 if time.is_datetime else UNITS_PER_SECOND[units]
        kind = self._first.dtype.kind
        self.epoch = (
            str(self._first[0]) if kind == "M" else time.units.partition(" since ")[2].strip()
        )
        if kind == "M":
            self.t_start = 0.0  # dates count from the first sample
        elif kind == "m":
            self.t_start = float(self._first[0] / np.timedelta64(1, "s"))
        else:
            self.t_start = float(self._first[0]) / self._per_second
        self.remainder = None
        if kind in "iu":
            exact = int(self._first[0]) / Fraction(self._per_second)
            self.remainder = float(exact - Fraction(self.t_start))
        self.duration = self.at(self.n_samples - 1)
        self.precision = float(np.finfo(self._first.dtype).eps) if kind == "f" else 0.0
        self._rounded_per_second = self._per_second
        """The units per second in which the times were rounded to that precision."""

    @property
    def last_digit(self) -> float:
        """What the last binary digit of the largest time is worth, in s."""
        largest = max(abs(self.t_start), abs(self.t_start + self.duration), self.duration)
        scale = self._rounded_per_second
        return self.precision * 2.0 ** math.floor(math.log2(largest * scale)) / scale

    def at(self, index: int) -> float:
        return float(self.elapsed(index, index + 1)[0])

    def elapsed(self, start: int, stop: int) -> Float64:
        values = _read(self._time, self._plain, start, stop)
        if self._time.is_datetime:
            return np.asarray((values - self._first) / np.timedelta64(1, "s"))
        # Subtract first: nanoseconds since 1970 do not fit a float64.
        wide = np.float64 if values.dtype.kind == "f" else np.int64
        ticks = values.astype(wide, copy=False)
        # Plain values are a copy of our own, and others may be the user's array.
        ticks = np.subtract(ticks, self._first.astype(wide), out=ticks if self._plain else None)
        return np.asarray(ticks if self._per_second == 1 else ticks / self._per_second, np.float64)

    def pieces(self, start: int, stop: int, length: int = 0) -> Iterator[tuple[int, Float64]]:
        length = length or _TIMES_AT_ONCE
        for first in range(start, stop, length):
            yield first, self.elapsed(first, min(first + length, stop))

    def covering(self, start: float, end: float) -> range:
        """Return the samples from the first to the last with start <= t < end."""
        found = []
        for first, times in self.pieces(0, self.n_samples):
            times += self.t_start
            if len(inside := np.flatnonzero((start <= times) & (times < end))):
                found += [first + int(inside[0]), first + int(inside[-1])]
        return range(found[0], found[-1] + 1) if found else range(0)

    def spread(self, step: float, start: int, stop: int) -> float:
        """Return the width of the band in which the times lie about a line with this step."""
        low, high = math.inf, -math.inf
        for first, times in self.pieces(start, stop):
            times -= step * np.arange(first, first + len(times))
            low, high = np.minimum(low, times.min()), np.maximum(high, times.max())
        return float(high - low)

    def allow_for_widening(self) -> None:
        """Lower the precision to float32's if the times were that once, perhaps in other units."""
        if self._first.dtype.kind != "f":
            return
        is_end_larger = abs(self.t_start + self.duration) > abs(self.t_start)
        start = max(0, self.n_samples - _TIMES_AT_ONCE) if is_end_larger else 0
        values = self._time.read(slice(start, start + _TIMES_AT_ONCE)).astype(np.float64)
        steps = np.diff(values)
        # Exact times, such as whole microseconds, also fit a float32, but their steps are equal.
        if np.isclose(steps, np.median(steps), rtol=1e-3, atol=0).mean() > 0.99:
            return
        for factor in (1, 1e-3, 1e3, 1e-6, 1e6):
            scaled = values * factor
            with np.errstate(over="ignore"):
                is_float32 = np.allclose(scaled.astype(np.float32), scaled, rtol=1e-14, atol=0)
            if is_float32:
                self.precision = max(self.precision, float(np.finfo(np.float32).eps))
                self._rounded_per_second = self._per_second * factor
                return

    def gaps(self, n_digits: float = 2) -> list[int]:
        """List the first samples after each pause, or none if the time is simply uneven.

        Rounding is taken to change a step by `n_digits` times the last digit at most.
        """
        steps = np.diff(self.elapsed(0, min(self.n_samples, _TIMES_AT_ONCE)))
        if not (math.isfinite(self.duration) and np.isfinite(steps).all()):
            return []
        rounding = n_digits * self.last_digit
        usual = steps[steps <= 1.5 * max(np.median(steps), 0) + rounding].mean()
        longest = usual + max(2 * _MAX_JITTER * usual, rounding)
        gaps: list[int] = []
        previous = 0.0
        for first, times in self.pieces(0, self.n_samples):
            gaps += (first + np.flatnonzero(np.diff(times, prepend=previous) > longest)).tolist()
            previous = times[-1]
            if (len(gaps) + 1) * _MIN_MEAN_STRETCH > self.n_samples:
                return []
        return gaps


class UnevenError(InputError):
    """The times are not evenly spaced between the gaps that were assumed."""


def _notes_on_gaps(time: Variable, timing: Timing) -> tuple[str, ...]:
    if not timing.restarts:
        return ()
    index, resumed = timing.restarts[0]
    missed = resumed - timing.t_start - index / timing.sample_rate
    count = "a gap" if len(timing.restarts) == 1 else f"{len(timing.restarts):,} gaps, the first"
    return (f"'{time.name}' has {count} of {missed:.6g} s before sample {index:,}.",)


def _measure(clock: _Clock) -> Timing:
    """Find the simplest account of the times: even, then rounded to float32, then with gaps."""
    if clock.duration < 0:
        raise InputError(
            f"{clock.subject} runs backwards. If the samples do too, save both reversed, "
            "or every phase has the wrong sign. If they do not, set source.sample_rate (Hz)."
        )
    if not 0 < clock.duration < math.inf:
        raise InputError(f"{clock.subject} does not advance, or is not finite. {_SPACING_REMEDY}")
    try:
        timing = _fit(clock, [])
    except UnevenError:
        clock.allow_for_widening()
        timing = _fit(clock, clock.gaps())
    # Coarse times pass for even though a sample is missing. A gap must explain them fully.
    digit = clock.last_digit
    if 2 * digit * timing.sample_rate > _MAX_JITTER and timing.jitter > digit:
        with suppress(UnevenError):
            if (finer := _fit(clock, clock.gaps(1))).jitter <= digit:
                return finer
    return timing


def _fit(clock: _Clock, gaps: list[int]) -> Timing:
    """Give all stretches between the gaps one step, and check every time against that."""
    starts, stops = [0, *gaps], [*gaps, clock.n_samples]
    begins = [clock.at(start) for start in starts]
    # The rate comes from the whole span: two neighbours in float32 can put it off by a percent.
    duration = sum(clock.at(stop - 1) - begin for stop, begin in zip(stops, begins, strict=True))
    if not duration > 0:
        raise InputError(f"{clock.subject} does not advance steadily. {_SPACING_REMEDY}")
    step = duration / (clock.n_samples - len(starts))
    # Far from zero, a float's last digit may be coarser than the jitter that is allowed.
    tolerance, jitter = max(_MAX_JITTER * step, 2 * clock.last_digit), 0.0
    even = np.arange(min(clock.n_samples, clock.fastest_piece), dtype=np.float64)
    even *= step
    for start, stop, begin in zip(starts, stops, begins, strict=True):
        for first, times in clock.pieces(start, stop, len(even)):
            times -= even[: len(times)]  # in place, since this is most of the time of opening
            expected = begin + step * (first - start)
            error = max(float(times.max()) - expected, expected - float(times.min()))
            if not error <= tolerance:
                raise UnevenError(
                    f"{clock.subject} is not evenly spaced: sample "
                    f"{first + np.argmax(np.abs(times - expected))} is {error / step:.3g} samples "
                    f"away from its place. {_SPACING_REMEDY}"
                )
            jitter = max(jitter, error)
    rounding = clock.precision * (abs(clock.t_start) + clock.duration) * len(starts)
    restarts = [(gap, clock.t_start + begin) for gap, begin in zip(gaps, begins[1:], strict=True)]
    rate = simplest_rate(1 / step, rounding / duration)
    # A short record leaves the rate less certain. A rounder one must then give these very times.
    rounder = simplest_rate(1 / step, rounding / duration, SAME_RATE)
    if rounder != rate and all(
        clock.spread(1 / rounder, start, stop) <= clock.last_digit * 1.001
        for start, stop in zip(starts, stops, strict=True)
    ):
        rate = rounder
    return Timing(
        clock.t_start, rate, restarts=tuple(restarts), jitter=jitter, remainder=clock.remainder
    )


def spread_about(time: Variable, step: float) -> float:
    """Return the width of the band in which times lie about a line, in their own units."""
    return _Clock(time, time.name, "s").spread(step, 0, time.size)
