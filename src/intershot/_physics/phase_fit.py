"""How well one mode's phases fit lag = n phi + m theta + constant, for every n and m.

Every integer is tried, so no phase is ever unwrapped. A phase has a von Mises error, made of its
statistical error and of a systematic one that is not known. A fit's evidence is the logarithm of
how much likelier it makes the phases than chance does, averaged over the constant and that error.

With an equilibrium, each (n, m) has its own theta: the straight-field-line angle of the surface
q = m / n, where the line from the magnetic axis to the channel meets it.
"""

# With this, SciPy's splines are imported only for a shot that has an equilibrium.
from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import i0e

from intershot.kernels.spec.arrays import Complex128, Float64, Indices
from intershot.pipelines.core.diagnostic import Diagnostic

if TYPE_CHECKING:
    from intershot.pipelines.core.equilibrium import Equilibrium

MAX_NUMBER = 20
# The RMS phase errors of real coils lie in this range, in rad.
SYSTEMATIC_ERRORS = (0.07, 0.15, 0.3)
# Noise alone exceeds this many standard errors once in 500 times.
MIN_SIGNIFICANCE = 2.5
# Angles that are closer than this count as one: even the highest number gains only 0.4 rad.
_SAME_ANGLE = 0.02
# The prior halves at this number, since low numbers are the commoner.
_USUAL_NUMBER = 5
# A good fit has at most this chi-squared for each degree of freedom, at the largest error.
MAX_MISFIT = 3.0
# Nor may it be over ten times less likely than chance.
_MIN_EVIDENCE = -np.log(10)
# A poor equilibrium may put up to this share of an array's coils inside the plasma.
_MAX_INSIDE = 0.2
# Coils at one phi cannot tell n, on which a mode's surface depends, so these are all tried.
_UNSEEN_N = np.arange(5)


@dataclass(frozen=True)
class Axis:
    """One angle of the channels, and the integers that are tried for it."""

    angles: Float64
    """The angles in rad, with 0 where they are unknown."""
    candidates: Indices
    """The integers, of which none is negative if the angle does not vary."""

    @classmethod
    def of(cls, angles: Float64, groups: Sequence[Indices]) -> Axis:
        known = np.nan_to_num(angles)
        varies = any(
            _separation(known[group], known[group[0]]).max() > _SAME_ANGLE for group in groups
        )
        most = MAX_NUMBER if varies else 0
        return cls(known, np.arange(-most, most + 1))

    @property
    def varies(self) -> bool:
        return bool(self.candidates[0] < 0)

    @cached_property
    def unwinding(self) -> Complex128:
        """The factors exp(-i candidate angle), as (candidate, channel)."""
        return np.asarray(np.exp(-1j * np.outer(self.candidates, self.angles)))

    @cached_property
    def log_prior(self) -> Float64:
        weights = 1 / (1 + (self.candidates / _USUAL_NUMBER) ** 2)
        return np.asarray(np.log(weights / weights.sum()))


