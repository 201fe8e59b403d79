"""The settings as one typed model, `Config`, which the command line and Python share.

Each section of a configuration file is a class, and `Config` at the end joins them. A field's
description and example are what `submit-workflow config` prints. Stores, spools and job scripts
record settings, so the fields keep their names, their order and their defaults.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from intershot.kernels.statistics import DEFAULT_STATISTICS, statistic_names
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.config.custom_statistics import CustomStatistic, resolve_statistics
from intershot.pipelines.config.preprocess import PreprocessConfig
from intershot.pipelines.config.types import (
    ANY_CASE,
    Choice,
    Count,
    DeltaRemarks,
    Expressions,
    Integer,
    Interval,
    Names,
    Number,
    PathText,
    Ports,
    Seconds,
    Section,
    SomeNames,
    Text,
    as_names,
    lower,
)
from intershot.pipelines.core.channels import find_channels, match_channels, rejoin_names
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.system.credentials import (
    options_with_url,
    public_options,
    with_inherited_options,
)
from intershot.pipelines.system.locations import absolute_location, is_remote
from intershot.pipelines.system.paths import escape_path, expand_path

MAX_STREAMS = 32
MAX_NFFT = 2**22
# These `source` settings name tables, whose content a store keeps.
TABLE_SETTINGS = ("geometry", "transfer_functions")
# The first release lacks these `source` settings. A store records them only if they are used, so
# that it otherwise opens in that release too.
_ADDED_SETTINGS = (
    *TABLE_SETTINGS,
    "t_start",
    "signals",
    "files",
    "normalise",
    "gain_variable",
    "volts_per_unit",
)
# These `source` settings say only how the input is reached.
_ACCESS = ("timeout", "storage_options")

ShotNumber = Annotated[Integer, Field(ge=0)]
Rate = Annotated[Number, Field(gt=0)]

# A field's validator cannot reach the model that is being built, so the one for `statistics`
# leaves the custom statistics' code here.
_CUSTOM_STATISTICS: ContextVar[list[CustomStatistic]] = ContextVar("custom statistics")


class Expected(Section):
    """What the user believes the input to be. If the input disagrees, the input wins."""

    shot: ShotNumber | None = Field(
        None,
        description="Expect this shot number, and use it if the file's name has none.",
        examples=[22289],
    )
    device: str | None = Field(None, description="Expect this ECEI device.", examples=["GT"])
    sample_rate: Rate | None = Field(
        None, description="Expect this sample rate, in Hz.", examples=[500_000]
    )


class SourceConfig(Section):
    path: PathText | None = Field(
        None, description="Read this file, folder, URL or stream.", examples=["shot.h5"]
    )
    chunk_size: Integer = Field(
        10_000,
        ge=1,
        le=2**53,
        description="A time chunk has this many samples. Each chunk gives one spectrum, and must "
        "hold two segments.",
    )
    max_chunks: Count | None = Field(
        None, description="Take only this many chunks, from the start.", examples=[500]
    )
    channels: SomeNames | None = Field(
        None,
        description="Read only these channels. They keep the input's order.",
        examples=[["0101-2408"]],
    )
    bad_channels: Names = Field(
        (), description="Flag these channels as marked_bad. They are still computed."
    )
    time_range: Interval | None = Field(
        None, description="Take only the samples with start <= t < end, in s.", examples=[[2, 4]]
    )
    variable: str | tuple[str, ...] | None = Field(
        None,
        description="This variable of a generic file, or of a BP file with several, holds the "
        "samples. A list, a group or a pattern names a variable for each channel. By default it is "
        "detected.",
        examples=["signal"],
    )
    time_variable: str | None = Field(
        None,
        description="This variable of a generic file holds the samples' times. By default it is "
        "detected.",
        examples=["time"],
    )
    time_axis: Literal[0, 1] | None = Field(
        None,
        description="Time runs along this axis of a generic file's samples, 0 or 1. By default it "
        "is detected.",
        examples=[1],
    )
    time_units: Annotated[Literal["s", "ms", "us", "ns"], ANY_CASE] | None = Field(
        None,
        description="A generic file's times are in s, ms, us or ns. The default is what the file "
        "says, or else s.",
        examples=["ms"],
    )
    sample_rate: Rate | None = Field(
        None,
        description="Use this sample rate, in Hz. It overrules the file, and stands in for missing "
        "times.",
        examples=[500_000],
    )
    channel_names: SomeNames | None = Field(
        None,
        description='Give a generic file\'s channels this list of names, or "numbered" ones.',
        examples=["numbered"],
    )
    complex_part: Annotated[Literal["real", "imag", "abs", "angle"], ANY_CASE] | None = Field(
        None,
        description="Analyse this part of complex samples: real, imag, abs or angle.",
        examples=["real"],
    )
    dark_window: Interval | None = Field(
        None,
        description="ECEI sees no plasma during this [start, end], in s, which gives each "
        "channel's dark level.",
        examples=[[-0.099, -0.089]],
    )
    shot: ShotNumber | None = Field(
        None,
        description="This shot number selects the ECEI optics. It overrules the file's name.",
        examples=[22289],
    )
    expect: Expected = Field(
        Expected(),
        description="Warn if the input has another shot number, device or sample rate.",
        examples=[{"shot": 22289, "device": "GT"}],
    )
    geometry: PathText | None = Field(
        None,
        description="This CSV table has a channel column and any of R, z, phi, theta, phi_deg, "
        "theta_deg and gain. It overrules the input.",
        examples=["coils.csv"],
    )
    transfer_functions: PathText | None = Field(
        None,
        description="This CSV table has the columns channel, frequency and phase (or phase_deg): "
        "the phase that each coil adds, which mode numbers allow for.",
        examples=["responses.csv"],
    )
    t_start: Number | None = Field(
        None,
        description="The first sample was taken at this time, in s. It overrules the input.",
        examples=[-0.1],
    )
    signals: Expressions | None = Field(
        None,
        description="Read these nodes or expressions of an MDSplus tree, one for each channel.",
        examples=[["\\MP01", "\\MP02"]],
    )
    files: SomeNames | None = Field(
        None,
        description="These files in the folder source.path hold a channel each. Several inputs on "
        "the command line set both.",
        examples=[["coil1.h5", "coil2.h5"]],
    )
    normalise: bool = Field(
        False, description="Analyse a generic file's relative fluctuation, dT/T, as for ECEI."
    )
    timeout: Seconds = Field(
        60.0,
        description="A connection to an MDSplus, S3 or web server is given up after this many "
        "seconds of silence. A lost one to MDSplus is retried for at most as long.",
    )
    storage_options: dict[str, Any] = Field(
        {},
        repr=False,
        description="These are fsspec's options for an s3:// or https:// input. Those that may be "
        "credentials are never printed or recorded.",
        examples=[{"anon": True, "endpoint_url": "https://s3.example.org"}],
    )

    gain_variable: str | None = Field(
        None,
        description="Multiply a generic file's samples by the attribute or variable of this name. "
        'The default is Keysight\'s YInc, and "none" turns that off.',
        examples=["gain"],
    )
    volts_per_unit: Number | None = Field(
        None,
        gt=0,
        description="With normalise and dark_window, ECEI's limits take one unit of the samples "
        "for this many volts.",
        examples=[1000],
    )

    _has_missing: bool | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _hide_credentials(cls, values: Any) -> Any:
        """Take a URL's credentials out of `path`, which messages, stores and job scripts show."""
        if not (isinstance(values, dict) and isinstance(values.get("path"), str)):
            return values
        try:
            location = expand_path(values["path"])
        except InputError:  # the field's own validator says so
            return values
        given = values.get("storage_options", {})
        if not (is_remote(location) and isinstance(given, dict)):
            return values
        path, options = options_with_url(location, with_inherited_options(given))
        return values | {"path": escape_path(path), "storage_options": options}

    @field_serializer("storage_options")
    def _leave_out_credentials(self, options: dict[str, Any]) -> dict[str, Any]:
        return public_options(options)

    @property
    def variable_names(self) -> tuple[str, ...]:
        """`variable` as a list. Text is split at commas, so first look for a variable named so."""
        if isinstance(self.variable, str):
            return tuple(as_names(self.variable)) if "," in self.variable else (self.variable,)
        return self.variable or ()

    @property
    def has_missing(self) -> bool | None:
        """Whether integer samples must become floats, or None if the reader has to search them."""
        return self._has_missing

    def knowing(self, *, has_missing: bool) -> Self:
        """Return a copy that spares a reader the search, for an input that was opened before."""
        copy = self.model_copy()
        copy._has_missing = has_missing
        return copy

    def one_variable(self) -> str | None:
        """Return `variable` for an input that has all channels in one, and refuse a list."""
        if isinstance(self.variable, tuple):
            raise InputError(f"For {self.path}, source.variable must be one name, not a list.")
        return self.variable

    @field_validator("variable", mode="before")
    @classmethod
    def _choose_form_of_variable(cls, value: Any) -> Any:
        """Choose the union's member here, so that a mistake gets one message and not two."""
        if value is None or isinstance(value, str):
            return value
        names = as_names(value)
        if not (names and isinstance(names, list) and all(isinstance(it, str) for it in names)):
            raise ValueError("it should be a name, or a list of names")
        return names[0] if len(names) == 1 else tuple(names)

    @field_validator(*TABLE_SETTINGS)
    @classmethod
    def _make_absolute(cls, path: str | None) -> str | None:
        """Fix a table's place, since workers and jobs have their own working folders."""
        return path and str(Path(path).absolute())


