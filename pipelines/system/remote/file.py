"""One version of a remote object as a file, which fetches only the parts that are read."""

import gc
import io
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from intershot.pipelines.system.locations import UNVERIFIED
from intershot.pipelines.system.remote.objects import RemoteObjects
from intershot.pipelines.system.remote.protocols import RemoteError, Version

# HDF5 reads its metadata in many tiny pieces, so short reads are served from blocks.
_BLOCK_BYTES = 2**16
_MAX_BLOCKS = 512
# A long read is split into requests of this size, which run side by side.
_REQUEST_BYTES = 2**23


class RemoteFile(io.RawIOBase):
    """A read fails if the object no longer has `version`, so two versions are never mixed."""

    def __init__(self, objects: RemoteObjects, version: Version) -> None:
        self._objects, self._version, self._size = objects, version, version.size or 0
        self._position = 0
        self._blocks: OrderedDict[int, bytes] = OrderedDict()
        self._failure: RemoteError | None = None

    def __repr__(self) -> str:
        """h5py takes this for the file's name."""
        return self._objects.url

    @property
    def revision(self) -> str:
        """Text that changes with the object. A date alone is too coarse to vouch for that."""
        return ("" if self._version.etag else UNVERIFIED) + self._objects.revision(self._version)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        start, stop = self._position, min(self._position + len(target), self._size)
        if stop <= start:
            return 0
        if stop - start >= _BLOCK_BYTES:
            starts = range(start, stop, _REQUEST_BYTES)
            pieces = self._fetch([(it, min(it + _REQUEST_BYTES, stop)) for it in starts])
        else:
            firsts = range(start - start % _BLOCK_BYTES, stop, _BLOCK_BYTES)
            pieces = [self._block(it)[max(0, start - it) : stop - it] for it in firsts]
        for piece in pieces:
            offset = self._position - start
            target[offset : offset + len(piece)] = piece
            self._position += len(piece)
        return stop - start

    def read_each(self, positions: Sequence[int], targets: Sequence[memoryview]) -> None:
        """Fill each target with the bytes at its position, side by side."""
        ranges = [(it, it + target.nbytes) for it, target in zip(positions, targets, strict=True)]
        for target, content in zip(targets, self._fetch(ranges), strict=True):
            target[:] = content

    @contextmanager
    def used_by_h5py(self) -> Iterator[None]:
        """Let h5py read in this block, and raise a read's error, which it may take for absence.

        h5py holds its lock during a read. If the thread that fetches were to collect one of
        h5py's objects meanwhile, it would wait for that lock, and we for that thread.
        """
        self._failure = None
        try:
            with _COLLECTOR_PAUSE:
                self._objects.read_ranges([], self._version)  # outlasts a collection under way
                yield
        finally:
            if self._failure is not None:
                raise self._failure from None

    def _block(self, start: int) -> bytes:
        if start not in self._blocks:
            stop = min(start + _BLOCK_BYTES, self._size)
            self._blocks[start] = self._fetch([(start, stop)])[0]
            if len(self._blocks) > _MAX_BLOCKS:
                self._blocks.popitem(last=False)
        self._blocks.move_to_end(start)
        return self._blocks[start]

    def _fetch(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Read several (start, stop) side by side."""
        if any(stop > self._size for _, stop in ranges):
            raise OSError("the file is truncated")
        try:
            return self._objects.read_ranges(ranges, self._version)
        except RemoteError as error:
            self._failure = error
            raise


class _CollectorPause:
    """Keeps Python's garbage collector off while any thread is inside."""

    def __init__(self) -> None:
        self._lock, self._n_inside, self._was_on = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_inside:
                self._was_on = gc.isenabled()
                gc.disable()
            self._n_inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if self._was_on and not self._n_inside:
                gc.enable()


_COLLECTOR_PAUSE = _CollectorPause()
