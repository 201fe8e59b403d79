"""Every use of Numba's and numba-cuda's private or undocumented interfaces.

The rest of the kernels keep to `numba.njit`, `numba.types`, `numba.extending`, `numba.cuda` and
llvmlite. After an upgrade, tests/unit/test_numba_internals.py names whatever has changed here.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import caching, config, event, serialize
from numba.core.cgutils import (
    alloca_once_value,
    for_range_slice,
    get_item_pointer2,
    get_or_insert_function,
    int32_t,
    intp_t,
    unpack_tuple,
    voidptr_t,
)
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numpy.typing import NDArray

__all__ = [
    "TargetContext",
    "Typed",
    "alloca_once_value",
    "cache_folder",
    "cpu_features_override",
    "cpu_target",
    "event",
    "flatten_array",
    "for_range_slice",
    "get_or_insert_function",
    "global_compiler_lock",
    "int32_t",
    "intp_t",
    "replace_cache_files",
    "replace_simulated_shared_memory",
    "restore_row_stack",
    "serialise",
    "unpack_tuple",
    "voidptr_t",
]


def replace_cache_files(compiled: Any, make_files: Callable[[Path, str], object]) -> None:
    """Have a cached function keep its machine code through `make_files(folder, name)`.

    That object stands in for `numba.core.caching.IndexDataCacheFile`, with `load` and `save`.
    """
    if config.DISABLE_JIT:  # the function is then plain Python
        return
    cache = compiled._cache
    cache._cache_file = make_files(Path(cache.cache_path), cache._impl.filename_base)


def cache_folder(function: Callable[..., Any]) -> Path | None:
    """Give the folder in which Numba would cache a function, or None if none is writable."""
    try:
        return Path(caching.FunctionCache(function).cache_path)
    except RuntimeError:
        return None


def serialise(entry: object) -> bytes:
    """Pickle a cache entry as Numba does. Plain `pickle.loads` reads it back."""
    return bytes(serialize.dumps(entry))


def cpu_features_override() -> str | None:
    """Give the features that Numba was told to compile for, such as by NUMBA_CPU_FEATURES."""
    features: str | None = config.CPU_FEATURES
    return features


class Typed:
    """An argument whose Numba type is given, so that a call spends no time on finding it."""

    def __init__(self, numba_type: Any) -> None:
        self._numba_type_ = numba_type


class TargetContext:
    """The operations that explicit vectors need of the context that Numba gives an intrinsic."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context, self._builder = context, builder

    @property
    def checks_bounds(self) -> bool:
        """Whether NUMBA_BOUNDSCHECK is set."""
        return bool(self._context.enable_boundscheck)

    def nothing(self) -> Any:
        """Give the LLVM value of something that carries no data."""
        return self._context.get_dummy_value()

    def cast(self, value: Any, from_type: Any, to_type: Any) -> Any:
        return self._context.cast(self._builder, value, from_type, to_type)

    def element_type(self, array_type: Any) -> Any:
        """Give the LLVM type of an array's elements."""
        return self._context.get_data_type(array_type.dtype)

    def open_array(self, array_type: Any, value: Any) -> tuple[Any, list[Any]]:
        """Give an array's structure, for `item_pointer`, and the lengths of its axes."""
        array = self._context.make_array(array_type)(self._context, self._builder, value)
        return array, unpack_tuple(self._builder, array.shape)

    def item_pointer(
        self, array: Any, shape: list[Any], indices: list[Any], *, is_checked: bool
    ) -> Any:
        """Emit the address of one element of a C-contiguous array."""
        context, builder = self._context, self._builder
        return get_item_pointer2(
            context, builder, array.data, shape, None, "C", indices, boundscheck=is_checked
        )

    def raise_index_error(self) -> None:
        """Emit a return from the kernel with an IndexError."""
        self._context.call_conv.return_user_exc(self._builder, IndexError)


def flatten_array(array: Any, address: int) -> tuple[int, ...]:
    """Give the parameters that a compiled CUDA kernel takes in place of an array.

    The first two point to the array's owners on the host, which a kernel has no use for.
    """
    return 0, 0, array.size, array.itemsize, address, *array.shape, *array.strides


def restore_row_stack() -> None:
    """Give NumPy 2.5 back an alias without which numba-cuda 0.30 can compile no kernel.

    Its maintainers will not change that (https://github.com/NVIDIA/numba-cuda/issues/907).
    """
    vars(np).setdefault("row_stack", np.vstack)


def replace_simulated_shared_memory() -> None:
    """Mend a race in the CUDA simulator, which can give one block's threads different arrays."""
    from numba.cuda.simulator import kernelapi  # a CPU run must not import numba.cuda

    kernelapi.FakeCUDAShared = _SharedMemory


class _SharedMemory:
    """Stands in for the simulator's `FakeCUDAShared`, which is one block's shared memory."""

    def __init__(self, _dynamic_bytes: int) -> None:
        self._arrays: dict[tuple[str, int], NDArray[Any]] = {}

    def array(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """Give the array that belongs to the calling line of the kernel."""
        frame = inspect.currentframe()
        assert frame is not None
        assert frame.f_back is not None
        line = frame.f_back.f_code.co_filename, frame.f_back.f_lineno
        # `setdefault` is atomic, so threads that ask at once get the same array.
        return self._arrays.setdefault(line, np.empty(shape, str(dtype)))
