"""The announcement that describes a streamed shot before its first chunk, and the shot's length."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.diagnostic import (
    MAX_CHANNELS,
    Calibration,
    Diagnostic,
    TransferFunctions,
)
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import MAX_CHUNKS, Span, Timeline

MAX_CHUNK_BYTES = 2**28
MAX_WINDOWS = 10_000
# Two announcements are of the same shot if these fields are equal.
_IDENTIFYING_FIELDS = {
    "shot_id", "fingerprint", "channels", "dtype", "sample_rate", "chunk_size", "windows",
    "is_open_ended", "dark_window",
}  # fmt: skip
_COIL_FIELDS = ("phi", "theta", "gain", "transfer_frequencies", "transfer_phases")

Finite = Annotated[float, Field(allow_inf_nan=False)]
Text = Annotated[str, Field(max_length=200)]
PerChannel = tuple[Finite | None, ...]
"""A number for each channel. None stands for NaN, which JSON lacks."""
SampleType = Literal[
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip


class Announcement(BaseModel):
    """A streamed shot's channels, times and calibration. It comes from a peer, so it is checked.

    Stores and spools keep it, and `identity` is a hash of its JSON text. So a field may be
    added, but none may be renamed, reordered or given another type.
    """

    model_config = ConfigDict(frozen=True)

    shot_id: Text = Field(min_length=1)
    fingerprint: int | None = None
    """A number that tells two shots with one ID apart, such as the first chunk's checksum."""
    channels: tuple[Text, ...] = Field(min_length=1, max_length=MAX_CHANNELS)
    dtype: SampleType
    sample_rate: Finite = Field(gt=0)
    """The rate is in Hz."""
    chunk_size: int = Field(ge=1)
    windows: tuple[tuple[Finite, Annotated[int, Field(ge=1, le=2**53)]], ...] = Field(
        min_length=1, max_length=MAX_WINDOWS
    )
    """Each stretch of samples without a gap is given as (t_start in s, n_samples)."""
    is_open_ended: bool
    """The stream may end anywhere within `windows`."""
    units: Text = "1"
    power_scale: Finite = Field(1.0, gt=0)
    """The store holds the cross-power in multiples of this, so that it fits in float32."""
    positions: tuple[PerChannel, PerChannel] | None = None
    """These are the channels' R and z, in m."""
    volts_per_count: PerChannel | None = None
    """Only ECEI data has this."""
    dark_window: tuple[Finite, Finite] | None = None
    """The dark level is measured between these times, in s. None means the usual window."""
    dark: tuple[PerChannel, PerChannel] | None = None
    """The sender gives the dark level and noise if the stream does not carry the dark window."""
    bad_channels: tuple[Text, ...] = Field((), max_length=MAX_CHANNELS)
    description: dict[Text, Text | bool | int | None] = Field(max_length=32)
    notes: tuple[Annotated[str, Field(max_length=1000)], ...] = Field((), max_length=32)
    phi: PerChannel | None = None
    """The channels' toroidal angles are in rad, as are the poloidal ones."""
    theta: PerChannel | None = None
    gain: PerChannel | None = None
    transfer_frequencies: tuple[Finite, ...] = ()
    transfer_phases: tuple[tuple[Finite, ...], ...] = ()
    """Each channel has a phase in rad for each of `transfer_frequencies`, if there are any."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        n_channels = len(self.channels)
        rows = [self.volts_per_count, *(self.positions or ()), *(self.dark or ())]
        rows += [self.phi, self.theta, self.gain]
        if any(row is not None and len(row) != n_channels for row in rows):
            raise ValueError(f"positions and calibrations need {n_channels} values each")
        frequencies = list(self.transfer_frequencies)
        lengths = [len(frequencies)] * n_channels if frequencies else []
        if list(map(len, self.transfer_phases)) != lengths or frequencies != sorted(frequencies):
            raise ValueError("the transfer functions need a phase for each ascending frequency")
        if len(set(self.channels)) < n_channels:
            raise ValueError("two channels have the same name")
        if "layout" not in self.description:
            raise ValueError("the description has no layout")
        if self.timeline.n_chunks > MAX_CHUNKS:
            raise ValueError(f"the limit is {MAX_CHUNKS:,} chunks")
        if self.chunk_bytes > MAX_CHUNK_BYTES:
            raise ValueError(
                f"a chunk has {self.chunk_bytes:,} bytes, and the limit is {MAX_CHUNK_BYTES:,}"
            )
        starts = [t_start for t_start, _ in self.windows]
        if starts != sorted(set(starts)):
            raise ValueError("its times run backwards")
        return self

    @model_serializer(mode="wrap")
    def _without_empty_coil_fields(self, serialise: SerializerFunctionWrapHandler) -> Any:
        """Keep the text of a shot without angles as it was before they were announced."""
        fields = serialise(self).items()
        return {name: value for name, value in fields if value or name not in _COIL_FIELDS}

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.windows, self.chunk_size, self.sample_rate)

    @cached_property
    def identity(self) -> str:
        """A hash that ties a store, a spool and each chunk on the wire to this shot."""
        text = self.model_dump_json(include=_IDENTIFYING_FIELDS)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    @property
    def chunk_shape(self) -> tuple[int, int]:
        """The shape of the longest chunk, as (channel, sample)."""
        return len(self.channels), self.timeline.longest

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * np.dtype(self.dtype).itemsize

    def diagnostic(self) -> Diagnostic:
        """Return the announced diagnostic. Its dark level is NaN if it has yet to be measured."""
        calibration = None
        if self.volts_per_count is not None:
            unknown = (None,) * len(self.channels)
            level, noise = map(_as_array, self.dark or (unknown, unknown))
            calibration = Calibration(_as_array(self.volts_per_count), level, noise)
        transfer = None
        if self.transfer_frequencies:
            transfer = TransferFunctions(
                _as_array(self.transfer_frequencies), _as_array(self.transfer_phases)
            )
        return Diagnostic(
            channels=self.channels,
            dtype=np.dtype(self.dtype),
            sample_rate=self.sample_rate,
            units=self.units,
            positions=None if self.positions is None else _as_array(self.positions),
            calibration=calibration,
            description=dict(self.description),
            notes=self.notes,
            phi=None if self.phi is None else _as_array(self.phi),
            theta=None if self.theta is None else _as_array(self.theta),
            gain=None if self.gain is None else _as_array(self.gain),
            transfer=transfer,
        )


@dataclass(frozen=True)
class Length:
    """What is known of a stream's length. The names of the fields are on the wire."""

    n_samples: int
    is_final: bool = False
    """The stream ends after `n_samples`. If this is false, more may follow."""

    @classmethod
    def announced(cls, announcement: Announcement) -> "Length":
        """Return what the announcement alone says of the length."""
        if announcement.is_open_ended:
            return cls(0)
        return cls(announcement.timeline.n_samples, is_final=True)

    def merged(self, other: "Length", timeline: Timeline) -> "Length":
        """Return what follows from both, or raise an InputError if one shot cannot have both."""
        short, long = sorted((self, other), key=lambda length: (length.n_samples, length.is_final))
        if not 0 <= short.n_samples <= long.n_samples <= timeline.n_samples:
            raise InputError(
                f"The stream has {long.n_samples:,} samples, and its limit is "
                f"{timeline.n_samples:,}."
            )
        # A length that stops within a chunk comes from a short chunk, which can only be the last.
        can_grow = not short.is_final and timeline.is_boundary(short.n_samples)
        if short.n_samples < long.n_samples and not can_grow:
            raise InputError(
                f"The stream ended after {short.n_samples:,} samples, and also has "
                f"{long.n_samples:,}: two different shots have the same shot ID."
            )
        return long


