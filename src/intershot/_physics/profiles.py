"""Measures a mode's amplitude and phase along R, from the raw signal.

The mode is followed from segment to segment as the band's strongest peak, so its frequency may
drift. Its pattern is the one factor that explains the channels' cross-spectra on that path.
"""

from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from intershot._physics import labels
from intershot._physics.inversion import is_seen, radial_line, radial_profile, row_profiles
from intershot._physics.labels import about
from intershot._reader import segments
from intershot._reader.flux import equilibrium_in
from intershot._reader.raw_spectra import transforms
from intershot._reader.samples import selected_spans, span_times
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Complex128, Float64, Indices
from intershot.kernels.spec.significance import coherence_level
from intershot.pipelines.core.errors import InputError

# A line fills this many bins on either side of its peak, which is the main lobe of a Hann window.
_LOBE_BINS = 2
# A peak that is wider, such as a fast chirp's, reaches down to this share of its height.
_FOOT = 0.03
# One span is cut into segments of at most this share of it, so that the errors can be estimated.
_LONGEST_SHARE = 1 / 6
# Unrelated channels pass for a mode at most this often.
_FALSE_ALARMS = 1e-3
_N_TURNS = 200


def mode_profile(view: View, ref: int | None) -> xr.Dataset:
    """Return the profile of the strongest mode in the band, or of the strongest one in `ref`."""
    shot, view = view.shot, _with_segments(with_radii(view))
    rows = view.rows if ref is None or ref in view.rows else np.append(view.rows, ref)
    at_ref = None if ref is None else rows.tolist().index(ref)
    matrix, n_independent, frequency = _along_ridge(view, rows, at_ref)
    amplitudes, errors = _common_pattern(matrix, n_independent)
    is_known = is_seen(amplitudes, errors)
    if at_ref is not None and not is_known[at_ref]:
        raise InputError(f"{shot.channels[rows[at_ref]]} shares no mode with the channels here.")

    diagnostic, own = shot.diagnostic.select(view.rows.tolist()), slice(len(view.rows))
    places = radial_line(diagnostic.positions) or shot.diagnostic.places(view.rows)
    equilibrium = equilibrium_in(view)
    axis = np.nan if equilibrium is None else equilibrium.axis[0]
    profile = radial_profile(places, amplitudes[own], errors[own], axis)
    every_row = row_profiles(places, amplitudes[own], errors[own], axis)
    heights = [places.y[it.indices].mean() if places.labels[1] else np.nan for it in every_row]
    chosen = profile.indices
    if at_ref is None:
        at_ref = int(chosen[np.argmax(np.where(is_known, np.abs(amplitudes), 0)[chosen])])
    sizes = np.abs(amplitudes)
    lags = np.where(is_known, np.angle(amplitudes * amplitudes[at_ref].conj()), np.nan)
    # Half of a complex error's variance lies along the amplitude, and half across it.
    errors = errors / np.sqrt(2)
    phase_errors = errors / np.where(is_known, sizes, np.nan)
    times = span_times(selected_spans(view), shot.sample_rate)
    about_rms = labels.about_rms(shot, view.rows)
    return xr.Dataset(
        {
            "amplitude": ("channel", sizes[chosen], about_rms),
            "amplitude_error": ("channel", errors[chosen], about("error", about_rms["units"])),
            "cross_phase": ("channel", lags[chosen], about("phase lag", "rad")),
            "phase_error": ("channel", phase_errors[chosen], about("error of the lag", "rad")),
            "frequency": ((), frequency, about("mean frequency", "Hz")),
            "inversion_radius": ((), profile.inversion_radius, about("inversion radius", "m")),
            "inversion_uncertainty": ((), profile.uncertainty, about("its uncertainty", "m")),
            "row_inversion_radius": (
                "row",
                [it.inversion_radius for it in every_row],
                about("inversion radius", "m"),
            ),
        },
        labels.channel_coordinates(shot, view.rows[chosen], times)
        | {
            "ref": shot.channels[rows[at_ref]],
            "row_z": ("row", heights, shot.about("z")),
        },
        labels.provenance(view, times),
    )


def with_radii(view: View) -> View:
    """Keep one diagnostic's channels that have a position, or refuse if those make no profile."""
    positions, rows = view.shot.diagnostic.positions, view.rows[:0]
    if positions is not None:
        given = positions[:, view.rows]
        line = radial_line(given)
        rows = view.rows[line.is_known if line else np.isfinite(given).all(axis=0)]
        rows = rows[view.shot.by_diagnostic(rows)[0]] if len(rows) else rows
    if positions is None or len(np.unique(positions[0, rows])) < 2:
        raise InputError(
            "A profile needs at least two channels at different, known R, and their z if some "
            "share an R. If the input lacks the positions, analyse it again with source.geometry."
        )
    return replace(view, rows=rows)


def _with_segments(view: View) -> View:
    if view.nfft is not None:
        return view
    total = sum(span.n_samples for span in selected_spans(view))
    longest = min(segments.resolving_length(view), max(16, int(_LONGEST_SHARE * total)))
    return segments.with_fitting_segments(view, longest)


