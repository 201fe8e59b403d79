"""A LocalCluster on loopback, with one worker process for each core."""

import errno
import logging
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from intershot.cluster.spawning import interrupts_held, spawning_workers
from intershot.pipelines.config import ClusterConfig
from intershot.pipelines.errors import InputError, RunStoppedError, describe

_LOOPBACK = "127.0.0.1"
_USUAL_DASHBOARD_PORT = 8787
_WORKER_BYTES = 10**9
# While one task waits for the disk, the other computes.
_THREADS_PER_WORKER = 2
_DASK_SETTINGS = {
    # A frozen worker is replaced after once to twice this long.
    "distributed.scheduler.worker-ttl": "30s",
    # A call to a dead worker's port would otherwise be retried for 30 s.
    "distributed.comm.timeouts.connect": "10s",
    # Dask's default hands freed memory back at once, and every chunk would fault it in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


@contextmanager
def connect(config: ClusterConfig, n_chunks: int) -> Iterator[Client]:
    n_workers = config.workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // _WORKER_BYTES, n_chunks))
    dashboard_address = _dashboard_address(config.dashboard_address)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_DASK_SETTINGS))
        stack.enter_context(spawning_workers())
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="intershot-", ignore_cleanup_errors=True)
        )
        with interrupts_held():
            try:
                cluster = LocalCluster(
                    n_workers=n_workers,
                    threads_per_worker=_THREADS_PER_WORKER,
                    host=_LOOPBACK,
                    dashboard_address=dashboard_address,
                    local_directory=scratch,
                    # Workers hold nothing to spill, so Dask's limit could only pause them.
                    memory_limit=0,
                    # The run reports failed tasks and lost workers itself, once and by chunk.
                    silence_logs=logging.CRITICAL,
                    death_timeout=config.timeout,
                )
            except (OSError, RuntimeError) as error:
                raise RunStoppedError(
                    f"The local cluster did not start: {describe(error)}."
                ) from error
            stack.enter_context(cluster)
            client = stack.enter_context(Client(cluster, set_as_default=False))
        yield client


def _dashboard_address(chosen: str | None) -> str:
    """The usual port if it is free. A port that the user chose must be."""
    host, _, port = (chosen or f"{_LOOPBACK}:{_USUAL_DASHBOARD_PORT}").rpartition(":")
    try:
        socket.create_server((host, int(port))).close()
    except OSError as error:
        if chosen is None and error.errno == errno.EADDRINUSE:
            return f"{_LOOPBACK}:0"
        raise InputError(
            f"Cannot listen on cluster.dashboard_address {host}:{port}: {error}."
        ) from None
    return f"{host}:{port}"
