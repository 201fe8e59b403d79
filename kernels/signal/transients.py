"""Short bins' levels and powers, and how far each value of a series stands out from its flanks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit import kernel, summing_kernel
from intershot.kernels.spec.arrays import Float32

GROUP = 8
"""The number of consecutive values that give one mean and one variance to a flank."""
FLANK_GROUPS = 7
"""The number of groups in a flank. An event may spoil three of them without moving its medians."""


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


@kernel
def contrast_with_flanks(series: Float32, signed: bool, runner_up: Float32) -> None:
    """Replace each value of (channel, time) by its distance from both flanks, in deviations.

    A value between the two flanks' medians gives 0, and the noisier flank sets the deviation. So
    nothing stands out where a series merely changes from one state to another. Values below both
    flanks give 0 too, unless `signed`. `runner_up` gets the second largest size among the channels.
    A series needs at least `GROUP` values.
    """
    n_values = series.shape[1]
    n_groups = n_values // GROUP
    n_flanks = max(1, n_groups - FLANK_GROUPS + 1)
    means, variances = np.empty((2, max(n_groups, FLANK_GROUPS)), np.float32)
    centres, deviations = np.empty((2, n_flanks), np.float32)
    lows, highs, gains = np.empty((3, n_values + GROUP), np.float32)
    largest = np.zeros(n_values, np.float32)
    runner_up[:] = 0
    zero = np.float32(0)
    for channel in range(len(series)):
        row = series[channel]
        _describe_groups(row, means, variances)
        _describe_flanks(means, variances, centres, deviations)
        for group in range(n_groups + 1):
            left = min(max(group - FLANK_GROUPS, 0), n_flanks - 1)
            right = min(group + 1, n_flanks - 1)
            low, high = min(centres[left], centres[right]), max(centres[left], centres[right])
            deviation = max(deviations[left], deviations[right])
            # A channel that is dead or clipped here has no noise to measure anything by.
            gain = np.float32(1) / deviation if deviation > 0 else zero
            for offset in range(GROUP):
                index = np.uint64(group * GROUP + offset)
                lows[index], highs[index], gains[index] = low, high, gain
        for time in range(n_values):
            below = min(row[time] - lows[time], zero) if signed else zero
            row[time] = (max(row[time] - highs[time], zero) + below) * gains[time]
        for time in range(n_values):
            size = abs(row[time])
            runner_up[time] = max(runner_up[time], min(size, largest[time]))
            largest[time] = max(largest[time], size)


@kernel
def _describe_groups(row: Float32, means: Float32, variances: Float32) -> None:
    """Fill each group's mean and variance. If there is room for more groups, they repeat."""
    n_groups = len(row) // GROUP
    for group in range(n_groups):
        total = squares = np.float32(0)
        for offset in range(GROUP):
            total += row[np.uint64(group * GROUP + offset)]
        mean = total / np.float32(GROUP)
        for offset in range(GROUP):
            squares += (row[np.uint64(group * GROUP + offset)] - mean) ** 2
        means[group], variances[group] = mean, squares / np.float32(GROUP - 1)
    for group in range(n_groups, len(means)):
        means[group], variances[group] = means[group - n_groups], variances[group - n_groups]


@kernel
def _describe_flanks(
    means: Float32, variances: Float32, centres: Float32, deviations: Float32
) -> None:
    """Fill the median of each run of seven groups, and their median deviation from it."""
    m, v = means, variances
    for i in range(len(centres)):
        centres[i] = _median(m[i], m[i + 1], m[i + 2], m[i + 3], m[i + 4], m[i + 5], m[i + 6])
    for i in range(len(centres)):
        centre = centres[i]
        variance = _median(
            v[i] + (m[i] - centre) ** 2,
            v[i + 1] + (m[i + 1] - centre) ** 2,
            v[i + 2] + (m[i + 2] - centre) ** 2,
            v[i + 3] + (m[i + 3] - centre) ** 2,
            v[i + 4] + (m[i + 4] - centre) ** 2,
            v[i + 5] + (m[i + 5] - centre) ** 2,
            v[i + 6] + (m[i + 6] - centre) ** 2,
        )
        deviations[i] = np.sqrt(variance)


@kernel
def _median(a: float, b: float, c: float, d: float, e: float, f: float, g: float) -> float:
    """Return the median of seven by a sorting network, which has no branches."""
    a, f = min(a, f), max(a, f)
    a, d = min(a, d), max(a, d)
    b, g = min(b, g), max(b, g)
    c, e = min(c, e), max(c, e)
    b = max(a, b)
    d, f = min(d, f), max(d, f)
    c, g = min(c, g), max(c, g)
    d = min(max(c, d), g)
    e = min(e, f)
    b, e = min(b, e), max(b, e)
    return min(max(b, d), e)
