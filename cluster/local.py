"""A LocalCluster on loopback, with one worker process for each core or GPU."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from intershot.cluster import ClusterRequest
from intershot.cluster.gpus import GpuNanny, local_shape
from intershot.cluster.network import LOOPBACK, dashboard_address
from intershot.cluster.startup import (
    DASK_SETTINGS,
    LEAST_THREADS,
    QuickExit,
    interrupts_held,
    owning_client,
    spawning_workers,
    starting,
    work_folder,
)
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.system.worker import ONE_CORE

_WORKER_BYTES = 10**9


@contextmanager
def connect(config: ClusterConfig, request: ClusterRequest, listener: Listener) -> Iterator[Client]:
    n_fitting = min(CPU_COUNT, MEMORY_LIMIT // _WORKER_BYTES, request.n_chunks)
    n_workers, n_threads = config.workers or max(1, n_fitting), LEAST_THREADS
    if request.uses_gpus:
        n_workers, n_threads = local_shape(config.workers)
    dashboard = dashboard_address(config.dashboard_address, LOOPBACK)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_SETTINGS | {ONE_CORE: not request.uses_gpus}))
        stack.enter_context(spawning_workers())
        with interrupts_held(), warnings.catch_warnings():
            # Two runs that start together both find the dashboard's usual port free.
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")
            with starting("The local cluster"):
                cluster = LocalCluster(
                    worker_class=GpuNanny if request.uses_gpus else None,
                    n_workers=n_workers,
                    threads_per_worker=n_threads,
                    host=LOOPBACK,
                    dashboard_address=dashboard,
                    local_directory=stack.enter_context(work_folder(config.local_directory)),
                    # Workers hold nothing to spill, so Dask's limit could only pause them.
                    memory_limit=0,
                    # The run reports failed tasks and lost workers itself, once and by chunk.
                    silence_logs=logging.CRITICAL,
                    death_timeout=config.timeout,
                    plugins=[QuickExit()],
                )
            client = stack.enter_context(owning_client(cluster))
        yield client
