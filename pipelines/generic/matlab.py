"""MATLAB's files before version 7.3. A struct's fields are named like the members of a group."""

import functools
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.generic.matlab_matrices import large_matrices
from intershot.pipelines.generic.variable import Variable

_MAX_DEPTH = 8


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
