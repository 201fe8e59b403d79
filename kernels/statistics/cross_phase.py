"""angle(S): positive when cmp lags ref."""

import math

from intershot.kernels.jit.simd import Vector
from intershot.kernels.pairs.pairwise import at_each_frequency
from intershot.kernels.pairs.statistic import Statistic, Workspace
from intershot.kernels.spec.arrays import Int16
from intershot.kernels.spec.packing import pack
from intershot.kernels.spec.pair_plan import PairBlock

# Minimax fit of arctan(t) / (pi t) in t^2 on 0..1, lowest power first. Its error of
# 1.7e-6 rad is a thirtieth of the packing's; libm's atan2 would not vectorise.
_ARCTAN = (0.318302635, -0.105877134, 0.0616058095, -0.0370596846, 0.0167581543, -0.00373030926)
# So that 0 has the angle 0.
_TINY = 1e-30


@at_each_frequency
def _pack_angles(re: Vector, im: Vector, x: Vector, y: Vector) -> Vector:
    """In the first quadrant, the angle is 45 degrees + arctan((im - re) / (im + re))."""
    across, up = abs(re) + _TINY, abs(im)
    ratio = (up - across) / (up + across)
    square = ratio * ratio
    series = square.like(_ARCTAN[-1])
    for coefficient in _ARCTAN[-2::-1]:
        series = series * square + coefficient
    from_upright = ratio * series - 0.25
    return pack((from_upright.flipped_by(re) + 0.5).flipped_by(im) * (x * y))


def _compute(work: Workspace, block: PairBlock, out: Int16) -> None:
    _pack_angles(work, block, work.coherency(block), work.spectra.defined, out)


STATISTIC = Statistic(
    name="cross_phase",
    long_name="cross-phase",
    definition="angle(S); positive when cmp lags ref",
    units="rad",
    axis="frequency",
    full_scale=math.pi,
    compute=_compute,
)
