"""The findings in words, for the page and the terminal."""

from typing import Any

from intershot._plots.text import frequency_text

_MODES_IN_DIGEST = 5
_CHIRP_SHARE = 0.05


def digest(facts: dict[str, Any]) -> str:
    lines = [*verdicts(facts).values(), *facts["notes"]]
    for index, mode in enumerate(facts["modes"][:_MODES_IN_DIGEST]):
        lines.append(f"  {index}: {', '.join(filter(None, mode_cells(mode, facts).values()))}")
    if len(facts["modes"]) > _MODES_IN_DIGEST:
        lines.append(f"  and {len(facts['modes']) - _MODES_IN_DIGEST} weaker")
    return "\n".join(lines)


def verdicts(facts: dict[str, Any]) -> dict[str, str]:
    counts = [f"{len(it)} {name.replace('_', ' ')}" for name, it in facts["chunks"].items() if it]
    state = "Complete" if facts["complete"] else "Running" if facts["running"] else "Incomplete"
    tail = "" if facts["length_known"] else ", and the stream's end has not arrived"
    n_bad = sum(channel["bad"] for channel in facts["flagged_channels"])
    n_unsteady, n_modes = len(facts["flagged_channels"]) - n_bad, len(facts["modes"])
    sound = (
        f"{facts['n_channels'] - n_bad - n_unsteady} of {facts['n_channels']} channels are sound"
    )
    others = [f"{n_bad} bad"] * bool(n_bad) + [f"{n_unsteady} flagged at times"] * bool(n_unsteady)
    words = {
        "chunks": f"{state}: {_counted(facts['n_chunks'], 'chunk')} ({', '.join(counts)}){tail}."
    }
    if facts["n_analysed"]:
        words["channels"] = sound + f" ({', '.join(others)})" * bool(others) + "."
        words["modes"] = (
            f"{_counted(n_modes, 'coherent mode')}." if n_modes else "No coherent mode."
        )
    return words


def mode_cells(mode: dict[str, Any], facts: dict[str, Any]) -> dict[str, str]:
    start, end = mode["frequency_start_hz"], mode["frequency_end_hz"]
    frequency = frequency_text(mode["frequency_hz"])
    if abs(end - start) > _CHIRP_SHARE * mode["frequency_hz"]:
        frequency += f" ({frequency_text(start)} to {frequency_text(end)})"
    if facts["quantity"] == "signal":
        size = f"{mode['rms']:.3g}" + f" {facts['units']}" * (facts["units"] != "1")
    else:
        size = f"{100 * mode['rms']:.2g} %"
    is_placed, wavenumber = mode["R"] is not None, mode["k_z_rad_per_m"]
    return {
        "Frequency": frequency,
        "Time": f"{round(mode['t_start'], 9):.6g} to {round(mode['t_end'], 9):.6g} s",
        "Size": f"RMS {size}",
        "Centre": f"R = {mode['R']:.3f} m, z = {mode['z']:z.3f} m" if is_placed else "",
        "Wavenumber": "" if wavenumber is None else f"k_z = {wavenumber:+z.1f} rad/m",
        "Note": "" if mode["harmonic_of"] is None else f"harmonic of {mode['harmonic_of']}",
    }


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
