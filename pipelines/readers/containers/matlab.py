"""MATLAB's files before version 7.3, which SciPy reads.

Versions 5 to 7 share one format, MAT 5. SciPy cannot read part of a variable, so a large matrix
is loaded whole, but only if it is needed. All else is loaded when the file is opened.
"""

import logging
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.core.diagnostic import MAX_CHANNELS
from intershot.pipelines.readers.containers.variable import Variable, in_memory

_LOG = logging.getLogger(__name__)

# MATLAB's classes of numbers, whose names NumPy understands too.
NUMERIC_CLASSES = (
    *("double", "single"),
    *("int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
)
_HEADER_BYTES = 128
# A matrix with this many values counts as large. That also decides its type: see `_large_matrix`.
_MIN_LARGE_SIZE = 1000
# The fields of structs that are nested more deeply are left out.
MAX_DEPTH = 8


def is_matlab(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    return _is_version_5(header) or any(_is_version_4(header, order) for order in "<>")


@contextmanager
def open_matlab(path: Path) -> Iterator[dict[str, Variable]]:
    from scipy.io import loadmat, whosmat  # slow to import, and seldom needed

    with path.open("rb") as file:
        is_version_5 = _is_version_5(file.read(_HEADER_BYTES))
        listing = whosmat(file)
        # whosmat skips from one variable to the next, and does not mind if that is past the end.
        if is_version_5 and file.tell() > path.stat().st_size:
            raise OSError("the file is truncated")
        names = [name for name, _, _ in listing]
        loaded: dict[str, NDArray[Any]] = {}

        def load(name: str) -> NDArray[Any]:
            if name not in loaded:
                _LOG.debug("Loading all of '%s' from %s.", name, path)
                # A name may occur twice in a file that was appended to, and then the last holds.
                loaded[name] = loadmat(file, variable_names=[name] * names.count(name))[name]
            return loaded[name]

        variables = {
            name: _large_matrix(name, shape, np.dtype(matlab_class), partial(load, name))
            for name, shape, matlab_class in listing
            if is_version_5 and _is_large_matrix(name, shape, matlab_class)
        }
        # `_flatten` would drop these, but only after SciPy had made room for every element.
        too_long = {
            name
            for name, shape, matlab_class in listing
            if matlab_class in ("cell", "struct", "object") and math.prod(shape) > MAX_CHANNELS
        }
        others = [name for name in names if name not in variables and name not in too_long]
        values = loadmat(file, variable_names=others) if others else {}
        for name in others:
            variables |= {member.name: member for member in _flatten(name, values.get(name))}
        try:
            yield variables
        finally:
            loaded.clear()  # a closed source may still be referred to


def _is_version_5(header: bytes) -> bool:
    return header[124:128] in (b"\0\x01IM", b"\x01\0MI") and b"\0" not in header[:4]


def _is_version_4(header: bytes, order: str) -> bool:
    """Check that the first variable's header makes sense, since version 4 has no signature."""
    if len(header) < 22:
        return False
    code, n_rows, n_columns, is_complex, name_bytes = struct.unpack(f"{order}5I", header[:20])
    # The code's decimal digits are the byte order, 0, the type, and numeric, text or sparse.
    machine = 1000 if order == ">" else 0
    codes = {machine + 10 * dtype + form for dtype in range(6) for form in range(3)}
    name = header[20 : 20 + name_bytes]
    is_named = name.endswith(b"\0") and name[:-1].decode("latin-1").isidentifier()
    return code in codes and is_complex < 2 and n_rows * n_columns > 0 and is_named


def _is_large_matrix(name: str, shape: tuple[int, ...], matlab_class: str) -> bool:
    is_numeric = matlab_class in NUMERIC_CLASSES and name != "__function_workspace__"
    return is_numeric and math.prod(shape) >= _MIN_LARGE_SIZE


def _large_matrix(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], load: Callable[[], NDArray[Any]]
) -> Variable:
    """Describe a matrix that is loaded when its values, or whether it is complex, are needed.

    MATLAB saves whole numbers in the narrowest type that holds them. They stay that narrow in
    memory, and only the part that is read gets `dtype`, the type of the matrix's class.
    """

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        part = load()[index]
        return part if part.dtype.kind == "c" else part.astype(dtype)

    return Variable(name, shape, dtype, read, load_dtype=lambda: load().dtype, is_seekable=False)


def _flatten(name: str, value: Any, depth: int = 0) -> Iterator[Variable]:
    """Yield an array, a cell array of text, or a struct's fields as `name/field`.

    The elements of a struct array or of any other cell array are `name/1`, `name/2` and so on.
    """
    if not isinstance(value, np.ndarray) or depth > MAX_DEPTH:
        return
    if value.dtype.hasobject and value.size > MAX_CHANNELS:
        return
    if value.dtype.names:
        for number, element in enumerate(value.ravel(order="F"), 1):
            prefix = name if value.size == 1 else f"{name}/{number}"
            for field in value.dtype.names:
                yield from _flatten(f"{prefix}/{field}", element[field], depth + 1)
    elif value.dtype.hasobject:
        cells = value.ravel(order="F")
        if all(isinstance(cell, np.ndarray) and cell.dtype.kind == "U" for cell in cells):
            yield in_memory(name, np.array(["".join(cell.ravel()) for cell in cells], str))
        else:
            for number, cell in enumerate(cells, 1):
                yield from _flatten(f"{name}/{number}", cell, depth + 1)
    else:
        yield in_memory(name, value)
