"""Analyse a source into a store in memory: a run's plan and kernels, with no cluster or file."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import psutil

from intershot.pipelines.analysis.chunk import ChunkAnalyser
from intershot.pipelines.analysis.plan import Analysis, plan_analysis
from intershot.pipelines.analysis.window import MIN_SEGMENTS, make_window
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Gap, Source
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.memory import MemoryStore
from intershot.pipelines.store.schema import SKETCH, ArraySpec
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.system.paths import format_size
from intershot.pipelines.workflows.plan import ShotPlan

# Pair statistics that take more are not kept, and the reader computes those that are asked for.
_MAX_PAIR_BYTES = 2**28
# The kernels release the GIL, but on a chunk with fewer values the threads mostly wait for it.
_MIN_VALUES_FOR_THREADS = 2**17
# The chunks that are being analysed hold about this much, at this many bytes for each sample.
_MAX_WORKING_BYTES, _WORKING_BYTES_PER_VALUE = 2**31, 24


def analyse_source(config: Config, source: Source, plan: ShotPlan) -> MemoryStore:
    """Copy the source's samples, and analyse them as a run would."""
    # The search for modes computes the sketches itself.
    specs = [spec for spec in plan.specs if spec.name != SKETCH]
    holds_pairs = _should_hold_pairs(config, specs)
    name = str(config.source.path)
    store = MemoryStore(name, specs, plan.attributes, holds_pairs=holds_pairs)
    analysis = plan_analysis(config, source.diagnostic, make_window(config.stft), store.power_scale)
    received = _copy_samples(source, analysis, store)

    if not holds_pairs:
        analysis = replace(analysis, ref=analysis.ref[:0], cmp=analysis.cmp[:0])
    analyser = ChunkAnalyser(analysis, max(1, len(analysis.ref)), config.analysis.adaptive)
    analyse = partial(_analyse_chunk, analyser, store)
    n_threads = _count_threads(store.arrays["signal"][0].size)
    if n_threads < 2:
        list(map(analyse, received))
    else:
        with ThreadPoolExecutor(n_threads, "intershot-analyse") as pool:
            list(pool.map(analyse, received))
    return store


def _should_hold_pairs(config: Config, specs: list[ArraySpec]) -> bool:
    """Decide whether the pair statistics are kept, and refuse what memory cannot hold."""
    pair_bytes = sum(_n_bytes(spec) for spec in specs if spec.is_pair_statistic)
    # The reader never runs a user's function, so its results have to be kept.
    holds_pairs = pair_bytes <= _MAX_PAIR_BYTES or bool(config.analysis.custom)
    needed = sum(_n_bytes(spec) for spec in specs if holds_pairs or not spec.is_pair_statistic)
    if needed > (available := psutil.virtual_memory().available):
        fewer_pairs = ", analysis.pairs" if holds_pairs and 2 * pair_bytes > needed else ""
        raise InputError(
            f"The samples and their results would take {format_size(needed)} of memory, and "
            f"{format_size(available)} is free. Select less with source.channels{fewer_pairs} or "
            "source.time_range, or write a store with intershot.run."
        )
    return holds_pairs


def _copy_samples(source: Source, analysis: Analysis, store: MemoryStore) -> list[int]:
    """Fill the store's `signal`, and list the chunks that are long enough to be analysed."""
    arrays, received = store.arrays, []
    for chunk in source.chunks(range(store.n_chunks)):
        if isinstance(chunk, Gap):
            raise InputError(f"Chunk {chunk.index} {chunk.reason}")
        index, n_samples = chunk.index, chunk.samples.shape[1]
        arrays["signal"][index, :, :n_samples] = chunk.samples
        arrays["signal_crc32c"][index] = checksum(chunk.samples)
        arrays["n_segments"][index] = n_segments = analysis.segmenting.n_segments(n_samples)
        if n_segments < MIN_SEGMENTS:
            arrays["chunk_status"][index] = ChunkStatus.TOO_SHORT
        else:
            received.append(index)
    return received


def _analyse_chunk(analyser: ChunkAnalyser, store: MemoryStore, index: int) -> None:
    arrays = store.arrays
    results = analyser.analyse(arrays["signal"][index, :, : arrays["n_samples"][index]])
    for name, row in results.rows.items():
        arrays[name][index] = row
    for group in (results.by_channel, *results.pair_groups):
        for name, values in group.items():
            # The preprocessed signal of a short chunk fills only the start of its place.
            arrays[name][index, ..., : values.shape[-1]] = values
    arrays["chunk_status"][index] = ChunkStatus.SKIPPED if results.is_quiet else ChunkStatus.DONE


def _count_threads(chunk_values: int) -> int:
    if chunk_values < _MIN_VALUES_FOR_THREADS:
        return 1
    fitting = _MAX_WORKING_BYTES // (chunk_values * _WORKING_BYTES_PER_VALUE)
    return min(len(os.sched_getaffinity(0)), fitting)


def _n_bytes(spec: ArraySpec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize
