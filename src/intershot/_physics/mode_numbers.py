"""The toroidal and poloidal numbers of modes, from their complex amplitudes in an array.

A mode cos(wt - n phi - m theta) has the numbers n and m. docs/mode-numbers.md explains the rules.
"""

# With this, SciPy's splines are imported only for a shot that has an equilibrium.
from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot._physics.labels import about
from intershot._physics.phase_fit import (
    MAX_MISFIT,
    SYSTEMATIC_ERRORS,
    Axis,
    Layout,
    PhaseFit,
    Phases,
    layouts,
    log_sum,
)
from intershot._physics.polarity import plausible_wirings
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.diagnostic import Diagnostic

if TYPE_CHECKING:
    from intershot.pipelines.core.equilibrium import Equilibrium

# An integer is an alternative unless the best makes the phases twenty times as likely.
_ALTERNATIVE = np.log(20)
# Two integers are tied if neither makes the phases twice as likely as the other does.
_TIED = np.log(2)


@dataclass(frozen=True)
class ModeNumbers:
    """One mode's numbers, and how far they can be trusted."""

    n: int | None = None
    """The toroidal number, or None if the array cannot tell."""
    m: int | None = None
    """The poloidal number, or None if the array cannot tell."""
    n_alternatives: tuple[int, ...] = ()
    """The other integers that fit about as well, the smallest first. If n is None, all that do."""
    m_alternatives: tuple[int, ...] = ()
    residual: float = np.nan
    """The RMS difference between the phases and the best fit in rad, even if that is poor."""
    n_runner_up: int | None = None
    """The n that fits next best, however badly."""
    runner_up_residual: float = np.nan
    is_wave: bool | None = None
    """Whether numbers other than n = m = 0 fit well, or None without usable angles."""
    is_from_one_side: bool = False
    """Whether m was fitted to theta* of coils that leave out over half of a turn.

    Such coils see little but the local pitch of the field, which surfaces of many m share. In a
    shaped plasma, a good fit may then have several times the true m.
    """

    def without_doubtful_m(self) -> ModeNumbers:
        """Leave out an m from one side, and its alternatives, which are no nearer to the truth."""
        return replace(self, m=None, m_alternatives=()) if self.is_from_one_side else self


@dataclass(frozen=True)
class ArrayFit:
    """The numbers of all of a shot's modes, and the wiring that they imply."""

    reversed_rows: tuple[int, ...]
    """The indices, among the shot's channels, of those that are wired the other way round."""
    modes: list[ModeNumbers]


def fit_mode_numbers(
    diagnostic: Diagnostic,
    rows: ArrayLike,
    frequencies: ArrayLike,
    amplitudes: ArrayLike,
    errors: ArrayLike,
    equilibria: Sequence[Equilibrium | None] = (),
) -> ArrayFit:
    """Fit n and m to each mode, allowing for gains, transfer functions and reversed channels.

    `frequencies` is (mode,) in Hz. `amplitudes` is complex (mode, len(rows)), with the channel's
    lag as its angle, or NaN for an unusable channel. `errors` are the amplitudes' standard errors.
    `equilibria` has each mode's, if any. The wiring is judged with the first.
    """
    rows, frequencies = np.asarray(rows, np.intp), np.asarray(frequencies, np.float64)
    equilibria = equilibria or [None] * len(frequencies)
    ways = {each: layouts(diagnostic, rows, each) for each in set(equilibria)}
    if not (ways and all(ways.values())):
        return ArrayFit((), [ModeNumbers()] * len(frequencies))
    phases = Phases.of(
        diagnostic, rows, frequencies, np.asarray(amplitudes, complex), np.asarray(errors, float)
    )
    modes = [phases[index] for index in range(len(frequencies))]
    wirings = plausible_wirings(ways[equilibria[0]], modes)
    is_reversed = np.all([wiring.is_reversed for wiring in wirings], axis=0)
    rivals = [wiring for wiring in wirings if (wiring.is_reversed != is_reversed).any()]

    numbers = []
    for mode, equilibrium in zip(modes, equilibria, strict=True):
        fit = best_fit(ways[equilibrium], mode, is_reversed)
        found = read_numbers(fit)
        for rival in rivals:
            other = read_numbers(PhaseFit(fit.layout, mode.reversing(rival.is_reversed)))
            found = _with_doubt(found, other, is_likelier=rival is wirings[0])
        numbers.append(found)
    return ArrayFit(tuple(rows[is_reversed].tolist()), numbers)


