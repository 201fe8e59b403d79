"""Each channel's mean, deviation and pile-up at its extremes, and its calibration to dT/T."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit.simd import (
    Array,
    Index,
    Sum,
    Variable,
    Vector,
    count_true,
    loop,
    vector_kernel,
    wide_and_single,
)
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
        if len(parts) == 1:
            return parts[0]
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


def measure_levels(samples: NDArray[Any], n_first: int) -> tuple[Levels, Float64]:
    """Measure the levels of (channel, sample), of any real type.

    Also give the extremes of only the first `n_first` samples, as (lowest/highest, channel).
    """
    n_channels, n_samples = samples.shape
    if not 0 < n_first <= n_samples:
        raise ValueError(f"cannot measure the first {n_first} of {n_samples} samples")
    extremes, sums = np.empty((2, 2, n_channels)), np.empty((4, n_channels))
    _measure(native_tiling(), *as_bytes(readable(samples)), n_first, extremes, sums)
    extremes[..., np.isnan(sums[0])] = np.nan  # the comparisons passed over it
    (low, high), n_at_extreme = extremes[1], sums[2:].max(axis=0).astype(np.int64)
    with np.errstate(invalid="ignore", over="ignore"):  # a channel may be non-finite
        excess, mean_square = sums[:2] / n_samples
        mean, deviation = low + excess, np.sqrt(np.abs(mean_square - excess**2))
    return Levels(low, high, mean, deviation, n_at_extreme), extremes[0]


def to_float64(
    samples: NDArray[Any], voltage: VoltageScale | None = None
) -> tuple[Float64, Levels]:
    """Copy (channel, sample) of any real type to float64, and measure its levels.

    With `voltage`, the copy is dT/T. A mean of zero volts makes a channel non-finite.
    """
    signal = samples.astype(np.float64, order="C")
    levels, _ = measure_levels(signal, signal.shape[1])
    if voltage is not None:
        with np.errstate(invalid="ignore", over="ignore"):
            signal -= levels.mean[:, np.newaxis]
            signal *= voltage.gains(levels.mean)[:, np.newaxis]
    return signal, levels


@vector_kernel
def _measure(
    tiling: Tiling, raw: Array, itemsize: Index, n_first: Index, extremes: Array, sums: Array
) -> None:
    """Fill `extremes` for the first samples and for all.

    `sums` gets the excess over the lowest value, its square, and the counts at the two extremes.
    """
    n_samples, width = raw.shape[1] // itemsize, tiling.n_lanes
    for dtype in each_type(itemsize):
        for channel in loop(0, raw.shape[0]):
            first = raw.load_as(dtype, channel, 0, n_lanes=1)
            low, high = Variable(first), Variable(first)
            for part in loop(0, 2):
                start, stop = n_first * part, n_first + (n_samples - n_first) * part
                for n_lanes, begin, end in wide_and_single(start, stop, 2 * width):
                    lows, highs = (Variable(each.value.pick([0] * n_lanes)) for each in (low, high))
                    for at in loop(begin, end, n_lanes):
                        values = raw.load_as(dtype, channel, at, n_lanes=n_lanes)
                        lows.set(lows.value.smaller(values))
                        highs.set(highs.value.larger(values))
                    low.set(lows.value.reduced(Vector.smaller))
                    high.set(highs.value.reduced(Vector.larger))
                for side, extreme in enumerate([low, high]):
                    extremes.store(extreme.value.to_float64(), part, side, channel)

            totals = [Sum(1, n_bits=64) for _ in range(4)]
            for n_lanes, begin, end in wide_and_single(0, n_samples, 2 * width):
                parts = [Sum(n_lanes, n_bits=64) for _ in range(2)]
                limits = [each.value.pick([0] * n_lanes) for each in (low, high)]
                for at in loop(begin, end, n_lanes):
                    values = raw.load_as(dtype, channel, at, n_lanes=n_lanes)
                    # Summing only the excess keeps the digits of a signal on a large offset.
                    excess = values.to_float64() - limits[0].to_float64()
                    parts[0].add(excess)
                    parts[1].add(excess * excess)
                    for total, limit in zip(totals[2:], limits, strict=True):
                        total.add(count_true(values.equals(limit)))
                for total, part_sum in zip(totals[:2], parts, strict=True):
                    total.add(part_sum.value.reduced(operator.add))
            for row, total in enumerate(totals):
                sums.store(total.value, row, channel)
