"""The map of the array, on which a click picks a channel."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from bokeh.events import Tap
from bokeh.models import ColumnDataSource, HoverTool, Range1d
from numpy.typing import NDArray
from scipy.spatial import KDTree

from intershot._reader.view import View
from intershot._viewer import style
from intershot.cluster.dashboard.widgets import as_text
from intershot.kernels.spec.arrays import Float64

_GOOD, _FLAGGED = "#b9c7d3", "#f3dfae"
_ROW_LENGTH = 12
# Columns of probes on opposite walls would otherwise paint all the plasma between them.
_MOST_CELL_ASPECT = 3
_SMALL_PLOT_PX = 230


@dataclass(frozen=True)
class Arrangement:
    """A point for each channel, so that no two coincide."""

    x: Float64
    y: Float64
    labels: tuple[str, str]
    is_placed: NDArray[np.bool_]
    """False for a channel without a place of its own, which stands in rows below the others."""
    cell: tuple[float, float] | None
    """The width and height that a channel stands for, if the channels cover an area."""
    line: tuple[Float64, str]
    """The coordinate along which to draw a profile, and its label."""


def arrange(view: View) -> Arrangement:
    """Lay the channels out by their positions or by their angles, whichever parts more of them."""
    diagnostic, count = view.shot.diagnostic, len(view.rows)
    places, ways = diagnostic.places(view.rows), []
    if places.labels[1]:  # positions, or a camera's rows and columns
        ways.append((places.x, places.y, places.labels))
    angles = [(np.degrees(it[view.rows]), f"{name} (°)") for name, it in diagnostic.angles.items()]
    if angles:
        ways += [(x, np.zeros(count), (label, "")) for x, label in angles]
        ways.append((angles[0][0], angles[-1][0], (angles[0][1], angles[-1][1])))
    if not ways or not any(_has_own_place(x, y).any() for x, y, _ in ways):
        return _in_order(count)
    x, y, labels = max(ways, key=lambda way: _has_own_place(way[0], way[1]).sum())

    x, y, is_placed = x.copy(), y.copy(), _has_own_place(x, y)
    left, bottom = x[is_placed].min(), y[is_placed].min()
    width, height = np.ptp(x[is_placed]) or 1, np.ptp(y[is_placed]) or 1
    rows, columns = np.divmod(np.arange(count - is_placed.sum()), _ROW_LENGTH)
    x[~is_placed] = left + width * columns / (_ROW_LENGTH - 1)
    y[~is_placed] = bottom - height * (0.2 + 0.08 * rows)
    cell = None
    if labels == places.labels and places.is_plane:
        steps = [
            np.diff(x[np.array(places.outward)], axis=0),
            np.diff(y[np.array(places.upward)], axis=0),
        ]
        across, up = (float(np.median(it)) for it in steps)
        cell = min(across, _MOST_CELL_ASPECT * up), min(up, _MOST_CELL_ASPECT * across)
    # A tilted or broken line of sight differs in both coordinates, but is long in only one.
    is_upright = np.ptp(y[is_placed]) > np.ptp(x[is_placed])
    line = (y, labels[1]) if is_upright else (x, labels[0])
    return Arrangement(x, y, labels, is_placed, cell, line)


def _in_order(count: int) -> Arrangement:
    """Lay out channels that have no places in their order, like the words on a page."""
    numbers, label = np.arange(count, dtype=float), "channel number"
    width = 10 * math.ceil(math.sqrt(count) / 10)
    x = numbers % width
    labels = (label, "") if count <= width else ("plus", label)
    return Arrangement(x, numbers - x, labels, np.ones(count, bool), None, (numbers, label))


def _marker_size(where: Arrangement) -> float:
    """Return a size in pixels at which most of a small plot's markers do not touch."""
    points = np.column_stack([it / (np.ptp(it) or 1) for it in (where.x, where.y)])
    nearest = KDTree(points).query(points, k=[2])[0]
    return float(np.clip(_SMALL_PLOT_PX * np.median(nearest), 5, 15))


def frame(plot: Any, x: Float64, y: Float64, cell: tuple[float, float] = (0, 0)) -> None:
    """Have a plot show these points or cells, even if they lie on a line."""
    for axis, values, size in ((plot.x_range, x, cell[0]), (plot.y_range, y, cell[1])):
        margin = size / 2 or 0.07 * np.ptp(values) or 1
        axis.update(start=values.min() - margin, end=values.max() + margin)