def best_fit(ways: Sequence[Layout], mode: Phases, is_reversed: ArrayLike) -> PhaseFit:
    """Return the first of the ways' fits that is good, or else the first."""
    is_reversed = np.asarray(is_reversed, bool)
    fits = []
    for layout in ways:
        fit = PhaseFit(layout, mode.reversing(is_reversed))
        if is_reversed.any():
            # Pick-up that enters behind the coils is not reversed with them.
            plain = PhaseFit(layout, mode)
            if plain.best == (0, 0) and plain.total_evidence > fit.total_evidence:
                fit = plain
        if fit.is_good:
            return fit
        fits.append(fit)
    return fits[0]


def read_numbers(fit: PhaseFit) -> ModeNumbers:
    """Say what a fit shows, and leave out whatever would be a guess."""
    phi, theta = fit.layout.phi, fit.layout.theta
    spans_phi, spans_theta = fit.spans(phi), fit.spans(theta)
    if not (spans_phi or spans_theta):
        return ModeNumbers()
    found = ModeNumbers(
        residual=fit.residual(*fit.best), is_wave=fit.is_good and fit.best != (0, 0)
    )
    if not fit.is_good:
        return found
    # A few coils may fit closely by luck, so alternatives also allow for the largest error.
    cautious = replace(fit, systematic_errors=SYSTEMATIC_ERRORS[-1:]).posterior
    if spans_theta:
        m, alternatives = _choose(theta, log_sum(fit.posterior, axis=0), log_sum(cautious, axis=0))
        found = replace(found, m=m, m_alternatives=alternatives, is_from_one_side=_is_one_side(fit))
    if spans_phi:
        posterior = log_sum(fit.posterior, axis=1)
        n, alternatives = _choose(phi, posterior, log_sum(cautious, axis=1))
        # The prior only breaks ties here, so that the runner-up among aliases is the smallest.
        ranking = phi.candidates[np.argsort(0.999 * phi.log_prior - posterior)].tolist()
        first = fit.best[0] if n is None else n
        second = next(candidate for candidate in ranking if candidate != first)
        found = replace(
            found,
            n=n,
            n_alternatives=alternatives,
            n_runner_up=second,
            runner_up_residual=fit.residual(second, fit.best_m_for(second)),
        )
    return found


def resonance(
    layout: Layout, phases: Phases, numbers: ModeNumbers, equilibrium: Equilibrium | None
) -> dict[str, Any]:
    """Return a result's variables for the mode's surface, or none without an equilibrium.

    With the fullest `layout`, theta* is that of the likeliest m even if that fits badly.
    """
    if equilibrium is None or not equilibrium.has_q:
        return {}
    fit, radius = PhaseFit(layout, phases), np.nan
    n = fit.best[0] if numbers.n is None else numbers.n
    if numbers.m and n and (numbers.n or not layout.phi.varies):
        radius = max(equilibrium.surfaces_with(numbers.m / n), default=np.nan)
    angles = np.full(len(layout.phi.angles), np.nan)
    if layout.theta_star is not None:
        for group in layout.groups:
            if Axis.of(layout.theta.angles, [group]).varies:
                angles[group] = layout.poloidal_angles(n, fit.best_m_for(n))[group] % (2 * np.pi)
    return {
        "theta_star": ("channel", angles, about("straight-field-line angle", "rad")),
        "resonant_rho_pol": ((), radius, about("rho_pol of the surface q = m / n")),
    }


