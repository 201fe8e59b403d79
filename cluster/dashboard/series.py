"""Turn a shot's history into the arrays that the page draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.cluster.dashboard.history import Sample, Totals
from intershot.pipelines.engine.telemetry import SpectrogramColumn

_RATE_WINDOW_S = 2.0
_MAX_WIDTH = 800


def rates_and_delays(samples: Sequence[Sample]) -> dict[str, NDArray[np.float64]]:
    """Return, for each sample, the rates in MB/s over the last two seconds and the delay in s."""
    elapsed = np.array([sample.elapsed for sample in samples])
    earlier = np.maximum(elapsed - _RATE_WINDOW_S, elapsed[0])
    series = {"elapsed": elapsed, "delay": np.array([sample.delay for sample in samples])}
    for direction in ("input", "output"):
        total = np.array([getattr(sample, f"{direction}_bytes") for sample in samples]) / 1e6
        gained, span = total - np.interp(earlier, elapsed, total), elapsed - earlier
        series[direction] = np.divide(gained, span, out=np.zeros_like(span), where=span > 0)
    return series


def stage_milliseconds(totals: Totals) -> dict[str, float]:
    """Return the mean time that one chunk spent in each stage."""
    return {
        stage: 1e3 * seconds / max(1, totals.counts["received" if stage == "receive" else "done"])
        for stage, seconds in totals.stage_seconds.items()
    }


def spectrogram(columns: Sequence[SpectrogramColumn]) -> dict[str, Any]:
    """Return the arguments of Bokeh's `image`: dB on a regular grid of s and kHz.

    It is NaN where no chunk is done. Chunks that share a pixel show their maximum.
    """
    starts = np.array([column.t_start for column in columns])
    ends = starts + [column.duration for column in columns]
    first, span = starts.min(), ends.max() - starts.min()
    width = min(_MAX_WIDTH, max(1, round(span / (ends - starts).max())))
    pixels = (((starts + ends) / 2 - first) / span * width).astype(int)
    decibels = np.array([np.frombuffer(column.decibels, np.float16) for column in columns])
    image = np.full((width, decibels.shape[1]), np.nan, np.float32)
    for pixel, values in zip(pixels, np.where(np.isinf(decibels), np.nan, decibels), strict=True):
        np.fmax(image[pixel], values, out=image[pixel])
    low, high = (edge / 1e3 for edge in columns[-1].band)
    return {"image": image.T.copy(), "x": first, "dw": span, "y": low, "dh": high - low}


def colour_limits(image: NDArray[np.float32]) -> tuple[float, float] | None:
    """Return the noise floor and the usual peak in dB, or None for a blank image.

    The highest peak is not used, since one violent chunk would then dim the rest.
    """
    peaks = np.fmax.reduce(image, axis=0)
    if np.isnan(peaks).all():
        return None
    return float(np.nanpercentile(image, 2)), float(np.nanpercentile(peaks, 90))
