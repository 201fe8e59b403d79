"""The dark window, in which a channel sees no plasma, and what is measured there."""

from collections.abc import Sequence

import numpy as np

from intershot.kernels.arrays import Float64
from intershot.pipelines.errors import InputError
from intershot.pipelines.source import Calibration, Samples
from intershot.pipelines.timeline import Span, time_extent

_MAX_DARK_VALUES = 2**26


def usual_dark_window(spans: Sequence[Span], sample_rate: float) -> tuple[float, float]:
    """Before the plasma if the record starts before it, and otherwise at the record's end."""
    start, end = time_extent(spans, sample_rate)
    return (start + 0.001, start + 0.011) if start < 0 else (end - 0.01, end)


def check_dark_size(spans: Sequence[Span], n_channels: int) -> None:
    if sum(span.n_samples for span in spans) * n_channels > _MAX_DARK_VALUES:
        raise InputError("source.dark_window is too long to hold in memory; 10 ms is usual.")


def measure_dark(samples: Samples, volts_per_count: Float64) -> Calibration:
    """Each channel's median and deviation in the dark window, over its finite samples."""
    level, noise = np.full((2, len(samples)), np.nan)
    for channel, row in enumerate(samples):
        volts = row[np.isfinite(row)].astype(np.float64) * volts_per_count[channel]
        if len(volts):
            level[channel], noise[channel] = np.median(volts), np.std(volts)
    return Calibration(volts_per_count, level, noise)
