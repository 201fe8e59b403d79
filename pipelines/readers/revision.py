"""Tells whether an input is still the one that was opened, without reading its samples."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def revision_of(path: Path, names: Sequence[str] | None = None) -> str:
    """Digest the files' sizes, modification times and inodes, which is cheaper than their content.

    The digest may change when the samples have not, which errs on the safe side. If only some
    of a folder's files are the input, `names` lists them.
    """
    if names:
        files = [file for name in names for file in (path / name, *_all_below(path / name))]
    else:
        files = _all_below(path) if path.is_dir() else [path]
    digest = hashlib.sha256()
    for file in files:
        try:
            status = file.stat()
        except FileNotFoundError:  # a store that is being written has files that come and go
            continue
        name = file.relative_to(path) if file.is_relative_to(path) else file
        digest.update(f"{name}:{status.st_size}:{status.st_mtime_ns}:{status.st_ino};".encode())
    return digest.hexdigest()[:32]


@contextmanager
def watching_for_change(
    path: Path, names: Sequence[str] | None = None
) -> Iterator[Callable[[], None]]:
    """Yield a check that raises OSError if what was just read may be another input's samples.

    A reader keeps its file open, so only writing to that file harms. A folder's files are opened
    by name, so there it harms if the name leads to another folder. A folder may still grow,
    but the files in it that `names` lists must stay as they are.
    """
    named = {file: _content_stamp(file.stat()) for file in (path / name for name in names or ())}
    # While it is open, no new folder can get the same inode.
    descriptor = os.open(path, os.O_RDONLY)
    opened, is_folder = os.fstat(descriptor), path.is_dir()

    def check() -> None:
        for file, stamp in named.items():
            if _content_stamp(file.stat()) != stamp:
                raise OSError(f"{file.name} was written to after it was opened")
        if is_folder:
            if not os.path.samestat(opened, path.stat()):
                raise OSError("it was replaced after it was opened")
        elif _content_stamp(os.fstat(descriptor)) != _content_stamp(opened):
            raise OSError("it was written to after it was opened")

    try:
        yield check
    finally:
        os.close(descriptor)


def _all_below(folder: Path) -> list[Path]:
    # Before Python 3.12, `rglob` fails when a subfolder goes meanwhile, as a run's staging does.
    listings = os.walk(folder)
    return sorted(Path(at, name) for at, folders, files in listings for name in folders + files)


def _content_stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
