"""The kernel of the cross-correlation: weight the coherency, transform it back and pack the lags.

For the usual lengths, one kernel does all three, with a pair in each lane of a vector. For any
other, SciPy does the inverse FFT between two small kernels.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit import kernel
from intershot.kernels.jit.simd import (
    Array,
    Index,
    Vector,
    interleaved,
    joined,
    loop,
    steps,
    transposed,
    vector_kernel,
    when,
)
from intershot.kernels.pairs.workspace import Workspace
from intershot.kernels.signal.lane_fft import Complex, LaneFft, plan_fft
from intershot.kernels.spec.arrays import Complex64, Float32, Int16, Int32, aligned_empty
from intershot.kernels.spec.pair_plan import PairBlock, Tiling

_PACKED, _WORD = np.dtype(np.int16), np.dtype(np.int32)


def correlate(work: Workspace, block: PairBlock, out: Int16) -> None:
    """Fill the block's rows of `out` with the packed correlation coefficient at the stored lags."""
    # The coherency times two channels' weights is S over the root of their variances.
    coherency, weights, extent = work.coherency(block), work.once(_weights), work.extent
    if tables := work.once(_tables_and_buffers):
        _correlate_in_lanes(work.tiling, coherency, weights, block.pairs, *tables, out)
        return

    from scipy.fft import irfft  # which is slow to import, and seldom needed

    spectrum = work.once(_spectrum_buffer)[: len(block.pairs)]
    _weigh(coherency, weights, block.pairs, spectrum)
    correlation = irfft(spectrum, extent.nfft, norm="forward")
    _pack_lags(work.tiling, correlation, block.pairs, -extent.lags.start, out)


def _weights(work: Workspace) -> Float32:
    """Give the spectra's weights in rows of whole vectors."""
    n_channels, n_frequencies = work.spectra.weights.shape
    weights = aligned_empty((n_channels, n_frequencies + -n_frequencies % work.tiling.n_lanes))
    weights[:, :n_frequencies], weights[:, n_frequencies:] = work.spectra.weights, 0
    return weights


def _tables_and_buffers(work: Workspace) -> tuple[NDArray[Any], ...] | None:
    """Give the arguments of `_correlate_in_lanes` from `passes` on, or None for an unfit length."""
    nfft, lags, n_lanes = work.extent.nfft, work.extent.lags, work.tiling.n_lanes
    if (plan := plan_fft(nfft, np.float32)) is None:
        return None
    # The last steps take a whole vector of bins or lags, of which they need only some.
    places = np.append(plan.places, np.full(n_lanes, len(plan.places)))
    lag_rows = np.arange(lags.start, lags.stop + 2 * n_lanes) % nfft
    lanes, spare = aligned_empty((nfft + 4, n_lanes)), np.empty((n_lanes, 2 * n_lanes), np.int16)
    return plan.passes, plan.roots, places, lag_rows, lanes, spare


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
    spare: Array,
    out: Array,
) -> None:
    """Correlate `n_lanes` pairs at a time, one in each lane. Spare lanes repeat the last pair."""
    n_pairs, n_lanes = pairs.shape[0], tiling.n_lanes
    fft = LaneFft(lanes, passes, roots, places)
    for first in loop(0, n_pairs, n_lanes):
        rows = [(first + lane).at_most(n_pairs - 1) for lane in range(n_lanes)]
        sources = [(row, pairs.index(row, 0), pairs.index(row, 1)) for row in rows]
        positions = [pairs.index(row, 2) for row in rows]

        # Transpose the spectra from a pair in each row to a pair in each lane.
        for at in loop(0, fft.half, n_lanes):
            for position in positions:
                out.prefetch(position, at * 2)
            for part, vectors in enumerate(_weighted(coherency, weights, sources, at, n_lanes)):
                for offset, values in enumerate(transposed(vectors)):
                    lanes.store(values, places.index(at + offset) * 2 + part, 0)
        nyquist = joined(_weighted(coherency, weights, sources, fft.half, 1)[0])
        fft.store(fft.half, Complex(nyquist, nyquist.like(0)))
        fft.inverse()
        _store_lags(lanes, lag_rows, positions, spare, out)


def _weighted(
    coherency: Array,
    weights: Array,
    sources: list[tuple[Index, Index, Index]],
    at: Index,
    n_lanes: int,
) -> list[list[Vector]]:
    """Load the bins from `at` on of each (row, ref, cmp), times their weights, as (re/im, pair)."""
    parts: list[list[Vector]] = [[], []]
    for row, ref, cmp in sources:
        x, y = (weights.load(channel, at, n_lanes=n_lanes) for channel in (ref, cmp))
        for part, vectors in enumerate(parts):
            vectors.append(coherency.load(row, part, at, n_lanes=n_lanes) * (x * y))
    return parts


def _store_lags(
    lanes: Array, lag_rows: Array, positions: list[Index], spare: Array, out: Array
) -> None:
    """Pack the lags, and transpose them back in twos, which makes cells of 32 bits."""
    n_lags, width = out.shape[1], 2 * len(positions)
    for at in loop(0, n_lags, width):
        lags = (lanes.load(lag_rows.index(at + k), 0).packed() for k in range(width))
        in_twos = [interleaved(lag, next(lags)).viewed_as(_WORD) for lag in lags]
        rows = [values.viewed_as(_PACKED) for values in transposed(in_twos)]
        n_left = n_lags - at
        with when(n_left > width - 1):
            for position, values in zip(positions, rows, strict=True):
                out.store(values, position, at)
        with when(n_left < width):  # AVX2 has no masked store for int16
            for lane, values in enumerate(rows):
                spare.store(values, lane, 0)
            for k in loop(0, n_left):
                for lane, position in enumerate(positions):
                    out.store(spare.load(lane, k, n_lanes=1), position, at + k)


def _spectrum_buffer(work: Workspace) -> Complex64:
    return np.empty((work.max_block_pairs, work.extent.nfft // 2 + 1), np.complex64)


@kernel
def _weigh(coherency: Float32, weights: Float32, pairs: Int32, out: Complex64) -> None:
    """Multiply each pair's coherency by its two channels' weights."""
    for pair in range(len(pairs)):
        real, imag = coherency[pair, 0], coherency[pair, 1]
        x, y, row = weights[pairs[pair, 0]], weights[pairs[pair, 1]], out[pair].view(np.float32)
        for frequency in range(out.shape[1]):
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
