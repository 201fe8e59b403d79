"""A remote HDF5 file, of which only the bytes that are needed are fetched."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import h5py

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.hdf5 import datasets_in, open_file, open_hdf5
from intershot.pipelines.readers.containers.matlab_hdf5 import open_matlab_hdf5
from intershot.pipelines.readers.formats import fluctana_cache, kstar
from intershot.pipelines.readers.layouts import recording_from_variables
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.system.remote.file import RemoteFile
from intershot.pipelines.system.remote.objects import UrlPath

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The signature follows a block of the user's, if there is one, as in MATLAB's files.
_SIGNATURE_OFFSETS = (0, *(2**power for power in range(9, 16)))


def is_readable_in_parts(raw: RemoteFile) -> bool:
    """Say whether it is an HDF5 file, and not of IMAS, whose library needs a file on disk.

    An HDF5 file that is not whole without others is refused.
    """
    if not any(_has_at(raw, offset, _SIGNATURE) for offset in _SIGNATURE_OFFSETS):
        return False
    with raw.used_by_h5py(), open_file(raw) as file:
        refuse_other_files(repr(raw), file)
        conventions = as_text(file.attrs.get("Conventions", ""))
        return conventions != "IMAS" and "HDF5_BACKEND_VERSION" not in file.attrs


@contextmanager
def open_remote_hdf5(url: str, raw: RemoteFile, config: SourceConfig) -> Iterator[Recording]:
    with ExitStack() as stack:
        with raw.used_by_h5py():
            file = stack.enter_context(open_file(raw))
            ecei = next((it for it in (fluctana_cache, kstar) if it.is_layout_of(file)), None)
            recording: Recording
            if ecei is not None:
                recording = ecei.recording_of(UrlPath(url), file, raw.read_each, config)
                description = {"layout": ecei.NAME} | recording.diagnostic.description
                diagnostic = replace(recording.diagnostic, description=description)
                recording = replace(recording, diagnostic=diagnostic)
            elif _has_at(raw, 0, b"MATLAB"):
                variables = stack.enter_context(open_matlab_hdf5(raw))
                recording = recording_from_variables(url, variables, "MATLAB 7.3", config)
            else:
                variables = stack.enter_context(open_hdf5(raw))
                recording = recording_from_variables(url, variables, "HDF5 or NetCDF-4", config)

        def read(rows: Sequence[int], start: int, stop: int) -> Samples:
            with raw.used_by_h5py():
                return recording.read(rows, start, stop)

        if recording.is_by_channel:
            # Each channel of a read costs a request, so the workers' short reads would be slow.
            recording = replace(recording, is_seekable=False, is_remote=True)
        yield replace(recording, read=read, revision=raw.revision)


def _has_at(raw: RemoteFile, offset: int, content: bytes) -> bool:
    raw.seek(offset)
    return raw.read(len(content)) == content


def refuse_other_files(url: str, file: Any) -> None:
    """HDF5 would look for another file's data in this one, or on the local disk."""
    name = file.visititems_links(
        lambda name, link: name if isinstance(link, h5py.ExternalLink) else None
    ) or next((name for name, it in datasets_in(file) if it.is_virtual or it.external), None)
    if name:
        raise InputError(
            f"'{name}' in {url} refers to other files, which cannot be followed from a URL. "
            "Copy them all into a folder."
        )
