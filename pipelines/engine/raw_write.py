"""The ingest actor's way of bringing raw chunks into the store's `signal`.

It leaves a seekable file to the tasks. Any other input it reads and writes itself, and the tasks
then read those chunks back from the store. A shot that only the client holds, as arrays or fetched
whole from a server, is written by the client with `store_samples`.
"""

import itertools
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from intershot.kernels.spec.segmenting import Segmenting
from intershot.pipelines.config.model import Config, SourceConfig
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Chunk, Gap, Source
from intershot.pipelines.core.stages import Lap, Stopwatch
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.shared_input import SharedInput, close_input, opened_input
from intershot.pipelines.engine.task import RawChunk, raw_chunks, receipt
from intershot.pipelines.store.journal import Journal
from intershot.pipelines.store.shards import BlockWriter, checksum

# A durable write mostly waits, and on a network file system several wait no longer than one.
_MAX_WRITERS = 4
_MAX_BYTES_IN_FLIGHT = 2**25
# For smaller chunks Dask is the limit, and more threads would only slow it.
_MIN_BYTES_FOR_THREADS = 2**17
# A client that is killed loses the chunks that it wrote in at most this time.
_COMMIT_S = 0.5
# When a server goes down, every chunk that is left fails for the same reason.
_MAX_LIKE_WARNINGS = 5

_LOG = logging.getLogger(__name__)


class IngestHooks(NamedTuple):
    """The calls by which the thread that writes raw chunks reaches the ingest loop."""

    analyse: Callable[[RawChunk], None]
    """Queues a stored chunk for analysis."""
    hand_out: Callable[[SharedInput, list[int]], list[int]]
    """Has the tasks read these chunks, waits for that, and returns those that they could not."""
    wait_for_first_result: Callable[[], None]
    """Leaves the disk to the first chunk's results for a moment. Only a file can afford this."""
    is_ending: Callable[[], bool]
    on_received: Callable[[int, Lap], None]
    """Records how long a chunk took to read and to write."""


class _SignalWriter:
    """Writes the store's `signal` and enters each chunk in the journal. Any thread may call it."""

    def __init__(self, config: Config, journal: Journal, staging: Path, listener: Listener) -> None:
        self.journal, self.staging, self.listener = journal, staging, listener
        self._gap_counts: dict[str, Iterator[int]] = defaultdict(itertools.count)
        store, stft = journal.store, config.stft
        window, rate = store.read("stft_window"), store.attributes["sample_rate"]
        self._segmenting = Segmenting(window, stft.hop, stft.detrend, rate)
        self._writer = BlockWriter(
            store.path / "signal",
            staging,
            cached=config.analysis.enabled,
            is_open_ended=store.is_open,
        )

    def write(
        self, chunk: Chunk, known_checksum: int, *, skip: bool = False, reading: Lap | None = None
    ) -> RawChunk | None:
        """Make a chunk's samples durable. Return None if the chunk is not to be analysed.

        `reading` is the time that it took to read the chunk, which counts as receiving it.
        """
        raw = RawChunk(chunk.index, chunk.samples.shape[1], known_checksum, time.monotonic())
        self._write_samples(chunk, reading)
        status, rows = receipt(raw, self._segmenting)
        if skip:
            status = ChunkStatus.SKIPPED
        self.journal.record(raw.index, status, rows)
        _LOG.debug("Wrote the %d raw samples of chunk %d.", raw.n_samples, raw.index)
        return raw if status is ChunkStatus.RECEIVED else None

    def take(self, item: Chunk | Gap, reading: Lap) -> RawChunk | None:
        """Write what a source gave, or record the gap."""
        if isinstance(item, Chunk):
            return self.write(item, checksum(item.samples), reading=reading)
        n_before = next(self._gap_counts[item.reason])
        if n_before < _MAX_LIKE_WARNINGS:
            self.listener.warn(f"Chunk {item.index} {item.reason}")
        elif n_before == _MAX_LIKE_WARNINGS:
            self.listener.warn("More chunks are lost in the same way. The run's end lists them.")
        self.journal.record(item.index, item.status)
        return None

    def lacking_chunks(self) -> list[int]:
        """List the chunks whose samples the store does not have."""
        return [index for index, it in enumerate(self.journal.statuses) if not it.has_signal]

    def _write_samples(self, chunk: Chunk, reading: Lap | None) -> None:
        self._writer.write((chunk.index,), chunk.samples[np.newaxis])


