"""ECEI calibration: the dark level, a chunk's mean level, and the health checks that need volts.

A channel's dark level is its voltage without plasma, and is measured in the dark window.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.signal.levels import Levels, VoltageScale
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.diagnostic import Calibration
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.timeline import Span, time_extent

# The dark window is held in memory whole. This counts the samples of all channels.
_MAX_DARK_VALUES = 2**26
# A channel's signal is low if its median, above the dark level, fails either of these limits.
_LOW_SIGNAL_VOLTS = 0.01
_MAX_NOISE_TO_SIGNAL = 0.3
# A channel that varies less than this is stuck at the end of its digitiser's range.
SATURATED_VOLTS = 1e-3


def usual_dark_window(spans: Sequence[Span], sample_rate: float) -> tuple[float, float]:
    """Choose 10 ms near the record's start if that is before t = 0, or else its last 10 ms."""
    start, end = time_extent(spans, sample_rate)
    return (start + 0.001, start + 0.011) if start < 0 else (end - 0.01, end)


def check_dark_size(spans: Sequence[Span], n_channels: int) -> None:
    if sum(span.n_samples for span in spans) * n_channels > _MAX_DARK_VALUES:
        raise InputError("source.dark_window is too long to hold in memory; 10 ms is usual.")


def measure_dark(samples: Samples, volts_per_count: Float64) -> Calibration:
    """Measure each channel's median and standard deviation over its finite dark samples."""
    level, noise = np.full((2, len(samples)), np.nan)
    for channel, row in enumerate(samples):
        volts = row[np.isfinite(row)].astype(np.float64) * volts_per_count[channel]
        if len(volts):
            level[channel], noise[channel] = np.median(volts), np.std(volts)
    return Calibration(volts_per_count, level, noise)


def voltage_scale(calibration: Calibration) -> VoltageScale:
    return VoltageScale(calibration.volts_per_count, calibration.dark_level)


def mean_level(levels: Levels, calibration: Calibration) -> Float64:
    """Return each channel's mean over the chunk, in volts above its dark level."""
    return voltage_scale(calibration).volts(levels.mean)


def has_low_signal(samples: Samples, levels: Levels, calibration: Calibration) -> NDArray[np.bool_]:
    """Flag the channels whose median is at most 0.01 V, or whose dark noise is over 0.3 of it.

    Without a dark level the units are unknown, so a mean that is within the deviation is low.
    """
    if not calibration.has_dark_level:
        return np.asarray(np.abs(levels.mean) <= levels.deviation)
    noise_limit = calibration.dark_noise / _MAX_NOISE_TO_SIGNAL
    level = mean_level(levels, calibration)
    # The median is costly, and lies within one standard deviation of the mean. So the mean stands
    # in for it unless the limit is that near.
    deviation = levels.deviation * calibration.volts_per_count
    in_doubt = np.abs(level - np.maximum(noise_limit, _LOW_SIGNAL_VOLTS)) <= deviation
    for channel in np.flatnonzero(in_doubt):
        volts = np.median(samples[channel]) * calibration.volts_per_count[channel]
        level[channel] = volts - calibration.dark_level[channel]
    return (level <= _LOW_SIGNAL_VOLTS) | (level < noise_limit)


def is_saturated(levels: Levels, calibration: Calibration) -> NDArray[np.bool_]:
    """Flag the channels that hardly vary, in the dark window or in this chunk."""
    if not calibration.has_dark_level:
        return np.zeros(len(levels.mean), np.bool_)
    deviation = levels.deviation * calibration.volts_per_count
    return (calibration.dark_noise < SATURATED_VOLTS) | (deviation < SATURATED_VOLTS)
