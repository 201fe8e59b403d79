"""Fills the page's tables and captions. A row maps the columns' titles to its cells' text."""

import itertools
from statistics import median
from typing import TypeAlias

import numpy as np

from intershot._reader.shot import Shot
from intershot._report import quantities
from intershot._report.groups import Facts, Group, duration
from intershot._report.quantities import amplitude, counted, frequency, listed, seconds, time_span
from intershot._report.wording import frequency_range, possible_numbers
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.status import ChunkStatus

Row: TypeAlias = dict[str, str]

_MOST_NAMES_OF_EVENT, _MOST_NAMES_OF_FLAG, _MOST_LINES = 3, 16, 24
_FLAGS = {
    "flat": "The signal does not vary, or is only rounding residue.",
    "non_finite": "Some samples are NaN or infinite.",
    "low_signal": "The voltage is hardly above the dark level, or is lost in the dark noise.",
    "saturated": "The voltage varies by less than 1 mV, as when an amplifier is at its limit.",
    "clipped": "Many samples are at the highest or the lowest value. Modes are still searched for.",
    "marked_bad": "It was listed as a bad channel.",
    "power_out_of_range": "Its stored cross-power does not fit a float32. The rest is correct.",
}
_REASONS = {
    ChunkStatus.PENDING: "Not read or received yet.",
    ChunkStatus.MISSING: "The input lacks these samples, or they never arrived.",
    ChunkStatus.FAILED: "The samples could not be read or analysed.",
    ChunkStatus.SKIPPED: "Left out on purpose, since it is outside source.time_range.",
    ChunkStatus.RECEIVED: "The samples are stored, but not analysed yet.",
    ChunkStatus.TOO_SHORT: "The chunk is shorter than two segments. Its samples are stored.",
}


def filled_columns(rows: list[Row]) -> list[str]:
    """Return the titles of the columns in which any row has text."""
    return [title for title in rows[0] if any(row[title] for row in rows)]


def group_row(facts: Facts, group: Group) -> Row:
    """Describe a group. Its size and place are those of its leading member."""
    lead, members = group.lead, group.members
    story = [group.behaviour]
    if locks := group.lock_times:
        story = [f"locks at {listed([quantities.time_digits(facts, it) for it in locks], 3)} s"]
    if len(members) > 1:
        life = seconds(median(map(duration, members)))
        story.append(f"{quantities.how_often(len(members))} for about {life}")
    if group.harmonics:
        highest = max(mode["frequency_hz"] for mode in group.harmonics)
        story.append(f"harmonics up to {frequency(highest, 2)}")
    return {
        "Mode": group.label,
        "Time": time_span(facts, group.start, group.end),
        "Frequency": frequency_range(group),
        "Behaviour": ", ".join(story),
        "n": _number_cell(facts, group, "n"),
        "m": _number_cell(facts, group, "m"),
        "RMS": "" if lead["rms"] is None else _size(facts, lead),
        "Coherence": "" if lead["peak_coherence"] is None else f"{lead['peak_coherence']:.2f}",
        "Place": _place(group.located),
        "Seen by": ", ".join(
            dict.fromkeys(it for mode in members for it in mode.get("seen_by", ()))
        ),
    }


def _place(mode: Facts) -> str:
    place = []
    if mode["R"] is not None:
        place += [f"R = {mode['R']:.3f} m", f"z = {mode['z']:z.3f} m"]
    if mode["k_z_rad_per_m"] is not None:
        place.append(f"k_z = {mode['k_z_rad_per_m']:+z.1f} rad/m")
    if mode.get("inversion_radius_m") is not None:
        place.append(f"inverts at {mode['inversion_radius_m']:.3f} m")
    if mode.get("q") is not None:
        place.append(f"q = {mode['q']:.2f}")
    return ", ".join(place)


def _size(facts: Facts, entry: Facts) -> str:
    """Write an entry's RMS. In a report on several diagnostics, it has units of its own."""
    size = amplitude(facts | entry, entry["rms"])
    return f"{size} in {entry['diagnostic']}" if "diagnostic" in entry else size


def _number_cell(facts: Facts, group: Group, name: str) -> str:
    """Give n or m. It is "unknown" only in a shot in which another mode has one."""
    if text := possible_numbers(*group.numbers(name)):
        return text
    key = f"{name}_alternatives"
    return "unknown" if any(it[name] is not None or it[key] for it in facts["modes"]) else ""


