"""The inverse FFT of the two-sided cross-spectrum, normalised. Circular, and tapered."""

import ducc0
import numpy as np

from intershot.kernels.arrays import Complex64, Float32, Indices, Int16
from intershot.kernels.jit import kernel
from intershot.kernels.packing import pack
from intershot.kernels.pair_plan import PairBlock
from intershot.kernels.statistic import Statistic, Workspace


def _buffers(work: Workspace) -> tuple[Complex64, Float32]:
    n_pairs, nfft = work.max_block_pairs, work.extent.nfft
    return np.empty((n_pairs, nfft // 2 + 1), np.complex64), np.empty((n_pairs, nfft), np.float32)


@kernel
def _weigh(
    coherency: Float32, weights: Float32, ref: Indices, cmp: Indices, out: Complex64
) -> None:
    """Turn coherency into S divided by the root of the two variances."""
    for pair in range(len(ref)):
        real, imag = coherency[pair, 0], coherency[pair, 1]
        x, y, row = weights[ref[pair]], weights[cmp[pair]], out[pair].view(np.float32)
        for frequency in range(len(x)):
            weight = x[frequency] * y[frequency]
            row[2 * frequency] = real[frequency] * weight
            row[2 * frequency + 1] = imag[frequency] * weight


@kernel
def _pack_lags(correlation: Float32, positions: Indices, n_negative: int, out: Int16) -> None:
    """Negative lags, which the transform leaves at its end, come first."""
    nfft = correlation.shape[1]
    for pair in range(len(positions)):
        row = out[positions[pair]]
        _pack_run(correlation[pair, nfft - n_negative :], row[:n_negative])
        _pack_run(correlation[pair], row[n_negative:])


@kernel
def _pack_run(values: Float32, out: Int16) -> None:
    for lag in range(len(out)):
        out[lag] = pack(values[lag])


def _compute(work: Workspace, block: PairBlock, out: Int16) -> None:
    spectrum, correlation = work.once(_buffers)
    spectrum, correlation = spectrum[: len(block.ref)], correlation[: len(block.ref)]
    _weigh(work.coherency(block), work.spectra.weights, block.ref, block.cmp, spectrum)
    ducc0.fft.c2r(spectrum, axes=(1,), lastsize=work.extent.nfft, forward=False, out=correlation)
    _pack_lags(correlation, block.positions, -work.extent.lags.start, out)


STATISTIC = Statistic(
    name="cross_correlation",
    long_name="cross-correlation coefficient",
    definition=(
        "inverse FFT of the two-sided E[X conj(Y)] over sqrt(variance_ref variance_cmp); "
        "circular and tapered by the window; peaks at lag -d when cmp lags ref by d"
    ),
    units="1",
    axis="lag",
    full_scale=1.0,
    compute=_compute,
)
