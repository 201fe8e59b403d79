"""The modes of a folder's shots that pass a filter, as points against the shot number."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from intershot._viewer.choice import Range
from intershot.pipelines.catalogue import Outcome
from intershot.pipelines.catalogue.query import BEHAVIOURS, ModeFilter

MAX_POINTS = 10_000
# The label and the scale of each key of a mode. Any other number of a report goes by its key.
QUANTITIES = {
    "frequency_hz": ("frequency (kHz)", 1e-3),
    "rms": ("amplitude (rms)", 1.0),
    "n": ("n", 1.0),
    "m": ("m", 1.0),
    "t_start": ("start (s)", 1.0),
    "t_end": ("end (s)", 1.0),
    "duration": ("duration (s)", 1.0),
    "t_lock": ("time of locking (s)", 1.0),
    "frequency_start_hz": ("frequency at the start (kHz)", 1e-3),
    "frequency_end_hz": ("frequency at the end (kHz)", 1e-3),
    "bandwidth_hz": ("bandwidth (kHz)", 1e-3),
    "R": ("R (m)", 1.0),
    "z": ("z (m)", 1.0),
    "k_z_rad_per_m": ("k_z (rad/m)", 1.0),
    "peak_coherence": ("peak coherence", 1.0),
    "residual_rad": ("residual of the fit (rad)", 1.0),
}
# These numbers only point to other modes of the same shot.
_INDICES = {"group", "harmonic_of"}


def _amount(text: str) -> float:
    if not 0 <= (value := float(text)) < math.inf:
        raise ValueError(text)
    return value


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.replace(",", " ").split()))


def _behaviour(text: str) -> tuple[str]:
    return (BEHAVIOURS[BEHAVIOURS.index(text)],)


# Each of the filter's keys in a URL: what the page calls it, its reader, and its form.
FILTERS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "from_khz": ("From (kHz)", _amount, "a number from 0"),
    "to_khz": ("To (kHz)", _amount, "a number from 0"),
    "min_duration": ("At least (s)", _amount, "a number from 0"),
    "n": ("n", _integers, "integers such as 1, -2"),
    "m": ("m", _integers, "integers such as 1, -2"),
    "behaviour": ("Behaviour", _behaviour, f"one of {', '.join(BEHAVIOURS)}"),
}


def parse_filter(texts: Mapping[str, str]) -> tuple[ModeFilter, list[str]]:
    """Read the keys of `FILTERS`, and say which values had to be left out."""
    values, complaints = {}, []
    for key, (title, read, form) in FILTERS.items():
        if text := texts.get(key, "").strip():
            try:
                values[key] = read(text)
            except ValueError:
                complaints.append(f"'{text}' is ignored, since {title} should be {form}.")
    band = 1e3 * values.pop("from_khz", 0), 1e3 * values.pop("to_khz", math.inf)
    if band[0] > band[1]:
        complaints.append("The lowest frequency is above the highest, so no mode matches.")
    return replace(ModeFilter(frequency=band), **values), complaints


class Point(NamedTuple):
    shot: Outcome
    value: float
    """The plotted quantity, or NaN if the mode has none."""
    frequency_hz: float
    t_start: float
    t_end: float
    n: int | None
    behaviour: str | None


@dataclass(frozen=True, eq=False)
class Trend:
    """What a filter leaves of some shots."""

    shots: list[Outcome]
    """Those with a matching mode, or all of them if the filter is empty."""
    n_modes: int
    n_unnumbered: int
    """How many of the modes are of a shot without a number."""
    points: list[Point]
    """The modes that have both a shot number and the quantity."""
    xy: NDArray[np.float64]
    """The points' shot numbers and values, with the shape (2, point)."""
    other_quantities: list[str]
    """The modes' numbers that `QUANTITIES` lacks."""
    n_undecided: int
    """How many modes are left out only because their n, m or behaviour is unknown."""

    def looks_like(self, other: "Trend") -> bool:
        """Tell whether the two would make the same plot and caption."""
        counts = [(it.n_modes, it.n_unnumbered, it.n_undecided) for it in (self, other)]
        return counts[0] == counts[1] and self.points == other.points

    def extent(self) -> tuple[Range, Range]:
        """Return the ranges of shot numbers and values that show every point, with a margin."""
        if not self.points:
            return (0.0, 1.0), (0.0, 1.0)
        (first, low), (last, high) = self.xy.min(axis=1).tolist(), self.xy.max(axis=1).tolist()
        beside = max(0.7, 0.03 * (last - first))
        above = 0.07 * ((high - low) or abs(high) or 1)
        return (first - beside, last + beside), (low - above, high + above)

    def visible(self, numbers: Range, values: Range) -> tuple[list[Point], bool]:
        """Return the points in these ranges, and whether they had to be thinned for a browser.

        Thinning keeps one point in each cell of a grid, so that no outlier is lost.
        """
        low, high = np.array([numbers, values]).T[:, :, None]
        place = (self.xy - low) / (high - low)
        kept = inside = np.flatnonzero(((place >= 0) & (place <= 1)).all(axis=0))
        n_cells = 1024
        while len(kept) > MAX_POINTS:
            column, row = (place[:, inside] * n_cells).astype(int)
            kept = inside[np.unique(column * (n_cells + 1) + row, return_index=True)[1]]
            n_cells = n_cells * 3 // 4
        return [self.points[index] for index in kept], len(kept) < len(inside)


