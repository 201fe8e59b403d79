"""Work out from a store's timings where its runs spent their time, and what limited them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.stages import STAGES
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.timings import Timings, read_timings

# These are the columns of the timings' arrays.
RECEIVE, WAIT, READ, STFT, PAIRS, WRITE = range(len(STAGES))
_COMPUTING, _ON_DISK = [STFT, PAIRS], [RECEIVE, READ, WRITE]

# The workers' threads or the ingest count as saturated if they are busy for this share of the time.
_SATURATED = 0.7
# Busy workers are held up by the disk if they wait for it for this share of their time...
_DISK_BOUND = 1 / 3
# ...unless other threads keep their cores this busy meanwhile.
_CORES_SATURATED = 0.85
# A run with fewer chunks than this is too short to show its bottleneck.
_MIN_CHUNKS_PER_THREAD = 3
# Dask's scheduling is not to blame for a queue of chunks that take longer than this.
_LONG_TASK_S = 0.5
# A stream's chunk may wait this long on idle workers, for its commit and then in its batch.
_USUAL_WAIT_S = 0.3
# The ingest has held up a run if one chunk's reading took this share of it.
_ONE_LONG_READ = 0.2
# A run's first task may seem to start this much before the run, since it has two clocks.
_ROUNDING_S = 1e-3


def profile_store(path: Path) -> "Profile":
    """Read a store's timings, and lay its runs end to end."""
    store, timings = Store(path), read_timings(path)
    shifts, run_of = np.full_like(timings.start, np.nan), np.full(timings.start.shape, -1)
    run_ends: list[float] = []
    workers_by_run: list[list[dict[str, Any]]] = []
    for run in sorted({worker["run"] for worker in timings.workers}):
        members = [index for index, worker in enumerate(timings.workers) if worker["run"] == run]
        in_run = np.isin(timings.worker, members)
        if in_run.any():
            began = np.fmin(timings.start, timings.first_start)[in_run].min()
            shifts[in_run] = (run_ends[-1] if run_ends else 0.0) - began
            run_of[in_run] = len(run_ends)
            ends = timings.start + shifts + timings.elapsed - _first_of_two(timings)
            run_ends.append(float(ends[in_run].max()))
            workers_by_run.append(_peak_workers([timings.workers[index] for index in members]))
    if not run_ends:
        raise InputError(f"{path} has no timings yet.")

    timings = replace(
        timings,
        start=timings.start + shifts,
        first_start=timings.first_start + shifts,
        elapsed=np.where(np.isfinite(shifts), timings.elapsed, np.nan),
    )
    # A task that reads the input analyses the samples from memory. Only the others read `signal`.
    n_tasks = 1 + _has_two_tasks(timings)
    is_read_by_task = timings.bytes[:, READ] < n_tasks * timings.bytes[:, RECEIVE]
    is_read_by_task &= (run_of[:, READ] == run_of[:, RECEIVE]) & (run_of[:, READ] >= 0)
    statuses = store.statuses()
    is_long_enough = [status is not ChunkStatus.TOO_SHORT for status in statuses]
    lengths = store.read("n_samples")[is_long_enough]
    mean_length = lengths.sum() / max(1, np.count_nonzero(lengths))
    return Profile(
        timings=timings,
        is_read_by_task=is_read_by_task,
        is_left_over=(run_of[:, READ] >= 0) & (run_of[:, READ] != run_of[:, RECEIVE]),
        run_ends=run_ends,
        run_threads=[sum(worker["threads"] for worker in run) for run in workers_by_run],
        run_cores=[sum(map(_cores, run)) for run in workers_by_run],
        n_workers=max(map(len, workers_by_run)),
        is_on_ram_disk=all(worker.get("ram_disk") for worker in timings.workers),
        n_unfinished=sum(not status.is_settled for status in statuses),
        chunk_seconds=float(mean_length / store.attributes["sample_rate"]),
        is_from_stream=store.is_from_stream,
    )


class Tasks(NamedTuple):
    """Each time that a worker's thread worked on a chunk."""

    start: Float64
    elapsed: Float64
    """The thread's time as (task, stage), which is 0 for a stage that it had no part in."""
    waited: Float64
    """The time that the chunk had spent in the queue."""


