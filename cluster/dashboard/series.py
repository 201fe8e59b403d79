"""A shot's pulses as the arrays that the page draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.cluster.dashboard.history import Sample, Totals
from intershot.pipelines.engine.telemetry import SpectrogramColumn

_RATE_WINDOW_S = 2.0
_MAX_WIDTH = 800


def history(samples: Sequence[Sample]) -> dict[str, NDArray[np.float64]]:
    """Rates in MB/s over the last two seconds, and delays in s."""
    elapsed = np.array([sample.elapsed for sample in samples])
    earlier = np.maximum(elapsed - _RATE_WINDOW_S, elapsed[0])
    series = {"elapsed": elapsed, "delay": np.array([sample.delay for sample in samples])}
    for way in ("input", "output"):
        total = np.array([getattr(sample, f"{way}_bytes") for sample in samples]) / 1e6
        gained, span = total - np.interp(earlier, elapsed, total), elapsed - earlier
        series[way] = np.divide(gained, span, out=np.zeros_like(span), where=span > 0)
    return series


def stage_milliseconds(totals: Totals) -> dict[str, float]:
    """The mean for one chunk."""
    return {
        stage: 1e3 * seconds / max(1, totals.counts["received" if stage == "receive" else "done"])
        for stage, seconds in totals.stage_seconds.items()
    }


def spectrogram(columns: Sequence[SpectrogramColumn]) -> dict[str, Any]:
    """An image in dB on a regular grid of s and kHz, with NaN where no chunk is done."""
    starts = np.array([column.t_start for column in columns])
    ends = starts + [column.duration for column in columns]
    first, span = starts.min(), ends.max() - starts.min()
    width = min(_MAX_WIDTH, max(1, round(span / (ends - starts).max())))
    places = (((starts + ends) / 2 - first) / span * width).astype(int)
    decibels = np.array([np.frombuffer(column.decibels, np.float16) for column in columns])
    image = np.full((width, decibels.shape[1]), np.nan, np.float32)
    for place, values in zip(places, np.where(np.isinf(decibels), np.nan, decibels), strict=True):
        np.fmax(image[place], values, out=image[place])
    low, high = (edge / 1e3 for edge in columns[-1].band)
    return {"image": image.T.copy(), "x": first, "dw": span, "y": low, "dh": high - low}


def colour_limits(image: NDArray[np.float32]) -> tuple[float, float] | None:
    """From the noise floor to the usual peak, so that one violent chunk does not dim the rest."""
    peaks = np.fmax.reduce(image, axis=0)
    if np.isnan(peaks).all():
        return None
    return float(np.nanpercentile(image, 2)), float(np.nanpercentile(peaks, 90))
