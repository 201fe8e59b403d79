"""The Dask task: read one raw chunk from the store, analyse it, and write its shards."""

import functools
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from intershot.pipelines.analysis import plan_analysis
from intershot.pipelines.chunk_analysis import ChunkAnalyser
from intershot.pipelines.store.block_writer import BlockWriter
from intershot.pipelines.store.reading import Store

Receipt: TypeAlias = dict[str, NDArray[Any]]
"""The chunk's rows of the small arrays: a few values for each channel."""

_OPENING = threading.Lock()


@dataclass(frozen=True)
class RawChunk:
    """A chunk that is durable in the store's `signal`."""

    index: int
    n_samples: int
    checksum: int


def analyse_chunk(store: Path, staging: Path, chunk: RawChunk) -> Receipt:
    """Return once every shard is durable."""
    with _OPENING:
        shot = _open_shot(store, staging)
        shot.reach(chunk.index)
    samples = shot.store.read_signal(chunk.index, chunk.n_samples, chunk.checksum)
    results = shot.analyser.analyse(samples)
    for group, statistics in enumerate(results.pair_groups):
        while statistics:  # let go of each array as soon as it is written
            name, values = statistics.popitem()
            shot.writers[name].write((chunk.index, group), values[np.newaxis])
    shot.writers["auto_power"].write((chunk.index,), results.auto_power[np.newaxis])
    return results.per_channel


class _Shot:
    """What a worker needs for every chunk of one store. All of it comes from the store."""

    def __init__(self, path: Path, staging: Path) -> None:
        self.store = store = Store(path)
        analysis = plan_analysis(
            store.config, store.header(), store.read("stft_window"), store.power_scale
        )
        self._staging = staging
        self._names = [*(statistic.name for statistic in analysis.statistics), "auto_power"]
        self.writers = self._open_writers()
        first = self.writers[self._names[0]]
        self.analyser = ChunkAnalyser(analysis, first.block_shape[1] if analysis.statistics else 1)

    def reach(self, index: int) -> None:
        """Open the arrays again if the store has grown since."""
        if index >= self.store.n_chunks:
            self.store = Store(self.store.path)
            self.writers = self._open_writers()

    def _open_writers(self) -> dict[str, BlockWriter]:
        path, staging = self.store.path, self._staging
        return {name: BlockWriter(path / name, staging, cached=False) for name in self._names}


# The staging folder is new for every run, so a store that was overwritten is read afresh.
_open_shot = functools.lru_cache(maxsize=4)(_Shot)
