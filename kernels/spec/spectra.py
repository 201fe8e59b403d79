"""One chunk's STFT, split into a shape and a size for each channel and frequency."""

from functools import cached_property

import numpy as np

from intershot.kernels.spec.arrays import Float32, Float64
from intershot.kernels.spec.segmenting import Segmenting

# Smaller weights add nothing to a correlation, and their products would be slow denormals.
_NEGLIGIBLE_WEIGHT = 1e-12


class Spectra:
    """`normalised` has unit length along the segments.

    Its sum of products is therefore the complex coherency, and float32 holds it well whatever the
    units or the spectrum's dynamic range. A flat or non-finite channel has zeros there, and NaN
    everywhere else.
    """

    auto_power: Float64
    """(channel, frequency): the one-sided density."""
    variance: Float64
    """(channel,): the windowed zero-lag autocorrelation."""
    variance_share: Float64
    """(channel, frequency): the part of the variance in one bin of the two-sided spectrum."""

    def __init__(
        self, normalised: Float32, energy: Float64, scales: Float64, segmenting: Segmenting
    ) -> None:
        """`energy` is the sum of |X|^2 over the segments, of each channel divided by its scale."""
        self._normalised = normalised
        one_sided = energy * segmenting.n_sides
        total = one_sided.sum(axis=1)
        total[total == 0] = np.nan
        with np.errstate(over="ignore"):  # samples beyond 1e154 have no power in float64
            to_power = scales**2 / (normalised.shape[2] * np.sum(segmenting.window**2))
            to_power[np.isnan(total)] = np.nan
            self.auto_power = one_sided * (to_power / segmenting.sample_rate)[:, None]
            self.variance = total * to_power / segmenting.nfft
        self.variance_share = energy / total[:, None]

    @cached_property
    def normalised(self) -> Float32:
        """(frequency group, channel, segment, re/im, lane), padded with zeros."""
        return self._normalised

    @cached_property
    def defined(self) -> Float32:
        """(channel, frequency): 1, or NaN where there is no power to normalise by."""
        return np.where(self.variance_share > 0, np.float32(1), np.float32(np.nan))

    @cached_property
    def weights(self) -> Float32:
        """(channel, frequency): coherency times two channels' weights is their normalised S."""
        weights = np.sqrt(self.variance_share)
        weights[weights < _NEGLIGIBLE_WEIGHT] = 0
        return weights.astype(np.float32)

    def amplitudes(self, power_scale: float) -> Float32:
        """(channel, frequency): coherency times two channels' amplitudes is S in that unit."""
        with np.errstate(over="ignore"):  # the pipeline flags powers beyond float32's range
            return np.sqrt(self.auto_power / power_scale).astype(np.float32)
