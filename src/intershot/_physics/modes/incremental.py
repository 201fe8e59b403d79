"""Searches the whole stretches of a shot while its run goes on, which shortens its report."""

import math
from collections.abc import Hashable

from intershot._physics.modes.signals import RawSignal
from intershot._physics.search import search_each
from intershot._physics.search.stretch import Found
from intershot._reader.samples import selected_spans
from intershot._reader.view import View

# The search works on this many stretches at once, and a report may be waiting for its turn.
_MOST_IN_A_TURN = 2


class IncrementalSearch:
    """What the stretches of one growing store held.

    A stretch that the finished shot sees differently, as when a channel has failed since, has
    another identity by then. It is searched again, so the findings never depend on the timing.
    """

    def __init__(self) -> None:
        self.searched: dict[Hashable, Found] = {}
        self._starts: set[float] = set()

    def advance(self, view: View) -> int:
        """Search some new stretches, and tell with how many finished chunks there may be more."""
        if not view.has_chunks:  # The run's count is ahead of its journal.
            return 1
        shot, raw = view.shot, RawSignal(view)
        if len(raw.rows) < 2:
            return 2 * len(shot.finished)
        spans, length = raw.without_gaps(selected_spans(view))[0], raw.stretch_length
        whole = [it.part(0, it.n_samples // length * length, shot.sample_rate) for it in spans]
        new = [signal for signal in raw.stretches(whole) if signal.t_start not in self._starts]
        turn, positions = new[:_MOST_IN_A_TURN], shot.diagnostic.positions
        radii = None if positions is None else positions[0, raw.rows]
        for signal, found in zip(turn, search_each(turn, radii), strict=True):
            self.searched[signal.identity] = found
            self._starts.add(signal.t_start)
        if len(new) > len(turn):
            return len(shot.finished)
        # Chunks finish out of order, so the rests of several spans may yet be joined.
        lacking = length - sum(span.n_samples % length for span in spans)
        return len(shot.finished) + max(1, math.ceil(lacking / int(shot.n_samples.max())))
