"""Keep a SLURMCluster at its size: replace jobs that end, and grow or shrink an adaptive one.

Dask's own `scale` never replaces a job, and its `adapt` sees only the few tasks in flight, not the
chunks that wait in the store.
"""

import itertools
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from intershot.cluster.slurm import commands
from intershot.cluster.slurm.commands import JobState, SlurmError, describe_log
from intershot.cluster.slurm.head import HeadNode
from intershot.cluster.slurm.obstacles import Obstacle, find_obstacle
from intershot.cluster.slurm.script import log_path
from intershot.pipelines.core.errors import describe
from intershot.pipelines.core.observer import Listener

# Slurm is polled only while a job has no worker, and with a back-off, as sites require.
_FIRST_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 0.5, 30.0
# If this many jobs end before any has ever brought a worker, the settings must be wrong.
_MAX_FAILED_STARTS = 3
# A worker clears a smaller backlog than this before another job could start.
_CHUNKS_PER_WORKER = 8
_LOG = logging.getLogger(__name__)


class Pool(Protocol):
    """What the autoscaler needs of a cluster. A job is known by the label given to `add`."""

    def add(self, label: str, n_workers: int) -> str:
        """Submit a job, and return its Slurm id."""

    def remove(self, label: str) -> None:
        """Cancel a job."""

    def connected(self) -> dict[str, bool]:
        """Return the labels of the jobs that have a worker, and whether each holds an actor."""


@dataclass
class _Job:
    id: str
    n_workers: int
    state: JobState
    has_joined: bool = False


