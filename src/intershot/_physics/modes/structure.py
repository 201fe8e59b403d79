"""Describes a wave in space: its size, its centre, its wavenumber, and whether it travels."""

import numpy as np

from intershot._physics.search.waves import Wave
from intershot.kernels.spec.arrays import Complex128, Float64
from intershot.pipelines.core.geometry import Places

# A channel within this many standard errors of the largest counts as equally large.
_N_STANDARD_ERRORS = 2.0
# Phases that scatter by less than this, in rad, may differ only through cables and amplifiers.
_INSTRUMENT_PHASE = 0.3
_LEAST_STEP = 0.03


def amplitudes(wave: Wave) -> Float64:
    """Return each channel's RMS over the wave's life."""
    return np.asarray(np.abs(wave.pattern) * np.sqrt(max(0.0, wave.energy) / wave.duration))


def largest_rms(wave: Wave) -> float:
    """Return a wave's RMS, averaged over the channels in which it is largest within their noise.

    The single highest value would be biased upwards, the more so the more channels see a weak wave.
    """
    sizes, errors = np.abs(wave.pattern), wave.errors / np.sqrt(2)
    # A noisy channel is not chosen as the largest, and has little weight.
    top = reference(wave)
    alike = sizes >= sizes[top] - _N_STANDARD_ERRORS * np.sqrt(2) * errors[top]
    weights = np.minimum(errors[top] / errors[alike], 1) ** 2
    return float(np.average(amplitudes(wave)[alike], weights=weights))


def reference(wave: Wave) -> int:
    """Return the index of the channel in which a wave is surely largest."""
    return int(np.argmax(np.abs(wave.pattern) - _N_STANDARD_ERRORS * wave.errors))


def phase_spread(wave: Wave) -> float:
    """Return the RMS difference of the channels' phases from their mean, in rad."""
    phasors = np.exp(1j * np.angle(wave.pattern[wave.is_seen]))
    return float(np.sqrt(np.mean(np.angle(phasors * phasors.mean().conj()) ** 2)))


def has_structure(wave: Wave, places: Places) -> bool:
    """Tell from the phases alone whether a wave looks like the plasma's.

    Pick-up reaches all channels at once, with either sign, or a few with phases in no order.
    """
    if wave.is_seen.sum() < 2:
        return False
    noise = (wave.errors / np.abs(wave.pattern + 1e-300))[wave.is_seen]
    for first, second in (places.upward, places.outward):
        both = wave.is_seen[first] & wave.is_seen[second]
        if both.sum() < max(2, wave.is_seen.sum() / 2):
            continue
        steps = wave.pattern[second[both]] * wave.pattern[first[both]].conj()
        # Doubling the phases hides an inversion.
        mean = np.average((steps / np.abs(steps)) ** 2, weights=np.abs(steps))
        error = np.sqrt(2 * max(0.0, 1 - float(abs(mean))) / (len(steps) - 1))
        error = max(error, 2 * np.median(noise) / np.sqrt(len(steps)))
        if abs(mean) > 0.7 and abs(np.angle(mean)) > max(2 * _LEAST_STEP, 4 * error):
            return True
        # An island's signal changes sign once, at its centre, where it may be too weak to be seen.
        if not places.is_plane:
            seen = np.flatnonzero(wave.is_seen & places.is_known)
            in_order = wave.pattern[seen[np.argsort(places.line[0][seen])]]
            steps = in_order[1:] * in_order[:-1].conj()
        flips = np.flatnonzero(steps.real < 0)
        if abs(mean) > 0.9 and len(flips) == 1 and 0 < flips[0] < len(steps) - 1:
            return True
    phasors = (wave.pattern / np.abs(wave.pattern + 1e-300))[wave.is_seen]
    scatter = np.sqrt(max(0.0, 1 - float(abs(np.mean(phasors**2)))) / 2)
    return bool(wave.is_seen.mean() >= 0.75 and scatter > _INSTRUMENT_PHASE)


def locate(wave: Wave, places: Places) -> tuple[float, float, float]:
    """Return R and z of the centre of a wave's power, and its k_z. What is unknown is NaN."""
    is_seen = wave.is_seen & places.is_known
    if not is_seen.any():
        return np.nan, np.nan, np.nan
    weights = np.abs(wave.pattern[is_seen]) ** 2
    radius = np.average(places.x[is_seen], weights=weights)
    height = np.average(places.y[is_seen], weights=weights)
    lower, upper = places.upward
    both = is_seen[lower] & is_seen[upper]
    lower, upper = lower[both], upper[both]
    if len(lower) == 0:
        return radius, height, np.nan
    steps = wave.pattern[upper] * wave.pattern[lower].conj()
    rise, shift = places.y[upper] - places.y[lower], places.x[upper] - places.x[lower]
    return radius, height, _fit_wavenumber(steps, rise, shift)


def _fit_wavenumber(steps: Complex128, rise: Float64, shift: Float64) -> float:
    """Fit k_z to the phase steps between vertical neighbours.

    A step is k_z times the rise in z, plus k_R times the shift in R. k_R is fitted only if the
    pairs' directions differ enough. Steps across a phase inversion are off by pi, and are left out.
    """
    turns, root = np.linspace(-1, 1, 257), np.sqrt(np.abs(steps))
    trials = turns * np.pi / np.median(rise)
    offsets = (np.angle(steps) - np.outer(trials, rise)).astype(np.float32)  # for a fast cosine
    support = np.maximum(np.cos(offsets), 0) ** 2 @ root
    # Where as many steps are inverted as not, the longer wave is the likelier.
    guess = trials[np.argmax(support * (1 - np.abs(turns) / 4))]
    phases = guess * rise + np.angle(steps * np.exp(-1j * guess * rise))
    misfit = np.abs(phases - guess * rise)
    for limit in (np.pi / 2, np.pi / 4):
        kept = misfit <= max(limit, misfit.min())
        is_scattered = kept.sum() > 3 and np.std((shift / rise)[kept]) > 0.05
        design = np.column_stack([rise, shift] if is_scattered else [rise])
        fit = np.linalg.lstsq((design * root[:, None])[kept], (phases * root)[kept])[0]
        misfit = np.abs(phases - design @ fit)
    return float(fit[0])
