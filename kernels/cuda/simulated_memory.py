"""Shared memory for Numba's simulator, whose own can give one block's threads different arrays."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _SharedMemory:
    def __init__(self, _dynamic_bytes: int) -> None:
        self._arrays: dict[tuple[str, int], NDArray[Any]] = {}

    def array(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """One for each line that asks. `setdefault` decides between threads that ask at once."""
        kernel = sys._getframe(1)
        line = kernel.f_code.co_filename, kernel.f_lineno
        return self._arrays.setdefault(line, np.empty(shape, str(dtype)))


def mend_shared_memory() -> None:
    from numba.cuda.simulator import kernelapi

    kernelapi.FakeCUDAShared = _SharedMemory
