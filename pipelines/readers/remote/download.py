"""A remote file that cannot be read in parts, which is downloaded and read as a local one."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers import find_reader
from intershot.pipelines.readers.containers.hdf5 import is_hdf5, open_file
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.remote.hdf5 import refuse_other_files
from intershot.pipelines.system.paths import check_free_space
from intershot.pipelines.system.remote.objects import RemoteObjects

_MAX_NAME_LENGTH = 60


@contextmanager
def open_download(
    objects: RemoteObjects, size: int | None, config: SourceConfig
) -> Iterator[Recording]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="intershot-download-"))
        # A reader may name a channel after its file.
        name = Path(unquote(objects.url)).name[-_MAX_NAME_LENGTH:]
        path = Path(folder, name.strip(".") or "input")
        check_free_space(path, size or 0, "Set TMPDIR to a folder with more room.")
        digest = objects.download(path, size)

        def with_url(text: str) -> str:
            return text.replace(str(path), objects.url)

        if is_hdf5(path):
            with open_file(path) as file:
                refuse_other_files(objects.url, file)
        try:
            reader = find_reader(str(path))
            recording: Recording = stack.enter_context(reader.open_recording(str(path), config))
        except InputError as error:
            raise InputError(with_url(str(error))) from None
        diagnostic = replace(
            recording.diagnostic,
            description={"layout": reader.NAME} | recording.diagnostic.description,
            notes=tuple(map(with_url, recording.diagnostic.notes)),
        )
        yield replace(
            recording, diagnostic=diagnostic, revision=digest, is_seekable=False, is_fetched=True
        )
