"""Tests whether a track is coherent, and measures its amplitude and phase in each channel."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from intershot._physics.modes.lines import Line
from intershot._physics.modes.tracks import Track, needed_surplus
from intershot._reader.raw_spectra import multiply
from intershot._reader.samples import chunk_span, read_signal
from intershot._reader.view import View
from intershot.kernels.reference import CrossSpectra, average, transform_bins
from intershot.kernels.spec.arrays import Complex128, Float64, Indices
from intershot.kernels.spec.significance import coherence_level

_MAX_CHUNKS_PER_TRACK = 6
# Reading and transforming the raw chunks is most of a report's time.
_CHUNKS_IN_ALL = 120
# These are the probabilities that noise passes for a mode, and for a channel that sees one.
_FALSE_MODE_RATE, _FALSE_CHANNEL_RATE = 1e-4, 1e-2
# A channel within this many standard errors of the largest counts as equally large.
_N_STANDARD_ERRORS = 3.0


@dataclass(frozen=True)
class Structure:
    """A mode's shape. The arrays have a value for each of the view's channels."""

    reference: int
    """The shot's row of the channel that the phases refer to."""
    amplitude: Complex128
    """The amplitude relative to the largest. A channel that lags has a positive angle."""
    coherence: Float64
    is_significant: NDArray[np.bool_]
    best_coherence: float
    """The reference's highest coherence with another channel."""


def find_structures(view: View, tracks: list[Track]) -> list[Structure | None]:
    """Return each track's structure, or None if the track is no mode.

    It comes from a few chunks of the raw signal, so no pair needs to be stored.
    """
    shot, segmenting, n_rows = view.shot, view.shot.segmenting, len(view.rows)
    places = {row: place for place, row in enumerate(view.rows.tolist())}
    wanted: dict[int, list[tuple[int, Line]]] = defaultdict(list)
    references = []
    for index, track in enumerate(tracks):
        best = max(track.unshared_lines, key=lambda line: line.evidence)
        references.append(np.array([places[row] for row in best.references]))
        for line in _lines_to_read(track, best, len(tracks)):
            wanted[line.chunk].append((index, line))

    parts: list[list[CrossSpectra]] = [[] for _ in tracks]
    steadiness: list[list[float]] = [[] for _ in tracks]
    for chunk, members in sorted(wanted.items()):
        span = chunk_span(shot, chunk)
        bins = np.unique([at for _, line in members for at in [*line.core, *_flanks(view, line)]])
        spectra = transform_bins(read_signal(shot, view.rows, span), segmenting, bins)
        for index, line in members:
            in_core, refs = spectra[..., np.isin(bins, line.core)], references[index]
            beside = spectra[refs][..., np.isin(bins, _flanks(view, line))]
            in_line = np.sum(np.abs(in_core[refs]) ** 2, axis=-1, keepdims=True)
            steadiness[index].append(max(_steadiness(in_line), _steadiness(np.abs(beside) ** 2)))
            ref, cmp = np.repeat(refs, n_rows), np.tile(np.arange(n_rows), len(refs))
            parts[index].append(_sum_over_bins(multiply(in_core, ref, cmp, segmenting, span)))
    # The spectrum of a few bursts, such as ELMs, has peaks by chance. So where neither a line nor
    # the noise beside it is steady, the line must stand far higher.
    needed = needed_surplus(view)
    return [
        _structure(view, average(part), refs)
        if track.surplus(discount=min(1, float(np.median(steady))) ** 2) >= needed
        else None
        for track, part, refs, steady in zip(tracks, parts, references, steadiness, strict=True)
    ]


def largest_rms(track: Track, structure: Structure) -> float:
    """Return a mode's RMS, averaged over the channels in which it is largest within their noise.

    The single highest value would be biased upwards, the more so the more channels see a weak mode.
    """
    variances = np.array([line.variances for line in track.lines])
    noise = np.array([line.noise for line in track.lines])
    counts = np.isfinite(variances).sum(axis=0)
    seen = structure.is_significant & (counts > 0)
    means = np.nansum(variances[:, seen], axis=0) / counts[seen]
    errors = np.hypot.reduce(np.nan_to_num(noise[:, seen]), axis=0) / counts[seen]
    # A noisy channel is not chosen as the largest, and has little weight.
    top = np.argmax(means - _N_STANDARD_ERRORS * errors)
    alike = means >= means[top] - _N_STANDARD_ERRORS * np.sqrt(2) * errors[top]
    weights = np.minimum(errors[top] / errors[alike], 1) ** 2
    return float(np.sqrt(max(0.0, np.average(means[alike], weights=weights))))


