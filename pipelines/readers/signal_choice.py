"""Choose the variables of a generic file that hold its samples: one, or one for each channel."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.containers.variable import (
    DELAY_NAMES,
    GAIN_NAMES,
    PLACE_NAMES,
    RATE_NAMES,
    START_NAMES,
    STEP_NAMES,
    Variable,
)
from intershot.pipelines.readers.contents import Contents, listed
from intershot.pipelines.readers.names import natural_key
from intershot.pipelines.readers.per_channel import NoSamplesError
from intershot.pipelines.readers.signal_time import SignalTimes
from intershot.pipelines.readers.time_variables import has_time_units

# Beside a larger array, these describe its channels.
_DESCRIPTIONS = {*PLACE_NAMES, *RATE_NAMES, *START_NAMES, *STEP_NAMES, *GAIN_NAMES, *DELAY_NAMES}
_DESCRIPTIONS |= {"channel"}
_TIME_BOUNDS = ("bnds", "_bounds")
_COUNTERS = ("index", "sample", "sample_number", "sample_index")
# Beside a longer array, one of fewer values is no signal, unless a time is just as short.
_MIN_SAMPLES = 64


class SignalChoice:
    """Applies `source.variable` to one file, or else detects its signal."""

    def __init__(
        self, contents: Contents, times: SignalTimes, config: SourceConfig, *, keeps_order: bool
    ) -> None:
        self._contents, self._times, self._config = contents, times, config
        self._keeps_order = keeps_order

    def signals(self) -> list[Variable]:
        """Return the signal, or the signals whose channels are to be combined, in their order."""
        contents, config = self._contents, self._config
        if config.variable is None:
            if "signal" in contents.variables:
                return [contents.variables["signal"]]
            return self._detect(list(contents.variables.values()), is_chosen=False)
        if isinstance(config.variable, str) and (whole := contents.get(config.variable)):
            return [whole]
        found = (signal for name in config.variable_names for signal in self._expand(name))
        return list({signal.name: signal for signal in found}.values())

    def others(self, signals: Sequence[Variable]) -> list[Variable]:
        """List the long arrays that were not chosen, which the user may have meant."""
        chosen = {signal.name for signal in signals}
        return [
            array
            for array in self._contents.variables.values()
            if array.could_be_signal and max(array.shape) >= _MIN_SAMPLES
            if array.name not in chosen and array.base_name.casefold() not in _DESCRIPTIONS
        ]

    def ambiguity(self, candidates: Sequence[Variable], cause: str = "") -> InputError:
        """Make the error that lists the candidates."""
        several = ", or to a list or a pattern such as 'ch*' for several channels"
        is_listable = sum(candidate.is_vector for candidate in candidates) > 1
        return InputError(
            f"{self._contents.path} has no variable 'signal', and several that could be it{cause}. "
            f"Set source.variable to one of them{several if is_listable else ''}: "
            f"{listed(candidates)}."
        )

    def _expand(self, name: str) -> list[Variable]:
        """Find what one entry of `source.variable` means: a variable, a group or a pattern."""
        contents = self._contents
        if variable := contents.get(name):
            return [variable]
        variables = contents.variables.values()
        for form in dict.fromkeys((name.strip("/"), name.replace(".", "/"))):
            if members := [it for it in variables if it.name.startswith(f"{form}/") or not form]:
                return self._detect(members, is_chosen=True)
            # `coil.data` is that field of every element of a struct array.
            group, _, field = form.rpartition("/")
            element = re.compile(rf"{re.escape(group)}/\d+/{re.escape(field)}")
            matches = [
                it
                for it in variables
                if element.fullmatch(it.name)
                or fnmatchcase(it.name.casefold(), form.casefold())
                or fnmatchcase(it.base_name.casefold(), form.casefold())
            ]
            if arrays := self._arrays(matches):
                return self._in_order([*arrays, *_empty_siblings(matches, arrays)])
        raise contents.absence(name, "source.variable")

    def _is_time(self, variable: Variable) -> bool:
        chosen = self._config.time_variable
        if chosen and (variable.base_name == chosen or variable is self._contents.get(chosen)):
            return True
        if variable.dimensions != (variable.base_name,):
            return variable.name in self._times.variables.named
        is_long = variable.size >= _MIN_SAMPLES and variable.stored_dtype.kind == "f"
        return variable.name in self._times.variables.named or is_long or has_time_units(variable)

    @cached_property
    def _time_lengths(self) -> set[int]:
        variables = self._contents.variables.values()
        return {max(it.shape) for it in variables if it.size > 1 and self._is_time(it)}

    def _arrays(self, variables: Iterable[Variable]) -> list[Variable]:
        """Keep the arrays of numbers that are neither times nor descriptions of channels."""
        arrays = [
            array
            for array in variables
            if array.could_be_signal and not self._is_time(array)
            if array.dimensions != (array.base_name,) and not array.name.endswith(_TIME_BOUNDS)
        ]
        largest = max((array.size for array in arrays), default=0)
        lengths = self._time_lengths
        kept = [
            array
            for array in arrays
            if array.size == largest or array.base_name.casefold() not in _DESCRIPTIONS
            if array.size == largest or max(array.shape) >= _MIN_SAMPLES or lengths & {*array.shape}
        ]
        return [array for array in kept if array.base_name.casefold() not in _COUNTERS] or kept

    def _detect(self, variables: list[Variable], *, is_chosen: bool) -> list[Variable]:
        """Find the only signal among these. If they are a group that `is_chosen`, doubt less."""
        arrays, lengths = self._arrays(variables), self._time_lengths
        if not arrays:
            is_empty = any(not it.size and it.stored_dtype.kind in "iuf" for it in variables)
            raise (NoSamplesError if is_empty else InputError)(
                f"{self._contents.path} has no variable 'signal', nor any other array of samples. "
                f"It holds: {listed(variables) or 'nothing'}."
            )
        if not lengths:
            arrays = self._without_unnamed_time(arrays)
        timed = [array for array in arrays if self._has_time(array, lengths)] or arrays
        called_signal = [array for array in timed if array.base_name.casefold() == "signal"]
        if len(called_signal) == 1:
            return called_signal
        timed = called_signal or timed
        if matrices := [array for array in timed if not array.is_vector]:
            # A longer vector may be the fast signal, beside a matrix of slow ones.
            longer = [it for it in timed if it.is_vector and it.size > max(matrices[0].shape)]
            if len(matrices) > 1 or longer:
                raise self.ambiguity(matrices + longer)
            return matrices

        families = {_family(array) for array in timed}
        is_alone = len(timed) == 1 and not is_chosen
        channels = [
            array
            for array in arrays
            if array.is_vector and (_family(array) in families or not (is_alone or called_signal))
        ]
        channels = self._in_order([*channels, *_empty_siblings(variables, channels)])
        # Groups with a channel each have one vector each, and name them alike.
        n_groups, n_kinds = len({it.group for it in channels}), len({*map(_family, channels)})
        n_names = len({it.base_name for it in channels})
        if n_groups > 1 and n_names > 1 and (n_kinds > 1 or n_groups < len(channels)):
            raise self.ambiguity(channels)
        if not is_chosen:
            self._check_alike(channels, lengths)
        return channels

    def _without_unnamed_time(self, arrays: list[Variable]) -> list[Variable]:
        """Among vectors with no time and no rate, the only one that rises evenly is the time."""
        if self._config.sample_rate or not all(array.is_vector for array in arrays):
            return arrays
        if len(arrays) == 1 or self._times.has_rate(arrays[0]):
            return arrays
        others = [array for array in arrays if not self._times.variables.is_ramp(array)]
        return others if len(others) == len(arrays) - 1 else arrays

    def _has_time(self, array: Variable, lengths: set[int]) -> bool:
        if lengths & set(array.shape):
            return True
        is_longest = max(array.shape) > max(lengths, default=0)
        if is_longest and (rate := self._config.sample_rate):
            # A rate that none of the file's times has is meant for the array that lacks one.
            variables = self._times.variables
            if not any(variables.has_step(time, rate) for time in variables.named.values()):
                return True
        return self._times.has_rate(array, own_only=not is_longest)

    def _check_alike(self, channels: list[Variable], lengths: set[int]) -> None:
        """Refuse vectors that may be different quantities, or fast and slow signals."""
        if len({channel.units for channel in channels if channel.size}) > 1:
            raise self.ambiguity(channels, ", in different units")
        longest = max(channels, key=lambda channel: channel.size)
        for channel in channels:
            is_related = _family(channel) == _family(longest) or channel.group != longest.group
            is_timed = channel.size in lengths or self._times.has_rate(channel, own_only=True)
            if 0 < channel.size <= longest.size / 2 and not (is_related or is_timed):
                raise self.ambiguity(channels, ", of very different lengths")

    def _in_order(self, signals: list[Variable]) -> list[Variable]:
        if self._keeps_order:
            order = {name: index for index, name in enumerate(self._contents.variables)}
            return sorted(signals, key=lambda signal: order[signal.name])
        return sorted(
            signals, key=lambda it: (natural_key(it.group), it.column or 0, natural_key(it.name))
        )


def short_names(signals: Sequence[Variable]) -> list[str]:
    """Name each signal by the part of its path that the others do not share."""
    paths = [signal.name.split("/") for signal in signals]
    if len({path[-1] for path in paths}) == len(paths) and not paths[0][-1].isdigit():
        return [path[-1] for path in paths]
    while all(len(path) > 1 and path[-1] == paths[0][-1] for path in paths):
        paths = [path[:-1] for path in paths]
    parent = ""
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        parent, paths = paths[0][0], [path[1:] for path in paths]
    # The second element of the struct array `coil` is coil2.
    return [(parent if path[0].isdigit() else "") + "/".join(path) for path in paths]


def _family(variable: Variable) -> str:
    """Reduce a name so that those of one set of channels, such as ch1 or A, are all the same."""
    name = variable.name if len(variable.base_name) > 1 else f"{variable.group}/0"
    return re.sub(r"\d+", "0", name)


def _empty_siblings(variables: Iterable[Variable], channels: Sequence[Variable]) -> list[Variable]:
    """List the empty arrays that are named like the channels."""
    families = {_family(channel) for channel in channels}
    return [
        variable
        for variable in variables
        if not variable.size and variable.stored_dtype.kind in "iufc"
        if _family(variable) in families
        and variable.base_name.casefold() not in {*_DESCRIPTIONS, "t"}
    ]
