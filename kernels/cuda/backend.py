"""The CUDA back end: a chunk's raw samples go to the GPU, and its packed results come back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.cuda import cross_spectrum, statistics, stft
from intershot.kernels.cuda.device import Device, this_threads_device
from intershot.kernels.signal.levels import Levels, Preprocess, VoltageScale, to_float64
from intershot.kernels.spec.arrays import Float32, Float64, Indices
from intershot.kernels.spec.pair_plan import PairGroups, Tiling, plan_pairs
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.spectra import Spectra
from intershot.kernels.spec.statistic import Extent, Statistic

# These statistics have GPU kernels. Any other is computed on the host, from the same STFT.
_ON_DEVICE = ("cross_power", "coherence", "cross_phase", "cross_correlation", "phase_locking")
# The device lays out the STFT for this tiling, whatever the host's CPU: 8 lanes, channels in twos.
_HOST_TILING = Tiling(stft.N_LANES, n_refs=2, n_cmps=1)


class CudaKernels:
    """Implements `backend.Kernels`. Each thread that calls it has its own CUDA streams."""

    def __init__(
        self,
        segmenting: Segmenting,
        extent: Extent,
        statistics: Sequence[Statistic],
        pair_groups: PairGroups,
    ) -> None:
        self._segmenting, self._extent = segmenting, extent
        self._on_device = {item.name: item for item in statistics if item.name in _ON_DEVICE}
        self._on_host = [item for item in statistics if item.name not in _ON_DEVICE]
        self._host_blocks = [
            plan_pairs(ref, cmp, segmenting.n_frequencies, _HOST_TILING) if self._on_host else []
            for ref, cmp in pair_groups
        ]
        device = this_threads_device()
        with device.working():
            self._window = device.upload(segmenting.window)
            self._groups = [_DeviceGroup.upload(device, ref, cmp) for ref, cmp in pair_groups]

    def transform(
        self,
        samples: NDArray[Any],
        voltage: VoltageScale | None = None,
        preprocess: Preprocess | None = None,
    ) -> tuple[Levels, Spectra]:
        """Measure, calibrate, preprocess and transform (channel, sample), in that order."""
        levels = None
        if preprocess is not None:
            # SciPy's filters run on the host, and so must the calibration that precedes them.
            samples, levels = to_float64(samples, voltage)
            voltage = None
            preprocess(slice(None), samples)
        elif samples.dtype == np.float16:
            samples = samples.astype(np.float32)

        device = this_threads_device()
        with device.working():
            table, segments = self._cut_segments(device, samples, voltage)
            table = device.download(table)
            normalised, energy = self._stft(device, segments)
            energy = device.download(energy)
        if levels is None:
            lowest, highest, mean, deviation, n_at_extreme = table[: stft.SCALE].copy()
            levels = Levels(lowest, highest, mean, deviation, n_at_extreme.astype(np.int64))
        return levels, _DeviceSpectra(normalised, energy, table[stft.SCALE], self._segmenting)

    def pair_statistics(self, spectra: Spectra, group: int) -> dict[str, NDArray[Any]]:
        """Compute each statistic for one group of pairs, as (pair, ...) in the store's type."""
        assert isinstance(spectra, _DeviceSpectra)
        results = {}
        if self._on_host:
            # Only this case needs the CPU's vector kernels.
            from intershot.kernels.pairs.workspace import compute_statistics

            blocks = self._host_blocks[group]
            results = compute_statistics(self._on_host, spectra, blocks, self._extent, _HOST_TILING)
        if self._on_device:
            device = this_threads_device()
            with device.working():
                results |= self._device_statistics(device, spectra, self._groups[group])
        return results

    def _cut_segments(
        self, device: Device, samples: NDArray[Any], voltage: VoltageScale | None
    ) -> tuple[Any, Any]:
        """Upload the samples. Give the table of `stft.measure`, and the FFT's float64 input."""
        segmenting = self._segmenting
        hop, nfft, n_terms = segmenting.hop, segmenting.nfft, segmenting.n_trend_terms
        n_channels, n_samples = samples.shape
        if (n_segments := segmenting.n_segments(n_samples)) == 0:
            raise ValueError(f"{n_samples} samples hold no segment of {nfft}")

        raw = device.upload(samples)
        volts = device.upload(np.zeros((1, 1)) if voltage is None else np.array(voltage))
        table = device.empty((len(stft.MEASURES), n_channels), np.float64)
        n_used = (n_segments - 1) * hop + nfft
        device.for_rows(stft.measure, n_channels, n_samples, raw, volts, n_used, table)

        segments = device.empty((n_channels, n_segments, nfft), np.float64)
        arguments = raw, table, self._window, hop, n_terms, segments
        device.for_rows(stft.cut_segments, n_channels * n_segments, nfft, *arguments)
        return table, segments

    def _stft(self, device: Device, segments: Any) -> tuple[Any, Any]:
        """Give the normalised STFT and its energy, as `Spectra` takes them, on the device."""
        n_channels, n_segments, _ = segments.shape
        n_frequencies = self._segmenting.n_frequencies
        n_groups = -(-n_frequencies // stft.N_LANES)
        n_padded = n_channels + n_channels % 2  # for the host's tiles
        normalised = device.empty((n_groups, n_padded, n_segments, 2, stft.N_LANES), np.float32)
        energy = device.empty((n_channels, n_frequencies), np.float64)
        n_items = n_padded * n_groups * stft.N_LANES
        device.for_each(stft.normalise, n_items, device.rfft(segments), normalised, energy)
        return normalised, energy

    def _device_statistics(
        self, device: Device, spectra: "_DeviceSpectra", group: "_DeviceGroup"
    ) -> dict[str, NDArray[Any]]:
        """Launch the statistics' kernels. The results are whole once `working` has ended.

        The downloads take longest, so those that need the least work go first. The host works out
        the factors of the others meanwhile.
        """
        extent, wanted, results = self._extent, self._on_device, {}

        def compute(name: str, kernel: Any, values: Any, factors: Any, kept: range) -> None:
            out = device.empty((len(values), len(kept)), wanted[name].dtype)
            device.for_each(kernel, out.size, values, factors, group.pairs, kept.start, out)
            results[name] = device.download(out)

        coherency = self._sum_products(device, spectra.on_device, group)
        defined, bins = device.upload(spectra.defined), extent.frequencies
        if "coherence" in wanted:
            compute("coherence", statistics.coherence, coherency, defined, bins)
        if "cross_phase" in wanted:
            compute("cross_phase", statistics.cross_phase, coherency, defined, bins)
        if "phase_locking" in wanted:
            phasors = device.empty(spectra.on_device.shape, np.float32)
            device.for_each(stft.keep_phases, phasors.size // 2, spectra.on_device, phasors)
            means = self._sum_products(device, phasors, group)
            compute("phase_locking", statistics.coherence, means, defined, bins)
        if "cross_power" in wanted:
            amplitudes = device.upload(spectra.amplitudes(extent.power_scale))
            compute("cross_power", statistics.cross_power, coherency, amplitudes, bins)
        if "cross_correlation" in wanted:  # last, since it changes the coherency
            weights = device.upload(spectra.weights)
            device.for_each(statistics.weigh, coherency.size, coherency, weights, group.pairs)
            correlation = device.irfft(coherency, extent.nfft)
            compute("cross_correlation", statistics.pack_lags, correlation, weights, extent.lags)
        return results

    def _sum_products(self, device: Device, spectra: Any, group: "_DeviceGroup") -> Any:
        """Give the sums over segments of X conj(Y) on the device, as (pair, frequency)."""
        out = device.empty((group.pairs.shape[1], self._segmenting.n_frequencies), np.complex64)
        grid = len(group.origins) * len(spectra), cross_spectrum.TILE_THREADS
        device.launch(
            cross_spectrum.sum_products, *grid, spectra, group.origins, group.positions, out
        )
        return out


class _DeviceSpectra(Spectra):
    """Spectra whose normalised STFT is downloaded only if something on the host asks for it."""

    def __init__(
        self, on_device: Any, energy: Float64, scales: Float64, segmenting: Segmenting
    ) -> None:
        super().__init__(on_device, energy, scales, segmenting, on_device.shape[2])
        self.on_device = on_device

    @cached_property
    def normalised(self) -> Float32:
        device = this_threads_device()
        with device.working():
            return device.download(self.on_device)


@dataclass(frozen=True)
class _DeviceGroup:
    """A group of pairs on the device: (ref or cmp, pair), and the tables of `plan_tiles`."""

    pairs: Any
    origins: Any
    positions: Any

    @classmethod
    def upload(cls, device: Device, ref: Indices, cmp: Indices) -> "_DeviceGroup":
        origins, positions = cross_spectrum.plan_tiles(ref, cmp)
        pairs = np.array([ref, cmp], np.int32)
        return cls(device.upload(pairs), device.upload(origins), device.upload(positions))
