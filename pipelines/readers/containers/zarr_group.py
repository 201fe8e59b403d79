"""Zarr groups and single arrays, versions 2 and 3."""

import base64
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import zarr
from zarr.errors import ContainsArrayError, GroupNotFoundError

from intershot.pipelines.readers.containers.variable import Variable, used_attributes


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


@contextmanager
def open_zarr(path: Path) -> Iterator[dict[str, Variable]]:
    with warnings.catch_warnings():
        # Stray files and string types outside the standard are of no concern to a reader.
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", FutureWarning)
        members: dict[str, Any]
        try:
            root = zarr.open_group(path, mode="r", use_consolidated=False)
            members = {".": root, **dict(root.members(max_depth=None))}
        except (ContainsArrayError, GroupNotFoundError):
            members = {"signal": zarr.open_array(path, mode="r")}
    arrays = sorted(name for name, it in members.items() if isinstance(it, zarr.Array))
    yield {name: _variable(name, members) for name in arrays}


def _variable(name: str, members: dict[str, Any]) -> Variable:
    array, folders = members[name], map(str, PurePosixPath(name).parents)
    inherited = tuple(used_attributes(members[it].attrs) for it in folders if it in members)
    attributes = used_attributes(array.attrs)
    if array.metadata.zarr_format == 3:
        dimensions = array.metadata.dimension_names or ()
        if isinstance(attributes.get("_FillValue"), str) and array.dtype.kind == "f":
            # xarray keeps a float's fill value as the base64 of a double.
            (attributes["_FillValue"],) = struct.unpack(
                "<d", base64.b64decode(attributes["_FillValue"])
            )
    else:
        dimensions = array.attrs.get("_ARRAY_DIMENSIONS", ())
        # In version 2, xarray keeps it in Zarr's own field, where 0 is only Zarr's default.
        if dimensions and array.fill_value:
            attributes.setdefault("_FillValue", array.fill_value)

    def has_holes() -> bool:
        return bool(array.nchunks_initialized < array.nchunks)

    facts = tuple(dimensions), attributes, has_holes, array.chunks, inherited
    return Variable(name, array.shape, array.dtype, array.__getitem__, *facts)
