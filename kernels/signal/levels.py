"""Each channel's mean, deviation and pile-up at its extremes, and its calibration to dT/T."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit import kernel, summing_kernel
from intershot.kernels.spec.arrays import Float64, Indices

Preprocess: TypeAlias = Callable[[slice, Float64], None]
"""A function that gets some channels' rows and their float64 signal, and changes it in place."""


@dataclass(frozen=True)
class Levels:
    """The levels of a chunk's raw samples, with one value for each channel."""

    lowest: Float64
    highest: Float64
    mean: Float64
    deviation: Float64
    n_at_extreme: Indices
    """The number of samples at the lowest value or at the highest, whichever is more."""

    @classmethod
    def join(cls, parts: Sequence["Levels"]) -> "Levels":
        """Join the levels of consecutive batches of channels."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


class VoltageScale(NamedTuple):
    """A channel's voltage is its samples times `volts_per_count`, less `dark_level`."""

    volts_per_count: Float64
    dark_level: Float64

    def select(self, rows: slice) -> "VoltageScale":
        return VoltageScale(self.volts_per_count[rows], self.dark_level[rows])

    def volts(self, counts: Float64) -> Float64:
        return counts * self.volts_per_count - self.dark_level


def to_float64(
    samples: NDArray[Any], voltage: VoltageScale | None = None
) -> tuple[Float64, Levels]:
    """Copy (channel, sample) of any real type to float64, and measure its levels.

    With `voltage`, the copy is dT/T = V / mean(V) - 1. A mean of zero makes a channel non-finite.
    """
    signal = samples.astype(np.float64, order="C")
    lowest = samples.min(axis=1).astype(np.float64)
    highest = samples.max(axis=1).astype(np.float64)
    mean, deviation = np.empty((2, len(samples)))
    levels = Levels(lowest, highest, mean, deviation, np.empty(len(samples), np.int64))
    _measure(signal, lowest, highest, mean, deviation, levels.n_at_extreme)
    if voltage is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            _shift_and_scale(signal, mean, voltage.volts_per_count / voltage.volts(mean))
    return signal, levels


@summing_kernel
def _measure(
    signal: Float64,
    lowest: Float64,
    highest: Float64,
    means: Float64,
    deviations: Float64,
    n_at_extreme: Indices,
) -> None:
    """Fill the last three arrays. The sums start from the lowest value, to keep their digits."""
    for channel in range(len(signal)):
        row, low, high = signal[channel], lowest[channel], highest[channel]
        total = squares = 0.0
        n_lowest = n_highest = 0
        for sample in range(len(row)):
            excess = row[sample] - low
            total += excess
            squares += excess * excess
            n_lowest += row[sample] == low
            n_highest += row[sample] == high
        mean = total / len(row)
        means[channel] = low + mean
        deviations[channel] = np.sqrt(abs(squares / len(row) - mean * mean))
        n_at_extreme[channel] = max(n_lowest, n_highest)


@kernel
def _shift_and_scale(signal: Float64, offsets: Float64, gains: Float64) -> None:
    for channel in range(len(signal)):
        row, offset, gain = signal[channel], offsets[channel], gains[channel]
        for sample in range(len(row)):
            row[sample] = (row[sample] - offset) * gain
