"""What every source gives: a header, and an iterator of chunks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.arrays import Float64
from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.timeline import Span

MAX_CHANNELS = 16_384

Samples: TypeAlias = NDArray[Any]
"""(channel, sample), in the type that the source holds."""


@dataclass(frozen=True)
class Calibration:
    """What turns an ECEI channel's counts into volts above its dark level."""

    volts_per_count: Float64
    dark_level: Float64
    dark_noise: Float64


@dataclass(frozen=True)
class Header:
    channels: tuple[str, ...]
    dtype: np.dtype[Any]
    sample_rate: float
    units: str = "1"
    positions: Float64 | None = None
    """(2, channel): R and z in metres."""
    calibration: Calibration | None = None
    """Set for ECEI data, which is normalised to dT/T; other data is analysed as it is."""
    description: dict[str, Any] = field(default_factory=dict)
    """For people, as JSON: the layout, and the shot, device and settings where known."""
    notes: tuple[str, ...] = ()
    """Assumptions that the user should hear of."""

    @property
    def is_ecei(self) -> bool:
        return self.calibration is not None

    def noting(self, *notes: str) -> "Header":
        return replace(self, notes=(*self.notes, *notes))

    def select(self, rows: Sequence[int]) -> "Header":
        at, known = list(rows), self.calibration
        return replace(
            self,
            channels=tuple(self.channels[row] for row in rows),
            positions=None if self.positions is None else self.positions[:, at],
            calibration=known
            and Calibration(known.volts_per_count[at], known.dark_level[at], known.dark_noise[at]),
        )


@dataclass(frozen=True)
class Chunk:
    index: int
    samples: Samples
    """C-contiguous and in the machine's byte order."""


@dataclass(frozen=True)
class Gap:
    """A chunk that the source cannot deliver."""

    index: int
    status: ChunkStatus
    reason: str


class Source(Protocol):
    @property
    def header(self) -> Header: ...

    @property
    def spans(self) -> Sequence[Span]:
        """One for each chunk."""

    @property
    def windows(self) -> Sequence[Span]:
        """The stretches without a gap that the chunks were cut from."""

    @property
    def dark_window(self) -> tuple[float, float] | None: ...

    @property
    def dark_spans(self) -> Sequence[Span]:
        """Where the dark level was measured, unless the input brought it along."""

    @property
    def revision(self) -> str:
        """Changes whenever the samples may have."""

    def chunks(self, indices: Iterable[int]) -> Iterator[Chunk | Gap]:
        """Exactly one item for each index, read only when it is asked for."""
