"""The spectrogram with its modes and events, and the trace beneath it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from bokeh.events import RangesUpdate, SelectionGeometry
from bokeh.models import (
    BasicTicker,
    BoxSelectTool,
    BoxZoomTool,
    ColumnDataSource,
    CustomJS,
    HoverTool,
    LinearColorMapper,
    PanTool,
    Range1d,
    SaveTool,
    WheelZoomTool,
)
from bokeh.models.annotations import BoxAnnotation, ColorBar, LabelSet
from bokeh.palettes import Category20_20, Category20b_20, Magma256, Plasma256
from numpy.typing import NDArray

from intershot._report import quantities
from intershot._report.groups import Facts, find_groups
from intershot._report.wording import possible_numbers
from intershot._viewer import style
from intershot._viewer.choice import Box, Range, overlap, rounded
from intershot.cluster.dashboard import widgets
from intershot.cluster.dashboard.widgets import (
    as_text,
    of_height,
    stack,
)
from intershot.kernels.spec.arrays import Float64

DRAG_ACTIONS = ("Zoom", "Select", "Pan")
_LEFT_PX, _RIGHT_PX = 70, 66
_EVENT_COLOURS = {"burst": "#ff8a3d", "crash": "#7fc8ff"}
_MOST_DECIBELS = 70
_POINTED_AT = {"power": "{} dB", "coherence": "coherence {}", "phase": "{} rad", "n": "n = {}"}
# These come in pairs of a strong and a pale colour. Grey is kept for n = 0.
_HUES = (
    *Category20_20[:14],
    *Category20_20[16:],
    *Category20b_20[::2],
    *Category20b_20[1::2],
    *("#00796b", "#80cbc4"),
)
_STRAY_SHARE = 0.01
# A ramp that takes more than this share of the trace is what the user is looking at.
_RAMP_SHARE = 0.03
# A mode's outline stays this share of the picture's height away from the mode.
_CLEARANCE = 0.02
_LETTER_SHARE = 0.06


def mode_box(mode: Facts, clearance: float) -> Box:
    """Return a box around a mode of the report, with this many Hz to spare."""
    path = [mode[f"frequency{part}_hz"] for part in ("", "_start", "_end")]
    margin = (mode["bandwidth_hz"] or 0) / 2 + clearance
    band = rounded(max(0, min(path) - margin), max(path) + margin)
    return Box(rounded(mode["t_start"], mode["t_end"]), band)


def describe_mode(facts: Facts, mode: Facts) -> str:
    numbers = {name: possible_numbers(mode[name], mode[f"{name}_alternatives"]) for name in "nm"}
    parts = [
        quantities.frequency(mode["frequency_hz"]),
        *(f"{name} = {number}" for name, number in numbers.items() if mode[name] is not None),
        mode["behaviour"] if mode["harmonic_of"] is None else "harmonic",
        quantities.time_span(facts, mode["t_start"], mode["t_end"]),
    ]
    return as_text(", ".join(parts))


def lettered_modes(facts: Facts) -> list[tuple[str, Facts]]:
    """List the modes in the report's order, each with its letter there. A harmonic has none."""
    return [
        (group.label if mode["harmonic_of"] is None else "", mode)
        for group in find_groups(facts["modes"])
        for mode in (*group.members, *group.harmonics)
    ]


