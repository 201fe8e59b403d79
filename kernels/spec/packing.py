"""Bounded statistics as 16-bit integers."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from intershot.kernels.jit.simd import Vector

PACKED_MAX = 32767
PACKED_NAN = -32768
# Adding this to a float32 leaves the nearest integer in its last bits.
_ROUNDER = 1.5 * 2**23


def pack(fraction: "Vector") -> "Vector":
    """Map -1..1 to -32767..32767, clipping what rounding has pushed outside."""
    value = (fraction * PACKED_MAX).clipped(-PACKED_MAX, PACKED_MAX)
    return (value.above(PACKED_NAN) + _ROUNDER).low_bits()
