"""Compares a ridge with the others, to choose the window length that shows a thing best."""

import numpy as np

from intershot._physics.search.ridges import WINDOW_PREFERENCE, Ridge
from intershot.kernels.spec.arrays import Float64, Indices

# A ridge with less than this share of another's energy says nothing about it.
_NEGLIGIBLE = 0.02
# Lines are told apart if they are this many bins from each other, for this many windows.
_RESOLVED = 2.5
_MOST_LINES = 4


class Rivals:
    """Knows all of a stretch's ridges, each with the number of its group of traces."""

    def __init__(self, ridges: list[tuple[int, Ridge]]) -> None:
        rows = [
            (group, it.window, *it.span, it.frequency, it.energy, it.priority)
            for group, it in ridges
        ]
        columns = np.reshape(rows, (-1, 7)).T
        self._groups, self._windows, self._starts, self._ends = columns[:4]
        self._frequencies, self._energies, self._priorities = columns[4:]

    def priority_after(self, group: int, ridge: Ridge) -> float | None:
        """Give a priority just below that of the ridges that should go before this one, if any."""
        windows, energies = self._windows, self._energies_during(group, ridge)
        reach = np.where(windows > ridge.window, 2 / ridge.window, 1 / windows)
        is_rival = (energies > _NEGLIGIBLE) & (np.abs(self._frequencies - ridge.frequency) < reach)
        is_rival &= (self._priorities < ridge.priority) & (windows != ridge.window)
        for window in np.unique(windows[is_rival]):
            parts = np.flatnonzero(is_rival & (windows == window))
            parts = parts[np.argsort(-energies[parts])]
            if window > ridge.window:
                parts = self._lines_in(parts, energies[parts], window)
            elif not self._are_repeats(parts, energies[parts], group, ridge):
                continue
            if len(parts):
                return 0.999 * float(self._priorities[parts].min())
        return None

    def room_around(self, group: int, ridge: Ridge) -> float:
        """Give the distance in frequency to the nearest line beside a ridge, or infinity."""
        energies, offsets = self._energies_during(group, ridge), self._frequencies - ridge.frequency
        is_beside = (self._windows == ridge.window) & (energies > _NEGLIGIBLE)
        is_beside &= np.abs(offsets) * ridge.window > _RESOLVED
        energies, offsets = energies[is_beside], offsets[is_beside]
        # Two weak lines that mirror each other are the sidebands of its own changing amplitude.
        mirrors = np.abs(offsets[:, None] + offsets) * ridge.window < 1
        is_sideband = (energies < 0.45) & np.any(
            mirrors & (energies[:, None] < 2 * energies), axis=1
        )
        return float(np.abs(offsets[~is_sideband]).min(initial=np.inf))

    def _energies_during(self, group: int, ridge: Ridge) -> Float64:
        """Give each ridge's energy during this one, as a share of its energy."""
        start, end = ridge.span
        overlap = np.maximum(0, np.minimum(self._ends, end) - np.maximum(self._starts, start))
        share = overlap / (self._ends - self._starts) * (self._groups == group)
        return np.asarray(share * self._energies / ridge.energy)

    def _are_repeats(self, parts: Indices, energies: Float64, group: int, ridge: Ridge) -> bool:
        """Tell whether a ridge has run together these ridges of a shorter window.

        It then lacks the energy that is in their sidebands.
        """
        window = self._windows[parts[0]]
        if energies.sum() < max(
            1.25, (ridge.window / window) ** WINDOW_PREFERENCE, energies[0] / 0.7
        ):
            return False
        # With lines beside it, the surplus is theirs, unless the parts have pauses.
        times = ridge.times[:, None]
        is_on = np.any((self._starts[parts] < times) & (times < self._ends[parts]), axis=1)
        return bool(is_on.mean() <= 0.8 or self.room_around(group, ridge) >= 2 / window)

    def _lines_in(self, parts: Indices, energies: Float64, window: float) -> Indices:
        """Give the few lines that a short window has run together, or none.

        More than two must be about equal, or they are one line with its sidebands.
        """
        energies = np.append(energies, 0)
        for count in range(2, min(len(parts), _MOST_LINES) + 1):
            lines, weakest = parts[:count], energies[count - 1]
            are_all = energies[:count].sum() > 0.8 and energies[count] < 0.4 * weakest
            together = self._ends[lines].min() - self._starts[lines].max()
            apart = np.diff(np.sort(self._frequencies[lines])).min()
            are_resolved = min(together / window, apart * window) >= _RESOLVED
            if are_all and are_resolved and (count == 2 or weakest > energies[0] / 2):
                return lines
        return parts[:0]
