"""Tell which variables of a generic file are times, and which of them is a given signal's."""

import math
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.variable import START_NAMES, STEP_NAMES, Variable
from intershot.pipelines.readers.contents import Contents, groups_around
from intershot.pipelines.readers.time_units import UNITS_PER_SECOND, split_unit, stated_units

# Names that mean a time, in lower case. Others, such as `t_e` or `time_fast`, only suggest one.
_USUAL_NAME = re.compile(r"t|tt|times?|time_?(base|axis|stamps?)|t_?vec")
# What MDSplus and xarray call an axis, as in `dim`, `dim_0` or `b_dim0`.
_AXIS_NAME = re.compile(r"(?:(.+)_)?dim(?:s|_?of)?(?:_?\d+)?(?:_(.+))?")
_GLUED_NAME = re.compile(r"t(?:ime)?(.+)|(.+?)t(?:ime)?")
_MIN_AXIS_LENGTH = 64
_TIME_WORDS = {"t", "time", "times", "timebase"}
_UNIT_WORDS = {"s", "ms", "us", "ns"}
_N_PROBES = 9


def is_time_name(name: str) -> bool:
    return _USUAL_NAME.fullmatch(split_unit(name)[0]) is not None


def has_usual_name(time: Variable) -> bool:
    return time.is_datetime or is_time_name(time.base_name)


def has_time_units(time: Variable) -> bool:
    units = stated_units(time)
    return units != "" and units in UNITS_PER_SECOND


def is_change_of_units(ratio: float) -> bool:
    return bool(np.isclose(ratio, 1000.0 ** np.arange(-3, 4), 0.01, 0).any())


def fits(time: Variable, signal: Variable) -> bool:
    """Tell whether there is a time for each sample, or for each sample of each channel."""
    return time.size in signal.shape if time.is_vector else time.squeezed().shape == signal.shape


def is_foreign(time: Variable, signal: Variable) -> bool:
    """Tell whether the dimensions' names show that the time runs along none of the signal's."""
    along = set(time.squeezed().dimensions) - {None}
    axes = zip(signal.dimensions, signal.shape, strict=False)
    is_unnamed = not signal.dimensions or (None, time.size) in axes
    return not is_unnamed and not along <= set(signal.dimensions)