def _is_one_side(fit: PhaseFit) -> bool:
    """Tell whether the channels that give m leave out over half a turn of the best fit's theta*."""
    layout = fit.layout
    if layout.theta_star is None:
        return False
    arrays = [group for group in fit.groups if Axis.of(layout.theta.angles, [group]).varies]
    angles = np.sort(layout.poloidal_angles(*fit.best)[np.concatenate(arrays)] % (2 * np.pi))
    return bool(np.diff(angles, append=angles[0] + 2 * np.pi).max() > np.pi)


def _choose(
    axis: Axis, posterior: Float64, cautious: Float64
) -> tuple[int | None, tuple[int, ...]]:
    """Return an axis's best integer, or None if that would be a guess, and its alternatives."""
    at = int(posterior.argmax())
    both = np.array([posterior, cautious]) - axis.log_prior
    fitting = axis.candidates[(both - both[:, [at]]).max(axis=0) > -_ALTERNATIVE].tolist()
    best = int(axis.candidates[at])
    if _is_guess(axis, posterior) or (best != 0 and -best in fitting):
        return None, _smallest_first(fitting)
    return best, _smallest_first([number for number in fitting if number != best])


def _is_guess(axis: Axis, posterior: Float64) -> NDArray[np.bool_]:
    """Say whether the best candidate, along the last axis, would be a guess."""
    candidates, at = axis.candidates, posterior.argmax(axis=-1, keepdims=True)
    best, evidence = candidates[at], posterior - axis.log_prior
    is_tied = np.abs(evidence - np.take_along_axis(evidence, at, axis=-1)) < _TIED
    # The smallest of an array's aliases stands for them all, unless another is about as small.
    is_as_small = np.abs(candidates) <= np.abs(best)
    is_rival = (is_as_small | (np.abs(candidates - best) == 1)) & (candidates != best)
    chances = np.exp(posterior - posterior.max(axis=-1, keepdims=True))
    is_unlikely = np.sum(chances * is_tied, axis=-1) < chances.sum(axis=-1) / 2
    return np.asarray((is_tied & is_rival).any(axis=-1) | is_unlikely)


def toroidal_numbers(layout: Layout, phases: Phases) -> Float64:
    """Give n, or NaN, for each of (cell, channel): a quick `read_numbers` for many cells.

    It takes a middling systematic error, and does not average over the others.
    """
    scores = layout.log_prior + layout.agreement(phases, SYSTEMATIC_ERRORS[1])
    posterior = log_sum(scores, axis=2)
    at = posterior.argmax(axis=1)
    agreement = layout.agreement(phases, SYSTEMATIC_ERRORS[-1])[np.arange(len(at)), at].max(axis=1)
    weights = phases.weights(SYSTEMATIC_ERRORS[-1])
    misfit = 2 * (sum(weights[:, group].sum(axis=1) for group in layout.groups) - agreement)
    freedom = sum(
        np.maximum(phases.is_seen[:, group].sum(axis=1) - 1, 0) for group in layout.groups
    )
    # A cell cannot list alternatives, so most of the array has to see what it shows.
    is_seen = 2 * freedom >= sum(len(group) - 1 for group in layout.groups)
    is_told = is_seen & (misfit <= MAX_MISFIT * freedom) & ~_is_guess(layout.phi, posterior)
    return np.where(is_told, layout.phi.candidates[at], np.nan)


def _with_doubt(found: ModeNumbers, other: ModeNumbers, *, is_likelier: bool) -> ModeNumbers:
    """Add the numbers that another wiring would give, since that cannot be ruled out."""

    def merge(
        number: int | None, alternatives: tuple[int, ...], rival: int | None
    ) -> tuple[int | None, tuple[int, ...]]:
        if rival is None or rival == number:
            return number, alternatives
        if is_likelier and number is not None:
            return None, _smallest_first([number, rival, *alternatives])
        return number, _smallest_first([rival, *alternatives])

    n, n_alternatives = merge(found.n, found.n_alternatives, other.n)
    m, m_alternatives = merge(found.m, found.m_alternatives, other.m)
    return replace(found, n=n, m=m, n_alternatives=n_alternatives, m_alternatives=m_alternatives)


def _smallest_first(numbers: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(set(numbers), key=lambda number: (abs(number), -number)))
