"""Puts a report's JSON into the sentences with which the page and the terminal's digest begin."""

from itertools import pairwise
from statistics import median

from intershot._report import quantities
from intershot._report.changes import describe_changes
from intershot._report.findings import covers_whole_shot
from intershot._report.groups import Facts, Group, cycles, duration, find_groups, main_families
from intershot._report.quantities import counted, frequency, listed, numeral, time_digits, time_span

_MOST_ALTERNATIVES, _MOST_LINES, _MOST_NAMES, _MOST_TIMES = 3, 3, 6, 3
# Repeats that are shorter than this, in s, are called bursts.
_BURST_S = 0.01
# Events have a period if most of their intervals are within this share of it.
_PERIOD_SHARE = 0.25
# Repeats whose frequencies are within this share of each other are given one frequency.
_SAME_FREQUENCY = 0.03
_VERBS = {"steady": "ran", "chirping": "chirped", "slowing": "slowed"}


def digest(facts: Facts) -> str:
    """Return the page's sentences for the terminal, one on each line."""
    lines = [*warnings(facts).values(), *findings(facts), *describe_changes(facts), *facts["notes"]]
    return "\n".join([*lines, *reassurances(facts).values()])


def headline(facts: Facts) -> str:
    """Return the one line that stands for the report in a list of shots."""
    first = [*findings(facts), *facts["notes"]][:1]
    return " ".join(filter(None, [warnings(facts).get("channels"), *first]))


def findings(facts: Facts) -> list[str]:
    """Say what happened in the shot: its main modes, its events, reversed coils and pick-up."""
    return [sentence for _, sentence in anchored_findings(facts, find_groups(facts["modes"]))]


def anchored_findings(facts: Facts, groups: list[Group]) -> list[tuple[list[Group] | str, str]]:
    """Return each sentence of `findings` after its groups, or after the anchor of its section."""
    sentences: list[tuple[list[Group] | str, str]] = [
        (it, _describe_group(facts, it[0]) if len(it) == 1 else _describe_family(facts, it))
        for it in main_families(groups)
    ]
    if n_minor := sum(not group.is_main for group in groups):
        what = "mode was" if n_minor == 1 else "modes were"
        sentences.append(("modes", f"{_capital(numeral(n_minor))} lesser {what} found too."))
    if not groups and facts["searched"]:
        sentences.append(("limits", "No coherent mode was found."))
    elif not groups and facts["n_analysed"] and not facts["notes"]:
        sentences.append(("chunks", "The record is too short to be searched for modes."))
    for kind in ("crash", "burst"):
        if events := [event for event in facts["events"] if event["kind"] == kind]:
            sentences.append(("events", _describe_events(facts, events)))
    if names := facts["reversed_channels"]:
        verb = "seems" if len(names) == 1 else "seem"
        noun = "" if not names[0].isdigit() else "Channel " if len(names) == 1 else "Channels "
        sentence = f"{noun}{listed(names, _MOST_NAMES)} {verb} to be wired in reverse"
        sentences.append(("channels", f"{sentence}, and the mode numbers allow for that."))
    if facts["pickup"]:
        sentences.append(("pickup", _describe_pickup(facts["pickup"])))
    return sentences


def warnings(facts: Facts) -> dict[str, str]:
    """Say what is wrong with the record, by the anchor of the section that has the details."""
    is_on_course = facts["complete"] or (facts["running"] and covers_whole_shot(facts))
    sentences = {} if is_on_course else {"chunks": _describe_chunks(facts)}
    if facts["has_plasma"] is False:
        where = "" if covers_whole_shot(facts) else " in the part that is analysed"
        sentences["channels"] = f"There was no plasma{where}: the channels stay dark."
    elif 2 * sum(channel["bad"] for channel in facts["flagged_channels"]) > facts["n_channels"]:
        sentences["channels"] = _describe_channels(facts)
    return sentences


def reassurances(facts: Facts) -> dict[str, str]:
    """Describe the channels' health and the completeness, unless `warnings` does."""
    sentences = {"channels": _describe_channels(facts)} if facts["n_analysed"] else {}
    sentences["chunks"] = _describe_chunks(facts)
    return {key: text for key, text in sentences.items() if key not in warnings(facts)}


def _describe_group(facts: Facts, group: Group) -> str:
    """Say what a mode and its repeats did, and then what is uncertain about its numbers."""
    typical = group.typical
    is_one_story = len(typical) == 1 and 2 * cycles(typical[0]) > sum(map(cycles, group.members))
    told = typical if group.lock_times or is_one_story else group.members
    subject = _subject(told, _sure_numbers(group), is_broad=group.behaviour == "broad")
    sentences = [f"{subject} {_predicate(facts, group, told)}{_harmonics(group)}."]
    if others := [mode for mode in group.members if mode not in told]:
        when = time_span(facts, others[0]["t_start"], others[-1]["t_end"], "and")
        how_often = "" if len(others) == 1 else f" {quantities.how_often(len(others))}"
        sentences.append(f"It was also seen{how_often} between {when}.")
    whose = "their" if _are_bursts(told) else "its"
    return " ".join([*sentences, *_whereabouts(group.located, whose), *_doubts(group, whose)])


