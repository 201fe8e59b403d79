"""Estimates S(k, f) from pairs of channels, by the method of Beall, Kim and Powers (1982)."""

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._reader.raw_spectra import distinct_rows, transforms
from intershot._reader.samples import selected_spans, span_times
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.errors import InputError

# The number is odd, so that one wavenumber bin is centred on zero.
_N_WAVENUMBERS = 101


def wavenumber_spectrum(view: View, ref: Indices, cmp: Indices, *, is_vertical: bool) -> xr.Dataset:
    """Return S(k, f) and the mean wavenumber at each frequency.

    Each segment of each pair gives a local wavenumber at every frequency: its cross-phase over the
    pair's distance. S is the histogram of those, weighted by power. With `is_vertical`, only the
    distance in z counts.
    """
    shot, n_bins = view.shot, len(view.bins)
    offsets = shot.separations(ref, cmp)
    distances = offsets[1] if is_vertical else np.hypot(*offsets)
    if not (distances > 0).all():
        raise InputError("The two channels of a pair must be at different, known positions.")
    k_max = np.pi / distances.min()
    k_step = 2 * k_max / _N_WAVENUMBERS
    rows, indices = distinct_rows(ref, cmp)
    if len(shot.by_diagnostic(rows)) > 1:
        raise InputError("S(k, f) adds the channels' powers, so they must be of one diagnostic.")

    power, n_used = np.zeros(_N_WAVENUMBERS * n_bins), 0
    for _, spectra in transforms(view, rows):
        for (first, second), distance in zip(indices.T, distances, strict=True):
            is_valid = np.isfinite(spectra[first, :, 0] + spectra[second, :, 0])
            x, y = spectra[first, is_valid], spectra[second, is_valid]
            k_local = np.angle(x * y.conj()) / distance
            k_bins = np.clip(((k_local + k_max) // k_step).astype(int), 0, _N_WAVENUMBERS - 1)
            cells = k_bins * n_bins + np.arange(n_bins)
            weights = (np.abs(x) ** 2 + np.abs(y) ** 2) / 2
            power += np.bincount(cells.ravel(), weights.ravel(), len(power))
            n_used += len(x)
    density = power.reshape(-1, n_bins) / (k_step * n_used if n_used else np.nan)

    wavenumbers = (np.arange(_N_WAVENUMBERS) + 0.5) * k_step - k_max
    total = density.sum(axis=0)
    mean = wavenumbers @ density / np.where(total > 0, total, np.nan)
    name = "upward wavenumber" if is_vertical else "wavenumber from ref to cmp"
    units = _density_units(shot.power_units(ref, cmp))
    return xr.Dataset(
        {
            "power": (("wavenumber", "frequency"), density, about("S(k, f)", units)),
            "mean_wavenumber": ("frequency", mean, about(f"mean {name}", "rad/m")),
        },
        labels.frequency_coordinate(view)
        | {"wavenumber": ("wavenumber", wavenumbers, about(name, "rad/m"))},
        labels.provenance(view, span_times(selected_spans(view), shot.sample_rate)),
    )


def _density_units(power_units: str) -> str:
    """Divide the units of a spectral density, such as V^2/Hz, by rad/m."""
    squared = power_units.removesuffix("/Hz")
    return "m/(rad Hz)" if squared == "1" else f"{squared} m/(rad Hz)"
