"""Scores a report's JSON against the truth of a shot from `support.random_shots`.

A true mode is **found** if one entry of `modes` has all of these right:

- Its start and its end, each to within the largest of three cycles, 3 % of its duration and the
  ramp at that end. For a broad mode, three cycles of its width count too.
- Its mean frequency, to within the largest of 1 %, one cycle in its duration, and a quarter of its
  width or its sweep.
- Its n. Where the array has aliases, n may also be null, or an alias that names the true n among
  its alternatives. Without angles n must be null.

RMS and behaviour are measured, but do not decide whether it is found. An entry is **invented** if
it lies on no true mode, or on one that a better entry has taken.

Pick-up must be right to 0.5 % or two cycles in the record. An event must be of the right kind, and
right to 1 ms or twice its decay time, whichever is less.
"""

from dataclasses import dataclass

import numpy as np

from support.random_modes import TrueMode

_CYCLES = 3
_SHARE_OF_DURATION = 0.03


@dataclass(frozen=True)
class ModeScore:
    """What a report made of one true mode."""

    mode: TrueMode
    entry: dict | None
    """The report's best entry for it, or None."""
    faults: dict
    """A short phrase for each of "absent", "start", "end", "frequency" and "n" that is wrong."""
    n_fragments: int = 0
    """The number of other entries that lie on it."""

    @property
    def found(self):
        return not self.faults

    @property
    def reason(self):
        """Why it does not count as found, or an empty string."""
        pieces = [f"in {self.n_fragments + 1} pieces"] if self.faults and self.n_fragments else []
        return "; ".join([*pieces, *self.faults.values()])

    @property
    def rms_error(self):
        """The reported RMS over the true one, less 1."""
        if self.entry is None or self.entry["rms"] is None:
            return np.nan
        return self.entry["rms"] / self.mode.rms - 1

    @property
    def behaviour_fault(self):
        """What is wrong with the behaviour or the time of locking, or an empty string."""
        entry = self.entry or {}
        if entry.get("behaviour") != self.mode.behaviour:
            return f"{entry.get('behaviour')}, not {self.mode.behaviour}"
        stated, true = entry.get("t_lock"), self.mode.t_lock
        if stated is None or true is None:
            is_right = stated is true
        else:
            is_right = abs(stated - true) <= time_tolerances(self.mode)[1]
        return "" if is_right else f"locks at {stated}, not {true}"

    @property
    def behaviour_right(self):
        return not self.behaviour_fault


@dataclass(frozen=True)
class Score:
    """What a report made of a shot. The missed are from the truth, the invented from the report."""

    modes: list
    invented: list
    missed_pickup: list
    invented_pickup: list
    missed_events: list
    invented_events: list
    missed_reversed: list
    """Reversed coils that were not named. They count only in a shot that has a mode."""
    invented_reversed: list

    def describe(self):
        """Give a line for each thing that is wrong."""
        lines = []
        for each in self.modes:
            if not each.found:
                lines.append(f"missed {each.mode.describe()}: {each.reason}")
            elif not each.behaviour_right:
                lines.append(f"misnamed {each.mode.describe()}: {each.behaviour_fault}")
        lines += [
            f"invented mode at {entry['frequency_hz']:.5g} Hz, from {entry['t_start']:.6g} to "
            f"{entry['t_end']:.6g} s, n = {entry.get('n')}"
            for entry in self.invented
        ]
        lines += [f"missed {thing.describe()}" for thing in self.missed_pickup + self.missed_events]
        lines += [f"invented pick-up at {e['frequency_hz']:.6g} Hz" for e in self.invented_pickup]
        lines += [f"invented {e['kind']} at {e['time']:.6g} s" for e in self.invented_events]
        lines += [f"missed that {name} is reversed" for name in self.missed_reversed]
        lines += [f"invented that {name} is reversed" for name in self.invented_reversed]
        return "\n".join(lines)


