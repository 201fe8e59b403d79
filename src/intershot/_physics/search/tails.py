"""Tracks a mode on beyond the ends of its ridge, once all ridges have been removed.

A ridge breaks off where its mode bends, crosses another line or fades, as a locking mode does.
By then its pattern is known in all traces, so that much less of it is enough to follow it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from intershot._physics.search.following import Appearance
from intershot._physics.search.traces import PASSBAND, Traces
from intershot.kernels.signal import tracking
from intershot.kernels.signal.ridges import LOG_BIAS
from intershot.kernels.spec.arrays import Complex64, Complex128, Float32, Float64

# Noise passes for a tail about once in exp(this) ends.
_LEAST_SCORE = 9
_FEWEST_STEPS, _FIRST_STEPS = 4, 16
# A piece with fewer cycles may be a burst's ringing, whose tail would be the burst.
_FEWEST_CYCLES = 40
# A tail's mean power lies between these multiples of the power at the ridge's end.
_FAINTEST, _STRONGEST = 0.08, 4
# The noise is measured in frames of this length, and in at least this many of them.
_FRAME, _FEWEST_FRAMES = 128, 24
# A path may start this far from the ridge's end, in cycles a step and in cycles a step squared.
_OFFSETS, _SLOPES = np.linspace(-0.45, 0.45, 7), np.linspace(-0.32, 0.32, 9)


class Tail(NamedTuple):
    """A mode's path beyond one of its ends, from that end outwards."""

    times: Float64
    frequencies: Float64
    power: Float64


def find_tail(
    appearance: Appearance,
    pattern: Complex128,
    direction: int,
    groups: Sequence[Traces],
    removed: Sequence[Appearance],
) -> Tail | None:
    """Track a mode back from its start or on from its end, as `direction` is -1 or 1."""
    if appearance.bandwidth or np.ptp(appearance.phases) < 2 * np.pi * _FEWEST_CYCLES:
        return None
    nodes, frequencies, power = (
        values[::direction]
        for values in (appearance.nodes, appearance.frequencies, appearance.power)
    )
    # In a step of this length, a mode that starts to lock gets about a radian behind.
    end, length = nodes[-1], math.sqrt(np.ptp(nodes) / (6 * frequencies.max()))
    is_near = np.abs(nodes - end) <= max(4 * length, appearance.blur, abs(nodes[-3] - end))
    slope, frequency = np.polyfit(direction * (nodes[is_near] - end), frequencies[is_near], 1)
    last_power = np.abs(power[is_near]).max()

    level = int(np.clip(np.log2(0.22 / frequencies[is_near].max()), 0, len(groups[0].levels) - 1))
    scale = 2**level
    step, first = max(4, round(length / scale)), round(end / scale)
    levels = [traces.levels[level][::direction] for traces in groups]
    if direction < 0:  # Time runs backwards, which also reverses the phases.
        first, pattern = len(levels[0]) - 1 - first, pattern.conj()
    starts = _starts(frequency * scale, slope * scale**2, last_power, step)
    path = _track(levels, pattern, first, step, starts, PASSBAND if level else 0.5)

    times = end + direction * scale * step * np.arange(1, len(path) + 1)
    frequencies = np.maximum(path[:, tracking.FREQUENCY] / scale, 1e-12)
    count = _steps_before_another(times, frequencies, 1 / length, removed)
    if count == 0 or path[count - 1, tracking.SCORE] < _LEAST_SCORE:
        return None
    tail = Tail(times[:count], frequencies[:count], path[:count, tracking.POWER])
    return tail if _FAINTEST < tail.power.mean() / last_power < _STRONGEST else None


def _starts(frequency: float, slope: float, power: float, step: int) -> Float64:
    offsets, slopes = (grid.ravel() for grid in np.meshgrid(_OFFSETS, _SLOPES))
    starts = np.empty((len(offsets), len(tracking.COLUMNS)))
    starts[:, tracking.FREQUENCY] = frequency + offsets / step
    starts[:, tracking.SLOPE] = slope + slopes / step**2
    starts[:, tracking.POWER], starts[:, tracking.SCORE] = power, -math.log(len(starts))
    return starts


