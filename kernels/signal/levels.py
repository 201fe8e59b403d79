"""Each channel's mean, deviation and pile-up at its extremes, and its calibration to dT/T."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit.simd import Array, Index, Sum, Vector, loop, vector_kernel, where
from intershot.kernels.jit.tiling import native_tiling
from intershot.kernels.signal.sample_types import as_bytes, each_type, readable
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.pair_plan import Tiling

Preprocess: TypeAlias = Callable[[slice, Float64], None]
"""A function that gets some channels' rows and their float64 signal, and changes it in place."""


@dataclass(frozen=True)
class Levels:
    """The levels of a chunk's raw samples, with one value for each channel."""

    lowest: Float64
    highest: Float64
    mean: Float64
    deviation: Float64
    n_at_extreme: Indices
    """The number of samples at the lowest value or at the highest, whichever is more."""

    @classmethod
    def join(cls, parts: Sequence["Levels"]) -> "Levels":
        """Join the levels of consecutive batches of channels."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


class VoltageScale(NamedTuple):
    """A channel's voltage is its samples times `volts_per_count`, less `dark_level`."""

    volts_per_count: Float64
    dark_level: Float64

    def select(self, rows: slice) -> "VoltageScale":
        return VoltageScale(self.volts_per_count[rows], self.dark_level[rows])

    def volts(self, counts: Float64) -> Float64:
        return counts * self.volts_per_count - self.dark_level

    def gains(self, mean: Float64) -> Float64:
        """Give the factors from samples less their mean to dT/T = V / mean(V) - 1.

        A mean of zero volts has no finite one.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.volts_per_count / self.volts(mean)


def measure_levels(samples: NDArray[Any]) -> Levels:
    """Measure the levels of (channel, sample), of any real type."""
    samples = readable(samples)
    n_channels, n_samples = samples.shape
    extremes = np.array([samples.min(axis=1), samples.max(axis=1)], np.float64)
    sums = np.empty((4, n_channels))
    _sum_levels(native_tiling(), *as_bytes(samples), extremes, sums)
    with np.errstate(invalid="ignore", over="ignore"):  # a channel may be non-finite
        excess, mean_square = sums[:2] / n_samples
        mean, deviation = extremes[0] + excess, np.sqrt(np.abs(mean_square - excess**2))
    return Levels(extremes[0], extremes[1], mean, deviation, sums[2:].max(axis=0).astype(np.int64))


def to_float64(
    samples: NDArray[Any], voltage: VoltageScale | None = None
) -> tuple[Float64, Levels]:
    """Copy (channel, sample) of any real type to float64, and measure its levels.

    With `voltage`, the copy is dT/T. A mean of zero volts makes a channel non-finite.
    """
    signal, levels = samples.astype(np.float64, order="C"), measure_levels(samples)
    if voltage is not None:
        with np.errstate(invalid="ignore", over="ignore"):
            signal -= levels.mean[:, np.newaxis]
            signal *= voltage.gains(levels.mean)[:, np.newaxis]
    return signal, levels


@vector_kernel
def _sum_levels(tiling: Tiling, raw: Array, itemsize: Index, extremes: Array, out: Array) -> None:
    """Fill `out` with each channel's sums of the four `_level_terms`."""
    n_samples, width = raw.shape[1] // itemsize, tiling.n_lanes
    n_whole = n_samples // width * width
    for channel in loop(0, raw.shape[0]):
        low, high = (extremes.load(end, channel, n_lanes=1) for end in (0, 1))
        wide, narrow = ([Sum(n_lanes, n_bits=64) for _ in range(4)] for n_lanes in (width, 1))
        for dtype in each_type(itemsize):
            for sums, n_lanes, start, stop in (
                (wide, width, 0, n_whole),
                (narrow, 1, n_whole, n_samples),
            ):
                for at in loop(start, stop, n_lanes):
                    values = raw.load_as(dtype, channel, at, n_lanes=n_lanes).to_float64()
                    terms = _level_terms(values, low.pick([0] * n_lanes), high.pick([0] * n_lanes))
                    for total, term in zip(sums, terms, strict=True):
                        total.add(term)
        for row, (most, rest) in enumerate(zip(wide, narrow, strict=True)):
            out.store(most.total.summed() + rest.total, row, channel)


def _level_terms(values: Vector, low: Vector, high: Vector) -> list[Vector]:
    """Give the excess over the lowest value, its square, and 1 at the lowest and at the highest.

    Summing only the excess keeps the digits of a signal on a large offset.
    """
    excess = values - low
    is_at = [where(values.equals(end), values.like(1), 0) for end in (low, high)]
    return [excess, excess * excess, *is_at]
