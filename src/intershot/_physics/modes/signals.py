"""Cuts a view into the stretches of raw signal that are searched.

Nothing here follows the store's chunks, so the result does not depend on their length.
"""

import itertools
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot._physics.search.reduction import Signal
from intershot._physics.search.ridges import SHORTEST_WINDOW
from intershot._reader.samples import chunk_edges
from intershot._reader.shot import Shot
from intershot._reader.view import View
from intershot.kernels.signal.sketch import sketch
from intershot.kernels.spec.arrays import Float32, Float64, Indices, runs_of_true
from intershot.kernels.spec.sketch import BLOCK_SAMPLES, GROUP_SIZE, needs_sketches
from intershot.pipelines.core.status import ChannelFlag
from intershot.pipelines.core.timeline import Span, overlaps
from intershot.pipelines.store.schema import SKETCH

# These bound a stretch's memory. No mode slower than four cycles in a stretch is seen.
_MAX_STRETCH_SAMPLES, _MAX_STRETCH_VALUES = 2**21, 2**24
# A straight line stands in for at most this many samples that most channels lack.
_LONGEST_BRIDGE = 8
# A channel that is clipped still has the right phase, and a gap in its samples can be bridged.
_HARMLESS = ChannelFlag.CLIPPED | ChannelFlag.POWER_OUT_OF_RANGE | ChannelFlag.NON_FINITE


