"""A chunk's mean level, and the checks of a channel's health that need volts."""

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.arrays import Float64
from intershot.kernels.levels import Levels, Zero
from intershot.pipelines.source import Calibration, Samples

_LOW_SIGNAL_VOLTS = 0.01
_MAX_NOISE_TO_SIGNAL = 0.3
_SATURATED_VOLTS = 1e-3


def zero_of(calibration: Calibration) -> Zero:
    return Zero(calibration.volts_per_count, calibration.dark_level)


def mean_level(levels: Levels, calibration: Calibration) -> Float64:
    """Each channel's mean over the chunk, in volts above its dark level."""
    return zero_of(calibration).volts(levels.mean)


def has_low_signal(samples: Samples, levels: Levels, calibration: Calibration) -> NDArray[np.bool_]:
    """The median is at most 0.01 V, or the dark noise is over 0.3 of it."""
    least = calibration.dark_noise / _MAX_NOISE_TO_SIGNAL
    level = mean_level(levels, calibration)
    # A median lies within one deviation of the mean, so it is seldom worth its cost.
    deviation = levels.deviation * calibration.volts_per_count
    in_doubt = np.abs(level - np.maximum(least, _LOW_SIGNAL_VOLTS)) <= deviation
    for channel in np.flatnonzero(in_doubt):
        volts = np.median(samples[channel]) * calibration.volts_per_count[channel]
        level[channel] = volts - calibration.dark_level[channel]
    return (level <= _LOW_SIGNAL_VOLTS) | (level < least)


def is_saturated(levels: Levels, calibration: Calibration) -> NDArray[np.bool_]:
    deviation = levels.deviation * calibration.volts_per_count
    return (calibration.dark_noise < _SATURATED_VOLTS) | (deviation < _SATURATED_VOLTS)
