"""Short bins' levels and powers, and how far each value of a series stands out from its flanks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit import kernel, summing_kernel
from intershot.kernels.jit.simd import (
    Array,
    Index,
    Vector,
    columns,
    loop,
    vector_kernel,
    where,
)
from intershot.kernels.jit.tiling import native_tiling
from intershot.kernels.spec.arrays import Float32, aligned_empty
from intershot.kernels.spec.pair_plan import Tiling

GROUP = 8
"""The number of consecutive values that give one mean and one variance to a flank."""
FLANK_GROUPS = 7
"""The number of groups in a flank. An event may spoil three of them without moving its medians."""

# Putting each of these pairs in order leaves the median of seven values in the middle.
_MEDIAN_NETWORK = [
    *[(0, 5), (0, 3), (1, 6), (2, 4), (0, 1), (3, 5), (2, 6)],
    *[(2, 3), (3, 6), (4, 5), (1, 4), (1, 3), (3, 4)],
]


@kernel
def summarise_bins(samples: NDArray[Any], width: int, first: int, summary: Float32) -> None:
    """Describe each whole bin of `width` samples in a block of at least three samples.

    `samples` has axes (channel, sample). `summary` has axes (quantity, channel, bin), and is filled
    from bin `first`. Its quantities are the mean less the channel's first sample, the variance,
    and the mean square of the second difference.
    """
    n_samples = samples.shape[1]
    padded = np.empty(n_samples + 2, np.float32)
    for channel in range(len(samples)):
        row, inner = samples[channel], padded[1:]
        origin = row[0]
        # The offset goes first, or float32 would lose a small signal that rides on a large one.
        for sample in range(n_samples):
            inner[sample] = row[sample] - origin
        # The ends repeat their neighbours' second differences, so that blocks join with no seam.
        padded[0] = 3 * (padded[1] - padded[2]) + padded[3]
        padded[-1] = 3 * (padded[-2] - padded[-3]) + padded[-4]
        bins = slice(first, first + n_samples // width)
        _sum_bins(
            padded,
            width,
            summary[0, channel, bins],
            summary[1, channel, bins],
            summary[2, channel, bins],
        )


@summing_kernel
def _sum_bins(
    padded: Float32, width: int, means: Float32, variances: Float32, roughness: Float32
) -> None:
    share, one, two = np.float32(1 / width), np.uint64(1), np.uint64(2)
    for index in range(len(means)):
        # Unsigned indices spare the check for negative ones, which would stop the vectorising.
        start = np.uint64(index * width)
        origin = padded[start + one]
        total = squares = bends = np.float32(0)
        for sample in range(start, start + np.uint64(width)):
            value = padded[sample + one]
            bend = (padded[sample] - value) + (padded[sample + two] - value)
            total += value - origin
            squares += (value - origin) ** 2
            bends += bend * bend
        means[index] = origin + total * share
        variances[index] = abs(squares * share - (total * share) ** 2)
        roughness[index] = bends * share


def contrast_with_flanks(series: Float32, signed: bool) -> tuple[Float32, Float32]:
    """Give each value of (channel, time) as its distance from both flanks, in deviations.

    A value between the two flanks' medians gives 0, and the noisier flank sets the deviation. So
    nothing stands out where a series merely changes from one state to another. Values below both
    flanks give 0 too, unless `signed`. A series needs at least `GROUP` values.

    The result is (time, channel). With it comes the second largest size among each time's channels.
    """
    tiling, (n_channels, n_values) = native_tiling(), series.shape
    n_lanes, n_groups = tiling.n_lanes, max(n_values // GROUP, FLANK_GROUPS)
    contrast = aligned_empty((n_values, n_channels + -n_channels % n_lanes))
    values, groups, flanks, leaders = (
        aligned_empty((*shape, n_lanes))
        for shape in ((n_values,), (n_groups, 2), (n_groups - FLANK_GROUPS + 1, 2), (n_values, 2))
    )
    leaders[:], runner_up = 0, np.empty(n_values, np.float32)
    series = np.ascontiguousarray(series)
    _contrast(tiling, series, int(signed), values, groups, flanks, leaders, contrast, runner_up)
    return contrast[:, :n_channels], runner_up


@vector_kernel
def _contrast(
    tiling: Tiling,
    series: Array,
    signed: Index,
    values: Array,
    groups: Array,
    flanks: Array,
    leaders: Array,
    contrast: Array,
    runner_up: Array,
) -> None:
    """Work on a channel in each lane. `leaders` keeps the two largest sizes in a lane so far."""
    n_values, last_flank = series.shape[1], flanks.shape[0] - 1
    for first in loop(0, series.shape[0], tiling.n_lanes):
        _read_lanes(series, first, values)
        _describe_groups(values, groups)
        _describe_flanks(groups, flanks)
        for group in loop(0, n_values // GROUP + 1):
            left = (group - group.at_most(FLANK_GROUPS)).at_most(last_flank)
            right = (group + 1).at_most(last_flank)
            before, after = (flanks.load(at, 0, 0) for at in (left, right))
            low, high = before.smaller(after), before.larger(after)
            deviation = flanks.load(left, 1, 0).larger(flanks.load(right, 1, 0))
            # A channel that is dead or clipped here has no noise to measure anything by.
            gain, zero = where(deviation > 0, deviation.like(1) / deviation, 0), low.like(0)
            for time in loop(group * GROUP, (group * GROUP + GROUP).at_most(n_values)):
                value = values.load(time, 0)
                below = where(signed > 0, zero.smaller(value - low), 0)
                distance = (zero.larger(value - high) + below) * gain
                contrast.store(distance, time, first)
                largest, second = (leaders.load(time, k, 0) for k in (0, 1))
                leaders.store(largest.larger(abs(distance)), time, 0, 0)
                leaders.store(second.larger(largest.smaller(abs(distance))), time, 1, 0)
    for time in loop(0, n_values):
        largest, second = (leaders.load(time, k, 0) for k in (0, 1))
        while (half := len(largest) // 2) > 0:
            a, b, c, d = (
                it.pick(range(start, start + half))
                for it in (largest, second)
                for start in (0, half)
            )
            largest, second = a.larger(b), a.smaller(b).larger(c.larger(d))
        runner_up.store(second, time)


def _read_lanes(series: Array, first: Index, values: Array) -> None:
    """Transpose the channels from `first` on. Spare lanes get zeros."""
    n_channels, n_values = series.shape

    def read(row: Index, at: Index, n_lanes: int) -> Vector:
        loaded = series.load(row.at_most(n_channels - 1), at, n_lanes=n_lanes)
        return where(row < n_channels, loaded, 0)

    for at, column in columns([first + k for k in range(values.n_lanes)], n_values, read):
        values.store(column, at, 0)


def _describe_groups(values: Array, groups: Array) -> None:
    """Fill each group's mean and variance. If there is room for more groups, they repeat."""
    n_groups = values.shape[0] // GROUP
    for group in loop(0, groups.shape[0]):
        start = (group - group // n_groups * n_groups) * GROUP
        members = [values.load(start + k, 0) for k in range(GROUP)]
        mean = sum(members[1:], members[0]) * (1 / GROUP)
        squares = [(it - mean) * (it - mean) for it in members]
        groups.store(mean, group, 0, 0)
        groups.store(sum(squares[1:], squares[0]) * (1 / (GROUP - 1)), group, 1, 0)


def _describe_flanks(groups: Array, flanks: Array) -> None:
    """Fill the median of each run of seven groups, and their median deviation from it."""
    for first in loop(0, flanks.shape[0]):
        means, variances = (
            [groups.load(first + k, part, 0) for k in range(FLANK_GROUPS)] for part in (0, 1)
        )
        centre = _median(means)
        squares = [v + (m - centre) * (m - centre) for m, v in zip(means, variances, strict=True)]
        flanks.store(centre, first, 0, 0)
        flanks.store(_median(squares).sqrt(), first, 1, 0)


def _median(seven: Sequence[Vector]) -> Vector:
    """Emit the median by a sorting network, which has no branches."""
    values = list(seven)
    for i, j in _MEDIAN_NETWORK:
        values[i], values[j] = values[i].smaller(values[j]), values[j].larger(values[i])
    return values[3]
