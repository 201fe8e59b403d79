"""Where a report may be written, and writing it whole."""

import os
from pathlib import Path

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.durable import check_writable, refusing_unwritable, write_durably
from intershot.pipelines.system.paths import expand_path, nearest_existing

_REPLACEABLE = (".html", ".htm", ".json")


def check_targets(store: Path | None, *names: str | os.PathLike[str] | None) -> list[Path | None]:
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
                raise InputError(f"{path} exists and is no .html or .json, so it is left alone.")
            check_writable(nearest_existing(path.parent))
    return paths


def write_file(path: Path, text: str) -> None:
    content = text.encode(errors="replace")  # a file's name need not be UTF-8
    with refusing_unwritable(path):
        if _is_device(path):
            path.write_bytes(content)
        else:
            path = path.resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            write_durably(path, [content], staging=path.parent)


def _is_device(path: Path) -> bool:
    """Such as /dev/stdout, which must be written to and not replaced."""
    return path.is_char_device() or path.is_fifo() or path == Path("/dev/stdout")
