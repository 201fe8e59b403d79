"""Fits a map, with its title, labels and colour bar, into its share of a figure.

Matplotlib's layouts suppose that axes fill their cell of the grid, which a map of fixed aspect does
not. They then put its colour bar beside the cell and over the title, and leave too little room for
its labels. They also ignore the width of titles. A `Panel` makes up for all that.

Sizes here are in ems, which is the size of the text, unless they are said to be in pixels.
"""

import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.gridspec import SubplotSpec
from matplotlib.ticker import Locator, StrMethodFormatter
from matplotlib.transforms import Bbox

from intershot.kernels.spec.arrays import Float64

# The text shrinks until a panel is this wide and high, but not below what journals accept.
_MIN_ROOM, _MIN_POINTS = np.array([15, 18]), 7
# Only in a panel that is narrower than this is a colour bar moved, or its label wrapped.
_AMPLE_WIDTH = 20
_LETTER_WIDTH = 0.58
# About this much is needed by the y axis, by the x axis and a title, and by a bar beside or below.
_Y_AXIS, _X_AXIS_AND_TITLE, _BAR_BESIDE, _BAR_BELOW = 5.5, 9, 6, 4.5
_BAR_WIDTH, _PAD = 0.8, 0.5
_N_FITTING_STEPS = 4
_TIE = "\N{NO-BREAK SPACE}"


