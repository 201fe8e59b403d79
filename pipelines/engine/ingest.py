"""The ingest loop: chunks become Dask futures, and their results become entries in the journal.

Three things go on at once. One thread brings in the input: it hands a seekable file to the tasks,
and writes any other input's raw chunks as fast as the disk allows. The loop submits the tasks, and
collects their results. Another thread commits the journal. The backlog lies in the input or in the
store, and only chunk numbers are in memory.
"""

import functools
import logging
import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from distributed import Client

from intershot.kernels import BackendError
from intershot.pipelines.core.errors import IntershotError, RunStoppedError, describe
from intershot.pipelines.core.observer import Listener, Progress
from intershot.pipelines.core.stages import Lap
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.assignment import Assignment
from intershot.pipelines.engine.dispatch import Dispatcher, Submitted, TaskEnded
from intershot.pipelines.engine.raw_write import IngestHooks, RawWriter
from intershot.pipelines.engine.shared_input import SharedInput
from intershot.pipelines.engine.task import (
    Depth,
    InputRange,
    Outcome,
    RawChunk,
    TaskResult,
    chunk_bytes,
    hits_every_chunk,
)
from intershot.pipelines.engine.telemetry import Telemetry
from intershot.pipelines.store.journal import Journal
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import chunks_to_fill
from intershot.pipelines.system.dask_internals import CPU_COUNT

# A stream's raw writes do not wake the loop, so it then looks for them more often.
_TICK_S, _STREAM_TICK_S = 0.1, 0.02
_COMMIT_INTERVAL_S = 0.1
# A file's chunks can be read again, so its commits slow down to this share of the run's age. Those
# of a stream do not, since its sender waits for them.
_COMMIT_SHARE_OF_AGE, _LONGEST_COMMIT_INTERVAL_S = 0.2, 1.0
_WORKER_COUNT_INTERVAL_S = 1.0
_TELEMETRY_INTERVAL_S = 0.25
_HAND_OUT_CHECK_S = 0.5
_RAW_WRITE_EXIT_S = 5

_LOG = logging.getLogger(__name__)

WriteChunks: TypeAlias = Callable[[RawWriter], IntershotError | None]
"""Brings in all of an input's raw chunks, and returns the reason if the input ended early."""


@dataclass(frozen=True)
class _InputEnded:
    cause: IntershotError | None


@dataclass(frozen=True)
class _HandOut:
    """Asks that the tasks read these chunks of a file."""

    input: SharedInput
    indices: list[int]
    left_over: futures.Future[list[int]] = field(default_factory=futures.Future)
    """Gets the chunks that the tasks could not read, once no task is reading any more."""


