"""Colour against frequency and time, wavenumber or another frequency."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from intershot._plots import canvas, text
from intershot._plots.canvas import Style
from intershot._plots.peaks import PeakKeeper
from intershot.kernels.spec.arrays import Float64

_MAX_DECADES = 6
_MAX_COLUMNS = 4000


def draw_against_time(ax: Axes, array: xr.DataArray, title: str, style: Style) -> None:
    """(time, frequency or lag). A gap in time stays blank."""
    values, label = text.in_handy_units(array)
    is_signed = bool((values < 0).any())
    if array.attrs["units"].endswith("/Hz") and not is_signed:
        look = _logarithmic(values[:, min(1, values.shape[1] - 1) :], style)
    elif array.name == "cross_phase":
        look = canvas.colours(style, canvas.CYCLIC, -np.pi, np.pi)
    elif array.name in ("coherence", "phase_locking"):
        look = canvas.colours(style, canvas.MAGNITUDE, 0, 1)
    else:
        largest = canvas.reach(values)
        cmap = canvas.DIVERGING if is_signed else canvas.MAGNITUDE
        look = canvas.colours(style, cmap, -largest * is_signed, largest)
    starts, ends = array["t_start"].to_numpy(), array["t_end"].to_numpy()
    if "norm" in look and len(values) > _MAX_COLUMNS:  # more than any page resolves
        firsts = np.arange(0, len(values), -(-len(values) // _MAX_COLUMNS))
        values = np.fmax.reduceat(values, firsts)
        starts, ends = starts[firsts], np.maximum.reduceat(ends, firsts)
    gaps = np.flatnonzero(starts[1:] - ends[:-1] > 1e-3 * (ends - starts)[1:])
    edges = np.append(np.insert(starts, gaps + 1, ends[gaps]), ends[-1])
    heights, height_label = text.in_handy_units(array[array.dims[1]])
    columns = np.insert(values, gaps + 1, np.nan, axis=0)
    mesh = ax.pcolormesh(edges, _edges(heights), columns.T, rasterized=True, **look)
    if array.name not in ("cross_phase", "cross_correlation"):  # these have no lines to lose
        ax.add_artist(PeakKeeper(ax, mesh, edges, _edges(heights), columns.T))
    ax.set(xlabel="time (s)", ylabel=height_label)
    _limit(ax, heights)
    canvas.add_colour_bar(ax, mesh, label)
    canvas.set_title(ax, title)


def draw_wavenumbers(ax: Axes, result: xr.Dataset, style: Style) -> None:
    (power, label), (wavenumbers, x_label), (frequencies, y_label) = (
        text.in_handy_units(result[name]) for name in ("power", "wavenumber", "frequency")
    )
    look = _logarithmic(power, style, n_decades=5)
    power = np.maximum(power, look["norm"].vmin)  # a cell that no segment fell in is not a gap
    mesh = ax.pcolormesh(_edges(wavenumbers), _edges(frequencies), power.T, rasterized=True, **look)
    ax.set(xlabel=x_label, ylabel=y_label)
    _limit(ax, frequencies)
    canvas.add_colour_bar(ax, mesh, label)
    canvas.set_title(ax, text.joined(text.subject(result), text.time_text(result)))


def draw_bicoherence(ax: Axes, result: xr.Dataset, style: Style) -> None:
    if result["ref"] == result["cmp"]:  # whose negative half says the same again
        result = result.sel(f2=slice(0, None))
    squared = result["squared_bicoherence"].to_numpy()
    size, units = text.scale_for(float(result["f1"].max()), "Hz")
    f1, f2 = (result[name].to_numpy() / size for name in ("f1", "f2"))
    look = canvas.colours(style, canvas.MAGNITUDE, 0, canvas.reach(squared))
    mesh = ax.pcolormesh(_edges(f1), _edges(f2), squared.T, rasterized=True, **look)
    ax.set(xlabel=f"$f_1$ ({units})", ylabel=f"$f_2$ ({units})")
    _limit(ax, f2[np.isfinite(squared).any(axis=0)])
    bar = canvas.add_colour_bar(ax, mesh, "squared bicoherence")
    bar.ax.axhline(float(result["significance_level"]), color="white", linewidth=1)
    canvas.set_title(ax, text.joined(text.subject(result), text.time_text(result)))


def _logarithmic(values: Float64, style: Style, n_decades: float = _MAX_DECADES) -> Style:
    positive = values[values > 0]
    low, high = np.quantile(positive, [0.02, 1]) if len(positive) else (1, 10)
    look = canvas.colours(style, canvas.POWER, 0, high)
    low = look["vmin"] or min(max(low, look["vmax"] / 10**n_decades), look["vmax"] / 10)
    return {"cmap": look["cmap"], "norm": LogNorm(low, look["vmax"])}


def _edges(centres: Float64) -> Float64:
    step = centres[1] - centres[0] if len(centres) > 1 else abs(centres[0]) / 10 or 1
    return np.append(centres - step / 2, centres[-1] + step / 2)


def _limit(ax: Axes, heights: Float64) -> None:
    if len(heights) > 20:
        ax.set_ylim(heights[0], heights[-1])