@dataclass(frozen=True)
class Layout:
    """Where the channels are, and which of them share the fit's constant."""

    phi: Axis
    theta: Axis
    groups: tuple[Indices, ...]
    """The channels of each constant. A channel that is in no group is not fitted."""
    theta_star: Float64 | None = None
    """The angles that replace theta's, as (n, m, channel), if there is an equilibrium."""

    def poloidal_angles(self, n: int, m: int) -> Float64:
        """Return the channels' poloidal angles for a mode with these numbers."""
        if self.theta_star is None:
            return self.theta.angles
        return np.asarray(self.theta_star[n - self.phi.candidates[0], m - self.theta.candidates[0]])

    @cached_property
    def _unwinding(self) -> Complex128:
        """The factors exp(-i (n phi + m theta*)), as (n, m, channel)."""
        assert self.theta_star is not None
        by_m = np.exp(-1j * self.theta.candidates[:, np.newaxis] * self.theta_star)
        return np.asarray(self.phi.unwinding[:, np.newaxis] * by_m)

    @cached_property
    def log_prior(self) -> Float64:
        """The prior of each (n, m)."""
        return self.phi.log_prior[:, np.newaxis] + self.theta.log_prior

    def unwound(self, group: Indices, weighted: Complex128, power: int = 1) -> Complex128:
        """Sum (any, channel) over a group's channels with each fit taken out, to (any, n, m)."""
        if self.theta_star is not None:
            return np.tensordot(weighted, self._unwinding[..., group] ** power, (1, 2))
        by_n = self.phi.unwinding[:, group] ** power
        by_m = self.theta.unwinding[:, group] ** power
        return np.asarray((weighted[:, np.newaxis] * by_n) @ by_m.T)

    def agreement(self, phases: Phases, systematic_error: float) -> Float64:
        """Give the weighted sum of cos(lag - fit) for each of (any, channel), as (any, n, m)."""
        weighted = phases.weights(systematic_error) * phases.phasors
        sums = [np.abs(self.unwound(group, weighted[:, group])) for group in self.groups]
        return np.asarray(np.sum(sums, axis=0))

    def crowding(self) -> Indices:
        """Count for each channel how many channels have its angles, itself included."""
        phi, theta = self.phi.angles, self.theta.angles
        counts = np.zeros(len(phi), np.intp)
        for group in self.groups:
            for row in group:
                apart = _separation(phi[group], phi[row]) + _separation(theta[group], theta[row])
                counts[row] = np.count_nonzero(apart <= _SAME_ANGLE)
        return counts


def layouts(
    diagnostic: Diagnostic, rows: Indices, equilibrium: Equilibrium | None = None
) -> list[Layout]:
    """List the ways to fit these channels, the fullest first. Without usable angles there is none.

    The second way takes each toroidal ring by itself. It gives n where m does not fit, as happens
    if theta is not a straight-field-line angle.
    """
    phi, theta = channel_angles(diagnostic, rows, equilibrium)
    # An angle that a set of channels lacks is taken to be the same for all of them.
    kinds = np.isfinite(phi) + 2 * np.isfinite(theta)
    groups = _groups(np.where(kinds > 0, kinds, -1))
    full = Layout(Axis.of(phi, groups), Axis.of(theta, groups), groups)
    if not full.theta.varies:
        return [full] if full.phi.varies else []
    if equilibrium is not None and equilibrium.has_q:
        if not full.phi.varies:
            full = replace(full, phi=replace(full.phi, candidates=_UNSEEN_N))
        full = replace(full, theta_star=_straightened(full, diagnostic, rows, equilibrium))
    ring_of = np.where(kinds == 1, len(rows), -1)
    for row in np.flatnonzero(kinds == 3):
        if ring_of[row] < 0:
            ring_of[(kinds == 3) & (_separation(theta, theta[row]) <= _SAME_ANGLE)] = row
    rings = tuple(ring for ring in _groups(ring_of) if Axis.of(phi, [ring]).varies)
    by_ring = Layout(Axis.of(phi, rings), Axis.of(theta, []), rings)
    return [full, by_ring] if rings else [full]


def channel_angles(
    diagnostic: Diagnostic, rows: Indices, equilibrium: Equilibrium | None = None
) -> tuple[Float64, Float64]:
    """Return phi and theta, or NaN. With an equilibrium, a coil's R and z stand in for theta."""
    phi, theta = (
        np.full(len(rows), np.nan) if angles is None else angles[rows]
        for angles in (diagnostic.phi, diagnostic.theta)
    )
    if equilibrium is None or diagnostic.positions is None:
        return phi, theta
    positions = diagnostic.positions[:, rows]
    # If many channels at one phi lie in the plasma, all of them are a camera's or a radiometer's.
    plane = np.unique(phi, return_inverse=True)[1]
    is_placed, is_inside = np.isfinite(positions).all(axis=0), equilibrium.is_inside(*positions)
    is_coil = (np.bincount(plane, is_inside) <= _MAX_INSIDE * np.bincount(plane, is_placed))[plane]
    directions = equilibrium.direction(*positions)
    return phi, np.where(np.isnan(theta) & is_coil, _sense(theta, directions) * directions, theta)