class SpectrogramPlot:
    """Draws what `picture` computes. Its axis may be in kHz, but its arguments are in s and Hz.

    `note` is put right under the spectrogram.
    """

    def __init__(
        self,
        suffix: str,
        note: Any,
        on_zoom: Callable[[Range, Range | None], None],
        on_select: Callable[[Box], None],
    ) -> None:
        self._on_zoom, self._on_select = on_zoom, on_select
        self._hertz, self._unit = 1e3, "kHz"
        self._image = _source(f"image{suffix}", "image", "x", "y", "dw", "dh")
        self._modes = _source(f"modes{suffix}", "left", "right", "bottom", "top", "about")
        self._letters = _source(f"letters{suffix}", "x", "y", "text")
        self._events = _source(f"events{suffix}", "x", "y", "marker", "colour", "about")
        self._trace = _source(f"samples{suffix}", "time", "sound", "masked")
        self._colours = LinearColorMapper(palette=Magma256, low=0, high=1, nan_color=style.BLANK)
        # The browser keeps a colour bar's first ticker, so this one is changed and not replaced.
        self._ticker = BasicTicker()
        self._bar = ColorBar(
            color_mapper=self._colours,
            ticker=self._ticker,
            title="…",
            width=10,
            padding=2,
            margin=2,
            title_text_font_style="normal",
            title_standoff=2,
        )
        self._box = BoxAnnotation(
            visible=False, fill_alpha=0.12, fill_color="white", line_color="#00d45a", line_alpha=1
        )
        self._box.line_width = 2
        self._save = SaveTool()
        self._pointer = HoverTool(name=f"pointer{suffix}", tooltips="", attachment="below")
        borders = {"min_border_left": _LEFT_PX, "min_border_right": _RIGHT_PX}
        time = Range1d()
        self.plot = style.plot(f"spectrogram{suffix}", x_range=time, y_range=Range1d(), **borders)
        self._below = style.plot(f"trace{suffix}", x_range=time, y_range=Range1d(), **borders)
        self._add_glyphs()
        self._add_tools()
        self.root = stack(
            of_height(self.plot, "clamp(290px, min(54vh, 80vw), 1500px)"),
            note,
            of_height(self._below, "clamp(140px, min(18vh, 30vw), 420px)"),
        )

    def follow(self, drag_action: Any) -> None:
        """Have a drag do what a group of buttons with `DRAG_ACTIONS` says."""
        code = "tools[cb_obj.active].active = true;"
        drag_action.js_on_change("active", CustomJS(args={"tools": self._drags}, code=code))

    def save_on_click(self, button: Any) -> None:
        button.js_on_click(CustomJS(args={"tool": self._save}, code="tool.do.emit('save');"))

    def set_limits(self, time: Range, band: Range) -> None:
        """Keep the user from zooming out beyond the shot."""
        self._hertz, self._unit = quantities.frequency_unit(band[1] / 4)
        self.plot.yaxis.axis_label = f"frequency ({self._unit})"
        self.plot.x_range.bounds = time
        self.plot.y_range.bounds = tuple(it / self._hertz for it in band)

    def set_ranges(self, time: Range, band: Range) -> None:
        self.plot.x_range.update(start=time[0], end=time[1])
        self.plot.y_range.update(start=band[0] / self._hertz, end=band[1] / self._hertz)

    def show_picture(self, shot_name: str, picture: xr.DataArray, file_name: str) -> None:
        about, values = picture.attrs, picture.to_numpy().T
        title = about["long_name"] if about["units"] == "1" else about["units"]
        least_step, n_ticks = 0, 6
        palette: Sequence[str]
        if picture.name == "power":
            values = 10 * np.log10(np.where(values > 0, values, np.nan))
            limits = _decibel_limits(values, about["frequency_range"][0] < 0)
            palette, title = Magma256, f"dB re {title}".replace("^2", "²")
        elif picture.name == "coherence":
            palette, limits = Plasma256, (0, 1)
        elif picture.name == "phase":
            palette, limits = style.phase_palette(), (-np.pi, np.pi)
        else:
            palette, limits = _integer_colours(values)
            least_step, n_ticks, title = 1, len(palette), "n"
        self._ticker.update(min_interval=least_step, desired_num_ticks=n_ticks)
        self._colours.update(palette=palette, low=limits[0], high=limits[1])
        beyond = "black" if picture.name == "n" else None
        self._colours.update(low_color=beyond, high_color=beyond)
        self._bar.title = widgets.label(title)
        value = _POINTED_AT[str(picture.name)].format("@image{0.[00]}")
        self._pointer.tooltips = f"$x{{0.0[00000]}} s, $y{{0.0[00]}} {self._unit}: {value}"
        (start, end), (low, high) = about["time_range"], about["frequency_range"]
        self._image.data = {
            "image": [np.ascontiguousarray(values, np.float32)],
            "x": [start],
            "y": [low / self._hertz],
            "dw": [end - start],
            "dh": [(high - low) / self._hertz],
        }
        subject = "n" if picture.name == "n" else f"{picture.name} of {about['channels']}"
        style.set_title(self.plot, f"{shot_name}: {subject}")
        self._save.filename = f"{file_name}.png"

    def clear_picture(self, shot_name: str) -> None:
        self._image.data = {key: [] for key in self._image.data}
        style.set_title(self.plot, shot_name)

    def show_trace(self, shot_name: str, trace: xr.Dataset | None) -> None:
        """Draw a line through each bin's two extremes, which zoomed in is the signal."""
        if trace is None:
            self._trace.data = {key: [] for key in self._trace.data}
            style.set_title(self._below, shot_name)
            return
        starts, ends = trace["t_start"].to_numpy(), trace["t_end"].to_numpy()
        gaps = 2 * (np.flatnonzero(starts[1:] - ends[:-1] > (ends - starts)[:-1] / 2) + 1)
        values = np.column_stack([trace["minimum"], trace["maximum"]]).ravel()
        is_masked = np.repeat(trace["masked"].to_numpy(), 2)
        columns = {
            "time": np.repeat(trace["time"].to_numpy(), 2),
            "sound": np.where(is_masked, np.nan, values),
            "masked": np.where(is_masked, values, np.nan),
        }
        self._trace.data = {key: np.insert(it, gaps, np.nan) for key, it in columns.items()}
        # The darkness before the plasma would flatten the rest.
        scaled = columns["sound"] if np.isfinite(columns["sound"]).any() else values
        if np.isfinite(scaled).any():
            low, high = np.nanmin(scaled), np.nanmax(scaled)
            if (is_ramp := _ramps_from_darkness(trace)).any():
                low = np.nanmin(scaled[~np.repeat(is_ramp, 2)])
            margin = 0.06 * (high - low) or 0.1 * abs(high) or 1
            self._below.y_range.update(start=low - margin, end=high + margin)
        about = trace["minimum"].attrs
        label = about["long_name"] if about["units"] == "1" else about["units"]
        self._below.yaxis.axis_label = widgets.label(label)
        style.set_title(self._below, f"{shot_name}: signal of {trace.attrs['channel']}")

    def show_marks(self, facts: Facts | None, time: Range, band: Range) -> None:
        """Outline the modes, and put the events along the top edge."""
        height, listed = band[1] - band[0], lettered_modes(facts) if facts else []
        boxes = [mode_box(mode, _CLEARANCE * height) for _, mode in listed]
        self._modes.data = {
            "left": [box.time[0] for box in boxes],
            "right": [box.time[1] for box in boxes],
            "bottom": [box.band[0] / self._hertz for box in boxes],
            "top": [box.band[1] / self._hertz for box in boxes],
            "about": [f"{it} {describe_mode(facts or {}, mode)}".strip() for it, mode in listed],
        }
        labels = _place_letters([it for it, _ in listed], boxes, time, band)
        self._letters.data = {
            "x": [x for x, _ in labels],
            "y": [y / self._hertz for _, y in labels],
            "text": [f" {' '.join(sorted(letters))} " for letters in labels.values()],
        }
        events = facts["events"] if facts else []
        self._events.data = {
            "x": [event["time"] for event in events],
            "y": [(band[1] - _CLEARANCE * height) / self._hertz] * len(events),
            "marker": [
                "diamond" if it["kind"] == "crash" else "inverted_triangle" for it in events
            ],
            "colour": [_EVENT_COLOURS.get(event["kind"], "white") for event in events],
            "about": [as_text(f"{it['kind']} at {it['time']:.6g} s") for it in events],
        }

    def show_box(self, box: Box | None) -> None:
        self._box.visible = box is not None
        if box is not None:
            bottom, top = (it / self._hertz for it in box.band)
            self._box.update(left=box.time[0], right=box.time[1], bottom=bottom, top=top)

    def _add_glyphs(self) -> None:
        plot = self.plot
        image = plot.image(
            **{key: key for key in self._image.data}, source=self._image, color_mapper=self._colours
        )
        # Light dashes on a dark line show on any colour.
        sides = {key: key for key in ("left", "right", "top", "bottom")}
        plot.quad(**sides, source=self._modes, fill_alpha=0, line_color="black", line_alpha=0.6)
        modes = plot.quad(**sides, source=self._modes, fill_alpha=0, line_color=style.CYAN)
        modes.glyph.line_dash = [4, 4]
        letters = LabelSet(x="x", y="y", text="text", source=self._letters, y_offset=2)
        letters.update(text_color="white", text_font_size="13px", background_fill_color=style.INK)
        plot.add_layout(letters)
        events = plot.scatter(
            "x", "y", source=self._events, marker="marker", fill_color="colour", size=12
        )
        events.glyph.line_color = "#222"
        self._pointer.renderers = [image]
        plot.add_tools(
            HoverTool(renderers=[modes, events], tooltips="@about", attachment="above"),
            self._pointer,
        )
        plot.add_layout(self._bar, "right")
        plot.add_layout(self._box)
        plot.background_fill_color, plot.grid.visible = style.BLANK, False
        self._below.line("time", "masked", source=self._trace, color="#b5b5b5")
        self._below.line("time", "sound", source=self._trace, color=style.INK)
        self._below.yaxis.ticker.desired_num_ticks = 3
        plot.xaxis.axis_label = self._below.xaxis.axis_label = "time (s)"

    def _add_tools(self) -> None:
        self._drags = [BoxZoomTool(), BoxSelectTool(renderers=[]), PanTool()]
        wheel = WheelZoomTool(maintain_focus=False)
        self.plot.add_tools(*self._drags, wheel, self._save)
        self.plot.toolbar.update(active_drag=self._drags[0], active_scroll=wheel)
        stretch = WheelZoomTool(dimensions="width", maintain_focus=False)
        self._below.add_tools(BoxZoomTool(dimensions="width"), stretch)
        self._below.toolbar.active_scroll = stretch
        self.plot.on_event(RangesUpdate, self._zoomed)
        self._below.on_event(RangesUpdate, lambda event: self._on_zoom((event.x0, event.x1), None))
        self.plot.on_event(SelectionGeometry, self._selected)

    def _zoomed(self, event: Any) -> None:
        self._on_zoom((event.x0, event.x1), (event.y0 * self._hertz, event.y1 * self._hertz))

    def _selected(self, event: Any) -> None:
        if event.final and event.geometry["type"] == "rect":
            start, end = sorted(event.geometry[key] for key in ("x0", "x1"))
            low, high = sorted(event.geometry[key] * self._hertz for key in ("y0", "y1"))
            if start < end and max(low, 0) < high:
                self._on_select(Box(rounded(start, end), rounded(max(low, 0), high)))


