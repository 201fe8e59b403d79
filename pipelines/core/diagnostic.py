"""A diagnostic: its channels, sample rate, geometry and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.core.channels import grid_cell, is_camera
from intershot.pipelines.core.geometry import Places, grid_neighbours

MAX_CHANNELS = 16_384


@dataclass(frozen=True)
class Calibration:
    """What turns each ECEI channel's counts into volts above its dark level."""

    volts_per_count: Float64
    dark_level: Float64
    dark_noise: Float64

    @classmethod
    def without_dark_level(cls, n_channels: int) -> "Calibration":
        """Normalise samples in any units by their mean alone."""
        return cls(np.ones(n_channels), np.zeros(n_channels), np.full(n_channels, np.nan))

    @property
    def has_dark_level(self) -> bool:
        """Whether there is a dark window. Without one, the samples need not be in volts."""
        return not (np.isnan(self.dark_noise).all() and (self.dark_level == 0).all())

    def select(self, rows: Sequence[int]) -> "Calibration":
        at = list(rows)
        return Calibration(self.volts_per_count[at], self.dark_level[at], self.dark_noise[at])


@dataclass(frozen=True)
class Digitiser:
    """What makes each channel's samples of a digitiser's integers: `counts * gain + offset`."""

    dtype: np.dtype[Any]
    """The type of the counts."""
    gain: Float64
    """It is NaN for a channel that has no samples."""
    offset: Float64

    def select(self, rows: Sequence[int] | Indices) -> "Digitiser":
        return Digitiser(self.dtype, self.gain[list(rows)], self.offset[list(rows)])

    def samples(self, counts: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Convert counts, as (channel, sample), to samples of this floating type."""
        # In float32, an offset that cancels most of the product would leave few digits.
        values = counts * self.gain[:, np.newaxis]
        if self.offset.any():
            values += self.offset[:, np.newaxis]
        return np.asarray(values, dtype)


@dataclass(frozen=True)
class TransferFunctions:
    """The phase that each channel's coil and electronics add, against frequency."""

    frequencies: Float64
    """The table's frequencies in Hz, in ascending order."""
    phases: Float64
    """The unwrapped angle of output over input in rad, as (channel, frequency). A lag is < 0."""

    def select(self, rows: Sequence[int]) -> "TransferFunctions":
        return TransferFunctions(self.frequencies, self.phases[list(rows)])

    def phases_at(self, frequencies: Float64) -> Float64:
        """Interpolate to (frequency, channel). Beyond the table, its nearest end holds."""
        return np.array([np.interp(frequencies, self.frequencies, row) for row in self.phases]).T


@dataclass(frozen=True)
class Diagnostic:
    """Everything about one instrument's record of a shot, except its samples and their times.

    Every reader and every stream gives one, and a store keeps it.
    """

    channels: tuple[str, ...]
    dtype: np.dtype[Any]
    sample_rate: float
    """The rate at which every channel is sampled, in Hz."""
    units: str = "1"
    """The units of the raw samples."""
    positions: Float64 | None = None
    """R and z in metres, as (2, channel)."""
    calibration: Calibration | None = None
    description: dict[str, Any] = field(default_factory=dict)
    """The file's layout and, where known, the shot and the device.

    A stream carries only whole numbers, and text of up to 200 characters.
    """
    notes: tuple[str, ...] = ()
    """Assumptions that the reader made, which the user should hear of."""
    phi: Float64 | None = None
    """Each channel's toroidal angle in rad, or NaN where it is unknown."""
    theta: Float64 | None = None
    """Each channel's poloidal angle in rad, or NaN where it is unknown."""
    gain: Float64 | None = None
    """Each channel's gain, negative if it is wired in reverse. Only mode numbers allow for it."""
    transfer: TransferFunctions | None = None
    choices: dict[str, str] = field(default_factory=dict)
    """How the reader understood the input, by the heading under which `inspect` shows it."""
    digitiser: Digitiser | None = None
    """Set if the input also gives the samples as integers, which a store then keeps instead."""

    @property
    def is_calibrated(self) -> bool:
        """Whether the samples are normalised to dT/T. Otherwise they are analysed as they are."""
        return self.calibration is not None

    @property
    def has_grid(self) -> bool:
        """Whether the channels' names give their rows and columns in a camera."""
        is_ecei = self.calibration is not None and self.calibration.has_dark_level
        return is_camera(self.channels) or (is_ecei and all(map(grid_cell, self.channels)))

    @property
    def has_places(self) -> bool:
        """Whether positions or a camera's grid say where any channel lies."""
        is_placed = self.positions is not None and np.isfinite(self.positions).all(axis=0).any()
        return bool(is_placed or self.has_grid)

    @property
    def analysed_units(self) -> str:
        """The units of the signal whose spectra are computed."""
        return "1" if self.is_calibrated else self.units

    @property
    def angles(self) -> dict[str, Float64]:
        """Those of `phi` and `theta` that are known, by name."""
        both = {"phi": self.phi, "theta": self.theta}
        return {name: values for name, values in both.items() if values is not None}

    def places(self, rows: Indices) -> Places:
        """Lay these channels out in a plane, for maps and for finding what lies above what."""
        positions = None if self.positions is None else self.positions[:, rows]
        return Places.of(np.array(self.channels)[rows], positions)

    def neighbours(self) -> list[tuple[int, int]]:
        """List the pairs that `analysis.pairs = "neighbours"` stands for, as channel indices.

        A camera's channel names give their place on a grid. The channels of any other diagnostic
        are taken to lie in a row, in their order.
        """
        if self.has_grid:
            return grid_neighbours(self.channels)
        return list(pairwise(range(len(self.channels))))

    def with_notes(self, *notes: str) -> "Diagnostic":
        return replace(self, notes=(*self.notes, *notes))

    def select(self, rows: Sequence[int]) -> "Diagnostic":
        """Keep only the channels with these indices."""
        return replace(
            self,
            channels=tuple(self.channels[row] for row in rows),
            positions=None if self.positions is None else self.positions[:, list(rows)],
            calibration=self.calibration and self.calibration.select(rows),
            phi=None if self.phi is None else self.phi[list(rows)],
            theta=None if self.theta is None else self.theta[list(rows)],
            gain=None if self.gain is None else self.gain[list(rows)],
            transfer=self.transfer and self.transfer.select(rows),
            digitiser=self.digitiser and self.digitiser.select(rows),
        )
