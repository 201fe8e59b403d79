"""The names and positions of a generic file's channels."""

from collections import Counter
from typing import Any

import numpy as np

from intershot.kernels.arrays import Float64
from intershot.pipelines.attributes import as_text
from intershot.pipelines.errors import InputError
from intershot.pipelines.generic.contents import Contents
from intershot.pipelines.generic.variable import Variable

_NAMES = ("channels", "channel_names", "channel_name", "names", "labels", "ch")
_NUMBERED = ("numbered",)
_REMEDY = 'Set source.channel_names to a list of names, or to "numbered".'
_LARGEST_M = 25
_UNITS_PER_METRE = {"": 1, "cm": 100, "mm": 1000} | dict.fromkeys(
    ("m", "meter", "meters", "metre", "metres"), 1
)


def count_names(variable: Variable) -> int:
    """Classic NetCDF keeps text as rows of characters."""
    return variable.shape[0] if _is_characters(variable) else variable.size


def channel_names(
    contents: Contents, signal: Variable, axis: int | None, given: tuple[str, ...] | None
) -> tuple[str, ...]:
    """`axis` is the channels', or None for a single one."""
    n_channels = 1 if axis is None else signal.shape[axis]
    names, origin = given, "source.channel_names"
    if given is None and (variable := _find_names(contents, signal, axis, n_channels)):
        origin = f"'{variable.name}' in {contents.path}"
        if count_names(variable) != n_channels:
            raise InputError(
                f"{origin} has shape {variable.shape}, but there are {n_channels} channels. "
                + _REMEDY
            )
        try:
            values = variable.read()
        except InputError as error:
            raise InputError(f"{error} {_REMEDY}") from None
        items = map(b"".join, values) if _is_characters(variable) else np.ravel(values)
        names = tuple(map(_as_name, items))
    if names is None or (given and tuple(map(str.casefold, given)) == _NUMBERED):
        return tuple(map(str, range(n_channels)))
    if len(names) != n_channels:
        raise InputError(f"{origin} has {len(names)} names, but there are {n_channels} channels.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{origin} has duplicate channel names: {repeated[:8]}. {_REMEDY}")
    return names


def positions(
    contents: Contents, signal: Variable, n_channels: int
) -> tuple[Float64 | None, tuple[str, ...]]:
    """(2, channel) in metres with NaN for an unknown coordinate, and what the user should know."""
    found, notes = np.full((2, n_channels), np.nan), []
    for row, name in zip(found, ("R", "z"), strict=True):
        if (variable := contents.beside(signal, [name])) is None:
            continue
        per_metre = _UNITS_PER_METRE.get(variable.units.casefold())
        if per_metre and variable.size == n_channels and variable.dtype.kind in "iuf":
            row[:] = np.ravel(variable.read()).astype(np.float64) / per_metre
            if not variable.units and (np.abs(row) > _LARGEST_M).any():
                notes.append(
                    f"'{variable.name}' has no units and is taken as metres, though it is large."
                )
        else:
            notes.append(f"'{variable.name}' is not stored: it is not one length for each channel.")
    return (None if np.isnan(found).all() else found), tuple(notes)


def _find_names(
    contents: Contents, signal: Variable, axis: int | None, n_channels: int
) -> Variable | None:
    own = signal.dimensions[axis] if signal.dimensions and axis is not None else None
    others = (contents.beside(signal, [name]) for name in (own, *_NAMES))
    fitting = (it for it in others if it and count_names(it) == n_channels)
    usual = contents.beside(signal, ["channel"])
    if usual and (count_names(usual) == n_channels or n_channels > 1):
        return usual
    return next(fitting, None)


def _is_characters(variable: Variable) -> bool:
    return len(variable.shape) == 2 and variable.dtype == "S1"


def _as_name(item: Any) -> str:
    """MATLAB's numbers are all floats."""
    is_whole = isinstance(item, np.floating) and item.is_integer()
    return str(int(item)) if is_whole else as_text(item)
