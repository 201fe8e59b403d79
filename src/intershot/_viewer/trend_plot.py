"""The plot of a mode quantity against the shot number. A click on a point opens its shot."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import numpy as np
from bokeh.events import RangesUpdate
from bokeh.models import (
    BasicTicker,
    BasicTickFormatter,
    ColumnDataSource,
    CustomJS,
    HoverTool,
    TapTool,
)
from bokeh.transform import factor_cmap

from intershot._viewer import style
from intershot._viewer.choice import Range, rounded
from intershot._viewer.trend import Point, Trend, describe_quantity
from intershot.cluster.dashboard.widgets import as_text, label, of_height, stack
from intershot.pipelines.catalogue.query import BEHAVIOURS

# Okabe and Ito's colours, which the colour-blind can tell apart. The first release's reports give
# no behaviour.
_COLOURS = dict(
    zip(
        (*BEHAVIOURS, "unknown"),
        ("#0072b2", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#777777"),
        strict=True,
    )
)
_TOOLTIPS = [
    ("shot", "@shot"),
    ("value", "@value"),
    ("mode", "@khz{0.[00]} kHz, @behaviour, n = @n"),
    ("time", "@start{0.000} to @end{0.000} s"),
]
_MAX_TOOLTIPS = 3
_OPEN_SHOT = """
const [index] = cb_data.source.selected.indices;
cb_data.source.selected.indices = [];
if (index !== undefined) location.href = link + cb_data.source.data.key[index];
"""


class TrendPlot:
    """`shot_link` lacks only a shot's key. `on_zoom` hears that the user has changed `zoom`."""

    def __init__(self, shot_link: str, on_zoom: Callable[[], None]) -> None:
        self.zoom: tuple[Range, Range] | None = None
        """The ranges of shot numbers and values, or None to show all."""
        self._trend: Trend | None = None
        self._on_zoom = on_zoom
        self._points = ColumnDataSource(_columns([]), name="points")
        self._caption = style.text(name="trend_caption")
        self._plot = plot = style.plot(
            "trend",
            x_range=(0, 1),
            y_range=(0, 1),
            x_axis_label="shot number",
            tools="box_zoom,pan,reset,save",
            toolbar_location="above",
            active_drag="box_zoom",
        )
        plot.toolbar.logo = None
        plot.xaxis.ticker = BasicTicker(min_interval=1, desired_num_ticks=5)
        plot.xaxis.formatter = BasicTickFormatter(use_scientific=False)
        colours = factor_cmap("behaviour", list(_COLOURS.values()), list(_COLOURS))
        plot.scatter("number", "value", source=self._points, size=7, color=colours, alpha=0.75)
        hover: Any = HoverTool(tooltips=_TOOLTIPS)
        if hasattr(hover, "limit"):  # Older Bokeh lists every point under the pointer.
            hover.limit = _MAX_TOOLTIPS
        opening = CustomJS(args={"link": shot_link}, code=_OPEN_SHOT)
        plot.add_tools(hover, TapTool(callback=opening))
        plot.on_event(RangesUpdate, self._zoomed)
        self.root = stack(of_height(plot, "max(280px, 48vh)"), self._caption)

    def show(self, trend: Trend, quantity: str, folder: str) -> None:
        self._trend, (words, _) = trend, describe_quantity(quantity)
        style.set_title(self._plot, f"Modes in {folder}")
        self._plot.yaxis.axis_label = label(words)
        self._plot.yaxis.ticker.min_interval = 1 if quantity in ("n", "m") else 0
        self._draw(trend)

    def _zoomed(self, event: Any) -> None:
        ranges = (event.x0, event.x1), (event.y0, event.y1)
        if self._trend is None or not all(low < high for low, high in ranges):
            return
        is_whole = np.allclose(ranges, self._trend.extent(), rtol=1e-12, atol=0)
        self.zoom = None if is_whole else (rounded(*ranges[0]), rounded(*ranges[1]))
        self._draw(self._trend)
        self._on_zoom()

    def _draw(self, trend: Trend) -> None:
        whole = trend.extent()
        shown = self.zoom or whole
        axes = self._plot.x_range, self._plot.y_range
        for axis, (start, end), (first, last) in zip(axes, shown, whole, strict=True):
            axis.update(start=start, end=end, reset_start=first, reset_end=last)
        points, is_thinned = trend.visible(*shown)
        self._points.data = columns = _columns(points)
        present = set(columns["behaviour"])
        legend = " ".join(
            f'<span style="white-space: nowrap"><b style="color: {colour}">●</b> {name}</span>'
            for name, colour in _COLOURS.items()
            if name in present
        )
        self._caption.text = f'<p class="aside">{legend}</p>' + (
            f'<p class="aside">{_caption(trend, is_thinned)}</p>'
        )


def _columns(points: list[Point]) -> dict[str, Any]:
    def numbers(value: Callable[[Point], Any]) -> Any:
        return np.fromiter(map(value, points), float, len(points))

    return {
        "number": numbers(lambda it: it.shot.number),
        "value": numbers(lambda it: it.value),
        "khz": numbers(lambda it: it.frequency_hz / 1e3),
        "start": numbers(lambda it: it.t_start),
        "end": numbers(lambda it: it.t_end),
        "n": ["?" if it.n is None else as_text(it.n) for it in points],
        "behaviour": [it.behaviour if it.behaviour in BEHAVIOURS else "unknown" for it in points],
        "shot": [as_text(it.shot.name) for it in points],
        "key": [quote(it.shot.place, errors="surrogateescape") for it in points],
    }


def _caption(trend: Trend, is_thinned: bool) -> str:
    """Say how many modes there are, and why any are not drawn."""
    sentences = [f"{trend.n_modes:,} {'mode matches' if trend.n_modes == 1 else 'modes match'}."]
    if not trend.n_modes:
        sentences = ["No report has a mode that matches."]
    if trend.n_undecided:
        sentences.append(f"What the filter asks is unknown for {trend.n_undecided:,} more.")
    if n_lacking := trend.n_modes - trend.n_unnumbered - len(trend.points):
        sentences.append(f"This quantity is unknown for {n_lacking:,}.")
    if trend.n_unnumbered:
        sentences.append(f"The shot's number is unknown for {trend.n_unnumbered:,}.")
    if is_thinned:
        sentences.append("Points that overlap are left out until you zoom in.")
    if trend.points:
        sentences.append("Click on a point to open its shot.")
    return " ".join(sentences)
