"""HDF5, which includes NetCDF-4. The ECEI readers open their files through this module too."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import h5py

from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.variable import Variable, used_attributes

# Each dataset has a cache, a KSTAR file has 192 datasets, and a worker may read several shots at
# once. HDF5 defaults to 8 or 64 times this size.
_CHUNK_CACHE_BYTES = 2**17


def is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    path.open("rb").close()  # raises PermissionError, where h5py would only answer "no"
    return bool(h5py.is_hdf5(path))


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, Variable]]:
    with open_file(path) as file:
        yield {name: as_variable(name, dataset) for name, dataset in datasets_in(file)}


def open_file(path: Path) -> Any:
    """Open an `h5py.File` for reading, without a file lock: those fail on NERSC's home folders."""
    try:
        return h5py.File(path, "r", locking=False, rdcc_nbytes=_CHUNK_CACHE_BYTES)
    except OSError as error:
        if "locking" not in str(error):
            raise
        # This process has the file open already, as a notebook may, and the settings must match.
        return h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)


def datasets_in(
    group: Any, prefix: str = "", ancestors: Sequence[Any] = ()
) -> Iterator[tuple[str, Any]]:
    """Yield the datasets below `group`, under every name that links give them.

    h5py's own `visititems` would give each only one name.
    """
    ancestors = [*ancestors, group]
    for name, item in group.items():
        if isinstance(item, h5py.Group) and item not in ancestors:
            yield from datasets_in(item, f"{prefix}{name}/", ancestors)
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            # NetCDF-4 keeps a dimension without coordinates as a dataset, and marks it so.
            is_bare_dimension = "not a netCDF variable" in as_text(item.attrs.get("NAME", ""))
            if not is_bare_dimension:
                yield prefix + name, item


def as_variable(name: str, dataset: Any) -> Variable:
    file = dataset.file
    groups = [file[str(parent)] for parent in PurePosixPath("/", name).parents]
    return Variable(
        name,
        dataset.shape,
        dataset.dtype,
        dataset.__getitem__,
        dimensions=tuple(_dimension_name(dataset, axis) for axis in range(dataset.ndim)),
        attributes=used_attributes(dataset.attrs),
        inherited=tuple(used_attributes(group.attrs) for group in groups),
        block_shape=dataset.chunks or (),
    )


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


def _dimension_name(dataset: Any, axis: int) -> str | None:
    """Name an axis after the dimension scale that is attached to it, or else by its label."""
    dimension = dataset.dims[axis]
    if len(dimension):
        return str(dimension[0].name.rpartition("/")[2])
    if dataset.is_scale and axis == 0:
        return str(dataset.name.rpartition("/")[2])
    return dimension.label or None
