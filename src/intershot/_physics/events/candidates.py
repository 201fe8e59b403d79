"""Propose the moments at which at least two channels stand out from the time on both sides."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot._physics.events.bins import Bins
from intershot.kernels.spec.arrays import Float32, Indices

SIGNIFICANT = 6.0
"""The contrast, in deviations, that two channels must reach.

Noise that all channels share counts as one channel. It gets this far once in 10^9 values if its
deviation is known, and about once in 10^7 with a deviation that is measured from the flanks.
"""
SEEN = 4.0
"""The contrast at which a further channel sees an event that is known to be there."""
N_LEADING = 8
"""The number of channels by which a candidate is judged."""
DEVIATION_OVER_MAD = 1.4826
"""The standard deviation of Gaussian noise over its median absolute deviation."""

# Whatever is slower than this is the plasma's evolution, and no event.
_LONGEST_SCALE_S = 3.3e-3
# A slow digitiser is there for slow things, so its bursts may be longer.
_LONGEST_SURGE_SAMPLES = 256
# With fewer than three groups of values, a flank's median could be the event's own.
_FEWEST_VALUES = 24
# The power of fewer samples is too far from Gaussian.
_FEWEST_POWER_SAMPLES = 4


@dataclass(frozen=True)
class Candidate:
    """A moment that may be an event."""

    centre: int
    """The bin in its middle."""
    scale: int
    """The number of bins that were averaged."""
    contrast: Float32
    """How far each channel stands out, in deviations. A fall in level is negative."""
    score: float
    """The second largest size in `contrast`."""

    @cached_property
    def channels(self) -> Indices:
        """The channels that see it, with the clearest first."""
        return channels_that_see(self.contrast)

    @property
    def leading(self) -> Indices:
        """The few clearest channels, by which the candidate is judged."""
        return self.channels[:N_LEADING]


def channels_that_see(contrast: NDArray[Any]) -> Indices:
    """Return the channels whose contrast shows an event, with the clearest first."""
    order = np.argsort(-abs(contrast), kind="stable")
    return order[abs(contrast[order]) >= SEEN]


def jumps(bins: Bins) -> list[Candidate]:
    """Return the moments at which the level jumps, with the clearest first."""
    found = []
    for scale, level in _coarsen(bins.level, bins.count(_LONGEST_SCALE_S)):
        # The value between the two is left out, since the jump may be anywhere in it.
        found += _peaks(level[:, 2:] - level[:, :-2], scale, first=1, signed=True)
    return sorted(found, key=lambda candidate: -candidate.score)


def surges(bins: Bins, power: Float32) -> list[Candidate]:
    """Return the moments at which one of the bins' two powers is high, with the clearest first."""
    found = []
    longest = max(bins.count(_LONGEST_SCALE_S), _LONGEST_SURGE_SAMPLES // bins.width)
    for scale, total in _coarsen(power, longest):
        if scale * bins.width >= _FEWEST_POWER_SAMPLES:
            found += _peaks(np.sqrt(total), scale, first=0, signed=False)
    return sorted(found, key=lambda candidate: -candidate.score)


def _coarsen(values: Float32, longest: int) -> Iterator[tuple[int, Float32]]:
    """Yield the sums of 1, 2, 4 and up to `longest` bins, each with that number."""
    scale = 1
    while scale <= longest and values.shape[1] >= _FEWEST_VALUES:
        yield scale, values
        scale, values = 2 * scale, values[:, :-1:2] + values[:, 1::2]


def _peaks(series: Float32, scale: int, first: int, signed: bool) -> list[Candidate]:
    """Return the significant peaks of (channel, time)."""
    from intershot.kernels.signal.transients import contrast_with_flanks

    contrast, score = contrast_with_flanks(series, signed)
    padded = np.pad(score, 1)
    is_peak = (score >= SIGNIFICANT) & (score > padded[:-2]) & (score >= padded[2:])
    return [
        Candidate((first + i) * scale + scale // 2, scale, contrast[i].copy(), float(score[i]))
        for i in np.flatnonzero(is_peak).tolist()
    ]
