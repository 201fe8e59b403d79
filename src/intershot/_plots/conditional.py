"""Draws conditional averages, the spans that they come from, and a mode's radial profile."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from intershot._plots import canvas, cursor, fonts, text
from intershot._plots.canvas import Style
from intershot._plots.maps import draw_variable, mark_reference, places_of
from intershot._plots.panels import thin_ticks
from intershot._plots.surfaces import overlay_surfaces
from intershot._plots.traces import Signal, add_curve
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError

MAX_CURVES = 10
_N_MOMENTS = 4
# A channel is quiet if its error is under this share of the mode's largest amplitude.
_QUIET = 0.01
# A curve or an image with more lags than a page resolves is drawn as a bitmap in a vector file.
_MAX_VECTOR_POINTS = 2000
_CYCLE_TICKS = {0: "0", np.pi / 2: "π/2", np.pi: "π", 3 * np.pi / 2: "3π/2", 2 * np.pi: "2π"}


def usual_view(mean: xr.Dataset) -> str:
    """Return the word for `show` that suits the channels."""
    if places_of(mean).is_plane:
        return "maps"
    return "curves" if mean.sizes["channel"] <= MAX_CURVES else "image"


def moments_of(mean: xr.Dataset, at: float | Sequence[float] | None) -> list[int]:
    """Return the indices of the phases or lags that are nearest to `at`."""
    is_phase, axis = "phase" in mean.dims, _axis(mean).to_numpy()
    if at is None and is_phase:
        at = (2 * np.pi * np.arange(_N_MOMENTS) / _N_MOMENTS).tolist()
    elif at is None:
        at = (axis[0] + np.ptp(axis) * (np.arange(_N_MOMENTS) + 0.5) / _N_MOMENTS).tolist()
    wanted = np.atleast_1d(at)
    if not (wanted.ndim == 1 and wanted.size and wanted.dtype.kind in "iuf"):
        raise InputError(f"at must be a number or a list of numbers, not {at!r}.")
    offsets = wanted[:, np.newaxis] - axis
    distances = np.abs(np.angle(np.exp(1j * offsets)) if is_phase else offsets)
    if not (distances.min(axis=1) <= 1.01 * np.diff(axis).max(initial=0)).all():
        limits = "finite" if is_phase else f"within the window, {axis[0]:g} to {axis[-1]:g} s"
        raise InputError(f"at must be {limits}.")
    return [int(index) for index in distances.argmin(axis=1)]


def draw_curves(ax: Axes, mean: xr.Dataset, style: Style) -> None:
    """Draw each channel's mean change, in a band of one standard error."""
    mean = _closed(mean)
    x, _ = text.in_handy_units(_axis(mean))
    values, label = text.in_handy_units(_change(mean))
    errors, _ = text.in_handy_units(_change(mean).copy(data=mean["error"].data))
    is_few, names = mean.sizes["channel"] <= MAX_CURVES, {}
    for name, curve, error in zip(cursor.names_of(mean), values.T, errors.T, strict=True):
        look = {"linewidth": 1.2} if is_few else {"linewidth": 0.5, "color": "C0", "alpha": 0.3}
        (line,) = ax.plot(x, curve, **canvas.line_style(style, label=text.short(name), **look))
        names[line] = name
        if is_few:
            band: Style = {"alpha": 0.25, "linewidth": 0, "rasterized": len(x) > _MAX_VECTOR_POINTS}
            ax.fill_between(x, curve - error, curve + error, color=line.get_color(), **band)
    cursor.name_curves(ax, names)
    ax.set_ylabel(label)
    ax.set_ylim(style.get("vmin"), style.get("vmax"), auto=None)
    if is_few:
        ax.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    _finish(ax, mean)


