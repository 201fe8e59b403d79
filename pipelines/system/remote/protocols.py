"""One request over S3 or HTTP, and what a refusal means.

fsspec makes the connections from the storage options. The requests are our own, because its
`cat_file` and `info` hide a reply's status and ETag, and report a dead server as an absent file.
No message quotes a library's, which may hold the URL with its credentials.
"""

import base64
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.credentials import UrlParts, without_credentials

MAX_LISTED = 10**6
_RESERVED = "%/:?=&@!$'()*+,;[]~"
_BUSY_STATUSES = (429, 500, 502, 503, 504)


class RemoteError(InputError):
    """A remote object cannot be read."""


class AbsentError(RemoteError):
    """The server has no such object."""


class ForbiddenError(RemoteError):
    """The server refuses these credentials, or wants some."""


class UnreachableError(RemoteError):
    """The server cannot be reached or is busy, which may soon pass."""


class SilentError(UnreachableError):
    """The server did not answer within the timeout."""


@dataclass(frozen=True)
class Version:
    """What a server says of an object, by which its replacement shows. It may say nothing."""

    size: int | None
    etag: str
    modified: str


@dataclass(frozen=True)
class Reply:
    version: Version
    is_partial: bool
    """Whether the body is the range that was asked for, and not the whole object."""
    read: Callable[[int], Awaitable[bytes]]
    """Gives at most this many more bytes of the body, and none at its end."""


class Http:
    def __init__(self, url: UrlParts, options: Mapping[str, Any], timeout: float) -> None:
        import aiohttp
        import fsspec

        self._url, self._timeout = url, timeout
        self.server = "/".join(url.public.split("/")[:3])
        self.filesystem = fsspec.filesystem("http", **options)
        # A range of a compressed reply would not be that range of the object.
        headers = {**self.filesystem.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        if url.login:
            user, _, password = map(unquote, url.login.partition(":"))
            login = base64.b64encode(f"{user}:{password}".encode()).decode()
            headers["Authorization"] = f"Basic {login}"
        limits = aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout)
        self._request = {**self.filesystem.kwargs, "headers": headers, "timeout": limits}

    @asynccontextmanager
    async def get(self, key: str, byte_range: str | None) -> AsyncIterator[Reply]:
        import aiohttp
        from yarl import URL

        name = _below(self._url.public, quote(key))
        # A signature covers the URL as it is spelt, so what is escaped must stay so.
        whole = quote(f"{name}?{self._url.query}".removesuffix("?"), _RESERVED)
        headers = self._request["headers"] | ({"Range": byte_range} if byte_range else {})
        request = self._request | {"headers": headers}
        try:
            session = await self.filesystem.set_session()
            async with session.get(URL(whole, encoded=True), **request) as response:
                if response.status not in (200, 206):
                    raise _refusal(name, response.status, f"HTTP {response.status}")
                yield _reply(response.status, response.headers, response.content.read)
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError) as error:
            raise _unreachable(name, self.server, error, self._timeout) from None


