"""Which of a generic file's variables is the signal, and which name and place its channels."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.variable import Variable

_TIME_NAME = re.compile(r"(t|tt|times?|time_?(base|axis|stamps?)|t_?vec)(_(s|ms|us|ns))?")
_MOST_LISTED = 8
_NAMES = ("channels", "channel_names", "channel_name", "names", "labels", "ch")
_NUMBERED = ("numbered",)
_REMEDY = 'Set source.channel_names to a list of names, or to "numbered".'
_LARGEST_M = 25
_UNITS_PER_METRE = {"": 1, "cm": 100, "mm": 1000} | dict.fromkeys(
    ("m", "meter", "meters", "metre", "metres"), 1
)


@dataclass(frozen=True)
class Contents:
    path: Path
    variables: dict[str, Variable]

    def signal(self, chosen: str | None, time: str | None) -> Variable:
        """The one that is named, or called `signal`, or else the only candidate."""
        if chosen is not None:
            return self.named(chosen, "source.variable")
        if "signal" in self.variables:
            return self.variables["signal"]
        times = (
            [self.named(time, "source.time_variable")]
            if time
            else self._times(self.variables.values())
        )
        arrays = [it for it in self.variables.values() if it.is_series and it not in times]
        lengths = {it.size for it in times}
        candidates = [it for it in arrays if lengths & set(it.shape)] or arrays
        candidates = (
            [it for it in candidates if it.last_name.casefold() == "signal"]
            or [it for it in candidates if len(it.squeezed().shape) > 1]
            or candidates
        )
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
        """A struct's field may be written with a dot."""
        for form in (name.strip("/"), name.replace(".", "/")):
            if form in self.variables:
                return self.variables[form]
        raise InputError(
            f"{self.path} has no variable '{name}', which {setting} names. It holds: "
            f"{_listed(self.variables.values())}.{suggest(name, list(self.variables))}"
        )

    def beside(self, signal: Variable, names: Iterable[str | None]) -> Variable | None:
        """The first of these names, in any letter case, and from the nearest group."""
        wanted = [name for name in names if name]
        for members in self._groups(signal):
            exact = {it.last_name: it for it in members}
            folded = {name.casefold(): it for name, it in exact.items()}
            for name in wanted:
                if found := exact.get(name) or folded.get(name.casefold()):
                    return found
        return None

    def fact(self, variable: Variable, names: Sequence[str]) -> tuple[str, Any, str] | None:
        """The name, value and units of the nearest attribute or scalar of one of these names."""
        levels = zip_longest(self._groups(variable), variable.inherited, fillvalue=None)
        for members, attributes in [(None, variable.attributes), *levels]:
            scalars = [it for it in members or () if it.size == 1 and it.dtype.kind in "iufSU"]
            for name in names:
                for scalar in (it for it in scalars if it.last_name.casefold() == name):
                    return scalar.name, scalar.read(), scalar.units
                for key, value in (attributes or {}).items():
                    if key.casefold() == name:
                        return key, value, ""
        return None

    def times_by_name(self, signal: Variable) -> list[Variable]:
        """`time` itself, whatever its shape, or else those of a like name that fit the signal."""
        own = [name for name in signal.dimensions if _TIME_NAME.fullmatch(str(name).casefold())]
        if (time := self.beside(signal, [*own, "time"])) and time.size > 1:
            return [time]
        found = (self._times(self._fitting(signal, it)) for it in self._groups(signal))
        return next(filter(None, found), [])

    def times_by_shape(self, signal: Variable) -> list[Variable]:
        """Whatever is as long as the signal's longer axis. Its own coordinate goes first."""
        members = [it for group in self._groups(signal) for it in self._fitting(signal, group)]
        fitting = [it for it in members if it.size == max(signal.shape)]
        return [it for it in fitting if it.last_name in signal.dimensions] or fitting

    def _groups(self, signal: Variable) -> list[list[Variable]]:
        """The other members of its group, and of each that holds that."""
        folders = [signal.group]
        while folders[-1]:
            folders.append(folders[-1].rpartition("/")[0])
        others = [it for it in self.variables.values() if it.name != signal.name]
        return [[it for it in others if it.group == at] for at in folders]

    @staticmethod
    def _times(variables: Iterable[Variable]) -> list[Variable]:
        return [
            it
            for it in variables
            if it.is_vector
            and it.dtype.kind in "iufMm"
            and (it.dtype.kind in "Mm" or _TIME_NAME.fullmatch(it.last_name.casefold()))
        ]

    @staticmethod
    def _fitting(signal: Variable, members: list[Variable]) -> list[Variable]:
        return [
            it
            for it in members
            if it.is_vector and it.size in signal.shape and it.dtype.kind in "iufMm"
        ]


def _listed(variables: Iterable[Variable]) -> str:
    shown = [f"{it.name} {it.shape}" for it in variables]
    return ", ".join(shown[:_MOST_LISTED]) + " and more" * (len(shown) > _MOST_LISTED)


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
