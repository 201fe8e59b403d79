"""The configuration: one typed model, shared by the command line and Python."""

import difflib
import math
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from intershot.kernels.statistics import statistic_names
from intershot.pipelines.errors import InputError
from intershot.pipelines.timeline import MAX_CHUNKS

MAX_STREAMS = 32


def suggest(word: str, known: list[str]) -> str:
    """A sentence to append to an error about `word`, or nothing if no known word is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def expand_path(path: str | os.PathLike[str]) -> str:
    """Expand `~` and `$NAME`. An unset name is an error, or a store could land anywhere."""
    expanded = os.path.expandvars(os.path.expanduser(path))  # noqa: PTH111  (Path spoils a URL)
    unset = re.search(r"\$\{?[A-Za-z_]\w*\}?", expanded)
    if unset and not os.path.lexists(expanded):
        raise InputError(f"{unset[0]} in the path {path} is not set.")
    return expanded


def _as_names(value: Any) -> Any:
    """Take `a,b`, `[a,b]` and bare numbers too: a shell strips the quotes from a TOML list."""
    if isinstance(value, str):
        return [name.strip() for name in value.strip("[]").split(",") if name.strip()]
    if isinstance(value, int):
        value = [value]
    if isinstance(value, list | tuple):
        return [str(name) if type(name) is int else name for name in value]
    return value


def _as_path_text(value: Any) -> Any:
    return expand_path(value) if isinstance(value, str | Path) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _as_two(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("it should be two numbers: [start, end]")
    return value


def _as_ports(value: Any) -> Any:
    match = re.fullmatch(r"(\d+)(?:[-:](\d+))?", str(value))
    ports = (match[1], match[2] or match[1]) if match else value
    if not isinstance(ports, list | tuple) or len(ports) != 2:
        raise ValueError("it should be FIRST-LAST, such as 27001-27008")
    return ports


def _in_order(ports: tuple[int, int]) -> tuple[int, int]:
    if ports[0] > ports[1]:
        raise ValueError("the first port should not be above the last")
    return ports


def _as_engine_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _ascending(interval: tuple[float, float]) -> tuple[float, float]:
    if not interval[0] < interval[1]:
        raise ValueError("the start should be below the end")
    return interval


Integer = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Interval = Annotated[tuple[Number, Number], BeforeValidator(_as_two), AfterValidator(_ascending)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
SomeNames = Annotated[Names, Field(min_length=1)]
PathText = Annotated[str, BeforeValidator(_as_path_text), Field(min_length=1)]
Port = Annotated[Integer, Field(ge=1, lt=2**16 - 1)]
Ports = Annotated[tuple[Port, Port], BeforeValidator(_as_ports), AfterValidator(_in_order)]
EngineText = Annotated[str, BeforeValidator(_as_engine_text)]
_ANY_CASE = BeforeValidator(_lower)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class SourceConfig(Section):
    path: PathText | None = None
    chunk_size: Integer = Field(10_000, ge=1)
    channels: SomeNames | None = None
    bad_channels: Names = ()
    time_range: Interval | None = None
    variable: str | None = None
    time_axis: Literal[0, 1] | None = None
    sample_rate: Annotated[Number, Field(gt=0)] | None = None
    dark_window: Interval | None = None
    shot: Annotated[Integer, Field(ge=0)] | None = None


class StftConfig(Section):
    nfft: Integer = Field(512, ge=2)
    overlap: Number = Field(0.5, ge=0, lt=1)
    window: Annotated[str | tuple[str | float, ...], _ANY_CASE] = "hann"
    detrend: Annotated[Literal["constant", "linear", "none"], _ANY_CASE] = "constant"

    @property
    def hop(self) -> int:
        return self.nfft - math.floor(self.overlap * self.nfft)


class PairLists(Section):
    """Every `ref` channel with every `cmp` channel."""

    ref: SomeNames
    cmp: SomeNames


class AnalysisConfig(Section):
    statistics: Names = ("cross_power", "coherence", "cross_phase", "cross_correlation")
    pairs: Literal["all", "neighbours"] | PairLists = "all"
    frequency_range: Interval | None = None
    max_lag: Annotated[Number, Field(ge=0)] | None = None
    backend: Annotated[Literal["cpu"], _ANY_CASE] = "cpu"
    enabled: bool = True

    @field_validator("statistics")
    @classmethod
    def _known_statistics(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        known = statistic_names()
        # auto_power is always stored, so asking for it changes nothing.
        wanted = [name.lower() for name in names if name.lower() != "auto_power"]
        for name in wanted:
            if name not in known:
                raise ValueError(
                    f"'{name}' is not one of {', '.join(known)}.{suggest(name, known)}"
                )
        return tuple(dict.fromkeys(wanted))

    @field_validator("pairs", mode="before")
    @classmethod
    def _one_form_of_pairs(cls, value: Any) -> Any:
        """Choose the union's member here, so that a mistake gets one message and not two."""
        if isinstance(value, dict | PairLists):
            return PairLists.model_validate(value)
        if _lower(value) in ("all", "neighbours", "neighbors"):
            return "all" if _lower(value) == "all" else "neighbours"
        raise ValueError('it should be "all", "neighbours" or {ref = [...], cmp = [...]}')


