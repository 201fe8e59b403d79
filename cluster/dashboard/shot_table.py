"""The table of shots, which the dashboard's page and the viewer's folder page both show.

Only one page of its rows is sent to the browser, so it is as quick with any number of shots.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any
from urllib.parse import quote, unquote

from bokeh.document import Document
from bokeh.models import CustomJS
from bokeh.models.widgets import Button, Div, Select, TextInput

from intershot.cluster.dashboard.widgets import as_html, as_text, flexible, stack, wrapping
from intershot.pipelines.catalogue import Outcome, State

PAGE_SIZE = 50
STYLE = files(__package__).joinpath("shot_table.css").read_text(encoding="utf-8")

_STATES: dict[str, Collection[State]] = {
    "any": set(State),
    "not complete": set(State) - {State.COMPLETE, State.RUNNING},
    **{state.value: {state} for state in State},
}
_MAX_TEXT = 600
_MAX_CHANNELS = 4
# A Div runs no script of its own, so the page listens for it. The time makes each click a change.
_SEND_PICKS = """
document.addEventListener("click", (event) => {
  const place = event.composedPath()[0].dataset?.pick;
  if (place !== undefined) receiver.tags = [place, event.timeStamp];
});
"""
_SCROLL_TO_TOP = """
(function visit(view) {
  if (view.model === cb_obj) view.el.scrollTop = 0;
  else view.child_views?.forEach(visit);
})({ child_views: Object.values(Bokeh.index) });
"""


@dataclass(frozen=True)
class TableView:
    """Which of the shots the table shows."""

    search: str = ""
    """Words that must all be in a shot's name, reason, headline or bad channels."""
    state: str = "any"
    page: int = 1

    @classmethod
    def parse(cls, query: Mapping[str, str]) -> tuple["TableView", list[str]]:
        """Read a URL's query, and say which values had to be left out."""
        view, complaints = cls(as_text(query.get("search", ""))), []
        if (state := query.get("state", view.state)) in _STATES:
            view = replace(view, state=state)
        else:
            complaints.append(f"The URL's state should be one of {', '.join(_STATES)}.")
        if (page := query.get("page", "1")).isdecimal() and len(page) < 10 and int(page) > 0:
            view = replace(view, page=int(page))
        else:
            complaints.append("The URL's page should be a number from 1.")
        return view, complaints

    def as_query(self) -> dict[str, str | None]:
        """Return every key, with None for those that the URL should lack."""
        usual = vars(TableView())
        return {key: None if it == usual[key] else str(it) for key, it in vars(self).items()}

    def select(self, shots: Sequence[Outcome]) -> list[Outcome]:
        """Return the shots of all pages."""
        states, words = _STATES[self.state], self.search.casefold().split()
        chosen = [shot for shot in shots if shot.state in states]
        if not words:
            return chosen
        texts = (" ".join((it.name, it.reason, it.headline, *it.bad_channels)) for it in chosen)
        return [
            shot
            for shot, text in zip(chosen, map(str.casefold, texts), strict=True)
            if all(word in text for word in words)
        ]


