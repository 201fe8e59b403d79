"""Look things up among a generic file's variables, such as a signal's channel names and places.

A name is looked for in the signal's own group first, and then in each group above that.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.channels import is_camera, pixel_names
from intershot.pipelines.core.diagnostic import MAX_CHANNELS
from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.readers.attributes import as_numbers, as_text
from intershot.pipelines.readers.containers.variable import Variable
from intershot.pipelines.readers.names import MAX_LISTED, squashed

# Where channel names may be, besides in `channel` and the channel dimension's coordinate.
_CHANNEL_VARIABLES = ("channels", "channel_names", "channel_name", "names", "labels", "ch")
_NAMES_REMEDY = 'Set source.channel_names to a list of names, or to "numbered".'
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
# A larger number is no place, but a mark for a missing value, such as IMAS's -9e40.
_MAX_PLACE = 1e6
_UNKNOWN = np.array(np.nan)


class Stated(NamedTuple):
    """An attribute, or a small variable."""

    name: str
    value: Any
    units: str
    distance: int = 0
    """0 for the variable's own attribute, 1 if it is in the variable's group, and so on."""
    key: str = ""
    """The name under which it was looked for."""


@dataclass(frozen=True)
class Contents:
    """All variables of one file, by name."""

    path: Path | str
    variables: dict[str, Variable]

    def get(self, name: str) -> Variable | None:
        """Look up a name as the user typed it. A dot may stand for a slash, as in `ece.Te`."""
        return self.variables.get(name.strip("/")) or self.variables.get(name.replace(".", "/"))

    def members(self, group: str) -> list[Variable]:
        return [it for called in self._index.get(group, {}).values() for it in called]

    def absence(self, name: str, setting: str) -> InputError:
        """Make the error for a name that the file lacks."""
        return InputError(
            f"{self.path} has no variable '{name}', which {setting} names. It holds: "
            f"{listed(self.variables.values()) or 'nothing'}.{suggest(name, list(self.variables))}"
        )

    def nearest(self, signal: Variable, names: Iterable[str | None]) -> Variable | None:
        """Find the first of these names, in any letter case, in the nearest group that has one."""
        wanted = [name for name in names if name]
        for group in groups_around(signal):
            for name in wanted:
                called = [it for it in self._called(group, name) if it.name != signal.name]
                if called:
                    return next((it for it in called if it.base_name == name), called[-1])
        return None

    def nearest_value(
        self, variable: Variable, names: Sequence[str], n_channels: int = 1
    ) -> Stated | None:
        """Find the nearest attribute or variable with one of these names, however it is spelt.

        The variable's own attributes come first. Then come the members and attributes of each
        group around it. A member must have one value, or one for each channel.
        """
        if not (self._small or variable.attributes or any(variable.inherited)):
            return None
        groups = zip_longest(groups_around(variable), variable.inherited)
        for distance, (group, attributes) in enumerate([(None, variable.attributes), *groups]):
            keys = {squashed(key): key for key in attributes or ()}
            members = self._small.get(group, {})
            for name in names if keys or members else ():
                for member in members.get(squashed(name), ()):
                    if member.size in (1, n_channels):
                        return Stated(member.name, member.read(), member.units, distance, name)
                if key := keys.get(squashed(name)):
                    return Stated(key, attributes[key], "", distance, name)
        return None

    def units_beside(self, variable: Variable, *names: str) -> str:
        """Return the units of a name from a value such as `time_units` near `variable`, or ""."""
        keys = [name + ending for name in names for ending in ("_units", "_unit")]
        stated = self.nearest_value(variable, keys)
        return as_text(stated.value).casefold() if stated else ""

    def imas_member(self, signal: Variable, name: str) -> Variable | None:
        """Find a field of the signal's own structure, in the flat names of IMAS's HDF5 files."""
        structure, separator, _ = signal.name.rpartition("[]&")
        return self.variables.get(structure + separator + name) if separator else None

    def _called(self, group: str | None, name: str) -> list[Variable]:
        return self._index.get(group, {}).get(name.casefold(), [])

    @cached_property
    def _small(self) -> dict[str | None, dict[str, list[Variable]]]:
        """Those that may state a value, by their group and then by their squashed name."""
        index: dict[str | None, dict[str, list[Variable]]] = {}
        for variable in self.variables.values():
            if variable.size <= MAX_CHANNELS and _is_number_or_text(variable):
                members = index.setdefault(variable.group, {})
                members.setdefault(squashed(variable.base_name), []).append(variable)
        return index

    @cached_property
    def _index(self) -> dict[str | None, dict[str, list[Variable]]]:
        """The variables by their group, and then by their name in lower case."""
        index: dict[str | None, dict[str, list[Variable]]] = {}
        for variable in self.variables.values():
            members = index.setdefault(variable.group, {})
            members.setdefault(variable.base_name.casefold(), []).append(variable)
        return index


def groups_around(variable: Variable) -> list[str]:
    """List the variable's group, and then each group above that."""
    groups = [variable.group]
    while groups[-1]:
        groups.append(groups[-1].rpartition("/")[0])
    return groups


