"""A wave as the search has measured it, in seconds and Hz, and the joining of its pieces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Complex128, Float64, median

# Noise makes some channel seem to see a wave about once in exp(this) waves.
_RARITY = 7.0
# Two patterns are one if they overlap by this much, beyond what their noise takes away.
_SAME_PATTERN = 0.85
# What the removal of a wave leaves has less than this share of its energy, and lies this near it.
_REST_SHARE, _SIDEBAND_BINS, _REST_CYCLES = 0.03, 8, 30
# A sideband lies within this share of its carrier's frequency.
_SIDEBAND_SHARE = 0.1
# A wave is not cut by a pause of fewer cycles than this, or of less than this share of its parts.
PAUSE_CYCLES, PAUSE_SHARE = 8, 0.05
# A sweep that goes on where it would have got to may pause for this share.
_SWEEP_PAUSE = 0.3


@dataclass(frozen=True, eq=False)
class Wave:
    """One appearance of an oscillation that the channels share: a mode, or pick-up."""

    times: Float64
    """Times along its path, from its start to its end."""
    frequencies: Float64
    power: Float64
    """Its mean square at each time, summed over the channels."""
    pattern: Complex128
    """Its amplitude in each channel, with a norm of 1. A channel that lags has a positive angle."""
    errors: Float64
    """The standard errors of `pattern`."""
    n_parts: float
    """The number of its parts from whose scatter the errors are known."""
    window: float
    """The length of the window that found it."""
    blur: float
    """The time over which it had to be smoothed. A shorter pause may be noise."""
    bandwidth: float
    """The width of a broad wave's spectrum at half its height, and 0 for any other."""

    @cached_property
    def start(self) -> float:
        return float(self.times[0])

    @cached_property
    def end(self) -> float:
        return float(self.times[-1])

    @cached_property
    def duration(self) -> float:
        return self.end - self.start

    @cached_property
    def energy(self) -> float:
        return float(np.trapezoid(self.power, self.times))

    @cached_property
    def frequency(self) -> float:
        """The mean frequency, weighted by power."""
        weights = np.maximum(self.power, 0) * np.gradient(self.times)
        return float(np.average(self.frequencies, weights=weights if weights.any() else None))

    @cached_property
    def n_cycles(self) -> float:
        return float(np.trapezoid(self.frequencies, self.times))

    @cached_property
    def is_seen(self) -> NDArray[np.bool_]:
        """Whether each channel sees the wave."""
        # The errors are estimates, so the ratio has Fisher's distribution, with its long tail.
        rarity, freedom = _RARITY + np.log(len(self.pattern)), max(4.0, self.n_parts - 1)
        least = np.sqrt(freedom * np.expm1(rarity / freedom))
        ratios = np.abs(self.pattern) / self.errors
        # Noise that the channels share may hide a wave in each, though their sum shows it clearly.
        second, first = np.sort(ratios)[-2:]
        if second <= least and np.sum(ratios**2) > 3 * max(len(ratios), first**2):
            least = 0.75 * second
        return np.asarray(ratios > least)

    @cached_property
    def coherence(self) -> Float64:
        """Each channel's coherence with the wave, over one of its parts."""
        sizes = np.abs(self.pattern)
        return np.asarray(sizes / np.hypot(sizes, self.errors * np.sqrt(self.n_parts)))

    def frequency_at(self, times: Float64 | float) -> Float64:
        return np.asarray(np.interp(times, self.times, self.frequencies))

    def frequency_near(self, time: float, direction: int) -> float:
        """Give the frequency just before or after a time. A path's very ends are less sure."""
        length = direction * min(self.window, self.duration / 2)
        return median(self.frequency_at(time + np.linspace(0, length, 5)))

    def is_like(self, other: "Wave") -> bool:
        """Tell whether two waves have one pattern, as far as their noise lets us know."""
        # Each channel counts by its noise, so that the largest signals do not decide alone.
        scale = np.hypot(self.errors / median(self.errors), other.errors / median(other.errors))
        a, b = self.pattern / scale, other.pattern / scale
        sizes = [
            np.sum(np.abs(values) ** 2 - (wave.errors / scale) ** 2)
            for values, wave in ((a, self), (b, other))
        ]
        return bool(abs(np.vdot(a, b)) ** 2 > _SAME_PATTERN**2 * sizes[0] * sizes[1])


def join_pieces(pieces: Sequence[Wave], blind: Float64) -> list[Wave]:
    """Join the pieces that continue each other, and drop those that are the skirts of another.

    `blind` is (span, 2), and has the times in which nothing could be seen, such as bursts.
    """
    waves: list[Wave] = []
    for piece in sorted(pieces, key=lambda piece: -piece.energy):
        while (other := next((it for it in waves if _belong(it, piece, blind)), None)) is not None:
            waves.remove(other)
            piece = _join(other, piece) if other.energy > piece.energy else _join(piece, other)
        waves.append(piece)
    sidebands = {wave: _sidebands(wave, waves) for wave in waves}
    absorbed = {side for sides in sidebands.values() for side in sides}
    return [
        replace(wave, power=wave.power * (1 + sum(side.energy for side in sides) / wave.energy))
        for wave, sides in sidebands.items()
        if wave not in absorbed
    ]


