"""How a chunk is cut into windowed segments."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from intershot.kernels.spec.arrays import Float64

Detrend = Literal["none", "constant", "linear"]


@dataclass(frozen=True)
class Segmenting:
    """The parameters of an STFT. A segment is as long as the window."""

    window: Float64
    hop: int
    """The samples from the start of one segment to the start of the next."""
    detrend: Detrend
    sample_rate: float

    @property
    def nfft(self) -> int:
        return len(self.window)

    @property
    def n_frequencies(self) -> int:
        return self.nfft // 2 + 1

    @property
    def n_trend_terms(self) -> int:
        """The number of polynomial terms that detrending removes from a segment."""
        return ("none", "constant", "linear").index(self.detrend)

    def n_segments(self, n_samples: int) -> int:
        """Count the whole segments in that many samples."""
        return max(0, (n_samples - self.nfft) // self.hop + 1)

    @property
    def n_sides(self) -> Float64:
        """Each bin's weight: 2 if it also stands for a negative frequency, and otherwise 1.

        Only the bin at zero and, for an even nfft, the one at the Nyquist frequency do not.
        """
        n_sides = np.ones(self.n_frequencies)
        n_sides[1 : (self.nfft + 1) // 2] = 2
        return n_sides

    @property
    def bins_per_independent(self) -> float:
        """The number of adjacent bins of noise that are worth one independent bin (Hann: 1.94)."""
        return float(self.nfft * np.sum(self.window**4) / np.sum(self.window**2) ** 2)

    def n_independent(self, n_segments: ArrayLike) -> Float64:
        """Count the independent segments that would average noise down as far (Welch 1967)."""
        counts, overlaps = np.asarray(n_segments, float), self._overlaps
        # Segments that are k hops apart occur n - k times.
        n_terms = np.clip(counts - 1, 0, len(overlaps)).astype(int)
        plain = np.cumsum([0, *overlaps])[n_terms]
        weighted = np.cumsum([0, *(overlaps * np.arange(1, len(overlaps) + 1))])[n_terms]
        return np.asarray(counts**2 / np.maximum(counts + 2 * (counts * plain - weighted), 1))

    @cached_property
    def _overlaps(self) -> Float64:
        """The squared correlation of two segments of white noise that are 1, 2, ... hops apart."""
        shared = np.fft.irfft(np.abs(np.fft.rfft(self.window, 2 * self.nfft)) ** 2)
        return np.asarray((shared[self.hop : self.nfft : self.hop] / shared[0]) ** 2)
