"""Whether a track is coherent between channels, and its amplitude and phase in each."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from intershot._physics.modes.lines import Line
from intershot._physics.modes.tracks import Track, needed_surplus
from intershot._reader.cross_spectra import CrossSpectra, average
from intershot._reader.raw_spectra import multiply, transform_bins
from intershot._reader.samples import chunk_span, read_signal
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Complex128, Float64, Indices
from intershot.kernels.spec.significance import coherence_level

_MOST_CHUNKS_EACH = 6
# Reading and transforming the raw chunks is most of a report's time.
_CHUNKS_IN_ALL = 120
_CHANCE_OF_A_MODE, _CHANCE_OF_A_CHANNEL = 1e-4, 1e-2
_LIKE_THE_LARGEST = 3.0


@dataclass(frozen=True)
class Structure:
    """For each of the view's channels."""

    reference: int
    """A row of the shot."""
    amplitude: Complex128
    """Of size 1 at most. Its angle is positive where the channel lags the reference."""
    coherence: Float64
    is_significant: NDArray[np.bool_]
    best_coherence: float
    """With another channel."""


def find_structures(view: View, tracks: list[Track]) -> list[Structure | None]:
    """From a few raw chunks each, so that it needs no stored pair. None for one that is no mode."""
    shot, segmenting, n_rows = view.shot, view.shot.segmenting, len(view.rows)
    places = {row: place for place, row in enumerate(view.rows.tolist())}
    wanted: dict[int, list[tuple[int, Line]]] = defaultdict(list)
    references = []
    for index, track in enumerate(tracks):
        best = max(track.own_lines, key=lambda line: line.evidence)
        references.append(np.array([places[row] for row in best.references]))
        for line in _samples_of(track, best, len(tracks)):
            wanted[line.chunk].append((index, line))

    parts: list[list[CrossSpectra]] = [[] for _ in tracks]
    steadiness: list[list[float]] = [[] for _ in tracks]
    for chunk, members in sorted(wanted.items()):
        span = chunk_span(shot, chunk)
        bins = np.unique([at for _, it in members for at in [*it.core, *_flanks(view, it)]])
        spectra = transform_bins(read_signal(shot, view.rows, span), segmenting, bins)
        for index, line in members:
            own, refs = spectra[..., np.isin(bins, line.core)], references[index]
            beside = spectra[refs][..., np.isin(bins, _flanks(view, line))]
            in_line = np.sum(np.abs(own[refs]) ** 2, axis=-1, keepdims=True)
            steadiness[index].append(max(_steadiness(in_line), _steadiness(np.abs(beside) ** 2)))
            ref, cmp = np.repeat(refs, n_rows), np.tile(np.arange(n_rows), len(refs))
            parts[index].append(_summed(multiply(own, ref, cmp, segmenting, span)))
    # The spectrum of a few bursts, such as ELMs, has peaks by chance. So where neither a line nor
    # the noise beside it is steady, it must be far higher.
    needed = needed_surplus(view)
    return [
        _structure(view, average(part), refs)
        if track.surplus(discount=min(1, float(np.median(steady))) ** 2) >= needed
        else None
        for track, part, refs, steady in zip(tracks, parts, references, steadiness, strict=True)
    ]


def largest_rms(track: Track, structure: Structure) -> float:
    """The mean of the channels that are as large as any, given their noise.

    The very highest would be too high, by more the more channels see a weak mode.
    """
    variances, noise = np.array([(it.variances, it.noise) for it in track.lines]).swapaxes(0, 1)
    counts = np.isfinite(variances).sum(axis=0)
    seen = structure.is_significant & (counts > 0)
    means = np.nansum(variances[:, seen], axis=0) / counts[seen]
    errors = np.hypot.reduce(np.nan_to_num(noise[:, seen]), axis=0) / counts[seen]
    # A noisy channel is neither the yardstick nor counts for much.
    top = np.argmax(means - _LIKE_THE_LARGEST * errors)
    alike = means >= means[top] - _LIKE_THE_LARGEST * np.sqrt(2) * errors[top]
    weights = np.minimum(errors[top] / errors[alike], 1) ** 2
    return float(np.sqrt(max(0.0, np.average(means[alike], weights=weights))))


