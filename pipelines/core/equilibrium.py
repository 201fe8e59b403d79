"""A tokamak's equilibrium: its flux surfaces, safety factor and straight-field-line angle.

Only the normalised flux psi_N and the size of q are kept, so nothing depends on a file's signs or
on whether its psi is per radian. Surfaces are found along rays from the magnetic axis. A ray's
`direction` is its angle in rad, which is 0 outward and pi / 2 upward.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import PchipInterpolator, RectBivariateSpline
from scipy.ndimage import minimum_filter

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError

_MIN_GRID = 8
# The grid's psi on the axis may differ from the stated one by this share of the plasma's flux.
_AXIS_TOLERANCE = 0.05
_N_RAYS, _N_STEPS = 360, 128
# A ray has passed an X point if psi_N falls after it was this high. A core may be flat or hollow.
_OUTER_PLASMA = 0.8
# The straight-field-line angle is tabulated at these rho_pol. It is singular at a separatrix.
_TABULATED = np.sin(np.linspace(np.arcsin(0.05), np.arcsin(0.99), 40))
_FINE_PSI = np.linspace(0, 1, 2001)


class Equilibrium:
    """The equilibrium at one moment, from psi as (R, z) on a rectangular grid in metres.

    `q` is given at `psi_norm`, and `time` is in s or NaN. Of several extrema of psi, the one
    nearest to `axis` is the magnetic axis. Methods take arrays of any shape that broadcast.
    """

    def __init__(
        self,
        R: Float64,
        z: Float64,
        psi: Float64,
        *,
        psi_axis: float,
        psi_boundary: float,
        psi_norm: Float64,
        q: Float64,
        axis: tuple[float, float] = (np.nan, np.nan),
        time: float = np.nan,
    ) -> None:
        if psi.shape != (len(R), len(z)) or min(psi.shape) < _MIN_GRID:
            raise InputError(f"psi must fill a grid of at least {_MIN_GRID} by {_MIN_GRID} points")
        if not ((np.diff(R) > 0).all() and (np.diff(z) > 0).all()):
            raise InputError("the grid's R and z must ascend")
        if not np.isfinite(psi).all():
            raise InputError("psi is not finite on the whole grid")
        if not 0 < abs(psi_boundary - psi_axis) < np.inf:
            raise InputError("psi must differ between the magnetic axis and the boundary")
        self.time = time
        self._limits = np.array([[R[0], R[-1]], [z[0], z[-1]]])
        normalised = (psi - psi_axis) / (psi_boundary - psi_axis)
        self.axis, lowest = _find_axis(R, z, normalised, axis)
        self._flux = RectBivariateSpline(R, z, (normalised - lowest) / (1 - lowest))
        self._q_profile = _interpolated_profile(psi_norm, np.abs(q))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Equilibrium":
        return self  # It never changes, and xarray would copy it with every labelled result.

    @property
    def has_q(self) -> bool:
        return bool(np.isfinite(self._q_profile).any())

    def rho_pol(self, R: ArrayLike, z: ArrayLike) -> Float64:
        """Return the root of psi_N. It is NaN off the grid and in a private flux region."""
        flux = self._psi_norm(R, z)
        return np.sqrt(np.where(self.is_inside(R, z) | (flux > 1), flux, np.nan))

    def q(self, R: ArrayLike, z: ArrayLike) -> Float64:
        """Return the size of the safety factor, or NaN outside the last closed surface."""
        return self.q_of(self.rho_pol(R, z))

    def q_of(self, rho_pol: ArrayLike) -> Float64:
        return np.asarray(np.interp(np.square(rho_pol), _FINE_PSI, self._q_profile, right=np.nan))

    def rho_tor_of(self, rho_pol: ArrayLike) -> Float64:
        """Return the root of the normalised toroidal flux, which is the integral of q over psi."""
        is_known = np.isfinite(self._q_profile)
        if not is_known.any():
            return np.full(np.shape(rho_pol), np.nan)
        q = np.interp(_FINE_PSI, _FINE_PSI[is_known], self._q_profile[is_known])
        flux = np.concatenate([[0], np.cumsum(q[1:] + q[:-1])])
        share = np.interp(np.square(rho_pol), _FINE_PSI, flux / flux[-1], right=np.nan)
        return np.asarray(np.sqrt(share))

    def surfaces_with(self, q: float) -> Float64:
        """Return rho_pol of each surface that has this q, from the inside outward."""
        excess = self._q_profile - abs(q)
        at = np.flatnonzero(((excess[:-1] < 0) != (excess[1:] < 0)) & np.isfinite(np.diff(excess)))
        share = excess[at] / (excess[at] - excess[at + 1])
        return np.asarray(np.sqrt(_FINE_PSI[at] + share * _FINE_PSI[1]))

    def nearest_surface(self, q: ArrayLike) -> Float64:
        """Return rho_pol of the outermost surface with each q or, if none has it, of the nearest.

        A q below the lowest gives the surface of the lowest, and one above the edge's the edge.
        """
        is_known = np.isfinite(self._q_profile)
        flux, profile = _FINE_PSI[is_known], self._q_profile[is_known]
        is_outermost = profile == np.minimum.accumulate(profile[::-1])[::-1]
        return np.asarray(np.sqrt(np.interp(np.abs(q), profile[is_outermost], flux[is_outermost])))

    def is_inside(self, R: ArrayLike, z: ArrayLike) -> NDArray[np.bool_]:
        """Tell which points lie on closed surfaces: psi_N rises from the axis to at most 1."""
        shares = np.linspace(0, 1, _N_STEPS // 2)
        ray = [
            start + (np.asarray(end, float)[..., np.newaxis] - start) * shares
            for start, end in zip(self.axis, (R, z), strict=True)
        ]
        return np.asarray(_rising_part(self._psi_norm(*ray))[..., -1] <= 1)

    def direction(self, R: ArrayLike, z: ArrayLike) -> Float64:
        """Return the direction in which points lie, as seen from the magnetic axis."""
        return np.asarray(np.arctan2(np.subtract(z, self.axis[1]), np.subtract(R, self.axis[0])))

    def outline(self, rho_pol: float) -> tuple[Float64, Float64]:
        """Return R and z round one surface. An open one is NaN towards the divertor."""
        R, z = self._along_rays(self._distances(np.array([rho_pol**2])))
        return R[:, 0], z[:, 0]

    def theta_star(self, rho_pol: ArrayLike, direction: ArrayLike) -> Float64:
        """Return the straight-field-line angle at which rays meet surfaces, in rad.

        It is the angle in which field lines are straight against the geometric toroidal angle, and
        is 0 in the outward direction. Beyond a rho_pol of 0.99 it is that surface's.
        """
        radius = np.clip(rho_pol, _TABULATED[0], _TABULATED[-1])
        return np.asarray(direction + self._angle_shift.ev(np.mod(direction, 2 * np.pi), radius))

    def _psi_norm(self, R: ArrayLike, z: ArrayLike) -> Float64:
        R, z = np.broadcast_arrays(np.asarray(R, float), np.asarray(z, float))
        (left, right), (bottom, top) = self._limits
        is_on_grid = (left <= R) & (right >= R) & (bottom <= z) & (top >= z)
        flux = np.full(R.shape, np.nan)
        flux[is_on_grid] = np.maximum(self._flux.ev(R[is_on_grid], z[is_on_grid]), 0)
        return flux

    @cached_property
    def _headings(self) -> Float64:
        """The rays' unit vectors as (2, ray, 1). The last ray repeats the first."""
        directions = np.linspace(0, 2 * np.pi, _N_RAYS + 1)[:, np.newaxis]
        return np.array([np.cos(directions), np.sin(directions)])

    def _along_rays(self, distances: Float64) -> Float64:
        """Turn distances from the axis, as (ray, any), into R and z."""
        return np.asarray(np.reshape(self.axis, (2, 1, 1)) + self._headings * distances)

    def _slopes(self, distances: Float64) -> Float64:
        """Return the derivative of psi_N along the rays."""
        points, (across, up) = self._along_rays(distances), self._headings
        return np.asarray(across * self._flux.ev(*points, dx=1) + up * self._flux.ev(*points, dy=1))

    @cached_property
    def _rays(self) -> tuple[Float64, Float64]:
        """Distances up to the grid's edge as (ray, step), and psi_N for as long as it rises."""
        room = np.abs(self._limits - np.reshape(self.axis, (2, 1)))[:, :, np.newaxis, np.newaxis]
        ahead = np.where(self._headings < 0, room[:, 0], room[:, 1])
        lengths = (1 - 1e-9) / np.max(np.abs(self._headings) / ahead, axis=0)
        distances = lengths * np.linspace(0, 1, _N_STEPS)
        return distances, _rising_part(self._psi_norm(*self._along_rays(distances)))

    def _distances(self, levels: Float64) -> Float64:
        """Return the distance from the axis to each level of psi_N, as (ray, level)."""
        found = np.empty((_N_RAYS + 1, len(levels)))
        for row, distances, flux in zip(found, *self._rays, strict=True):
            is_rising = np.isfinite(flux)
            row[:] = np.interp(np.sqrt(levels), np.sqrt(flux[is_rising]), distances[is_rising])
            # A ray at the X point may just miss the separatrix. It ends where it came nearest.
            row[(levels > flux[is_rising][-1]) & (levels > 1)] = np.nan
        # One step of Newton's method removes the interpolation's error, where the slope allows it.
        slopes, step = self._slopes(np.nan_to_num(found)), self._rays[0][:, 1:2]
        excess = self._psi_norm(*self._along_rays(found)) - levels
        is_near = np.abs(excess) < slopes * step / 2
        return np.asarray(found - np.divide(excess, slopes, np.zeros_like(found), where=is_near))

    @cached_property
    def _angle_shift(self) -> Any:
        """A spline of theta* less the direction, against the direction and rho_pol."""
        distances = self._distances(_TABULATED**2)
        slopes = self._slopes(distances)
        # A field line advances by F dl / (R |grad psi|) in phi, and dl / |grad psi| is
        # r d(direction) / (d psi / dr). F is constant on a surface, and cancels.
        least = 1e-3 * np.abs(slopes).max(axis=0)
        advance = distances / (self._along_rays(distances)[0] * np.maximum(slopes, least))
        total = np.cumsum(advance, axis=0) - (advance + advance[0]) / 2
        directions = np.linspace(0, 2 * np.pi, _N_RAYS + 1)
        shift = 2 * np.pi * total / total[-1] - directions[:, np.newaxis]
        return RectBivariateSpline(directions, _TABULATED, shift)


