"""Decide which chunks go into the next tasks and how far, and submit those tasks to Dask."""

import asyncio
import functools
import heapq
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from distributed import Client, Future

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.engine.assignment import Assignment
from intershot.pipelines.engine.shared_input import SharedInput
from intershot.pipelines.engine.task import (
    Batch,
    Depth,
    InputRange,
    RawChunk,
    TaskOptions,
    TaskResult,
    analyse_chunk,
    forget_run,
)

TASKS_PER_THREAD = 2
"""Every worker thread has one task running, and one ready behind it."""

# Tasks are cheaper to submit together, so none is submitted until this share of the slots is free.
_FREE_SHARE = 0.25
# These bound a batch: what a lost worker wastes, a task's memory, and the time without progress.
_MAX_BATCH_CHUNKS, _MAX_BATCH_BYTES, _MAX_BATCH_S = 8, 2**25, 2.0
# A shorter task would cost Dask more than it could save by running on another worker.
_MIN_BATCH_S = 0.1
_FIRST_CHUNK_ALONE_S = 0.8
_FREEING_TIMEOUT_S = 2

_LOG = logging.getLogger(__name__)


class Submitted(NamedTuple):
    batch: Batch
    future: Future[TaskResult]
    since: float
    """When the task was submitted, by the monotonic clock."""


@dataclass(frozen=True)
class TaskEnded:
    number: int
    result: TaskResult | Exception