class RawSignal:
    """Reads the channels of a view that are fit to be searched, which are its `rows`."""

    def __init__(self, view: View) -> None:
        self._shot = shot = view.shot
        self._edges = chunk_edges(shot)
        self._lit = view.plasma_chunks
        cells = np.ix_(self._lit, view.rows)
        is_unfit = shot.is_masked[cells] & (shot.flags[cells] & ~np.uint16(_HARMLESS) != 0)
        rows = view.rows[is_unfit.mean(axis=0) < 0.5]
        levels = np.array([self._level_in_gaps(row) for row in rows])
        self.rows: Indices = rows[np.isfinite(levels)]
        self._levels = levels[np.isfinite(levels)]
        self._is_flat = shot.flags[:, self.rows] & ChannelFlag.FLAT.value != 0
        self._read_chunk = shot.store.row_reader("signal", self.rows) if len(self.rows) else None

    def without_gaps(self, spans: list[Span]) -> tuple[list[Span], list[Span]]:
        """Split spans where most channels are not finite. Return the parts, and the gaps."""
        shot, parts, gaps = self._shot, [], []
        is_spoilt = shot.flags[:, self.rows] & ChannelFlag.NON_FINITE.value != 0
        for span in spans:
            is_lost = np.zeros(span.n_samples if is_spoilt.any() else 0, bool)
            for chunk, piece in overlaps(self._edges, span.start, span.stop):
                if self._read_chunk and is_spoilt[chunk].mean() >= 0.5:
                    samples = self._read_chunk(chunk)[:, piece.start : piece.stop]
                    first = self._edges[chunk] + piece.start - span.start
                    is_lost[first : first + len(piece)] = np.isfinite(samples).mean(axis=0) <= 0.5
            runs = runs_of_true(is_lost)
            edges = [
                0,
                *runs[np.diff(runs)[:, 0] > _LONGEST_BRIDGE].ravel().tolist(),
                span.n_samples,
            ]
            cut = [span.part(*ends, shot.sample_rate) for ends in itertools.pairwise(edges)]
            parts += [part for part in cut[::2] if part.n_samples]
            gaps += cut[1::2]
        return parts, gaps

    @property
    def stretch_length(self) -> int:
        """The number of samples in a whole stretch."""
        most = min(_MAX_STRETCH_SAMPLES, _MAX_STRETCH_VALUES // min(len(self.rows), GROUP_SIZE))
        return most // BLOCK_SAMPLES * BLOCK_SAMPLES

    def stretches(self, spans: list[Span]) -> list[Signal]:
        """Cut gapless spans into stretches of whole blocks.

        They are counted from a span's start, so that they stay as they are while a shot grows.
        Only a short rest is evened out with the stretch before it.
        """
        is_large = needs_sketches(len(self.rows), sum(span.n_samples for span in spans))
        parts = []
        for span in spans:
            edges = [*range(0, span.n_samples, self.stretch_length), span.n_samples]
            if len(edges) > 2 and edges[-1] - edges[-2] < self.stretch_length // 2:
                edges[-2] = (edges[-3] + edges[-1]) // (2 * BLOCK_SAMPLES) * BLOCK_SAMPLES
            parts += [span.part(*it, self._shot.sample_rate) for it in itertools.pairwise(edges)]
        return [self._stretch(it, is_large) for it in parts if it.n_samples >= SHORTEST_WINDOW]

    def _stretch(self, span: Span, is_large: bool) -> Signal:
        chunks = [chunk for chunk, _ in overlaps(self._edges, span.start, span.stop)]
        lit = np.intersect1d(chunks, self._lit)
        lit = lit if len(lit) else self._lit
        return Signal(
            len(self.rows),
            span.n_samples,
            self._shot.sample_rate,
            span.t_start,
            read=partial(self._read, span.start),
            gains=partial(self._gains, span.start, lit),
            is_dead=partial(self._is_dead, span.start),
            sketch=partial(self._sketch, span.start) if is_large else None,
            # A finished chunk never changes. These are all else that the functions above depend on.
            identity=(span, is_large, *(it.tobytes() for it in (self.rows, self._levels, lit))),
        )

    def _level_in_gaps(self, row: int) -> float:
        """Return what stands in for a channel's missing samples, or NaN if most are missing."""
        has_gaps = self._shot.flags[self._lit, row] & ChannelFlag.NON_FINITE.value != 0
        if not has_gaps.any():
            return 0.0
        chunks = self._lit[np.unique(np.linspace(0, len(self._lit) - 1, 5).astype(int))]
        stored = self._shot.read("signal", chunks, np.array([row]))[:, 0]
        samples = stored[np.arange(stored.shape[1]) < self._shot.n_samples[chunks, None]]
        is_finite = np.isfinite(samples)
        return float(np.median(samples[is_finite])) if is_finite.mean() > 0.5 else np.nan

    def _read(self, offset: int, start: int, stop: int) -> NDArray[Any]:
        """Return raw (channel, sample), with straight lines in place of non-finite samples."""
        assert self._read_chunk is not None
        self._shot.check_unchanged()
        pieces = list(overlaps(self._edges, offset + start, offset + stop))
        samples = _join([self._read_chunk(chunk)[:, it.start : it.stop] for chunk, it in pieces])
        flags = self._shot.flags[np.ix_(np.array([chunk for chunk, _ in pieces]), self.rows)]
        for row in np.flatnonzero(np.any(flags & ChannelFlag.NON_FINITE.value, axis=0)):
            known = np.flatnonzero(np.isfinite(samples[row]))
            everywhere = np.arange(stop - start)
            if len(known):
                samples[row] = np.interp(everywhere, known, samples[row, known])
            else:
                samples[row] = self._levels[row]
        return samples

    def _sketch(self, offset: int, start: int, stop: int) -> Float32:
        """Return a block's sketch, which the run has stored if the block is one of its chunks."""
        shot, everyone = self._shot, np.arange(len(self._shot.channels))
        pieces = list(overlaps(self._edges, offset + start, offset + stop))
        chunks = np.array([chunk for chunk, _ in pieces])
        is_whole_chunk = shot.n_samples[chunks].tolist() == [stop - start]
        if is_whole_chunk and shot.store.has_file(SKETCH, chunks[0]):
            return np.asarray(self._read_sketch(chunks[0]))
        stored = zip(shot.read("signal", chunks, everyone), pieces, strict=True)
        return sketch(_join([it[:, part.start : part.stop] for it, (_, part) in stored]))[self.rows]

    @cached_property
    def _read_sketch(self) -> Callable[[int], NDArray[Any]]:
        return self._shot.store.row_reader(SKETCH, self.rows)

    def _is_dead(self, offset: int, samples: Float64) -> NDArray[np.bool_]:
        chunks = np.searchsorted(self._edges[1:-1], offset + samples, side="right")
        return np.asarray(self._is_flat[chunks])

    def _gains(self, offset: int, lit: Indices, start: float, stop: float) -> Float64:
        """Return the factors that turn counts into dT/T, about the mean level of these samples.

        If they have no plasma, the level is that of the chunks `lit`.
        """
        shot, calibration = self._shot, self._shot.diagnostic.calibration
        if calibration is None:
            return np.ones(len(self.rows))
        first = offset + max(0, int(start))
        pieces = dict(overlaps(self._edges, first, max(first + 1, offset + int(stop))))
        chunks = np.intersect1d(list(pieces), lit)
        weights = [len(pieces[chunk]) for chunk in chunks] or None
        levels = shot.mean_level[np.ix_(chunks if len(chunks) else lit, self.rows)]
        level = np.average(np.nan_to_num(levels), axis=0, weights=weights)
        return np.asarray(calibration.volts_per_count[self.rows] / np.where(level, level, np.inf))


def plasma_time(shot: Shot) -> tuple[float, float]:
    """Return the times before and after which there is no plasma, as far as can be told.

    An ECEI camera sees it. For any other diagnostic, a record that spans t = 0 has none before.
    """
    lit = shot.finished[~shot.is_dark[shot.finished]]
    if shot.diagnostic.is_calibrated and len(lit):
        return float(shot.t_start[lit[0]]), float(shot.t_end[lit[-1]])
    return 0.0 if shot.t_start[0] < 0 < shot.t_end[-1] else -np.inf, np.inf


def _join(parts: list[NDArray[Any]]) -> NDArray[Any]:
    samples = parts[0] if len(parts) == 1 else np.hstack(parts)
    return np.ascontiguousarray(samples, np.float32 if samples.dtype == np.float16 else None)
