"""Compiles the kernels of the search for modes on several cores, when the cache lacks them.

Numba compiles one kernel at a time in a process, when it is first called. So the first call waits
while other processes compile the slow kernels into the cache, from which the search loads them.
"""

import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from numba import complex64, complex128, float32, float64, int64

from intershot.pipelines.system.child import die_with_parent
from intershot.pipelines.system.compiling import before_compiling, compiling_notice, has_cache

_PACKAGE = "intershot.kernels.signal"
_MODULE = "intershot._physics.compiling"
_TIMEOUT_S, _POLL_S = 600, 0.05
_LOG = logging.getLogger(__name__)

GROUPS: tuple[dict[str, tuple[Any, ...]], ...] = (
    {
        "ridges.follow_ridges": (
            complex64[:, :, ::1],
            float32[:, :, ::1],
            int64[::1],
            float32[:, ::1],
            int64[::1],
        ),
    },
    {
        "ridges.geometric_mean_power": (float32[:, ::1], int64[::1]),
        "ridges.mean_contrast": (float32[:, ::1], float32[:, :, ::1], int64[::1]),
        "ridges.find_seeds": (float32[:, ::1], float64),
        "line_background.line_background": (float64[:, ::1], int64, float64),
        "tracking.track": (complex128[::1], float64[::1], float64[::1], int64, float64[:, ::1]),
    },
    {
        "demodulation.halve_rate": (float32[:, ::1], float32[::1]),
        "demodulation.transform_at": (float32[:, ::1], float64[::1], float32[::1], float64[::1]),
        "demodulation.weigh_samples": (float64[::1], float64[::1], int64[::1]),
        "demodulation.join_intervals": (
            float32[:, :, ::1],
            int64[::1],
            float64[::1],
            complex128[::1],
        ),
        "envelopes.smooth": (complex128[::1], float64[::1], float64[::1]),
    },
)
"""The slow kernels and the types that the search calls them with, the slowest group first.

A kernel that is not listed is compiled when it is called. A test finds the entries that are stale.
"""
_KERNEL_MODULES = {f"{_PACKAGE}.{name.partition('.')[0]}" for group in GROUPS for name in group}
_KERNEL_MODULES.add(f"{_PACKAGE}.transients")  # A search begins with it.
# The kernels are compiled once in a process, however many blocks are open, on whatever threads.
_FIRST_TO_COMPILE = threading.Lock()


@contextmanager
def compiling_search_on_all_cores(say: Callable[[str], None] | None = None) -> Iterator[None]:
    """Say so if a search in the block has to compile, and then share that work among the cores.

    Without `say`, the notice goes to standard error.
    """
    ending = threading.Event()

    def at_first_kernel(module: str) -> None:
        if module not in _KERNEL_MODULES or not _FIRST_TO_COMPILE.acquire(blocking=False):
            return
        tell = say or partial(print, file=sys.stderr, flush=True)
        tell(compiling_notice("the kernels of the search for modes"))
        _compile_all(ending)

    try:
        with before_compiling(at_first_kernel):
            yield
    finally:
        ending.set()  # A search on another thread must not hold up an interrupted command.


def find_kernel(name: str) -> Any:
    module, _, function = name.partition(".")
    return getattr(import_module(f"{_PACKAGE}.{module}"), function)


def _compile_all(ending: threading.Event) -> None:
    """Compile each group in a child, one for each core. What they leave, the search compiles."""
    n_cores = len(os.sched_getaffinity(0))
    if n_cores < 2 or not has_cache():
        return
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    waiting, deadline = list(range(len(GROUPS))), time.monotonic() + _TIMEOUT_S
    children: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        try:
            while not ending.wait(_POLL_S) and time.monotonic() < deadline:
                n_running = sum(child.poll() is None for child in children)
                if waiting and n_running < n_cores:
                    arguments = map(str, (waiting.pop(0), os.getpid()))
                    command = [sys.executable, "-P", "-m", _MODULE, *arguments]
                    children.append(subprocess.Popen(command, env=environment, stderr=errors))
                elif n_running == 0:
                    break
        except OSError as error:
            _LOG.info("No more processes could be started to compile: %s", error)
        finally:
            for child in children:
                child.kill()
                child.wait()
        if any(child.returncode for child in children):
            errors.seek(0)
            _LOG.info("Some kernels were not compiled in advance. %s", errors.read())


if __name__ == "__main__":
    if len(sys.argv) == 1:
        _compile_all(threading.Event())
    else:
        index, parent = map(int, sys.argv[1:])
        die_with_parent(parent)
        for kernel, types in GROUPS[index].items():
            find_kernel(kernel).compile(types)
