"""MATLAB's files of version 7.3, which are HDF5 with every array's axes reversed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.attributes import as_text
from intershot.pipelines.generic.hdf5 import datasets_in, grain_of, is_hdf5, open_file
from intershot.pipelines.generic.variable import Variable, starts_with

_NUMBERS = ("", "double", "single", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))
_MAX_TEXT = 2**20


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
