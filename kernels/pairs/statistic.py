"""What a statistic declares, and what it is given to work with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit.tiling import Tiling
from intershot.kernels.pairs.cross_spectrum import sum_products
from intershot.kernels.spec.arrays import Float32, aligned_empty
from intershot.kernels.spec.pair_plan import PairBlock
from intershot.kernels.spec.spectra import Spectra

T = TypeVar("T")


@dataclass(frozen=True)
class Extent:
    """Which part of each pair's result is kept, and in which unit of power."""

    nfft: int
    frequencies: range
    """Bins of the one-sided spectrum."""
    lags: range
    """In samples."""
    power_scale: float = 1.0


@dataclass
class Workspace:
    """What the statistics of one chunk share, from one block of pairs to the next."""

    spectra: Spectra
    extent: Extent
    tiling: Tiling
    max_block_pairs: int
    _shared: dict[Callable[..., Any], Any] = field(default_factory=dict)
    _coherency_of: PairBlock | None = None

    def once(self, make: Callable[["Workspace"], T]) -> T:
        """`make(self)`, evaluated once a chunk: a table or a scratch buffer."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return cast(T, self._shared[make])

    def coherency(self, block: PairBlock) -> Float32:
        """(row, re/im, frequency): S / sqrt(Sxx Syy), computed once for all statistics."""
        out = self.once(Workspace.new_block_buffer)
        if self._coherency_of is not block:
            self.sum_products(self.spectra.normalised, block, out)
            self._coherency_of = block
        return out

    def sum_products(self, spectra: Float32, block: PairBlock, out: Float32) -> None:
        sum_products(self.tiling, spectra, block.tiles, block.tile_rows, out)

    def new_block_buffer(self) -> Float32:
        n_padded = len(self.spectra.normalised) * self.tiling.n_lanes
        return aligned_empty((self.max_block_pairs + 1, 2, n_padded))


@dataclass(frozen=True)
class Statistic:
    """A (time, pair, axis) variable of the store, and the kernel that fills it."""

    name: str
    long_name: str
    definition: str
    units: str
    """`{power}` stands for the units of a spectral density of the signal."""
    axis: Literal["frequency", "lag"] | None
    full_scale: float | None
    """The largest magnitude, for a statistic packed to int16. Others are float64, or a power."""
    compute: Callable[[Workspace, PairBlock, NDArray[Any]], None]
    """Fills the block's rows of a (pair, axis) array."""
    is_power: bool = False
    """A power is float32, divided by `Extent.power_scale`."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(
            np.int16 if self.full_scale else np.float32 if self.is_power else np.float64
        )

    def row_sizes(self, extent: Extent) -> dict[str, int]:
        """The dimensions of one pair's result."""
        sizes = {"frequency": len(extent.frequencies), "lag": len(extent.lags)}
        return {self.axis: sizes[self.axis]} if self.axis else {}
