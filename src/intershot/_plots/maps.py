"""One value for each channel, on (R, z). Channels along a line give a profile."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from intershot._plots import canvas, text
from intershot._plots.canvas import Style
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.geometry import Places

_N_NEIGHBOURS = 8
_MAX_STRETCH = 1.5


def places_of(result: xr.Dataset | xr.DataArray) -> Places:
    names = result["channel" if "channel" in result.dims else "ref"].to_numpy()
    return Places.of(names, [result["R"], result["z"]] if "R" in result.coords else None)


def size_for(places: Places) -> tuple[float, float]:
    if not places.is_plane:
        return 5.2, 3.2
    width, height = (np.ptp(it[places.is_known]) for it in (places.x, places.y))
    return canvas.MAP if height > 1.5 * width else canvas.SQUARE


def frame_map(ax: Axes, places: Places) -> None:
    ax.set(xlabel=places.labels[0], ylabel=places.labels[1], aspect="equal")
    is_counted = places.labels[0] == "column"
    ax.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10], integer=is_counted))
    if is_counted:  # ECEI's columns are counted from the outside
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
        ax.xaxis.set_inverted(True)


def draw_map(
    ax: Axes, places: Places, values: Float64, label: str, colours: Style, style: Style
) -> None:
    """A channel without a value is a grey cell, or a gap in the profile."""
    if not places.is_plane:
        position, name = places.line
        order = np.argsort(position)
        is_cyclic = colours["vmin"] == -np.pi
        line = canvas.line_style(style, marker="o", markersize=3, linewidth=0 if is_cyclic else 1)
        ax.plot(position[order], values[order], **line)
        ax.set(xlabel=name, ylabel=label)
        ax.set_ylim(style.get("vmin"), style.get("vmax"), auto=None)
        if is_cyclic:
            ax.set_yticks(list(canvas.PHASE_TICKS), list(canvas.PHASE_TICKS.values()))
        return
    known = places.is_known
    cells = PolyCollection(
        _cells(places),
        array=values[known],
        cmap=colours["cmap"],
        norm=Normalize(colours["vmin"], colours["vmax"]),
        edgecolors="face",
        linewidths=0.6,
    )
    cells.set_cmap(cells.get_cmap().with_extremes(bad=canvas.MASKED_GREY))
    ax.add_collection(cells)
    is_blank = known & np.isnan(values)
    ax.plot(places.x[is_blank], places.y[is_blank], "x", color="0.45", markersize=3.5, mew=0.8)
    ax.margins(0)
    ax.autoscale_view()
    frame_map(ax, places)
    canvas.add_colour_bar(ax, cells, label)


def mark_reference(ax: Axes, result: xr.Dataset | xr.DataArray, name: str) -> None:
    places, is_it = places_of(result), result["channel"].to_numpy() == name
    if places.is_plane:
        star: Style = {"color": "white", "markeredgecolor": "black", "markeredgewidth": 0.7}
        ax.plot(places.x[is_it], places.y[is_it], "*", markersize=10, **star)
    elif is_it.any():
        ax.axvline(places.line[0][is_it][0], color="0.5", linewidth=0.8, linestyle=":")


def draw_variable(ax: Axes, result: xr.DataArray, kind: str, style: Style) -> None:
    """`kind` chooses the colours: size, coherence, phase, signed, or signed with outliers."""
    values, label = text.in_handy_units(result)
    largest = canvas.reach(values)
    if kind == "outliers":
        largest = 1.5 * canvas.reach(values, 0.8)
    cmap, low, high = {
        "size": (canvas.MAGNITUDE, 0, largest),
        "coherence": (canvas.MAGNITUDE, 0, 1),
        "phase": (canvas.CYCLIC, -np.pi, np.pi),
    }.get(kind, (canvas.DIVERGING, -largest, largest))
    draw_map(ax, places_of(result), values, label, canvas.colours(style, cmap, low, high), style)


def _cells(places: Places) -> list[Float64]:
    """The part of the plane nearest to each channel, which ends half a spacing beyond the last."""
    halves = [
        _half_spacings(places.x, *places.outward),
        _half_spacings(places.y, *places.upward),
    ]
    unit = np.median(halves, axis=1)
    points = (np.column_stack([places.x, places.y]) / unit)[places.is_known]
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    cells = []
    for point, half in zip(points, (np.column_stack(halves) / unit)[places.is_known], strict=True):
        cell, offsets = corners * half, points - point
        for offset in offsets[np.argsort(np.hypot(*offsets.T))[1 : _N_NEIGHBOURS + 1]]:
            cell = _nearer_than(cell, offset)
        cells.append((cell + point) * unit)
    return cells


def _half_spacings(position: Float64, first: np.ndarray, second: np.ndarray) -> Float64:
    gaps = position[second] - position[first]
    widest = np.zeros(len(position))
    for side in (first, second):
        np.maximum.at(widest, side, gaps)
    usual = np.median(gaps)
    return np.asarray(np.where((widest > 0) & (widest < _MAX_STRETCH * usual), widest, usual) / 2)


def _nearer_than(polygon: Float64, rival: Float64) -> Float64:
    """The part of a convex polygon that is nearer to the origin than to `rival`."""
    beyond = polygon @ rival - rival @ rival / 2
    if (beyond <= 1e-9).all():
        return polygon
    kept = []
    for at in range(len(polygon)):
        if (beyond[at - 1] > 0) != (beyond[at] > 0):
            share = beyond[at - 1] / (beyond[at - 1] - beyond[at])
            kept.append(polygon[at - 1] + share * (polygon[at] - polygon[at - 1]))
        if beyond[at] <= 0:
            kept.append(polygon[at])
    return np.array(kept)
