"""Find when a generic signal's samples were taken: from a time variable, or a rate and a start."""

import math
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import EPOCH_SECONDS
from intershot.pipelines.readers.attributes import as_numbers, as_text
from intershot.pipelines.readers.containers.variable import (
    RATE_NAMES,
    START_NAMES,
    STEP_NAMES,
    Variable,
)
from intershot.pipelines.readers.contents import Contents, Stated, groups_around
from intershot.pipelines.readers.names import MAX_LISTED
from intershot.pipelines.readers.time_units import UNITS_PER_SECOND, plain_unit, stated_units
from intershot.pipelines.readers.time_variables import (
    TimeVariables,
    fits,
    has_usual_name,
    is_change_of_units,
    is_foreign,
)
from intershot.pipelines.readers.timing import (
    Timing,
    read_even_part,
    simplest_rate,
    without_padding,
)

_SECONDS_PER_UNIT = {unit: 1 / count for unit, count in UNITS_PER_SECOND.items()}
_HZ_PER_UNIT = {"": 1, "hz": 1, "1/s": 1, "s-1": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}

# A stated rate is often rounded, so it need only agree with the time's to this share.
_RATE_TOLERANCE = 0.01
# A time without units that gives a lower rate or a later end is more likely in ms or us.
_MIN_PLAUSIBLE_HZ = 999
_MAX_PLAUSIBLE_S = 1000
_REMEDY = "source.time_units, source.time_variable or source.sample_rate"
_NUMBER_AND_UNITS = re.compile(r"([+-]?[\d.]+(?:[eE][+-]?\d+)?) ?([^\W\d]+)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\S*")


class UnclearTimeError(InputError):
    """The file does not say which of its times, if any, is the signal's."""


@dataclass(frozen=True)
class FoundTime:
    variable: Variable | None
    """The signal's time, or None if a sample rate has to stand in for it."""
    notes: tuple[str, ...] = ()


class _Quantity(NamedTuple):
    """What the file states, in SI units, for all channels or for each, and under which name."""

    name: str
    values: tuple[float, ...]
    units: str
    """As the file or the settings give them, or ""."""
    distance: int
    """As in `Stated`."""
    is_step: bool = False
    date: str = ""
    """Its text, if that is a date in ISO 8601."""


