"""Finds the waves and the events in raw samples. It knows nothing of stores or of geometry.

1. `reduction` turns a stretch's channels into a few `traces`.
2. `ridges` finds lines in their spectrograms, at every window length.
3. `stretch` takes the strongest ridge, has `following` measure it cycle by cycle, and subtracts it.
   A ridge that showed the same thing at another window length then has nothing left.
4. `tails` tracks each piece on into the noise.
5. `waves` joins the pieces that continue each other.
"""

import itertools
import os
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from intershot._physics.events import Event
from intershot._physics.search.reduction import Signal
from intershot._physics.search.stretch import Found, search_stretch
from intershot._physics.search.waves import Wave, join_pieces
from intershot.kernels.spec.arrays import Float64

FEWEST_CYCLES = 6
"""Anything shorter is not told from the ringing of a pulse, unless it fills the record."""

_MAX_THREADS = 4
# Power this far below the strongest wave's may be that wave's own rounding error or leakage.
_DYNAMIC_RANGE = 1e-7
# A wave within a burst is its ringing if it is shorter than this. Otherwise the burst is the wave.
_RINGING_CYCLES = 30

Searched = Mapping[Hashable, Found]
"""What some stretches of one store held, by their identity."""


def search_each(signals: Sequence[Signal], radii: Float64 | None) -> list[Found]:
    """Search each stretch on its own. `radii` has each channel's R."""
    n_threads = min(_MAX_THREADS, len(os.sched_getaffinity(0)))
    # Following ridges keeps one thread busy, so meanwhile the pool works on a second stretch.
    with (
        threadpool_limits(1),  # BLAS's own threads would only spin beside these.
        ThreadPoolExecutor(n_threads, "intershot-search") as pool,
        ThreadPoolExecutor(min(2, n_threads), "intershot-stretch") as stretches,
    ):
        return list(stretches.map(lambda signal: search_stretch(signal, radii, pool), signals))


def search(
    signals: Sequence[Signal], radii: Float64 | None, searched: Searched | None = None
) -> Found:
    """Search these stretches, which are in time order, unless they were `searched` before."""
    searched = searched or {}
    new = iter(search_each([it for it in signals if it.identity not in searched], radii))
    found = [searched[it.identity] if it.identity in searched else next(new) for it in signals]
    pieces = [piece for part in found for piece in part.waves]
    events = [event for part in found for event in part.events]
    gaps = [(one.t_end, other.t_start) for one, other in itertools.pairwise(signals)]
    bursts = [(event.start, event.start + 2 * event.duration) for event in events]
    waves = join_pieces(pieces, np.reshape(gaps + bursts, (-1, 2)))
    faintest = _DYNAMIC_RANGE * max((wave.power.max() for wave in waves), default=0)
    length = signals[-1].t_end - signals[0].t_start
    waves = [
        wave
        for wave in waves
        if wave.power.max() > faintest
        and (wave.n_cycles >= FEWEST_CYCLES or wave.duration > 0.9 * length)
        and not (wave.n_cycles < _RINGING_CYCLES and any(_fills(it, wave) for it in events))
    ]
    events = [
        event
        for event in events
        if not any(_fills(event, it) and it.duration > event.duration / 2 for it in waves)
    ]
    return Found(waves, events, sum(part.n_untested for part in found))


def _fills(event: Event, wave: Wave) -> bool:
    """Tell whether a burst lasts for most of a wave's life."""
    overlap = min(event.start + event.duration, wave.end) - max(event.start, wave.start)
    return event.kind == "burst" and overlap > wave.duration / 2