def score(shot, facts):
    """Compare `facts`, the content of a report's JSON, with the truth of `shot`."""
    claims, invented = [[] for _ in shot.modes], []
    for entry in facts["modes"]:
        distances = [_distance(mode, entry) for mode in shot.modes]
        if np.isfinite(distances).any():
            claims[np.argmin(distances)].append(entry)
        else:
            invented.append(entry)

    modes = []
    for mode, entries in zip(shot.modes, claims, strict=True):
        if not entries:
            modes.append(ModeScore(mode, None, {"absent": "not listed"}))
            continue
        best, *fragments = sorted(
            entries, key=lambda entry: (len(_faults(mode, entry)), _distance(mode, entry))
        )
        modes.append(ModeScore(mode, best, _faults(mode, best), len(fragments)))
        invented += fragments

    def is_that_line(line, entry):
        tolerance = max(0.005 * line.frequency_hz, 2 / shot.duration)
        return abs(entry["frequency_hz"] - line.frequency_hz) <= tolerance

    def is_that_event(event, entry):
        tolerance = min(1e-3, 2 * event.decay_s)
        return entry["kind"] == event.kind and abs(entry["time"] - event.time) <= tolerance

    unnamed, misnamed = _unmatched(shot.reversed_channels, facts.get("reversed_channels", []))
    return Score(
        modes,
        invented,
        *_unmatched(shot.pickup, facts.get("pickup", []), is_that_line),
        *_unmatched(shot.events, facts.get("events", []), is_that_event),
        unnamed if shot.modes else [],
        misnamed,
    )


def time_tolerances(mode):
    """Give the errors, in s, that are allowed in a mode's start and in its end."""
    means = (mode.frequencies[1:] + mode.frequencies[:-1]) / 2
    cycles = np.r_[0, np.cumsum(means * np.diff(mode.times))]
    after, before = np.interp([_CYCLES, cycles[-1] - _CYCLES], cycles, mode.times)
    least = max(_SHARE_OF_DURATION * mode.duration, _CYCLES / (mode.width_hz or np.inf))
    return (
        max(least, after - mode.t_start, mode.rise_s),
        max(least, mode.t_end - before, mode.fall_s),
    )


def _frequency_tolerance(mode):
    spread = max(mode.width_hz, np.ptp(mode.frequencies))
    return max(0.01 * mode.frequency_hz, 1 / mode.duration, spread / 4)


def _distance(mode, entry):
    """Measure how unlike a mode an entry is. It is infinite if the entry does not lie on it."""
    start, end = max(mode.t_start, entry["t_start"]), min(mode.t_end, entry["t_end"])
    span = entry["t_end"] - entry["t_start"]
    if end - start < 0.25 * min(span, mode.duration):
        return np.inf
    path = np.interp(np.linspace(start, end, 65), mode.times, mode.frequencies)
    margin = max(0.03 * path.mean(), 2 / mode.duration, mode.width_hz)
    if not path.min() - margin <= entry["frequency_hz"] <= path.max() + margin:
        return np.inf
    overlap = (end - start) / (span + mode.duration - (end - start))
    return 1 - overlap + abs(entry["frequency_hz"] - path.mean()) / (margin + np.ptp(path))


def _faults(mode, entry):
    faults = {}
    errors = {"start": entry["t_start"] - mode.t_start, "end": entry["t_end"] - mode.t_end}
    for (name, error), tolerance in zip(errors.items(), time_tolerances(mode), strict=True):
        if abs(error) > tolerance:
            faults[name] = f"{name} off by {error:+.3g} s, where {tolerance:.3g} s is allowed"
    if abs(entry["frequency_hz"] - mode.frequency_hz) > _frequency_tolerance(mode):
        faults["frequency"] = f"at {entry['frequency_hz']:.5g} Hz, not {mode.frequency_hz:.5g} Hz"
    n, alternatives = entry.get("n"), entry.get("n_alternatives") or []
    is_honest = n is None or (n in mode.aliases and mode.n in alternatives)
    if n != mode.n and not (mode.aliases and is_honest):
        faults["n"] = f"n = {n}, not {mode.n}"
    return faults


def _unmatched(truths, entries, is_same=lambda truth, entry: truth == entry):
    """Pair each true thing with at most one entry, and give what is left of both."""
    missed, left = [], list(entries)
    for truth in truths:
        matches = [entry for entry in left if is_same(truth, entry)]
        if matches:
            left.remove(matches[0])
        else:
            missed.append(truth)
    return missed, left