class SignalTimes:
    """Finds the times of one file's signals, and reads a time that several share only once."""

    def __init__(self, contents: Contents, config: SourceConfig) -> None:
        self._contents, self._config = contents, config
        self.variables = TimeVariables(contents)
        self._known_units: dict[str, str] = {}
        self._timings: dict[str, tuple[Timing, int]] = {}

    def has_rate(self, signal: Variable, *, own_only: bool = False) -> bool:
        """Tell whether the file states a rate or a step for it, other than that of some time."""
        if (rate := self._stated_rate(signal)) is None or rate.distance == 0:
            return rate is not None
        times = (time for times in self.variables.around(signal) for time in times)
        return not own_only and not any(
            is_change_of_units(self.variables.extent(time) * rate.values[0] / (time.size - 1))
            for time in times
        )

    def find(self, signal: Variable, *, may_be_short: bool = False) -> FoundTime:
        """Choose the signal's time. One channel of several `may_be_short` of their common time."""
        contents, config = self._contents, self._config
        if name := config.time_variable:
            # Each channel's group may have a time of this name.
            if not (time := contents.get(name) or contents.nearest(signal, [name])):
                raise contents.absence(name, "source.time_variable")
            notes = self._notes_on_overruling(signal, time) if may_be_short else ()
            return FoundTime(time.squeezed(), notes)
        if own := self.variables.own(signal):
            return self._in_seconds(signal, FoundTime(self._only(own)))
        stated = self._stated_rate(signal)
        axes = self._plain_coordinates(signal)
        if axes := axes if config.sample_rate else self._credible(axes, stated):
            return FoundTime(self._only(axes))
        if shared := self._shared(signal, stated):
            return self._unless_nearer(signal, self._in_seconds(signal, shared), stated)
        if time := self._mismatched(signal, stated, may_be_short=may_be_short):
            return FoundTime(time.squeezed())
        rate = config.sample_rate or (stated and stated.values[0])
        may_load = not config.sample_rate and (stated is None or stated.is_step)
        guesses = self.variables.unnamed(signal, may_load=may_load)
        if not rate:
            ramps = [time for time in guesses if self.variables.is_ramp(time)]
            if guesses:
                return FoundTime(self._only(ramps or guesses))
            return self._from_another_dimension(signal)
        # With a rate at hand, a variable of any name is the time only if it rises at that rate.
        clocks = [
            time
            for time in guesses
            if self.variables.is_clock(time) and not self.variables.is_anothers(time, signal)
            if math.isclose(self.variables.extent(time) * rate, time.size - 1, rel_tol=1e-3)
        ]
        if clocks and all(self.variables.are_alike(clocks[0], time) for time in clocks):
            clocks = clocks[:1]
        if clocks or config.sample_rate or stated is None or self.has_rate(signal):
            return FoundTime(self._only(clocks) if clocks else None)
        note = (
            f"The rate of '{signal.label}' is taken from '{stated.name}', though that may be meant "
            "for another signal, whose time has it. If that is wrong, set source.sample_rate."
        )
        return FoundTime(None, (note,))

    def own_start(self, signal: Variable, time: Variable) -> Timing | None:
        """Return the start that is stated for one channel beside its time, if there is one."""
        if (start := self._start(signal, 1)) is None:
            return None
        if start.date:
            return Timing(0.0, math.nan, start.name, epoch=start.date)
        if not start.units and UNITS_PER_SECOND.get(self._units(time)) != 1 and start.values[0]:
            raise InputError(
                f"In {self._contents.path}, '{start.name}' has no units, and '{time.name}' is not "
                "in seconds. Set source.time_units if they share theirs, or else source.t_start."
            )
        return (
            Timing(start.values[0], math.nan, start.name)
            if math.isfinite(start.values[0])
            else None
        )

    def stated_start(self, signal: Variable) -> object:
        """Return a value that differs between channels whose stated starts differ."""
        stated = self._contents.nearest_value(signal, START_NAMES)
        return stated and as_text(stated.value)

    def read(
        self, signal: Variable, time: Variable | None, time_axis: int
    ) -> list[tuple[Timing, int]]:
        """Return the timing and the number of samples, once for all channels or once for each."""
        n_samples = signal.shape[time_axis]
        n_channels = signal.size // n_samples
        if time is None:
            return [(timing, n_samples) for timing in self._from_rate(signal, n_channels)]
        self._check_no_own_starts(signal, time, n_channels)
        if len(time.shape) == 1:
            if time.name not in self._timings:
                self._timings[time.name] = self._read_vector(time)
            read = [self._timings[time.name]]
        else:
            read = [self._read_vector(time.row(1 - time_axis, row)) for row in range(n_channels)]
        found = [
            (self._reconcile(signal, time, timing) if n else timing, min(n, n_samples))
            for timing, n in read
        ]
        return found[:1] if len(set(found)) == 1 else found

    def _notes_on_overruling(self, signal: Variable, time: Variable) -> tuple[str, ...]:
        """Warn if `source.time_variable` replaces the time that one of several channels has."""
        variables = self.variables
        beside = next(variables.around(signal)) if time.group != signal.group else []
        own = variables.own(signal) or [it for it in beside if fits(it, signal)]
        if not own or any(variables.are_alike(it, time) for it in own):
            return ()
        return (
            f"'{signal.label}' has its own time '{own[0].name}', which differs from '{time.name}' "
            "and is ignored, so phases may be off. Unset source.time_variable to align them.",
        )

    def _credible(self, times: list[Variable], stated: _Quantity | None) -> list[Variable]:
        """Keep the candidates for the time whose step matches the sample rate.

        That is the rate in the settings, or else the one that the file has `stated`. Without
        either, all candidates are kept.
        """
        if not self._config.sample_rate and (stated is None or stated.is_step):
            return times
        rate = self._config.sample_rate or (stated.values[0] if stated else math.nan)
        return [time for time in times if self.variables.has_step(time, rate)]

    def _unless_nearer(
        self, signal: Variable, found: FoundTime, stated: _Quantity | None
    ) -> FoundTime:
        """Let what the signal's own group says of its time overrule a time from further out."""
        time, variables = found.variable, self.variables
        if time is None or not time.is_vector or (distance := _distance(time, signal)) == 1:
            return found
        rivals = [
            other
            for other in variables.unnamed(signal, may_load=False)
            if _distance(other, signal) < distance and variables.is_clock(other)
            if not variables.are_alike(other, time) and not variables.is_anothers(other, signal)
        ]
        if rivals and not found.notes:
            raise self._ambiguity([time, *rivals])
        if stated is None or stated.distance >= distance or variables.counts(time):
            return found
        if variables.has_step(time, stated.values[0]):
            start = self._start(signal, 1)
            if start is None or start.distance >= distance:
                return found
            timing = self._read_vector(time)[0]
            if not abs(start.values[0] - timing.t_start) * timing.sample_rate > _RATE_TOLERANCE:
                return found
        note = (
            f"The time is taken from '{stated.name}', which is nearer to '{signal.label}' than "
            f"'{time.name}' and gives other times. If that is wrong, set source.time_variable."
        )
        return FoundTime(None, (note,))

    def _only(self, times: list[Variable]) -> Variable:
        if len(times) > 1:
            raise self._ambiguity(times)
        return times[0].squeezed()

    def _in_seconds(self, signal: Variable, found: FoundTime) -> FoundTime:
        """Prefer `time` to a vector without units that counts its samples, or is it in ms or us."""
        near, variables = found.variable, self.variables
        time = self._contents.nearest(signal, ["time"])
        if not (near and time and near.is_vector and near.size == time.size) or self._units(near):
            return found
        if time.name == near.name or time.name not in variables.named or is_foreign(time, signal):
            return found
        extent, stated = variables.extent(near), variables.extent(time)
        is_slow = 0 < stated < extent and near.size < _MIN_PLAUSIBLE_HZ * extent
        if not (is_slow and (variables.counts(near) or is_change_of_units(extent / stated))):
            return found
        note = (
            f"The time is taken from '{time.name}', since '{near.name}' seems to be the same in "
            "other units. If that is wrong, set source.time_variable."
        )
        return FoundTime(time.squeezed(), (note,))

    def _ambiguity(self, times: list[Variable]) -> InputError:
        names = ", ".join(time.name for time in times[:MAX_LISTED])
        return UnclearTimeError(
            f"{self._contents.path} has several variables that could be the time. Set "
            f"source.time_variable to one of them: {names}."
        )

    def _plain_coordinates(self, signal: Variable) -> list[Variable]:
        """List the coordinates of the longest axis that have no units to say what they are."""
        return [
            time
            for time in self.variables.coordinates(signal)
            if time.size == max(signal.shape) and not (time.units or self.variables.counts(time))
        ]

    def _shared(self, signal: Variable, stated: _Quantity | None) -> FoundTime | None:
        """Find a time of the right length in the nearest group that has one."""
        for times in self.variables.around(signal):
            fitting = [
                time for time in times if fits(time, signal) and not is_foreign(time, signal)
            ]
            free = [
                time
                for time in fitting
                if not has_usual_name(time) and time.size >= max(signal.shape)
                if not self.variables.is_anothers(time, signal)
            ]
            usual = [time for time in fitting if has_usual_name(time)]
            exact = [time for time in usual if time.base_name.casefold() == "time"]
            # In the signal's own struct or group, a time is its own even if the rate is overruled.
            is_own = self._config.sample_rate and all(it.group == signal.group != "" for it in free)
            if not (
                found := exact[:1] or usual or (free if is_own else self._credible(free, stated))
            ):
                continue
            time = self._only(found)
            rivals = [other for other in (*usual, *free) if self._contradicts(other, time)]
            if not rivals:
                return FoundTime(time)
            if not (_are_standard(signal, time) or (exact and self._config.sample_rate)):
                raise self._ambiguity([time, *rivals])
            note = (
                f"The time is taken from '{time.name}', though '{rivals[0].name}' is as long and "
                "has another rate. If that is wrong, set source.time_variable."
            )
            return FoundTime(time, (note,))
        return None

    def _contradicts(self, other: Variable, time: Variable) -> bool:
        """Tell whether another time has a rate that no change of units explains."""
        variables = self.variables
        if other.name == time.name or other.size != time.size:
            return False
        if variables.counts(other) or not variables.is_ramp(other):
            return False
        return not is_change_of_units(variables.extent(time) / variables.extent(other))

    def _mismatched(
        self, signal: Variable, stated: _Quantity | None, *, may_be_short: bool
    ) -> Variable | None:
        """Find a time of the wrong length, so that the signal is padded or the mismatch reported.

        If there is a rate, such a time is more likely another signal's.
        """
        near = [time for times in self.variables.around(signal) for time in times]
        usual = [time for time in near if has_usual_name(time) and not is_foreign(time, signal)]
        if may_be_short:
            longer = [time for time in usual if time.is_vector and time.size > signal.size]
            if longer and (stated is None or self._agrees(longer[0].squeezed(), stated)):
                return longer[0]
        time = next((time for time in usual if time.base_name.casefold() == "time"), None)
        if time is None or self._config.sample_rate:
            return None
        if stated is None or (time.group == signal.group and stated.distance > 0):
            return time
        return None

    def _agrees(self, time: Variable, stated: _Quantity) -> bool:
        rate = self._config.sample_rate or self._read_vector(time)[0].sample_rate
        return math.isclose(rate, stated.values[0], rel_tol=_RATE_TOLERANCE)

    def _from_another_dimension(self, signal: Variable) -> FoundTime:
        """Take a time that lies along another dimension, unless it seems to be another signal's."""
        near = [time for times in self.variables.around(signal) for time in times]
        foreign = [time for time in near if is_foreign(time, signal)]
        fitting = [time for time in foreign if fits(time, signal)]
        time = fitting[0] if len(fitting) == 1 else None
        if time and (_are_standard(signal, time) or not self.variables.is_anothers(time, signal)):
            note = (
                f"The time is taken from '{time.name}', which has the right length but another "
                f"dimension than '{signal.label}'. If that is wrong, set source.sample_rate."
            )
            return FoundTime(time.squeezed(), (note,))
        which = f" for '{signal.label}'"
        if foreign:
            which += f" ('{foreign[0].name}' lies along another dimension)"
        column = ' If its first column is the time, name "column 1".' * (len(signal.shape) == 2)
        raise UnclearTimeError(
            f"{self._contents.path} has no 'time' variable and no sample rate{which}: name one "
            f"with source.time_variable, or set source.sample_rate (Hz).{column}"
        )

    def _units(self, time: Variable) -> str:
        if time.name not in self._known_units:
            self._known_units[time.name] = self._find_units(time)
        return self._known_units[time.name]

    def _find_units(self, time: Variable) -> str:
        stated = self._config.time_units or stated_units(time)
        stated = stated or self._contents.units_beside(time, time.base_name)
        return plain_unit(stated or self._usual_units(time))

    def _usual_units(self, near: Variable) -> str:
        """Return the units that the file states for its times at large, or ""."""
        if units := self._contents.units_beside(near, "time"):
            return units
        # These may as well be those of a temperature or a length.
        found = (
            self._contents.units_beside(near, name) for name in ("t", "x", "dim", "horizontal")
        )
        return next((it for it in found if it and plain_unit(it) in UNITS_PER_SECOND), "")

    def _read_vector(self, time: Variable) -> tuple[Timing, int]:
        valid = time if self._config.sample_rate else without_padding(time)
        if not valid.size:
            return Timing(math.nan, math.nan, time.name), 0
        return read_even_part(valid, self._contents.path, self._config, self._units(time))

    def _reconcile(self, signal: Variable, time: Variable, timing: Timing) -> Timing:
        """Check a time variable against the sample rate that the file states."""
        if self._config.sample_rate:
            return timing
        units, rate, stated = self._units(time), timing.sample_rate, self._stated_rate(signal)
        if stated and rate == 1 and not units and stated.values[0] != 1:  # it counts the samples
            base = self._from_rate(signal, 1)[0]
            zero, rate = base.t_start, base.sample_rate
            restarts = tuple((index, zero + count / rate) for index, count in timing.restarts)
            return replace(base, t_start=zero + timing.t_start / rate, restarts=restarts)
        # A step that is no nearer to the signal than the time may be a simulation's, for example.
        if stated is None or (stated.is_step and stated.distance >= _distance(time, signal)):
            notes = () if units else self._notes_on_assuming_seconds(signal, time, timing)
            return replace(timing, notes=timing.notes + notes)
        if math.isclose(stated.values[0], rate, rel_tol=_RATE_TOLERANCE):
            return timing
        # A step without units that would give an unlikely rate is the time's, in ms or us.
        is_unlikely = stated.values[0] < _MIN_PLAUSIBLE_HZ <= rate and not stated.units
        if stated.is_step and is_unlikely and is_change_of_units(rate / stated.values[0]):
            return timing
        conflict = (
            f"{timing.origin} gives {rate:g} Hz, and '{stated.name}' says {stated.values[0]:g} Hz"
        )
        if not units:
            raise InputError(
                f"In {self._contents.path}, {conflict}. Set source.time_units, or "
                "source.sample_rate (Hz)."
            )
        note = f"The first is used: {conflict}. If that is wrong, set source.sample_rate."
        return replace(timing, notes=(*timing.notes, note))

    def _notes_on_assuming_seconds(
        self, signal: Variable, time: Variable, timing: Timing
    ) -> tuple[str, ...]:
        """Warn of a time without units if its values are implausible or its role is a guess."""
        t_start, rate = timing.t_start, timing.sample_rate
        is_late = t_start + max(time.shape) / rate > _MAX_PLAUSIBLE_S
        is_epoch = EPOCH_SECONDS[0] < t_start < EPOCH_SECONDS[1]
        is_certain = (
            self._config.time_variable
            or time.base_name.casefold() == "time"
            or (time.name in self.variables.named and self.variables.own(signal))
        )
        if is_certain and rate >= _MIN_PLAUSIBLE_HZ and (is_epoch or not is_late):
            return ()
        return (
            f"The time is taken from '{time.name}', as seconds, which gives {rate:g} Hz from "
            f"{t_start:.10g} s on. If that is wrong, set {_REMEDY}.",
        )

    def _check_no_own_starts(self, signal: Variable, time: Variable, n_channels: int) -> None:
        if len(time.shape) > 1 or n_channels == 1 or self._config.t_start is not None:
            return
        starts = self._start(signal, n_channels)
        if starts and len(starts.values) > 1:
            raise InputError(
                f"In {self._contents.path}, '{starts.name}' gives each channel its own start, but "
                f"'{time.name}' gives one time for all. To use only the latter, set source.t_start."
            )

    def _from_rate(self, signal: Variable, n_channels: int) -> list[Timing]:
        """Make the timing from a rate or a step, and a start. Each may differ between channels."""
        config, notes = self._config, []
        stated = self._stated_rate(signal, n_channels)
        step_units = stated.units if stated and stated.is_step else ""
        if config.sample_rate or stated is None:
            stated = _Quantity("source.sample_rate", (config.sample_rate or 0.0,), "hz", 0)
        origin, rates = stated.name, stated.values
        if stated.is_step and not stated.units and rates[0] < _MIN_PLAUSIBLE_HZ:
            notes.append(
                f"The step '{origin}' is taken as seconds, which gives {rates[0]:g} Hz. If that is "
                f"wrong, set {_REMEDY}."
            )
        starts: tuple[float, ...] = (0.0,)
        start_origin = epoch = ""
        if start := self._start(signal, n_channels):
            if start.date:
                start_origin, epoch = start.name, start.date
            elif all(map(math.isfinite, start.values)):
                starts, start_origin = start.values, start.name
                is_in_doubt = not start.units and UNITS_PER_SECOND.get(step_units) != 1
                if is_in_doubt and any(starts) and config.t_start is None:
                    notes.append(
                        f"'{start.name}' has no units and is taken as seconds, though the step is "
                        f"in {step_units}. If that is wrong, set source.time_units={step_units}."
                    )
            elif config.t_start is None:
                notes.append(
                    f"'{start.name}' is not a number in known units, so the record starts at 0 s. "
                    "For another start, set source.t_start."
                )
        pairs = np.transpose(np.broadcast_arrays(starts, rates)).tolist()
        return [
            Timing(t_start, rate, origin, tuple(notes), start_origin=start_origin, epoch=epoch)
            for t_start, rate in pairs
        ]

    def _stated_rate(self, signal: Variable, n_channels: int | None = None) -> _Quantity | None:
        """Return the nearest sample rate or step, as rates in Hz."""
        n_channels = n_channels or signal.size // max([1, *signal.shape])
        nearest = self._contents.nearest_value(signal, RATE_NAMES + STEP_NAMES, n_channels)
        if nearest is None:
            return None
        found = self._quantity(signal, nearest, n_channels)
        if not 0 < found.values[0] < math.inf:
            return None
        if not all(0 < value < math.inf for value in found.values):  # a list with unused entries
            found = found._replace(values=found.values[:1])
        return found._replace(values=tuple(map(_rate_of, found.values))) if found.is_step else found

    def _start(self, signal: Variable, n_channels: int) -> _Quantity | None:
        stated = self._contents.nearest_value(signal, START_NAMES, n_channels)
        return stated and self._quantity(signal, stated, n_channels)

    def _quantity(self, signal: Variable, stated: Stated, n_channels: int) -> _Quantity:
        """Convert a rate, a step or a start to Hz or s. In unknown units, it is NaN.

        A step or a start without units of its own has those of the file's times.
        """
        is_rate, is_step = stated.key in RATE_NAMES, stated.key in STEP_NAMES
        factors = _HZ_PER_UNIT if is_rate else _SECONDS_PER_UNIT
        value, units, text = stated.value, stated.units, as_text(stated.value)
        if match := _NUMBER_AND_UNITS.fullmatch(text):
            value, units = match.groups()
        suffix = stated.key.rpartition("_")[2]
        units = units or self._contents.units_beside(signal, stated.key)
        units = units or (suffix if suffix in factors else "")
        if not units and stated.key.startswith("x"):
            units = self._contents.units_beside(signal, "x")
        if is_step:
            units = self._config.time_units or units
        if not is_rate:
            units = units or self._config.time_units or self._usual_units(signal)
        factor = factors.get(units := plain_unit(units), math.nan)
        values = [number * factor for number in as_numbers(value)] or [math.nan]
        if len(values) != n_channels or np.allclose(values, values[0], 0, 0, equal_nan=True):
            values = values[:1]
        date = text if _DATE.fullmatch(text) else ""
        return _Quantity(stated.name, tuple(values), units, stated.distance, is_step, date)


def _are_standard(signal: Variable, time: Variable) -> bool:
    """Tell whether they are called `signal` and `time`, which says that they belong together."""
    return (signal.base_name.casefold(), time.base_name.casefold()) == ("signal", "time")


def _distance(time: Variable, signal: Variable) -> int:
    """Say how far a time is from the signal, as `Stated.distance` does."""
    groups = groups_around(signal)
    return 1 + (groups.index(time.group) if time.group in groups else 0)


def _rate_of(step: float) -> float:
    """Invert a step, which may have been a float32 once."""
    was_float32 = float(np.float32(step)) == step
    return simplest_rate(1 / step, float(np.finfo(np.float32).eps) if was_float32 else 0.0)
