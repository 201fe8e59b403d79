"""Finds the flux surface on which a mode lies, and names its m from the safety factor there."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from intershot._physics.inversion import radial_profile
from intershot._physics.phase_fit import channel_angles
from intershot._physics.search.waves import Wave
from intershot._reader.flux import equilibrium_during
from intershot._reader.shot import Shot
from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.geometry import Places

# An equilibrium's q is trusted to this share.
_Q_ERROR = 0.1
# Whatever the errors, n q must lie this near to an integer for that to be named.
_MOST_MISFIT = 0.35


def locate_surfaces(shot: Shot, rows: Indices, waves: Sequence[Wave]) -> list[dict[str, float]]:
    """Give each wave the R at which its phase inverts, and q there with its error, or NaN for each.

    Without an inversion, q is the mean over the channels, weighted by the wave's power.
    """
    diagnostic = shot.diagnostic.select(rows.tolist())
    is_placed = diagnostic.positions is not None and np.isfinite(diagnostic.positions).all(0).any()
    # The waves share the places, which remember their neighbours. Those are slow to find.
    places = diagnostic.places(np.arange(len(rows))) if is_placed else None
    return [_locate_surface(shot, rows, places, wave) for wave in waves]


def _locate_surface(
    shot: Shot, rows: Indices, places: Places | None, wave: Wave
) -> dict[str, float]:
    radius = q = error = math.nan
    # The phase of coils around the vessel turns with their angle, and says nothing of a radius.
    equilibrium = equilibrium_during(shot, np.array([wave.start, wave.end]))
    is_ring = len(np.unique(channel_angles(shot.diagnostic, rows, equilibrium)[1])) > 1
    if places is not None and not is_ring:
        pattern = np.where(wave.is_seen, wave.pattern, np.nan)
        axis = math.nan if equilibrium is None else equilibrium.axis[0]
        row, radius, reach = radial_profile(places, pattern, wave.errors, axis)
        if equilibrium is not None and math.isfinite(radius):
            height = np.interp(radius, places.x[row], places.y[row])
            # The inversion is interpolated, and so known better than to the channels' distance.
            inner, q, outer = equilibrium.q(radius + reach * np.array([-0.5, 0, 0.5]), height)
            error = float(np.fmax.reduce([0, abs(inner - q), abs(outer - q)]))
        elif equilibrium is not None:
            values = equilibrium.q(places.x, places.y)
            power = np.abs(wave.pattern) ** 2 * (wave.is_seen & places.is_known)
            is_inside = np.isfinite(values)
            if 2 * power[is_inside].sum() > power.sum():
                values, power = values[is_inside], power[is_inside]
                q = np.average(values, weights=power)
                error = math.sqrt(np.average((values - q) ** 2, weights=power))
    return {"phase_inversion_radius": radius, "surface_q": q, "surface_q_error": error}


def with_m_from_q(found: xr.Dataset) -> xr.Dataset:
    """Give the modes whose m no array has measured the m for which m / n is nearest to q."""
    numbers, is_named = found["m"].to_numpy().copy(), found["m_from_q"].to_numpy().copy()
    lists = [row[np.isfinite(row)].tolist() for row in found["m_alternatives"].to_numpy()]
    columns = (
        found[it].to_numpy() for it in ("n", "n_alternatives", "surface_q", "surface_q_error")
    )
    for index, (n, others, q, error) in enumerate(zip(*columns, strict=True)):
        if is_named[index]:  # The merging of diagnostics may have found a better n or q.
            numbers[index], lists[index], is_named[index] = np.nan, [], False
        if np.isfinite(numbers[index]) or not np.isfinite([n, q]).all():
            continue
        fitting = _resonances(n, q, error)
        if lists[index]:  # An array of coils has left only these.
            fitting = [m for m in lists[index] if abs(m) in np.abs(fitting)]
        elif fitting:
            fitting += [round(other * q) for other in others[np.isfinite(others)] if other]
        if fitting and abs(abs(fitting[0]) - abs(n * q)) <= _MOST_MISFIT:
            numbers[index], *lists[index] = dict.fromkeys(fitting)
            is_named[index] = True
    padded = np.full((len(lists), max(map(len, lists), default=0)), np.nan)
    for row, alternatives in zip(padded, lists, strict=True):
        row[: len(alternatives)] = alternatives
    old = found["m_alternatives"]
    return found.drop_vars("m_alternatives").assign(
        m=found["m"].copy(data=numbers),
        m_from_q=found["m_from_q"].copy(data=is_named),
        m_alternatives=(old.dims, padded, old.attrs),
    )


def _resonances(n: float, q: float, error: float) -> list[float]:
    """List the m for which m / n agrees with q, the nearest first."""
    reach = abs(n) * math.hypot(error, _Q_ERROR * q)
    candidates = range(math.floor(n * q - reach), math.ceil(n * q + reach) + 1)
    fitting = [m for m in candidates if m and abs(m - n * q) <= max(reach, _MOST_MISFIT)]
    return sorted(fitting, key=lambda m: abs(m - n * q))
