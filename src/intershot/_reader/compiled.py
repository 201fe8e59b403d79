"""Takes chunks of a store's raw signal through the kernels of a run. Importing it loads Numba.

A `Job` is small and needs no open shot, so its methods run as well on a Dask worker as in a thread.
"""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from intershot._reader.cache import CACHE
from intershot._reader.combined import CombinedShot
from intershot._reader.samples import read_chunks
from intershot._reader.shot import Shot
from intershot.kernels.backend import Kernels, make_kernels
from intershot.kernels.reference import Products
from intershot.kernels.signal.levels import VoltageScale
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.segmenting import Detrend, Segmenting
from intershot.kernels.spec.spectra import Spectra
from intershot.kernels.spec.statistic import PACKED_MAX, Extent, Statistic
from intershot.kernels.statistics import load_statistic
from intershot.pipelines.analysis.preprocessing import preprocess

Batch: TypeAlias = list[tuple[int, int]]
"""Some chunks, each as its index and its number of samples."""

# Beside its STFT, a `Spectra` holds as much as this many arrays of powers.
_POWER_ARRAYS = 3
_FLOAT32 = np.finfo(np.float32)
_REAL, _IMAGINARY = (
    Statistic(name=name, long_name=name, definition=f"{name}(S)", units="{power}", from_spectra=f)
    for name, f in {
        "real": lambda spectra, _: spectra.cross.real,
        "imag": lambda spectra, _: spectra.cross.imag,
    }.items()
)


class Job:
    """The computation of some pairs, which must be distinct, in any of a shot's chunks.

    `ref` and `cmp` are places in `rows`. Nothing is masked. `token` stands for the shot in the
    cache, and with None nothing is kept.
    """

    def __init__(
        self, shot: Shot, rows: Indices, ref: Indices, cmp: Indices, bins: range, token: Hashable
    ) -> None:
        self._open_store, self._rows = shot.store.opener(), rows
        self._steps, self._token = shot.steps, token
        self._voltage = self._combined = None
        if isinstance(shot, CombinedShot):
            # The kernels calibrate all channels or none, so the reader does it for them.
            self._combined = shot
        elif (calibration := shot.diagnostic.calibration) is not None:
            volts_per_count, dark_level = calibration.volts_per_count, calibration.dark_level
            self._voltage = VoltageScale(volts_per_count[rows], dark_level[rows])
        lags = range(int(shot.lags[0]), int(shot.lags[-1]) + 1)
        segmenting = shot.segmenting
        self._plan = _Plan(
            segmenting.window.tobytes(),
            (segmenting.hop, segmenting.detrend, segmenting.sample_rate),
            Extent(segmenting.nfft, bins, lags, shot.store.power_scale),
            np.array([ref, cmp], np.int64).tobytes(),
        )

    def spectra(self, batch: Batch) -> list[Products]:
        """Give each chunk's cross-spectra and powers."""
        kernels, bins = _kernels(self._plan, (_REAL, _IMAGINARY)), self._plan.extent.frequencies
        results = []
        for chunk, n_samples in batch:
            spectra = self._transform(kernels, chunk, n_samples)
            parts = kernels.pair_statistics(spectra, 0)
            cross = parts[_REAL.name] + 1j * parts[_IMAGINARY.name]
            results.append((cross, spectra.auto_power[:, bins.start : bins.stop]))
        return results

    def statistic(self, name: str, batch: Batch) -> list[tuple[NDArray[Any], float]]:
        """Give each chunk's statistic as a store would hold it, with the factor that unpacks it."""
        statistic, power_scale = load_statistic(name), self._plan.extent.power_scale
        kernels, results = _kernels(self._plan, (statistic,)), []
        for chunk, n_samples in batch:
            spectra = self._kept_transform(kernels, chunk, n_samples)
            if statistic.is_power and not _fits_float32(spectra.auto_power, power_scale):
                in_float64 = replace(statistic, kernel=None, is_power=False)
                values = _kernels(self._plan, (in_float64,)).pair_statistics(spectra, 0)
                results.append((values[name], 1.0))
            else:
                values = kernels.pair_statistics(spectra, 0)
                results.append((values[name], _unit(statistic, power_scale)))
        return results

    def _kept_transform(self, kernels: Kernels, chunk: int, n_samples: int) -> Spectra:
        """Give a chunk's STFT through the cache, since each statistic asks for it in turn."""
        key = (self._token, self._rows.tobytes(), chunk)
        spectra: Spectra | None = CACHE.get(key)
        if spectra is None:
            spectra = self._transform(kernels, chunk, n_samples)
            n_bytes = spectra.normalised.nbytes + _POWER_ARRAYS * spectra.auto_power.nbytes
            if self._token is not None and CACHE.has_room_for(n_bytes):
                CACHE.put(key, spectra, n_bytes)
        return spectra

    def _transform(self, kernels: Kernels, chunk: int, n_samples: int) -> Spectra:
        if self._combined is not None:
            with np.errstate(invalid="ignore", over="ignore"):  # such channels are masked
                (signal,) = read_chunks(self._combined, self._rows, np.array([chunk]))
            return kernels.transform(np.ascontiguousarray(signal))[1]
        samples = np.ascontiguousarray(self._read(chunk)[:, :n_samples])
        steps = (lambda _, signal: preprocess(signal, self._steps)) if self._steps else None
        return kernels.transform(samples, self._voltage, steps)[1]

    @functools.cached_property
    def _read(self) -> Callable[[int], NDArray[Any]]:
        return self._open_store().row_reader("signal", self._rows)


@dataclass(frozen=True)
class _Plan:
    """The arguments of `make_kernels` but the statistics, with arrays as bytes to be hashable."""

    window: bytes
    stft: tuple[int, Detrend, float]
    """The hop, the detrending and the sample rate."""
    extent: Extent
    pairs: bytes


# An export asks in turn for a few groups of pairs in each chunk.
@functools.lru_cache(maxsize=8)
def _kernels(plan: _Plan, statistics: tuple[Statistic, ...]) -> Kernels:
    """Plan the kernels. That takes about as long as running them on one chunk."""
    segmenting = Segmenting(np.frombuffer(plan.window).copy(), *plan.stft)
    ref, cmp = np.frombuffer(plan.pairs, np.int64).reshape(2, -1)
    return make_kernels("cpu", segmenting, plan.extent, statistics, [(ref, cmp)])


def _fits_float32(power: Float64, power_scale: float) -> bool:
    """Tell whether every bin's power is zero, NaN, or a normal float32 in that unit."""
    lowest, highest = float(_FLOAT32.tiny) * power_scale, float(_FLOAT32.max) * power_scale
    return not ((power > highest) | ((power > 0) & (power < lowest))).any()


def _unit(statistic: Statistic, power_scale: float) -> float:
    if statistic.full_scale:
        return statistic.full_scale / PACKED_MAX
    return power_scale if statistic.is_power else 1.0
