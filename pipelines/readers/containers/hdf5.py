"""HDF5, which includes NetCDF-4."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import h5py

from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.variable import Variable, used_attributes

# For each dataset, and a KSTAR file has 192. Newer HDF5 versions default to eight times this.
_CHUNK_CACHE_BYTES = 2**20


def is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    path.open("rb").close()  # h5py would answer "no" for a file that we may not read
    return bool(h5py.is_hdf5(path))


def open_file(path: Path) -> Any:
    try:
        # File locks fail on NERSC's home file system.
        return h5py.File(path, "r", locking=False, rdcc_nbytes=_CHUNK_CACHE_BYTES)
    except OSError as error:
        if "locking" not in str(error):
            raise
        # This process has the file open already, as a notebook may, and the settings must match.
        return h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)


def plain_offset(dataset: Any, file: Any) -> int | None:
    """Where in `file` the values lie, if they are there in one piece and as NumPy holds them."""
    is_plain = (
        dataset.id.fileno == file.id.fileno
        and dataset.id.get_storage_size() == dataset.nbytes
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    )
    offset: int | None = dataset.id.get_offset() if is_plain else None
    return offset


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, Variable]]:
    with open_file(path) as file:
        yield {name: as_variable(name, dataset) for name, dataset in datasets_in(file)}


def datasets_in(group: Any, prefix: str = "", ancestors: Any = ()) -> Iterator[tuple[str, Any]]:
    """Under every name that links give them, which h5py's own walk does not."""
    ancestors = [*ancestors, group]
    for name, item in group.items():
        if isinstance(item, h5py.Group) and item not in ancestors:
            yield from datasets_in(item, f"{prefix}{name}/", ancestors)
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            is_bare_dimension = "not a netCDF variable" in as_text(item.attrs.get("NAME", ""))
            if not is_bare_dimension:
                yield prefix + name, item


def as_variable(name: str, dataset: Any) -> Variable:
    file, folders = dataset.file, PurePosixPath("/", name).parents
    return Variable(
        name,
        dataset.shape,
        dataset.dtype,
        dataset.__getitem__,
        tuple(_dimension_name(dataset, axis) for axis in range(dataset.ndim)),
        used_attributes(dataset.attrs),
        grain=grain_of(dataset),
        inherited=tuple(used_attributes(file[str(it)].attrs) for it in folders),
    )


def grain_of(dataset: Any) -> tuple[int, ...]:
    return tuple(dataset.chunks or ())


def _dimension_name(dataset: Any, axis: int) -> str | None:
    dimension = dataset.dims[axis]
    if len(dimension):
        return str(dimension[0].name.rpartition("/")[2])
    if dataset.is_scale and axis == 0:
        return str(dataset.name.rpartition("/")[2])
    return dimension.label or None
