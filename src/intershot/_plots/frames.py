"""Draws images of the signal, still and moving."""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from intershot._plots import canvas, text
from intershot._plots.canvas import Style
from intershot._plots.maps import places_of, set_up_axes
from intershot._plots.surfaces import overlay_surfaces
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.geometry import Places

_PIXELS = 240
_FRAME_MS = 60


def draw_frames(axes: Sequence[Axes], frames: xr.DataArray, at: Float64, style: Style) -> None:
    """Draw in each of the axes the frame that is nearest to its time in `at`."""
    times = frames["time"].to_numpy()
    start, end, slack = frames.attrs["t_start"], frames.attrs["t_end"], 1e-9
    if not ((at >= start - slack) & (at <= end + slack)).all():
        raise InputError(f"at must lie within the time, {start:g} to {end:g} s.")
    for ax, moment in zip(axes, at, strict=True):
        show = prepare_frames(ax, frames, style, axes)
        show(int(np.argmin(np.abs(times - moment))))


def animate(ax: Axes, frames: xr.DataArray, style: Style) -> FuncAnimation:
    show = prepare_frames(ax, frames, style, [ax])
    show(0)
    figure = ax.get_figure(root=True)
    assert isinstance(figure, Figure)
    freeze_layout(figure)
    return FuncAnimation(figure, show, len(frames), interval=_FRAME_MS)


def freeze_layout(figure: Figure) -> None:
    """Lay the figure out now and never again, so that its frames do not jitter."""
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)  # a second pass is needed, since the first moves the labels
        engine.execute(figure)
        figure.set_layout_engine("none")


def prepare_frames(
    ax: Axes, frames: xr.DataArray, style: Style, row: Sequence[Axes]
) -> Callable[[int], None]:
    """Draw all that the frames share, and return a function that shows one frame by its index.

    `row` holds `ax` and the axes beside it, which share a colour bar and the labels of the y axis.
    """
    places = places_of(frames)
    values, label = text.in_handy_units(frames)
    is_filled, times = frames["filled"].to_numpy(), frames["time"].to_numpy()
    largest = canvas.magnitude(values[:: max(1, len(values) // 1000)], 0.999)
    look = canvas.colour_style(style, canvas.DIVERGING, -largest, largest)
    if places.is_plane:
        extent, to_pixels = _raster(places)
        norm = Normalize(look["vmin"], look["vmax"])
        image = ax.imshow([[0]], look["cmap"], norm, origin="lower", extent=extent)
        ax.plot(places.x[~is_filled], places.y[~is_filled], ".", color="0.3", markersize=1.2)
        # A layout would take an empty line that is not clipped to lie in the figure's corner.
        crosses: Style = {"markersize": 5, "clip_on": False, "in_layout": False}
        ax.plot(places.x[is_filled], places.y[is_filled], "kx", **crosses)
    else:
        position, name = places.line
        order = np.argsort(position)
        (line,) = ax.plot(position[order], values[0, order], **canvas.line_style(style, marker="."))
        (marks,) = ax.plot(position[is_filled], values[0, is_filled], "kx")
        ax.set(xlabel=name, ylabel=label, ylim=(1.1 * look["vmin"], 1.1 * look["vmax"]))
    set_up_axes(ax, frames)
    overlay_surfaces(ax, frames, places, style, is_map=places.is_plane)
    if places.is_plane and ax is row[-1] and canvas.wants_colour_bar(style):
        canvas.add_colour_bar(row, image, label)
    if ax is not row[0]:
        ax.set_ylabel("")
        ax.tick_params(labelleft=False)
    # The title's time has enough digits to tell one frame from the next.
    n_digits = max(3, int(np.ceil(-np.log10(np.diff(times).min(initial=1)))))
    heading = "\n".join(filter(None, [text.subject(frames), text.band_text(frames)]))

    def show(frame: int) -> None:
        if places.is_plane:
            image.set_data(to_pixels(values[frame]))
        else:
            line.set_ydata(values[frame, order])
            marks.set_ydata(values[frame, is_filled])
        canvas.set_title(ax, f"{heading}\n{times[frame]:.{n_digits}f} s")

    return show


def _raster(
    places: Places,
) -> tuple[tuple[float, float, float, float], Callable[[Float64], Float64]]:
    """Return the image's extent, and a function that interpolates the channels onto its pixels."""
    from scipy.interpolate import CloughTocher2DInterpolator
    from scipy.spatial import Delaunay

    known = places.is_known
    points = np.column_stack([places.x, places.y])[known]
    low, high = points.min(axis=0), points.max(axis=0)
    counts = np.maximum(2, _PIXELS * (high - low) / (high - low).max()).astype(int)
    x, y = (
        start + (end - start) * (np.arange(count) + 0.5) / count  # the pixels' centres
        for start, end, count in zip(low, high, counts, strict=True)
    )
    triangles = Delaunay(points)

    def to_pixels(values: Float64) -> Float64:
        if not np.isfinite(values[known]).all():
            return np.full((len(y), len(x)), np.nan)
        scale = canvas.magnitude(values)  # the interpolator's tolerance is absolute
        surface = CloughTocher2DInterpolator(triangles, values[known] / scale)
        return np.asarray(scale * surface(x[None, :], y[:, None]))

    return (low[0], high[0], low[1], high[1]), to_pixels
