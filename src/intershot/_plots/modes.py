"""Draws a mode's structure: its amplitude and phase, or its phase against an angle."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import NDArray

from intershot._plots import canvas, text
from intershot._plots.canvas import Style
from intershot._plots.maps import draw_variable, mark_reference, places_of
from intershot.kernels.spec.arrays import Float64

_ANGLES = {"phi": "toroidal angle φ", "theta": "poloidal angle θ"}


def draw_structure(axes: Sequence[Axes], mode: xr.Dataset, style: Style) -> None:
    """Draw a mode's amplitude and its phase in two axes. The user's style is for the amplitude."""
    reference = str(mode["reference"].item())
    places, amplitude = places_of(mode), mode["amplitude"]
    if not places.is_plane:
        # A channel that does not see the mode is a grey dot, since its noise would be a spike.
        is_noise = np.isnan(mode["cross_phase"].to_numpy())
        values = text.in_handy_units(amplitude)[0]
        axes[0].plot(places.line[0][is_noise], values[is_noise], ".", color="0.7", markersize=3)
        amplitude = amplitude.where(~is_noise)
    draw_variable(axes[0], amplitude, "size", style)
    if not places.is_plane:
        # The axis includes zero, so that the noise on a flat profile does not look like structure.
        axes[0].update_datalim([(0, 0)], updatex=False)
        axes[0].autoscale_view()
    shared: Style = {key: style[key] for key in ("colorbar", "surfaces") if key in style}
    draw_variable(axes[1], mode["cross_phase"], "phase", shared)
    for ax in axes:
        mark_reference(ax, mode, reference)
    # A mode's ends are known to a few hundredths of its life at best.
    decimals = 1 - math.floor(math.log10(float(mode["t_end"] - mode["t_start"])))
    start, end = (round(float(mode[name]), decimals) for name in ("t_start", "t_end"))
    frequency = text.frequency_text(float(mode["frequency"]))
    canvas.set_title(axes[0], f"{frequency}\n{start:.7g} to {end:.7g} s")
    canvas.set_title(axes[1], f"reference\n{text.short(reference)}")


def draw_lags(
    ax: Axes,
    angle_name: str,
    angles: Float64,
    lags: Float64,
    number: float,
    is_reversed: NDArray[np.bool_],
) -> None:
    """Draw the channels' lags against phi or theta, and the line of `number` unless it is NaN."""
    if np.isfinite(number):
        circle = np.linspace(0, 2 * np.pi, 2001)
        line = np.angle(np.exp(1j * number * circle))
        line[np.abs(np.diff(line, prepend=0)) > np.pi] = np.nan
        ax.plot(np.rad2deg(circle), line, color="0.55", linewidth=1)
    degrees, wrapped = np.rad2deg(angles) % 360, np.angle(np.exp(1j * lags))
    whole: Style = {"clip_on": False, "in_layout": False}
    ax.plot(degrees[~is_reversed], wrapped[~is_reversed], "o", **whole)
    ax.plot(degrees[is_reversed], wrapped[is_reversed], "s", color="tab:red", **whole)
    ax.set(xlabel=f"{_ANGLES[angle_name]} (degrees)", ylabel="phase lag (rad)")
    ax.set(xlim=(0, 360), ylim=(-np.pi, np.pi), xticks=range(0, 361, 90))
    ax.set_yticks(list(canvas.PHASE_TICKS), labels=list(canvas.PHASE_TICKS.values()))
