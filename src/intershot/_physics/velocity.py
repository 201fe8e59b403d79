"""Fits the vertical phase velocity to the cross-phase of neighbouring channels."""

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._reader.chunk_spectra import mean_spectra
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.significance import coherence_level, phase_error

# This is the probability that noise alone makes any bin of the band significant.
_FALSE_ALARM_PROBABILITY = 0.01
_TRIAL_DELAYS_PER_SAMPLE = 64
# Each whole turn of the phase costs this much log-likelihood, so that a longer delay wins only if
# the phase's slope calls for it.
_PENALTY_PER_TURN = 6.0
# A larger total weight would make the likelihood's peaks narrower than the trial delays' spacing.
_MAX_TOTAL_WEIGHT = 3000.0
_MIN_ERROR_RAD = 1e-4


def phase_velocity(view: View) -> xr.Dataset:
    """Return the upward velocity, its error and the delay, for each pair of vertical neighbours."""
    shot, bins, segmenting = view.shot, np.array(view.bins), view.segmenting
    lower, upper = view.vertical_neighbours()
    rise = shot.separations(lower, upper)[1]
    spectra = mean_spectra(view, lower, upper)
    coherence, n_independent = spectra.coherence[0], spectra.n_independent[0][:, None]
    level = coherence_level(n_independent, _FALSE_ALARM_PROBABILITY / len(bins))
    is_significant = (coherence > level) & (bins > 0)
    errors = np.maximum(phase_error(coherence, n_independent), _MIN_ERROR_RAD)
    weights = np.where(is_significant, errors**-2, 0)
    phases = np.where(is_significant, spectra.phase[0], 0)

    delays, spreads = np.full((2, len(lower)), np.nan)
    for pair in np.flatnonzero(is_significant.any(axis=1)):
        delays[pair], spreads[pair] = _fit_delay(phases[pair], weights[pair], bins, segmenting.nfft)
    # Neighbouring bins of a windowed spectrum are correlated, so the fit's error is too small.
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
        labels.pair_coordinates(shot, lower, upper, spectra.times),
        labels.provenance(view, spectra.times),
    )


def _fit_delay(phase: Float64, weights: Float64, bins: Indices, nfft: int) -> tuple[float, float]:
    """Fit phase = omega * delay, and return the delay and its standard error, in samples.

    The phase is unwrapped about the likeliest line. Unwrapping from bin to bin would let one stray
    bin shift all the later ones by a turn.
    """
    omega = 2 * np.pi * bins / nfft  # in radians a sample
    # One zero-padded FFT gives the log-likelihood of every trial delay.
    phasors = np.zeros(nfft * _TRIAL_DELAYS_PER_SAMPLE, complex)
    phasors[bins] = weights * min(1, _MAX_TOTAL_WEIGHT / weights.sum()) * np.exp(1j * phase)
    trials = np.fft.fftfreq(len(phasors), 1 / nfft)
    n_turns = np.abs(trials) * np.average(omega, weights=weights) / (2 * np.pi)
    likelihood = np.fft.fft(phasors).real - _PENALTY_PER_TURN * n_turns
    line = omega * trials[np.argmax(likelihood)]
    unwrapped = line + np.angle(np.exp(1j * (phase - line)))
    inverse_variance = np.sum(weights * omega**2)
    return np.sum(weights * omega * unwrapped) / inverse_variance, inverse_variance**-0.5
