"""abs(E[X conj(Y) / abs(X Y)]): what Delta and fluctana call coherence."""

import numpy as np

from intershot.kernels.jit import kernel
from intershot.kernels.pairs.statistic import Statistic, Workspace
from intershot.kernels.spec.arrays import Float32, Int16, aligned_empty
from intershot.kernels.spec.pair_plan import PairBlock
from intershot.kernels.statistics.coherence import pack_magnitudes


@kernel
def _keep_phases(spectra: Float32, out: Float32) -> None:
    """Give every value the length 1 / sqrt(n_segments). Zero has no phase, and stays zero."""
    n_groups, n_channels, n_segments, _, n_lanes = spectra.shape
    for group in range(n_groups):
        for channel in range(n_channels):
            for segment in range(n_segments):
                source, target = spectra[group, channel, segment], out[group, channel, segment]
                for lane in range(n_lanes):
                    re, im = np.float64(source[0, lane]), np.float64(source[1, lane])
                    square = (re * re + im * im) * n_segments
                    gain = 1 / np.sqrt(square) if square > 0 else 0.0
                    target[0, lane], target[1, lane] = re * gain, im * gain


def _phasors_and_buffer(work: Workspace) -> tuple[Float32, Float32]:
    phasors = aligned_empty(work.spectra.normalised.shape)
    _keep_phases(work.spectra.normalised, phasors)
    return phasors, work.new_block_buffer()


def _compute(work: Workspace, block: PairBlock, out: Int16) -> None:
    phasors, sums = work.once(_phasors_and_buffer)
    work.sum_products(phasors, block, sums)
    pack_magnitudes(work, block, sums, work.spectra.defined, out)


STATISTIC = Statistic(
    name="phase_locking",
    long_name="phase-locking value",
    definition="abs(E[X conj(Y) / abs(X Y)])",
    units="1",
    axis="frequency",
    full_scale=1.0,
    compute=_compute,
)
