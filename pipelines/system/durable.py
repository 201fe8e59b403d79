"""Write files that appear whole or not at all and survive a power cut, and report failures."""

import errno
import fcntl
import mmap
import os
import secrets
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.core.errors import InputError, RunStoppedError
from intershot.pipelines.system.paths import nearest_existing

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Direct writes go through one aligned buffer for each thread, in multiples of a block size that
# suits any file system.
_BUFFER_BYTES = 2**23
_BLOCK_BYTES = 2**16
_HUGE_PAGE_BYTES = 2**21
_THREAD = threading.local()


def write_durably(
    target: Path, pieces: Iterable[Any], staging: Path, *, cached: bool = True, is_new: bool = False
) -> None:
    """Write `pieces` of bytes to a file in `staging`, flush it, and rename it to `target`.

    A writer whose staging folder was taken away can change nothing: that is how a run that
    lost its lease, or a replaced actor, is kept out of the store.

    With `cached=False`, the file bypasses the page cache, which takes a fraction of the CPU time
    and leaves the cache to the input. `is_new` says that `target` is unlikely to exist.
    """
    draft = staging / secrets.token_hex(8)
    try:
        with draft.open("xb") as file:
            if cached or not _bypass_cache(file.fileno()):
                file.writelines(pieces)
                file.flush()
            else:
                _write_directly(file.fileno(), pieces)
            os.fdatasync(file.fileno())
        if not (is_new and _link(draft, target)):
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    sync(target.parent)


def _link(draft: Path, target: Path) -> bool:
    """Give a file a second name, and return whether that worked.

    Lustre may let only one rename between folders take place at a time. A link needs no such lock,
    and it also fails once the draft has been taken away.
    """
    try:
        target.hardlink_to(draft)
    except OSError:  # the target exists, or there are no links; the rename reports anything else
        return False
    return True


def _bypass_cache(descriptor: int) -> bool:
    """Switch a file to direct I/O, and return whether its file system supports that."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


def _write_directly(descriptor: int, pieces: Iterable[Any]) -> None:
    """Write to a file in direct I/O, which takes only whole blocks from aligned memory.

    The last block is written whole, and the file is then truncated to its true length.
    """
    if not hasattr(_THREAD, "buffer"):
        _THREAD.buffer = _aligned_buffer()
    buffer, n_written, n_held = _THREAD.buffer, 0, 0
    for piece in pieces:
        while len(piece) > (room := _BUFFER_BYTES - n_held):
            buffer[n_held:], piece = piece[:room], piece[room:]
            _write_all(descriptor, buffer)
            n_written, n_held = n_written + _BUFFER_BYTES, 0
        start, n_held = n_held, n_held + len(piece)
        buffer[start:n_held] = piece
    _write_all(descriptor, buffer[: n_held + -n_held % _BLOCK_BYTES])
    os.ftruncate(descriptor, n_written + n_held)


def _aligned_buffer() -> memoryview:
    """Allocate the buffer in huge pages if possible, which the kernel hands to a disk faster."""
    memory = mmap.mmap(-1, _BUFFER_BYTES + _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
    with suppress(OSError):  # the kernel was built without them
        memory.madvise(mmap.MADV_HUGEPAGE)
    start = -np.frombuffer(memory, np.uint8).ctypes.data % _HUGE_PAGE_BYTES
    return memoryview(memory)[start : start + _BUFFER_BYTES]


def _write_all(descriptor: int, data: memoryview) -> None:
    while len(data):
        data = data[os.write(descriptor, data) :]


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


def is_in_memory(path: Path) -> bool:
    """Return whether `path` is on a RAM disk, where there is no cache to bypass."""
    device = path.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo")
    lines = mounts.read_text(errors="replace").splitlines() if mounts.exists() else []
    return any(line.split()[2] == number and " - tmpfs " in line for line in lines)


def check_writable(folder: Path) -> None:
    """Raise OSError now if `folder` would take no files, and not after a wait for the input."""
    tempfile.TemporaryFile(dir=nearest_existing(folder)).close()


@contextmanager
def refusing_unwritable(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into an InputError that says `path` cannot be written."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror or error}.") from error


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _OUT_OF_SPACE


def write_failure(store: Path, error: OSError) -> RunStoppedError:
    """Make the error with which a run stops when it cannot write to its store."""
    if is_out_of_space(error):
        return RunStoppedError(
            f"The disk or the quota is full: writing to {store} failed ({error.strerror}). "
            "Free some space before you resume."
        )
    return RunStoppedError(f"Writing to {store} failed: {error}.")
