"""One shot on a page: its controls, and the way from each change of them to new plots.

Every control changes the panel's `Choice`, and `_choose` then brings the URL, the other controls
and the plots into line with it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import xarray as xr
from bokeh.models.widgets import Button, Checkbox, RadioButtonGroup, Select

from intershot._physics.health import health
from intershot._report.groups import Facts
from intershot._viewer import picture, shot_text, style
from intershot._viewer.array_map import Arrangement, ArrayMap, arrange
from intershot._viewer.box import apart_from_others
from intershot._viewer.box_section import BoxSection
from intershot._viewer.choice import (
    QUANTITIES,
    SEGMENT_LENGTHS,
    Box,
    Choice,
    Range,
    overlap,
    rounded,
)
from intershot._viewer.downloads import file_name
from intershot._viewer.page import Page
from intershot._viewer.served import ShotSource, Snapshot
from intershot._viewer.spectrogram_plot import (
    DRAG_ACTIONS,
    SpectrogramPlot,
    describe_mode,
    lettered_modes,
    mode_box,
)
from intershot.cluster.dashboard.widgets import (
    as_html,
    as_text,
    flexible,
    of_height,
    stack,
    wrapping,
)
from intershot.pipelines.core.errors import InputError

_POLL_MS = 1000
_ZOOM_OUT = 3
_MOST_LISTED_MODES = 200
# Going to a mode takes a box this share of its frequency wider than its path.
_MODE_MARGIN = 0.1
_AUTOMATIC = "automatic"


@dataclass(frozen=True)
class _Opened:
    """A snapshot with what the panel needs to know of its channels, if it has a finished chunk."""

    source: ShotSource
    snapshot: Snapshot
    health: xr.Dataset | None = None
    arrangement: Arrangement | None = None


class ShotPanel:
    """Shows the shot at `key`, a path below the served one. Put its `root` on the page.

    Its keys in the URL and the names of its models end in `suffix`, so a page can have several.
    """

    def __init__(self, page: Page, key: str, suffix: str = "") -> None:
        self._page, self._key, self._suffix = page, key, suffix
        self._choice, complaints = Choice.parse(page.query, suffix)
        self._asked: Choice | None = self._choice
        """What the URL asked for, until the user changes anything."""
        self._problems: dict[str, str] = {}
        self._opened: _Opened | None = None
        self._searched: _Opened | None = None
        self._drawn: _Drawn | None = None
        self._facts: Facts | None = None
        self._is_setting_controls = False
        self._is_axis_growing = False
        self._box = BoxSection(page, key, suffix, lambda: self._change(box=None))
        self._plots = SpectrogramPlot(suffix, self._box.summary, self._on_zoom, self._on_select)
        self._map = ArrayMap(f"map{suffix}", self._on_pick)
        self._make_controls()
        self.root = self._lay_out()
        self._heading.text = f"<h1>{as_html(key or 'Opening…')}</h1>"
        self._complain("url", " ".join(complaints))
        self._poll()
        page.document.add_periodic_callback(self._poll, _POLL_MS)

    # Building the panel

    def _make_controls(self) -> None:
        def named(kind: Any, name: str, **options: Any) -> Any:
            return kind(name=name + self._suffix, margin=0, **options)

        self._show = named(RadioButtonGroup, "show", labels=["Power", "Coherence", "Phase", "n"])
        self._ref = named(Select, "ref", title="Reference", width=112)
        self._cmp = named(Select, "cmp", title="Compared", width=112)
        lengths = [_AUTOMATIC, *map(str, SEGMENT_LENGTHS)]
        self._nfft = named(Select, "nfft", title="Segment (nfft)", options=lengths, width=112)
        self._drag = named(RadioButtonGroup, "drag", labels=list(DRAG_ACTIONS), active=0)
        self._zoom_out = named(Button, "zoom_out", label="Zoom out")
        self._whole = named(Button, "whole", label="Whole shot")
        self._save = named(Button, "save", label="Save picture")
        self._marks = named(Checkbox, "marks", label="Modes and events")
        self._picks = named(RadioButtonGroup, "picks", labels=["Reference", "Compared"], active=0)
        self._modes = named(Select, "go_to", sizing_mode="stretch_width", visible=False)
        self._heading = named(style.text, "heading")
        self._links = named(style.text, "links")
        self._problem = named(style.text, "problem")
        self._caption = named(style.text, "caption")
        self._findings = named(style.text, "findings")

        self._listen(self._show, "active", lambda it: self._change(show=QUANTITIES[it]))
        self._listen(self._ref, "value", lambda it: self._change(ref=it))
        self._listen(self._cmp, "value", self._compare_with)
        self._listen(
            self._nfft, "value", lambda it: self._change(nfft=None if it == _AUTOMATIC else int(it))
        )
        self._listen(self._marks, "active", lambda it: self._change(marks=it))
        self._listen(self._modes, "value", self._go_to_mode)
        self._zoom_out.on_click(self._widen)
        self._whole.on_click(lambda: self._go_to(None, None))
        self._plots.follow(self._drag)
        self._plots.save_on_click(self._save)

    def _listen(self, control: Any, attribute: str, act: Callable[[Any], None]) -> None:
        def changed(attribute: str, old: Any, new: Any) -> None:
            if not self._is_setting_controls:
                act(new)

        control.on_change(attribute, changed)

    def _lay_out(self) -> Any:
        def titled(title: str, control: Any) -> Any:
            return style.column(
                style.text(f'<span class="caption">{title}</span>', sizing_mode=None), control
            )

        controls = wrapping(
            titled("Colour by", self._show),
            *(self._ref, self._cmp, self._nfft),
            titled("A drag does", self._drag),
            style.row(self._zoom_out, self._whole, self._save),
            self._marks,
            gap="6px 12px",
            align="flex-end",
        )
        legend = (
            f'<span class="aside"><b style="color: {style.BLUE}">●</b> reference &nbsp;'
            f'<b style="color: {style.ORANGE}">●</b> compared &nbsp;'
            f'<b style="color: {style.RED}">✕</b> bad</span>'
        )
        self._map_place = of_height(self._map.plot, "300px")
        side = stack(
            self._map_place,
            wrapping(
                titled("A click picks", self._picks),
                style.text(legend, sizing_mode=None),
                align="flex-end",
            ),
            self._findings,
            self._modes,
            spacing=8,
        )
        self._body = stack(
            controls,
            wrapping(
                flexible(stack(self._plots.root, self._caption), "4 1 620px"),
                flexible(side, "1 1 310px"),
            ),
            self._box.root,
            spacing=8,
            visible=False,
        )
        header = wrapping(
            flexible(self._heading, "1 1 340px"),
            flexible(self._links, "0 1 auto"),
            align="baseline",
        )
        return stack(header, self._problem, self._body, spacing=4)

    # Following the shot

    def _poll(self) -> None:
        known = self._opened

        def look() -> _Opened:
            source = self._page.served.shot(self._key)
            snapshot = source.snapshot()
            if known is not None and snapshot is known.snapshot:
                return known
            if not len(snapshot.view.available):
                return _Opened(source, snapshot)
            return _Opened(source, snapshot, health(snapshot.view), arrange(snapshot.view))

        # A picture that takes longer than a chunk would else be outdated before it is shown.
        if not any(self._page.is_busy((self, job)) for job in ("shot", "picture")):
            self._work("shot", look, self._show_shot)

    def _show_shot(self, opened: _Opened) -> None:
        if self._is_axis_growing and self._choice.time is not None:
            # The axis's last step may have reached the browser just after the user's zoom.
            self._is_axis_growing = False
            self._move_axes()
        if opened is self._opened:
            return
        before, self._opened, snapshot = self._opened, opened, opened.snapshot
        self._heading.text = shot_text.heading(self._key, snapshot)
        self._complain("state", snapshot.reason)
        self._body.visible = opened.health is not None
        if opened.health is None or opened.arrangement is None:
            is_running = snapshot.state == "running"
            outlook = "The page will show the first." if is_running else "No run is at work on it."
            self._complain("waiting", f"No chunk is finished yet. {outlook}")
            return
        self._complain("waiting", "")
        view = snapshot.view
        self._map.show(snapshot.name, opened.arrangement, opened.health)
        is_flat = not opened.arrangement.labels[1] and opened.arrangement.is_placed.all()
        height = "130px" if is_flat else "clamp(300px, min(42vh, 100vw), 1000px)"
        self._map_place.styles = {"height": height, "flex": "none"}
        names, is_bad = (opened.health[key].to_numpy().tolist() for key in ("channel", "bad"))
        self._ref.options = self._cmp.options = [
            (name, as_text(name) + (" (bad)" if bad else ""))
            for name, bad in zip(names, is_bad, strict=True)
        ]
        longest = max(len(label) for _, label in self._ref.options)
        self._ref.width = self._cmp.width = min(max(112, 44 + 8 * longest), 260)
        self._show.labels = self._show.labels[:3] + (["n"] if picture.shows_n(view) else [])
        self._plots.set_limits(picture.extent(view), picture.whole_band(view))

        choice, complaints = picture.fitted(view, self._choice, snapshot.report)
        if complaints:
            self._complain("channels", " ".join(complaints))
        # While a shot only grows, its marks, its box and the user's zoom stay as they are.
        has_grown = bool(
            before
            and before.health
            and before.snapshot.state == "running"
            and before.snapshot.created == snapshot.created
        )
        if not has_grown or snapshot.report is not None:
            self._show_findings(snapshot.report)
        self._choose(choice, is_picture_new=True, is_box_new=not has_grown)
        if choice.time is None or not has_grown:
            self._is_axis_growing = has_grown
            self._move_axes()

    def _search(self, opened: _Opened) -> None:
        """Search a shot that has no report. This waits for the picture, which it would slow."""
        if opened.snapshot.report is None and opened is not self._searched:
            is_running = opened.snapshot.state == "running"
            if not (is_running and self._page.is_busy((self, "search"))):
                self._searched = opened
                search = partial(opened.source.findings, opened.snapshot)
                self._page.in_background(
                    (self, "search"), search, self._show_searched, self._give_up_search
                )

    def _show_searched(self, facts: Facts) -> None:
        if self._opened is None or (snapshot := self._opened.snapshot).report is not None:
            return
        self._show_findings(facts)
        # Now that the modes are known, there may be a better channel and band to begin with.
        if self._asked is not None and snapshot.state != "running":
            self._choose(picture.fitted(snapshot.view, self._asked, facts)[0])
            self._move_axes()

    def _give_up_search(self, problem: str) -> None:
        self._findings.text = (
            f'<p class="problem">No modes were searched for. {as_html(problem)}</p>'
        )

    # Changing the choice

    def _change(self, **changes: Any) -> None:
        self._asked = None
        self._complain("url", "")
        self._complain("channels", "")
        choice = replace(self._choice, **changes)
        if "ref" in changes and choice.ref == choice.cmp:
            choice = replace(choice, cmp=self._choice.ref)
        self._choose(choice)

    def _choose(
        self, choice: Choice, *, is_picture_new: bool = False, is_box_new: bool = False
    ) -> None:
        before, self._choice, opened = self._choice, choice, self._opened
        if opened is None or opened.health is None:
            return
        self._page.remember(choice.as_query(self._suffix))
        self._set_controls()
        self._show_marks()
        self._plots.show_box(choice.box)
        self._map.mark(choice.ref, None if choice.show in ("power", "n") else choice.cmp)
        self._links.text = self._describe_links(opened.snapshot)
        if is_changed := _of_picture(choice) != _of_picture(before):
            self._caption.text = '<p class="aside">Computing…</p>'
        if is_changed or is_picture_new:
            compute = partial(_compute, opened, choice, self._drawn)
            self._work("picture", compute, self._show_picture)
        self._box.show(opened.snapshot, opened.source.path, choice, is_shot_new=is_box_new)

    def _set_controls(self) -> None:
        choice, self._is_setting_controls = self._choice, True
        try:
            self._show.active = QUANTITIES.index(choice.show)
            self._ref.value, self._cmp.value = choice.ref, choice.cmp
            self._nfft.value = str(choice.nfft or _AUTOMATIC)
            self._marks.active, self._modes.value = choice.marks, ""
        finally:
            self._is_setting_controls = False

    def _visible(self) -> tuple[Range, Range]:
        assert self._opened is not None
        assert self._choice.band is not None
        return self._choice.time or picture.extent(self._opened.snapshot.view), self._choice.band

    def _move_axes(self) -> None:
        self._plots.set_ranges(*self._visible())

    def _on_zoom(self, time: Range | None, band: Range | None, **more: Any) -> None:
        if self._opened is None or self._opened.health is None:
            return
        view = self._opened.snapshot.view
        time = picture.visible_time(view, time)
        band = band and overlap(band, picture.whole_band(view))
        band = rounded(*band) if band else self._choice.band
        self._change(time=time and rounded(*time), band=band, **more)

    def _on_select(self, chosen: Box) -> None:
        self._change(box=chosen.within(*self._visible()))

    def _go_to(self, time: Range | None, band: Range | None, **more: Any) -> None:
        """Zoom as the user's drag would. None is all that there is."""
        self._on_zoom(time, band or (0, float("inf")), **more)
        self._move_axes()

    def _widen(self) -> None:
        self._go_to(*(_scaled(limits, _ZOOM_OUT) for limits in self._visible()))

    def _on_pick(self, name: str) -> None:
        if self._picks.active == 0:
            self._change(ref=name)
        else:
            self._compare_with(name)

    def _compare_with(self, name: str) -> None:
        """Choose the second channel, and show something that depends on it."""
        show = self._choice.show
        self._change(cmp=name, show=show if show == "phase" else "coherence")

    def _go_to_mode(self, index: str) -> None:
        if index and self._facts is not None:
            mode = self._facts["modes"][int(index)]
            around = mode_box(mode, _MODE_MARGIN * mode["frequency_hz"])
            time, band = _scaled(around.time, 1.6), _scaled(around.band, 3)
            chosen = apart_from_others(around, mode, self._facts["modes"])
            self._go_to(time, band, box=chosen, ref=mode["reference"])

    # Showing results

    def _work(self, job: str, work: Callable[[], Any], show: Callable[[Any], None]) -> None:
        def succeed(result: Any) -> None:
            self._complain(job, "")
            show(result)

        self._page.in_background((self, job), work, succeed, partial(self._complain, job))

    def _complain(self, subject: str, problem: str) -> None:
        self._problems[subject] = problem
        told = dict.fromkeys(filter(None, self._problems.values()))
        self._problem.text = "".join(f'<p class="problem">{as_html(it)}</p>' for it in told)

    def _show_picture(self, drawn: "_Drawn") -> None:
        before, self._drawn, snapshot = self._drawn, drawn, drawn.opened.snapshot
        if drawn.spectrogram is None:
            self._plots.clear_picture(snapshot.name)
        else:
            name = file_name(snapshot, str(drawn.spectrogram.name))
            self._plots.show_picture(snapshot.name, drawn.spectrogram, name)
        if before is None or drawn.trace is None or drawn.trace is not before.trace:
            self._plots.show_trace(snapshot.name, drawn.trace)
        self._caption.text = f'<p class="aside">{as_html(drawn.caption)}</p>'
        self._search(drawn.opened)

    def _show_findings(self, facts: Facts | None) -> None:
        self._facts = facts
        self._modes.visible = bool(facts and facts["modes"])
        if facts is None:
            self._findings.text = "<ul><li>Searching for modes and events…</li></ul>"
            return
        assert self._opened is not None
        self._findings.text = shot_text.findings(facts, self._opened.snapshot)
        self._modes.options = [("", "Go to a mode…")] + [
            (str(mode["index"]), f"{letter or '·'} {describe_mode(facts, mode)}")
            for letter, mode in lettered_modes(facts)[:_MOST_LISTED_MODES]
        ]
        if self._choice.band is not None:
            self._show_marks()

    def _show_marks(self) -> None:
        self._plots.show_marks(self._facts if self._choice.marks else None, *self._visible())

    def _describe_links(self, snapshot: Snapshot) -> str:
        query = replace(self._choice, box=None).as_query()
        data = as_html(self._page.link("data", shot=self._key or None, **query))
        links = f'<a href="{data}" download>Download data</a>'
        if snapshot.has_report_page:
            report = as_html(self._page.link("report", shot=self._key or None))
            links += f' <a href="{report}" target="_blank">Report</a>'
        return f'<span class="links">{links}</span>'


