"""The one Numba setting that every kernel shares."""

import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from intershot.kernels.jit.cache import KernelFiles

Function = TypeVar("Function", bound=Callable[..., Any])

# Dask supplies the threads; Numba's own parallel layer aborts when called from several.
_OPTIONS = {"nogil": True, "error_model": "numpy"}
# Full fastmath would remove the checks for NaN.
_FUSED = {"contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk where a folder is writable."""
    return _compile(function, fastmath=_FUSED)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, so that they vectorise. Keep it to the sums.

    Reordering also undoes exact subtractions, and folds `isfinite(a + b)` to true.
    """
    return _compile(function, fastmath=_FUSED | {"reassoc"})


def _compile(function: Function, fastmath: set[str]) -> Function:
    try:
        compiled = numba.njit(cache=True, fastmath=fastmath, **_OPTIONS)(function)
    except RuntimeError as error:
        logging.getLogger(__name__).info("Compiling in every process: %s", error)
        compiled = numba.njit(fastmath=fastmath, **_OPTIONS)(function)
    else:
        if cache := getattr(compiled, "_cache", None):  # NUMBA_DISABLE_JIT leaves none
            name, source = cache._impl.filename_base, Path(inspect.getfile(function))
            cache._cache_file = KernelFiles(Path(cache.cache_path), name, source)
    return cast(Function, compiled)
