"""Measures the shape of each channel's distribution of values."""

from dataclasses import replace

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.filtering import filtered
from intershot._physics.labels import about
from intershot._reader.samples import selected_spans, span_times
from intershot._reader.view import View


def moments(view: View) -> xr.Dataset:
    """Return each channel's standard deviation, skewness and excess kurtosis, in the band."""
    shot = view.shot
    has_time = np.isfinite(view.interval).any()
    spans = selected_spans(view if has_time else _without_ramps(view))
    deviation, skewness, kurtosis = np.full((3, len(view.rows)), np.nan)
    for batch, signal in filtered(view, spans):
        for channel, row in enumerate(signal, batch.start):
            values = row[np.isfinite(row)]
            if len(values) and (spread := values.std()) > 0:
                standard = (values - values.mean()) / spread
                square = standard * standard
                deviation[channel] = spread
                skewness[channel] = np.mean(square * standard)
                kurtosis[channel] = np.mean(square * square) - 3
    about_deviation = labels.about_signal(shot, view.rows, "standard deviation")
    return xr.Dataset(
        {
            "deviation": ("channel", deviation, about_deviation),
            "skewness": ("channel", skewness, about("skewness")),
            "kurtosis": ("channel", kurtosis, about("excess kurtosis")),
        },
        labels.channel_coordinates(shot, view.rows, span_times(spans, shot.sample_rate)),
        labels.provenance(view, span_times(spans, shot.sample_rate)),
    )


def _without_ramps(view: View) -> View:
    """Leave out the chunks next to dark ones, unless there are no others.

    The plasma rises or falls in them, and that step would outweigh every fluctuation.
    """
    padded = np.pad(view.shot.is_dark, 1)
    follows_dark, precedes_dark = padded[:-2], padded[2:]
    chunks = view.plasma_chunks
    inner = chunks[~(follows_dark | precedes_dark)[chunks]]
    return replace(view, available=inner if len(inner) else chunks)
