"""HDF5, which includes NetCDF-4. The ECEI readers open their files through this module too."""

import importlib
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from io import RawIOBase
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.encoding import netcdf_default_fill
from intershot.pipelines.readers.containers.plain import Place, PlainArray
from intershot.pipelines.readers.containers.variable import ReadPart, Variable, used_attributes
from intershot.pipelines.system.extras import require_extra

# Each dataset has a cache, a KSTAR file has 192 datasets, and a worker may read several shots at
# once. HDF5 defaults to 8 or 64 times this size.
_CHUNK_CACHE_BYTES = 2**17
# HDF5's own fill value marks missing samples only if it is this far from zero. A smaller one, such
# as -1, is as likely to be a measurement.
_MIN_FLOAT_FILL, _MIN_INTEGER_FILL = 999, 2**15 - 1
# Each level of linked groups can double the names, so only so many lead on to a group's subgroups.
_MAX_NAMES_OF_GROUP = 64
_FILTERS = {307: "bzip2", 32001: "Blosc", 32004: "LZ4", 32008: "Bitshuffle", 32015: "Zstd"}


def is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    path.open("rb").close()  # raises PermissionError, where h5py would only answer "no"
    return bool(h5py.is_hdf5(path))


@contextmanager
def open_hdf5(path: Path | RawIOBase) -> Iterator[dict[str, Variable]]:
    with open_file(path) as file:
        shared = _File(file)
        variables = {name: shared.variable(name, dataset) for name, dataset in datasets_in(file)}
        yield _padded_to_dimensions(variables) if shared.is_netcdf else variables


def open_file(path: Path | RawIOBase) -> Any:
    """Open an `h5py.File` for reading, without a file lock: those fail on NERSC's home folders."""
    try:
        return h5py.File(path, "r", locking=False, rdcc_nbytes=_CHUNK_CACHE_BYTES)
    except OSError as error:
        if "locking" not in str(error):
            raise
        # This process has the file open already, as a notebook may, and the settings must match.
        return h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)


def datasets_in(
    group: Any, prefix: str = "", ancestors: Sequence[Any] = (), visits: Counter[Any] | None = None
) -> Iterator[tuple[str, Any]]:
    """Yield the datasets below `group`, under every name that links give them.

    h5py's own `visititems` would give each only one name.
    """
    ancestors = [*ancestors, group]
    visits = Counter() if visits is None else visits
    visits[group.id] += 1
    for name, item in group.items():
        if isinstance(item, h5py.Group) and item not in ancestors:
            if visits[group.id] <= _MAX_NAMES_OF_GROUP:
                yield from datasets_in(item, f"{prefix}{name}/", ancestors, visits)
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            # NetCDF-4 keeps a dimension without coordinates as a dataset, and marks it so.
            is_bare_dimension = "not a netCDF variable" in as_text(item.attrs.get("NAME", ""))
            if not is_bare_dimension:
                yield prefix + name, item


def as_variable(name: str, dataset: Any) -> Variable:
    """Wrap a single dataset. `name` need not be its path in the file."""
    return replace(_File(dataset.file).variable(dataset.name.lstrip("/"), dataset), name=name)


class _File:
    """Makes variables of a file's datasets, and looks up only once what they have in common."""

    def __init__(self, file: Any) -> None:
        self._file, self._is_local = file, is_local(file)
        self.is_netcdf = "_NCProperties" in file.attrs
        self._attributes_of = cache(lambda group: used_attributes(file[group].attrs))

    def _place_of(self, dataset: Any) -> Place | None:
        offset = contiguous_offset(dataset, self._file) if self._is_local else None
        return None if offset is None else Place(self._file.id.get_vfd_handle, offset)

    def variable(self, name: str, dataset: Any) -> Variable:
        attributes = dataset.attrs
        stated = set(attributes)
        has_dimensions = not stated.isdisjoint(("DIMENSION_LIST", "DIMENSION_LABELS", "CLASS"))
        scales: list[str | None] = [None] * dataset.ndim
        dimensions = scales
        if has_dimensions:
            scales = [_scale_name(dataset, axis) for axis in range(dataset.ndim)]
            dimensions = [
                scale.rpartition("/")[2] if scale else dataset.dims[axis].label or None
                for axis, scale in enumerate(scales)
            ]
        is_netcdf = self.is_netcdf or bool(stated & {"_Netcdf4Dimid", "_Netcdf4Coordinates"})
        reader = cache(partial(_reader_of, dataset))
        parts = name.split("/")
        groups = ("/" + "/".join(parts[:depth]) for depth in reversed(range(len(parts))))
        return Variable(
            name,
            dataset.shape,
            dataset.dtype,
            PlainArray(lambda index: reader()(index), cache(partial(self._place_of, dataset))),
            dimensions=tuple(dimensions),
            attributes=used_attributes(attributes) if stated else {},
            inherited=tuple(map(self._attributes_of, groups)),
            block_shape=dataset.chunks or (),
            has_holes=partial(_has_holes, dataset),
            coordinates=tuple(scales),
            default_fill=_default_fill(dataset, is_netcdf=is_netcdf),
            check_readable=partial(load_filters, dataset),
        )


