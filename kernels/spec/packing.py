"""The packing of a bounded statistic into 16-bit integers."""

import numpy as np

from intershot.kernels.spec.arrays import Float64, Int16

PACKED_MAX = 32767
"""The integer that stands for the statistic's full scale."""
PACKED_NAN = -32768
"""The integer that stands for NaN."""


def pack(fraction: Float64) -> Int16:
    """Map -1..1 to -32767..32767, and clip what lies outside."""
    rounded = np.rint(np.clip(fraction, -1, 1) * PACKED_MAX)
    return np.where(np.isnan(rounded), PACKED_NAN, rounded).astype(np.int16)
