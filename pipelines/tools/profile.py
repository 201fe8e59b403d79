"""Work out from a store's timings where its runs spent their time, and what limited them."""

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

# These are the columns of the timings' arrays. A worker's task covers those from READ on.
RECEIVE, WAIT, READ, STFT, PAIRS, WRITE = range(len(STAGES))
TASK = slice(READ, None)

# The workers or the ingest count as saturated if they are busy for this share of the time.
_SATURATED = 0.7
# A run with fewer chunks than this is too short to show its bottleneck.
_MIN_CHUNKS_PER_THREAD = 3
# Dask's scheduling is not to blame for a queue of tasks that take longer than this.
_LONG_TASK_S = 0.5


def profile_store(path: Path) -> "Profile":
    """Read a store's timings, and lay its runs end to end."""
    store, timings = Store(path), read_timings(path)
    start = np.full_like(timings.start, np.nan)
    run_ends: list[float] = []
    threads_by_run: list[list[int]] = []
    for run in sorted({worker["run"] for worker in timings.workers}):
        members = [index for index, worker in enumerate(timings.workers) if worker["run"] == run]
        in_run = np.isin(timings.worker, members)
        if in_run.any():
            run_start = run_ends[-1] if run_ends else 0.0
            start[in_run] = timings.start[in_run] - timings.start[in_run].min() + run_start
            run_ends.append(float((start + timings.elapsed)[in_run].max()))
            threads_by_run.append(_peak_threads([timings.workers[index] for index in members]))
    if not run_ends:
        raise InputError(f"{path} has no timings yet.")

    elapsed = np.where(np.isfinite(start), timings.elapsed, np.nan)
    statuses = store.statuses()
    is_long_enough = [status is not ChunkStatus.TOO_SHORT for status in statuses]
    lengths = store.read("n_samples")[is_long_enough]
    mean_length = lengths.sum() / max(1, np.count_nonzero(lengths))
    return Profile(
        timings=replace(timings, start=start, elapsed=elapsed),
        run_ends=run_ends,
        run_threads=[sum(threads) for threads in threads_by_run],
        n_workers=max(map(len, threads_by_run)),
        n_unfinished=sum(not status.is_settled for status in statuses),
        chunk_seconds=float(mean_length / store.attributes["sample_rate"]),
        is_from_stream=store.is_from_stream,
    )


