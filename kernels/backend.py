"""What a back end offers: one chunk's samples to its pair statistics."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from intershot.kernels.pairs.statistic import Extent, Statistic
from intershot.kernels.signal.levels import Levels, VoltageScale
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.spectra import Spectra

Prepare: TypeAlias = Callable[[slice, Float64], None]
"""Changes these channels' signal in place."""
PairGroups: TypeAlias = Sequence[tuple[Indices, Indices]]
"""Lists of (ref, cmp), whose results are made one at a time, to bound memory."""


class BackendError(Exception):
    """The hardware or its software cannot be used. The message names the remedy."""


class Kernels(Protocol):
    """Planned once a shot, and then safe to call from several threads, a chunk on each."""

    def transform(
        self,
        samples: NDArray[Any],
        voltage: VoltageScale | None = None,
        prepare: Prepare | None = None,
    ) -> tuple[Levels, Spectra]:
        """The STFT of (channel, sample): with `voltage` of their dT/T, and after `prepare`."""

    def pair_statistics(self, spectra: Spectra, group: int) -> dict[str, NDArray[Any]]:
        """Each statistic as (pair, frequency or lag), packed as the store holds it."""


def make_kernels(
    backend: str,
    segmenting: Segmenting,
    extent: Extent,
    statistics: Sequence[Statistic],
    pair_groups: PairGroups,
) -> Kernels:
    if backend == "cpu":
        from intershot.kernels.cpu.backend import CpuKernels

        return CpuKernels(segmenting, extent, statistics, pair_groups)
    count_gpus()
    from intershot.kernels.cuda.backend import CudaKernels

    return CudaKernels(segmenting, extent, statistics, pair_groups)


def count_gpus() -> int:
    """At least one, or else a BackendError."""
    from intershot.kernels.cuda.device import count_devices

    return count_devices()
