"""The two halves of the chunk task, each as a task by itself."""

import functools
import os
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from intershot.pipelines.core.stages import Lap, Stopwatch
from intershot.pipelines.engine.task import RawChunk, ShotContext, TaskOptions, open_shot
from intershot.pipelines.system.worker import ComputeLock

Arrays = dict[str, NDArray[Any]]


def compute_only(store: Path, staging: Path, task_options: TaskOptions, chunk: RawChunk) -> Lap:
    shot = open_shot(store, staging, task_options)
    with shot.memory_slots, closing(ComputeLock()) as compute_lock:
        watch = Stopwatch()
        samples = shot.store.read_signal(chunk.index, chunk.n_samples, chunk.checksum)
        compute_lock.acquire()
        deque(shot.analyser.analyse(samples).pair_groups, maxlen=0)
        return watch.lap("compute")


def write_only(
    store: Path, staging: Path, task_options: TaskOptions, model: RawChunk, chunk: RawChunk
) -> Lap:
    """Writes the results of the chunk `model` in this one's place."""
    shot = open_shot(store, staging, task_options)
    by_channel, first_group = _results(shot, model)
    n_pairs = shot.store.description("ref")["shape"][0]
    n_each = max(map(len, first_group.values()), default=0)
    with closing(ComputeLock()) as compute_lock:
        watch, n_bytes = Stopwatch(), shot.write((chunk.index,), dict(by_channel), compute_lock)
        for group, first in enumerate(range(0, n_pairs, n_each) if n_each else ()):
            arrays = {name: values[: n_pairs - first] for name, values in first_group.items()}
            n_bytes += shot.write((chunk.index, group), arrays, compute_lock)
        return watch.lap("write", n_bytes)


def prepare(store: Path, staging: Path, task_options: TaskOptions, model: RawChunk) -> None:
    _results(open_shot(store, staging, task_options), model)


def forget() -> None:
    _results.cache_clear()


def drop_from_cache(path: Path) -> None:
    """So that an input is read from its disk, as on a run day."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@functools.lru_cache(maxsize=1)
def _results(shot: ShotContext, model: RawChunk) -> tuple[Arrays, Arrays]:
    samples = shot.store.read_signal(model.index, model.n_samples, model.checksum)
    results = shot.analyser.analyse(samples)
    return results.by_channel, next(results.pair_groups, {})
