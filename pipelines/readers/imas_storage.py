"""Find an IMAS entry's files, and read the arrays in them in pieces, without ever writing.

IMAS-Python's HDF5 back end opens an entry for writing even in the mode "r": it changes the files'
modification times, and locks out every other reader. Both of its back ends also read only whole
signals. So the files are opened with h5py, which both formats allow. Each keeps one quantity of
all channels in one padded array, and the channels' true shapes in another.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.diagnostic import MAX_CHANNELS
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.hdf5 import is_hdf5, open_file
from intershot.pipelines.readers.containers.variable import check_text_size
from intershot.pipelines.readers.revision import revision_of, watching_for_change

_MASTER = "master.h5"
_TIME_MODE = "ids_properties/homogeneous_time"
# IMAS's marks for a missing float and integer, and netCDF's.
_EMPTY = (-9e40, 9.969209968386869e36, -999_999_999, -2_147_483_647)
_VALUES_AT_ONCE = 2**18
_URI = re.compile(r"imas:/?(?P<backend>\w+)\?(?P<query>[^#]*)(#.*)?")


def is_entry(path: Path) -> bool:
    """Recognise a folder of the HDF5 back end, one of its files, or an IMAS netCDF file."""
    if not is_hdf5(path := path / _MASTER if path.is_dir() else path):
        return False
    with open_file(path) as file:
        if "HDF5_BACKEND_VERSION" in file.attrs or _is_netcdf(file):
            return True
        return len(file) == 1 and f"{next(iter(file))}/{_TIME_MODE.replace('/', '&')}" in file


def path_in_uri(uri: str) -> Path:
    """Return the folder or the file that an `imas:` URI names on this machine."""
    if not (match := _URI.fullmatch(uri)) or match["backend"].lower() not in ("hdf5", "netcdf"):
        raise InputError(
            f"Of IMAS's URIs, Intershot reads only local ones like imas:hdf5?path=FOLDER, and not "
            f"{uri}. Copy the entry with IMAS-Python: imas convert URI VERSION entry.nc"
        )
    query = dict(item.partition("=")[::2] for item in re.split("[;&?]", match["query"]))
    if query.get("path"):
        return Path(query["path"])
    query.setdefault("pulse", query.get("shot", ""))
    parts = [query.get(key, "") for key in ("user", "database", "version", "pulse", "run")]
    if not all(parts):
        raise InputError(f"{uri} needs a path, or else a user, database, version, pulse and run.")
    if parts[0] == "public":
        if "IMAS_HOME" not in os.environ:
            raise InputError(f"{uri} is of the public database, but IMAS_HOME is not set.")
        return Path(os.environ["IMAS_HOME"], "shared/imasdb", *parts[1:])
    if parts[0].startswith("/"):
        return Path(*parts)
    return Path(f"~{parts[0]}", "public/imasdb", *parts[1:]).expanduser()


def _is_netcdf(file: Any) -> bool:
    return as_text(file.attrs.get("Conventions", "")) == "IMAS"


def _with_nan(values: NDArray[Any]) -> Float64:
    values = np.asarray(values, np.float64)
    for mark in _EMPTY[:2]:
        if (is_empty := values == mark).any():
            values = np.where(is_empty, np.nan, values)
    return values


class Series:
    """One quantity of every channel, against time, and perhaps in several energy bands."""

    def __init__(self, dataset: Any, shapes: Any | None, *, is_time_last: bool) -> None:
        self._dataset, self._time_axis = dataset, -1 if is_time_last else 1
        self.ndim: int = dataset.ndim - 1
        if len(dataset) > MAX_CHANNELS:
            raise InputError(
                f"{dataset.name} has {len(dataset):,} channels, over the limit of {MAX_CHANNELS:,}."
            )
        full = np.tile(dataset.shape[1:], (len(dataset), 1))
        stated = full if shapes is None else np.clip(shapes[()], 0, full)
        self.lengths: list[int] = stated[:, -1 if is_time_last else 0].tolist()
        self.n_bands: list[int] = stated[:, 0 if is_time_last else -1].tolist()
        if self.ndim == 1:
            self.n_bands = [1] * len(dataset)
        chunks = dataset.chunks or (1,) * dataset.ndim
        self.block_size: int = chunks[self._time_axis]
        self._n_together: int = chunks[0]
        self._held: tuple[tuple[int, int, int], NDArray[Any]] | None = None

    def read(self, row: int, start: int, stop: int, band: int = 0) -> Float64:
        """Read part of one channel. Those that are compressed with it are kept for the next."""
        first = row - row % self._n_together
        if self._held is None or self._held[0] != (first, start, stop):
            self._held = None
            self._held = (first, start, stop), self._block(first, start, stop)
        values = self._held[1][row - first]
        return _with_nan(values if self.ndim == 1 else values[band])

    def repeats(self) -> list[bool]:
        """Tell for each channel whether it equals the one before, in one pass over the file."""
        is_same = np.diff(self.lengths, prepend=-1) == 0
        step = self.block_size * max(1, _VALUES_AT_ONCE // (self.block_size * self._n_together))
        for start in range(0, max(self.lengths), step):
            previous = None
            for first in range(0, len(is_same), self._n_together):
                for row, values in enumerate(self._block(first, start, start + step), first):
                    is_same[row] &= previous is not None and np.array_equal(values, previous)
                    previous = values
        return [bool(it) for it in is_same]

    def _block(self, first: int, start: int, stop: int) -> NDArray[Any]:
        index = [slice(first, first + self._n_together), *[slice(None)] * self.ndim]
        index[self._time_axis] = slice(start, stop)
        return np.moveaxis(np.asarray(self._dataset[tuple(index)]), self._time_axis, -1)


class Ids:
    """One occurrence of an IDS. Paths are the data dictionary's, such as `position/r`."""

    def __init__(self, name: str, occurrence: int, group: Any) -> None:
        self.name, self._group = name, group
        self.label = f"{name}:{occurrence}" if occurrence else name
        self._is_netcdf = _is_netcdf(group.file)
        stated = self.dataset("ids_properties/version_put/data_dictionary")
        fallback = group.file.attrs.get("data_dictionary_version", "")
        if stated is not None:
            check_text_size(stated.name, stated.nbytes)
        self.version = as_text(fallback if stated is None else stated[()])
        mode = self.dataset(_TIME_MODE)
        self.is_homogeneous = mode is not None and bool(mode[()] == 1)

    def dataset(self, path: str, array: str = "") -> Any | None:
        """Return a node of the IDS itself, or of every element of an `array` of structures."""
        return self._group.get(self._stored_name(path, array))

    def signals(self) -> Iterator[tuple[str, str]]:
        """Yield the array and the path of each filled signal, such as `channel` and `t_e/data`."""
        form = r"(\w+)\.((?:\w+\.)*data)" if self._is_netcdf else r"(\w+)\[\]&((?:\w+&)*data)"
        for name in self._group:
            if (match := re.fullmatch(form, name)) and self._group[name].ndim in (2, 3):
                array, path = match[1], re.sub("[.&]", "/", match[2])
                is_array = not self._is_netcdf or f"{array}:i" in self._group
                if is_array and (series := self.series(path, array)) and any(series.lengths):
                    yield array, path

    def series(self, path: str, array: str) -> Series | None:
        if (dataset := self.dataset(path, array)) is None or dataset.ndim < 2 or not dataset.size:
            return None
        # The HDF5 back end keeps each channel's axes in Fortran's order.
        return Series(dataset, self._shapes(path, array), is_time_last=self._is_netcdf)

    def count(self, array: str) -> int:
        """Return the number of elements, of which the last may have no samples."""
        if self._is_netcdf:
            return len(self._group[f"{array}:i"])
        stated = self._group.get(f"{array}[]&AOS_SHAPE")
        return 0 if stated is None else int(stated[0])

    def texts(self, path: str, array: str, n_channels: int) -> list[str]:
        dataset = self.dataset(path, array)
        if dataset is not None:
            check_text_size(dataset.name, dataset.nbytes)
        found = [] if dataset is None else [as_text(item) for item in dataset[:n_channels]]
        return found + [""] * (n_channels - len(found))

    def numbers(self, path: str, array: str, n_channels: int) -> Float64:
        """Return one number for each channel, or NaN where it has none."""
        values = np.full(n_channels, np.nan)
        if (dataset := self.dataset(path, array)) is not None and dataset.ndim == 1:
            stored = dataset[:n_channels]
            values[: len(stored)] = np.where(np.isin(stored, _EMPTY), np.nan, stored)
        return values

    def values(self, path: str, *indices: int) -> Float64:
        """Read a node such as `time_slice[]/profiles_1d/q`, with NaN for what is missing.

        With an index for each `[]`, that element's values come in their true shape. Without any,
        all elements' do, padded. The result is empty if the node is absent.
        """
        if (dataset := self.dataset(path)) is None:
            return np.empty(0)
        stored = np.asarray(dataset[indices])
        values = np.where(np.isin(stored, _EMPTY), np.nan, stored)
        if not indices:
            return values
        if (shapes := self._shapes(path)) is not None:
            values = values[tuple(map(slice, shapes[indices]))]
        return values if self._is_netcdf else values.T

    def is_filled(self, path: str, depth: int) -> NDArray[np.bool_]:
        """Tell which elements have values in a node that lies in `depth` arrays of structures."""
        if (dataset := self.dataset(path)) is None:
            return np.zeros((0,) * depth, bool)
        if (shapes := self._shapes(path)) is None:
            return np.ones(dataset.shape[:depth], bool)
        return np.asarray((shapes[()] > 0).all(axis=-1))

    def _shapes(self, path: str, array: str = "") -> Any | None:
        suffix = ":shape" if self._is_netcdf else "_SHAPE"
        return self._group.get(self._stored_name(path, array) + suffix)

    def _stored_name(self, path: str, array: str) -> str:
        if self._is_netcdf:
            return f"{array}/{path}".strip("/").replace("[]", "").replace("/", ".")
        return (f"{array}[]/{path}" if array else path).replace("/", "&")