class Timeline(NamedTuple):
    """What the figure of any workload shows. Times count from its start."""

    unit: str
    """What is finished, in the plural."""
    finishing_times: Float64
    stages: dict[str, Float64]
    """For each stage of a worker's thread, the starts and the lengths of its laps, as two rows."""
    run_ends: list[float]
    run_threads: list[int]
    traffic: dict[str, Float64]
    """For each way that bytes take, the transfers' starts, lengths and bytes, as three rows."""


@dataclass(frozen=True)
class Profile:
    """The timings of all the runs that worked on a store, and what follows from them."""

    timings: Timings
    """The times count from the first chunk's arrival, with the runs laid end to end."""
    is_read_by_task: NDArray[np.bool_]
    """For each chunk, whether its task received it, and not the ingest actor."""
    is_left_over: NDArray[np.bool_]
    """For each chunk, whether one run stored its samples and a resumed run then analysed them."""
    run_ends: list[float]
    """The time at which each run ended, on that same scale."""
    run_threads: list[int]
    """The largest number of worker threads that each run had at once."""
    run_cores: list[int]
    """The cores on which those threads computed."""
    n_workers: int
    """The largest number of workers that any run had at once."""
    is_on_ram_disk: bool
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
            "core_use": self.core_use,
            "chunks_read_by_tasks": int(self.is_read_by_task.sum()),
            "bottleneck": self.bottleneck,
            "stages": {name: self._stage_facts(stage) for stage, name in enumerate(STAGES)},
        }

    def timeline(self) -> Timeline:
        """With several shards, `pairs` and `write` alternate. They are given as if in a row."""
        elapsed = self.tasks.elapsed
        starts = self.tasks.start[:, None] + np.cumsum(elapsed, axis=1) - elapsed
        stages = {
            name: np.array([starts[:, stage], elapsed[:, stage]])
            for stage, name in enumerate(STAGES)
            if stage != WAIT
        }
        return Timeline("chunks", self.finishing_times, stages, self.run_ends, self.run_threads, {})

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

    @cached_property
    def tasks(self) -> Tasks:
        """The chunks' first tasks, and then the second ones of those whose pairs were put off."""
        timings, has_two = self.timings, _has_two_tasks(self.timings)
        is_analysed = np.isfinite(timings.start[:, READ])
        whole, put_off = np.nan_to_num(timings.elapsed), _first_of_two(timings)
        first, second = np.where(has_two[:, None], put_off, whole), whole - put_off
        first[:, RECEIVE] = np.where(self.is_read_by_task, whole[:, RECEIVE], 0)
        second[:, RECEIVE] = 0
        first_start = np.where(has_two, timings.first_start[:, READ], timings.start[:, READ])
        start = np.concatenate([first_start - first[:, RECEIVE], timings.start[:, READ]])
        is_task = np.concatenate([is_analysed, is_analysed & has_two])
        elapsed = np.concatenate([first, second])[is_task]
        waited = elapsed[:, WAIT].copy()
        elapsed[:, WAIT] = 0
        return Tasks(start[is_task], elapsed, waited)

    @property
    def finishing_times(self) -> Float64:
        """When each of the `n_chunks` left its last stage, in ascending order."""
        timings = self.timings
        ends = timings.start + timings.elapsed - _first_of_two(timings)
        is_counted = np.isfinite(timings.start[:, READ if self.n_analysed else RECEIVE])
        return np.sort(np.nanmax(ends[is_counted], axis=1))

    @property
    def has_queued_chunks(self) -> bool:
        """Whether any chunk waited in the store for a task."""
        is_analysed = np.isfinite(self.timings.start[:, READ])
        return bool(np.any(is_analysed & (~self.is_read_by_task | _has_two_tasks(self.timings))))

    @property
    def ingest_laps(self) -> tuple[Float64, Float64]:
        """The start and the length of each chunk's stage `receive` in the ingest actor."""
        starts, lengths = self.timings.start[:, RECEIVE], self.timings.elapsed[:, RECEIVE]
        is_actors = np.isfinite(starts) & ~self.is_read_by_task
        return starts[is_actors], lengths[is_actors]

    @property
    def worker_use(self) -> float:
        """The share of the threads' time in which they had a task."""
        available = np.dot(np.diff([0, *self.run_ends]), self.run_threads)
        return float(self.tasks.elapsed.sum() / available)

    @property
    def ingest_use(self) -> float:
        """The share of the time in which the ingest actor was receiving some chunk."""
        return float(self._ingest_busy()[1].sum()) / self.seconds

    @property
    def disk_wait(self) -> float:
        """The share of the tasks' time in which they waited for the file system."""
        elapsed, running = self._steady_stages
        if not elapsed.any():
            return 0.0
        waiting = float((elapsed - running)[_ON_DISK].sum() / elapsed.sum())
        # A write to a RAM disk is computing, and so it also waits for the worker's core.
        return min(waiting, 1 - self.core_use) if self.is_on_ram_disk else waiting

    @property
    def core_use(self) -> float:
        """The share of the time in which the workers' cores computed, or were wanted for that."""
        elapsed, running = self._steady_stages
        if not elapsed.any():
            return 0.0
        busy = self._steady_load(self.tasks.start, self.tasks.elapsed.sum(axis=1), self.run_cores)
        return min(1.0, busy * float(running.sum() / elapsed.sum()))

    @property
    def bottleneck(self) -> str:
        """The part that limited the runs, by the rules in docs/sizing.md."""
        if self.n_chunks < _MIN_CHUNKS_PER_THREAD * max(self.run_threads):
            return "unknown"
        tasks, threads = self.tasks, self.run_threads
        thread_use = self._steady_load(tasks.start, tasks.elapsed.sum(axis=1), threads)
        ingest_use = self.ingest_use
        if self.n_analysed:
            ingest_use = self._steady_load(*self._ingest_busy(), [1] * len(threads))
        # The chunks of a file that the tasks read themselves are all waiting from the start.
        has_queue = self.is_read_by_task.sum() > self.n_chunks / 2
        has_queue |= self._has_queue(counting_bursts=thread_use >= _SATURATED)
        # Large chunks can queue while threads are idle, since a worker lacks the memory for more.
        are_tasks_long = tasks.elapsed.sum() > _LONG_TASK_S * self.n_chunks

        # A compressed file may be unpacked whole for its first chunk, before any result.
        is_unpacking = self.ingest_laps[1].max(initial=0) > _ONE_LONG_READ * self.seconds
        if is_unpacking and self.ingest_use >= _SATURATED > self.worker_use:
            return "ingest"
        if has_queue and (thread_use >= _SATURATED or are_tasks_long):
            return self._limit_of_workers()
        # An ingest that is faster than the rest finishes early, however long a queue it leaves.
        if ingest_use >= max(_SATURATED, thread_use):
            return "ingest"
        if thread_use >= _SATURATED:
            return self._limit_of_workers()
        if has_queue:
            # Pairs that wait for a report leave it a core, so threads are then idle on purpose.
            # A resumed run's timings cannot show whether its chunks were such.
            may_be_put_off = _has_two_tasks(self.timings) | self.is_left_over
            return "unknown" if may_be_put_off.mean() > 0.5 else "scheduling"
        return "sender" if self.is_from_stream else "unknown"

    def _has_queue(self, *, counting_bursts: bool) -> bool:
        """Tell whether chunks queued. A burst is a queue on which the threads were all at work."""
        tasks, threads = self.tasks, self.run_threads
        queued = np.maximum(0, tasks.waited - _USUAL_WAIT_S)
        if self._steady_load(tasks.start - queued, queued, threads) <= 1:
            return False
        times, counts = occupancy(tasks.start - queued, queued)
        # This clock runs only while some chunk is queued.
        clock = partial(np.interp, xp=times, fp=np.cumsum([0, *np.diff(times) * (counts[:-1] > 0)]))
        use_meanwhile = self._steady_load(tasks.start, tasks.elapsed.sum(axis=1), threads, clock)
        return counting_bursts or use_meanwhile < _SATURATED

    def _limit_of_workers(self) -> str:
        if self.disk_wait < _DISK_BOUND or self.core_use >= _CORES_SATURATED:
            return "processors"
        waiting = np.subtract(*self._steady_stages)
        return "ingest" if waiting[RECEIVE] > waiting[READ] + waiting[WRITE] else "disk"

    def _ingest_busy(self) -> tuple[Float64, Float64]:
        """Give starts and lengths that cover the ingest actor's laps, and do not overlap."""
        times, counts = occupancy(*self.ingest_laps)
        is_busy = counts[:-1] > 0
        return times[:-1][is_busy], np.diff(times)[is_busy]

    @cached_property
    def _steady_stages(self) -> tuple[Float64, Float64]:
        """Sum each stage's time in tasks, and the part of it in which they ran or were ready to.

        Other processes on the same cores stretch CPU time. The stages that only compute show by
        how much. They also wait for the worker's other thread, so the lesser stretch counts.
        """
        timings, starts = self.timings, self.timings.start[:, READ]
        is_steady = np.zeros(len(starts), bool)
        for first_result, run_end in self._steady_spans:
            is_steady |= (first_result <= starts) & (starts < run_end)
        if not is_steady.any():
            is_steady = np.isfinite(starts)
        is_counted = np.repeat(is_steady[:, None], len(STAGES), axis=1)
        is_counted[:, RECEIVE] &= self.is_read_by_task
        is_counted[:, WAIT] = False
        elapsed = np.nansum(timings.elapsed, axis=0, where=is_counted)
        cpu = np.nansum(timings.cpu, axis=0, where=is_counted)
        stretches = [elapsed[stage] / cpu[stage] for stage in _COMPUTING if cpu[stage] > 0]
        return elapsed, np.minimum(elapsed, max(1, min(stretches, default=1)) * cpu)

    @cached_property
    def _steady_spans(self) -> list[tuple[float, float]]:
        """Each run's time from its first result on. The first chunk runs alone, and may compile."""
        starts = self.tasks.start
        ends = starts + self.tasks.elapsed.sum(axis=1)
        return [
            (float(ends[starts >= run_start - _ROUNDING_S].min(initial=run_end)), run_end)
            for run_start, run_end in pairwise([0.0, *self.run_ends])
        ]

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

    def _steady_load(
        self,
        starts: Float64,
        lengths: Float64,
        run_slots: list[int],
        clock: Callable[[Any], Any] = np.asarray,
    ) -> float:
        """Return how many of these intervals were under way for each slot, such as a thread.

        Time is counted by `clock`.
        """
        used = available = 0.0
        for steady, n_slots in zip(self._steady_spans, run_slots, strict=True):
            first, last = clock(np.clip([starts, starts + lengths], *steady))
            used += np.sum(last - first)
            available += np.ptp(clock(steady)) * n_slots
        return float(used / available) if available else 0.0


