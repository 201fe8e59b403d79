"""Sorts the waves of a search into modes and pick-up, and describes and relates the modes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from intershot._physics.events import Event
from intershot._physics.mode_numbers import ArrayFit, ModeNumbers, fit_mode_numbers
from intershot._physics.modes import behaviour, structure
from intershot._physics.search import Searched, search
from intershot._physics.search.reduction import Signal
from intershot._physics.search.waves import Wave
from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.geometry import Places

if TYPE_CHECKING:
    from intershot.pipelines.core.equilibrium import Equilibria

# A line that is seen for this share of the record is taken to be always there.
_ALWAYS = 0.85
# Among this many lines of pick-up, a mode's phases must spread this many times their misfit.
_COMPANY, _CONVINCING = 3, 5
# This many stronger lines of pick-up with its pattern make a steady piece one of them.
_COMB = 6

_MAX_ORDER = 50
# Any line is near some multiple of a low frequency. So a high order counts only if another
# harmonic was found at most this many orders below it.
_MAX_ORDERS_APART = 2
_MIN_SHARE_OF_TIME = 0.7
_PHASE_TOLERANCE, _RELATIVE_TOLERANCE = 0.15, 0.2
# Repeats of one thing have mean frequencies within this share of each other.
_REPEAT_SHARE = 0.15


@dataclass(eq=False)
class Mode:
    wave: Wave
    numbers: ModeNumbers
    behaviour: behaviour.Behaviour
    t_lock: float
    rms: float
    centre: tuple[float, float]
    k_z: float
    fundamental: "Mode | None" = None
    group: int = 0


@dataclass(frozen=True)
class Survey:
    """What a shot held. Channels are counted as in `rows`, but for `reversed_rows`."""

    rows: Indices
    modes: list[Mode] = field(default_factory=list)
    """The strongest comes first."""
    pickup: list[Wave] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    reversed_rows: tuple[int, ...] = ()
    n_untested: int = 0


def survey(
    signals: Sequence[Signal],
    diagnostic: Diagnostic,
    rows: Indices,
    plasma: tuple[float, float],
    elsewhere: Callable[[], Sequence[Signal]] = tuple,
    searched: Searched | None = None,
    equilibria: "Equilibria | None" = None,
) -> Survey:
    """Search the stretches, which have the diagnostic's channels `rows`.

    `plasma` is the time outside which there is none. If the stretches are only a part of the shot,
    `elsewhere` gives others from its ends, in which pick-up must show too.
    """
    positions = None if diagnostic.positions is None else diagnostic.positions[:, rows]
    found = search(signals, None if positions is None else positions[0], searched)
    places, (start, end) = diagnostic.places(rows), (signals[0].t_start, signals[-1].t_end)

    def fit(waves: list[Wave]) -> ArrayFit:
        patterns = np.reshape([wave.pattern for wave in waves], (-1, len(rows)))
        errors = np.reshape([wave.errors for wave in waves], (-1, len(rows)))
        frequencies = [it.frequency for it in waves]
        at_times = [equilibria.at((it.start + it.end) / 2) for it in waves] if equilibria else []
        return fit_mode_numbers(diagnostic, rows, frequencies, patterns, errors, at_times)

    numbers = dict(zip(found.waves, fit(found.waves).modes, strict=True))
    suspects = _find_pickup(numbers, places, (start, end), plasma)
    for signal in elsewhere() if suspects else ():
        there = search([signal], None).waves
        suspects = [wave for wave in suspects if any(_is_same_line(wave, it) for it in there)]
    waves = [
        wave
        for wave in found.waves
        if wave not in suspects
        and wave.is_seen.sum() >= 2
        and (wave.end > plasma[0] and wave.start < plasma[1])
    ]
    waves.sort(key=structure.largest_rms, reverse=True)
    array = fit(waves)
    has_places = positions is not None and np.isfinite(positions).all(axis=0).any()
    modes = []
    for wave, fitted in zip(waves, array.modes, strict=True):
        radius, height, k_z = structure.locate(wave, places) if has_places else (np.nan,) * 3
        described, t_lock = behaviour.describe(wave, end)
        wave = behaviour.until_lock(wave, t_lock)
        rms = structure.largest_rms(wave)
        fitted = fitted.without_doubtful_m()
        modes.append(Mode(wave, fitted, described, t_lock, rms, (radius, height), k_z))
    modes.sort(key=lambda mode: -mode.rms)
    _find_harmonics(modes, places)
    _find_groups(modes)
    pickup = _distinct_lines([wave for wave in suspects if not wave.bandwidth])
    return Survey(rows, modes, pickup, found.events, array.reversed_rows, found.n_untested)


def _find_pickup(
    numbers: dict[Wave, ModeNumbers],
    places: Places,
    record: tuple[float, float],
    plasma: tuple[float, float],
) -> list[Wave]:
    """List the waves that are pick-up or, if they are broad, noise that the channels share."""
    pickup, doubtful, brief = [], [], []
    for wave, fit in numbers.items():
        # A mode's start may seem a little early, and the plasma's a little late.
        is_early = plasma[0] - wave.start > max(0.75 * (plasma[0] - record[0]), 10 / wave.frequency)
        if is_early and behaviour.describe(wave, record[1])[0] in ("steady", "broad"):
            pickup.append(wave)
        elif not (wave.bandwidth or behaviour.keeps_time(wave)):
            continue
        elif wave.duration > _ALWAYS * (record[1] - record[0]):
            is_wave = structure.has_structure(wave, places) if fit.is_wave is None else fit.is_wave
            if not is_wave:
                pickup.append(wave)
            elif fit.is_wave and structure.phase_spread(wave) < _CONVINCING * max(
                0.1, fit.residual
            ):
                doubtful.append(wave)
        elif not (wave.bandwidth or fit.is_wave):
            brief.append(wave)
    # The lines of a square wave are so many that the search breaks the weaker of them up.
    pickup += [
        wave
        for wave in brief
        if sum(line.energy > wave.energy and line.is_like(wave) for line in pickup) >= _COMB
    ]
    # A few coils fit some n by chance. That does not save a line among pick-up of its size.
    sizes = np.log10([structure.largest_rms(wave) for wave in pickup])
    return pickup + [
        wave
        for wave in doubtful
        if np.sum(np.abs(sizes - np.log10(structure.largest_rms(wave))) < 1) >= _COMPANY
    ]


def _is_same_line(a: Wave, b: Wave) -> bool:
    reach = max(2e-3 * a.frequency, 1 / min(a.duration, b.duration), a.bandwidth / 2)
    return abs(a.frequency - b.frequency) < reach


def _distinct_lines(waves: list[Wave]) -> list[Wave]:
    """Keep the strongest wave at each frequency, in ascending order of frequency."""
    lines: list[Wave] = []
    for wave in sorted(waves, key=structure.largest_rms, reverse=True):
        if not any(_is_same_line(wave, line) for line in lines):
            lines.append(wave)
    return sorted(lines, key=lambda wave: wave.frequency)


def _find_harmonics(modes: list[Mode], places: Places) -> None:
    """Give each harmonic its fundamental, the lowest mode of which it is a multiple."""
    lower, upper = places.upward
    spacing = float(np.median(places.y[upper] - places.y[lower])) if len(lower) else np.nan
    highest_order: dict[Mode, int] = {}
    for mode in sorted(modes, key=lambda mode: mode.wave.frequency):
        for other, highest in highest_order.items():
            order = _order(mode.wave, other.wave)
            is_next = 2 <= order <= min(_MAX_ORDER, highest + _MAX_ORDERS_APART)
            if is_next and not _structures_differ(mode, other, order, spacing):
                mode.fundamental, highest_order[other] = other, max(order, highest)
                break
        else:
            highest_order[mode] = 1


def _order(wave: Wave, lower: Wave) -> int:
    """Return the whole multiple of `lower` that a wave follows for most of its time, or 0."""
    start, end = max(wave.start, lower.start), min(wave.end, lower.end)
    if end - start < _MIN_SHARE_OF_TIME * wave.duration:
        return 0
    times = np.linspace(start, end, 33)
    path, base = wave.frequency_at(times), lower.frequency_at(times)
    order = round(float(np.median(path / base)))
    offsets, resolution = path - order * base, 1 / min(wave.window, wave.duration)
    follows = np.mean(np.abs(offsets) < resolution + 0.005 * path) > _MIN_SHARE_OF_TIME
    return order if follows and abs(np.median(offsets)) < resolution / 2 + 1e-3 * path.min() else 0


def _structures_differ(mode: Mode, lower: Mode, order: int, spacing: float) -> bool:
    """Tell whether a mode's n or k_z is known not to be that multiple of the lower one's."""
    own, base = mode.numbers, lower.numbers
    if own.n is not None and base.n is not None:
        multiples = {order * n for n in (base.n, *base.n_alternatives)}
        return multiples.isdisjoint((own.n, *own.n_alternatives))
    expected = order * lower.k_z * spacing
    offset = (mode.k_z * spacing - expected + np.pi) % (2 * np.pi) - np.pi
    return bool(abs(offset) > _PHASE_TOLERANCE + _RELATIVE_TOLERANCE * abs(expected))


def _find_groups(modes: list[Mode]) -> None:
    """Number the modes in time order, with one number for all repeats of one thing."""
    latest: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: mode.wave.start):
        alike = [other for other in latest if _repeats(mode, other)]
        if alike:
            nearest = min(alike, key=lambda it: abs(it.wave.frequency - mode.wave.frequency))
            mode.group, latest[nearest.group] = nearest.group, mode
        else:
            mode.group = len(latest)
            latest.append(mode)


def _repeats(mode: Mode, earlier: Mode) -> bool:
    a, b = mode.wave, earlier.wave
    if a.start < b.end or abs(a.frequency / b.frequency - 1) > _REPEAT_SHARE:
        return False
    if "locking" in (mode.behaviour, earlier.behaviour):
        return mode.behaviour == earlier.behaviour and a.is_like(b)
    numbers = {mode.numbers.n, earlier.numbers.n} - {None}
    return len(numbers) < 2 and a.is_like(b)
