"""The ingest loop: landed chunks become futures, and receipts become finished chunks."""

import functools
import heapq
import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from distributed import Client, Future

from intershot.kernels.backend import BackendError
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import IntershotError, RunStoppedError, describe
from intershot.pipelines.core.observer import Listener, Progress
from intershot.pipelines.core.stages import Lap
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.raw_write import Downstream, LandAll, RawWriter
from intershot.pipelines.engine.task import RawChunk, TaskOptions, TaskResult, analyse_chunk
from intershot.pipelines.engine.telemetry import TelemetryCollector, TelemetryEvent
from intershot.pipelines.store.journal import Journal
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import chunks_to_fill
from intershot.pipelines.store.timings import TimingsWriter
from intershot.pipelines.system.durable import is_out_of_space
from intershot.pipelines.system.paths import PathNotVisibleError

_TICK_S = 0.02
_COMMIT_INTERVAL_S = 0.1
_CENSUS_INTERVAL_S = 1.0
_PULSE_INTERVAL_S = 0.25
_TIMINGS_INTERVAL_S = 5.0
_LANDING_EXIT_S = 5
Publish: TypeAlias = Callable[[dict[str, Any]], None]
# One task running on every thread and one ready behind it.
TASKS_PER_THREAD = 2
# Tasks are cheaper to submit together, so this share of the places is left to come free first.
_BATCH_SHARE = 0.25
_HEAD_START_S = 0.8


@dataclass(frozen=True)
class Assignment:
    config: Config
    store: Path
    staging: Path


@dataclass(frozen=True)
class _SourceEnded:
    cause: IntershotError | None


@dataclass(frozen=True)
class _Finished:
    index: int
    outcome: TaskResult | Exception


_Event: TypeAlias = RawChunk | _SourceEnded | _Finished | Exception


