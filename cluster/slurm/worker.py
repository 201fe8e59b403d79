"""Run a job's workers on this node, each under a Dask nanny that restarts it if it dies."""

import argparse
import asyncio
import contextlib
import logging
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any

import dask
from distributed import Nanny

from intershot.cluster.network import LOOPBACK, security_from
from intershot.cluster.startup import (
    MIN_THREADS,
    MULTI_NODE_SETTINGS,
    raise_open_file_limit,
    temporary_work_folder,
)
from intershot.kernels import GPU_VARIABLE
from intershot.pipelines.core.errors import describe
from intershot.pipelines.system.dask_internals import host_and_port, interface_address
from intershot.pipelines.system.worker import ONE_CORE

_CONNECT_S = 20


def main() -> None:
    options = _parse_arguments()
    if options.key_file and not options.key_file.exists():
        sys.exit(
            f"The node {socket.gethostname()} cannot see {options.key_file}: either the run has "
            "ended, or that folder is not on a shared file system (cluster.scratch)."
        )
    raise_open_file_limit()
    if options.numba_cache:
        os.environ.setdefault("NUMBA_CACHE_DIR", options.numba_cache)
    host = _own_address(options.scheduler, options.interface)
    with temporary_work_folder(options.local_directory) as work:
        dask.config.set(
            MULTI_NODE_SETTINGS | {"temporary-directory": work, ONE_CORE: options.threads == 1}
        )
        asyncio.run(_serve(options, host))


def _parse_arguments() -> argparse.Namespace:
    """Parse the flags, which must stay as they are for the job scripts of earlier releases."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("scheduler", help="The scheduler's address.")
    add("--workers", type=int, required=True, help="The number of workers on all nodes together.")
    add("--threads", type=int, required=True, help="The number of cores for each worker.")
    add("--timeout", type=float, required=True, help="Seconds to wait for the scheduler.")
    add("--key-file", type=Path, help="The cluster's TLS key and certificate.")
    add("--interface", help="The network interface on which the workers listen.")
    add("--local-directory", help="The folder in which Dask's work folder is made.")
    add("--numba-cache", help="The folder for compiled kernels, unless NUMBA_CACHE_DIR is set.")
    add("--name", default="worker", help="The start of the workers' names.")
    return parser.parse_args()


def _own_address(scheduler: str, interface: str | None) -> str:
    """Return the address for this node's workers: the interface's, or that towards the scheduler.

    Exit with the reason if the scheduler cannot be reached, where Dask would retry in silence.
    """
    node = socket.gethostname()
    try:
        chosen = interface and interface_address(interface)
        with socket.create_connection(host_and_port(scheduler), _CONNECT_S) as probe:
            return str(chosen or probe.getsockname()[0])
    except ValueError as error:
        sys.exit(f"On the node {node}, cluster.interface is wrong: {error}.")
    except OSError as error:
        sys.exit(
            f"The node {node} cannot reach the scheduler at {scheduler}: {error}. Set "
            "cluster.interface or cluster.host to a network that the nodes share."
        )


async def _serve(options: argparse.Namespace, host: str) -> None:
    """Run this node's share of the workers until they end, or Slurm ends the job."""
    # srun starts this program once on each node, and the workers are dealt out among the ranks.
    rank = int(os.environ.get("SLURM_PROCID", 0))
    n_ranks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    settings: dict[str, Any] = {
        "nthreads": max(options.threads, MIN_THREADS),
        "host": host,
        "security": options.key_file and security_from(options.key_file),
        "death_timeout": options.timeout,
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
        "memory_limit": 0,  # Workers hold nothing to spill, so a limit could only pause them.
        "silence_logs": logging.WARNING,
    }

    async def run_worker(index: int) -> None:
        name = f"{options.name}-{index}"
        environment = {GPU_VARIABLE: str(index // n_ranks)}
        async with Nanny(options.scheduler, name=name, env=environment, **settings) as nanny:
            await nanny.finished()

    indices = range(rank, options.workers, n_ranks)
    workers = asyncio.gather(*map(run_worker, indices), return_exceptions=True)
    # Slurm ends a job with SIGTERM. Dying at once would leave the work folder on the node.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, workers.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        for failure in filter(None, await workers):
            sys.exit(f"A worker did not start: {describe(failure.__cause__ or failure)}.")
