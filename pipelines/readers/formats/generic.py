"""Any diagnostic: a `signal` and its `time`, with `channel`, `R` and `z` if known."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.diagnostic import MAX_CHANNELS, Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples, Source
from intershot.pipelines.core.timeline import Span
from intershot.pipelines.readers.containers.hdf5 import is_hdf5, open_hdf5
from intershot.pipelines.readers.containers.matlab import (
    is_matlab,
    is_matlab_hdf5,
    open_matlab,
    open_matlab_hdf5,
)
from intershot.pipelines.readers.containers.netcdf3 import is_netcdf3, open_netcdf3
from intershot.pipelines.readers.containers.npz import is_npz, open_npz
from intershot.pipelines.readers.containers.variable import Variable
from intershot.pipelines.readers.containers.zarr_group import is_zarr, open_zarr
from intershot.pipelines.readers.contents import Contents, channel_names, count_names, positions
from intershot.pipelines.readers.recording import RecordedSource, Recording, read_rows
from intershot.pipelines.readers.timing import find_time, read_timing

_CONTAINERS = (
    ("NetCDF", is_netcdf3, open_netcdf3),
    ("NPZ", is_npz, open_npz),
    ("Zarr", is_zarr, open_zarr),
    ("MATLAB 7.3", is_matlab_hdf5, open_matlab_hdf5),
    ("HDF5 or NetCDF-4", is_hdf5, open_hdf5),
    ("MATLAB", is_matlab, open_matlab),
)
_PARTS: dict[str | None, Callable[[Any], Any]] = {
    "real": np.real, "imag": np.imag, "abs": np.abs, "angle": np.angle, None: np.asarray
}  # fmt: skip


def recognises(location: str) -> bool:
    return any(matches(Path(location)) for _, matches, _ in _CONTAINERS)


@contextmanager
def open_source(config: SourceConfig) -> Iterator[Source]:
    path = Path(str(config.path))
    layout, open_container = next(
        (layout, opener) for layout, matches, opener in _CONTAINERS if matches(path)
    )
    with open_container(path) as variables:
        yield RecordedSource(_recording(Contents(path, variables), layout, config), config)


def _recording(contents: Contents, layout: str, config: SourceConfig) -> Recording:
    path, signal = contents.path, contents.signal(config.variable, config.time_variable).squeezed()
    _check_signal(path, signal, config)
    time = find_time(contents, signal, config)
    axis = _find_time_axis(contents, signal, time, config.time_axis)
    across = 1 - axis if len(signal.shape) == 2 else None
    n_channels = signal.size // signal.shape[axis]
    if n_channels > MAX_CHANNELS:
        raise InputError(
            f"'{signal.name}' in {path} would have {n_channels:,} channels, over the limit of "
            f"{MAX_CHANNELS:,}. If axis {across} is time, set source.time_axis={across}."
        )
    timing, part = read_timing(contents, signal, time, config), _PARTS[config.complex_part]

    def read(rows: Sequence[int], start: int, stop: int) -> Samples:
        def read_range(covering: range) -> Samples:
            channels, times = slice(covering.start, covering.stop), slice(start, stop)
            if across is None:
                return signal.read(times)[np.newaxis]
            return signal.read(channels, times) if axis == 1 else signal.read(times, channels).T

        return np.asarray(part(read_rows(rows, read_range)))

    found, notes = positions(contents, signal, n_channels)
    if signal.has_holes():
        notes += (f"Parts of '{signal.name}' have no file in {path}, and read as its fill value.",)
    diagnostic = Diagnostic(
        channels=channel_names(contents, signal, across, config.channel_names),
        dtype=part(np.zeros(1, signal.dtype)).dtype,
        sample_rate=timing.sample_rate,
        units="rad" if config.complex_part == "angle" else signal.units or "1",
        positions=found,
        description={"layout": layout, "variable": signal.name, "time": timing.origin},
        notes=timing.notes + notes,
    )
    spans = [Span(0, signal.shape[axis], timing.t_start)]
    return Recording(path, diagnostic, spans, read, grain=signal.grain[axis] if signal.grain else 1)


def _check_signal(path: Path, signal: Variable, config: SourceConfig) -> None:
    about = f"'{signal.name}' in {path}"
    if signal.size < 2:
        raise InputError(f"{about} holds no samples.")
    if len(signal.shape) > 2:
        raise InputError(
            f"{about} has shape {signal.shape}; it must be 2-D, channel by time or time by "
            "channel, or 1-D for a single channel. source.variable names another."
        )
    if signal.dtype.kind == "c" and config.complex_part is None:
        raise InputError(
            f"The samples of {about} are complex, and the analysis needs real numbers. Set "
            "source.complex_part to real, imag, abs or angle."
        )
    if signal.dtype.kind != "c" and config.complex_part is not None:
        raise InputError(f"source.complex_part is set, but {about} is not complex.")


def _find_time_axis(
    contents: Contents, signal: Variable, time: Variable | None, chosen: int | None
) -> int:
    axes = [0] if len(signal.shape) == 1 else [0, 1] if chosen is None else [chosen]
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
    if len(axes) == 2 and (names := contents.beside(signal, ["channel"])):
        axes = [axis for axis in axes if count_names(names) == signal.shape[1 - axis]] or axes
    if len(axes) == 2 and signal.shape[0] != signal.shape[1]:
        axes = [int(np.argmax(signal.shape))]
    if len(axes) == 2:
        raise InputError(
            f"'{signal.name}' in {contents.path} is square and its axes have no names: "
            "set source.time_axis to 0 or 1."
        )
    return axes[0]
