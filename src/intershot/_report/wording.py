"""Putting a report's JSON into words, for the terminal and for the page."""

from typing import Any

from intershot._plots.text import frequency_text

_MODES_IN_DIGEST = 5
# A mode's first and last frequency are shown if they differ by more than this share of its mean.
_CHIRP_SHARE = 0.05


def digest(facts: dict[str, Any]) -> str:
    """Return a few lines for the terminal: the headlines, the notes and the strongest modes."""
    lines = [*headlines(facts).values(), *facts["notes"]]
    for index, mode in enumerate(facts["modes"][:_MODES_IN_DIGEST]):
        cells = [cell for cell in mode_cells(mode, facts).values() if cell]
        lines.append(f"  {index}: {', '.join(cells)}")
    if len(facts["modes"]) > _MODES_IN_DIGEST:
        lines.append(f"  and {len(facts['modes']) - _MODES_IN_DIGEST} weaker")
    return "\n".join(lines)


def headlines(facts: dict[str, Any]) -> dict[str, str]:
    """Return one sentence for each section of the page, by the section's anchor."""
    sentences = {"chunks": _chunks_headline(facts)}
    if facts["n_analysed"]:
        sentences["channels"] = _channels_headline(facts)
        sentences["modes"] = _modes_headline(facts)
    return sentences


def _chunks_headline(facts: dict[str, Any]) -> str:
    if facts["complete"]:
        state = "Complete"
    elif facts["running"]:
        state = "Running"
    else:
        state = "Incomplete"
    counts = [
        f"{len(indices)} {status.replace('_', ' ')}"
        for status, indices in facts["chunks"].items()
        if indices
    ]
    tail = "" if facts["length_known"] else ", and the stream's end has not arrived"
    return f"{state}: {_counted(facts['n_chunks'], 'chunk')} ({', '.join(counts)}){tail}."


def _channels_headline(facts: dict[str, Any]) -> str:
    n_channels, n_flagged = facts["n_channels"], len(facts["flagged_channels"])
    n_bad = sum(channel["bad"] for channel in facts["flagged_channels"])
    others = []
    if n_bad:
        others.append(f"{n_bad} bad")
    if n_flagged > n_bad:
        others.append(f"{n_flagged - n_bad} flagged at times")
    sound = f"{n_channels - n_flagged} of {n_channels} channels are sound"
    return f"{sound} ({', '.join(others)})." if others else f"{sound}."


def _modes_headline(facts: dict[str, Any]) -> str:
    n_modes = len(facts["modes"])
    return f"{_counted(n_modes, 'coherent mode')}." if n_modes else "No coherent mode."


def mode_cells(mode: dict[str, Any], facts: dict[str, Any]) -> dict[str, str]:
    """Return a mode's row in the table, by the columns' titles. What is unknown is ""."""
    start, end = mode["frequency_start_hz"], mode["frequency_end_hz"]
    frequency = frequency_text(mode["frequency_hz"])
    if abs(end - start) > _CHIRP_SHARE * mode["frequency_hz"]:
        frequency += f" ({frequency_text(start)} to {frequency_text(end)})"
    if facts["quantity"] != "signal":  # It is a relative fluctuation, such as dT/T.
        size = f"{100 * mode['rms']:.2g} %"
    elif facts["units"] == "1":
        size = f"{mode['rms']:.3g}"
    else:
        size = f"{mode['rms']:.3g} {facts['units']}"
    has_centre, wavenumber = mode["R"] is not None, mode["k_z_rad_per_m"]
    return {
        "Frequency": frequency,
        "Time": f"{round(mode['t_start'], 9):.6g} to {round(mode['t_end'], 9):.6g} s",
        "Size": f"RMS {size}",
        "Centre": f"R = {mode['R']:.3f} m, z = {mode['z']:z.3f} m" if has_centre else "",
        "Wavenumber": "" if wavenumber is None else f"k_z = {wavenumber:+z.1f} rad/m",
        "Note": "" if mode["harmonic_of"] is None else f"harmonic of {mode['harmonic_of']}",
    }


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
