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

from intershot.cluster.jobs import commands
from intershot.cluster.jobs.commands import JobState, SlurmError
from intershot.cluster.jobs.head import Head
from intershot.cluster.jobs.logs import last_words
from intershot.cluster.jobs.script import log_path
from intershot.pipelines.observer import Listener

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


class Keeper:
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
        self._n_fruitless = 0
        self._trouble = ""

    @property
    def has_given_up(self) -> bool:
        return self._n_fruitless >= _MAX_FRUITLESS_JOBS and not self._jobs

    def describe(self) -> str:
        by_state: dict[JobState, list[str]] = {}
        for job in list(self._jobs.values()):
            by_state.setdefault(job.state, []).append(job.id)
        listed = "; ".join(f"job {', '.join(ids)}: {state}" for state, ids in by_state.items())
        return " ".join(filter(None, [listed and f"Slurm shows {listed}.", self._trouble]))

    def submit_lacking(self) -> None:
        while self._n_fruitless < _MAX_FRUITLESS_JOBS and self._n_workers < self._target:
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
                self._n_fruitless, self._trouble = 0, ""
                self._next_look, self._pause = 0.0, _FIRST_PAUSE_S
        self._adapt(connected)
        is_whole = self._jobs.keys() <= connected.keys() and self._n_workers >= self._target
        if is_whole or time.monotonic() < self._next_look:
            return
        self._pause = min(1.3 * self._pause, _LONGEST_PAUSE_S)
        self._next_look = time.monotonic() + self._pause
        try:
            self._drop_ended()
            self.submit_lacking()
        except SlurmError as error:
            self._report(f"Slurm says: {error}.")

    @property
    def _n_workers(self) -> int:
        return sum(job.n_workers for job in self._jobs.values())

    def _adapt(self, connected: dict[str, bool]) -> None:
        if backlog := self._backlog():
            self._last_busy = time.monotonic()
            self._target = min(
                max(self._target, math.ceil(backlog / _CHUNKS_PER_WORKER)), self._most
            )
        elif time.monotonic() - self._last_busy > self._head.config.idle_timeout:
            self._target = self._fewest
            for label, job in reversed(list(self._jobs.items())):
                if not connected.get(label) and self._n_workers - job.n_workers >= self._fewest:
                    self._listener.say(f"Releasing the idle job {job.id}.")
                    self._pool.remove(label)
                    del self._jobs[label]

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
                log = log_path(self._head.log_folder, self._head.name, job.id)
                self._report(f"{ending} before a worker joined. {last_words(log)}")

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._listener.warn(trouble)
        self._trouble = trouble
