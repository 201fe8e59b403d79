"""Draws mode numbers: a fit of phase against angle, and a spectrogram coloured by n."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from intershot._plots import canvas, planes, text
from intershot._plots.canvas import Style
from intershot.kernels.spec.arrays import Float64

_NUMBER_OF = {"phi": "n", "theta": "m"}
_RESIDUAL_OF = {"phi": "residual", "theta": "m_residual"}
_SYMBOLS = {
    "phi": "toroidal angle φ",
    "theta": "poloidal angle θ",
    "theta_star": "straight-field-line angle θ*",
}
_MAX_ALTERNATIVES = 4
# The colours cover every n that has three cells, and this share of the coloured ones.
_MIN_SHARE = 0.005
_ZERO_GREY = "0.6"


def known_angles(result: xr.Dataset) -> list[str]:
    """List the angles that the lags can be drawn against."""
    is_known = {"phi": "phi" in result.coords, "theta": "theta" in result.coords}
    is_known["theta"] |= _has_theta_star(result)
    return [name for name in is_known if is_known[name]]


def usual_angle(result: xr.Dataset) -> str:
    """Return phi, unless only theta was fitted or is known."""
    is_only_theta = result["residual"].isnull().all() and result["m_residual"].notnull().any()
    return "theta" if is_only_theta or "phi" not in result.coords else "phi"


def draw_fit(ax: Axes, result: xr.Dataset, angle: str, style: Style) -> None:
    """Draw each channel's lag against one angle, less the other angle's part, and the best line."""
    name, residuals = _NUMBER_OF[angle], result[_RESIDUAL_OF[angle]]
    if angle == "theta" and _has_theta_star(result):
        angle = "theta_star"
    angles, number = result[angle].to_numpy() % (2 * np.pi), float(result[name])
    if np.isfinite(number):
        lags = _wrapped(number * angles + result["deviation"].to_numpy())
        residual = float(residuals.sel(candidate=int(number)))
        verdict = f"{name} = {number:.0f}, residual {residual:.2f} rad"
    else:
        lags = result["phase"].to_numpy()
        verdict = f"{name} cannot be told" if np.isfinite(lags).any() else "no coherent pattern"
    if others := sorted(result["candidate"][result[f"{name}_alternative"]].to_numpy(), key=abs):
        listed = ", ".join(map(str, others[:_MAX_ALTERNATIVES]))
        more = ", …" if len(others) > _MAX_ALTERNATIVES else ""
        verdict += f" (could be {listed}{more})"

    degrees, look = np.rad2deg(angles), canvas.line_style(style)
    points = ax.errorbar(degrees, lags, result["phase_error"], fmt="o", clip_on=False, **look)
    if np.isfinite(number):
        circle = np.linspace(0, 2 * np.pi, 2001)
        line = _wrapped(number * circle)
        line[np.abs(np.diff(line, prepend=0)) > np.pi] = np.nan
        ax.plot(np.rad2deg(circle), line, color=points[0].get_color(), linewidth=1, alpha=0.6)
    is_reversed = result["reversed"].to_numpy() & np.isfinite(lags + degrees)
    if is_reversed.any():
        names = ", ".join(text.short(each) for each in result["channel"][is_reversed])
        ax.plot(
            degrees[is_reversed], _wrapped(lags[is_reversed] + np.pi), "x",
            color="tab:red", clip_on=False, label=f"reversed, as measured: {names}",
        )  # fmt: skip
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.2), frameon=False)
    ax.set(xlabel=f"{_SYMBOLS[angle]} (degrees)", ylabel="phase lag (rad)")
    ax.set(xlim=(0, 360), ylim=(-np.pi, np.pi), xticks=range(0, 361, 60))
    ax.set_yticks(list(canvas.PHASE_TICKS), labels=list(canvas.PHASE_TICKS.values()))
    subject = text.joined(text.subject(result), text.time_text(result), text.band_text(result))
    canvas.set_title(ax, f"{subject}\n" + verdict.replace("-", "\N{MINUS SIGN}"))


def draw_spectrogram(ax: Axes, numbers: xr.DataArray, style: Style) -> None:
    """Draw n with one colour for each integer. A cell whose n cannot be told stays blank."""
    values = numbers.to_numpy()
    found, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    common = found[counts >= min(max(3, _MIN_SHARE * counts.sum()), counts.max(initial=0))]
    low = round(style.get("vmin", min(common.min(initial=0), style.get("vmax", 0))))
    high = round(style.get("vmax", max(common.max(initial=1), low)))
    integers = np.arange(low, max(low, high) + 1)
    look = {"vmin": low - 0.5, "vmax": integers[-1] + 0.5}
    if "cmap" in style:
        look["cmap"] = colormaps.get_cmap(style["cmap"]).resampled(len(integers))
    else:
        shades = colormaps["turbo"](np.linspace(0.08, 0.95, len(integers)))
        colours = [
            _ZERO_GREY if n == 0 else shade for n, shade in zip(integers, shades, strict=True)
        ]
        look["cmap"] = ListedColormap(colours).with_extremes(under="black", over="black")
    mesh = planes.draw_cells(ax, numbers, values, look)
    if canvas.wants_colour_bar(style):
        bar = canvas.add_colour_bar(ax, mesh, numbers.attrs["long_name"])
        bar.set_ticks(integers[integers % (1 + len(integers) // 16) == 0].tolist())
    title = text.subject(numbers)
    if names := numbers.attrs["reversed_channels"]:
        title = text.joined(title, f"allowing for the reversed {', '.join(map(text.short, names))}")
    canvas.set_title(ax, title)


def _has_theta_star(result: xr.Dataset) -> bool:
    return "theta_star" in result and bool(result["theta_star"].notnull().any())


def _wrapped(angles: Float64) -> Float64:
    return (angles + np.pi) % (2 * np.pi) - np.pi
