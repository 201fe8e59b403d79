"""Array types, allocation on cache lines, batches that bound memory, runs of True and medians."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Float32: TypeAlias = NDArray[np.float32]
Float64: TypeAlias = NDArray[np.float64]
Complex64: TypeAlias = NDArray[np.complex64]
Complex128: TypeAlias = NDArray[np.complex128]
Int16: TypeAlias = NDArray[np.int16]
Int32: TypeAlias = NDArray[np.int32]
Indices: TypeAlias = NDArray[np.int64]

CACHE_LINE_BYTES = 64


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Allocate an array that starts on a cache line.

    NumPy aligns to 16 bytes only, and a vector that straddles two lines costs two loads.
    """
    n_bytes = np.dtype(dtype).itemsize * math.prod(shape)
    memory = np.empty(n_bytes + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + n_bytes].view(dtype).reshape(shape)


def batches(n_items: int, item_size: int, most: int = 2**20) -> Iterable[slice]:
    """Slice a list into batches of at most `most` values each, but at least one item."""
    step = max(1, most // max(1, item_size))
    return (slice(start, start + step) for start in range(0, n_items, step))


def runs_of_true(is_on: NDArray[np.bool_]) -> Indices:
    """Return the start and the stop of each run of True, as (run, 2)."""
    return np.flatnonzero(np.diff(is_on, prepend=False, append=False)).reshape(-1, 2)


def median(values: NDArray[Any]) -> float:
    """Return the median of finite values. For a short array, NumPy's takes ten times as long."""
    ordered = np.sort(values, axis=None)
    return (float(ordered[(len(ordered) - 1) // 2]) + float(ordered[len(ordered) // 2])) / 2
