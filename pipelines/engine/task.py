"""The Dask task: read one raw chunk from the store, analyse it, and write its shards."""

import functools
import logging
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from distributed import get_worker
from numpy.typing import NDArray

from intershot.kernels.signal.sketch import sketch
from intershot.pipelines.analysis.chunk import ChunkAnalyser, ChunkResults
from intershot.pipelines.config.custom_statistics import CustomStatistic
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.stages import Lap, Stopwatch
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.telemetry import SpectrogramColumn
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import analysis_of
from intershot.pipelines.store.schema import SKETCH
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.durable import is_in_memory
from intershot.pipelines.system.paths import check_visible
from intershot.pipelines.system.worker import ComputeLock, chunks_at_once

_CONTEXT_LOCK = threading.Lock()
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class RawChunk:
    """Names a chunk whose samples are durable in the store's `signal`."""

    index: int
    n_samples: int
    checksum: int
    arrived: float = field(default_factory=time.monotonic)
    """When the ingest actor got the samples, by its monotonic clock."""
    stored_at: float = field(default_factory=time.time)
    """When the samples were in the store, in seconds since 1970."""


@dataclass(frozen=True)
class TaskOptions:
    """The settings that a task needs and that a store does not keep."""

    custom_statistics: tuple[CustomStatistic, ...]
    adaptive: bool | float
    backend: str

    @classmethod
    def of(cls, config: Config) -> "TaskOptions":
        return cls(config.analysis.custom, config.analysis.adaptive, config.analysis.backend)


@dataclass(frozen=True)
class TaskResult:
    """The few kB that a task returns to the ingest actor. The spectra are already in the store."""

    rows: dict[str, NDArray[Any]]
    """This chunk's row of each of the store's small arrays, such as `channel_flags`."""
    laps: dict[str, Lap]
    worker: str
    column: SpectrogramColumn
    is_quiet: bool
    """Whether the adaptive analysis left out this chunk's pairs."""


def analyse_chunk(store: Path, staging: Path, options: TaskOptions, chunk: RawChunk) -> TaskResult:
    """Analyse one chunk, and return once all of its shards are durable."""
    check_visible(staging, store)
    shot = shot_context(store, staging, options)
    with _CONTEXT_LOCK:
        shot.reopen_if_beyond_end(chunk.index)
    with shot.memory_slots, ComputeLock() as compute_lock:
        watch = Stopwatch()
        samples = shot.store.read_signal(chunk.index, chunk.n_samples, chunk.checksum)
        watch.lap("read", samples.nbytes)

        compute_lock.acquire()
        results = shot.analyser.analyse(samples)
        if SKETCH in shot.writers:
            results.by_channel[SKETCH] = sketch(samples)
        del samples  # with many channels, they are as large as the pairs' results that follow
        column = shot.spectrogram_column(chunk, results)
        watch.lap("stft", _n_bytes(results.by_channel))

        # Each group of pairs is one shard, and is written before the next is computed.
        for group in range(results.n_groups):
            compute_lock.acquire()
            statistics = next(results.pair_groups)
            watch.lap("pairs", _n_bytes(statistics))
            watch.lap("write", shot.write((chunk.index, group), statistics, compute_lock))
        watch.lap("write", shot.write((chunk.index,), results.by_channel, compute_lock))
    _LOG.debug(
        "Read chunk %d back, analysed it and wrote its shards: %s",
        chunk.index,
        ", ".join(f"{stage} {1e3 * lap.seconds:.0f} ms" for stage, lap in watch.laps.items()),
    )
    return TaskResult(results.rows, watch.laps, get_worker().address, column, results.is_quiet)


def raw_chunks(
    store: Store, statuses: Sequence[ChunkStatus], wanted: ChunkStatus
) -> list[RawChunk]:
    """List the store's chunks whose entry in `statuses` is `wanted`."""
    lengths, checksums = store.read("n_samples").tolist(), store.read("signal_crc32c").tolist()
    return [
        RawChunk(index, lengths[index], checksums[index])
        for index, status in enumerate(statuses)
        if status is wanted
    ]


