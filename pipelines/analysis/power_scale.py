"""The power scale: the unit in which a shot's cross-power is stored, so that it fits float32."""

import math

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Chunk, Gap, Samples, Source
from intershot.pipelines.core.status import ChunkStatus

# A mean spectral density between these powers of ten needs no scale. They leave float32 room for a
# stop band 28 decades below, and for a signal that grows during the shot.
_PLAIN_DECADES = (-12, 20)
# Below this, float32 is denormal and has under 4 digits.
_SMALLEST_POWER = 1e-41
_N_PROBES = 4


def probe_power_scale(source: Source) -> float:
    """Choose the power scale from a few of a source's chunks."""
    # dT/T has no units, and its source has already been read for the dark level.
    return 1.0 if source.diagnostic.is_calibrated else choose_power_scale(_probe(source))


def spectral_decades(samples: Samples, sample_rate: float) -> list[float]:
    """Estimate log10 of the mean spectral density, for each channel that has one."""
    with np.errstate(all="ignore"):  # flat and non-finite channels drop out below
        spread = samples.max(axis=1).astype(np.float64) - samples.min(axis=1)
        decades = 2 * np.log10(spread) - math.log10(sample_rate)
    return list(decades[np.isfinite(decades)])


def choose_power_scale(decades: list[float]) -> float:
    """Choose 1 if the signal's units allow it, or else the power of ten that centres them."""
    if not decades or _PLAIN_DECADES[0] <= min(decades) <= max(decades) <= _PLAIN_DECADES[1]:
        return 1.0
    exponent = round((min(decades) + max(decades) - sum(_PLAIN_DECADES)) / 2)
    return float(f"1e{max(-300, min(exponent, 300))}")


def is_out_of_range(auto_power: Float64, power_scale: float) -> NDArray[np.bool_]:
    """Tell for each channel whether float32 cannot hold its strongest bin in that unit."""
    peak = auto_power.max(axis=1)
    largest = float(np.finfo(np.float32).max)
    return np.asarray((peak > largest * power_scale) | (peak < _SMALLEST_POWER * power_scale))


def _probe(source: Source) -> list[float]:
    """Give the `spectral_decades` of a few chunks across the shot, or of the first with any."""
    n_chunks = len(source.spans)
    probes = sorted({round(index) for index in np.linspace(0, n_chunks - 1, _N_PROBES)})
    decades: list[float] = []
    failure: Gap | None = None
    is_readable = False
    for count, item in enumerate(source.chunks([*probes, *range(n_chunks)]), start=1):
        if isinstance(item, Chunk):
            is_readable = True
            decades += spectral_decades(item.samples, source.diagnostic.sample_rate)
        elif item.status is ChunkStatus.FAILED:
            failure = failure or item
        if decades and count >= len(probes):
            break
    if failure and not is_readable:
        raise InputError(f"The input is unreadable. Chunk {failure.index} {failure.reason}")
    return decades
