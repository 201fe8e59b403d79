"""The page of one shot, or of two side by side: `?shot=A&shot2=B`."""

from bokeh.models import Column

from intershot._viewer import style
from intershot._viewer.page import Page
from intershot._viewer.shot_panel import ShotPanel
from intershot.cluster.dashboard.widgets import as_html, as_text, flexible, wrapping


def fill_shot_page(page: Page) -> None:
    keys = {"": page.query.get("shot", "")}
    if "shot2" in page.query:
        keys["2"] = page.query["shot2"]
    panels = [ShotPanel(page, key, suffix) for suffix, key in keys.items()]
    parts = [wrapping(*(flexible(it.root, "1 1 560px") for it in panels), gap="8px 28px")]
    if page.served.is_folder:
        parts.insert(0, style.text(f'<a href="{as_html(page.link())}">← All shots</a>'))
    root = page.served.root
    names = [key or (root.name if root else "") for key in keys.values()]
    page.document.title = as_text(" · ".join([*filter(None, names), "Intershot"]))
    page.document.add_root(Column(children=parts, sizing_mode="stretch_width"))