class S3:
    def __init__(self, url: UrlParts, options: Mapping[str, Any], timeout: float) -> None:
        import fsspec

        self._url, self._timeout = url.public, timeout
        self._bucket, _, self._key = url.public.partition("://")[2].partition("/")
        if url.query or not self._bucket:
            raise RemoteError(f"{url.public} must have the form s3://BUCKET/KEY, with no query.")
        options = dict(options)
        if url.login:
            options["key"], _, options["secret"] = map(unquote, url.login.partition(":"))
        for name in {"key", "secret", "token"} & options.keys():
            if isinstance(options[name], int):  # TOML takes unquoted digits for a number
                options[name] = str(options[name])
        limits = {"connect_timeout": timeout, "read_timeout": timeout, "max_pool_connections": 32}
        limits |= options.get("config_kwargs", {})
        options["config_kwargs"] = {"retries": {"total_max_attempts": 1}, **limits}
        self.filesystem = fsspec.filesystem("s3", **options)
        self.server = "S3"

    @asynccontextmanager
    async def get(self, key: str, byte_range: str | None) -> AsyncIterator[Reply]:
        name, part = _below(self._url, key), {"Range": byte_range} if byte_range else {}
        async with self._client(name) as client:
            if not (path := _below(self._key, key).lstrip("/")) or path.endswith("/"):
                raise AbsentError(f"{name} names no object, and no Zarr group.")
            response = await client.get_object(
                Bucket=self._bucket, Key=path, **part, **self.filesystem.req_kw
            )
            about, body = response["ResponseMetadata"], response["Body"]
            try:
                yield _reply(about["HTTPStatusCode"], about["HTTPHeaders"], body.read)
            finally:
                body.close()

    async def list_objects(self) -> dict[str, Version]:
        """Return the objects at any depth below the URL, by their keys from there."""
        prefix, found = f"{self._key.rstrip('/')}/".lstrip("/"), {}
        async with self._client(self._url) as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix, **self.filesystem.req_kw
            )
            async for page in pages:
                for item in page.get("Contents", ()):
                    version = Version(item["Size"], item["ETag"], str(item["LastModified"]))
                    found[item["Key"].removeprefix(prefix)] = version
                if len(found) > MAX_LISTED:
                    raise RemoteError(
                        f"{self._url} has over {MAX_LISTED:,} objects. Name one group in it."
                    )
        return found

    @asynccontextmanager
    async def _client(self, name: str) -> AsyncIterator[Any]:
        import aiohttp
        from botocore import exceptions

        try:
            client = await self.filesystem.set_session()
            self.server = without_credentials(client.meta.endpoint_url)
            yield client
        except exceptions.ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if code == "NoSuchBucket":
                raise RemoteError(
                    f"Cannot read {name}: {self.server} has no bucket '{self._bucket}'."
                ) from None
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            raise _refusal(name, status, code or f"HTTP {status}") from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            raise ForbiddenError(
                f"There are no credentials for {name}. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or for a public bucket the storage option anon=true."
            ) from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
            aiohttp.ClientError,
            TimeoutError,
        ) as error:
            raise _unreachable(name, self.server, error, self._timeout) from None


def _below(base: str, key: str) -> str:
    return f"{base.rstrip('/')}/{key}" if key else base


def _reply(status: int, headers: Mapping[str, str], read: Any) -> Reply:
    is_partial = status == 206
    size = headers.get("content-range" if is_partial else "content-length", "").rpartition("/")[2]
    version = Version(
        int(size) if size.isdigit() else None,
        headers.get("etag", ""),
        headers.get("last-modified", ""),
    )
    return Reply(version, is_partial, read)


def _refusal(name: str, status: int, code: str) -> RemoteError:
    if status in (404, 410):
        return AbsentError(f"There is no object {name} ({code}).")
    if status in (401, 403):
        return ForbiddenError(
            f"No permission to read {name} ({code}). The credentials are missing, wrong or "
            "expired, or do not allow it."
        )
    if status == 416:
        return RemoteError(f"{name} is empty, or was cut short after it was opened.")
    kind = UnreachableError if status in _BUSY_STATUSES else RemoteError
    return kind(f"Cannot read {name}: the server answered {code}.")


def _unreachable(name: str, server: str, error: BaseException, timeout: float) -> RemoteError:
    """Name the cause from the innermost errors, which the operating system and TLS word."""
    chain = [error]
    while inner := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(inner)
    start = f"Cannot read {name}:"
    if any(isinstance(it, TimeoutError) for it in chain):
        return SilentError(f"{start} the server {server} was silent for {timeout:g} s.")
    if tls := [it for it in chain if isinstance(it, ssl.SSLError)]:
        cause = getattr(tls[-1], "verify_message", None) or getattr(tls[-1], "reason", "TLS")
        return RemoteError(f"{start} no secure connection to {server} can be made ({cause}).")
    for it in reversed(chain):
        if isinstance(it, OSError) and it.errno:
            cause = os.strerror(it.errno) if it.errno > 0 else "its name is not known"
            return UnreachableError(f"{start} no server answers at {server} ({cause}).")
    return UnreachableError(f"{start} the connection to {server} was lost.")
