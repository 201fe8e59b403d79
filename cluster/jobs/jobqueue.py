"""dask-jobqueue's SLURMCluster, with our job script and with jobs of differing sizes."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any
from unittest import mock

import dask
from distributed.deploy.spec import ProcessInterface

from intershot.cluster.jobs import commands
from intershot.cluster.jobs.head import Head
from intershot.cluster.jobs.script import job_script
from intershot.cluster.jobs.shape import Shape
from intershot.pipelines.streaming.security import SECRET_VARIABLE

# Importing it would make Ctrl-C exit with 0, also in a notebook, and fail outside the main thread.
with mock.patch("signal.signal"):
    from dask_jobqueue import SLURMCluster
    from dask_jobqueue.slurm import SLURMJob

JOBQUEUE_DEFAULTS = {
    "jobqueue.slurm": dask.config.merge(*dask.config.defaults)["jobqueue"]["slurm"]
}
"""In place of the user's jobqueue.yaml, which is for their other clusters."""

_PATIENCE_S = 120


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

        return str(self.cluster.sync(add, callback_timeout=_PATIENCE_S))

    def remove(self, label: str) -> None:
        commands.cancel(self.cluster.workers[label].job_id)
        self.cluster.sync(self.cluster.scale_down, [label], callback_timeout=_PATIENCE_S)

    def connected(self) -> dict[str, bool]:
        jobs: dict[str, bool] = {}
        for worker in dict.copy(self.cluster.scheduler.workers).values():
            label = str(worker.name).rpartition("-")[0]
            jobs[label] = jobs.get(label, False) or bool(worker.actors)
        return jobs

    def _writer(self, n_workers: int) -> Callable[[str, str], str]:
        shape = self._shape.part(n_workers)
        return lambda address, label: worker_script(self._head, address, label, shape)