def announce(diagnostic: Diagnostic, windows: Sequence[Span], **facts: Any) -> Announcement:
    """Build the announcement of a diagnostic's samples in `windows`.

    `facts` are the remaining fields of `Announcement`. Raise an InputError if a limit is broken.
    """
    positions = None
    if diagnostic.positions is not None:
        positions = [per_channel(coordinate) for coordinate in diagnostic.positions]
    known: dict[str, Any] = {
        "channels": diagnostic.channels,
        "dtype": diagnostic.dtype.name,
        "sample_rate": diagnostic.sample_rate,
        "windows": [(window.t_start, window.n_samples) for window in windows],
        "units": diagnostic.units,
        "positions": positions,
        "description": diagnostic.description,
        "notes": diagnostic.notes,
    }
    known |= {name: per_channel(values) for name, values in diagnostic.angles.items()}
    if diagnostic.gain is not None:
        known["gain"] = per_channel(diagnostic.gain)
    if diagnostic.transfer is not None:
        known["transfer_frequencies"] = diagnostic.transfer.frequencies.tolist()
        # Rounding keeps the announcement short.
        known["transfer_phases"] = diagnostic.transfer.phases.round(4).tolist()
    try:
        return Announcement.model_validate(known | facts)
    except ValidationError as error:
        raise InputError(f"This cannot be streamed: {first_problem(error)}.") from None


def per_channel(values: Any) -> PerChannel:
    """Return numbers in the form that JSON can hold, with None for any that is not finite."""
    return tuple(value if math.isfinite(value) else None for value in map(float, values))


def _as_array(values: Any) -> Float64:
    """Undo `per_channel`: None becomes NaN."""
    return np.array(values, np.float64)


def first_problem(error: ValidationError) -> str:
    """Describe the first failed check as `field: reason`, without the value, which may be huge."""
    problem = error.errors()[0]
    is_from_validator = problem["type"] == "value_error"
    reason = str(problem["ctx"]["error"]) if is_from_validator else problem["msg"]
    fields = [part for part in problem["loc"] if isinstance(part, str)]
    return ": ".join([*fields, reason])[:300]
