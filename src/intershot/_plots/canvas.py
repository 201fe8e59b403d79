"""Provides the axes, sizes, colours and colour bars that all figures share."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap
from matplotlib.typing import ColorType

from intershot._plots import fonts
from intershot._plots.panels import Panel, thin_ticks
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError

Style: TypeAlias = dict[str, Any]
"""Keyword arguments for Matplotlib. A user's style has any of those of `make_style`."""
SomeAxes: TypeAlias = Axes | Sequence[Axes]

# These are the sizes of a panel, in inches.
WIDE, SQUARE, MAP = (7.0, 3.4), (5.2, 4.2), (3.1, 5.2)
DIVERGING, CYCLIC, POWER, MAGNITUDE = "RdBu_r", "twilight_shifted", "magma", "viridis"
MASKED_GREY = "0.85"
PHASE_TICKS = {
    -np.pi: "\N{MINUS SIGN}π",
    -np.pi / 2: "\N{MINUS SIGN}π/2",
    0: "0",
    np.pi / 2: "π/2",
    np.pi: "π",
}


def make_style(
    vmin: float | None,
    vmax: float | None,
    cmap: str | Colormap | None,
    label: str | None,
    color: ColorType | None,
    colorbar: bool = True,
    surfaces: object = None,
) -> Style:
    """Collect what the user has set, which overrides a figure's own choices."""
    if not isinstance(colorbar, bool | np.bool_ | None):
        raise InputError(f"colorbar must be True or False, not {colorbar!r}.")
    given: Style = {"vmin": vmin, "vmax": vmax, "cmap": cmap, "label": label, "color": color}
    given |= {"colorbar": colorbar, "surfaces": surfaces}
    return {key: value for key, value in given.items() if value is not None}


def get_axes(
    ax: SomeAxes | None, size: tuple[float, float], n_panels: int = 1, *, is_stacked: bool = False
) -> list[Axes]:
    """Return the user's axes, or those of a new figure whose panels each have this size."""
    if ax is not None:
        axes = list(np.ravel(np.asarray(ax, object)))
        if len(axes) != n_panels or not all(isinstance(panel, Axes) for panel in axes):
            raise InputError(f"ax must be {n_panels} Matplotlib Axes, one for each panel.")
    else:
        import matplotlib.pyplot as plt

        n_rows, n_columns = (n_panels, 1) if is_stacked else (1, n_panels)
        figure = plt.figure(figsize=(size[0] * n_columns, size[1] * n_rows), layout="compressed")
        axes = list(figure.subplots(n_rows, n_columns, sharex=is_stacked, squeeze=False).flat)
    for panel in axes:
        fonts.watch(panel)
    return axes


def set_title(ax: Axes, title: str) -> None:
    """Set the title. Call this last, since it also finds fonts for all the texts of the axes."""
    if panel := Panel.of(ax):
        # A title that is wider than its map has to clear the labels of the highest ticks.
        ax.set_title(panel.wrap_title(title), fontsize=panel.font_size, pad=0.9 * panel.font_size)
    else:
        ax.set_title(title, fontsize="medium")
    fonts.cover(ax)


def add_colour_bar(ax: SomeAxes, image: ScalarMappable, label: str) -> Colorbar:
    """Add a colour bar to the axes. That of a phase is marked in multiples of π."""
    axes = list(np.ravel(np.asarray(ax, object)))
    panel = Panel.of(axes[-1]) or Panel(axes[-1], None)
    bar = panel.add_colour_bar(axes, image, label)
    if image.norm.vmin == -np.pi:
        bar.set_ticks(list(PHASE_TICKS), labels=list(PHASE_TICKS.values()))
    if panel.is_map:
        thin_ticks(bar.long_axis)
    fonts.cover(axes[-1], bar.long_axis.label)
    return bar


def wants_colour_bar(style: Style) -> bool:
    return bool(style.get("colorbar", True))


def colour_style(style: Style, cmap: str, low: float, high: float) -> Style:
    """Return `cmap`, `vmin` and `vmax`: the user's where they are set, and otherwise these."""
    chosen = {key: style[key] for key in ("cmap", "vmin", "vmax") if key in style}
    return {"cmap": cmap, "vmin": low, "vmax": high if high > low else low + 1} | chosen


def magnitude(values: Float64, share: float = 1.0) -> float:
    """Return the absolute value that this share of the values stay within, or 1 in place of 0."""
    sizes = np.abs(values[np.isfinite(values)])
    return float(np.quantile(sizes, share) if len(sizes) else 0) or 1.0


def line_style(style: Style, **defaults: Any) -> Style:
    """Return a curve's style: the defaults, and the user's `label` and `color` if they are set."""
    return defaults | {key: style[key] for key in ("label", "color") if key in style}
