"""Finds where a mode's phase inverts along R.

An island flattens the temperature, so its signal has opposite signs on the two sides of the
rational surface. A kink moves a whole region one way, and has no inversion.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot.kernels.spec.arrays import Complex128, Float64, Indices
from intershot.pipelines.core.geometry import Places

# A channel sees the mode if its amplitude is this many standard errors. Noise passes once in 8,000.
_N_ERRORS = 3.0
# A lobe with less than this share of the row's largest amplitude is a tail of another one.
_WEAKEST_LOBE = 0.15
# Two lobes are opposite if their phases differ by this much, in rad, and if this share of their
# power is a standing wave. The phase of a wave that travels along R turns steadily instead.
_LEAST_JUMP, _LEAST_STANDING = 2 * np.pi / 3, 0.6
# A row of a camera has a say if it has this share of the power of the strongest row.
_WEAKEST_ROW = 0.25


class Profile(NamedTuple):
    """One row of channels across a mode, and the place in it at which the phase inverts."""

    indices: Indices
    """The row's channels, in the order of R."""
    inversion_radius: float = np.nan
    """In m, or NaN if the phase does not invert."""
    uncertainty: float = np.nan
    """Half the distance between the nearest channels on either side that see the mode, in m."""


def radial_line(positions: ArrayLike | None) -> Places | None:
    """Lay channels out along R if they have distinct radii and no z, as a radiometer's may."""
    if positions is None:
        return None
    radii, heights = np.asarray(positions, float)
    known = radii[np.isfinite(radii)]
    if np.isfinite(heights).any() or not 1 < len(np.unique(known)) == len(known):
        return None
    return Places(radii, np.zeros(len(radii)), ("R (m)", ""))


def radial_profile(
    places: Places, amplitudes: Complex128, errors: Float64, axis: float = np.nan
) -> Profile:
    """Return a radial array's profile, or that of a camera's row through the middle of the mode.

    `places` must hold R and z, and at least one must be known. `amplitudes` are complex, with each
    channel's lag as their angle, or NaN for an unusable channel. `errors` are their standard
    errors. `axis` is the R of the magnetic axis, if that is known. A camera's mode has an inversion
    if half of the rows that see it well have one.
    """
    power = np.where(is_seen(amplitudes, errors), np.abs(amplitudes) ** 2, 0)
    sizes = np.array([power[row].sum() for row in places.rows])
    heights = np.array([places.y[row].sum() / len(row) for row in places.rows])
    middle = np.average(heights, weights=sizes if sizes.any() else None)
    strong = np.flatnonzero(sizes >= _WEAKEST_ROW * sizes.max())
    inverting: list[Profile] = []
    others: list[Profile] = []
    # The rows vote from the middle outwards, and only until the result is certain.
    for index in strong[np.argsort(np.abs(heights[strong] - middle), kind="stable")]:
        profile = _profile(places, places.rows[index], amplitudes, errors, axis)
        (others if np.isnan(profile.inversion_radius) else inverting).append(profile)
        if 2 * len(inverting) >= len(strong):
            return inverting[0]
        if 2 * len(others) > len(strong):
            break
    return others[0]


def row_profiles(
    places: Places, amplitudes: Complex128, errors: Float64, axis: float = np.nan
) -> list[Profile]:
    """Return the profile of each row of a camera from the lowest up, or the only one of a line."""
    return [_profile(places, row, amplitudes, errors, axis) for row in places.rows]


def is_seen(amplitudes: Complex128, errors: Float64) -> NDArray[np.bool_]:
    """Tell for each channel whether the mode stands out of its noise."""
    return np.asarray(np.abs(amplitudes) > _N_ERRORS * errors)


def _profile(
    places: Places, row: Indices, amplitudes: Complex128, errors: Float64, axis: float
) -> Profile:
    return Profile(row, *_find_inversion(places.x[row], amplitudes[row], errors[row], axis))


def _find_inversion(
    radii: Float64, amplitudes: Complex128, errors: Float64, axis: float
) -> tuple[float, float]:
    """Return the radius of the steepest step between opposite lobes and its uncertainty, or NaN.

    Any odd m has opposite lobes on the two sides of the magnetic axis too. They lie further apart
    than an island's, and do not count at all if the axis is known.
    """
    seen = np.flatnonzero(is_seen(amplitudes, errors))
    if len(seen) < 2:
        return np.nan, np.nan
    # Squaring hides the signs, and so gives the phase that the lobes share.
    signed = (amplitudes * np.exp(-0.5j * np.angle(np.sum(amplitudes[seen] ** 2)))).real
    sizes, steepest, found = np.abs(amplitudes), 0.0, (np.nan, np.nan)
    for inner, outer in itertools.pairwise(_lobes(signed, seen)):
        size = min(sizes[inner].max(), sizes[outer].max())
        first, last = inner[-1], outer[0]
        # The array's end channel alone proves nothing, since it may be wired the wrong way round.
        is_inside = first > 0 and last < len(radii) - 1 and radii[first] < radii[last]
        if not (is_inside and size > _WEAKEST_LOBE * sizes[seen].max()):
            continue
        low = radii[inner[sizes[inner] >= size / 2][-1]]
        high = radii[outer[sizes[outer] >= size / 2][0]]
        is_steepest = size / (high - low) > steepest and not low < axis < high
        if is_steepest and _are_opposite(amplitudes[inner], amplitudes[outer]):
            width = radii[last] - radii[first]
            share = signed[first] / (signed[first] - signed[last])
            steepest = size / (high - low)
            found = float(radii[first] + share * width), float(width / 2)
    return found


def _lobes(signed: Float64, seen: Indices) -> list[Indices]:
    """Split the channels that see the mode into runs of one sign.

    A single channel amid those of the other sign is left out: it is reversed, or misplaced.
    """
    changes = np.diff(signed[seen] > 0)
    if not changes.any():
        return [seen]
    kept = np.delete(seen, np.flatnonzero(changes[:-1] & changes[1:]) + 1)
    return np.split(kept, np.flatnonzero(np.diff(signed[kept] > 0)) + 1)


def _are_opposite(inner: Complex128, outer: Complex128) -> bool:
    jump = abs(np.angle(np.sum(inner * np.abs(inner)) * np.sum(outer * np.abs(outer)).conj()))
    squares = np.concatenate([inner, outer]) ** 2
    return bool(jump > _LEAST_JUMP and abs(squares.sum()) > _LEAST_STANDING * np.abs(squares).sum())
