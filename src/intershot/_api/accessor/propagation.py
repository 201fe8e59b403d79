"""The accessor's methods for how fluctuations relate and travel across the channels."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

import numpy as np
import xarray as xr

from intershot._api.accessor.base import FOR_CHANNELS, Selection, warn_of_resampling
from intershot._api.docstrings import fill_docstrings
from intershot._physics import maps
from intershot._physics.correlation import correlation
from intershot._physics.velocity import phase_velocity
from intershot._physics.wavenumbers import wavenumber_spectrum
from intershot._reader.view import Channel, Channels, Limits, Times, as_names
from intershot.pipelines.core.errors import InputError


@fill_docstrings
class PropagationMethods(Selection):
    """A part of `Accessor`."""

    def coherence_map(
        self,
        ref: Channel | None = None,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """Return the coherence and the phase in a band, across the channels.

        The coherence averages the cross-spectrum's magnitude over the band, since the phase of
        turbulence turns across it. The phase is that of the complex sum.

        Parameters
        ----------
        $optional_reference
        $times
        $band
        $channels
        $nfft

        Returns
        -------
        xarray.Dataset
            coherence : (channel)
                From 0 to 1, and not squared.
            cross_phase : (channel)
                In rad. It is positive where a channel lags `ref`, or the upper one the lower.
            noise_level : (channel)
                The mean coherence of unrelated signals.

            Without `ref` the dimension is `pair`, with the lower and the upper channel as the
            coordinates `ref` and `cmp`, and their midpoint as `R` and `z`.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> found = shot.intershot.coherence_map("GT1203", time=(0.06, 0.14), band=12e3)
        >>> print(f"{found.coherence.sel(channel='GT1303'):.2f}")
        1.00
        """
        view = self._view(time, band, nfft, channels, averages="segments")
        ref_row = None if ref is None else view.find(ref, "ref")
        warn_of_resampling(view, view.rows, ref_row)
        return maps.coherence_map(view, ref_row)

    def phase_velocity(
        self,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """Fit the vertical phase velocity between each channel and the next one up.

        A line through the origin is fitted to the phase, in the band's significant bins. A narrow
        band cannot tell whole turns apart, and gives the fastest velocity that fits. The channels'
        positions must be known.

        Parameters
        ----------
        $times
        $band
        $channels
        $nfft

        Returns
        -------
        xarray.Dataset
            velocity, velocity_error : (pair)
                The velocity and its standard deviation, in m/s. Upward is positive.
            delay : (pair)
                The time by which the upper channel lags the lower, in s.

            All are NaN where no bin is significant. The coordinates `ref` and `cmp` name the lower
            and the upper channel, and `R` and `z` are their midpoint.

        See Also
        --------
        wavenumber_spectrum : The power against wavenumber, which separates several waves.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> found = shot.intershot.phase_velocity(band=(50e3, 90e3))
        >>> print(f"{found.velocity.median() / 1e3:.1f} km/s")
        -6.0 km/s
        """
        view = self._view(time, band, nfft, channels, averages="segments")
        warn_of_resampling(view, view.rows)
        return phase_velocity(view)

    def correlation(
        self,
        ref: Channel,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.DataArray:
        """Return each channel's cross-correlation with a reference channel.

        It comes from windowed segments, so it falls off with the lag and wraps round. Keep `nfft`
        well above the delays that you look for.

        Parameters
        ----------
        $reference
        $times
        $correlation_band
        $channels
        $nfft

        Returns
        -------
        xarray.DataArray
            The correlation from -1 to 1, as (channel, lag) with the lag in s. It peaks at -d where
            a channel lags `ref` by d.

        Examples
        --------
        The turbulence moves down, so the channel above leads:

        >>> shot = intershot.open("shot.zarr")
        >>> found = shot.intershot.correlation("GT1203", band=(50e3, 90e3))
        >>> print(f"{found.sel(channel='GT1303').idxmax() * 1e6:.0f} microseconds")
        2 microseconds
        """
        view = self._view(
            time, band, nfft, channels, uses=(*FOR_CHANNELS, "lag"), averages="segments"
        )
        return correlation(view, view.find(ref, "ref"))

    def wavenumber_spectrum(
        self,
        ref: Channels | None = None,
        cmp: Channels | None = None,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """Estimate S(k, f), the power against wavenumber and frequency, from pairs of channels.

        This is the two-point estimate of Beall, Kim and Powers (1982), from the raw signal. It
        wraps round at pi over a pair's distance. The channels' positions must be known.

        Parameters
        ----------
        $wavenumber_pairs
        $sample_times
        $band
        $channels
        $raw_nfft

        Returns
        -------
        xarray.Dataset
            power : (wavenumber, frequency)
                S in the signal's units squared per Hz and per rad/m, at 101 wavenumbers in rad/m.
            mean_wavenumber : (frequency)
                The mean in rad/m, weighted by `power`.

        See Also
        --------
        phase_velocity : One velocity for each pair.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> spectrum = shot.intershot.wavenumber_spectrum(time=(0.06, 0.14))
        >>> print(f"{spectrum.mean_wavenumber.sel(frequency=12e3, method='nearest'):.0f} rad/m")
        15 rad/m
        """
        view = self._view(time, band, nfft, channels, by_sample=True, averages="segments")
        if ref is None and cmp is None:
            lower, upper = view.of_main_diagnostic().vertical_neighbours()
            warn_of_resampling(view, lower)
            return wavenumber_spectrum(view, lower, upper, is_vertical=True)
        if ref is None or cmp is None:
            raise InputError("Give both ref and cmp, or neither.")
        # Each name is looked up on its own, since a channel may be in several pairs.
        refs = np.concatenate([view.find_all(name, "ref") for name in as_names(ref)])
        cmps = np.concatenate([view.find_all(name, "cmp") for name in as_names(cmp)])
        if len(refs) != len(cmps):
            raise InputError(f"ref names {len(refs)} channels and cmp {len(cmps)}: pair them up.")
        warn_of_resampling(view, refs, cmps)
        return wavenumber_spectrum(view, refs, cmps, is_vertical=False)