class Equilibria:
    """A shot's equilibria against time. `read` gives one by its index, when it is first needed."""

    def __init__(
        self, name: str, times: Sequence[float] | Float64, read: Callable[[int], Equilibrium]
    ) -> None:
        self.name, self.times = name, np.asarray(times, float)
        self._read = read
        self._known: dict[int, Equilibrium] = {}

    def at(self, time: float) -> Equilibrium:
        """Return the equilibrium that is nearest in time. A single one holds at all times."""
        index = int(np.argmin(np.nan_to_num(np.abs(self.times - time))))
        if index not in self._known:
            self._known[index] = self._read(index)
        return self._known[index]


def _find_axis(
    R: Float64, z: Float64, flux: Float64, stated: tuple[float, float]
) -> tuple[tuple[float, float], float]:
    """Return the minimum of psi_N that is the magnetic axis, and psi_N there."""
    is_minimum = (flux == minimum_filter(flux, 3)) & (np.abs(flux) < 0.5)
    rows, columns = (index + 1 for index in np.nonzero(is_minimum[1:-1, 1:-1]))
    if not len(rows):
        raise InputError("psi has no extremum near the value that is stated for the magnetic axis")
    distances = np.hypot(R[rows] - stated[0], z[columns] - stated[1])
    best = np.argmin(distances if np.isfinite(stated).all() else np.abs(flux[rows, columns]))
    spline = RectBivariateSpline(R, z, flux)
    point = np.array([R[rows[best]], z[columns[best]]])
    reach = np.array([np.diff(R).max(), np.diff(z).max()])
    # The search narrows a small grid round its lowest point, which also works in a flat core.
    for _ in range(12):
        across, up = point[:, np.newaxis] + np.outer(reach, np.linspace(-1, 1, 9))
        near = spline(across, up)
        row, column = np.unravel_index(near.argmin(), near.shape)
        point, reach = np.array([across[row], up[column]]), reach / 3
    if abs(lowest := float(near.min())) > _AXIS_TOLERANCE:
        raise InputError("psi on the grid does not match the value stated for the magnetic axis")
    return (float(point[0]), float(point[1])), lowest


def _interpolated_profile(psi_norm: Float64, q: Float64) -> Float64:
    """Return q at `_FINE_PSI`, with NaN where it is not given. Some codes write 0 for that."""
    is_given = np.isfinite(psi_norm) & np.isfinite(q) & (q > 0)
    flux, first = np.unique(np.round(psi_norm[is_given], 6), return_index=True)
    if len(flux) < 2:
        return np.full(len(_FINE_PSI), np.nan)
    # q is regular on the axis, so a profile that starts beside it is continued.
    profile = PchipInterpolator(flux, q[is_given][first], extrapolate=False)
    return np.asarray(profile(np.maximum(_FINE_PSI, flux[0])))


def _rising_part(flux: Float64) -> Float64:
    """Keep psi_N along rays, on the last axis, until it falls in the outer plasma or beyond."""
    highest = np.maximum.accumulate(flux, axis=-1)
    has_fallen = (flux < highest) & (highest > _OUTER_PLASMA)
    return np.where(np.logical_or.accumulate(has_fallen, axis=-1), np.nan, highest)
