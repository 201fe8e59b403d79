"""MATLAB's files of version 7.3, which are HDF5 with every array's axes reversed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.readers.attributes import as_text
from intershot.pipelines.readers.containers import starts_with
from intershot.pipelines.readers.containers.hdf5 import datasets_in, is_hdf5, open_file
from intershot.pipelines.readers.containers.matlab import NUMERIC_CLASSES
from intershot.pipelines.readers.containers.variable import Variable, in_memory

# Text is read when the file is opened, so any with this many characters or cells is left out.
_MAX_TEXT_SIZE = 2**20


def is_matlab_hdf5(path: Path) -> bool:
    return starts_with(path, b"MATLAB") and is_hdf5(path)


@contextmanager
def open_matlab_hdf5(path: Path) -> Iterator[dict[str, Variable]]:
    with open_file(path) as file:
        variables = {}
        for name, dataset in datasets_in(file):
            # Groups such as #refs# hold what cells and objects point to.
            if not name.startswith("#") and (variable := _as_variable(name, dataset)):
                variables[name] = variable
        yield variables


def _as_variable(name: str, dataset: Any) -> Variable | None:
    """Describe numbers, text or a cell array of text. Return None for anything else."""
    matlab_class = _class_of(dataset)
    if matlab_class == "cell" and dataset.size < _MAX_TEXT_SIZE:
        cells = [dataset.file[reference] for reference in dataset[()].ravel()]
        if any(_class_of(cell) != "char" for cell in cells):
            return None
        return in_memory(name, np.array(["".join(_lines(cell)) for cell in cells], str))
    if matlab_class == "char" and dataset.size < _MAX_TEXT_SIZE:
        return in_memory(name, np.array(_lines(dataset), str))
    if matlab_class not in ("", *NUMERIC_CLASSES) or dataset.attrs.get("MATLAB_empty"):
        return None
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
