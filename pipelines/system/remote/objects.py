"""The object at a URL, or those below it, with retries and a bound on every wait."""

import asyncio
import concurrent.futures
import hashlib
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PosixPath
from typing import Any, TypeVar

from intershot.pipelines.system.credentials import WHOLE_URL, split_url
from intershot.pipelines.system.extras import require_extra
from intershot.pipelines.system.remote.protocols import (
    S3,
    ForbiddenError,
    Http,
    RemoteError,
    Reply,
    SilentError,
    UnreachableError,
    Version,
)

_T = TypeVar("_T")
_RETRY_PAUSES_S = (0.2, 1.0)
_PIECE_BYTES = 2**22
_MAX_AT_ONCE = 16
# A server that sends more slowly than this is given up too, though it is never silent.
_MIN_BYTES_PER_S = 10_000


class UrlPath(PosixPath):
    """A URL where a path is wanted for its name or for a message. It cannot be opened."""

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)


class RemoteObjects:
    """Reads the object at `url`, whose key is "", or those below it. Errors are RemoteErrors.

    `url` holds no credential: `credentials.options_with_url` has moved any into `options`.
    """

    def __init__(self, url: str, options: Mapping[str, Any], timeout: float) -> None:
        require_extra("remote")
        self.url, self._options, self._timeout = url, dict(options), timeout
        self._parts = split_url(str(options.get(WHOLE_URL, url)))
        if self._parts.public != url:  # another URL's credentials must not go to this server
            self._parts = split_url(url)
        protocol = S3 if url.lower().startswith("s3:") else Http
        for_fsspec = {key: value for key, value in options.items() if key != WHOLE_URL}
        try:
            self._protocol: S3 | Http = protocol(self._parts, for_fsspec, timeout)
        except RemoteError:
            raise
        except Exception as error:  # noqa: BLE001  (its text may hold a credential)
            raise self._unusable(error) from None
        self._outage: tuple[float, str] = 0.0, ""

    def __reduce__(self) -> tuple[type, tuple[str, dict[str, Any], float]]:
        return type(self), (self.url, self._options, self._timeout)

    def probe(self, key: str = "") -> tuple[Version, bool]:
        """Return an object's version, and whether it can be read in parts.

        This asks for one byte, because a URL that is signed for GET refuses HEAD.
        """

        async def look(reply: Reply) -> tuple[Version, bool]:
            if reply.is_partial:  # a connection is used again only if its reply was read
                await _read_all(reply)
            return reply.version, reply.is_partial and reply.version.size is not None

        return self._wait(self._get(key, "bytes=0-0", look))

    def read(self, key: str) -> bytes:
        return self._wait(self._read(key, slice(None)))[0]

    async def read_async(self, key: str, part: slice) -> tuple[bytes, Version]:
        """Read `object[part]` from any event loop. Only the start of `part` may be negative."""
        return await asyncio.wrap_future(self._submit(self._read(key, part)))

    def read_ranges(self, ranges: Sequence[tuple[int, int]], version: Version) -> list[bytes]:
        """Read several (start, stop) of the object side by side, if it still has this version."""

        async def read_all() -> list[bytes]:
            limit = asyncio.Semaphore(_MAX_AT_ONCE)

            async def read_one(start: int, stop: int) -> bytes:
                async with limit:
                    content, found = await self._read("", slice(start, stop))
                if found != version or len(content) != stop - start:
                    raise self.replaced_error()
                return content

            tasks = [asyncio.create_task(read_one(*part)) for part in ranges]
            try:
                return await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

        return self._wait(read_all(), sum(stop - start for start, stop in ranges))

    def download(self, target: Path, size: int | None) -> str:
        """Copy the object into a file with one request, and return a digest of its content."""

        async def save(reply: Reply) -> str:
            digest = hashlib.sha256()
            try:
                with target.open("wb") as file:
                    while piece := await reply.read(_PIECE_BYTES):
                        digest.update(piece)
                        file.write(piece)
            except OSError as error:
                if type(error) is not OSError:  # the connection's errors are subclasses
                    raise
                raise RemoteError(
                    f"Cannot download {self.url} to {target}: {error.strerror}. Set TMPDIR."
                ) from None
            return digest.hexdigest()[:32]

        return self._wait(self._get("", None, save), size or 2**30)

    @cached_property
    def listing(self) -> dict[str, Version] | None:
        """All objects below the URL by their keys, or None if they cannot or may not be listed."""
        if isinstance(self._protocol, S3):
            with suppress(ForbiddenError):
                return self._wait(self._retrying(self._protocol.list_objects), 2**24)
        return None

    def revision(self, facts: object) -> str:
        """Digest what a server says of objects, with their place. A query may be part of that."""
        place = self._protocol.server, self.url, self._parts.query
        return hashlib.sha256(repr((place, facts)).encode()).hexdigest()[:32]

    def replaced_error(self) -> RemoteError:
        return RemoteError(f"{self.url} was replaced or removed after it was opened.")

    async def _read(self, key: str, part: slice) -> tuple[bytes, Version]:
        async def take(reply: Reply) -> tuple[bytes, Version]:
            content = await _read_all(reply)
            return content if reply.is_partial else content[part], reply.version

        if part.start is None:
            return await self._get(key, None, take)
        last = "" if part.stop is None else part.stop - 1
        byte_range = f"bytes={part.start}" if part.start < 0 else f"bytes={part.start}-{last}"
        return await self._get(key, byte_range, take)

    async def _get(
        self, key: str, byte_range: str | None, use: Callable[[Reply], Awaitable[_T]]
    ) -> _T:
        async def attempt() -> _T:
            async with self._protocol.get(key, byte_range) as reply:
                return await use(reply)

        return await self._retrying(attempt)

    async def _retrying(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        # After a failure, the many chunks that follow must not each wait as long again.
        if time.monotonic() < self._outage[0]:
            raise UnreachableError(self._outage[1])
        pauses, began = list(_RETRY_PAUSES_S), time.monotonic()
        while True:
            try:
                return await attempt()
            except UnreachableError as error:
                if isinstance(error, SilentError) or not pauses:
                    now = time.monotonic()
                    self._outage = now + min(now - began, self._timeout), str(error)
                    raise
            except RemoteError:
                raise
            except Exception as error:  # noqa: BLE001  (its text may hold a credential)
                raise self._unusable(error) from None
            await asyncio.sleep(pauses.pop(0))

    def _submit(self, work: Coroutine[Any, Any, _T]) -> concurrent.futures.Future[_T]:
        return asyncio.run_coroutine_threadsafe(work, self._protocol.filesystem.loop)

    def _wait(self, work: Coroutine[Any, Any, _T], n_bytes: int = _PIECE_BYTES) -> _T:
        future = self._submit(work)
        limit = 2 * self._timeout * (len(_RETRY_PAUSES_S) + 1) + sum(_RETRY_PAUSES_S)
        limit += n_bytes / _MIN_BYTES_PER_S
        try:
            return future.result(limit)
        except TimeoutError:
            raise SilentError(f"Reading {self.url} took over {limit:.0f} s.") from None
        finally:
            future.cancel()

    def _unusable(self, error: Exception) -> RemoteError:
        unknown = str(error).partition("unexpected keyword argument ")[2].partition(".")[0]
        if isinstance(error, TypeError) and unknown:
            return RemoteError(f"The storage option {unknown} is not known for {self.url}.")
        return RemoteError(
            f"Cannot read {self.url} ({type(error).__name__}). Check it and its storage options."
        )


async def _read_all(reply: Reply) -> bytes:
    pieces = []
    while piece := await reply.read(_PIECE_BYTES):
        pieces.append(piece)
    return b"".join(pieces)
