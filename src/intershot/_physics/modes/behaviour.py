"""Describes what a wave's frequency does: whether it is steady, chirps, slows or locks."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from intershot._physics.search.waves import Wave
from intershot.kernels.spec.arrays import Float64

Behaviour: TypeAlias = Literal["steady", "chirping", "slowing", "locking", "broad"]

# A frequency is steady if it ends within this share of where it began.
_STEADY = 0.04
# A mode that turns with the plasma is slower than this, and takes longer than this to slow down.
# A faster fall is a chirp, as of a fishbone or an Alfvén eigenmode.
_ROTATION_HZ, _BRAKING_S = 50e3, 0.015
# A fishbone may fall as far as a locking mode, but within half that time and this many cycles.
_BURST_CYCLES = 100
# A locking mode is last seen below this share of its highest frequency...
_LOCKING_SHARE = 0.5
# ...and would stop within this many cycles, or if it fades, within this share of its life.
_LOCKING_CYCLES, _LOCKING_DELAY = 5, 0.25
# This many cycles before its end, the fitted curve is still over half of its last frequency.
_LAST_CYCLES = 8
# An oscillator keeps its frequency to this share, or its phase to this many rad.
_CLOCK_SHARE, _CLOCK_PHASE = 1e-3, 0.7
_N_PARTS = 8


def describe(wave: Wave, record_end: float) -> tuple[Behaviour, float]:
    """Return a wave's behaviour, and the time at which it locks or NaN."""
    if wave.bandwidth:
        return "broad", np.nan
    if (t_lock := _locking_time(wave)) <= record_end:
        return "locking", t_lock
    parts = _parts(wave)
    change = parts[-1] - parts[0]
    # A wandering frequency may end anywhere, but does not get there in one direction.
    is_directed = abs(change) > 0.7 * np.sum(np.abs(np.diff(parts)))
    if not (is_directed and abs(change) > _STEADY * wave.frequency):
        return "steady", np.nan
    is_rotation = parts[0] < _ROTATION_HZ and wave.duration > _BRAKING_S
    return "slowing" if change < 0 and is_rotation else "chirping", np.nan


def until_lock(wave: Wave, t_lock: float) -> Wave:
    """Continue a wave that fades from view as it slows, up to the time at which it locks."""
    if not t_lock > wave.end:
        return wave
    left = np.linspace(1, 0, 9)[1:]
    return replace(
        wave,
        times=np.r_[wave.times, t_lock - left * (t_lock - wave.end)],
        frequencies=np.r_[wave.frequencies, np.maximum(left, 0.01) * wave.frequencies[-1]],
        power=np.r_[wave.power, left**2 * max(0.0, wave.power[-1])],
    )


def keeps_time(wave: Wave) -> bool:
    """Tell whether a wave's frequency is as steady as that of an electronic oscillator."""
    parts = _parts(wave)
    phases = 2 * np.pi * np.cumsum(parts - parts.mean()) * wave.duration / len(parts)
    return bool(np.std(parts) < _CLOCK_SHARE * wave.frequency or np.std(phases) < _CLOCK_PHASE)


def _parts(wave: Wave) -> Float64:
    """Return the mean frequency in each of some equal parts of a wave's life."""
    times = np.linspace(wave.start, wave.end, 32 * _N_PARTS).reshape(_N_PARTS, -1)
    weights = np.maximum(np.interp(times, wave.times, wave.power), 1e-6 * wave.power.max())
    return np.asarray(np.average(wave.frequency_at(times), axis=1, weights=weights))


def _locking_time(wave: Wave) -> float:
    """Return the time at which a falling frequency would soon reach zero, or NaN.

    A coil measures dB/dt, so a locking mode fades from it before it stops. Its frequency falls
    linearly under a steady torque, and as a square root if the torque grows as it slows.
    """
    times, frequencies = wave.times[1:-1], wave.frequencies[1:-1]
    last, highest = frequencies[-6:].min(), _parts(wave).max()
    is_burst = wave.duration < _BRAKING_S / 2 and wave.n_cycles < _BURST_CYCLES
    if is_burst or len(times) < 6 or last > _LOCKING_SHARE * highest:
        return np.nan
    # The last few cycles are left out, since a path flattens where its mode fades.
    first, stop = (
        np.flatnonzero(frequencies >= it)[-1] for it in (min(3 * last, 0.9 * highest), 1.3 * last)
    )
    kept = slice(max(0, min(first, stop - 5)), max(6, stop + 1))
    times, frequencies = times[kept] - wave.end, frequencies[kept]
    fits = []
    for exponent in (1, 1.25, 1.5, 1.75, 2):
        slope, end = np.polyfit(times, frequencies**exponent, 1)
        fitted = np.maximum(slope * times + end, 0) ** (1 / exponent)
        # A frequency that levels off ends far above the curve.
        is_falling = (end - slope * _LAST_CYCLES / last) > (last / 2) ** exponent
        if slope < 0 and is_falling:
            fits.append((np.std(fitted - frequencies), max(0.0, -end / slope)))
    delay = min(fits, default=(0, np.inf))[1]
    slow, faster = (wave.power[np.abs(wave.frequencies / last - it) < 0.3] for it in (1, 2))
    goes_on_fading = len(faster) < 3 or slow.mean() < 0.7 * faster.mean()
    if wave.power[-3:].mean() < wave.power.max() / 3 and goes_on_fading:  # as it would from a coil
        is_soon = delay < max(_LOCKING_CYCLES / last, _LOCKING_DELAY * wave.duration)
    else:
        is_soon = delay < _LOCKING_CYCLES / last and highest < _ROTATION_HZ
    return wave.end + delay if is_soon else np.nan