class Ingest:
    """The futures belong to the thread that calls `run`; other threads send it events.

    Landing runs ahead of the analysis as fast as the disk allows. The backlog is in the store,
    and only chunk numbers are in memory.
    """

    def __init__(
        self,
        client: Client,
        assignment: Assignment,
        listener: Listener,
        publish: Publish,
        address: str,
    ) -> None:
        """`address` is that of the worker on which it runs."""
        self._client, self._assignment, self._listener = client, assignment, listener
        self._publish, self._meter = publish, TelemetryCollector()
        self._journal = Journal(Store(assignment.store), assignment.staging)
        self._timings = TimingsWriter(assignment.store, assignment.staging)
        self._address, self._next_timings = address, time.monotonic() + _TIMINGS_INTERVAL_S
        for index in chunks_to_fill(self._journal.store, assignment.config):
            if self._journal.statuses[index] is ChunkStatus.SKIPPED:
                self._journal.record(index, ChunkStatus.RECEIVED)

        # Holds at most one event for each chunk, and a put must not block Dask's event loop.
        self._events: queue.SimpleQueue[_Event] = queue.SimpleQueue()
        self.ending = threading.Event()
        self._source_is_open = True
        self._cause: IntershotError | None = None
        self._workers: dict[str, int] = {}
        self._n_handled = self._n_lost_published = 0
        self._dispatcher = Dispatcher(
            client,
            assignment.store,
            assignment.staging,
            TaskOptions.of(assignment.config),
            lambda index, outcome: self._events.put(_Finished(index, outcome)),
        )

    @property
    def progress(self) -> Progress:
        journal, is_analysing = self._journal, self._assignment.config.analysis.enabled
        return Progress(
            n_done=journal.n_settled if is_analysing else journal.n_received,
            n_chunks=None if journal.store.is_open else len(journal.statuses),
            n_lost=journal.n_lost,
            n_received=journal.n_received if journal.store.is_of_stream and is_analysing else None,
        )

    @property
    def n_events(self) -> int:
        return self._n_handled + self._journal.n_received + self._journal.n_lost

    @property
    def has_tasks(self) -> bool:
        return bool(self._dispatcher.in_flight)

    @property
    def waiting_for(self) -> str:
        chunks = sorted(self._dispatcher.in_flight.copy())
        return f"the workers, with chunks {chunks}" if chunks else "the input or the disk"

    def run(self, land: LandAll, should_stop: Callable[[], bool]) -> IntershotError | None:
        """Return when every chunk has had its chance, or when told to. Progress is kept.

        The result says why the source ended early, if it did.
        """
        raw_writer = threading.Thread(
            target=self._land, args=(land,), name="intershot-landing", daemon=True
        )
        raw_writer.start()
        try:
            # Commits have their own thread, so that a slow fsync does not starve the workers.
            with futures.ThreadPoolExecutor(1, "intershot-commit") as committer:
                self._loop(committer, should_stop)
        finally:
            self.ending.set()
            self._dispatcher.release()
            self._journal.take_commit()()
            raw_writer.join(_LANDING_EXIT_S)
            self._keep_timings()
            self._pulse(has_ended=True)
        return self._cause

    def _loop(self, committer: futures.Executor, should_stop: Callable[[], bool]) -> None:
        commit = committer.submit(lambda: None)
        next_commit = next_census = next_pulse = 0.0
        dispatcher = self._dispatcher
        while (
            self._source_is_open or dispatcher.n_waiting or self.has_tasks
        ) and not should_stop():
            now = time.monotonic()
            if now >= next_census:
                self._count_workers()
                next_census = now + _CENSUS_INTERVAL_S
            dispatcher.submit(sum(self._workers.values()))
            if now >= next_pulse:
                self._pulse(has_ended=False)
                next_pulse = now + _PULSE_INTERVAL_S
            if commit.done() and (now >= next_commit or dispatcher.head_start.is_under_way):
                commit.result()
                if self._journal.has_changes:
                    if now >= self._next_timings:
                        self._journal.after_commit(self._keep_timings)
                    commit = committer.submit(self._journal.take_commit())
                    next_commit = now + _COMMIT_INTERVAL_S
            with suppress(queue.Empty):
                self._handle(self._events.get(timeout=_TICK_S))
                for _ in range(self._events.qsize()):  # so that chunks are submitted together
                    self._handle(self._events.get_nowait())
        commit.result()
        self._count_workers()

    def _land(self, land: LandAll) -> None:
        config, staging = self._assignment.config, self._assignment.staging
        analyse = self._events.put if config.analysis.enabled else lambda _: None
        give_way = self._dispatcher.head_start.give_way if config.analysis.enabled else lambda: None
        downstream = Downstream(analyse, give_way, self.ending.is_set, self._received)
        try:
            cause = land(RawWriter(config, self._journal, staging, self._listener, downstream))
        except Exception as error:  # noqa: BLE001  (the loop raises it again)
            self._events.put(error)
        else:
            self._events.put(_SourceEnded(cause))

    def _received(self, index: int, lap: Lap) -> None:
        self._meter.received(lap)
        self._timings.record(index, {"receive": lap}, self._address)

    def _keep_timings(self) -> None:
        """They are worth no chunk, so a failure to write them stops only them."""
        if self._next_timings == math.inf:
            return
        self._next_timings = time.monotonic() + _TIMINGS_INTERVAL_S
        try:
            self._timings.flush(len(self._journal.statuses))
        except (OSError, ValueError, KeyError, RunStoppedError) as error:
            self._next_timings = math.inf
            self._listener.warn(f"This run's timings are no longer kept: {describe(error)}.")

    def _handle(self, event: _Event) -> None:
        self._n_handled += 1
        match event:
            case RawChunk():
                self._dispatcher.add(event)
            case _Finished(index, outcome):
                self._collect(index, outcome)
            case _SourceEnded(cause):
                self._source_is_open, self._cause = False, cause
            case Exception():
                raise event

    def _collect(self, index: int, outcome: TaskResult | Exception) -> None:
        raw, attempt = self._dispatcher.take_back(index)
        if not isinstance(outcome, Exception):
            return self._accept(raw, outcome)
        if isinstance(outcome, BackendError):
            raise RunStoppedError(f"A worker cannot use its GPU. {outcome}")
        is_shared = isinstance(outcome, PathNotVisibleError) or is_out_of_space(outcome)
        if is_shared or not self._assignment.staging.is_dir():
            raise outcome  # other chunks would fail alike
        n_attempts = self._assignment.config.cluster.retries + 1
        if attempt < n_attempts:
            self._dispatcher.add(raw)
        else:
            self._journal.record(index, ChunkStatus.FAILED)
        return self._listener.warn(
            f"Chunk {index} failed on attempt {attempt} of {n_attempts}: {describe(outcome)}"
        )

    def _accept(self, raw: RawChunk, result: TaskResult) -> None:
        wait = Lap(raw.landed, max(0.0, result.laps["read"].start - raw.landed))
        laps = {"wait": wait, **result.laps}
        self._timings.record(raw.index, laps, result.worker)

        def on_durable() -> None:
            self._meter.done(raw.arrived, laps, result.column)
            self._dispatcher.head_start.end()

        status = ChunkStatus.SKIPPED if result.is_quiet else ChunkStatus.DONE
        self._journal.record(raw.index, status, result.rows)
        self._journal.after_commit(on_durable)

    def _pulse(self, *, has_ended: bool) -> None:
        progress = self.progress
        self._meter.lost(progress.n_lost - self._n_lost_published)
        self._n_lost_published = progress.n_lost
        chunks = {
            "received": self._journal.n_received,
            "waiting": 0 if has_ended else self._dispatcher.n_waiting,
            "in_flight": 0 if has_ended else len(self._dispatcher.in_flight),
            "done": progress.n_done,
            "lost": progress.n_lost,
        }
        store, news = str(self._assignment.store), self._meter.take()
        self._publish(TelemetryEvent(store, progress.n_chunks, chunks, has_ended, news).encode())

    def _count_workers(self) -> None:
        workers = self._client.nthreads(callback_timeout=self._assignment.config.cluster.timeout)
        if gone := sorted(self._workers.keys() - workers.keys()):
            others = f", and so are {len(gone) - 1} more" * (len(gone) > 1)
            self._listener.warn(f"The worker {gone[0]} is gone{others}. Chunks go to the others.")
        self._workers = workers
        self._timings.meet(workers)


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
        task_options: TaskOptions,
        on_outcome: Callable[[int, TaskResult | Exception], None],
    ) -> None:
        self._client, self._on_outcome = client, on_outcome
        self._task = functools.partial(analyse_chunk, store, staging, task_options)
        # Dask's name for a task stops at the first word with a digit.
        self._name = f"analyse_chunk-0{staging.name}-{store.name}"
        self._waiting: list[int] = []
        self._raw: dict[int, RawChunk] = {}
        self._n_attempts: Counter[int] = Counter()
        self.in_flight: dict[int, Future[TaskResult]] = {}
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

    async def _await_receipt(self, index: int, future: Future[TaskResult]) -> None:
        """On Dask's event loop, so that a worker which froze with a receipt cannot stop ours."""
        try:
            outcome = await self._client.gather(future, asynchronous=True)
        except Exception as error:  # noqa: BLE001  (the ingest loop retries or reports it)
            outcome = error
        self._on_outcome(index, outcome)
