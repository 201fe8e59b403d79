"""Find the roles of a generic file's variables: the signal, its time, and its channels.

A name is looked for in the signal's own group first, and then in each group above that.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.variable import Variable

# Names that suggest a time, in lower case.
_TIME_NAME = re.compile(r"(t|tt|times?|time_?(base|axis|stamps?)|t_?vec)(_(s|ms|us|ns))?")
# Where channel names may be, besides in `channel` and the channel dimension's coordinate.
_CHANNEL_VARIABLES = ("channels", "channel_names", "channel_name", "names", "labels", "ch")
_NAMES_REMEDY = 'Set source.channel_names to a list of names, or to "numbered".'
# The most variables or names that a message lists.
MAX_LISTED = 8
UNITS_PER_METRE: dict[str, float] = {
    **dict.fromkeys(("", "m", "meter", "meters", "metre", "metres"), 1),
    "cm": 100,
    "mm": 1000,
}
# A larger position without units is probably not in metres.
MAX_PLAUSIBLE_M = 25
UNITS_PER_RADIAN = {
    **dict.fromkeys(("", "1", "rad", "radian", "radians"), 1.0),
    **dict.fromkeys(("deg", "degree", "degrees", "°"), 180 / np.pi),
}
# A larger angle without units is probably in degrees.
MAX_PLAUSIBLE_RAD = 4 * np.pi
# A larger one is no angle, but a mark for a missing value, such as IMAS's -9e40.
_MAX_ANGLE = 1e6


class Scalar(NamedTuple):
    """An attribute, or a variable with a single value."""

    name: str
    value: Any
    units: str


@dataclass(frozen=True)
class Contents:
    """All variables of one file, by name."""

    path: Path | str
    variables: dict[str, Variable]

    def signal(self, chosen: str | None, chosen_time: str | None) -> Variable:
        """Return the variable that the user chose, else `signal`, else the only candidate."""
        if chosen is not None:
            return self.named(chosen, "source.variable")
        if "signal" in self.variables:
            return self.variables["signal"]
        candidates = self._signal_candidates(chosen_time)
        if len(candidates) == 1:
            return candidates[0]
        if not candidates:
            raise InputError(
                f"{self.path} has no variable 'signal', nor any other array of samples. It holds: "
                f"{_listed(self.variables.values()) or 'nothing'}."
            )
        raise InputError(
            f"{self.path} has no variable 'signal', and several that could be it. Set "
            f"source.variable to one of them: {_listed(candidates)}."
        )

    def named(self, name: str, setting: str) -> Variable:
        """Return the variable that a setting names. A dot may stand for a slash, as in `ece.Te`."""
        for form in (name.strip("/"), name.replace(".", "/")):
            if form in self.variables:
                return self.variables[form]
        raise InputError(
            f"{self.path} has no variable '{name}', which {setting} names. It holds: "
            f"{_listed(self.variables.values())}.{suggest(name, list(self.variables))}"
        )

    def nearest(self, signal: Variable, names: Iterable[str | None]) -> Variable | None:
        """Find the first of these names, in any letter case, in the nearest group that has one."""
        wanted = [name for name in names if name]
        for members in self._groups_around(signal):
            exact = {member.base_name: member for member in members}
            folded = {name.casefold(): member for name, member in exact.items()}
            for name in wanted:
                if found := exact.get(name) or folded.get(name.casefold()):
                    return found
        return None

    def nearest_scalar(self, variable: Variable, names: Sequence[str]) -> Scalar | None:
        """Find the nearest attribute or single value with one of these lower-case names.

        The variable's own attributes come first. Then come the members and attributes of each
        group around it.
        """
        groups = zip_longest(self._groups_around(variable), variable.inherited)
        for members, attributes in [(None, variable.attributes), *groups]:
            scalars = [member for member in members or () if _is_scalar(member)]
            for name in names:
                for scalar in scalars:
                    if scalar.base_name.casefold() == name:
                        return Scalar(scalar.name, scalar.read(), scalar.units)
                for key, value in (attributes or {}).items():
                    if key.casefold() == name:
                        return Scalar(key, value, "")
        return None

    def times_by_name(self, signal: Variable) -> list[Variable]:
        """List the variables whose names suggest that they are the signal's time.

        `time`, or the coordinate of a dimension with such a name, is taken whatever its shape.
        Any other must be as long as one of the signal's axes.
        """
        dimensions = [name for name in signal.dimensions if name and _is_time_name(name)]
        if (time := self.nearest(signal, [*dimensions, "time"])) and time.size > 1:
            return [time]
        for members in self._groups_around(signal):
            fitting = [member for member in members if member.size in signal.shape]
            if times := [member for member in fitting if _looks_like_time(member)]:
                return times
        return []

    def times_by_dimension(self, signal: Variable) -> list[Variable]:
        """List the signal's own coordinates that are as long as its longer axis."""
        return [
            member
            for member in self._as_long_as(signal)
            if member.base_name in signal.dimensions and member.could_be_time
        ]

    def times_by_shape(self, signal: Variable) -> list[Variable]:
        """List all vectors that are as long as the signal's longer axis."""
        return [member for member in self._as_long_as(signal) if member.could_be_time]

    def _signal_candidates(self, chosen_time: str | None) -> list[Variable]:
        variables = self.variables.values()
        if chosen_time:
            times = [self.named(chosen_time, "source.time_variable")]
        else:
            times = [variable for variable in variables if _looks_like_time(variable)]
        arrays = [array for array in variables if array.could_be_signal and array not in times]
        lengths = {time.size for time in times}
        fitting = [array for array in arrays if lengths & set(array.shape)] or arrays
        called_signal = [array for array in fitting if array.base_name.casefold() == "signal"]
        matrices = [array for array in fitting if not array.is_vector]
        return called_signal or matrices or fitting

    def _as_long_as(self, signal: Variable) -> list[Variable]:
        return [
            member
            for members in self._groups_around(signal)
            for member in members
            if member.size == max(signal.shape)
        ]

    def _groups_around(self, variable: Variable) -> list[list[Variable]]:
        """List the other variables in its group, then those in each group above that."""
        groups = [variable.group]
        while groups[-1]:
            groups.append(groups[-1].rpartition("/")[0])
        others = [other for other in self.variables.values() if other.name != variable.name]
        return [[other for other in others if other.group == group] for group in groups]


