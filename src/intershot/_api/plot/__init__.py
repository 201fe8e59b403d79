"""Defines `shot.intershot.plot`, which has a figure for each of the accessor's results.

Each module here has the figures of one subject, as in `accessor`. A method gets its result from the
accessor, and `_plots` draws it. A line such as `$time` in a docstring stands for a parameter that
`docstrings.py` describes.
"""

# With this, help() shows short type names such as Limits, and not the unions behind them.
from __future__ import annotations

from matplotlib.axes import Axes

from intershot._api.docstrings import fill_docstrings
from intershot._api.plot.amplitudes import AmplitudePlots
from intershot._api.plot.conditional import ConditionalPlots
from intershot._api.plot.modes import ModePlots
from intershot._api.plot.propagation import PropagationPlots
from intershot._api.plot.signals import SignalPlots
from intershot._api.plot.spectra import SpectraPlots
from intershot._plots.canvas import get_axes
from intershot._plots.health import draw_health
from intershot._plots.maps import panel_size, places_of
from intershot._plots.surfaces import Surfaces
from intershot._reader.view import Channels, Limits

_LEGEND_INCHES = 0.8


@fill_docstrings
class Plots(
    SpectraPlots, AmplitudePlots, PropagationPlots, ModePlots, ConditionalPlots, SignalPlots
):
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

    def health(
        self,
        *,
        time: Limits = None,
        channels: Channels | None = None,
        ax: Axes | None = None,
        surfaces: Surfaces = None,
    ) -> Axes:
        """Draw where the channels are, and mark those that are flagged for half the time or more.

        Parameters
        ----------
        $time
        $channels
        $ax
        $surfaces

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
        draw_health(ax, health, surfaces)
        return ax
