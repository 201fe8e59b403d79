"""The accessor's methods for the signal in each channel: images, RMS and moments."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

from typing import Literal

import xarray as xr

from intershot._api.accessor.base import Selection, warn_of_resampling
from intershot._api.docstrings import fill_docstrings
from intershot._physics import maps
from intershot._physics.images import images
from intershot._physics.moments import moments
from intershot._reader.view import Channels, Limits, Times


@fill_docstrings
class AmplitudeMethods(Selection):
    """A part of `Accessor`."""

    def images(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        step: float | None = None,
        denoise: Literal["svd", "wavelet"] | None = None,
        rank: int | None = None,
    ) -> xr.DataArray:
        """Return the band-passed signal of every channel, as frames.

        A channel that is masked at any moment of `time` is interpolated from the others. For ECEI,
        dT/T is taken about one level for the whole time, so that chunks leave no seam.

        Parameters
        ----------
        $sample_time
        $filter_band
        $channels
        $frame_step
        $denoising

        Returns
        -------
        xarray.DataArray
            The signal as (time, channel), in its units. The coordinate `filled` is True for the
            channels that were interpolated. A frame in which every channel is masked is NaN.

        See Also
        --------
        shot.intershot.plot.images, shot.intershot.plot.movie : The frames as pictures.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> frames = shot.intershot.images(time=(0.1, 0.101), band=(6e3, 30e3), step=1e-5)
        >>> frames.sizes
        Frozen({'time': 100, 'channel': 16})
        """
        view = self._view(time, band, None, channels, step=step, by_sample=True, by_bin=False)
        return images(view, step, denoise, rank)

    def band_rms(
        self, *, time: Limits = None, band: Limits = None, channels: Channels | None = None
    ) -> xr.DataArray:
        """Return each channel's RMS in a band, for each chunk.

        Parameters
        ----------
        $time
        $band
        $channels

        Returns
        -------
        xarray.DataArray
            The RMS as (time, channel), in the signal's units.

        See Also
        --------
        rms_map : The same over the whole time.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> rms = shot.intershot.band_rms(band=(10e3, 14e3), channels="GT1203")
        >>> print(f"The mode is there from {rms.t_start[rms[:, 0] > rms.max() / 2][0]:.2f} s.")
        The mode is there from 0.04 s.
        """
        remedy = "rms_map with nfft uses exactly the span's samples."
        view = self._view(time, band, None, channels, remedy=remedy)
        if view.band is not None:
            warn_of_resampling(view, view.rows)
        return maps.band_rms(view)

    def rms_map(
        self,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.DataArray:
        """Return each channel's RMS in a band, over a span of time.

        Parameters
        ----------
        $times
        $band
        $channels
        $nfft

        Returns
        -------
        xarray.DataArray
            The RMS for each channel, in the signal's units.

        See Also
        --------
        band_rms : The same for each chunk.
        """
        view = self._view(time, band, nfft, channels, averages="segments")
        if view.band is not None:
            warn_of_resampling(view, view.rows)
        return maps.rms_map(view)

    def moments(
        self, *, time: Times = None, band: Limits = None, channels: Channels | None = None
    ) -> xr.Dataset:
        """Return each channel's standard deviation, skewness and kurtosis.

        Parameters
        ----------
        $moments_time
        $filter_band
        $channels

        Returns
        -------
        xarray.Dataset
            deviation : (channel)
                The standard deviation, in the signal's units.
            skewness, kurtosis : (channel)
                The skewness and the excess kurtosis. Both are 0 for Gaussian noise.
        """
        return moments(
            self._view(time, band, None, channels, by_sample=True, by_bin=False, averages="samples")
        )
