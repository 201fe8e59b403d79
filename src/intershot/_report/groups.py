"""Gathers a report's modes into groups of repeats and harmonics, and ranks the groups."""

import itertools
import math
import string
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

Facts: TypeAlias = dict[str, Any]
"""A report's JSON, or one of the objects in it."""

_MOST_SENTENCES, _MOST_LABELLED = 5, 12
# A group that is this much less important than the first is main only if it is long and clear.
_MINOR_SHARE = 0.25
_LONG_CYCLES, _CLEAR_COHERENCE = 50, 0.7
# Above this, a higher coherence does not make a mode any more distinct.
_FULL_COHERENCE = 0.99
# The lines of a family share this much of their time, and differ less than this in frequency.
_FAMILY_TIME, _FAMILY_FREQUENCY = 0.8, 0.15


@dataclass(frozen=True, eq=False)
class Group:
    """The repeats of one mode in time order, and their harmonics. Each has its `index` too."""

    members: list[Facts]
    harmonics: list[Facts]
    label: str = ""
    """The letter by which the page knows it. Only the more important groups have one."""
    sentence: int | None = None
    """Which leading sentence tells of it, if any. A family of neighbouring lines shares one."""

    @property
    def is_main(self) -> bool:
        return self.sentence is not None

    @property
    def lead(self) -> Facts:
        """The member that stands for the group."""
        return max(self.members, key=lambda mode: (mode["t_lock"] is not None, _weight(mode)))

    @property
    def located(self) -> Facts:
        """The member that says where the group lies: the lead, unless only another has a place."""
        return max([self.lead, *self.members], key=lambda mode: mode["R"] is not None)

    @property
    def start(self) -> float:
        return float(self.members[0]["t_start"])

    @property
    def end(self) -> float:
        """The time at which the last member ends or locks."""
        return float(max(*self.lock_times, self.start, *(mode["t_end"] for mode in self.members)))

    @property
    def lock_times(self) -> list[float]:
        return [mode["t_lock"] for mode in self.members if mode["t_lock"] is not None]

    @property
    def behaviour(self) -> str:
        """What its frequency does for most of its cycles, unless it ever locks."""
        totals: dict[str, float] = defaultdict(float)
        for mode in self.members:
            totals[mode["behaviour"]] += cycles(mode)
        return "locking" if self.lock_times else max(totals, key=totals.__getitem__)

    @property
    def typical(self) -> list[Facts]:
        """The members that have the group's behaviour."""
        behaviour = self.behaviour
        return [mode for mode in self.members if mode["behaviour"] == behaviour]

    @property
    def importance(self) -> float:
        """The members' weights, added as independent evidence is."""
        return math.hypot(*map(_weight, self.members))

    def numbers(self, name: str) -> tuple[int | None, list[int]]:
        """Return its n or m, or None if that is unknown, and the other integers that may be right.

        The surest member speaks for all. A member that rules its number out adds an alternative.
        """
        key = f"{name}_alternatives"
        surest = min(
            self.members,
            key=lambda it: (it[name] is None, not it[key] and it[name] is None, len(it[key])),
        )
        best = surest[name]
        rivals = [
            mode[name]
            for mode in self.members
            if mode[name] is not None and best not in (mode[name], *mode[key])
        ]
        return best, list(dict.fromkeys([*surest[key], *rivals]))


def find_groups(modes: list[Facts]) -> list[Group]:
    """Return the groups of the JSON's modes: those that lock first, and then by importance."""
    members, harmonics = defaultdict(list), defaultdict(list)
    indexed = [mode | {"index": index} for index, mode in enumerate(modes)]
    for mode in sorted(indexed, key=lambda mode: mode["t_start"]):
        if mode["harmonic_of"] is None:
            members[mode["group"]].append(mode)
        else:
            harmonics[modes[mode["harmonic_of"]]["group"]].append(mode)
    groups = [Group(repeats, harmonics[number]) for number, repeats in members.items()]
    groups.sort(key=lambda group: (not group.lock_times, -group.importance))

    least = _MINOR_SHARE * max((group.importance for group in groups), default=0)
    worthy = [
        family
        for family in _find_families(groups)
        if family[0].lock_times or family[0].importance >= least or _is_clear(family[0])
    ]
    told = worthy[: max(_MOST_SENTENCES, sum(bool(group.lock_times) for group in groups))]
    sentence_of = {
        group: number
        for number, family in enumerate(told)
        for group in sorted(family, key=lambda group: group.lead["frequency_hz"])
    }
    ranked = [*sentence_of, *(group for group in groups if group not in sentence_of)]
    letters = string.ascii_uppercase[: max(_MOST_LABELLED, len(sentence_of))]
    labels = dict(zip(ranked, letters, strict=False))
    return [replace(it, label=labels.get(it, ""), sentence=sentence_of.get(it)) for it in ranked]


def main_families(groups: list[Group]) -> list[list[Group]]:
    """Return the groups of each sentence, from the result of `find_groups`."""
    main = itertools.groupby([it for it in groups if it.is_main], lambda group: group.sentence)
    return [list(family) for _, family in main]


def duration(mode: Facts) -> float:
    return float(mode["t_end"] - mode["t_start"])


def cycles(mode: Facts) -> float:
    return float(duration(mode) * mode["frequency_hz"])


def _weight(mode: Facts) -> float:
    """Weigh a mode by its size, its life and its distinctness, so a large blip counts little."""
    coherence = min(mode["peak_coherence"] or 0, _FULL_COHERENCE)
    # The sizes of several diagnostics compare only as shares of each one's largest.
    size = mode.get("relative_rms", mode["rms"]) or 0
    return float(size * math.sqrt(cycles(mode)) * -math.log(1 - coherence**2))


def _find_families(groups: list[Group]) -> list[list[Group]]:
    """Put together lines that run side by side, such as a ladder of Alfvén eigenmodes."""
    families: list[list[Group]] = []
    for group in groups:
        for family in families:
            if _run_side_by_side(group, family[0]):
                family.append(group)
                break
        else:
            families.append([group])
    return families


def _run_side_by_side(a: Group, b: Group) -> bool:
    if a.behaviour != b.behaviour or a.behaviour in ("locking", "broad"):
        return False
    # What is said of a family has no room for repeats, harmonics or alternatives.
    for group in (a, b):
        if len(group.members) > 1 or group.harmonics or group.numbers("n")[1]:
            return False
    shared = min(a.end, b.end) - max(a.start, b.start)
    return bool(
        shared > _FAMILY_TIME * (max(a.end, b.end) - min(a.start, b.start))
        and abs(a.lead["frequency_hz"] / b.lead["frequency_hz"] - 1) < _FAMILY_FREQUENCY
        and (a.lead["n"] is None) == (b.lead["n"] is None)
    )


def _is_clear(group: Group) -> bool:
    clear = [it for it in group.members if (it["peak_coherence"] or 0) >= _CLEAR_COHERENCE]
    return max(map(cycles, clear), default=0) >= _LONG_CYCLES
