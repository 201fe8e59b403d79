"""A store at an S3 or HTTP URL, of which only the byte ranges that are needed are fetched."""

import math
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import StorePath

from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.store.reading import Store, parse_root
from intershot.pipelines.store.shards import ArrayLayout, layout_of
from intershot.pipelines.system.remote.objects import RemoteObjects, UrlPath
from intershot.pipelines.system.remote.protocols import AbsentError, RemoteError
from intershot.pipelines.system.remote.zarr_store import ZarrObjects

# The reader asks before every read whether the store was replaced, which would double the requests.
STAMP_LIFETIME_S = 0.5


class RemoteStore(Store):
    """It goes by the root's copy of the arrays' metadata, which saves a request for each."""

    def __init__(self, objects: RemoteObjects, root: dict[str, Any] | None = None) -> None:
        if (root := root or parse_root(objects.read("zarr.json"))) is None:
            raise InputError(f"{objects.url} is not an Intershot store.")
        super().__init__(UrlPath(objects.url), root)
        self._objects = objects
        self._stamp: int | None = None
        self._stamp_expiry = -math.inf

    def __contains__(self, name: str) -> bool:
        return name in self.array_names

    def creation_stamp(self) -> int | None:
        if (now := time.time()) >= self._stamp_expiry:
            try:
                version = self._objects.probe("channel/zarr.json")[0]
                self._stamp = int(self._objects.revision(version), 16)
            except AbsentError:
                self._stamp = None
            self._stamp_expiry = now + STAMP_LIFETIME_S
        return self._stamp

    def opener(self) -> Callable[[], "RemoteStore"]:
        return partial(RemoteStore, self._objects, self.root)

    def layout(self, name: str) -> ArrayLayout:
        return layout_of(self.description(name))

    def array(self, name: str) -> Any:
        if name not in self._arrays:
            self._arrays[name] = self._open_array(name, may_lack_objects=True)
        return self._arrays[name]

    def _stored_row_reader(self, name: str, rows: Indices) -> Callable[[int], NDArray[Any]]:
        array = self._open_array(name, may_lack_objects=False)
        is_range = len(rows) > 0 and bool(np.all(np.diff(rows) == 1))
        wanted = slice(int(rows[0]), int(rows[-1]) + 1) if is_range else rows  # a slice is quicker

        def read(chunk: int) -> NDArray[Any]:
            try:
                return np.asarray(array.oindex[chunk, wanted])
            except (OSError, ValueError) as error:
                raise self._damage_error(name, error) from error

        return read

    def size_bytes(self) -> int:
        listing = self._objects.listing or {}
        return sum(it.size or 0 for key, it in listing.items() if re.match(r"[^/]+/c\.", key))

    def has_group(self, name: str) -> bool:
        return self._has_object(f"{name}/zarr.json")

    def has_file(self, name: str, chunk: int) -> bool:
        return name in self and self._has_object(f"{name}/{self.layout(name).file_name(chunk)}")

    def _has_object(self, key: str) -> bool:
        if self._objects.listing is not None:
            return key in self._objects.listing
        with suppress(AbsentError):
            return bool(self._objects.probe(key))
        return False

    def _has_files(self, names: Sequence[str]) -> NDArray[np.bool_]:
        if self._objects.listing is None:  # a lost file then shows only when it is read
            return np.full(self.n_chunks, all(name in self for name in names))
        return super()._has_files(names)

    def _file_names(self, name: str) -> Iterable[str]:
        keys = (key.partition("/") for key in self._objects.listing or ())
        return (file for folder, _, file in keys if folder == name)

    def _open_array(self, name: str, *, may_lack_objects: bool) -> Any:
        store = ZarrObjects(self._objects, may_lack_objects=may_lack_objects)
        return zarr.Array.from_dict(StorePath(store, name), self.description(name))

    def _damage_error(self, name: str, error: Exception) -> InputError:
        if isinstance(error, RemoteError) and not isinstance(error, AbsentError):
            return type(error)(str(error))
        return super()._damage_error(name, error)
