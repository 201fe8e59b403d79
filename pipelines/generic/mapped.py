"""Copy out of a memory-mapped file without its pages adding up in memory."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Read = Callable[[tuple[slice, ...]], NDArray[Any]]

_PIECE_BYTES = 2**25
# Of long rows, only the pages around the part that is read are mapped.
_LEAST_ROWS = 16


def in_pieces(read: Read, shape: tuple[int, ...], itemsize: int, order: str = "C") -> Read:
    """`read` maps the file anew for each call. It is given a few rows at a time."""
    if not math.prod(shape) or not shape:
        return read
    axis = 0 if order == "C" else len(shape) - 1
    step = max(_LEAST_ROWS, _PIECE_BYTES * shape[axis] // max(1, itemsize * math.prod(shape)))

    def read_pieces(index: tuple[slice, ...]) -> NDArray[Any]:
        wanted = [range(length)[part] for length, part in zip(shape, index, strict=True)]
        rows, values = wanted[axis], None
        for first in range(0, len(rows) if len(rows) > step else 0, step):
            part = rows[first : first + step]
            piece = read((*index[:axis], slice(part.start, part.stop), *index[axis + 1 :]))
            if values is None:
                values = np.empty_like(piece, shape=tuple(map(len, wanted)))
            values.swapaxes(0, axis)[first : first + step] = piece.swapaxes(0, axis)
        return read(index) if values is None else values

    return read_pieces