def shot_context(store: Path, staging: Path, options: TaskOptions) -> "ShotContext":
    """Return this worker's context for a store, which the first task to ask for it builds."""
    with _CONTEXT_LOCK:
        return _cached_context(store, staging, options)


class ShotContext:
    """What a worker keeps for all chunks of a store: the planned kernels and the shard writers."""

    def __init__(self, path: Path, staging: Path, options: TaskOptions) -> None:
        self.store = Store(path)
        analysis = analysis_of(self.store, options.custom_statistics)
        self._analysis, self._staging = analysis, staging
        self._is_on_ram_disk = is_in_memory(path)
        self._t_start = self.store.read("t_start")
        self._names = [*(statistic.name for statistic in analysis.statistics), "auto_power"]
        if analysis.preprocessed_dtype is not None:
            self._names.append("preprocessed")
        if SKETCH in self.store.array_names:
            self._names.append(SKETCH)
        self.writers = self._open_writers()
        pairs_per_group = self.writers[self._names[0]].block_shape[1] if analysis.statistics else 1
        self.analyser = ChunkAnalyser(analysis, pairs_per_group, options.adaptive, options.backend)

    @functools.cached_property
    def memory_slots(self) -> threading.Semaphore:
        """Admits as many tasks at once as the worker's memory can hold."""
        return threading.Semaphore(chunks_at_once(self._working_bytes()))

    def reopen_if_beyond_end(self, index: int) -> None:
        """Open the arrays again if a stream has lengthened the store to hold this chunk."""
        if index >= self.store.n_chunks:
            self.store = Store(self.store.path)
            self.writers = self._open_writers()
            self._t_start = self.store.read("t_start")

    def write(
        self, position: tuple[int, ...], arrays: dict[str, NDArray[Any]], compute_lock: ComputeLock
    ) -> int:
        """Write one shard of each array, and return their size in bytes.

        This empties `arrays`, so that each one's memory is free as soon as it is written.
        """
        if self._is_on_ram_disk:  # where a write is all work for the processor, and no waiting
            compute_lock.acquire()
        else:
            compute_lock.release()
        n_bytes = 0
        while arrays:
            name, values = arrays.popitem()
            self.writers[name].write(position, values[np.newaxis])
            n_bytes += values.nbytes
        return n_bytes

    def spectrogram_column(self, chunk: RawChunk, results: ChunkResults) -> SpectrogramColumn:
        rate, extent = self._analysis.diagnostic.sample_rate, self._analysis.extent
        return SpectrogramColumn.of(
            results.by_channel["auto_power"],
            is_flagged=results.rows["channel_flags"] != 0,
            t_start=float(self._t_start[chunk.index]),
            duration=chunk.n_samples / rate,
            first_hz=extent.frequencies.start * rate / extent.nfft,
            step_hz=rate / extent.nfft,
        )

    def _working_bytes(self) -> int:
        """Estimate a task's memory: the samples, their STFT, and one shard of each result."""
        signal, segmenting = self.store.layout("signal"), self._analysis.segmenting
        stft = math.prod(signal.block_shape) * 4 * segmenting.nfft // segmenting.hop
        layouts = [signal, *map(self.store.layout, self._names)]
        return stft + sum(
            math.prod(layout.block_shape) * layout.dtype.itemsize for layout in layouts
        )

    def _open_writers(self) -> dict[str, BlockWriter]:
        path, staging = self.store.path, self._staging
        return {name: BlockWriter(path / name, staging, cached=False) for name in self._names}


# The staging folder is new for every run, so a store that was overwritten is read afresh.
_cached_context = functools.lru_cache(maxsize=16)(ShotContext)


def _n_bytes(arrays: dict[str, NDArray[Any]]) -> int:
    return sum(values.nbytes for values in arrays.values())
