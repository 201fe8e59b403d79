"""Searches one gapless stretch of signal: the strongest ridge is measured and removed, in turn."""

import heapq
import itertools
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace

import numpy as np

from intershot._physics.events import Event, EventFinder
from intershot._physics.search.following import Appearance, Turbulence, follow
from intershot._physics.search.measuring import InChannels, make_wave, measure_channels
from intershot._physics.search.reduction import (
    Reduction,
    Signal,
    in_moderate_units,
    reduce_channels,
)
from intershot._physics.search.ridges import Ridge, find_ridges, resolutions
from intershot._physics.search.rivals import Rivals
from intershot._physics.search.tails import find_tail
from intershot._physics.search.traces import Traces
from intershot._physics.search.waves import Wave
from intershot.kernels.spec.arrays import Complex128, Float64, median

# A burst has sunk into the noise after this many times its duration.
_BURST_TAIL = 1.5
# At most this many ridges are followed in a stretch, which bounds the time that it takes.
_MAX_RIDGES = 2000
# A train of pulses has lines at all multiples of its rate. Above this one, they look like pulses.
_HIGHEST_MULTIPLE = 12
# The rest of a mode reaches no further beyond it than this share of its life.
_REST_REACH = 0.02


@dataclass(frozen=True)
class Found:
    waves: list[Wave]
    events: list[Event]
    """Their times are the shot's."""
    n_untested: int
    """The number of ridges and patterns that were left out, since there were too many."""


def search_stretch(signal: Signal, radii: Float64 | None, pool: Executor) -> Found:
    """Find the waves and the events in a stretch. `radii` has each channel's R."""
    signal = in_moderate_units(signal)
    finder = EventFinder(signal.n_channels, signal.n_samples, signal.sample_rate)
    reduction = reduce_channels(signal, pool, finder.add)
    events = finder.events(signal.read, radii)
    pulses = np.array([event.time for event in events]) * signal.sample_rate
    bursts = [(it.start, it.duration) for it in events if it.kind == "burst"]
    starts, lengths = np.reshape(bursts, (-1, 2)).T * signal.sample_rate

    queue = _Queue(reduction.groups, np.c_[starts - 2, starts + _BURST_TAIL * lengths], pool)
    patterns, jobs, n_followed = [], [], 0
    turbulence: list[list[Turbulence]] = [[] for _ in reduction.groups]
    measured: list[Appearance] = []
    for group, ridge in queue:
        if any(band.explains(ridge) for band in turbulence[group]):
            continue
        if any(_is_rest_of(earlier, ridge) for earlier in measured) or _is_comb_of(measured, ridge):
            continue
        found = follow(ridge, reduction.groups[group], queue.rivals.room_around(group, ridge))
        if isinstance(found, Turbulence):
            turbulence[group].append(found)
            continue
        for appearance in found:
            if not _is_line_of(pulses, appearance):
                held, pattern = _remove(reduction, appearance)
                measured.append(appearance)
                patterns.append(pattern)
                jobs.append(pool.submit(measure_channels, signal, reduction, appearance, held))
        n_followed += 1
        if n_followed == _MAX_RIDGES:
            break

    def finish(appearance: Appearance, pattern: Complex128, job: Future[InChannels]) -> Wave:
        tails = [find_tail(appearance, pattern, way, reduction.groups, measured) for way in (-1, 1)]
        return make_wave(signal, appearance, job.result(), *tails)

    pieces = list(map(finish, measured, patterns, jobs))
    shift = signal.t_start
    events = [replace(it, time=it.time + shift, start=it.start + shift) for it in events]
    return Found(pieces, events, len(queue) + reduction.n_left_out)