@dataclass(frozen=True)
class _Drawn:
    opened: _Opened
    choice: Choice
    spectrogram: xr.DataArray | None
    trace: xr.Dataset | None
    caption: str


def _compute(opened: _Opened, choice: Choice, before: _Drawn | None) -> _Drawn:
    """Compute the plots. The trace may be possible where the spectrogram is not."""
    view, trace = opened.snapshot.view, None
    if before and before.opened is opened and _of_trace(before.choice) == _of_trace(choice):
        trace = before.trace
    try:
        if trace is None:
            trace = picture.trace(view, choice)
        spectrogram = picture.spectrogram(view, choice)
    except InputError as error:
        return _Drawn(opened, choice, None, trace, str(error))
    assert opened.health is not None
    caption = shot_text.caption(opened.snapshot, opened.health, choice, spectrogram, trace)
    return _Drawn(opened, choice, spectrogram, trace, caption)


def _of_picture(choice: Choice) -> Choice:
    return replace(choice, box=None, marks=True)


def _of_trace(choice: Choice) -> tuple[str | None, Range | None]:
    return choice.ref, choice.time


def _scaled(limits: Range, factor: float) -> Range:
    centre, half = sum(limits) / 2, factor * (limits[1] - limits[0]) / 2
    return centre - half, centre + half