def channel_names(
    contents: Contents, signal: Variable, channel_axis: int | None, given: tuple[str, ...] | None
) -> tuple[str, ...]:
    """Return the names that the user gave, else those in the file, else numbers from 0.

    `channel_axis` is None for a signal of one channel.
    """
    n_channels = 1 if channel_axis is None else signal.shape[channel_axis]
    numbers = tuple(map(str, range(n_channels)))
    if given is not None:
        if [name.casefold() for name in given] == ["numbered"]:
            return numbers
        names, origin = given, "source.channel_names"
    elif variable := _find_names(contents, signal, channel_axis, n_channels):
        origin = f"'{variable.name}' in {contents.path}"
        if count_names(variable) != n_channels:
            raise InputError(
                f"{origin} has shape {variable.shape}, but there are {n_channels} channels. "
                + _NAMES_REMEDY
            )
        names = _read_names(variable)
    else:
        return numbers
    if len(names) != n_channels:
        raise InputError(f"{origin} has {len(names)} names, but there are {n_channels} channels.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{origin} has duplicate channel names: {repeated[:MAX_LISTED]}. {_NAMES_REMEDY}"
        )
    return names


def count_names(variable: Variable) -> int:
    return variable.shape[0] if _is_rows_of_characters(variable) else variable.size


