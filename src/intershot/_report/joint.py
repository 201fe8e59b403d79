"""One report on several diagnostics of a shot, each of which is searched at its own rate."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from intershot._physics.labels import joined_name
from intershot._physics.modes.lone_channel import sees_mode
from intershot._physics.modes.matching import Match, Sighting
from intershot._physics.modes.merging import merge, renamed
from intershot._reader.combined import channel_names, find_in_parts
from intershot._reader.common_time import Part, make_parts, mismatches
from intershot._reader.flux import equilibrium_slips
from intershot._reader.shot import MIXED_UNITS, Shot, shared_units
from intershot._reader.view import Channels, View, as_names
from intershot._report.findings import (
    Findings,
    as_json,
    covers_whole_shot,
    examine,
    reopened,
    search_as_json,
)
from intershot._report.groups import Facts
from intershot._report.wording import headline

_SUMMED = ("n_channels", "n_awaiting_pairs", "n_chunks", "n_analysed")
_ONE_CHANNEL = "A single channel is not searched, but only compared with the others' modes."


@dataclass(frozen=True)
class JointFindings:
    findings: list[Findings]
    """Each diagnostic's own, on the common clock."""
    facts: Facts
    """The JSON. Its `diagnostics` has that of each of the `findings`."""


def examine_all(
    shots: Sequence[Shot], names: Any, offsets: Any, bad_channels: Channels
) -> JointFindings:
    """Examine each shot as if it were alone, and join what several of them see."""
    parts = make_parts([View.whole(shot) for shot in shots], names, offsets)
    channels = channel_names(parts)
    everyone = [name for own in channels for name in own]
    rows = find_in_parts(parts, everyone, as_names(bad_channels), "bad_channels")
    bad = {everyone[row] for row in rows}
    findings = []
    for part, own in zip(parts, channels, strict=True):
        shot = part.view.shot
        marked = [it for it, name in zip(shot.diagnostic.channels, own, strict=True) if name in bad]
        found = examine(reopened(shot, mask=True, bad_channels=marked), marked, None, part.offset)
        if len(own) == 1 and len(parts) > 1 and found.modes is not None:
            found = replace(found, notes=[_ONE_CHANNEL])
        health, modes = (
            None if it is None else renamed(it, part, own) for it in (found.health, found.modes)
        )
        findings.append(replace(found, health=health, modes=modes))
    reports = [
        {"name": part.name, "offset": part.offset} | as_json(found)
        for part, found in zip(parts, findings, strict=True)
    ]
    facts = _joined_state(shots, reports) | _joined_search(parts, findings, reports)
    facts |= {"notes": _notes(parts, findings, reports), "diagnostics": reports}
    return JointFindings(findings, facts | {"headline": headline(facts), "changes": None})


def _joined_state(shots: Sequence[Shot], reports: list[Facts]) -> Facts:
    """Give the keys that describe the stores. Chunks are counted through them, in their order."""
    chunks, first = defaultdict[str, list[int]](list), 0
    for report in reports:
        for status, indices in report["chunks"].items():
            chunks[status] += [first + index for index in indices]
        first += report["n_chunks"]
    starts, ends = zip(*(it["time_range"] for it in reports), strict=True)
    plasma = [it["has_plasma"] for it in reports if it["has_plasma"] is not None]
    flagged = [channel for it in reports for channel in it["flagged_channels"]]
    units = shared_units([shot.diagnostic for shot in shots])
    facts = {key: value for key, value in reports[0].items() if key not in ("name", "offset")}
    return facts | {
        **{key: sum(it[key] for it in reports) for key in _SUMMED},
        "shot": joined_name(list(shots)),
        "sample_rate": max(it["sample_rate"] for it in reports),
        "time_range": [min(starts), max(ends)],
        "quantity": "signal" if units == MIXED_UNITS else reports[0]["quantity"],
        "units": units,
        "complete": all(it["complete"] for it in reports),
        "running": any(it["running"] for it in reports),
        "length_known": all(it["length_known"] for it in reports),
        "chunks": dict(chunks),
        "has_plasma": any(plasma) if plasma else None,
        "flagged_channels": sorted(flagged, key=lambda channel: -channel["masked"]),
    }


def _joined_search(parts: list[Part], findings: list[Findings], reports: list[Facts]) -> Facts:
    """Give the keys of the search, and say of each entry who sees it and whose size it has."""
    searched = [(at, it.modes) for at, it in enumerate(findings) if it.modes is not None]
    if not searched:
        return search_as_json(None)
    sources = [reports[at] for at, _ in searched]
    merged = merge([found for _, found in searched], [parts[at] for at, _ in searched])
    facts = search_as_json(merged.modes)

    def seen_by(match: Match) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for sighting in sorted(match, key=lambda it: (it.source, it.index)):
            indices[sources[sighting.source]["name"]].append(sighting.index)
        return dict(indices)

    for key in ("modes", "events", "pickup"):
        for entry, match in zip(facts[key], getattr(merged.matches, key), strict=True):
            entry["seen_by"], source = seen_by(match), sources[match[0].source]
            if "rms" in entry:
                entry["diagnostic"] = source["name"]
                entry |= {"quantity": source["quantity"], "units": source["units"]}
    for entry, (lead, *_) in zip(facts["modes"], merged.matches.modes, strict=True):
        found = findings[searched[lead.source][0]]
        entry["seen_by"] |= {name: [] for name in _lone_witnesses(lead, found, parts, findings)}
    for entry, share in zip(facts["modes"], merged.modes["relative_rms"].values, strict=True):
        entry["relative_rms"] = float(share)
    return facts


def _lone_witnesses(
    mode: Sighting, finder: Findings, parts: list[Part], findings: list[Findings]
) -> Iterator[str]:
    """Name the diagnostics that see a mode, but have only one channel that is fit to search."""
    assert finder.modes is not None
    reference = replace(finder.view, rows=np.flatnonzero(finder.modes.channel == mode["reference"]))
    for part, found in zip(parts, findings, strict=True):
        rows = np.flatnonzero([] if found.modes is None else found.modes["is_searched"])
        if len(rows) == 1 and sees_mode(replace(found.view, rows=rows), reference, mode):
            yield part.name


def _notes(parts: list[Part], findings: list[Findings], reports: list[Facts]) -> list[str]:
    notes = mismatches(parts)
    starts, ends = np.transpose([it["time_range"] for it in reports])
    if starts.max() >= ends.min():
        notes.append(
            "The diagnostics have no time in common. If their clocks differ, give offsets."
        )
    # An equilibrium is of use if it is to any one of them.
    if all(slips := [equilibrium_slips(it.view.shot) for it in findings]):
        for slip in dict.fromkeys(slip for own in slips for slip in own):
            names = [it["name"] for it, own in zip(reports, slips, strict=True) if slip in own]
            notes.append(slip if len(names) == len(reports) else f"{', '.join(names)}: {slip}")
    for report in reports:
        if report["n_analysed"] and not covers_whole_shot(report):
            notes.append(f"{report['name']}: The store is incomplete.")
        notes += [f"{report['name']}: {note}" for note in report["notes"]]
    return notes
