"""The figures of how fluctuations relate and travel across the channels."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

import math

from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.typing import ColorType

from intershot._api.accessor.base import warn
from intershot._api.docstrings import fill_docstrings
from intershot._api.plot.base import Figures, check_show, draw_map
from intershot._plots import canvas, curves, planes, text
from intershot._plots.canvas import get_axes, make_style
from intershot._plots.surfaces import Surfaces
from intershot._reader.view import Channel, Channels, Limits, Times
from intershot.pipelines.core.errors import InputError


@fill_docstrings
class PropagationPlots(Figures):
    """A part of `Plots`."""

    def coherence_map(
        self,
        ref: Channel | None = None,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        show: str = "coherence",
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
        surfaces: Surfaces = None,
    ) -> Axes:
        """Draw a map of the coherence or the phase in a band. A star marks `ref`.

        Parameters
        ----------
        $optional_reference
        $times
        $band
        $channels
        $nfft
        show : "coherence" or "phase"
            What to draw. The phase, also called "cross_phase", is in rad, and positive where a
            channel lags `ref`.
        $ax
        $map_limits
        $map_colours
        $colorbar
        $surfaces

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.coherence_map : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar, surfaces)
        (show,) = check_show([show], ["coherence", "phase"])
        result = self._results.coherence_map(
            ref, time=time, band=band, channels=channels, nfft=nfft
        )
        if show == "phase":
            return draw_map(ax, result, result["cross_phase"], "phase", style)
        return draw_map(ax, result, result["coherence"], "coherence", style)

    def phase_velocity(
        self,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
        surfaces: Surfaces = None,
    ) -> Axes:
        """Draw a map of the upward phase velocity between vertical neighbours.

        Parameters
        ----------
        $times
        $band
        $channels
        $nfft
        $ax
        $map_limits
        $map_colours
        $colorbar
        $surfaces

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.phase_velocity : The numbers, and the method.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar, surfaces)
        result = self._results.phase_velocity(time=time, band=band, channels=channels, nfft=nfft)
        return draw_map(ax, result, result["velocity"], "signed with outliers", style)

    def correlation(
        self,
        ref: Channel,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        max_lag: float | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
    ) -> Axes:
        """Draw each channel's cross-correlation with a reference channel, against the lag.

        A curve peaks at -d if its channel lags `ref` by d.

        Parameters
        ----------
        $reference
        $times
        $correlation_band
        $channels
        $nfft
        max_lag : float or None
            The largest lag to draw on either side, in s. None draws half a segment.
        $ax
        $curve_style
        $colorbar

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.correlation : The numbers.
        correlation_image : A map at one lag.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        result = self._results.correlation(ref, time=time, band=band, channels=channels, nfft=nfft)
        if max_lag is not None:
            if not max_lag >= 0:
                raise InputError(f"max_lag must be a positive number of seconds, not {max_lag!r}.")
            # As for analysis.max_lag, this is taken to be in samples or in µs.
            if max(1, 2 * (longest := float(abs(result["lag"]).max()))) <= max_lag < math.inf:
                warn(f"max_lag is in seconds, and the lags reach only {longest:g}.")
            result = result.sel(lag=slice(-max_lag, max_lag))
        (ax,) = get_axes(ax, canvas.WIDE)
        title = text.joined(text.subject(result), text.time_text(result), text.band_text(result))
        curves.draw_channels(ax, result, "lag", title, style)
        return ax

    def correlation_image(
        self,
        ref: Channel,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        lag: float = 0.0,
        ax: Axes | None = None,
        vmin: float | None = -1,
        vmax: float | None = 1,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
        surfaces: Surfaces = None,
    ) -> Axes:
        """Draw a map of the cross-correlation with a reference channel, at one lag.

        Parameters
        ----------
        $reference
        $times
        $correlation_band
        $channels
        $nfft
        lag : float
            The lag in s, which is rounded to a sample. The channels that lag `ref` by d stand out
            at -d.
        $ax
        vmin, vmax : float or None
            The limits of the colours, or of a profile's y axis. None fits them to the values.
        $map_colours
        $colorbar
        $surfaces

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.correlation : The numbers.
        correlation : Curves against the lag.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar, surfaces)
        result = self._results.correlation(ref, time=time, band=band, channels=channels, nfft=nfft)
        if abs(lag) > (longest := float(abs(result["lag"]).max())):
            raise InputError(f"lag is in seconds, and reaches only {longest:g}.")
        result = result.sel(lag=lag, method="nearest")
        size, units = text.scale_for(longest, "s")
        result.attrs["long_name"] += f" at a lag of {float(result['lag']) / size:.4g} {units}"
        return draw_map(ax, result, result, "signed", style)

    def wavenumber_spectrum(
        self,
        ref: Channels | None = None,
        cmp: Channels | None = None,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
    ) -> Axes:
        """Draw S(k, f), the power against wavenumber and frequency, in logarithmic colours.

        Parameters
        ----------
        $wavenumber_pairs
        $sample_times
        $band
        $channels
        $raw_nfft
        $ax
        $colour_style
        $colorbar

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.wavenumber_spectrum : The numbers, and the method.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        result = self._results.wavenumber_spectrum(
            ref, cmp, time=time, band=band, channels=channels, nfft=nfft
        )
        (ax,) = get_axes(ax, canvas.SQUARE)
        planes.draw_wavenumbers(ax, result, style)
        return ax
