"""A worker with one core has two threads, so that one can compute while the other writes."""

import threading

import dask

ONE_CORE = "intershot.worker-has-one-core"

_CORE = threading.Lock()


class Turn:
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
