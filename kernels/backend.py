"""The interface of a back end, which turns one chunk's samples into its pair statistics."""

import logging
from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from intershot.kernels.signal.levels import Levels, Preprocess, VoltageScale
from intershot.kernels.spec.pair_plan import PairGroups
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.spectra import Spectra
from intershot.kernels.spec.statistic import Extent, Statistic

_LOG = logging.getLogger(__name__)


class Kernels(Protocol):
    """A back end that is planned for one shot. Several threads may call it, a chunk on each."""

    def transform(
        self,
        samples: NDArray[Any],
        voltage: VoltageScale | None = None,
        preprocess: Preprocess | None = None,
    ) -> tuple[Levels, Spectra]:
        """Measure the levels of (channel, sample), and compute its STFT.

        With `voltage`, the samples are first calibrated to dT/T. `preprocess` runs after that.
        """

    def pair_statistics(self, spectra: Spectra, group: int) -> dict[str, NDArray[Any]]:
        """Compute each statistic for one group of pairs, as (pair, ...) in the store's type."""


def make_kernels(
    backend: str,
    segmenting: Segmenting,
    extent: Extent,
    statistics: Sequence[Statistic],
    pair_groups: PairGroups,
    *,
    keeps_stft: bool = True,
) -> Kernels:
    """Plan the back end "cpu" or "cuda". Only the chosen one is imported.

    Without `keeps_stft`, the spectra need hold only each channel's power, and serve no pairs.
    """
    names = [statistic.name for statistic in statistics]
    _LOG.debug("Planning the %s kernels: %s, in %d groups", backend, names, len(pair_groups))
    if backend == "cpu":
        from intershot.kernels.cpu.backend import CpuKernels

        return CpuKernels(segmenting, extent, statistics, pair_groups, keeps_stft=keeps_stft)
    count_gpus()  # explains what is missing, before the import fails on it
    from intershot.kernels.cuda.backend import CudaKernels

    return CudaKernels(segmenting, extent, statistics, pair_groups)


def count_gpus() -> int:
    """Count the usable GPUs, and raise a BackendError if there is none."""
    from intershot.kernels.cuda.device import count_devices

    return count_devices()