class TimeVariables:
    """The variables of one file that are or may be times."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._own: dict[str, list[Variable]] = {}
        self._rising: dict[tuple[str, int, bool], list[Variable]] = {}
        self._probes: dict[str, Float64] = {}

    @cached_property
    def named(self) -> dict[str, Variable]:
        """Those whose names say that they are times, and whose values do not deny it."""
        variables = self._contents.variables
        return {name: variable for name, variable in variables.items() if self._is_time(variable)}

    def around(self, signal: Variable) -> Iterator[list[Variable]]:
        """Yield the times in the signal's group, and then those in each group above that."""
        for group in groups_around(signal):
            yield [time for time in self._by_group.get(group, []) if time.name != signal.name]

    def own(self, signal: Variable) -> list[Variable]:
        """List the times that the signal's dimensions, its attributes or its name point to."""
        if signal.name not in self._own:
            self._own[signal.name] = (
                self._by_dimension(signal) or self._linked(signal) or self._by_name(signal)
            )
        return self._own[signal.name]

    def _by_name(self, signal: Variable) -> list[Variable]:
        near = {
            time.name: time
            for group in groups_around(signal)
            for word in sorted(_words(signal.name))
            for time in self._by_word.get((group, word), [])
        }
        fitting = [it for it in near.values() if fits(it, signal) and not is_foreign(it, signal)]
        return self._namesakes(signal, fitting)

    def _by_dimension(self, signal: Variable) -> list[Variable]:
        if not any(signal.dimensions):
            return []
        coordinates = self.coordinates(signal)
        longest = [it for it in coordinates if it.size == max(signal.shape) and not self.counts(it)]
        near = [time for times in self.around(signal) for time in times]
        alongside = [
            time
            for time in near
            if not set(time.dimensions).isdisjoint(filter(None, signal.dimensions))
            if fits(time, signal) and set(time.squeezed().dimensions) <= set(signal.dimensions)
            if not self.counts(time) and (has_usual_name(time) or time.size >= max(signal.shape))
        ]
        usual = [time for time in coordinates if has_usual_name(time)]
        if all(map(self.counts, usual)) and any(map(has_time_units, alongside)):
            usual = []
        return (
            usual
            or [time for time in alongside if time.base_name.casefold() == "time"][:1]
            or [time for time in longest if time.name in self.named or has_time_units(time)]
            or [time for time in alongside if has_usual_name(time)]
            or [time for time in alongside if self.is_ramp(time)]
        )

    def coordinates(self, signal: Variable) -> list[Variable]:
        """List the variables that label the signal's axes."""
        found = []
        for axis, dimension in enumerate(signal.dimensions):
            linked = signal.coordinates[axis] if signal.coordinates else None
            if linked:
                variable = self._contents.variables.get(linked)
            else:
                variable = self._contents.nearest(signal, [dimension])
            if variable and variable.size == signal.shape[axis] and variable.could_be_time:
                found += [] if variable.name == signal.name else [variable]
        return found

    def unnamed(self, signal: Variable, *, may_load: bool) -> list[Variable]:
        """List the other vectors that are as long as the signal, and steadily rise or fall.

        Those that can only be loaded whole are looked at only if one `may_load` them.
        """
        return [
            variable
            for group in groups_around(signal)
            for variable in self._monotonic(group, max(signal.shape), may_load)
            if variable.name != signal.name and not is_foreign(variable, signal)
        ]

    def _monotonic(self, group: str, size: int, may_load: bool) -> list[Variable]:
        if (key := (group, size, may_load)) not in self._rising:
            self._rising[key] = [
                variable
                for variable in self._contents.members(group)
                if variable.size == size and (may_load or variable.load_dtype is None)
                if variable.could_be_time
                # A few neighbours rule out most channels with one read.
                if _is_sorted(variable.squeezed().read(slice(0, _N_PROBES)))
                if self.is_monotonic(variable)
                # Whole numbers without units count samples, and tell no time.
                if variable.dtype.kind not in "iu" or variable.units
            ]
        return self._rising[key]

    def is_anothers(self, time: Variable, signal: Variable) -> bool:
        """Tell whether some other signal has this time by its dimension or by its name."""
        along = set(time.dimensions) - {None}
        return any(
            along & set(other.dimensions) or self._namesakes(other, [time])
            for other in self._contents.variables.values()
            if time.size in other.shape and other.name not in self.named
            if other.name not in (signal.name, time.name)
        )

    def counts(self, time: Variable) -> bool:
        """Tell whether a variable only numbers the samples."""
        if stated_units(time) or not time.is_vector:
            return False
        return time.dtype.kind in "iu" or self.extent(time) == time.size - 1

    def extent(self, time: Variable) -> float:
        """Return a vector's last value less its first, in its own units."""
        probes = self._probe(time)
        return float(probes[-1] - probes[0]) if len(probes) else 0.0

    def is_monotonic(self, time: Variable) -> bool:
        steps = np.diff(self._probe(time))
        return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))

    def is_ramp(self, time: Variable) -> bool:
        """Tell whether a vector rises evenly, as far as a few of its values show."""
        steps = np.diff(self._probe(time))
        return self.extent(time) > 0 and bool(np.allclose(steps, np.median(steps), 0.05, 0))

    def is_clock(self, variable: Variable) -> bool:
        """Tell whether its values alone suggest a time: many, evenly rising, and not a count."""
        is_long = variable.size >= _MIN_AXIS_LENGTH and variable.could_be_time
        return is_long and not self.counts(variable) and self.is_ramp(variable)

    def has_step(self, time: Variable, rate: float) -> bool:
        """Tell whether a vector rises at this sample rate, if it is in s, ms, us or ns."""
        steps = np.diff(self._probe(time))
        if not (time.is_vector and len(steps)):
            return False
        # The median allows for a gap.
        return is_change_of_units(np.median(steps) * rate * len(steps) / (time.size - 1))

    def are_alike(self, one: Variable, other: Variable) -> bool:
        """Tell whether two times are the same, as far as a few of their values show."""
        ours, theirs = self._probe(one), self._probe(other)
        limit = 0.01 * abs(self.extent(one)) / one.size
        return ours.shape == theirs.shape and bool(np.allclose(ours, theirs, 0, limit))

    def shifted_from(self, time: Variable) -> list[Variable]:
        """List the times beside this one that have its length and its step, but start elsewhere."""
        return [
            other
            for other in self._by_group.get(time.group, [])
            if other.name != time.name and other.is_vector and other.size == time.size
            if not self.are_alike(other, time)
            if math.isclose(self.extent(other), self.extent(time), rel_tol=1e-3)
        ]

    def _may_be_axis(self, variable: Variable) -> bool:
        """Recognise the names that are a time's only if the values rise evenly."""
        name = variable.base_name.casefold()
        if name == "x":  # beside a time, that is a position
            return not any(map(has_usual_name, self._contents.members(variable.group)))
        if name.isdigit():  # an element of a cell array
            name = variable.group.rpartition("/")[2].casefold()
        return bool(_AXIS_NAME.fullmatch(name) or self._glued_to(variable))

    def _glued_to(self, time: Variable) -> str:
        """Return the other variable's name in a name such as `ta` or `bt`, or ""."""
        match = _GLUED_NAME.fullmatch(time.base_name.casefold())
        name = (match[1] or match[2]) if match else ""
        return name if name in self._names else ""

    @cached_property
    def _names(self) -> set[str]:
        return {part for name in self._contents.variables for part in name.casefold().split("/")}

    def _telling_words(self, time: Variable) -> frozenset[str]:
        """Return the words in a time's name that may say whose it is."""
        if axis := _AXIS_NAME.fullmatch(time.base_name.casefold()):
            return _words(axis[1] or axis[2] or "")
        name = "" if has_usual_name(time) else self._glued_to(time)
        return _words(name or time.base_name) - _TIME_WORDS - _UNIT_WORDS

    def _is_time(self, variable: Variable) -> bool:
        name = variable.base_name.casefold()
        if variable.size < 2 or variable.stored_dtype.kind not in "iufMm":
            return False
        if name in (*START_NAMES, *STEP_NAMES) and not _words(name) & {"0"}:
            return False
        # The elements of a cell array of times are called `time/1`, `time/2` and so on.
        if name.isdigit() and is_time_name(variable.group.rpartition("/")[2]):
            return True
        if variable.is_datetime or name.endswith("&time") or name in ("time", "times"):
            return True
        if not (has_usual_name(variable) or "time" in name or _words(variable.base_name) & {"t"}):
            return self._may_be_axis(variable) and self.is_clock(variable)
        if not variable.is_vector:
            return len(variable.squeezed().shape) == 2 and self.is_ramp(variable)
        # `T` may be a temperature, and `t_e` may well rise throughout.
        is_likely = has_usual_name(variable) or "time" in name or name[1:].strip("_").isdigit()
        return variable.could_be_time and (
            self.is_monotonic(variable) if is_likely else self.is_ramp(variable)
        )

    @cached_property
    def _by_group(self) -> dict[str, list[Variable]]:
        groups: dict[str, list[Variable]] = {}
        for time in self.named.values():
            groups.setdefault(time.group, []).append(time)
        return groups

    @cached_property
    def _by_word(self) -> dict[tuple[str, str], list[Variable]]:
        """The times by their group and by one telling word of their names, a number if any."""
        index: dict[tuple[str, str], list[Variable]] = {}
        for time in self.named.values():
            if words := self._telling_words(time):
                word = max(words, key=lambda word: (word.isdigit(), word))
                index.setdefault((time.group, word), []).append(time)
        return index

    def _probe(self, time: Variable) -> Float64:
        """Read a few evenly spread values, of a matrix along its longer axis, and drop any NaN."""
        if time.name not in self._probes:
            vector = time.squeezed()
            if len(vector.shape) == 2:
                vector = vector.row(int(np.argmin(vector.shape)), 0)
            places = np.unique(np.linspace(0, vector.size - 1, _N_PROBES).round().astype(int))
            values = np.concatenate([vector.read(slice(at, at + 1)) for at in places])
            values = values.real.astype(np.float64)
            self._probes[time.name] = values[np.isfinite(values)]
        return self._probes[time.name]

    def _linked(self, signal: Variable) -> list[Variable]:
        """List the times that CF's or NeXus's attributes, or the file's layout, give the signal."""
        variables = self._contents.variables
        stated = self._contents.nearest_value(signal, ("coordinates", "axes"))
        text = " ".join(map(as_text, np.ravel(stated.value))) if stated else ""
        found = [
            variables.get(name.lstrip("/"))
            if "/" in name
            else self._contents.nearest(signal, [name])
            for name in re.findall(r"[^\s:,]+", text)
        ]
        if signal.name.endswith("&data"):
            mode = self._contents.nearest_value(signal, ["ids_properties&homogeneous_time"])
            if not (mode and mode.value == 1):
                found.append(variables.get(signal.name.removesuffix("data") + "time"))
        # MDSplus gives MATLAB a struct with `data`, and a cell `dim` with an element for each axis.
        found += self._contents.members(f"{signal.group}/dim".lstrip("/"))
        if signal.base_name.isdigit():
            parent = signal.group.rpartition("/")[0]
            found += [
                variables.get(f"{parent}/{cell}/{signal.base_name}".lstrip("/"))
                for cell in ("time", "t", "times")
            ]
        return [
            time
            for time in found
            if time and time.name != signal.name and fits(time, signal)
            if time.name in self.named or (has_time_units(time) and time.size == max(signal.shape))
        ]

    def _namesakes(self, signal: Variable, times: list[Variable]) -> list[Variable]:
        """List the times that are named after the signal: `time_b` for `b`, or `t2` for `ch2`."""
        words, best = _words(signal.name), 1
        found: list[Variable] = []
        for time in times:
            own = self._telling_words(time)
            if len(own) >= best and own <= words and time.size >= max(signal.shape):
                found = [*found, time] if len(own) == best else [time]
                best = len(own)
        return found


def _is_sorted(values: NDArray[Any]) -> bool:
    return not ((values[1:] > values[:-1]).any() and (values[1:] < values[:-1]).any())


@lru_cache(maxsize=2**16)
def _words(name: str) -> frozenset[str]:
    """Split a name at punctuation, at digits and in CamelCase."""
    return frozenset(map(str.casefold, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)))
