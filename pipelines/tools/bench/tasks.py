"""What a trial runs on the workers: the two halves of a chunk's task, each by itself.

The halves use the engine's own objects, so that they share a worker's core and memory as the
whole task does.
"""

import functools
import os
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import NDArray

from intershot.pipelines.config.model import Config
from intershot.pipelines.core.stages import Lap, Stopwatch
from intershot.pipelines.engine.task import RawChunk, ShotContext, TaskOptions, shot_context
from intershot.pipelines.system.worker import ComputeLock

_Arrays: TypeAlias = dict[str, NDArray[Any]]


class HalfTasks:
    """Computes the chunks of a store without writing them, or writes them without computing.

    For the writing, each worker analyses one chunk, `template`, beforehand. It then writes those
    results in the place of every chunk.
    """

    def __init__(self, store: Path, staging: Path, config: Config, template: RawChunk) -> None:
        self._store, self._staging, self._template = store, staging, template
        self._options = TaskOptions.of(config)

    def prepare(self) -> None:
        """Compute the template's results on this worker, so that no timed task has to."""
        _cached_results(self._open_for_writing(), self._template)

    def release(self) -> None:
        """Free the template's results on this worker."""
        _cached_results.cache_clear()

    def compute_only(self, chunk: RawChunk) -> Lap:
        """Read and analyse a chunk, and discard its results."""
        shot = shot_context(self._store, self._staging, self._options)
        with shot.reserve_memory(), ComputeLock() as compute_lock:
            watch = Stopwatch()
            samples = shot.store.read_signal(chunk.index, chunk.n_samples, chunk.checksum)
            compute_lock.acquire()
            deque(shot.analyser.analyse(samples).pair_groups, maxlen=0)
            return watch.lap("compute")

    def write_only(self, chunk: RawChunk) -> Lap:
        """Write all of a chunk's shards. The first group of pairs stands in for every group."""
        shot = self._open_for_writing()
        by_channel, first_group = _cached_results(shot, self._template)
        n_pairs = shot.store.description("ref")["shape"][0]
        group_size = max(map(len, first_group.values()), default=0)
        group_starts = range(0, n_pairs, group_size) if group_size else ()
        with ComputeLock() as compute_lock:
            watch = Stopwatch()
            # Writing empties the dictionary that it is given, so give it a copy.
            n_bytes = shot.write((chunk.index,), dict(by_channel), compute_lock)
            for group, start in enumerate(group_starts):
                arrays = {name: values[: n_pairs - start] for name, values in first_group.items()}
                n_bytes += shot.write((chunk.index, group), arrays, compute_lock)
            return watch.lap("write", n_bytes)

    def _open_for_writing(self) -> ShotContext:
        # An adaptive analysis might skip the template's pairs, and leave nothing to write.
        return shot_context(self._store, self._staging, replace(self._options, adaptive=False))


def drop_from_cache(path: Path) -> None:
    """Drop a file or a folder from the page cache, so that it is next read from the disk."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@functools.lru_cache(maxsize=1)
def _cached_results(shot: ShotContext, chunk: RawChunk) -> tuple[_Arrays, _Arrays]:
    """Return a chunk's results by channel, and those of its first group of pairs."""
    samples = shot.store.read_signal(chunk.index, chunk.n_samples, chunk.checksum)
    results = shot.analyser.analyse(samples)
    return results.by_channel, next(results.pair_groups, {})
