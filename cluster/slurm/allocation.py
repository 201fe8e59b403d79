"""Inside a Slurm allocation: the scheduler runs here, and `srun` starts workers on every node."""

import logging
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
from distributed import Client, Scheduler, SpecCluster

from intershot.cluster import ClusterRequest
from intershot.cluster.slurm.commands import last_words, require
from intershot.cluster.slurm.head import Head, await_first_worker, new_job_name
from intershot.cluster.slurm.script import Shape, log_path
from intershot.cluster.slurm.watchdog import ticking, warden
from intershot.cluster.startup import MULTI_NODE_SETTINGS, interrupts_held, owning_client, starting
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.streams.security import SECRET_VARIABLE

_EXIT_S = 10
_TICK_S = 0.5


@contextmanager
def connect(config: ClusterConfig, request: ClusterRequest, listener: Listener) -> Iterator[Client]:
    n_nodes, n_workers, shape = _size(config, request)
    require("srun")
    head = Head(config, request, new_job_name())
    log = log_path(head.log_folder, head.name, os.environ["SLURM_JOB_ID"])
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(MULTI_NODE_SETTINGS))
        stack.enter_context(head.folders())
        steps = stack.enter_context(ExitStack())  # so that the workers end after their scheduler
        options = head.scheduler_options()
        with interrupts_held():
            stack.enter_context(warden(["true"], head.private_folder, listener))
            with starting("The scheduler"):
                cluster = SpecCluster(
                    scheduler={"cls": Scheduler, "options": options},
                    security=options["security"],
                    silence_logs=logging.CRITICAL,
                )
            client = stack.enter_context(owning_client(cluster))
        address, scheduler = cluster.scheduler_address, cluster.scheduler
        assert scheduler is not None
        head.publish(address)
        command = [
            *("srun", f"--nodes={n_nodes}", f"--ntasks={n_nodes}", "--ntasks-per-node=1"),
            f"--cpus-per-task={shape.n_cores}",
            *("--overlap", "--cpu-bind=none", "--export=ALL"),  # this process may be a step too
            *(
                "--no-kill",
                "--kill-on-bad-exit=0",
                "--wait=0",
            ),  # a node that fails ends only itself
            *head.worker_command(address, n_workers, shape.n_threads),
        ]
        step = steps.enter_context(_step(command, log))
        listener.say(f"Starting {n_workers} workers on {n_nodes} nodes. Their log is {log}")
        listener.say(f"Scheduler file: {head.scheduler_file}")

        def explain() -> str:
            state = "is running" if step.poll() is None else f"exited with {step.returncode}"
            return f"The workers' scheduler is {address}, and srun {state}. {last_words(log)}"

        await_first_worker(client, config, lambda: step.poll() is not None, explain, listener)
        stack.enter_context(ticking("intershot-srun", _TICK_S, lambda: _watch_step(step, client)))
        try:
            yield client
        finally:
            if len(scheduler.workers) < n_workers and log.stat().st_size:
                listener.warn(f"Not all {n_workers} workers are there. {explain()}")


def _size(config: ClusterConfig, request: ClusterRequest) -> tuple[int, int, Shape]:
    """The nodes to use, the workers in all, and what the fullest node runs."""
    if not {"SLURM_JOB_ID", "SLURM_JOB_CPUS_PER_NODE"} <= os.environ.keys():
        raise InputError(
            'cluster.kind = "allocation" works only under salloc or sbatch. From a login node, '
            "use --batch or cluster.kind=slurm."
        )
    # Such as 256(x3),128.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])
    n_nodes = sum(int(count or 1) for _, count in groups)
    n_cores = min(int(cores) for cores, _ in groups)
    if request.uses_gpus and not config.cores:  # the few workers share out the node
        config = config.model_copy(update={"cores": max(n_cores, config.processes or 1)})
    full = Shape.of(config, default_processes=n_cores)
    n_fitting = min(full.n_processes, n_cores // full.n_threads)
    n_workers = config.workers or max(1, min(n_nodes * n_fitting, request.n_chunks))
    if n_workers > n_nodes * n_fitting:
        raise InputError(
            f"This allocation has room for {n_nodes * n_fitting} workers with {full.n_threads} "
            f"cores each, not for {n_workers} (cluster.workers, processes and cores)."
        )
    n_nodes = min(n_nodes, n_workers)
    return n_nodes, n_workers, full.part(-(-n_workers // n_nodes))


def _watch_step(step: subprocess.Popen[bytes], client: Client) -> bool:
    """No worker will come once `srun` has ended, and the nodes are paid for while a run waits."""
    if step.poll() is None:
        return True
    client.close()
    return False


@contextmanager
def _step(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("ab") as output:
        step = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={name: value for name, value in os.environ.items() if name != SECRET_VARIABLE},
            start_new_session=True,
        )
    try:
        yield step
    finally:
        step.terminate()
        try:
            step.wait(_EXIT_S)
        except subprocess.TimeoutExpired:
            step.kill()
            step.wait(_EXIT_S)
