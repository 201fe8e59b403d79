"""Check a store's metadata, and work out what it should be where it is damaged.

Everything is there twice. An array's `zarr.json` has a copy in the root, and the root has a spare.
Where two copies differ, their seals and the array's files say which is right.
"""

import copy
import json
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import zarr
from zarr.storage import MemoryStore, StorePath

from intershot.pipelines.store.content import CHUNK_ARRAYS, listed_arrays
from intershot.pipelines.store.metadata import make_root
from intershot.pipelines.store.reading import (
    FORMAT,
    LOST,
    NOT_OURS,
    OpenFile,
    check_file,
    listing_of,
    problem_of,
)
from intershot.pipelines.store.schema import COMMON_FIXED_ARRAYS, PACKING, REF_INDEX, SLOW_VALUES
from intershot.pipelines.store.seal import is_sealed, unsealed
from intershot.pipelines.store.shards import layout_of
from intershot.pipelines.store.spare import SLOW_VALUES_SPARE, STORE_SPARE, parse_spare

_LOG = logging.getLogger(__name__)
_SPARES = {"": STORE_SPARE, SLOW_VALUES: SLOW_VALUES_SPARE}
# These keys of an array's metadata say how its files are to be read.
_STORAGE = ("data_type", "chunk_grid", "chunk_key_encoding", "codecs")


class Fault(NamedTuple):
    """One file that is not as it should be."""

    file: str
    """Its path in the store, such as `coherence/c.7.0.0`."""
    problem: str
    """What is wrong with it, as the rest of a sentence that begins with the path."""
    chunks: tuple[int, ...] = ()
    """The time chunks that lack values because of it."""

    @property
    def array(self) -> str:
        """The array or the group that it belongs to, or the file itself for a store's root."""
        return self.file.partition("/")[0]


@dataclass
class GroupMetadata:
    """The metadata of a store, or of a group in it, as it should be."""

    name: str
    """It is "" for the store itself."""
    root: dict[str, Any] | None = None
    """It is None if the attributes cannot be had back."""
    faults: list[Fault] = field(default_factory=list)
    is_rebuilt: bool = False
    """Whether the root was put together from the spare, and so may lack a stream's last length."""
    has_spare: bool = False
    undecided: list[str] = field(default_factory=list)
    """The arrays whose two copies differ, with nothing to show which is right."""
    unlisted: list[str] = field(default_factory=list)
    """The arrays that the store must have had, but that neither its root nor a spare describes."""

    def key(self, file: str) -> str:
        """Turn a path in the group into one in the store."""
        return f"{self.name}/{file}" if self.name else file

    def is_faulty(self, file: str) -> bool:
        return any(fault.file == self.key(file) for fault in self.faults)

    def add_fault(self, file: str, problem: str) -> None:
        if not self.is_faulty(file):
            self.faults.append(Fault(self.key(file), problem))


def check_metadata(open_file: OpenFile, name: str, folder: Path | None) -> GroupMetadata:
    """Check the group `name`. `folder` is the store's, unless that is on a server."""
    group = GroupMetadata(name)
    content, root = _load(group, open_file, "zarr.json", unsealed)
    spare_root = None
    if name in _SPARES:
        _, spare = _load(group, open_file, _SPARES[name], parse_spare)
        group.has_spare, spare_root = spare is not None, spare.root if spare else None
    if root is not None and not _is_whole(root, name):
        is_ours = not name and (root.get("attributes") or {}).get("format") == FORMAT
        group.add_fault("zarr.json", "does not list the arrays" if is_ours else NOT_OURS)
        if is_ours and folder:  # its attributes are then newer than the spare's
            root["consolidated_metadata"] = listing_of(folder)
    if root is None or not _is_whole(root, name):
        group.is_rebuilt = True
        root = _rebuilt_root(group, root, content, spare_root, folder and folder / name)
    if root is None:
        return group
    group.root, listed = root, root["consolidated_metadata"]["metadata"]
    for array, metadata in listed_arrays(spare_root).items() if spare_root else ():
        if array not in listed:
            group.add_fault("zarr.json", f"does not list {array}")
            listed[array] = _with_length_of_others(metadata, listed_arrays(root))
    group.unlisted = [] if name else _unlisted_arrays(root)
    if group.unlisted:
        group.add_fault("zarr.json", f"does not list {', '.join(group.unlisted)}")
    if {*group.unlisted} & {*CHUNK_ARRAYS, *COMMON_FIXED_ARRAYS} - {"signal", "auto_power"}:
        group.root = None  # the rest is checked against these
        return group
    if group.is_rebuilt:
        _take_length_from_arrays(group, open_file)
    is_trusted = spare_root is not None if group.is_rebuilt else is_sealed(content)
    for array in listed_arrays(root):
        _check_array(group, open_file, array, is_root_trusted=is_trusted)
    # The first release wrote no spare, and so its stores have not lost one.
    if name in _SPARES and not (is_trusted if name else REF_INDEX in listed):
        lost_spare = Fault(group.key(_SPARES[name]), LOST)
        group.faults = [fault for fault in group.faults if fault != lost_spare]
    return group


