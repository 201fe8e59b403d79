"""Follows a mode's phasor, A exp(i phase) at even times, to tell when it stops turning."""

from typing import NamedTuple

import numpy as np

from intershot.kernels.spec.arrays import Complex128, Float64

# A stretch rotates if it circles its centre this often, and keeps this share of its mean radius.
_MIN_TURNS, _MIN_RADIUS = 4, 0.3
_SHORTEST = 32
# A mode has stopped if it takes this many times as long as its last turn without making another.
_STALL = 4
# Its last turns are too slow to average out. They are this many, or this share of all if fewer.
_LAST_TURNS, _LAST_SHARE = 5, 0.1
# It comes to rest when its phase is this near to that of its rest, in rad.
_AT_REST = 0.2
# At rest, half of its phases lie within this range in rad, and it is this many errors large.
_MAX_WOBBLE, _MIN_SIGNIFICANCE = 0.7, 3.0


class Lock(NamedTuple):
    """The indices at which a mode's last unbroken rotation starts, all but stops, and stops."""

    start: int
    last_turns: int
    stop: int


def strongest_rotation(phasor: Complex128) -> slice | None:
    """Find the stretch in which the phasor draws its largest circle, whatever its centre."""
    best, largest, length = None, 0.0, _SHORTEST
    while length <= len(phasor):
        blocks = phasor[: len(phasor) // length * length].reshape(-1, length)
        ramp = np.linspace(-1, 1, length)
        blocks = blocks - blocks.mean(axis=1, keepdims=True)
        blocks -= np.outer(blocks @ ramp / (ramp @ ramp), ramp)
        radii, steps = np.abs(blocks), np.angle(blocks[:, 1:] * blocks[:, :-1].conj())
        rotates = np.abs(steps.sum(axis=1)) > 2 * np.pi * _MIN_TURNS
        rotates &= np.quantile(radii, 0.02, axis=1) > _MIN_RADIUS * radii.mean(axis=1)
        # Noise that winds by chance goes back nearly as much as it goes on.
        rotates &= np.abs(steps.sum(axis=1)) > 0.7 * np.abs(steps).sum(axis=1)
        sizes = np.where(rotates, radii.mean(axis=1), 0)
        # A longer stretch tells the centre better, so it wins unless its circle is much smaller.
        if sizes.max() > 0.8 * largest:
            first = int(sizes.argmax()) * length
            best, largest = slice(first, first + length), max(largest, sizes.max())
        length *= 2
    return best


def find_lock(phasor: Complex128, errors: Float64, rotation: slice) -> Lock | None:
    """Follow a phasor whose centre is zero from its rotation on, and say when it stops, if so."""
    radius = np.abs(phasor[rotation]).mean()
    lost = np.flatnonzero(np.isnan(phasor))
    first = lost[lost < rotation.start].max(initial=-1) + 1
    last = lost[lost >= rotation.start].min(initial=len(phasor))
    phase = np.unwrap(np.angle(phasor[first:last]))
    at = rotation.start - first
    phase *= np.sign(phase[rotation.stop - first - 1] - phase[at])
    for end, duration in _stalls(phase[at:] - phase[at]):
        begin, after = at + end, at + end + 2 * _STALL * duration
        rest = slice((begin + min(after, len(phase))) // 2, after)
        low, middle, high = np.quantile(phase[rest], [0.25, 0.5, 0.75])
        size = np.median(np.abs(phasor[first:last][rest]))
        # A mode that fades also stops turning, about the small error of its centre.
        if size < _MIN_RADIUS * radius or size < _MIN_SIGNIFICANCE * np.median(
            errors[first:][rest]
        ):
            return None
        if high - low < _MAX_WOBBLE:
            begin -= duration
            stop = begin + int(np.argmax(phase[begin:] > middle - _AT_REST))
            backwards = phase[stop] - phase[stop::-1]
            n_before = next((it for it, _ in _stalls(backwards)), stop)
            remaining = min(2 * np.pi * _LAST_TURNS, _LAST_SHARE * backwards[n_before])
            n_last = int(np.argmax(backwards >= remaining))
            return Lock(*(int(first + stop - count) for count in (n_before, n_last, 0)))
    return None


def rotation_frequency(phasor: Complex128, step: float, width: int) -> Float64:
    """Return the mean rate of the phase in Hz over `width` steps round each, or NaN."""
    from scipy.ndimage import uniform_filter1d

    advances = np.angle(phasor[1:] * phasor[:-1].conj())
    advances = (np.append(advances[:1], advances) + np.append(advances, advances[-1:])) / 2
    if len(phasor) < 2:
        return np.full(len(phasor), np.nan)
    share = uniform_filter1d(np.isfinite(advances).astype(float), width)
    total = uniform_filter1d(np.nan_to_num(advances), width)
    return np.asarray(total / np.where(share > 0.9, share, np.nan) / (2 * np.pi * step))


def _stalls(phase: Float64) -> list[tuple[int, int]]:
    """List the end and the duration of each turn of a rising phase that no other follows soon."""
    highest = np.maximum.accumulate(phase)
    ends = np.searchsorted(highest, 2 * np.pi * np.arange(highest[-1] // (2 * np.pi) + 1))
    durations = np.diff(ends, append=len(phase))
    stalled = np.flatnonzero(durations[1:] > _STALL * durations[:-1])
    return [(int(ends[turn + 1]), int(durations[turn])) for turn in stalled]
