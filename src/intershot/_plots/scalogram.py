"""Draws a scalogram on a logarithmic axis of frequency, with its cone of influence."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from intershot._plots import canvas, text
from intershot._plots.canvas import Style
from intershot._plots.panels import thin_ticks
from intershot._plots.pixels import PixelImage, cell_edges, onto_pixels
from intershot.kernels.spec.arrays import Float64

# The cone's outline has a point each time its frequency has changed by this ratio.
_OUTLINE_RATIO = 1.03


def draw_scalogram(ax: Axes, amplitude: xr.DataArray, style: Style) -> None:
    """Draw the amplitude in colour. A pixel shows the largest of the values that it covers."""
    values, label = text.in_handy_units(amplitude)
    frequencies, y_label = text.in_handy_units(amplitude["frequency"])
    times, half = amplitude["time"].to_numpy(), 0.5 / amplitude.attrs["sample_rate"]
    rows = np.exp(cell_edges(np.log(frequencies)))
    ax.set(xlabel="time (s)", ylabel=y_label, yscale="log", facecolor=canvas.MASKED_GREY)
    ax.set(xlim=(times[0] - half, times[-1] + half), ylim=(rows[0], rows[-1]))
    thin_ticks(ax.xaxis)
    is_wide = rows[-1] > 10 * rows[0]
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if is_wide else MaxNLocator("auto"))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.yaxis.set_minor_formatter(NullFormatter())

    largest = canvas.magnitude(np.fmax.reduce(values))
    paint = partial(_paint, values, times - half, times + half, rows)
    image = PixelImage(ax, paint, canvas.colour_style(style, canvas.POWER, 0, largest))
    to_axis = frequencies[0] / float(amplitude["frequency"][0])
    _shade_cone(ax, times, amplitude["cone_of_influence"].to_numpy() * to_axis, rows)
    if canvas.wants_colour_bar(style):
        canvas.add_colour_bar(ax, image, label)
    cycles = f"Morlet wavelet of {amplitude.attrs['n_cycles']:g} cycles"
    canvas.set_title(ax, text.joined(text.subject(amplitude), cycles))


def _paint(
    values: Float64, starts: Float64, ends: Float64, rows: Float64, x: Float64, y: Float64
) -> Float64:
    columns = onto_pixels(np.fmax, values, starts, ends, x)
    return onto_pixels(np.fmax, columns.T, rows[:-1], rows[1:], y)


def _shade_cone(ax: Axes, times: Float64, cone: Float64, rows: Float64) -> None:
    cone = np.clip(cone, rows[0], rows[-1])
    changes = np.flatnonzero(np.diff(np.ceil(np.log(cone / rows[0]) / np.log(_OUTLINE_RATIO))))
    kept = np.unique([0, *changes, *changes + 1, len(cone) - 1])
    look: Style = {"facecolor": (1, 1, 1, 0.4), "edgecolor": "white", "linewidth": 0, "hatch": "//"}
    ax.fill_between(times[kept], rows[0], cone[kept], label="cone of influence", **look)
