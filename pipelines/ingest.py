"""The ingest loop: landed chunks become futures, and receipts become finished chunks."""

import heapq
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent import futures
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from distributed import Client, Future

from intershot.kernels.segmenting import Segmenting
from intershot.pipelines.analysis import MIN_SEGMENTS
from intershot.pipelines.chunk_task import RawChunk, Receipt, analyse_chunk
from intershot.pipelines.config import Config
from intershot.pipelines.errors import describe
from intershot.pipelines.landing import land_chunks
from intershot.pipelines.source import Gap
from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.store.durable import is_out_of_space
from intershot.pipelines.store.ledger import Ledger
from intershot.pipelines.store.reading import Store

_TICK_S = 0.05
_COMMIT_INTERVAL_S = 0.1
_CENSUS_INTERVAL_S = 1.0
_LANDING_EXIT_S = 5
_MAX_LANDED_UNSEEN = 64
# One task running on every thread and one ready behind it.
_TASKS_PER_THREAD = 2


@dataclass(frozen=True)
class Assignment:
    config: Config
    store: Path
    staging: Path


@dataclass(frozen=True)
class _SourceEnded:
    error: Exception | None


@dataclass(frozen=True)
class _Finished:
    index: int
    outcome: Receipt | Exception


_Event: TypeAlias = RawChunk | Gap | _SourceEnded | _Finished


