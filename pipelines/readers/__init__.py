"""Read recorded inputs: files, folders and URLs, as opposed to live streams.

`open_source` asks each module in `formats` whether it recognises the input. The first that does
describes the whole file as a `Recording`, which `recording.RecordedSource` then cuts into chunks.

To read a new format, add one module to `formats`. Nothing else has to change. It defines:

- `NAME`, the format's name for messages;
- `recognises(location) -> bool`, which looks at the content and never at the file's name;
- `open_recording(location, config)`, a context manager that yields a `Recording`.

A reader of URLs, such as `mdsplus://` or `imas:`, recognises them by their scheme, and sets
`Recording.revision`. If it reads from a server, it also defines `pin(location, config)`, which
returns a location that will always mean the same data. If `source.files` is set, the reader is
always `channel_files`.

The docstring of `formats` has a whole example. The other modules here serve several formats:

- `layouts` makes a recording from named arrays, with the modules that docs/design.md lists;
- `arrays`, `mdsplus`, `imas_storage`, `tdms_segments` and `text` each serve one kind;
- `ecei`, `ecei_hdf5`, `delta_layout` and `bp` read the ECEI camera's files;
- `attributes` decodes the attributes of both kinds, and `names` chooses, sorts and lists names;
- `channel_tables` reads the user's tables of geometry and transfer functions;
- `remote` opens files and Zarr groups at S3 and HTTP URLs;
- `read_ahead` reads several chunks at once, and `revision` tells whether an input has changed.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from intershot.pipelines.core.errors import InputError, IntershotError, describe
from intershot.pipelines.readers.formats import all_readers
from intershot.pipelines.readers.revision import watching_for_change
from intershot.pipelines.system.credentials import without_credentials
from intershot.pipelines.system.locations import is_url

if TYPE_CHECKING:
    from intershot.pipelines.config.model import SourceConfig
    from intershot.pipelines.core.source import Source

_LOG = logging.getLogger(__name__)


@contextmanager
def open_source(config: "SourceConfig") -> Iterator["Source"]:
    """Open `config.path`, or raise an InputError that says why it cannot be read."""
    # Imported here because they are slow, and child processes import this package too.
    from intershot.pipelines.readers.formats import channel_files
    from intershot.pipelines.readers.recording import RecordedSource

    location = str(config.path)
    with ExitStack() as stack:
        try:
            _check_files(location, config.files or ())
            # With source.files, the folder's other files say nothing about the input.
            reader = channel_files if config.files else find_reader(location)
            _LOG.debug("Opening %s with %s.", location, reader.__name__)
            check_unchanged = stack.enter_context(
                nullcontext(lambda: None)
                if is_url(location)
                else watching_for_change(Path(location), config.files)
            )
            recording = stack.enter_context(reader.open_recording(location, config))
            source = RecordedSource(recording, config, reader.NAME, check_unchanged)
        except IntershotError:
            raise
        except Exception as error:  # each format's library reports damage in its own way
            _LOG.debug("Opening %s failed.", location, exc_info=True)
            is_file_sound = isinstance(error, PermissionError | NameError | ImportError)
            hint = "" if is_file_sound else " It may be truncated or damaged."
            raise InputError(f"Cannot read {location}: {describe(error)}.{hint}") from error
        yield source


def is_on_server(location: str) -> bool:
    """Say whether a recorded input is read over a network."""
    return _server_reader(location) is not None


def pinned_location(config: "SourceConfig") -> str:
    """Return the input's location, with a name such as "the current shot" looked up."""
    location = str(config.path)
    reader = _server_reader(location)
    return str(reader.pin(location, config)) if reader else location


def _server_reader(location: str) -> ModuleType | None:
    readers = all_readers() if is_url(location) else ()
    return next((it for it in readers if hasattr(it, "pin") and it.recognises(location)), None)


def load_readers() -> None:
    """Import every reader now, so that a shot does not have to wait for that."""
    list(all_readers())


def _check_files(location: str, names: Sequence[str]) -> None:
    if names and not Path(location).is_dir():
        raise InputError(f"source.files is set, so the input must be a folder, not {location}.")
    for name in names:
        if not (path := Path(location, name)).exists():
            raise InputError(f"The input {path} does not exist.")


def find_reader(location: str) -> ModuleType:
    """Return the module in `formats` that reads an input, or raise an InputError."""
    for reader in all_readers():
        if reader.recognises(location):
            return reader
    raise InputError(_why_unreadable(location))


def _why_unreadable(location: str) -> str:
    path = Path(location)
    known = ", ".join(reader.NAME for reader in all_readers())
    if is_url(location):
        return (
            f"No source reads {without_credentials(location)}: the input must be a file, a "
            "folder, an imas: URI, "
            "an s3:// or https:// URL, mdsplus://HOST/TREE/SHOT, stream://HOST:PORT, "
            "kafka://HOST:PORT/TOPIC, or one of Delta's streams, NAME.sst or "
            "dataman://HOST:PORT/NAME."
        )
    if not path.exists():
        return f"The input {location} does not exist."
    if path.is_dir():
        return f"The input {location} is a folder, and in no format that Intershot reads: {known}."
    if not path.is_file():
        return f"The input {location} is not a regular file."
    if path.stat().st_size == 0:
        return f"The input {location} is empty."
    return f"The input {location} is in no format that Intershot reads: {known}."
