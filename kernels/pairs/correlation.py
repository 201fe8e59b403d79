"""The kernel of the cross-correlation: weight the coherency, transform it back and pack the lags.

For the usual lengths, one kernel does all three, with a pair in each lane of a vector. For any
other, ducc0 does the inverse FFT between two small kernels.
"""

import functools

import ducc0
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
from intershot.kernels.pairs.inverse_fft import plan_inverse, transform_in_place
from intershot.kernels.pairs.workspace import Workspace
from intershot.kernels.spec.arrays import Complex64, Float32, Indices, Int16, Int32, aligned_empty
from intershot.kernels.spec.pair_plan import PairBlock, Tiling


def correlate(work: Workspace, block: PairBlock, out: Int16) -> None:
    """Fill the block's rows of `out` with the packed correlation coefficient at the stored lags."""
    # The coherency times two channels' weights is S over the root of their variances.
    coherency, weights, extent = work.coherency(block), work.spectra.weights, work.extent
    if tables := _tables(extent.nfft, extent.lags, work.tiling.n_lanes):
        lanes = work.once(_lanes_buffer)
        _correlate_in_lanes(work.tiling, coherency, weights, block.pairs, *tables, lanes, out)
        return

    spectrum, correlation = work.once(_ducc_buffers)
    spectrum, correlation = spectrum[: len(block.pairs)], correlation[: len(block.pairs)]
    _weigh(coherency, weights, block.pairs, spectrum)
    ducc0.fft.c2r(spectrum, axes=(1,), lastsize=extent.nfft, forward=False, out=correlation)
    _pack_lags(work.tiling, correlation, block.pairs, -extent.lags.start, out)


@functools.lru_cache(maxsize=16)
def _tables(nfft: int, lags: range, n_lanes: int) -> tuple[Indices, Float32, Indices] | None:
    """Give the inverse FFT's passes, roots and each lag's place, or None for an unfit length."""
    if (plan := plan_inverse(nfft)) is None:
        return None
    # The last step looks up a whole vector of lags, of which it stores only some.
    padded = np.arange(lags.start, lags.stop + 2 * n_lanes)
    return plan.passes, plan.roots, plan.places[padded % nfft]


def _lanes_buffer(work: Workspace) -> Float32:
    n_lanes = work.tiling.n_lanes
    return aligned_empty((2 * n_lanes * len(work.spectra.normalised), n_lanes))


@vector_kernel
def _correlate_in_lanes(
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
    """Correlate `n_lanes` pairs at a time, one in each lane. Spare lanes repeat the last pair."""
    n_pairs, n_lanes = pairs.shape[0], tiling.n_lanes
    lanes.assume_ending(n_lanes)
    roots.assume_ending(2)
    for first in loop(0, n_pairs, n_lanes):
        rows = [(first + lane).at_most(n_pairs - 1) for lane in range(n_lanes)]
        refs, cmps, positions = ([pairs.index(row, k) for row in rows] for k in range(3))
        # Weight the spectra, and transpose them from a pair in each row to a pair in each lane.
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
        # Pack the lags, and transpose them back in twos, which makes cells of 32 bits.
        for at in steps(out.shape[1], 2 * n_lanes):
            lags = (lanes.load(places.index(at + k), 0).packed() for k in range(2 * n_lanes))
            in_twos = [interleaved(lag, next(lags)) for lag in lags]
            for position, values in zip(positions, transposed(in_twos), strict=True):
                out.store(values, position, at)


def _ducc_buffers(work: Workspace) -> tuple[Complex64, Float32]:
    n_pairs, nfft = work.max_block_pairs, work.extent.nfft
    return np.empty((n_pairs, nfft // 2 + 1), np.complex64), np.empty((n_pairs, nfft), np.float32)


@kernel
def _weigh(coherency: Float32, weights: Float32, pairs: Int32, out: Complex64) -> None:
    """Multiply each pair's coherency by its two channels' weights."""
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
    """Pack the stored lags in order. The transform leaves the negative ones at its end."""
    for pair in loop(0, pairs.shape[0]):
        position = pairs.index(pair, 2)
        for at in steps(n_negative, tiling.n_lanes):
            values = correlation.load(pair, at + correlation.shape[1] - n_negative)
            out.store(values.packed(), position, at)
        for at in steps(out.shape[1] - n_negative, tiling.n_lanes):
            out.store(correlation.load(pair, at).packed(), position, at + n_negative)
