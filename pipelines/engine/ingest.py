"""The ingest loop: stored chunks become Dask futures, and their results become finished chunks.

Three things go on at once. Raw chunks are written into the store, as fast as the disk allows. The
loop submits a task for each, and collects its result. Another thread commits the journal. The
backlog lies in the store, and only chunk numbers are in memory.
"""

import functools
import heapq
import logging
import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from distributed import Client, Future

from intershot.kernels import BackendError
from intershot.pipelines.core.errors import IntershotError, RunStoppedError, describe
from intershot.pipelines.core.observer import Listener, Progress
from intershot.pipelines.core.stages import Lap
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.assignment import Assignment
from intershot.pipelines.engine.raw_write import IngestHooks, RawWriter
from intershot.pipelines.engine.task import RawChunk, TaskOptions, TaskResult, analyse_chunk
from intershot.pipelines.engine.telemetry import Telemetry
from intershot.pipelines.store.journal import Journal
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import chunks_to_fill
from intershot.pipelines.system.durable import is_out_of_space
from intershot.pipelines.system.paths import PathNotVisibleError

TASKS_PER_THREAD = 2
"""Every worker thread has one task running, and one ready behind it."""

# Tasks are cheaper to submit together, so the loop waits until this share of the slots is free.
_BATCH_SHARE = 0.25
_FIRST_CHUNK_ALONE_S = 0.8
_TICK_S = 0.02
_COMMIT_INTERVAL_S = 0.1
_WORKER_COUNT_INTERVAL_S = 1.0
_TELEMETRY_INTERVAL_S = 0.25
_RAW_WRITE_EXIT_S = 5

_LOG = logging.getLogger(__name__)

WriteChunks: TypeAlias = Callable[[RawWriter], IntershotError | None]
"""Writes all of an input's raw chunks, and returns the reason if the input ended early."""


@dataclass(frozen=True)
class _InputEnded:
    cause: IntershotError | None


@dataclass(frozen=True)
class _TaskEnded:
    index: int
    outcome: TaskResult | Exception


_Event: TypeAlias = RawChunk | _InputEnded | _TaskEnded | Exception


