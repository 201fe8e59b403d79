"""A SLURMCluster: the scheduler runs here, and the workers in jobs that get replaced."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client

from intershot.cluster import Need
from intershot.cluster.dashboard.board import backlog_of
from intershot.cluster.dask_settings import MULTI_NODE_SETTINGS
from intershot.cluster.jobs.commands import SlurmError, cancel_command, require
from intershot.cluster.jobs.head import Head, new_job_name
from intershot.cluster.jobs.jobqueue import JOBQUEUE_DEFAULTS, JobPool, worker_script
from intershot.cluster.jobs.joining import await_first_worker
from intershot.cluster.jobs.keeper import Keeper
from intershot.cluster.jobs.shape import Shape
from intershot.cluster.jobs.ticking import ticking
from intershot.cluster.jobs.warden import warden
from intershot.cluster.spawning import interrupts_held
from intershot.cluster.starting import owning_client, starting
from intershot.pipelines.cluster_config import ClusterConfig
from intershot.pipelines.errors import InputError, describe
from intershot.pipelines.observer import Listener

_TICK_S = 0.2


def example_script(config: ClusterConfig, need: Need) -> str:
    """The first job's, but for the scheduler's address."""
    shape, n_workers = _size(config, need)
    address = f"{'tls' if config.tls else 'tcp'}://SCHEDULER:PORT"
    return worker_script(Head(config, need, new_job_name()), address, "job0", shape.part(n_workers))


@contextmanager
def connect(config: ClusterConfig, need: Need, listener: Listener) -> Iterator[Client]:
    require("sbatch", "squeue", "scancel")
    head, (shape, n_workers) = Head(config, need, new_job_name()), _size(config, need)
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
        keeper = Keeper(pool, head, sizes, lambda: backlog_of(scheduler), listener)
        where = f"The workers' scheduler is {address}, and their logs go to {head.log_folder}."
        try:
            keeper.submit_lacking()
        except SlurmError as error:
            raise InputError(f"Slurm refused the job: {error}. {where}") from error
        listener.say(f"{keeper.describe()} {where}")
        listener.say(f"Scheduler file: {head.scheduler_file}")
        stack.enter_context(ticking("intershot-keeper", _TICK_S, lambda: _tend(keeper, listener)))

        def explain() -> str:
            return f"{keeper.describe()} {where}"

        await_first_worker(client, config, lambda: keeper.has_given_up, explain, listener)
        try:
            yield client
        finally:
            if not pool.connected():
                listener.warn(f"The cluster has no workers. {explain()}")


def _size(config: ClusterConfig, need: Need) -> tuple[Shape, int]:
    shape = Shape.of(config, default_processes=1)
    return shape, config.workers or min(shape.n_processes, need.n_chunks)


def _tend(keeper: Keeper, listener: Listener) -> bool:
    try:
        keeper.tend()
    except Exception as error:  # noqa: BLE001  (the jobs that are running can go on)
        listener.warn(f"Jobs are no longer replaced: {describe(error)}.")
        return False
    return True
