"""Smooths a series over a width that varies along it, and finds where a signal is on."""

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit import kernel
from intershot.kernels.spec.arrays import Complex128, Float64


@kernel
def smooth(values: Complex128, weights: Float64, widths: Float64) -> Complex128:
    """Average with weights under a triangle, which reaches `widths` places to each side."""
    count = len(values)
    parts, sums = np.empty((count, 3)), np.zeros((count + 2, 3))
    for at in range(count):
        parts[at, 0], parts[at, 1] = values[at].real * weights[at], values[at].imag * weights[at]
        parts[at, 2] = weights[at]
    # A triangle is two boxes, whose widths need not be whole numbers.
    for _ in range(2):
        for at in range(count + 1):
            for part in range(3):
                sums[at + 1, part] = sums[at, part] + (parts[at, part] if at < count else 0)
        for at in range(count):
            low, high = max(0.0, at + 0.5 - widths[at] / 2), min(count, at + 0.5 + widths[at] / 2)
            below, above, share = int(low), int(high), 1 / widths[at]
            for part in range(3):
                upper, lower = sums[above, part], sums[below, part]
                upper += (high - above) * (sums[above + 1, part] - upper)
                lower += (low - below) * (sums[below + 1, part] - lower)
                parts[at, part] = (upper - lower) * share
    out = np.empty(count, np.complex128)
    for at in range(count):
        out[at] = complex(parts[at, 0], parts[at, 1]) * (1 / max(parts[at, 2], 1e-12))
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
