"""Draws the signal itself, stacked or as an image, with the extremes of each pixel.

A figure keeps an overview of its time, and reads the signal again when a zoom needs more detail.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter

from intershot._physics.envelope import envelope
from intershot._physics.traces import labelled, traces, usual_bin_count
from intershot._plots import canvas, cursor, fonts, pixels, text
from intershot._plots.canvas import Style
from intershot._plots.maps import places_of
from intershot._plots.panels import thin_ticks
from intershot._plots.pixels import onto_pixels, with_margin
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError

_MASKED_COLOUR = "0.7"
# The largest trace of a stack may span this many spacings.
_MAX_SPACINGS = 3
# A pixel has a spike if one extreme is this many times as far from its mean as the other.
_SPIKE_RATIO = 1.5


class Signal:
    """Gives a view's signal with the detail that a figure needs, in the units that it shows."""

    def __init__(self, view: View, step: float | None) -> None:
        self._view, self._has_fixed_bins = view, step is not None
        self.overview = self._detail = traces(view, step)
        self._detail_span = (-math.inf, math.inf)
        one = xr.DataArray([1.0], attrs=self.overview.attrs)
        (self.scale,), self.label = text.in_handy_units(one)
        self.names = cursor.names_of(self.overview)
        self.subject = text.subject(self.overview)
        if "diagnostic" in self.overview.coords:
            # Without a shot number, a combination is named after its diagnostics already.
            name = text.short(self.overview["diagnostic"][0])
            is_named = name in self.subject.split(" + ")
            self.subject = name if is_named else text.joined(self.subject, name)
        self.has_level = view.band is None or view.band[0] <= 0
        starts, ends = _limits(self.overview)
        self.extent = with_margin(starts[0], ends[-1])

    def between(self, start: float, end: float, n_pixels: int) -> xr.Dataset:
        """Return bins that cover a time, and that are single samples or no wider than a pixel."""
        sample, whole = 1 / self._view.shot.sample_rate, self.overview
        widest = max((end - start) / n_pixels, 1.5 * sample)
        if self._has_fixed_bins or _bin_width(whole) <= widest:
            return whole
        # Two more samples let a curve run on to the frame.
        first = max(start - 2 * sample, whole.attrs["t_start"])
        last = min(end + 2 * sample, whole.attrs["t_end"])
        overlaps = np.minimum(whole["t_end"].data, last) - np.maximum(whole["t_start"].data, first)
        if overlaps.max() < sample:
            return whole
        is_covered = self._detail_span[0] <= first and last <= self._detail_span[1]
        if not is_covered or _bin_width(self._detail) > widest:
            n_bins = max(usual_bin_count(self._view), 2 * n_pixels)
            self._detail = labelled(self._view, envelope(self._view, n_bins, (first, last)))
            self._detail_span = first, last
        return self._detail

    def baselines(self) -> Float64:
        """Return each channel's median over the bins, leaving out the masked ones if it can."""
        if not self.has_level:
            return np.zeros(len(self.names))
        mean, is_masked = self.overview["mean"], self.overview["masked"]
        sound = mean.where(~is_masked | is_masked.all("time"))
        return np.asarray(sound.where(sound.notnull().any("time"), 0).median("time"))

    def reaches(self) -> Float64:
        """Return the lowest and highest values as (2, channel), leaving out the masked bins."""
        overview = self.overview
        is_sound = ~overview["masked"].to_numpy() | bool(overview["masked"].all())
        low = np.fmin.reduce(np.where(is_sound, overview["minimum"], np.nan))
        return np.array([low, np.fmax.reduce(np.where(is_sound, overview["maximum"], np.nan))])


def draw_stack(ax: Axes, signal: Signal, style: Style) -> None:
    """Draw the channels one below the other on one scale, or a single one at its own values."""
    earlier = next((it for it in reversed(ax.artists) if isinstance(it, _Stack)), None)
    if earlier and earlier.quantity != signal.label:
        raise InputError(
            f"These axes show {earlier.quantity}, and cannot share their scale with "
            f"{signal.label}. Draw into other axes."
        )
    stack = _Stack(ax, signal, style, earlier)
    ax.set_xlim(signal.extent if earlier is None else _union(ax.get_xlim(), signal.extent))
    ax.autoscale_view(scalex=False)
    if stack.spacing:
        ax.set_ylabel(f"{signal.label}\ntraces {stack.spacing:g} apart")
        _name_ticks(ax, list(stack.offsets), list(stack.offsets.values()))
        cursor.name_channels(ax, partial(_nearest_row, stack.offsets))
    else:
        ax.set_ylabel(signal.label)
        cursor.name_curves(ax, dict(zip(stack.lines, signal.names, strict=True)))
    ax.set_ylim(style.get("vmin"), style.get("vmax"), auto=None)
    if "label" in style or (earlier and not stack.spacing):
        ax.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    _label_time(ax)
    name = "" if stack.spacing else text.short(signal.names[0])
    own = () if earlier else (name, text.band_text(signal.overview))
    canvas.set_title(ax, text.joined(signal.subject, *own))


