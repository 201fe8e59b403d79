"""The level that a spectral line must stand above, on both of its sides."""

import numpy as np

from intershot.kernels.jit import kernel
from intershot.kernels.spec.arrays import Float64

# This many bins on each side are searched for the valley between two lines.
_VALLEY_BINS = 4


@kernel
def line_background(power: Float64, n_flank: int, valley_factor: float) -> Float64:
    """Give, for each (channel, bin), the higher of the levels to its left and to its right.

    Taking the higher means that neither a slope nor the edge of a band is a line. A side's level
    is the median of `n_flank` bins, leaving out the nearest. Beside another line that would be too
    high, so it is at most `valley_factor` times the lowest of the nearest bins.
    """
    n_channels, n_bins = power.shape
    background = np.empty((n_channels, n_bins))
    medians, window = np.empty(n_bins + n_flank - 1), np.empty(n_flank + 1)
    for channel in range(n_channels):
        row = power[channel]
        _running_median(row, n_flank, window, medians)
        for at in range(n_bins):
            left = medians[at - 2] if at >= 2 else row[0]
            right = medians[at + 1 + n_flank] if at < n_bins - 2 else row[-1]
            for step in range(1, _VALLEY_BINS + 1):
                left = min(left, valley_factor * row[max(at - step, 0)])
                right = min(right, valley_factor * row[min(at + step, n_bins - 1)])
            background[channel, at] = max(left, right)
    return background


@kernel
def _running_median(row: Float64, length: int, window: Float64, medians: Float64) -> None:
    """Set medians[i] to the median of the `length` values that end at i, or of those that exist.

    `window` is scratch space, in which those values are kept sorted.
    """
    count = 0
    for end in range(len(medians)):
        if end >= length:
            leaving, at = row[end - length], 0
            for place in range(count):
                at += window[place] < leaving
            count -= 1
            for place in range(at, count):
                window[place] = window[place + 1]
        if end < len(row):
            at = count
            while at > 0 and window[at - 1] > row[end]:
                window[at] = window[at - 1]
                at -= 1
            window[at] = row[end]
            count += 1
        medians[end] = (window[(count - 1) // 2] + window[count // 2]) / 2
