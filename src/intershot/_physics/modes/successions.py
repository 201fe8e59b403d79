"""Split a track where one mode replaces another of nearly its frequency, as their phases show."""

import itertools
from dataclasses import replace

import numpy as np

from intershot._physics.modes.lines import spread_evenly
from intershot._physics.modes.tracks import Track
from intershot._reader.samples import chunk_span, read_signal
from intershot._reader.view import View
from intershot.kernels.reference import transform_bins
from intershot.kernels.spec.arrays import Complex128, Indices

# A part needs this many chunks, since a single odd one may only hold two modes that cross.
_MIN_CHUNKS = 2
# A track is compared at one line in every few chunks, up to a limit.
_CHUNKS_PER_SAMPLE, _MAX_SAMPLES = 6, 8
# It is also compared on both sides of its largest hops in frequency, if they exceed `_HOP_BINS`.
_MAX_HOPS = 4
_HOP_BINS = 1.0
# The shapes are taken from at most this many channels.
_MAX_ROWS = 12
_MIN_CHANGE = 0.3
# A steady drift changes four times as much over two chunks as over one.
_SUDDEN_OVER_DRIFT = 8


def split(view: View, track: Track) -> list[Track]:
    """Cut a track where its structure changes suddenly, but not where it drifts as in a chirp."""
    if len(track.lines) < 2 * _MIN_CHUNKS:
        return [track]
    samples = _samples(track)
    rows = np.unique(np.concatenate([track.lines[at].sample_channels for at in samples]))
    shapes, edges = _Shapes(view, track, spread_evenly(rows, _MAX_ROWS)), [0]
    for first, last in itertools.pairwise(samples):
        for cut in shapes.cuts(first, last):
            if edges[-1] + _MIN_CHUNKS <= cut <= len(track.lines) - _MIN_CHUNKS:
                edges.append(cut)
    parts = itertools.pairwise([*edges, len(track.lines)])
    shared = frozenset(track.lines[at].chunk for cut in edges[1:] for at in (cut - 1, cut))
    return [replace(track, lines=track.lines[start:stop], shared=shared) for start, stop in parts]


def _samples(track: Track) -> list[int]:
    """Choose the lines to compare: some evenly spaced, and those beside the largest hops."""
    n_lines = len(track.lines)
    even = spread_evenly(np.arange(n_lines), min(_MAX_SAMPLES, 2 + n_lines // _CHUNKS_PER_SAMPLE))
    steps = np.diff([line.centre for line in track.lines])
    sizes = np.abs(steps - np.median(steps))
    hops = np.argsort(-sizes)[: min(_MAX_HOPS, np.sum(sizes > _HOP_BINS))]
    return sorted({*even.tolist(), *hops.tolist(), *(hops + 1).tolist()})


class _Shapes:
    """Compares the shapes of a track's lines: their complex coherences among a few channels."""

    def __init__(self, view: View, track: Track, rows: Indices) -> None:
        self._shot, self._lines, self._rows = view.shot, track.lines, rows
        self._known: dict[int, Complex128] = {}

    def cuts(self, first: int, last: int) -> list[int]:
        """Find by bisection the lines after `first`, up to `last`, at which another mode begins."""
        # A chunk that holds both modes is half-way between them, with a quarter of the change.
        if self._change(first, last) <= _MIN_CHANGE / 4:
            return []
        if last - first > 1:
            middle = (first + last) // 2
            return self.cuts(first, middle) + self.cuts(middle, last)
        spans = [(first, last), (first - 1, last), (first, last + 1)]
        return [last] if any(itertools.starmap(self._is_sudden, spans)) else []

    def _is_sudden(self, before: int, after: int) -> bool:
        if before < 1 or after + 1 >= len(self._lines):
            return False
        drift = max(self._change(before - 1, before), self._change(after, after + 1))
        return self._change(before, after) > max(_MIN_CHANGE, _SUDDEN_OVER_DRIFT * drift)

    def _change(self, first: int, second: int) -> float:
        """Return the cosine distance between two lines' shapes, less what noise may explain."""
        shapes = np.array([self._shape(first), self._shape(second)])
        shapes = shapes[:, np.isfinite(shapes).all(axis=0)]
        if not shapes.any(axis=1).all():
            return 0.0
        squares = np.mean(np.abs(shapes) ** 2, axis=1)
        cosine = np.mean(shapes[0] * shapes[1].conj()).real / np.sqrt(squares.prod())
        n_segments = self._shot.n_segments[[self._lines[at].chunk for at in (first, second)]]
        noise = np.mean((1 - squares) / squares / self._shot.segmenting.n_independent(n_segments))
        return float(1 - cosine - noise * (1 + 6 / np.sqrt(shapes.shape[1])))

    def _shape(self, at: int) -> Complex128:
        if at not in self._known:
            shot, line = self._shot, self._lines[at]
            signal = read_signal(shot, self._rows, chunk_span(shot, line.chunk))
            spectra = transform_bins(signal, shot.segmenting, np.array(line.core))
            spectra = spectra.reshape(len(self._rows), -1)
            norms = np.linalg.norm(spectra, axis=1, keepdims=True)
            spectra *= 1 / np.where(norms > 0, norms, np.nan)
            self._known[at] = (spectra @ spectra.conj().T)[np.triu_indices(len(spectra), 1)]
        return self._known[at]
