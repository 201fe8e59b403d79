"""Draws images whose every pixel is computed from all the cells that it covers.

Matplotlib would pick or average the cells, and so lose a spike or a narrow line.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage

from intershot._plots.canvas import Style
from intershot.kernels.spec.arrays import Float64

MARGIN = 0.01
"""The share of an axis that stays free at its ends, where the frame would hide a spike."""
_FIRST_SIZE = 64


class PixelImage(AxesImage):
    """Fills its axes with what `paint` returns as (y, x) for the pixels' edges in x and in y."""

    def __init__(self, ax: Axes, paint: Callable[[Float64, Float64], Float64], look: Style) -> None:
        """Add the image to axes whose limits are set. `look` has `cmap`, `vmin` and `vmax`."""
        super().__init__(
            ax,
            cmap=look["cmap"],
            norm=Normalize(look["vmin"], look["vmax"]),
            interpolation="nearest",
            origin="lower",
            extent=(0, 1, 0, 1),
            transform=ax.transAxes,
        )
        self._ax, self._paint = ax, paint
        self._painted: tuple[float, ...] = ()
        self._repaint(_FIRST_SIZE, _FIRST_SIZE)
        ax.add_image(self)

    def make_image(self, renderer: RendererBase, *args: Any, **kwargs: Any) -> Any:
        """Matplotlib calls this whenever it draws, when the size and the zoom are known."""
        self._repaint(*pixel_counts(self._ax, renderer))
        return super().make_image(renderer, *args, **kwargs)

    def _repaint(self, width: int, height: int) -> None:
        ax = self._ax
        to_data = (ax.transScale + ax.transLimits).inverted()
        x = to_data.transform(np.linspace((0, 0), (1, 0), width + 1))[:, 0]
        y = to_data.transform(np.linspace((0, 0), (0, 1), height + 1))[:, 1]
        if (state := (width, height, *x[[0, 1, -1]], *y[[0, 1, -1]])) != self._painted:
            across, up = (1 if edges[0] < edges[-1] else -1 for edges in (x, y))
            self.set_data(self._paint(x[::across], y[::up])[::up, ::across])
            self._painted = state


def pixel_counts(ax: Axes, renderer: RendererBase) -> tuple[int, int]:
    """Return the axes' width and height in whole pixels, which for a PDF are those of its dpi."""
    scale = renderer.get_image_magnification()
    return max(1, int(ax.bbox.width * scale)), max(1, int(ax.bbox.height * scale))


def onto_pixels(
    join: np.ufunc, values: np.ndarray, starts: Float64, ends: Float64, edges: Float64
) -> Float64:
    """Take ascending cells, along the first axis of `values`, to pixels with ascending edges.

    A pixel joins the cells whose centres it holds, so each cell counts however small it is. A pixel
    without a centre takes the cell that it lies in, or NaN.
    """
    bounds = np.searchsorted((starts + ends) / 2, edges)
    has_centre, middles = np.diff(bounds) > 0, (edges[:-1] + edges[1:]) / 2
    around = np.maximum(np.searchsorted(starts, middles, "right") - 1, 0)
    pixels = values[around].astype(float)
    pixels[(middles < starts[around]) | (middles > ends[around])] = np.nan
    if has_centre.any():
        firsts = bounds[:-1][has_centre] - bounds[0]
        pixels[has_centre] = join.reduceat(values[bounds[0] : bounds[-1]], firsts)
    return np.asarray(pixels)


def cell_edges(centres: Float64) -> Float64:
    """Return the edges of cells that meet halfway between ascending centres."""
    if len(centres) == 1:
        return np.asarray(centres + np.array([-0.05, 0.05]))
    halves = np.diff(centres) / 2
    return np.concatenate(
        [centres[:1] - halves[0], centres[:-1] + halves, centres[-1:] + halves[-1]]
    )


def with_margin(low: float, high: float) -> tuple[float, float]:
    return low - MARGIN * (high - low), high + MARGIN * (high - low)
