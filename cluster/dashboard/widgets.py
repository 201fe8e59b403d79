"""What the dashboard's page and the viewer are built from: safe text, and a layout that flows."""

import html
import re
from typing import Any

from bokeh.models import Column, CustomJS, Row

from intershot.pipelines.core.errors import printable


def as_text(text: object) -> str:
    """Spell out the characters of a name that a browser cannot be sent, or would not show."""
    return printable(str(text)).encode(errors="backslashreplace").decode()


def as_html(text: object) -> str:
    """Turn any name or reason into HTML that shows just that text."""
    return html.escape(as_text(text))


def label(words: object) -> str:
    """Keep Bokeh from taking a title or a label for TeX, with an invisible character."""
    return re.sub(r"([$\\])", "\\1\N{WORD JOINER}", as_text(words))


def stack(*parts: Any, **options: Any) -> Any:
    """Put parts under each other, and take all the width."""
    return Column(children=list(parts), sizing_mode="stretch_width", **options)


def of_height(part: Any, height: str) -> Any:
    """Give a plot a height in CSS, which may depend on the screen."""
    return stack(part, styles={"height": height, "flex": "none"})


def wrapping(*parts: Any, gap: str = "4px 16px", align: str = "flex-start") -> Any:
    """Put parts side by side, and under each other where there is no room."""
    styles: Any = {"flex-wrap": "wrap", "gap": gap, "align-items": align}
    return Row(children=list(parts), sizing_mode="stretch_width", styles=styles)


def flexible(part: Any, flex: str) -> Any:
    """Say how a part of `wrapping` grows and shrinks, as CSS's `flex` does."""
    return stack(part, styles={"flex": flex, "min-width": "0", "width": "auto"})


def reset_zoom_with_tags(plot: Any) -> None:
    """Undo a plot's zoom whenever its `tags` change. Only the browser can do that."""
    plot.js_on_change("tags", CustomJS(code="cb_obj.reset.emit()"))