def _whereabouts(mode: Facts, whose: str) -> list[str]:
    """Say where a mode lies, if that is known from an equilibrium or from a second diagnostic."""
    radius, q = mode.get("inversion_radius_m"), mode.get("q")
    if mode["R"] is None or (q is None and len(mode.get("seen_by", ())) < 2):
        return []
    place = f"centre is at R = {mode['R']:.2f} m"
    if radius is not None:
        place = f"phase inverts at R = {radius:.2f} m"
    if q is not None:
        place += f", where q = {q:.2f}" + (f" gives {whose} m" if mode["m_from_q"] else "")
    return [f"{_capital(whose)} {place}."]


def _describe_family(facts: Facts, family: list[Group]) -> str:
    modes = [group.lead for group in family]
    subject = f"{_capital(numeral(len(modes)))} modes"
    if modes[0]["n"] is not None:
        subject += f" with n = {listed([mode['n'] for mode in modes], len(modes))}"
    verb = _VERBS[family[0].behaviour]
    band = quantities.frequency_span(modes[0]["frequency_hz"], modes[-1]["frequency_hz"])
    time = time_span(facts, min(it.start for it in family), max(it.end for it in family))
    return f"{subject} {verb} side by side at {band}, from {time}."


def frequency_range(group: Group) -> str:
    """Give a group's frequency, its band if it is broad, or its usual first and last frequency."""
    modes, behaviour = group.typical, group.behaviour
    if behaviour in ("steady", "broad"):
        centres = [mode["frequency_hz"] for mode in modes]
        reach = median(mode["bandwidth_hz"] or 0 for mode in modes) / 2
        low, high = max(0, min(centres) - reach), max(centres) + reach
        if high - low < _SAME_FREQUENCY * high:
            return frequency(median(centres))
        return quantities.frequency_span(low, high)
    # Repeats may chirp either way, and the median of those would not chirp at all.
    direction = _rises(max(modes, key=cycles))
    alike = [mode for mode in modes if _rises(mode) == direction]
    first, last = (median(it[f"frequency_{end}_hz"] for it in alike) for end in ("start", "end"))
    return quantities.frequency_span(first, 0 if behaviour == "locking" else last)


def possible_numbers(best: int | None, alternatives: list[int]) -> str:
    """Give a mode number with its alternatives, such as "-9 (or -15)", or "" if none fits."""
    others = listed(alternatives, _MOST_ALTERNATIVES, "or") if alternatives else ""
    if best is None:
        return others
    return f"{best} (or {others})" if others else str(best)


def _rises(mode: Facts) -> bool:
    return bool(mode["frequency_end_hz"] > mode["frequency_start_hz"])


def _subject(modes: list[Facts], label: str, *, is_broad: bool) -> str:
    words = ["broad"] if is_broad else []
    words += [label] if label else []
    if not _are_bursts(modes):
        return " ".join(["An" if label and not is_broad else "A", *words, "mode"])
    # A plain "burst" is an event, such as an ELM.
    return " ".join([_capital(numeral(len(modes))), *(words or ["coherent"]), "bursts"])


def _are_bursts(modes: list[Facts]) -> bool:
    return len(modes) > 1 and median(map(duration, modes)) < _BURST_S


def _predicate(facts: Facts, group: Group, told: list[Facts]) -> str:
    start, end = told[0]["t_start"], max(mode["t_end"] for mode in told)
    if locks := group.lock_times:
        first = frequency(median(mode["frequency_start_hz"] for mode in told), 2)
        times = [time_digits(facts, time, time - start) for time in locks]
        onset = time_digits(facts, start, locks[0] - start)
        appeared = f"appeared at {onset} s, " if len(told) == 1 else ""
        if start - facts["time_range"][0] < 0.02 * (end - start):
            appeared = ""
        when = f"at {listed(times, len(times))} s"
        if len(locks) > _MOST_TIMES:
            when = f"{len(locks):,} times between {time_span(facts, locks[0], locks[-1], 'and')}"
        return f"{appeared}slowed from {first} and locked {when}"
    between, band = f"between {time_span(facts, start, end, 'and')}", frequency_range(group)
    how_often = "" if len(told) == 1 or _are_bursts(told) else f" {quantities.how_often(len(told))}"
    if group.behaviour in ("chirping", "slowing"):
        return f"{_VERBS[group.behaviour]} from {band}{how_often} {between}"
    if len(told) > 1:
        return f"came{how_often} at {band} {between}"
    verb = "covered" if group.behaviour == "broad" else "ran at"
    return f"{verb} {band} from {time_span(facts, start, end)}"


