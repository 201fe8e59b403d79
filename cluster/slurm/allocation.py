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
from dataclasses import replace
from pathlib import Path

import dask
from distributed import Client, Scheduler, SpecCluster

from intershot.cluster import ClusterRequest
from intershot.cluster.slurm.commands import SlurmError, describe_log, fewest_gpus, require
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
# srun takes these for options. They describe the job's own tasks, of which a node may have one for
# each GPU, whereas the workers of a node are all in one task.
_TASK_LAYOUT = (
    "SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK",
    "SLURM_GPU_BIND", "SLURM_NTASKS_PER_GPU", "SLURM_CPUS_PER_GPU", "SLURM_TRES_BIND",
    "SLURM_TRES_PER_TASK",
)  # fmt: skip
_LOG = logging.getLogger(__name__)


@contextmanager
def connect(config: ClusterConfig, request: ClusterRequest, listener: Listener) -> Iterator[Client]:
    if not {"SLURM_JOB_ID", "SLURM_JOB_CPUS_PER_NODE"} <= os.environ.keys():
        raise InputError(
            'cluster.kind = "allocation" works only under salloc or sbatch. From a login node, '
            "use --batch or cluster.kind=slurm."
        )
    require("srun")
    n_gpus = _gpus_on_each_node(request, listener)
    n_nodes, n_workers, shape = _size(config, request, n_gpus)
    if request.uses_gpus and 0 < n_gpus < shape.n_processes:
        listener.warn(
            f"A node's {shape.n_processes} workers must share GPUs, since the allocation has only "
            f"{n_gpus} there. Lower cluster.processes, or book more GPUs."
        )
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
            *_srun_command(n_nodes, shape.n_cores, n_gpus),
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


def _gpus_on_each_node(request: ClusterRequest, listener: Listener) -> int:
    """Return how many GPUs every node of the allocation has, or 0 if Slurm manages none there."""
    if not (request.uses_gpus or "SLURM_GPUS" in os.environ):
        return 0
    try:
        return fewest_gpus(os.environ["SLURM_JOB_ID"])
    except SlurmError as error:
        # This is the second choice, since salloc does not set it and other nodes may have fewer.
        n_gpus = int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
        listener.warn(f"Slurm does not list the job's GPUs ({error}). This node has {n_gpus}.")
        return n_gpus


def _size(
    config: ClusterConfig, request: ClusterRequest, n_gpus: int = 0
) -> tuple[int, int, JobShape]:
    """Return the number of nodes to use, the number of workers, and the fullest node's share."""
    # The variable reads like 256(x3),128: three nodes with 256 cores, and one with 128.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])
    n_nodes = sum(int(count or 1) for _, count in groups)
    n_cores = min(int(cores) for cores, _ in groups)
    full = JobShape.of(config, default_processes=n_cores)
    if request.uses_gpus:  # Each GPU has a worker, and those few share all the cores.
        n_shared = config.cores or max(n_cores, config.processes or 1)
        n_processes = config.gpu_processes or min(n_gpus or n_shared, n_shared)
        full = replace(full, n_processes=n_processes, n_cores=n_shared)
        if n_gpus and not config.processes:
            full = full.scaled_to(n_gpus)
    n_fitting = min(full.n_processes, n_cores // full.n_threads)
    n_workers = config.workers or max(1, min(n_nodes * n_fitting, request.n_chunks))
    if n_workers > n_nodes * n_fitting:
        raise InputError(
            f"This allocation has room for {n_nodes * n_fitting} workers with {full.n_threads} "
            f"cores each, not for {n_workers} (cluster.workers, processes, cores and gpus)."
        )
    n_nodes = min(n_nodes, n_workers)
    return n_nodes, n_workers, full.scaled_to(-(-n_workers // n_nodes))


def _srun_command(n_nodes: int, n_cores: int, n_gpus: int) -> list[str]:
    """Return the `srun` command, without a program, that runs one task on each node."""
    return [
        "srun",
        f"--nodes={n_nodes}",
        f"--ntasks={n_nodes}",
        "--ntasks-per-node=1",
        f"--cpus-per-task={n_cores}",
        # A step would otherwise get only as many GPUs as the job gives to one task.
        *([f"--gpus-per-node={n_gpus}", "--gpu-bind=none"] if n_gpus else []),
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
    withheld = {SECRET_VARIABLE, *_TASK_LAYOUT}
    with log.open("ab") as output:
        step = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={name: value for name, value in os.environ.items() if name not in withheld},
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
