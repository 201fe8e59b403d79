"""Bounded statistics as 16-bit integers."""

import numpy as np

from intershot.kernels.jit import inlined

PACKED_MAX = 32767
PACKED_NAN = -32768


@inlined
def pack(fraction: np.float32) -> np.int16:
    """Map -1..1 to -32767..32767, clipping what rounding has pushed outside."""
    limit = np.float32(PACKED_MAX)
    value = np.rint(fraction * limit)
    value = limit if value > limit else value
    value = -limit if value < -limit else value
    return np.int16(np.int32(np.float32(PACKED_NAN) if np.isnan(value) else value))
