"""Draws a mode's structure, and marks the modes in a spectrogram."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib import patheffects
from matplotlib.axes import Axes

from intershot._plots import canvas, text
from intershot._plots.canvas import Style
from intershot._plots.maps import draw_variable, mark_reference, places_of

_MAX_NUMBERED = 10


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
    draw_variable(axes[1], mode["cross_phase"], "phase", {})
    for ax in axes:
        mark_reference(ax, mode, reference)
    start, end = (round(float(mode[name]), 9) for name in ("t_start", "t_end"))
    frequency = text.frequency_text(float(mode["frequency"]))
    canvas.set_title(axes[0], f"{frequency}\n{start:.7g} to {end:.7g} s")
    canvas.set_title(axes[1], f"reference\n{text.short(reference)}")


def number_modes(ax: Axes, modes: xr.Dataset) -> None:
    """Number the strongest modes on a spectrogram, each just above the middle of its path."""
    size = text.size_in_label(ax.get_ylabel(), modes["path"]) or 1
    look: Style = {
        "color": "white",
        "ha": "center",
        "textcoords": "offset points",
        "fontsize": "small",
    }
    outline = [patheffects.withStroke(linewidth=2, foreground="black")]
    for index, path in enumerate(modes["path"].to_numpy()[:_MAX_NUMBERED]):
        seen = np.flatnonzero(np.isfinite(path))
        middle = seen[len(seen) // 2]
        point = float(modes["time"][middle]), path[middle] / size
        ax.annotate(str(index), point, (0, 10), path_effects=outline, **look)
