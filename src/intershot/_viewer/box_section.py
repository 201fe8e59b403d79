"""The part of a shot's page that shows what its box holds: the fit, the plots and the Python."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from bokeh.models.widgets import Button

from intershot._report import quantities
from intershot._viewer import box, box_plots, style
from intershot._viewer.array_map import arrange
from intershot._viewer.choice import Box, Choice
from intershot._viewer.page import Page
from intershot._viewer.served import Snapshot
from intershot.cluster.dashboard.widgets import as_html, flexible, of_height, stack, wrapping
from intershot.pipelines.core.timeline import describe_times

_MAP_HEIGHT, _PROFILE_HEIGHT = "clamp(280px, min(36vh, 90vw), 800px)", "max(240px, min(26vh, 60vw))"


class BoxSection:
    """Shows the box of the shot at `key`. Put its `root` on the page.

    A small screen does not reach down to that, so `summary` is a line to put near the box.
    """

    def __init__(self, page: Page, key: str, suffix: str, remove: Callable[[], None]) -> None:
        self._page, self._key, self._suffix = page, key, suffix
        self._wanted: tuple[Box | None, str | None, int | None, int] | None = None
        self._fit, self._code = (style.text(name=name + suffix) for name in ("fit", "code"))
        self.summary = style.text(name=f"summary{suffix}", visible=False)
        self._plots = wrapping()
        button = Button(name=f"unbox{suffix}", label="Remove the box", margin=0)
        button.on_click(remove)
        self.root = stack(self._fit, self._plots, self._code, button, visible=False, spacing=4)

    def show(
        self, snapshot: Snapshot, store: Path | None, choice: Choice, *, is_shot_new: bool
    ) -> None:
        """Analyse the choice's box, unless its results are already shown or on their way."""
        wanted = choice.box, choice.ref, choice.nfft, _count_chunks(snapshot, choice.box)
        if wanted == self._wanted and not is_shot_new:
            return
        self._wanted = wanted
        self.root.visible = self.summary.visible = choice.box is not None
        if choice.box is None:
            return
        heading = _heading(choice.box)
        self._fit.text = f"{heading}<p>Computing…</p>"
        self._summarise("Computing…")
        self._plots.children, self._code.text = [], ""

        def succeed(found: box.Contents) -> None:
            if self._wanted is wanted:
                fit = box_plots.describe_fit(found)
                self._fit.text = f"{heading}<p>{as_html(fit)}</p>"
                self._summarise(f"{fit if found.fit else ''} Its plots are below ↓")
                self._draw(found, snapshot, choice)

        def fail(problem: str) -> None:
            if self._wanted is wanted:
                self._fit.text = f'{heading}<p class="problem">{as_html(problem)}</p>'
                self._summarise(problem)

        # A long box cannot be stopped, so one more may run beside it.
        job = self, "second" if self._page.is_busy((self, "first")) else "first"
        examine = partial(box.examine, snapshot.view, choice, store)
        self._page.in_background(job, examine, succeed, fail)

    def _summarise(self, outcome: str) -> None:
        self.summary.text = f'<p class="boxed"><b>In the box:</b> {as_html(outcome.strip())}</p>'

    def _draw(self, found: box.Contents, snapshot: Snapshot, choice: Choice) -> None:
        height = _MAP_HEIGHT if arrange(snapshot.view).cell else _PROFILE_HEIGHT
        self._plots.children = [
            flexible(of_height(plot, height), "1 1 300px")
            for plot in box_plots.draw(found, snapshot.view, snapshot.name, self._suffix)
        ]
        code = "\n".join(map(as_html, found.code.split("\n")))
        data = as_html(self._page.link("data", shot=self._key or None, **choice.as_query()))
        link = f'<a href="{data}" download>Download these results</a>'
        self._code.text = (
            f'<p class="aside">Amplitude and phase are in bins of '
            f"{quantities.frequency(found.bin_width)}, and a line leaks two bins across the box's "
            f'edges.</p><pre>{code}</pre><p class="links">{link}</p>'
        )


def _count_chunks(snapshot: Snapshot, chosen: Box | None) -> int:
    """Count the finished chunks in a box, to which a run may add by filling a gap."""
    if chosen is None:
        return 0
    shot, chunks, (start, end) = snapshot.view.shot, snapshot.view.available, chosen.time
    return int(((shot.t_end[chunks] > start) & (shot.t_start[chunks] < end)).sum())


def _heading(chosen: Box) -> str:
    size, unit = quantities.frequency_unit(chosen.band[1])
    band = f"{chosen.band[0] / size:.4g} to {chosen.band[1] / size:.4g} {unit}"
    return f"<h2>In the box: {describe_times(*chosen.time, 4)}, {band}</h2>"
