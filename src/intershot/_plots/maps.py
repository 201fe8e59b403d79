"""Draws one value for each channel as a map on (R, z), or as a profile if they form a line."""

from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from intershot._physics.inversion import radial_line
from intershot._plots import canvas, cursor, text
from intershot._plots.canvas import Style
from intershot._plots.panels import Panel, thin_ticks
from intershot._plots.surfaces import overlay_surfaces
from intershot._reader.combined import without_prefixes
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.geometry import Places

ColourScale: TypeAlias = Literal["size", "coherence", "phase", "signed", "signed with outliers"]
"""The kind of a quantity, which sets the default colours and their limits."""

_N_NEIGHBOURS = 8
# A gap of this many usual spacings is a hole in the array, and no cell grows to fill it.
_MAX_RELATIVE_GAP = 1.5


def draw_variable(ax: Axes, result: xr.DataArray, scale: ColourScale, style: Style) -> None:
    """Draw a result that has one value for each channel or pair."""
    values, label = text.in_handy_units(result)
    if scale == "size":
        colours = canvas.colour_style(style, canvas.MAGNITUDE, 0, canvas.magnitude(values))
    elif scale == "coherence":
        colours = canvas.colour_style(style, canvas.MAGNITUDE, 0, 1)
    elif scale == "phase":
        colours = canvas.colour_style(style, canvas.CYCLIC, -np.pi, np.pi)
    else:
        is_robust = scale == "signed with outliers"
        largest = 1.5 * canvas.magnitude(values, 0.8) if is_robust else canvas.magnitude(values)
        colours = canvas.colour_style(style, canvas.DIVERGING, -largest, largest)
    places = places_of(result)
    if places.is_plane:
        cells = _draw_cells(ax, places, values, colours)
        set_up_axes(ax, result)
        if canvas.wants_colour_bar(style):
            canvas.add_colour_bar(ax, cells, label)
    else:
        _draw_profile(ax, places, values, label, style, is_phase=colours["vmin"] == -np.pi)
        set_up_axes(ax, result)
    overlay_surfaces(ax, result, places, style, is_map=places.is_plane)


def mark_reference(ax: Axes, result: xr.Dataset | xr.DataArray, name: str) -> None:
    """Mark the reference channel, by a star on a map or by a dotted line on a profile."""
    places, is_reference = places_of(result), result["channel"].to_numpy() == name
    if places.is_plane:
        star: Style = {"color": "white", "markeredgecolor": "black", "markeredgewidth": 0.7}
        ax.plot(places.x[is_reference], places.y[is_reference], "*", markersize=10, **star)
    elif is_reference.any():
        ax.axvline(places.line[0][is_reference][0], color="0.5", linewidth=0.8, linestyle=":")


def places_of(result: xr.Dataset | xr.DataArray) -> Places:
    """Return where a result's channels, or its pairs, are drawn."""
    names = result["channel" if "channel" in result.dims else "ref"].to_numpy().tolist()
    if "diagnostic" in result.coords:
        names = without_prefixes(names, result["diagnostic"].to_numpy())
    positions = [result["R"], result["z"]] if "R" in result.coords else None
    return radial_line(positions) or Places.of(names, positions)


def panel_size(places: Places) -> tuple[float, float]:
    """Return the size in inches of a panel that suits these channels."""
    if not places.is_plane:
        return 5.2, 3.2
    width, height = np.ptp(places.x[places.is_known]), np.ptp(places.y[places.is_known])
    return canvas.MAP if height > 1.5 * width else canvas.SQUARE


def set_up_axes(ax: Axes, result: xr.Dataset | xr.DataArray) -> None:
    """Fit a map or a profile of a result into its panel, and have the cursor name its channels."""
    places, names = places_of(result), cursor.names_of(result)
    if places.is_plane:
        set_up_map_axes(ax, places)
        known = [names[index] for index in np.flatnonzero(places.is_known)]
        cursor.name_cells(ax, known, partial(_voronoi_cells, places))
    else:
        if not Panel.of(ax):
            Panel(ax, None)
        cursor.name_points(ax, names, places.line[0])


def set_up_map_axes(ax: Axes, places: Places) -> None:
    if not Panel.of(ax):
        Panel(ax, np.ptp(places.y[places.is_known]) / np.ptp(places.x[places.is_known]))
    ax.set(xlabel=places.labels[0], ylabel=places.labels[1], aspect="equal")
    is_by_column = places.labels[0] == "column"  # ECEI without positions
    ax.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10], integer=is_by_column))
    ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=is_by_column))
    if is_by_column:  # ECEI's columns are counted from the outside
        ax.xaxis.set_inverted(True)
    thin_ticks(ax.xaxis)


def _draw_profile(
    ax: Axes, places: Places, values: Float64, label: str, style: Style, *, is_phase: bool
) -> None:
    """Draw the values against position. Phases wrap round, so they are not joined by a line."""
    position, name = places.line
    order = np.argsort(position)
    line = canvas.line_style(style, marker="o", markersize=3, linewidth=0 if is_phase else 1)
    ax.plot(position[order], values[order], **line)
    ax.set(xlabel=name, ylabel=label)
    ax.set_ylim(style.get("vmin"), style.get("vmax"), auto=None)
    if is_phase:
        ax.set_yticks(list(canvas.PHASE_TICKS), list(canvas.PHASE_TICKS.values()))


def _draw_cells(ax: Axes, places: Places, values: Float64, colours: Style) -> PolyCollection:
    """Colour a cell around each channel. One without a value is grey, with a cross."""
    known = places.is_known
    cells = PolyCollection(
        _voronoi_cells(places),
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
    return cells


def _voronoi_cells(places: Places) -> list[Float64]:
    """Return each channel's Voronoi cell, which ends half a spacing beyond the array's edge."""
    halves = [_half_spacings(places.x, *places.outward), _half_spacings(places.y, *places.upward)]
    # In units of the usual spacings, the cells of a regular grid are squares.
    unit = np.median(halves, axis=1)
    points = (np.column_stack([places.x, places.y]) / unit)[places.is_known]
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    cells = []
    for point, half in zip(points, (np.column_stack(halves) / unit)[places.is_known], strict=True):
        cell, offsets = corners * half, points - point
        for offset in offsets[np.argsort(np.hypot(*offsets.T))[1 : _N_NEIGHBOURS + 1]]:
            cell = _clip_to_bisector(cell, offset)
        cells.append((cell + point) * unit)
    return cells


def _half_spacings(position: Float64, first: np.ndarray, second: np.ndarray) -> Float64:
    """Return half of each channel's wider gap to a neighbour, from pairs of neighbours."""
    gaps = position[second] - position[first]
    widest = np.zeros(len(position))
    for side in (first, second):
        np.maximum.at(widest, side, gaps)
    usual = np.median(gaps)
    is_regular = (widest > 0) & (widest < _MAX_RELATIVE_GAP * usual)
    return np.asarray(np.where(is_regular, widest, usual) / 2)


def _clip_to_bisector(polygon: Float64, neighbour: Float64) -> Float64:
    """Return the part of a convex polygon that is nearer to the origin than to `neighbour`."""
    beyond = polygon @ neighbour - neighbour @ neighbour / 2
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
