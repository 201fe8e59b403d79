"""Searches one gapless stretch of signal: the strongest ridge is measured and removed, in turn."""

import heapq
import itertools
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from intershot._physics.events import Event, EventFinder
from intershot._physics.search.following import Appearance, Turbulence, follow
from intershot._physics.search.reduction import Reduction, Signal, reduce_channels
from intershot._physics.search.ridges import Ridge, find_ridges, resolutions
from intershot._physics.search.traces import extend
from intershot._physics.search.waves import Wave
from intershot.kernels.signal.demodulation import demodulate
from intershot.kernels.spec.arrays import Complex128, Float64

MAX_RIDGES = 2000
"""At most this many ridges are followed in a stretch."""

# A train of pulses has lines at all multiples of its rate. Above this one, they look like pulses.
_HIGHEST_MULTIPLE = 12
# The rest of a mode reaches no further beyond it than this share of its life.
_REST_REACH = 0.02
_MAX_PATH_POINTS = 256
# The errors of a pattern come from its scatter between this many parts of the wave.
_N_PARTS = 24
# If the channels were reduced, a pattern is measured in about this many raw samples.
_PATTERN_SAMPLES, _PATTERN_NODES = 10_000, 16


@dataclass(frozen=True)
class Found:
    pieces: list[Wave]
    events: list[Event]
    n_untested: int
    """The number of ridges and patterns that were left out, since there were too many."""


def search_stretch(signal: Signal, radii: Float64 | None, pool: Executor) -> Found:
    """Find the waves and the events in a stretch. `radii` has each channel's R."""
    finder = EventFinder(signal.n_channels, signal.n_samples, signal.sample_rate)
    reduction = reduce_channels(signal, pool, finder.add)
    events = finder.events(signal.read, radii)
    pulses = np.array([event.time for event in events]) * signal.sample_rate
    groups = reduction.groups
    jobs = [
        (group, *size) for group, traces in enumerate(groups) for size in resolutions(traces, 2)
    ]
    queue: list[tuple[float, int, int, Ridge]] = []
    for (group, *_), ridges in zip(
        jobs, pool.map(lambda job: find_ridges(groups[job[0]], *job[1:]), jobs), strict=True
    ):
        queue += [
            (-ridge.priority, len(queue) + at, group, ridge) for at, ridge in enumerate(ridges)
        ]
    rivals = _Rivals([(group, ridge) for *_, group, ridge in queue])
    heapq.heapify(queue)

    pieces, n_followed, serials, deferred = [], 0, itertools.count(len(queue)), set()
    turbulence: list[list[Turbulence]] = [[] for _ in groups]
    measured: list[Appearance] = []
    while queue and n_followed < MAX_RIDGES:
        _, serial, group, ridge = heapq.heappop(queue)
        parts = ridge.what_is_left(groups[group])
        if len(parts) != 1 or parts[0] is not ridge:
            for part in parts:
                heapq.heappush(queue, (-part.priority, next(serials), group, part))
        elif serial not in deferred and (priority := rivals.priority_after(group, ridge)):
            deferred.add(serial)
            heapq.heappush(queue, (-priority, serial, group, ridge))
        elif not any(band.explains(ridge) for band in turbulence[group]):
            n_followed += 1
            found = follow(ridge, groups[group])
            if isinstance(found, Turbulence):
                turbulence[group].append(found)
                continue
            for appearance in found:
                if _is_line_of(pulses, appearance):
                    continue
                amplitudes = _remove(reduction, appearance)
                if any(_is_rest_of(earlier, appearance) for earlier in measured):
                    continue
                measured.append(appearance)
                pieces.append(_as_wave(signal, reduction, appearance, amplitudes))
    shift = signal.t_start
    events = [replace(it, time=it.time + shift, start=it.start + shift) for it in events]
    return Found(pieces, events, len(queue) + reduction.n_left_out)


def _is_rest_of(earlier: Appearance, piece: Appearance) -> bool:
    """Tell whether a short piece is only what the removal of a mode left at its rise or its fall."""
    (start, end), (first, last) = earlier.nodes[[0, -1]], piece.nodes[[0, -1]]
    slack = _REST_REACH * (end - start)
    if first < start - slack or last > end + slack or last - first > (end - start) / 4:
        return False
    there = np.interp(piece.nodes, earlier.nodes, earlier.frequencies)
    is_near = np.median(np.abs(piece.frequencies - there)) < 1 / min(piece.window, last - first)
    return bool(is_near and piece.power.mean() < earlier.power.mean() / 4)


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


class _Rivals:
    """Knows all ridges, to tell when several at another window length show one of them better."""

    def __init__(self, ridges: list[tuple[int, Ridge]]) -> None:
        rows = [
            (group, it.window, *it.span, it.frequency, it.energy, it.priority)
            for group, it in ridges
        ]
        self._columns = np.reshape(rows, (-1, 7)).T

    def priority_after(self, group: int, ridge: Ridge) -> float | None:
        """Give a priority just below that of the ridges that should go before this one, if any."""
        groups, windows, starts, ends, frequencies, energies, priorities = self._columns
        start, end = ridge.span
        share = (np.minimum(ends, end) - np.maximum(starts, start)) / (ends - starts)
        apart = np.abs(frequencies - ridge.frequency)
        is_rival = (groups == group) & (share > 0) & (priorities < ridge.priority)
        is_rival &= apart < np.where(windows > ridge.window, 2 / ridge.window, 1 / windows)
        is_rival &= (energies * share > 0.02 * ridge.energy) & (windows != ridge.window)
        for window in np.unique(windows[is_rival]):
            parts = np.flatnonzero(is_rival & (windows == window))
            parts = parts[np.argsort(-(energies * share)[parts])]
            if window < ridge.window:  # It may be repeats, which a long window runs together.
                is_better = (priorities * share)[parts].sum() > 1.2 * ridge.priority
            else:  # It may be two lines, which a short window runs together.
                parts = parts[:2]
                is_better = (
                    (energies * share)[parts].sum() > 0.8 * ridge.energy
                    and ends[parts].min() - starts[parts].max() >= 2.5 * window
                    and np.ptp(frequencies[parts]) > 2.5 / window
                )
            if is_better:
                return 0.999 * float(priorities[parts].min())
        return None


