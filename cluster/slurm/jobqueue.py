"""A SLURMCluster: the scheduler runs here, and the workers in jobs that get replaced."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import dask
from distributed import Client
from distributed.deploy.spec import ProcessInterface

from intershot.cluster import ClusterRequest
from intershot.cluster.dashboard.history import backlog_of
from intershot.cluster.slurm import commands
from intershot.cluster.slurm.autoscaler import Autoscaler
from intershot.cluster.slurm.commands import SlurmError, cancel_command, require
from intershot.cluster.slurm.head import Head, await_first_worker, new_job_name
from intershot.cluster.slurm.script import Shape, job_script
from intershot.cluster.slurm.watchdog import ticking, warden
from intershot.cluster.startup import MULTI_NODE_SETTINGS, interrupts_held, owning_client, starting
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.streams.security import SECRET_VARIABLE

# Importing it would make Ctrl-C exit with 0, also in a notebook, and fail outside the main thread.
with mock.patch("signal.signal"):
    from dask_jobqueue import SLURMCluster
    from dask_jobqueue.slurm import SLURMJob

JOBQUEUE_DEFAULTS = {
    "jobqueue.slurm": dask.config.merge(*dask.config.defaults)["jobqueue"]["slurm"]
}
"""In place of the user's jobqueue.yaml, which is for their other clusters."""
_TIMEOUT_S = 120
_TICK_S = 0.2


def worker_script(head: Head, address: str, label: str, shape: Shape) -> str:
    """dask-jobqueue's own script pastes paths and options into the shell unquoted."""
    command = [*head.worker_command(address, shape.n_processes, shape.n_threads), f"--name={label}"]
    return job_script(head.config, head.name, 1, shape, head.log_folder, command)


class _Job(SLURMJob):
    def __init__(
        self, scheduler: str, name: str, write: Callable[[str, str], str], warden: int, **rest: Any
    ) -> None:
        super().__init__(scheduler, name, **rest)
        self._script, self._warden = write(scheduler, name), warden

    def job_script(self) -> str:
        return self._script

    async def start(self) -> None:
        # Holding the warden's descriptor makes it wait for a submission that is under way.
        self.job_id = await asyncio.to_thread(
            commands.submit,
            self._script,
            self.job_name,
            withheld=[SECRET_VARIABLE],
            keep_open=[self._warden],
        )
        await ProcessInterface.start(self)

    async def close(self) -> None:
        """Jobs are cancelled by `JobPool.remove`, and at the end all at once by the warden."""
        await ProcessInterface.close(self)


class JobPool:
    def __init__(self, head: Head, shape: Shape, warden: int) -> None:
        self._head, self._shape = head, shape
        options = head.scheduler_options()
        self.cluster = SLURMCluster(
            job_cls=_Job,
            name=head.name,
            cores=shape.n_cores,
            processes=shape.n_processes,
            memory="1GB",  # required, and used only in the script that ours replaces
            job_name=head.name,
            security=options["security"],
            scheduler_options=options,
            # The run reports failed tasks and lost workers itself, once and by chunk.
            silence_logs=logging.CRITICAL,
            write=self._writer(shape.n_processes),
            warden=warden,
        )

    def add(self, label: str, n_workers: int) -> str:
        usual = self.cluster.new_spec
        spec = usual | {"options": usual["options"] | {"write": self._writer(n_workers)}}

        async def add() -> str:
            self.cluster.worker_spec[label] = spec
            try:
                await self.cluster
            except commands.SlurmError:
                await self.cluster.scale_down([label])
                raise
            return str(self.cluster.workers[label].job_id)

        return str(self.cluster.sync(add, callback_timeout=_TIMEOUT_S))

    def remove(self, label: str) -> None:
        commands.cancel(self.cluster.workers[label].job_id)
        self.cluster.sync(self.cluster.scale_down, [label], callback_timeout=_TIMEOUT_S)

    def connected(self) -> dict[str, bool]:
        jobs: dict[str, bool] = {}
        for worker in dict.copy(self.cluster.scheduler.workers).values():
            label = str(worker.name).rpartition("-")[0]
            jobs[label] = jobs.get(label, False) or bool(worker.actors)
        return jobs

    def _writer(self, n_workers: int) -> Callable[[str, str], str]:
        shape = self._shape.part(n_workers)
        return lambda address, label: worker_script(self._head, address, label, shape)


def example_script(config: ClusterConfig, request: ClusterRequest) -> str:
    """The first job's, but for the scheduler's address."""
    shape, n_workers = _size(config, request)
    address = f"{'tls' if config.tls else 'tcp'}://SCHEDULER:PORT"
    return worker_script(
        Head(config, request, new_job_name()), address, "job0", shape.part(n_workers)
    )


@contextmanager
def connect(config: ClusterConfig, request: ClusterRequest, listener: Listener) -> Iterator[Client]:
    require("sbatch", "squeue", "scancel")
    head, (shape, n_workers) = Head(config, request, new_job_name()), _size(config, request)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(MULTI_NODE_SETTINGS | JOBQUEUE_DEFAULTS))
        stack.enter_context(head.folders())
        with interrupts_held():
            leash = stack.enter_context(
                warden(cancel_command(head.name), head.private_folder, listener)
            )
            with starting("The scheduler"):
                pool = JobPool(head, shape, leash)
            client = stack.enter_context(owning_client(pool.cluster))
        address, scheduler = pool.cluster.scheduler_address, pool.cluster.scheduler
        head.publish(address)

        sizes = shape.n_processes, config.min_workers if config.adaptive else n_workers, n_workers
        autoscaler = Autoscaler(pool, head, sizes, lambda: backlog_of(scheduler), listener)
        where = f"The workers' scheduler is {address}, and their logs go to {head.log_folder}."
        try:
            autoscaler.submit_lacking()
        except SlurmError as error:
            raise InputError(f"Slurm refused the job: {error}. {where}") from error
        listener.say(f"{autoscaler.describe()} {where}")
        listener.say(f"Scheduler file: {head.scheduler_file}")
        stack.enter_context(
            ticking("intershot-keeper", _TICK_S, lambda: _tend(autoscaler, listener))
        )

        def explain() -> str:
            return f"{autoscaler.describe()} {where}"

        await_first_worker(client, config, lambda: autoscaler.has_given_up, explain, listener)
        try:
            yield client
        finally:
            if not pool.connected():
                listener.warn(f"The cluster has no workers. {explain()}")


def _size(config: ClusterConfig, request: ClusterRequest) -> tuple[Shape, int]:
    shape = Shape.of(config, default_processes=1)
    return shape, config.workers or min(shape.n_processes, request.n_chunks)


def _tend(autoscaler: Autoscaler, listener: Listener) -> bool:
    try:
        autoscaler.tend()
    except Exception as error:  # noqa: BLE001  (the jobs that are running can go on)
        listener.warn(f"Jobs are no longer replaced: {describe(error)}.")
        return False
    return True