@dataclass(frozen=True)
class Profile:
    """The timings of all the runs that worked on a store, and what follows from them."""

    timings: Timings
    """The times count from the first chunk's arrival, with the runs laid end to end."""
    run_ends: list[float]
    """The time at which each run ended, on that same scale."""
    run_threads: list[int]
    """The largest number of worker threads that each run had at once."""
    n_workers: int
    """The largest number of workers that any run had at once."""
    n_unfinished: int
    """The number of the store's chunks that are still to be done."""
    chunk_seconds: float
    """The mean length, in the shot's own time, of the chunks that are long enough to analyse."""
    is_from_stream: bool

    def facts(self) -> dict[str, Any]:
        """Return what `submit-workflow profile` prints, and writes as JSON."""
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
            "stages": {name: self._stage_facts(stage) for stage, name in enumerate(STAGES)},
        }

    @property
    def seconds(self) -> float:
        return self.run_ends[-1]

    @property
    def n_analysed(self) -> int:
        return int(np.isfinite(self.timings.start[:, READ]).sum())

    @property
    def n_chunks(self) -> int:
        """The number of chunks that were analysed or, if none was, that were received.

        The ingest runs ahead of the workers, so counting its chunks would overstate the rate.
        """
        return self.n_analysed or int(np.isfinite(self.timings.start[:, RECEIVE]).sum())

    @property
    def worker_use(self) -> float:
        """The share of the threads' time in which they had a task."""
        available = np.dot(np.diff([0, *self.run_ends]), self.run_threads)
        return float(np.nansum(self.timings.elapsed[:, TASK]) / available)

    @property
    def ingest_use(self) -> float:
        """The share of the time in which some chunk was being received."""
        starts, lengths = self.timings.start[:, RECEIVE], self.timings.elapsed[:, RECEIVE]
        is_timed = np.isfinite(starts)
        times, counts = occupancy(starts[is_timed], lengths[is_timed])
        return float(np.diff(times)[counts[:-1] > 0].sum()) / self.seconds

    @property
    def disk_wait(self) -> float:
        """The share of the tasks' time in which they waited for the file system.

        Threads that share a core also wait for each other. The stages that only compute show by
        how much that stretches CPU time, and whatever time then remains is put down to the disk.
        """
        elapsed = np.nansum(self.timings.elapsed, axis=0)
        cpu = np.nansum(self.timings.cpu, axis=0)
        computing = [STFT, PAIRS]
        if not cpu[computing].any():
            return 0.0
        stretch = elapsed[computing].sum() / cpu[computing].sum()
        return float(max(0, 1 - stretch * cpu[TASK].sum() / elapsed[TASK].sum()))

    @property
    def bottleneck(self) -> str:
        """The part that limited the runs, by the rules in docs/sizing.md."""
        if self.n_chunks < _MIN_CHUNKS_PER_THREAD * max(self.run_threads):
            return "unknown"
        start, elapsed = self.timings.start, self.timings.elapsed
        task_seconds = np.nansum(elapsed[:, TASK], axis=1)
        are_threads_busy = self._steady_load(start[:, READ], task_seconds) >= _SATURATED
        has_queue = self._steady_load(start[:, WAIT], elapsed[:, WAIT]) > 1
        # Large chunks can queue while threads are idle, since a worker lacks the memory for more.
        are_tasks_long = task_seconds.sum() > _LONG_TASK_S * self.n_chunks
        if are_threads_busy or (has_queue and are_tasks_long):
            return "disk" if self.disk_wait > 0.5 else "processors"
        if has_queue:
            return "scheduling"
        if self.ingest_use >= _SATURATED:
            return "ingest"
        return "sender" if self.is_from_stream else "unknown"

    def _stage_facts(self, stage: int) -> dict[str, Any]:
        timings = self.timings
        is_timed = np.isfinite(timings.elapsed[:, stage])
        elapsed = timings.elapsed[is_timed, stage]
        return {
            "chunks": int(is_timed.sum()),
            "seconds": float(elapsed.sum()),
            "cpu_seconds": float(timings.cpu[is_timed, stage].sum()),
            "longest_seconds": float(elapsed.max(initial=0)),
            "bytes": int(timings.bytes[is_timed, stage].sum()),
        }

    def _steady_load(self, starts: Float64, lengths: Float64) -> float:
        """Return how many of these intervals were under way for each thread, on average.

        The time until each run's first result is left out, since the first chunk runs alone.
        """
        task_starts = self.timings.start[:, READ]
        task_ends = task_starts + np.nansum(self.timings.elapsed[:, TASK], axis=1)
        used = available = 0.0
        runs = pairwise([0.0, *self.run_ends])
        for (run_start, run_end), n_threads in zip(runs, self.run_threads, strict=True):
            first_result = task_ends[task_starts >= run_start].min(initial=run_end)
            steady = (first_result, run_end)
            used += np.nansum(np.clip(starts + lengths, *steady) - np.clip(starts, *steady))
            available += (run_end - first_result) * n_threads
        return float(used / available) if available else 0.0


def occupancy(starts: Float64, lengths: Float64) -> tuple[Float64, Float64]:
    """Return the times at which an interval starts or ends, and how many are then under way."""
    times = np.concatenate([starts, starts + lengths])
    order = np.argsort(times, kind="stable")
    steps = np.repeat([1.0, -1.0], len(starts))
    return times[order], np.cumsum(steps[order])


def _peak_threads(workers: list[dict[str, Any]]) -> list[int]:
    """List the threads of each worker that was present when a run had the most threads.

    Counting every worker would also count those that only replaced a lost one.
    """

    def threads_at(moment: float) -> list[int]:
        return [
            worker["threads"]
            for worker in workers
            if worker["seen"][0] <= moment <= worker["seen"][1]
        ]

    arrivals = {worker["seen"][0] for worker in workers}
    return max(map(threads_at, arrivals), key=sum)
