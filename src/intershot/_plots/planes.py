"""Draws a quantity in colour over a plane: spectrograms, S(k, f) and the bicoherence."""

import math

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm

from intershot._plots import canvas, text
from intershot._plots.canvas import Style
from intershot.kernels.spec.arrays import Float64

_MAX_DECADES = 6
# No page resolves more times than this.
_MAX_COLUMNS = 4000


def draw_against_time(ax: Axes, array: xr.DataArray, title: str, style: Style) -> None:
    """Draw an array of (time, frequency) or (time, lag). A gap in time stays blank."""
    values, label = text.in_handy_units(array)
    # A phase or a correlation has no narrow lines to lose.
    has_lines = array.name not in ("cross_phase", "cross_correlation")
    mesh = draw_cells(ax, array, values, _colours_for(array, values, style), widen_peaks=has_lines)
    if canvas.wants_colour_bar(style):
        canvas.add_colour_bar(ax, mesh, label)
    canvas.set_title(ax, title)


def draw_cells(
    ax: Axes, array: xr.DataArray, values: Float64, look: Style, *, widen_peaks: bool = False
) -> QuadMesh:
    """Colour the cells of an array against time by `values`, and label the axes."""
    starts, ends = array["t_start"].to_numpy(), array["t_end"].to_numpy()
    if "norm" in look and len(values) > _MAX_COLUMNS:
        # Neighbouring times of a power are merged into their maximum.
        firsts = np.arange(0, len(values), math.ceil(len(values) / _MAX_COLUMNS))
        values = np.fmax.reduceat(values, firsts)
        starts, ends = starts[firsts], np.maximum.reduceat(ends, firsts)
    # Each gap in time becomes a column of NaN.
    gaps = np.flatnonzero(starts[1:] - ends[:-1] > 1e-3 * (ends - starts)[1:])
    edges = np.append(np.insert(starts, gaps + 1, ends[gaps]), ends[-1])
    heights, height_label = text.in_handy_units(array[array.dims[1]])
    columns = np.insert(values, gaps + 1, np.nan, axis=0)
    mesh = ax.pcolormesh(edges, _edges(heights), columns.T, rasterized=True, **look)
    if widen_peaks:
        ax.add_artist(_PeakWidener(ax, mesh, edges, _edges(heights), columns.T))
    ax.set(xlabel="time (s)", ylabel=height_label)
    _trim_y_axis(ax, heights)
    return mesh


def draw_wavenumbers(ax: Axes, result: xr.Dataset, style: Style) -> None:
    power, label = text.in_handy_units(result["power"])
    wavenumbers, x_label = text.in_handy_units(result["wavenumber"])
    frequencies, y_label = text.in_handy_units(result["frequency"])
    look = _logarithmic(power, style, n_decades=5)
    power = np.maximum(power, look["norm"].vmin)  # a cell that no segment fell in is not a gap
    mesh = ax.pcolormesh(_edges(wavenumbers), _edges(frequencies), power.T, rasterized=True, **look)
    ax.set(xlabel=x_label, ylabel=y_label)
    _trim_y_axis(ax, frequencies)
    if canvas.wants_colour_bar(style):
        canvas.add_colour_bar(ax, mesh, label)
    canvas.set_title(ax, text.joined(text.subject(result), text.time_text(result)))


def draw_bicoherence(ax: Axes, result: xr.Dataset, style: Style) -> None:
    if result["ref"] == result["cmp"]:  # for one channel, negative f2 repeats positive f2
        result = result.sel(f2=slice(0, None))
    squared = result["squared_bicoherence"].to_numpy()
    size, units = text.scale_for(float(result["f1"].max()), "Hz")
    f1, f2 = (result[name].to_numpy() / size for name in ("f1", "f2"))
    look = canvas.colour_style(style, canvas.MAGNITUDE, 0, canvas.magnitude(squared))
    mesh = ax.pcolormesh(_edges(f1), _edges(f2), squared.T, rasterized=True, **look)
    ax.set(xlabel=f"$f_1$ ({units})", ylabel=f"$f_2$ ({units})")
    _trim_y_axis(ax, f2[np.isfinite(squared).any(axis=0)])
    if canvas.wants_colour_bar(style):
        bar = canvas.add_colour_bar(ax, mesh, "squared bicoherence")
        bar.ax.axhline(float(result["significance_level"]), color="white", linewidth=1)
    canvas.set_title(ax, text.joined(text.subject(result), text.time_text(result)))


