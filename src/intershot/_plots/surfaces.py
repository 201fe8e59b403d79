"""Overlays an equilibrium's flux surfaces on a map, or marks them on a profile."""

# With this, SciPy is imported only for a shot that has an equilibrium.
from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from intershot._plots.canvas import Style
from intershot._reader.flux import equilibrium_of
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.geometry import Places

if TYPE_CHECKING:
    from intershot.pipelines.core.equilibrium import Equilibrium

Surfaces: TypeAlias = bool | float | Sequence[float] | Mapping[str, float | Sequence[float]] | None
"""The surfaces that a user asks for."""

_KINDS = ("q", "rho_pol", "rho_tor")
_N_USUAL = 4
_MAX_DENOMINATOR = 6
# A label stands at this share of the height of its line's visible part, so that kinds do not clash.
_LABEL_HEIGHT = {"q": 0.15, "rho_pol": 0.87, "rho_tor": 0.5}
_POINTS_PER_RAY = 8
# A white rim keeps a black line visible on any colour.
_RIM = [withStroke(linewidth=1.9, foreground="white", alpha=0.7)]
_TEXT: Style = {"fontsize": "xx-small", "clip_on": True, "in_layout": False, "zorder": 1.95}
_TEXT |= {"bbox": {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 0.8}}


class _Surface(NamedTuple):
    rho_pol: float
    kind: str
    label: str


def overlay_surfaces(
    ax: Axes, result: xr.Dataset | xr.DataArray, places: Places, style: Style, *, is_map: bool
) -> None:
    """Draw the style's surfaces, if the result has an equilibrium. The axes keep their limits."""
    wanted, equilibrium = style.get("surfaces"), equilibrium_of(result)
    if isinstance(wanted, bool | np.bool_) and not wanted:
        return
    is_usual = wanted is None or isinstance(wanted, bool | np.bool_)
    chosen = {} if is_usual else _checked(wanted)
    if equilibrium is None or places.labels != ("R (m)", "z (m)"):
        if wanted is not None:
            raise InputError(
                "surfaces needs channels with R and z, and a shot opened with equilibrium=."
            )
        return
    if is_usual:
        chosen = {"rho_pol": _usual_radii(result["rho_pol"].to_numpy()) if is_map else np.ones(1)}
    draw = _draw_on_map if is_map else _draw_on_profile
    for surface in _surfaces(equilibrium, chosen):
        look: Style = {"color": "black", "path_effects": _RIM, "zorder": 1.9, "in_layout": False}
        look |= {"linewidth": 1.2 if surface.rho_pol == 1 else 0.6, "gid": surface.label}
        look["linestyle"] = "--" if surface.kind == "q" else ":" if surface.rho_pol > 1 else "-"
        draw(ax, equilibrium, places, surface, look)


def _checked(wanted: Any) -> dict[str, Float64]:
    """Return a user's values by their kind. Plain numbers are values of q."""
    given = wanted if isinstance(wanted, Mapping) else {"q": wanted}
    try:
        chosen = {kind: np.ravel(np.asarray(values, float)) for kind, values in given.items()}
        if all(kind in _KINDS and np.all(it > 0) for kind, it in chosen.items()):
            return chosen
    except (TypeError, ValueError):
        pass  # refused below, like a value that is not positive
    raise InputError(
        "surfaces must be True, False, positive values of q such as [1.5, 2], or a dict of such "
        f"values by {', '.join(_KINDS)}: not {wanted!r:.60}."
    )


def _usual_radii(radii: Float64) -> Float64:
    """Choose a few round rho_pol across the channels, and the boundary."""
    known = radii[np.isfinite(radii)]
    # Channels that all lie outside are coils, and the figure shows the plasma between them.
    low, high = (known.min(), known.max()) if (known < 1).any() else (0, 1)
    ticks = MaxNLocator(_N_USUAL + 1, steps=[1, 2, 5, 10]).tick_values(low, high)
    return np.union1d(np.round([it for it in ticks if it > 0], 6), [1])


def _surfaces(equilibrium: Equilibrium, chosen: dict[str, Float64]) -> Iterator[_Surface]:
    radii = np.linspace(0, 1, 501)
    for kind, values in chosen.items():
        for value in values.tolist():
            if kind == "q":
                label = f"q = {_as_fraction(value)}"
                yield from (_Surface(it, kind, label) for it in equilibrium.surfaces_with(value))
                continue
            label = rf"$\rho_\mathrm{{{kind[-3:]}}}$ = {value:g}"
            if kind == "rho_pol":
                yield _Surface(value, kind, "LCFS" if value == 1 else label)
            elif value <= 1 and equilibrium.has_q:
                radius = np.interp(value, equilibrium.rho_tor_of(radii), radii)
                yield _Surface(float(radius), kind, label)


def _as_fraction(q: float) -> str:
    fraction = Fraction(min(q, 1e6)).limit_denominator(_MAX_DENOMINATOR)
    return str(fraction) if abs(fraction - q) < 1e-3 else f"{q:g}"


def _draw_on_map(
    ax: Axes, equilibrium: Equilibrium, places: Places, surface: _Surface, look: Style
) -> None:
    outline = equilibrium.outline(surface.rho_pol)
    ax.add_artist(Line2D(*outline, **look))
    count = len(outline[0])
    between = np.linspace(0, count - 1, _POINTS_PER_RAY * count)
    R, z = (np.interp(between, np.arange(count), it) for it in outline)
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    across, up = (R - left) / (right - left), (z - bottom) / (top - bottom)
    visible = np.flatnonzero((np.abs(across - 0.5) < 0.44) & (np.abs(up - 0.5) < 0.44))
    if len(visible) > 1:
        at = visible[
            np.argsort(z[visible])[round(_LABEL_HEIGHT[surface.kind] * (len(visible) - 1))]
        ]
        slope = np.arctan2(np.gradient(z)[at], np.gradient(R)[at])
        # The label runs along its line, and reads from the left or from below.
        along: Style = {"rotation": (np.rad2deg(slope) + 60) % 180 - 60, "rotation_mode": "anchor"}
        along["transform_rotates_text"] = True
        ax.text(R[at], z[at], surface.label, ha="center", va="center", **along, **_TEXT)


def _draw_on_profile(
    ax: Axes, equilibrium: Equilibrium, places: Places, surface: _Surface, look: Style
) -> None:
    """Draw an upright line wherever the line through the channels crosses the surface."""
    position = places.line[0]
    order = np.argsort(position)[: places.is_known.sum()]
    along = np.linspace(position[order[0]], position[order[-1]], 200)
    points = (np.interp(along, position[order], it[order]) for it in (places.x, places.y))
    excess = equilibrium.rho_pol(*points) - surface.rho_pol
    upright = ax.get_xaxis_transform()
    for at in np.flatnonzero(
        ((excess[:-1] < 0) != (excess[1:] < 0)) & np.isfinite(np.diff(excess))
    ):
        x = along[at] + (along[1] - along[0]) * excess[at] / (excess[at] - excess[at + 1])
        ax.add_artist(Line2D([x, x], [0, 1], transform=upright, **look))
        ax.text(
            x, 0.97, surface.label, transform=upright, rotation=90, ha="center", va="top", **_TEXT
        )
