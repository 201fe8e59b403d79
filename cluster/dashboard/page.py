"""The page itself: a Bokeh document in Dask's frame, at /intershot."""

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
from distributed.dashboard.components.scheduler import BOKEH_THEME, env
from distributed.dashboard.core import BokehApplication
from distributed.dashboard.scheduler import template_variables
from tornado.ioloop import IOLoop

from intershot.cluster.dashboard import series
from intershot.cluster.dashboard.history import RunHistory, ShotHistory
from intershot.pipelines.core.stages import STAGES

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


def add_page(scheduler: Scheduler, board: RunHistory) -> None:
    def make(_: Scheduler, frame: dict[str, Any], document: Document) -> None:
        page = _Page(board)
        document.title, document.theme = "Dask: Intershot", BOKEH_THEME
        document.template = env.get_template("simple.html")
        document.template_variables.update(frame)
        document.add_root(page.root)
        document.add_periodic_callback(page.refresh, _REFRESH_MS)

    frame = template_variables(scheduler)
    frame["pages"].insert(1, _PAGE)  # Dask's own pages share this list, and so gain the link
    prefix = scheduler.http_application.applications[0].prefix
    application = BokehApplication({f"/{_PAGE}": make}, scheduler, prefix, frame)
    scheduler.http_application.add_application(application)
    application.initialize(IOLoop.current())
    application.start()


class _Page:
    def __init__(self, board: RunHistory) -> None:
        self._board = board
        self._drawn: tuple[ShotHistory, float] | None = None
        self._table = Div(name="shots", stylesheets=[_STYLE])
        self._choice: Any = Select(title="Plots of", value=_LATEST, width=280)
        self._history = _source("history", "elapsed", "input", "output", "delay")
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
        shots = self._board.shots
        self._table.text = _table(list(reversed(shots.values())))
        self._choice.options = [_LATEST, *((store, PurePath(store).name) for store in shots)]
        shot = shots.get(self._choice.value) or next(reversed(shots.values()), None)
        if shot is not None and self._drawn != (shot, shot.heard):
            self._drawn = shot, shot.heard
            self._draw(shot)

    def _draw(self, shot: ShotHistory) -> None:
        history = series.history(shot.samples)
        is_known = ~np.isnan(history["delay"])
        self._history.data = dict(history)
        self._delays.data = {key: history[key][is_known] for key in ("elapsed", "delay")}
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
        for way, colour in (("input", _BLUE), ("output", _ORANGE)):
            plot.line("elapsed", way, source=self._history, color=colour, width=2, legend_label=way)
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
    usual: dict[str, Any] = {"height": 240, "sizing_mode": "stretch_width", "tools": ""}
    options = usual | options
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
    pulse, counts = shot.pulse, shot.pulse.chunks
    is_complete = counts["done"] == pulse.n_chunks
    state = "complete" if is_complete else "running" if shot.is_running else "incomplete"
    name = html.escape(PurePath(pulse.store).name)
    cells = [name, state, pulse.n_chunks or "open", *(counts[key] for key in _COUNTS)]
    style = f' style="color: {_RED}"' if counts["lost"] or state == "incomplete" else ""
    return f"<tr{style}>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
