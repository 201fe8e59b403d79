"""Computes each channel's cross-correlation with a reference channel."""

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._reader.chunk_spectra import mean_spectra
from intershot._reader.view import View


def correlation(view: View, ref: int) -> xr.DataArray:
    """Return the correlation as (channel, lag), from the mean cross-spectra in the view's band."""
    shot, nfft = view.shot, view.segmenting.nfft
    # No band means every frequency, even if the run stored only some.
    in_band = view if view.band else view.narrowed(band=(0, None))
    spectra = mean_spectra(in_band, np.full_like(view.rows, ref), view.rows)
    lags = np.arange(nfft) - nfft // 2
    coordinates = labels.channel_coordinates(shot, view.rows, spectra.times) | {
        "lag": ("lag", lags / shot.sample_rate, shot.about("lag")),
        "ref": shot.channels[ref],
    }
    values = spectra.correlation(in_band.bins, nfft, lags)[0]
    attributes = about("cross-correlation") | labels.provenance(view, spectra.times)
    return xr.DataArray(values, coordinates, ("channel", "lag"), "cross_correlation", attributes)
