"""Run Slurm's commands, each with a timeout, and read the end of a job's log."""

import logging
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from intershot.pipelines.core.errors import InputError, IntershotError

_TIMEOUT_S = 60
# These variables describe an enclosing allocation, or filter the jobs that a command sees.
_DROPPED_PREFIXES = ("SLURM_", "SQUEUE_", "SCANCEL_", "SACCT_")
# These say how to reach Slurm at all.
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
# Most options of sbatch have a variable SBATCH_<OPTION>. These have another name.
_SBATCH_VARIABLE_OF_OPTION = {"time": "timelimit", "mem": "mem_per_node"}
_ENDED_STATES = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
    "PREEMPTED", "TIMEOUT",
}  # fmt: skip
_LOG_TAIL_BYTES = 2000
_LOG_TAIL_LINES = 2
_LOG = logging.getLogger(__name__)


class SlurmError(IntershotError):
    """A command of Slurm's failed. The message is Slurm's own, where it gave one."""


@dataclass(frozen=True)
class JobState:
    name: str
    """Slurm's name for the state, such as PENDING."""
    reason: str = ""
    partition: str = ""
    """The job's partition, or the several in which it may start, separated by commas."""
    time_limit: str = ""
    n_nodes: str = ""

    @property
    def has_ended(self) -> bool:
        return self.name in _ENDED_STATES

    def __str__(self) -> str:
        return self.name + (f" ({self.reason})" if self.reason not in ("", "None") else "")


def require(*programs: str) -> None:
    """Raise an InputError unless these programs of Slurm's are on the PATH."""
    if lacking := [name for name in programs if not shutil.which(name)]:
        raise InputError(
            f"Slurm's {lacking[0]} is not on the PATH. Run this on a Slurm cluster, or set "
            "cluster.kind=local."
        )


def environment() -> dict[str, str]:
    """Return this process's environment, without the variables that would mislead Slurm."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_VARIABLES or not name.startswith(_DROPPED_PREFIXES)
    }


def submit(
    script: str,
    job_name: str,
    *,
    withheld: Iterable[str] = (),
    added: Mapping[str, str] | None = None,
    keep_open: Iterable[int] = (),
) -> str:
    """Submit a script, and return the new job's id.

    The job gets this process's environment without the variables `withheld`, and with those
    `added`. sbatch inherits the file descriptors `keep_open`.
    """
    left_out = set(withheld)
    # sbatch would let an option's variable overrule the script.
    for option in re.findall(r"^#SBATCH --([\w-]+)", script, re.MULTILINE):
        suffix = _SBATCH_VARIABLE_OF_OPTION.get(option, option)
        left_out.add(f"SBATCH_{suffix.upper().replace('-', '_')}")
    kept = {name: value for name, value in environment().items() if name not in left_out}
    kept |= added or {}
    answer = _call(["sbatch", "--parsable", f"--job-name={job_name}"], script, kept, keep_open)
    # A site's wrapper may print more.
    if found := re.search(r"^(\d+)(;.*)?$", answer, re.MULTILINE):
        _LOG.debug("Submitted job %s, named %s", found[1], job_name)
        return found[1]
    raise SlurmError(f"sbatch gave no job id, but: {answer.strip()}")


def cancel(job_id: str) -> None:
    _call(["scancel", "--quiet", job_id])


def cancel_all(job_name: str) -> None:
    _call(cancel_command(job_name))


def cancel_command(job_name: str) -> list[str]:
    return ["scancel", "--quiet", f"--user={os.getuid()}", f"--name={job_name}"]


def queued_states(job_name: str) -> dict[str, JobState]:
    """Return the states of the jobs with this name, by id. Slurm forgets ended jobs in minutes."""
    options = ["-h", "--all", "--states=all", f"--name={job_name}", "--format=%i|%T|%r|%P|%l|%D"]
    lines = _call(["squeue", *options])
    rows = (line.split("|", 5) for line in lines.splitlines() if line.count("|") >= 2)
    return {job_id: JobState(*fields) for job_id, *fields in rows}


def partition_limits(partition: str) -> dict[str, str]:
    """Return a partition's settings by Slurm's names for them, such as MaxTime."""
    return dict(
        re.findall(r"(\w+)=(\S*)", _call(["scontrol", "-a", "show", "partition", partition]))
    )


def fewest_gpus(job_id: str) -> int:
    """Return the number of GPUs that a running job has on each of its nodes, at least."""
    details = _call(["scontrol", "--details", "show", "job", job_id])
    # Each group of like nodes has a line that ends like GRES=gpu:a100:4(IDX:0-3).
    groups = re.findall(r"^\s*Nodes=.* GRES=(\S*)", details, re.MULTILINE)
    counts = (re.findall(r"(?:^|,)gpu(?::[^:,(]+)?:(\d+)\(", gres) for gres in groups)
    return min((sum(map(int, of_each_type)) for of_each_type in counts), default=0)


def accounted_state(job_id: str, job_name: str) -> JobState | None:
    """Look a job's state up in the accounting database, which not every site has."""
    options = ["-n", "-P", "-X", f"--jobs={job_id}", f"--name={job_name}", "--format=State"]
    words = _call(["sacct", *options]).split()
    return JobState(words[0]) if words else None


def _call(
    command: list[str],
    text: str = "",
    variables: dict[str, str] | None = None,
    keep_open: Iterable[int] = (),
) -> str:
    """Run a command with `text` as its input, and return its output."""
    _LOG.debug("Running %s", shlex.join(command))
    try:
        result = subprocess.run(
            command,
            input=os.fsencode(text),
            capture_output=True,
            env=variables or environment(),
            pass_fds=tuple(keep_open),
            start_new_session=True,  # Ctrl-C would otherwise leave the job's fate unknown.
            timeout=_TIMEOUT_S,
        )
    except FileNotFoundError:
        raise SlurmError(f"{command[0]} is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer in {_TIMEOUT_S} s") from None
    if result.returncode:
        message = " ".join(result.stderr.decode(errors="replace").split())
        raise SlurmError(message or f"{command[0]} exited with status {result.returncode}")
    return result.stdout.decode(errors="replace")


def describe_log(log: Path) -> str:
    """Return a sentence that quotes the end of a job's log, or says why it cannot."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            lines = [line.strip() for line in file.read().decode(errors="replace").splitlines()]
    except FileNotFoundError:
        return (
            f"It left no log: if it started, its node cannot see {log.parent}. That folder and "
            "the store must be on a file system that the workers share."
        )
    except OSError as error:
        return f"Its log {log} cannot be read: {error.strerror}."
    tail = " / ".join(list(filter(None, lines))[-_LOG_TAIL_LINES:])
    return f'Its log {log} ends: "{tail}"' if tail else f"Its log {log} is empty."