class Ingest:
    """All state belongs to the thread that calls `run`; other threads only send it events.

    Landing runs ahead of the analysis as fast as the disk allows. The backlog is in the store,
    and only chunk numbers are in memory.
    """

    def __init__(self, client: Client, assignment: Assignment, warn: Callable[[str], None]) -> None:
        self._client, self._assignment, self._warn = client, assignment, warn
        self._store = store = Store(assignment.store)
        self._ledger = Ledger(store, assignment.staging)
        stft, rate = assignment.config.stft, store.attributes["sample_rate"]
        self._segmenting = Segmenting(store.read("stft_window"), stft.hop, stft.detrend, rate)

        statuses = self._ledger.initial_statuses
        lengths, checksums = store.read("n_samples").tolist(), store.read("signal_crc32c").tolist()
        self._to_land = [index for index, status in enumerate(statuses) if not status.has_signal]
        self._waiting = [i for i, status in enumerate(statuses) if status is ChunkStatus.RECEIVED]
        self._raw = {i: RawChunk(i, lengths[i], checksums[i]) for i in self._waiting}
        self._in_flight: dict[int, Future[Receipt]] = {}
        self._n_failures: Counter[int] = Counter()

        # Bounded by `_room_to_land` and by the tasks in flight, whose receipts must not block.
        self._events: queue.SimpleQueue[_Event] = queue.SimpleQueue()
        self._room_to_land = threading.Semaphore(_MAX_LANDED_UNSEEN)
        self._ending = threading.Event()
        self._source_is_open = True
        self._workers: dict[str, int] = {}
        self.n_settled = sum(status.is_settled for status in statuses)
        self.n_lost = self.n_events = 0

    @property
    def waiting_for(self) -> str:
        chunks = sorted(self._in_flight.copy())
        return f"the workers, with chunks {chunks}" if chunks else "the input or the disk"

    def run(self, should_stop: Callable[[], bool]) -> None:
        """Return when every chunk has had its chance, or when told to. Progress is kept."""
        landing = threading.Thread(target=self._land, name="intershot-landing", daemon=True)
        landing.start()
        try:
            # Commits have their own thread, so that a slow fsync does not starve the workers.
            with futures.ThreadPoolExecutor(1, "intershot-commit") as committer:
                self._loop(committer, should_stop)
        finally:
            self._ending.set()
            for future in self._in_flight.values():
                future.release()
            self._ledger.take_commit()()
            landing.join(_LANDING_EXIT_S)

    def _loop(self, committer: futures.Executor, should_stop: Callable[[], bool]) -> None:
        commit = committer.submit(lambda: None)
        next_commit = next_census = 0.0
        while (self._source_is_open or self._waiting or self._in_flight) and not should_stop():
            now = time.monotonic()
            if now >= next_census:
                self._count_workers()
                next_census = now + _CENSUS_INTERVAL_S
            self._submit_waiting()
            if commit.done() and self._ledger.has_changes and now >= next_commit:
                commit.result()
                commit = committer.submit(self._ledger.take_commit())
                next_commit = now + _COMMIT_INTERVAL_S
            with suppress(queue.Empty):
                self._handle(self._events.get(timeout=_TICK_S))
                self.n_events += 1
        commit.result()
        self._count_workers()

    def _land(self) -> None:
        source, staging = self._assignment.config.source, self._assignment.staging
        try:
            with closing(land_chunks(source, self._store, staging, self._to_land)) as landed:
                for item in landed:
                    self._events.put(item)
                    while not (
                        self._ending.is_set() or self._room_to_land.acquire(timeout=_TICK_S)
                    ):
                        pass
                    if self._ending.is_set():
                        break
        except Exception as error:  # noqa: BLE001  (the loop raises it again)
            self._events.put(_SourceEnded(error))
        else:
            self._events.put(_SourceEnded(None))

    def _handle(self, event: _Event) -> None:
        match event:
            case RawChunk():
                self._room_to_land.release()
                self._receive(event)
            case Gap(index, status, reason):
                self._room_to_land.release()
                self._give_up(index, status, f"Chunk {index} {reason}")
            case _Finished(index, outcome):
                self._collect(index, outcome)
            case _SourceEnded(error):
                if error is not None:
                    raise error
                self._source_is_open = False

    def _receive(self, chunk: RawChunk) -> None:
        n_segments = self._segmenting.n_segments(chunk.n_samples)
        rows = {"signal_crc32c": chunk.checksum, "n_segments": n_segments}
        if n_segments < MIN_SEGMENTS:
            self._ledger.record(chunk.index, ChunkStatus.TOO_SHORT, rows)
            self.n_settled += 1
            return
        self._ledger.record(chunk.index, ChunkStatus.RECEIVED, rows)
        self._raw[chunk.index] = chunk
        heapq.heappush(self._waiting, chunk.index)

    def _submit_waiting(self) -> None:
        limit = _TASKS_PER_THREAD * max(1, sum(self._workers.values()))
        store, staging = self._assignment.store, self._assignment.staging
        while self._waiting and len(self._in_flight) < limit:
            index = heapq.heappop(self._waiting)
            key = (f"analyse_chunk-{staging.name}", index, self._n_failures[index])
            future = self._client.submit(
                analyse_chunk, store, staging, self._raw[index], key=key, priority=-index
            )
            self._in_flight[index] = future
            assert self._client.loop is not None
            self._client.loop.add_callback(self._await_receipt, index, future)

    async def _await_receipt(self, index: int, future: Future[Receipt]) -> None:
        """On Dask's event loop, so that a worker which froze with a receipt cannot stop ours."""
        try:
            outcome = await self._client.gather(future, asynchronous=True)
        except Exception as error:  # noqa: BLE001  (the loop retries or reports it)
            outcome = error
        self._events.put(_Finished(index, outcome))

    def _collect(self, index: int, outcome: Receipt | Exception) -> None:
        self._in_flight.pop(index).release()
        if not isinstance(outcome, Exception):
            del self._raw[index]
            self._ledger.record(index, ChunkStatus.DONE, outcome)
            self.n_settled += 1
        elif is_out_of_space(outcome) or not self._assignment.staging.is_dir():
            raise outcome  # every other chunk would fail alike
        else:
            self._retry(index, outcome)

    def _retry(self, index: int, error: Exception) -> None:
        self._n_failures[index] += 1
        attempt, n_attempts = self._n_failures[index], self._assignment.config.cluster.retries + 1
        message = f"Chunk {index} failed on attempt {attempt} of {n_attempts}: {describe(error)}"
        if attempt < n_attempts:
            self._warn(message)
            heapq.heappush(self._waiting, index)
        else:
            del self._raw[index]
            self._give_up(index, ChunkStatus.FAILED, message)

    def _give_up(self, index: int, status: ChunkStatus, message: str) -> None:
        self._warn(message)
        self._ledger.record(index, status)
        self.n_lost += 1

    def _count_workers(self) -> None:
        workers = self._client.nthreads(callback_timeout=self._assignment.config.cluster.timeout)
        for address in self._workers.keys() - workers.keys():
            self._warn(f"The worker {address} is gone. Its chunks go to the others.")
        self._workers = workers