def _source(name: str, *keys: str) -> ColumnDataSource:
    return ColumnDataSource({key: [] for key in keys}, name=name)


def _ramps_from_darkness(trace: xr.Dataset) -> NDArray[np.bool_]:
    """Mark the few bins in which the signal climbs from a masked, lower level, or falls to one.

    The flags hold for whole chunks, so such a ramp is not masked. Any dip ends it.
    """
    low, high, is_masked = (trace[key].to_numpy() for key in ("minimum", "maximum", "masked"))
    is_ramp, is_sound = np.zeros(len(low), bool), ~is_masked & np.isfinite(low)
    if not is_sound.any():
        return is_ramp
    usual = np.median(low[is_sound])
    for dark in np.flatnonzero(is_masked & (high < usual)):
        for step in (1, -1):
            ramp, at, floor = [], dark + step, 2 * low[dark] - high[dark]
            while 0 <= at < len(low) and is_sound[at] and floor <= low[at] < usual:
                ramp.append(at)
                at, floor = at + step, low[at]
            is_ramp[ramp] |= len(ramp) <= _RAMP_SHARE * len(low)
    return is_ramp


def _place_letters(
    letters: list[str], boxes: list[Box], time: Range, band: Range
) -> dict[tuple[float, float], list[str]]:
    """Put each letter on the first of its boxes in sight. Close neighbours share a place."""
    corners: dict[str, tuple[float, float]] = {}
    for letter, box in zip(letters, boxes, strict=True):
        if letter and overlap(box.time, time) and overlap(box.band, band):
            corners.setdefault(letter, (max(box.time[0], time[0]), box.band[1]))
    width, height = (_LETTER_SHARE * (high - low) for low, high in (time, band))
    places: dict[tuple[float, float], list[str]] = {}
    for letter, (x, y) in sorted(corners.items(), key=lambda item: -item[1][1]):
        near = (it for it in places if abs(it[0] - x) < width / 2 and it[1] - y < height)
        places.setdefault(next(near, (x, y)), []).append(letter)
    return places


def _decibel_limits(values: Float64, has_zero: bool) -> Range:
    """Start the colours in the noise, so that whatever stands above it has most of them."""
    # The lowest two bins may hold the signal's drift, which would take the colours for itself.
    rest = values[2:] if has_zero and len(values) > 8 else values
    known = rest[np.isfinite(rest)]
    if not len(known):
        return 0, 1
    low, high = np.percentile(known[:: 1 + len(known) // 50_000], 10), known.max()
    return float(min(max(low, high - _MOST_DECIBELS), high - 10)), float(high)


def _integer_colours(values: Float64) -> tuple[list[str], Range]:
    """Give each n a fixed colour, which is paler for -n, in a range that strays do not widen."""
    numbers, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    common = numbers[counts >= _STRAY_SHARE * counts[numbers != 0].sum()]
    low, high = int(common.min(initial=-1)), int(common.max(initial=3))
    palette = [
        _HUES[2 * (abs(n) - 1) % len(_HUES) + (n < 0)] if n else "#a0a4a8"
        for n in range(low, high + 1)
    ]
    return palette, (low - 0.5, high + 0.5)
