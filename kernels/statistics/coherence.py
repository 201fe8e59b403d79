"""abs(S) / sqrt(Sxx Syy), not squared."""

import numpy as np

from intershot.kernels.arrays import Float32, Indices, Int16
from intershot.kernels.jit import kernel
from intershot.kernels.packing import pack
from intershot.kernels.pair_plan import PairBlock
from intershot.kernels.statistic import Statistic, Workspace


def pack_magnitudes(work: Workspace, block: PairBlock, sums: Float32, out: Int16) -> None:
    """Pack the magnitudes of a block's normalised sums of products."""
    first = work.extent.frequencies.start
    _pack_magnitudes(sums, work.spectra.defined, block.ref, block.cmp, block.positions, first, out)


@kernel
def _pack_magnitudes(
    sums: Float32,
    defined: Float32,
    ref: Indices,
    cmp: Indices,
    positions: Indices,
    first: int,
    out: Int16,
) -> None:
    for pair in range(len(positions)):
        real, imag = sums[pair, 0, first:], sums[pair, 1, first:]
        x, y, row = defined[ref[pair], first:], defined[cmp[pair], first:], out[positions[pair]]
        for frequency in range(len(row)):
            re, im = real[frequency], imag[frequency]
            row[frequency] = pack(np.sqrt(re * re + im * im) * x[frequency] * y[frequency])


def _compute(work: Workspace, block: PairBlock, out: Int16) -> None:
    pack_magnitudes(work, block, work.coherency(block), out)


STATISTIC = Statistic(
    name="coherence",
    long_name="coherence",
    definition="abs(S) / sqrt(Sxx Syy), not squared",
    units="1",
    axis="frequency",
    full_scale=1.0,
    compute=_compute,
)