class Ingest:
    """One actor's work on one store.

    The futures belong to the thread that calls `run`. Other threads only send it events.
    """

    def __init__(
        self, client: Client, assignment: Assignment, listener: Listener, telemetry: Telemetry
    ) -> None:
        self._client, self._assignment = client, assignment
        self._listener, self._telemetry = listener, telemetry
        self._journal = Journal(Store(assignment.store), assignment.staging)
        for index in chunks_to_fill(self._journal.store, assignment.config):
            if self._journal.statuses[index] is ChunkStatus.SKIPPED:
                self._journal.record(index, ChunkStatus.RECEIVED)
        # The queue has no size limit, so that a put never blocks Dask's event loop. It holds at
        # most one event for each chunk.
        self._events: queue.SimpleQueue[_Event] = queue.SimpleQueue()
        self._dispatcher = _Dispatcher(client, assignment, self._events.put)
        self.ending = threading.Event()
        self._input_is_open = True
        self._cause: IntershotError | None = None
        self._threads_by_worker: dict[str, int] = {}
        self._n_handled = 0

    def run(
        self, write_chunks: WriteChunks, should_stop: Callable[[], bool]
    ) -> IntershotError | None:
        """Work until every chunk has been tried, or until told to stop. Progress is kept.

        Return the reason if the input ended early.
        """
        writing = threading.Thread(
            target=self._write_raw, args=(write_chunks,), name="intershot-raw-write", daemon=True
        )
        writing.start()
        try:
            # Commits have their own thread, so that a slow fsync does not starve the workers.
            with futures.ThreadPoolExecutor(1, "intershot-commit") as committer:
                self._loop(committer, should_stop)
        finally:
            self.ending.set()
            self._dispatcher.release_all()
            self._journal.take_commit()()
            writing.join(_RAW_WRITE_EXIT_S)
            self._save_timings()
            self._publish(has_ended=True)
        return self._cause

    @property
    def progress(self) -> Progress:
        journal, is_analysing = self._journal, self._assignment.config.analysis.enabled
        return Progress(
            n_done=journal.n_settled if is_analysing else journal.n_received,
            n_chunks=None if journal.store.is_open else len(journal.statuses),
            n_lost=journal.n_lost,
            n_received=journal.n_received
            if journal.store.is_from_stream and is_analysing
            else None,
        )

    @property
    def n_events(self) -> int:
        """A count that rises whenever anything moves, by which the supervisor detects a stall."""
        return self._n_handled + self._journal.n_received + self._journal.n_lost

    @property
    def has_tasks(self) -> bool:
        return bool(self._dispatcher.in_flight)

    @property
    def waiting_for(self) -> str:
        chunks = sorted(self._dispatcher.in_flight.copy())
        return f"the workers, with chunks {chunks}" if chunks else "the input or the disk"

    def _write_raw(self, write_chunks: WriteChunks) -> None:
        config, staging = self._assignment.config, self._assignment.staging
        hooks = IngestHooks(
            analyse=self._events.put,
            wait_for_first_result=self._dispatcher.first_chunk.wait,
            is_ending=self.ending.is_set,
            on_received=self._telemetry.chunk_received,
        )
        if not config.analysis.enabled:
            hooks = hooks._replace(analyse=lambda _: None, wait_for_first_result=lambda: None)
        try:
            cause = write_chunks(RawWriter(config, self._journal, staging, self._listener, hooks))
        except Exception as error:  # noqa: BLE001  (the loop raises it again)
            self._events.put(error)
        else:
            self._events.put(_InputEnded(cause))

    def _loop(self, committer: futures.Executor, should_stop: Callable[[], bool]) -> None:
        dispatcher = self._dispatcher
        commit = committer.submit(lambda: None)
        next_commit = next_worker_count = next_telemetry = 0.0
        while (self._input_is_open or dispatcher.n_waiting or self.has_tasks) and not should_stop():
            now = time.monotonic()
            if now >= next_worker_count:
                self._count_workers()
                next_worker_count = now + _WORKER_COUNT_INTERVAL_S
            dispatcher.submit(sum(self._threads_by_worker.values()))
            if now >= next_telemetry:
                self._publish(has_ended=False)
                next_telemetry = now + _TELEMETRY_INTERVAL_S
            if commit.done() and (now >= next_commit or dispatcher.first_chunk.is_running):
                commit.result()
                if self._journal.has_changes:
                    if self._telemetry.timings_are_due:
                        self._journal.after_commit(self._save_timings)
                    commit = committer.submit(self._journal.take_commit())
                    next_commit = now + _COMMIT_INTERVAL_S
            with suppress(queue.Empty):
                self._handle(self._events.get(timeout=_TICK_S))
                for _ in range(self._events.qsize()):  # so that chunks are submitted together
                    self._handle(self._events.get_nowait())
        commit.result()
        self._count_workers()

    def _handle(self, event: _Event) -> None:
        self._n_handled += 1
        match event:
            case RawChunk():
                self._dispatcher.add(event)
            case _TaskEnded(index, outcome):
                raw, attempt = self._dispatcher.collect(index)
                if isinstance(outcome, Exception):
                    self._retry_or_fail(raw, attempt, outcome)
                else:
                    self._mark_done(raw, outcome)
            case _InputEnded(cause):
                self._input_is_open, self._cause = False, cause
            case Exception():
                raise event

    def _mark_done(self, raw: RawChunk, result: TaskResult) -> None:
        wait = Lap(raw.stored_at, max(0.0, result.laps["read"].start - raw.stored_at))
        laps = {"wait": wait, **result.laps}
        self._telemetry.timings.record(raw.index, laps, result.worker)

        def on_durable() -> None:
            _LOG.debug("Committed the status of chunk %d.", raw.index)
            self._telemetry.chunk_committed(raw.arrived, laps, result.column)
            self._dispatcher.first_chunk.end()

        status = ChunkStatus.SKIPPED if result.is_quiet else ChunkStatus.DONE
        self._journal.record(raw.index, status, result.rows)
        self._journal.after_commit(on_durable)

    def _retry_or_fail(self, raw: RawChunk, attempt: int, error: Exception) -> None:
        if isinstance(error, BackendError):
            raise RunStoppedError(f"A worker cannot use its GPU. {error}")
        hits_every_chunk = isinstance(error, PathNotVisibleError) or is_out_of_space(error)
        if hits_every_chunk or not self._assignment.staging.is_dir():
            raise error
        n_attempts = self._assignment.config.cluster.retries + 1
        if attempt < n_attempts:
            self._dispatcher.add(raw)
        else:
            self._journal.record(raw.index, ChunkStatus.FAILED)
        self._listener.warn(
            f"Chunk {raw.index} failed on attempt {attempt} of {n_attempts}: {describe(error)}"
        )

    def _count_workers(self) -> None:
        workers = self._client.nthreads(callback_timeout=self._assignment.config.cluster.timeout)
        if gone := sorted(self._threads_by_worker.keys() - workers.keys()):
            others = f", and so are {len(gone) - 1} more" if len(gone) > 1 else ""
            self._listener.warn(f"The worker {gone[0]} is gone{others}. Chunks go to the others.")
        self._threads_by_worker = workers
        self._telemetry.timings.note_workers(workers)

    def _save_timings(self) -> None:
        self._telemetry.save_timings(len(self._journal.statuses))

    def _publish(self, *, has_ended: bool) -> None:
        self._telemetry.publish(
            self.progress,
            n_received=self._journal.n_received,
            n_waiting=0 if has_ended else self._dispatcher.n_waiting,
            n_in_flight=0 if has_ended else len(self._dispatcher.in_flight),
            has_ended=has_ended,
        )


