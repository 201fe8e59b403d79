"""The `[cluster]` settings. Those for Slurm have the names that dask-jobqueue gives them."""

import datetime
import re
import string
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from intershot.pipelines.config.types import (
    ANY_CASE,
    Count,
    Integer,
    PathText,
    Seconds,
    Section,
    Text,
)

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


def _require_one_line(text: str) -> str:
    if _CONTROL_CHARACTER.search(text):
        raise ValueError("it should be one line, without control characters")
    return text


def _as_lines(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_duration(value: Any) -> Any:
    """Turn a bare 00:30:00, which TOML reads as a time of day, back into text."""
    return value.strftime("%H:%M:%S") if isinstance(value, datetime.time) else value


# A line break in such a value would start a new command in a job script.
Line = Annotated[Text, Field(min_length=1), AfterValidator(_require_one_line)]


class ClusterConfig(Section):
    kind: Annotated[Literal["local", "slurm", "allocation", "existing"], ANY_CASE] = Field(
        "local",
        description="The workers run on this machine (local), in Slurm jobs of their own (slurm), "
        "in the Slurm allocation that you are in (allocation) or on a running Dask cluster "
        "(existing).",
    )
    site: PathText | None = Field(
        None,
        description="Start from a preset, which your own settings override: perlmutter-cpu, "
        "perlmutter-gpu or a .toml file.",
        examples=["perlmutter-cpu"],
    )
    workers: Count | None = Field(
        None,
        description="Use this many worker processes in all. The default is one for each core or "
        "GPU, or under Slurm as many as one job has.",
        examples=[8],
    )
    dashboard_address: str | None = Field(
        None,
        description="The dashboard listens at this HOST:PORT. Without HOST, it listens on the "
        "scheduler's own address.",
        examples=["127.0.0.1:8787"],
    )
    dashboard_link: Line | None = Field(
        None,
        description="The dashboard's link is printed from this template, which may have {host}, "
        "{port} and environment {VARIABLES}.",
        examples=["http://{host}:{port}/status"],
    )
    retries: Integer = Field(
        2, ge=0, description="A chunk whose analysis fails is tried again this many times."
    )
    timeout: Seconds = Field(
        600.0,
        description="A run stops after this many seconds without any progress. Waiting for a "
        "stream's sender does not count.",
    )
    queue_timeout: Seconds | None = Field(
        None,
        description="A run stops after this many seconds without any worker, as in Slurm's queue. "
        "The default is cluster.timeout.",
        examples=[3600],
    )

    # These find an existing cluster.
    address: Line | None = Field(
        None,
        description="The scheduler of an existing cluster is at this address.",
        examples=["tcp://127.0.0.1:8786"],
    )
    scheduler_file: PathText | None = Field(
        None,
        description="Find an existing cluster by Dask's scheduler file, in place of its address.",
        examples=["scheduler.json"],
    )

    # These say what is booked from Slurm.
    queue: Line | None = Field(
        None, description="Submit the jobs to this partition (--partition).", examples=["debug"]
    )
    account: Line | None = Field(
        None, description="Charge the jobs to this account (--account).", examples=["m1234"]
    )
    qos: Line | None = Field(
        None, description="Ask for this quality of service (--qos).", examples=["debug"]
    )
    constraint: Line | None = Field(
        None, description="Ask for nodes with these features (--constraint).", examples=["cpu"]
    )
    walltime: Annotated[Line, BeforeValidator(_as_duration)] = Field(
        "00:30:00",
        description="A job may run for this long (--time): minutes, HH:MM:SS or DAYS-HH:MM:SS.",
    )
    processes: Count | None = Field(
        None,
        description="Start this many workers in one job, or on one node of a batch job. The "
        "default is cluster.gpus for the CUDA back end, and otherwise cluster.cores or 1.",
        examples=[16],
    )
    cores: Count | None = Field(
        None,
        description="Book this many CPUs for one job or node. The default is cluster.processes.",
        examples=[32],
    )
    memory: Line | None = Field(
        None,
        description="Book this much memory for one job or node, or with 0 all that a node has. The "
        "default is 1 GB for each process and each core, and 1 GB more for a batch job.",
        examples=["64GB"],
    )
    gpus: Annotated[Integer, Field(ge=0)] = Field(
        0,
        description="Book this many GPUs on each node (--gpus-per-node), or fewer in proportion "
        "for a job with fewer workers than cluster.processes.",
    )
    job_extra_directives: Annotated[tuple[Line, ...], BeforeValidator(_as_lines)] = Field(
        (), description='Give sbatch these options too, one in each item: ["--exclusive"].'
    )
    job_script_prologue: Annotated[tuple[str, ...], BeforeValidator(_as_lines)] = Field(
        (), description="Each job first runs these lines of Bash, such as `module load`."
    )
    adaptive: bool = Field(
        False, description="Let a Slurm cluster grow and shrink with the work, up to its workers."
    )
    min_workers: Count = Field(
        1, description="An adaptive cluster keeps at least this many workers."
    )
    idle_timeout: Seconds = Field(
        60.0, description="An adaptive cluster shrinks after this many seconds without work."
    )

    # These say how the jobs connect, and what they run.
    interface: Line | None = Field(
        None,
        description="The scheduler and the workers talk through this network interface.",
        examples=["hsn0"],
    )
    host: Line | None = Field(
        None,
        description="The scheduler listens at this address, for a node without cluster.interface.",
        examples=["login01"],
    )
    tls: bool = Field(
        True,
        description="Protect the cluster's connections with TLS. Without it, whoever reaches the "
        "scheduler can run code as you.",
    )
    scratch: PathText | None = Field(
        None,
        description="Keys and logs go in this folder, which all nodes must share. The default is "
        "intershot-jobs in the output's folder. If it is set, compiled kernels go there too.",
        examples=["$SCRATCH/intershot-jobs"],
    )
    log_directory: PathText | None = Field(
        None,
        description="The jobs' logs go in this folder. The default is cluster.scratch.",
        examples=["logs"],
    )
    local_directory: Line | None = Field(
        None,
        description="Dask's work folder goes here. Variables are expanded on each node.",
        examples=["$TMPDIR"],
    )
    python: PathText | None = Field(
        None,
        description="The jobs run this interpreter. The default is the command's own, or python3 "
        "in an image.",
        examples=["python3"],
    )
    image: Line | None = Field(
        None,
        description="The workers start in this container image.",
        examples=["intershot:latest"],
    )
    container_runtime: Annotated[Literal["shifter", "podman-hpc", "podman"], ANY_CASE] = Field(
        "shifter", description="The image is run by shifter, podman-hpc or podman."
    )

    @property
    def gpu_processes(self) -> int | None:
        """The `processes` of a job that computes on GPUs: by default, one for each GPU."""
        return self.processes or min(self.gpus, self.cores or self.gpus) or None

    @property
    def max_queue_wait(self) -> float:
        """The seconds for which a run may have no worker at all."""
        return self.queue_timeout or self.timeout

    @property
    def queue_limit(self) -> str:
        """`max_queue_wait` in words, with the setting that changes it."""
        return f"{self.max_queue_wait:g} s (cluster.queue_timeout)"

    @field_validator("dashboard_address")
    @classmethod
    def _check_host_and_port(cls, address: str | None) -> str | None:
        match = re.fullmatch(r"[\w.-]*:(\d+)", address or "")
        if address is not None and not (match and int(match[1]) < 2**16):
            raise ValueError("it should be HOST:PORT, such as 127.0.0.1:8787")
        return address

    @field_validator("dashboard_link")
    @classmethod
    def _check_template(cls, link: str | None) -> str | None:
        for _, name, form, conversion in string.Formatter().parse(link or ""):
            if name is not None and (not name.isidentifier() or form or conversion):
                raise ValueError("its fields should be {host}, {port} or an environment {VARIABLE}")
        return link

    @field_validator("walltime")
    @classmethod
    def _check_walltime(cls, text: str) -> str:
        if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}|unlimited|infinite", text, re.IGNORECASE):
            raise ValueError("it should be minutes, HH:MM:SS or DAYS-HH:MM:SS")
        return text

    @field_validator("memory")
    @classmethod
    def _check_memory(cls, text: str | None) -> str | None:
        if text not in (None, "0") and not re.fullmatch(r"(?i)\d+(\.\d+)? ?[MGT](i?B)?", str(text)):
            raise ValueError("it should be a size such as 64GB, or 0 for all that a node has")
        return text

    @field_validator("job_extra_directives")
    @classmethod
    def _check_directives(cls, options: tuple[str, ...]) -> tuple[str, ...]:
        one_option = r"--[a-z][\w-]*([= ].*)?|-[A-Za-z].*"
        if not all(re.fullmatch(one_option, option) for option in options):
            raise ValueError("each should be one option of sbatch, such as --reservation=NAME")
        if any(re.match(r"-[Jo]|--(job-name|output)\b", option) for option in options):
            raise ValueError(
                "Intershot finds its jobs and logs by their names. Use --comment and "
                "cluster.log_directory"
            )
        return options

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.kind == "existing" and (self.address is None) == (self.scheduler_file is None):
            raise ValueError('kind = "existing" needs either address or scheduler_file')
        if self.processes and self.cores and self.processes > self.cores:
            raise ValueError(f"{self.processes} processes need as many cores, not {self.cores}")
        if self.adaptive and self.kind == "slurm" and self.min_workers > (self.workers or 0):
            raise ValueError(
                "an adaptive cluster needs workers, which is its largest size and must be at least "
                "min_workers"
            )
        return self
