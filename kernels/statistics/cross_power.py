"""abs(S), a one-sided density."""

from intershot.kernels.jit.simd import Vector
from intershot.kernels.pairs.pairwise import at_each_frequency
from intershot.kernels.pairs.statistic import Statistic, Workspace
from intershot.kernels.spec.arrays import Float32
from intershot.kernels.spec.pair_plan import PairBlock


def _amplitudes(work: Workspace) -> Float32:
    return work.spectra.amplitudes(work.extent.power_scale)


@at_each_frequency
def _scale_magnitudes(re: Vector, im: Vector, x: Vector, y: Vector) -> Vector:
    return (re * re + im * im).sqrt() * x * y


def _compute(work: Workspace, block: PairBlock, out: Float32) -> None:
    _scale_magnitudes(work, block, work.coherency(block), work.once(_amplitudes), out)


STATISTIC = Statistic(
    name="cross_power",
    long_name="cross-power spectral density",
    definition="abs(S)",
    units="{power}",
    axis="frequency",
    full_scale=None,
    compute=_compute,
    is_power=True,
)
