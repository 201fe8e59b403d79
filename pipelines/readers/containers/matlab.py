"""MATLAB's files: version 7.3, which is HDF5, and the earlier versions."""

import functools
import math
import os
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers.hdf5 import datasets_in, grain_of, is_hdf5, open_file
from intershot.pipelines.readers.containers.variable import (
    Variable,
    failing_once,
    in_pieces,
    starts_with,
)

_MAX_DEPTH = 8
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
_NUMBERS = ("", "double", "single", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))
_MAX_TEXT = 2**20


def is_matlab(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(128)
    return _is_version_5(start) or any(_is_version_4(start, order) for order in "<>")


@contextmanager
def open_matlab(path: Path) -> Iterator[dict[str, Variable]]:
    from scipy.io import loadmat, whosmat  # slow to import, and seldom needed

    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        is_version_5 = _is_version_5(file.read(128))
        # SciPy reads a variable whole, and cannot read a part.
        large = {it.name: it for it in large_matrices(file, stack)} if is_version_5 else {}
        others = [name for name, _, _ in whosmat(file) if name not in large]
        loaded = loadmat(file, variable_names=others, squeeze_me=False) if others else {}
        found = (it for name in others if name in loaded for it in _flatten(name, loaded[name]))
        yield large | {variable.name: variable for variable in found}


def _is_version_5(start: bytes) -> bool:
    return start[124:128] in (b"\0\x01IM", b"\x01\0MI") and b"\0" not in start[:4]


def _is_version_4(start: bytes, order: str) -> bool:
    """It has no signature, so its first variable's header must make sense."""
    if len(start) < 22:
        return False
    kind, n_rows, n_columns, is_complex, name_bytes = struct.unpack(f"{order}5I", start[:20])
    kinds = {1000 * (order == ">") + 10 * size + form for size in range(6) for form in range(3)}
    name = start[20 : 20 + name_bytes]
    is_named = name.endswith(b"\0") and name[:-1].decode("latin-1").isidentifier()
    return kind in kinds and is_complex < 2 and n_rows * n_columns > 0 and is_named


def _flatten(name: str, value: Any, depth: int = 0) -> Iterator[Variable]:
    if not isinstance(value, np.ndarray) or depth > _MAX_DEPTH:
        return
    if value.dtype.names:
        for field in value.dtype.names if value.size == 1 else ():
            yield from _flatten(f"{name}/{field}", value[field].item(), depth + 1)
        return
    if value.dtype.hasobject:  # a cell array
        cells = value.ravel(order="F")
        if not all(getattr(it, "dtype", np.dtype(object)).kind == "U" for it in cells):
            return
        value = np.array(["".join(cell.ravel()) for cell in cells], str)
    yield Variable(name, value.shape, value.dtype, functools.partial(_part, value))


def _part(values: NDArray[Any], index: tuple[slice, ...]) -> NDArray[Any]:
    return values[index]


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


def is_matlab_hdf5(path: Path) -> bool:
    return starts_with(path, b"MATLAB") and is_hdf5(path)


@contextmanager
def open_matlab_hdf5(path: Path) -> Iterator[dict[str, Variable]]:
    with open_file(path) as file:
        found = (_variable(*item) for item in datasets_in(file) if not item[0].startswith("#"))
        yield {variable.name: variable for variable in found if variable}


def _variable(name: str, dataset: Any) -> Variable | None:
    kind = _class_of(dataset)
    if kind == "cell" and dataset.size < _MAX_TEXT:
        cells = [dataset.file[reference] for reference in dataset[()].ravel()]
        is_text = all(_class_of(cell) == "char" for cell in cells)
        return _text(name, ["".join(_lines(cell)) for cell in cells]) if is_text else None
    if kind == "char":
        return _text(name, _lines(dataset)) if dataset.size < _MAX_TEXT else None
    if kind not in _NUMBERS or dataset.attrs.get("MATLAB_empty"):
        return None
    is_complex = dataset.dtype.names == ("real", "imag")

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        values = np.asarray(dataset[index[::-1]]).T
        return values["real"].astype(float) + 1j * values["imag"] if is_complex else values

    dtype = np.dtype(complex) if is_complex else dataset.dtype
    return Variable(name, dataset.shape[::-1], dtype, read, grain=grain_of(dataset)[::-1])


def _class_of(item: Any) -> str:
    return as_text(item.attrs.get("MATLAB_class", ""))


def _lines(characters: Any) -> list[str]:
    if characters.attrs.get("MATLAB_empty"):
        return []
    rows = np.atleast_2d(characters[()].T)
    if rows.itemsize == 4:
        return [row.astype("<u4").tobytes().decode("utf-32-le", "replace") for row in rows]
    return [row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in rows]


def _text(name: str, lines: list[str]) -> Variable:
    values = np.array(lines, str)
    return Variable(name, values.shape, values.dtype, values.__getitem__)
