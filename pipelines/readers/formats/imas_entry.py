"""An IMAS entry in HDF5 or netCDF: an array of probes or channels, each with its own signal.

IMAS-Python's data dictionary, in the entry's own version, gives a signal's units and its time.
`imas_storage` reads the values. docs/imas.md has the rules.
"""

import logging
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import SourceConfig, select_rows
from intershot.pipelines.core.diagnostic import MAX_CHANNELS
from intershot.pipelines.core.errors import InputError, suggest
from intershot.pipelines.core.source import Samples
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.hdf5 import as_variable, open_file, open_hdf5
from intershot.pipelines.readers.containers.variable import Variable
from intershot.pipelines.readers.imas_storage import Entry, Ids, Series, is_entry, path_in_uri
from intershot.pipelines.readers.layouts import recording_from_variables
from intershot.pipelines.readers.names import MAX_LISTED, some_of
from intershot.pipelines.readers.per_channel import Channel, combine_channels
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.timing import Timing, read_times
from intershot.pipelines.system.extras import require_extra

NAME = "IMAS"

_PROBES = ("b_field_pol_probe", "b_field_phi_probe", "b_field_tor_probe", "bpol_probe")
# The arrays that are found without a setting, and their signals, of which the first filled is read.
_USUAL = {
    **{("magnetics", array): ("field", "voltage") for array in _PROBES},
    ("ece", "channel"): (
        *("t_radiation", "t_e", "t_radiation_x", "t_radiation_o"),
        *("voltage_t_radiation", "t_e_voltage"),
    ),
    ("soft_x_rays", "channel"): ("brightness", "power"),
}
# A validity of -1 asks for a check, and this or less means that the data must not be used.
_INVALID = -2
# A position that changes in time is the median of this many values in the middle of the record.
_POSITION_VALUES = 1000
# A line of sight whose ends differ by less toroidal angle than this has one angle, in rad.
_MAX_TILT = 0.02
# The name of the dataset that holds a signal of every channel, in HDF5 and in netCDF.
_STORED_SIGNAL = re.compile(r"/?\w+/(\w+\[\]&(\w+&)*|\d+/\w+\.(\w+\.)*)data")
_DICTIONARY_LOCK = threading.Lock()


@dataclass(frozen=True)
class _Signal:
    ids: Ids
    array: str
    path: str
    """Its path within one element of the array, such as `field/data`."""

    @property
    def label(self) -> str:
        return f"{self.ids.label}/{self.array}/{self.path}".removesuffix("/data")

    def beside(self, name: str) -> str:
        return self.path.removesuffix("data") + name


def recognises(location: str) -> bool:
    return location.startswith("imas:") or is_entry(Path(location))


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    path = path_in_uri(location) if location.startswith("imas:") else Path(location)
    if not is_entry(path):
        raise InputError(f"There is no IMAS entry in HDF5 or netCDF at {path}.")
    if _is_plain_dataset(path, config):
        with open_hdf5(path) as variables:
            yield recording_from_variables(path, variables, "HDF5 or NetCDF-4", config)
        return
    if config.time_variable is not None:
        raise InputError(
            f"{location} is an IMAS entry, which states its own times. Unset source.time_variable."
        )
    fragment = location.partition("#")[2] if location.startswith("imas:") else ""
    wanted = config.variable_names or (fragment,)
    # A name as it is stored needs no dictionary, as for any other HDF5 file.
    is_stored_name = all(map(_STORED_SIGNAL.fullmatch, wanted))
    if not is_stored_name:
        require_extra("imas")
    with ExitStack() as stack:
        entry = Entry(path, stack)
        notes: list[str] = []
        signals = [_choose(entry, location, name, notes) for name in wanted]
        found: list[tuple[Channel, InputError | None]] = []
        times = []
        for signal in signals:
            units, time = (_stored_units(signal), "") if is_stored_name else _look_up(signal, notes)
            timings, origin = _timings(signal, time, location, config)
            found += _channels(signal, timings, units, notes)
            times.append(origin)
        channels = [channel for channel, _ in found]
        # A channel's faulty time does no harm if the channel is left out.
        names = [channel.name for channel in channels]
        for row in range(len(found)) if config.channel_names else select_rows(config, names):
            if error := found[row][1]:
                raise error
        versions = sorted({signal.ids.version for signal in signals} - {""})
        layout = f"IMAS {'netCDF' if entry.is_netcdf else 'HDF5'}"
        description = {
            "layout": ", ".join([layout, *(f"data dictionary {it}" for it in versions)]),
            "variable": ", ".join(signal.label for signal in signals),
            "time": ", ".join(dict.fromkeys(times)),
        }
        recording = combine_channels(
            location, channels, config, description=description, notes=notes
        )

        def read(rows: Sequence[int], start: int, stop: int) -> Samples:
            samples = recording.read(rows, start, stop)
            entry.check_unchanged()
            return samples

        yield replace(recording, read=read, revision=entry.revision())


