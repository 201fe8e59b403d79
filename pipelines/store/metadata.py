"""Create and change Zarr's metadata. No other module writes a `zarr.json`.

A group is a store, or its `timings` or `slow_values`. Each of its arrays has a `zarr.json`, and the
group's own one, its root, has the attributes and a consolidated copy of the arrays' metadata.
Readers go by the root, so it is always written last: they see a group as it was before a change or
as it is after it.
"""

import copy
import json
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import zarr
from zarr.codecs import Crc32cCodec

from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.schema import ArraySpec
from intershot.pipelines.system.durable import sync, write_durably

# These arrays label a dimension but have another name, so xarray must be told what they are.
_COORDINATES = ("ref", "cmp", "R", "z", "phi", "theta")


def create_group(
    folder: Path, specs: Sequence[ArraySpec], attributes: dict[str, Any], staging: Path
) -> None:
    """Write every array's metadata and known values into `folder`, and then the root."""
    coordinates = [spec for spec in specs if spec.name in _COORDINATES and spec.values is not None]
    arrays = {spec.name: _create_array(folder / spec.name, spec, coordinates) for spec in specs}
    root = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attributes | _coordinates_attribute(coordinates),
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": arrays},
    }
    _publish_root(folder, root, staging)


def add_group(
    folder: Path, specs: Sequence[ArraySpec], attributes: dict[str, Any], staging: Path
) -> None:
    """Add a group to a store that may be being read: build it in `staging`, and move it in."""
    draft = staging / secrets.token_hex(8)
    draft.mkdir()
    create_group(draft, specs, attributes, staging)
    draft.rename(folder)


def update_attributes(store: Store, changes: dict[str, Any], staging: Path) -> None:
    """Replace some of a store's attributes on disk. `store` keeps those that it was opened with."""
    editor = GroupEditor(store.path, store.root, staging)
    editor.attributes.update(changes)
    editor.publish()


class GroupEditor:
    """Changes a group while it is being read. Readers see nothing of that until `publish`."""

    def __init__(self, folder: Path, root: dict[str, Any], staging: Path) -> None:
        self._folder, self._staging = folder, staging
        self.root = copy.deepcopy(root)
        """The root as it will be published."""
        self.attributes: dict[str, Any] = self.root["attributes"]
        """The group's attributes, which may be changed in place."""
        self._arrays: dict[str, Any] = self.root["consolidated_metadata"]["metadata"]

    def lengthen_dimension(self, dimension: str, length: int) -> None:
        """Lengthen every array whose first dimension has this name."""
        for name, metadata in self._arrays.items():
            if metadata["dimension_names"][0] == dimension:
                self.lengthen_array(name, length)

    def lengthen_array(self, name: str, length: int) -> None:
        """Give an array at least `length` rows, and write its own metadata at once."""
        metadata = self._arrays[name]
        if metadata["shape"][0] < length:
            metadata["shape"][0] = length
            encoded = json.dumps(metadata).encode()
            write_durably(self._folder / name / "zarr.json", [encoded], self._staging)

    def publish(self) -> None:
        _publish_root(self._folder, self.root, self._staging)


def read_metadata(folder: Path) -> dict[str, Any]:
    """Read the `zarr.json` of a group or an array."""
    metadata: dict[str, Any] = json.loads((folder / "zarr.json").read_bytes())
    return metadata


def _publish_root(folder: Path, root: dict[str, Any], staging: Path) -> None:
    """Replace a group's root in one step, durably."""
    text = json.dumps(root, indent=1, allow_nan=False)
    write_durably(folder / "zarr.json", [text.encode()], staging)


def remove_root(folder: Path) -> None:
    """Remove a group's root durably, so that no reader trusts arrays that are being replaced."""
    (folder / "zarr.json").unlink(missing_ok=True)
    sync(folder)


def _create_array(
    folder: Path, spec: ArraySpec, coordinates: Sequence[ArraySpec]
) -> dict[str, Any]:
    """Create an array durably, with its values if they are known, and return its metadata."""
    attributes = spec.attributes
    if spec.values is None:
        labels = [other for other in coordinates if other.dimensions[0] in spec.dimensions]
        attributes = attributes | _coordinates_attribute(labels)
    array = zarr.create_array(
        folder,
        shape=spec.shape,
        dtype=spec.dtype,
        chunks=spec.inner_shape or spec.block_shape,
        shards=spec.block_shape if spec.inner_shape else None,
        fill_value=spec.fill_value,
        compressors=Crc32cCodec(),
        # The keys are flat, because with slashes every shard would cost two folders as well.
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=spec.dimensions,
        attributes=attributes,
        zarr_format=3,
    )
    if spec.values is not None:
        array[...] = spec.values
    for path in [*folder.glob("c.*"), folder / "zarr.json", folder]:
        sync(path)
    return read_metadata(folder)


def _coordinates_attribute(coordinates: Sequence[ArraySpec]) -> dict[str, str]:
    return {"coordinates": " ".join(spec.name for spec in coordinates)} if coordinates else {}