class ArrayMap:
    """Shows the channels' health, and which two are chosen. `pick` hears of a click on one."""

    def __init__(self, name: str, pick: Callable[[str], None]) -> None:
        self._pick, self._names = pick, list[str]()
        columns = ("x", "y", "name", "state", "colour", "marker", "size")
        self._channels = ColumnDataSource({key: [] for key in columns}, name=f"{name}_channels")
        self._chosen = ColumnDataSource({"x": [], "y": [], "colour": [], "size": []})
        self.plot = style.plot(name, x_range=Range1d(), y_range=Range1d())
        self.plot.grid.visible = False
        points = self.plot.scatter(
            "x",
            "y",
            source=self._channels,
            marker="marker",
            size="size",
            color="colour",
            line_width=2,
        )
        self.plot.scatter(
            "x", "y", source=self._chosen, size="size", color="colour", fill_alpha=0.5, line_width=3
        )
        tooltips = [("channel", "@name"), ("state", "@state")]
        self.plot.add_tools(HoverTool(renderers=[points], tooltips=tooltips))
        self.plot.on_event(Tap, self._on_click)

    def show(self, shot_name: str, arrangement: Arrangement, health: xr.Dataset) -> None:
        self._names = health["channel"].to_numpy().tolist()
        is_bad, masked = health["bad"].to_numpy(), health["masked"].to_numpy()
        self._channels.data = {
            "x": arrangement.x,
            "y": arrangement.y,
            "name": list(map(as_text, self._names)),
            "state": describe_health(health),
            "colour": np.select([is_bad, masked > 0], [style.RED, _FLAGGED], _GOOD).tolist(),
            "marker": np.where(is_bad, "x", "circle").tolist(),
            "size": np.maximum(_marker_size(arrangement), 9 * is_bad),
        }
        style.set_title(self.plot, f"{shot_name}: channels")
        self.plot.xaxis.axis_label, self.plot.yaxis.axis_label = arrangement.labels
        self.plot.yaxis.visible = bool(arrangement.labels[1])
        frame(self.plot, arrangement.x, arrangement.y)

    def mark(self, ref: str | None, cmp: str | None) -> None:
        """Ring the chosen channels. A Dataset's selection may lack one."""
        chosen = [(cmp, style.ORANGE), (ref, style.BLUE)]
        found = [(self._names.index(it), colour) for it, colour in chosen if it in self._names]
        data: Any = self._channels.data
        self._chosen.data = {
            "x": [data["x"][at] for at, _ in found],
            "y": [data["y"][at] for at, _ in found],
            "size": [max(data["size"][at] + 3, 11) for at, _ in found],
            "colour": [colour for _, colour in found],
        }

    def _on_click(self, click: Any) -> None:
        """Pick the nearest channel, so that a finger or a crowded array needs no exact aim."""
        data: Any = self._channels.data
        x_range, y_range = self.plot.x_range, self.plot.y_range
        if (
            self._names
            and x_range.start <= click.x <= x_range.end
            and y_range.start <= click.y <= y_range.end
        ):
            across = (data["x"] - click.x) / (x_range.end - x_range.start)
            up = (data["y"] - click.y) / (y_range.end - y_range.start)
            self._pick(self._names[np.hypot(across, up).argmin()])


def describe_health(health: xr.Dataset) -> list[str]:
    """Say in a few words how each channel fares, such as "bad: flat"."""
    flags = np.array([str(flag).replace("_", " ") for flag in health["flag"].to_numpy()])
    columns = health["bad"].to_numpy(), health["masked"].to_numpy(), health["flagged"].to_numpy().T
    return [
        f"{'bad' if is_bad else f'masked {masked:.0%} of the time'}: {', '.join(flags[shares > 0])}"
        if masked
        else "good"
        for is_bad, masked, shares in zip(*columns, strict=True)
    ]


def _has_own_place(x: Float64, y: Float64) -> NDArray[np.bool_]:
    """Mark the points that are known, but only the first of any that coincide."""
    is_first = np.zeros(len(x), bool)
    is_first[np.unique(np.round([x, y], 6) + 0.0, axis=1, return_index=True)[1]] = True
    return is_first & np.isfinite(x) & np.isfinite(y)
