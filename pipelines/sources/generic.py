"""Any diagnostic: a 2-D `signal` and a 1-D `time`, with `channel`, `R` and `z` if known."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from intershot.kernels.arrays import Float64
from intershot.pipelines.attributes import as_text
from intershot.pipelines.config import SourceConfig
from intershot.pipelines.errors import InputError
from intershot.pipelines.generic.hdf5 import is_hdf5, open_hdf5
from intershot.pipelines.generic.netcdf3 import is_netcdf3, open_netcdf3
from intershot.pipelines.generic.npz import is_npz, open_npz
from intershot.pipelines.generic.time_axis import read_time_axis
from intershot.pipelines.generic.variable import Variable
from intershot.pipelines.generic.zarr_group import is_zarr, open_zarr
from intershot.pipelines.recording import RecordedSource, Recording, read_rows
from intershot.pipelines.setting_types import suggest
from intershot.pipelines.source import Header, Samples, Source
from intershot.pipelines.timeline import Span

_CONTAINERS = (
    ("NetCDF", is_netcdf3, open_netcdf3),
    ("NPZ", is_npz, open_npz),
    ("Zarr", is_zarr, open_zarr),
    ("HDF5 or NetCDF-4", is_hdf5, open_hdf5),
)
_UNITS_PER_METRE = {"": 1, "cm": 100, "mm": 1000} | dict.fromkeys(
    ("m", "meter", "meters", "metre", "metres"), 1
)
_MAX_CHANNELS = 16_384


def recognises(location: str) -> bool:
    return any(matches(Path(location)) for _, matches, _ in _CONTAINERS)


@contextmanager
def open_source(config: SourceConfig) -> Iterator[Source]:
    path = Path(str(config.path))
    layout, open_container = next(
        (layout, opener) for layout, matches, opener in _CONTAINERS if matches(path)
    )
    with open_container(path) as variables:
        yield RecordedSource(_recording(path, layout, variables, config), config)


def _recording(
    path: Path, layout: str, variables: dict[str, Variable], config: SourceConfig
) -> Recording:
    signal = _find_signal(path, variables, config.variable)
    if 0 in signal.shape:
        raise InputError(f"'{signal.name}' in {path} holds no samples.")
    group = signal.name.rpartition("/")[0]

    def beside_signal(name: str) -> Variable | None:
        return variables.get(f"{group}/{name}", variables.get(name))

    time, names = beside_signal("time"), beside_signal("channel")
    if time is None and config.sample_rate is None:
        raise InputError(f"{path} has no 'time' variable: add one, or set source.sample_rate (Hz).")
    axis = _find_time_axis(path, signal, time, names, config.time_axis)
    n_samples, n_channels = signal.shape[axis], signal.shape[1 - axis]
    if n_channels > _MAX_CHANNELS:
        raise InputError(
            f"'{signal.name}' in {path} would have {n_channels:,} channels, over the limit of "
            f"{_MAX_CHANNELS:,}. If axis {1 - axis} is time, set source.time_axis={1 - axis}."
        )
    t_start, sample_rate = 0.0, config.sample_rate or 0.0
    if time is not None:
        t_start, sample_rate = read_time_axis(time, path, config.sample_rate)

    def read(rows: Sequence[int], start: int, stop: int) -> Samples:
        def read_range(covering: range) -> Samples:
            channels, times = slice(covering.start, covering.stop), slice(start, stop)
            return signal.read(channels, times) if axis == 1 else signal.read(times, channels).T

        return read_rows(rows, read_range)

    positions, notes = _positions(beside_signal("R"), beside_signal("z"), n_channels)
    if signal.has_holes():
        notes += (f"Parts of '{signal.name}' have no file in {path}, and read as its fill value.",)
    if names is None and signal.dimensions:
        names = beside_signal(str(signal.dimensions[1 - axis]))
    header = Header(
        channels=_channel_names(path, names, n_channels),
        dtype=signal.dtype,
        sample_rate=sample_rate,
        units=signal.units or "1",
        positions=positions,
        description={"layout": layout, "variable": signal.name},
        notes=notes,
    )
    return Recording(path, header, [Span(0, n_samples, t_start)], read)


def _find_signal(path: Path, variables: dict[str, Variable], chosen: str | None) -> Variable:
    name = (chosen or "signal").strip("/")
    if name in variables:
        if len(variables[name].shape) != 2:
            raise InputError(
                f"'{name}' in {path} has shape {variables[name].shape}; it must be 2-D, "
                "channel by time or time by channel."
            )
        return variables[name]
    candidates = [
        key
        for key, variable in variables.items()
        if len(variable.shape) == 2 and variable.dtype.kind in "iufc"
    ]
    if not candidates:
        found = ", ".join(list(variables)[:8]) or "nothing"
        raise InputError(f"{path} has no variable '{name}', nor any 2-D array. It holds: {found}.")
    raise InputError(
        f"{path} has no variable '{name}'. Set source.variable to one of its 2-D arrays: "
        f"{', '.join(candidates[:8])}.{suggest(name, candidates)}"
    )


def _find_time_axis(
    path: Path, signal: Variable, time: Variable | None, names: Variable | None, chosen: int | None
) -> int:
    axes = [0, 1] if chosen is None else [chosen]
    if time is not None:
        axes = [axis for axis in axes if time.shape == (signal.shape[axis],)]
        if not axes:
            raise InputError(
                f"'{time.name}' in {path} has shape {time.shape}, which does not match the time "
                f"axis of '{signal.name}', shape {signal.shape}."
            )
    if len(axes) == 2 and signal.dimensions:
        time_names = {"time", *(time.dimensions if time else ())} - {None}
        named = [
            axis
            for axis in axes
            if signal.dimensions[axis] in time_names or signal.dimensions[1 - axis] == "channel"
        ]
        axes = named or axes
    if len(axes) == 2 and names is not None:
        axes = [axis for axis in axes if names.shape[:1] == (signal.shape[1 - axis],)] or axes
    if len(axes) == 2 and signal.shape[0] != signal.shape[1]:
        axes = [int(np.argmax(signal.shape))]
    if len(axes) == 2:
        raise InputError(
            f"'{signal.name}' in {path} is square and its axes have no names: "
            "set source.time_axis to 0 or 1."
        )
    return axes[0]


def _channel_names(path: Path, variable: Variable | None, n_channels: int) -> tuple[str, ...]:
    if variable is None:
        return tuple(str(row) for row in range(n_channels))
    is_characters = len(variable.shape) == 2 and variable.dtype == "S1"
    if variable.shape[: 1 if is_characters else None] != (n_channels,):
        raise InputError(
            f"'{variable.name}' in {path} has shape {variable.shape}, "
            f"but there are {n_channels} channels."
        )
    names = tuple(as_text(b"".join(item) if is_characters else item) for item in variable.read())
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"{path} has duplicate channel names: {repeated[:8]}.")
    return names


def _positions(
    radius: Variable | None, height: Variable | None, n_channels: int
) -> tuple[Float64 | None, tuple[str, ...]]:
    """(2, channel) in metres with NaN for an unknown coordinate, and what the user should know."""
    positions = np.full((2, n_channels), np.nan)
    notes = []
    for row, variable in zip(positions, (radius, height), strict=True):
        if variable is None:
            continue
        per_metre = _UNITS_PER_METRE.get(variable.units.casefold())
        if per_metre and variable.shape == (n_channels,) and variable.dtype.kind in "iuf":
            row[:] = variable.read().astype(np.float64) / per_metre
        else:
            notes.append(f"'{variable.name}' is not stored: it is not one length for each channel.")
    return (None if np.isnan(positions).all() else positions), tuple(notes)