def _colours_for(array: xr.DataArray, values: Float64, style: Style) -> Style:
    """Choose the colours that suit a variable: logarithmic, cyclic, diverging or from zero."""
    is_signed = bool((values < 0).any())
    if array.attrs["units"].endswith("/Hz") and not is_signed:
        # The first bin may be 0 Hz, whose power says little about that of the others.
        return _logarithmic(values[:, 1:] if values.shape[1] > 1 else values, style)
    if array.name == "cross_phase":
        return canvas.colour_style(style, canvas.CYCLIC, -np.pi, np.pi)
    if array.name in ("coherence", "phase_locking"):
        return canvas.colour_style(style, canvas.MAGNITUDE, 0, 1)
    largest = canvas.magnitude(values)
    if is_signed:
        return canvas.colour_style(style, canvas.DIVERGING, -largest, largest)
    return canvas.colour_style(style, canvas.MAGNITUDE, 0, largest)


def _logarithmic(values: Float64, style: Style, n_decades: float = _MAX_DECADES) -> Style:
    """Return a logarithmic scale, which by default spans between one and `n_decades` decades."""
    positive = values[values > 0]
    low, high = np.quantile(positive, [0.02, 1]) if len(positive) else (1, 10)
    look = canvas.colour_style(style, canvas.POWER, 0, high)
    low = look["vmin"] or min(max(low, look["vmax"] / 10**n_decades), look["vmax"] / 10)
    return {"cmap": look["cmap"], "norm": LogNorm(low, look["vmax"])}


def _edges(centres: Float64) -> Float64:
    """Return the edges of evenly spaced cells. A single cell is a tenth as wide as its value."""
    step = centres[1] - centres[0] if len(centres) > 1 else (abs(centres[0]) / 10 or 1)
    return np.append(centres - step / 2, centres[-1] + step / 2)


def _trim_y_axis(ax: Axes, heights: Float64) -> None:
    """End the y axis at the outer cells' centres, unless the cells are so few that it shows."""
    if len(heights) > 20:
        ax.set_ylim(heights[0], heights[-1])


class _PeakWidener(Artist):
    """Widens each peak of a mesh to a pixel.

    A mesh with more cells than pixels shows only some of them, and may lose a narrow line. This
    artist draws nothing. It runs just before the mesh is drawn, when size and zoom are known.
    """

    def __init__(self, ax: Axes, mesh: QuadMesh, x: Float64, y: Float64, values: Float64) -> None:
        """Take the mesh's `values` as (y, x), and the edges of its cells as `x` and `y`."""
        super().__init__()
        self._ax, self._mesh, self._values = ax, mesh, values
        self._cell_size = np.array([np.median(np.diff(x)), np.median(np.diff(y))])
        self._window = (1, 1)
        self.set(zorder=mesh.get_zorder() - 1, in_layout=False)

    def draw(self, renderer: RendererBase) -> None:
        from scipy.ndimage import maximum_filter

        pixel_size = np.abs(self._ax.viewLim.size) / np.maximum(self._ax.bbox.size, 1)
        columns, rows = np.minimum(pixel_size / self._cell_size, self._values.shape[::-1])
        if (window := (math.ceil(rows), math.ceil(columns))) != self._window:
            known = np.nan_to_num(self._values)
            high, low = maximum_filter(known, window), -maximum_filter(-known, window)
            largest = np.where(high >= -low, high, low)
            self._mesh.set_array(np.where(np.isnan(self._values), np.nan, largest))
            self._window = window
