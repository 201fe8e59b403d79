"""HDF5, which includes NetCDF-4."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from intershot.pipelines.attributes import as_text
from intershot.pipelines.generic.variable import Variable

# For each dataset, and a KSTAR file has 192. Newer HDF5 versions default to eight times this.
_CHUNK_CACHE_BYTES = 2**20
_USED_ATTRIBUTES = (
    "units",
    "scale_factor",
    "add_offset",
    "_FillValue",
    "missing_value",
    "_Unsigned",
)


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


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, Variable]]:
    variables = {}

    def collect(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.shape is None:
            return
        if "not a netCDF variable" not in as_text(item.attrs.get("NAME", "")):
            attributes = {key: item.attrs[key] for key in _USED_ATTRIBUTES if key in item.attrs}
            dimensions = tuple(_dimension_name(item, axis) for axis in range(item.ndim))
            variables[name] = Variable(
                name, item.shape, item.dtype, item.__getitem__, dimensions, attributes
            )

    with open_file(path) as file:
        file.visititems(collect)
        yield variables


def _dimension_name(dataset: Any, axis: int) -> str | None:
    dimension = dataset.dims[axis]
    if len(dimension):
        return str(dimension[0].name.rpartition("/")[2])
    if dataset.is_scale and axis == 0:
        return str(dataset.name.rpartition("/")[2])
    return dimension.label or None
