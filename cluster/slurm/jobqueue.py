"""Start a dask-jobqueue SLURMCluster (`cluster.kind = "slurm"`).

The scheduler runs in this process. The workers run in jobs, which the autoscaler submits and
replaces, and the watchdog cancels at the end.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import dask
from distributed import Client
from distributed.deploy.spec import ProcessInterface

from intershot.cluster import ClusterRequest
from intershot.cluster.slurm import commands
from intershot.cluster.slurm.autoscaler import Autoscaler
from intershot.cluster.slurm.backlog import BacklogCounter
from intershot.cluster.slurm.commands import SlurmError, cancel_command, require
from intershot.cluster.slurm.head import HeadNode, await_first_worker
from intershot.cluster.slurm.script import JobShape, job_script
from intershot.cluster.slurm.watchdog import calling_repeatedly, watchdog
from intershot.cluster.startup import (
    MULTI_NODE_SETTINGS,
    deferring_interrupts,
    explaining_failed_start,
    owning_client,
)
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.streams.security import SECRET_VARIABLE
from intershot.pipelines.system.dask_internals import (
    add_worker,
    default_setting,
    without_jobqueue_signal_handler,
)

with without_jobqueue_signal_handler():
    from dask_jobqueue import SLURMCluster

# These replace the user's jobqueue.yaml, which is meant for their other clusters.
_JOBQUEUE_DEFAULTS = {"jobqueue.slurm": default_setting("jobqueue", "slurm")}
_TIMEOUT_S = 120
_TICK_S = 0.2


@contextmanager
def connect(config: ClusterConfig, request: ClusterRequest, listener: Listener) -> Iterator[Client]:
    require("sbatch", "squeue", "scancel")
    head = HeadNode(config, request)
    shape, n_workers = _size(config, request)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(MULTI_NODE_SETTINGS | _JOBQUEUE_DEFAULTS))
        stack.enter_context(head.create_folders())
        with deferring_interrupts():
            watchdog_pipe = stack.enter_context(
                watchdog(cancel_command(head.name), head.private_folder, listener)
            )
            with explaining_failed_start("The scheduler"):
                pool = JobPool(head, shape, watchdog_pipe)
            client = stack.enter_context(owning_client(pool.cluster))
        address = pool.cluster.scheduler_address
        head.write_scheduler_file(address)

        autoscaler = Autoscaler(
            pool,
            head,
            pool.backlog.count,
            listener,
            workers_per_job=shape.n_processes,
            min_workers=config.min_workers if config.adaptive else n_workers,
            max_workers=n_workers,
        )
        where = f"The workers' scheduler is {address}, and their logs go to {head.log_folder}."

        def explain() -> str:
            return f"{autoscaler.describe()} {where}"

        def has_failed() -> bool:
            if autoscaler.refusal:
                raise InputError(f"{autoscaler.refusal} The run's jobs are cancelled.")
            return autoscaler.has_given_up

        listener.say(_describe_size(shape, n_workers, config.adaptive))
        try:
            autoscaler.submit_missing_jobs()
        except SlurmError as error:
            raise InputError(f"Slurm refused the job: {error}. {where}") from error
        listener.say(explain())
        listener.say(f"Scheduler file: {head.scheduler_file}")
        update = partial(_update, autoscaler, listener)
        stack.enter_context(calling_repeatedly("intershot-autoscaler", _TICK_S, update))
        await_first_worker(client, config, has_failed, explain, listener)
        try:
            yield client
        finally:
            if not pool.connected():
                listener.warn(f"The cluster has no workers. {explain()}")


def example_script(config: ClusterConfig, request: ClusterRequest) -> str:
    """Return the first job's script for `--dry-run`, with a placeholder for the scheduler."""
    shape, n_workers = _size(config, request)
    head = HeadNode(config, request)
    address = f"{'tls' if config.tls else 'tcp'}://SCHEDULER:PORT"
    return _worker_script(head, shape.scaled_to(n_workers), address, "job0")


def _size(config: ClusterConfig, request: ClusterRequest) -> tuple[JobShape, int]:
    """Return what a full job books, and the most workers that the cluster may have."""
    shape = JobShape.of(config, default_processes=1)
    return shape, config.workers or min(shape.n_processes, request.n_chunks)