def _reader_of(dataset: Any) -> ReadPart:
    """Choose how to read a dataset.

    h5py's indexing converts a table's type anew for each read, and clears the result first. The
    low-level interface is faster, and is safe where the file has bytes for every record.
    """
    load_filters(dataset)
    shape, dtype = dataset.shape, dataset.dtype
    is_table = shape and dtype.names and not dtype.hasobject
    if not is_table or dataset.chunks or dataset.id.get_storage_size() != dataset.nbytes:
        return lambda index: np.asarray(dataset[index])
    memory_type = h5py.h5t.py_create(dtype)

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        wanted = (range(length)[part] for length, part in zip(shape, index, strict=True))
        starts, counts, steps = zip(*((it.start, len(it), it.step) for it in wanted), strict=True)
        values = np.empty(counts, dtype)
        if values.size:
            space = dataset.id.get_space()
            space.select_hyperslab(starts, counts, steps)
            dataset.id.read(h5py.h5s.create_simple(counts), space, values, memory_type)
        return values

    return read


def load_filters(dataset: Any) -> None:
    """Load the plug-ins that decompress a dataset, or raise an InputError that names them."""
    pipeline = dataset.id.get_create_plist()
    for code, *_ in map(pipeline.get_filter, range(pipeline.get_nfilters())):
        _forget_netcdf4s_plugins()
        if h5py.h5z.filter_avail(code):
            continue
        name = f"{_FILTERS[code]} (filter {code})" if code in _FILTERS else f"the filter {code}"
        subject = f"'{dataset.name.lstrip('/')}' in {dataset.file.filename}"
        try:
            require_extra("hdf5-filters")
        except InputError as error:
            raise InputError(f"{subject} is compressed with {name}. {error}") from None
        importlib.import_module("hdf5plugin")  # which registers its filters with h5py
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{subject} is compressed with {name}, which hdf5plugin lacks. Set "
                "HDF5_PLUGIN_PATH to the folder that has its plug-in."
            )


@cache
def _forget_netcdf4s_plugins() -> None:
    """Importing netCDF4 points HDF5_PLUGIN_PATH to plug-ins that work only with its own HDF5."""
    for index in reversed(range(h5py.h5pl.size())):
        if Path(os.fsdecode(h5py.h5pl.get(index))).match("netCDF4/plugins"):
            h5py.h5pl.remove(index)


def is_local(file: Any) -> bool:
    """Tell whether HDF5 reads a file through a descriptor, and not through a Python object."""
    return bool(file.driver == "sec2")


def contiguous_offset(dataset: Any, file: Any) -> int | None:
    """Return where in `file` a dataset's bytes start, or None if only HDF5 can read them.

    That is so if they are in another file, in blocks, unwritten, or of a type that NumPy lacks.
    `.id` and `h5t` are h5py's documented low-level interface.
    """
    is_plain = (
        dataset.id.fileno == file.id.fileno
        and dataset.id.get_storage_size() == dataset.nbytes
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    )
    offset: int | None = dataset.id.get_offset() if is_plain else None
    return offset


def _scale_name(dataset: Any, axis: int) -> str | None:
    """Return the full name of the dimension scale that is attached to an axis."""
    if len(dimension := dataset.dims[axis]):
        return str(dimension[0].name.lstrip("/"))
    return str(dataset.name.lstrip("/")) if dataset.is_scale and axis == 0 else None


def _default_fill(dataset: Any, *, is_netcdf: bool) -> float | None:
    if is_netcdf:
        return netcdf_default_fill(dataset.dtype)
    if dataset.dtype.kind not in "iuf":
        return None
    if dataset.id.get_create_plist().fill_value_defined() != h5py.h5d.FILL_VALUE_USER_DEFINED:
        return None
    fill: float = dataset.fillvalue.item()
    least = _MIN_FLOAT_FILL if dataset.dtype.kind == "f" else _MIN_INTEGER_FILL
    return fill if abs(fill) >= least else None


def _has_holes(dataset: Any) -> bool:
    if not dataset.chunks:
        return False
    counts = (
        -(-length // size) for length, size in zip(dataset.shape, dataset.chunks, strict=True)
    )
    return bool(dataset.id.get_num_chunks() < math.prod(counts))


def _padded_to_dimensions(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Pad as NetCDF does: along an unlimited dimension, a dataset ends where its writing did."""
    lengths: dict[str | None, int] = {}
    for variable in variables.values():
        for scale, length in zip(variable.coordinates, variable.shape, strict=True):
            lengths[scale] = max(length, lengths.get(scale, 0))

    def padded(variable: Variable) -> Variable:
        axes = zip(variable.coordinates, variable.shape, strict=True)
        shape = tuple(lengths[scale] if scale else length for scale, length in axes)
        if shape == variable.shape or variable.stored_dtype.kind not in "iuf":
            return variable
        fill = variable.attributes.get("_FillValue", variable.default_fill)
        if fill is None and variable.stored_dtype.kind != "f":
            return variable

        def read(index: tuple[slice, ...]) -> NDArray[Any]:
            wanted = [len(range(length)[part]) for length, part in zip(shape, index, strict=True)]
            values = np.full(wanted, np.nan if fill is None else fill, variable.stored_dtype)
            written = variable.read_stored(index)
            values[tuple(map(slice, written.shape))] = written
            return values

        return replace(variable, shape=shape, read_stored=read)

    return {name: padded(variable) for name, variable in variables.items()}
