"""The accessor's methods for conditional analysis: spans, mean waveforms and a mode's profile."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import xarray as xr

from intershot._api.accessor.base import FOR_CHANNELS, FOR_PAIR, Selection, warn
from intershot._api.docstrings import fill_docstrings
from intershot._api.events import Events, check_kind, event_times
from intershot._physics import conditional, profiles, windows
from intershot._reader.view import Channel, Channels, Limits, Times, View, check_count
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError

# A mode that the search found is looked for within this share of the frequencies that it passed.
_BAND_MARGIN = 0.05
# The user is warned if the reference is like noise for more than this share of the time.
_MAX_NOISE_SHARE = 0.2


@fill_docstrings
class ConditionalMethods(Selection):
    """A part of `Accessor`."""

    def phase_windows(
        self,
        ref: Channel,
        band: Limits,
        phase: float = 0.0,
        width: float = math.pi / 2,
        *,
        time: Times = None,
    ) -> xr.DataArray:
        """Find the spans in which a mode is at one phase, to use as the `time` of an average.

        They are those in which `ref`, band-passed, is cos(p) with p within `width` / 2 of `phase`.
        p comes from the Hilbert transform, so the mode's frequency may drift within the band.

        Parameters
        ----------
        $phase_windows

        Returns
        -------
        xarray.DataArray
            The times in s as (span, edge): each span's start and end. There is no span where
            `ref` is masked, or within one over the band's width of the record's ends. The
            attribute `noise_share` is the share of `time` in which `ref` shows no steady mode.

        See Also
        --------
        conditional_average : The mean signal at every phase.
        event_windows : The spans round events.

        Examples
        --------
        The turbulence's coherence at the crests of a mode at 12 kHz:

        >>> shot = intershot.open("shot.zarr").intershot
        >>> crests = shot.phase_windows("GT1203", (10e3, 14e3), 0, np.pi, time=(0.06, 0.1))
        >>> mean = shot.average("GT1203", "GT1303", time=crests)
        >>> print(f"{mean.n_spans} spans, with segments of {mean.nfft} samples")
        479 spans, with segments of 20 samples
        """
        view = self._sample_view(time, band, uses=FOR_PAIR)
        found = windows.phase_windows(view, view.find(ref, "ref"), phase, width)
        if abs(phase) > 4 * math.pi:
            warn(
                f"phase is in rad, and {float(phase):g} is over two turns. Was it meant in degrees?"
            )
        _warn_of_noise(found)
        return found

    def event_windows(
        self,
        events: Events = None,
        window: tuple[float, float] | None = None,
        *,
        kind: Literal["burst", "crash"] | None = None,
        time: Times = None,
    ) -> xr.DataArray:
        """Make a span round each event, such as an ELM, to use as the `time` of an average.

        Parameters
        ----------
        $events
        $event_time

        Returns
        -------
        xarray.DataArray
            The times in s as (span, edge): each span's start and end. The coordinate
            `event_time` has each span's event.

        See Also
        --------
        conditional_average : The mean signal round the events.
        phase_windows : The spans at one phase of a mode.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> before = shot.intershot.event_windows([0.07, 0.1, 0.13], (-5e-3, -1e-3))
        >>> before.values.round(3).tolist()
        [[0.065, 0.069], [0.095, 0.099], [0.125, 0.129]]
        >>> rms = shot.intershot.rms_map(time=before, band=(50e3, 90e3))
        """
        view = self._sample_view(time, None, uses=FOR_PAIR)
        found = windows.event_windows(view, _find_events(view, events, kind), window)
        start, end = view.shot.extent
        if np.ptp(found[0].to_numpy()) > end - start and not view.shot.store.is_open:
            warn(f"window is in s, and is longer than the whole shot, of {end - start:g} s.")
        return found

    def conditional_average(
        self,
        ref: Channel | None = None,
        *,
        events: Events = None,
        window: tuple[float, float] | None = None,
        kind: Literal["burst", "crash"] | None = None,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        step: float | None = None,
        n_phases: int | None = None,
    ) -> xr.Dataset:
        """Average every channel's signal over the cycles of a mode, or round events.

        Give `ref` and `band` for the first, and `events` or `kind` for the second. Whatever does
        not repeat, such as noise, falls with the root of the number of repeats.

        Parameters
        ----------
        $conditional_average

        Returns
        -------
        xarray.Dataset
            signal, error : (phase, channel) or (lag, channel)
                The mean, and the standard error of its difference from `level`, in the signal's
                units. `phase` is that of `phase_windows` in rad, and `lag` is the time from the
                event in s.
            level : (channel)
                The mean of `signal` over the cycle, or over the lags before the event if there
                are any. Subtract it for the change that the mode or the event makes.
            n_averaged : (phase, channel) or (channel)
                The number of cycles or events in the mean.

            An event is left out if its window reaches beyond the record, and the attribute
            `n_left_out` counts those. The coordinate `event_time` lists the others.

        See Also
        --------
        phase_windows, event_windows : The spans for a conditional spectrum or map.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr").intershot
        >>> cycle = shot.conditional_average("GT1203", band=(10e3, 14e3), time=(0.06, 0.14))
        >>> cycle.signal.sizes
        Frozen({'phase': 32, 'channel': 16})

        Round three times of your own:

        >>> mean = shot.conditional_average(events=[0.07, 0.1, 0.13], window=(-1e-3, 2e-3))
        >>> mean.signal.sizes
        Frozen({'lag': 1500, 'channel': 16})
        """
        view = self._sample_view(time, band, channels, step=step)
        if (ref is None) == (events is None and kind is None):
            raise InputError(
                "Give either ref and band, to average over a mode's phase, or events or kind, to "
                "average round events."
            )
        if ref is None:
            if n_phases is not None:
                raise InputError("n_phases is for a mode's phase. Round events, give step.")
            return conditional.event_average(view, _find_events(view, events, kind), window, step)
        if not isinstance(ref, str) and np.size(ref) > 1:
            raise InputError("ref must be one channel. To average round events, write events=.")
        if window is not None or step is not None:
            raise InputError("window and step are for events. Over a mode's phase, give n_phases.")
        count = None if n_phases is None else check_count(n_phases, "n_phases", 2)
        mean = conditional.phase_average(view, view.find(ref, "ref"), count)
        _warn_of_noise(mean)
        return mean

    def mode_profile(
        self,
        ref: Channel | None = None,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
    ) -> xr.Dataset:
        """Measure a mode's amplitude and phase against R, and the radius of its phase inversion.

        An island's phase jumps by pi at its rational surface, and a kink's does not. The mode is
        followed as the band's strongest peak, so its frequency may drift. Of a camera, the row
        through the middle of the mode is taken. The channels' positions must be known.

        Parameters
        ----------
        $mode_profile

        Returns
        -------
        xarray.Dataset
            amplitude, amplitude_error : (channel)
                The mode's RMS without the channel's noise, and its standard error, in the signal's
                units. The channels are in the order of `R`.
            cross_phase, phase_error : (channel)
                The lag behind `ref` and its standard error in rad, or NaN where the channel does
                not see the mode.
            inversion_radius, inversion_uncertainty : scalar
                Where the phase inverts, and half the distance between the channels that see the
                mode on either side, in m. Both are NaN if it does not invert.
            row_inversion_radius : (row)
                The same radius in each row of a camera, at the height `row_z`.
            frequency : scalar
                The mode's mean frequency, in Hz.

        See Also
        --------
        modes : The modes' times and frequencies.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> profile = shot.intershot.mode_profile(time=(0.06, 0.14), band=(10e3, 14e3))
        >>> print(f"The phase inverts at R = {profile.inversion_radius:.3f} m.")
        The phase inverts at R = 2.118 m.
        """
        view = self._view(
            time, band, nfft, channels, by_sample=True, by_bin=bool(nfft), averages="segments"
        )
        row = None if ref is None else view.find(ref, "ref")
        return profiles.mode_profile(view if view.band else _round_strongest_mode(view), row)

    def _sample_view(
        self,
        time: Times,
        band: Limits,
        channels: Channels | None = None,
        *,
        step: float | None = None,
        uses: Sequence[str] = FOR_CHANNELS,
    ) -> View:
        return self._view(
            time,
            band,
            channels=channels,
            step=step,
            by_sample=True,
            by_bin=False,
            averages="samples",
            uses=uses,
        )


def _warn_of_noise(result: xr.Dataset | xr.DataArray) -> None:
    if (share := result.attrs["noise_share"]) > _MAX_NOISE_SHARE:
        warn(
            f"{result['ref'].item()} shows no steady mode in this band for {100 * share:.0f} % of "
            "the time, so its phase may be that of noise. Give the time and the band of a mode, "
            "which the method modes lists."
        )


def _find_events(view: View, events: Events, kind: str | None) -> Float64:
    check_kind(kind)
    if events is None:
        # The channels to be averaged need not be those that see the events best.
        events = _search(replace(view, rows=View.whole(view.shot).rows, band=None))
    return event_times(view, events, kind)


def _round_strongest_mode(view: View) -> View:
    """Narrow the view to the band of its strongest mode and, unless it has a list, to its time."""
    found = _search(profiles.with_radii(view))
    if not found.sizes["mode"]:
        lines = ", ".join(f"{it:.0f}" for it in found["pickup_frequency"].to_numpy()[:5])
        pickup = f", but for what seems to be pick-up at {lines} Hz" if lines else ""
        raise InputError(
            f"No mode was found{pickup}. Give the band in which to measure the profile."
        )
    mode = found.isel(mode=0)
    path, reach = mode["path_frequency"].to_numpy(), np.nan_to_num(mode["bandwidth"].item()) / 2
    band = (1 - _BAND_MARGIN) * path.min() - reach, (1 + _BAND_MARGIN) * path.max() + reach
    time = (mode["t_start"].item(), mode["t_end"].item()) if view.spans is None else None
    return view.narrowed(time, band)


def _search(view: View) -> xr.Dataset:
    # These import Numba, which is slow.
    from intershot._physics.compiling import compiling_search_on_all_cores
    from intershot._physics.modes.merging import modes_of_any

    with compiling_search_on_all_cores():
        return modes_of_any(replace(view, spans=None, nfft=None))
