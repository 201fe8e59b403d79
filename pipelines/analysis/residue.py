"""Finds dead channels that would be flat, but for the rounding errors of earlier processing.

A filter or an FFT turns a constant into a constant plus residue, or into residue alone. Residue
repeats from channel to channel and has sharp lines, so it would pass for a coherent mode.
"""

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.signal.levels import Levels

# Residue spans at most this share of the constant that it lies on, by the samples' size in bytes.
# Float32 gets few of its steps, because a true signal on a large offset may not have many.
_RESIDUE_SPAN = {4: 8 * 2.0**-23, 8: 64 * 2.0**-52}

# Residue without its constant is known only by its size. Its deviation is between these shares of
# the chunk's largest sample. A channel that is smaller still must have other units.
_RESIDUE_SHARES = (1e-20, 1e-13)
# It must also be tiny in itself, or volts beside a density in m^-3 would count.
_LARGEST_BARE_RESIDUE = 1e-12


def is_rounding_residue(levels: Levels, dtype: np.dtype[np.generic]) -> NDArray[np.bool_]:
    """Tell for each channel whether it varies, but only by rounding errors."""
    if dtype.kind != "f" or dtype.itemsize not in _RESIDUE_SPAN:
        return np.zeros(len(levels.mean), bool)
    peak = np.maximum(np.abs(levels.lowest), np.abs(levels.highest))
    is_finite = np.isfinite(peak)
    with np.errstate(invalid="ignore", over="ignore"):  # non-finite channels drop out below
        span = levels.highest - levels.lowest
    is_on_a_constant = span <= _RESIDUE_SPAN[dtype.itemsize] * peak

    least, most = np.multiply(_RESIDUE_SHARES, peak.max(where=is_finite, initial=0))
    is_bare = (least < levels.deviation) & (levels.deviation < most)
    # A true signal in small units, such as a temperature in joules, has a level of its own.
    is_bare &= (peak < _LARGEST_BARE_RESIDUE) & (np.abs(levels.mean) < levels.deviation)
    return np.asarray(is_finite & (span > 0) & (is_on_a_constant | is_bare))