class StftConfig(Section):
    nfft: Integer = Field(512, ge=2, le=MAX_NFFT, description="A segment has this many samples.")
    overlap: Number = Field(
        0.5, ge=0, lt=1, description="A segment shares this fraction of its samples with the next."
    )
    window: Choice | tuple[Choice | float, ...] = Field(
        "hann",
        description="Each segment is multiplied by this window, which is hft248d or any of "
        'SciPy\'s. Parameters go in a list: ["kaiser", 14].',
    )
    detrend: Annotated[Literal["constant", "linear", "none"], ANY_CASE] = Field(
        "constant", description="Remove this trend from each segment: constant, linear or none."
    )

    @property
    def hop(self) -> int:
        """The number of samples from the start of one segment to the start of the next."""
        return self.nfft - math.floor(self.overlap * self.nfft)


class PairLists(Section):
    """The pairs of every `ref` channel with every `cmp` channel."""

    ref: SomeNames = Field(description="These are the reference channels.", examples=[["GT1203"]])
    cmp: SomeNames = Field(
        description="Each reference channel is compared with each of these.",
        examples=[["0101-2408"]],
    )
    both_orders: bool = Field(
        True, description="Keep a pair even if it has already come the other way round."
    )


class AnalysisConfig(Section):
    statistics: Names = Field(
        DEFAULT_STATISTICS,
        description=f"Store these statistics for each pair: any of {', '.join(statistic_names())}, "
        "and custom ones. auto_power is always stored.",
    )
    pairs: Literal["all", "neighbours"] | PairLists | tuple[PairLists, ...] = Field(
        "all",
        description='Analyse "all" pairs of channels, only "neighbours", or those of a table '
        "{ref = [...], cmp = [...]} or a list of such tables.",
    )
    frequency_range: Interval | None = Field(
        None,
        description="Store the spectra only within this [low, high], in Hz. This does not filter "
        "the correlation.",
        examples=[[0, 100_000]],
    )
    max_lag: Annotated[Number, Field(ge=0)] | None = Field(
        None, description="Store the correlation only up to this lag, in s.", examples=[1e-4]
    )
    backend: Annotated[Literal["cpu", "cuda"], ANY_CASE] = Field(
        "cpu", description="Compute on the cpu, or with cuda on NVIDIA GPUs, which is experimental."
    )
    enabled: bool = Field(
        True, description="Analyse the samples. With false, they are only brought into the store."
    )
    adaptive: bool | float = Field(
        False,
        description="Skip the pairs of quiet chunks. With true, a chunk is quiet if noise could "
        "explain its highest coherence. With a number, it is quiet below that coherence.",
    )
    _custom: tuple[CustomStatistic, ...] = ()

    @property
    def built_in(self) -> list[str]:
        """The names of those `statistics` that are built in."""
        return [name for name in self.statistics if name in statistic_names()]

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
    def _attach_custom_code(cls, data: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        """Keep the custom statistics' code beside the settings, which hold only their names."""
        custom: list[CustomStatistic] = []
        token = _CUSTOM_STATISTICS.set(custom)
        try:
            built = build(data)
        finally:
            _CUSTOM_STATISTICS.reset(token)
        return built.with_custom(custom) if custom else built

    @field_validator("statistics", mode="before")
    @classmethod
    def _resolve_statistics(cls, value: Any, info: ValidationInfo) -> Any:
        """Turn names and functions into names.

        A store's settings come with the context `stored`, which lists its custom statistics. Those
        are accepted without their code.
        """
        items = [value] if callable(value) else as_names(value)
        if not isinstance(items, list):
            return value
        stored = (info.context or {}).get("stored", ())
        names, custom = resolve_statistics(items, stored)
        _CUSTOM_STATISTICS.get().extend(custom)
        return names

    @field_validator("adaptive", mode="before")
    @classmethod
    def _check_adaptive(cls, value: Any) -> Any:
        value = {"true": True, "false": False}.get(str(value).lower(), value)
        if isinstance(value, bool) or (isinstance(value, float) and 0 < value < 1):
            return value
        raise ValueError("it should be true, false or a coherence between 0 and 1")

    @field_validator("pairs", mode="before")
    @classmethod
    def _choose_form_of_pairs(cls, value: Any) -> Any:
        """Choose the union's member here, so that a mistake gets one message and not two."""
        if isinstance(value, dict | PairLists):
            return PairLists.model_validate(value)
        if isinstance(value, list | tuple) and value and not isinstance(value[0], str | int):
            return tuple(map(PairLists.model_validate, value))
        if lower(value) == "all":
            return "all"
        if lower(value) in ("neighbours", "neighbors"):
            return "neighbours"
        raise ValueError('it should be "all", "neighbours" or {ref = [...], cmp = [...]}')


class StoreConfig(Section):
    path: PathText | None = Field(
        None,
        description="Write this store. For `watch`, it is the folder in which the stores go.",
        examples=["shot.zarr"],
    )
    report: bool = Field(False, description="Write the shot's report beside each store.")
    inner_pairs: Count | None = Field(
        None,
        description="At most this many pairs are stored, and so read, as one piece. The default is "
        "as many as fit 200 kB. It changes no number.",
        examples=[64],
    )


class FramesConfig(Section):
    time_range: Interval | None = Field(
        None,
        description="Draw an image of each sample within this [start, end], in s.",
        examples=[[2.7175, 2.7178]],
    )
    folder: PathText | None = Field(
        None,
        description="The images go in this folder. The default is NAME.frames beside the store.",
        examples=["frames"],
    )
    step: Seconds | None = Field(
        None,
        description="The images are this many seconds apart. The default is one sample.",
        examples=[1e-5],
    )
    preprocessed: bool = Field(True, description="The images show the signal after preprocessing.")


class StreamConfig(Section):
    timeout: Seconds = Field(
        600.0,
        description="A stream is given up after this many seconds without a new chunk, or at a "
        "sender without an acknowledgement.",
    )
    stall_timeout: Number = Field(
        10.0,
        ge=1,
        le=10**4,
        description="A connection is made again after this many seconds of silence.",
    )
    streams: Integer = Field(
        1, ge=1, le=MAX_STREAMS, description="The samples travel in this many parallel TCP streams."
    )
    data_ports: Ports | None = Field(
        None,
        description="The samples use only these ports, so that a firewall can let them through. "
        "Each TCP stream needs one.",
        examples=["27001-27008"],
    )
    parameters: dict[str, Text] = Field(
        default_factory=dict,
        description="The ADIOS2 engine at this end is given these parameters.",
        examples=[{"QueueLimit": 16}],
    )
    secret_file: PathText | None = Field(
        None,
        description="This file holds the secret that both ends share, in place of "
        "$INTERSHOT_SECRET.",
        examples=["~/.intershot-secret"],
    )
    shot_id: Annotated[Text, Field(min_length=1, max_length=200)] | None = Field(
        None,
        description="A sender gives its shot this name, and a receiver accepts only this shot.",
        examples=["22289"],
    )
    expected_chunks: Annotated[Integer, Field(ge=1, le=MAX_CHUNKS)] | None = Field(
        None, description="Delta's generator will send this many chunks.", examples=[500]
    )

    @model_validator(mode="after")
    def _check_port_count(self) -> Self:
        if self.data_ports and self.data_ports[1] - self.data_ports[0] + 1 < self.streams:
            raise ValueError(f"data_ports needs a port for each of the {self.streams} streams")
        return self


class KafkaConfig(Section):
    # The client's settings may hold passwords, and this model is printed and put in job scripts.
    client_file: PathText | None = Field(
        None,
        description="This file holds the Kafka client's own settings, such as those for TLS and "
        "SASL, as lines of key=value.",
        examples=["kafka.properties"],
    )
    place_by: Annotated[Literal["timestamp", "id"], ANY_CASE] = Field(
        "timestamp",
        description="An array's place in the shot follows from its timestamp or its id.",
    )

    @field_validator("client_file")
    @classmethod
    def _make_absolute(cls, path: str | None) -> str | None:
        """Make the path valid on workers, which have their own working folders."""
        return path and str(Path(path).absolute())


class WatchConfig(Section):
    pattern: Annotated[str, Field(min_length=1)] = Field(
        "*",
        description="Take only the files whose names match this pattern, such as ECEI.*.h5. "
        "With a slash at its end, as in shot*/, each folder that matches is one shot.",
    )
    settle_time: Seconds = Field(
        2.0, description="Take a file once it has not changed for this many seconds."
    )
    parallel_shots: Annotated[Count, Field(le=64)] = Field(
        4, description="Run at most this many shots from folders at once."
    )
    idle_timeout: Seconds | None = Field(
        None,
        description="End after this many seconds without a shot. The default is never to end.",
        examples=[3600],
    )


class Config(Section):
    """Every setting of a run."""

    source: SourceConfig = Field(
        SourceConfig(), description="These settings choose the input, and how it is read."
    )
    preprocess: PreprocessConfig = Field(
        PreprocessConfig(),
        description="These steps act on each channel of each chunk, before the STFT.",
    )
    stft: StftConfig = Field(
        StftConfig(), description="These settings shape the short-time Fourier transform."
    )
    analysis: AnalysisConfig = Field(
        AnalysisConfig(), description="These settings choose what is computed for which pairs."
    )
    store: StoreConfig = Field(StoreConfig(), description="These settings choose the output.")
    frames: FramesConfig = Field(
        FramesConfig(), description="These settings ask for images of the signal after the run."
    )
    stream: StreamConfig = Field(
        StreamConfig(), description="These settings apply to sending and receiving a live shot."
    )
    kafka: KafkaConfig = Field(
        KafkaConfig(), description="These settings apply to shots that travel through Kafka."
    )
    watch: WatchConfig = Field(
        WatchConfig(), description="These settings apply to `submit-workflow watch`."
    )
    cluster: ClusterConfig = Field(
        ClusterConfig(), description="These settings choose where the analysis runs."
    )
    _remarks: DeltaRemarks = DeltaRemarks()

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks on how a Delta configuration was translated, to be shown to the user once."""
        return self._remarks.notes

    def with_remarks(self, remarks: DeltaRemarks) -> Self:
        changed = self.model_copy()
        changed._remarks = remarks
        return changed

    @contextmanager
    def naming_delta_keys(self) -> Iterator[None]:
        """Add to an InputError what a Delta configuration calls the settings that it names."""
        try:
            yield
        except InputError as error:
            if glossary := self._remarks.glossary(str(error)):
                error.add_note(glossary)
            raise

    def changed(self, section: str, **values: Any) -> Self:
        """Return a copy with some of one section's settings replaced. They are not checked."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    @model_validator(mode="after")
    def _check_chunk_holds_two_segments(self) -> Self:
        least = self.stft.nfft + self.stft.hop
        if self.source.chunk_size < least:
            raise ValueError(
                f"source.chunk_size ({self.source.chunk_size}) must hold two segments of "
                f"stft.nfft ({self.stft.nfft}): raise it to at least {least}, or lower stft.nfft"
            )
        return self


def with_absolute_input(config: Config) -> Config:
    """Make the input's path absolute, since workers and children have their own working folders."""
    if config.source.path is None:
        raise InputError("There is no input: give one, or set source.path.")
    return config.changed("source", path=absolute_location(config.source.path))


def stored_settings(config: Config) -> dict[str, Any]:
    """Return the settings that a store records.

    Those that say where and how a run took place are left out. They change no number, and any
    credentials would be among them.
    """
    fields = SourceConfig.model_fields
    unused = {it for it in _ADDED_SETTINGS if getattr(config.source, it) == fields[it].default}
    left_out: Any = {"analysis": {"enabled", "adaptive"}, "source": {*unused, *_ACCESS}}
    sections = {"source", "preprocess", "stft", "analysis"}
    return config.model_dump(mode="json", include=sections, exclude=left_out)


def defining_settings(config: Config) -> dict[str, Any]:
    """Return the settings that change a store's numbers, by dotted key."""
    settings = {
        f"{section}.{key}": value
        for section, values in stored_settings(config).items()
        for key, value in values.items()
    }
    # The shot number matters only through the positions, which are part of the input's identity.
    del settings["source.path"], settings["source.shot"], settings["source.expect"]
    del settings["analysis.backend"]
    for name in _ADDED_SETTINGS:
        settings.setdefault(f"source.{name}", SourceConfig.model_fields[name].default)
    for name in (*TABLE_SETTINGS, "files"):  # a file may move, so its content is compared instead
        del settings[f"source.{name}"]
    settings["preprocess.sequence"] = config.preprocess.steps
    for unordered in ("source.channels", "source.bad_channels", "analysis.statistics"):
        if settings[unordered]:
            settings[unordered] = sorted(settings[unordered])
    return settings


def select_rows(config: SourceConfig, channels: Sequence[str]) -> list[int]:
    """Return the indices in `channels` of those that `source.channels` selects, ascending."""
    # A bad channel need not be selected, so its name is checked while all channels are known.
    find_channels(config.bad_channels, channels, "source.bad_channels")
    if config.channels is None:
        return list(range(len(channels)))
    return sorted(find_channels(config.channels, channels, "source.channels"))


def bad_rows(config: SourceConfig, channels: Sequence[str]) -> list[int]:
    """Return the indices in `channels` of those that `source.bad_channels` names."""
    names = dict.fromkeys(rejoin_names(config.bad_channels, channels))
    return [row for name in names for row in match_channels(name, channels)]
