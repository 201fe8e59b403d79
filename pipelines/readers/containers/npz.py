"""NumPy's NPZ, piece by piece: `numpy.load` would read a whole array at once."""

import shutil
import struct
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.containers.variable import (
    Variable,
    failing_once,
    in_pieces,
    starts_with,
)

# NumPy reads a header with `ast`, which in Python 3.11 can fail if two threads use it at once.
_PARSING = threading.Lock()


def is_npz(path: Path) -> bool:
    return starts_with(path, b"PK\x03\x04")


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, Variable]]:
    with ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(path))
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        variables = [_variable(path, archive, member, stack) for member in members]
        yield {variable.name: variable for variable in variables}


def _variable(
    path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo, stack: ExitStack
) -> Variable:
    name = member.filename.removesuffix(".npy")
    with _PARSING, archive.open(member) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(stream)
        header_bytes = stream.tell()
    order: Literal["C", "F"] = "F" if is_fortran else "C"

    @failing_once
    def locate() -> tuple[IO[bytes], int]:
        """An uncompressed file that holds the member, and where the member starts."""
        with archive.open(member) as stream:
            if member.compress_type != zipfile.ZIP_STORED:
                # Deflate cannot seek, so the member is unpacked once into a nameless file.
                unpacked = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(stream, unpacked, 2**20)
                unpacked.flush()
                return unpacked, 0
            while stream.read(2**20):  # reaching the end checks the member's CRC
                pass
        file = stack.enter_context(path.open("rb"))
        file.seek(member.header_offset + 26)  # the lengths of the local header's name and extras
        return file, member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        if dtype.hasobject:
            raise InputError(
                f"'{name}' in {path} holds pickled Python objects, which are not safe to load. "
                "Save it as an array of numbers or strings."
            )
        file, start = locate()
        return np.array(np.memmap(file, dtype, "r", start + header_bytes, shape, order)[index])

    return Variable(name, shape, dtype, in_pieces(read, shape, dtype.itemsize, order))