def locate(view: View, structure: Structure) -> tuple[float, float, float]:
    """The centre of its power in R and z, and its upward wavenumber. NaN if unknown."""
    positions = view.shot.diagnostic.positions
    if positions is None or not np.isfinite(positions[:, view.rows]).all(axis=0).any():
        return np.nan, np.nan, np.nan
    places = view.shot.diagnostic.places(view.rows)
    is_seen = structure.is_significant & places.is_known
    if not is_seen.any():
        return np.nan, np.nan, np.nan
    weights = np.abs(structure.amplitude[is_seen]) ** 2
    radius, height = (np.average(it[is_seen], weights=weights) for it in (places.x, places.y))
    lower, upper = places.upward
    both = is_seen[lower] & is_seen[upper]
    lower, upper = lower[both], upper[both]
    if len(lower) == 0:
        return radius, height, np.nan
    steps = structure.amplitude[upper] * structure.amplitude[lower].conj()
    rise, shift = places.y[upper] - places.y[lower], places.x[upper] - places.x[lower]
    return radius, height, _fit_wavenumber(steps, rise, shift)


def _fit_wavenumber(steps: Complex128, rise: Float64, shift: Float64) -> float:
    """Each phase step is k_z times the rise, and k_R times the shift where those differ enough.

    Steps across a phase inversion are off by pi, and are left out.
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
        design = np.column_stack([rise, shift][: 1 + is_scattered])
        fit = np.linalg.lstsq((design * root[:, None])[kept], (phases * root)[kept])[0]
        misfit = np.abs(phases - design @ fit)
    return float(fit[0])


def _samples_of(track: Track, best: Line, n_tracks: int) -> list[Line]:
    """Spread evenly over its strong part, so that a mode and its harmonics share their chunks."""
    strong = [line for line in track.own_lines if line.variance >= best.variance / 2]
    most = max(1, _CHUNKS_IN_ALL // n_tracks) if track.is_strong else _MOST_CHUNKS_EACH
    count = min(most, _MOST_CHUNKS_EACH, len(strong))
    return [strong[int((place + 0.5) * len(strong) / count)] for place in range(count)]


def _flanks(view: View, line: Line) -> list[int]:
    beside = [line.core.start - 7, line.core.start - 4, line.core.stop + 3, line.core.stop + 6]
    return [at for at in beside if 1 < at < view.shot.segmenting.nfft // 2]


def _steadiness(power: Float64) -> float:
    """How evenly (channel, segment, bin) is spread over the segments: 2 for a tone, 1 for noise."""
    series = np.moveaxis(power, 1, -1).reshape(-1, power.shape[1])
    series = series[series.mean(axis=1) > 0]
    relative = series / series.mean(axis=1, keepdims=True)
    return float(2 / np.median(np.mean(relative**2, axis=1))) if len(series) else 0.0


def _summed(spectra: CrossSpectra) -> CrossSpectra:
    names = ("cross", "ref_power", "cmp_power")
    return replace(spectra, **{it: getattr(spectra, it).sum(-1, keepdims=True) for it in names})


def _structure(view: View, spectra: CrossSpectra, refs: Indices) -> Structure | None:
    shape = len(refs), len(view.rows)
    coherence, n_independent = (
        spectra.coherence.reshape(shape),
        spectra.n_independent.reshape(shape),
    )
    with_others = np.nan_to_num(coherence)
    with_others[np.arange(len(refs)), refs] = 0
    is_proof = with_others > coherence_level(n_independent, _CHANCE_OF_A_MODE / with_others.size)
    if not is_proof.any():
        return None
    # The references come in order of contrast, and one of them may be pick-up.
    scores = np.sum(with_others**2 * is_proof, axis=1)
    best = int(np.argmax(scores >= 0.8 * scores.max()))
    level = coherence_level(n_independent[best], _CHANCE_OF_A_CHANNEL / shape[1])
    is_significant = coherence[best] > level
    cross, power = (it.reshape(shape)[best] for it in (spectra.cross, spectra.ref_power))
    amplitude = cross * (1 / power)
    # The reference's own noise is coherent with itself.
    amplitude[refs[best]] *= with_others[best].max()
    amplitude /= np.abs(amplitude[is_significant]).max()
    row = int(view.rows[refs[best]])
    return Structure(row, amplitude, coherence[best], is_significant, with_others[best].max())
