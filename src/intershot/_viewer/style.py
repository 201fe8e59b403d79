"""The viewer's colours, and the look of its text and its plots."""

import textwrap
from typing import Any

from bokeh.core.property.descriptors import UnsetValueError
from bokeh.models import Column, NoOverlap, PrintfTickFormatter, Row
from bokeh.models.annotations import Title
from bokeh.models.widgets import Div
from bokeh.palettes import interp_palette
from bokeh.plotting import figure

from intershot.cluster.dashboard.widgets import label

INK, BLUE, ORANGE, RED, CYAN = "#1c3d55", "#0072b2", "#e69f00", "#c1272d", "#7df9ff"
BLANK = "#e4e7ea"
# The phase is cyclic, and so are its colours.
_PHASE_ANCHORS = ("#3b1f4d", "#3d63c2", "#63c1d8", "#f3f0d8", "#f0a04b", "#c2403d", "#3b1f4d")
_FONT = "system-ui, sans-serif"
_TITLE_INDENT_PX, _TITLE_LETTER_PX, _SHORTEST_TITLE = 70, 8, 20
_TITLE_GAP_PX, _TITLE_LINE_PX = 9, 15
_TEXT = """
:host { font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
.bk-clearfix { display: block !important; width: 100%; }
a { color: #0b5c8f; }
h1 { display: inline; margin: 0 0.5em 0 0; font-size: 1.6em; }
h2 { margin: 0.6em 0 0; padding-top: 0.5em; font-size: 1.15em; border-top: 1px solid #ddd; }
p { margin: 0.3em 0; }
.aside { color: #555; font-size: 0.92em; }
.caption { font-size: 12px; }
.links > * { margin-right: 1em; white-space: nowrap; }
.state { padding: 0.1em 0.5em; border-radius: 1em; background: #dff3ec; white-space: nowrap; }
.state.running { background: #d9edfa; } .state.incomplete { background: #fbe5c8; }
.problem { padding: 0.4em 0.8em; background: #fdf1e7; border-left: 5px solid #d55e00; }
.boxed { margin: 0; padding: 0.2em 0.8em; background: #e6f9ee; border-left: 5px solid #00d45a; }
ul { list-style: none; margin: 0; padding: 0.3em 0.8em; background: #f3f6f9; font-size: 0.95em;
     border-left: 5px solid #009e73; }
li { margin: 0.3em 0; }
.letter { padding: 0 0.35em; border-radius: 3px; background: #1c3d55; color: #fff; }
pre { margin: 0.3em 0; padding: 0.6em 0.8em; background: #f3f6f9; font-size: 0.9em;
      white-space: pre-wrap; user-select: all; }
"""


def phase_palette() -> list[str]:
    return list(interp_palette(_PHASE_ANCHORS, 256))


def text(content: str = "", **options: Any) -> Any:
    """Make a block of HTML. Whatever comes from a file must have gone through `as_html`."""
    defaults: dict[str, Any] = {"sizing_mode": "stretch_width", "margin": 0}
    return Div(text=content, disable_math=True, stylesheets=[_TEXT], **defaults | options)


def short_numbers() -> Any:
    """Label ticks without the trailing zeros that would widen a plot's border."""
    return PrintfTickFormatter(format="%.7g")


def plot(name: str, **options: Any) -> Any:
    """Make a plot that fills its place, without tools."""
    options = {"tools": [], "toolbar_location": None, "sizing_mode": "stretch_both"} | options
    made: Any = figure(name=name, **options)
    # Older Bokeh makes no room for a title that was empty at first.
    made.title = Title(text="…", text_font=_FONT, text_font_size="13px", text_color="#1c1c1c")
    made.on_change("outer_width", lambda attr, old, new: _wrap_title(made))
    for axis in made.axis:
        axis.update(
            axis_label_text_font_style="normal",
            axis_label_text_font=_FONT,
            major_label_text_font=_FONT,
            major_label_text_font_size="12px",
            minor_tick_line_color=None,
        )
    made.xaxis.major_label_policy = NoOverlap(min_distance=8)
    made.yaxis.formatter = short_numbers()
    made.grid.grid_line_color = "#eee"
    return made


def set_title(plot: Any, *lines: str) -> None:
    """Give a plot a title of plain text, whose lines wrap at the plot's width."""
    plot.title.tags = [label(line) for line in lines]
    _wrap_title(plot)


def _wrap_title(plot: Any) -> None:
    """Break the title's lines, since Bokeh clips them. Only the browser tells the width."""
    try:
        width = plot.outer_width
    except UnsetValueError:
        width = 0
    if lines := plot.title.tags:
        if width:
            length = max(_SHORTEST_TITLE, (width - _TITLE_INDENT_PX) // _TITLE_LETTER_PX)
            lines = [textwrap.fill(line, length, break_on_hyphens=False) for line in lines]
        plot.title.text = title = "\n".join(lines)
        # A new text alone does not make Bokeh lay the plot out again.
        plot.min_border_top = _TITLE_GAP_PX + _TITLE_LINE_PX * (title.count("\n") + 1)


def column(*parts: Any) -> Any:
    """Put parts under each other, and take only the width that they need."""
    return Column(children=list(parts))


def row(*parts: Any) -> Any:
    return Row(children=list(parts), spacing=4)
