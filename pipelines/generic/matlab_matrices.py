"""The large real matrices of a version 5 to 7 MAT-file, to be read piece by piece."""

import math
import os
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.generic.mapped import in_pieces
from intershot.pipelines.generic.variable import Variable, failing_once

_MATRIX, _COMPRESSED = 14, 15
_COMPLEX_OR_LOGICAL = 0x0A00
# The matrix's class, and the type of its bytes: MATLAB saves whole numbers in a narrower one.
_CLASSES = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_LARGE = 1000
_HEAD_BYTES, _PIECE_BYTES = 1024, 2**20


def large_matrices(file: IO[bytes], stack: ExitStack) -> Iterator[Variable]:
    descriptor = file.fileno()
    order = "<" if os.pread(descriptor, 2, 126) == b"IM" else ">"
    position, end = 128, os.fstat(descriptor).st_size
    while position + 8 <= end:
        kind, n_bytes = struct.unpack(f"{order}2I", os.pread(descriptor, 8, position))
        if position + 8 + n_bytes > end:
            raise OSError("the file is truncated")
        packed = range(position + 8, position + 8 + n_bytes) if kind == _COMPRESSED else None
        if variable := _matrix(file, order, position, packed, stack):
            yield variable
        position += 8 + n_bytes


def _matrix(
    file: IO[bytes], order: str, position: int, packed: range | None, stack: ExitStack
) -> Variable | None:
    head = (
        next(_unpack(file, packed), b"")
        if packed
        else os.pread(file.fileno(), _HEAD_BYTES, position)
    )
    if len(head) < 56 or struct.unpack_from(f"{order}I", head)[0] != _MATRIX:
        return None
    (flags,) = struct.unpack_from(f"{order}I", head, 16)
    if flags & _COMPLEX_OR_LOGICAL or flags & 0xFF not in _CLASSES:
        return None
    _, sizes, after = _element(head, order, 24)
    _, name, after = _element(head, order, after)
    shape = tuple(np.frombuffer(head[sizes], f"{order}i4").tolist())
    if math.prod(shape) < _LARGE or not head[name]:
        return None
    kind, values, _ = _element(head, order, after)
    dtype = np.dtype(_CLASSES[flags & 0xFF])

    @failing_once
    def locate() -> tuple[IO[bytes], int]:
        if packed is None:
            return file, position
        unpacked = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        unpacked.writelines(_unpack(file, packed))
        unpacked.flush()
        return unpacked, 0

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        holder, start = locate()
        mapped = np.memmap(holder, order + _TYPES[kind], "r", start + values.start, shape, "F")
        return np.array(mapped[index], dtype)

    bounded = in_pieces(read, shape, dtype.itemsize, "F")
    return Variable(head[name].decode("latin-1"), shape, dtype, bounded)


def _element(data: bytes, order: str, at: int) -> tuple[int, slice, int]:
    """Its type, its bytes, and where the next begins. A short one shares its tag's eight bytes."""
    kind, n_bytes = struct.unpack_from(f"{order}2I", data, at)
    if n_short := kind >> 16:
        return kind & 0xFFFF, slice(at + 4, at + 4 + n_short), at + 8
    return kind, slice(at + 8, at + 8 + n_bytes), at + 8 + n_bytes + -n_bytes % 8


def _unpack(file: IO[bytes], packed: range) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for start in packed[::_PIECE_BYTES]:
        data = os.pread(file.fileno(), min(_PIECE_BYTES, packed.stop - start), start)
        while data and not inflater.eof:
            yield inflater.decompress(data, _PIECE_BYTES)
            data = inflater.unconsumed_tail
    yield inflater.flush()
    if not inflater.eof:
        raise OSError("a variable is cut short")
