"""The figures of the signal in each channel: images, movies, RMS and moments."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.typing import ColorType

from intershot._api.docstrings import fill_docstrings
from intershot._api.plot.base import Figures, check_show, draw_map, one_or_all
from intershot._plots import canvas, curves, frames, text
from intershot._plots.canvas import SomeAxes, get_axes, make_style
from intershot._plots.maps import panel_size, places_of
from intershot._plots.surfaces import Surfaces
from intershot._reader.origin import view_of
from intershot._reader.view import Channels, Limits, Times
from intershot.pipelines.core.errors import InputError

_MAX_MOVIE_FRAMES = 2000
_FRAMES_PER_PERIOD = 8


@fill_docstrings
class AmplitudePlots(Figures):
    """A part of `Plots`."""

    def images(
        self,
        *,
        at: float | Sequence[float] | None = None,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        step: float | None = None,
        denoise: Literal["svd", "wavelet"] | None = None,
        rank: int | None = None,
        ax: SomeAxes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
        surfaces: Surfaces = None,
    ) -> Any:
        """Draw the band-passed signal across the channels, at one moment or at several.

        The panels share their colours. A cross marks a channel that was interpolated.

        Parameters
        ----------
        at : float, list of float, or None
            The moments to draw, in s, with a panel for each. None draws the middle of `time`, or
            `time` itself if that is one number.
        time : (float, float), float or None
            (start, end) in s of the frames that set the colours and the denoising. One time selects
            its whole chunk. None selects the chunk of a single `at`, the span of several, or
            without `at` the whole shot.
        $filter_band
        $channels
        $frame_step
        $denoising
        ax : matplotlib.axes.Axes, list of Axes, or None
            Where to draw, with one Axes for each moment. None makes a new figure.
        $map_limits
        $map_colours
        $colorbar
        $surfaces

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray of Axes
            The axes, as an array if there are several moments.

        See Also
        --------
        shot.intershot.images : The numbers.
        movie : All the frames, as an animation.

        Examples
        --------
        Four moments in one period of a mode at 12 kHz:

        >>> shot = intershot.open("shot.zarr")
        >>> moments = 0.1 + np.arange(4) / 4 / 12e3
        >>> axes = shot.intershot.plot.images(at=moments, band=(6e3, 30e3), denoise="svd")
        >>> len(axes)
        4
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar, surfaces)
        if at is None and isinstance(time, int | float):
            at = time
        elif at is not None and time is None:
            time = self._time_around(at)
        images = self._results.images(
            time=time, band=band, channels=channels, step=step, denoise=denoise, rank=rank
        )
        moments = np.atleast_1d(images["time"][len(images) // 2] if at is None else at)
        width, height = panel_size(places_of(images))
        # The panels share one colour bar, which takes 0.4 of a single panel's width.
        axes = get_axes(ax, (width * (0.6 + 0.4 / len(moments)), height), len(moments))
        frames.draw_frames(axes, images, moments.astype(float), style)
        return one_or_all(axes)

    def movie(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        step: float | None = None,
        denoise: Literal["svd", "wavelet"] | None = None,
        rank: int | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
        surfaces: Surfaces = None,
    ) -> FuncAnimation:
        """Animate the band-passed signal across the channels, in up to 2,000 frames.

        Parameters
        ----------
        $sample_time
        $filter_band
        $channels
        step : float or None
            The time between frames, in s. None gives eight frames in a period of the band's upper
            edge or, if it has none, a frame for each sample.
        $denoising
        $ax
        $map_limits
        $map_colours
        $colorbar
        $surfaces

        Returns
        -------
        matplotlib.animation.FuncAnimation
            Call its `save("shot.gif")`, or in a notebook its `to_jshtml()`.

        See Also
        --------
        shot.intershot.images : The numbers.
        images : Single frames.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> movie = shot.intershot.plot.movie(time=(0.1, 0.1001), band=(6e3, 30e3), step=2e-5)
        >>> movie.save("mode.gif", writer="pillow")
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar, surfaces)
        limits = view_of(self._dataset).narrowed(band=band).band
        if step is None and limits is not None and 0 < limits[1] < np.inf:
            step = 1 / (_FRAMES_PER_PERIOD * limits[1])
        images = self._results.images(
            time=time, band=band, channels=channels, step=step, denoise=denoise, rank=rank
        )
        if len(images) > _MAX_MOVIE_FRAMES:
            raise InputError(
                f"That would be {len(images):,} frames, and a movie has at most "
                f"{_MAX_MOVIE_FRAMES:,}. Give a shorter time, or a longer step."
            )
        (axes,) = get_axes(ax, panel_size(places_of(images)))
        movie = frames.animate(axes, images, style)
        if ax is None:
            import matplotlib.pyplot as plt

            # A notebook would show a figure that is left open, as a still beside the movie.
            if "inline" in plt.get_backend():
                plt.close(axes.get_figure(root=True))
        return movie

    def band_rms(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
    ) -> Axes:
        """Draw each channel's RMS in a band against time.

        Parameters
        ----------
        $time
        $band
        $channels
        $ax
        $curve_style
        $colorbar

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.band_rms : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        rms = self._results.band_rms(time=time, band=band, channels=channels)
        (ax,) = get_axes(ax, canvas.WIDE)
        title = text.joined(text.subject(rms), text.band_text(rms))
        curves.draw_channels(ax, rms, "time", title, style)
        ax.set_ylim(bottom=0, auto=None)
        return ax

    def rms_map(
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
        """Draw a map of the RMS in a band.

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
        shot.intershot.rms_map : The numbers.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> ax = shot.intershot.plot.rms_map(time=(0.06, 0.14), band=(10e3, 14e3))
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('R (m)', 'z (m)')
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar, surfaces)
        rms = self._results.rms_map(time=time, band=band, channels=channels, nfft=nfft)
        return draw_map(ax, rms, rms, "size", style)

    def moments(
        self,
        *,
        time: Times = None,
        band: Limits = None,
        channels: Channels | None = None,
        show: str = "skewness",
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
        surfaces: Surfaces = None,
    ) -> Axes:
        """Draw a map of the signal's skewness, excess kurtosis or standard deviation.

        Parameters
        ----------
        $moments_time
        $filter_band
        $channels
        show : "skewness", "kurtosis" or "deviation"
            What to draw.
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
        shot.intershot.moments : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar, surfaces)
        check_show([show], ["skewness", "kurtosis", "deviation"])
        result = self._results.moments(time=time, band=band, channels=channels)
        return draw_map(
            ax, result, result[show], "size" if show == "deviation" else "signed", style
        )

    def _time_around(self, moments: float | Sequence[float]) -> Limits:
        """Return a `time` that holds the moments: the only one, or their span and a margin."""
        first, last = float(np.min(moments)), float(np.max(moments))
        if first == last:
            return first
        sample = 1 / view_of(self._dataset).shot.sample_rate
        return first - sample, last + sample