def _track(
    levels: list[Float32], pattern: Complex128, first: int, step: int, starts: Float64, top: float
) -> Float64:
    """Give the best path below the frequency `top`, or an empty one. Most are, so start short."""
    room = (len(levels[0]) - first) // step
    n_steps, path = min(room, _FIRST_STEPS), starts[:0]
    while n_steps >= _FEWEST_STEPS:
        matched, gains, trust = _beam(levels, pattern, first, step, n_steps)
        gains[:2] = gains[int(top * _FRAME) :] = 0
        path = tracking.track(matched, gains, trust, step, starts)
        if n_steps == room or len(path) < n_steps / 2 or path[-1, tracking.SCORE] < 0:
            break
        n_steps = min(room, 4 * n_steps)
    return path if len(path) >= _FEWEST_STEPS else path[:0]


def _steps_before_another(
    times: Float64, frequencies: Float64, reach: float, removed: Sequence[Appearance]
) -> int:
    """Count a path's steps until it runs along a wave that was removed, whose rest it follows.

    To cross one does no harm.
    """
    is_covered = np.zeros(len(times), bool)
    for other in removed if len(times) else ():
        there = np.interp(times, other.nodes, other.frequencies, np.inf, np.inf)
        is_covered |= np.abs(there - frequencies) < reach / 2 + other.bandwidth
    padded = np.r_[is_covered, np.ones(2 * _FEWEST_STEPS, bool)]
    return int(np.argmax(sliding_window_view(padded, 2 * _FEWEST_STEPS).all(axis=1)))


def _beam(
    levels: list[Float32], pattern: Complex128, first: int, step: int, n_steps: int
) -> tuple[Complex128, Float64, Float64]:
    """Give the arguments of `track`, for the sum of the traces that suits each frequency best."""
    hop = _FRAME // 2
    n_frames = -(-step * n_steps // hop) + 1
    n_before = int(np.clip(_FEWEST_FRAMES - n_frames, 0, first // hop))
    start, stop = first - (n_before + 1) * hop, first + n_frames * hop
    samples = np.hstack([it[max(0, start) : stop] for it in levels]).T
    ends = max(0, -start), max(0, stop - len(levels[0]))
    frames = sliding_window_view(np.pad(samples, [(0, 0), ends], "reflect"), _FRAME, 1)[:, ::hop]
    taper = np.sin(np.pi * np.arange(_FRAME) / _FRAME).astype(np.float32) ** 2
    spectra = scipy.fft.rfft((frames - frames.mean(axis=2, keepdims=True)) * taper)

    weights = pattern.conj()[:, None] / _noise(spectra)
    weights /= pattern @ weights
    beam = 2 * np.einsum("tb,tfb->fb", weights.astype(np.complex64), spectra)
    noise = _noise(beam)
    # A frame that holds a burst counts for less.
    trust = 1 / np.maximum(1, np.median(np.abs(beam) ** 2 / noise, axis=1))[n_before:]
    gains = np.sum(taper**2) / noise
    parts = scipy.fft.ifft(beam[n_before:] * gains * trust[:, None], _FRAME)
    matched = (parts[:-1, hop:] + parts[1:, :hop]).ravel()
    trust = np.interp(np.arange(n_steps * step) / hop, np.arange(n_frames), trust)
    return matched, gains, trust.reshape(n_steps, step).mean(axis=1)


def _noise(spectra: Complex64) -> Float64:
    """Give the noise's power in each bin of (..., frame, bin). Bursts hardly raise it."""
    logs = np.log(np.abs(spectra) ** 2 + 1e-30).mean(axis=-2, dtype=float)
    logs[..., 1:-1] = (logs[..., :-2] + logs[..., 1:-1] + logs[..., 2:]) / 3
    return np.asarray(LOG_BIAS * np.exp(logs))