def structure_caption(facts: Facts, mode: Facts) -> str:
    """Say which mode a picture shows, and how well its numbers fit or what its phases refer to."""
    time = time_span(facts, mode["t_start"], mode["t_end"])
    entry = mode.get("entry", mode["index"])
    sentences = [f"{frequency(mode['frequency_hz'])}, {time} (mode {entry} in the JSON)."]
    if mode["residual_rad"] is None:
        sentences.append(f"Phases are relative to channel {mode['reference']}.")
    elif mode["n"] is None and mode["m"] is None:
        sentences.append("The array cannot tell its numbers.")
    else:
        measured = ("n",) if mode.get("m_from_q") else ("n", "m")
        fitted = " and ".join(f"{it} = {mode[it]}" for it in measured if mode[it] is not None)
        sentences.append(f"The fit of {fitted} has a residual of {mode['residual_rad']:.2f} rad.")
        if mode["n"] is not None and mode["n_runner_up"] is not None:
            residual = f"{mode['runner_up_residual_rad']:.2f} rad"
            sentences.append(f"Next best is n = {mode['n_runner_up']}, with {residual}.")
    return " ".join(sentences)


def event_row(facts: Facts, event: Facts) -> Row:
    names, radius = event["channels"], event["inversion_radius_m"]
    is_few = 0 < len(names) <= _MOST_NAMES_OF_EVENT
    channels = ", ".join(names) if is_few else counted(len(names), "channel")
    return {
        "Time": f"{quantities.time_digits(facts, event['time'])} s",
        "Kind": event["kind"],
        "Length": seconds(event["duration_s"]),
        "Seen by": f"{', '.join(event['seen_by'])} ({channels})"
        if "seen_by" in event
        else channels,
        "Inversion": "" if radius is None else f"R = {radius:.3f} m",
    }


def pickup_lines(facts: Facts) -> str:
    """List the lines of pick-up, each with its RMS, or return "" if there is none."""
    lines = [
        f"{frequency(line['frequency_hz'], 4)} ({_size(facts, line)})" for line in facts["pickup"]
    ]
    return listed(lines, _MOST_LINES) if lines else ""


def flag_rows(facts: Facts) -> list[Row]:
    """Explain each flag that occurs, and name its channels with their share of the time."""
    rows = []
    for flag, meaning in _FLAGS.items():
        if flag == "low_signal" and facts["has_plasma"] is False:
            continue
        shares = {it["name"]: it["flags"].get(flag) for it in facts["flagged_channels"]}
        names = [
            name if share == 1 else f"{name} ({100 * share:.3g} %)"
            for name, share in shares.items()
            if share
        ]
        if names:
            channels = listed(names, _MOST_NAMES_OF_FLAG)
            rows.append({"Flag": flag.replace("_", " "), "Meaning": meaning, "Channels": channels})
    return rows


def lost_rows(facts: Facts, shot: Shot) -> list[Row]:
    """Give each span of time that was not searched, with the reason, in time order."""
    lost = []
    unfinished = np.setdiff1d(np.arange(len(shot.statuses)), shot.finished).tolist()
    # Neighbouring chunks have the same difference between their index and their place in the list.
    for (status, _), run in itertools.groupby(
        enumerate(unfinished), lambda pair: (int(shot.statuses[pair[1]]), pair[1] - pair[0])
    ):
        chunks = [chunk for _, chunk in run]
        span = shot.t_start[chunks[0]], shot.t_end[chunks[-1]]
        lost.append((*span, _REASONS[ChunkStatus(status)], str(ChunkSet.of(chunks))))
    jumps = shot.t_start[1:] - shot.t_end[:-1]
    for chunk in np.flatnonzero(jumps * shot.sample_rate > 0.5):
        lost.append((shot.t_end[chunk], shot.t_start[chunk + 1], "The input's time jumps.", ""))
    return [
        {"Time": time_span(facts, start, end), "Reason": reason, "Chunks": indices}
        for start, end, reason, indices in sorted(lost)
    ]


def limits(facts: Facts, *, has_angles: bool) -> list[str]:
    """Say what the search could not have seen."""
    sentences = []
    if searched := facts["searched"]:
        low, high = (frequency(limit) for limit in searched["frequency_hz"])
        sentences += [
            f"Modes below {low} or above {high}. A faster one would show at an aliased frequency.",
            f"Modes that last under {searched['fewest_cycles']} cycles, or under "
            f"{seconds(searched['shortest_s'])}. So a mode that never rotates is not found.",
            "Modes that only one channel sees.",
        ]
        if n_left_out := facts["n_channels"] - searched["n_channels"]:
            sentences.append(f"Anything in {counted(n_left_out, 'channel')} unfit to be searched.")
        if not has_angles:
            sentences.append("Mode numbers, since the channels have no phi or theta.")
    return sentences
