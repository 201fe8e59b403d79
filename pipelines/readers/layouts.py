"""Make a `Recording` from named arrays, by the rules that docs/inputs.md gives for generic files.

A format whose content is a set of named arrays need only list them as `Variable`s::

    variables = {name: in_memory(name, array) for name, array in arrays.items()}
    yield recording_from_variables(path, variables, "My format", config)
"""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.diagnostic import MAX_CHANNELS, Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.readers.attributes import SYNTHETIC_ATTRIBUTE
from intershot.pipelines.readers.containers.variable import Variable
from intershot.pipelines.readers.contents import (
    Contents,
    angles,
    channel_names,
    count_names,
    positions,
)
from intershot.pipelines.readers.recording import Recording, read_rows
from intershot.pipelines.readers.signal_time import find_time, read_timing
from intershot.pipelines.readers.timing import starting_at

_LOG = logging.getLogger(__name__)

# What each value of `source.complex_part` does to the samples.
_COMPLEX_PARTS: dict[str | None, Callable[[Any], Any]] = {
    "real": np.real,
    "imag": np.imag,
    "abs": np.abs,
    "angle": np.angle,
    None: np.asarray,
}


def recording_from_variables(
    path: Path | str, variables: dict[str, Variable], layout: str, config: SourceConfig
) -> Recording:
    """Find the signal, its time and its channels. `layout` is the format's name, for `inspect`."""
    contents = Contents(path, variables)
    signal = contents.signal(config.one_variable(), config.time_variable).squeezed()
    _check_signal(path, signal, config)
    time = find_time(contents, signal, config)
    time_axis = _find_time_axis(contents, signal, time, config.time_axis)
    channel_axis = 1 - time_axis if len(signal.shape) == 2 else None
    n_samples = signal.shape[time_axis]
    n_channels = signal.size // n_samples
    if n_channels > MAX_CHANNELS:
        raise InputError(
            f"'{signal.name}' in {path} would have {n_channels:,} channels, over the limit of "
            f"{MAX_CHANNELS:,}. If axis {channel_axis} is time, set "
            f"source.time_axis={channel_axis}."
        )
    timing = read_timing(contents, signal, time, config)
    _LOG.debug(
        "%s is %s: the signal is '%s', and its time, on axis %d, is from %s.",
        *(path, layout, signal.name, time_axis, timing.origin),
    )
    to_real = _COMPLEX_PARTS[config.complex_part]

    def read(rows: Sequence[int], start: int, stop: int) -> Samples:
        def read_range(covering: range) -> Samples:
            channels, times = slice(covering.start, covering.stop), slice(start, stop)
            if channel_axis is None:
                return signal.read(times)[np.newaxis]
            if channel_axis == 0:
                return signal.read(channels, times)
            return signal.read(times, channels).T

        return np.asarray(to_real(read_rows(rows, read_range)))

    places, notes = positions(contents, signal, n_channels)
    phi, phi_notes = angles(contents, signal, n_channels, "phi")
    theta, theta_notes = angles(contents, signal, n_channels, "theta")
    notes += phi_notes + theta_notes
    if signal.has_holes():
        notes += (f"Parts of '{signal.name}' have no file in {path}, and read as its fill value.",)
    description: dict[str, Any] = {"layout": layout, "variable": signal.name, "time": timing.origin}
    if any(SYNTHETIC_ATTRIBUTE in attributes for attributes in signal.inherited):
        description["synthetic"] = True
    diagnostic = Diagnostic(
        channels=channel_names(contents, signal, channel_axis, config.channel_names),
        dtype=to_real(np.zeros(1, signal.dtype)).dtype,
        sample_rate=timing.sample_rate,
        units="rad" if config.complex_part == "angle" else signal.units or "1",
        positions=places,
        description=description,
        notes=timing.notes + notes,
        phi=phi,
        theta=theta,
    )
    spans = starting_at(timing.spans(n_samples), config.t_start)
    block_size = signal.block_shape[time_axis] if signal.block_shape else 1
    return Recording(
        path,
        diagnostic,
        spans,
        read,
        block_size=block_size,
        is_seekable=signal.is_seekable,
        skip_verification=signal.skip_verification,
    )


def _check_signal(path: Path | str, signal: Variable, config: SourceConfig) -> None:
    subject = f"'{signal.name}' in {path}"
    if signal.size < 2:
        raise InputError(f"{subject} holds no samples.")
    if len(signal.shape) > 2:
        raise InputError(
            f"{subject} has shape {signal.shape}; it must be 2-D, channel by time or time by "
            "channel, or 1-D for a single channel. source.variable names another."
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
    if len(signal.shape) == 1:
        axes = [0]
    elif chosen is not None:
        axes = [chosen]
    else:
        axes = [0, 1]
    if time is not None:
        axes = [axis for axis in axes if time.shape == (signal.shape[axis],)]
        if not axes:
            raise InputError(
                f"'{time.name}' in {contents.path} has shape {time.shape}, which does not match "
                f"the time axis of '{signal.name}', shape {signal.shape}: all channels need one "
                "1-D time. Name another with source.time_variable, or set source.sample_rate (Hz)."
            )
    if len(axes) == 2 and signal.dimensions:
        time_names = {"time", *(time.dimensions if time else ())} - {None}
        named = [
            axis
            for axis in axes
            if signal.dimensions[axis] in time_names or signal.dimensions[1 - axis] == "channel"
        ]
        axes = named or axes
    if len(axes) == 2 and (names := contents.nearest(signal, ["channel"])):
        axes = [axis for axis in axes if count_names(names) == signal.shape[1 - axis]] or axes
    if len(axes) == 2 and signal.shape[0] != signal.shape[1]:
        axes = [int(np.argmax(signal.shape))]
    if len(axes) == 2:
        raise InputError(
            f"'{signal.name}' in {contents.path} is square and its axes have no names: "
            "set source.time_axis to 0 or 1."
        )
    return axes[0]
