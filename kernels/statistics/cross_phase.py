"""angle(S): positive when cmp lags ref."""

import math

from intershot.kernels.arrays import Int16
from intershot.kernels.packing import pack
from intershot.kernels.pair_plan import PairBlock
from intershot.kernels.pairwise import at_each_frequency
from intershot.kernels.simd import Vector, where
from intershot.kernels.statistic import Statistic, Workspace

# Minimax fit of arctan(t) / (pi t) in t^2 on 0..1, lowest power first. Its error of
# 1.7e-6 rad is a thirtieth of the packing's; libm's atan2 would not vectorise.
_ARCTAN = (0.318302635, -0.105877134, 0.0616058095, -0.0370596846, 0.0167581543, -0.00373030926)


@at_each_frequency
def _pack_angles(re: Vector, im: Vector, x: Vector, y: Vector) -> Vector:
    across, up = abs(re), abs(im)
    ratio = where(up < across, up, across) / where(up > across, up, across).above(1e-30)
    square = ratio * ratio
    # Estrin's scheme, whose terms do not wait for each other.
    low, middle, high = (square * _ARCTAN[k + 1] + _ARCTAN[k] for k in (0, 2, 4))
    fourth = square * square
    angle = ratio * ((high * fourth + middle) * fourth + low)
    angle = where(up > across, -angle + 0.5, angle)
    angle = where(re < 0, -angle + 1, angle)
    return pack(angle * (where(im < 0, -x, x) * y))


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
