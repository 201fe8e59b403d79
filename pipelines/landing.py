"""Bring raw chunks into the store, where nothing can lose them."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from intershot.kernels.segmenting import Segmenting
from intershot.pipelines.chunk_task import RawChunk
from intershot.pipelines.config import Config
from intershot.pipelines.errors import IntershotError
from intershot.pipelines.observer import Listener
from intershot.pipelines.source import Chunk
from intershot.pipelines.stages import Lap, Stopwatch
from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.store.block_writer import BlockWriter
from intershot.pipelines.store.ledger import Ledger
from intershot.pipelines.windowing import MIN_SEGMENTS


class Downstream(NamedTuple):
    analyse: Callable[[RawChunk], None]
    give_way: Callable[[], None]
    """Leaves the disk to the first chunk's results for a moment, if the source can wait."""
    is_ending: Callable[[], bool]
    received: Callable[[int, Lap], None]


class Landing:
    """Writes the store's `signal`, for any source and from any thread."""

    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        staging: Path,
        listener: Listener,
        downstream: Downstream,
    ) -> None:
        self.ledger, self.staging, self.listener = ledger, staging, listener
        self.analyse, self.give_way, self.is_ending, self._received = downstream
        store, stft = ledger.store, config.stft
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
        store = self.ledger.store
        lengths, checksums = store.read("n_samples").tolist(), store.read("signal_crc32c").tolist()
        return [
            RawChunk(index, lengths[index], checksums[index])
            for index, found in enumerate(self.ledger.statuses)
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
        self.ledger.record(raw.index, ChunkStatus.SKIPPED if skip else status, rows)
        return raw if status is ChunkStatus.RECEIVED and not skip else None


LandAll: TypeAlias = Callable[[Landing], IntershotError | None]
"""Lands a whole source. What it returns is raised once the landed chunks have been analysed."""


def land_stored(landing: Landing) -> None:
    """Pass on whatever the store has the samples of, and has not analysed."""
    failed = [raw for raw in landing.earlier(ChunkStatus.FAILED) if raw.checksum]
    for raw in [*landing.earlier(ChunkStatus.RECEIVED), *failed]:
        landing.analyse(raw)
