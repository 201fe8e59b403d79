"""The figures of the spectra of one channel or of one pair."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.typing import ColorType

from intershot._api.docstrings import fill_docstrings
from intershot._api.plot.base import Figures, check_show, meaning_of, one_or_all
from intershot._physics.pairs import check_stored_statistic
from intershot._plots import canvas, curves, planes, text
from intershot._plots.canvas import SomeAxes, get_axes, make_style
from intershot._reader.origin import view_of
from intershot._reader.view import Channel, Limits, Times, as_names


@fill_docstrings
class SpectraPlots(Figures):
    """A part of `Plots`."""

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
        colorbar: bool = True,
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
        $colorbar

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
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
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
        colorbar: bool = True,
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
            What to draw: "coherence", "phase", "power", "correlation", "ref_power", "cmp_power",
            "n_segments", or another statistic that the run stored. "cross_phase", "cross_power"
            and "cross_correlation" are the same as the words without "cross_".
        $ax
        vmin, vmax : float or None
            The limits of the colours, in the units of the colour bar. None chooses them.
        cmap : str, matplotlib.colors.Colormap or None
            The colour map. None chooses one that suits the quantity.
        label : str or None
            A curve's name for a legend. None gives it no name.
        color : Matplotlib colour or None
            A curve's colour. None takes the next colour of the axes.
        $colorbar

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
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        pair = self._results.pair(ref, cmp, time=time, band=band, nfft=nfft, step=step)
        choices = [str(name) for name in pair.data_vars]
        show = meaning_of(show, choices)
        check_stored_statistic(view_of(self._dataset), pair, show)
        check_show([show], choices)
        (ax,) = get_axes(ax, canvas.WIDE)
        draw = curves.draw_series if pair[show].ndim == 1 else planes.draw_against_time
        draw(ax, pair[show], text.subject(pair), style)
        return ax

    def average(
        self,
        ref: Channel,
        cmp: Channel,
        *,
        time: Times = None,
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
        colorbar: bool = True,
    ) -> Any:
        """Draw a pair's mean cross-power, coherence and phase against frequency.

        A dashed line marks the coherence's significance level. The phase is drawn only where the
        coherence is above it, with error bars of one standard deviation.

        Parameters
        ----------
        $pair
        $times
        $band
        $nfft
        $confidence
        show : str or list of str
            The panels to draw, from the top down: any of "power", "coherence" and "phase".
            "cross_power" and "cross_phase" are the same as "power" and "phase".
        ax : matplotlib.axes.Axes, list of Axes, or None
            Where to draw, with one Axes for each panel. None makes a new figure.
        $curve_style
        $colorbar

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
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        panels = check_show(as_names(show), curves.PANELS)
        mean = self._results.average(
            ref, cmp, time=time, band=band, nfft=nfft, confidence=confidence
        )
        axes = get_axes(ax, (6.0, 1.2 + 2 / len(panels)), len(panels), is_stacked=True)
        curves.draw_average(axes, panels, mean, confidence, style)
        return one_or_all(axes)

    def bicoherence(
        self,
        ref: Channel,
        cmp: Channel | None = None,
        *,
        time: Times = None,
        band: Limits = None,
        nfft: int | None = None,
        ax: Axes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
    ) -> Axes:
        """Draw the squared bicoherence against f1 and f2.

        A line on the colour bar marks the level that noise stays below with a probability of 95 %.

        Parameters
        ----------
        $bicoherence_channels
        $sample_times
        $bicoherence_band
        $raw_nfft
        $ax
        $colour_style
        $colorbar

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.bicoherence : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        result = self._results.bicoherence(ref, cmp, time=time, band=band, nfft=nfft)
        (ax,) = get_axes(ax, canvas.SQUARE)
        planes.draw_bicoherence(ax, result, style)
        return ax