def _is_plain_dataset(path: Path, config: SourceConfig) -> bool:
    """Tell whether the settings name a file's datasets, as they may in any HDF5 file."""
    name = config.variable or config.time_variable
    if not (path.is_file() and isinstance(name, str)):
        return False
    with open_file(path) as file:
        ndim = getattr(file.get(name), "ndim", 0)
    is_signal = ndim > 1 and _STORED_SIGNAL.fullmatch(name)
    return ndim > 0 and (config.time_variable is not None or not is_signal)


def _choose(entry: Entry, location: str, wanted: str, notes: list[str]) -> _Signal:
    """Find the one signal that a path, or the start of one, stands for."""
    parts = re.findall(r"[^/&.]+", re.sub(r"\[:?\]|\(:\)", "", wanted.casefold()))
    name, occurrence = "", None
    if parts:
        match = re.fullmatch(r"(.*?)(?:[:_](\d+))?", parts.pop(0))
        assert match
        name, number = match[1], parts.pop(0) if parts and parts[0].isdigit() else match[2]
        occurrence = int(number) if number else None
    names = {name} if name else {ids for ids, _ in _USUAL}
    keys = [key for key in entry.contents if key[0] in names and occurrence in (None, key[1])]
    if name and occurrence is None and (name, 0) in keys:
        keys = [(name, 0)]
    every = [_Signal(ids, *it) for ids in (entry.ids(*key) for key in keys) for it in ids.signals()]
    fitting = [it for it in every if f"{it.array}/{it.path}".split("/")[: len(parts)] == parts]

    by_array: dict[str, list[_Signal]] = {}
    for signal in fitting:
        for path in _USUAL.get((signal.ids.name, signal.array), ()):
            if signal.path == f"{path}/data":
                by_array.setdefault(f"{signal.ids.label}/{signal.array}", []).append(signal)
    if len(by_array) == 1:
        (usual,) = by_array.values()
        order = _USUAL[usual[0].ids.name, usual[0].array]
        first, *others = sorted(usual, key=lambda it: order.index(it.path.removesuffix("/data")))
        if others:
            notes.append(
                f"{first.label} is read. source.variable may also name "
                f"{' or '.join(other.label for other in others)}."
            )
        return first
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        choices = list(by_array) or [signal.label for signal in fitting]
        raise InputError(
            f"{location} has several arrays of signals. Set source.variable to one of them: "
            f"{', '.join(choices[:MAX_LISTED])}."
        )
    held = [it.label for it in every] or [f"{n}:{o}" if o else n for n, o in entry.contents]
    if wanted:
        raise InputError(
            f"{location} has no signals in '{wanted}', which source.variable names. It holds: "
            f"{some_of(held) or 'nothing'}.{suggest(wanted, held)}"
        )
    raise InputError(
        f"{location} has no signals of magnetic probes, ECE or soft X-rays. Name another array of "
        f"channels with source.variable. It holds: {some_of(held) or 'nothing'}."
    )