def _sidebands(carrier: Wave, waves: list[Wave]) -> list[Wave]:
    """List the weaker waves that mirror each other about one whose amplitude swings."""
    offsets = {
        wave: wave.frequency - carrier.frequency
        for wave in waves
        if abs(wave.start - carrier.start) + abs(wave.end - carrier.end) < carrier.duration / 4
        and wave.energy < carrier.energy / 3
        and abs(wave.frequency / carrier.frequency - 1) < _SIDEBAND_SHARE
        and wave.is_like(carrier)
    }
    resolution = 1 / min(carrier.window, carrier.duration)
    return [
        wave
        for wave, offset in offsets.items()
        if any(abs(offset + other) < resolution < abs(offset) for other in offsets.values())
    ]


def _belong(a: Wave, b: Wave, blind: Float64) -> bool:
    """Tell whether two pieces are of one wave."""
    low, high = max(a.start, b.start), min(a.end, b.end)
    if low - high > 2 * (a.duration + b.duration):
        return False
    shorter, weaker = min(a.duration, b.duration), min(a, b, key=lambda wave: wave.energy)
    width = max(a.bandwidth, b.bandwidth)
    if high - low > shorter / 2:
        times = np.linspace(low, high, 9)
        apart = median(np.abs(a.frequency_at(times) - b.frequency_at(times)))
        bins = (apart - width) * min(weaker.window, weaker.duration)
        # A strong wave's pattern changes a little, so its removal leaves a rest of another pattern.
        is_rest = weaker.energy < _REST_SHARE * max(a.energy, b.energy)
        # A broad wave lasts for many windows, so its frequency is known to less than a bin.
        is_rest &= not (weaker.bandwidth and apart > 1.5 * width and not a.is_like(b))
        is_within = high - low > 0.9 * weaker.duration
        is_on_it = is_within and (apart - width) * min(a.window, b.window) < 0.7
        if is_on_it or bins < 0.7 or (bins < 2 and is_rest):
            return True
        return bool(bins < (_SIDEBAND_BINS if is_rest else 2) and a.is_like(b))
    pause = low - high
    if pause > 0:
        pause -= np.sum(np.clip(blind[:, 1], high, low) - np.clip(blind[:, 0], high, low))
    earlier, later = sorted((a, b), key=lambda wave: wave.start)
    if 0 < low - high < _SWEEP_PAUSE * shorter and _are_in_line(earlier, later):
        return a.is_like(b)
    fade = 12 / width if width else 0
    is_long = pause > max(PAUSE_SHARE * shorter, fade, min(a.blur, b.blur))
    # Most pieces are so far apart that their frequencies need no closer look.
    if is_long and pause * min(a.frequencies.min(), b.frequencies.min()) > PAUSE_CYCLES:
        return False
    here, there = earlier.frequency_near(high, -1), later.frequency_near(low, 1)
    if is_long and pause * min(here, there) > PAUSE_CYCLES:
        return False
    reach = 2 / min(a.window, b.window) + width + 0.02 * here
    return abs(here - there) < reach and a.is_like(b)


def _are_in_line(earlier: Wave, later: Wave) -> bool:
    """Tell whether one piece's sweep leads across a pause to the other, as after a crossing."""
    pause, change = later.start - earlier.end, later.frequencies[0] - earlier.frequencies[-1]
    changes = (
        earlier.frequencies[-1] - earlier.frequency_at(earlier.end - 3 * pause),
        later.frequency_at(later.start + 3 * pause) - later.frequencies[0],
    )
    is_sweep = abs(change) * pause > 0.5
    return bool(is_sweep and any(abs(it / 3 - change) < abs(change) / 2 for it in changes))


def _join(strong: Wave, weak: Wave) -> Wave:
    """Join two pieces. Where they overlap, the path is the stronger one's."""
    overlap = min(strong.end, weak.end) - max(strong.start, weak.start)
    # A short piece that lies mostly on the other is what its removal left at a sharp end.
    if overlap > (0.5 if weak.n_cycles < _REST_CYCLES else 0.9) * weak.duration:
        return strong
    before, after = weak.times < strong.start, weak.times > strong.end
    times, frequencies, power = (
        np.r_[getattr(weak, name)[before], getattr(strong, name), getattr(weak, name)[after]]
        for name in ("times", "frequencies", "power")
    )
    turn = np.exp(1j * np.angle(np.vdot(weak.pattern, strong.pattern)))
    share = np.sum(strong.errors**2) / np.sum(strong.errors**2 + weak.errors**2)
    pattern = (1 - share) * strong.pattern + share * turn * weak.pattern
    longer = max(strong, weak, key=lambda wave: wave.duration)
    return replace(
        strong,
        times=times,
        frequencies=frequencies,
        power=power,
        pattern=pattern / np.linalg.norm(pattern),
        errors=np.hypot((1 - share) * strong.errors, share * weak.errors),
        bandwidth=longer.bandwidth,
    )
