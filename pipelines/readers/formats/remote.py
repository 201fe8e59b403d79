"""A file or a Zarr group at an `s3://`, `https://` or `http://` URL."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.system.locations import is_remote

NAME = "S3 or HTTPS"


def recognises(location: str) -> bool:
    return is_remote(location)


def pin(location: str, config: SourceConfig) -> str:
    """Keep the URL. The recording's revision shows if its object is replaced."""
    return location


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    with _choose_way(location, config) as recording:
        yield replace(recording, path=location)


def _choose_way(url: str, config: SourceConfig) -> AbstractContextManager[Recording]:
    # Imported here, since a local input should not wait for them.
    from intershot.pipelines.readers.remote.download import open_download
    from intershot.pipelines.readers.remote.hdf5 import is_readable_in_parts, open_remote_hdf5
    from intershot.pipelines.readers.remote.zarr_group import find_root, open_remote_zarr
    from intershot.pipelines.system.remote.file import RemoteFile
    from intershot.pipelines.system.remote.objects import RemoteObjects
    from intershot.pipelines.system.remote.protocols import AbsentError, ForbiddenError

    objects = RemoteObjects(url, config.storage_options, config.timeout)
    try:
        version, has_ranges = objects.probe()
    except (AbsentError, ForbiddenError) as error:
        if root := find_root(objects):
            return open_remote_zarr(objects, root, config)
        if isinstance(error, AbsentError) and objects.listing:
            raise InputError(f"{url} is a folder, but no Zarr group. Name a file in it.") from None
        raise
    # What a web server gave may be its page for a folder.
    if not has_ranges and (root := find_root(objects)):
        return open_remote_zarr(objects, root, config)
    # Without an ETag or a date, parts of two versions could not be told apart.
    is_versioned = version.etag or version.modified
    if has_ranges and is_versioned and is_readable_in_parts(raw := RemoteFile(objects, version)):
        return open_remote_hdf5(url, raw, config)
    return open_download(objects, version.size, config)
