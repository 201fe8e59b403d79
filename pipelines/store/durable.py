"""Files that appear whole or not at all, and that survive a power cut once they have."""

import errno
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from intershot.pipelines.errors import InputError, RunStoppedError

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_durably(
    target: Path, pieces: Iterable[Any], staging: Path, *, cached: bool = True
) -> None:
    """Write the buffers `pieces` in `staging`, then move the file into place.

    A writer whose staging folder was taken away can change nothing: that is how a run that
    lost its claim, or a replaced actor, is kept out of the store.

    Without `cached`, the file leaves the page cache at once. Results would otherwise push the
    input out of it, and the kernel spends a third less time when it can reuse the pages.
    """
    draft = staging / secrets.token_hex(8)
    try:
        with draft.open("xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fdatasync(file.fileno())
            if not cached:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        draft.replace(target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync(target.parent)


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems have no way to flush a folder
            raise
    finally:
        os.close(descriptor)


def check_writable(folder: Path) -> None:
    """For a run that would otherwise find out only after waiting for its input."""
    tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def refusing_unwritable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror or error}.") from error


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _OUT_OF_SPACE


def write_failure(store: Path, error: OSError) -> RunStoppedError:
    if is_out_of_space(error):
        return RunStoppedError(
            f"The disk or the quota is full: writing to {store} failed ({error.strerror}). "
            "Free some space before you resume."
        )
    return RunStoppedError(f"Writing to {store} failed: {error}.")
