"""The cross-phase, angle(S), which is positive when cmp lags ref."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from intershot.kernels.spec.statistic import Statistic

if TYPE_CHECKING:
    from intershot.kernels.jit.simd import Vector
    from intershot.kernels.pairs.workspace import Workspace
    from intershot.kernels.spec.arrays import Int16
    from intershot.kernels.spec.pair_plan import PairBlock

# A minimax fit of arctan(t) / (pi t) in t^2 on 0..1, lowest power first. Its error of
# 1.7e-6 rad is a thirtieth of the packing's. libm's atan2 would not vectorise.
_ARCTAN = (0.318302635, -0.105877134, 0.0616058095, -0.0370596846, 0.0167581543, -0.00373030926)
# Adding this to the real part gives 0 the angle 0, instead of NaN.
_TINY = 1e-30


def _kernel(work: Workspace, block: PairBlock, out: Int16) -> None:
    work.at_each_frequency(_packed_angle, block, work.coherency(block), work.spectra.defined, out)


def _packed_angle(re: Vector, im: Vector, x: Vector, y: Vector) -> Vector:
    """Pack angle(re + i im) / pi. The factors x and y are 1, or NaN where a channel has no power.

    In the first quadrant, the angle is 45 degrees + arctan((im - re) / (im + re)). The signs of re
    and im then mirror it into the right quadrant.
    """
    across, up = abs(re) + _TINY, abs(im)
    ratio = (up - across) / (up + across)
    square = ratio * ratio
    series = square.like(_ARCTAN[-1])
    for coefficient in _ARCTAN[-2::-1]:
        series = series * square + coefficient
    from_upright = ratio * series - 0.25
    angle = (from_upright.flipped_by(re) + 0.5).flipped_by(im) * (x * y)
    return angle.packed(clips_below=False, clips_above=False)


STATISTIC = Statistic(
    name="cross_phase",
    long_name="cross-phase",
    definition="angle(S); positive when cmp lags ref",
    units="rad",
    from_spectra=lambda spectra, axes: spectra.phase,
    kernel=_kernel,
    swapped="negated",
    full_scale=math.pi,
)