def _describe_size(shape: JobShape, n_workers: int, is_adaptive: bool) -> str:
    n_jobs = math.ceil(n_workers / shape.n_processes)
    jobs = "1 job with" if n_jobs == 1 else f"{n_jobs} jobs, each on a node with up to"
    return (
        f"Asking Slurm for {'up to ' if is_adaptive else ''}{jobs} "
        f"{shape.scaled_to(n_workers).describe()}."
    )


def _worker_script(head: HeadNode, shape: JobShape, address: str, label: str) -> str:
    command = [*head.worker_command(address, shape.n_processes, shape.n_threads), f"--name={label}"]
    return job_script(head.config, head.name, 1, shape, head.log_folder, command)


def _update(autoscaler: Autoscaler, listener: Listener) -> bool:
    """Update the autoscaler, and return False if it has failed for good."""
    try:
        autoscaler.update()
    except Exception as error:  # noqa: BLE001  (The jobs that are running can go on.)
        listener.warn(f"Jobs are no longer replaced: {describe(error)}.")
        return False
    return True


class JobPool:
    """A SLURMCluster as the autoscaler's `Pool`, whose jobs may differ in size."""

    def __init__(self, head: HeadNode, shape: JobShape, watchdog_pipe: int) -> None:
        self._head, self._shape = head, shape
        self.backlog = BacklogCounter()
        options = head.scheduler_options() | {"plugins": [self.backlog]}
        self.cluster = SLURMCluster(
            job_cls=_WorkerJob,
            name=head.name,
            cores=shape.n_cores,
            processes=shape.n_processes,
            memory="1GB",  # It is required, but used only in the script that ours replaces.
            job_name=head.name,
            security=options["security"],
            scheduler_options=options,
            # The run reports failed tasks and lost workers itself, once and by chunk.
            silence_logs=logging.CRITICAL,
            make_script=self._script_maker(shape.n_processes),
            watchdog_pipe=watchdog_pipe,
        )

    def add(self, label: str, n_workers: int) -> str:
        make_script = self._script_maker(n_workers)

        async def submit() -> str:
            try:
                job = await add_worker(self.cluster, label, make_script=make_script)
            except SlurmError:
                await self.cluster.scale_down([label])
                raise
            return str(job.job_id)

        return str(self.cluster.sync(submit, callback_timeout=_TIMEOUT_S))

    def remove(self, label: str) -> None:
        commands.cancel(self.cluster.workers[label].job_id)
        self.cluster.sync(self.cluster.scale_down, [label], callback_timeout=_TIMEOUT_S)

    def connected(self) -> dict[str, bool]:
        holds_actor: dict[str, bool] = {}
        # The scheduler's thread may change its workers meanwhile, and `dict.copy` is atomic.
        for worker in dict.copy(self.cluster.scheduler.workers).values():
            label = str(worker.name).rpartition("-")[0]  # A worker's name is LABEL-INDEX.
            holds_actor[label] = holds_actor.get(label, False) or bool(worker.actors)
        return holds_actor

    def _script_maker(self, n_workers: int) -> Callable[[str, str], str]:
        shape = self._shape.scaled_to(n_workers)
        return lambda address, label: _worker_script(self._head, shape, address, label)


class _WorkerJob(SLURMCluster.job_cls):
    """A job with our own script, since dask-jobqueue's pastes paths into the shell unquoted."""

    def __init__(
        self,
        scheduler: str,
        name: str,
        make_script: Callable[[str, str], str],
        watchdog_pipe: int,
        **options: Any,
    ) -> None:
        super().__init__(scheduler, name, **options)
        self._script, self._watchdog_pipe = make_script(scheduler, name), watchdog_pipe

    def job_script(self) -> str:
        return self._script

    async def start(self) -> None:
        # sbatch holds the watchdog's pipe open, so the watchdog waits for a submission under way.
        self.job_id = await asyncio.to_thread(
            commands.submit,
            self._script,
            self.job_name,
            withheld=[SECRET_VARIABLE],
            keep_open=[self._watchdog_pipe],
        )
        await ProcessInterface.start(self)

    async def close(self) -> None:
        """Mark the job as closed. `JobPool.remove` cancels it, or at the end the watchdog does."""
        await ProcessInterface.close(self)
