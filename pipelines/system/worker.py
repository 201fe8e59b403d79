"""How the tasks of one Dask worker share its core and its memory."""

import threading

import dask
from distributed import get_worker

ONE_CORE = "intershot.worker-has-one-core"
_CORE = threading.Lock()
# A worker without a limit of Dask's is one of ours, and has at least this.
_BYTES_PER_THREAD = 500_000_000
# The interpreter, the libraries, the pairs' plan and perhaps the ingest actor.
_RESERVED_BYTES = 500_000_000


class ComputeLock:
    """At that core. Two tasks that computed at once would then leave the disk idle at once."""

    def __init__(self) -> None:
        self._is_shared, self._is_held = dask.config.get(ONE_CORE, False), False

    def take(self) -> None:
        """The other thread holds it for one shard at most."""
        if self._is_shared and not self._is_held:
            self._is_held = _CORE.acquire()

    def close(self) -> None:
        if self._is_held:
            self._is_held = False
            _CORE.release()


def chunks_at_once(bytes_each: int) -> int:
    """Fewer than its threads only for chunks several times the reference's size."""
    worker = get_worker()
    limit = worker.memory_manager.memory_limit or _BYTES_PER_THREAD * worker.state.nthreads
    return max(1, int(limit - _RESERVED_BYTES) // bytes_each)
