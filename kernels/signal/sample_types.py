"""Lets one compiled kernel read samples of several types, which it is given as bytes.

Compiling a kernel for each type would delay a first run, and a shot whose type was not foreseen.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit.simd import Index, Vector, when

_READABLE = tuple(map(np.dtype, (np.int16, np.float32, np.float64)))


def is_readable(samples: NDArray[Any]) -> bool:
    """Tell whether the kernels can read (channel, sample) where it lies."""
    return samples.dtype in _READABLE and samples.flags.c_contiguous


def readable(samples: NDArray[Any]) -> NDArray[Any]:
    """Give the samples or, if the kernels cannot read them, a copy in a type that holds them."""
    fitting = (dtype for dtype in _READABLE if np.can_cast(samples.dtype, dtype))
    return np.ascontiguousarray(samples, next(fitting, np.float64))


def as_bytes(samples: NDArray[Any]) -> tuple[NDArray[np.uint8], int]:
    """Give a kernel's two arguments for readable samples: their bytes, and the size of one."""
    raw = samples.view(np.uint8)
    raw.flags.writeable = False  # Numba would compile again for an array that differs in this
    return raw, samples.itemsize


def each_type(itemsize: Index) -> Iterator[np.dtype[Any]]:
    """Emit a loop's body for each readable type, so that only that of this size runs."""
    for dtype in _READABLE:
        with when(itemsize.equals(dtype.itemsize)):
            yield dtype


def as_float(values: Vector, dtype: np.dtype[Any]) -> Vector:
    """Convert values to a type of float in which differences of such samples keep their digits."""
    return values.to_float32() if dtype.kind == "i" else values.to_float64()
