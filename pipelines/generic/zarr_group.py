"""Zarr groups, versions 2 and 3."""

import base64
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import zarr

from intershot.pipelines.generic.variable import Variable, used_attributes


def is_zarr(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


@contextmanager
def open_zarr(path: Path) -> Iterator[dict[str, Variable]]:
    with warnings.catch_warnings():
        # Stray files and string types outside the standard are of no concern to a reader.
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", FutureWarning)
        root = zarr.open_group(path, mode="r", use_consolidated=False)
        members = sorted(root.members(max_depth=None), key=lambda member: member[0])
    yield {name: _variable(name, it, root) for name, it in members if isinstance(it, zarr.Array)}


def _variable(name: str, array: Any, root: Any) -> Variable:
    attributes = used_attributes(array.attrs, root.attrs)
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

    facts = tuple(dimensions), attributes, has_holes, array.chunks
    return Variable(name, array.shape, array.dtype, array.__getitem__, *facts)
