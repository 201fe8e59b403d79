"""Reduces the spectra in a band to one number for each channel or vertical pair."""

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._reader.chunk_spectra import chunk_spectra, mean_spectra
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64


def band_rms(view: View) -> xr.DataArray:
    """Return the RMS in the view's band, as (time, channel)."""
    shot, chunks, rows = view.shot, view.chunks, view.rows
    parts = [_rms(view, part.ref_power) for part in chunk_spectra(view, chunks, rows, rows)]
    times = shot.chunk_times(chunks)
    coordinates = labels.time_coordinates(shot, times)
    coordinates |= labels.channel_coordinates(shot, rows, times)
    attributes = labels.about_rms(shot, rows) | labels.provenance(view, times)
    return xr.DataArray(np.concatenate(parts), coordinates, ("time", "channel"), "rms", attributes)


def rms_map(view: View) -> xr.DataArray:
    """Return each channel's RMS in the view's band, over all of the view's time."""
    spectra = mean_spectra(view, view.rows, view.rows)
    coordinates = labels.channel_coordinates(view.shot, view.rows, spectra.times)
    attributes = labels.about_rms(view.shot, view.rows) | labels.provenance(view, spectra.times)
    return xr.DataArray(_rms(view, spectra.ref_power[0]), coordinates, "channel", "rms", attributes)


def coherence_map(view: View, ref: int | None) -> xr.Dataset:
    """Return the coherence and phase of `ref` with each channel, or of vertical neighbours."""
    shot = view.shot
    if ref is None:
        refs, cmps = view.vertical_neighbours()
    else:
        refs, cmps = np.full_like(view.rows, ref), view.rows
    spectra = mean_spectra(view, refs, cmps)
    if ref is None:
        dimension, coordinates = "pair", labels.pair_coordinates(shot, refs, cmps, spectra.times)
    else:
        dimension, coordinates = "channel", labels.channel_coordinates(shot, cmps, spectra.times)
        coordinates["ref"] = shot.channels[ref]
    # Magnitudes are summed, since the phase of turbulence turns across a band, and so the complex
    # sum would cancel.
    scale = np.sum(np.sqrt(spectra.ref_power[0]) * np.sqrt(spectra.cmp_power[0]), axis=1)
    coherence = np.abs(spectra.cross[0]).sum(axis=1) / np.where(scale > 0, scale, np.nan)
    phase = np.angle(spectra.cross[0].sum(axis=1))
    n_independent = np.where(scale > 0, spectra.n_independent[0], np.nan)
    return xr.Dataset(
        {
            "coherence": (dimension, coherence, about("coherence")),
            "cross_phase": (dimension, phase, about("cross-phase", "rad")),
            "noise_level": (
                dimension,
                np.sqrt(np.pi / (4 * n_independent)),
                about("mean coherence of unrelated signals"),
            ),
        },
        coordinates,
        labels.provenance(view, spectra.times),
    )


def _rms(view: View, power: Float64) -> Float64:
    """Return the root of a spectral density's integral along its last axis."""
    return np.asarray(np.sqrt(power.sum(axis=-1) * view.bin_width))
