"""The figures of modes and their mode numbers."""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.typing import ColorType

from intershot._api.docstrings import fill_docstrings
from intershot._api.plot.base import Figures, check_show, one_or_all
from intershot._plots import canvas, locked_modes, mode_numbers
from intershot._plots.canvas import SomeAxes, get_axes, make_style
from intershot._plots.maps import panel_size, places_of
from intershot._plots.modes import draw_structure
from intershot._plots.surfaces import Surfaces
from intershot._reader.flux import relabelled
from intershot._reader.origin import view_of
from intershot._reader.view import Channels, Limits, Times, check_count
from intershot.pipelines.core.errors import InputError


@fill_docstrings
class ModePlots(Figures):
    """A part of `Plots`."""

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
        colorbar: bool = True,
        surfaces: Surfaces = None,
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
        $colorbar
        $surfaces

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
        style = make_style(vmin, vmax, cmap, label, color, colorbar, surfaces)
        modes = self._all_results.modes(time=time, band=band, channels=channels)
        if check_count(index, "index", 0) >= modes.sizes["mode"]:
            raise InputError(f"There is no mode {index}: {modes.sizes['mode']} were found.")
        from intershot._physics.modes.merging import in_one_diagnostic  # This imports Numba.

        shot = view_of(self._dataset).shot
        mode = in_one_diagnostic(shot, modes.isel(mode=index))
        mode = relabelled(mode, shot, np.array([mode["t_start"], mode["t_end"]]))
        axes = get_axes(ax, panel_size(places_of(mode)), 2)
        draw_structure(axes, mode, style)
        return np.array(axes)

    def mode_number(
        self,
        *,
        time: Times = None,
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
        colorbar: bool = True,
    ) -> Axes:
        """Draw each channel's phase lag against its angle, with the line of the best mode number.

        The other angle's part of the lag is taken out. A reversed channel is drawn corrected, and
        a cross marks what it measured. If the number cannot be told, the lags are drawn alone.

        Parameters
        ----------
        $sample_times
        $band
        $channels
        $array_nfft
        show : "phi", "theta" or None
            The angle to draw against. None takes phi, unless the channels differ only in theta.
            With an equilibrium, theta is the straight-field-line angle of the mode's surface.
        $ax
        $curve_style
        $colorbar

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.mode_number : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        result = self._all_results.mode_number(time=time, band=band, channels=channels, nfft=nfft)
        angle = show or mode_numbers.usual_angle(result)
        check_show([angle], mode_numbers.known_angles(result))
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
        colorbar: bool = True,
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
        $colorbar

        Returns
        -------
        $returns_ax

        See Also
        --------
        shot.intershot.mode_number_spectrogram : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        numbers = self._all_results.mode_number_spectrogram(
            time=time, band=band, channels=channels, nfft=nfft, step=step
        )
        (ax,) = get_axes(ax, canvas.WIDE)
        mode_numbers.draw_spectrogram(ax, numbers, style)
        return ax

    def locked_mode(
        self,
        n: int = 1,
        *,
        time: Limits = None,
        channels: Channels | None = None,
        baseline: Times = None,
        drift: bool = True,
        integrate: bool | None = None,
        step: float | None = None,
        show: str | Sequence[str] = locked_modes.QUANTITIES,
        ax: SomeAxes | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: str | Colormap | None = None,
        label: str | None = None,
        color: ColorType | None = None,
        colorbar: bool = True,
    ) -> Any:
        """Draw the amplitude, the toroidal phase and the frequency of one n against time.

        The baseline is shaded, and a dashed line marks the lock. The phase and the frequency are
        left out where the amplitude is under three errors.

        Parameters
        ----------
        $locked_n
        $sample_time
        $channels
        $locked_options
        show : str or list of str
            Any of "amplitude", "phase" and "frequency", with a panel for each.
        ax : matplotlib.axes.Axes, list of Axes, or None
            Where to draw, with one Axes for each panel. None makes a new figure.
        $curve_style
        $colorbar

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray of Axes
            The axes, as an array if there are several panels.

        See Also
        --------
        shot.intershot.locked_mode : The numbers.
        """
        style = make_style(vmin, vmax, cmap, label, color, colorbar)
        chosen = check_show(
            [show] if isinstance(show, str) else list(show), locked_modes.QUANTITIES
        )
        result = self._all_results.locked_mode(
            n,
            time=time,
            channels=channels,
            baseline=baseline,
            drift=drift,
            integrate=integrate,
            step=step,
        )
        size = locked_modes.PANEL if len(chosen) > 1 else canvas.WIDE
        axes = get_axes(ax, size, len(chosen), is_stacked=True)
        locked_modes.draw_locked_mode(axes, result, chosen, style)
        return one_or_all(axes)
