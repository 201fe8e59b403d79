"""One array of samples in a generic file: check it, find its time axis, and read its channels."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.diagnostic import MAX_CHANNELS
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.compound import complex_from_last_axis
from intershot.pipelines.readers.containers.plain import PlainChannels
from intershot.pipelines.readers.containers.variable import Variable
from intershot.pipelines.readers.contents import (
    Contents,
    count_names,
)
from intershot.pipelines.readers.per_channel import Channel, NoSamplesError
from intershot.pipelines.readers.signal_time import SignalTimes
from intershot.pipelines.readers.time_units import UNITS_PER_SECOND, plain_unit
from intershot.pipelines.readers.timing import Timing

_LONGEST_UNITS = 40
# What each value of `source.complex_part` does to the samples.
_COMPLEX_PARTS: dict[str | None, Callable[[Any], Any]] = {
    "real": np.real,
    "imag": np.imag,
    "abs": np.abs,
    "angle": np.angle,
    None: np.asarray,
}


@dataclass(frozen=True)
class Signal:
    """A variable of samples, whose time is known."""

    variable: Variable
    time: Variable | None
    time_axis: int
    timings: list[tuple[Timing, int]]
    """The timing and the number of samples, once for all channels or once for each."""
    complex_part: str | None
    notes: tuple[str, ...]

    @cached_property
    def channel_axes(self) -> list[int]:
        return [axis for axis in range(len(self.variable.shape)) if axis != self.time_axis]

    @cached_property
    def grid(self) -> list[int]:
        """The shape of the channels, which has two axes for a camera and none for one channel."""
        return [self.variable.shape[axis] for axis in self.channel_axes]

    @property
    def grid_dimensions(self) -> list[str | None]:
        dimensions = self.variable.dimensions
        return [dimensions[axis] for axis in self.channel_axes] if dimensions else []

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.asarray(_COMPLEX_PARTS[self.complex_part](np.zeros(1, self.variable.dtype))).dtype

    @property
    def units(self) -> str:
        return "rad" if self.complex_part == "angle" else self.variable.units or "1"

    @property
    def block_size(self) -> int:
        return self.variable.block_shape[self.time_axis] if self.variable.block_shape else 1

    @cached_property
    def plain(self) -> PlainChannels | None:
        is_time_last = self.time_axis == len(self.variable.shape) - 1
        return PlainChannels.of(self.variable) if is_time_last else None

    def read(self, rows: Sequence[int], start: int, stop: int) -> Samples:
        """Read as `Recording.read` does. A camera's channels are counted row by row."""
        index, width = [slice(None)] * len(self.variable.shape), math.prod(self.grid[1:])
        index[self.time_axis], first = slice(start, stop), rows[0] // width
        if self.grid:
            index[self.channel_axes[0]] = slice(first, rows[-1] // width + 1)
        values = self.variable.read(*index).transpose(*self.channel_axes, self.time_axis)
        samples = values.reshape(math.prod(values.shape[:-1]), -1)
        if len(samples) > len(rows):
            samples = samples[np.subtract(rows, first * width)]
        return np.asarray(_COMPLEX_PARTS[self.complex_part](samples))

    def channel(self, row: int, name: str) -> Channel:
        def read(start: int, stop: int) -> NDArray[Any]:
            if len(self.variable.shape) == 1 and not self.complex_part:
                return self.variable.read(slice(start, stop))
            return np.asarray(self.read([row], start, stop)[0])

        timing, n_samples = self.timings[row if len(self.timings) > 1 else 0]
        return Channel(
            name,
            read,
            n_samples,
            timing,
            self.dtype,
            self.units,
            block_size=self.block_size,
            plain=self.plain and self.plain.row(row),
        )


def describe_signal(
    contents: Contents,
    times: SignalTimes,
    variable: Variable,
    config: SourceConfig,
    *,
    is_one: bool,
) -> Signal:
    """Find a variable's time and its time axis. If it `is_one`, it holds all the channels."""
    variable.check_readable()
    variable = variable.squeezed()
    is_pairs = len(variable.shape) > 1 and variable.shape[-1] == 2
    if config.complex_part and is_pairs and variable.dtype.kind in "iuf":
        variable = complex_from_last_axis(variable)
    _check_signal(contents.path, variable, config)
    may_be_short = not is_one and variable.is_vector
    found = times.find(variable, may_be_short=may_be_short)
    time = found.variable
    if may_be_short and time and time.is_vector and time.size > variable.size:
        time_axis = 0
    else:
        time_axis = _find_time_axis(contents, variable, time, config.time_axis)
    if (n_channels := variable.size // variable.shape[time_axis]) > MAX_CHANNELS:
        other = 0 if time_axis else 1
        raise InputError(
            f"'{variable.label}' in {contents.path} would have {n_channels:,} channels, over the "
            f"limit of {MAX_CHANNELS:,}. If axis {other} is time, set source.time_axis={other}."
        )
    timings = times.read(variable, time, time_axis)
    notes = (*found.notes, *_notes_on_values(contents.path, variable))
    if is_one and not variable.units:
        variable = _with_units_beside(contents, variable)
    return Signal(variable, time, time_axis, timings, config.complex_part, notes)


def _with_units_beside(contents: Contents, signal: Variable) -> Variable:
    """Take a text `units` beside the signal, since NPZ and MATLAB have no attributes."""
    stated = contents.nearest_value(signal, [f"{signal.base_name}_units", "units"])
    if (
        stated is None
        or np.size(stated.value) != 1
        or np.asarray(stated.value).dtype.kind in "biufc"
    ):
        return signal
    units = as_text(stated.value)
    if plain_unit(units) in UNITS_PER_SECOND or len(units) > _LONGEST_UNITS:
        return signal  # Those are the time's, or a description.
    return replace(signal, attributes={**signal.attributes, "units": units})


def _check_signal(path: Path | str, signal: Variable, config: SourceConfig) -> None:
    subject = f"'{signal.label}' in {path}"
    if signal.size < 2:
        raise NoSamplesError(f"{subject} holds no samples.")
    if len(signal.shape) > 3:
        raise InputError(
            f"{subject} has shape {signal.shape}; it must be 2-D, channel by time or time by "
            "channel, 1-D for a single channel, or 3-D for a camera. source.variable names another."
        )
    if signal.dtype.kind == "c" and config.complex_part is None:
        raise InputError(
            f"The samples of {subject} are complex, and the analysis needs real numbers. Set "
            "source.complex_part to real, imag, abs or angle."
        )
    if signal.dtype.kind != "c" and config.complex_part is not None:
        raise InputError(f"source.complex_part is set, but {subject} is not complex.")


def _find_time_axis(
    contents: Contents, signal: Variable, time: Variable | None, chosen: int | None
) -> int:
    """Narrow the signal's axes down to the one along which time runs.

    The clues, in order, are `source.time_axis`, the time's length, the dimensions' names, the
    number of channel names, and which axis is longer.
    """
    shape, last = signal.shape, len(signal.shape) - 1
    axes = list(range(last + 1)) if chosen is None else [chosen * last]
    if time is not None and not (time.shape == shape and last == 1):
        axes = [axis for axis in axes if time.shape == (shape[axis],)]
        if not axes:
            raise InputError(
                f"'{time.name}' in {contents.path} has shape {time.shape}, which does not match "
                f"the time axis of '{signal.label}', shape {shape}. Name another with "
                "source.time_variable, or set source.sample_rate (Hz)."
            )
    if len(axes) > 1 and (dimensions := signal.dimensions):
        time_names = {"time", *(time.dimensions if time and time.is_vector else ())} - {None}
        named = [axis for axis in axes if dimensions[axis] in time_names]
        axes = named or [axis for axis in axes if dimensions[axis] != "channel"] or axes
    if len(axes) > 1 and (names := contents.nearest(signal, ["channel"])):
        axes = [axis for axis in axes if count_names(names) == signal.size // shape[axis]] or axes
    longest = max(shape[axis] for axis in axes)
    axes = [axis for axis in axes if shape[axis] == longest]
    if last == 2 and 1 in axes and (time is None or len(axes) > 1 or shape[2] == 2):
        axes.remove(1)
        if not axes:
            raise InputError(
                f"'{signal.label}' in {contents.path} has shape {shape}, but a camera's time is "
                "its first or last axis: set source.time_axis to 0 or 1. If the last axis is "
                "(real, imag), set source.complex_part."
            )
    if len(axes) > 1:
        raise InputError(
            f"'{signal.label}' in {contents.path} is square and its axes have no names: "
            "set source.time_axis to 0 or 1."
        )
    return axes[0]


def _notes_on_values(path: Path | str, signal: Variable) -> Iterator[str]:
    if signal.has_holes():
        yield (
            f"Parts of '{signal.label}' were never written or have no file in {path}, and read as "
            "its fill value."
        )
    for key in signal.encoding.ignored if signal.encoding else ():
        yield (
            f"The {key} of '{signal.label}' is not applied: its values are not of the type "
            f"{signal.stored_dtype.name}."
        )