def draw_image(ax: Axes, mean: xr.Dataset, style: Style) -> None:
    """Draw the mean change in colour, against the phase or the lag and the channels' position."""
    mean, places = _closed(mean), places_of(mean)
    if places.is_plane or places.is_known.sum() < 2:
        raise InputError('show="image" needs channels along a line, such as one row of a camera.')
    position, position_label = places.line
    order = np.argsort(position)[: places.is_known.sum()]
    x, _ = text.in_handy_units(_axis(mean))
    values, label = text.in_handy_units(_change(mean))
    largest = canvas.magnitude(values, 0.999)
    look = canvas.colour_style(style, canvas.DIVERGING, -largest, largest)
    mesh = ax.pcolormesh(x, position[order], values.T[order], rasterized=True, **look)
    mesh.set_cmap(mesh.get_cmap().with_extremes(bad=canvas.MASKED_GREY))
    ax.set_ylabel(position_label)
    cursor.name_channels(ax, partial(_nearest_row, cursor.names_of(mean), position))
    if canvas.wants_colour_bar(style):
        canvas.add_colour_bar(ax, mesh, label)
    _finish(ax, mean)


def draw_maps(axes: Sequence[Axes], mean: xr.Dataset, moments: list[int], style: Style) -> None:
    """Draw the mean change across the channels at each of the moments, on one scale."""
    change, axis = _change(mean), _axis(mean)
    values, label = text.in_handy_units(change)
    largest, is_plane = canvas.magnitude(values, 0.999), places_of(mean).is_plane
    largest *= 1 if is_plane else 1.1
    shared = {"vmin": -largest, "vmax": largest} | style | {"colorbar": False}
    size, units = text.scale_for(float(np.abs(axis).max()), "s")
    for ax, index in zip(axes, moments, strict=True):
        draw_variable(ax, change[index], "signed", shared)
        if "ref" in mean.coords:
            mark_reference(ax, mean, str(mean["ref"].item()))
        if ax is not axes[0]:
            ax.set_ylabel("")
            ax.tick_params(labelleft=False)
        moment = float(axis[index])
        when = f"phase {_angle_text(moment)}" if "phase" in mean.dims else None
        if ax is axes[-1] and is_plane and canvas.wants_colour_bar(style):
            canvas.add_colour_bar(axes, ax.collections[-1], label)
        title = [text.short(mean.attrs["shot"]), _repeats_text(mean)]
        canvas.set_title(ax, "\n".join([*title, when or f"lag {moment / size:.3g} {units}"]))


def draw_profile(axes: Sequence[Axes], profile: xr.Dataset, style: Style) -> None:
    """Draw a mode's amplitude and its phase against R, with a line at the inversion."""
    top, bottom = axes
    radii, radius = profile["R"].to_numpy(), float(profile["inversion_radius"])
    sizes, label = text.in_handy_units(profile["amplitude"], separator="\n")
    errors, _ = text.in_handy_units(profile["amplitude"].copy(data=profile["amplitude_error"].data))
    verdict = "no inversion" if np.isnan(radius) else f"inversion at {radius:.3f} m"
    name = f"{text.frequency_text(float(profile['frequency']))}, {verdict}"
    dots: Style = {"marker": "o", "markersize": 3, "elinewidth": 0.8}
    # A noisy channel that does not see the mode is left out of the line, where it may be a spike.
    is_seen = profile["cross_phase"].notnull().to_numpy()
    is_joined = is_seen | (errors < _QUIET * sizes[is_seen].max(initial=0))
    look = canvas.line_style(style, label=name, linewidth=1, **dots)
    line, _, _ = top.errorbar(radii[is_joined], sizes[is_joined], errors[is_joined], **look).lines
    dots |= {"color": line.get_color(), "linestyle": "none"}
    top.errorbar(radii[~is_joined], sizes[~is_joined], errors[~is_joined], alpha=0.3, **dots)
    top.set_ylabel(label)
    top.set_ymargin(0.35)  # for the legend
    top.autoscale(axis="y")
    top.set_ylim(style.get("vmin", 0), style.get("vmax"), auto=None)
    top.legend(fontsize="small", frameon=False, loc="upper right")

    # The axis is cut at -π/2, so that neither lobe of an island is split between its ends.
    lags = (profile["cross_phase"].to_numpy() + np.pi / 2) % (2 * np.pi) - np.pi / 2
    bottom.errorbar(radii, lags, profile["phase_error"], **dots)
    ticks = {-np.pi / 2: canvas.PHASE_TICKS[-np.pi / 2], **_CYCLE_TICKS}
    bottom.set_yticks(list(ticks), list(ticks.values()))
    label = f"lag behind\n{text.short(profile['ref'])} (rad)"
    # Overlaid profiles may each have a reference of their own.
    bottom.set_ylabel(label if bottom.get_ylabel() in ("", label) else "phase lag (rad)")
    bottom.set_ylim(-np.pi / 2, 3 * np.pi / 2)
    for ax in axes:
        if np.isfinite(radius):
            reach = float(profile["inversion_uncertainty"])
            ax.axvline(radius, color=line.get_color(), linestyle="--", linewidth=0.8)
            ax.axvspan(radius - reach, radius + reach, color=line.get_color(), alpha=0.08, lw=0)
        if ax.xaxis.get_tick_params().get("labelbottom", True):
            ax.set_xlabel("R (m)")
        cursor.name_points(ax, cursor.names_of(profile), radii)
    overlay_surfaces(bottom, profile, places_of(profile), style, is_map=False)
    height = f"z = {float(profile['z'].mean()):z.3f} m" if profile.sizes["row"] > 1 else ""
    fonts.cover(bottom)
    canvas.set_title(
        top, text.joined(text.short(profile.attrs["shot"]), text.time_text(profile), height)
    )


