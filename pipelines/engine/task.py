"""The Dask task: get a few chunks' samples, analyse them, and write their shards.

A task reads a seekable file itself, writes the samples to the store's `signal`, and analyses them
from memory. Any other chunk is in `signal` already, and the task reads it from there.
"""

import enum
import functools
import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from distributed import get_worker
from numpy.typing import NDArray

from intershot.kernels import BackendError
from intershot.kernels.signal.sketch import sketch
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.sketch import SKETCH_WIDTH
from intershot.pipelines.analysis.chunk import ChunkAnalyser, ChunkResults
from intershot.pipelines.analysis.window import MIN_SEGMENTS
from intershot.pipelines.config.custom_statistics import CustomStatistic
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import IntershotError, describe
from intershot.pipelines.core.source import Chunk, Gap, Samples
from intershot.pipelines.core.stages import Lap, Stopwatch
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.memory import MemoryBudget
from intershot.pipelines.engine.shared_input import SharedInput, close_input, opened_input
from intershot.pipelines.engine.telemetry import SpectrogramColumn
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import analysis_of
from intershot.pipelines.store.schema import SKETCH
from intershot.pipelines.store.shards import BlockWriter, checksum
from intershot.pipelines.system.durable import is_in_memory, is_out_of_space
from intershot.pipelines.system.paths import PathNotVisibleError, check_visible
from intershot.pipelines.system.worker import ComputeLock, chunks_at_once

# A run that is killed leaves its context behind, so only the latest are kept.
_MAX_CONTEXTS = 16
# The staging folder is new for every run, so a store that was overwritten is read afresh.
_CONTEXTS: dict[tuple[Path, "TaskOptions"], "ShotContext"] = {}
_CONTEXT_LOCK = threading.Lock()
_MEMORY = MemoryBudget()
_LOG = logging.getLogger(__name__)


class Depth(enum.Enum):
    """How far a task takes its chunks."""

    RAW = enum.auto()
    """It only writes their samples."""
    CHANNELS = enum.auto()
    """It also writes their per-channel results, and leaves the pairs to a later task."""
    PAIRS = enum.auto()
    """It finishes them."""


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
    awaits_pairs: bool = False
    """Whether its per-channel results are in the store too."""


@dataclass(frozen=True)
class InputRange:
    """Names consecutive chunks of a file, which a task is to read."""

    input: SharedInput
    indices: range


@dataclass(frozen=True)
class Batch:
    """One task's work. It has several chunks, since a task costs Dask milliseconds."""

    chunks: InputRange | tuple[RawChunk, ...]
    depth: Depth

    @property
    def indices(self) -> Sequence[int]:
        if isinstance(self.chunks, InputRange):
            return self.chunks.indices
        return [chunk.index for chunk in self.chunks]


@dataclass(frozen=True)
class TaskOptions:
    """The settings that a task needs and that a store does not keep."""

    custom_statistics: tuple[CustomStatistic, ...]
    adaptive: bool | float
    backend: str
    caches_signal: bool
    """Whether `signal` is written through the page cache, because a report will read it."""

    @classmethod
    def of(cls, config: Config) -> "TaskOptions":
        analysis = config.analysis
        return cls(analysis.custom, analysis.adaptive, analysis.backend, config.store.report)


@dataclass
class Outcome:
    """The few kB that a task returns about one chunk. Its large arrays are in the store."""

    index: int
    status: ChunkStatus
    """How far the chunk has durably come."""
    n_samples: int = 0
    rows: dict[str, Any] = field(default_factory=dict)
    """The chunk's new row of each of the store's small arrays, such as `channel_flags`."""
    laps: dict[str, Lap] = field(default_factory=dict)
    column: SpectrogramColumn | None = None
    gap: str = ""
    """Why the input could not deliver the chunk."""
    error: str = ""
    """What went wrong otherwise, which another attempt may mend."""


@dataclass(frozen=True)
class TaskResult:
    worker: str
    outcomes: list[Outcome]
    refusal: str = ""
    """Why this worker cannot read the input. There are no outcomes then."""


def analyse_chunk(store: Path, staging: Path, options: TaskOptions, batch: Batch) -> TaskResult:
    """Work on each chunk of a batch, and return once all of their shards are durable."""
    check_visible(staging, store)
    shot, worker = shot_context(store, staging, options), get_worker().address
    with _CONTEXT_LOCK:
        shot.reopen_if_beyond_end(max(batch.indices))
    if not isinstance(batch.chunks, InputRange):
        with shot.reserve_memory():
            return TaskResult(worker, [_from_store(shot, it, batch.depth) for it in batch.chunks])

    wanted, indices = batch.chunks.input, batch.chunks.indices
    with shot.reserve_memory(n_in_slab=len(indices)), ExitStack() as stack:
        try:
            source = stack.enter_context(opened_input(wanted.config, shot.store, staging))
        except IntershotError as error:
            return TaskResult(worker, [], describe(error))
        if source.revision != wanted.revision:
            return TaskResult(worker, [], "It has changed since the run began.")
        slab = source.slab(indices)
        return TaskResult(worker, [_from_input(shot, slab, batch.depth) for _ in indices])