def _harmonics(group: Group) -> str:
    fundamentals = [mode["harmonic_of"] for mode in group.harmonics]
    if len(set(fundamentals)) < len(fundamentals):
        return ", with harmonics"
    return ", with a harmonic" if fundamentals else ""


def _sure_numbers(group: Group) -> str:
    """Return those of a group's numbers that have no alternative, such as "m/n = 2/1"."""
    sure = {}
    for name in ("m", "n"):
        best, alternatives = group.numbers(name)
        if best is not None and not alternatives:
            sure[name] = str(best)
    return f"{'/'.join(sure)} = {'/'.join(sure.values())}" if sure else ""


def _doubts(group: Group, whose: str) -> list[str]:
    """Give a sentence for each number that has alternatives, or one if no number fits at all."""
    numbers, sentences = {name: group.numbers(name) for name in ("n", "m")}, []
    for name, (best, alternatives) in numbers.items():
        others = possible_numbers(None, alternatives)
        if best is None and alternatives:
            sentences.append(f"The array cannot tell {whose} {name}, which could be {others}.")
        elif alternatives:
            sentences.append(f"{_capital(whose)} {name} is probably {best}, but could be {others}.")
    was_fitted = any(mode["residual_rad"] is not None for mode in group.members)
    if was_fitted and all(found == (None, []) for found in numbers.values()):
        sentences.append(f"No mode number fits {whose} phases.")
    return sentences


def _describe_events(facts: Facts, events: list[Facts]) -> str:
    """Describe events of one kind: how many, when, how regularly, and where they invert."""
    times, is_crash = [event["time"] for event in events], events[0]["kind"] == "crash"
    if len(events) == 1:
        subject = "A crash, such as a sawtooth's," if is_crash else "A burst, such as an ELM,"
    else:
        kind = "crashes, such as sawteeth," if is_crash else "bursts, such as ELMs,"
        subject = f"{_capital(numeral(len(events)))} {kind}"
    if len(events) <= _MOST_TIMES:
        when = f"at {listed([time_digits(facts, time) for time in times], len(times))} s"
    else:
        when = f"between {time_span(facts, times[0], times[-1], 'and')}"
        intervals = [later - earlier for earlier, later in pairwise(times)]
        period = median(intervals)
        if median(abs(interval - period) for interval in intervals) < _PERIOD_SHARE * period:
            when += f", about every {quantities.seconds(period)}"
    radii = [it["inversion_radius_m"] for it in events if it["inversion_radius_m"] is not None]
    where = f", with the inversion at R = {median(radii):.2f} m" if radii else ""
    return f"{subject} came {when}{where}."


def _describe_pickup(lines: list[Facts]) -> str:
    values = sorted(line["frequency_hz"] for line in lines)
    if len(values) == 1:
        return f"A steady line at {frequency(values[0])} is pick-up, and was set aside."
    if len(values) <= _MOST_LINES:
        texts, unit = quantities.frequencies(values, 3)
        where = f"at {listed(texts, len(texts))} {unit}"
    else:
        where = f"from {quantities.frequency_span(values[0], values[-1])}"
    return f"{_capital(numeral(len(values)))} steady lines {where} are pick-up, and were set aside."


def _describe_chunks(facts: Facts) -> str:
    if facts["n_awaiting_pairs"] and covers_whole_shot(facts):
        if facts["running"]:
            return "The whole shot was searched, while the run was still storing its pairs."
        lacking = counted(facts["n_awaiting_pairs"], "chunk")
        return f"The whole shot was searched, but the store lacks the pairs of {lacking}."
    state = "Complete" if facts["complete"] else "Running" if facts["running"] else "Incomplete"
    counts = [
        f"{len(indices)} {status.replace('_', ' ')}"
        for status, indices in facts["chunks"].items()
        if indices
    ]
    tail = "" if facts["length_known"] else ", and the stream's end has not arrived"
    return f"{state}: {counted(facts['n_chunks'], 'chunk')} ({', '.join(counts)}){tail}."


def _describe_channels(facts: Facts) -> str:
    n_channels, n_flagged = facts["n_channels"], len(facts["flagged_channels"])
    n_bad = sum(channel["bad"] for channel in facts["flagged_channels"])
    others = []
    if n_bad:
        others.append(f"{n_bad} bad")
    if n_flagged > n_bad:
        others.append(f"{n_flagged - n_bad} flagged at times")
    sound = f"{n_channels - n_flagged} of {n_channels} channels are sound"
    return f"{sound} ({', '.join(others)})." if others else f"{sound}."


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