class RawWriter(_SignalWriter):
    """The ingest actor's writer, which also tells the ingest loop of each chunk."""

    def __init__(
        self,
        config: Config,
        journal: Journal,
        staging: Path,
        listener: Listener,
        hooks: IngestHooks,
    ) -> None:
        super().__init__(config, journal, staging, listener)
        self.hooks = hooks

    def take(self, item: Chunk | Gap, reading: Lap) -> RawChunk | None:
        if raw := super().take(item, reading):
            self.hooks.analyse(raw)
        return raw

    def stored_chunks(self, status: ChunkStatus) -> list[RawChunk]:
        """List the chunks that earlier runs left with this status."""
        return raw_chunks(self.journal.store, self.journal.statuses, status)

    def _write_samples(self, chunk: Chunk, reading: Lap | None) -> None:
        watch = Stopwatch()
        watch.laps = {"receive": reading} if reading else {}
        super()._write_samples(chunk, reading)
        self.hooks.on_received(chunk.index, watch.lap("receive", chunk.samples.nbytes))


def ingest_file(config: SourceConfig, writer: RawWriter) -> None:
    """Bring in the chunks that the store lacks from a file, and have them all analysed."""
    for received in writer.stored_chunks(ChunkStatus.RECEIVED):
        writer.hooks.analyse(received)
    if not (lacking := writer.lacking_chunks()):
        return

    def goes_on() -> bool:
        writer.hooks.wait_for_first_result()
        return not writer.hooks.is_ending()

    with opened_input(config, writer.journal.store, writer.staging) as source:
        if source.is_seekable:
            lacking = writer.hooks.hand_out(SharedInput(config, source.revision), lacking)
        _copy_chunks(source, lacking, writer, goes_on)
    close_input(writer.staging)


def store_samples(
    source: Source, config: Config, journal: Journal, staging: Path, listener: Listener
) -> None:
    """Write the chunks that the store lacks, with no actor. The next actor analyses them."""
    writer, committed_at = _SignalWriter(config, journal, staging, listener), time.monotonic()

    def commit_if_due() -> bool:
        nonlocal committed_at
        if time.monotonic() - committed_at >= _COMMIT_S:
            journal.take_commit()()
            committed_at = time.monotonic()
        return True

    try:
        _copy_chunks(source.as_stored, writer.lacking_chunks(), writer, commit_if_due)
    finally:
        journal.take_commit()()


def ingest_stored(writer: RawWriter) -> None:
    """Queue every chunk whose samples are in the store but whose results are not."""
    failed = [raw for raw in writer.stored_chunks(ChunkStatus.FAILED) if raw.checksum]
    for raw in [*writer.stored_chunks(ChunkStatus.RECEIVED), *failed]:
        writer.hooks.analyse(raw)


def _copy_chunks(
    source: Source, indices: list[int], writer: _SignalWriter, goes_on: Callable[[], bool]
) -> None:
    """Read the chunks in order on this thread, while several others write them.

    `goes_on` is called after each. If the disk hangs, the supervisor's timeout ends the wait.
    """
    diagnostic, chunks = source.diagnostic, source.chunks(indices)
    longest = max(span.n_samples for span in source.spans)
    n_bytes = len(diagnostic.channels) * longest * diagnostic.dtype.itemsize
    max_pending = min(_MAX_WRITERS, _MAX_BYTES_IN_FLIGHT // n_bytes)
    if n_bytes < _MIN_BYTES_FOR_THREADS:
        max_pending = 0
    pending: deque[Future[RawChunk | None]] = deque()
    with ThreadPoolExecutor(_MAX_WRITERS, "intershot-raw-write") as threads:
        for count in range(len(indices)):
            watch = Stopwatch()
            chunk = next(chunks)
            reading = watch.lap("receive")
            if count and max_pending:
                pending.append(threads.submit(writer.take, chunk, reading))
            else:
                writer.take(chunk, reading)
            del chunk  # so that a large chunk is freed before the next is read
            while len(pending) > max_pending:
                pending.popleft().result()
            if not goes_on():
                break
        for write in pending:
            write.result()