def positions(
    contents: Contents, signal: Variable, n_channels: int
) -> tuple[Float64 | None, tuple[str, ...]]:
    """Read the variables R and z, and return them with notes for the user.

    They are (2, channel) in metres, with NaN for one that is unknown, or None if both are.
    """
    found, notes = np.full((2, n_channels), np.nan), []
    for row, name in zip(found, ("R", "z"), strict=True):
        if (variable := contents.nearest(signal, [name])) is None:
            continue
        per_metre = UNITS_PER_METRE.get(variable.units.casefold())
        if per_metre and variable.size == n_channels and variable.dtype.kind in "iuf":
            row[:] = np.ravel(variable.read()).astype(np.float64) / per_metre
            if not variable.units and (np.abs(row) > MAX_PLAUSIBLE_M).any():
                notes.append(
                    f"'{variable.name}' has no units and is taken as metres, though it is large."
                )
        else:
            notes.append(f"'{variable.name}' is not stored: it is not one length for each channel.")
    return (None if np.isnan(found).all() else found), tuple(notes)


def angles(
    contents: Contents, signal: Variable, n_channels: int, name: str
) -> tuple[Float64 | None, tuple[str, ...]]:
    """Read the angle `name` or `name`_deg, and return it in rad with notes for the user.

    A single value holds for all channels. The result is None if no channel's angle is known.
    """
    if (variable := contents.nearest(signal, [name, f"{name}_deg"])) is None:
        return None, ()
    units = "deg" if variable.base_name.casefold().endswith("_deg") else variable.units.casefold()
    per_radian = UNITS_PER_RADIAN.get(units)
    if not per_radian or variable.size not in (1, n_channels) or variable.dtype.kind not in "iuf":
        return None, (f"'{variable.name}' is not stored: it is not one angle for each channel.",)
    values = np.resize(variable.read(), n_channels).astype(np.float64) / per_radian
    values[~(np.abs(values) < _MAX_ANGLE)] = np.nan
    if np.isnan(values).all():
        return None, ()
    if units in ("", "1") and (np.abs(values) > MAX_PLAUSIBLE_RAD).any():
        return values, (
            f"'{variable.name}' has no units and is taken as rad, though it is large. If it is in "
            f"degrees, call it {name}_deg, or the mode numbers will be wrong.",
        )
    return values, ()


def _find_names(
    contents: Contents, signal: Variable, channel_axis: int | None, n_channels: int
) -> Variable | None:
    """Find the variable with the channels' names.

    `channel` is returned even if its length is wrong, so that the user hears of that, unless the
    signal is a single channel. Any other variable must have the right length.
    """
    usual = contents.nearest(signal, ["channel"])
    if usual and (count_names(usual) == n_channels or n_channels > 1):
        return usual
    dimension = None
    if signal.dimensions and channel_axis is not None:
        dimension = signal.dimensions[channel_axis]
    for name in (dimension, *_CHANNEL_VARIABLES):
        variable = contents.nearest(signal, [name])
        if variable and count_names(variable) == n_channels:
            return variable
    return None


def _read_names(variable: Variable) -> tuple[str, ...]:
    try:
        values = variable.read()
    except InputError as error:
        raise InputError(f"{error} {_NAMES_REMEDY}") from None
    items = map(b"".join, values) if _is_rows_of_characters(variable) else np.ravel(values)
    return tuple(map(_as_name, items))


def _as_name(item: Any) -> str:
    # MATLAB's numbers are floats, but channel 3 should not be called "3.0".
    is_whole = isinstance(item, np.floating) and item.is_integer()
    return str(int(item)) if is_whole else as_text(item)


def _is_rows_of_characters(variable: Variable) -> bool:
    """Recognise the form in which classic NetCDF keeps a list of strings."""
    return len(variable.shape) == 2 and variable.stored_dtype == "S1"


def _is_scalar(variable: Variable) -> bool:
    return variable.size == 1 and variable.dtype.kind in "iufSU"


def _is_time_name(name: str) -> bool:
    return _TIME_NAME.fullmatch(str(name).casefold()) is not None


def _looks_like_time(variable: Variable) -> bool:
    return (variable.is_datetime or _is_time_name(variable.base_name)) and variable.could_be_time


def _listed(variables: Iterable[Variable]) -> str:
    shown = [f"{variable.name} {variable.shape}" for variable in variables]
    more = " and more" if len(shown) > MAX_LISTED else ""
    return ", ".join(shown[:MAX_LISTED]) + more