class ShotTable:
    """The Bokeh models of one browser's table, which scrolls within a `height` in CSS.

    `report_url` and `shot_url` give a row's links. `on_change` hears that the user has changed
    `view`, and then calls `show`.
    """

    def __init__(
        self,
        *,
        height: str,
        report_url: Callable[[Outcome], str],
        shot_url: Callable[[Outcome], str] | None = None,
        view: TableView | None = None,
        on_change: Callable[[], None],
    ) -> None:
        self.view = view or TableView()
        self.picked: Collection[str] | None = None
        """The places of the shots whose button is pressed, or None for a table without buttons."""
        self._report_url, self._shot_url, self._on_change = report_url, shot_url, on_change
        self._rows = text_block("<p>Looking for shots…</p>", name="shots")
        fill: dict[str, Any] = {"sizing_mode": "stretch_width", "margin": 0}
        self._search = TextInput(
            name="search", value=self.view.search, placeholder="Search the shots", **fill
        )
        states: Any = [(it, "any state" if it == "any" else it) for it in _STATES]
        self._state = Select(name="state", value=self.view.state, options=states, **fill)
        self._count = Div(name="count", margin=0, align="center")
        self._newer = Button(name="newer", label="Newer", margin=0, visible=False)
        self._older = Button(name="older", label="Older", margin=0, visible=False)
        self._search.on_change("value_input", lambda attr, old, new: self._change(search=new))
        self._state.on_change("value", lambda attr, old, new: self._change(state=new))
        self._newer.on_click(lambda: self._change(page=max(1, self.view.page - 1)))
        self._older.on_click(lambda: self._change(page=self.view.page + 1))
        self._scroller = stack(self._rows, styles={"max-height": height, "overflow-y": "auto"})
        self._scroller.js_on_change("tags", CustomJS(code=_SCROLL_TO_TOP))
        controls = wrapping(
            flexible(self._search, "1 1 150px"),
            flexible(self._state, "0 1 130px"),
            self._count,
            self._newer,
            self._older,
            gap="4px 8px",
        )
        self.root = stack(controls, self._scroller, spacing=4)

    def offer_picking(self, document: Document, on_pick: Callable[[str], None]) -> None:
        """Give each shot with a store a button, which calls `on_pick` with the shot's place."""
        self.picked = ()
        self._count.on_change(
            "tags", lambda attr, old, new: on_pick(unquote(new[0], errors="surrogateescape"))
        )
        script = CustomJS(args={"receiver": self._count}, code=_SEND_PICKS)
        document.js_on_event("document_ready", script)

    def show(self, chosen: Sequence[Outcome], n_shots: int, problems: Sequence[str] = ()) -> None:
        """Show a page of the shots that `view.select` has chosen out of `n_shots`."""
        n_pages = max(1, -(-len(chosen) // PAGE_SIZE))
        self.view = replace(self.view, page=min(self.view.page, n_pages))
        first = (self.view.page - 1) * PAGE_SIZE
        rows = chosen[first : first + PAGE_SIZE]
        count = f"{n_shots:,} shot{'' if n_shots == 1 else 's'}"
        if len(chosen) < n_shots:
            count = f"{len(chosen):,} of {count}"
        self._count.text = count if n_pages == 1 else f"{count}, page {self.view.page} of {n_pages}"
        self._newer.update(visible=n_pages > 1, disabled=self.view.page == 1)
        self._older.update(visible=n_pages > 1, disabled=self.view.page == n_pages)
        notes = "".join(f'<p class="problem">{_shortened(it)}</p>' for it in problems[:3])
        if rows:
            self._rows.text = notes + self._table(rows)
        else:
            nothing = "No shot matches." if n_shots else "There is no shot yet."
            self._rows.text = f"{notes}<p>{nothing}</p>"

    def _change(self, **changes: Any) -> None:
        self.view = replace(replace(self.view, page=1), **changes)
        self._scroller.tags = [repr(self.view)]
        self._on_change()

    def _table(self, shots: Sequence[Outcome]) -> str:
        head = (
            f"<th>shot</th><th>state</th><th>came ({as_html(time.strftime('%Z'))})</th>"
            '<th class="ended">ended</th><th>what it held, or what went wrong</th><th></th>'
        )
        body = "".join(map(self._row, shots))
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"

    def _row(self, shot: Outcome) -> str:
        folder, slash, name = shot.name.rpartition("/")
        title = f'<span class="folder">{as_html(folder + slash)}</span>{as_html(name)}'
        if self._shot_url and shot.has_store:
            title = f'<a href="{as_html(self._shot_url(shot))}">{title}</a>'
        else:
            title = f"<span>{title}</span>"
        actions = ""
        if shot.has_page:
            actions += f'<a href="{as_html(self._report_url(shot))}" target="_blank">report</a>'
        if self.picked is not None and shot.has_store:
            place = quote(shot.place, errors="surrogateescape")
            is_pressed = str(shot.place in self.picked).lower()
            actions += f'<button data-pick="{place}" aria-pressed="{is_pressed}">compare</button>'
        came, ended = _clock(shot.came), "" if shot.ended is None else _clock(shot.ended)
        cells = {
            "name": title,
            "state": f'<span class="{shot.state}">{shot.state}</span>',
            "time": came,
            "time ended": ended.removeprefix(f"{came.split()[0]} "),
            "summary": _summary(shot),
            "actions": actions,
        }
        return f"<tr>{''.join(f'<td class={kind!r}>{it}</td>' for kind, it in cells.items())}</tr>"


def text_block(content: str = "", **options: Any) -> Any:
    """Make a block of HTML in the table's style. Text from files must go through `as_html`."""
    return Div(
        text=content,
        disable_math=True,
        stylesheets=[STYLE, *options.pop("stylesheets", ())],
        sizing_mode="stretch_width",
        margin=0,
        **options,
    )


def _summary(shot: Outcome) -> str:
    parts = []
    if shot.reason:
        parts.append(f'<span class="reason">{_shortened(shot.reason)}</span>')
    if shot.headline:
        parts.append(_shortened(shot.headline))
    elif shot.state is State.COMPLETE and not shot.has_page:
        parts.append('<span class="aside">It has no report.</span>')
    if bad := shot.bad_channels:
        rest = f" and {len(bad) - _MAX_CHANNELS} more" if len(bad) > _MAX_CHANNELS else ""
        names = _shortened(", ".join(bad[:_MAX_CHANNELS]))
        parts.append(f'<span class="aside">Bad: {names}{rest}.</span>')
    return f'<div tabindex="0">{" ".join(parts)}</div>' if parts else ""


def _shortened(text: str) -> str:
    """Return text as HTML on one line, without its middle if it is very long."""
    text = " ".join(text.split())
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]} … {text[-_MAX_TEXT // 2 :]}"
    return as_html(text)


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