def _stored_units(signal: _Signal) -> str:
    """Return the units that a netCDF entry keeps with the signal. One in HDF5 has none."""
    dataset = signal.ids.dataset(signal.path, signal.array)
    return as_text(dataset.attrs.get("units", "")) if dataset else ""


def _look_up(signal: _Signal, notes: list[str]) -> tuple[str, str]:
    """Return the signal's units, and the path of its time, as the data dictionary has them."""
    with _DICTIONARY_LOCK:
        # IMAS-Python sets its level when it is imported, and would print each dictionary's name.
        import imas

        if "IMAS_LOGLEVEL" not in os.environ:
            logging.getLogger("imas").setLevel(logging.WARNING)
        version = signal.ids.version
        if version not in imas.dd_zip.dd_xml_versions():
            known = [it for it in imas.dd_zip.dd_xml_versions() if it[0] == version[:1]]
            version = known[-1] if known else imas.dd_zip.latest_dd_version()
            stated = f"is of '{signal.ids.version}'" if signal.ids.version else "names none"
            notes.append(f"Data dictionary {version} is assumed: {signal.ids.label} {stated}.")
        try:
            ids = imas.IDSFactory(version).new(signal.ids.name)
            node: Any = ids.metadata[f"{signal.array}/{signal.path}"]
        except (KeyError, imas.exception.IDSNameError):
            notes.append(f"Data dictionary {version} lacks {signal.label}, so it has no units.")
            return "", ""
    # A coordinate reads like `channel(i1)/t_e/time`.
    return node.units, str(node.coordinates[-1]).partition(")/")[2]


def _timings(
    signal: _Signal, time_path: str, location: str, config: SourceConfig
) -> tuple[list[Timing | InputError | None], str]:
    """Return each channel's timing, its fault, or None if it is empty, and the times' origin."""
    ids, data = signal.ids, _data(signal)
    own = None
    for path in () if ids.is_homogeneous else (time_path, signal.beside("time"), "time"):
        if own := ids.series(path, signal.array):
            break
    dataset = ids.dataset("time") if ids.is_homogeneous else None
    common = None if dataset is None else as_variable(f"{ids.label}/time", dataset)
    repeats = own.repeats() if own else []
    timings: list[Timing | InputError | None] = []
    timing: Timing | InputError | None = None
    for row, length in enumerate(data.lengths):
        time = common
        if own:
            name = f"{ids.label}/{signal.array}[{row}]/{path}"
            time = _own_time(name, own, row) if row < len(repeats) else None
            timing = timing if time and repeats[row] else None
        if not length:
            timings.append(None)
        # A shorter signal on the common time is one that ended early.
        elif time and (time.size == length or (common and time.size > length)):
            try:
                timing = timing or read_times(time, location, config, "s")
            except InputError as error:
                timing = error
            timings.append(timing)
        elif config.sample_rate:
            timings.append(Timing(0.0, config.sample_rate))
        else:
            problem = (
                f"In {location}, element {row} of {signal.label} has {length:,} samples but "
                f"{time.size if time else 0:,} times. To ignore the times, set source.sample_rate "
                "(Hz) and source.t_start."
            )
            timings.append(InputError(problem))
    origin = f"each channel's {path}" if own else f"{ids.label}/time"
    if config.sample_rate:
        origin = f"{origin} and source.sample_rate" if own or common else "source.sample_rate"
    return timings, origin


def _own_time(name: str, times: Series, row: int) -> Variable:
    length = times.lengths[row]
    return Variable(
        name,
        (length,),
        np.dtype(np.float64),
        lambda index: times.read(row, *index[0].indices(length)[:2]),
    )


def _data(signal: _Signal) -> Series:
    data = signal.ids.series(signal.path, signal.array)
    assert data
    if len(data.lengths) > MAX_CHANNELS:
        raise InputError(f"{signal.label} has over {MAX_CHANNELS:,} channels, which is the limit.")
    return data


