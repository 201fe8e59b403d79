"""A diagnostic: its channels, sample rate, geometry and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64

MAX_CHANNELS = 16_384


@dataclass(frozen=True)
class Calibration:
    """What turns an ECEI channel's counts into volts above its dark level."""

    volts_per_count: Float64
    dark_level: Float64
    dark_noise: Float64


@dataclass(frozen=True)
class Diagnostic:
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

    def noting(self, *notes: str) -> "Diagnostic":
        return replace(self, notes=(*self.notes, *notes))

    def select(self, rows: Sequence[int]) -> "Diagnostic":
        at, known = list(rows), self.calibration
        return replace(
            self,
            channels=tuple(self.channels[row] for row in rows),
            positions=None if self.positions is None else self.positions[:, at],
            calibration=known
            and Calibration(known.volts_per_count[at], known.dark_level[at], known.dark_noise[at]),
        )
