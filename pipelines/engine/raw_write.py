"""The ingest actor's way of bringing raw chunks into the store's `signal`.

It leaves a seekable file to the tasks. Any other input it reads and writes itself, and the tasks
then read those chunks back from the store. A shot that only the client holds, as arrays or fetched
whole from a server, is written by the client with `store_samples`.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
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


class RawWriter:
    """Writes the store's `signal` and enters each chunk in the journal. Any thread may call it."""

    def __init__(
        self,
        config: Config,
        journal: Journal,
        staging: Path,
        listener: Listener,
        hooks: IngestHooks,
    ) -> None:
        self.journal, self.staging, self.listener, self.hooks = journal, staging, listener, hooks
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
        arrived, watch = time.monotonic(), Stopwatch()
        watch.laps = {"receive": reading} if reading else {}
        self._writer.write((chunk.index,), chunk.samples[np.newaxis])
        self.hooks.on_received(chunk.index, watch.lap("receive", chunk.samples.nbytes))

        raw = RawChunk(chunk.index, chunk.samples.shape[1], known_checksum, arrived)
        status, rows = receipt(raw, self._segmenting)
        if skip:
            status = ChunkStatus.SKIPPED
        self.journal.record(raw.index, status, rows)
        _LOG.debug("Wrote the %d raw samples of chunk %d.", raw.n_samples, raw.index)
        return raw if status is ChunkStatus.RECEIVED else None

    def stored_chunks(self, status: ChunkStatus) -> list[RawChunk]:
        """List the chunks that earlier runs left with this status."""
        return raw_chunks(self.journal.store, self.journal.statuses, status)


def ingest_file(config: SourceConfig, writer: RawWriter) -> None:
    """Bring in the chunks that the store lacks from a file, and have them all analysed."""
    for received in writer.stored_chunks(ChunkStatus.RECEIVED):
        writer.hooks.analyse(received)
    statuses = writer.journal.statuses
    lacking = [index for index, status in enumerate(statuses) if not status.has_signal]
    if not lacking:
        return
    with opened_input(config, writer.journal.store, writer.staging) as source:
        if source.is_seekable:
            lacking = writer.hooks.hand_out(SharedInput(config, source.revision), lacking)
        _copy_chunks(source, lacking, writer)
    close_input(writer.staging)


def store_samples(
    source: Source, config: Config, journal: Journal, staging: Path, listener: Listener
) -> None:
    """Write the chunks that the store lacks, with no actor. The next actor analyses them."""
    hooks = IngestHooks(
        analyse=lambda raw: None,
        hand_out=lambda input, indices: indices,
        wait_for_first_result=lambda: None,
        is_ending=lambda: False,
        on_received=lambda index, lap: None,
    )
    lacking = [index for index, status in enumerate(journal.statuses) if not status.has_signal]
    try:
        _copy_chunks(source, lacking, RawWriter(config, journal, staging, listener, hooks))
    finally:
        journal.take_commit()()


def ingest_stored(writer: RawWriter) -> None:
    """Queue every chunk whose samples are in the store but whose results are not."""
    failed = [raw for raw in writer.stored_chunks(ChunkStatus.FAILED) if raw.checksum]
    for raw in [*writer.stored_chunks(ChunkStatus.RECEIVED), *failed]:
        writer.hooks.analyse(raw)


def _copy_chunks(source: Source, indices: list[int], writer: RawWriter) -> None:
    """Read the chunks in order on this thread, while several others write them.

    If the disk hangs, the supervisor's timeout ends the wait.
    """
    diagnostic, chunks = source.diagnostic, source.chunks(indices)
    longest = max(span.n_samples for span in source.spans)
    n_bytes = len(diagnostic.channels) * longest * diagnostic.dtype.itemsize
    max_pending = min(_MAX_WRITERS, _MAX_BYTES_IN_FLIGHT // n_bytes)
    if n_bytes < _MIN_BYTES_FOR_THREADS:
        max_pending = 0
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(_MAX_WRITERS, "intershot-raw-write") as threads:
        for count in range(len(indices)):
            watch = Stopwatch()
            chunk = next(chunks)
            reading = watch.lap("receive")
            if count and max_pending:
                pending.append(threads.submit(_write_chunk, writer, chunk, reading))
            else:
                _write_chunk(writer, chunk, reading)
            del chunk  # so that a large chunk is freed before the next is read
            while len(pending) > max_pending:
                pending.popleft().result()
            writer.hooks.wait_for_first_result()
            if writer.hooks.is_ending():
                break
        for write in pending:
            write.result()


def _write_chunk(writer: RawWriter, chunk: Chunk | Gap, reading: Lap) -> None:
    if isinstance(chunk, Gap):
        writer.listener.warn(f"Chunk {chunk.index} {chunk.reason}")
        writer.journal.record(chunk.index, chunk.status)
    elif raw := writer.write(chunk, checksum(chunk.samples), reading=reading):
        writer.hooks.analyse(raw)
