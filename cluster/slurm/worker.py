"""What a job runs on each node: worker processes, each restarted by a Dask nanny if it dies."""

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
from distributed.comm.addressing import get_address_host_port
from distributed.utils import get_ip_interface

from intershot.cluster.network import LOOPBACK, security_from
from intershot.cluster.startup import (
    LEAST_THREADS,
    MULTI_NODE_SETTINGS,
    allow_many_files,
    work_folder,
)
from intershot.kernels import GPU_VARIABLE
from intershot.pipelines.core.errors import describe
from intershot.pipelines.system.worker import ONE_CORE

_CONNECT_S = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler")
    parser.add_argument("--workers", type=int, required=True, help="of the whole job or step")
    parser.add_argument("--threads", type=int, required=True, help="that compute, in each")
    parser.add_argument("--timeout", type=float, required=True)
    parser.add_argument("--key-file", type=Path)
    parser.add_argument("--interface")
    parser.add_argument("--local-directory")
    parser.add_argument("--numba-cache")
    parser.add_argument("--name", default="worker")
    options = parser.parse_args()

    if options.key_file and not options.key_file.exists():
        sys.exit(
            f"The node {socket.gethostname()} cannot see {options.key_file}: either the run has "
            "ended, or that folder is not on a shared file system (cluster.scratch)."
        )
    allow_many_files()
    if options.numba_cache:
        os.environ.setdefault("NUMBA_CACHE_DIR", options.numba_cache)
    host = _own_address(options.scheduler, options.interface)
    with work_folder(options.local_directory) as work:
        dask.config.set(
            MULTI_NODE_SETTINGS | {"temporary-directory": work, ONE_CORE: options.threads == 1}
        )
        asyncio.run(_serve(options, host))


def _own_address(scheduler: str, interface: str | None) -> str:
    """Also finds out at once what Dask would only retry in silence."""
    node = socket.gethostname()
    try:
        chosen = interface and get_ip_interface(interface)
        with socket.create_connection(get_address_host_port(scheduler), _CONNECT_S) as probe:
            return str(chosen or probe.getsockname()[0])
    except ValueError as error:
        sys.exit(f"On the node {node}, cluster.interface is wrong: {error}.")
    except OSError as error:
        sys.exit(
            f"The node {node} cannot reach the scheduler at {scheduler}: {error}. Set "
            "cluster.interface or cluster.host to a network that the nodes share."
        )


async def _serve(options: argparse.Namespace, host: str) -> None:
    # Under srun there is one of us on each node, and we take turns.
    rank = int(os.environ.get("SLURM_PROCID", 0))
    n_ranks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    settings: dict[str, Any] = {
        "nthreads": max(options.threads, LEAST_THREADS),
        "host": host,
        "security": options.key_file and security_from(options.key_file),
        "death_timeout": options.timeout,
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
        "memory_limit": 0,  # workers hold nothing to spill, so a limit could only pause them
        "silence_logs": logging.WARNING,
    }

    async def tend(index: int) -> None:
        name, own = f"{options.name}-{index}", {GPU_VARIABLE: str(index // n_ranks)}
        async with Nanny(options.scheduler, name=name, env=own, **settings) as nanny:
            await nanny.finished()

    indices = range(rank, options.workers, n_ranks)
    tending = asyncio.gather(*map(tend, indices), return_exceptions=True)
    # Slurm's way to end a job. Dying at once would leave the work folder on the node.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, tending.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        for failure in filter(None, await tending):
            sys.exit(f"A worker did not start: {describe(failure.__cause__ or failure)}.")


if __name__ == "__main__":
    main()
