"""The page of a folder: its shots, filters on their modes, and a trend over the shot number."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bokeh.models.widgets import Select, TextInput

from intershot._viewer import style
from intershot._viewer.choice import read_range, write_numbers
from intershot._viewer.page import Page
from intershot._viewer.trend import (
    FILTERS,
    QUANTITIES,
    Trend,
    TrendFinder,
    describe_quantity,
    parse_filter,
)
from intershot._viewer.trend_plot import TrendPlot
from intershot.cluster.dashboard.folder_state import FolderState, state_of
from intershot.cluster.dashboard.shot_table import ShotTable, TableView
from intershot.cluster.dashboard.widgets import as_html, as_text, flexible, stack, wrapping
from intershot.pipelines.catalogue.query import BEHAVIOURS

_POLL_MS = 1000
_USUAL_QUANTITY = "frequency_hz"
_ZOOM_KEYS = ("numbers", "values")
_PICK_KEYS = ("pick", "pick2")
_FILLING: dict[str, Any] = {"sizing_mode": "stretch_width", "margin": 0}


def fill_folder_page(page: Page) -> None:
    assert page.served.root is not None
    folder_page = _FolderPage(page, page.served.root)
    page.document.title = as_text(f"{page.served.root.name} · Intershot")
    page.document.add_root(folder_page.root)
    page.document.add_periodic_callback(folder_page.poll, _POLL_MS)


@dataclass(frozen=True)
class _Answer:
    """What the page shows of one state of the folder."""

    state: FolderState
    quantity: str
    trend: Trend


class _FolderPage:
    def __init__(self, page: Page, folder: Path) -> None:
        self._page, self._folder, query = page, folder, page.query
        self._finder = TrendFinder()
        self._answer: _Answer | None = None
        self._plotted: Trend | None = None
        self._failure = ""
        view, self._url_complaints = TableView.parse(query)
        self._table = ShotTable(
            height="clamp(320px, 100vh - 120px, 150vw)",
            report_url=lambda shot: page.link("report", shot=shot.place),
            shot_url=lambda shot: page.link(shot=shot.place),
            view=view,
            on_change=self._changed,
        )
        self._table.offer_picking(page.document, self._pick)
        self._picked = self._table.picked = [query[key] for key in _PICK_KEYS if query.get(key)]
        self._plot = TrendPlot(page.link(shot=""), self._remember)
        try:
            if query.keys() & set(_ZOOM_KEYS):
                numbers, values = (read_range(query.get(key, "")) for key in _ZOOM_KEYS)
                self._plot.zoom = numbers, values
        except ValueError:
            self._url_complaints.append("The URL's numbers and values should both be LOW,HIGH.")
        self._fields = {key: self._make_field(key) for key in FILTERS}
        quantity = as_text(query.get("plot") or _USUAL_QUANTITY)
        self._quantity: Any = Select(name="quantity", title="Plot", value=quantity, **_FILLING)
        self._quantity.on_change("value", lambda attr, old, new: self._changed(is_new_plot=True))
        self._offer_quantities([])
        self._comparison = style.text(name="comparison")
        self._problems = style.text(name="problems")
        heading = f'<h1>{as_html(folder.name)}</h1><span class="aside">{as_html(folder)}</span>'
        fields = [flexible(it, "1 1 100px") for it in self._fields.values()]
        modes = stack(
            wrapping(*fields, flexible(self._quantity, "2 1 200px"), gap="4px 8px"),
            self._problems,
            self._plot.root,
            spacing=6,
        )
        self.root = stack(
            wrapping(
                flexible(style.text(heading), "1 1 auto"),
                flexible(self._comparison, "0 1 auto"),
                align="baseline",
            ),
            wrapping(
                flexible(self._table.root, "5 1 720px"),
                flexible(modes, "2 1 420px"),
                gap="12px 24px",
            ),
            spacing=6,
        )
        self._show_comparison()
        self._ask()

    def poll(self) -> None:
        """Search again if the folder has changed."""

        def compare(state: FolderState) -> None:
            is_new = self._answer is None or state is not self._answer.state or self._failure
            if is_new and not self._page.is_busy("search"):
                self._ask()

        if not self._page.is_busy("look"):
            self._page.in_background("look", lambda: state_of(self._folder), compare, self._fail)

    def _make_field(self, key: str) -> Any:
        text, title = as_text(self._page.query.get(key, "")), FILTERS[key][0]
        field: Any
        if key == "behaviour":
            names = dict.fromkeys(["", *BEHAVIOURS, text])
            options: Any = [(name, name or "any") for name in names]
            field = Select(name=key, title=title, value=text, options=options, **_FILLING)
        else:
            field = TextInput(name=key, title=title, value=text, placeholder="any", **_FILLING)
        field.on_change("value", lambda attr, old, new: self._changed(is_new_plot=True))
        return field

    def _offer_quantities(self, others: list[str]) -> None:
        keys = dict.fromkeys([*QUANTITIES, *map(as_text, others), self._quantity.value])
        self._quantity.options = [(key, describe_quantity(key)[0]) for key in keys]

    def _texts(self) -> dict[str, str]:
        return {key: field.value for key, field in self._fields.items()}

    def _changed(self, *, is_new_plot: bool = False) -> None:
        if is_new_plot:  # The old zoom might show none of the new points.
            self._plot.zoom, self._plotted = None, None
        self._url_complaints = []
        self._remember()
        self._ask()

    def _ask(self) -> None:
        wanted, _ = parse_filter(self._texts())
        view, quantity = self._table.view, self._quantity.value

        def search() -> _Answer:
            state = state_of(self._folder)
            trend = self._finder.find(view.select(state.shots), wanted, quantity)
            return _Answer(state, quantity, trend)

        self._show_problems()
        self._page.in_background("search", search, self._show, self._fail)

    def _show(self, answer: _Answer) -> None:
        self._answer, self._failure = answer, ""
        self._show_table()
        self._show_problems()
        self._offer_quantities(answer.trend.other_quantities)
        # Another page of the table, or a running shot's progress, leaves the points as they are.
        if self._plotted is None or not self._plotted.looks_like(answer.trend):
            self._plotted = answer.trend
            self._plot.show(answer.trend, answer.quantity, self._folder.name)

    def _show_table(self) -> None:
        if answer := self._answer:
            self._table.show(answer.trend.shots, len(answer.state.shots), answer.state.problems)

    def _fail(self, reason: str) -> None:
        self._failure = reason
        self._show_problems()

    def _show_problems(self) -> None:
        problems = [self._failure, *self._url_complaints, *parse_filter(self._texts())[1]]
        self._problems.text = "".join(
            f'<p class="problem">{as_html(it)}</p>' for it in problems if it
        )

    def _pick(self, place: str) -> None:
        """Pick a shot for the comparison in place of the earlier of two, or drop it again."""
        if place in self._picked:
            self._picked.remove(place)
        else:
            self._picked[:] = [*self._picked[-1:], place]
        self._show_table()
        self._show_comparison()
        self._remember()

    def _show_comparison(self) -> None:
        names = [f"<b>{as_html(place.removesuffix('.zarr'))}</b>" for place in self._picked]
        if len(names) == 2:
            link = as_html(self._page.link(shot=self._picked[0], shot2=self._picked[1]))
            self._comparison.text = f'<a href="{link}">Show {" and ".join(names)} side by side</a>'
        else:
            self._comparison.text = f"Pick a shot to compare with {names[0]}." if names else ""

    def _remember(self) -> None:
        zoom = [write_numbers(*it) for it in self._plot.zoom or ()]
        self._page.remember(
            dict.fromkeys([*_ZOOM_KEYS, *_PICK_KEYS])
            | self._table.view.as_query()
            | {key: text.strip() or None for key, text in self._texts().items()}
            | {"plot": None if self._quantity.value == _USUAL_QUANTITY else self._quantity.value}
            | dict(zip(_ZOOM_KEYS, zoom, strict=False))
            | dict(zip(_PICK_KEYS, self._picked, strict=False))
        )
