"""Slurm's commands, each bounded in time. A failure carries Slurm's own message."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from intershot.pipelines.errors import InputError, IntershotError

_PATIENCE_S = 60
# The others describe the allocation that we are in, and would contradict a new job's.
_LASTING_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
    "PREEMPTED", "TIMEOUT",
}  # fmt: skip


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


def submit(script: str, *, withheld: Iterable[str] = (), keep_open: Iterable[int] = ()) -> str:
    """The new job's id. It gets our environment, without the variables `withheld`."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in withheld and (not name.startswith("SLURM_") or name in _LASTING_VARIABLES)
    }
    answer = _call(["sbatch", "--parsable"], script, environment, keep_open)
    # A site's wrapper may print more.
    if found := re.search(r"^(\d+)(;.*)?$", answer, re.MULTILINE):
        return found[1]
    raise SlurmError(f"sbatch gave no job id, but: {answer.strip()}")


def cancel(job_id: str) -> None:
    _call(["scancel", "--quiet", job_id])


def cancel_command(job_name: str) -> list[str]:
    return ["scancel", "--quiet", f"--user={os.getuid()}", f"--name={job_name}"]


def queued_states(job_name: str) -> dict[str, JobState]:
    """By job id. Slurm forgets a job a few minutes after its end."""
    lines = _call(["squeue", "-h", "--states=all", f"--name={job_name}", "--format=%i|%T|%r"])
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
    environment: dict[str, str] | None = None,
    keep_open: Iterable[int] = (),
) -> str:
    try:
        result = subprocess.run(
            command,
            input=os.fsencode(text),
            capture_output=True,
            env=environment,
            pass_fds=tuple(keep_open),
            start_new_session=True,  # or Ctrl-C would end it with the job's fate unknown
            timeout=_PATIENCE_S,
        )
    except FileNotFoundError:
        raise SlurmError(f"{command[0]} is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer in {_PATIENCE_S} s") from None
    if result.returncode:
        message = " ".join(result.stderr.decode(errors="replace").split())
        raise SlurmError(message or f"{command[0]} exited with status {result.returncode}")
    return result.stdout.decode(errors="replace")
