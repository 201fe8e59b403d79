"""NumPy's NPZ and NPY, read piece by piece. `numpy.load` would read each array whole."""

import functools
import logging
import os
import shutil
import struct
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.containers import starts_with
from intershot.pipelines.readers.containers.memory_map import in_pieces
from intershot.pipelines.readers.containers.variable import Variable

_LOG = logging.getLogger(__name__)
T = TypeVar("T")

# NumPy parses a header with `ast`, which in Python 3.11 can fail if two threads use it at once.
_HEADER_LOCK = threading.Lock()
_COPY_BYTES = 2**20
# A ZIP member starts with this many bytes, whose last four give the lengths of two more fields.
_ZIP_HEADER_BYTES = 30


def is_npz(path: Path) -> bool:
    return starts_with(path, b"PK\x03\x04")


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, Variable]]:
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        archive = stack.enter_context(zipfile.ZipFile(file))
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        variables = [_as_variable(file, archive, member, stack) for member in members]
        yield {variable.name: variable for variable in variables}


def is_npy(path: Path) -> bool:
    return starts_with(path, np.lib.format.MAGIC_PREFIX)


@contextmanager
def open_npy(path: Path) -> Iterator[dict[str, Variable]]:
    with path.open("rb") as file:
        variable = _mapped("signal", str(path), file, lambda: (file, 0))
        end = file.tell() + variable.size * variable.stored_dtype.itemsize
        if end > path.stat().st_size and not variable.stored_dtype.hasobject:
            raise OSError("the file is truncated")
        yield {variable.name: variable}


def _as_variable(
    file: IO[bytes], archive: zipfile.ZipFile, member: zipfile.ZipInfo, stack: ExitStack
) -> Variable:
    is_verified = threading.Event()
    locate = _only_once(lambda: _locate(file, archive, member, stack, is_verified.is_set()))
    with archive.open(member) as stream:
        variable = _mapped(member.filename.removesuffix(".npy"), file.name, stream, locate)
    is_seekable = member.compress_type == zipfile.ZIP_STORED
    return replace(variable, is_seekable=is_seekable, skip_verification=is_verified.set)


def _mapped(
    name: str, path: str, stream: IO[bytes], locate: Callable[[], tuple[IO[bytes], int]]
) -> Variable:
    """Describe the array whose header `stream` begins with. `locate` gives its file and offset."""
    with _HEADER_LOCK:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(stream)
    header_bytes = stream.tell()
    order: Literal["C", "F"] = "F" if is_fortran else "C"

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        if dtype.hasobject:
            raise InputError(
                f"'{name}' in {path} holds pickled Python objects, which are not safe to "
                "load. Save it as an array of numbers or strings."
            )
        unpacked, start = locate()
        return np.array(np.memmap(unpacked, dtype, "r", start + header_bytes, shape, order)[index])

    return Variable(name, shape, dtype, in_pieces(read, shape, dtype.itemsize, order))


def _locate(
    file: IO[bytes],
    archive: zipfile.ZipFile,
    member: zipfile.ZipInfo,
    stack: ExitStack,
    is_verified: bool,
) -> tuple[IO[bytes], int]:
    """Return an open file that holds the member uncompressed, and the member's offset in it."""
    with archive.open(member) as stream:
        if member.compress_type != zipfile.ZIP_STORED:
            # Compressed data can only be read from its start.
            _LOG.debug("Decompressing %s of %s into a temporary file.", member.filename, file.name)
            unpacked = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(stream, unpacked, _COPY_BYTES)
            unpacked.flush()
            return unpacked, 0
        while not is_verified and stream.read(_COPY_BYTES):  # the end checks the member's CRC
            pass
    lengths = os.pread(file.fileno(), 4, member.header_offset + _ZIP_HEADER_BYTES - 4)
    name_bytes, extra_bytes = struct.unpack("<HH", lengths)
    return file, member.header_offset + _ZIP_HEADER_BYTES + name_bytes + extra_bytes


def _only_once(compute: Callable[[], T]) -> Callable[[], T]:
    """Cache a result or its failure, so that a damaged array is not unpacked for every chunk."""

    @functools.cache
    def outcome() -> T | Exception:
        try:
            return compute()
        except Exception as error:  # noqa: BLE001  (raised below, each time)
            return error

    def result() -> T:
        if isinstance(found := outcome(), Exception):
            raise found.with_traceback(None)
        return found

    return result
