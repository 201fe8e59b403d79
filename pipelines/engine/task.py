"""The Dask task: read one raw chunk from the store, analyse it, and write its shards."""

import functools
import math
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from distributed import get_worker
from numpy.typing import NDArray

from intershot.pipelines.analysis.chunk import ChunkAnalyser, ChunkResults
from intershot.pipelines.config.custom_statistics import CustomStatistic
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.stages import Lap, Stopwatch
from intershot.pipelines.engine.telemetry import SpectrogramColumn
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import analysis_of
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.durable import is_in_memory
from intershot.pipelines.system.paths import check_visible
from intershot.pipelines.system.worker import ComputeLock, chunks_at_once

_OPENING = threading.Lock()


@dataclass(frozen=True)
class RawChunk:
    """A chunk that is durable in the store's `signal`."""

    index: int
    n_samples: int
    checksum: int
    arrived: float = field(default_factory=time.monotonic)
    """By the actor's monotonic clock."""
    landed: float = field(default_factory=time.time)


@dataclass(frozen=True)
class TaskResult:
    rows: dict[str, NDArray[Any]]
    """Of the small arrays: a few values for each channel."""
    laps: dict[str, Lap]
    worker: str
    column: SpectrogramColumn
    is_quiet: bool


@dataclass(frozen=True)
class TaskOptions:
    """What a task needs besides the store."""

    custom: tuple[CustomStatistic, ...]
    adaptive: bool | float
    backend: str

    @classmethod
    def of(cls, config: Config) -> "TaskOptions":
        return cls(config.analysis.custom, config.analysis.adaptive, config.analysis.backend)


def analyse_chunk(
    store: Path, staging: Path, task_options: TaskOptions, chunk: RawChunk
) -> TaskResult:
    """Return once every shard is durable."""
    check_visible(staging, store)
    shot = open_shot(store, staging, task_options)
    with _OPENING:
        shot.reach(chunk.index)
    with shot.places, closing(ComputeLock()) as compute_lock:
        return _analyse(shot, chunk, compute_lock)


def open_shot(store: Path, staging: Path, task_options: TaskOptions) -> "ShotContext":
    with _OPENING:
        return _opened(store, staging, task_options)


def _analyse(shot: "ShotContext", chunk: RawChunk, compute_lock: ComputeLock) -> TaskResult:
    watch = Stopwatch()
    samples = shot.store.read_signal(chunk.index, chunk.n_samples, chunk.checksum)
    watch.lap("read", samples.nbytes)
    compute_lock.take()
    results = shot.analyser.analyse(samples)
    del samples  # with many channels, as large as the pairs' results that follow
    column = shot.column(chunk, results)
    watch.lap("stft", _size(results.by_channel))
    for group in range(results.n_groups):
        compute_lock.take()
        statistics = next(results.pair_groups)
        watch.lap("pairs", _size(statistics))
        watch.lap("write", shot.write((chunk.index, group), statistics, compute_lock))
    watch.lap("write", shot.write((chunk.index,), results.by_channel, compute_lock))
    return TaskResult(results.rows, watch.laps, get_worker().address, column, results.is_quiet)


def _size(arrays: dict[str, NDArray[Any]]) -> int:
    return sum(values.nbytes for values in arrays.values())


class ShotContext:
    """What a worker needs for every chunk of one store."""

    def __init__(self, path: Path, staging: Path, task_options: TaskOptions) -> None:
        self.store = store = Store(path)
        analysis = analysis_of(store, task_options.custom)
        self._analysis, self._staging = analysis, staging
        self._is_in_memory = is_in_memory(path)
        self._t_start = store.read("t_start")
        self._names = [*(statistic.name for statistic in analysis.statistics), "auto_power"]
        self._names += ["preprocessed"] * (analysis.preprocessed_dtype is not None)
        self.writers = self._open_writers()
        first = self.writers[self._names[0]]
        pairs_per_group = first.block_shape[1] if analysis.statistics else 1
        self.analyser = ChunkAnalyser(
            analysis, pairs_per_group, task_options.adaptive, task_options.backend
        )

    @functools.cached_property
    def places(self) -> threading.Semaphore:
        return threading.Semaphore(chunks_at_once(self._working_bytes()))

    def reach(self, index: int) -> None:
        """Open the arrays again if the store has grown since."""
        if index >= self.store.n_chunks:
            self.store = Store(self.store.path)
            self.writers = self._open_writers()
            self._t_start = self.store.read("t_start")

    def write(
        self, position: tuple[int, ...], arrays: dict[str, NDArray[Any]], compute_lock: ComputeLock
    ) -> int:
        """Takes each array out, so that its memory is free as soon as it is written."""
        if self._is_in_memory:  # where writing is all the processor's work
            compute_lock.take()
        else:
            compute_lock.close()
        n_bytes = 0
        while arrays:
            name, values = arrays.popitem()
            self.writers[name].write(position, values[np.newaxis])
            n_bytes += values.nbytes
        return n_bytes

    def column(self, chunk: RawChunk, results: ChunkResults) -> SpectrogramColumn:
        rate, extent = self._analysis.diagnostic.sample_rate, self._analysis.extent
        return SpectrogramColumn.of(
            results.by_channel["auto_power"],
            results.rows["channel_flags"] != 0,
            float(self._t_start[chunk.index]),
            chunk.n_samples / rate,
            extent.frequencies.start * rate / extent.nfft,
            rate / extent.nfft,
        )

    def _working_bytes(self) -> int:
        """The samples, their STFT, and one file of each result."""
        signal, segmenting = self.store.layout("signal"), self._analysis.segmenting
        stft = math.prod(signal.block_shape) * 4 * segmenting.nfft // segmenting.hop
        layouts = [signal, *map(self.store.layout, self._names)]
        return stft + sum(math.prod(it.block_shape) * it.dtype.itemsize for it in layouts)

    def _open_writers(self) -> dict[str, BlockWriter]:
        path, staging = self.store.path, self._staging
        return {name: BlockWriter(path / name, staging, cached=False) for name in self._names}


# The staging folder is new for every run, so a store that was overwritten is read afresh.
_opened = functools.lru_cache(maxsize=16)(ShotContext)
