"""The figures of conditional analysis: spans, mean waveforms and a mode's profile."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.typing import ColorType

from intershot._api.docstrings import fill_docstrings
from intershot._api.events import Events
from intershot._api.plot.base import Figures, check_show, one_or_all
from intershot._plots import canvas, conditional, text
from intershot._plots.canvas import SomeAxes, Style, get_axes, make_style
from intershot._plots.maps import panel_size, places_of
from intershot._plots.surfaces import Surfaces
from intershot._plots.traces import Signal
from intershot._reader import origin
from intershot._reader.view import Channel, Channels, Limits, Times
from intershot.pipelines.core.errors import InputError

# More cycles than this would blur into a block.
_MAX_CYCLES = 20


@fill_docstrings
class ConditionalPlots(Figures):
    """A part of `Plots`."""

    def phase_windows(
        self,
        ref: Channel,
        band: Limits,
        phase: float = 0.0,
        width: float = math.pi / 2,
        *,
        time: Times = None,
        ax: Axes | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Axes:
        """Draw the band-passed signal of `ref`, and shade the first 20 spans at a mode's phase.

        Parameters
        ----------
        $phase_windows
        $ax
        $span_style

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.phase_windows : The numbers.

        Examples
        --------
        >>> plot = intershot.open("shot.zarr").intershot.plot
        >>> ax = plot.phase_windows("GT1203", (10e3, 14e3), time=(0.1, 0.101), label="crests")
        """
        style = make_style(None, None, None, label, color)
        windows = self._results.phase_windows(ref, band, phase, width, time=time)
        shown = windows[:_MAX_CYCLES]
        count = f"{len(windows):,} spans"
        count = count if len(shown) == len(windows) else f"the first {len(shown)} of {count}"
        return self._draw_spans(ax, shown, ref, band, count, style)

    def event_windows(
        self,
        events: Events = None,
        window: tuple[float, float] | None = None,
        *,
        kind: Literal["burst", "crash"] | None = None,
        time: Times = None,
        ref: Channel | None = None,
        ax: Axes | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Axes:
        """Draw a channel's signal, and shade the spans round events.

        Parameters
        ----------
        $events
        $event_time
        ref : str, int or None
            The channel to draw. None takes the first that is not masked.
        $ax
        $span_style

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.event_windows : The numbers.

        Examples
        --------
        >>> plot = intershot.open("shot.zarr").intershot.plot
        >>> ax = plot.event_windows([0.07, 0.1, 0.13], (-5e-3, -1e-3), ref="GT1203")
        """
        style = make_style(None, None, None, label, color)
        windows = self._all_results.event_windows(events, window, kind=kind, time=time)
        if ref is None:
            ref = str(self._results.health()["masked"].idxmin().item())
        return self._draw_spans(ax, windows, ref, None, f"{len(windows):,} spans", style)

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
        show: Literal["curves", "image", "maps"] | None = None,
        at: float | Sequence[float] | None = None,
        ax: SomeAxes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
        surfaces: Surfaces = None,
    ) -> Any:
        """Draw the mean signal over a mode's phase or round events, less each channel's level.

        Parameters
        ----------
        $conditional_average
        show : "curves", "image", "maps" or None
            A curve for each channel in a band of one standard error, colours against the phase or
            lag and the position along a line, or a map at each of `at`. None suits the channels.
        at : float, list of float, or None
            The maps' phases in rad, or their lags in s. None takes four that are evenly spaced.
        ax : matplotlib.axes.Axes, list of Axes, or None
            Where to draw, with one Axes for each map. None makes a new figure.
        $map_limits
        $map_colours
        $colorbar
        $surfaces

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray of Axes
            The axes, as an array if there are several maps.

        See Also
        --------
        shot.intershot.conditional_average : The numbers.

        Examples
        --------
        >>> plot = intershot.open("shot.zarr").intershot.plot
        >>> mode = {"band": (10e3, 14e3), "time": (0.06, 0.14)}
        >>> crest, trough = plot.conditional_average("GT1203", at=[0, np.pi], **mode)
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar, surfaces)
        if show is not None:
            check_show([show], ["curves", "image", "maps"])
        if at is not None and show not in (None, "maps"):
            raise InputError('at is for show="maps".')
        mean = self._results.conditional_average(
            ref,
            events=events,
            window=window,
            kind=kind,
            time=time,
            band=band,
            channels=channels,
            step=step,
            n_phases=n_phases,
        )
        chosen = show or ("maps" if at is not None else conditional.usual_view(mean))
        if chosen == "maps":
            moments = conditional.moments_of(mean, at)
            width, height = panel_size(places_of(mean))
            # The panels share one colour bar, which takes 0.4 of a single panel's width.
            axes = get_axes(ax, (width * (0.6 + 0.4 / len(moments)), height), len(moments))
            conditional.draw_maps(axes, mean, moments, style)
        else:
            axes = get_axes(ax, canvas.WIDE)
            draw = conditional.draw_curves if chosen == "curves" else conditional.draw_image
            draw(axes[0], mean, style)
        return one_or_all(axes)

    def mode_profile(
        self,
        ref: Channel | None = None,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        ax: SomeAxes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        surfaces: Surfaces = None,
    ) -> Any:
        """Draw a mode's amplitude and phase against R, in two panels.

        A dashed line marks the phase inversion, in a band as wide as its uncertainty. A noisy
        channel that does not see the mode is pale. `vmin` and `vmax` limit the amplitude's axis.

        Parameters
        ----------
        $mode_profile
        ax : list of two matplotlib.axes.Axes, or None
            Where to draw. None makes a new figure.
        $map_limits
        $map_colours
        $surfaces

        Returns
        -------
        numpy.ndarray of matplotlib.axes.Axes
            The axes of the amplitude and of the phase. Pass them as `ax` to overlay another mode.

        See Also
        --------
        shot.intershot.mode_profile : The numbers.

        Examples
        --------
        >>> plot = intershot.open("shot.zarr").intershot.plot
        >>> amplitude, phase = plot.mode_profile(time=(0.06, 0.14), band=(10e3, 14e3))
        """
        style = make_style(vmin, vmax, cmap, label, color, surfaces=surfaces)
        profile = self._results.mode_profile(
            ref, time=time, band=band, channels=channels, nfft=nfft
        )
        axes = get_axes(ax, (5.2, 2.2), 2, is_stacked=True)
        conditional.draw_profile(axes, profile, style)
        return np.array(axes)

    def _draw_spans(
        self,
        ax: Axes | None,
        windows: xr.DataArray,
        ref: Channel,
        band: Limits,
        count: str,
        style: Style,
    ) -> Axes:
        """Draw the signal of `ref` from somewhat before the spans to somewhat after them."""
        start, end = float(windows.min()), float(windows.max())
        margin = (end - start) / (len(windows) + 1)
        whole = origin.view_of(self._dataset)
        view = whole.narrowed((start - margin, end + margin), band)
        signal = Signal(replace(view, rows=np.array([whole.find(ref, "ref")])), None)
        (ax,) = get_axes(ax, canvas.WIDE)
        title = text.joined(text.short(windows.attrs["shot"]), text.band_text(windows), count)
        conditional.draw_spans(ax, windows, signal, title, style)
        return ax
