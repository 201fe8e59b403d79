"""The CPU back end: one chunk's signal to its pair statistics, on one core."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.backend import PairGroups, Prepare
from intershot.kernels.cpu.stft import stft
from intershot.kernels.jit.tiling import Tiling, native_tiling
from intershot.kernels.pairs.statistic import Extent, Statistic, Workspace
from intershot.kernels.signal.levels import Levels, VoltageScale, to_float64
from intershot.kernels.spec.arrays import Float64
from intershot.kernels.spec.pair_plan import plan_pairs
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.spectra import Spectra

# So that no whole chunk is held in float64.
_BATCH_SAMPLES = 160_000


class CpuKernels:
    def __init__(
        self,
        segmenting: Segmenting,
        extent: Extent,
        statistics: Sequence[Statistic],
        pair_groups: PairGroups,
        tiling: Tiling | None = None,
    ) -> None:
        self._segmenting = segmenting
        self._extent = extent
        self._statistics = statistics
        self._tiling = tiling or native_tiling()
        self._plans = [
            plan_pairs(ref, cmp, segmenting.n_frequencies, self._tiling) for ref, cmp in pair_groups
        ]

    def transform(
        self,
        samples: NDArray[Any],
        voltage: VoltageScale | None = None,
        prepare: Prepare | None = None,
    ) -> tuple[Levels, Spectra]:
        levels, step = [], max(1, _BATCH_SAMPLES // samples.shape[1])

        def batches() -> Iterator[Float64]:
            for rows in (slice(first, first + step) for first in range(0, len(samples), step)):
                signal, measured = to_float64(samples[rows], voltage and voltage.select(rows))
                levels.append(measured)
                if prepare is not None:
                    prepare(rows, signal)
                yield signal

        spectra = stft(batches(), samples.shape, self._segmenting, self._tiling)
        return Levels.join(levels), spectra

    def pair_statistics(self, spectra: Spectra, group: int) -> dict[str, NDArray[Any]]:
        blocks = self._plans[group]
        sizes = [len(block.pairs) for block in blocks]
        results = {
            it.name: np.empty((sum(sizes), *it.row_sizes(self._extent).values()), it.dtype)
            for it in self._statistics
        }
        work = Workspace(spectra, self._extent, self._tiling, max(sizes, default=0))
        for block in blocks:
            for statistic in self._statistics:
                statistic.compute(work, block, results[statistic.name])
        return results
