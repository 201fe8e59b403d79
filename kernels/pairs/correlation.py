"""The kernel of the cross-correlation: weight the coherency, transform it back and pack the lags.

For the usual lengths, one kernel does all three, with a pair in each lane of a vector. For any
other, SciPy does the inverse FFT between two small kernels.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
from intershot.kernels.pairs.workspace import Workspace
from intershot.kernels.signal.lane_fft import LaneFft, plan_fft
from intershot.kernels.spec.arrays import Complex64, Float32, Int16, Int32, aligned_empty
from intershot.kernels.spec.pair_plan import PairBlock, Tiling

_PACKED, _WORD = np.dtype(np.int16), np.dtype(np.int32)


def correlate(work: Workspace, block: PairBlock, out: Int16) -> None:
    """Fill the block's rows of `out` with the packed correlation coefficient at the stored lags."""
    # The coherency times two channels' weights is S over the root of their variances.
    coherency, weights, extent = work.coherency(block), work.spectra.weights, work.extent
    if tables := _tables(extent.nfft, extent.lags, work.tiling.n_lanes):
        lanes = work.once(_lanes_buffer)
        _correlate_in_lanes(work.tiling, coherency, weights, block.pairs, *tables, lanes, out)
        return

    from scipy.fft import irfft  # which is slow to import, and seldom needed

    spectrum = work.once(_spectrum_buffer)[: len(block.pairs)]
    _weigh(coherency, weights, block.pairs, spectrum)
    correlation = irfft(spectrum, extent.nfft, norm="forward")
    _pack_lags(work.tiling, correlation, block.pairs, -extent.lags.start, out)


@functools.lru_cache(maxsize=16)
def _tables(nfft: int, lags: range, n_lanes: int) -> tuple[NDArray[Any], ...] | None:
    """Give the inverse FFT's plan and each lag's row, or None for an unfit length."""
    if (plan := plan_fft(nfft, np.float32)) is None:
        return None
    # The last steps look up a whole vector of bins or lags, of which they need only some.
    places = np.append(plan.places, np.full(n_lanes, len(plan.places)))
    lag_rows = np.arange(lags.start, lags.stop + 2 * n_lanes) % nfft
    return plan.passes, plan.roots, places, lag_rows


def _lanes_buffer(work: Workspace) -> Float32:
    return aligned_empty((work.extent.nfft + 4, work.tiling.n_lanes))


@vector_kernel
def _correlate_in_lanes(
    tiling: Tiling,
    coherency: Array,
    weights: Array,
    pairs: Array,
    passes: Array,
    roots: Array,
    places: Array,
    lag_rows: Array,
    lanes: Array,
    out: Array,
) -> None:
    """Correlate `n_lanes` pairs at a time, one in each lane. Spare lanes repeat the last pair."""
    n_pairs, n_lanes = pairs.shape[0], tiling.n_lanes
    fft = LaneFft(lanes, passes, roots, places)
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
                    lanes.store(values, places.index(at + offset) * 2 + part, 0)
        fft.inverse()
        # Pack the lags, and transpose them back in twos, which makes cells of 32 bits.
        for at in steps(out.shape[1], 2 * n_lanes):
            lags = (lanes.load(lag_rows.index(at + k), 0).packed() for k in range(2 * n_lanes))
            in_twos = [interleaved(lag, next(lags)).viewed_as(_WORD) for lag in lags]
            for position, values in zip(positions, transposed(in_twos), strict=True):
                out.store(values.viewed_as(_PACKED), position, at)


def _spectrum_buffer(work: Workspace) -> Complex64:
    return np.empty((work.max_block_pairs, work.extent.nfft // 2 + 1), np.complex64)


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
