"""Bring raw chunks into the store, where nothing can lose them."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from intershot.kernels.spec.segmenting import Segmenting
from intershot.pipelines.analysis.window import MIN_SEGMENTS
from intershot.pipelines.config.model import Config, SourceConfig
from intershot.pipelines.core.errors import IntershotError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Chunk, Gap, Source
from intershot.pipelines.core.stages import Lap, Stopwatch
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.task import RawChunk
from intershot.pipelines.readers import open_source
from intershot.pipelines.store.journal import Journal
from intershot.pipelines.store.resuming import check_unchanged
from intershot.pipelines.store.shards import BlockWriter, checksum
from intershot.pipelines.system.paths import check_visible

# A durable write mostly waits, and on a network file system several wait no longer than one.
_MOST_WRITERS = 4
_MOST_BYTES = 2**25
# For smaller chunks Dask is the limit, and more threads would only slow it.
_LEAST_BYTES = 2**17


class Downstream(NamedTuple):
    analyse: Callable[[RawChunk], None]
    give_way: Callable[[], None]
    """Leaves the disk to the first chunk's results for a moment, if the source can wait."""
    is_ending: Callable[[], bool]
    received: Callable[[int, Lap], None]


class RawWriter:
    """Writes the store's `signal`, for any source and from any thread."""

    def __init__(
        self,
        config: Config,
        journal: Journal,
        staging: Path,
        listener: Listener,
        downstream: Downstream,
    ) -> None:
        self.journal, self.staging, self.listener = journal, staging, listener
        self.analyse, self.give_way, self.is_ending, self._received = downstream
        store, stft = journal.store, config.stft
        window, rate = store.read("stft_window"), store.attributes["sample_rate"]
        self._segmenting = Segmenting(window, stft.hop, stft.detrend, rate)
        self._writer = BlockWriter(
            store.path / "signal",
            staging,
            cached=config.analysis.enabled,
            is_open_ended=store.is_open,
        )

    def earlier(self, status: ChunkStatus) -> list[RawChunk]:
        """The chunks that earlier runs left with this status."""
        store = self.journal.store
        lengths, checksums = store.read("n_samples").tolist(), store.read("signal_crc32c").tolist()
        return [
            RawChunk(index, lengths[index], checksums[index])
            for index, found in enumerate(self.journal.statuses)
            if found is status
        ]

    def land(
        self, chunk: Chunk, known_checksum: int, *, skip: bool = False, reading: Lap | None = None
    ) -> RawChunk | None:
        """None for a chunk that is not to be analysed. `reading` is what it took to get it."""
        arrived, watch = time.monotonic(), Stopwatch()
        watch.laps = {"receive": reading} if reading else {}
        self._writer.write((chunk.index,), chunk.samples[np.newaxis])
        self._received(chunk.index, watch.lap("receive", chunk.samples.nbytes))
        raw = RawChunk(chunk.index, chunk.samples.shape[1], known_checksum, arrived)
        n_segments = self._segmenting.n_segments(raw.n_samples)
        status = ChunkStatus.TOO_SHORT if n_segments < MIN_SEGMENTS else ChunkStatus.RECEIVED
        rows = {"signal_crc32c": raw.checksum, "n_segments": n_segments}
        self.journal.record(raw.index, ChunkStatus.SKIPPED if skip else status, rows)
        return raw if status is ChunkStatus.RECEIVED and not skip else None


LandAll: TypeAlias = Callable[[RawWriter], IntershotError | None]
"""Lands a whole source. What it returns is raised once the landed chunks have been analysed."""


def land_stored(raw_writer: RawWriter) -> None:
    """Pass on whatever the store has the samples of, and has not analysed."""
    failed = [raw for raw in raw_writer.earlier(ChunkStatus.FAILED) if raw.checksum]
    for raw in [*raw_writer.earlier(ChunkStatus.RECEIVED), *failed]:
        raw_writer.analyse(raw)


def land_recording(config: SourceConfig, raw_writer: RawWriter) -> None:
    journal = raw_writer.journal
    for received in raw_writer.earlier(ChunkStatus.RECEIVED):
        raw_writer.analyse(received)
    indices = [index for index, status in enumerate(journal.statuses) if not status.has_signal]
    if not indices:
        return
    check_visible(Path(str(config.path)))
    with open_source(config) as source:
        check_unchanged(journal.store, source)
        _land_chunks(source, indices, raw_writer)


def _land_chunks(source: Source, indices: list[int], raw_writer: RawWriter) -> None:
    """A disk that hangs is bounded by the supervisor's timeout."""
    diagnostic, items = source.diagnostic, source.chunks(indices)
    longest = max(span.n_samples for span in source.spans)
    n_bytes = len(diagnostic.channels) * longest * diagnostic.dtype.itemsize
    n_ahead = min(_MOST_WRITERS, _MOST_BYTES // n_bytes) if n_bytes >= _LEAST_BYTES else 0
    writes: deque[Future[None]] = deque()
    with ThreadPoolExecutor(_MOST_WRITERS, "intershot-landing") as writers:
        for count in range(len(indices)):
            watch = Stopwatch()
            if count and n_ahead:
                writes.append(
                    writers.submit(_land_one, raw_writer, next(items), watch.lap("receive"))
                )
            else:
                _land_one(raw_writer, next(items), watch.lap("receive"))
            while len(writes) > n_ahead:
                writes.popleft().result()
            raw_writer.give_way()
            if raw_writer.is_ending():
                break
        for write in writes:
            write.result()


def _land_one(raw_writer: RawWriter, item: Chunk | Gap, reading: Lap) -> None:
    if isinstance(item, Gap):
        raw_writer.listener.warn(f"Chunk {item.index} {item.reason}")
        raw_writer.journal.record(item.index, item.status)
    elif raw := raw_writer.land(item, checksum(item.samples), reading=reading):
        raw_writer.analyse(raw)
