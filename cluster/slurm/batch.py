"""Submit a whole command as one Slurm job (`--batch`), whose cluster is then an `allocation`."""

import json
import logging
import math
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from intershot.cluster import ClusterRequest
from intershot.cluster.slurm import commands
from intershot.cluster.slurm.head import HeadNode
from intershot.cluster.slurm.obstacles import find_obstacle
from intershot.cluster.slurm.record import JobRecord, read_record, remove_record, write_record
from intershot.cluster.slurm.script import JobShape, job_script, log_path
from intershot.pipelines.config.model import Config
from intershot.pipelines.config.printing import format_assignments
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.system.credentials import OPTIONS_VARIABLE, split_url
from intershot.pipelines.system.durable import check_writable, refusing_unwritable

# The memory that a job books for the scheduler and the client, besides the workers'.
_HEAD_MB = 1000
# Slurm usually looks at a new job within 3 s. Until then, the job has no reason for waiting.
_POLL_PAUSES_S = (0.0, 0.5, 1.0, 2.0)
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    """A job that is ready to be submitted."""

    name: str
    log_folder: Path
    script: str
    size: str
    """What the job books, in words."""
    variables: dict[str, str] = field(repr=False)
    """What the job gets in its environment, because the script must not show it."""


def plan_batch(config: Config, request: ClusterRequest, arguments: Sequence[str]) -> Batch:
    """Write the job's script. `arguments` are the subcommand and its flags.

    The script spells out every setting, so the configuration file may change while it is queued.
    """
    cluster = config.cluster
    if cluster.kind == "existing":
        raise InputError(
            '--batch starts a cluster of its own, so cluster.kind cannot be "existing".'
        )
    # A remote URL's password has moved into the storage options. No other input takes one.
    if ":" in (address := split_url(str(config.source.path))).login:
        raise InputError(f"{address.public} takes no password. Leave it out of the address.")
    if request.uses_gpus:
        config = config.changed("cluster", processes=cluster.gpu_processes)
        cluster = config.cluster
    full = JobShape.of(cluster, default_processes=cluster.workers or 1)
    n_workers = cluster.workers or full.n_processes
    n_nodes = math.ceil(n_workers / full.n_processes)
    shape = full.scaled_to(math.ceil(n_workers / n_nodes))
    if cluster.memory is None:
        shape = replace(shape, memory_mb=shape.memory_mb + _HEAD_MB)
    # The site's settings are all spelled out, and `host` was an address of the login node.
    inside = config.changed("cluster", kind="allocation", workers=n_workers, site=None, host=None)
    python = sys.executable if cluster.image else cluster.python or sys.executable
    settings = [f"--set={assignment}" for assignment in format_assignments(inside)]
    command = [python, "-P", "-m", "intershot", arguments[0], *settings, *arguments[1:]]
    head = HeadNode(cluster, request)
    directives = ["--no-kill"]  # The other nodes go on if one fails.
    if "--overwrite" in arguments:
        directives.append("--no-requeue")  # A requeued job would overwrite its own results.
    directives += cluster.job_extra_directives
    job_config = cluster.model_copy(update={"job_extra_directives": tuple(directives)})
    script = job_script(job_config, head.name, n_nodes, shape, head.log_folder, command)
    options = config.source.storage_options
    variables = {OPTIONS_VARIABLE: json.dumps(options, default=str)} if options else {}
    nodes = "1 node with" if n_nodes == 1 else f"{n_nodes} nodes, each with"
    return Batch(head.name, head.log_folder, script, f"{nodes} {shape.describe()}", variables)


def check_no_job(output: Path) -> None:
    """Raise an InputError if a job for this output is queued or running."""
    record = read_record(output)
    if record is not None and record.is_active():
        raise InputError(
            f"Job {record.id} is already queued or running for {output}. Wait for it, or end it "
            f"with `scancel {record.id}`."
        )


def submit_batch(batch: Batch, output: Path, listener: Listener) -> JobRecord:
    """Submit the job, and record it beside the output for `status` to find.

    A job that Slurm accepts but can never start is cancelled, and raises an InputError.
    """
    for folder in (batch.log_folder, output.parent):
        with refusing_unwritable(folder):
            folder.mkdir(parents=True, exist_ok=True)
            check_writable(folder)
    listener.say(f"Asking Slurm for {batch.size}.")
    try:
        job_id = commands.submit(batch.script, batch.name, added=batch.variables)
    except commands.SlurmError as error:
        _withdraw(batch)
        raise InputError(
            f"Slurm refused the job: {error}. --dry-run shows its script. Its log would have gone "
            f"to {batch.log_folder}."
        ) from error
    except KeyboardInterrupt:
        _withdraw(batch)
        raise
    record = JobRecord(job_id, batch.name, log_path(batch.log_folder, batch.name, job_id))
    write_record(output, record)
    try:
        _check_can_start(record, listener)
    except (InputError, KeyboardInterrupt):
        if _withdraw(batch):
            remove_record(output)
        raise
    return record


def _check_can_start(record: JobRecord, listener: Listener) -> None:
    """Raise an InputError if the new job can never start, and warn if it cannot for now."""
    for pause in _POLL_PAUSES_S:
        time.sleep(pause)
        try:
            state = commands.queued_states(record.name).get(record.id)
        except commands.SlurmError as error:
            listener.warn(f"Cannot tell whether job {record.id} can start: {error}.")
            return
        if state is None or (state.name, state.reason) != ("PENDING", "None"):
            break
    if state and (obstacle := find_obstacle(state)):
        text = obstacle.describe(record.id, state)
        if obstacle.is_permanent:
            raise InputError(f"{text} The job is cancelled.")
        listener.warn(text)


def _withdraw(batch: Batch) -> bool:
    """Cancel the job by its name, since Slurm may not have told its id, and say if that worked."""
    try:
        commands.cancel_all(batch.name)
    except commands.SlurmError as error:
        _LOG.warning("Look for a job named %s, which could not be cancelled: %s", batch.name, error)
        return False
    return True