class Backlog:
    """The chunks that wait for a task, which it gives out in batches with the lowest first.

    Chunks that lack their per-channel results go ahead of those that lack only their pairs.
    """

    def __init__(self, config: Config, chunk_bytes: int) -> None:
        self.input: SharedInput | None = None
        """The file from which tasks read the `unread` chunks, or None if they must not."""
        self.unread: list[int] = []
        self.expects_more = True
        self._unanalysed: list[int] = []
        self._awaiting_pairs: list[int] = []
        self._raw: dict[int, RawChunk] = {}
        self._retried: set[int] = set()
        self._is_analysed = config.analysis.enabled
        self._may_defer_pairs = config.store.report and bool(config.analysis.statistics)
        self._largest = max(1, min(_MAX_BATCH_CHUNKS, _MAX_BATCH_BYTES // chunk_bytes))
        self._latest_seconds = dict.fromkeys(Depth, math.inf)
        self._least_seconds = dict.fromkeys(Depth, math.inf)

    def __len__(self) -> int:
        return self.n_lacking_channels + len(self._awaiting_pairs)

    @property
    def n_lacking_channels(self) -> int:
        return len(self._unanalysed) + (len(self.unread) if self.input else 0)

    def add_stored(self, raw: RawChunk) -> None:
        self._raw[raw.index] = raw
        heapq.heappush(self._awaiting_pairs if raw.awaits_pairs else self._unanalysed, raw.index)

    def add_unread(self, indices: Iterable[int]) -> None:
        for index in indices:
            heapq.heappush(self.unread, index)

    def isolate(self, index: int) -> None:
        """Give a chunk a task of its own from now on, since it may be what kills a worker."""
        self._retried.add(index)

    def note_speed(self, depth: Depth, seconds_per_chunk: float) -> None:
        self._latest_seconds[depth] = seconds = max(1e-6, seconds_per_chunk)
        self._least_seconds[depth] = min(self._least_seconds[depth], seconds)

    def take(self, n_slots: int, *, is_behind: bool) -> Batch:
        """Take the next batch for a cluster that holds `n_slots` tasks at once."""
        if not self._is_analysed:
            depth = Depth.RAW
        elif self._may_defer_pairs and is_behind and self.n_lacking_channels:
            depth = Depth.CHANNELS
        else:
            depth = Depth.PAIRS
        # Batches shrink towards the end, so that all workers finish together. They start with one
        # chunk, until it is known how long a chunk takes.
        even_share = (self.n_lacking_channels or len(self)) // n_slots
        seconds = work = self._latest_seconds[depth]
        if self.expects_more and self.input is None:
            # A stream's chunks take longer on busy cores, which more tasks would only make busier.
            work = self._least_seconds[depth]
        wanted = max(even_share, int(_MIN_BATCH_S / work))
        size = min(self._largest, wanted, int(_MAX_BATCH_S / seconds))
        if self.input and self.unread and not self._unanalysed:
            indices = self._pop(self.unread, size, consecutive=True)
            return Batch(InputRange(self.input, range(indices[0], indices[-1] + 1)), depth)
        if self.expects_more and not self._unanalysed:
            size = 1  # so that the next chunk to arrive does not wait long behind pairs
        indices = self._pop(self._unanalysed or self._awaiting_pairs, size, consecutive=False)
        return Batch(tuple(self._raw.pop(index) for index in indices), depth)

    def _pop(self, heap: list[int], most: int, *, consecutive: bool) -> list[int]:
        """Take one index, and up to `most` as far as they may share a task."""
        indices = [heapq.heappop(heap)]
        while heap and len(indices) < most and self._retried.isdisjoint((indices[0], heap[0])):
            if consecutive and heap[0] != indices[-1] + 1:
                break
            indices.append(heapq.heappop(heap))
        return indices


class Dispatcher:
    """Keeps a bounded number of tasks in flight. `on_end` hears of each, on Dask's thread."""

    def __init__(
        self,
        client: Client,
        assignment: Assignment,
        chunk_bytes: int,
        on_end: Callable[[TaskEnded], None],
    ) -> None:
        self._client, self._on_end = client, on_end
        config, store, self._staging = assignment.config, assignment.store, assignment.staging
        self._task = functools.partial(analyse_chunk, store, self._staging, TaskOptions.of(config))
        # The dashboard's name for a task stops at the first word with a digit, hence the 0.
        self._name = f"analyse_chunk-0{self._staging.name}-{store.name}"
        self._backlog = Backlog(config, chunk_bytes)
        self._n_submitted = 0
        self.in_flight: dict[int, Submitted] = {}
        self.first_chunk = _FirstChunkPriority()
        if not (config.analysis.enabled and config.analysis.statistics):
            self.first_chunk.end()  # without pairs, there is no queue for the disk

    @property
    def n_waiting(self) -> int:
        return len(self._backlog)

    @property
    def chunks_in_flight(self) -> list[int]:
        """The chunks of the submitted tasks. Any thread may ask for them."""
        tasks = self.in_flight.copy().values()
        return sorted(itertools.chain.from_iterable(task.batch.indices for task in tasks))

    @property
    def is_reading(self) -> bool:
        """Whether tasks are reading the input, or will be."""
        if self._backlog.input and self._backlog.unread:
            return True
        return any(isinstance(task.batch.chunks, InputRange) for task in self.in_flight.values())

    @property
    def has_only_pairs_left(self) -> bool:
        if self._backlog.expects_more or self._backlog.n_lacking_channels:
            return False
        return all(_has_only_pairs(task.batch) for task in self.in_flight.values())

    def add(self, raw: RawChunk) -> None:
        self._backlog.add_stored(raw)

    def hand_out(self, input: SharedInput, indices: list[int]) -> None:
        """Have tasks read these chunks from the input."""
        self._backlog.input = input
        self._backlog.add_unread(indices)

    def stop_handing_out(self, refused: Iterable[int]) -> bool:
        """Take back chunks that a task could not read. Return whether they are the first."""
        self._backlog.add_unread(refused)
        was_handing_out, self._backlog.input = self._backlog.input is not None, None
        return was_handing_out

    def note_end_of_input(self) -> None:
        self._backlog.expects_more = False

    def take_unread(self) -> list[int]:
        """Give up the chunks that no task has read."""
        unread, self._backlog.unread = self._backlog.unread, []
        return sorted(unread)

    def retry(self, index: int, raw: RawChunk | None) -> None:
        """Queue a chunk again. It is read from the store if `raw` is given, else from the input."""
        self._backlog.isolate(index)
        if raw is None:
            self._backlog.add_unread([index])
        else:
            self._backlog.add_stored(raw)

    def submit(self, n_threads: int, max_deferred: float) -> None:
        """Submit waiting chunks, as far as a cluster with this many threads has room for them.

        At most `max_deferred` tasks are in flight whose chunks lack only their pairs.
        """
        backlog, n_slots = self._backlog, TASKS_PER_THREAD * max(1, n_threads)
        n_free = n_slots - len(self.in_flight)
        # A cluster that has a thread for every chunk gains nothing by putting off their pairs.
        is_behind = len(backlog) + len(self.in_flight) > n_threads
        if not self.first_chunk.is_over:
            n_free, is_behind = 0 if self._n_submitted else 1, False
        elif n_free < _FREE_SHARE * n_slots:
            return
        batches: list[Batch] = []
        n_deferred = sum(_has_only_pairs(task.batch) for task in self.in_flight.values())
        while backlog and len(batches) < n_free:
            if not backlog.n_lacking_channels:
                if n_deferred >= max_deferred:
                    break
                n_deferred += 1
            batches.append(backlog.take(n_slots, is_behind=is_behind))
        for has_only_pairs, alike in itertools.groupby(batches, _has_only_pairs):
            # Deferred pairs also yield to the per-channel results of other shots.
            self._submit(list(alike), priority=-MAX_CHUNKS if has_only_pairs else 0)

    def collect(self, ended: TaskEnded) -> Submitted:
        """Forget a task that has ended, and return it."""
        task = self.in_flight.pop(ended.number)
        task.future.release()
        if isinstance(ended.result, TaskResult) and (outcomes := ended.result.outcomes):
            laps = [lap for it in outcomes for stage, lap in it.laps.items() if stage != "wait"]
            seconds = sum(lap.seconds for lap in laps)
            self._backlog.note_speed(task.batch.depth, seconds / len(outcomes))
        return task

    def release_all(self) -> None:
        for task in self.in_flight.values():
            task.future.release()

    def free_workers(self) -> None:
        """Have the workers close the input and drop their plans, if they answer in time."""
        try:
            self._client.run(
                _forget_run, self._staging, on_error="ignore", callback_timeout=_FREEING_TIMEOUT_S
            )
        except (OSError, RuntimeError):  # they then do so by themselves, later
            _LOG.debug("Not every worker heard that the run has ended.", exc_info=True)

    def _submit(self, batches: list[Batch], priority: int) -> None:
        self.first_chunk.begin()
        numbers = range(self._n_submitted, self._n_submitted + len(batches))
        self._n_submitted, now = numbers.stop, time.monotonic()
        submitted = self._client.map(
            self._task,
            batches,
            key=[(self._name, it.indices[0], n) for it, n in zip(batches, numbers, strict=True)],
            priority=priority - batches[0].indices[0],
        )
        assert self._client.loop is not None
        for number, batch, future in zip(numbers, batches, submitted, strict=True):
            self.in_flight[number] = Submitted(batch, future, now)
            self._client.loop.add_callback(self._await_result, number, future)

    async def _await_result(self, number: int, future: Future[TaskResult]) -> None:
        """Fetch a result on Dask's event loop, so that a frozen worker cannot block our own."""
        try:
            result = await self._client.gather(future, asynchronous=True)
        except Exception as error:  # noqa: BLE001  (the ingest loop retries or reports it)
            result = error
        self._on_end(TaskEnded(number, result))


def _has_only_pairs(batch: Batch) -> bool:
    return not isinstance(batch.chunks, InputRange) and batch.chunks[0].awaits_pairs


async def _forget_run(staging: Path) -> None:
    """Keep the closing of a file off the worker's event loop, which must send heartbeats."""
    await asyncio.to_thread(forget_run, staging)


class _FirstChunkPriority:
    """Lets the first chunk run alone for a moment, so its result does not queue for the disk."""

    def __init__(self) -> None:
        self._deadline = math.inf

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def is_running(self) -> bool:
        return time.monotonic() < self._deadline < math.inf

    def begin(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + _FIRST_CHUNK_ALONE_S)

    def end(self) -> None:
        self._deadline = 0.0

    def wait(self) -> None:
        self.begin()
        while not self.is_over:
            time.sleep(0.01)