def channel_names(
    contents: Contents, signal: Variable, axes: Sequence[int], given: tuple[str, ...] | None
) -> tuple[tuple[str, ...], str]:
    """Return the names that the user gave, else those in the file, else numbers, and their origin.

    `axes` are the signal's axes other than time. A camera's names must tell its grid.
    """
    grid = [signal.shape[axis] for axis in axes]
    n_channels = math.prod(grid)
    numbers = tuple(map(str, range(n_channels))), "numbered"
    if given is not None:
        if [name.casefold() for name in given] == ["numbered"]:
            return numbers
        names, source, origin = given, "source.channel_names", "source.channel_names"
    elif len(grid) == 2:
        variable = _find_names(contents, signal, None, n_channels)
        if variable and variable.size == n_channels and is_camera(names := _read_names(variable)):
            return names, f"from {variable.name}"
        return pixel_names(*grid), "by row and column"
    elif variable := _find_names(contents, signal, axes[0] if axes else None, n_channels):
        source, origin = variable.name, f"'{variable.name}' in {contents.path}"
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
    return names, f"from {source}"


def listed_places(
    contents: Contents, signal: Variable, names: Sequence[str]
) -> dict[str, Float64] | None:
    """Read places that are listed for channels in separate variables, if a list names them all."""
    listing = contents.nearest(signal, ["channel", *_CHANNEL_VARIABLES])
    if listing is None or not _is_number_or_text(listing) or count_names(listing) < len(names):
        return None
    if listing.size > MAX_CHANNELS or not set(names) <= set(known := _read_names(listing)):
        return None
    found, notes = places(contents, signal, [len(known)])
    rows = [known.index(name) for name in names]
    return None if notes else {key: values[rows] for key, values in found.items()}


def own_label(contents: Contents, signal: Variable) -> str:
    """Return the name that a single channel's own group or struct gives it, or ""."""
    stated = contents.nearest_value(signal, ("name", "channel", "label", "channel_name"))
    return _as_name(np.ravel(stated.value)[0]) if stated else ""


def count_names(variable: Variable) -> int:
    return variable.shape[0] if _is_rows_of_characters(variable) else variable.size


def places(
    contents: Contents, signal: Variable, grid: Sequence[int], axes: Sequence[str | None] = ()
) -> tuple[dict[str, Float64], list[str]]:
    """Read R and z in m, and phi and theta in rad, and return them with notes for the user.

    `grid` is the signal's shape without its time axis, and `axes` has the names of those
    dimensions. A value that is unknown is NaN.
    """
    found, notes = {}, []
    for name in ("R", "z", "phi", "theta"):
        found[name] = np.full(math.prod(grid), np.nan)
        if stated := _find_place(contents, signal, name, math.prod(grid)):
            convert = _as_lengths if name in ("R", "z") else _as_angles
            stated = _along_dimensions(stated, contents.variables.get(stated.name), grid, axes)
            values, note = convert(stated, _for_each_channel(stated, name, grid))
            found[name][:] = np.where(np.abs(values) < _MAX_PLACE, values, np.nan)
            notes += [note] if note else []
    return found, notes


def _find_place(contents: Contents, signal: Variable, name: str, n_channels: int) -> Stated | None:
    names = [name] if name in ("R", "z") else [name, f"{name}_deg"]
    variable = contents.imas_member(signal, f"position&{name.casefold()}")
    if n_channels == 1 and not variable:
        stated = contents.nearest_value(signal, [name.casefold() for name in names])
        if stated and not stated.units:
            return stated._replace(units=contents.units_beside(signal, name))
    if (variable := variable or contents.nearest(signal, names)) is None:
        return None
    is_usable = variable.size <= n_channels and variable.dtype.kind in "iuf"
    return Stated(variable.name, variable.read() if is_usable else None, variable.units)


