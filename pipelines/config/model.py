"""The configuration: one typed model, shared by the command line and Python."""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    ValidationInfo,
    field_validator,
    model_validator,
)

from intershot.kernels.statistics import DEFAULT_STATISTICS
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.config.custom_statistics import CustomStatistic, resolve_statistics
from intershot.pipelines.config.preprocess import PreprocessConfig
from intershot.pipelines.config.types import (
    ANY_CASE,
    Choice,
    Count,
    EngineText,
    Integer,
    Interval,
    Names,
    Number,
    PathText,
    Ports,
    Seconds,
    Section,
    SomeNames,
    as_names,
    lower,
)
from intershot.pipelines.core.channels import find_channels
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import MAX_CHUNKS

MAX_STREAMS = 32
MAX_NFFT = 2**22
ShotNumber = Annotated[Integer, Field(ge=0)]
Rate = Annotated[Number, Field(gt=0)]
_CUSTOM: ContextVar[list[CustomStatistic]] = ContextVar("own statistics")


class Expected(Section):
    """What the user believes the input to be. The input has the last word."""

    shot: ShotNumber | None = None
    device: str | None = None
    sample_rate: Rate | None = None


class SourceConfig(Section):
    path: PathText | None = None
    chunk_size: Integer = Field(10_000, ge=1, le=2**53)
    max_chunks: Count | None = None
    channels: SomeNames | None = None
    bad_channels: Names = ()
    time_range: Interval | None = None
    variable: str | None = None
    time_variable: str | None = None
    time_axis: Literal[0, 1] | None = None
    time_units: Annotated[Literal["s", "ms", "us", "ns"], ANY_CASE] | None = None
    sample_rate: Rate | None = None
    channel_names: SomeNames | None = None
    complex_part: Annotated[Literal["real", "imag", "abs", "angle"], ANY_CASE] | None = None
    dark_window: Interval | None = None
    shot: ShotNumber | None = None
    expect: Expected = Expected()


class StftConfig(Section):
    nfft: Integer = Field(512, ge=2, le=MAX_NFFT)
    overlap: Number = Field(0.5, ge=0, lt=1)
    window: Choice | tuple[Choice | float, ...] = "hann"
    detrend: Annotated[Literal["constant", "linear", "none"], ANY_CASE] = "constant"

    @property
    def hop(self) -> int:
        return self.nfft - math.floor(self.overlap * self.nfft)


class PairLists(Section):
    """Every `ref` channel with every `cmp` channel."""

    ref: SomeNames
    cmp: SomeNames
    both_orders: bool = True
    """Without it, a pair is left out if it has already come the other way round."""


