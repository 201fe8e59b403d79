"""angle(S): positive when cmp lags ref."""

import math

import numpy as np

from intershot.kernels.arrays import Float32, Indices, Int16
from intershot.kernels.jit import inlined, kernel
from intershot.kernels.packing import pack
from intershot.kernels.pair_plan import PairBlock
from intershot.kernels.statistic import Statistic, Workspace

# Minimax fit of arctan(t) / (pi t) in t^2 on 0..1, highest power first. Its error of
# 1.7e-6 rad is a thirtieth of the packing's; libm's atan2 would not vectorise.
_ARCTAN = tuple(
    np.float32(c)
    for c in (-0.00373030926, 0.0167581543, -0.0370596846, 0.0616058095, -0.105877134, 0.318302635)
)


@inlined
def _angle_over_pi(re: np.float32, im: np.float32) -> np.float32:
    steep = abs(im) > abs(re)
    small, large = (abs(re), abs(im)) if steep else (abs(im), abs(re))
    ratio = small / (large + np.float32(1e-30))
    square = ratio * ratio
    c5, c4, c3, c2, c1, c0 = _ARCTAN
    angle = ratio * (
        c0 + square * (c1 + square * (c2 + square * (c3 + square * (c4 + square * c5))))
    )
    angle = np.float32(0.5) - angle if steep else angle
    angle = np.float32(1) - angle if re < 0 else angle
    return -angle if im < 0 else angle


@kernel
def _pack_angles(
    coherency: Float32,
    defined: Float32,
    ref: Indices,
    cmp: Indices,
    positions: Indices,
    first: int,
    out: Int16,
) -> None:
    for pair in range(len(positions)):
        real, imag = coherency[pair, 0, first:], coherency[pair, 1, first:]
        x, y, row = defined[ref[pair], first:], defined[cmp[pair], first:], out[positions[pair]]
        for frequency in range(len(row)):
            angle = _angle_over_pi(real[frequency], imag[frequency])
            row[frequency] = pack(angle * x[frequency] * y[frequency])


def _compute(work: Workspace, block: PairBlock, out: Int16) -> None:
    first = work.extent.frequencies.start
    coherency, defined = work.coherency(block), work.spectra.defined
    _pack_angles(coherency, defined, block.ref, block.cmp, block.positions, first, out)


STATISTIC = Statistic(
    name="cross_phase",
    long_name="cross-phase",
    definition="angle(S); positive when cmp lags ref",
    units="rad",
    axis="frequency",
    full_scale=math.pi,
    compute=_compute,
)
