"""One chunk's STFT, in the normalised form that the kernels for pairs work on."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Complex128, Float32, Float64
from intershot.kernels.spec.segmenting import Segmenting

# Smaller weights add nothing to a correlation, and their products would be slow denormals.
_NEGLIGIBLE_WEIGHT = 1e-12


class Spectra:
    """An STFT that is split into each channel's power and a `normalised` part.

    At each channel and frequency, `normalised` has unit length along the segments. Its sum of
    products is therefore the complex coherency, and float32 holds it well whatever the units or
    the spectrum's dynamic range. A flat or non-finite channel has zeros there, and NaN in all the
    other arrays.
    """

    auto_power: Float64
    """The one-sided density, as (channel, frequency)."""
    variance: Float64
    """Each channel's windowed autocorrelation at zero lag."""

    def __init__(
        self,
        normalised: Float32 | None,
        energy: Float64,
        scales: Float64,
        segmenting: Segmenting,
        n_segments: int,
    ) -> None:
        """Work out the powers from `energy`, the sum of |X|^2 over the segments.

        Each channel was divided by its entry in `scales` before the FFT. `normalised` is None if
        only the powers are wanted.
        """
        self._normalised = normalised
        self.segmenting = segmenting
        self.n_segments = n_segments
        self.auto_power = energy * segmenting.n_sides
        self._energy, self._total = energy, self.auto_power.sum(axis=1)
        self._total[self._total == 0] = np.nan
        with np.errstate(over="ignore"):  # samples beyond 1e154 have no power in float64
            to_power = scales**2 / (self.n_segments * np.sum(segmenting.window**2))
            to_power[np.isnan(self._total)] = np.nan
            self.auto_power *= (to_power / segmenting.sample_rate)[:, None]
            self.variance = self._total * to_power / segmenting.nfft

    @cached_property
    def variance_share(self) -> Float64:
        """The share of the variance in a bin of the two-sided spectrum, as (channel, frequency)."""
        return np.asarray(self._energy / self._total[:, None])

    @cached_property
    def normalised(self) -> Float32:
        """The STFT as (frequency group, channel, segment, re/im, lane), padded with zeros.

        A group is as many adjacent frequencies as a vector has lanes.
        """
        if self._normalised is None:
            raise ValueError("these spectra were computed without keeping their STFT")
        return self._normalised

    @cached_property
    def has_spectrum(self) -> NDArray[np.bool_]:
        """Whether each channel has a spectrum. A flat or non-finite channel has none."""
        return np.isfinite(self.variance)

    @cached_property
    def defined(self) -> Float32:
        """A (channel, frequency) factor that is 1, or NaN where there is no power to divide by."""
        return np.where(self._energy > 0, np.float32(1), np.float32(np.nan))

    @cached_property
    def weights(self) -> Float32:
        """The (channel, frequency) factors from coherency to S over the root of two variances."""
        weights = np.sqrt(self.variance_share)
        weights[weights < _NEGLIGIBLE_WEIGHT] = 0
        return weights.astype(np.float32)

    def amplitudes(self, power_scale: float) -> Float32:
        """Give the (channel, frequency) factors from coherency to S in units of `power_scale`."""
        with np.errstate(over="ignore"):  # the pipeline flags powers beyond float32's range
            return np.sqrt(self.auto_power / power_scale).astype(np.float32)

    def stft(self, bins: range) -> Complex128:
        """Restore (channel, segment, bin), in the layout and scale of `reference.transform`."""
        n_channels, kept = len(self.auto_power), slice(bins.start, bins.stop)
        parts = self.normalised[:, :n_channels].transpose(1, 2, 0, 4, 3)
        unit = np.ascontiguousarray(parts).view(np.complex64)
        unit = unit.reshape(n_channels, self.n_segments, -1)
        lengths = np.sqrt(self.n_segments * self.auto_power[:, None, kept])
        return np.asarray(unit[..., kept] * lengths)
