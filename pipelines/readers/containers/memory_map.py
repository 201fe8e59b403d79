"""Bound the memory that reading from a memory-mapped array takes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.readers.containers.variable import ReadPart

# The most of a file that one mapping should touch.
_PIECE_BYTES = 2**25
# Even very long rows are read this many at a time: only the pages around a read are touched.
_MIN_ROWS = 16


def in_pieces(read: ReadPart, shape: tuple[int, ...], itemsize: int, order: str = "C") -> ReadPart:
    """Wrap `read`, which maps the file anew in each call, so that a call gets only a few rows.

    Every page that a mapping has touched counts as the process's memory until it is unmapped.
    Rows run along the first axis in C order, and along the last in Fortran order.
    """
    if not shape or not math.prod(shape):
        return read
    axis = 0 if order == "C" else len(shape) - 1
    n_bytes = max(1, itemsize * math.prod(shape))
    n_rows = max(_MIN_ROWS, _PIECE_BYTES * shape[axis] // n_bytes)

    def read_pieces(index: tuple[slice, ...]) -> NDArray[Any]:
        wanted = [range(length)[part] for length, part in zip(shape, index, strict=True)]
        rows = wanted[axis]
        if len(rows) <= n_rows:
            return read(index)
        for first in range(0, len(rows), n_rows):
            some = rows[first : first + n_rows]
            piece = read((*index[:axis], slice(some.start, some.stop), *index[axis + 1 :]))
            if first == 0:
                values = np.empty_like(piece, shape=tuple(map(len, wanted)))
            values.swapaxes(0, axis)[first : first + n_rows] = piece.swapaxes(0, axis)
        return values

    return read_pieces
