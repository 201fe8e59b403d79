"""Decides which modes, events and lines of several diagnostics are one and the same.

Each diagnostic's findings are a Dataset of `modes`, on the common clock.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from intershot.kernels.spec.arrays import Float64

# Two sightings of a mode share at least this much of the shorter one's time...
_SHARED_TIME = 0.5
# ...and their paths agree to this share of the frequency, and of what it sweeps in that time.
_FREQUENCY_SHARE, _SWEEP_SHARE = 0.01, 0.1
_LINE_SHARE = 2e-3
# A line that is seen for this share of a record was a mode only because its phases are a wave's.
_ALWAYS = 0.85
# Diagnostics at different places see one event within this time, in s, besides its own length.
_EVENT_DELAY = 5e-4


@dataclass(frozen=True, eq=False)
class Sighting:
    """One mode, event or line, as one diagnostic found it."""

    source: int
    """The diagnostic's place in the list."""
    index: int
    """Its place among that diagnostic's modes, events or lines."""
    sample_rate: float
    values: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    @property
    def duration(self) -> float:
        return float(self["t_end"] - self["t_start"])

    def frequency_at(self, times: Float64) -> Float64:
        return np.asarray(np.interp(times, self["path_time"], self["path_frequency"]))


Match: TypeAlias = list[Sighting]
"""The sightings of one thing."""


@dataclass(frozen=True)
class Matches:
    modes: list[Match]
    events: list[Match]
    pickup: list[Match]


def match(found: Sequence[xr.Dataset], sample_rates: Sequence[float]) -> Matches:
    """Gather the sightings of each mode, event and line of pick-up."""

    def sightings(dimension: str) -> list[Sighting]:
        listed = []
        for source, (dataset, rate) in enumerate(zip(found, sample_rates, strict=True)):
            columns = {
                str(name): variable.to_numpy() if variable.ndim > 1 else variable.values.tolist()
                for name, variable in dataset.data_vars.items()
                if variable.dims[:1] == (dimension,)
            }
            listed += [
                Sighting(source, index, rate, {name: it[index] for name, it in columns.items()})
                for index in range(dataset.sizes[dimension])
            ]
        return listed

    modes = _gather(sightings("mode"), _mode_distance, _are_rivals)
    events = _gather(sightings("event"), _event_distance, lambda a, b: a.source == b.source)
    lines = _gather(sightings("pickup"), _line_distance, lambda a, b: a.source == b.source)
    records = [it.attrs["t_end"] - it.attrs["t_start"] for it in found]
    for mode, line in itertools.product(list(modes), list(lines)):
        if mode in modes and line in lines and _is_on_line(mode, line):
            # One diagnostic's pick-up is another's mode. Only a wave's phases outweigh it.
            if any(it.duration > _ALWAYS * records[it.source] for it in mode):
                lines.remove(line)
            elif not any(np.isfinite([it["n"], it["m"]]).any() for it in mode):
                modes.remove(mode)
    return Matches(modes, events, lines)


def is_aliased(sighting: Sighting, others: Match) -> bool:
    """Tell whether another diagnostic shows the mode to lie above this one's Nyquist frequency."""
    return any(it["frequency"] > sighting.sample_rate / 2 for it in others)


def _gather(
    sightings: list[Sighting],
    distance: Callable[[Sighting, Sighting], float],
    are_rivals: Callable[[Sighting, Sighting], bool],
) -> list[Match]:
    """Join those whose distance is below 1, the nearest first, unless that would join rivals."""
    pairs = [
        (length, a, b)
        for a, b in itertools.combinations(sightings, 2)
        if a.source != b.source and (length := distance(a, b)) < 1
    ]
    match_of = {sighting: [sighting] for sighting in sightings}
    for _, a, b in sorted(pairs, key=lambda pair: pair[0]):
        ours, theirs = match_of[a], match_of[b]
        if ours is not theirs and not any(are_rivals(x, y) for x in ours for y in theirs):
            ours += theirs
            match_of |= dict.fromkeys(theirs, ours)
    distinct = {id(it): it for it in match_of.values()}.values()
    return [sorted(it, key=lambda sighting: (sighting.source, sighting.index)) for it in distinct]


def _shared_time(a: Sighting, b: Sighting) -> tuple[float, float]:
    return max(a["t_start"], b["t_start"]), min(a["t_end"], b["t_end"])


def _mode_distance(a: Sighting, b: Sighting) -> float:
    """Give the usual difference between two modes' frequencies, as a share of what is allowed."""
    start, end = _shared_time(a, b)
    if end - start <= _SHARED_TIME * min(a.duration, b.duration):
        return np.inf
    times, rate = np.linspace(start, end, 33), min(a.sample_rate, b.sample_rate)
    paths = np.array([a.frequency_at(times), b.frequency_at(times)])
    # A digitiser without a low-pass filter shows a fast mode at an aliased frequency.
    first, second = np.abs(paths - rate * np.rint(paths / rate))
    width = np.nan_to_num([a["bandwidth"], b["bandwidth"]])
    allowed = 1 / (end - start) + _FREQUENCY_SHARE * first.mean() + _SWEEP_SHARE * np.ptp(first)
    # A line within a broad mode's band is not that mode, unless it lies at its centre.
    allowed += width.max() / 2 if width.all() else width.max() / 8
    return float(np.median(np.abs(first - second)) / allowed)


def _are_rivals(a: Sighting, b: Sighting) -> bool:
    """Tell whether two modes are known to be different ones."""
    if a.source == b.source:  # Pieces that follow each other may be parts of one mode.
        start, end = _shared_time(a, b)
        return end - start > 0.1 * min(a.duration, b.duration)
    if np.isnan(a["n"]) or np.isnan(b["n"]):
        return False
    first, second = ([it["n"], *it["n_alternatives"]] for it in (a, b))
    # Arrays may count phi in opposite directions, and an alias has the opposite n.
    return not np.isin(np.abs(first), np.abs(second)).any()


def _event_distance(a: Sighting, b: Sighting) -> float:
    allowed = _EVENT_DELAY + max(a["event_duration"], b["event_duration"])
    allowed += 2 / min(a.sample_rate, b.sample_rate)
    return float(abs(a["event_time"] - b["event_time"]) / allowed)


def _line_distance(a: Sighting, b: Sighting) -> float:
    return float(abs(a["pickup_frequency"] / b["pickup_frequency"] - 1) / _LINE_SHARE)


def _is_on_line(mode: Match, line: Match) -> bool:
    """Tell whether a steady mode is what only other diagnostics call pick-up."""
    frequency = line[0]["pickup_frequency"]
    return {it.source for it in mode}.isdisjoint(it.source for it in line) and all(
        it["behaviour"] == "steady"
        and abs(it["frequency"] - frequency) < max(_LINE_SHARE * frequency, 1 / it.duration)
        for it in mode
    )
