"""Draw the dashboard's page at /intershot: a table of the shots, and plots of one of them."""

import html
from pathlib import PurePath
from typing import Any

import numpy as np
from bokeh.document import Document
from bokeh.layouts import column, row
from bokeh.models import ColumnDataSource, LinearColorMapper
from bokeh.models.widgets import Div, Select
from bokeh.plotting import figure
from distributed import Scheduler

from intershot.cluster.dashboard import series
from intershot.cluster.dashboard.history import RunHistory, ShotHistory
from intershot.pipelines.core.stages import STAGES
from intershot.pipelines.system.dask_internals import add_dashboard_page

_PAGE = "intershot"
_REFRESH_MS = 500
_LATEST = "the latest shot"
_BLUE, _ORANGE, _RED = "#0072b2", "#e69f00", "#c0392b"
_COUNTS = ("received", "waiting", "in_flight", "done", "lost")
_STYLE = """
table { border-collapse: collapse; font-size: 15px; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 14px; text-align: right; border-bottom: 1px solid #ddd; }
th { color: #555; font-weight: normal; } :is(th, td):nth-child(-n + 2) { text-align: left; }
"""


def add_page(scheduler: Scheduler, history: RunHistory) -> None:
    def fill(document: Document) -> None:
        page = _Page(history)
        document.title = "Dask: Intershot"
        document.add_root(page.root)
        document.add_periodic_callback(page.refresh, _REFRESH_MS)

    add_dashboard_page(scheduler, _PAGE, fill)


class _Page:
    """The Bokeh models that one browser shows."""

    def __init__(self, history: RunHistory) -> None:
        self._runs = history
        self._drawn: tuple[ShotHistory, float] | None = None
        """The shot that the plots show, and the time of its last event then."""
        self._table = Div(name="shots", stylesheets=[_STYLE])
        self._choice: Any = Select(title="Plots of", value=_LATEST, width=280)
        self._rates = _source("history", "elapsed", "input", "output", "delay")
        self._delays = _source("delays", "elapsed", "delay")
        self._stages = _source("stages", "stage", "ms", "label")
        self._image = _source("spectrogram", "image", "x", "y", "dw", "dh")
        self._colours = LinearColorMapper(palette="Viridis256", nan_color="#eeeeee", low=0, high=1)
        plots: list[Any] = [self._rate_plot(), self._delay_plot(), self._stage_plot()]
        self.root = column(
            row(self._table, self._choice),
            row(plots, sizing_mode="stretch_width"),
            self._spectrogram_plot(),
            sizing_mode="stretch_both",
        )
        self.refresh()

    def refresh(self) -> None:
        shots = self._runs.shots
        self._table.text = _table(list(reversed(shots.values())))
        self._choice.options = [_LATEST, *((store, PurePath(store).name) for store in shots)]
        shot = shots.get(self._choice.value) or next(reversed(shots.values()), None)
        if shot is not None and self._drawn != (shot, shot.updated_at):
            self._drawn = shot, shot.updated_at
            self._draw(shot)

    def _draw(self, shot: ShotHistory) -> None:
        curves = series.rates_and_delays(shot.samples)
        is_known = ~np.isnan(curves["delay"])
        self._rates.data = dict(curves)
        self._delays.data = {key: curves[key][is_known] for key in ("elapsed", "delay")}
        means = series.stage_milliseconds(shot.totals)
        # Waiting can be a thousand times the work, and would flatten the other bars.
        longest = max(ms for stage, ms in means.items() if stage != "wait")
        self._stages.data = {
            "stage": list(means),
            "ms": [min(ms, 1.1 * longest) for ms in means.values()],
            "label": [f" {ms:,.1f}" if ms < 100 else f" {ms:,.0f}" for ms in means.values()],
        }
        if not shot.columns:
            self._image.data = {key: [] for key in self._image.data}
            return
        picture = series.spectrogram(shot.columns)
        self._image.data = {key: [value] for key, value in picture.items()}
        if limits := series.colour_limits(picture["image"]):
            self._colours.update(low=limits[0], high=limits[1])

    def _rate_plot(self) -> Any:
        plot = _plot("Rates", "s since the run began", "MB/s")
        for key, colour in (("input", _BLUE), ("output", _ORANGE)):
            plot.line("elapsed", key, source=self._rates, color=colour, width=2, legend_label=key)
        plot.legend.update(orientation="horizontal", padding=0, margin=2, border_line_alpha=0)
        plot.add_layout(plot.legend[0], "above")
        plot.y_range.start = 0
        return plot

    def _delay_plot(self) -> Any:
        plot = _plot("Delay from arrival to stored", "s since the run began", "s")
        plot.scatter("elapsed", "delay", source=self._delays, color=_BLUE, size=4)
        plot.y_range.start = 0
        return plot

    def _stage_plot(self) -> Any:
        plot = _plot(
            "Time in each stage", "ms for one chunk (a long wait is cut)", y_range=STAGES[::-1]
        )
        plot.hbar(y="stage", right="ms", height=0.7, source=self._stages, color=_BLUE)
        plot.text(
            "ms",
            "stage",
            "label",
            source=self._stages,
            text_baseline="middle",
            text_font_size="12px",
        )
        plot.x_range.update(start=0, range_padding=0.5)
        plot.ygrid.visible = False
        return plot

    def _spectrogram_plot(self) -> Any:
        title = "Auto-power, mean of the healthy channels"
        plot = _plot(title, "time in the shot (s)", "frequency (kHz)", tools="box_zoom,reset")
        plot.update(
            sizing_mode="stretch_both", height=None, min_height=260, toolbar_location="above"
        )
        image = plot.image(
            **{key: key for key in self._image.data}, source=self._image, color_mapper=self._colours
        )
        plot.add_layout(image.construct_color_bar(title="dB", width=14), "right")
        plot.x_range.range_padding = plot.y_range.range_padding = 0
        plot.grid.visible = False
        return plot


def _source(name: str, *keys: str) -> ColumnDataSource:
    return ColumnDataSource({key: [] for key in keys}, name=name)


def _plot(title: str, x_label: str, y_label: str = "", **options: Any) -> Any:
    defaults: dict[str, Any] = {"height": 240, "sizing_mode": "stretch_width", "tools": ""}
    options = defaults | options
    plot: Any = figure(title=title, toolbar_location=None, **options)
    plot.xaxis.axis_label, plot.yaxis.axis_label = x_label, y_label
    plot.axis.axis_label_text_font_style = "normal"
    return plot


def _table(shots: list[ShotHistory]) -> str:
    if not shots:
        return "No shot has begun on this cluster yet."
    headings = ["shot", "state", "chunks", *(name.replace("_", " ") for name in _COUNTS)]
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    return f"<table><tr>{head}</tr>{''.join(map(_table_row, shots))}</table>"


def _table_row(shot: ShotHistory) -> str:
    event, counts = shot.latest, shot.latest.chunks
    if counts["done"] == event.n_chunks:
        state = "complete"
    elif shot.is_running:
        state = "running"
    else:
        state = "incomplete"
    name = html.escape(PurePath(event.store).name)
    cells = [name, state, event.n_chunks or "open", *(counts[key] for key in _COUNTS)]
    style = f' style="color: {_RED}"' if counts["lost"] or state == "incomplete" else ""
    return f"<tr{style}>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
