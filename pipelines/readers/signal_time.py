"""Find when a generic signal's samples were taken: from a time variable, or a rate and a start."""

import math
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
from intershot.pipelines.readers.contents import Contents, groups_around
from intershot.pipelines.readers.names import MAX_LISTED
from intershot.pipelines.readers.time_variables import (
    TimeVariables,
    fits,
    has_usual_name,
    is_foreign,
)
from intershot.pipelines.readers.timing import (
    UNITS_PER_SECOND,
    Timing,
    plain_unit,
    read_times,
    simplest_rate,
    stated_units,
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
    has_units: bool
    distance: int
    """As in `Stated`."""

    @property
    def is_step(self) -> bool:
        return self.name.rpartition("/")[2].casefold() in STEP_NAMES


class SignalTimes:
    """Finds the times of one file's signals, and reads a time that several share only once."""

    def __init__(self, contents: Contents, config: SourceConfig) -> None:
        self._contents, self._config = contents, config
        self.variables = TimeVariables(contents)
        self._timings: dict[str, tuple[Timing, int]] = {}

    def has_rate(self, signal: Variable, *, own_only: bool = False) -> bool:
        """Tell whether the file states a rate or a step for it, other than that of some time."""
        if (rate := self._stated_rate(signal)) is None or rate.distance == 0:
            return rate is not None
        times = (time for times in self.variables.around(signal) for time in times)
        return not own_only and not any(
            _is_change_of_units(self.variables.extent(time) * rate.values[0] / (time.size - 1))
            for time in times
        )

    def find(self, signal: Variable, *, may_be_short: bool = False) -> FoundTime:
        """Choose the signal's time. One channel of several `may_be_short` of their common time."""
        contents, config = self._contents, self._config
        if name := config.time_variable:
            # Each channel's group may have a time of this name.
            if time := contents.get(name) or contents.nearest(signal, [name]):
                return FoundTime(time.squeezed())
            raise contents.absence(name, "source.time_variable")
        if own := self.variables.own(signal):
            return self._in_seconds(signal, FoundTime(self._only(own)))
        stated = self._stated_rate(signal)
        # With a rate at hand, a variable of an unusual name is not taken for the time.
        may_guess = not config.sample_rate and (stated is None or stated.is_step)
        if may_guess and (axes := self._plain_coordinates(signal)):
            return FoundTime(self._only(axes))
        if shared := self._shared(signal, may_guess=may_guess):
            return self._in_seconds(signal, shared)
        if time := self._mismatched(signal, stated, may_be_short=may_be_short):
            return FoundTime(time.squeezed())
        if may_guess and (guesses := self.variables.unnamed(signal)):
            if stated is None:
                ramps = [time for time in guesses if self.variables.is_ramp(time)]
                return FoundTime(self._only(ramps or guesses))
            length = (max(signal.shape) - 1) / stated.values[0]
            for time in guesses:
                if math.isclose(self.variables.extent(time), length, rel_tol=1e-4):
                    return FoundTime(time.squeezed())
        if config.sample_rate or stated:
            return FoundTime(None)
        return self._from_another_dimension(signal)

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
        if not (is_slow and (variables.counts(near) or _is_change_of_units(extent / stated))):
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

    def _shared(self, signal: Variable, *, may_guess: bool) -> FoundTime | None:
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
            if not (found := exact[:1] or usual or (free if may_guess else [])):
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
        return not _is_change_of_units(variables.extent(time) / variables.extent(other))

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
        raise UnclearTimeError(
            f"{self._contents.path} has no 'time' variable and no sample rate{which}: name one "
            "with source.time_variable, or set source.sample_rate (Hz)."
        )

    def _units(self, time: Variable) -> str:
        stated = self._config.time_units or stated_units(time)
        return stated or self._contents.units_beside(time, time.base_name)

    def _read_vector(self, time: Variable) -> tuple[Timing, int]:
        valid = time if self._config.sample_rate else without_padding(time)
        if not valid.size:
            return Timing(math.nan, math.nan, time.name), 0
        return read_times(valid, self._contents.path, self._config, self._units(time)), valid.size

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
        groups = groups_around(signal)
        distance = 1 + (groups.index(time.group) if time.group in groups else 0)
        if stated is None or (stated.is_step and stated.distance >= distance):
            notes = () if units else self._notes_on_assuming_seconds(signal, time, timing)
            return replace(timing, notes=timing.notes + notes)
        if math.isclose(stated.values[0], rate, rel_tol=_RATE_TOLERANCE):
            return timing
        # A step without units that would give an unlikely rate is the time's, in ms or us.
        is_unlikely = stated.values[0] < _MIN_PLAUSIBLE_HZ <= rate and not stated.has_units
        if stated.is_step and is_unlikely and _is_change_of_units(rate / stated.values[0]):
            return timing
        conflict = (
            f"{timing.origin} gives {rate:g} Hz, and '{stated.name}' says {stated.values[0]:g} Hz"
        )
        if not units:
            raise InputError(
                f"In {self._contents.path}, {conflict}. Set source.time_units, or "
                "source.sample_rate (Hz)."
            )
        return replace(timing, notes=(*timing.notes, f"The first is used: {conflict}."))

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
        starts = self._quantity(signal, START_NAMES, _SECONDS_PER_UNIT, n_channels)
        if starts and len(starts.values) > 1:
            raise InputError(
                f"In {self._contents.path}, '{starts.name}' gives each channel its own start, but "
                f"'{time.name}' gives one time for all. To use only the latter, set source.t_start."
            )

    def _from_rate(self, signal: Variable, n_channels: int) -> list[Timing]:
        """Make the timing from a rate or a step, and a start. Each may differ between channels."""
        config, notes = self._config, []
        stated = self._stated_rate(signal, n_channels)
        is_step = stated is not None and stated.is_step
        if config.sample_rate or stated is None:
            stated = _Quantity("source.sample_rate", (config.sample_rate or 0.0,), True, 0)
        origin, rates = stated.name, stated.values
        if stated.is_step and not stated.has_units and rates[0] < _MIN_PLAUSIBLE_HZ:
            notes.append(
                f"The step '{origin}' is taken as seconds, which gives {rates[0]:g} Hz. If that is "
                f"wrong, set {_REMEDY}."
            )
        starts: tuple[float, ...] = (0.0,)
        start_origin = ""
        if start := self._quantity(
            signal, START_NAMES, _SECONDS_PER_UNIT, n_channels, is_step=is_step
        ):
            if all(map(math.isfinite, start.values)):
                starts, start_origin = start.values, start.name
            elif config.t_start is None:
                notes.append(
                    f"'{start.name}' is not a number in known units, so the record starts at 0 s. "
                    "For another start, set source.t_start."
                )
        pairs = np.transpose(np.broadcast_arrays(starts, rates)).tolist()
        return [
            Timing(t_start, rate, origin, tuple(notes), start_origin=start_origin)
            for t_start, rate in pairs
        ]

    def _stated_rate(self, signal: Variable, n_channels: int | None = None) -> _Quantity | None:
        """Return the nearest sample rate or step, as rates in Hz."""
        n_channels = n_channels or signal.size // max([1, *signal.shape])
        nearest = self._contents.nearest_value(signal, RATE_NAMES + STEP_NAMES, n_channels)
        if nearest is None:
            return None
        name = nearest.name.rpartition("/")[2].casefold()
        is_step = name in STEP_NAMES
        factors = _SECONDS_PER_UNIT if is_step else _HZ_PER_UNIT
        found = self._quantity(signal, (name,), factors, n_channels, is_step=is_step)
        if not (found and 0 < found.values[0] < math.inf):
            return None
        if not all(0 < value < math.inf for value in found.values):  # a list with unused entries
            found = found._replace(values=found.values[:1])
        return found._replace(values=tuple(map(_rate_of, found.values))) if is_step else found

    def _quantity(
        self,
        signal: Variable,
        names: tuple[str, ...],
        factors: dict[str, float],
        n_channels: int,
        *,
        is_step: bool = False,
    ) -> _Quantity | None:
        """Find the nearest value with one of these names. In unknown units, it is NaN.

        A step, and the start that goes with one (`is_step`), have the units of the file's times.
        """
        contents = self._contents
        if (stated := contents.nearest_value(signal, names, n_channels)) is None:
            return None
        name = stated.name.rpartition("/")[2].casefold()
        suffix = name.rpartition("_")[2]
        chosen = self._config.time_units if is_step else None
        units = chosen or stated.units or contents.units_beside(signal, name)
        if not units and suffix in factors:
            units = suffix
        if not units and name.startswith("x"):
            axis = contents.nearest_value(signal, ("xunits", "x_units", "x_unit"))
            units = as_text(axis.value) if axis else ""
        if not units and is_step:
            units = contents.units_beside(signal, "time")
        factor = factors.get(plain_unit(units), math.nan)
        values = [number * factor for number in as_numbers(stated.value)] or [math.nan]
        if len(values) != n_channels or np.allclose(values, values[0], 0, 0, equal_nan=True):
            values = values[:1]
        return _Quantity(stated.name, tuple(values), bool(units), stated.distance)


def _are_standard(signal: Variable, time: Variable) -> bool:
    """Tell whether they are called `signal` and `time`, which says that they belong together."""
    return (signal.base_name.casefold(), time.base_name.casefold()) == ("signal", "time")


def _is_change_of_units(ratio: float) -> bool:
    return bool(np.isclose(ratio, 1000.0 ** np.arange(-3, 4), _RATE_TOLERANCE, 0).any())


def _rate_of(step: float) -> float:
    """Invert a step, which may have been a float32 once."""
    was_float32 = float(np.float32(step)) == step
    return simplest_rate(1 / step, float(np.finfo(np.float32).eps) if was_float32 else 0.0)
