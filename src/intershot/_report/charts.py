"""Lays out the page's spectrograms and its trace, for charts.html to draw.

Only the data is a picture. The axes and marks are HTML and SVG, so that their text keeps its size
on a phone. Every place is in per cent of the chart, from its left or its top.
"""

import io
import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from intershot._plots.canvas import MASKED_GREY, POWER
from intershot._reader.view import View
from intershot._report import overview, quantities
from intershot._report.framing import Frame
from intershot._report.groups import Facts, Group, main_families
from intershot._report.pictures import data_url
from intershot.kernels.spec.arrays import Float64

Marks: TypeAlias = list[tuple[float, str]]
"""Places along one axis, each with its text."""

# The colours end at the highest power, within these limits in dB above the background.
_COLOUR_TOP = (15, 50)
# The colours rise faster at first, so that a weak mode shows beside a strong one.
_GAMMA = 0.75
_N_COLOURS = 48
# A path's outline keeps this far from it, in per cent of the height and in bins of the window.
_CLEARANCE, _CLEARANCE_BINS = 2.5, 1.8
_MOST_OUTLINES = 200
# These are the width and the height of a label, and the width of a digit, on a phone.
_LABEL_SIZE = (5, 7)
_CHARACTER_WIDTH = 2.7


@dataclass(frozen=True)
class Axes:
    """A chart's limits, in s and in the units of its data."""

    x: tuple[float, float]
    y: tuple[float, float]
    y_label: str
    y_unit: float = 1

    def across(self, times: Float64 | float) -> Float64:
        return np.asarray(np.round(100 * (times - self.x[0]) / (self.x[1] - self.x[0]), 2))

    def down(self, values: Float64 | float) -> Float64:
        return np.asarray(np.round(100 * (self.y[1] - values) / (self.y[1] - self.y[0]), 2))

    @property
    def x_ticks(self) -> Marks:
        return [(float(self.across(at)), text) for at, text in _ticks(*self.x, 5)]

    @property
    def x_stride(self) -> int:
        """A phone has room for one in this many of the times."""
        (first, _), (second, _), *_ = ticks = self.x_ticks
        n_characters = max(len(text) for _, text in ticks) + 1
        return math.ceil(n_characters * _CHARACTER_WIDTH / (second - first))

    @property
    def y_ticks(self) -> Marks:
        ticks = _ticks(self.y[0] / self.y_unit, self.y[1] / self.y_unit, 5)
        return [(float(self.down(at * self.y_unit)), text) for at, text in ticks]


@dataclass(frozen=True)
class Spectrogram:
    title: str
    axes: Axes
    picture: str
    top_db: int
    window: str
    channels: list[str]
    outlines: list[tuple[str, bool]]
    """Each is an SVG polygon around a mode's path, and whether the mode is a main one."""
    labels: list[tuple[float, float, str]]
    locks: list[float]
    events: Marks
    pickup: list[float]


@dataclass(frozen=True)
class Trace:
    axes: Axes
    channel: str
    outlines: list[str]
    """Each is an SVG polygon around the samples of a span without gaps."""
    events: Marks


def spectrogram(
    view: View, facts: Facts, modes: xr.Dataset, groups: list[Group], frame: Frame
) -> Spectrogram:
    """Compute a frame's spectrogram, and place the labelled groups, events and pick-up on it."""
    power, frequencies = overview.contrast(view, frame)
    reach = (frequencies[1] - frequencies[0]) / 2
    size, unit = quantities.frequency_unit(frame.band[1])
    band = frequencies[0] - reach, frequencies[-1] + reach
    axes = Axes(frame.time, band, f"frequency ({unit})", size)
    decibels = 10 * np.log10(np.maximum(power, 1))
    top_db = round(np.clip(np.quantile(np.nan_to_num(decibels), 0.999), *_COLOUR_TOP))
    colours = colormaps[POWER].resampled(_N_COLOURS).with_extremes(bad=MASKED_GREY)
    content = io.BytesIO()
    shades = (decibels.T[::-1] / top_db) ** _GAMMA
    imsave(content, shades, 0, 1, colours, "png")

    outlines, labels = _outline_groups(axes, modes, groups, frame.window)
    locks = axes.across(np.array([time for group in groups for time in group.lock_times]))
    pickup = axes.down(np.array([line["frequency_hz"] for line in facts["pickup"]]))
    return Spectrogram(
        title=frame.title,
        axes=axes,
        picture=data_url(content.getvalue()),
        top_db=top_db,
        window=quantities.seconds(frame.window),
        channels=modes["channel"].to_numpy()[frame.channels].tolist(),
        outlines=outlines,
        labels=labels,
        locks=locks[_is_inside(locks)].tolist(),
        events=_event_marks(axes, facts),
        pickup=pickup[_is_inside(pickup)].tolist(),
    )


def colour_scale() -> list[str]:
    """Return the colours at equal steps from 0 dB to a spectrogram's `top_db`."""
    return [to_hex(colormaps[POWER](share**_GAMMA)) for share in np.linspace(0, 1, 9)]