def _along_dimensions(
    stated: Stated, variable: Variable | None, grid: Sequence[int], axes: Sequence[str | None]
) -> Stated:
    """Give each of a camera's pixels its value, if the dimensions' names say how they lie."""
    own = variable.dimensions if variable and stated.value is not None else ()
    if len(set(axes) - {None}) != 2 or not own or not set(own) <= set(axes):
        return stated
    values = np.transpose(stated.value, np.argsort([axes.index(name) for name in own]))
    shape = [length if name in own else 1 for name, length in zip(axes, grid, strict=True)]
    if values.size != math.prod(shape):
        return stated
    return stated._replace(value=np.broadcast_to(values.reshape(shape), grid))


def _for_each_channel(stated: Stated, name: str, grid: Sequence[int]) -> Float64 | None:
    """Spread the values over the channels. A camera may have an R a column, and a z a row."""
    is_array = isinstance(stated.value, np.ndarray) and stated.value.dtype.kind in "iuf"
    values = np.array(stated.value if is_array else as_numbers(stated.value), np.float64).squeeze()
    n_channels = math.prod(grid)
    if values.size == n_channels and (
        len(grid) < 2 or values.shape in (tuple(grid), (n_channels,))
    ):
        return values.ravel()
    if values.size == 1 and name in ("phi", "theta"):
        return np.full(n_channels, values)
    if len(grid) == 2 and values.ndim == 1 and values.size in grid:
        is_by_row = values.size == grid[0] and (name == "z" or values.size != grid[1])
        return np.broadcast_to(values[:, np.newaxis] if is_by_row else values, grid).ravel()
    return None


def _as_lengths(stated: Stated, values: Float64 | None) -> tuple[Float64, str]:
    per_metre = UNITS_PER_METRE.get(stated.units.casefold())
    if values is None or not per_metre:
        return _UNKNOWN, f"'{stated.name}' is not stored: it is not one length for each channel."
    if not stated.units and _is_large(values, MAX_PLAUSIBLE_M):
        return values, f"'{stated.name}' has no units and is taken as metres, though it is large."
    return values / per_metre, ""


def _as_angles(stated: Stated, values: Float64 | None) -> tuple[Float64, str]:
    units = "deg" if stated.name.casefold().endswith("_deg") else stated.units.casefold()
    per_radian = UNITS_PER_RADIAN.get(units)
    if values is None or not per_radian:
        return _UNKNOWN, f"'{stated.name}' is not stored: it is not one angle for each channel."
    if units in ("", "1") and _is_large(values, MAX_PLAUSIBLE_RAD):
        return values, (
            f"'{stated.name}' has no units and is taken as rad, though it is large. If it is in "
            f"degrees, call it {stated.name.rpartition('/')[2]}_deg, or the mode numbers will be "
            "wrong."
        )
    return values / per_radian, ""


def _is_large(values: Float64, most: float) -> bool:
    return bool(((np.abs(values) > most) & (np.abs(values) < _MAX_PLACE)).any())


def _find_names(
    contents: Contents, signal: Variable, channel_axis: int | None, n_channels: int
) -> Variable | None:
    """Find the variable with the channels' names.

    `channel` is returned even if its length is wrong, so that the user hears of that, unless the
    signal is a single channel. Any other variable must have the right length.
    """
    usual = contents.imas_member(signal, "name") or contents.nearest(signal, ["channel"])
    if usual and (count_names(usual) == n_channels or n_channels > 1):
        return usual
    dimension = None
    if signal.dimensions and channel_axis is not None:
        dimension = signal.dimensions[channel_axis]
    in_table = () if signal.column is None else ("name", "label")
    for name in (dimension, *_CHANNEL_VARIABLES, *in_table):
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


def _is_number_or_text(variable: Variable) -> bool:
    # h5py marks its strings of any length, which tells them from pickled objects.
    return variable.stored_dtype.kind in "iufSUT" or bool(variable.stored_dtype.metadata)


def listed(variables: Iterable[Variable]) -> str:
    """Name some variables for a message, each with its shape."""
    shown = [f"{variable.name} {variable.shape}" for variable in variables]
    more = " and more" if len(shown) > MAX_LISTED else ""
    return ", ".join(shown[:MAX_LISTED]) + more