def add_curve(ax: Axes, signal: Signal, style: Style) -> None:
    """Add one channel at its own values, as the background of another figure."""
    is_first = not ax.has_data()
    _Stack(ax, signal, style, None)
    ax.set_xlim(signal.extent if is_first else _union(ax.get_xlim(), signal.extent))
    ax.autoscale_view(scalex=False)
    ax.set_ylabel(f"{text.short(signal.names[0])}\n{signal.label}")
    _label_time(ax)


def draw_image(ax: Axes, signal: Signal, style: Style) -> None:
    """Draw the signal in colour against time and position, or against the channels in order."""
    places = places_of(signal.overview)
    position, name = places.line
    is_line = not places.is_plane and places.is_known.all() and name.endswith("(m)")
    if is_line and 1 < len(np.unique(position)) == len(position):
        ax.set_ylabel(name)
    else:
        position = np.arange(len(signal.names), dtype=float)
        _name_ticks(ax, signal.names, position.tolist())
    order = np.argsort(position)
    rows = pixels.cell_edges(position[order])
    ax.set(xlim=signal.extent, ylim=with_margin(rows[0], rows[-1]), facecolor=canvas.MASKED_GREY)

    # The channels' different levels would hide all that changes.
    baselines = signal.baselines()
    largest = signal.scale * canvas.magnitude(signal.reaches() - baselines)
    look = canvas.colour_style(style, canvas.DIVERGING, -largest, largest)
    image = pixels.PixelImage(ax, partial(_paint, signal, baselines, order, rows), look)
    if canvas.wants_colour_bar(style):
        label = f"{signal.label}\nless its median" if signal.has_level else signal.label
        canvas.add_colour_bar(ax, image, label)
    cursor.name_channels(ax, partial(_nearest_row, dict(zip(signal.names, position, strict=True))))
    _label_time(ax)
    canvas.set_title(ax, text.joined(signal.subject, text.band_text(signal.overview)))


def _paint(
    signal: Signal, baselines: Float64, order: np.ndarray, rows: Float64, x: Float64, y: Float64
) -> Float64:
    """Give each pixel one of its two extremes: a spike, or else the one further from zero."""
    bins = signal.between(x[0], x[-1], len(x) - 1)
    starts, ends = _limits(bins)
    mean = bins["mean"].to_numpy()
    low = onto_pixels(np.fmin, bins["minimum"].to_numpy(), starts, ends, x)
    high = onto_pixels(np.fmax, bins["maximum"].to_numpy(), starts, ends, x)
    total = onto_pixels(np.add, np.nan_to_num(mean), starts, ends, x)
    count = onto_pixels(np.add, np.isfinite(mean).astype(float), starts, ends, x)
    up, down = high * count - total, total - low * count
    is_spike = np.maximum(up, down) > _SPIKE_RATIO * np.minimum(up, down)
    is_high = np.where(is_spike, up > down, high + low >= 2 * baselines)
    columns = (np.where(is_high, high, low) - baselines).T[order]
    low, high = (onto_pixels(join, columns, rows[:-1], rows[1:], y) for join in (np.fmin, np.fmax))
    return np.asarray(signal.scale * np.where(high >= -low, high, low))