def trace(view: View, facts: Facts, modes: xr.Dataset, frame: Frame) -> Trace | None:
    """Lay out the channel that sees the most events, or of those, the one that sees modes best."""
    candidates = [*frame.channels, *np.flatnonzero(modes["is_searched"].to_numpy()).tolist()]
    channel = candidates[modes["sees_event"].to_numpy().sum(axis=0)[candidates].argmax()]
    limits = overview.envelope(view, channel, frame.time)
    known = np.flatnonzero(np.isfinite(limits[0]))
    if not len(known):
        return None
    low, high = float(np.nanmin(limits)), float(np.nanmax(limits))
    margin, largest = 0.05 * ((high - low) or abs(high) or 1), max(abs(low), abs(high)) or 1
    exponent = 0 if 0.01 <= largest < 1e4 else 3 * int(np.log10(largest) // 3)
    calibration = view.shot.diagnostic.calibration
    units = "V" if calibration and calibration.has_dark_level else view.shot.units
    parts = [f"1e{exponent}" if exponent else "", "" if units == "1" else units]
    label = f"signal ({' '.join(parts).strip()})" if any(parts) else "signal"
    axes = Axes(frame.time, (low - margin, high + margin), label, 10.0**exponent)
    across = np.round(100 * (np.arange(limits.shape[1]) + 0.5) / limits.shape[1], 2)
    outlines = [
        _polygon(across[run], *axes.down(limits[:, run]))
        for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
    ]
    name = str(modes["channel"].to_numpy()[channel])
    return Trace(axes, name, outlines, _event_marks(axes, facts))


def _outline_groups(
    axes: Axes, modes: xr.Dataset, groups: list[Group], window: float
) -> tuple[list[tuple[str, bool]], list[tuple[float, float, str]]]:
    """Draw around each path, so that the line itself stays visible, and label each group once.

    The lines of a family share an outline, since each one's own would cover its neighbours.
    """
    times, paths = modes["path_time"].to_numpy(), modes["path_frequency"].to_numpy()
    least = max(_CLEARANCE / 100 * (axes.y[1] - axes.y[0]), _CLEARANCE_BINS / window)
    outlines, labels = [], list[tuple[float, float, str]]()
    for family in main_families(groups) + [[it] for it in groups if it.label and not it.is_main]:
        group, places = family[0], []
        for mode in group.members + group.harmonics:
            top = family[-1].lead if len(family) > 1 else mode
            across, path = axes.across(times[mode["index"]]), paths[mode["index"]]
            is_shown = _is_inside(across) & _is_inside(axes.down(path))
            if not is_shown.any():
                continue
            reach = max(least, (mode["bandwidth_hz"] or 0) / 2)
            upper, lower = axes.down(paths[top["index"]] + reach), axes.down(path - reach)
            # Points that lie closer than a few pixels add nothing but bytes.
            n_kept = int(np.clip(3 * np.ptp(across), 3, len(path)))
            kept = np.rint(np.linspace(0, len(path) - 1, n_kept)).astype(int)
            is_bold = group.is_main and mode["harmonic_of"] is None
            outlines.append((_polygon(across[kept], upper[kept], lower[kept]), is_bold))
            if mode["harmonic_of"] is None:
                places += np.column_stack([across, upper])[is_shown].tolist()
        if places:
            text = group.label + (f"\N{EN DASH}{family[-1].label}" if len(family) > 1 else "")
            labels.append((*_free_place(places, labels), text))
    return outlines[:_MOST_OUTLINES], labels


def _free_place(
    places: list[tuple[float, float]], taken: list[tuple[float, float, str]]
) -> tuple[float, float]:
    """Return the first place at which a label covers no other, or else the first of all."""
    width, height = _LABEL_SIZE
    inside = [(min(max(x, width / 2), 100 - width / 2), max(y, height)) for x, y in places]
    for x, y in inside:
        if all(abs(x - left) >= width or abs(y - top) >= height for left, top, _ in taken):
            return x, y
    return inside[0]


def _event_marks(axes: Axes, facts: Facts) -> Marks:
    """Place the events, with one mark for those of a kind that would fall on the same pixel."""
    marks = {(round(4 * float(axes.across(it["time"]))) / 4, it["kind"]) for it in facts["events"]}
    return sorted(mark for mark in marks if 0 <= mark[0] <= 100)


def _is_inside(places: Float64) -> NDArray[np.bool_]:
    return np.asarray((places >= 0) & (places <= 100))


def _polygon(across: Float64, upper: Float64, lower: Float64) -> str:
    corners = zip([*across, *across[::-1]], [*upper, *lower[::-1]], strict=True)
    return " ".join(f"{x:g},{y:.1f}" for x, y in corners)


def _ticks(low: float, high: float, most: int) -> Marks:
    """Return round values between two limits, each with as many decimals as their step needs."""
    # A span that is a hair over a round length would otherwise get far fewer ticks.
    locator, inset = MaxNLocator(most, steps=[1, 2, 5, 10], min_n_ticks=3), 0.01 * (high - low)
    values = np.asarray(locator.tick_values(low + inset, high - inset))
    decimals = max(0, -int(np.floor(np.log10(1.01 * (values[1] - values[0])))))
    slack = 1e-6 * (high - low)
    return [(it, f"{it:z.{decimals}f}") for it in values if low - slack <= it <= high + slack]
