"""The loop over blocks of pairs, and the workspace that each statistic's kernel is given."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.jit.simd import Array, Index, Vector, loop, steps, vector_kernel
from intershot.kernels.pairs.cross_spectrum import keep_phases, sum_products
from intershot.kernels.reference import CrossSpectra, apply_to_segments, apply_to_spectra
from intershot.kernels.spec.arrays import Complex128, Float32, aligned_empty
from intershot.kernels.spec.pair_plan import PairBlock, Tiling
from intershot.kernels.spec.spectra import Spectra
from intershot.kernels.spec.statistic import Extent, Statistic

T = TypeVar("T")
VectorFormula: TypeAlias = Callable[[Vector, Vector, Vector, Vector], Vector]

# The results do not fit any cache, so their memory is fetched this many pairs before it is written.
_PAIRS_AHEAD = 3


def compute_statistics(
    statistics: Sequence[Statistic],
    spectra: Spectra,
    blocks: Sequence[PairBlock],
    extent: Extent,
    tiling: Tiling,
) -> dict[str, NDArray[Any]]:
    """Compute each statistic for all the blocks' pairs, as (pair, ...) in the store's type."""
    sizes = [len(block.pairs) for block in blocks]
    results = {}
    for statistic in statistics:
        shape = (sum(sizes), *statistic.row_sizes(extent).values())
        results[statistic.name] = aligned_empty(shape, statistic.dtype)

    work = Workspace(spectra, extent, tiling, max(sizes, default=0))
    # A block goes through all statistics while its cross-spectra are in cache.
    for block in blocks:
        for statistic in statistics:
            if statistic.kernel is not None:
                statistic.kernel(work, block, results[statistic.name])
            else:
                _run_formula(statistic, work, block, results[statistic.name])
        work.finish_block(block)
    return results


@dataclass
class Workspace:
    """One chunk's STFT, and the intermediate results that its statistics share.

    A block's sums are (row of the block, re/im, frequency), and are valid until the next block.
    """

    spectra: Spectra
    extent: Extent
    tiling: Tiling
    max_block_pairs: int
    _shared: dict[Callable[..., Any], Any] = field(default_factory=dict)
    _coherency_of: PairBlock | None = None
    _waiting: dict[int, tuple[list[Any], list[Any]]] = field(default_factory=dict)
    """The formulas that wait for the block's end, and their arrays, by the id of their sums."""

    def once(self, make: Callable[["Workspace"], T]) -> T:
        """Give `make(self)`, such as a table or a buffer, which is evaluated once a chunk."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return cast(T, self._shared[make])

    def coherency(self, block: PairBlock) -> Float32:
        """Give the block's sums S / sqrt(Sxx Syy), which are computed once for all statistics."""
        out = self.once(_block_buffer)
        if self._coherency_of is not block:
            self._sum_products(self.spectra.normalised, block, out)
            self._coherency_of = block
        return out

    def mean_phasors(self, block: PairBlock) -> Float32:
        """Give the block's sums E[X conj(Y) / abs(X Y)], in which all segments weigh the same."""
        phasors, out = self.once(_phasors_and_buffer)
        self._sum_products(phasors, block, out)
        return out

    def at_each_frequency(
        self,
        formula: VectorFormula,
        block: PairBlock,
        sums: Float32,
        factors: Float32,
        out: NDArray[Any],
    ) -> None:
        """Have the block's rows of `out` filled with `formula(re, im, x, y)`, at each stored bin.

        `re` and `im` are a pair's `sums`. `x` and `y` are its two channels' `factors`, which are
        (channel, frequency). The formula is compiled, and must be a module's top-level function.

        It runs at the end of the block, in one loop with all other formulas of the same sums. They
        then share what they have in common, and one computes while another waits for memory.
        """
        formulas, arrays = self._waiting.setdefault(id(sums), ([], [sums]))
        formulas.append(formula)
        arrays += factors, out

    def finish_block(self, block: PairBlock) -> None:
        """Run the formulas that were given to `at_each_frequency`."""
        first_bin = self.extent.frequencies.start
        while self._waiting:
            _, (formulas, arrays) = self._waiting.popitem()
            _frequency_loop(*formulas)(self.tiling, block.pairs, first_bin, *arrays)

    def _sum_products(self, spectra: Float32, block: PairBlock, out: Float32) -> None:
        n_complex = (self.extent.nfft + 1) // 2
        sum_products(self.tiling, spectra, n_complex, block.tiles, block.tile_rows, out)


