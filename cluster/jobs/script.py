"""A job's script. Of what users give, only `job_script_prologue` is code."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from intershot.cluster.jobs.shape import Shape
from intershot.pipelines.cluster_config import ClusterConfig

_WIDTH = 96


def job_script(
    config: ClusterConfig,
    name: str,
    n_nodes: int,
    shape: Shape,
    log_folder: Path,
    command: Sequence[str],
) -> str:
    """The log is `log_path(log_folder, name, job_id)`."""
    # Slurm has no way to write a control character or a backslash in a log's name.
    can_name_log = str(log_folder).isprintable() and "\\" not in str(log_folder)
    log = log_path(Path(str(log_folder).replace("%", "%%")), name, "%j")
    options = {
        "job-name": name,
        "output": log if can_name_log else os.devnull,
        "open-mode": "append",  # for a job that Slurm starts again
        "partition": config.queue,
        "account": config.account,
        "qos": config.qos,
        "constraint": config.constraint,
        "time": config.walltime,
        "nodes": n_nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": shape.n_cores,
        "mem": f"{shape.memory_mb}M" if shape.memory_mb else 0,
        "gpus-per-node": config.gpus or None,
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
    """One word for Bash, on one line: sbatch reads the script too, and does not know quotes."""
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
    parts = re.fullmatch(r"(--[\w-]+|-\w)(?:=| *)(.*)", directive)
    assert parts is not None
    option, value = parts.groups()
    if len(value) > 1 and value[0] == value[-1] in "'\"":  # as written for dask-jobqueue
        value = value[1:-1]
    separator = "=" if option.startswith("--") else " "
    return f"{option}{separator}{_quote_for_sbatch(value)}" if value else option


def _wrapped(words: Sequence[str]) -> str:
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) < _WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"    {word}")
    return " \\\n".join(lines)