class _Stack(Artist):
    """Owns the lines of some channels, and fits them to the pixels just before they are drawn."""

    def __init__(self, ax: Axes, signal: Signal, style: Style, earlier: "_Stack | None") -> None:
        """Add the lines to `ax`. They take the places and the scale of an `earlier` stack there."""
        super().__init__()
        self._ax, self._signal = ax, signal
        self.quantity = signal.label
        self.spacing: float = earlier.spacing if earlier else _spacing(signal)
        self.offsets: dict[str, float] = dict(earlier.offsets) if earlier else {}
        for name in signal.names:
            self.offsets.setdefault(name, -len(self.offsets) * self.spacing)
        self._shifts = np.array([self.offsets[name] for name in signal.names])
        if self.spacing:
            self._shifts -= signal.scale * signal.baselines()

        self.lines: list[Line2D] = []
        self._grey_lines: dict[int, Line2D] = {}
        look = canvas.line_style(style, linewidth=0.7)
        for row, name in enumerate(signal.names):
            # A legend has one entry for a stack, whose channels are named on its axis.
            look.setdefault("label", f"_{row}" if self.spacing else text.short(name))
            self.lines += ax.plot([], [], **look)
            look = {"linewidth": 0.7, "color": self.lines[0].get_color()}
            if signal.overview["masked"].data[:, row].any():
                (self._grey_lines[row],) = ax.plot([], [], linewidth=0.7, color=_MASKED_COLOUR)
        self._fit(signal.overview, *signal.extent, signal.overview.sizes["time"])
        ax.relim()
        self.set(zorder=0, in_layout=False)
        ax.add_artist(self)

    def draw(self, renderer: RendererBase) -> None:
        start, end = sorted(self._ax.get_xlim())
        n_pixels, _ = pixels.pixel_counts(self._ax, renderer)
        self._fit(self._signal.between(start, end, n_pixels), start, end, n_pixels)

    def _fit(self, bins: xr.Dataset, start: float, end: float, n_pixels: int) -> None:
        """Let each line run between its extremes in every pixel, and break at gaps in time."""
        first, last = np.searchsorted(bins["time"].to_numpy(), [start, end])
        bins = bins.isel(time=slice(max(first - 1, 0), last + 1))
        times, (starts, ends) = bins["time"].to_numpy(), _limits(bins)
        is_after_gap = np.append(False, starts[1:] - ends[:-1] > 1e-3 * (ends - starts)[1:])
        pixel = np.floor((times - start) / (end - start) * n_pixels)
        firsts = np.flatnonzero((np.diff(pixel, prepend=-np.inf) != 0) | is_after_gap)
        low = np.fmin.reduceat(bins["minimum"].to_numpy(), firsts)
        high = np.fmax.reduceat(bins["maximum"].to_numpy(), firsts)
        is_masked = np.logical_or.reduceat(bins["masked"].to_numpy(), firsts).repeat(2, axis=0)
        x = ((times[firsts] + np.maximum.reduceat(times, firsts)) / 2).repeat(2)
        y = self._signal.scale * np.stack([low, high], axis=1).reshape(len(x), -1) + self._shifts

        gaps = 2 * np.flatnonzero(is_after_gap[firsts])
        x, y = np.insert(x, gaps, np.nan), np.insert(y, gaps, np.nan, axis=0)
        is_masked = np.insert(is_masked, gaps, False, axis=0)
        for row, line in enumerate(self.lines):
            line.set_data(x, np.where(is_masked[:, row], np.nan, y[:, row]))
        for row, line in self._grey_lines.items():
            # One more point at each end joins it to the coloured line.
            is_grey = np.convolve(is_masked[:, row], [1, 1, 1])[1:-1] > 0
            line.set_data(x, np.where(is_grey, y[:, row], np.nan))


def _spacing(signal: Signal) -> float:
    """Return a round distance between traces that most of them fit into, or 0 for a single one."""
    if len(signal.names) == 1:
        return 0
    ranges = signal.scale * np.ptp(signal.reaches(), axis=0)
    ranges = ranges[ranges > 0]
    needed = max(np.median(ranges), ranges.max() / _MAX_SPACINGS) if len(ranges) else 1
    decade = 10.0 ** math.floor(math.log10(needed))
    return next(step * decade for step in (1, 1.5, 2, 3, 5, 7, 10, 15) if step * decade >= needed)


def _name_ticks(ax: Axes, names: Sequence[str], heights: Sequence[float]) -> None:
    """Put the channels' names on the y axis, or as many of them as fit."""
    shown = fonts.cover_ticks(ax, [text.short(name) for name in names])
    ax.yaxis.set_major_locator(FixedLocator(sorted(heights)))
    ax.yaxis.set_major_formatter(
        FuncFormatter(partial(_tick, dict(zip(heights, shown, strict=True))))
    )
    ax.tick_params("y", labelsize="small")
    thin_ticks(ax.yaxis)


def _tick(names: dict[float, str], height: float, index: int | None) -> str:
    return names.get(height, "")


def _nearest_row(heights: dict[str, float], x: float, y: float) -> str:
    return min(heights, key=lambda name: abs(heights[name] - y))


def _label_time(ax: Axes) -> None:
    thin_ticks(ax.xaxis)
    # Of stacked panels that share their x axis, only the lowest is labelled.
    if ax.xaxis.get_tick_params().get("labelbottom", True):
        ax.set_xlabel("time (s)")


def _limits(bins: xr.Dataset) -> tuple[Float64, Float64]:
    """Return where bins begin and end in a figure, in which a sample is centred on its time."""
    halves = (bins["t_end"].data - bins["t_start"].data) / 2
    return bins["time"].data - halves, bins["time"].data + halves


def _bin_width(bins: xr.Dataset) -> float:
    return float(np.max(bins["t_end"].data - bins["t_start"].data))


def _union(*limits: tuple[float, float]) -> tuple[float, float]:
    return float(np.min(limits)), float(np.max(limits))
