"""Makes the read-out of an interactive figure name the channel under the cursor."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.path import Path

from intershot.kernels.spec.arrays import Float64


def names_of(result: xr.Dataset | xr.DataArray) -> list[str]:
    """Return the names of a result's channels, or of its pairs."""
    if "channel" in result.dims:
        return [str(name) for name in result["channel"].to_numpy()]
    pairs = zip(result["ref"].to_numpy(), result["cmp"].to_numpy(), strict=True)
    return [f"{ref} \N{MULTIPLICATION SIGN} {cmp}" for ref, cmp in pairs]


def name_channels(ax: Axes, find: Callable[[float, float], str]) -> None:
    """Add to the cursor's coordinates what `find` says of them.

    `find` should be no closure, since figures can be pickled.
    """
    ax.format_coord = partial(_read_out, ax, find)  # type: ignore[method-assign]


def name_cells(ax: Axes, names: Sequence[str], make_cells: Callable[[], list[Float64]]) -> None:
    """Name the channel whose polygon holds the cursor. They are made when it first comes."""
    name_channels(ax, _Cells(names, make_cells).find)


def name_points(ax: Axes, names: Sequence[str], x: Float64, y: Float64 | None = None) -> None:
    """Name the nearest channel. Without `y`, only the distance along x counts."""
    name_channels(ax, partial(_nearest_point, ax, names, x, y))


def name_curves(ax: Axes, curves: dict[Line2D, str]) -> None:
    """Name the channel whose curve passes nearest to the cursor, also among earlier calls'."""
    earlier = getattr(ax.format_coord, "args", (None, None))[1]
    if isinstance(earlier, partial) and earlier.func is _nearest_curve:
        curves = {line: name for line, name in earlier.args[0].items() if line.axes} | curves
    name_channels(ax, partial(_nearest_curve, curves))


def _read_out(ax: Axes, find: Callable[[float, float], str], x: float, y: float) -> str:
    return f"{find(x, y)}  {type(ax).format_coord(ax, x, y)}".strip()


class _Cells:
    def __init__(self, names: Sequence[str], make_cells: Callable[[], list[Float64]]) -> None:
        self._names, self._make_cells = names, make_cells

    @cached_property
    def _outlines(self) -> dict[str, Path]:
        return dict(zip(self._names, map(Path, self._make_cells()), strict=True))

    def find(self, x: float, y: float) -> str:
        return next((name for name, it in self._outlines.items() if it.contains_point((x, y))), "")


def _nearest_point(
    ax: Axes, names: Sequence[str], xs: Float64, ys: Float64 | None, x: float, y: float
) -> str:
    points = np.column_stack([xs, np.full(len(xs), y) if ys is None else ys])
    offsets = ax.transData.transform(points) - ax.transData.transform((x, y))
    return _nearest(names, np.hypot(*offsets.T))


def _nearest_curve(curves: dict[Line2D, str], x: float, y: float) -> str:
    heights = []
    for line in curves:
        xs, ys = np.asarray(line.get_xydata()).T
        heights.append(np.interp(x, xs[np.isfinite(xs)], ys[np.isfinite(xs)]))
    return _nearest(list(curves.values()), np.abs(np.array(heights) - y))


def _nearest(names: Sequence[str], distances: Float64) -> str:
    return names[int(np.nanargmin(distances))] if np.isfinite(distances).any() else ""
