"""Draws a locked mode's amplitude, toroidal phase and frequency against time."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from intershot._plots import canvas, text
from intershot._plots.canvas import Style

QUANTITIES = ("amplitude", "phase", "frequency")
PANEL = (7.0, 1.9)
# A phase with a larger error than this, in rad, is noise and is not drawn.
_MAX_PHASE_ERROR = 1 / 3
# The band of errors is drawn from its extremes in about this many columns.
_COLUMNS = 1000
_FIELD_UNITS = {"T": {"T": 1, "mT": 1e-3, "µT": 1e-6}, "Wb": {"Wb": 1, "mWb": 1e-3, "µWb": 1e-6}}


def draw_locked_mode(
    axes: Sequence[Axes], result: xr.Dataset, quantities: Sequence[str], style: Style
) -> None:
    """Draw one quantity in each of the axes, with the baseline shaded and the lock marked."""
    times, t_lock = result["time"].to_numpy(), float(result["t_lock"])
    look = canvas.line_style(style)
    for ax, name in zip(axes, quantities, strict=True):
        if name == "amplitude":
            _draw_amplitude(ax, result, look)
        elif name == "phase":
            phase = result["phase"].where(~(result["phase_error"] > _MAX_PHASE_ERROR))
            dot = 3 if len(times) < _COLUMNS else 1
            ax.plot(times, phase, ".", markersize=dot, mew=0, rasterized=dot == 1, **look)
            ax.set(ylabel="toroidal phase (rad)", ylim=(-np.pi, np.pi))
            ax.set_yticks(list(canvas.PHASE_TICKS), labels=list(canvas.PHASE_TICKS.values()))
        else:
            values, label = text.in_handy_units(result["frequency"])
            size = text.size_in_label(ax.get_ylabel(), result["frequency"])
            ax.plot(times, result["frequency"] / size if size else values, linewidth=1, **look)
            ax.set_ylabel(ax.get_ylabel() if size else label)
        limits = result.attrs["t_start"], result.attrs["t_end"]
        for start, end in np.clip(result["baseline"].to_numpy(), *limits):
            ax.axvspan(start, end, color="0.92", linewidth=0, zorder=0)
        if np.isfinite(t_lock):
            ax.axvline(t_lock, color="0.3", linewidth=0.8, linestyle="--")
        ax.margins(x=0)
    axes[-1].set_xlabel("time (s)")
    if "label" in style:
        axes[0].legend(fontsize="small", loc="upper left")
    number = f"n = {int(result['n'])}".replace("-", "\N{MINUS SIGN}")
    lock = f"locks at {round(t_lock, 4):g} s" if np.isfinite(t_lock) else ""
    names = ", ".join(text.short(it) for it in result["channel"][result["reversed"]])
    title = text.joined(text.subject(result), number, lock, names and f"reversed: {names}")
    canvas.set_title(axes[0], title)


def _draw_amplitude(ax: Axes, result: xr.Dataset, look: Style) -> None:
    amplitude, units = result["amplitude"].to_numpy(), result["amplitude"].attrs["units"]
    sizes = _FIELD_UNITS.get(units, {units: 1})
    labels = {
        "amplitude" if name == "1" else f"amplitude ({text.escape(name)})": size
        for name, size in sizes.items()
    }
    label = ax.get_ylabel()  # an overlay keeps the units that the axes have
    if label not in labels:
        largest = canvas.magnitude(amplitude)
        label = next((it for it in labels if largest >= 0.2 * labels[it]), list(labels)[-1])
    values, errors = amplitude / labels[label], result["amplitude_error"].to_numpy() / labels[label]
    times = result["time"].to_numpy()
    (line,) = ax.plot(times, values, linewidth=0.8, **look)
    starts = np.arange(0, len(times), 1 + len(times) // _COLUMNS)
    low, high = np.fmin.reduceat(values - errors, starts), np.fmax.reduceat(values + errors, starts)
    ax.fill_between(times[starts], low, high, color=line.get_color(), alpha=0.25, linewidth=0)
    ax.set_ylabel(label)
    ax.set_ylim(bottom=0, auto=None)
