"""Joins lines from chunk to chunk, so that a mode that chirps is one mode."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from intershot._physics.modes.lines import MIN_EVIDENCE, Line, flank_bins
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Indices

# A strong line does not vanish by chance. A weaker one may be missed in a few chunks in a row.
_STRONG_EVIDENCE, _FAINT_EVIDENCE = 30.0, 8.0
_MAX_MISSES = 3
# A track survives this many chunks that are absent, or in which another line covers its own.
_MAX_GAP = 6
_JITTER_BINS = 1.5
# This is -log of the number of tracks that noise may give in one shot: one in 400.
_FALSE_ALARM_EVIDENCE = 6.0
_MAX_RELATIVE_WIDTH = 0.15


@dataclass
class Track:
    """The lines of successive chunks that may be one mode."""

    lines: list[Line]
    n_misses: int = 0
    is_wide: bool = False
    """Whether the lines are too wide for a mode, unless it chirps within its chunks."""
    shared: frozenset[int] = frozenset()
    """The chunks that may also hold the previous mode or the next."""

    @property
    def unshared_lines(self) -> list[Line]:
        return [line for line in self.lines if line.chunk not in self.shared] or self.lines

    @property
    def is_strong(self) -> bool:
        return statistics.median(line.evidence for line in self.lines[-15:]) > _STRONG_EVIDENCE

    @property
    def variance(self) -> float:
        return float(np.mean([line.variance for line in self.lines]))

    def surplus(self, discount: float = 1.0) -> float:
        """Return the lines' total evidence, beyond what finding each by chance would give."""
        return sum(discount * line.evidence - MIN_EVIDENCE for line in self.lines)

    def distances(self, lines: list[Line]) -> list[float]:
        """Return each line's distance in bins from the track's course, or infinity if too far."""
        last, rates = self.lines[-1], _rates(self.lines[-5:]) or [0.0]
        rate, fastest = statistics.median(rates), max(map(abs, rates))
        found = []
        for line in lines:
            step, n_chunks = line.centre - last.centre, line.chunk - last.chunk
            reach = _JITTER_BINS + (line.width + last.width + fastest) / 2
            offset = abs(step - rate * n_chunks)
            found.append(offset if min(offset, abs(step)) < reach else math.inf)
        return found


def needed_surplus(view: View) -> float:
    """Return the surplus that a track needs, given in how many places noise could start one."""
    return math.log(len(view.plasma_chunks) * len(view.shot.stored_bins)) + _FALSE_ALARM_EVIDENCE


def find_tracks(view: View, chunks: Indices, lines: Iterable[list[Line]]) -> list[Track]:
    """Return the tracks that noise does not explain, strongest first."""
    needed, tracks = needed_surplus(view), map(_trimmed, _link(view, chunks, lines))
    kept = [
        replace(track, is_wide=not _is_narrow(view, track))
        for track in tracks
        if track.surplus() >= needed
    ]
    return sorted(kept, key=lambda track: -track.variance)


def _link(view: View, chunks: Indices, lines: Iterable[list[Line]]) -> Iterator[Track]:
    """Go through the chunks in order, and yield each track once it has ended."""
    shot, active = view.shot, list[Track]()
    longest_gap = _MAX_GAP * shot.n_samples.max() / shot.sample_rate
    for chunk, found in zip(chunks, lines, strict=True):
        continuing = []
        for track in active:
            gap = shot.t_start[chunk] - shot.t_end[track.lines[-1].chunk]
            if track.n_misses > (0 if track.is_strong else _MAX_MISSES) or gap > longest_gap:
                yield track
            else:
                continuing.append(track)
        active = continuing + _extend(continuing, found, shot.is_masked[chunk])
    yield from active


def _extend(tracks: list[Track], lines: list[Line], is_masked: NDArray[np.bool_]) -> list[Track]:
    """Extend each track by the nearest free line, and return a new track for each other line."""
    links = [
        # Strong tracks and lines are matched first, so that noise does not take their partners.
        ((not track.is_strong) + (line.evidence < _STRONG_EVIDENCE), distance, row, column)
        for row, track in enumerate(tracks)
        for column, (line, distance) in enumerate(zip(lines, track.distances(lines), strict=True))
        if distance < math.inf
    ]
    waiting, free = set(range(len(tracks))), set(range(len(lines)))
    for *_, row, column in sorted(links):
        if row in waiting and column in free:
            tracks[row].lines.append(lines[column])
            tracks[row].n_misses = 0
            waiting.remove(row)
            free.remove(column)
    for row in waiting - {row for *_, row, _ in links}:
        # It is a miss only if two of the track's channels were there to show the line.
        tracks[row].n_misses += int(np.sum(~is_masked[tracks[row].lines[-1].sample_channels]) >= 2)
    return [Track([lines[column]]) for column in sorted(free)]


def _trimmed(track: Track) -> Track:
    """Remove the faint lines of noise that happened to precede or follow a strong mode."""
    evidence = np.array([line.evidence for line in track.lines])
    if evidence.max() < 2 * _STRONG_EVIDENCE:
        return track
    clear = np.flatnonzero(evidence > _FAINT_EVIDENCE)
    return Track(track.lines[clear[0] : clear[-1] + 1])


def _is_narrow(view: View, track: Track) -> bool:
    """Return whether the lines are as narrow as a mode's, allowing for the track's drift.

    A drift within the chunk widens a mode's line. Turbulence is wide, and stays where it is.
    """
    segmenting = view.shot.segmenting
    widths, centres = np.array([(line.width, line.centre) for line in track.lines]).T
    rates = np.array(_rates(track.lines) or [0.0])
    # Averaging two steps keeps a steady drift, and cancels the jitter of a broad band's peak.
    steady = np.abs(rates[1:] + rates[:-1]) / 2 if len(rates) > 2 else np.abs(rates.mean())
    broad = min(_MAX_RELATIVE_WIDTH * np.median(centres), flank_bins(segmenting.nfft) / 2)
    allowed = max(2 * segmenting.bins_per_independent + 0.5, broad)
    return bool(np.median(widths) - 1.3 * np.median(steady) <= allowed)


def _rates(lines: list[Line]) -> list[float]:
    """Return the drift from each line to the next, in bins per chunk."""
    return [
        (later.centre - earlier.centre) / (later.chunk - earlier.chunk)
        for earlier, later in itertools.pairwise(lines)
    ]