def _straightened(
    layout: Layout, diagnostic: Diagnostic, rows: Indices, equilibrium: Equilibrium
) -> Float64:
    """Return the channels' straight-field-line angles as (n, m, channel)."""
    theta = channel_angles(diagnostic, rows, equilibrium)[1]
    seen = np.full(len(rows), np.nan)
    if diagnostic.positions is not None:
        seen = equilibrium.direction(*diagnostic.positions[:, rows])
    sense = _sense(theta, seen)
    directions = np.where(np.isnan(seen), sense * layout.theta.angles, seen)
    n = np.maximum(np.abs(layout.phi.candidates), 1e-9)  # n = 0 gets the outermost surface
    radii = equilibrium.nearest_surface(layout.theta.candidates / n[:, np.newaxis])
    distinct, places = np.unique(radii, return_inverse=True)
    angles = sense * equilibrium.theta_star(distinct[:, np.newaxis], directions)
    return np.asarray(np.where(np.isnan(theta), 0, angles)[places.reshape(radii.shape)])


def _sense(theta: Float64, directions: Float64) -> int:
    """Return -1 if the user's theta runs against the directions, so that m keeps its sign."""
    along, against = (abs(np.nansum(np.exp(1j * (theta - it * directions)))) for it in (1, -1))
    return -1 if against > along + _SAME_ANGLE else 1


@dataclass(frozen=True)
class Phases:
    """The lags of one mode, or of many along leading axes. The last axis is the channel."""

    phasors: Complex128
    """The values exp(i lag), with 0 where the channel does not see the mode."""
    variances: Float64
    """The lags' statistical variances, which are infinite there."""

    @classmethod
    def of(
        cls,
        diagnostic: Diagnostic,
        rows: Indices,
        frequencies: Float64,
        amplitudes: Complex128,
        errors: Float64,
    ) -> Phases:
        """Take out what the channels' gains and transfer functions add to the amplitudes' lags."""
        sizes = np.abs(amplitudes)
        is_seen = np.isfinite(sizes) & (sizes > MIN_SIGNIFICANCE * errors)
        sizes = np.where(is_seen, sizes, 1.0)
        phasors = np.where(is_seen, amplitudes, 0) / sizes
        if diagnostic.gain is not None:
            phasors = phasors * np.where(diagnostic.gain[rows] < 0, -1, 1)
        if diagnostic.transfer is not None:
            phasors = phasors * np.exp(1j * diagnostic.transfer.phases_at(frequencies)[:, rows])
        return cls(
            np.asarray(phasors, complex), np.where(is_seen, (errors / sizes) ** 2 / 2, np.inf)
        )

    def __getitem__(self, index: Any) -> Phases:
        return Phases(self.phasors[index], self.variances[index])

    @property
    def is_seen(self) -> NDArray[np.bool_]:
        return np.isfinite(self.variances)

    def weights(self, systematic_error: float) -> Float64:
        return 1 / (self.variances + systematic_error**2)

    def reversing(self, is_reversed: NDArray[np.bool_]) -> Phases:
        return replace(self, phasors=np.where(is_reversed, -self.phasors, self.phasors))


