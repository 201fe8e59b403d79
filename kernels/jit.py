"""The one Numba setting that every kernel shares."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    # Dask supplies the threads; Numba's own parallel layer aborts when called from several.
    "nogil": True,
    "error_model": "numpy",
    # Enough to vectorise sums. Full fastmath would also remove the checks for NaN.
    "fastmath": {"contract", "reassoc", "nsz"},
}


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk where a folder is writable.

    Numba notices edits to the kernel's own file only: after changing something that a kernel
    inlines from another file, delete the `__pycache__` folders.
    """
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError as error:
        logging.getLogger(__name__).info("Compiling in every process: %s", error)
        compiled = numba.njit(**_OPTIONS)(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A scalar function for use inside kernels, which LLVM folds into their loops."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))
