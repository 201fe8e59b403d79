"""Each channel's mean, deviation and pile-up at its extremes, for calibration and health."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.arrays import Float64, Indices
from intershot.kernels.jit import kernel, summing_kernel


@dataclass(frozen=True)
class Levels:
    """One value a channel."""

    lowest: Float64
    highest: Float64
    mean: Float64
    deviation: Float64
    n_at_extreme: Indices
    """How many samples equal the lowest value, or the highest if that is more."""


def to_float64(samples: NDArray[Any]) -> tuple[Float64, Levels]:
    """Copy (channel, sample) of any real type, measuring each row while it is in cache."""
    n_channels = len(samples)
    signal = np.empty(samples.shape)
    lowest = samples.min(axis=1).astype(np.float64)
    highest = samples.max(axis=1).astype(np.float64)
    mean, deviation = np.empty((2, n_channels))
    n_at_extreme = np.empty(n_channels, np.int64)
    for channel, row in enumerate(signal):
        row[:] = samples[channel]
        measured = _measure(row, lowest[channel], highest[channel])
        mean[channel], deviation[channel], n_at_extreme[channel] = measured
    return signal, Levels(lowest, highest, mean, deviation, n_at_extreme)


@summing_kernel
def _measure(row: Float64, lowest: float, highest: float) -> tuple[float, float, int]:
    total = squares = 0.0
    n_lowest = n_highest = 0
    for sample in range(len(row)):
        excess = row[sample] - lowest
        total += excess
        squares += excess * excess
        n_lowest += row[sample] == lowest
        n_highest += row[sample] == highest
    mean = total / len(row)
    return lowest + mean, np.sqrt(abs(squares / len(row) - mean * mean)), max(n_lowest, n_highest)


@kernel
def shift_and_scale(signal: Float64, offsets: Float64, gains: Float64) -> None:
    """signal = (signal - offset) gain for each channel, in place."""
    for channel in range(len(signal)):
        row, offset, gain = signal[channel], offsets[channel], gains[channel]
        for sample in range(len(row)):
            row[sample] = (row[sample] - offset) * gain
