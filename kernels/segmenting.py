"""How a chunk is cut into windowed segments."""

from dataclasses import dataclass
from typing import Literal

from intershot.kernels.arrays import Float64

Detrend = Literal["none", "constant", "linear"]


@dataclass(frozen=True)
class Segmenting:
    window: Float64
    hop: int
    detrend: Detrend
    sample_rate: float

    @property
    def nfft(self) -> int:
        return len(self.window)

    @property
    def n_frequencies(self) -> int:
        return self.nfft // 2 + 1

    def n_segments(self, n_samples: int) -> int:
        return max(0, (n_samples - self.nfft) // self.hop + 1)
