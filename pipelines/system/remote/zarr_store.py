"""The objects below a URL as a read-only store for zarr-python."""

from collections.abc import AsyncIterator, Iterable, Mapping
from functools import cached_property

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype

from intershot.pipelines.system.remote.objects import RemoteObjects
from intershot.pipelines.system.remote.protocols import AbsentError, Version

_Buffers = list[Buffer | None]


class ZarrObjects(Store):
    """Unlike zarr-python's own remote store, it tells an absent object from any other failure."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(
        self,
        objects: RemoteObjects,
        listing: Mapping[str, Version] | None = None,
        metadata: Mapping[str, bytes] | None = None,
        *,
        may_lack_objects: bool = True,
    ) -> None:
        """Serve objects that must not change from `listing`, and `metadata` without a request.

        Only what those two name can be listed. Without `may_lack_objects`, an absent object is an
        error, where Zarr would read its fill value.
        """
        super().__init__(read_only=True)
        self._objects, self._listing, self._metadata = objects, listing, metadata or {}
        self._may_lack_objects = may_lack_objects

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return self._objects.url

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if key in self._metadata:
            return prototype.buffer.from_bytes(self._metadata[key])
        if self._metadata and key.rpartition("/")[2].startswith((".z", "zarr.json")):
            return None
        if self._listing is not None and key not in self._listing:
            return None
        try:
            content, version = await self._objects.read_async(key, _as_slice(byte_range))
        except AbsentError:
            if self._listing is not None:
                raise self._objects.replaced_error() from None
            if self._may_lack_objects:
                return None
            raise
        if self._listing is not None and version.etag != self._listing[key].etag:
            raise self._objects.replaced_error()
        return prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> _Buffers:
        return [await self.get(key, prototype, part) for key, part in key_ranges]

    async def exists(self, key: str) -> bool:
        return await self.get(key, default_buffer_prototype(), RangeByteRequest(0, 1)) is not None

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._keys:
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        start = f"{prefix.rstrip('/')}/".lstrip("/")
        below = (key[len(start) :] for key in self._keys if key.startswith(start))
        for name in filter(None, dict.fromkeys(key.partition("/")[0] for key in below)):
            yield name

    @cached_property
    def _keys(self) -> tuple[str, ...]:
        return tuple(self._listing or self._metadata)


def _as_slice(request: ByteRequest | None) -> slice:
    if request is None:
        return slice(None)
    if isinstance(request, RangeByteRequest):
        return slice(request.start, request.end)
    offset = request.offset if isinstance(request, OffsetByteRequest) else -request.suffix
    return slice(offset, None)
