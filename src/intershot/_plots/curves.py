"""Draws curves, in units that let later ones be overlaid in the same axes."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from intershot._plots import canvas, cursor, fonts, text
from intershot._plots.canvas import Style
from intershot.kernels.spec.arrays import Float64

PANELS = ("power", "coherence", "phase")

_MAX_LEGEND = 10


def draw_average(
    axes: Sequence[Axes], show: Sequence[str], mean: xr.Dataset, confidence: float, style: Style
) -> None:
    """Draw a pair's mean spectra, with one of the `PANELS` in each of the axes."""
    frequency, label = _shared_x_units(axes[0], mean["frequency"])
    name = text.joined(text.subject(mean), text.time_text(mean))
    look = canvas.line_style(style, label=name, linewidth=1.2)
    level = mean["significance_level"]
    for ax, panel in zip(axes, show, strict=True):
        if panel == "power":
            power, y_label = text.in_handy_units(mean["cross_power"], separator="\n")
            (line,) = ax.plot(frequency, np.where(power > 0, power, np.nan), **look)
            ax.set(ylabel=y_label, yscale="log" if any(power > 0) else "linear")
        elif panel == "coherence":
            (line,) = ax.plot(frequency, mean["coherence"], **look)
            ax.axhline(float(level), color=line.get_color(), linestyle="--", linewidth=0.8)
            ax.set(ylabel=f"coherence\n(dashed: {100 * confidence:g} % level)", ylim=(0, 1.03))
        else:
            shown = mean.where(mean["coherence"] > level)
            dots: Style = {"marker": "o", "markersize": 2, "linestyle": "none", "elinewidth": 0.6}
            phase, error = shown["cross_phase"], shown["phase_error"]
            line, _, _ = ax.errorbar(frequency, phase, error, **look | dots).lines
            ax.set(ylabel="cross-phase (rad)\nwhere significant", ylim=(-np.pi, np.pi))
            ax.set_yticks(list(canvas.PHASE_TICKS), list(canvas.PHASE_TICKS.values()))
        look["color"] = line.get_color()
        ax.margins(x=0)
        # Of stacked panels that share their x axis, only the lowest is labelled.
        if ax.xaxis.get_tick_params().get("labelbottom", True):
            ax.set_xlabel(label)
    axes[0].legend(fontsize="small", frameon=False)
    for ax in axes:
        fonts.cover(ax)


def draw_channels(ax: Axes, array: xr.DataArray, along: str, title: str, style: Style) -> None:
    """Draw a curve for each channel. A few get a legend, and many are thin and of one colour."""
    x, x_label = _shared_x_units(ax, array[along])
    values, y_label = text.in_handy_units(array.transpose(along, "channel"))
    if along == "time":
        x, values = _broken_at_gaps(array, values)
    is_few = array.sizes["channel"] <= _MAX_LEGEND
    names = {}
    for name, curve in zip(array["channel"].to_numpy(), values.T, strict=True):
        look = {"linewidth": 1.2} if is_few else {"linewidth": 0.5, "color": "C0", "alpha": 0.3}
        if len(x) < 50:
            look |= {"marker": "o", "markersize": 2.5}
        (line,) = ax.plot(x, curve, **canvas.line_style(style, label=text.short(name), **look))
        names[line] = str(name)
    cursor.name_curves(ax, names)
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.margins(x=0)
    if is_few:
        ax.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    canvas.set_title(ax, title)


def draw_series(ax: Axes, array: xr.DataArray, title: str, style: Style) -> None:
    """Draw one number against time."""
    values, label = _shared_y_units(ax, array)
    look = canvas.line_style(style, linewidth=1.2, marker="o", markersize=2.5)
    ax.plot(*_broken_at_gaps(array, values), **look)
    ax.set(xlabel="time (s)", ylabel=label)
    canvas.set_title(ax, title)


def _broken_at_gaps(array: xr.DataArray, values: Float64) -> tuple[Float64, Float64]:
    """Return the times and values with NaN at each gap in time, so that no line crosses it."""
    times = array["time"].to_numpy()
    longest = np.max(array["t_end"].data - array["t_start"].data)
    after = np.flatnonzero(np.diff(times) > 1.5 * longest) + 1
    return np.insert(times, after, np.nan), np.insert(values.astype(float), after, np.nan, axis=0)


def _shared_y_units(ax: Axes, array: xr.DataArray) -> tuple[Float64, str]:
    """Return the values and their label, in the y units of any curves that are there already."""
    if size := text.size_in_label(ax.get_ylabel(), array):
        return array.to_numpy() / size, ax.get_ylabel()
    return text.in_handy_units(array)


def _shared_x_units(ax: Axes, coordinate: xr.DataArray) -> tuple[np.ndarray, str]:
    """Return the values and their label, in the x units of any curves that are there already."""
    for other in ax.get_shared_x_axes().get_siblings(ax):
        if size := text.size_in_label(other.get_xlabel(), coordinate):
            return coordinate.to_numpy() / size, other.get_xlabel()
    return text.in_handy_units(coordinate)
