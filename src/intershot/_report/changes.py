"""How a shot differs from the shot before: as JSON, in sentences, and as a part of its page.

The comparison needs only the two shots' findings. So it can be made again when the shot before
ends later, and put into a page that is already drawn.
"""

import html
import json
import math
import os
import re
from collections.abc import Collection
from functools import partial
from pathlib import Path

from intershot._report.files import write_file
from intershot._report.findings import covers_whole_shot
from intershot._report.groups import Facts, Group, find_groups
from intershot._report.quantities import frequency, listed
from intershot.pipelines.catalogue import Outcome, State
from intershot.pipelines.catalogue.order import Neighbours
from intershot.pipelines.catalogue.record import JSON_SUFFIX, PAGE_SUFFIX, beside, read_json
from intershot.pipelines.store.reading import Store

# Two modes may be one if their bands are within this factor. The plasma's rotation differs from
# shot to shot, so more is allowed if they are known to have the same n.
_NEAR, _NEAR_WITH_SAME_N = 1.2, 1.5
# A search may list one line as two modes. The second is not new if it is within this factor.
_SAME_LINE = 1.03
# An amplitude has changed if it differs by this factor.
_STRONGER = 1.5
_MOST_MODES, _MOST_NAMES = 3, 6
# The first release's modes lack these.
_DEFAULTS: Facts = {"n_alternatives": [], "m_alternatives": [], "behaviour": "steady"}

_START, _END = "<!-- changes -->", "<!-- /changes -->"
_SECTION = re.compile(f"{_START}.*?{_END}", re.DOTALL)


def find_shot_before(store: Path, neighbours: Neighbours | None = None) -> Outcome | None:
    """Return the shot with which a store's report compares it, if the store is in a folder."""
    if not os.path.isabs(store) or not store.is_dir():  # noqa: PTH117  (it may be a URL)
        return None
    neighbours = neighbours or Neighbours(store)
    own = neighbours.look()
    return neighbours.before(own) if own else None


def compare(facts: Facts, channels: Collection[str], before: Outcome | None) -> Facts | None:
    """Return the JSON's `changes`. A shot that shows nothing, or has none before it, has None."""
    if before is None or facts["has_plasma"] is False or not facts["searched"]:
        return None
    # The record alone has the modes, but not their units or what was searched.
    earlier = (before.store and read_json(beside(before.store, JSON_SUFFIX))) or {}
    has_same_units = earlier.get("units", facts["units"]) == facts["units"]
    now, then = find_groups(facts["modes"]), find_groups(_completed(before.modes))
    partners = _pair_up(now, then)
    pairs = [(group, partners[group]) for group in now if group in partners]
    is_among = partial(_is_among, has_same_units=has_same_units)
    new = [it for it in now if it not in partners and not is_among(it, then)]
    gone = [it for it in then if it not in partners.values() and not is_among(it, now)]
    maybe_new = [it for it in new if not _was_searched_for(it, earlier)]
    maybe_gone = [
        it for it in gone if not (covers_whole_shot(facts) and _was_searched_for(it, facts))
    ]
    ratios = [(a, _rms(a) / _rms(b)) for a, b in pairs if _rms(b) and has_same_units]
    locked = [
        it for it in now if it.lock_times and not (it in partners and partners[it].lock_times)
    ]
    bad = [channel["name"] for channel in facts["flagged_channels"] if channel["bad"]]
    return {
        "before": before.name.rpartition("/")[2],
        "before_number": before.number,
        "before_store": str(before.store),
        "before_is_complete": before.state in (State.COMPLETE, State.RUNNING),
        "new": [_entry(group) for group in new if group not in maybe_new],
        "gone": [_entry(group) for group in gone if group not in maybe_gone],
        "maybe_new": [_entry(group) for group in maybe_new],
        "maybe_gone": [_entry(group) for group in maybe_gone],
        "stronger": [_entry(it) | {"ratio": ratio} for it, ratio in ratios if ratio >= _STRONGER],
        "weaker": [_entry(it) | {"ratio": by} for it, by in ratios if 0 < by <= 1 / _STRONGER],
        "locked": [_entry(group) for group in locked],
        "no_longer_locked": [_entry(a) for a, b in pairs if b.lock_times and not a.lock_times],
        "went_bad": [name for name in bad if name not in before.bad_channels],
        "no_longer_bad": [it for it in before.bad_channels if it in channels and it not in bad],
    }


def describe_changes(facts: Facts) -> list[str]:
    """Give the comparison as one line of the printed digest, or as none."""
    changes = facts.get("changes")
    return [" ".join([f"{_title(changes)}:", *_sentences(changes)])] if changes else []


def section(facts: Facts) -> str:
    """Return the comparison's HTML, between the marks by which `amend` finds it again."""
    if not (changes := facts.get("changes")):
        return _START + _END
    items = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in _sentences(changes))
    title = f'<li class="aside">{html.escape(_title(changes))}</li>'
    return f'{_START}<ul class="lead changes" id="changes">{title}{items}</ul>{_END}'


def amend(store: Path, before: Outcome | None) -> Facts | None:
    """Have the report beside a store compare it with `before`, and return its JSON if that is news.

    An earlier release's report, which has no comparison, stays as it is.
    """
    file, page = beside(store, JSON_SUFFIX), beside(store, PAGE_SUFFIX)
    facts = read_json(file)
    if facts is None or "changes" not in facts:
        return None
    channels = Store(store).read("channel").tolist()
    amended = facts | {"changes": compare(facts, channels, before)}
    if amended == facts:
        return None
    if page.is_file():
        text = page.read_text(encoding="utf-8", errors="replace")
        if (changed := _SECTION.sub(lambda _: section(amended), text, count=1)) != text:
            write_file(page, changed)
    write_file(file, json.dumps(amended, indent=1, allow_nan=False) + "\n")
    return amended


