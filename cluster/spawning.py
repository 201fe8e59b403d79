"""Start worker processes without disturbing the program that asked for them."""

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
from distributed import Worker, WorkerPlugin

from intershot.pipelines.setting_types import expand_path

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ENOUGH_FILES = 2**16


class QuickExit(WorkerPlugin):
    """Or a run would wait for its workers' last garbage collections."""

    def setup(self, worker: Worker) -> None:
        atexit.register(gc.freeze)


def allow_many_files() -> None:
    """A nanny takes 8 descriptors and a scheduler 4 for each worker, and 1,024 is a usual limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_FILES)), hard))


def work_folder(parent: str | None) -> tempfile.TemporaryDirectory[str]:
    """`parent` is expanded here, since it may name a variable that only a job has."""
    folder = expand_path(parent) if parent else None
    return tempfile.TemporaryDirectory(prefix="intershot-", dir=folder, ignore_cleanup_errors=True)


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Put off Ctrl-C until there is a cluster to close. Workers started here never see it."""
    held: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in _INTERRUPTS:
            if callable(signal.getsignal(number)):
                handlers[number] = signal.signal(number, lambda caught, _: held.append(caught))
    multiprocessing.resource_tracker.ensure_running()  # starting it later would clear the mask
    # Dask's threads inherit the mask, and so does every worker that they start or restart.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


@contextmanager
def spawning_workers() -> Iterator[None]:
    """Hide the user's script from the workers, and undo what Dask does to the environment.

    Python runs the main script again in every spawned process, so one without a `__main__`
    guard would start clusters without end. Dask sets OMP_NUM_THREADS=1 and more in the parent.
    """
    names = list(dask.config.get("distributed.nanny.pre-spawn-environ"))
    names += ["PYTHONHASHSEED", "DASK_PARENT", "__DASK_PARENT_PID"]
    environment = {name: os.environ.get(name) for name in names}
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)  # multiprocessing never imports one of this name
    try:
        yield
    finally:
        main.__spec__ = spec
        for name, value in environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
