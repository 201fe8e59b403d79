"""abs(S), a one-sided density."""

import numpy as np

from intershot.kernels.arrays import Float32, Indices
from intershot.kernels.jit import kernel
from intershot.kernels.pair_plan import PairBlock
from intershot.kernels.statistic import Statistic, Workspace


def _amplitudes(work: Workspace) -> Float32:
    with np.errstate(over="ignore"):  # the pipeline flags powers beyond float32's range
        return np.sqrt(work.spectra.auto_power / work.extent.power_scale).astype(np.float32)


@kernel
def _scale_magnitudes(
    coherency: Float32,
    amplitudes: Float32,
    ref: Indices,
    cmp: Indices,
    positions: Indices,
    first: int,
    out: Float32,
) -> None:
    for pair in range(len(positions)):
        real, imag = coherency[pair, 0, first:], coherency[pair, 1, first:]
        x, y = amplitudes[ref[pair], first:], amplitudes[cmp[pair], first:]
        row = out[positions[pair]]
        for frequency in range(len(row)):
            re, im = real[frequency], imag[frequency]
            row[frequency] = np.sqrt(re * re + im * im) * x[frequency] * y[frequency]


def _compute(work: Workspace, block: PairBlock, out: Float32) -> None:
    first = work.extent.frequencies.start
    coherency, amplitudes = work.coherency(block), work.once(_amplitudes)
    _scale_magnitudes(coherency, amplitudes, block.ref, block.cmp, block.positions, first, out)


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
