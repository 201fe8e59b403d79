"""Create and change Zarr's metadata. No other module writes a `zarr.json`.

A group is a store, or its `timings` or `slow_values`. Each of its arrays has a `zarr.json`, and the
group's own one, its root, has the attributes and a consolidated copy of the arrays' metadata.
Readers go by the root, so it is always written last: they see a group as it was before a change or
as it is after it. Every `zarr.json` is sealed with a checksum, and a root has a spare.
"""

import copy
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec
from zarr.storage import MemoryStore, StorePath

from intershot.pipelines.store.reading import FIRST_CHECKSUMS, Store
from intershot.pipelines.store.schema import NUMERIC_LABELS, ArraySpec
from intershot.pipelines.store.seal import sealed, unsealed
from intershot.pipelines.store.spare import STORE_SPARE, write_spare
from intershot.pipelines.system.durable import sync, write_durably

# These arrays label a dimension but have another name, so xarray must be told what they are.
_COORDINATES = ("ref", "cmp", "R", "z", "phi", "theta")
# A run need not write to these arrays. They get their first file at once, so that a store without
# it is known to have lost it.
_BEGUN_AT_ONCE = ("chunk_status", "activity")


def create_group(
    folder: Path, specs: Sequence[ArraySpec], attributes: dict[str, Any], staging: Path
) -> None:
    """Write every array's metadata and known values into `folder`, and then the root."""
    coordinates = [spec for spec in specs if spec.name in _COORDINATES and spec.values is not None]
    arrays = {spec.name: _create_array(folder / spec.name, spec, coordinates) for spec in specs}
    root = make_root(attributes | _coordinates_attribute(coordinates), arrays)
    _publish_root(folder, root, staging)
    write_spare(folder, root, staging)


def make_root(attributes: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Return the root of a group with these attributes, and these arrays' metadata by name."""
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attributes,
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": arrays},
    }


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
            if (metadata.get("dimension_names") or [None])[0] == dimension:
                self.lengthen_array(name, length)

    def lengthen_array(self, name: str, length: int) -> None:
        """Give an array at least `length` rows, and write its own metadata at once."""
        metadata = self._arrays[name]
        if metadata["shape"][0] < length:
            metadata["shape"][0] = length
            self.write_array(name)

    def write_array(self, name: str) -> None:
        """Make an array's own metadata equal to the root's copy of it."""
        content = sealed(self._arrays[name])
        write_durably(self._folder / name / "zarr.json", [content], self._staging)

    def publish(self, *, only_grew: bool = False) -> None:
        """Replace the root. Mere growth leaves the spare as it is, since the arrays record it."""
        _publish_root(self._folder, self.root, self._staging)
        if not only_grew:
            write_spare(self._folder, self.root, self._staging)


def read_metadata(folder: Path) -> dict[str, Any]:
    """Read the `zarr.json` of a group or an array. A damaged one raises a ValueError."""
    try:
        return unsealed((folder / "zarr.json").read_bytes())
    except ValueError as error:
        raise ValueError(f"{folder / 'zarr.json'} {error}") from None


def encode_array(metadata: dict[str, Any], values: NDArray[Any]) -> dict[str, bytes]:
    """Return the content of the files of a small array with these values, by their names."""
    files: dict[str, Any] = {}
    array = zarr.Array.from_dict(StorePath(MemoryStore(files)), copy.deepcopy(metadata))
    array.with_config({"write_empty_chunks": True})[...] = values
    return {name: content.to_bytes() for name, content in files.items()}


def _publish_root(folder: Path, root: dict[str, Any], staging: Path) -> None:
    """Replace a group's root in one step, durably."""
    write_durably(folder / "zarr.json", [sealed(root, indent=1)], staging)


def remove_root(folder: Path) -> None:
    """Remove a store's root durably, so that no reader trusts arrays that are being replaced.

    The spare and the checksums go first. With either, the store would look like one to repair.
    """
    for file in (folder / STORE_SPARE, folder / FIRST_CHECKSUMS):
        if file.exists():
            file.unlink()
            sync(file.parent)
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
    elif spec.name in NUMERIC_LABELS:  # so that a loop over xarray's data variables never meets it
        attributes = attributes | _coordinates_attribute([spec])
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
        config={"write_empty_chunks": True},
    )
    if spec.values is not None:
        array[...] = spec.values
    elif spec.name in _BEGUN_AT_ONCE:
        array[0] = spec.fill_value
    metadata = read_metadata(folder)
    (folder / "zarr.json").write_bytes(sealed(metadata))
    for path in [*folder.glob("c.*"), folder / "zarr.json", folder]:
        sync(path)
    return metadata


def _coordinates_attribute(coordinates: Sequence[ArraySpec]) -> dict[str, str]:
    return {"coordinates": " ".join(spec.name for spec in coordinates)} if coordinates else {}
