"""MATLAB's files of version 7.3, which are HDF5 with every array's axes reversed."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import RawIOBase
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.core.diagnostic import MAX_CHANNELS
from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers import starts_with
from intershot.pipelines.readers.containers.hdf5 import is_hdf5, open_file
from intershot.pipelines.readers.containers.matlab import MAX_DEPTH, NUMERIC_CLASSES
from intershot.pipelines.readers.containers.variable import Variable, in_memory

# Text is read when the file is opened, so any with this many characters is left out.
_MAX_TEXT_SIZE = 2**20


def is_matlab_hdf5(path: Path) -> bool:
    return starts_with(path, b"MATLAB") and is_hdf5(path)


@contextmanager
def open_matlab_hdf5(path: Path | RawIOBase) -> Iterator[dict[str, Variable]]:
    with open_file(path) as file:
        # Groups such as #refs# hold what cells and struct arrays point to.
        items = [(name, file[name]) for name in file if not name.startswith("#")]
        yield {member.name: member for name, item in items for member in _flatten(name, item)}


def _flatten(name: str, item: Any, depth: int = 0) -> Iterator[Variable]:
    """Yield the arrays in `item`, under the same names as for the earlier versions."""
    if depth > MAX_DEPTH:
        return
    if isinstance(item, h5py.Group):
        for field, member in item.items():
            # Each field of a struct array is a list of references, and has no class of its own.
            if _is_references(member) and not _class_of(member):
                for number, element in enumerate(_elements(member), 1):
                    yield from _flatten(f"{name}/{number}/{field}", element, depth + 1)
            else:
                yield from _flatten(f"{name}/{field}", member, depth + 1)
    elif _is_references(item):
        cells = _elements(item)
        if all(_class_of(cell) == "char" for cell in cells):
            if sum(cell.size for cell in cells) >= _MAX_TEXT_SIZE:
                return
            yield in_memory(name, np.array(["".join(_lines(cell)) for cell in cells], str))
        else:
            for number, cell in enumerate(cells, 1):
                yield from _flatten(f"{name}/{number}", cell, depth + 1)
    elif getattr(item, "shape", None) is not None and (variable := _as_variable(name, item)):
        yield variable


def _is_references(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype) is not None


def _elements(references: Any) -> list[Any]:
    if references.size > MAX_CHANNELS:
        return []
    return [references.file[reference] for reference in references[()].ravel()]


def _as_variable(name: str, dataset: Any) -> Variable | None:
    """Describe numbers or text. Return None for anything else."""
    matlab_class = _class_of(dataset)
    if matlab_class == "char" and dataset.size < _MAX_TEXT_SIZE:
        return in_memory(name, np.array(_lines(dataset), str))
    if matlab_class not in ("", *NUMERIC_CLASSES):
        return None
    if dataset.attrs.get("MATLAB_empty"):
        return in_memory(name, np.empty((0, 0)))
    is_complex = dataset.dtype.names == ("real", "imag")

    def read(index: tuple[slice, ...]) -> NDArray[Any]:
        values = np.asarray(dataset[index[::-1]]).T
        return values["real"].astype(float) + 1j * values["imag"] if is_complex else values

    dtype = np.dtype(complex) if is_complex else dataset.dtype
    block_shape = dataset.chunks or ()
    return Variable(name, dataset.shape[::-1], dtype, read, block_shape=block_shape[::-1])


def _class_of(item: Any) -> str:
    return as_text(item.attrs.get("MATLAB_class", ""))


def _lines(characters: Any) -> list[str]:
    """Decode the rows of a character array, which is saved as UTF-16 or UTF-32 code units."""
    if characters.attrs.get("MATLAB_empty"):
        return []
    rows = np.atleast_2d(characters[()].T)
    if rows.itemsize == 4:
        return [row.astype("<u4").tobytes().decode("utf-32-le", "replace") for row in rows]
    return [row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in rows]
