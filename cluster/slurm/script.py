"""Write the scripts of Slurm jobs: what a job books, and the command that it runs.

Everything that users give is quoted, except `job_script_prologue`, which is meant to be code.
"""

import math
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dask.utils import parse_bytes

from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import InputError

# A job books this much for each process and again for each core: twice what reference chunks need.
_ALLOWANCE_MB = 1000
_LINE_WIDTH = 96
_GPU_FLAGS = {"podman-hpc": "--gpu", "podman": "--device=nvidia.com/gpu=all"}


@dataclass(frozen=True)
class JobShape:
    """The worker processes of a job on one node, and what it books there."""

    n_processes: int
    n_cores: int
    memory_mb: int
    """The memory to book, or 0 for all that the node has."""
    n_gpus: int

    @classmethod
    def of(cls, config: ClusterConfig, default_processes: int) -> "JobShape":
        """Return the shape of a full job under these settings."""
        n_processes = config.processes or config.cores or default_processes
        n_cores = config.cores or n_processes
        memory_mb = _ALLOWANCE_MB * (n_processes + n_cores)
        if config.memory is not None:
            size = config.memory
            if size[-1] in "MGTmgt":  # To Slurm 64G means 64 GiB, and to Dask 64 GB.
                size += "iB"
            memory_mb = math.ceil(parse_bytes(size) / 2**20)
        return cls(n_processes, n_cores, memory_mb, config.gpus)

    @property
    def n_threads(self) -> int:
        """The number of cores for each process."""
        return self.n_cores // self.n_processes

    def scaled_to(self, n_processes: int) -> "JobShape":
        """Return a job of at most so many processes, with their share of what it books."""
        if n_processes >= self.n_processes:
            return self
        memory_mb = math.ceil(self.memory_mb * n_processes / self.n_processes)
        n_gpus = math.ceil(self.n_gpus * n_processes / self.n_processes)
        return JobShape(n_processes, n_processes * self.n_threads, memory_mb, n_gpus)

    def describe(self) -> str:
        """Return words such as "4 workers, 128 CPUs, 4 GPUs"."""
        counts = {"worker": self.n_processes, "CPU": self.n_cores, "GPU": self.n_gpus}
        return ", ".join(f"{n} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n)


def job_script(
    config: ClusterConfig,
    name: str,
    n_nodes: int,
    shape: JobShape,
    log_folder: Path,
    command: Sequence[str],
) -> str:
    """Return a script that runs `command`, and logs to `log_path(log_folder, name, job_id)`."""
    # Slurm has no way to write a control character or a backslash in a log's name.
    can_name_log = str(log_folder).isprintable() and "\\" not in str(log_folder)
    log = log_path(Path(str(log_folder).replace("%", "%%")), name, "%j")
    options = {
        "job-name": name,
        "output": log if can_name_log else os.devnull,
        "open-mode": "append",  # A requeued job keeps its earlier log.
        "partition": config.queue,
        "account": config.account,
        "qos": config.qos,
        "constraint": config.constraint,
        "time": config.walltime,
        "nodes": n_nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": shape.n_cores,
        "mem": f"{shape.memory_mb}M" if shape.memory_mb else 0,
        "gpus-per-node": shape.n_gpus or None,
    }
    directives = [
        f"--{key}={_quote_for_sbatch(str(value))}"
        for key, value in options.items()
        if value is not None
    ]
    directives += map(_extra_directive, config.job_extra_directives)
    lines = ["#!/bin/bash", *(f"#SBATCH {directive}" for directive in directives), ""]
    if not can_name_log:
        lines.append(f'exec >>{quote(str(log_folder / name))}-"$SLURM_JOB_ID".log 2>&1')
    lines += [*config.job_script_prologue, _wrapped(["exec", *map(quote, command)]), ""]
    return "\n".join(lines)


def log_path(folder: Path, job_name: str, job_id: str) -> Path:
    return folder / f"{job_name}-{job_id}.log"


def quote(text: str) -> str:
    """Quote a text as one word for Bash, on one line.

    sbatch reads the script too, and would take #SBATCH after a quoted line break for a directive.
    """
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        character
        if character.isprintable() and character not in "'\\"
        else "".join(f"\\x{byte:02x}" for byte in os.fsencode(character))
        for character in text
    )
    return f"$'{''.join(escaped)}'"


def _quote_for_sbatch(text: str) -> str:
    if re.fullmatch(r"[\w@%+=:,./-]+", text, re.ASCII):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _extra_directive(directive: str) -> str:
    """Quote the value of one of the user's `job_extra_directives`."""
    parts = re.fullmatch(r"(--[\w-]+|-\w)(?:=| *)(.*)", directive)
    assert parts is not None
    option, value = parts.groups()
    if len(value) > 1 and value[0] == value[-1] in "'\"":  # dask-jobqueue needs these quotes.
        value = value[1:-1]
    separator = "=" if option.startswith("--") else " "
    return f"{option}{separator}{_quote_for_sbatch(value)}" if value else option


def _wrapped(words: Sequence[str]) -> str:
    """Join quoted words into one command, continued over several lines."""
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) < _LINE_WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"    {word}")
    return " \\\n".join(lines)


def container_prefix(config: ClusterConfig, shared: Sequence[Path], uses_gpus: bool) -> list[str]:
    """Return the words that run a command in `cluster.image`, or none if there is no image.

    The folders `shared` have the same paths inside the container as outside.
    """
    if config.image is None:
        return []
    if config.container_runtime == "shifter":  # The site mounts its file systems itself.
        return ["shifter", f"--image={config.image}"]
    folders = sorted({folder for folder in shared if not set(folder.parents) & set(shared)})
    if unmountable := [folder for folder in folders if ":" in str(folder)]:
        raise InputError(f"{config.container_runtime} cannot mount {unmountable[0]}: it has a ':'.")
    words = [config.container_runtime, "run", "--rm", "--network=host", "--env=SLURM_*"]
    # Podman would drop the user's other groups, through which a project's folders are shared.
    words.append("--group-add=keep-groups")
    if uses_gpus or config.gpus:
        # Without the variable, a job with a part of a node could take another job's GPUs.
        words += [_GPU_FLAGS[config.container_runtime], "--env=CUDA_VISIBLE_DEVICES"]
    words += [f"--volume={folder}:{folder}" for folder in folders]
    return [*words, "--", config.image]
