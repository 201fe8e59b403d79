"""Smooths a series over a width that varies along it, and finds where a signal is on."""

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit import kernel
from intershot.kernels.spec.arrays import Complex128, Float64


@kernel
def smooth(values: Complex128, weights: Float64, widths: Float64) -> Complex128:
    """Average with weights under a triangle, which reaches `widths` places to each side."""
    total = _box(_box(values * weights, widths), widths)
    weight = _box(_box(weights.astype(np.complex128), widths), widths).real
    return total / np.maximum(weight, 1e-12)


@kernel
def _box(values: Complex128, widths: Float64) -> Complex128:
    """Average over `widths` places, which need not be a whole number."""
    count = len(values)
    sums, out = np.zeros(count + 2, np.complex128), np.empty(count, np.complex128)
    sums[1:-1] = np.cumsum(values)
    sums[-1] = sums[-2]
    for at in range(count):
        low, high = max(0.0, at + 0.5 - widths[at] / 2), min(count, at + 0.5 + widths[at] / 2)
        below, above = int(low), int(high)
        upper = sums[above] + (high - above) * (sums[above + 1] - sums[above])
        lower = sums[below] + (low - below) * (sums[below + 1] - sums[below])
        out[at] = (upper - lower) / widths[at]
    return out


@kernel
def likeliest_states(gains: Float64, cost: float) -> NDArray[np.bool_]:
    """Choose the places that are on, so that their gains, less a cost for each switch, are most.

    This is Viterbi's algorithm for two states. The series is off before and after.
    """
    lead, leads = -cost, np.empty(len(gains))
    for at, gain in enumerate(gains):
        leads[at] = lead = min(max(lead, -cost), cost) + gain
    states, is_on = np.empty(len(gains), np.bool_), False
    for at in range(len(gains) - 1, -1, -1):
        states[at] = is_on = leads[at] > (-cost if is_on else cost)
    return states