def locate(view: View, structure: Structure) -> tuple[float, float, float]:
    """Return R and z of the centre of a mode's power, and its k_z. What is unknown is NaN."""
    positions = view.shot.diagnostic.positions
    if positions is None or not np.isfinite(positions[:, view.rows]).all(axis=0).any():
        return np.nan, np.nan, np.nan
    places = view.shot.diagnostic.places(view.rows)
    is_seen = structure.is_significant & places.is_known
    if not is_seen.any():
        return np.nan, np.nan, np.nan
    weights = np.abs(structure.amplitude[is_seen]) ** 2
    radius = np.average(places.x[is_seen], weights=weights)
    height = np.average(places.y[is_seen], weights=weights)
    lower, upper = places.upward
    both = is_seen[lower] & is_seen[upper]
    lower, upper = lower[both], upper[both]
    if len(lower) == 0:
        return radius, height, np.nan
    steps = structure.amplitude[upper] * structure.amplitude[lower].conj()
    rise, shift = places.y[upper] - places.y[lower], places.x[upper] - places.x[lower]
    return radius, height, _fit_wavenumber(steps, rise, shift)


def _fit_wavenumber(steps: Complex128, rise: Float64, shift: Float64) -> float:
    """Fit k_z to the phase steps between vertical neighbours.

    A step is k_z times the rise in z, plus k_R times the shift in R. k_R is fitted only if the
    pairs' directions differ enough. Steps across a phase inversion are off by pi, and are left out.
    """
    turns, root = np.linspace(-1, 1, 257), np.sqrt(np.abs(steps))
    trials = turns * np.pi / np.median(rise)
    support = np.maximum(np.cos(np.angle(steps) - np.outer(trials, rise)), 0) ** 2 @ root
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


def _lines_to_read(track: Track, best: Line, n_tracks: int) -> list[Line]:
    """Choose the lines whose chunks are read from the raw signal.

    They are spread evenly over the track's strong part, so that harmonics share their chunks.
    """
    strong = [line for line in track.unshared_lines if line.variance >= best.variance / 2]
    most = max(1, _CHUNKS_IN_ALL // n_tracks) if track.is_strong else _MAX_CHUNKS_PER_TRACK
    count = min(most, _MAX_CHUNKS_PER_TRACK, len(strong))
    return [strong[int((place + 0.5) * len(strong) / count)] for place in range(count)]


def _flanks(view: View, line: Line) -> list[int]:
    """Return a few bins on both sides of a line, which show the noise there."""
    beside = [line.core.start - 7, line.core.start - 4, line.core.stop + 3, line.core.stop + 6]
    return [at for at in beside if 1 < at < view.shot.segmenting.nfft // 2]


def _steadiness(power: Float64) -> float:
    """Measure how steady (channel, segment, bin) is in time: 2 for a tone, and 1 for noise."""
    series = np.moveaxis(power, 1, -1).reshape(-1, power.shape[1])
    series = series[series.mean(axis=1) > 0]
    relative = series / series.mean(axis=1, keepdims=True)
    return float(2 / np.median(np.mean(relative**2, axis=1))) if len(series) else 0.0


def _sum_over_bins(spectra: CrossSpectra) -> CrossSpectra:
    return replace(
        spectra,
        cross=spectra.cross.sum(-1, keepdims=True),
        ref_power=spectra.ref_power.sum(-1, keepdims=True),
        cmp_power=spectra.cmp_power.sum(-1, keepdims=True),
    )


def _structure(view: View, spectra: CrossSpectra, refs: Indices) -> Structure | None:
    """Return the structure about the best of `refs`, or None if none is coherent with a channel."""
    shape = len(refs), len(view.rows)
    coherence = spectra.coherence.reshape(shape)
    n_independent = spectra.n_independent.reshape(shape)
    with_others = np.nan_to_num(coherence)
    with_others[np.arange(len(refs)), refs] = 0
    is_coherent = with_others > coherence_level(n_independent, _FALSE_MODE_RATE / with_others.size)
    if not is_coherent.any():
        return None
    # The references come in order of contrast, and one of them may be pick-up.
    scores = np.sum(with_others**2 * is_coherent, axis=1)
    best = int(np.argmax(scores >= 0.8 * scores.max()))
    level = coherence_level(n_independent[best], _FALSE_CHANNEL_RATE / shape[1])
    is_significant = coherence[best] > level
    cross, power = spectra.cross.reshape(shape)[best], spectra.ref_power.reshape(shape)[best]
    amplitude = cross * (1 / power)
    # The reference's own noise is coherent with itself, which inflates its amplitude.
    amplitude[refs[best]] *= with_others[best].max()
    amplitude /= np.abs(amplitude[is_significant]).max()
    row = int(view.rows[refs[best]])
    return Structure(row, amplitude, coherence[best], is_significant, with_others[best].max())