def _completed(modes: list[Facts]) -> list[Facts]:
    return [
        mode
        | {key: it for key, it in (_DEFAULTS | {"group": index}).items() if mode.get(key) is None}
        for index, mode in enumerate(modes)
    ]


def _pair_up(now: list[Group], then: list[Group]) -> dict[Group, Group]:
    """Give each mode at most one of the shot before, the nearest in frequency and time first."""
    candidates = [(a, b) for a in now for b in then if _may_be_one(a, b)]

    def distance(pair: tuple[Group, Group]) -> tuple[float, float]:
        a, b = pair
        steps = abs(math.log(_frequency(a) / _frequency(b))) // math.log(_SAME_LINE)
        return steps, abs(a.start - b.start) + abs(a.end - b.end)

    partners: dict[Group, Group] = {}
    for a, b in sorted(candidates, key=distance):
        if a not in partners and b not in partners.values():
            partners[a] = b
    return partners


def _may_be_one(a: Group, b: Group, near: float | None = None) -> bool:
    for name in ("n", "m"):
        ours, theirs = ({best, *rest} - {None} for best, rest in (a.numbers(name), b.numbers(name)))
        if ours and theirs and not ours & theirs:
            return False
    n = a.numbers("n")[0]
    near = near or (_NEAR_WITH_SAME_N if n is not None and n == b.numbers("n")[0] else _NEAR)
    (low, high), (other_low, other_high) = _band(a), _band(b)
    return low <= near * other_high and other_low <= near * high


def _is_among(group: Group, others: list[Group], *, has_same_units: bool) -> bool:
    """Tell whether a mode may be a mere piece of a line that the other shot has too."""
    return any(
        _may_be_one(group, other, _SAME_LINE)
        and (other.lock_times or not group.lock_times)
        and not (has_same_units and _rms(group) >= _STRONGER * _rms(other) > 0)
        for other in others
    )


def _was_searched_for(group: Group, report: Facts) -> bool:
    """Tell whether a report's search took in a mode's frequency, as far as the report says."""
    low, high = (report.get("searched") or {}).get("frequency_hz", (0, math.inf))
    return bool(low <= _band(group)[1] and _band(group)[0] <= high)


def _band(group: Group) -> tuple[float, float]:
    """Return where a mode begins and has its power. One that locks ends below every other."""
    values = [it[key] for it in group.members for key in ("frequency_hz", "frequency_start_hz")]
    known = [value for value in values if value]
    return min(known, default=0.0), max(known, default=0.0)


def _frequency(group: Group) -> float:
    return float(group.lead["frequency_hz"]) or math.ulp(1.0)


def _rms(group: Group) -> float:
    return float(group.lead["rms"] or 0)


def _entry(group: Group) -> Facts:
    lead, numbers = group.lead, {name: group.numbers(name) for name in ("n", "m")}
    return {
        "mode": lead["index"],
        **{key: lead[key] for key in ("frequency_hz", "rms", "t_lock")},
        **{name: None if others else best for name, (best, others) in numbers.items()},
    }


def _title(changes: Facts) -> str:
    name, number = changes["before"], changes["before_number"]
    if number is not None and str(number) not in name:
        name = f"{name} of shot {number}"
    doubt = "" if changes["before_is_complete"] else ", which is incomplete"
    return f"Compared with {name}{doubt}"


def _sentences(changes: Facts) -> list[str]:
    both = [mode for mode in changes["new"] if mode in changes["locked"]]
    predicates = {
        "both": ("is new, and has locked", "are new, and have locked"),
        "locked": ("has locked", "have locked"),
        "new": ("is new", "are new"),
        "gone": ("is gone", "are gone"),
        "maybe_new": ("lies outside the earlier search", "lie outside the earlier search"),
        "maybe_gone": ("may be gone, or outside this search",) * 2,
        "stronger": ("is stronger", "are stronger"),
        "weaker": ("is weaker", "are weaker"),
        "no_longer_locked": ("no longer locks", "no longer lock"),
    }
    sentences = []
    for kind, (singular, plural) in predicates.items():
        modes = both if kind == "both" else [it for it in changes.get(kind, ()) if it not in both]
        if modes:
            where = listed([_label(mode) for mode in modes], _MOST_MODES)
            noun, verb = ("mode", singular) if len(modes) == 1 else ("modes", plural)
            sentences.append(f"The {noun} at {where} {verb}.")
    sentences = sentences or ["The modes are much the same."]
    for kind, verb in (("went_bad", "went bad"), ("no_longer_bad", "recovered")):
        if names := changes[kind]:
            noun = "Channel" if len(names) == 1 else "Channels"
            sentences.append(f"{noun} {listed(names, _MOST_NAMES)} {verb}.")
    return sentences


def _label(mode: Facts) -> str:
    details = [] if mode["n"] is None else [f"n = {mode['n']}"]
    if "ratio" in mode:
        details.append(f"{float(format(mode['ratio'], '.2g')):g} times the amplitude")
    return frequency(mode["frequency_hz"]) + (f" ({', '.join(details)})" if details else "")
