"""A remote Zarr group or array, which may be one of Intershot's stores."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.readers.containers.zarr_group import open_zarr
from intershot.pipelines.readers.formats.earlier_store import recording_of
from intershot.pipelines.readers.layouts import recording_from_variables
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.store.reading import parse_root
from intershot.pipelines.store.remote import RemoteStore
from intershot.pipelines.system.locations import UNVERIFIED
from intershot.pipelines.system.remote.objects import RemoteObjects
from intershot.pipelines.system.remote.protocols import AbsentError, ForbiddenError, Version
from intershot.pipelines.system.remote.zarr_store import ZarrObjects

_ROOT_KEYS = ("zarr.json", ".zmetadata", ".zgroup", ".zarray")


@dataclass(frozen=True)
class Root:
    """The object that describes a group or an array."""

    key: str
    content: bytes


def find_root(objects: RemoteObjects) -> Root | None:
    for key in _ROOT_KEYS:
        # A bucket that may not be listed calls an absent object forbidden.
        with suppress(AbsentError, ForbiddenError):
            if (content := objects.read(key)).lstrip().startswith(b"{"):
                return Root(key, content)
    return None


@contextmanager
def open_remote_zarr(
    objects: RemoteObjects, root: Root, config: SourceConfig
) -> Iterator[Recording]:
    if own_root := parse_root(root.content):
        store = RemoteStore(objects, own_root)
        revision = objects.revision(store.read("signal_crc32c").tolist())
        yield replace(recording_of(store, config), revision=revision)
    elif (listing := objects.listing) is not None:
        with _open_listed(objects, listing, config) as recording:
            yield recording
    else:
        with _open_unlisted(objects, root, config) as recording:
            yield recording


@contextmanager
def _open_listed(
    objects: RemoteObjects, listing: Mapping[str, Version], config: SourceConfig
) -> Iterator[Recording]:
    with open_zarr(ZarrObjects(objects, listing)) as variables:
        recording = recording_from_variables(objects.url, variables, "Zarr", config)
        yield replace(recording, revision=objects.revision(sorted(listing.items())))


@contextmanager
def _open_unlisted(objects: RemoteObjects, root: Root, config: SourceConfig) -> Iterator[Recording]:
    """Go by the consolidated metadata. Only the root can then show that the group was replaced."""
    version = objects.probe(root.key)[0]
    with open_zarr(ZarrObjects(objects, metadata=_all_metadata(objects, root))) as found:
        variables = {name: replace(it, has_holes=lambda: False) for name, it in found.items()}
        recording = recording_from_variables(objects.url, variables, "Zarr", config)

        def read(rows: Sequence[int], start: int, stop: int) -> Samples:
            samples = recording.read(rows, start, stop)
            if objects.probe(root.key)[0] != version:
                raise objects.replaced_error()
            return samples

        yield replace(recording, read=read, revision=UNVERIFIED + objects.revision(version))


def _all_metadata(objects: RemoteObjects, root: Root) -> dict[str, bytes]:
    """Return the metadata of every group and array, under the key that Zarr asks for."""
    content: dict[str, Any] = json.loads(root.content)
    documents = {root.key: content}
    if root.key == ".zmetadata":
        documents = content["metadata"]
    elif root.key == ".zarray":
        with suppress(AbsentError):
            documents[".zattrs"] = json.loads(objects.read(".zattrs"))
    elif consolidated := content.get("consolidated_metadata"):
        documents |= {f"{name}/zarr.json": it for name, it in consolidated["metadata"].items()}
    elif content.get("node_type") != "array":
        raise InputError(
            f"The arrays of {objects.url} cannot be listed, and it has no consolidated metadata. "
            "Name a group above it that has, give an s3:// URL that you may list, or call "
            "zarr.consolidate_metadata on it."
        )
    for document in documents.values():
        document.pop("consolidated_metadata", None)
    return {key: json.dumps(document).encode() for key, document in documents.items()}
