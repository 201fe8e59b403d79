"""One chunk on a GPU: its raw samples go up, and its packed results come down."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.backend import Kernels, PairGroups, Prepare
from intershot.kernels.cuda import cross_spectrum, statistics, stft
from intershot.kernels.cuda.device import Gpu, Simulator, this_threads_device
from intershot.kernels.jit.tiling import AVX2
from intershot.kernels.pairs.statistic import Extent, Statistic
from intershot.kernels.signal.levels import Levels, VoltageScale, to_float64
from intershot.kernels.spec.arrays import Float32, Float64
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.spectra import Spectra

_ON_DEVICE = ("cross_power", "coherence", "cross_phase", "cross_correlation")


class DeviceSpectra(Spectra):
    """Its STFT comes to the host only if something there asks for it."""

    def __init__(self, on_device: Any, energy: Float64, scales: Float64, of: Segmenting) -> None:
        super().__init__(on_device, energy, scales, of)
        self.on_device = on_device

    @cached_property
    def normalised(self) -> Float32:
        device = this_threads_device()
        with device.working():
            return device.download(self.on_device)


@dataclass(frozen=True)
class _Group:
    """On the device."""

    pairs: Any
    origins: Any
    positions: Any


class CudaKernels:
    """Statistics other than the four usual ones are computed on the host, from the same STFT."""

    def __init__(
        self,
        segmenting: Segmenting,
        extent: Extent,
        statistics: Sequence[Statistic],
        pair_groups: PairGroups,
    ) -> None:
        self._segmenting, self._extent = segmenting, extent
        self._statistics = {it.name: it for it in statistics if it.name in _ON_DEVICE}
        self._on_host: Kernels | None = None
        if others := [it for it in statistics if it.name not in _ON_DEVICE]:
            from intershot.kernels.cpu.backend import CpuKernels

            self._on_host = CpuKernels(segmenting, extent, others, pair_groups, AVX2)
        device = this_threads_device()
        with device.working():
            self._window = device.upload(segmenting.window)
            self._groups = [
                _Group(
                    *map(device.upload, (np.array(it, np.int32), *cross_spectrum.plan_tiles(*it)))
                )
                for it in pair_groups
            ]

    def transform(
        self,
        samples: NDArray[Any],
        voltage: VoltageScale | None = None,
        prepare: Prepare | None = None,
    ) -> tuple[Levels, Spectra]:
        on_host = None
        if prepare is not None:  # SciPy's filters run on the host
            (samples, on_host), voltage = to_float64(samples, voltage), None
            prepare(slice(None), samples)
        elif samples.dtype == np.float16:
            samples = samples.astype(np.float32)
        device = this_threads_device()
        with device.working():
            levels, signal, scales = self._calibrate(device, samples, voltage)
            normalised, energy = self._transform(device, signal, scales)
            levels, energy, scales = map(device.download, (levels, energy, scales))
        low, high, mean, deviation, n_at_extreme = levels
        measured = on_host or Levels(low, high, mean, deviation, n_at_extreme.astype(np.int64))
        return measured, DeviceSpectra(normalised, energy, scales, self._segmenting)

    def pair_statistics(self, spectra: Spectra, group: int) -> dict[str, NDArray[Any]]:
        assert isinstance(spectra, DeviceSpectra)
        results = self._on_host.pair_statistics(spectra, group) if self._on_host else {}
        if not self._statistics:
            return results
        device, plan, extent = this_threads_device(), self._groups[group], self._extent
        with device.working():
            coherency = self._sum_products(device, spectra.on_device, plan)

            def fill(name: str, kernel: Any, values: Any, factors: Any, kept: range) -> None:
                out = device.empty((len(values), len(kept)), self._statistics[name].dtype)
                device.for_each(kernel, out.size, values, factors, plan.pairs, kept.start, out)
                results[name] = device.download(out)

            if "cross_power" in self._statistics:
                sizes = device.upload(spectra.amplitudes(extent.power_scale))
                fill("cross_power", statistics.cross_power, coherency, sizes, extent.frequencies)
            defined = device.upload(spectra.defined)
            for name in sorted(self._statistics.keys() & {"coherence", "cross_phase"}):
                fill(name, getattr(statistics, name), coherency, defined, extent.frequencies)
            if "cross_correlation" in self._statistics:  # last, since it changes the coherency
                weights = device.upload(spectra.weights)
                device.for_each(statistics.weigh, coherency.size, coherency, weights, plan.pairs)
                correlation = device.irfft(coherency, extent.nfft)
                fill("cross_correlation", statistics.pack_lags, correlation, weights, extent.lags)
        return results

    def _calibrate(
        self, device: Gpu | Simulator, samples: NDArray[Any], voltage: VoltageScale | None
    ) -> tuple[Any, Any, Any]:
        (n_channels, n_samples), segmenting = samples.shape, self._segmenting
        if (n_segments := segmenting.n_segments(n_samples)) == 0:
            raise ValueError(f"{n_samples} samples hold no segment of {segmenting.nfft}")
        n_used = (n_segments - 1) * segmenting.hop + segmenting.nfft
        raw, zeros = device.upload(samples), device.upload(np.array(voltage or np.zeros((1, 1))))
        levels, signal, scales = (
            device.empty(shape, np.float64) for shape in ((5, n_channels), raw.shape, (n_channels,))
        )
        grid = n_channels, stft.ROW_THREADS
        device.launch(stft.measure, *grid, raw, levels)
        device.launch(stft.calibrate, *grid, raw, levels, zeros, n_used, signal, scales)
        return levels, signal, scales

    def _transform(self, device: Gpu | Simulator, signal: Any, scales: Any) -> tuple[Any, Any]:
        (n_channels, n_samples), of = signal.shape, self._segmenting
        n_segments, n_groups = of.n_segments(n_samples), -(-of.n_frequencies // stft.N_LANES)
        trends, segments = (device.empty((n_channels, n_segments, n), "f8") for n in (3, of.nfft))
        fitting = signal, scales, of.hop, of.nfft, of.n_trend_terms, trends
        device.for_each(stft.fit_trends, n_channels * n_segments, *fitting)
        cutting = signal, scales, trends, self._window, of.hop, segments
        device.for_each(stft.cut_segments, segments.size, *cutting)
        n_padded = n_channels + n_channels % 2  # for the host's tiles
        normalised = device.empty((n_groups, n_padded, n_segments, 2, stft.N_LANES), np.float32)
        energy = device.empty((n_channels, of.n_frequencies), np.float64)
        n_items = n_padded * n_groups * stft.N_LANES
        device.for_each(stft.normalise, n_items, device.rfft(segments), normalised, energy)
        return normalised, energy

    def _sum_products(self, device: Gpu | Simulator, spectra: Any, plan: _Group) -> Any:
        out = device.empty((plan.pairs.shape[1], self._segmenting.n_frequencies), np.complex64)
        grid = len(plan.origins) * len(spectra), cross_spectrum.TILE_THREADS
        device.launch(
            cross_spectrum.sum_products, *grid, spectra, plan.origins, plan.positions, out
        )
        return out