def _channels(
    signal: _Signal, timings: Sequence[Timing | InputError | None], units: str, notes: list[str]
) -> Iterator[tuple[Channel, InputError | None]]:
    """Yield each channel, and any fault of its time."""
    ids, array, data = signal.ids, signal.array, _data(signal)
    n_channels = max(ids.count(array), len(timings))
    names = _names(signal, n_channels, notes)
    r, z, phi, theta = _geometry(signal, n_channels, notes)
    # Soft X-rays have their validity in the channel, and the others in each signal.
    validity = np.fmin(
        ids.numbers(signal.beside("validity"), array, n_channels),
        ids.numbers("validity", array, n_channels),
    )
    flags = ids.series(signal.beside("validity_timed"), array)
    flags = flags or ids.series("validity_timed/data", array)
    for is_marked, meaning in (
        (validity <= _INVALID, "invalid, so they are not read"),
        (validity == -1, "doubtful"),
    ):
        if marked := [name for name, mark in zip(names, is_marked, strict=True) if mark]:
            notes.append(f"The entry marks these channels as {meaning}: {some_of(marked)}.")

    def read(row: int, band: int, start: int, stop: int) -> Float64:
        values = data.read(row, start, stop, band)
        if flags and flags.lengths[row : row + 1] == [data.lengths[row]]:
            marks = flags.read(row, start, stop)
            # Far lower numbers stand for a flag that was never set.
            return np.where((marks <= _INVALID) & (marks > -999_999_999), np.nan, values)
        return values

    for row, name in enumerate(names):
        empty = Channel(name, position=(r[row], z[row]), phi=phi[row], theta=theta[row])
        timing = timings[row] if row < len(timings) and not validity[row] <= _INVALID else None
        if not isinstance(timing, Timing):
            yield empty, timing
            continue
        for band in range(data.n_bands[row]):
            channel = replace(
                empty,
                name=f"{name}_band{band + 1}" if data.n_bands[row] > 1 else name,
                read=partial(read, row, band),
                n_samples=data.lengths[row],
                timing=timing,
                units=units,
                block_size=data.block_size,
            )
            yield channel, None


def _names(signal: _Signal, n_channels: int, notes: list[str]) -> list[str]:
    """Take the names, or else dictionary 3's identifiers, if they tell the channels apart."""
    stated = [signal.ids.texts(it, signal.array, n_channels) for it in ("name", "identifier")]
    for texts in filter(any, stated):
        names = [text or str(row) for row, text in enumerate(texts)]
        if len(set(names)) == n_channels:
            return names
    if any(map(any, stated)):
        notes.append(f"The names in {signal.label} repeat, so the channels are numbered.")
    return [str(row) for row in range(n_channels)]


def _geometry(signal: _Signal, n_channels: int, notes: list[str]) -> list[Float64]:
    """Return R, z, phi and theta. A probe's `poloidal_angle` is only where it points."""
    ids, array = signal.ids, signal.array
    found, is_timed = [], False
    for name in ("r", "z", "phi", "theta"):
        path = f"position/{name}"
        found.append(values := ids.numbers(path, array, n_channels))
        # An ECE channel's position has a time, and before dictionary 3.42 it is a signal.
        if series := ids.series(path, array) or ids.series(f"{path}/data", array):
            for row, length in enumerate(series.lengths):
                start = max(0, length - _POSITION_VALUES) // 2
                middle = series.read(row, start, min(length, start + _POSITION_VALUES))
                if len(known := middle[np.isfinite(middle)]):
                    values[row] = np.median(known)
                    is_timed |= bool(np.ptp(known) > 0)
    if is_timed:
        notes.append("The positions change in time. Those in the middle of the record are stored.")
    first, second = (
        ids.numbers(f"line_of_sight/{point}_point/phi", array, n_channels)
        for point in ("first", "second")
    )
    is_poloidal = np.abs(np.angle(np.exp(1j * (first - second)))) < _MAX_TILT
    found[2] = np.where(np.isnan(found[2]) & is_poloidal, first, found[2])
    return found
