"""A stretch of samples reduced to short bins, and the moments in it that may be events."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float32, Indices

BLOCK_SAMPLES = 10_000
SIGNIFICANT = 6.0
"""The contrast, in deviations, that two channels must reach.

Noise that all channels share counts as one channel. It gets this far once in 10^9 values if its
deviation is known, and about once in 10^7 with a deviation that is measured from the flanks.
"""
SEEN = 4.0
"""The contrast at which a further channel sees an event that is known to be there."""

# The fastest crashes and ELMs take about this long.
_BIN_S = 5e-5
# Short records get shorter bins, so that an event still has flanks.
_FEWEST_BINS = 200
# This bounds the memory, at 12 bytes for each bin of each channel.
_MOST_CELLS = 3_000_000
# Whatever is slower than this is the plasma's evolution, and no event.
_LONGEST_SCALE_S = 3.3e-3
# The median of fewer than three groups could be the event's own.
_FEWEST_VALUES = 24
# The power of fewer samples is too far from Gaussian.
_FEWEST_POWER_SAMPLES = 4
_N_LEADING = 8


@dataclass(frozen=True)
class Candidate:
    """A moment at which at least two channels stand out."""

    values: Float32
    """The quantity in which they stand out, with axes (channel, bin)."""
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
        return self.channels[:_N_LEADING]


def channels_that_see(contrast: NDArray[Any]) -> Indices:
    """Return the channels whose contrast shows an event, with the clearest first."""
    order = np.argsort(-abs(contrast), kind="stable")
    return order[abs(contrast[order]) >= SEEN]


class Bins:
    """Each channel's level and power in bins of about 50 microseconds, with axes (channel, bin).

    The level is the mean, from an arbitrary origin. The roughness is the mean square of the second
    difference.
    """

    def __init__(self, n_channels: int, n_samples: int, sample_rate: float) -> None:
        self.n_channels, self.n_samples, self.sample_rate = n_channels, n_samples, sample_rate
        self.width = _bin_width(n_channels, n_samples, sample_rate)
        """The number of samples in a bin."""
        self.seconds = self.width / sample_rate
        self.n_bins = n_samples // self.width
        self._summary = np.zeros((3, n_channels, self.n_bins), np.float32)
        self.level, self.variance, self.roughness = self._summary
        self._origins: dict[int, NDArray[Any]] = {}

    def add(self, start: int, samples: NDArray[Any]) -> None:
        """Fill the bins of the block that begins at sample `start`."""
        from intershot.kernels.signal.transients import summarise_bins

        if start % BLOCK_SAMPLES or start + samples.shape[1] > self.n_samples:
            raise ValueError(f"No block of {samples.shape[1]} samples starts at sample {start}.")
        if len(samples) != self.n_channels:
            raise ValueError(f"The block has {len(samples)} channels, and not {self.n_channels}.")
        if samples.shape[1] >= max(self.width, 3):
            summarise_bins(samples, self.width, start // self.width, self._summary)
        self._origins[start] = samples[:, 0].astype(np.float64)

    def count(self, seconds: float) -> int:
        """Return the number of bins in a time, and at least one."""
        return max(1, round(seconds / self.seconds))

    def jumps(self) -> list[Candidate]:
        """Return the moments at which the level jumps, with the clearest first."""
        self._join_blocks()
        found = []
        for scale, level in self._coarsen(self.level):
            # The bin between the two is left out, since the jump may be anywhere in it.
            found += _peaks(self.level, level[:, 2:] - level[:, :-2], scale, first=1, signed=True)
        return sorted(found, key=lambda candidate: -candidate.score)

    def surges(self) -> list[Candidate]:
        """Return the moments at which the power is high, with the clearest first.

        The variance shows a burst that a fast digitiser has oversampled. The roughness shows
        one that is weaker than the modes beneath it.
        """
        found = []
        for quantity in (self.variance, self.roughness):
            for scale, power in self._coarsen(quantity):
                if scale * self.width >= _FEWEST_POWER_SAMPLES:
                    found += _peaks(quantity, np.sqrt(power), scale, first=0, signed=False)
        return sorted(found, key=lambda candidate: -candidate.score)

    def _join_blocks(self) -> None:
        """Measure all blocks' levels from one origin, in place of each block's first sample."""
        if not self._origins:
            return
        common = self._origins[min(self._origins)]
        for start, origin in self._origins.items():
            bins = slice(start // self.width, (start + BLOCK_SAMPLES) // self.width)
            self.level[:, bins] += (origin - common).astype(np.float32)[:, None]
        self._origins.clear()

    def _coarsen(self, values: Float32) -> Iterator[tuple[int, Float32]]:
        """Yield the sums of 1, 2, 4 and more bins, each with that number."""
        scale = 1
        while values.shape[1] >= _FEWEST_VALUES:
            yield scale, values
            scale *= 2
            if scale * self.seconds > _LONGEST_SCALE_S:
                return
            values = values[:, :-1:2] + values[:, 1::2]


def _bin_width(n_channels: int, n_samples: int, sample_rate: float) -> int:
    """Choose a number of samples that divides a block, so that no two blocks share a bin."""
    widths = [width for width in range(2, BLOCK_SAMPLES + 1) if BLOCK_SAMPLES % width == 0]
    wanted = min(_BIN_S * sample_rate * 1.01, n_samples / _FEWEST_BINS)
    least = math.ceil(n_channels * n_samples / _MOST_CELLS)
    fine = max((width for width in widths if width <= wanted), default=widths[0])
    return max(fine, min((width for width in widths if width >= least), default=widths[-1]))


def _peaks(
    values: Float32, series: Float32, scale: int, first: int, signed: bool
) -> list[Candidate]:
    """Return the significant peaks of `series`, which comes from `values` and is overwritten."""
    from intershot.kernels.signal.transients import contrast_with_flanks

    padded = np.zeros(series.shape[1] + 2, np.float32)
    score = padded[1:-1]
    contrast_with_flanks(series, signed, score)
    is_peak = (score >= SIGNIFICANT) & (score > padded[:-2]) & (score >= padded[2:])
    return [
        Candidate(
            values, (first + i) * scale + scale // 2, scale, series[:, i].copy(), float(score[i])
        )
        for i in np.flatnonzero(is_peak).tolist()
    ]
