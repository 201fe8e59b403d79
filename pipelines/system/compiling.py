"""Find out when Numba compiles a kernel, which it does only if its cache lacks that kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from intershot.kernels.jit.numba_internals import (
    cache_folder,
    cpu_target,
    event,
    global_compiler_lock,
)

_EVENT = "numba:compile"


@contextmanager
def before_compiling(callback: Callable[[str], None]) -> Iterator[None]:
    """Call back with the name of a kernel's module, on the thread that is about to compile it.

    No other thread compiles or loads a kernel until the callback returns.
    """
    with event.install_listener(_EVENT, _Listener(callback)):
        yield


def load_compiler() -> None:
    """Import Numba's implementations, which it needs even to load a kernel from the cache."""
    with global_compiler_lock:  # Another thread may be doing the same, or loading a kernel.
        cpu_target.target_context.refresh()


def has_cache() -> bool:
    """Tell whether compiled kernels can be kept, for other processes and for later."""
    return cache_folder(cache_folder) is not None


def compiling_notice(kernels: str) -> str:
    """Word the message that explains the wait for these kernels."""
    if has_cache():
        return f"Compiling {kernels}. They are kept for later runs."
    return f"Compiling {kernels}. To keep them, set NUMBA_CACHE_DIR to a writable folder."


class _Listener(event.Listener):
    def __init__(self, callback: Callable[[str], None]) -> None:
        self._callback = callback

    def on_start(self, event: Any) -> None:
        module = event.data["dispatcher"].py_func.__module__
        if module.startswith("intershot.kernels."):  # and not a user's function, or Numba's own
            self._callback(module)

    def on_end(self, event: Any) -> None:
        pass
