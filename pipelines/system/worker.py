"""How the tasks of one Dask worker share its core and its memory."""

import threading

import dask

ONE_CORE = "intershot.worker-has-one-core"
"""The key in Dask's configuration that says that a worker's threads share one core."""

# Intershot's own workers set no memory limit in Dask. They are taken to have this much.
_BYTES_PER_THREAD = 500_000_000
# This is for the interpreter, the libraries, the plan of the pairs and perhaps the ingest actor.
_RESERVED_BYTES = 500_000_000

_CORE = threading.Lock()


def has_one_core() -> bool:
    """Tell whether this worker's threads share one core."""
    return bool(dask.config.get(ONE_CORE, False))


class ComputeLock:
    """Lets one of a worker's two tasks compute while the other writes, so the disk stays busy.

    If both computed at once, both would then write at once, and the disk would idle in between.
    On a worker that has a core for each thread, the lock does nothing. A `with` block does not
    acquire it, but makes sure that it is released.
    """

    def __init__(self) -> None:
        self._is_needed = has_one_core()
        self._is_held = False

    def __enter__(self) -> "ComputeLock":
        return self

    def __exit__(self, *_error: object) -> None:
        self.release()

    def acquire(self) -> None:
        """Wait for the core, unless this task has it. The other task keeps it for one shard."""
        if self._is_needed and not self._is_held:
            self._is_held = _CORE.acquire()

    def release(self) -> None:
        """Release the core, if this task has it."""
        if self._is_held:
            self._is_held = False
            _CORE.release()


def chunks_at_once(bytes_each: int) -> int:
    """Count the chunks that this worker has the memory to analyse at once.

    That is fewer than its threads only for chunks several times the size of the reference shot's.
    """
    from distributed import get_worker  # A reader of timings does not need it.

    worker = get_worker()
    limit = worker.memory_manager.memory_limit or _BYTES_PER_THREAD * worker.state.nthreads
    return max(1, int(limit - _RESERVED_BYTES) // bytes_each)
