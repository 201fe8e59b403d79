"""The decorators that compile a kernel with Numba, with the options that all kernels share."""

import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from intershot.kernels.jit.cache import KernelFiles
from intershot.kernels.jit.numba_internals import replace_cache_files

_LOG = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

# Dask supplies the threads. Numba's parallel layer is off, since it aborts if several call it.
_OPTIONS = {"nogil": True, "error_model": "numpy"}
# Full fastmath would remove the checks for NaN.
_FUSED = {"contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk where a folder is writable."""
    return _compile(function, fastmath=_FUSED)


def summing_kernel(function: Function) -> Function:
    """Compile a kernel whose sums may be reordered, so that they vectorise.

    Put nothing but sums in it. Reordering also undoes exact subtractions, and folds
    `isfinite(a + b)` to true.
    """
    return _compile(function, fastmath=_FUSED | {"reassoc"})


def _compile(function: Function, fastmath: set[str]) -> Function:
    try:
        compiled = numba.njit(cache=True, fastmath=fastmath, **_OPTIONS)(function)
    except RuntimeError as error:  # no folder for the cache is writable
        _LOG.info("Compiling in every process: %s", error)
        compiled = numba.njit(fastmath=fastmath, **_OPTIONS)(function)
    else:
        source = Path(inspect.getfile(function))
        replace_cache_files(compiled, lambda folder, name: KernelFiles(folder, name, source))
    return cast(Function, compiled)