def _from_input(shot: "ShotContext", slab: Iterator[Chunk | Gap], depth: Depth) -> Outcome:
    """Read the slab's next chunk, write its samples, and analyse them."""
    watch = Stopwatch()
    chunk = next(slab)
    if isinstance(chunk, Gap):
        return Outcome(chunk.index, chunk.status, gap=chunk.reason)
    raw = RawChunk(chunk.index, chunk.samples.shape[1], checksum(chunk.samples))
    outcome = Outcome(raw.index, ChunkStatus.PENDING, raw.n_samples, laps=watch.laps)
    held = [chunk.samples]
    del chunk
    with _noting_failure(shot, outcome), ComputeLock() as compute_lock:
        watch.lap("receive", shot.write((raw.index,), {"signal": held[0]}, compute_lock))
        outcome.status, outcome.rows = receipt(raw, shot.segmenting)
        _LOG.debug("Wrote the %d raw samples of chunk %d.", raw.n_samples, raw.index)
        if outcome.status is ChunkStatus.RECEIVED and depth is not Depth.RAW:
            # The samples are in memory, so these two stages take no time and move no bytes.
            watch.lap("wait")
            watch.lap("read")
            _analyse(shot, raw, held, depth, outcome, watch, compute_lock)
    return outcome


def _from_store(shot: "ShotContext", raw: RawChunk, depth: Depth) -> Outcome:
    """Read a chunk from the store's `signal`, and analyse it."""
    watch = Stopwatch()
    watch.laps["wait"] = Lap(raw.stored_at, max(0.0, time.time() - raw.stored_at))
    outcome = Outcome(raw.index, ChunkStatus.RECEIVED, raw.n_samples, laps=watch.laps)
    with _noting_failure(shot, outcome), ComputeLock() as compute_lock:
        held = [shot.store.read_signal(raw.index, raw.n_samples, raw.checksum)]
        watch.lap("read", held[0].nbytes)
        _analyse(shot, raw, held, depth, outcome, watch, compute_lock)
    return outcome


def _analyse(
    shot: "ShotContext",
    raw: RawChunk,
    held: list[Samples],
    depth: Depth,
    outcome: Outcome,
    watch: Stopwatch,
    compute_lock: ComputeLock,
) -> None:
    """Write the results that the chunk lacks, as far as `depth`, and note them in `outcome`.

    This takes the samples out of `held`, since with many channels they are as large as the pairs'
    results that follow.
    """
    compute_lock.acquire()
    results = shot.analyser.analyse(held[0])
    rows = results.rows
    if raw.awaits_pairs:
        rows = {name: row for name, row in rows.items() if name == "activity"}
        results.by_channel.clear()
    else:
        outcome.column = shot.spectrogram_column(raw, results)
        if SKETCH in shot.writers:
            results.by_channel[SKETCH] = sketch(held[0])
    held.clear()
    watch.lap("stft", _n_bytes(results.by_channel))

    # Each group of pairs is one shard, and is written before the next is computed.
    n_groups = results.n_groups if depth is Depth.PAIRS else 0
    for group in range(n_groups):
        compute_lock.acquire()
        statistics = next(results.pair_groups)
        watch.lap("pairs", _n_bytes(statistics))
        watch.lap("write", shot.write((raw.index, group), statistics, compute_lock))
    watch.lap("write", shot.write((raw.index,), results.by_channel, compute_lock))

    outcome.rows |= rows
    if n_groups == results.n_groups:
        outcome.status = ChunkStatus.SKIPPED if results.is_quiet else ChunkStatus.DONE
    _LOG.debug(
        "Analysed chunk %d and wrote its shards: %s",
        raw.index,
        ", ".join(f"{stage} {1e3 * lap.seconds:.0f} ms" for stage, lap in watch.laps.items()),
    )


@contextmanager
def _noting_failure(shot: "ShotContext", outcome: Outcome) -> Iterator[None]:
    """Keep one chunk's failure from the rest of its batch."""
    try:
        yield
    except Exception as error:
        if hits_every_chunk(error, shot.staging):
            raise
        _LOG.debug("Chunk %d failed.", outcome.index, exc_info=True)
        outcome.error = describe(error)


def hits_every_chunk(error: Exception, staging: Path) -> bool:
    """Tell whether a task's error should stop the run, since no other task would fare better."""
    is_general = isinstance(error, BackendError | PathNotVisibleError) or is_out_of_space(error)
    return is_general or not staging.is_dir()