_Event: TypeAlias = RawChunk | _HandOut | _InputEnded | TaskEnded | Exception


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
        n_bytes = chunk_bytes(self._journal.store)
        self._dispatcher = Dispatcher(client, assignment, n_bytes, self._events.put)
        self.ending = threading.Event()
        self.is_report_pending = assignment.config.store.report
        """Whether the client has yet to write its report. Each poll brings this up to date."""
        self._input_is_open = True
        self._hand_out: _HandOut | None = None
        self._cause: IntershotError | None = None
        self._threads_by_worker: dict[str, int] = {}
        self._n_handled = 0
        self._n_failures: Counter[int] = Counter()
        self._awaiting_pairs: dict[int, dict[str, Lap]] = {}
        """The chunks that lack only their pairs, each with the laps that it has had so far."""
        self._has_channels = threading.Event()
        """Set once every chunk's per-channel results are committed."""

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
            self._dispatcher.free_workers()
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
            n_awaiting_pairs=len(self._awaiting_pairs),
            only_pairs_are_left=self._has_channels.is_set() and bool(self._awaiting_pairs),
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
        chunks = self._dispatcher.chunks_in_flight
        return f"the workers, with chunks {chunks}" if chunks else "the input or the disk"

    def _write_raw(self, write_chunks: WriteChunks) -> None:
        config, staging = self._assignment.config, self._assignment.staging
        hooks = IngestHooks(
            analyse=self._events.put,
            hand_out=self._have_tasks_read,
            wait_for_first_result=self._dispatcher.first_chunk.wait,
            is_ending=self.ending.is_set,
            on_received=self._telemetry.chunk_received,
        )
        if not config.analysis.enabled:
            hooks = hooks._replace(analyse=lambda _: None)
        try:
            cause = write_chunks(RawWriter(config, self._journal, staging, self._listener, hooks))
        except Exception as error:  # noqa: BLE001  (the loop raises it again)
            self._events.put(error)
        else:
            self._events.put(_InputEnded(cause))

    def _have_tasks_read(self, input: SharedInput, indices: list[int]) -> list[int]:
        request = _HandOut(input, indices)
        self._events.put(request)
        while not self.ending.is_set():
            with suppress(TimeoutError):
                return request.left_over.result(_HAND_OUT_CHECK_S)
        return []

    def _loop(self, committer: futures.Executor, should_stop: Callable[[], bool]) -> None:
        dispatcher = self._dispatcher
        commit = committer.submit(lambda: None)
        next_commit = next_worker_count = next_telemetry = 0.0
        tick_s = _STREAM_TICK_S if self._journal.store.is_from_stream else _TICK_S
        began, expects_channels = time.monotonic(), True
        while (self._input_is_open or dispatcher.n_waiting or self.has_tasks) and not should_stop():
            now = time.monotonic()
            if now >= next_worker_count:
                self._count_workers()
                next_worker_count = now + _WORKER_COUNT_INTERVAL_S
            dispatcher.submit(sum(self._threads_by_worker.values()), self._max_deferred())
            if now >= next_telemetry:
                self._publish(has_ended=False)
                next_telemetry = now + _TELEMETRY_INTERVAL_S
            if self._hand_out is not None and not dispatcher.is_reading:
                self._hand_out.left_over.set_result(dispatcher.take_unread())
                self._hand_out = None
            if expects_channels and dispatcher.has_only_pairs_left:
                self._journal.after_commit(self._has_channels.set)
                next_commit, expects_channels = now, False
            if commit.done() and (now >= next_commit or dispatcher.first_chunk.is_running):
                commit.result()
                if self._journal.has_changes:
                    if self._telemetry.timings_are_due:
                        self._journal.after_commit(self._save_timings)
                    commit = committer.submit(self._journal.take_commit())
                    next_commit = now + self._commit_interval(now - began)
            with suppress(queue.Empty):
                self._handle(self._events.get(timeout=tick_s))
                for _ in range(self._events.qsize()):  # so that chunks are submitted together
                    self._handle(self._events.get_nowait())
        commit.result()
        self._count_workers()

    def _max_deferred(self) -> float:
        """Limit the tasks of deferred pairs, if they would take the core that the report needs."""
        if self.is_report_pending and all("://127." in it for it in self._threads_by_worker):
            return max(1, CPU_COUNT - 1)
        return math.inf

    def _commit_interval(self, age_s: float) -> float:
        if self._journal.store.is_from_stream:
            return _COMMIT_INTERVAL_S
        slowed = min(_LONGEST_COMMIT_INTERVAL_S, _COMMIT_SHARE_OF_AGE * age_s)
        return max(_COMMIT_INTERVAL_S, slowed)

    def _handle(self, event: _Event) -> None:
        self._n_handled += 1
        match event:
            case RawChunk():
                if event.awaits_pairs:
                    self._awaiting_pairs[event.index] = {}
                self._dispatcher.add(event)
            case _HandOut(input, indices):
                self._hand_out = event
                self._dispatcher.hand_out(input, indices)
            case TaskEnded():
                self._collect(self._dispatcher.collect(event), event.result)
            case _InputEnded(cause):
                self._input_is_open, self._cause = False, cause
                self._dispatcher.note_end_of_input()
            case Exception():
                raise event

    def _collect(self, task: Submitted, result: TaskResult | Exception) -> None:
        chunks = task.batch.chunks
        stored = {} if isinstance(chunks, InputRange) else {raw.index: raw for raw in chunks}
        if isinstance(result, BackendError):
            raise RunStoppedError(f"A worker cannot use its GPU. {result}")
        if isinstance(result, Exception):
            if hits_every_chunk(result, self._assignment.staging):
                raise result
            for index in task.batch.indices:
                self._retry_or_fail(index, stored.get(index), describe(result))
        elif result.refusal:
            if self._dispatcher.stop_handing_out(task.batch.indices):
                self._listener.warn(
                    f"The worker {result.worker} cannot use the input. {result.refusal} The ingest "
                    "actor has it open, and reads the rest itself."
                )
        else:
            for outcome in result.outcomes:
                self._record(task, outcome, stored.get(outcome.index), result.worker)

    def _record(self, task: Submitted, outcome: Outcome, raw: RawChunk | None, worker: str) -> None:
        """Enter a task's work on one chunk in the journal, and queue whatever is left to do."""
        index, status, laps = outcome.index, outcome.status, outcome.laps
        self._journal.record(index, status, outcome.rows)
        if outcome.gap:
            self._listener.warn(f"Chunk {index} {outcome.gap}")
            return
        if raw is None and status.has_signal:
            self._telemetry.chunk_received(index, laps.pop("receive"), worker)
            raw = RawChunk(index, outcome.n_samples, outcome.rows["signal_crc32c"], task.since)
        if raw is None or outcome.error:
            self._retry_or_fail(index, raw, outcome.error)
            return
        if status is ChunkStatus.TOO_SHORT or task.batch.depth is Depth.RAW:
            return

        if outcome.column is not None:
            self._telemetry.spectrum_found(outcome.column)
        laps = _with_earlier_laps(laps, self._awaiting_pairs.pop(index, {}))
        self._telemetry.timings.record(index, laps, worker)
        if status is ChunkStatus.RECEIVED:
            self._awaiting_pairs[index] = laps
            self._dispatcher.add(replace(raw, stored_at=time.time(), awaits_pairs=True))
        else:
            self._journal.after_commit(functools.partial(self._on_finished, raw, laps))

    def _on_finished(self, raw: RawChunk, laps: dict[str, Lap]) -> None:
        _LOG.debug("Committed the status of chunk %d.", raw.index)
        self._telemetry.chunk_committed(raw.arrived, laps)
        self._dispatcher.first_chunk.end()

    def _retry_or_fail(self, index: int, raw: RawChunk | None, error: str) -> None:
        """Handle a chunk's failure. `raw` is None if its samples are not in the store."""
        self._n_failures[index] += 1
        attempt, n_attempts = self._n_failures[index], self._assignment.config.cluster.retries + 1
        if attempt < n_attempts:
            self._dispatcher.retry(index, raw)
        else:
            self._awaiting_pairs.pop(index, None)
            self._journal.record(index, ChunkStatus.FAILED)
        self._listener.warn(f"Chunk {index} failed on attempt {attempt} of {n_attempts}: {error}")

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
            n_in_flight=0 if has_ended else len(self._dispatcher.chunks_in_flight),
            has_ended=has_ended,
        )


def _with_earlier_laps(laps: dict[str, Lap], earlier: dict[str, Lap]) -> dict[str, Lap]:
    """Add the laps of a chunk's first task to those of its second, whose starts are kept."""
    return {
        stage: lap.plus(earlier[stage]) if stage in earlier else lap for stage, lap in laps.items()
    }