class TrendFinder:
    """Remembers each shot's points, so that a new shot does not cost a search of all the others."""

    def __init__(self) -> None:
        self._question: tuple[ModeFilter, str] | None = None
        self._known: dict[str, tuple[Outcome, list[Point], int]] = {}
        self._keys: set[str] = set()

    def find(self, shots: Sequence[Outcome], wanted: ModeFilter, quantity: str) -> Trend:
        if self._question != (wanted, quantity):
            self._question, self._known = (wanted, quantity), {}
        matching, found, n_undecided = [], [], 0
        is_filtered = wanted != ModeFilter()
        for shot in shots:
            known = self._known.get(shot.place)
            if known is None or known[0] is not shot:
                known = self._known[shot.place] = shot, *self._points_of(shot, wanted, quantity)
            found += known[1]
            n_undecided += known[2]
            if known[1] or not is_filtered:
                matching.append(shot)
        numbered = [it for it in found if it.shot.number is not None]
        points = [it for it in numbered if math.isfinite(it.value)]
        xy = np.array([[it.shot.number for it in points], [it.value for it in points]], float)
        others = sorted(self._keys - QUANTITIES.keys() - _INDICES)
        n_unnumbered = len(found) - len(numbered)
        return Trend(matching, len(found), n_unnumbered, points, xy, others, n_undecided)

    def _points_of(
        self, shot: Outcome, wanted: ModeFilter, quantity: str
    ) -> tuple[list[Point], int]:
        """Return the matching modes, and count those of which too little is known to say."""
        points: list[Point] = []
        possible = list(filter(wanted.may_admit, shot.modes))
        _, scale = describe_quantity(quantity)
        for mode in filter(wanted.admits, possible):
            if not points:  # The modes of one report have the same keys.
                self._keys.update(key for key, value in mode.items() if _is_number(value))
            start, end = mode["t_start"], mode["t_end"]
            value = end - start if quantity == "duration" else mode.get(quantity)
            value = scale * value if _is_number(value) else math.nan
            points.append(
                Point(shot, value, mode["frequency_hz"], start, end, mode["n"], mode["behaviour"])
            )
        return points, len(possible) - len(points)


def describe_quantity(key: str) -> tuple[str, float]:
    """Return a quantity's label, and the factor from a report's units to the label's."""
    return QUANTITIES.get(key, (key, 1.0))


def _is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float)
