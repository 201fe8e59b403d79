"""Which of a file's variables is the signal, and which go with it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from intershot.pipelines.errors import InputError
from intershot.pipelines.generic.variable import Variable
from intershot.pipelines.setting_types import suggest

_TIME_NAME = re.compile(r"(t|tt|times?|time_?(base|axis|stamps?)|t_?vec)(_(s|ms|us|ns))?")
_MOST_LISTED = 8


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