def _remove(reduction: Reduction, appearance: Appearance) -> Complex128:
    """Subtract a wave from all traces, and give what they held of it, as (node, trace)."""
    nodes, phases, held = appearance.nodes, appearance.phases, []
    weights = appearance.weights * appearance.removable.conj()
    for traces in reduction.groups:
        held.append(traces.demodulate(nodes, phases))
        pattern = weights @ held[-1] / np.vdot(weights.conj(), appearance.removable).real
        traces.subtract(nodes, phases, appearance.removable, pattern)
    return np.hstack(held)


def _as_wave(
    signal: Signal, reduction: Reduction, appearance: Appearance, in_traces: Complex128
) -> Wave:
    """Measure a wave in the channels, and turn its samples into seconds."""
    nodes, rate = appearance.nodes, signal.sample_rate
    if reduction.keeps_all:
        part, amplitudes = slice(None), in_traces @ reduction.to_channels
    else:
        part, amplitudes = _read_strongest_part(signal, appearance)
    gains = signal.gains(nodes[0], nodes[-1])
    pattern, errors, n_parts = _fit_pattern(amplitudes * gains, appearance, part)
    size = np.linalg.norm(pattern)

    spacing = np.gradient(nodes)
    edges = np.linspace(0, len(nodes), min(len(nodes), _MAX_PATH_POINTS) + 1).astype(int)[:-1]
    times, frequencies, power = (
        np.add.reduceat(values * spacing, edges) / np.add.reduceat(spacing, edges)
        for values in (nodes, appearance.frequencies, appearance.power)
    )
    start, end = nodes[0] - spacing[0] / 2, nodes[-1] + spacing[-1] / 2
    first, last = appearance.frequencies[[0, -1]]
    # Nobody can tell that it was off so near an end of the stretch, where it may also beat with its
    # mirror image about the Nyquist frequency.
    beat = min(appearance.blur, 1 / max(1e-9, 1 - 2 * max(first, last)))
    start = 0 if start < 1.5 * spacing[0] + beat else start
    end = signal.n_samples if end > signal.n_samples - 1.5 * spacing[-1] - beat else end
    return Wave(
        times=signal.t_start + np.r_[start, times, end] / rate,
        frequencies=np.r_[first, frequencies, last] * rate,
        power=np.pad(power, 1, "edge") * size**2 / 2,
        pattern=pattern.conj() / size,
        errors=errors / size,
        n_parts=n_parts,
        window=appearance.window / rate,
        blur=appearance.blur / rate,
        bandwidth=appearance.bandwidth * rate,
    )


def _read_strongest_part(signal: Signal, appearance: Appearance) -> tuple[slice, Complex128]:
    """Demodulate every raw channel where a wave is strongest."""
    nodes = appearance.nodes
    count = int(np.clip(_PATTERN_SAMPLES / np.mean(np.diff(nodes)), _PATTERN_NODES, None))
    count = min(count, len(nodes))
    sums = np.cumsum(np.r_[0, appearance.power * appearance.weights])
    first = int(np.argmax(sums[count:] - sums[:-count]))
    part = slice(first, first + count)
    nodes, phases = extend(nodes[part]), extend(appearance.phases[part])
    start, stop = max(0, int(nodes[0])), min(signal.n_samples, int(nodes[-1]) + 2)
    samples, step = signal.read_averaged(start, stop, most=2 * _PATTERN_SAMPLES)
    return part, demodulate(samples, (nodes - start - (step - 1) / 2) / step, phases)[1:-1]


def _fit_pattern(
    amplitudes: Complex128, appearance: Appearance, part: slice
) -> tuple[Complex128, Float64, float]:
    """Fit (node, channel) with the envelope. Give the factors, their errors and the parts' number."""
    envelope, weights = appearance.envelope[part], appearance.weights[part]
    edges = np.linspace(0, len(envelope), min(len(envelope), _N_PARTS) + 1).astype(int)[:-1]
    cross = np.add.reduceat(amplitudes * (weights * envelope.conj())[:, None], edges)
    own = np.add.reduceat(weights * np.abs(envelope) ** 2, edges)
    # The envelope's own noise would make the factors too small.
    true = np.clip(np.sum(weights * appearance.power[part]), own.sum() / 4, None)
    pattern = cross.sum(axis=0) / own.sum()
    scatter = np.sum(np.abs(cross - np.outer(own, pattern)) ** 2, axis=0)
    n_parts = max(1.5, own.sum() ** 2 / np.sum(own**2))
    errors = np.sqrt(scatter * n_parts / (n_parts - 1)) / own.sum()
    errors = np.maximum(errors, 1e-7 * np.abs(pattern).max())
    return pattern * own.sum() / true, errors * own.sum() / true, float(n_parts)
