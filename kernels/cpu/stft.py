"""The short-time Fourier transform on the CPU: its arrays, each channel's scale, and its kernel.

It stays in float64 through the FFT, since in float32 the strongest bins' rounding would swamp the
weak ones. Only the result is dropped to float32.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.cpu import lane_stft
from intershot.kernels.signal.levels import Levels, VoltageScale, measure_levels
from intershot.kernels.spec.arrays import Float64, aligned_empty
from intershot.kernels.spec.pair_plan import Tiling
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.spectra import Spectra


class Stft:
    """The STFT of one chunk, which is given its channels in order, a batch at a time.

    Unless it `is_kept`, only its power is summed.
    """

    def __init__(
        self,
        n_channels: int,
        n_samples: int,
        segmenting: Segmenting,
        tiling: Tiling,
        *,
        is_kept: bool = True,
    ) -> None:
        self._segmenting, self._tiling, self._is_kept = segmenting, tiling, is_kept
        self._n_segments = segmenting.n_segments(n_samples)
        if self._n_segments == 0:
            raise ValueError(f"{n_samples} samples hold no segment of {segmenting.nfft}")

        # Frequencies are padded to whole vectors, and channels to whole tiles.
        n_groups = math.ceil(segmenting.n_frequencies / tiling.n_lanes)
        n_padded = n_channels + -n_channels % math.lcm(tiling.n_refs, tiling.n_cmps)
        n_kept = self._n_segments if is_kept else 0
        self._normalised = aligned_empty((n_groups, n_padded, n_kept, 2, tiling.n_lanes))
        self._normalised[:, n_channels:] = 0
        self._energy = np.empty((n_channels, n_groups * tiling.n_lanes))
        self._scales = np.empty(n_channels)
        self._n_done = 0

    def add_channels(self, samples: NDArray[Any], voltage: VoltageScale | None = None) -> Levels:
        """Transform the next channels, and give their levels. With `voltage`, transform dT/T.

        `samples` is (channel, sample), and must be `sample_types.readable`.
        """
        segmenting, first = self._segmenting, self._n_done
        n_used = (self._n_segments - 1) * segmenting.hop + segmenting.nfft
        levels, (low, high) = measure_levels(samples, n_used)
        origins, calibration = np.zeros(len(samples)), np.ones(len(samples))
        if voltage is not None:
            origins, calibration = levels.mean, voltage.gains(levels.mean)

        # The scale keeps squares within range in any units. A power of two changes no digit, so
        # the rest of the calibration waits until the powers are known.
        scales = _scales(low, high, origins if segmenting.detrend == "none" else low)
        scales *= 2.0 ** math.frexp(np.abs(segmenting.window).max())[1]
        with np.errstate(over="ignore"):  # then the power has no float64 either
            self._scales[first : first + len(samples)] = scales * np.abs(calibration)
        is_finite = np.isfinite([scales, calibration, levels.lowest, levels.highest]).all(axis=0)
        gains = np.where(is_finite, np.sign(calibration) / scales, 0)

        if lane_stft.can_transform(segmenting.nfft):
            transform_channels = lane_stft.transform_channels
        else:  # SciPy's FFT is slow to import, and seldom needed
            from intershot.kernels.cpu.scipy_stft import transform_channels
        outputs = self._energy, self._normalised
        transform_channels(self._tiling, segmenting, samples, origins, gains, first, *outputs)
        self._n_done += len(samples)
        return levels

    def spectra(self) -> Spectra:
        """Give the result, once all channels have been added."""
        normalised = self._normalised if self._is_kept else None
        energy = self._energy[:, : self._segmenting.n_frequencies]
        return Spectra(normalised, energy, self._scales, self._segmenting, self._n_segments)


def _scales(low: Float64, high: Float64, origins: Float64) -> Float64:
    """Give the power of two above each channel's reach from its origin, or NaN for a flat one."""
    with np.errstate(invalid="ignore", over="ignore"):  # non-finite channels get NaN too
        reach = np.maximum(high - origins, origins - low)
    exponents = np.frexp(reach)[1].clip(-1000, 1000)
    return np.where((high > low) & np.isfinite(reach), 2.0**exponents, np.nan)
