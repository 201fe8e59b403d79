"""Checking where a report may be written, and writing it so that it appears whole."""

import os
from pathlib import Path

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.store.lease import draft_beside
from intershot.pipelines.system.durable import check_writable, refusing_unwritable, write_durably
from intershot.pipelines.system.paths import expand_path

# Any other file that exists may be a measurement, and is never replaced.
_REPLACEABLE = (".html", ".htm", ".json")


def check_targets(store: Path | None, *names: str | os.PathLike[str] | None) -> list[Path | None]:
    """Return the absolute path of each name, or raise an InputError if one must not be written.

    This is called before the slow work. A name that is None stays None.
    """
    paths = [None if name is None else Path(expand_path(name)).absolute() for name in names]
    files = [path.resolve() for path in paths if path is not None and not _is_device(path)]
    if len(set(files)) < len(files):
        raise InputError(f"The page and the JSON cannot both be {files[0]}.")
    for path in files:
        with refusing_unwritable(path):
            if path.is_dir():
                raise InputError(f"{path} is a folder. Name the file to write.")
            if (store and path.is_relative_to(store)) or path.name == "zarr.json":
                raise InputError(f"{path} is inside a store. Write beside it.")
            if path.exists() and path.stat().st_size and path.suffix.lower() not in _REPLACEABLE:
                raise InputError(f"{path} exists and is not .html or .json, so it is left alone.")
            check_writable(path.parent)
    return paths


def write_file(path: Path, text: str) -> None:
    """Replace a file by the text in one step, or write the text to a device."""
    content = text.encode(errors="replace")  # The text may quote a file name that is not UTF-8.
    with refusing_unwritable(path):
        if _is_device(path):
            path.write_bytes(content)
        else:
            path = path.resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            staging = draft_beside(path)
            staging.mkdir()
            try:
                write_durably(path, [content], staging)
            finally:
                staging.rmdir()


def _is_device(path: Path) -> bool:
    """Return whether the path, like /dev/stdout, must be written to and not replaced."""
    return path.is_char_device() or path.is_fifo() or path == Path("/dev/stdout")