class Panel(Artist):
    """Sizes the text of some axes, and tells the figure's layout how much room they need.

    It draws nothing.
    """

    def __init__(self, ax: Axes, aspect: float | None) -> None:
        """Attach to `ax`. `aspect` is a map's height over its width, and None if it is free."""
        super().__init__()
        self._ax, self._aspect = ax, aspect
        self._bar: Axes | None = None
        self._is_bar_below = False
        self._row = [self]
        points, usual = _room_in_points(ax), float(rcParams["font.size"])
        fitting = points / _MIN_ROOM
        largest = math.floor(fitting.min() if self.is_map else fitting[0])
        self.font_size = min(usual, max(_MIN_POINTS, largest))
        self._is_shrunk = self.font_size < usual
        self._width, self._height = points / self.font_size
        self._shrink_text(ax)
        ax.add_artist(self)
        self.set_clip_on(False)
        if aspect is not None and ax.get_axes_locator() is None:
            ax.set_axes_locator(_Locator(ax, self._place_map))

    @classmethod
    def of(cls, ax: Axes) -> "Panel | None":
        return next((artist for artist in ax.artists if isinstance(artist, cls)), None)

    @property
    def is_map(self) -> bool:
        return self._aspect is not None

    def wrap_title(self, title: str) -> str:
        return _wrap(title, self._width - _Y_AXIS / 2)

    def add_colour_bar(self, row: Sequence[Axes], image: ScalarMappable, label: str) -> Colorbar:
        """Add a colour bar, which the axes of `row` share.

        That of a map is as long as the map, and beside it unless below leaves a larger map.
        """
        if self._aspect is None:
            # Only a bar that was given one Axes, and not a list, works with tight_layout.
            owner = list(row) if len(row) > 1 else row[0]
            label = self._wrap_label(label, self._height - _X_AXIS_AND_TITLE / 2)
            bar = self._ax.figure.colorbar(image, ax=owner, label=label, aspect=25, pad=0.03)
            self._shrink_text(bar.ax)
            return bar
        width, height = self._width - _Y_AXIS, self._height - _X_AXIS_AND_TITLE
        if len(row) > 1:  # They have one y axis, and each gives up a share of the bar's width.
            width = self._width - (_Y_AXIS + _BAR_BESIDE) / len(row) + _BAR_BESIDE
        beside = min(width - _BAR_BESIDE, height / self._aspect)
        below = min(width, (height - _BAR_BELOW) / self._aspect)
        is_better_below = self._width < _AMPLE_WIDTH and beside < 0.9 * below
        self._is_bar_below = len(row) == 1 and next(self._neighbours_choices(), is_better_below)
        panels = [panel for ax in row if (panel := Panel.of(ax))]
        for panel in panels:
            panel._row = panels

        figure = self._ax.figure
        current = figure.gca()
        self._bar = figure.add_axes((0, 0, 1, 1), label="<colorbar>")
        figure.sca(current)
        self._bar.set_axes_locator(_Locator(self._ax, self._place_bar))
        if self._is_bar_below:
            label = self._wrap_label(label, self._width - _Y_AXIS / 2)
        else:
            label = self._wrap_label(label, max(beside * self._aspect, 10))
        orientation = "horizontal" if self._is_bar_below else "vertical"
        bar = figure.colorbar(image, cax=self._bar, label=label, orientation=orientation)
        self._shrink_text(self._bar)
        # A common power of ten would stand at the bar's end, where the title is.
        low, high = image.get_clim()
        if not 1e-3 <= max(abs(low), abs(high)) < 1e5 or high - low < 1e-3 * abs(high):
            bar.formatter = StrMethodFormatter("{x:g}")
        return bar

    def get_tightbbox(self, renderer: RendererBase | None = None) -> Bbox | None:
        """Return the axes' whole cell, widened by all that surrounds the map."""
        if not self.is_map:
            return None
        cell = self._ax.get_position(original=True).transformed(self._ax.figure.transSubfigure)
        return Bbox(cell.get_points() + self._margins(renderer) * [[-1], [1]])

    def _neighbours_choices(self) -> Iterator[bool]:
        """Yield whether the bar is below, for each earlier map that has as much room as this."""
        for panel in map(Panel.of, self._ax.figure.axes):
            if panel and panel._bar and math.isclose(panel._width, self._width):
                yield panel._is_bar_below

    def _margins(self, renderer: RendererBase | None) -> Float64:
        """Measure what surrounds the map in pixels, as ((left, bottom), (right, top))."""
        ax, inner = self._ax, self._ax.bbox.frozen()
        boxes, centred = [inner, *self._axis_boxes(renderer)], []
        if ax.get_title():
            centred.append(ax.title.get_window_extent(renderer))
        if self._bar in ax.figure.axes and (bar := self._bar.get_tightbbox(renderer)):
            (centred if self._is_bar_below else boxes).append(bar)
        margins = np.abs(Bbox.union(boxes).get_points() - inner.get_points())
        free = (self._width - 2 * _PAD) * self._em - margins[0, 0]
        for box in centred:
            margins[:, 1] = np.maximum(margins[:, 1], [inner.y0 - box.y0, box.y1 - inner.y1])
            # A text overhangs more as the map shrinks to make room for it, and a layout takes only
            # two steps. So this is at least where that would end, within limits for a long name.
            overhang = max((box.width - inner.width) / 2, box.width - free)
            margins[:, 0] = np.maximum(margins[:, 0], min(overhang, _Y_AXIS / 2 * self._em))
        return np.asarray(margins)

    def _axis_boxes(self, renderer: RendererBase | None) -> list[Bbox]:
        axes = (self._ax.xaxis, self._ax.yaxis) if self._ax.axison else ()
        return [box for axis in axes if (box := axis.get_tightbbox(renderer))]

    def _place_map(self, renderer: RendererBase | None) -> Bbox:
        """Return the map's cell. With no layout to make room round it, the cell shrinks."""
        ax = self._ax
        cell, root = ax.get_position(original=True), ax.get_figure(root=True)
        is_laid_out = root and root.get_layout_engine() and ax.get_subplotspec()
        if self.axes is None or (is_laid_out and ax.get_in_layout()):
            return cell
        size, inset = np.array(ax.figure.bbox.size), np.zeros((2, 2))
        for _ in range(_N_FITTING_STEPS):
            needs = []
            for panel in self._row:  # The maps of a row keep one size.
                panel._ax.apply_aspect(_inset(panel._ax, inset))
                free = _gaps(panel._ax, is_alone=len(self._row) == 1)
                needs.append((panel._margins(renderer) + _PAD / 2 * self._em) / size - free)
            need = np.clip(np.max(needs, axis=0), 0, None)
            if (need <= np.abs(ax.get_position().get_points() - cell.get_points()) + 1e-4).all():
                break
            inset = need / np.maximum(1, need.sum(axis=0) / 0.8 / cell.size)
        return _inset(ax, inset)

    def _place_bar(self, renderer: RendererBase | None) -> Bbox:
        box, em = self._ax.bbox, self._em
        if self._is_bar_below:
            top = Bbox.union([box, *self._axis_boxes(renderer)]).y0 - _PAD * em
            bar = Bbox.from_extents(box.x0, top - _BAR_WIDTH * em, box.x1, top)
        else:
            bar = Bbox.from_bounds(box.x1 + _PAD * em, box.y0, _BAR_WIDTH * em, box.height)
        return bar.transformed(self._ax.figure.transSubfigure.inverted())

    @property
    def _em(self) -> float:
        """The size of the text in pixels."""
        return float(self.font_size * self._ax.figure.dpi / 72)

    def _shrink_text(self, ax: Axes) -> None:
        if self._is_shrunk:
            ax.tick_params(labelsize=self.font_size, pad=2, length=2.5)
            for axis in (ax.xaxis, ax.yaxis):
                axis.label.set_fontsize(self.font_size)
                axis.get_offset_text().set_fontsize(self.font_size)
                axis.labelpad = 2

    def _wrap_label(self, label: str, length: float) -> str:
        return _wrap(label, length) if self._width < _AMPLE_WIDTH else label