class AnalysisConfig(Section):
    statistics: Names = DEFAULT_STATISTICS
    pairs: Literal["all", "neighbours"] | PairLists | tuple[PairLists, ...] = "all"
    frequency_range: Interval | None = None
    max_lag: Annotated[Number, Field(ge=0)] | None = None
    backend: Annotated[Literal["cpu", "cuda"], ANY_CASE] = "cpu"
    enabled: bool = True
    adaptive: bool | float = False
    _custom: tuple[CustomStatistic, ...] = ()

    @property
    def custom(self) -> tuple[CustomStatistic, ...]:
        """The code of those `statistics` that are not built in."""
        return self._custom

    @property
    def uses_gpus(self) -> bool:
        return self.enabled and self.backend == "cuda"

    def with_custom(self, custom: Sequence[CustomStatistic]) -> Self:
        changed = self.model_copy()
        changed._custom = tuple(custom)
        return changed

    @model_validator(mode="wrap")
    @classmethod
    def _keep_the_code(cls, data: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        """Only a statistic's name is a setting."""
        token = _CUSTOM.set([])
        try:
            built = build(data)
            return built.with_custom(_CUSTOM.get()) if _CUSTOM.get() else built
        finally:
            _CUSTOM.reset(token)

    @field_validator("statistics", mode="before")
    @classmethod
    def _known_statistics(cls, value: Any, info: ValidationInfo) -> Any:
        items = [value] if callable(value) else as_names(value)
        if not isinstance(items, list):
            return value
        stored = (info.context or {}).get("stored", ())
        names, custom = resolve_statistics(items, stored)
        _CUSTOM.get().extend(custom)
        return names

    @field_validator("adaptive", mode="before")
    @classmethod
    def _switch_or_coherence(cls, value: Any) -> Any:
        value = {"true": True, "false": False}.get(str(value).lower(), value)
        if isinstance(value, bool) or (isinstance(value, float) and 0 < value < 1):
            return value
        raise ValueError("it should be true, false or a coherence between 0 and 1")

    @field_validator("pairs", mode="before")
    @classmethod
    def _one_form_of_pairs(cls, value: Any) -> Any:
        """Choose the union's member here, so that a mistake gets one message and not two."""
        if isinstance(value, dict | PairLists):
            return PairLists.model_validate(value)
        if isinstance(value, list | tuple) and value and not isinstance(value[0], str | int):
            return tuple(map(PairLists.model_validate, value))
        if lower(value) in ("all", "neighbours", "neighbors"):
            return "all" if lower(value) == "all" else "neighbours"
        raise ValueError('it should be "all", "neighbours" or {ref = [...], cmp = [...]}')


class StoreConfig(Section):
    path: PathText | None = None
    report: bool = False
    inner_pairs: Count | None = None


class FramesConfig(Section):
    time_range: Interval | None = None
    folder: PathText | None = None
    step: Seconds | None = None
    preprocessed: bool = True


class StreamConfig(Section):
    timeout: Seconds = 600.0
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


class KafkaConfig(Section):
    client_file: PathText | None = None
    """The client's settings are no part of this model, which is printed and put in job scripts."""
    place_by: Annotated[Literal["timestamp", "id"], ANY_CASE] = "timestamp"

    @field_validator("client_file")
    @classmethod
    def _for_any_working_folder(cls, path: str | None) -> str | None:
        return path and str(Path(path).absolute())


class WatchConfig(Section):
    pattern: Annotated[str, Field(min_length=1)] = "*"
    settle_time: Seconds = 2.0
    parallel_shots: Annotated[Count, Field(le=64)] = 4
    idle_timeout: Seconds | None = None


class Config(Section):
    """Every setting of a run. docs/configuration.md describes them."""

    source: SourceConfig = SourceConfig()
    preprocess: PreprocessConfig = PreprocessConfig()
    stft: StftConfig = StftConfig()
    analysis: AnalysisConfig = AnalysisConfig()
    store: StoreConfig = StoreConfig()
    frames: FramesConfig = FramesConfig()
    stream: StreamConfig = StreamConfig()
    kafka: KafkaConfig = KafkaConfig()
    watch: WatchConfig = WatchConfig()
    cluster: ClusterConfig = ClusterConfig()
    _notes: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should hear, once, of how their file was understood."""
        return self._notes

    def with_notes(self, notes: Sequence[str]) -> Self:
        changed = self.model_copy()
        changed._notes = tuple(notes)
        return changed

    def changed(self, section: str, **values: Any) -> Self:
        """With some settings replaced, unchecked."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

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
    return config.changed("source", path=str(Path(config.source.path).absolute()))


def stored_settings(config: Config) -> dict[str, Any]:
    """Where and how a run took place changes no number, and is where credentials would be."""
    left_out: Any = {"analysis": {"enabled", "adaptive"}}
    sections = {"source", "preprocess", "stft", "analysis"}
    return config.model_dump(mode="json", include=sections, exclude=left_out)


def defining_settings(config: Config) -> dict[str, Any]:
    """The settings that change a store's numbers, by dotted key."""
    sections = stored_settings(config)
    settings = {
        f"{section}.{key}": value
        for section, values in sections.items()
        for key, value in values.items()
    }
    # The shot number matters only through the positions, which are part of the input's identity.
    del settings["source.path"], settings["source.shot"], settings["source.expect"]
    del settings["analysis.backend"]
    settings["preprocess.sequence"] = config.preprocess.steps
    for unordered in ("source.channels", "source.bad_channels", "analysis.statistics"):
        settings[unordered] = settings[unordered] and sorted(settings[unordered])
    return settings


def select_rows(config: SourceConfig, channels: Sequence[str]) -> list[int]:
    """The rows of `source.channels`, ascending."""
    # Checked here, where channels that were left out are still known.
    find_channels(config.bad_channels, channels, "source.bad_channels")
    if config.channels is None:
        return list(range(len(channels)))
    return sorted(find_channels(config.channels, channels, "source.channels"))
