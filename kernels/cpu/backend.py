"""The CPU back end, which turns one chunk's samples into its pair statistics on one core.

`transform` measures the samples (signal/levels.py) and computes their STFT (cpu/stft.py).
`pair_statistics` then takes the pairs through every statistic (pairs/workspace.py).
"""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from intershot.kernels.cpu.stft import Stft
from intershot.kernels.jit.tiling import native_tiling
from intershot.kernels.pairs.workspace import compute_statistics
from intershot.kernels.signal.levels import Levels, Preprocess, VoltageScale, to_float64
from intershot.kernels.signal.sample_types import is_readable, readable
from intershot.kernels.spec.arrays import batches
from intershot.kernels.spec.pair_plan import PairGroups, Tiling, plan_pairs
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.spectra import Spectra
from intershot.kernels.spec.statistic import Extent, Statistic

# Samples that must be copied go in batches of about this many, so that a large chunk is never held
# in float64.
_BATCH_SAMPLES = 2**20


class CpuKernels:
    """Implements `backend.Kernels`. The tiling is by default the one that suits this CPU.

    Without `keeps_stft`, the spectra hold only each channel's power.
    """

    def __init__(
        self,
        segmenting: Segmenting,
        extent: Extent,
        statistics: Sequence[Statistic],
        pair_groups: PairGroups,
        tiling: Tiling | None = None,
        *,
        keeps_stft: bool = True,
    ) -> None:
        self._segmenting = segmenting
        self._extent = extent
        self._statistics = statistics
        self._tiling = tiling or native_tiling()
        self._keeps_stft = keeps_stft
        self._blocks_by_group = [
            plan_pairs(ref, cmp, segmenting.n_frequencies, self._tiling) for ref, cmp in pair_groups
        ]

    def transform(
        self,
        samples: NDArray[Any],
        voltage: VoltageScale | None = None,
        preprocess: Preprocess | None = None,
    ) -> tuple[Levels, Spectra]:
        """Measure, calibrate, preprocess and transform (channel, sample), in that order."""
        n_channels, n_samples = samples.shape
        stft = Stft(n_channels, n_samples, self._segmenting, self._tiling, is_kept=self._keeps_stft)
        levels = []
        for rows in self._batches(samples, is_copied=preprocess is not None):
            batch_voltage = None if voltage is None else voltage.select(rows)
            if preprocess is None:
                levels.append(stft.add_channels(readable(samples[rows]), batch_voltage))
            else:
                signal, batch_levels = to_float64(samples[rows], batch_voltage)
                levels.append(batch_levels)
                preprocess(rows, signal)
                stft.add_channels(signal)
        return Levels.join(levels), stft.spectra()

    def pair_statistics(self, spectra: Spectra, group: int) -> dict[str, NDArray[Any]]:
        """Compute each statistic for one group of pairs, as (pair, ...) in the store's type."""
        blocks = self._blocks_by_group[group]
        return compute_statistics(self._statistics, spectra, blocks, self._extent, self._tiling)

    def _batches(self, samples: NDArray[Any], *, is_copied: bool) -> list[slice]:
        """Slice the channels into batches that fill the lanes of the FFT."""
        n_channels, n_samples = samples.shape
        if not is_copied and is_readable(samples):
            return [slice(0, n_channels)]
        n_lanes = self._tiling.n_lanes // 2
        return list(
            batches(n_channels, 1, n_lanes * max(1, _BATCH_SAMPLES // n_samples // n_lanes))
        )