def _wrap(text: str, width: float) -> str:
    """Break long lines, after a comma if that is enough, and never before a number's unit."""
    n_letters = max(8, int(width / _LETTER_WIDTH))

    def tied(clause: re.Match[str]) -> str:
        fits = len(clause[0]) <= n_letters
        return re.sub(" " if fits else r"(?<=\d) (?=[kMmµ]?(s|Hz)\b)", _TIE, clause[0])

    wrapper = textwrap.TextWrapper(n_letters, break_long_words=False, break_on_hyphens=False)
    lines = [re.sub(r"\S.*?(,(?= )|$)", tied, line) for line in text.splitlines()]
    return "\n".join(map(wrapper.fill, lines)).replace(_TIE, " ")


def thin_ticks(axis: Axis) -> None:
    """Leave out ticks of an axis whenever it is so short that their labels would touch."""
    if not isinstance(ticks := axis.get_major_locator(), _Thinned):
        axis.set_major_locator(_Thinned(ticks))


class _Thinned(Locator):
    def __init__(self, ticks: Locator) -> None:
        self._ticks = ticks

    def __call__(self) -> Any:
        axis = self.axis
        assert isinstance(axis, Axis)
        low, high = sorted(axis.get_view_interval())
        ticks, slack = np.asarray(self._ticks()), 1e-9 * (high - low)
        ticks = ticks[(ticks >= low - slack) & (ticks <= high + slack)]
        if len(ticks) < 2:
            return ticks
        for stride in range(1, len(ticks)):
            for first in (np.argmin(np.abs(ticks)) % stride, 0):  # Zero is kept if possible.
                if len(kept := ticks[first::stride]) > 1 and _labels_fit(axis, kept):
                    return kept
        return ticks[:1]


def _labels_fit(axis: Axis, ticks: Float64) -> bool:
    """Tell whether evenly spaced ticks have room for their labels."""
    if axis is axis.axes.xaxis:
        letters = max(map(len, axis.get_major_formatter().format_ticks(ticks.tolist())))
        needed, pixels = _LETTER_WIDTH * letters + 0.4, axis.axes.bbox.width
    else:
        needed, pixels = 1.2, axis.axes.bbox.height
    points = axis.get_major_ticks(1)[0].label1.get_fontproperties().get_size_in_points()
    spacing = pixels * (ticks[1] - ticks[0]) / np.ptp(axis.get_view_interval())
    return bool(spacing >= needed * points * axis.axes.figure.dpi / 72)


class _Locator:
    """Places axes whenever they are drawn, and tells `tight_layout` whose cell they belong to."""

    def __init__(self, owner: Axes, place: Callable[[RendererBase | None], Bbox]) -> None:
        self._owner, self._place = owner, place

    def __call__(self, ax: Artist, renderer: RendererBase | None) -> Bbox:
        return self._place(renderer)

    def get_subplotspec(self) -> SubplotSpec | None:
        return self._owner.get_subplotspec()


def _room_in_points(ax: Axes) -> Float64:
    """Return the width and height that the axes have for themselves and their labels."""
    size = np.array(ax.figure.bbox.size) * 72 / ax.figure.dpi
    if (cell := ax.get_subplotspec()) is None:
        return np.asarray(size * ax.get_position(original=True).size / 0.75)
    outer = cell.get_topmost_subplotspec()
    grid = outer.get_gridspec()
    ratios = np.array(grid.get_width_ratios()), np.array(grid.get_height_ratios())
    spans = outer.colspan, outer.rowspan
    shares = [each[span].sum() / each.sum() for each, span in zip(ratios, spans, strict=True)]
    return np.asarray(size * shares * _position(cell, ax).size / _position(outer, ax).size)


def _gaps(ax: Axes, *, is_alone: bool) -> Float64:
    """Return the free space round the axes' cell as ((left, bottom), (right, top)), in figures.

    The gap between two columns belongs to the y axis on its right, and rows share theirs. A map
    that is placed alone gets no more at the grid's edge than inside, so that all have one size.
    """
    cell = ax.get_position(original=True)
    gaps = np.array([cell.p0, 1 - cell.p1])
    if (spec := ax.get_subplotspec()) is None:
        gaps[1, 0] = 0
        return gaps
    grid = spec.get_gridspec()
    bottoms, tops, lefts, rights = grid.get_grid_positions(ax.figure)  # type: ignore[arg-type]
    inner = gaps.copy()
    if grid.ncols > 1:
        inner[:, 0] = lefts[1] - rights[0], 0
    if grid.nrows > 1:
        inner[:, 1] = (bottoms[0] - tops[1]) / 2
    is_edge = [[spec.is_first_col(), spec.is_last_row()], [spec.is_last_col(), spec.is_first_row()]]
    return inner if is_alone else np.where(is_edge, gaps, inner)


def _inset(ax: Axes, margins: Float64) -> Bbox:
    return Bbox(ax.get_position(original=True).get_points() + margins * [[1], [-1]])


def _position(cell: SubplotSpec, ax: Axes) -> Bbox:
    return cell.get_position(ax.figure)  # type: ignore[arg-type]
