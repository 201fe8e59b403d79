"""Reduce a stretch of samples to each channel's level and power in short bins."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float32, Float64
from intershot.kernels.spec.sketch import BLOCK_SAMPLES

FASTEST_S = 5e-5
"""About the time that the fastest crashes and ELMs take."""

# A bin is shorter than the shortest burst whose spectrum can be judged.
_WANTED_SAMPLES = 10
# This bounds the time and the memory, which is 12 bytes for each bin of each channel.
_MOST_CELLS = 3_000_000
# An ELM's filaments follow each other within this time, or this share of a short record.
_PAUSE_S, _PAUSE_SHARE = 5e-4, 0.01


@dataclass(frozen=True)
class Bins:
    """Three quantities with axes (channel, bin), in the samples' own units."""

    level: Float32
    """The mean, less the channel's value in `origins`."""
    variance: Float32
    roughness: Float32
    """The mean square of the second difference, to which slow modes add little."""
    width: int
    """The number of samples in a bin."""
    sample_rate: float
    origins: Float64

    @property
    def n_channels(self) -> int:
        return len(self.level)

    @property
    def n_bins(self) -> int:
        return int(self.level.shape[1])

    @property
    def seconds(self) -> float:
        """The length of a bin."""
        return self.width / self.sample_rate

    @property
    def pause_s(self) -> float:
        """The longest lull that may lie within one event."""
        return min(_PAUSE_S, _PAUSE_SHARE * self.n_bins * self.seconds)

    def count(self, seconds: float) -> int:
        """Return the number of bins in a time, and at least one."""
        return max(1, round(seconds / self.seconds))

    def widened(self, seconds: float) -> "Bins":
        """Return what longer bins, of about this time, would have given."""
        factor = self.count(seconds)
        if factor == 1:
            return self
        n_bins = self.n_bins // factor
        level, variance, roughness = (
            values[:, : n_bins * factor].reshape(self.n_channels, n_bins, factor)
            for values in (self.level, self.variance, self.roughness)
        )
        weights = np.full(factor, 1 / factor, np.float32)
        mean = level @ weights
        total = ((level - mean[..., None]) ** 2 + variance) @ weights
        return Bins(
            mean, total, roughness @ weights, self.width * factor, self.sample_rate, self.origins
        )


class BinCollector:
    """Fills a stretch's bins from its blocks. Blocks share no bin, so threads need no lock."""

    def __init__(self, n_channels: int, n_samples: int, sample_rate: float) -> None:
        self._n_channels, self._n_samples, self._sample_rate = n_channels, n_samples, sample_rate
        self._width = _bin_width(n_channels, n_samples, sample_rate)
        self._summary = np.zeros((3, n_channels, n_samples // self._width), np.float32)
        # Until `finish`, each block's levels count from its own first sample.
        self._origins: dict[int, Float64] = {}

    def add(self, start: int, samples: NDArray[Any]) -> None:
        """Fill the bins of the block that begins at sample `start`."""
        from intershot.kernels.signal.sample_types import readable
        from intershot.kernels.signal.transients import summarise_bins

        expected = (self._n_channels, min(BLOCK_SAMPLES, self._n_samples - start))
        # The kernel checks no bounds.
        if start < 0 or start % BLOCK_SAMPLES or samples.shape != expected:
            raise ValueError(f"No block of shape {samples.shape} starts at sample {start}.")
        if samples.shape[1] >= 3:
            # Differences of unsigned samples would wrap round.
            summarise_bins(readable(samples), self._width, start // self._width, self._summary)
        self._origins[start] = samples[:, 0].astype(np.float64)

    def finish(self) -> Bins:
        """Return the bins, once every block has been added."""
        level, variance, roughness = self._summary
        for start, origin in self._origins.items():
            block = slice(start // self._width, (start + BLOCK_SAMPLES) // self._width)
            level[:, block] += (origin - self._origins[0]).astype(np.float32)[:, None]
        origins = self._origins[0]
        self._origins.clear()
        return Bins(level, variance, roughness, self._width, self._sample_rate, origins)


def _bin_width(n_channels: int, n_samples: int, sample_rate: float) -> int:
    """Choose a number of samples that divides a block."""
    widths = [width for width in range(2, BLOCK_SAMPLES + 1) if BLOCK_SAMPLES % width == 0]
    wanted = min(round(FASTEST_S * sample_rate), _WANTED_SAMPLES)
    least = math.ceil(n_channels * n_samples / _MOST_CELLS)
    fine = max((width for width in widths if width <= wanted), default=widths[0])
    return max(fine, min((width for width in widths if width >= least), default=widths[-1]))
