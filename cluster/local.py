"""Start a LocalCluster on loopback, with one worker process for each core or GPU."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
from distributed import Client, LocalCluster

from intershot.cluster import ClusterRequest
from intershot.cluster.gpus import GpuNanny, gpu_workers_and_threads
from intershot.cluster.network import LOOPBACK, dashboard_address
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
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.system.dask_internals import CPU_COUNT, MEMORY_LIMIT
from intershot.pipelines.system.worker import ONE_CORE

# The memory that each worker is assumed to need when their number is not set.
_WORKER_BYTES = 10**9
_LOG = logging.getLogger(__name__)


@contextmanager
def connect(config: ClusterConfig, request: ClusterRequest, listener: Listener) -> Iterator[Client]:
    if request.uses_gpus:
        n_workers, n_threads = gpu_workers_and_threads(config.workers)
    else:
        n_useful = min(CPU_COUNT, MEMORY_LIMIT // _WORKER_BYTES, request.n_chunks)
        n_workers, n_threads = config.workers or max(1, n_useful), MIN_THREADS
    dashboard = dashboard_address(config.dashboard_address, LOOPBACK)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_SETTINGS | {ONE_CORE: not request.uses_gpus}))
        stack.enter_context(spawning_workers())
        with deferring_interrupts(), warnings.catch_warnings():
            # Two runs that start together both find the dashboard's usual port free.
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")
            with explaining_failed_start("The local cluster"):
                cluster = LocalCluster(
                    worker_class=GpuNanny if request.uses_gpus else None,
                    n_workers=n_workers,
                    threads_per_worker=n_threads,
                    host=LOOPBACK,
                    dashboard_address=dashboard,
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
        _LOG.debug(
            "Started %d local workers of %d threads at %s",
            n_workers,
            n_threads,
            cluster.scheduler_address,
        )
        yield client