def _load(
    group: GroupMetadata, open_file: OpenFile, file: str, parse: Callable[[bytes], Any]
) -> tuple[bytes, Any]:
    """Return a file's content and what it parses to, or None for that after noting the fault."""
    content = b""
    try:
        with open_file(group.key(file)) as opened:
            content = opened.read() or b""
        return content, parse(content)
    except (OSError, ValueError) as error:
        group.add_fault(file, problem_of(error))
        return content, None


def _is_whole(root: dict[str, Any], group: str) -> bool:
    attributes, listing = root.get("attributes"), root.get("consolidated_metadata")
    if not (isinstance(attributes, dict) and isinstance(listing, dict) and "metadata" in listing):
        return False
    return bool(group) or attributes.get("format") == FORMAT


def _unlisted_arrays(root: dict[str, Any]) -> list[str]:
    analysis = root["attributes"].get("configuration", {}).get("analysis", {})
    wanted = (*CHUNK_ARRAYS, *COMMON_FIXED_ARRAYS, *analysis.get("statistics", ()))
    return [name for name in wanted if name not in root["consolidated_metadata"]["metadata"]]


def _rebuilt_root(
    group: GroupMetadata,
    foreign: dict[str, Any] | None,
    content: bytes,
    spare: dict[str, Any] | None,
    folder: Path | None,
) -> dict[str, Any] | None:
    """Put a root together. `foreign` is one that another program wrote, whose additions stay."""
    if spare is not None:
        root = copy.deepcopy(spare)
        if foreign is not None:
            root["attributes"] = (foreign.get("attributes") or {}) | root["attributes"]
            theirs = (foreign.get("consolidated_metadata") or {}).get("metadata", {})
            listing = root["consolidated_metadata"]
            listing["metadata"] = theirs | listing["metadata"]
        return root
    # The attributes come first in the file, so they survive most cuts. A failed seal may be theirs.
    if folder is None or is_sealed(content):
        return None
    text = content.decode(errors="replace")
    start = re.search(r'"attributes": ', text)
    try:
        attributes, _ = json.JSONDecoder().raw_decode(text, start.end() if start else len(text))
        files = sorted(folder.glob("*/zarr.json"))
        members = {file.parent.name: unsealed(file.read_bytes()) for file in files}
    except ValueError as error:
        _LOG.debug("The root of %s cannot be salvaged: %s", folder, error)
        return None
    arrays = {name: it for name, it in members.items() if it.get("node_type") == "array"}
    root = make_root(attributes, arrays)
    return root if _is_whole(root, group.name) else None


