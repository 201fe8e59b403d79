"""abs(S) / sqrt(Sxx Syy), not squared."""

from intershot.kernels.jit.simd import Vector
from intershot.kernels.pairs.pairwise import at_each_frequency
from intershot.kernels.pairs.statistic import Statistic, Workspace
from intershot.kernels.spec.arrays import Int16
from intershot.kernels.spec.packing import pack
from intershot.kernels.spec.pair_plan import PairBlock


@at_each_frequency
def pack_magnitudes(re: Vector, im: Vector, x: Vector, y: Vector) -> Vector:
    return pack((re * re + im * im).sqrt() * x * y)


def _compute(work: Workspace, block: PairBlock, out: Int16) -> None:
    pack_magnitudes(work, block, work.coherency(block), work.spectra.defined, out)


STATISTIC = Statistic(
    name="coherence",
    long_name="coherence",
    definition="abs(S) / sqrt(Sxx Syy), not squared",
    units="1",
    axis="frequency",
    full_scale=1.0,
    compute=_compute,
)
