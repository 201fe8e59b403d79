"""Labels channels with their flux coordinates, from the equilibria that a shot was opened with."""

# With this, SciPy is imported only for a shot that has an equilibrium.
from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import xarray as xr

from intershot._reader.samples import selected_spans, span_times
from intershot.kernels.spec.arrays import Float64

if TYPE_CHECKING:
    from intershot._reader.shot import Shot
    from intershot._reader.view import View
    from intershot.pipelines.core.equilibrium import Equilibria, Equilibrium

_Path: TypeAlias = str | os.PathLike[str]
EquilibriumSource: TypeAlias = _Path | Sequence[_Path] | Mapping[float, _Path] | None
"""What users give as `equilibrium`."""

# The key in the `encoding` of a result's rho_pol under which figures find its equilibrium.
_ENCODED = "intershot_equilibrium"
_LONG_NAMES = {
    "rho_pol": "root of the normalised poloidal flux",
    "rho_tor": "root of the normalised toroidal flux",
    "q": "safety factor",
}
# An equilibrium that is further than this from the record, in s, is worth a warning.
_MAX_DELAY = 0.1


def load_equilibria(source: EquilibriumSource) -> Equilibria | None:
    """Read a user's `equilibrium`, unless it is None."""
    if source is None:
        return None
    from intershot.pipelines.readers.equilibria import read_equilibria

    return read_equilibria(source)


def equilibrium_during(shot: Shot, times: Float64 | None = None) -> Equilibrium | None:
    """Return the equilibrium nearest to the middle of these times, by default the whole shot's."""
    if shot.equilibria is None:
        return None
    ends = np.array(shot.extent) if times is None else times
    return shot.equilibria.at(float(ends.min() + ends.max()) / 2)


def equilibrium_in(view: View) -> Equilibrium | None:
    """Return the equilibrium nearest to the middle of a view's time."""
    if view.shot.equilibria is None:
        return None
    return equilibrium_during(view.shot, span_times(selected_spans(view), view.shot.sample_rate))


def flux_coordinates(
    shot: Shot,
    dimension: str | tuple[Hashable, ...],
    positions: Float64,
    times: Float64 | None = None,
) -> dict[str, Any]:
    """Return the coordinates of points, as (2, point), during `times`, or none if unknown."""
    if (equilibrium := equilibrium_during(shot, times)) is None:
        return {}
    radius = equilibrium.rho_pol(*positions)
    values = radius, equilibrium.rho_tor_of(radius), equilibrium.q_of(radius)
    coordinates = {
        name: xr.Variable(dimension, each, {"long_name": long_name, "units": "1"})
        for (name, long_name), each in zip(_LONG_NAMES.items(), values, strict=True)
    }
    coordinates["rho_pol"].encoding[_ENCODED] = equilibrium
    about_time = {"long_name": "time of the equilibrium", "units": "s"}
    return coordinates | {"equilibrium_time": xr.Variable((), equilibrium.time, about_time)}


def relabelled(result: xr.Dataset, shot: Shot, times: Float64) -> xr.Dataset:
    """Replace the channels' flux coordinates, if there are any, by those during `times`."""
    if equilibrium_of(result) is None or any(it not in result.coords for it in ("R", "z")):
        return result
    found = flux_coordinates(shot, result["R"].dims, np.array([result["R"], result["z"]]), times)
    return result.assign_coords({name: found[name] for name in found if name in result.coords})


def equilibrium_of(result: xr.Dataset | xr.DataArray) -> Equilibrium | None:
    """Return the equilibrium that a result's flux coordinates come from."""
    return result["rho_pol"].encoding.get(_ENCODED) if "rho_pol" in result.coords else None


def equilibrium_slips(shot: Shot) -> list[str]:
    """Say why a shot's equilibria may not be what was meant."""
    if shot.equilibria is None or (equilibrium := equilibrium_during(shot)) is None:
        return []
    name, diagnostic, (start, end) = shot.equilibria.name, shot.diagnostic, shot.extent
    messages = []
    if max(start - equilibrium.time, equilibrium.time - end) > _MAX_DELAY:
        messages.append(
            f"The nearest equilibrium in {name} is at {equilibrium.time:g} s, and the shot runs "
            f"from {start:g} to {end:g} s."
        )
    if not equilibrium.has_q:
        messages.append(f"{name} has no q, so q and rho_tor are NaN and m is fitted to theta.")
    if diagnostic.positions is None and diagnostic.theta is None:
        messages.append(
            "The equilibrium has no effect, since the channels have no R and z and no theta. "
            "Analyse the shot again with those in source.geometry."
        )
    # Coils may well lie beyond the grid, and need only their direction.
    positions = None if diagnostic.angles else diagnostic.positions
    if positions is not None and np.isnan(equilibrium.rho_pol(*positions)).all():
        messages.append(f"No channel lies on the grid of {name}. Are R and z in metres?")
    return messages
