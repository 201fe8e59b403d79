"""Defines `shot.intershot`, the accessor of the Dataset that `intershot.open` returns.

Each method turns its arguments into a `View`, and `_physics` computes the result. A line such as
`$time` in a docstring stands for a parameter that `docstrings.py` describes.
"""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import xarray as xr

from intershot._api.docstrings import fill_docstrings
from intershot._physics import maps, pairs
from intershot._physics.bicoherence import bicoherence
from intershot._physics.correlation import correlation
from intershot._physics.health import health
from intershot._physics.images import images
from intershot._physics.moments import moments
from intershot._physics.velocity import phase_velocity
from intershot._physics.wavenumbers import wavenumber_spectrum
from intershot._reader.dataset import select, view_of
from intershot._reader.view import Channel, Channels, Limits, View, as_names
from intershot.pipelines.core.errors import InputError

if TYPE_CHECKING:
    from intershot._api.plot import Plots


@xr.register_dataset_accessor("intershot")
@fill_docstrings
class Accessor:
    """Computes labelled results from a shot. It is `shot.intershot` of `intershot.open`'s Dataset.

    It also works on a part that was taken with `sel` or `isel`, but not on the result of
    arithmetic. Most results have a figure of the same name in `shot.intershot.plot`.

    Results leave out a channel in the chunks in which it is masked. Their attributes `shot`,
    `t_start`, `t_end` and `band` say what they come from, and each variable has `units`. Below, the
    signal's units are those of the input, or 1 for ECEI, whose signal is dT/T. A result for each
    channel has the coordinates `R` and `z` in m, and `phi` and `theta` in rad, if they are known.

    Parameters
    ----------
    dataset : xarray.Dataset
        The Dataset that `intershot.open` returned. xarray passes it.

    Examples
    --------
    >>> shot = intershot.open("shot.zarr")
    >>> mean = shot.intershot.average("GT1203", "GT1303", time=(0.06, 0.14))
    >>> ax = shot.intershot.plot.spectrogram("GT1203")
    """

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    @property
    def plot(self) -> Plots:
        """The figures, such as `shot.intershot.plot.spectrogram()`."""
        from intershot._api.plot import Plots  # Matplotlib is slow to import

        return Plots(self, self._dataset)

    def sel(
        self, *, time: Limits = None, band: Limits = None, channels: Channels | None = None
    ) -> xr.Dataset:
        """Select a part of the shot, without reading it.

        Parameters
        ----------
        $time
        $band
        $channels

        Returns
        -------
        xarray.Dataset
            The same variables, still lazy, with the stored pairs whose channels are both selected.
            It has this accessor too.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> part = shot.intershot.sel(time=(0.06, 0.1), band=(10e3, 14e3), channels="1203-1304")
        >>> part.coherence.shape  # time, pair, frequency
        (2, 10, 4)
        """
        return select(self._dataset, self._view(time, band, None, channels), time, band, channels)

    def health(self, *, time: Limits = None, channels: Channels | None = None) -> xr.Dataset:
        """Count how often each channel is flagged and masked.

        Only the chunks with plasma count, unless `time` holds no other.

        Parameters
        ----------
        $time
        $channels

        Returns
        -------
        xarray.Dataset
            flagged : (flag, channel)
                The share of the chunks, from 0 to 1, that have a flag such as "flat" or "clipped".
            masked : (channel)
                The share of the chunks in which the channel is masked.
            bad : (channel)
                True if the channel is masked in half of the chunks or more.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr", bad_channels="GT1205")
        >>> health = shot.intershot.health()
        >>> health.channel[health.bad].values.tolist()
        ['GT1205']
        """
        return health(self._view(time, channels=channels))

    def pair(
        self,
        ref: Channel,
        cmp: Channel,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        step: float | None = None,
    ) -> xr.Dataset:
        """Return the statistics of any pair of channels against time.

        Parameters
        ----------
        $pair
        $time
        $band
        $nfft
        $spectrum_step

        Returns
        -------
        xarray.Dataset
            ref_power, cmp_power, cross_power : (time, frequency)
                The channels' one-sided spectral densities and the magnitude of their cross-spectral
                density, in the signal's units squared per Hz.
            coherence : (time, frequency)
                From 0 to 1, and not squared.
            cross_phase : (time, frequency)
                In rad.
            cross_correlation : (time, lag)
                From -1 to 1, against the lag in s. It peaks at -d if `cmp` lags `ref` by d. `band`
                does not filter it.
            n_segments : (time)
                The number of segments that were averaged.

            Without `nfft` and `step`, it also has any other statistic that the run stored.

        See Also
        --------
        average : The same spectra, averaged over time, with their errors.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> pair = shot.intershot.pair("GT1203", "GT1303", time=(0.06, 0.14))
        >>> pair.coherence.sizes
        Frozen({'time': 4, 'frequency': 257})

        A spectrum for every 5 ms, from shorter segments:

        >>> pair = shot.intershot.pair("GT1203", "GT1303", time=(0.06, 0.14), nfft=128, step=0.005)
        >>> pair.coherence.sizes
        Frozen({'time': 16, 'frequency': 65})
        """
        view = self._view(time, band, nfft)
        return pairs.pair(view, view.find(ref, "ref"), view.find(cmp, "cmp"), step)

    def average(
        self,
        ref: Channel,
        cmp: Channel,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        confidence: float = 0.95,
    ) -> xr.Dataset:
        """Average a pair's spectra over all the segments of a span of time.

        The complex cross-spectra are averaged, and the coherence and phase follow from the mean.

        Parameters
        ----------
        $pair
        $time
        $band
        $nfft
        $confidence

        Returns
        -------
        xarray.Dataset
            ref_power, cmp_power, cross_power : (frequency)
                The channels' one-sided spectral densities and the magnitude of their cross-spectral
                density, in the signal's units squared per Hz.
            coherence : (frequency)
                From 0 to 1, and not squared.
            cross_phase, phase_error : (frequency)
                The phase and its standard deviation, in rad.
            significance_level : scalar
                The coherence that unrelated signals stay below, with the probability `confidence`.
            n_segments, n_independent : scalar
                The number of segments, and how many independent ones they are worth given their
                overlap. The error and the level are based on the second.

        See Also
        --------
        pair : The same spectra against time.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> mean = shot.intershot.average("GT1203", "GT1303", time=(0.06, 0.14))
        >>> mode = mean.sel(frequency=12e3, method="nearest")
        >>> print(f"{mode.coherence:.2f}, against a level of {mean.significance_level:.2f}")
        1.00, against a level of 0.14
        """
        view = self._view(time, band, nfft)
        return pairs.average(view, view.find(ref, "ref"), view.find(cmp, "cmp"), confidence)

    def spectrogram(
        self,
        ref: Channel | None = None,
        cmp: Channel | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        step: float | None = None,
    ) -> xr.DataArray:
        """Return the power against time and frequency: of a channel, a pair or all channels.

        Parameters
        ----------
        $spectrogram_channels
        $time
        $band
        $nfft
        $spectrum_step

        Returns
        -------
        xarray.DataArray
            The one-sided spectral density as (time, frequency), in the signal's units squared per
            Hz. For a pair it is the magnitude of the cross-spectral density.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> power = shot.intershot.spectrogram("GT1203", band=(5e3, 50e3))
        >>> peak = power.sel(time=0.11, method="nearest").idxmax()
        >>> print(f"{peak / 1e3:.0f} kHz")
        12 kHz
        """
        view = self._view(time, band, nfft)
        if ref is None and cmp is not None:
            raise InputError("cmp needs a ref.")
        ref_row = None if ref is None else view.find(ref, "ref")
        cmp_row = None if cmp is None else view.find(cmp, "cmp")
        return pairs.spectrogram(view, ref_row, cmp_row, step)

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
        return images(self._view(time, band, None, channels), step, denoise, rank)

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
        return maps.band_rms(self._view(time, band, None, channels))

    def rms_map(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.DataArray:
        """Return each channel's RMS in a band, over a span of time.

        Parameters
        ----------
        $time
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
        return maps.rms_map(self._view(time, band, nfft, channels))

    def coherence_map(
        self,
        ref: Channel | None = None,
        *,
        time: Limits = None,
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
        $time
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
        view = self._view(time, band, nfft, channels)
        return maps.coherence_map(view, None if ref is None else view.find(ref, "ref"))

    def phase_velocity(
        self,
        *,
        time: Limits = None,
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
        $time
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
        return phase_velocity(self._view(time, band, nfft, channels))

    def correlation(
        self,
        ref: Channel,
        *,
        time: Limits = None,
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
        $time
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
        view = self._view(time, band, nfft, channels)
        return correlation(view, view.find(ref, "ref"))

    def wavenumber_spectrum(
        self,
        ref: Channels | None = None,
        cmp: Channels | None = None,
        *,
        time: Limits = None,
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
        $sample_time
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
        view = self._view(time, band, nfft, channels)
        if ref is None and cmp is None:
            lower, upper = view.vertical_neighbours()
            return wavenumber_spectrum(view, lower, upper, is_vertical=True)
        if ref is None or cmp is None:
            raise InputError("Give both ref and cmp, or neither.")
        # Each name is looked up on its own, since a channel may be in several pairs.
        refs = np.concatenate([view.find_all(name, "ref") for name in as_names(ref)])
        cmps = np.concatenate([view.find_all(name, "cmp") for name in as_names(cmp)])
        if len(refs) != len(cmps):
            raise InputError(f"ref names {len(refs)} channels and cmp {len(cmps)}: pair them up.")
        return wavenumber_spectrum(view, refs, cmps, is_vertical=False)

    def bicoherence(
        self,
        ref: Channel,
        cmp: Channel | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """Measure how waves at f1 and f2 couple to one at f1 + f2.

        It comes from the raw signal, and is normalised as by Kim and Powers (1979).

        Parameters
        ----------
        $bicoherence_channels
        $sample_time
        $bicoherence_band
        $raw_nfft

        Returns
        -------
        xarray.Dataset
            squared_bicoherence : (f1, f2)
                From 0 to 1, against frequencies in Hz. It is NaN outside -f1 < f2 <= f1, at f2 = 0,
                and where f1 + f2 is above the Nyquist frequency.
            biphase : (f1, f2)
                The phase of the bispectrum, in rad.
            significance_level : scalar
                The squared bicoherence that noise stays below with a probability of 95 %.
        """
        view = self._view(time, band, nfft)
        ref_row = view.find(ref, "ref")
        return bicoherence(view, ref_row, ref_row if cmp is None else view.find(cmp, "cmp"))

    def moments(
        self, *, time: Limits = None, band: Limits = None, channels: Channels | None = None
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
        return moments(self._view(time, band, None, channels))

    def modes(
        self, *, time: Limits = None, band: Limits = None, channels: Channels | None = None
    ) -> xr.Dataset:
        """Find the coherent modes, the pick-up and the events, as the report lists them.

        The raw signal is searched, so the run's `stft` and `chunk_size` make no difference.

        Parameters
        ----------
        time : (float, float), float or None
            (start, end) in s, with None for an open end, or one time, which stands for its chunk.
            Only these samples are searched. None searches all.
        $modes_band
        $channels

        Returns
        -------
        xarray.Dataset
            frequency, frequency_start, frequency_end, bandwidth : (mode)
                The mean, the first and the last frequency, and a broad mode's width, in Hz.
            t_start, t_end, t_lock : (mode)
                When the mode starts and ends, and when its rotation stops or NaN, in s.
            behaviour : (mode)
                "steady", "chirping", "slowing", "locking" or "broad".
            n, m, residual, n_runner_up, runner_up_residual : (mode)
                The mode numbers, or NaN where the array cannot tell, the RMS error of their fit
                in rad, and the same for the n that fits next best.
            n_alternatives, m_alternatives : (mode, n_alternative or m_alternative)
                The other numbers that fit about as well, padded with NaN.
            rms : (mode)
                The RMS in the channels where it is largest, in the signal's units.
            reference, peak_coherence : (mode)
                The channel that the phases refer to, and its highest coherence with another.
            centre_R, centre_z, k_z : (mode)
                The centre of the mode's power in m, and its upward wavenumber in rad/m, or NaN
                where the channels' positions do not tell.
            harmonic_of, group : (mode)
                The index of a harmonic's fundamental or NaN, and a number that repeats share.
            path_time, path_frequency, path_rms : (mode, point)
                The mode's frequency and RMS at 64 times from its start to its end.
            path : (mode, time)
                The frequency in each chunk, in Hz, or NaN where the mode was not seen.
            amplitude, cross_phase, coherence : (mode, channel)
                Each channel's RMS, its lag behind the reference in rad, and its coherence with the
                reference. The phase is NaN where the channel does not see the mode.
            pickup_frequency, pickup_rms : (pickup)
                The lines that are not the plasma's.
            event_time, event_duration, event_kind, inversion_radius : (event)
                Each "burst" and "crash" in s, and a crash's inversion radius in m or NaN.
            sees_event : (event, channel)
                Whether the channel sees the event.
            gap_start, gap_end : (gap)
                The spans in s that were not searched, since most channels are not finite there.
            is_searched, is_reversed : (channel)
                Whether the channel was fit to be searched, and seems to be wired the wrong way.

            The strongest mode comes first. The attributes `searched_band`, `shortest_s` and
            `fewest_cycles` say what could have been seen. `n_untested` counts the weak lines that
            were left out, and `is_reduced` is 1 if only sums of the channels were searched.

        See Also
        --------
        shot.intershot.plot.mode : One mode's amplitude and phase as maps.
        intershot.report : A page with the modes and the channels' health.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> mode = shot.intershot.modes().isel(mode=0)
        >>> print(f"{mode.frequency / 1e3:.1f} kHz from {mode.t_start:.2f} s, {mode.k_z:.0f} rad/m")
        12.0 kHz from 0.04 s, 15 rad/m
        """
        # These import Numba, which is slow.
        from intershot._physics.compiling import compiling_search_on_all_cores
        from intershot._physics.modes import modes

        with compiling_search_on_all_cores():
            return modes(self._view(time, band, None, channels))

    def mode_number(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """Fit the toroidal and poloidal numbers of the strongest coherent pattern in a band.

        A mode cos(wt - n phi - m theta) has the numbers n and m. Every integer from -20 to 20 is
        tried, on the raw signal. The channels need `phi` or `theta`, from the input or from
        `source.geometry`. Gains, transfer functions and reversed channels are allowed for.

        Parameters
        ----------
        $sample_time
        $band
        $channels
        $array_nfft

        Returns
        -------
        xarray.Dataset
            n, m : scalar
                The best integers, or NaN where the array cannot tell.
            residual, m_residual : (candidate)
                The RMS difference in rad between the phases and the fit of each integer, as n and
                as m. It is NaN if the channels do not differ in that angle.
            n_alternative, m_alternative : (candidate)
                True for the other integers that fit about as well, such as the array's aliases.
            frequency : scalar
                The frequency of the band's peak, in Hz.
            coherence : (channel)
                Each channel's coherence with the pattern. All are 0 if nothing is coherent.
            phase, phase_error, deviation : (channel)
                The corrected lag from an arbitrary zero, its statistical error, and its difference
                from the best fit, in rad. They are NaN if the channel does not see the pattern.
            reversed : (channel)
                True for a channel that this pattern shows to be wired the other way round.

        See Also
        --------
        mode_number_spectrogram : n against time and frequency.
        """
        from intershot._physics.array_spectra import mode_number  # SciPy is slow to import

        return mode_number(self._view(time, band, nfft, channels))

    def mode_number_spectrogram(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        step: float | None = None,
    ) -> xr.DataArray:
        """Return the toroidal number n against time and frequency, from the raw signal.

        The channels need `phi`. Of an array's aliases, the one nearest to zero is given.

        Parameters
        ----------
        $sample_time
        $band
        $channels
        $array_nfft
        $array_step

        Returns
        -------
        xarray.DataArray
            n as (time, frequency). It is NaN where the channels are not coherent, where no integer
            fits, and where the best would be a guess. The attribute `reversed_channels` names the
            channels that were found to be wired the other way round, and were allowed for.

        See Also
        --------
        mode_number : The fit in one band and span of time, with its alternatives.
        """
        from intershot._physics.array_spectra import mode_number_spectrogram

        return mode_number_spectrogram(self._view(time, band, nfft, channels), step)

    def _view(
        self,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        channels: Channels | None = None,
    ) -> View:
        """Return the part of the Dataset that these arguments select."""
        return view_of(self._dataset).narrowed(time, band, nfft, channels)
