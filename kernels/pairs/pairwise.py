"""The loop that every statistic of one frequency at a time shares."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from intershot.kernels.jit.simd import Array, Index, Vector, loop, steps, vector_kernel
from intershot.kernels.jit.tiling import Tiling
from intershot.kernels.pairs.statistic import Workspace
from intershot.kernels.spec.arrays import Float32
from intershot.kernels.spec.pair_plan import PairBlock

Formula = Callable[[Vector, Vector, Vector, Vector], Vector]
Fill = Callable[[Workspace, PairBlock, Float32, Float32, NDArray[Any]], None]


def at_each_frequency(formula: Formula) -> Fill:
    """`formula(re, im, x, y)` gets a pair's sum of products, and its two channels' factors.

    It is then called as `(work, block, sums, factors, out)`, with factors as (channel, frequency).
    """

    def emit(
        tiling: Tiling, sums: Array, factors: Array, pairs: Array, first: Index, out: Array
    ) -> None:
        for pair in loop(0, pairs.shape[0]):
            ref, cmp, position = (pairs.index(pair, column) for column in range(3))
            # Several vectors at once, since each step of a formula waits for the one before.
            for at in steps(out.shape[1], 4 * tiling.n_lanes, tiling.n_lanes):
                re, im = (sums.load(pair, part, at + first) for part in (0, 1))
                x, y = (factors.load(channel, at + first) for channel in (ref, cmp))
                out.store(formula(re, im, x, y), position, at)

    emit.__module__, emit.__qualname__ = formula.__module__, formula.__qualname__
    run = vector_kernel(emit)

    def fill(
        work: Workspace, block: PairBlock, sums: Float32, factors: Float32, out: NDArray[Any]
    ) -> None:
        run(work.tiling, sums, factors, block.pairs, work.extent.frequencies.start, out)

    return fill
