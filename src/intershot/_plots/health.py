"""Draws where the channels are, and which of them are flagged."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from intershot._plots import canvas, cursor, text
from intershot._plots.maps import places_of, set_up_axes
from intershot._plots.surfaces import Surfaces, overlay_surfaces

# The markers are hollow and differ in shape, since a channel may have several flags.
_MARKERS = {
    "flat": ("x", "black"),
    "non_finite": ("+", "black"),
    "low_signal": ("o", "#0072b2"),
    "saturated": ("s", "#cc79a7"),
    "clipped": ("^", "#d55e00"),
    "marked_bad": ("D", "#009e73"),
    "power_out_of_range": ("v", "#e69f00"),
}
_MAX_NAMES = 12


def draw_health(ax: Axes, health: xr.Dataset, surfaces: Surfaces = None) -> None:
    """Mark each flag that a channel has for half the time or more, and name a few bad channels."""
    places, masked = places_of(health), health["masked"].to_numpy()
    x, y, is_bad = places.x, places.y, health["bad"].to_numpy()
    ax.plot(x[masked == 0], y[masked == 0], ".", color="0.55", markersize=4, label="sound")
    if (is_unsteady := (masked > 0) & ~is_bad).any():
        ax.plot(x[is_unsteady], y[is_unsteady], ".", color="#e69f00", label="masked at times")
    for flag, (marker, colour) in _MARKERS.items():
        if (has_flag := health["flagged"].sel(flag=flag).to_numpy() >= 0.5).any():
            label = flag.replace("_", " ")
            ax.plot(x[has_flag], y[has_flag], marker, ms=7, color=colour, mfc="none", label=label)
    if places.is_plane and is_bad.sum() <= _MAX_NAMES:
        for row in np.flatnonzero(is_bad & places.is_known):
            name = text.short(health["channel"][row])
            box = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
            look: canvas.Style = {"textcoords": "offset points", "ha": "center", "bbox": box}
            ax.annotate(name, (x[row], y[row]), (0, 6), fontsize="x-small", **look)
    if places.is_plane:
        set_up_axes(ax, health)
        ax.margins(0.2, 0.04)
    else:
        ax.set(xlabel=places.labels[0], ylabel=places.labels[1])
        ax.yaxis.set_visible(bool(places.labels[1]))
        ax.margins(0.04, 0.2)
        cursor.name_points(ax, cursor.names_of(health), x, y)
    overlay_surfaces(ax, health, places, {"surfaces": surfaces}, is_map=True)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    canvas.set_title(ax, text.map_title(health))