def occupancy(
    starts: Float64, lengths: Float64, weights: Float64 | None = None
) -> tuple[Float64, Float64]:
    """Return the times at which an interval starts or ends, and how many are then under way.

    With `weights`, each interval counts as much as its weight.
    """
    times = np.concatenate([starts, starts + lengths])
    order = np.argsort(times, kind="stable")
    weights = np.ones(len(starts)) if weights is None else weights
    steps = np.concatenate([weights, -weights])
    return times[order], np.cumsum(steps[order])


def _has_two_tasks(timings: Timings) -> NDArray[np.bool_]:
    return np.asarray(timings.first_start[:, READ] < timings.start[:, READ])


def _first_of_two(timings: Timings) -> Float64:
    """Give the part of `elapsed` that was spent before a chunk's last task, as (chunk, stage)."""
    return np.where(_has_two_tasks(timings)[:, None], np.nan_to_num(timings.first_elapsed), 0)


def _cores(worker: dict[str, Any]) -> int:
    """Count a worker's cores. Where they are not noted, two threads mean Intershot's own worker."""
    return int(worker.get("cores", 1 if worker["threads"] == 2 else worker["threads"]))


def _peak_workers(workers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """List the workers that were present when a run had the most threads.

    Counting every worker would also count those that only replaced a lost one.
    """

    def present_at(moment: float) -> list[dict[str, Any]]:
        return [worker for worker in workers if worker["seen"][0] <= moment <= worker["seen"][1]]

    arrivals = {worker["seen"][0] for worker in workers}
    return max(map(present_at, arrivals), key=lambda them: sum(it["threads"] for it in them))
