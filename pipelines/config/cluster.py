"""The `[cluster]` settings. Slurm's have the names that dask-jobqueue gives them."""

import datetime
import re
import string
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from intershot.pipelines.config.types import (
    ANY_CASE,
    Count,
    EngineText,
    Integer,
    PathText,
    Seconds,
    Section,
)

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


def _one_line(text: str) -> str:
    if _CONTROL_CHARACTER.search(text):
        raise ValueError("it should be one line, without control characters")
    return text


def _as_lines(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_duration(value: Any) -> Any:
    """TOML reads a bare 00:30:00 as a time of day."""
    return value.strftime("%H:%M:%S") if isinstance(value, datetime.time) else value


Line = Annotated[EngineText, Field(min_length=1), AfterValidator(_one_line)]


class ClusterConfig(Section):
    kind: Annotated[Literal["local", "slurm", "allocation", "existing"], ANY_CASE] = "local"
    site: PathText | None = None
    workers: Count | None = None
    dashboard_address: str | None = None
    dashboard_link: Line | None = None
    retries: Integer = Field(2, ge=0)
    timeout: Seconds = 600.0
    queue_timeout: Seconds | None = None

    address: Line | None = None
    scheduler_file: PathText | None = None

    queue: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    walltime: Annotated[Line, BeforeValidator(_as_duration)] = "00:30:00"
    processes: Count | None = None
    cores: Count | None = None
    memory: Line | None = None
    gpus: Annotated[Integer, Field(ge=0)] = 0
    job_extra_directives: Annotated[tuple[Line, ...], BeforeValidator(_as_lines)] = ()
    job_script_prologue: Annotated[tuple[str, ...], BeforeValidator(_as_lines)] = ()
    adaptive: bool = False
    min_workers: Count = 1
    idle_timeout: Seconds = 60.0

    interface: Line | None = None
    host: Line | None = None
    tls: bool = True
    scratch: PathText | None = None
    log_directory: PathText | None = None
    local_directory: Line | None = None
    python: PathText | None = None
    image: Line | None = None
    container_runtime: Annotated[Literal["shifter", "podman-hpc", "podman"], ANY_CASE] = "shifter"

    @property
    def max_queue_wait(self) -> float:
        """How long there may be no worker at all."""
        return self.queue_timeout or self.timeout

    @property
    def queue_limit(self) -> str:
        return f"{self.max_queue_wait:g} s (cluster.queue_timeout)"

    @field_validator("dashboard_address")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        match = re.fullmatch(r"[\w.-]*:(\d+)", address or "")
        if address is not None and not (match and int(match[1]) < 2**16):
            raise ValueError("it should be HOST:PORT, such as 127.0.0.1:8787")
        return address

    @field_validator("dashboard_link")
    @classmethod
    def _plain_fields(cls, link: str | None) -> str | None:
        for _, name, form, conversion in string.Formatter().parse(link or ""):
            if name is not None and (not name.isidentifier() or form or conversion):
                raise ValueError("its fields should be {host}, {port} or an environment {VARIABLE}")
        return link

    @field_validator("walltime")
    @classmethod
    def _slurm_time(cls, text: str) -> str:
        if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}|unlimited|infinite", text, re.IGNORECASE):
            raise ValueError("it should be minutes, HH:MM:SS or DAYS-HH:MM:SS")
        return text

    @field_validator("memory")
    @classmethod
    def _size_with_unit(cls, text: str | None) -> str | None:
        if text not in (None, "0") and not re.fullmatch(r"(?i)\d+(\.\d+)? ?[MGT](i?B)?", str(text)):
            raise ValueError("it should be a size such as 64GB, or 0 for all that a node has")
        return text

    @field_validator("job_extra_directives")
    @classmethod
    def _options(cls, directives: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"(--[a-z][\w-]*([= ].*)?|-[A-Za-z].*)", it) for it in directives):
            raise ValueError("each should be one option of sbatch, such as --reservation=NAME")
        if any(re.match(r"-[Jo]|--(job-name|output)\b", it) for it in directives):
            raise ValueError(
                "Intershot finds its jobs and logs by their names. Use --comment and "
                "cluster.log_directory"
            )
        return directives

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.kind == "existing" and (self.address is None) == (self.scheduler_file is None):
            raise ValueError('kind = "existing" needs either address or scheduler_file')
        if self.processes and self.cores and self.processes > self.cores:
            raise ValueError(f"{self.processes} processes need as many cores, not {self.cores}")
        if self.adaptive and self.kind == "slurm" and self.min_workers > (self.workers or 0):
            raise ValueError("an adaptive cluster needs workers, its most, at or above min_workers")
        return self
