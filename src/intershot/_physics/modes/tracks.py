"""Lines joined from chunk to chunk, so that a mode that chirps is one mode."""

import itertools
import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from intershot._physics.modes.lines import LEAST_EVIDENCE, Line, flank_bins
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Indices

# A line with this much evidence does not vanish by chance, and a weaker one may for a while.
_STRONG, _FAINT = 30.0, 8.0
_MAX_MISSES = 3
# Chunks that may be absent, or in which another line may cover this one.
_MAX_GAP = 6
_JITTER_BINS = 1.5
# Per shot, as -log.
_FALSE_ALARMS = 6.0
_MAX_RELATIVE_WIDTH = 0.15


@dataclass
class Track:
    lines: list[Line]
    n_misses: int = 0
    is_wide: bool = False
    """Too wide for a mode, unless that chirps within its chunks."""
    shared: frozenset[int] = frozenset()
    """Chunks that may also hold the mode before it or after it."""

    @property
    def own_lines(self) -> list[Line]:
        return [line for line in self.lines if line.chunk not in self.shared] or self.lines

    @property
    def is_strong(self) -> bool:
        return statistics.median(line.evidence for line in self.lines[-15:]) > _STRONG

    @property
    def variance(self) -> float:
        return float(np.mean([line.variance for line in self.lines]))

    def surplus(self, discount: float = 1.0) -> float:
        """The evidence beyond what it takes to find a line nearby by chance."""
        return sum(discount * line.evidence - LEAST_EVIDENCE for line in self.lines)

    def distances(self, lines: list[Line]) -> list[float]:
        """From where it is heading to each line, or infinity for one that cannot continue it."""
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
    return math.log(len(view.plasma_chunks) * len(view.shot.stored_bins)) + _FALSE_ALARMS


def find_tracks(view: View, chunks: Indices, lines: Iterable[list[Line]]) -> list[Track]:
    """Those that noise does not explain, strongest first."""
    needed, tracks = needed_surplus(view), map(_trimmed, _link(view, chunks, lines))
    kept = [
        replace(it, is_wide=not _is_narrow(view, it)) for it in tracks if it.surplus() >= needed
    ]
    return sorted(kept, key=lambda track: -track.variance)


def _link(view: View, chunks: Indices, lines: Iterable[list[Line]]) -> Iterator[Track]:
    shot, active = view.shot, list[Track]()
    longest_gap = _MAX_GAP * shot.n_samples.max() / shot.sample_rate
    for chunk, found in zip(chunks, lines, strict=True):
        going_on = []
        for track in active:
            gap = shot.t_start[chunk] - shot.t_end[track.lines[-1].chunk]
            if track.n_misses > (0 if track.is_strong else _MAX_MISSES) or gap > longest_gap:
                yield track
            else:
                going_on.append(track)
        active = going_on + _continue(going_on, found, shot.is_masked[chunk])
    yield from active


def _continue(tracks: list[Track], lines: list[Line], is_masked: NDArray[np.bool_]) -> list[Track]:
    """Give each track the nearest line that is free, and return the new tracks of the others."""
    links = [
        # A stray line must not take a mode's place, nor a stray track its line.
        ((not track.is_strong) + (line.evidence < _STRONG), distance, row, column)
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
        # Without two of its channels, the chunk could not have shown it.
        tracks[row].n_misses += int(np.sum(~is_masked[tracks[row].lines[-1].witnesses]) >= 2)
    return [Track([lines[column]]) for column in sorted(free)]


def _trimmed(track: Track) -> Track:
    """Without the noise that happened to precede or follow a strong mode."""
    evidence = np.array([line.evidence for line in track.lines])
    if evidence.max() < 2 * _STRONG:
        return track
    clear = np.flatnonzero(evidence > _FAINT)
    return Track(track.lines[clear[0] : clear[-1] + 1])


def _is_narrow(view: View, track: Track) -> bool:
    """A sweep within the chunk widens a mode's line. Turbulence is wide, and stays where it is."""
    segmenting = view.shot.segmenting
    widths, centres = np.array([(line.width, line.centre) for line in track.lines]).T
    rates = np.array(_rates(track.lines) or [0.0])
    # Steps that keep their direction, and not the jitter of a band's top.
    steady = np.abs(rates[1:] + rates[:-1]) / 2 if len(rates) > 2 else np.abs(rates.mean())
    broad = min(_MAX_RELATIVE_WIDTH * np.median(centres), flank_bins(segmenting.nfft) / 2)
    allowed = max(2 * segmenting.bins_per_independent + 0.5, broad)
    return bool(np.median(widths) - 1.3 * np.median(steady) <= allowed)


def _rates(lines: list[Line]) -> list[float]:
    """In bins a chunk."""
    return [
        (later.centre - earlier.centre) / (later.chunk - earlier.chunk)
        for earlier, later in itertools.pairwise(lines)
    ]
