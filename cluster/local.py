"""Start a LocalCluster on loopback, with one worker process for each core or GPU."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from distributed import Client, LocalCluster, Nanny

from intershot.cluster import ClusterRequest, fork_server
from intershot.cluster.network import LOOPBACK, dashboard_address, new_key, security_with
from intershot.cluster.startup import (
    DASK_SETTINGS,
    MIN_THREADS,
    QuickExit,
    deferring_interrupts,
    explaining_failed_start,
    owning_client,
    spawning_workers,
    temporary_work_folder,
)
from intershot.kernels import GPU_VARIABLE, BackendError
from intershot.kernels.backend import count_gpus
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.system.dask_internals import (
    CPU_COUNT,
    MEMORY_LIMIT,
    defer_dashboard,
    forking_workers,
)
from intershot.pipelines.system.worker import ONE_CORE

# The memory that each worker is assumed to need when their number is not set.
_WORKER_BYTES = 10**9
# A GPU computes a chunk in milliseconds, so its worker needs many threads to write the results.
_MAX_GPU_THREADS = 16
_LOG = logging.getLogger(__name__)


@contextmanager
def connect(config: ClusterConfig, request: ClusterRequest, listener: Listener) -> Iterator[Client]:
    if request.uses_gpus:
        n_workers, n_threads = _gpu_workers_and_threads(config.workers)
    else:
        n_useful = min(CPU_COUNT, MEMORY_LIMIT // _WORKER_BYTES, request.n_chunks)
        n_workers, n_threads = config.workers or max(1, n_useful), MIN_THREADS
    dashboard = dashboard_address(config.dashboard_address, LOOPBACK)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_SETTINGS | {ONE_CORE: not request.uses_gpus}))
        stack.enter_context(spawning_workers())
        if fork_server.is_started():
            stack.enter_context(forking_workers())
        with deferring_interrupts(), warnings.catch_warnings():
            # Two runs that start together both find the dashboard's usual port free.
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")
            with explaining_failed_start("The local cluster"):
                cluster = LocalCluster(
                    worker_class=_GpuNanny if request.uses_gpus else None,
                    n_workers=n_workers,
                    threads_per_worker=n_threads,
                    host=LOOPBACK,
                    # Loopback is open to every user of the machine, such as a login node's.
                    protocol="tls" if config.tls else "tcp",
                    security=security_with(new_key()) if config.tls else None,
                    dashboard_address=dashboard,
                    scheduler_kwargs={"dashboard": False},
                    local_directory=stack.enter_context(
                        temporary_work_folder(config.local_directory)
                    ),
                    # Workers hold nothing to spill, so Dask's limit could only pause them.
                    memory_limit=0,
                    # The run reports failed tasks and lost workers itself, once and by chunk.
                    silence_logs=logging.CRITICAL,
                    death_timeout=config.timeout,
                    plugins=[QuickExit()],
                )
            client = stack.enter_context(owning_client(cluster))
        assert cluster.scheduler is not None
        defer_dashboard(cluster.scheduler)
        address = cluster.scheduler_address
        _LOG.debug("Started %d local workers of %d threads at %s", n_workers, n_threads, address)
        yield client


def _gpu_workers_and_threads(n_workers: int | None) -> tuple[int, int]:
    """Return the number of workers, by default one for each GPU, and the threads of each."""
    try:
        n_gpus = count_gpus()
    except BackendError as error:
        raise InputError(str(error)) from error
    n_workers = n_workers or n_gpus
    return n_workers, min(_MAX_GPU_THREADS, max(MIN_THREADS, CPU_COUNT // n_workers))


class _GpuNanny(Nanny):
    """Assigns its worker a GPU by the worker's name, which in a LocalCluster is 0, 1 and so on."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["env"] = {GPU_VARIABLE: str(options["name"])}
        super().__init__(*arguments, **options)
