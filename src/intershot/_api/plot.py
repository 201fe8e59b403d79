"""`shot.intershot.plot`: a figure for each of the accessor's results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes

from intershot._physics.pairs import check_custom_statistic
from intershot._plots import canvas, curves, frames, planes, text
from intershot._plots.canvas import SomeAxes, Style, get_axes
from intershot._plots.health import draw_health
from intershot._plots.maps import draw_variable, mark_reference, places_of, size_for
from intershot._plots.modes import draw_structure
from intershot._reader.view import Channel, Channels, check_count
from intershot.pipelines.core.errors import InputError

if TYPE_CHECKING:
    from intershot._api.accessor import Accessor

_STYLE_KEYS = ("vmin", "vmax", "cmap", "label", "color")
_MAX_MOVIE_FRAMES = 2000
_FRAMES_PER_PERIOD = 8


class Plots:
    """Each takes the arguments of the accessor's method of the same name, and these:

    ax
        Where to draw: Matplotlib Axes, one for each panel. They are returned.
    vmin, vmax, cmap
        For colours, in the units of the colour bar.
    label, color
        For curves.
    """

    def __init__(self, accessor: "Accessor") -> None:
        self._data = accessor

    def health(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        health = self._data.health(**options)
        width, height = size_for(places_of(health))
        (ax,) = get_axes(ax, (width + 0.8, height))
        draw_health(ax, health)
        return ax

    def spectrogram(self, *names: Channel, ax: Axes | None = None, **options: Any) -> Axes:
        style = _take_style(options)
        power = self._data.spectrogram(*names, **options)
        (ax,) = get_axes(ax, canvas.WIDE)
        title = text.joined(
            text.subject(power), "mean of the channels" * ("ref" not in power.coords)
        )
        planes.draw_against_time(ax, power, title, style)
        return ax

    def pair(
        self, *names: Channel, show: str = "coherence", ax: Axes | None = None, **options: Any
    ) -> Axes:
        """`show` is the variable to draw against time: a curve if it is one number a chunk."""
        style = _take_style(options)
        pair = self._data.pair(*names, **options)
        check_custom_statistic(self._data._view(), pair, show)
        _check_choice([show], [str(name) for name in pair.data_vars])
        (ax,) = get_axes(ax, canvas.WIDE)
        draw = curves.draw_series if pair[show].ndim == 1 else planes.draw_against_time
        draw(ax, pair[show], text.subject(pair), style)
        return ax

    def average(
        self,
        *names: Channel,
        show: str | Sequence[str] = curves.PANELS,
        ax: SomeAxes | None = None,
        **options: Any,
    ) -> Any:
        """Panels of "power", "coherence" and "phase". Pass the result as `ax` to overlay more."""
        style, panels = _take_style(options), _check_choice(show, curves.PANELS)
        mean = self._data.average(*names, **options)
        axes = get_axes(ax, (6.0, 1.2 + 2 / len(panels)), len(panels), is_stacked=True)
        curves.draw_average(axes, panels, mean, style)
        return _one_or_all(axes)

    def images(
        self,
        *,
        at: float | Sequence[float] | None = None,
        ax: SomeAxes | None = None,
        **options: Any,
    ) -> Any:
        """A panel for each moment `at`: by default, the middle of `time`."""
        style = _take_style(options)
        if at is None and isinstance(options.get("time"), int | float):
            at = options["time"]
        elif at is not None and options.get("time") is None:
            options["time"] = np.min(at) if np.ptp(at) == 0 else self._around(at)
        images = self._data.images(**options)
        moments = np.atleast_1d(images["time"][len(images) // 2] if at is None else at)
        width, height = size_for(places_of(images))
        axes = get_axes(ax, (width * (0.6 + 0.4 / len(moments)), height), len(moments))
        frames.draw_frames(axes, images, moments.astype(float), style)
        return _one_or_all(axes)

    def movie(self, *, ax: Axes | None = None, **options: Any) -> FuncAnimation:
        """The `images` as an animation: call its `save("shot.gif")` or `to_jshtml()`.

        `step` is by default an eighth of the period of the band's upper edge.
        """
        style = _take_style(options)
        view = self._data._view(band=options.get("band"))
        if options.get("step") is None and view.band is not None and 0 < view.band[1] < np.inf:
            options["step"] = 1 / (_FRAMES_PER_PERIOD * view.band[1])
        images = self._data.images(**options)
        if len(images) > _MAX_MOVIE_FRAMES:
            raise InputError(
                f"That would be {len(images):,} frames, and a movie has at most "
                f"{_MAX_MOVIE_FRAMES:,}. Give a shorter time, or a longer step."
            )
        (axes,) = get_axes(ax, size_for(places_of(images)))
        movie = frames.animate(axes, images, style)
        if ax is None:  # or a notebook would also show its first frame as a still
            import matplotlib.pyplot as plt

            if "inline" in plt.get_backend():
                plt.close(axes.figure.figure)
        return movie

    def band_rms(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        style = _take_style(options)
        rms = self._data.band_rms(**options)
        (ax,) = get_axes(ax, canvas.WIDE)
        title = text.joined(text.subject(rms), text.band_text(rms))
        curves.draw_channels(ax, rms, "time", title, style)
        ax.set_ylim(bottom=0, auto=None)
        return ax

    def rms_map(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        style = _take_style(options)
        rms = self._data.rms_map(**options)
        return _map(ax, rms, rms, "size", style)

    def coherence_map(
        self, *ref: Channel, show: str = "coherence", ax: Axes | None = None, **options: Any
    ) -> Axes:
        """`show` is "coherence" or "phase"."""
        style, _ = _take_style(options), _check_choice([show], ["coherence", "phase"])
        result = self._data.coherence_map(*ref, **options)
        return _map(ax, result, result["cross_phase" if show == "phase" else show], show, style)

    def phase_velocity(self, *, ax: Axes | None = None, **options: Any) -> Axes:
        style = _take_style(options)
        result = self._data.phase_velocity(**options)
        return _map(ax, result, result["velocity"], "outliers", style)

    def correlation(
        self, ref: Channel, *, max_lag: float | None = None, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """A curve for each of `channels`, out to `max_lag` seconds."""
        style = _take_style(options)
        result = self._data.correlation(ref, **options)
        result = result.sel(lag=slice(max_lag and -max_lag, max_lag))
        (ax,) = get_axes(ax, canvas.WIDE)
        title = text.joined(text.subject(result), text.time_text(result), text.band_text(result))
        curves.draw_channels(ax, result, "lag", title, style)
        return ax

    def correlation_image(
        self, ref: Channel, *, lag: float = 0.0, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """The `correlation` of every channel at one lag, in seconds."""
        style = {"vmin": -1, "vmax": 1} | _take_style(options)
        result = self._data.correlation(ref, **options)
        if abs(lag) > (longest := float(abs(result["lag"]).max())):
            raise InputError(f"lag is in seconds, and reaches only {longest:g}.")
        result = result.sel(lag=lag, method="nearest")
        size, units = text.scale_for(longest, "s")
        result.attrs["long_name"] += f" at a lag of {float(result['lag']) / size:.4g} {units}"
        return _map(ax, result, result, "signed", style)

    def wavenumber_spectrum(self, *names: Channels, ax: Axes | None = None, **options: Any) -> Axes:
        style = _take_style(options)
        result = self._data.wavenumber_spectrum(*names, **options)
        (ax,) = get_axes(ax, canvas.SQUARE)
        planes.draw_wavenumbers(ax, result, style)
        return ax

    def bicoherence(self, *names: Channel, ax: Axes | None = None, **options: Any) -> Axes:
        """A line on the colour bar marks the significance level."""
        style = _take_style(options)
        result = self._data.bicoherence(*names, **options)
        (ax,) = get_axes(ax, canvas.SQUARE)
        planes.draw_bicoherence(ax, result, style)
        return ax

    def moments(self, *, show: str = "skewness", ax: Axes | None = None, **options: Any) -> Axes:
        """`show` is "skewness", "kurtosis" or "deviation"."""
        style, _ = (
            _take_style(options),
            _check_choice([show], ["skewness", "kurtosis", "deviation"]),
        )
        result = self._data.moments(**options)
        return _map(ax, result, result[show], "size" if show == "deviation" else "signed", style)

    def mode(self, index: int = 0, *, ax: SomeAxes | None = None, **options: Any) -> Any:
        """The amplitude and the phase of one of the `modes`, in two panels."""
        style = _take_style(options)
        modes = self._data.modes(**options)
        if check_count(index, "index", 0) >= modes.sizes["mode"]:
            raise InputError(f"There is no mode {index}: {modes.sizes['mode']} were found.")
        axes = get_axes(ax, size_for(places_of(modes)), 2)
        draw_structure(axes, modes.isel(mode=index), style)
        return _one_or_all(axes)

    def _around(self, moments: float | Sequence[float]) -> tuple[float, float]:
        sample = 1 / self._data._view().shot.sample_rate
        return float(np.min(moments)) - sample, float(np.max(moments)) + sample


def _map(
    ax: Axes | None, result: xr.Dataset | xr.DataArray, shown: xr.DataArray, kind: str, style: Style
) -> Axes:
    (ax,) = get_axes(ax, size_for(places_of(shown)))
    draw_variable(ax, shown, kind, style)
    if "ref" in result.coords and "channel" in result.dims:
        mark_reference(ax, result, str(result["ref"].item()))
    canvas.set_title(ax, text.map_title(result))
    return ax


def _take_style(options: dict[str, Any]) -> Style:
    return {key: options.pop(key) for key in _STYLE_KEYS if key in options}


def _check_choice(show: str | Sequence[str], choices: Sequence[str]) -> list[str]:
    chosen = [show] if isinstance(show, str) else list(show)
    if not chosen or set(chosen) - set(choices):
        raise InputError(f"show must be among {', '.join(choices)}, not {', '.join(chosen)}.")
    return chosen


def _one_or_all(axes: list[Axes]) -> Any:
    return axes[0] if len(axes) == 1 else np.array(axes)
