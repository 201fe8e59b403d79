"""The cross-correlation coefficient: the inverse FFT of the two-sided cross-spectrum."""

from __future__ import annotations

from typing import TYPE_CHECKING

from intershot.kernels.spec.statistic import Statistic

if TYPE_CHECKING:
    from intershot.kernels.pairs.workspace import Workspace
    from intershot.kernels.reference import CrossSpectra
    from intershot.kernels.spec.arrays import Float64, Int16
    from intershot.kernels.spec.pair_plan import PairBlock
    from intershot.kernels.spec.statistic import Axes


def _formula(spectra: CrossSpectra, axes: Axes) -> Float64:
    return spectra.correlation(axes.bins, axes.segmenting.nfft, axes.lags)


def _kernel(work: Workspace, block: PairBlock, out: Int16) -> None:
    from intershot.kernels.pairs.correlation import correlate

    correlate(work, block, out)


STATISTIC = Statistic(
    name="cross_correlation",
    long_name="cross-correlation coefficient",
    definition=(
        "inverse FFT of the two-sided E[X conj(Y)] over sqrt(variance_ref variance_cmp); "
        "circular and tapered by the window; peaks at lag -d when cmp lags ref by d"
    ),
    units="1",
    from_spectra=_formula,
    kernel=_kernel,
    axis="lag",
    swapped="mirrored",
    full_scale=1.0,
)
