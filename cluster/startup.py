"""Dask's settings for the clusters that Intershot starts, and the steps that start one safely.

Starting a cluster must not disturb the user's program: its signals, environment and main script.
"""

import atexit
import gc
import multiprocessing.resource_tracker
import os
import resource
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec

import dask
from distributed import Client, SpecCluster, Worker, WorkerPlugin

from intershot.cluster.fork_server import WORKER_ENVIRONMENT
from intershot.pipelines.core.errors import RunStoppedError, describe
from intershot.pipelines.system.dask_internals import NANNY_VARIABLES
from intershot.pipelines.system.paths import expand_path

# A worker has at least two threads, so that one task computes while another waits for the disk.
MIN_THREADS = 2
_PRE_SPAWN_KEY = "distributed.nanny.pre-spawn-environ"
DASK_SETTINGS = {
    # A frozen worker is replaced after once to twice this long.
    "distributed.scheduler.worker-ttl": "30s",
    # A call to a dead worker's port would otherwise be retried for 30 s.
    "distributed.comm.timeouts.connect": "10s",
    # By default Dask closes a nanny for good if its dead worker is not back within 15 s.
    "distributed.deploy.lost-worker-timeout": "365d",
    # File locks fail on NERSC's file systems, and each cluster has a work folder of its own.
    "distributed.worker.use-file-locking": False,
    # At their usual pace, Dask's measurements of itself keep an idle cluster busy.
    "distributed.admin.tick.interval": "200ms",
    "distributed.admin.system-monitor.interval": "1s",
    "distributed.worker.profile.interval": "100ms",
    **{f"{_PRE_SPAWN_KEY}.{name}": value for name, value in WORKER_ENVIRONMENT.items()},
}
# Between nodes, a busy network or a file system that stalls a worker is no reason to drop it.
MULTI_NODE_SETTINGS = DASK_SETTINGS | {
    "distributed.scheduler.worker-ttl": "120s",
    "distributed.comm.timeouts.connect": "30s",
}
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ENOUGH_FILES = 2**16


@contextmanager
def explaining_failed_start(what: str) -> Iterator[None]:
    """Turn an error in the block into a RunStoppedError that says `what` did not start."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise RunStoppedError(f"{what} did not start: {describe(error)}.") from error


@contextmanager
def owning_client(cluster: SpecCluster) -> Iterator[Client]:
    """Yield a client of the cluster. On exit, close the client and then the cluster."""
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


class QuickExit(WorkerPlugin):
    """Skips a worker's last garbage collection, which would delay the end of the run."""

    def setup(self, worker: Worker) -> None:
        atexit.register(gc.freeze)


def raise_open_file_limit() -> None:
    """Raise this process's limit of open files, which is often only 1,024.

    Each worker costs its nanny 8 descriptors, and the scheduler 4.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_FILES)), hard))


def temporary_work_folder(parent: str | None) -> tempfile.TemporaryDirectory[str]:
    """Make a folder for Dask's own files, in `parent` or else the system's temporary folder.

    `parent` is expanded only now, since it may name a variable that exists only inside a job.
    """
    folder = expand_path(parent) if parent else None
    return tempfile.TemporaryDirectory(prefix="intershot-", dir=folder, ignore_cleanup_errors=True)


@contextmanager
def deferring_interrupts() -> Iterator[None]:
    """Defer Ctrl-C and other interrupts to the block's end, when there is a cluster to close.

    Workers that are started inside the block never receive Ctrl-C.
    """
    deferred: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in _INTERRUPTS:
            if callable(signal.getsignal(number)):
                handlers[number] = signal.signal(number, lambda caught, _: deferred.append(caught))
    multiprocessing.resource_tracker.ensure_running()  # Starting it later would clear the mask.
    # Dask's threads inherit the mask, and so does every worker that they start or restart.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if deferred:
            signal.raise_signal(deferred[0])


@contextmanager
def spawning_workers() -> Iterator[None]:
    """Hide the user's script from the workers, and undo what Dask does to the environment.

    Python runs the main script again in every spawned process, so one without a `__main__`
    guard would start clusters without end. Dask sets OMP_NUM_THREADS=1 and more in the parent.
    """
    names = [*dask.config.get(_PRE_SPAWN_KEY), *NANNY_VARIABLES]
    environment = {name: os.environ.get(name) for name in names}
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    # multiprocessing never imports a main module that has this name.
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
        for name, value in environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
