"""Find the channels of an array that are wired the other way round.

Each mode proposes sets of reversed channels, and then all modes weigh every proposal. Reversing a
channel has a price in evidence, which one mode in three or four coils can never pay.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot._physics.phase_fit import SYSTEMATIC_ERRORS, Layout, PhaseFit, Phases

# One coil in fifty is expected to be reversed.
_PRICE = np.log(50)
# A wiring is ruled out by one that is twenty times as likely.
_DECISIVE = np.log(20)
# A fit that looks better than real coils allow must not buy a reversal.
_ERRORS = SYSTEMATIC_ERRORS[1:]
# Two sets of phasors are alike if their mean product has at least this modulus.
_ALIKE = 0.85
# These limits bound the time that is taken.
_MAX_VOTERS = 12
_MAX_PROPOSALS = 12
_FITS_TRIED = 8


class Wiring(NamedTuple):
    """A set of reversed channels, and the evidence for it."""

    is_reversed: NDArray[np.bool_]
    evidence: float


def plausible_wirings(layouts: Sequence[Layout], modes: Sequence[Phases]) -> list[Wiring]:
    """List the wirings that the modes do not rule out, with the likeliest first."""
    for layout in layouts:
        # Along one line of sight or at one phi, an inversion is an island's and not a fault.
        if not layout.phi.varies:
            continue
        voters = _voters(layout, modes)
        wirings = _weigh(layout, voters)
        best = wirings[0]
        if any(PhaseFit(layout, voter.reversing(best.is_reversed)).is_good for voter in voters):
            return [wiring for wiring in wirings if wiring.evidence > best.evidence - _DECISIVE]
    return [Wiring(np.zeros(len(layouts[0].phi.angles), bool), 0.0)]


def _voters(layout: Layout, modes: Sequence[Phases]) -> list[Phases]:
    """Choose the clearest modes that each tell something new about the wiring."""
    voters: list[Phases] = []
    for mode in sorted(modes, key=lambda mode: -mode.weights(_ERRORS[0]).sum()):
        fit = PhaseFit(layout, mode)
        if fit.freedom < 2 or not fit.spans(layout.phi):
            continue
        # Pick-up reaches each channel with either sign, whatever the coil's polarity.
        is_standing = all(abs(np.mean(mode.phasors[group] ** 2)) > _ALIKE for group in fit.groups)
        # A mode that returns has the same systematic errors each time, and counts once.
        least = _ALIKE * mode.is_seen.sum()
        is_repeat = any(abs(np.vdot(mode.phasors, other.phasors)) > least for other in voters)
        if not (is_standing or is_repeat):
            voters.append(mode)
        if len(voters) == _MAX_VOTERS:
            break
    return voters


def _weigh(layout: Layout, voters: Sequence[Phases]) -> list[Wiring]:
    """Weigh the best proposals and the wiring as it is, and return the likeliest first."""
    as_it_is = np.zeros(len(layout.phi.angles), bool)
    proposals = {as_it_is.tobytes(): Wiring(as_it_is, np.inf)}
    favourites = as_it_is.copy()
    for voter in voters:
        own = [_weighed(layout, [voter], each) for each in _proposals(PhaseFit(layout, voter))]
        favourites |= max(own, key=lambda wiring: wiring.evidence).is_reversed
        for wiring in own:
            known = proposals.setdefault(wiring.is_reversed.tobytes(), wiring)
            if wiring.evidence > known.evidence:
                proposals[wiring.is_reversed.tobytes()] = wiring
    # Modes that are seen by different channels each find only their own reversed ones.
    proposals[favourites.tobytes()] = Wiring(favourites, np.inf)
    leading = sorted(proposals.values(), key=lambda wiring: -wiring.evidence)[:_MAX_PROPOSALS]
    if any(wiring.is_reversed.any() for wiring in leading):
        is_crowded = layout.crowding() > 2
        leading = [wiring for wiring in leading if not (wiring.is_reversed & is_crowded).any()]
    wirings = [_weighed(layout, voters, wiring.is_reversed) for wiring in leading]
    return sorted(wirings, key=lambda wiring: -wiring.evidence)


def _proposals(fit: PhaseFit) -> Iterator[NDArray[np.bool_]]:
    """Yield the different sets of channels that are opposite to the leading fits."""
    tried = [
        (fit.best, 1),
        *((best, 2) for best in fit.leaders(fit.doubled_posterior(), _FITS_TRIED)),
    ]
    known = set()
    for numbers, power in tried:
        is_opposite = np.abs(fit.deviations(*numbers, power=power)) > np.pi / 2
        for group in fit.groups:
            # Only relative polarity shows, so the majority is right, or else the first channel.
            if 2 * is_opposite[group].sum() + is_opposite[group[0]] > len(group):
                is_opposite[group] = ~is_opposite[group]
        if is_opposite.tobytes() not in known:
            known.add(is_opposite.tobytes())
            yield is_opposite


def _weighed(layout: Layout, voters: Sequence[Phases], is_reversed: NDArray[np.bool_]) -> Wiring:
    fits = (PhaseFit(layout, voter.reversing(is_reversed), _ERRORS) for voter in voters)
    # A mode may have no single n, and then it says nothing against any wiring.
    evidence = sum(np.logaddexp(fit.total_evidence, 0.0) for fit in fits)
    return Wiring(is_reversed, float(evidence - _PRICE * is_reversed.sum()))
