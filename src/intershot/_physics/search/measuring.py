"""Measures an appearance's amplitude and phase in every channel, and so makes a `Wave` of it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from intershot._physics.search.following import Appearance
from intershot._physics.search.reduction import Reduction, Signal
from intershot._physics.search.tails import Tail
from intershot._physics.search.traces import extend
from intershot._physics.search.waves import Wave
from intershot.kernels.signal.demodulation import demodulate
from intershot.kernels.spec.arrays import Complex128, Float64
from intershot.kernels.spec.sketch import BLOCK_SAMPLES

_MAX_PATH_POINTS = 256
# The errors of a pattern come from its scatter between this many parts of the wave.
_N_PARTS = 24


class InChannels(NamedTuple):
    """What the channels hold of an appearance."""

    pattern: Complex128
    """The factors by which the beam's amplitude gives each channel's."""
    errors: Float64
    n_parts: float
    power: Float64
    """The beam's power at each node, as it would be if no channel had died."""


def measure_channels(
    signal: Signal, reduction: Reduction, appearance: Appearance, in_traces: Complex128
) -> InChannels:
    """Measure an appearance in the channels. `in_traces` has its amplitude as (node, trace)."""
    nodes = appearance.nodes
    is_dead = signal.is_dead(nodes)
    is_dead &= ~is_dead.all(axis=0)
    is_whole = ~is_dead.any(axis=1)
    if is_whole.sum() >= _N_PARTS:
        appearance = replace(appearance, weights=appearance.weights * np.maximum(is_whole, 1e-6))
    if reduction.keeps_all:
        part, amplitudes = slice(None), in_traces @ reduction.to_channels
    else:
        part, amplitudes = _read_strongest_part(signal, appearance)
    gains = signal.gains(nodes[0], nodes[-1])
    pattern, errors, n_parts = _fit_pattern(amplitudes * gains, appearance, part)
    power = appearance.power
    if not is_whole.all():  # The beam is weaker by the share of the channels that have died.
        shares = np.abs(pattern / errors) ** 2
        power = power / np.maximum(0.3, 1 - is_dead @ shares / shares.sum()) ** 2
    return InChannels(pattern, errors, n_parts, power)


def make_wave(
    signal: Signal,
    appearance: Appearance,
    held: InChannels,
    before: Tail | None,
    after: Tail | None,
) -> Wave:
    """Join an appearance to its tails, and turn its samples into seconds."""
    rate, size = signal.sample_rate, np.linalg.norm(held.pattern)
    path = np.array([appearance.nodes, appearance.frequencies, held.power])
    if before is not None:
        path = np.hstack([np.array(before)[:, ::-1], path])
    if after is not None:
        path = np.hstack([path, after])
    nodes, spacing = path[0], np.gradient(path[0])
    ranks = np.linspace(0, len(nodes), _MAX_PATH_POINTS, endpoint=False).astype(int)
    evenly = np.searchsorted(nodes, np.linspace(nodes[0], nodes[-1], _MAX_PATH_POINTS + 1)[:-1])
    # A tail has far fewer points than the nodes, and must keep its share of the path.
    edges = np.unique(evenly if before or after else ranks)
    times, frequencies, power = (
        np.add.reduceat(values * spacing, edges) / np.add.reduceat(spacing, edges)
        for values in path
    )
    # A node stands for the time around it, but a tail's last point is its end.
    start = nodes[0] - spacing[0] * (0.01 if before else 0.5)
    end = nodes[-1] + spacing[-1] * (0.01 if after else 0.5)
    first, last = path[1, [0, -1]]
    # Nobody can tell that it was off so near an end of the stretch, where it may also beat with its
    # mirror image about the Nyquist frequency.
    beat = min(appearance.blur, 1 / max(1e-9, 1 - 2 * max(first, last)))
    start = 0 if start < 1.5 * spacing[0] + beat else start
    end = signal.n_samples if end > signal.n_samples - 1.5 * spacing[-1] - beat else end
    return Wave(
        times=signal.t_start + np.r_[start, times, end] / rate,
        frequencies=np.r_[first, frequencies, last] * rate,
        power=np.pad(power, 1, "edge") * size**2 / 2,
        pattern=held.pattern.conj() / size,
        errors=held.errors / size,
        n_parts=held.n_parts,
        window=appearance.window / rate,
        blur=appearance.blur / rate,
        bandwidth=appearance.bandwidth * rate,
    )


def _read_strongest_part(signal: Signal, appearance: Appearance) -> tuple[slice, Complex128]:
    """Demodulate every raw channel where a wave is strongest."""
    nodes = appearance.nodes
    power = appearance.power * appearance.weights
    blocks = (nodes // BLOCK_SAMPLES).astype(int)
    # One block is the quickest to read. The triangles of its outer nodes reach into the next.
    first, end = np.searchsorted(blocks, np.argmax(np.bincount(blocks, power)) + np.array([0, 1]))
    part = slice(first + 1, end - 1)
    if np.ptp(nodes) < BLOCK_SAMPLES:
        part = slice(None)
    elif end - first - 2 < _N_PARTS:
        first = max(0, min(int(np.argmax(power)) - _N_PARTS // 2, len(nodes) - _N_PARTS))
        part = slice(first, first + _N_PARTS)
    nodes, phases = extend(nodes[part]), extend(appearance.phases[part])
    start, stop = max(0, math.ceil(nodes[0])), min(signal.n_samples, math.ceil(nodes[-1]))
    samples, step = signal.read_averaged(start, stop, most=2 * BLOCK_SAMPLES)
    return part, demodulate(samples, (nodes - start - (step - 1) / 2) / step, phases)[1:-1]


def _fit_pattern(
    amplitudes: Complex128, appearance: Appearance, part: slice
) -> tuple[Complex128, Float64, float]:
    """Fit (node, channel) with the envelope. Give the factors, their errors and `n_parts`."""
    envelope, weights = appearance.removable[part], appearance.weights[part]
    edges = np.linspace(0, len(envelope), min(len(envelope), _N_PARTS) + 1).astype(int)[:-1]
    cross = np.add.reduceat(amplitudes * (weights * envelope.conj())[:, None], edges)
    own = np.add.reduceat(weights * np.abs(envelope) ** 2, edges)
    # The beam's gain is 1, so the factors count relative to what the beam itself gives.
    scale = own.sum() / np.sum(weights * appearance.envelope[part] * envelope.conj()).real
    pattern = cross.sum(axis=0) / own.sum()
    scatter = np.sum(np.abs(cross - np.outer(own, pattern)) ** 2, axis=0)
    n_parts = max(1.5, own.sum() ** 2 / np.sum(own**2))
    errors = np.sqrt(scatter * n_parts / (n_parts - 1)) / own.sum()
    errors = np.maximum(errors, 1e-7 * np.abs(pattern).max())
    return pattern * scale, errors * scale, float(n_parts)