class StoreConfig(Section):
    path: PathText | None = None


class StreamConfig(Section):
    timeout: Number = Field(600.0, gt=0, le=10**7)
    stall_timeout: Number = Field(10.0, ge=1, le=10**4)
    streams: Integer = Field(1, ge=1, le=MAX_STREAMS)
    data_ports: Ports | None = None
    parameters: dict[str, EngineText] = Field(default_factory=dict)
    secret_file: PathText | None = None
    shot_id: Annotated[EngineText, Field(min_length=1, max_length=200)] | None = None
    expected_chunks: Annotated[Integer, Field(ge=1, le=MAX_CHUNKS)] | None = None

    @model_validator(mode="after")
    def _has_a_port_for_each_stream(self) -> Self:
        if self.data_ports and self.data_ports[1] - self.data_ports[0] + 1 < self.streams:
            raise ValueError(f"data_ports needs a port for each of the {self.streams} streams")
        return self


class ClusterConfig(Section):
    kind: Annotated[Literal["local"], _ANY_CASE] = "local"
    workers: Annotated[Integer, Field(ge=1)] | None = None
    dashboard_address: str | None = None
    retries: Integer = Field(2, ge=0)
    timeout: Number = Field(600.0, gt=0, le=10**7)

    @field_validator("dashboard_address")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        match = re.fullmatch(r"[\w.-]+:(\d+)", address or "")
        if address is not None and not (match and int(match[1]) < 2**16):
            raise ValueError("it should be HOST:PORT, such as 127.0.0.1:8787")
        return address


class Config(Section):
    """Every setting of a run. docs/configuration.md describes them."""

    source: SourceConfig = SourceConfig()
    stft: StftConfig = StftConfig()
    analysis: AnalysisConfig = AnalysisConfig()
    store: StoreConfig = StoreConfig()
    stream: StreamConfig = StreamConfig()
    cluster: ClusterConfig = ClusterConfig()

    @model_validator(mode="after")
    def _chunks_hold_two_segments(self) -> Self:
        least = self.stft.nfft + self.stft.hop
        if self.source.chunk_size < least:
            raise ValueError(
                f"source.chunk_size ({self.source.chunk_size}) must hold two segments of "
                f"stft.nfft ({self.stft.nfft}): raise it to at least {least}, or lower stft.nfft"
            )
        return self


def with_absolute_input(config: Config) -> Config:
    """Workers and child processes have their own working folders."""
    if config.source.path is None:
        raise InputError("There is no input: give one, or set source.path.")
    if "://" in config.source.path:
        return config
    # Not resolved: a link's own name may carry the shot number.
    source = config.source.model_copy(update={"path": str(Path(config.source.path).absolute())})
    return config.model_copy(update={"source": source})


def stored_settings(config: Config) -> dict[str, Any]:
    """Where and how a run took place changes no number, and is where credentials would be."""
    left_out: Any = {"store": True, "stream": True, "cluster": True, "analysis": {"enabled"}}
    return config.model_dump(mode="json", exclude=left_out)


def defining_settings(config: Config) -> dict[str, Any]:
    """The settings that change a store's numbers, by dotted key."""
    sections = stored_settings(config)
    settings = {
        f"{section}.{key}": value
        for section, values in sections.items()
        for key, value in values.items()
    }
    # The shot number matters only through the positions, which are part of the input's identity.
    del settings["source.path"], settings["source.shot"], settings["analysis.backend"]
    for unordered in ("source.channels", "source.bad_channels", "analysis.statistics"):
        settings[unordered] = settings[unordered] and sorted(settings[unordered])
    return settings
