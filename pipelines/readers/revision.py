"""Tells whether an input is still the one that was opened, without reading its samples."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def revision_of(path: Path) -> str:
    """Digest the files' sizes, modification times and inodes, which is cheaper than their content.

    The digest may change when the samples have not, which errs on the safe side.
    """
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        try:
            status = file.stat()
        except FileNotFoundError:  # a store that is being written has files that come and go
            continue
        name = file.relative_to(path)
        digest.update(f"{name}:{status.st_size}:{status.st_mtime_ns}:{status.st_ino};".encode())
    return digest.hexdigest()[:32]


@contextmanager
def watching_for_change(path: Path) -> Iterator[Callable[[], None]]:
    """Yield a check that raises OSError if what was just read may be another input's samples.

    A reader keeps its file open, so only writing to that file harms. A folder's files are opened
    by name, so there it harms if the name leads to another folder. A folder may still grow.
    """
    # While it is open, no new folder can get the same inode.
    descriptor = os.open(path, os.O_RDONLY)
    opened, is_folder = os.fstat(descriptor), path.is_dir()

    def check() -> None:
        if is_folder:
            if not os.path.samestat(opened, path.stat()):
                raise OSError("it was replaced after it was opened")
        elif _content_stamp(os.fstat(descriptor)) != _content_stamp(opened):
            raise OSError("it was written to after it was opened")

    try:
        yield check
    finally:
        os.close(descriptor)


def _content_stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
