"""A mesh with more cells than pixels shows only some of them, and may lose a narrow line."""

import math

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import QuadMesh

from intershot.kernels.spec.arrays import Float64


class PeakKeeper(Artist):
    """Widens each peak to a pixel just before the mesh is drawn, when size and zoom are known."""

    def __init__(self, ax: Axes, mesh: QuadMesh, x: Float64, y: Float64, values: Float64) -> None:
        """`values` is (y, x), between those edges."""
        super().__init__()
        self._ax, self._mesh, self._values = ax, mesh, values
        self._cell = np.array([np.median(np.diff(x)), np.median(np.diff(y))])
        self._reach = (1, 1)
        self.set(zorder=mesh.get_zorder() - 1, in_layout=False)

    def draw(self, renderer: RendererBase) -> None:
        from scipy.ndimage import maximum_filter

        pixel = np.abs(self._ax.viewLim.size) / np.maximum(self._ax.bbox.size, 1)
        columns, rows = np.minimum(pixel / self._cell, self._values.shape[::-1])
        if (reach := (math.ceil(rows), math.ceil(columns))) != self._reach:
            known = np.nan_to_num(self._values)
            high, low = maximum_filter(known, reach), -maximum_filter(-known, reach)
            largest = np.where(high >= -low, high, low)
            self._mesh.set_array(np.where(np.isnan(self._values), np.nan, largest))
            self._reach = reach