class Autoscaler:
    """Submits and cancels jobs, so that the cluster has the workers that its backlog needs.

    `backlog` counts the chunks that wait. A cluster of fixed size has equal limits.
    """

    def __init__(
        self,
        pool: Pool,
        head: HeadNode,
        backlog: Callable[[], int],
        listener: Listener,
        *,
        workers_per_job: int,
        min_workers: int,
        max_workers: int,
    ) -> None:
        self._pool, self._head, self._backlog, self._listener = pool, head, backlog, listener
        self._workers_per_job = workers_per_job
        self._min_workers, self._max_workers = min_workers, max_workers
        self._jobs: dict[str, _Job] = {}
        self._labels = map("job{}".format, itertools.count())
        self._target, self._last_busy = self._min_workers, time.monotonic()
        self._next_poll, self._poll_interval = 0.0, _FIRST_POLL_INTERVAL_S
        self._n_failed_starts, self._has_worked = 0, False
        self._problem = ""
        self._obstacles: dict[JobState, Obstacle | None] = {}
        self._announced: set[Obstacle] = set()
        self.refusal: str | None = None
        """Why none of the cluster's first jobs can ever start, once Slurm has shown that."""

    @property
    def has_given_up(self) -> bool:
        return self._jobs_cannot_start and not self._jobs

    def describe(self) -> str:
        """Return the jobs' states and the latest problem as sentences. Any thread may call it."""
        by_state: dict[str, list[str]] = {}
        for job in list(self._jobs.values()):
            by_state.setdefault(str(job.state), []).append(job.id)
        listed = "; ".join(f"job {', '.join(ids)}: {state}" for state, ids in by_state.items())
        sentences = [f"Slurm shows {listed}."] if listed else []
        if problem := self._problem:
            sentences.append(problem)
        return " ".join(sentences)

    def submit_missing_jobs(self) -> None:
        while not self._jobs_cannot_start and self._n_workers < self._target:
            label = next(self._labels)
            n_workers = min(self._workers_per_job, self._max_workers - self._n_workers)
            job_id = self._pool.add(label, n_workers)
            self._jobs[label] = _Job(job_id, n_workers, JobState("PENDING"))

    def update(self) -> None:
        """Release idle jobs, and replace those that have ended. Call it a few times a second."""
        connected = self._pool.connected()
        for label in connected.keys() & self._jobs.keys():
            job = self._jobs[label]
            if not job.has_joined:
                _LOG.debug("A worker of job %s has joined", job.id)
                job.has_joined, job.state = True, JobState("RUNNING")
                self._has_worked, self._problem = True, ""
                self._next_poll, self._poll_interval = 0.0, _FIRST_POLL_INTERVAL_S
        self._update_target()
        idle = self._idle_jobs(connected)
        is_complete = self._jobs.keys() <= connected.keys() and self._n_workers >= self._target
        if (is_complete and not idle) or time.monotonic() < self._next_poll:
            return
        self._poll_interval = min(1.3 * self._poll_interval, _MAX_POLL_INTERVAL_S)
        self._next_poll = time.monotonic() + self._poll_interval
        try:
            for label in idle:
                self._pool.remove(label)
                self._listener.say(f"Released the idle job {self._jobs.pop(label).id}.")
            self._drop_ended()
            self._check_queued()
            self.submit_missing_jobs()
        except (SlurmError, TimeoutError) as error:
            self._report(f"Slurm says: {describe(error)}.")

    @property
    def _jobs_cannot_start(self) -> bool:
        """Whether the settings seem wrong. Once any job has worked, failures count as transient."""
        return not self._has_worked and self._n_failed_starts >= _MAX_FAILED_STARTS

    @property
    def _n_workers(self) -> int:
        return sum(job.n_workers for job in self._jobs.values())

    def _update_target(self) -> None:
        """Raise the wanted number of workers with the backlog, and lower it only when idle."""
        if backlog := self._backlog():
            self._last_busy = time.monotonic()
            wanted = math.ceil(backlog / _CHUNKS_PER_WORKER)
            self._target = min(max(self._target, wanted), self._max_workers)
        elif self._is_idle:
            self._target = self._min_workers

    @property
    def _is_idle(self) -> bool:
        return time.monotonic() - self._last_busy > self._head.config.idle_timeout

    def _idle_jobs(self, connected: dict[str, bool]) -> list[str]:
        """Choose the jobs to release: queued ones first, and never one that holds an actor."""

        def release_order(label: str) -> tuple[bool, int]:
            return label in connected, self._jobs[label].n_workers

        idle = []
        n_spare = self._n_workers - self._min_workers if self._is_idle else 0
        for label in sorted(self._jobs, key=release_order):
            if not connected.get(label) and self._jobs[label].n_workers <= n_spare:
                idle.append(label)
                n_spare -= self._jobs[label].n_workers
        return idle

    def _drop_ended(self) -> None:
        """Poll Slurm, and forget the jobs that have ended, so that they are replaced."""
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
                self._n_failed_starts += 1
                self._poll_interval *= 2
                log = log_path(self._head.log_folder, self._head.name, job.id)
                self._report(f"{ending} before a worker joined. {describe_log(log)}")

    def _check_queued(self) -> None:
        """Warn once of each obstacle to a queued job, or set `refusal` if no job can start."""
        blocked: dict[Obstacle, str] = {}
        n_hopeless = 0
        for job in self._jobs.values():
            if job.state not in self._obstacles:  # Finding one may take another call to Slurm.
                self._obstacles[job.state] = find_obstacle(job.state)
            if obstacle := self._obstacles[job.state]:
                blocked.setdefault(obstacle, obstacle.describe(job.id, job.state))
                n_hopeless += obstacle.is_permanent
        # A cluster that has worked keeps waiting, since the site may undo what it has changed.
        if blocked and n_hopeless == len(self._jobs) and not self._has_worked:
            self.refusal = " ".join(blocked.values())
            return
        for obstacle, text in blocked.items():
            if obstacle not in self._announced:
                self._announced.add(obstacle)
                self._listener.warn(text)

    def _report(self, problem: str) -> None:
        """Warn of a problem, unless it is the same as the last."""
        if problem != self._problem:
            self._listener.warn(problem)
        self._problem = problem
