"""The figures of the signal itself: its traces and its scalogram."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.typing import ColorType

from intershot._api.accessor.base import Selection
from intershot._api.docstrings import fill_docstrings
from intershot._api.plot.base import Figures, check_show, one_or_all
from intershot._plots import canvas
from intershot._plots.canvas import SomeAxes, get_axes, make_style
from intershot._plots.scalogram import draw_scalogram
from intershot._plots.traces import Signal, draw_image, draw_stack
from intershot._reader.view import Channel, Channels, Limits

_INCHES_PER_TRACE, _MOST_INCHES = 0.3, 9.0


@fill_docstrings
class SignalPlots(Figures, Selection):
    """A part of `Plots`."""

    def traces(
        self,
        channels: Channels | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        step: float | None = None,
        show: Literal["curves", "image"] = "curves",
        ax: SomeAxes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
    ) -> Any:
        """Draw the raw or filtered signal against time, stacked or as a time-radius image.

        Each pixel shows the extremes of its samples, so no spike is lost, and zooming in reads the
        single samples. Each diagnostic of a combination has a panel and a scale of its own.

        Parameters
        ----------
        $channels
        $sample_time
        band : (float, float) or None
            (low, high) in Hz, with None for an open end. The signal is filtered to it, forwards and
            backwards, by a fourth-order Butterworth filter. None gives the raw signal, unless the
            Dataset was narrowed to a band.
        step : float or None
            The time that a bin covers, in s, at any zoom. None fits the bins to the pixels.
        show : "curves" or "image"
            "curves" stacks a curve for each channel, which is grey where the channel is masked.
            "image" draws colours against R or z for channels along a line, and otherwise against
            the channels in their order.
        ax : matplotlib.axes.Axes, list of Axes, or None
            Where to draw, with one Axes for each diagnostic. None makes a new figure.
        vmin, vmax : float or None
            The limits of the colours, or of the curves' y axis. None fits them to the extremes.
        cmap : str, matplotlib.colors.Colormap or None
            The image's colour map. None takes one from blue to red.
        label : str or None
            The curves' name in a legend.
        color : Matplotlib colour or None
            The curves' colour. None takes the next colour of the axes.
        $colorbar

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray of Axes
            The axes, as an array if there are several diagnostics. Pass them as `ax` to overlay
            another band on the same scale.

        See Also
        --------
        shot.intershot.traces : The numbers.

        Examples
        --------
        >>> plot = intershot.open("shot.zarr").intershot.plot
        >>> ax = plot.traces("1201-1204", time=(0.1, 0.101), label="raw")
        >>> ax = plot.traces("1201-1204", time=(0.1, 0.101), band=(6e3, 30e3), label="mode", ax=ax)
        >>> plot.traces("1201-1208", band=(6e3, 30e3), show="image").get_ylabel()
        'R (m)'
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        check_show([show], ["curves", "image"])
        view = self._view(time, band, None, channels, step=step, by_sample=True, by_bin=False)
        groups = [view.rows[places] for places in view.shot.by_diagnostic(view.rows)]
        signals = [Signal(replace(view, rows=rows), step) for rows in groups]
        width, height = canvas.WIDE
        if show == "curves":
            height = max(height, 1 + _INCHES_PER_TRACE * max(map(len, groups)))
        size = width, min(height, _MOST_INCHES / len(groups))
        axes = get_axes(ax, size, len(groups), is_stacked=True)
        for panel, signal in zip(axes, signals, strict=True):
            (draw_stack if show == "curves" else draw_image)(panel, signal, style)
        return one_or_all(axes)

    def scalogram(
        self,
        ref: Channel,
        *,
        time: Limits = None,
        band: Limits = None,
        n_cycles: float = 6,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
    ) -> Axes:
        """Draw a channel's Morlet wavelet amplitude, against time and a logarithmic frequency.

        The cone of influence is hatched. A pixel shows the largest of the values that it covers.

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
        $ax
        $colour_style
        $colorbar

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.scalogram : The numbers, and their normalisation.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> ax = shot.intershot.plot.scalogram("GT1203", time=(0.03, 0.05), band=(5e3, 100e3))
        >>> ax.get_ylabel()
        'frequency (kHz)'
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        amplitude = self._results.scalogram(ref, time=time, band=band, n_cycles=n_cycles)
        (ax,) = get_axes(ax, canvas.WIDE)
        draw_scalogram(ax, amplitude, style)
        return ax
