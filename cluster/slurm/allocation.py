"""Start a cluster inside a Slurm allocation (`cluster.kind = "allocation"`).

The scheduler runs in this process, and one `srun` starts the workers on every node.
"""

import logging
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
from distributed import Client, Scheduler, SpecCluster

from intershot.cluster import ClusterRequest
from intershot.cluster.slurm.commands import describe_log, require
from intershot.cluster.slurm.head import HeadNode, await_first_worker
from intershot.cluster.slurm.script import JobShape, log_path
from intershot.cluster.slurm.watchdog import calling_repeatedly, watchdog
from intershot.cluster.startup import (
    MULTI_NODE_SETTINGS,
    deferring_interrupts,
    explaining_failed_start,
    owning_client,
)
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.streams.security import SECRET_VARIABLE

_EXIT_S = 10
_TICK_S = 0.5
_LOG = logging.getLogger(__name__)


@contextmanager
def connect(config: ClusterConfig, request: ClusterRequest, listener: Listener) -> Iterator[Client]:
    n_nodes, n_workers, shape = _size(config, request)
    require("srun")
    head = HeadNode(config, request)
    log = log_path(head.log_folder, head.name, os.environ["SLURM_JOB_ID"])
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(MULTI_NODE_SETTINGS))
        stack.enter_context(head.create_folders())
        # This is entered before the scheduler, so that the workers end after it.
        steps = stack.enter_context(ExitStack())
        options = head.scheduler_options()
        with deferring_interrupts():
            # There is no job to cancel, but the key must be removed however this process ends.
            stack.enter_context(watchdog(["true"], head.private_folder, listener))
            with explaining_failed_start("The scheduler"):
                cluster = SpecCluster(
                    scheduler={"cls": Scheduler, "options": options},
                    security=options["security"],
                    silence_logs=logging.CRITICAL,
                )
            client = stack.enter_context(owning_client(cluster))
        address, scheduler = cluster.scheduler_address, cluster.scheduler
        assert scheduler is not None
        head.write_scheduler_file(address)
        command = [
            *_srun_command(n_nodes, shape),
            *head.worker_command(address, n_workers, shape.n_threads),
        ]
        step = steps.enter_context(_running_step(command, log))
        listener.say(f"Starting {n_workers} workers on {n_nodes} nodes. Their log is {log}")
        listener.say(f"Scheduler file: {head.scheduler_file}")

        def explain() -> str:
            state = "is running" if step.poll() is None else f"exited with {step.returncode}"
            return f"The workers' scheduler is {address}, and srun {state}. {describe_log(log)}"

        await_first_worker(client, config, lambda: step.poll() is not None, explain, listener)
        stack.enter_context(
            calling_repeatedly("intershot-srun", _TICK_S, lambda: _check_step(step, client))
        )
        try:
            yield client
        finally:
            if len(scheduler.workers) < n_workers and log.stat().st_size:
                listener.warn(f"Not all {n_workers} workers are there. {explain()}")


def _size(config: ClusterConfig, request: ClusterRequest) -> tuple[int, int, JobShape]:
    """Return the number of nodes to use, the number of workers, and the fullest node's share."""
    if not {"SLURM_JOB_ID", "SLURM_JOB_CPUS_PER_NODE"} <= os.environ.keys():
        raise InputError(
            'cluster.kind = "allocation" works only under salloc or sbatch. From a login node, '
            "use --batch or cluster.kind=slurm."
        )
    # The variable reads like 256(x3),128: three nodes with 256 cores, and one with 128.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])
    n_nodes = sum(int(count or 1) for _, count in groups)
    n_cores = min(int(cores) for cores, _ in groups)
    if request.uses_gpus and not config.cores:  # The few GPU workers share all the cores.
        config = config.model_copy(update={"cores": max(n_cores, config.processes or 1)})
    full = JobShape.of(config, default_processes=n_cores)
    n_fitting = min(full.n_processes, n_cores // full.n_threads)
    n_workers = config.workers or max(1, min(n_nodes * n_fitting, request.n_chunks))
    if n_workers > n_nodes * n_fitting:
        raise InputError(
            f"This allocation has room for {n_nodes * n_fitting} workers with {full.n_threads} "
            f"cores each, not for {n_workers} (cluster.workers, processes and cores)."
        )
    n_nodes = min(n_nodes, n_workers)
    return n_nodes, n_workers, full.scaled_to(-(-n_workers // n_nodes))


def _srun_command(n_nodes: int, shape: JobShape) -> list[str]:
    """Return the `srun` command, without a program, that runs one task on each node."""
    return [
        "srun",
        f"--nodes={n_nodes}",
        f"--ntasks={n_nodes}",
        "--ntasks-per-node=1",
        f"--cpus-per-task={shape.n_cores}",
        # This process may itself be a job step, whose limits the workers must not inherit.
        "--overlap",
        "--cpu-bind=none",
        "--export=ALL",
        # A node that fails must not end the others.
        "--no-kill",
        "--kill-on-bad-exit=0",
        "--wait=0",
    ]


def _check_step(step: subprocess.Popen[bytes], client: Client) -> bool:
    """Return whether `srun` still runs, and stop the run by closing its client if it does not.

    No worker can join after that, and the nodes would be paid for while the run waited.
    """
    if step.poll() is None:
        return True
    client.close()
    return False


@contextmanager
def _running_step(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run `srun` for the length of the block, without the stream's secret in its environment."""
    with log.open("ab") as output:
        step = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={name: value for name, value in os.environ.items() if name != SECRET_VARIABLE},
            start_new_session=True,
        )
    _LOG.debug("Started process %d: %s", step.pid, shlex.join(command))
    try:
        yield step
    finally:
        step.terminate()
        try:
            step.wait(_EXIT_S)
        except subprocess.TimeoutExpired:
            step.kill()
            step.wait(_EXIT_S)
