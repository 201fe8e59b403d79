"""Landed chunks become futures, lowest first and a bounded number at a time."""

import functools
import heapq
import math
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from distributed import Client, Future

from intershot.pipelines.chunk_task import RawChunk, Receipt, Recipe, analyse_chunk

# One task running on every thread and one ready behind it.
TASKS_PER_THREAD = 2
# Tasks are cheaper to submit together, so this share of the places is left to come free first.
_BATCH_SHARE = 0.25
_HEAD_START_S = 0.8


class HeadStart:
    """The first chunk goes alone, or its result would wait for the disk behind the others'."""

    def __init__(self) -> None:
        self._ends = math.inf

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._ends

    @property
    def is_under_way(self) -> bool:
        return time.monotonic() < self._ends < math.inf

    def begin(self) -> None:
        self._ends = min(self._ends, time.monotonic() + _HEAD_START_S)

    def end(self) -> None:
        self._ends = 0.0

    def give_way(self) -> None:
        self.begin()
        while not self.is_over:
            time.sleep(0.01)


class Dispatcher:
    """Belongs to one thread. `on_outcome` is called on Dask's event loop, and must not block."""

    def __init__(
        self,
        client: Client,
        store: Path,
        staging: Path,
        recipe: Recipe,
        on_outcome: Callable[[int, Receipt | Exception], None],
    ) -> None:
        self._client, self._on_outcome = client, on_outcome
        self._task = functools.partial(analyse_chunk, store, staging, recipe)
        # Dask's name for a task stops at the first word with a digit.
        self._name = f"analyse_chunk-0{staging.name}-{store.name}"
        self._waiting: list[int] = []
        self._raw: dict[int, RawChunk] = {}
        self._n_attempts: Counter[int] = Counter()
        self.in_flight: dict[int, Future[Receipt]] = {}
        self.head_start = HeadStart()

    @property
    def n_waiting(self) -> int:
        return len(self._waiting)

    def add(self, raw: RawChunk) -> None:
        self._raw[raw.index] = raw
        heapq.heappush(self._waiting, raw.index)

    def submit(self, n_threads: int) -> None:
        n_places = TASKS_PER_THREAD * max(1, n_threads)
        n_free = n_places - len(self.in_flight)
        if not self.head_start.is_over:
            n_free = int(not self._n_attempts)
        elif n_free < _BATCH_SHARE * n_places:
            return
        indices = [heapq.heappop(self._waiting) for _ in range(min(n_free, len(self._waiting)))]
        if not indices:
            return
        self.head_start.begin()
        self._n_attempts.update(indices)
        submitted = self._client.map(
            self._task,
            [self._raw[index] for index in indices],
            key=[(self._name, index, self._n_attempts[index]) for index in indices],
            priority=-indices[0],
        )
        assert self._client.loop is not None
        for index, future in zip(indices, submitted, strict=True):
            self.in_flight[index] = future
            self._client.loop.add_callback(self._await_receipt, index, future)

    def take_back(self, index: int) -> tuple[RawChunk, int]:
        """A chunk whose task has ended, and how often it has been tried."""
        self.in_flight.pop(index).release()
        return self._raw.pop(index), self._n_attempts[index]

    def release(self) -> None:
        for future in self.in_flight.values():
            future.release()

    async def _await_receipt(self, index: int, future: Future[Receipt]) -> None:
        """On Dask's event loop, so that a worker which froze with a receipt cannot stop ours."""
        try:
            outcome = await self._client.gather(future, asynchronous=True)
        except Exception as error:  # noqa: BLE001  (the ingest loop retries or reports it)
            outcome = error
        self._on_outcome(index, outcome)
