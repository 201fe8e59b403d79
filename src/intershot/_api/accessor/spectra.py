"""The accessor's methods for the spectra of one channel or of one pair."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

import xarray as xr

from intershot._api.accessor.base import FOR_PAIR, Selection, warn_of_resampling
from intershot._api.docstrings import fill_docstrings
from intershot._physics import pairs
from intershot._physics.bicoherence import bicoherence
from intershot._reader.view import Channel, Limits, Times
from intershot.pipelines.core.errors import InputError


@fill_docstrings
class SpectraMethods(Selection):
    """A part of `Accessor`."""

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
        view = self._view(time, band, nfft, step=step, uses=(*FOR_PAIR, "lag"))
        rows = view.find(ref, "ref"), view.find(cmp, "cmp")
        warn_of_resampling(view, *rows)
        return pairs.pair(view, *rows, step)

    def average(
        self,
        ref: Channel,
        cmp: Channel,
        *,
        time: Times = None,
        band: Limits = None,
        nfft: int | None = None,
        confidence: float = 0.95,
    ) -> xr.Dataset:
        """Average a pair's spectra over all the segments of a span of time.

        The complex cross-spectra are averaged, and the coherence and phase follow from the mean.

        Parameters
        ----------
        $pair
        $times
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
        view = self._view(time, band, nfft, uses=FOR_PAIR, averages="segments")
        rows = view.find(ref, "ref"), view.find(cmp, "cmp")
        warn_of_resampling(view, *rows)
        return pairs.average(view, *rows, confidence)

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
        view = self._view(time, band, nfft, step=step, uses=FOR_PAIR)
        if ref is None and cmp is not None:
            raise InputError("cmp needs a ref.")
        ref_row = None if ref is None else view.find(ref, "ref")
        cmp_row = None if cmp is None else view.find(cmp, "cmp")
        warn_of_resampling(
            view, view.of_main_diagnostic().rows if ref is None else ref_row, cmp_row
        )
        return pairs.spectrogram(view, ref_row, cmp_row, step)

    def bicoherence(
        self,
        ref: Channel,
        cmp: Channel | None = None,
        *,
        time: Times = None,
        band: Limits = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """Measure how waves at f1 and f2 couple to one at f1 + f2.

        It comes from the raw signal, and is normalised as by Kim and Powers (1979).

        Parameters
        ----------
        $bicoherence_channels
        $sample_times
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
        view = self._view(time, band, nfft, by_sample=True, uses=FOR_PAIR, averages="segments")
        ref_row = view.find(ref, "ref")
        cmp_row = ref_row if cmp is None else view.find(cmp, "cmp")
        warn_of_resampling(view, ref_row, cmp_row)
        return bicoherence(view, ref_row, cmp_row)