def receipt(raw: RawChunk, segmenting: Segmenting) -> tuple[ChunkStatus, dict[str, Any]]:
    """Return the status and the journal's rows of a chunk whose samples have just been written."""
    n_segments = segmenting.n_segments(raw.n_samples)
    status = ChunkStatus.TOO_SHORT if n_segments < MIN_SEGMENTS else ChunkStatus.RECEIVED
    return status, {"signal_crc32c": raw.checksum, "n_segments": n_segments}


def raw_chunks(
    store: Store, statuses: Sequence[ChunkStatus], wanted: ChunkStatus
) -> list[RawChunk]:
    """List the store's chunks whose entry in `statuses` is `wanted`."""
    lengths, checksums = store.read("n_samples").tolist(), store.read("signal_crc32c").tolist()
    awaits_pairs = store.awaiting_pairs(statuses).tolist()
    return [
        RawChunk(index, lengths[index], checksums[index], awaits_pairs=awaits_pairs[index])
        for index, status in enumerate(statuses)
        if status is wanted
    ]


def chunk_bytes(store: Store) -> int:
    """Return the size of the longest chunk's samples."""
    signal = store.layout("signal")
    return math.prod(signal.shape[1:]) * signal.dtype.itemsize


def shot_context(store: Path, staging: Path, options: TaskOptions) -> "ShotContext":
    """Return this worker's context for a store, which the first task to ask for it builds."""
    with _CONTEXT_LOCK:
        key = staging, options
        _CONTEXTS[key] = context = _CONTEXTS.pop(key, None) or ShotContext(store, staging, options)
        if len(_CONTEXTS) > _MAX_CONTEXTS:
            del _CONTEXTS[next(iter(_CONTEXTS))]
        return context


def forget_run(staging: Path) -> None:
    """Free what this worker holds for a run that has ended."""
    close_input(staging)
    with _CONTEXT_LOCK:
        for key in [key for key in _CONTEXTS if key[0] == staging]:
            del _CONTEXTS[key]


class ShotContext:
    """What a worker keeps for all chunks of a store: the planned kernels and the shard writers."""

    def __init__(self, path: Path, staging: Path, options: TaskOptions) -> None:
        self.store = Store(path)
        analysis = analysis_of(self.store, options.custom_statistics)
        self.staging, self.segmenting = staging, analysis.segmenting
        self._analysis, self._options = analysis, options
        self._is_on_ram_disk = is_in_memory(path)
        self._t_start = self.store.read("t_start")
        self._names = [*(statistic.name for statistic in analysis.statistics), "auto_power"]
        if analysis.preprocessed_dtype is not None:
            self._names.append("preprocessed")
        # The report computes the sketches itself if the store has room for another kind.
        if SKETCH in self.store.array_names and self.store.layout(SKETCH).shape[2] == SKETCH_WIDTH:
            self._names.append(SKETCH)
        self.writers = self._open_writers()
        self._analyser: ChunkAnalyser | None = None
        self._planning = threading.Lock()

    @property
    def analyser(self) -> ChunkAnalyser:
        """The planned kernels. A run that only writes raw samples never asks for them."""
        with self._planning:
            if self._analyser is None:
                analysis, options = self._analysis, self._options
                n_pairs = self.writers[self._names[0]].block_shape[1] if analysis.statistics else 1
                self._analyser = ChunkAnalyser(analysis, n_pairs, options.adaptive, options.backend)
            return self._analyser

    def reserve_memory(self, n_in_slab: int = 1) -> AbstractContextManager[None]:
        """Wait until the worker has the memory for a task that reads this many chunks at once."""
        slab_bytes = n_in_slab * chunk_bytes(self.store) if n_in_slab > 1 else 0
        return _MEMORY.reserve(Fraction(1, chunks_at_once(self._working_bytes + slab_bytes)))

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

    @functools.cached_property
    def _working_bytes(self) -> int:
        """Estimate a task's memory: the samples, their STFT, and one shard of each result."""
        signal, segmenting = self.store.layout("signal"), self._analysis.segmenting
        stft = math.prod(signal.block_shape) * 4 * segmenting.nfft // segmenting.hop
        layouts = [signal, *map(self.store.layout, self._names)]
        return stft + sum(
            math.prod(layout.block_shape) * layout.dtype.itemsize for layout in layouts
        )

    def _open_writers(self) -> dict[str, BlockWriter]:
        cached = dict.fromkeys(self._names, False) | {"signal": self._options.caches_signal}
        path, staging = self.store.path, self.staging
        return {name: BlockWriter(path / name, staging, cached=cached[name]) for name in cached}


def _n_bytes(arrays: dict[str, NDArray[Any]]) -> int:
    return sum(values.nbytes for values in arrays.values())
