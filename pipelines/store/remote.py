"""A store at an S3 or HTTP URL, of which only the byte ranges that are needed are fetched."""

import errno
import io
import math
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import StorePath

from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.store.content import damage_error
from intershot.pipelines.store.reading import Store, parse_root
from intershot.pipelines.store.seal import is_sealed
from intershot.pipelines.system.remote.objects import RemoteObjects, UrlPath
from intershot.pipelines.system.remote.protocols import AbsentError, RemoteError
from intershot.pipelines.system.remote.zarr_store import ZarrObjects

# The reader asks before every read whether the store was replaced, which would double the requests.
STAMP_LIFETIME_S = 0.5


class RemoteStore(Store):
    """It goes by the root's copy of the arrays' metadata, which saves a request for each."""

    def __init__(self, objects: RemoteObjects, root: dict[str, Any] | None = None) -> None:
        if root is None and (root := parse_root(content := objects.read("zarr.json"))) is None:
            if is_sealed(content) or b'"format": "intershot"' in content:
                raise damage_error(UrlPath(objects.url), "its zarr.json is cut short or garbled")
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

    def metadata(self, name: str) -> dict[str, Any]:
        return self.description(name)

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
                raise self._damage_error(name, error, chunk) from error

        return read

    def size_bytes(self) -> int:
        listing = self._objects.listing or {}
        return sum(it.size or 0 for key, it in listing.items() if re.match(r"[^/]+/c\.", key))

    def has_group(self, name: str) -> bool:
        return self.exists(f"{name}/zarr.json")

    def exists(self, key: str) -> bool:
        if self._objects.listing is not None:
            return key in self._objects.listing
        with suppress(AbsentError):
            return bool(self._objects.probe(key))
        return False

    def open_file(self, key: str) -> io.BytesIO:
        try:
            return io.BytesIO(self._objects.read(key))
        except AbsentError as error:
            raise FileNotFoundError(errno.ENOENT, str(error)) from None

    def list_files(self, name: str, *, with_sizes: bool = False) -> dict[str, int | None] | None:
        if (listing := self._objects.listing) is None:
            return None
        keys = (
            (*key.partition("/"), it.size if with_sizes else None) for key, it in listing.items()
        )
        return {file: size for folder, _, file, size in keys if folder == name}

    def check_small_arrays(self) -> None:
        """Check the fixed arrays side by side. The journal's many files are checked when read."""
        with ThreadPoolExecutor(self.n_readers, "intershot-read") as pool:
            list(pool.map(self._check_small_array, self.fixed_arrays))

    def _open_array(self, name: str, *, may_lack_objects: bool) -> Any:
        store = ZarrObjects(self._objects, may_lack_objects=may_lack_objects)
        return zarr.Array.from_dict(StorePath(store, name), self.description(name))

    def _damage_error(self, name: str, error: Exception, chunk: int | None = None) -> InputError:
        if isinstance(error, AbsentError):
            error = FileNotFoundError(errno.ENOENT, str(error))
        elif isinstance(error, RemoteError):
            return type(error)(str(error))
        return super()._damage_error(name, error, chunk)