def draw_spans(ax: Axes, windows: xr.DataArray, signal: Signal, title: str, style: Style) -> None:
    """Draw one channel's signal against time, and shade the spans over the whole height."""
    add_curve(ax, signal, {"color": "0.2", "label": "_nolegend_"})
    boxes = [[(start, 0), (end, 0), (end, 1), (start, 1)] for start, end in windows.to_numpy()]
    look = canvas.line_style(
        style, color=f"C{len(ax.collections) + 1}", alpha=0.3, linewidth=0.3, zorder=0
    )
    ax.add_collection(PolyCollection(boxes, transform=ax.get_xaxis_transform(), **look), False)
    if "label" in style:
        ax.legend(fontsize="small", loc="upper right")
    canvas.set_title(ax, title)


def _axis(mean: xr.Dataset) -> xr.DataArray:
    return mean["phase" if "phase" in mean.dims else "lag"]


def _change(mean: xr.Dataset) -> xr.DataArray:
    """Return the mean less its level, which would otherwise hide it."""
    signal = mean["signal"]
    name = signal.attrs["long_name"].replace("mean", "mean change of", 1)
    return signal.copy(data=signal.data - mean["level"].data).assign_attrs(long_name=name)


def _closed(mean: xr.Dataset) -> xr.Dataset:
    """Repeat a cycle's first phase at 2π."""
    if "phase" not in mean.dims:
        return mean
    phases = mean["phase"].to_numpy()
    closed = mean.isel(phase=[*range(len(phases)), 0])
    return closed.assign_coords(phase=("phase", [*phases, 2 * np.pi], mean["phase"].attrs))


def _finish(ax: Axes, mean: xr.Dataset) -> None:
    """Label the axis of the phase or the lag, and set the title."""
    x, label = text.in_handy_units(_axis(mean))
    if "phase" in mean.dims:
        label = f"phase of {text.short(mean['ref'])} (rad)"
        ax.set_xticks(list(_CYCLE_TICKS), list(_CYCLE_TICKS.values()))
        thin_ticks(ax.xaxis)
    else:
        ax.axvline(0, color="0.4", linewidth=0.8, linestyle=":")
    ax.set_xlabel(label)
    if len(x) > 1:
        ax.set_xlim(x[0], x[-1])
    parts = text.short(mean.attrs["shot"]), _repeats_text(mean), text.band_text(mean)
    canvas.set_title(ax, text.joined(*parts))


def _angle_text(angle: float) -> str:
    return _CYCLE_TICKS.get(angle, f"{angle / np.pi:.3g}π")


def _repeats_text(mean: xr.Dataset) -> str:
    count = int(mean["n_averaged"].max())
    return f"{count:,} {'cycle' if 'phase' in mean.dims else 'event'}{'' if count == 1 else 's'}"


def _nearest_row(names: list[str], heights: Float64, x: float, y: float) -> str:
    return names[int(np.nanargmin(np.abs(heights - y)))]
