"""The vertical phase velocity, from the unwrapped phase of neighbours."""

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.geometry import separations, vertical_neighbours
from intershot._physics.labels import about
from intershot._reader.chunk_spectra import mean_spectra
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.significance import coherence_level, phase_error

# That noise makes any bin of the band significant.
_CHANCE = 0.01
_DELAYS_PER_SAMPLE = 64
# In units of log-likelihood: a further turn of the phase must be called for by its slope.
_COST_OF_A_TURN = 6.0
# With more, the grid of delays would be too coarse to compare two turns.
_MOST_WEIGHT = 3000.0
_LEAST_ERROR_RAD = 1e-4


def phase_velocity(view: View) -> xr.Dataset:
    shot, bins, segmenting = view.shot, np.array(view.bins), view.segmenting
    lower, upper = vertical_neighbours(shot, view.rows)
    rise = separations(shot, lower, upper)[1]
    spectra = mean_spectra(view, lower, upper)
    coherence, n_independent = spectra.coherence[0], spectra.n_independent[0][:, None]
    is_significant = (coherence > coherence_level(n_independent, _CHANCE / len(bins))) & (bins > 0)
    errors = np.maximum(phase_error(coherence, n_independent), _LEAST_ERROR_RAD)
    weights = np.where(is_significant, errors**-2, 0)
    phases = np.where(is_significant, spectra.phase[0], 0)

    delays, spreads = np.full((2, len(lower)), np.nan)
    for pair in np.flatnonzero(is_significant.any(axis=1)):
        delays[pair], spreads[pair] = _fit_delay(phases[pair], weights[pair], bins, segmenting.nfft)
    # Neighbouring bins of a windowed spectrum repeat each other.
    spreads *= np.sqrt(np.clip(is_significant.sum(axis=1), 1, segmenting.bins_per_independent))
    delays, spreads = delays / shot.sample_rate, spreads / shot.sample_rate
    with np.errstate(divide="ignore"):  # no delay is an infinite velocity
        velocity, error = rise / delays, rise * spreads / delays**2
    return xr.Dataset(
        {
            "velocity": ("pair", velocity, about("upward phase velocity", "m/s")),
            "velocity_error": ("pair", error, about("standard deviation of velocity", "m/s")),
            "delay": ("pair", delays, about("lag of the upper channel", "s")),
        },
        labels.pair_coordinates(shot, lower, upper),
        labels.provenance(view, spectra.times),
    )


def _fit_delay(phase: Float64, weights: Float64, bins: Indices, nfft: int) -> tuple[float, float]:
    """In samples, with its error: the line through the origin that the phase follows."""
    turning = 2 * np.pi * bins / nfft
    # Unwrapped about the best line and not from bin to bin, where one stray bin slips all others.
    phasors = np.zeros(nfft * _DELAYS_PER_SAMPLE, complex)
    phasors[bins] = weights * min(1, _MOST_WEIGHT / weights.sum()) * np.exp(1j * phase)
    trials = np.fft.fftfreq(len(phasors), 1 / nfft)
    n_turns = np.abs(trials) * np.average(turning, weights=weights) / (2 * np.pi)
    line = turning * trials[np.argmax(np.fft.fft(phasors).real - _COST_OF_A_TURN * n_turns)]
    unwrapped = line + np.angle(np.exp(1j * (phase - line)))
    stiffness = np.sum(weights * turning**2)
    return np.sum(weights * turning * unwrapped) / stiffness, stiffness**-0.5
