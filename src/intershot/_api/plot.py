"""Defines `shot.intershot.plot`, which has a figure for each of the accessor's results.

Each method gets its result from the accessor, and `_plots` draws it. A line such as `$time` in a
docstring stands for a parameter that `docstrings.py` describes.
"""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.typing import ColorType

from intershot._api.docstrings import fill_docstrings
from intershot._physics.pairs import check_stored_statistic
from intershot._plots import canvas, curves, frames, mode_numbers, planes, text
from intershot._plots.canvas import SomeAxes, Style, get_axes, make_style
from intershot._plots.health import draw_health
from intershot._plots.maps import ColourScale, draw_variable, mark_reference, panel_size, places_of
from intershot._plots.modes import draw_structure
from intershot._reader.dataset import view_of
from intershot._reader.view import Channel, Channels, Limits, check_count
from intershot.pipelines.core.errors import InputError

if TYPE_CHECKING:
    from intershot._api.accessor import Accessor

_MAX_MOVIE_FRAMES = 2000
_FRAMES_PER_PERIOD = 8
_LEGEND_INCHES = 0.8


@fill_docstrings
class Plots:
    """Draws a shot's results with Matplotlib. It is `shot.intershot.plot`.

    A figure takes the arguments of the accessor's method of the same name, and some that say where
    and how to draw. It returns its axes, and passing those back as `ax` overlays another time or
    shot. Channels along a line give profiles in place of maps.

    Parameters
    ----------
    accessor, dataset : Accessor, xarray.Dataset
        The accessor that computes the results, and its Dataset. The accessor passes both.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> plot = intershot.open("shot.zarr").intershot.plot
    >>> figure, (left, right) = plt.subplots(1, 2, layout="constrained")
    >>> ax = plot.spectrogram("GT1203", ax=left)
    >>> ax = plot.coherence_map("GT1203", time=(0.06, 0.14), band=12e3, ax=right)
    """

    def __init__(self, accessor: Accessor, dataset: xr.Dataset) -> None:
        self._results = accessor
        self._dataset = dataset

    def health(
        self, *, time: Limits = None, channels: Channels | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw where the channels are, and mark those that are flagged for half the time or more.

        Parameters
        ----------
        $time
        $channels
        $ax

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.health : The numbers.
        """
        health = self._results.health(time=time, channels=channels)
        width, height = panel_size(places_of(health))
        (ax,) = get_axes(ax, (width + _LEGEND_INCHES, height))
        draw_health(ax, health)
        return ax

    def spectrogram(
        self,
        ref: Channel | None = None,
        cmp: Channel | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        step: float | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Axes:
        """Draw the power against time and frequency, in logarithmic colours.

        Where there are more bins or times than pixels, a pixel shows the largest of its values, so
        that no narrow line is lost.

        Parameters
        ----------
        $spectrogram_channels
        $time
        $band
        $nfft
        $spectrum_step
        $ax
        $colour_style

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.spectrogram : The numbers.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> ax = shot.intershot.plot.spectrogram("GT1203", band=(0, 150e3))
        >>> ax.get_ylabel()
        'frequency (kHz)'
        >>> ax.figure.savefig("spectrogram.png")
        """
        style = make_style(vmin, vmax, cmap, label, color)
        power = self._results.spectrogram(ref, cmp, time=time, band=band, nfft=nfft, step=step)
        (ax,) = get_axes(ax, canvas.WIDE)
        title = text.subject(power)
        if ref is None:
            title = text.joined(title, "mean of the channels")
        planes.draw_against_time(ax, power, title, style)
        return ax

    def pair(
        self,
        ref: Channel,
        cmp: Channel,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        step: float | None = None,
        show: str = "coherence",
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Axes:
        """Draw one of a pair's statistics against time.

        It is drawn in colour against frequency or lag, or as a curve if it is one number a chunk.

        Parameters
        ----------
        $pair
        $time
        $band
        $nfft
        $spectrum_step
        show : str
            The variable to draw: "coherence", "cross_phase", "cross_power", "cross_correlation",
            "ref_power", "cmp_power", "n_segments", or another statistic that the run stored.
        $ax
        vmin, vmax : float or None
            The limits of the colours, in the units of the colour bar. None chooses them.
        cmap : str, matplotlib.colors.Colormap or None
            The colour map. None chooses one that suits the quantity.
        label : str or None
            A curve's name for a legend. None gives it no name.
        color : Matplotlib colour or None
            A curve's colour. None takes the next colour of the axes.

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.pair : The numbers.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> ax = shot.intershot.plot.pair("GT1203", "GT1303", show="cross_phase")
        """
        style = make_style(vmin, vmax, cmap, label, color)
        pair = self._results.pair(ref, cmp, time=time, band=band, nfft=nfft, step=step)
        check_stored_statistic(view_of(self._dataset), pair, show)
        _check_show([show], [str(name) for name in pair.data_vars])
        (ax,) = get_axes(ax, canvas.WIDE)
        draw = curves.draw_series if pair[show].ndim == 1 else planes.draw_against_time
        draw(ax, pair[show], text.subject(pair), style)
        return ax

    def average(
        self,
        ref: Channel,
        cmp: Channel,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        confidence: float = 0.95,
        show: str | Sequence[str] = curves.PANELS,
        ax: SomeAxes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Any:
        """Draw a pair's mean cross-power, coherence and phase against frequency.

        A dashed line marks the coherence's significance level. The phase is drawn only where the
        coherence is above it, with error bars of one standard deviation.

        Parameters
        ----------
        $pair
        $time
        $band
        $nfft
        $confidence
        show : str or list of str
            The panels to draw, from the top down: any of "power", "coherence" and "phase".
        ax : matplotlib.axes.Axes, list of Axes, or None
            Where to draw, with one Axes for each panel. None makes a new figure.
        $curve_style

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray of Axes
            The axes, as an array if there are several panels. Pass them as `ax` to overlay another
            time, pair or shot.

        See Also
        --------
        shot.intershot.average : The numbers.

        Examples
        --------
        Compare the times before and during a mode:

        >>> plot = intershot.open("shot.zarr").intershot.plot
        >>> axes = plot.average("GT1203", "GT1303", time=(0.02, 0.04), label="before")
        >>> axes = plot.average("GT1203", "GT1303", time=(0.06, 0.14), label="during", ax=axes)
        >>> len(axes)
        3
        """
        style = make_style(vmin, vmax, cmap, label, color)
        panels = [show] if isinstance(show, str) else list(show)
        _check_show(panels, curves.PANELS)
        mean = self._results.average(
            ref, cmp, time=time, band=band, nfft=nfft, confidence=confidence
        )
        axes = get_axes(ax, (6.0, 1.2 + 2 / len(panels)), len(panels), is_stacked=True)
        curves.draw_average(axes, panels, mean, confidence, style)
        return _one_or_all(axes)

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
        style = make_style(vmin, vmax, cmap, label, color)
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
        return _one_or_all(axes)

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
        style = make_style(vmin, vmax, cmap, label, color)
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
    ) -> Axes:
        """Draw each channel's RMS in a band against time.

        Parameters
        ----------
        $time
        $band
        $channels
        $ax
        $curve_style

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.band_rms : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color)
        rms = self._results.band_rms(time=time, band=band, channels=channels)
        (ax,) = get_axes(ax, canvas.WIDE)
        title = text.joined(text.subject(rms), text.band_text(rms))
        curves.draw_channels(ax, rms, "time", title, style)
        ax.set_ylim(bottom=0, auto=None)
        return ax

    def rms_map(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Axes:
        """Draw a map of the RMS in a band.

        Parameters
        ----------
        $time
        $band
        $channels
        $nfft
        $ax
        $map_limits
        $map_colours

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
        style = make_style(vmin, vmax, cmap, label, color)
        rms = self._results.rms_map(time=time, band=band, channels=channels, nfft=nfft)
        return _draw_map(ax, rms, rms, "size", style)

    def coherence_map(
        self,
        ref: Channel | None = None,
        *,
        time: Limits = None,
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
    ) -> Axes:
        """Draw a map of the coherence or the phase in a band. A star marks `ref`.

        Parameters
        ----------
        $optional_reference
        $time
        $band
        $channels
        $nfft
        show : "coherence" or "phase"
            What to draw. The phase is in rad, and positive where a channel lags `ref`.
        $ax
        $map_limits
        $map_colours

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.coherence_map : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color)
        _check_show([show], ["coherence", "phase"])
        result = self._results.coherence_map(
            ref, time=time, band=band, channels=channels, nfft=nfft
        )
        if show == "phase":
            return _draw_map(ax, result, result["cross_phase"], "phase", style)
        return _draw_map(ax, result, result["coherence"], "coherence", style)

    def phase_velocity(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Axes:
        """Draw a map of the upward phase velocity between vertical neighbours.

        Parameters
        ----------
        $time
        $band
        $channels
        $nfft
        $ax
        $map_limits
        $map_colours

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.phase_velocity : The numbers, and the method.
        """
        style = make_style(vmin, vmax, cmap, label, color)
        result = self._results.phase_velocity(time=time, band=band, channels=channels, nfft=nfft)
        return _draw_map(ax, result, result["velocity"], "signed with outliers", style)

    def correlation(
        self,
        ref: Channel,
        *,
        time: Limits = None,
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
    ) -> Axes:
        """Draw each channel's cross-correlation with a reference channel, against the lag.

        A curve peaks at -d if its channel lags `ref` by d.

        Parameters
        ----------
        $reference
        $time
        $correlation_band
        $channels
        $nfft
        max_lag : float or None
            The largest lag to draw on either side, in s. None draws half a segment.
        $ax
        $curve_style

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.correlation : The numbers.
        correlation_image : A map at one lag.
        """
        style = make_style(vmin, vmax, cmap, label, color)
        result = self._results.correlation(ref, time=time, band=band, channels=channels, nfft=nfft)
        if max_lag is not None:
            result = result.sel(lag=slice(-max_lag, max_lag))
        (ax,) = get_axes(ax, canvas.WIDE)
        title = text.joined(text.subject(result), text.time_text(result), text.band_text(result))
        curves.draw_channels(ax, result, "lag", title, style)
        return ax

    def correlation_image(
        self,
        ref: Channel,
        *,
        time: Limits = None,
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
    ) -> Axes:
        """Draw a map of the cross-correlation with a reference channel, at one lag.

        Parameters
        ----------
        $reference
        $time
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

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.correlation : The numbers.
        correlation : Curves against the lag.
        """
        style = make_style(vmin, vmax, cmap, label, color)
        result = self._results.correlation(ref, time=time, band=band, channels=channels, nfft=nfft)
        if abs(lag) > (longest := float(abs(result["lag"]).max())):
            raise InputError(f"lag is in seconds, and reaches only {longest:g}.")
        result = result.sel(lag=lag, method="nearest")
        size, units = text.scale_for(longest, "s")
        result.attrs["long_name"] += f" at a lag of {float(result['lag']) / size:.4g} {units}"
        return _draw_map(ax, result, result, "signed", style)

    def wavenumber_spectrum(
        self,
        ref: Channels | None = None,
        cmp: Channels | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Axes:
        """Draw S(k, f), the power against wavenumber and frequency, in logarithmic colours.

        Parameters
        ----------
        $wavenumber_pairs
        $sample_time
        $band
        $channels
        $raw_nfft
        $ax
        $colour_style

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.wavenumber_spectrum : The numbers, and the method.
        """
        style = make_style(vmin, vmax, cmap, label, color)
        result = self._results.wavenumber_spectrum(
            ref, cmp, time=time, band=band, channels=channels, nfft=nfft
        )
        (ax,) = get_axes(ax, canvas.SQUARE)
        planes.draw_wavenumbers(ax, result, style)
        return ax

    def bicoherence(
        self,
        ref: Channel,
        cmp: Channel | None = None,
        *,
        time: Limits = None,
        band: Limits = None,
        nfft: int | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Axes:
        """Draw the squared bicoherence against f1 and f2.

        A line on the colour bar marks the level that noise stays below with a probability of 95 %.

        Parameters
        ----------
        $bicoherence_channels
        $sample_time
        $bicoherence_band
        $raw_nfft
        $ax
        $colour_style

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.bicoherence : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color)
        result = self._results.bicoherence(ref, cmp, time=time, band=band, nfft=nfft)
        (ax,) = get_axes(ax, canvas.SQUARE)
        planes.draw_bicoherence(ax, result, style)
        return ax

    def moments(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        show: str = "skewness",
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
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

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.moments : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color)
        _check_show([show], ["skewness", "kurtosis", "deviation"])
        result = self._results.moments(time=time, band=band, channels=channels)
        return _draw_map(
            ax, result, result[show], "size" if show == "deviation" else "signed", style
        )

    def mode(
        self,
        index: int = 0,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        ax: SomeAxes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Any:
        """Draw maps of a coherent mode's amplitude and phase, in two panels.

        The arguments from `vmin` on apply to the amplitude's panel only.

        Parameters
        ----------
        index : int
            The mode's place among those that `shot.intershot.modes` finds. 0 is the strongest.
        $time
        $modes_band
        $channels
        ax : list of two matplotlib.axes.Axes, or None
            Where to draw. None makes a new figure.
        $map_limits
        $map_colours

        Returns
        -------
        numpy.ndarray of matplotlib.axes.Axes
            The axes of the amplitude and of the phase.

        See Also
        --------
        shot.intershot.modes : The numbers.

        Examples
        --------
        >>> shot = intershot.open("shot.zarr")
        >>> amplitude, phase = shot.intershot.plot.mode(0)
        >>> print(amplitude.get_title())
        12 kHz
        0.042 to 0.14 s
        """
        style = make_style(vmin, vmax, cmap, label, color)
        modes = self._results.modes(time=time, band=band, channels=channels)
        if check_count(index, "index", 0) >= modes.sizes["mode"]:
            raise InputError(f"There is no mode {index}: {modes.sizes['mode']} were found.")
        axes = get_axes(ax, panel_size(places_of(modes)), 2)
        draw_structure(axes, modes.isel(mode=index), style)
        return np.array(axes)

    def mode_number(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        show: Literal["phi", "theta"] | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Axes:
        """Draw each channel's phase lag against its angle, with the line of the best mode number.

        The other angle's part of the lag is taken out. A reversed channel is drawn corrected, and
        a cross marks what it measured. If the number cannot be told, the lags are drawn alone.

        Parameters
        ----------
        $sample_time
        $band
        $channels
        $array_nfft
        show : "phi", "theta" or None
            The angle to draw against. None takes phi, unless the channels differ only in theta.
        $ax
        $curve_style

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.mode_number : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color)
        result = self._results.mode_number(time=time, band=band, channels=channels, nfft=nfft)
        angle = show or mode_numbers.usual_angle(result)
        _check_show([angle], [name for name in ("phi", "theta") if name in result.coords])
        (ax,) = get_axes(ax, canvas.WIDE)
        mode_numbers.draw_fit(ax, result, angle, style)
        return ax

    def mode_number_spectrogram(
        self,
        *,
        time: Limits = None,
        band: Limits = None,
        channels: Channels | None = None,
        nfft: int | None = None,
        step: float | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
    ) -> Axes:
        """Draw a spectrogram coloured by the toroidal number n, blank where it cannot be told.

        With the default colours, n = 0 is grey, and a rare n beyond the colour bar is black.

        Parameters
        ----------
        $sample_time
        $band
        $channels
        $array_nfft
        $array_step
        $ax
        $colour_style

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.mode_number_spectrogram : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color)
        numbers = self._results.mode_number_spectrogram(
            time=time, band=band, channels=channels, nfft=nfft, step=step
        )
        (ax,) = get_axes(ax, canvas.WIDE)
        mode_numbers.draw_spectrogram(ax, numbers, style)
        return ax

    def _time_around(self, moments: float | Sequence[float]) -> Limits:
        """Return a `time` that holds the moments: the only one, or their span and a margin."""
        first, last = float(np.min(moments)), float(np.max(moments))
        if first == last:
            return first
        sample = 1 / view_of(self._dataset).shot.sample_rate
        return first - sample, last + sample


def _draw_map(
    ax: Axes | None,
    result: xr.Dataset | xr.DataArray,
    shown: xr.DataArray,
    scale: ColourScale,
    style: Style,
) -> Axes:
    """Draw `shown`, with the title and the reference channel of the `result` that it is part of."""
    (ax,) = get_axes(ax, panel_size(places_of(shown)))
    draw_variable(ax, shown, scale, style)
    if "ref" in result.coords and "channel" in result.dims:
        mark_reference(ax, result, str(result["ref"].item()))
    canvas.set_title(ax, text.map_title(result))
    return ax


def _check_show(chosen: list[str], choices: Sequence[str]) -> None:
    if not chosen or set(chosen) - set(choices):
        raise InputError(f"show must be among {', '.join(choices)}, not {', '.join(chosen)}.")


def _one_or_all(axes: list[Axes]) -> Any:
    """Return one Axes as it is and several as an array, as `pyplot.subplots` does."""
    return axes[0] if len(axes) == 1 else np.array(axes)
