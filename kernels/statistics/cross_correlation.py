"""The inverse FFT of the two-sided cross-spectrum, normalised. Circular, and tapered."""

import functools

import numpy as np

from intershot.kernels.jit import kernel
from intershot.kernels.jit.simd import (
    Array,
    Index,
    interleaved,
    loop,
    steps,
    transposed,
    vector_kernel,
)
from intershot.kernels.jit.tiling import Tiling
from intershot.kernels.pairs.inverse_fft import plan_inverse, transform_in_place
from intershot.kernels.pairs.statistic import Statistic, Workspace
from intershot.kernels.spec.arrays import Complex64, Float32, Indices, Int16, Int32, aligned_empty
from intershot.kernels.spec.packing import pack
from intershot.kernels.spec.pair_plan import PairBlock


def _compute(work: Workspace, block: PairBlock, out: Int16) -> None:
    """Coherency times the weights is S over the root of the two variances."""
    coherency, weights, extent = work.coherency(block), work.spectra.weights, work.extent
    if tables := _tables(extent.nfft, extent.lags, work.tiling.n_lanes):
        _correlate(work.tiling, coherency, weights, block.pairs, *tables, work.once(_lanes), out)
        return
    import ducc0  # the GPU's benchmark reads this file's declaration without it

    spectrum, correlation = work.once(_buffers)
    spectrum, correlation = spectrum[: len(block.pairs)], correlation[: len(block.pairs)]
    _weigh(coherency, weights, block.pairs, spectrum)
    ducc0.fft.c2r(spectrum, axes=(1,), lastsize=extent.nfft, forward=False, out=correlation)
    _pack_lags(work.tiling, correlation, block.pairs, -extent.lags.start, out)


@functools.lru_cache(maxsize=16)
def _tables(nfft: int, lags: range, n_lanes: int) -> tuple[Indices, Float32, Indices] | None:
    if (plan := plan_inverse(nfft)) is None:
        return None
    padded = np.arange(lags.start, lags.stop + 2 * n_lanes)
    return plan.passes, plan.roots, plan.places[padded % nfft]


def _lanes(work: Workspace) -> Float32:
    n_lanes = work.tiling.n_lanes
    return aligned_empty((2 * n_lanes * len(work.spectra.normalised), n_lanes))


@vector_kernel
def _correlate(
    tiling: Tiling,
    coherency: Array,
    weights: Array,
    pairs: Array,
    passes: Array,
    roots: Array,
    places: Array,
    lanes: Array,
    out: Array,
) -> None:
    """A pair in each lane. Lanes beyond the last pair repeat it."""
    n_pairs, n_lanes = pairs.shape[0], tiling.n_lanes
    lanes.assume_ending(n_lanes)
    roots.assume_ending(2)
    for first in loop(0, n_pairs, n_lanes):
        rows = [(first + lane).at_most(n_pairs - 1) for lane in range(n_lanes)]
        refs, cmps, positions = ([pairs.index(row, k) for row in rows] for k in range(3))
        for at in steps(weights.shape[1], n_lanes):
            scales = [
                weights.load(ref, at) * weights.load(cmp, at)
                for ref, cmp in zip(refs, cmps, strict=True)
            ]
            for position in positions:
                out.prefetch(position, at * 2)
            for part in (0, 1):
                weighted = [
                    coherency.load(row, part, at) * scale
                    for row, scale in zip(rows, scales, strict=True)
                ]
                for offset, values in enumerate(transposed(weighted)):
                    lanes.store(values, (at + offset) * 2 + part, 0)
        transform_in_place(lanes, passes, roots)
        for at in steps(out.shape[1], 2 * n_lanes):
            lags = (pack(lanes.load(places.index(at + k), 0)) for k in range(2 * n_lanes))
            in_twos = [interleaved(lag, next(lags)) for lag in lags]
            for position, values in zip(positions, transposed(in_twos), strict=True):
                out.store(values, position, at)


def _buffers(work: Workspace) -> tuple[Complex64, Float32]:
    n_pairs, nfft = work.max_block_pairs, work.extent.nfft
    return np.empty((n_pairs, nfft // 2 + 1), np.complex64), np.empty((n_pairs, nfft), np.float32)


@kernel
def _weigh(coherency: Float32, weights: Float32, pairs: Int32, out: Complex64) -> None:
    for pair in range(len(pairs)):
        real, imag = coherency[pair, 0], coherency[pair, 1]
        x, y, row = weights[pairs[pair, 0]], weights[pairs[pair, 1]], out[pair].view(np.float32)
        for frequency in range(len(x)):
            weight = x[frequency] * y[frequency]
            row[2 * frequency] = real[frequency] * weight
            row[2 * frequency + 1] = imag[frequency] * weight


@vector_kernel
def _pack_lags(
    tiling: Tiling, correlation: Array, pairs: Array, n_negative: Index, out: Array
) -> None:
    """Negative lags, which the transform leaves at its end, come first."""
    for pair in loop(0, pairs.shape[0]):
        position = pairs.index(pair, 2)
        for at in steps(n_negative, tiling.n_lanes):
            values = correlation.load(pair, at + correlation.shape[1] - n_negative)
            out.store(pack(values), position, at)
        for at in steps(out.shape[1] - n_negative, tiling.n_lanes):
            out.store(pack(correlation.load(pair, at)), position, at + n_negative)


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
