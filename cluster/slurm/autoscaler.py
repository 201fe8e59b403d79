"""Keep a SLURMCluster at its size: replace jobs that end, and grow or shrink an adaptive one.

Dask's own `scale` never replaces a job, and its `adapt` sees only the few tasks in flight, not the
chunks that wait in the store.
"""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from intershot.cluster.slurm import commands
from intershot.cluster.slurm.commands import JobState, SlurmError, last_words
from intershot.cluster.slurm.head import Head
from intershot.cluster.slurm.script import log_path
from intershot.pipelines.core.errors import describe
from intershot.pipelines.core.observer import Listener

# Slurm is asked only while a job has no worker, and ever less often: sites ask for that.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 30.0
_MAX_FRUITLESS_JOBS = 3
# Fewer chunks than this are done before another job could start.
_CHUNKS_PER_WORKER = 8


class Pool(Protocol):
    """The cluster, as far as its keeper acts on it. Jobs go by the label given to `add`."""

    def add(self, label: str, n_workers: int) -> str:
        """Submit a job, and give its id."""

    def remove(self, label: str) -> None: ...

    def connected(self) -> dict[str, bool]:
        """The jobs that have a worker, and whether each holds an actor."""


@dataclass
class _Job:
    id: str
    n_workers: int
    state: JobState
    has_joined: bool = False


class Autoscaler:
    def __init__(
        self,
        pool: Pool,
        head: Head,
        sizes: tuple[int, int, int],
        backlog: Callable[[], int],
        listener: Listener,
    ) -> None:
        """`sizes` are the workers of one job, and the fewest and the most of the cluster."""
        self._pool, self._head, self._backlog, self._listener = pool, head, backlog, listener
        self._n_per_job, self._fewest, self._most = sizes
        self._jobs: dict[str, _Job] = {}
        self._labels = map("job{}".format, itertools.count())
        self._target, self._last_busy = self._fewest, time.monotonic()
        self._next_look, self._pause = 0.0, _FIRST_PAUSE_S
        self._n_fruitless, self._has_worked = 0, False
        self._trouble = ""

    @property
    def has_given_up(self) -> bool:
        return self._is_hopeless and not self._jobs

    def describe(self) -> str:
        by_state: dict[JobState, list[str]] = {}
        for job in list(self._jobs.values()):
            by_state.setdefault(job.state, []).append(job.id)
        listed = "; ".join(f"job {', '.join(ids)}: {state}" for state, ids in by_state.items())
        return " ".join(filter(None, [listed and f"Slurm shows {listed}.", self._trouble]))

    def submit_lacking(self) -> None:
        while not self._is_hopeless and self._n_workers < self._target:
            label, n_workers = (
                next(self._labels),
                min(self._n_per_job, self._most - self._n_workers),
            )
            self._jobs[label] = _Job(
                self._pool.add(label, n_workers), n_workers, JobState("PENDING")
            )

    def tend(self) -> None:
        """Call this a few times a second."""
        connected = self._pool.connected()
        for label in connected.keys() & self._jobs.keys():
            if not self._jobs[label].has_joined:
                self._jobs[label].has_joined, self._jobs[label].state = True, JobState("RUNNING")
                self._has_worked, self._trouble = True, ""
                self._next_look, self._pause = 0.0, _FIRST_PAUSE_S
        self._adapt()
        idle = self._idle_jobs(connected)
        is_whole = self._jobs.keys() <= connected.keys() and self._n_workers >= self._target
        if (is_whole and not idle) or time.monotonic() < self._next_look:
            return
        self._pause = min(1.3 * self._pause, _LONGEST_PAUSE_S)
        self._next_look = time.monotonic() + self._pause
        try:
            for label in idle:
                self._pool.remove(label)
                self._listener.say(f"Released the idle job {self._jobs.pop(label).id}.")
            self._drop_ended()
            self.submit_lacking()
        except (SlurmError, TimeoutError) as error:
            self._report(f"Slurm says: {describe(error)}.")

    @property
    def _is_hopeless(self) -> bool:
        """Once a job has worked, a failing one is a passing fault and not a wrong setting."""
        return not self._has_worked and self._n_fruitless >= _MAX_FRUITLESS_JOBS

    @property
    def _n_workers(self) -> int:
        return sum(job.n_workers for job in self._jobs.values())

    def _adapt(self) -> None:
        if backlog := self._backlog():
            self._last_busy = time.monotonic()
            wanted = math.ceil(backlog / _CHUNKS_PER_WORKER)
            self._target = min(max(self._target, wanted), self._most)
        elif self._is_idle:
            self._target = self._fewest

    @property
    def _is_idle(self) -> bool:
        return time.monotonic() - self._last_busy > self._head.config.idle_timeout

    def _idle_jobs(self, connected: dict[str, bool]) -> list[str]:
        idle, n_spare = [], self._n_workers - self._fewest if self._is_idle else 0
        # Those that are still queued go first, and one that holds an actor never.
        for label in sorted(self._jobs, key=lambda it: (it in connected, self._jobs[it].n_workers)):
            if not connected.get(label) and self._jobs[label].n_workers <= n_spare:
                idle.append(label)
                n_spare -= self._jobs[label].n_workers
        return idle

    def _drop_ended(self) -> None:
        states = commands.queued_states(self._head.name)
        for label, job in list(self._jobs.items()):
            job.state = states.get(job.id, JobState("COMPLETED"))
            if not job.state.has_ended:
                continue
            self._pool.remove(label)
            del self._jobs[label]
            ending = f"Job {job.id} ended as {job.state}"
            if job.has_joined or job.state.name == "CANCELLED":
                self._listener.warn(f"{ending}. Another takes its place.")
            else:
                self._n_fruitless += 1
                self._pause *= 2
                log = log_path(self._head.log_folder, self._head.name, job.id)
                self._report(f"{ending} before a worker joined. {last_words(log)}")

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._listener.warn(trouble)
        self._trouble = trouble