def _with_length_of_others(metadata: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    """Give an array from the spare the length that the root has for its first dimension."""
    first = metadata["dimension_names"][0]
    lengths = [it["shape"][0] for it in others.values() if it["dimension_names"][0] == first]
    return metadata | {"shape": [min(lengths or metadata["shape"][:1]), *metadata["shape"][1:]]}


def _growing_dimension(group: GroupMetadata) -> str | None:
    assert group.root is not None
    if group.name:
        return "reading" if group.name == SLOW_VALUES else "chunk"
    return "time" if "stream" in group.root["attributes"].get("source", {}) else None


def _take_length_from_arrays(group: GroupMetadata, open_file: OpenFile) -> None:
    """Give a rebuilt root the length that all the arrays have reached."""
    assert group.root is not None
    dimension, arrays = _growing_dimension(group), listed_arrays(group.root)
    growing = {name: it for name, it in arrays.items() if it["dimension_names"][0] == dimension}
    owns = [_load(group, open_file, f"{name}/zarr.json", _parse_array)[1] for name in growing]
    if lengths := [own["shape"][0] for own in owns if own is not None]:
        for metadata in growing.values():
            metadata["shape"][0] = min(lengths)


def _parse_array(content: bytes) -> dict[str, Any]:
    metadata = unsealed(content)
    layout_of(metadata)
    if not is_sealed(content) and not _opens_in_zarr(metadata):
        raise ValueError("does not describe an array")
    return metadata


def _opens_in_zarr(metadata: dict[str, Any]) -> bool:
    try:
        zarr.Array.from_dict(StorePath(MemoryStore()), copy.deepcopy(metadata))
    except (LookupError, TypeError, ValueError) as error:
        _LOG.debug("Zarr refuses an array's metadata: %s", error)
        return False
    return True


def _check_array(
    group: GroupMetadata, open_file: OpenFile, name: str, *, is_root_trusted: bool
) -> None:
    """Compare an array's own metadata with the root's copy, and correct that if it is wrong."""
    assert group.root is not None
    listing, file = group.root["consolidated_metadata"]["metadata"], f"{name}/zarr.json"
    content, own = _load(group, open_file, file, _parse_array)
    if own is None:
        return
    listed = listing[name]
    # An array is lengthened before the root is, by a run that goes on or that was killed.
    is_growing = listed["dimension_names"][0] == _growing_dimension(group)
    if is_growing and own["shape"][0] > listed["shape"][0]:
        own["shape"][0] = listed["shape"][0]
    if _agrees(own, listed, may_be_edited=not (is_root_trusted and is_sealed(content))):
        return
    is_stored_otherwise = any(own.get(key) != listed.get(key) for key in _STORAGE)
    follows_root = is_stored_otherwise and _has_sound_file(group, open_file, name, listed)
    is_rewritten = (
        is_stored_otherwise
        and own["shape"] == listed.get("shape")
        and not follows_root
        and _has_sound_file(group, open_file, name, own, needs_checksum=False)
    )
    if is_rewritten or (not (is_root_trusted or follows_root) and is_sealed(content)):
        group.add_fault("zarr.json", f"no longer describes {name}, which another program rewrote")
        is_same_type = own["data_type"] == listed.get("data_type")
        kept = listed.get("attributes", {}) if is_same_type else {}
        listing[name] = own | {
            "attributes": kept | own.get("attributes", {}),
            "dimension_names": own.get("dimension_names") or listed["dimension_names"],
        }
        return
    group.add_fault(file, "disagrees with the root's copy of it")
    if not (is_root_trusted or follows_root):
        group.undecided.append(name)


def _agrees(own: dict[str, Any], listed: dict[str, Any], *, may_be_edited: bool) -> bool:
    """Compare two copies. A user may have edited attributes, and a rewriter dropped some."""
    ours, theirs = listed.get("attributes", {}), own.get("attributes", {})
    labels = {"attributes", "dimension_names"}
    if any(own.get(key) != listed.get(key) for key in (own.keys() | listed.keys()) - labels):
        return False
    fixed = ours.keys() & {*PACKING, "_FillValue"} if may_be_edited else ours.keys()
    if any(theirs[key] != ours[key] for key in theirs.keys() & fixed):
        return False
    has_labels = own.get("dimension_names") == listed["dimension_names"] and ours.keys() <= {
        *theirs
    }
    layout = layout_of(own)
    return has_labels or not (layout.is_supported or layout.ends_in_checksum)


def _has_sound_file(
    group: GroupMetadata,
    open_file: OpenFile,
    name: str,
    metadata: dict[str, Any],
    *,
    needs_checksum: bool = True,
) -> bool:
    """Say whether any chunk's first file is there, and in the form that this metadata describes."""
    try:
        layout = layout_of(metadata)
    except ValueError:
        return False
    if needs_checksum and not (layout.is_supported or layout.ends_in_checksum):
        return False
    for block in layout.blocks(layout.shape[0]):
        try:
            check_file(open_file, group.key(f"{name}/{layout.file_name(block)}"), layout)
        except (OSError, ValueError) as error:
            _LOG.debug("Block %d of %s %s.", block, name, problem_of(error))
        else:
            return True
    return False
