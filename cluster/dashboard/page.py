"""Draw the dashboard's page at /intershot: a table of the shots, and plots of one of them."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import numpy as np
from bokeh.document import Document
from bokeh.models import Column, ColumnDataSource, LinearColorMapper
from bokeh.models.widgets import Select
from bokeh.plotting import figure
from distributed import Scheduler
from tornado.web import RequestHandler

from intershot.cluster.dashboard import series
from intershot.cluster.dashboard.folder_state import REPORT_HEADERS
from intershot.cluster.dashboard.history import RunHistory, ShotHistory
from intershot.cluster.dashboard.outputs import Outputs, store_key
from intershot.cluster.dashboard.reconnect import reconnect_when_lost
from intershot.cluster.dashboard.shot_table import ShotTable, text_block
from intershot.cluster.dashboard.widgets import (
    as_html,
    as_text,
    flexible,
    label,
    of_height,
    reset_zoom_with_tags,
    stack,
    wrapping,
)
from intershot.pipelines.catalogue import Outcome, State
from intershot.pipelines.core.errors import IntershotError
from intershot.pipelines.core.stages import STAGES
from intershot.pipelines.system.dask_internals import add_dashboard_page

_PAGE = "intershot"
_REFRESH_MS = 500
_MAX_NAME = 26
_LATEST = "the latest shot"
_BLUE, _ORANGE = "#0072b2", "#e69f00"
_COUNTS = ("received", "waiting", "in_flight", "done", "lost")
_COUNTS_STYLE = """
table { display: table; } tbody { display: table-row-group; } tr { display: table-row; }
th, td { padding: 0.2em 0 0.2em 0.5em; text-align: right; font-size: 0.92em; }
th { white-space: normal; }
:is(th, td):first-child { padding-left: 0; text-align: left; overflow-wrap: anywhere; }
"""


def add_page(scheduler: Scheduler, history: RunHistory, outputs: Outputs) -> None:
    def fill(document: Document) -> None:
        page = _Page(history, outputs)
        document.title = "Dask: Intershot"
        document.add_root(page.root)
        document.add_periodic_callback(page.refresh, _REFRESH_MS)
        reconnect_when_lost(document)

    add_dashboard_page(scheduler, _PAGE, fill, [("report", _ReportHandler, {"outputs": outputs})])


class _ReportHandler(RequestHandler):
    """Serves the report of a listed shot. The query is only a key, and never opened as a path."""

    def initialize(self, outputs: Outputs) -> None:
        self._outputs = outputs

    async def get(self) -> None:
        for name, value in REPORT_HEADERS.items():
            self.set_header(name, value)
        # A file's name need not be UTF-8.
        store = self.request.query_arguments.get("store", [b""])[0].decode(errors="surrogateescape")
        try:
            self.write(await self._outputs.read_report(store))
        except IntershotError as error:
            self.set_status(404)
            self.set_header("Content-Type", "text/plain; charset=utf-8")
            self.write(f"{as_text(error)}\n")


class _Page:
    """The Bokeh models that one browser shows."""

    def __init__(self, history: RunHistory, outputs: Outputs) -> None:
        self._runs, self._outputs = history, outputs
        self._listed: tuple[list[Outcome] | None, list[str]] = None, []
        """The shots and the problems that the table shows."""
        self._drawn: tuple[ShotHistory, float] | None = None
        """The shot that the plots show, and the time of its last event then."""
        self._table = ShotTable(height="24vh", report_url=_report_url, on_change=self._list)
        self._counts = text_block(name="chunks", stylesheets=[_COUNTS_STYLE])
        self._choice: Any = Select(
            name="choice", value=_LATEST, sizing_mode="stretch_width", margin=0
        )
        self._rates = _source("history", "elapsed", "input", "output", "delay")
        self._delays = _source("delays", "elapsed", "delay")
        self._stages = _source("stages", "stage", "ms", "label")
        self._image = _source("spectrogram", "image", "x", "y", "dw", "dh")
        self._colours = LinearColorMapper(palette="Viridis256", nan_color="#eeeeee", low=0, high=1)
        small = [self._rate_plot(), self._delay_plot(), self._stage_plot()]
        self._spectrogram = self._spectrogram_plot()
        self._subjects = {plot: plot.title.text for plot in [*small, self._spectrogram]}
        counts = stack(self._counts, styles={"max-height": "19vh", "overflow-y": "auto"})
        machinery = wrapping(
            flexible(stack(self._choice, counts, spacing=4), "4 1 360px"),
            *(flexible(of_height(it, "max(200px, 27vh)"), "3 1 270px") for it in small),
            gap="4px 8px",
        )
        self.root = Column(
            children=[self._table.root, machinery, self._spectrogram],
            sizing_mode="stretch_both",
            spacing=8,
            styles={"padding-top": "6px", "box-sizing": "border-box", "min-width": "0"},
            stylesheets=[":host { --page: #fafafa; }"],
        )
        self.refresh()

    def refresh(self) -> None:
        outputs, shots = self._outputs, self._runs.shots
        outputs.refresh()
        if self._listed[0] is not outputs.shots or self._listed[1] != outputs.problems:
            self._list()
        names = {as_text(store): store for store in reversed(shots)}
        options = [(key, as_text(outputs.name_of(store))) for key, store in names.items()]
        self._choice.options = [(key, f"Plots of {it}") for key, it in [(_LATEST,) * 2, *options]]
        if self._choice.value not in names:
            self._choice.value = _LATEST
        shot = shots.get(names.get(self._choice.value) or next(iter(names.values()), ""))
        self._counts.text = self._note(shot) + self._count_table(
            [it for it in reversed(shots.values()) if it.is_running or it is shot]
        )
        if shot is None:
            return
        self._name_plots(outputs.name_of(shot.latest.store))
        if self._drawn != (shot, shot.updated_at):
            self._drawn = shot, shot.updated_at
            self._draw(shot)
            self._spectrogram.tags = [shot.began_at]

    def _list(self) -> None:
        self._listed = shots, problems = self._outputs.shots, self._outputs.problems
        if shots is not None:
            self._table.show(self._table.view.select(shots), len(shots), problems)

    def _name_plots(self, name: str) -> None:
        # A name's end tells it from others, and that is what a narrow plot would cut off.
        if len(name) > _MAX_NAME:
            name = f"…{name[-_MAX_NAME:]}"
        for plot, subject in self._subjects.items():
            plot.title.text = f"{label(name)}\n{subject}"

    def _note(self, plotted: ShotHistory | None) -> str:
        """Say so if the plots are empty, or are not of the latest shot because that has failed."""
        if plotted is None:
            return "<p>No shot has been analysed since this cluster started.</p>"
        if self._choice.value != _LATEST or not self._outputs.shots or plotted.is_running:
            return ""
        newest = self._outputs.shots[0]
        if newest.state in (State.RUNNING, State.COMPLETE) or store_key(newest) in self._runs.shots:
            return ""
        name = as_html(newest.name)
        return f'<p class="problem">The latest shot, {name}, has no plots ({newest.state}).</p>'

    def _count_table(self, shots: Sequence[ShotHistory]) -> str:
        if not shots:
            return ""
        headings = ["shot", "chunks", *(name.replace("_", " ") for name in _COUNTS)]
        rows = [f"<tr>{''.join(f'<th>{heading}</th>' for heading in headings)}</tr>"]
        for event in (shot.latest for shot in shots):
            name = as_html(self._outputs.name_of(event.store))
            cells = [name, event.n_chunks or "open", *(event.chunks[key] for key in _COUNTS)]
            kind = ' class="problem"' if event.chunks["lost"] else ""
            rows.append(f"<tr{kind}>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
        return f"<table>{''.join(rows)}</table>"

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
        plot = _plot("rates", "s since the run began", "MB/s")
        for key, colour in (("input", _BLUE), ("output", _ORANGE)):
            plot.line("elapsed", key, source=self._rates, color=colour, width=2, legend_label=key)
        plot.legend.update(orientation="horizontal", padding=0, margin=2, border_line_alpha=0)
        plot.add_layout(plot.legend[0], "above")
        plot.y_range.start = 0
        return plot

    def _delay_plot(self) -> Any:
        plot = _plot("delay from arrival to stored", "s since the run began", "s")
        plot.scatter("elapsed", "delay", source=self._delays, color=_BLUE, size=4)
        plot.y_range.start = 0
        return plot

    def _stage_plot(self) -> Any:
        plot = _plot(
            "time in each stage", "ms for one chunk (a long wait is cut)", y_range=STAGES[::-1]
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
        title = "mean power of the healthy channels"
        plot = _plot(title, "time in the shot (s)", "frequency (kHz)", tools="box_zoom,reset")
        plot.update(name="spectrogram_plot", min_height=220, toolbar_location="right")
        plot.toolbar.logo = None
        reset_zoom_with_tags(plot)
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
    defaults: dict[str, Any] = {"sizing_mode": "stretch_both", "tools": ""}
    options = defaults | options
    plot: Any = figure(title=title, toolbar_location=None, **options)
    plot.xaxis.axis_label, plot.yaxis.axis_label = x_label, y_label
    plot.axis.axis_label_text_font_style = "normal"
    plot.axis.minor_tick_line_color = None
    return plot


def _report_url(shot: Outcome) -> str:
    """Return a relative URL, which holds behind any proxy."""
    query = urlencode({"store": store_key(shot)}, safe="/", errors="surrogateescape")
    return f"{_PAGE}/report?{query}"