def _along_ridge(
    view: View, rows: Indices, at_ref: int | None
) -> tuple[Complex128, Float64, float]:
    """Return the channels' covariance on the mode's path, and its mean frequency.

    Between them stands each channel's number of independent values.
    """
    # A peak at the band's edge has half of its lobe outside. The bin at 0 Hz has no phase.
    bins, width = view.bins, view.bin_width
    wider = view.narrowed(
        band=(max(1, bins[0] - _LOBE_BINS) * width, (bins[-1] + _LOBE_BINS) * width)
    )
    in_band = np.isin(wider.bins, bins)
    matrix, shared = np.zeros((len(rows), len(rows)), complex), np.zeros((len(rows), len(rows)))
    spectrum, is_used, n_cells = np.zeros(len(wider.bins)), [], 0
    for _, stft in transforms(wider, rows):
        is_used.append(np.isfinite(stft[..., 0]))
        stft[~is_used[-1]] = 0
        power = stft.real**2 + stft.imag**2
        # Each channel has one vote, whatever its units and its gain.
        totals = power.sum(axis=(1, 2)) / np.maximum(is_used[-1].sum(axis=1), 1)
        votes = np.divide(1, totals, out=np.zeros(len(rows)), where=totals > 0)
        heights = np.tensordot(votes, power, 1) if at_ref is None else power[at_ref]
        on_ridge = _ridge(heights, in_band)
        cells = stft[:, on_ridge]
        matrix += cells.conj() @ cells.T
        shared += is_used[-1].astype(float) @ is_used[-1].T
        spectrum += np.sum(heights * on_ridge, axis=0)
        n_cells += cells.shape[1]
    if np.count_nonzero(matrix.diagonal()) < 2 or not spectrum.any():
        raise InputError("ref, or all channels but one, are masked in this time.")
    is_unmasked = np.hstack(is_used)
    n_independent = segments.n_independent(view, is_unmasked)
    _check_is_coherent(matrix, n_independent)
    n_bins = max(1, n_cells / is_unmasked.shape[1] / view.segmenting.bins_per_independent)
    frequency = float(np.average(wider.frequencies, weights=spectrum))
    matrix *= width / np.maximum(shared, 1)
    return matrix, n_bins * n_independent, frequency


def _check_is_coherent(matrix: Complex128, n_independent: Float64) -> None:
    """Refuse to fit noise, in which the fit would find a pattern all the same."""
    sizes = np.sqrt(matrix.diagonal().real)
    first, second = np.nonzero(np.triu(np.outer(sizes > 0, sizes > 0), 1))
    counts = np.minimum(n_independent[first], n_independent[second])
    levels = coherence_level(counts, _FALSE_ALARMS / len(counts))
    if not np.any(np.abs(matrix[first, second]) > levels * sizes[first] * sizes[second]):
        raise InputError(
            "No two channels are coherent in this band and time, so there is no mode to measure. "
            "The method modes lists those that there are. A short one may need a lower nfft."
        )


def _ridge(heights: Float64, in_band: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark, in (segment, bin), the hill round each segment's highest peak within the band."""
    peaks = np.argmax(np.where(in_band, heights, -1), axis=1, keepdims=True)
    floor = np.median(heights, axis=1, keepdims=True)
    is_low = heights < floor + _FOOT * (np.take_along_axis(heights, peaks, 1) - floor)
    hills = np.cumsum(is_low, axis=1)
    on_hill = ~is_low & in_band & (hills == np.take_along_axis(hills, peaks, 1))
    return np.asarray(on_hill | (np.abs(np.arange(len(in_band)) - peaks) <= _LOBE_BINS))


def _common_pattern(matrix: Complex128, n_independent: Float64) -> tuple[Complex128, Float64]:
    """Fit a conj(a) to a covariance matrix, and return the RMS amplitudes a with their errors.

    The diagonal holds each channel's own noise too, so it is left out of the fit.
    """
    sizes = np.sqrt(matrix.diagonal().real)
    live = np.flatnonzero(sizes > 0)
    coherency = matrix[np.ix_(live, live)] / np.outer(sizes[live], sizes[live])
    values, vectors = np.linalg.eigh(coherency)
    loadings = np.sqrt(values[-1]) * vectors[:, -1]
    np.fill_diagonal(coherency, 0)
    for _ in range(_N_TURNS):
        others = np.sum(np.abs(loadings) ** 2) - np.abs(loadings) ** 2
        loadings = (loadings + coherency @ loadings / np.maximum(others, 1e-12)) / 2
        loadings /= np.maximum(np.abs(loadings), 1)
    shares = np.abs(loadings) ** 2
    # A channel is measured against the others, and the mode is this share of their weighted sum.
    signal = shares.sum() - shares
    noise = np.sum(shares * (1 - shares)) - shares * (1 - shares)
    purity = signal**2 / np.maximum(signal**2 + noise, 1e-300)
    variances = (1 - shares * purity) / np.maximum(purity * (n_independent[live] - 1), 1e-12)
    amplitudes, errors = np.full(len(sizes), np.nan, complex), np.full(len(sizes), np.nan)
    amplitudes[live], errors[live] = loadings * sizes[live], np.sqrt(variances) * sizes[live]
    return amplitudes, errors
