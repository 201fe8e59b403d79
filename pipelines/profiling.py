"""Where a store's runs spent their time, and what held them back."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.arrays import Float64
from intershot.pipelines.errors import InputError
from intershot.pipelines.stages import STAGES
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
    chunk_seconds: float
    """The mean length of a chunk, in the shot's time."""
    is_of_stream: bool

    @property
    def seconds(self) -> float:
        return self.run_ends[-1]

    @property
    def n_chunks(self) -> int:
        return int(np.isfinite(self.timings.start).any(axis=1).sum())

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
        has_queue = np.nansum(self.timings.elapsed[:, WAIT]) > n_threads * self.seconds
        # Large chunks leave threads idle, for want of memory.
        is_large = np.nansum(self.timings.elapsed[:, TASK]) > _SHORT_TASK_S * self.n_chunks
        if self.worker_use >= _OCCUPIED or (has_queue and is_large):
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
            "seconds": self.seconds,
            "chunks_per_second": rate,
            "real_time_multiple": rate * self.chunk_seconds,
            "workers": len({worker["address"] for worker in self.timings.workers}),
            "threads": max(self.run_threads),
            "worker_use": self.worker_use,
            "ingest_use": self.ingest_use,
            "disk_wait": self.disk_wait,
            "bottleneck": self.bottleneck,
            "stages": {name: self.stage_facts(stage) for stage, name in enumerate(STAGES)},
        }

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
    start, run_ends, run_threads = np.full_like(timings.start, np.nan), [0.0], []
    for run in sorted({worker["run"] for worker in timings.workers}):
        members = [at for at, worker in enumerate(timings.workers) if worker["run"] == run]
        cells = np.isin(timings.worker, members)
        if cells.any():
            start[cells] = timings.start[cells] - timings.start[cells].min() + run_ends[-1]
            run_ends.append(float((start + timings.elapsed)[cells].max()))
            run_threads.append(_threads_at_once([timings.workers[at] for at in members]))
    if not run_threads:
        raise InputError(f"{path} has no timings yet.")
    elapsed = np.where(np.isfinite(start), timings.elapsed, np.nan)
    return Profile(
        replace(timings, start=start, elapsed=elapsed),
        run_ends[1:],
        run_threads,
        float(store.read("n_samples").mean() / store.attributes["sample_rate"]),
        store.is_of_stream,
    )


def _threads_at_once(workers: list[dict[str, Any]]) -> int:
    """A worker that replaced another does not add to them."""
    return max(
        sum(it["threads"] for it in workers if it["seen"][0] <= moment <= it["seen"][1])
        for moment in {worker["seen"][0] for worker in workers}
    )
