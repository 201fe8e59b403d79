"""Load the workers' code once, beside the command's own imports, and fork local workers from it.

A worker that is spawned spends over a second on imports, and only after the command has finished
its own. Python has one fork server for a whole program, whose environment is fixed when it starts.
So only the command line uses it, and a cluster that a user's program starts spawns its workers.

This module imports little, since the server should start as early as possible.
"""

import atexit
import logging
import multiprocessing.forkserver
import multiprocessing.resource_tracker
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from intershot.pipelines.system.python_internals import fork_server_pid

_THREAD_POOLS = ("OMP", "MKL", "OPENBLAS", "NUMBA")
WORKER_ENVIRONMENT = {
    # Dask's default hands freed memory back at once, and every chunk would fault it in again.
    "MALLOC_TRIM_THRESHOLD_": 2**28,
    "MALLOC_MMAP_THRESHOLD_": 2**25,
    # A thread's own arena hands back its 64 MiB heaps whatever those thresholds say.
    "MALLOC_ARENA_MAX": 1,
    **{f"{library}_NUM_THREADS": 1 for library in _THREAD_POOLS},
}
"""The variables that a worker's process must have from its start."""

_LOG = logging.getLogger(__name__)
_is_started = False


def start() -> None:
    """Start the server without waiting for it. Only the owner of the process may call this."""
    global _is_started
    # Python 3.11's server ignores this process's path, and looks in the working folder first.
    path = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": 1}
    multiprocessing.set_forkserver_preload(["intershot.cluster.forked_worker"])
    try:
        with _environment(WORKER_ENVIRONMENT | path), _without_ctrl_c():
            multiprocessing.forkserver.ensure_running()
    except OSError as error:  # Its socket lies in $TMPDIR, whose name may be too long for that.
        _LOG.debug("The workers will be spawned, since no fork server starts: %s", error)
        return
    _is_started = True
    atexit.register(stop)


def is_started() -> bool:
    return _is_started


def stop() -> None:
    """End the server, if one was started. It may still be importing, and has nothing to save."""
    global _is_started
    if _is_started and (pid := fork_server_pid()) is not None:
        _is_started = False
        with suppress(ProcessLookupError, ChildProcessError):  # it is gone already
            os.kill(pid, signal.SIGKILL)
            # Waiting also adds the workers' CPU time to that of the command, as `time` reports it.
            os.waitpid(pid, 0)


@contextmanager
def _environment(variables: Mapping[str, object]) -> Iterator[None]:
    earlier = os.environ.copy()
    os.environ.update({name: str(value) for name, value in variables.items()})
    try:
        yield
    finally:
        for name in variables.keys() - earlier.keys():
            del os.environ[name]
        os.environ.update({name: earlier[name] for name in variables.keys() & earlier.keys()})


@contextmanager
def _without_ctrl_c() -> Iterator[None]:
    """Block SIGINT. The server and its workers inherit that, and the command stops them itself."""
    multiprocessing.resource_tracker.ensure_running()  # Starting it later would clear the mask.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