class _Dispatcher:
    """Submits a task for each stored chunk: the lowest first, and a bounded number at a time."""

    def __init__(
        self, client: Client, assignment: Assignment, on_end: Callable[[_TaskEnded], None]
    ) -> None:
        self._client, self._on_end = client, on_end
        store, staging = assignment.store, assignment.staging
        self._task = functools.partial(
            analyse_chunk, store, staging, TaskOptions.of(assignment.config)
        )
        # The dashboard's name for a task stops at the first word with a digit, hence the 0.
        self._name = f"analyse_chunk-0{staging.name}-{store.name}"
        self._waiting: list[int] = []
        self._raw: dict[int, RawChunk] = {}
        self._n_attempts: Counter[int] = Counter()
        self.in_flight: dict[int, Future[TaskResult]] = {}
        self.first_chunk = _FirstChunkPriority()

    @property
    def n_waiting(self) -> int:
        return len(self._waiting)

    def add(self, raw: RawChunk) -> None:
        self._raw[raw.index] = raw
        heapq.heappush(self._waiting, raw.index)

    def submit(self, n_threads: int) -> None:
        """Submit waiting chunks, as far as a cluster with this many threads has room for them."""
        n_slots = TASKS_PER_THREAD * max(1, n_threads)
        n_free = n_slots - len(self.in_flight)
        if not self.first_chunk.is_over:
            n_free = 0 if self._n_attempts else 1
        elif n_free < _BATCH_SHARE * n_slots:
            return
        indices = [heapq.heappop(self._waiting) for _ in range(min(n_free, len(self._waiting)))]
        if not indices:
            return
        self.first_chunk.begin()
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
            self._client.loop.add_callback(self._await_result, index, future)

    def collect(self, index: int) -> tuple[RawChunk, int]:
        """Forget a task that has ended. Return its chunk, and how often that has been tried."""
        self.in_flight.pop(index).release()
        return self._raw.pop(index), self._n_attempts[index]

    def release_all(self) -> None:
        for future in self.in_flight.values():
            future.release()

    async def _await_result(self, index: int, future: Future[TaskResult]) -> None:
        """Fetch a result on Dask's event loop, so that a frozen worker cannot block our own."""
        try:
            outcome = await self._client.gather(future, asynchronous=True)
        except Exception as error:  # noqa: BLE001  (the ingest loop retries or reports it)
            outcome = error
        self._on_end(_TaskEnded(index, outcome))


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
