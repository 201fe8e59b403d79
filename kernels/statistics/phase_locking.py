"""The phase-locking value, which Delta and fluctana call coherence."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from intershot.kernels.spec.statistic import Statistic
from intershot.kernels.statistics.coherence import packed_magnitude

if TYPE_CHECKING:
    from intershot.kernels.pairs.workspace import Workspace
    from intershot.kernels.spec.arrays import Complex128, Float64, Int16
    from intershot.kernels.spec.pair_plan import PairBlock
    from intershot.kernels.spec.statistic import Axes


def _formula(x: Complex128, y: Complex128, axes: Axes) -> Float64:
    # Zero has no phase, and stays zero.
    x, y = (stft / np.maximum(np.abs(stft), np.finfo(float).tiny) for stft in (x, y))
    total = np.einsum("psf,psf->pf", x, y.conj())
    return np.asarray(np.abs(total * (1 / x.shape[1])))


def _kernel(work: Workspace, block: PairBlock, out: Int16) -> None:
    means = work.mean_phasors(block)
    work.at_each_frequency(packed_magnitude, block, means, work.spectra.defined, out)


STATISTIC = Statistic(
    name="phase_locking",
    long_name="phase-locking value",
    definition="abs(E[X conj(Y) / abs(X Y)])",
    units="1",
    from_segments=_formula,
    kernel=_kernel,
    swapped="same",
    full_scale=1.0,
)