def _block_buffer(work: Workspace) -> Float32:
    """Allocate a block's sums, with a spare row for the pairs of a tile that are not wanted."""
    n_padded = len(work.spectra.normalised) * work.tiling.n_lanes
    return aligned_empty((work.max_block_pairs + 1, 2, n_padded))


def _phasors_and_buffer(work: Workspace) -> tuple[Float32, Float32]:
    phasors = aligned_empty(work.spectra.normalised.shape)
    keep_phases(work.spectra.normalised, phasors)
    return phasors, _block_buffer(work)


@functools.cache
def _frequency_loop(*formulas: VectorFormula) -> Callable[..., None]:
    """Make the kernel that applies vector formulas to every pair and frequency of a block."""

    def emit(tiling: Tiling, pairs: Array, first_bin: Index, sums: Array, *arrays: Array) -> None:
        all_factors, outs, n_pairs = arrays[::2], arrays[1::2], pairs.shape[0]
        for pair in loop(0, n_pairs):
            ref, cmp, position = (pairs.index(pair, column) for column in range(3))
            ahead = pairs.index((pair + _PAIRS_AHEAD).at_most(n_pairs - 1), 2)
            # Two vectors go at once, since each step of a formula waits for the one before.
            for at in steps(outs[0].shape[1], 2 * tiling.n_lanes, tiling.n_lanes):
                re, im = (sums.load(pair, part, at + first_bin) for part in (0, 1))
                results = [
                    formula(re, im, *(factors.load(row, at + first_bin) for row in (ref, cmp)))
                    for formula, factors in zip(formulas, all_factors, strict=True)
                ]
                for out, values in zip(outs, results, strict=True):
                    out.store(values, position, at)
                    out.prefetch_vector(ahead, at)

    # Machine code is cached under the function's name, so each choice of formulas needs its own.
    emit.__qualname__ = "+".join(f"{each.__module__}.{each.__qualname__}" for each in formulas)
    return vector_kernel(emit)


def _run_formula(
    statistic: Statistic, work: Workspace, block: PairBlock, out: NDArray[Any]
) -> None:
    """Fill the block's rows of `out` with the NumPy formula of a statistic that has no kernel."""
    spectra, extent = work.spectra, work.extent
    axes = statistic.axes(spectra.segmenting, extent.frequencies, extent.lags)
    ref, cmp, positions = block.pairs.T
    if statistic.from_spectra is not None:
        values = apply_to_spectra(statistic, _cross_spectra(work, block, axes.bins), axes)[0]
    else:
        stft = work.once(_stored_stft if axes.bins == extent.frequencies else _whole_stft)
        values = apply_to_segments(statistic, stft, spectra.has_spectrum, ref, cmp, axes)
    out[positions] = statistic.encode(values, extent.power_scale)


def _cross_spectra(work: Workspace, block: PairBlock, bins: range) -> CrossSpectra:
    """Scale the block's coherency back to the densities that a formula expects."""
    spectra, kept = work.spectra, slice(bins.start, bins.stop)
    ref, cmp, _ = block.pairs.T
    ref_power, cmp_power = spectra.auto_power[ref, kept], spectra.auto_power[cmp, kept]
    re, im = work.coherency(block)[: len(ref), :, kept].swapaxes(0, 1)
    with np.errstate(invalid="ignore"):  # a power may have overflowed
        cross = (re + 1j * im) * (np.sqrt(ref_power) * np.sqrt(cmp_power))
    is_usable = spectra.has_spectrum[ref] & spectra.has_spectrum[cmp]
    counts = np.where(is_usable, float(spectra.n_segments), 0.0)
    return CrossSpectra(
        cross=cross[None],
        ref_power=ref_power[None],
        cmp_power=cmp_power[None],
        n_segments=counts[None],
        n_independent=spectra.segmenting.n_independent(counts)[None],
        times=np.full((1, 2), np.nan),
    )


def _stored_stft(work: Workspace) -> Complex128:
    return work.spectra.stft(work.extent.frequencies)


def _whole_stft(work: Workspace) -> Complex128:
    return work.spectra.stft(range(work.spectra.segmenting.n_frequencies))
