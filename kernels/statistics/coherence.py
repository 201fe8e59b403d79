"""The coherence, abs(S) / sqrt(Sxx Syy). It is not squared."""

from __future__ import annotations

from typing import TYPE_CHECKING

from intershot.kernels.spec.statistic import Statistic

if TYPE_CHECKING:
    from intershot.kernels.jit.simd import Vector
    from intershot.kernels.pairs.workspace import Workspace
    from intershot.kernels.spec.arrays import Int16
    from intershot.kernels.spec.pair_plan import PairBlock


def _kernel(work: Workspace, block: PairBlock, out: Int16) -> None:
    work.at_each_frequency(
        packed_magnitude, block, work.coherency(block), work.spectra.defined, out
    )


def packed_magnitude(re: Vector, im: Vector, x: Vector, y: Vector) -> Vector:
    """Pack abs(re + i im). The factors x and y are 1, or NaN where a channel has no power."""
    return ((re * re + im * im).sqrt() * (x * y)).packed(clips_below=False)


STATISTIC = Statistic(
    name="coherence",
    long_name="coherence",
    definition="abs(S) / sqrt(Sxx Syy), not squared",
    units="1",
    from_spectra=lambda spectra, axes: spectra.coherence,
    kernel=_kernel,
    swapped="same",
    full_scale=1.0,
)