class _Queue:
    """Gives all ridges in turn, each with its group, as far as the traces still hold them."""

    def __init__(self, groups: list[Traces], bursts: Float64, pool: Executor) -> None:
        jobs = []
        for group, traces in enumerate(groups):
            # Bursts would drown a weak mode in a long window. In a short one they may be a mode.
            calm = traces.bridged(bursts) if len(bursts) else traces
            for level, nfft in resolutions(traces):
                is_long = len(bursts) and nfft * 2**level > median(np.diff(bursts))
                job = pool.submit(find_ridges, calm if is_long else traces, level, nfft)
                jobs.append((group, job))
        ridges = [(group, ridge) for group, job in jobs for ridge in job.result()]
        self.rivals, self._groups = Rivals(ridges), groups
        self._serials = itertools.count()
        self._heap = [(-it.priority, next(self._serials), group, it) for group, it in ridges]
        heapq.heapify(self._heap)

    def __len__(self) -> int:
        return len(self._heap)

    def __iter__(self) -> Iterator[tuple[int, Ridge]]:
        deferred = set()
        while self._heap:
            _, serial, group, ridge = heapq.heappop(self._heap)
            parts = ridge.what_is_left(self._groups[group])
            if len(parts) != 1 or parts[0] is not ridge:
                for part in parts:
                    heapq.heappush(self._heap, (-part.priority, next(self._serials), group, part))
            elif serial not in deferred and (priority := self.rivals.priority_after(group, ridge)):
                deferred.add(serial)
                heapq.heappush(self._heap, (-priority, serial, group, ridge))
            else:
                yield group, ridge


def _is_rest_of(earlier: Appearance, ridge: Ridge) -> bool:
    """Tell whether a short ridge is only what a mode's removal left at its rise or its fall."""
    start, end, first, last = earlier.nodes[0], earlier.nodes[-1], ridge.times[0], ridge.times[-1]
    slack = _REST_REACH * (end - start)
    if first < start - slack or last > end + slack or np.ptp(ridge.span) > (end - start) / 4:
        return False
    there = np.interp(ridge.times, earlier.nodes, earlier.frequencies)
    is_near = median(np.abs(ridge.frequencies - there)) < 1 / ridge.window
    return bool(is_near and ridge.power.mean() < earlier.power.mean() / 4)


def _is_comb_of(measured: list[Appearance], ridge: Ridge) -> bool:
    """Tell whether a faint ridge is one of the lines that regular repeats make in a long window."""
    start, end = ridge.span
    repeats = [
        it
        for it in measured
        if start < it.nodes[0] < it.nodes[-1] < min(end, it.nodes[0] + ridge.window / 4)
        and it.frequencies.min() / 2 < ridge.frequency < 1.2 * it.frequencies.max()
        and np.trapezoid(it.power, it.nodes) > 10 * ridge.energy
    ]
    return len(repeats) >= 3


def _is_line_of(pulses: Float64, appearance: Appearance) -> bool:
    """Tell whether events at these samples come so regularly that they alone make this line."""
    nodes = appearance.nodes
    slack = nodes[1] - nodes[0]
    during = pulses[(pulses > nodes[0] - slack) & (pulses < nodes[-1] + slack)]
    if len(during) < 3 or np.ptp(during) < np.ptp(nodes) / 2:
        return False
    cycles = np.diff(during) * np.interp(during[1:], nodes, appearance.frequencies)
    is_whole = (np.abs(cycles - np.round(cycles)) < 0.15) & (cycles < _HIGHEST_MULTIPLE + 0.5)
    return bool(np.mean(is_whole) > 0.8)


def _remove(reduction: Reduction, appearance: Appearance) -> tuple[Complex128, Complex128]:
    """Subtract a wave from all traces. Give what they held, as (node, trace), and its pattern."""
    nodes, phases, held, patterns = appearance.nodes, appearance.phases, [], []
    weights = appearance.weights * appearance.removable.conj()
    for traces in reduction.groups:
        held.append(traces.demodulate(nodes, phases))
        pattern = weights @ held[-1] / np.vdot(weights.conj(), appearance.removable).real
        traces.subtract(nodes, phases, appearance.removable, pattern)
        patterns.append(pattern)
    return np.hstack(held), np.hstack(patterns)