class Entry:
    """The IDSs of an entry, whose files are opened when needed and stay open with `stack`."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._stack = stack
        self._files: dict[Path, Any] = {}
        self._checks: list[Any] = []
        self.is_netcdf = False
        self._places: dict[tuple[str, int], tuple[Path, str]] = {}
        with open_file(path / _MASTER if path.is_dir() else path) as file:
            self.is_netcdf = _is_netcdf(file)
            for name in file:
                if self.is_netcdf:
                    numbers = file[name] if isinstance(file[name], h5py.Group) else ()
                    for number in filter(str.isdigit, numbers):
                        self._places[name, int(number)] = path, f"{name}/{number}"
                    continue
                is_linked = isinstance(file.get(name, getlink=True), h5py.ExternalLink)
                home = Path(file.filename).with_name(f"{name}.h5") if is_linked else path
                base, _, number = name.rpartition("_")
                self._places[(base, int(number)) if number.isdigit() else (name, 0)] = home, name

    @property
    def contents(self) -> list[tuple[str, int]]:
        """The IDSs' names and occurrences. People often copy only some of an entry's files."""
        return [key for key, (path, _) in self._places.items() if path.exists()]

    def ids(self, name: str, occurrence: int) -> Ids:
        path, group = self._places[name, occurrence]
        if path not in self._files:
            self._checks.append(self._stack.enter_context(watching_for_change(path)))
            self._files[path] = self._stack.enter_context(open_file(path))
        return Ids(name, occurrence, self._files[path][group])

    def revision(self) -> str:
        """Digest the files that were opened, so that other IDSs may be added to the entry."""
        return "".join(map(revision_of, self._files))

    def check_unchanged(self) -> None:
        for check in self._checks:
            check()
