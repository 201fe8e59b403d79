"""The declaration of a pair statistic, from which workers, stores and readers learn all of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot.kernels.spec.arrays import Complex128, Float64, Indices, Int16
from intershot.kernels.spec.pair_plan import PairBlock
from intershot.kernels.spec.segmenting import Segmenting

PACKED_MAX = 32767
"""The integer that stands for the full scale of a statistic that is packed into int16."""

PACKED_NAN = -32768
"""The integer that stands for NaN there."""


@dataclass(frozen=True)
class Extent:
    """The part of each pair's result that is stored, and the unit of stored power."""

    nfft: int
    frequencies: range
    """The stored bins of the one-sided spectrum."""
    lags: range
    """The stored lags, in samples."""
    power_scale: float = 1.0
    """Powers are divided by this, so that they fit float32."""


@dataclass(frozen=True)
class Axes:
    """The frequencies that a formula is given, and the lags that it may be asked for."""

    segmenting: Segmenting
    bins: range
    """The bins of the one-sided spectrum that lie along the last axis of the formula's input."""
    lags: Indices
    """The lags, in samples, for which a statistic on the lag axis returns a value."""

    @property
    def frequencies(self) -> Float64:
        """The bins' frequencies, in Hz."""
        return np.asarray(np.array(self.bins) * self.segmenting.sample_rate / self.segmenting.nfft)


@dataclass(frozen=True, kw_only=True)
class Statistic:
    """A (time, pair, axis) variable of the store, and how to compute it.

    It has exactly one NumPy formula, `from_spectra` or `from_segments`. The docstring of
    `intershot.kernels.statistics` has an example.
    """

    name: str
    long_name: str
    definition: str
    """The formula in words, which the store keeps as an attribute."""
    units: str
    """The units, in which `{power}` stands for those of the signal's spectral density."""

    from_spectra: Callable[[Any, Axes], ArrayLike] | None = None
    """A function of a `reference.CrossSpectra` and the axes, which returns (time, pair, axis)."""
    from_segments: Callable[[Complex128, Complex128, Axes], ArrayLike] | None = None
    """A function of the ref's and the cmp's STFT and the axes, which returns (pair, axis).

    The STFTs are (pair, segment, frequency), scaled so that the mean of X conj(Y) over the
    segments is the one-sided density.
    """
    kernel: Callable[[Any, PairBlock, NDArray[Any]], None] | None = None
    """A faster form of the formula, which the workers run in its place.

    It gets a `pairs.workspace.Workspace`, a block of pairs and a (pair, axis) array of `dtype`,
    and fills the block's rows of that array.
    """

    axis: Literal["frequency", "lag"] | None = "frequency"
    """The axis of one pair's result, or None if that is a single number."""
    swapped: Literal["same", "negated", "mirrored"] | None = None
    """What becomes of the result when ref and cmp change places. "mirrored" reverses the lags.

    With None, a reader computes the other order again instead of using the stored one.
    """
    full_scale: float | None = None
    """The largest magnitude of a bounded statistic, which is then packed into int16."""
    is_power: bool = False
    """Whether it is a spectral density, which is stored as float32 in `Extent.power_scale`."""

    def __post_init__(self) -> None:
        if (self.from_spectra is None) == (self.from_segments is None):
            raise TypeError(
                f"The statistic {self.name} needs either from_spectra or from_segments."
            )
        if self.swapped == "mirrored" and self.axis != "lag":
            raise TypeError(f"The statistic {self.name} has no lags to be mirrored.")
        if self.is_power and self.full_scale is not None:
            raise TypeError(f"The statistic {self.name} is a power, and so has no full_scale.")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type in which it is stored."""
        if self.full_scale:
            return np.dtype(np.int16)
        return np.dtype(np.float32 if self.is_power else np.float64)

    def row_sizes(self, extent: Extent) -> dict[str, int]:
        """Give the dimensions of one pair's stored result, with their lengths."""
        sizes = {"frequency": len(extent.frequencies), "lag": len(extent.lags)}
        return {self.axis: sizes[self.axis]} if self.axis else {}

    def axes(self, segmenting: Segmenting, bins: range, lags: ArrayLike) -> Axes:
        """Give the formula's axes. A statistic of lags gets all bins, whichever are stored."""
        if self.axis == "lag":
            bins = range(segmenting.n_frequencies)
        return Axes(segmenting, bins, np.asarray(lags))

    def row_shape(self, axes: Axes) -> tuple[int, ...]:
        """Give the shape of the formula's result for one pair."""
        if self.axis is None:
            return ()
        return (len(axes.lags if self.axis == "lag" else axes.bins),)

    def encode(self, values: Float64, power_scale: float) -> NDArray[Any]:
        """Convert the formula's result to what the store holds."""
        if self.full_scale:
            return pack(values / self.full_scale)
        if self.is_power:
            with np.errstate(over="ignore"):  # the pipeline flags powers beyond float32's range
                return (values / power_scale).astype(np.float32)
        return values


def pack(fraction: Float64) -> Int16:
    """Map -1..1 to -32767..32767, and clip what lies outside."""
    rounded = np.rint(np.clip(fraction, -1, 1) * PACKED_MAX)
    return np.where(np.isnan(rounded), PACKED_NAN, rounded).astype(np.int16)
