"""The unit in which float32 holds a shot's cross-power."""

import math

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.arrays import Float64
from intershot.pipelines.source import Samples

# Decades of mean spectral density that leave float32 room for a stop band 28 decades below
# and for a signal that grows during the shot.
_PLAIN_DECADES = (-12, 20)
# Below this, float32 is denormal and has under 4 digits.
_SMALLEST_POWER = 1e-41


def spectral_decades(samples: Samples, sample_rate: float) -> list[float]:
    """Roughly log10 of the mean spectral density, for each channel that has one."""
    with np.errstate(all="ignore"):  # flat and non-finite channels drop out below
        spread = samples.max(axis=1).astype(np.float64) - samples.min(axis=1)
        decades = 2 * np.log10(spread) - math.log10(sample_rate)
    return list(decades[np.isfinite(decades)])


def choose_power_scale(decades: list[float]) -> float:
    """1 where the signal's units allow it, else a power of ten."""
    if not decades or _PLAIN_DECADES[0] <= min(decades) <= max(decades) <= _PLAIN_DECADES[1]:
        return 1.0
    exponent = round((min(decades) + max(decades) - sum(_PLAIN_DECADES)) / 2)
    return float(f"1e{max(-300, min(exponent, 300))}")


def is_out_of_range(auto_power: Float64, power_scale: float) -> NDArray[np.bool_]:
    """For each channel, whether float32 cannot hold its strongest bin in that unit."""
    peak = auto_power.max(axis=1)
    largest = float(np.finfo(np.float32).max)
    return np.asarray((peak > largest * power_scale) | (peak < _SMALLEST_POWER * power_scale))
