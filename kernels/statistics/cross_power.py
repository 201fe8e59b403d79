"""The cross-power, abs(S), as a one-sided density."""

from __future__ import annotations

from typing import TYPE_CHECKING

from intershot.kernels.spec.statistic import Statistic

if TYPE_CHECKING:
    from intershot.kernels.jit.simd import Vector
    from intershot.kernels.pairs.workspace import Workspace
    from intershot.kernels.spec.arrays import Float32
    from intershot.kernels.spec.pair_plan import PairBlock


def _kernel(work: Workspace, block: PairBlock, out: Float32) -> None:
    amplitudes = work.once(_amplitudes)
    work.at_each_frequency(_scaled_magnitude, block, work.coherency(block), amplitudes, out)


def _amplitudes(work: Workspace) -> Float32:
    return work.spectra.amplitudes(work.extent.power_scale)


def _scaled_magnitude(re: Vector, im: Vector, x: Vector, y: Vector) -> Vector:
    """Multiply the coherence by the two channels' amplitudes, x and y."""
    return (re * re + im * im).sqrt() * x * y


STATISTIC = Statistic(
    name="cross_power",
    long_name="cross-power spectral density",
    definition="abs(S)",
    units="{power}",
    from_spectra=lambda spectra, axes: abs(spectra.cross),
    kernel=_kernel,
    swapped="same",
    is_power=True,
)
