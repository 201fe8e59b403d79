"""Where a store's runs spent their time, and what held them back."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.stages import STAGES
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.timings import Timings, read_timings

RECEIVE, WAIT, READ, STFT, PAIRS, WRITE = range(len(STAGES))
TASK = slice(READ, None)

# Above this share of the time, a part counts as fully occupied.
_OCCUPIED = 0.7
_CHUNKS_PER_THREAD = 3
_SHORT_TASK_S = 0.5


@dataclass(frozen=True)
class Profile:
    timings: Timings
    """Its times count from the first chunk's arrival, with the runs laid end to end."""
    run_ends: list[float]
    run_threads: list[int]
    n_workers: int
    """The most at once."""
    n_unfinished: int
    """Of the store's chunks."""
    chunk_seconds: float
    """The mean length of a chunk that can be analysed, in the shot's time."""
    is_of_stream: bool

    @property
    def seconds(self) -> float:
        return self.run_ends[-1]

    @property
    def n_analysed(self) -> int:
        return int(np.isfinite(self.timings.start[:, READ]).sum())

    @property
    def n_chunks(self) -> int:
        """The ingest runs ahead, so what was only received counts only where none was analysed."""
        return self.n_analysed or int(np.isfinite(self.timings.start[:, RECEIVE]).sum())

    @property
    def worker_use(self) -> float:
        """The share of the threads' time in which they had a task."""
        available = np.dot(np.diff([0, *self.run_ends]), self.run_threads)
        return float(np.nansum(self.timings.elapsed[:, TASK]) / available)

    @property
    def ingest_use(self) -> float:
        """The share of the time in which some chunk was being received."""
        return self._covered(RECEIVE) / self.seconds

    @property
    def disk_wait(self) -> float:
        """The share of the tasks' time in which they waited for the file system.

        Threads that share a core take longer than their processor time even while they compute.
        """
        elapsed, cpu = (np.nansum(it, axis=0) for it in (self.timings.elapsed, self.timings.cpu))
        computing = [STFT, PAIRS]
        if not cpu[computing].any():
            return 0.0
        stretch = elapsed[computing].sum() / cpu[computing].sum()
        return float(max(0, 1 - stretch * cpu[TASK].sum() / elapsed[TASK].sum()))

    @property
    def bottleneck(self) -> str:
        n_threads = max(self.run_threads)
        if self.n_chunks < _CHUNKS_PER_THREAD * n_threads:
            return "unknown"
        start, elapsed = self.timings.start, self.timings.elapsed
        in_tasks = np.nansum(elapsed[:, TASK], axis=1)
        has_queue = self._steady_use(start[:, WAIT], elapsed[:, WAIT]) > 1
        # Large chunks leave threads idle, for want of memory.
        is_large = in_tasks.sum() > _SHORT_TASK_S * self.n_chunks
        if self._steady_use(start[:, READ], in_tasks) >= _OCCUPIED or (has_queue and is_large):
            return "disk" if self.disk_wait > 0.5 else "processors"
        if has_queue:
            return "scheduling"
        if self.ingest_use >= _OCCUPIED:
            return "ingest"
        return "sender" if self.is_of_stream else "unknown"

    def stage_facts(self, stage: int) -> dict[str, Any]:
        timings = self.timings
        took = np.isfinite(timings.elapsed[:, stage])
        elapsed = timings.elapsed[took, stage]
        return {
            "chunks": int(took.sum()),
            "seconds": float(elapsed.sum()),
            "cpu_seconds": float(timings.cpu[took, stage].sum()),
            "longest_seconds": float(elapsed.max(initial=0)),
            "bytes": int(timings.bytes[took, stage].sum()),
        }

    def facts(self) -> dict[str, Any]:
        rate = self.n_chunks / self.seconds
        return {
            "runs": len(self.run_ends),
            "chunks": self.n_chunks,
            "chunks_analysed": self.n_analysed,
            "chunks_unfinished": self.n_unfinished,
            "seconds": self.seconds,
            "chunks_per_second": rate,
            "real_time_multiple": rate * self.chunk_seconds,
            "workers": self.n_workers,
            "threads": max(self.run_threads),
            "worker_use": self.worker_use,
            "ingest_use": self.ingest_use,
            "disk_wait": self.disk_wait,
            "bottleneck": self.bottleneck,
            "stages": {name: self.stage_facts(stage) for stage, name in enumerate(STAGES)},
        }

    def _steady_use(self, starts: Float64, lengths: Float64) -> float:
        """Their time for each thread, after each run's first result, for which the rest wait."""
        timings, used, available = self.timings, 0.0, 0.0
        results = timings.start[:, READ] + np.nansum(timings.elapsed[:, TASK], axis=1)
        runs = zip(pairwise([0.0, *self.run_ends]), self.run_threads, strict=True)
        for (begin, end), n_threads in runs:
            first = results[timings.start[:, READ] >= begin].min(initial=end)
            used += np.nansum(np.clip(starts + lengths, first, end) - np.clip(starts, first, end))
            available += (end - first) * n_threads
        return float(used / available) if available else 0.0

    def _covered(self, stage: int) -> float:
        starts = self.timings.start[:, stage]
        took = np.isfinite(starts)
        times, counts = occupancy(starts[took], self.timings.elapsed[took, stage])
        return float(np.diff(times)[counts[:-1] > 0].sum())


def occupancy(starts: Float64, lengths: Float64) -> tuple[Float64, Float64]:
    """The times at which the number of intervals that are under way changes, and that number."""
    times = np.concatenate([starts, starts + lengths])
    order = np.argsort(times, kind="stable")
    return times[order], np.cumsum(np.repeat([1.0, -1.0], len(starts))[order])


def profile_store(path: Path) -> Profile:
    store = Store(path)
    timings = read_timings(path)
    start, run_ends, crews = np.full_like(timings.start, np.nan), [0.0], []
    for run in sorted({worker["run"] for worker in timings.workers}):
        members = [at for at, worker in enumerate(timings.workers) if worker["run"] == run]
        cells = np.isin(timings.worker, members)
        if cells.any():
            start[cells] = timings.start[cells] - timings.start[cells].min() + run_ends[-1]
            run_ends.append(float((start + timings.elapsed)[cells].max()))
            crews.append(_largest_crew([timings.workers[at] for at in members]))
    if not crews:
        raise InputError(f"{path} has no timings yet.")
    elapsed = np.where(np.isfinite(start), timings.elapsed, np.nan)
    statuses = store.statuses()
    lengths = store.read("n_samples")[[it is not ChunkStatus.TOO_SHORT for it in statuses]]
    return Profile(
        replace(timings, start=start, elapsed=elapsed),
        run_ends[1:],
        [sum(crew) for crew in crews],
        max(map(len, crews)),
        sum(not it.is_settled for it in statuses),
        float(lengths.sum() / max(1, np.count_nonzero(lengths)) / store.attributes["sample_rate"]),
        store.is_of_stream,
    )


def _largest_crew(workers: list[dict[str, Any]]) -> list[int]:
    """Each one's threads. A worker that replaced another does not add to them."""
    crews = (
        [it["threads"] for it in workers if it["seen"][0] <= moment <= it["seen"][1]]
        for moment in {worker["seen"][0] for worker in workers}
    )
    return max(crews, key=sum)
