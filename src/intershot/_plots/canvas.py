"""The axes to draw in, and what all figures share."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError

Style: TypeAlias = dict[str, Any]
"""What the user has set of vmin, vmax, cmap, label and color."""
SomeAxes: TypeAlias = Axes | Sequence[Axes]

WIDE, SQUARE, MAP = (7.0, 3.4), (5.2, 4.2), (3.1, 5.2)
DIVERGING, CYCLIC, POWER, MAGNITUDE = "RdBu_r", "twilight_shifted", "magma", "viridis"
MASKED_GREY = "0.85"
PHASE_TICKS = {-np.pi: "\N{MINUS SIGN}π", -np.pi / 2: "\N{MINUS SIGN}π/2", 0: "0"} | {
    np.pi / 2: "π/2",
    np.pi: "π",
}


def get_axes(
    ax: SomeAxes | None, size: tuple[float, float], n_panels: int = 1, *, is_stacked: bool = False
) -> list[Axes]:
    """The user's, or those of a new figure whose panels each have this size in inches."""
    if ax is not None:
        axes = list(np.ravel(np.asarray(ax, object)))
        if len(axes) != n_panels or not all(isinstance(it, Axes) for it in axes):
            raise InputError(f"ax must be {n_panels} Matplotlib Axes, one for each panel.")
        return axes
    import matplotlib.pyplot as plt

    n_rows, n_columns = (n_panels, 1) if is_stacked else (1, n_panels)
    figure = plt.figure(figsize=(size[0] * n_columns, size[1] * n_rows), layout="compressed")
    return list(figure.subplots(n_rows, n_columns, sharex=is_stacked, squeeze=False).flat)


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(title, fontsize="medium")


def add_colour_bar(ax: SomeAxes, image: ScalarMappable, label: str) -> Colorbar:
    axes = list(np.ravel(np.asarray(ax, object)))
    bar: Colorbar = axes[0].figure.colorbar(image, ax=axes, label=label, aspect=25, pad=0.03)
    if image.norm.vmin == -np.pi:
        bar.set_ticks(list(PHASE_TICKS), labels=list(PHASE_TICKS.values()))
    return bar


def colours(style: Style, cmap: str, low: float, high: float) -> Style:
    chosen = {key: style[key] for key in ("cmap", "vmin", "vmax") if style.get(key) is not None}
    return {"cmap": cmap, "vmin": low, "vmax": high if high > low else low + 1} | chosen


def reach(values: Float64, share: float = 1.0) -> float:
    """The size that this share of the values stay within, or 1 if there is none."""
    sizes = np.abs(values[np.isfinite(values)])
    return float(np.quantile(sizes, share) if len(sizes) else 0) or 1.0


def line_style(style: Style, **defaults: Any) -> Style:
    return defaults | {key: style[key] for key in ("label", "color") if key in style}
