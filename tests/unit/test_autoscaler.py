"""The autoscaler's rules, under faults that a real Slurm does not show on demand."""

import itertools

import pytest

from intershot._api.progress import LineDisplay
from intershot.cluster import ClusterRequest
from intershot.cluster.slurm import autoscaler, commands
from intershot.cluster.slurm.commands import JobState, SlurmError
from intershot.cluster.slurm.head import HeadNode
from intershot.pipelines.config.cluster import ClusterConfig


class FakePool:
    """Stands in for the cluster, for Slurm and for the clock. New jobs get the state `outcome`."""

    def __init__(self):
        self.jobs, self.ids = {}, map(str, itertools.count(1))
        self.outcome, self.backlog, self.n_refusals, self.now = "RUNNING", 0, 0, 0.0

    def add(self, label, n_workers):
        self.jobs[label] = [next(self.ids), self.outcome, n_workers]
        return self.jobs[label][0]

    def remove(self, label):
        if self.n_refusals:
            self.n_refusals -= 1
            raise SlurmError("Socket timed out")
        del self.jobs[label]

    def connected(self):
        return {label: False for label, (_, state, _) in self.jobs.items() if state == "RUNNING"}

    def states(self, _):
        return {job_id: JobState(*state.split()) for job_id, state, _ in self.jobs.values()}

    def monotonic(self):
        return self.now

    def working_after(self, seconds):
        """Let so many seconds pass, and return the sizes of the jobs that are then running."""
        for _ in range(seconds):
            self.now += 1
            self.autoscaler.update()
        return [n_workers for _, state, n_workers in self.jobs.values() if state == "RUNNING"]


@pytest.fixture
def pool(monkeypatch, tmp_path):
    """A cluster that may have from 1 to 10 workers, in jobs of 4."""
    pool = FakePool()
    monkeypatch.setattr(commands, "queued_states", pool.states)
    monkeypatch.setattr(autoscaler, "time", pool)
    head = HeadNode(ClusterConfig(idle_timeout=60), ClusterRequest(1, tmp_path), "test")
    pool.autoscaler = autoscaler.Autoscaler(
        pool,
        head,
        lambda: pool.backlog,
        LineDisplay(),
        workers_per_job=4,
        min_workers=1,
        max_workers=10,
    )
    return pool


def test_it_grows_to_exactly_the_maximum_and_shrinks_despite_a_failed_cancel(pool):
    assert pool.working_after(5) == [4]
    pool.backlog = 500
    assert pool.working_after(5) == [4, 4, 2]
    pool.backlog, pool.n_refusals = 0, 2
    assert pool.working_after(50) == [4, 4, 2]
    assert pool.working_after(60) == [4]


def test_it_gives_up_on_jobs_that_have_never_worked(pool):
    pool.outcome = "FAILED"
    assert pool.working_after(600) == []
    assert pool.autoscaler.has_given_up
    assert next(pool.ids) == "4"


def test_it_refuses_a_job_that_can_never_start(pool):
    pool.outcome = "PENDING InvalidQOS"
    pool.working_after(5)
    assert "Job 1 can never start (InvalidQOS)" in pool.autoscaler.refusal


def test_once_it_has_worked_such_a_job_gets_one_warning(pool, capsys):
    assert pool.working_after(5) == [4]
    pool.outcome, pool.jobs["job0"][1] = "PENDING ReservationDeleted", "TIMEOUT"
    assert pool.working_after(600) == []
    assert pool.autoscaler.refusal is None
    assert capsys.readouterr().err.count("Job 2 can never start") == 1


def test_it_goes_on_replacing_through_an_outage_without_flooding_slurm(pool):
    assert pool.working_after(5) == [4]
    pool.outcome = pool.jobs["job0"][1] = "NODE_FAIL"
    assert pool.working_after(600) == []
    assert 5 < int(next(pool.ids)) < 30
    pool.outcome = "RUNNING"
    assert pool.working_after(60) == [4]
