"""Zarr groups and single arrays, versions 2 and 3."""

import base64
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import zarr
from zarr.abc.store import Store
from zarr.errors import ContainsArrayError, GroupNotFoundError

from intershot.pipelines.readers.containers.variable import Variable, used_attributes

_MANY_CHUNKS = 10**5


@contextmanager
def open_zarr(path: Path | Store) -> Iterator[dict[str, Variable]]:
    with warnings.catch_warnings():
        # Zarr warns of stray files and of string types outside its standard. Neither matters here.
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", FutureWarning)
        members: dict[str, Any]
        try:
            root = zarr.open_group(path, mode="r", use_consolidated=False)
            members = {".": root, **dict(root.members(max_depth=None))}
        except (ContainsArrayError, GroupNotFoundError):
            members = {"signal": zarr.open_array(path, mode="r")}
    names = sorted(name for name, member in members.items() if isinstance(member, zarr.Array))
    yield {name: _as_variable(name, members) for name in names}


def _as_variable(name: str, members: dict[str, Any]) -> Variable:
    array = members[name]
    parents = [str(parent) for parent in PurePosixPath(name).parents]
    groups = [members[parent] for parent in parents if parent in members]
    attributes = used_attributes(array.attrs)
    if array.metadata.zarr_format == 3:
        dimensions = array.metadata.dimension_names or ()
        if isinstance(attributes.get("_FillValue"), str) and array.dtype.kind == "f":
            # xarray writes a float's fill value as the base64 of a double.
            packed = base64.b64decode(attributes["_FillValue"])
            attributes["_FillValue"] = struct.unpack("<d", packed)[0]
    else:
        dimensions = array.attrs.get("_ARRAY_DIMENSIONS", ())
        # In version 2, xarray uses Zarr's own fill value. A 0 there is only Zarr's default.
        if dimensions and array.fill_value:
            attributes.setdefault("_FillValue", array.fill_value)
    return Variable(
        name,
        array.shape,
        array.dtype,
        array.__getitem__,
        dimensions=tuple(dimensions),
        attributes=attributes,
        inherited=tuple(used_attributes(group.attrs) for group in groups),
        block_shape=array.chunks,
        has_holes=lambda: _has_holes(array),
    )


def _has_holes(array: Any) -> bool:
    # Zarr counts by listing every declared chunk, and a chunk that is stored takes a byte at least.
    if array.nchunks > _MANY_CHUNKS and array.nbytes_stored() < array.nchunks:
        return True
    return bool(array.nchunks_initialized < array.nchunks)