@dataclass(frozen=True)
class PhaseFit:
    """The fits of every (n, m) to one mode."""

    layout: Layout
    phases: Phases
    systematic_errors: Sequence[float] = SYSTEMATIC_ERRORS

    @cached_property
    def groups(self) -> list[Indices]:
        """The layout's groups, less the channels that do not see the mode."""
        is_seen = self.phases.is_seen
        seeing = (group[is_seen[group]] for group in self.layout.groups)
        return [group for group in seeing if len(group) > 1]

    @property
    def freedom(self) -> int:
        """The number of independent phase differences."""
        return sum(len(group) - 1 for group in self.groups)

    def spans(self, axis: Axis) -> bool:
        """Say whether the channels that see the mode differ in this angle."""
        return axis.varies and Axis.of(axis.angles, self.groups).varies

    @cached_property
    def evidence(self) -> Float64:
        """The evidence for each (n, m)."""
        weights = np.array([self.phases.weights(error) for error in self.systematic_errors])
        total = np.zeros((len(weights), *self.layout.log_prior.shape))
        for group in self.groups:
            sums = self.layout.unwound(group, weights[:, group] * self.phases.phasors[group])
            total += _log_i0(np.abs(sums))
            total -= _log_i0(weights[:, group]).sum(axis=1)[:, np.newaxis, np.newaxis]
        return log_sum(total, axis=0) - float(np.log(len(weights)))

    @cached_property
    def posterior(self) -> Float64:
        """The evidence for each (n, m), weighted with its prior."""
        return self.evidence + self.layout.log_prior

    @cached_property
    def total_evidence(self) -> float:
        """The evidence that the mode has any numbers at all."""
        return float(log_sum(self.posterior.ravel(), axis=0))

    @cached_property
    def best(self) -> tuple[int, int]:
        """The likeliest (n, m). The number of an angle that does not vary tells nothing."""
        return self.leaders(self.posterior, 1)[0]

    @cached_property
    def is_good(self) -> bool:
        """Whether the best numbers fit as well as can be expected of real coils."""
        if not self.freedom or self.total_evidence < _MIN_EVIDENCE:
            return False
        weights = self.phases.weights(SYSTEMATIC_ERRORS[-1])
        return bool(
            np.nansum(weights * self.deviations(*self.best) ** 2) <= MAX_MISFIT * self.freedom
        )

    def leaders(self, scores: Float64, count: int) -> list[tuple[int, int]]:
        """List the (n, m) with the highest scores."""
        order = np.argsort(-scores, axis=None, kind="stable")[:count]
        at_n, at_m = np.unravel_index(order, scores.shape)
        n, m = self.layout.phi.candidates[at_n], self.layout.theta.candidates[at_m]
        return list(zip(n.tolist(), m.tolist(), strict=True))

    def deviations(self, n: int, m: int, *, power: int = 1) -> Float64:
        """Return each channel's lag less the fit's, in rad, or NaN where it is not fitted.

        With `power` 2 the constant is fitted to the doubled phases, which ignore polarity.
        """
        model = n * self.layout.phi.angles + m * self.layout.poloidal_angles(n, m)
        unwound = self.phases.phasors * np.exp(-1j * model)
        weights = self.phases.weights(SYSTEMATIC_ERRORS[1])
        deviations = np.full(len(model), np.nan)
        for group in self.groups:
            constant = np.angle(weights[group] @ unwound[group] ** power) / power
            deviations[group] = np.angle(unwound[group] * np.exp(-1j * constant))
        return deviations

    def residual(self, n: int, m: int) -> float:
        """Return the weighted RMS of the deviations, in rad."""
        deviations = self.deviations(n, m)
        weights = self.phases.weights(SYSTEMATIC_ERRORS[1])[np.isfinite(deviations)]
        return float(np.sqrt(weights @ deviations[np.isfinite(deviations)] ** 2 / weights.sum()))

    def best_m_for(self, n: int) -> int:
        row = self.posterior[n - self.layout.phi.candidates[0]]
        return int(self.layout.theta.candidates[row.argmax()])

    def doubled_posterior(self) -> Float64:
        """Score each (n, m) by the doubled phases, to which a reversed channel makes no odds."""
        weighted = self.phases.weights(SYSTEMATIC_ERRORS[1]) / 4 * self.phases.phasors**2
        scores = self.layout.log_prior.copy()
        for group in self.groups:
            scores += np.abs(self.layout.unwound(group, weighted[np.newaxis, group], power=2)[0])
        return scores


def log_sum(logarithms: Float64, axis: int) -> Float64:
    """Add numbers that are given as logarithms. SciPy's `logsumexp` takes ten times as long."""
    top = logarithms.max(axis=axis, keepdims=True)
    return np.asarray(np.log(np.exp(logarithms - top).sum(axis=axis)) + top.squeeze(axis))


def _log_i0(values: Float64) -> Float64:
    return np.asarray(np.log(i0e(values)) + values)


def _separation(angles: Float64, origin: float) -> Float64:
    return np.abs((angles - origin + np.pi) % (2 * np.pi) - np.pi)


def _groups(labels: Indices) -> tuple[Indices, ...]:
    """Gather the channels that share a label, except for a negative one."""
    groups = (np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0]))
    return tuple(group for group in groups if len(group) > 1)
