"""The accessor's methods for a look at the signal itself: its traces and its scalogram."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

import xarray as xr

from intershot._api.accessor.base import FOR_PAIR, Selection
from intershot._api.docstrings import fill_docstrings
from intershot._physics.scalogram import scalogram
from intershot._physics.traces import traces
from intershot._reader.view import Channel, Channels, Limits


@fill_docstrings
class SignalMethods(Selection):
    """A part of `Accessor`."""

    def traces(
        self,
        channels: Channels | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        step: float | None = None,
    ) -> xr.Dataset:
        """Return the raw or filtered signal, as its extremes in bins of time.

        No flag hides a sample here, and the run's preprocessing is left out. Only the channels in
        `bad_channels` are NaN. So is an ECEI channel that is masked in the whole shot, unless it is
        selected without any sound one.

        Parameters
        ----------
        $channels
        $sample_time
        band : (float, float) or None
            (low, high) in Hz, with None for an open end. The signal is filtered to it, forwards and
            backwards, by a fourth-order Butterworth filter. None gives the raw signal, unless the
            Dataset was narrowed to a band.
        step : float or None
            The time that a bin covers, in s, which is rounded to at least one sample. None gives
            up to about 4,000 bins.

        Returns
        -------
        xarray.Dataset
            minimum, maximum, mean : (time, channel)
                Those of each bin's samples, in the signal's units. Write `result["mean"]`, since
                `result.mean` is a method of xarray.
            masked : (time, channel)
                True where the channel is masked in other results.

        See Also
        --------
        shot.intershot.plot.traces : The traces, stacked or as an image.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> traces = shot.intershot.traces("1201-1208", time=(0.06, 0.14), step=1e-3)
        >>> traces.maximum.sizes
        Frozen({'time': 80, 'channel': 8})
        """
        view = self._view(time, band, None, channels, step=step, by_sample=True, by_bin=False)
        return traces(view, step)

    def scalogram(
        self, ref: Channel, *, time: Limits = None, band: Limits = None, n_cycles: float = 6
    ) -> xr.DataArray:
        """Return a channel's Morlet wavelet amplitude, against time and frequency.

        It is computed by PyWavelets from the raw signal, as `traces` gives it. A scalogram has at
        most 50 million values, which by default is 1 s at 500 kHz.

        Parameters
        ----------
        ref : str or int
            The channel, such as "GT1203" or "1203".
        $sample_time
        band : (float, float), float or None
            (low, high) in Hz, with None for an open end, or one frequency. With 6 cycles it ends at
            0.4 of the sample rate or below. An open lower end gives up to eight octaves.
        n_cycles : float
            The wavelet's width, from 4 to 100. Its deviation is n_cycles / (2 pi f) in time, and
            f / n_cycles in frequency.

        Returns
        -------
        xarray.DataArray
            The amplitude as (time, frequency) for every sample, in the signal's units. A wave
            A cos(2 pi f t) gives A at f. Below the frequency of the coordinate `cone_of_influence`,
            an end of the recording or a missing sample is near enough to matter.

        See Also
        --------
        shot.intershot.plot.scalogram : The figure.
        spectrogram : The power over longer times.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> amplitude = shot.intershot.scalogram("GT1203", time=(0.1, 0.102), band=(5e3, 50e3))
        >>> print(f"{amplitude.mean('time').idxmax().item() / 1e3:.0f} kHz")
        12 kHz
        """
        view = self._view(time, band, by_sample=True, by_bin=False, uses=FOR_PAIR)
        return scalogram(view, view.find(ref, "ref"), n_cycles)
