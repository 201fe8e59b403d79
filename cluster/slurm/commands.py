"""Slurm's commands, each bounded in time. A failure carries Slurm's own message."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from intershot.pipelines.core.errors import InputError, IntershotError

_TIMEOUT_S = 60
_PASSING_VARIABLES = ("SLURM_", "SQUEUE_", "SCANCEL_", "SACCT_")
_LASTING_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_VARIABLES = {"time": "timelimit", "mem": "mem_per_node"}
_ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
    "PREEMPTED", "TIMEOUT",
}  # fmt: skip
_TAIL_BYTES = 2000
_N_LINES = 2


class SlurmError(IntershotError):
    pass


@dataclass(frozen=True)
class JobState:
    name: str
    """Such as PENDING."""
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        return self.name in _ENDED

    def __str__(self) -> str:
        return self.name + (f" ({self.reason})" if self.reason not in ("", "None") else "")


def require(*programs: str) -> None:
    if lacking := [name for name in programs if not shutil.which(name)]:
        raise InputError(
            f"Slurm's {lacking[0]} is not on the PATH. Run this on a Slurm cluster, or set "
            "cluster.kind=local."
        )


def environment() -> dict[str, str]:
    """Without what describes an allocation that we are in, or would filter a command's jobs."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _LASTING_VARIABLES or not name.startswith(_PASSING_VARIABLES)
    }


def submit(
    script: str, job_name: str, *, withheld: Iterable[str] = (), keep_open: Iterable[int] = ()
) -> str:
    """The new job's id. It gets our environment, without the variables `withheld`."""
    # sbatch lets these variables overrule a script.
    options = re.findall(r"^#SBATCH --([\w-]+)", script, re.MULTILINE)
    overruling = [_VARIABLES.get(option, option).upper().replace("-", "_") for option in options]
    left_out = {*withheld, *(f"SBATCH_{name}" for name in overruling)}
    kept = {name: value for name, value in environment().items() if name not in left_out}
    answer = _call(["sbatch", "--parsable", f"--job-name={job_name}"], script, kept, keep_open)
    # A site's wrapper may print more.
    if found := re.search(r"^(\d+)(;.*)?$", answer, re.MULTILINE):
        return found[1]
    raise SlurmError(f"sbatch gave no job id, but: {answer.strip()}")


def cancel(job_id: str) -> None:
    _call(["scancel", "--quiet", job_id])


def cancel_all(job_name: str) -> None:
    _call(cancel_command(job_name))


def cancel_command(job_name: str) -> list[str]:
    return ["scancel", "--quiet", f"--user={os.getuid()}", f"--name={job_name}"]


def queued_states(job_name: str) -> dict[str, JobState]:
    """By job id. Slurm forgets a job a few minutes after its end."""
    options = ["-h", "--all", "--states=all", f"--name={job_name}", "--format=%i|%T|%r"]
    lines = _call(["squeue", *options])
    rows = (line.split("|", 2) for line in lines.splitlines() if line.count("|") >= 2)
    return {job_id: JobState(state, reason) for job_id, state, reason in rows}


def accounted_state(job_id: str, job_name: str) -> JobState | None:
    """From the site's accounting database, which not every site has."""
    options = ["-n", "-P", "-X", f"--jobs={job_id}", f"--name={job_name}", "--format=State"]
    words = _call(["sacct", *options]).split()
    return JobState(words[0]) if words else None


def _call(
    command: list[str],
    text: str = "",
    variables: dict[str, str] | None = None,
    keep_open: Iterable[int] = (),
) -> str:
    try:
        result = subprocess.run(
            command,
            input=os.fsencode(text),
            capture_output=True,
            env=variables or environment(),
            pass_fds=tuple(keep_open),
            start_new_session=True,  # or Ctrl-C would end it with the job's fate unknown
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


def last_words(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = [line.strip() for line in file.read().decode(errors="replace").splitlines()]
    except FileNotFoundError:
        return (
            f"It left no log: if it started, its node cannot see {log.parent}. That folder and "
            "the store must be on a file system that the workers share."
        )
    except OSError as error:
        return f"Its log {log} cannot be read: {error.strerror}."
    tail = " / ".join(list(filter(None, lines))[-_N_LINES:])
    return f'Its log {log} ends: "{tail}"' if tail else f"Its log {log} is empty."
