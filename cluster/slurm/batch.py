"""Submit a whole command as one Slurm job (`--batch`), whose cluster is then an `allocation`."""

import json
import logging
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from intershot.cluster import ClusterRequest
from intershot.cluster.slurm import commands
from intershot.cluster.slurm.head import HeadNode
from intershot.cluster.slurm.record import JobRecord, read_record, write_record
from intershot.cluster.slurm.script import JobShape, job_script, log_path
from intershot.pipelines.config.model import Config
from intershot.pipelines.config.printing import format_assignments
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.credentials import OPTIONS_VARIABLE, split_url
from intershot.pipelines.system.durable import check_writable, refusing_unwritable

# The memory that a job books for the scheduler and the client, besides the workers'.
_HEAD_MB = 1000
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    """A job that is ready to be submitted."""

    name: str
    log_folder: Path
    script: str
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
    return Batch(head.name, head.log_folder, script, variables)


def check_no_job(output: Path) -> None:
    """Raise an InputError if a job for this output is queued or running."""
    record = read_record(output)
    if record is not None and record.is_active():
        raise InputError(
            f"Job {record.id} is already queued or running for {output}. Wait for it, or end it "
            f"with `scancel {record.id}`."
        )


def submit_batch(batch: Batch, output: Path) -> JobRecord:
    """Submit the job, and record it beside the output for `status` to find."""
    for folder in (batch.log_folder, output.parent):
        with refusing_unwritable(folder):
            folder.mkdir(parents=True, exist_ok=True)
            check_writable(folder)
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
    return record


def _withdraw(batch: Batch) -> None:
    """Cancel the job by its name, since Slurm may have taken it without answering."""
    try:
        commands.cancel_all(batch.name)
    except commands.SlurmError as error:
        _LOG.warning("Look for a job named %s, which could not be cancelled: %s", batch.name, error)
