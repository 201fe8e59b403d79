"""Examining a store for a report, and giving the findings as the JSON of docs/report.md."""

import math
from dataclasses import dataclass
from typing import Any

import xarray as xr

from intershot._physics.health import health
from intershot._physics.labels import quantity, shot_name
from intershot._physics.modes import MAX_CANDIDATES, modes
from intershot._reader.shot import Shot
from intershot._reader.view import Channels, View, open_shot
from intershot.pipelines.store.summary import Summary, describe_store

FORMAT_VERSION = 1

# Each number of a mode in the JSON comes from this variable of `modes()`.
_MODE_VARIABLES = {
    "frequency_hz": "frequency",
    "frequency_start_hz": "frequency_start",
    "frequency_end_hz": "frequency_end",
    "t_start": "t_start",
    "t_end": "t_end",
    "R": "centre_R",
    "z": "centre_z",
    "k_z_rad_per_m": "k_z",
    "rms": "rms",
    "peak_coherence": "peak_coherence",
    "harmonic_of": "harmonic_of",
}


@dataclass(frozen=True)
class Findings:
    """All that a report shows. `health` and `modes` are None while no chunk is finished."""

    summary: Summary
    view: View
    """The spectrogram and the modes come from this view, which may include flagged channels."""
    health: xr.Dataset | None
    modes: xr.Dataset | None
    notes: list[str]
    """These sentences say what limited the search for modes."""


def examine(shot: Shot, bad_channels: Channels) -> Findings:
    """Find how complete the shot is, which channels are sound, and which modes it has."""
    summary = describe_store(shot.store, shot.statuses.tolist())
    view = View.whole(shot)
    if len(shot.finished) == 0:
        return Findings(summary, view, None, None, ["No chunk has been analysed."])
    channel_health = health(view)
    notes = []
    if len(view.rows) < 2:
        notes.append("Coherent modes need two channels or more.")
    elif _most_sound_channels(view) < 2:
        notes.append(
            "Hardly a channel is sound, so the spectrogram and the modes use flagged ones."
        )
        view = View.whole(open_shot(shot.store.path, mask=False, bad_channels=bad_channels))
    found = modes(view)
    if n_untested := found.attrs["n_untested"]:
        notes.append(
            f"Only the {MAX_CANDIDATES} strongest spectral lines were tested for coherence, and "
            f"{n_untested} weaker ones were not. In Python, shot.intershot.modes takes a time and "
            "a band."
        )
    return Findings(summary, view, channel_health, found, notes)


def _most_sound_channels(view: View) -> int:
    """Return the largest number of unmasked channels that any chunk with plasma has."""
    is_sound = ~view.shot.is_masked[view.plasma_chunks]
    return int(is_sound.sum(axis=1).max())


def as_json(findings: Findings) -> dict[str, Any]:
    """Return the findings as plain values, with None in place of NaN."""
    summary, shot = findings.summary, findings.view.shot
    return {
        "format_version": FORMAT_VERSION,
        "shot": shot_name(shot),
        "store": str(summary.store),
        "input": summary.input,
        "input_description": summary.input_description,
        "n_channels": summary.n_channels,
        "sample_rate": summary.sample_rate,
        "time_range": list(summary.time_range),
        "quantity": quantity(shot),
        "units": shot.units,
        "complete": summary.complete,
        "running": summary.writer is not None,
        "length_known": summary.length_known,
        "n_chunks": summary.n_chunks,
        "n_analysed": len(shot.finished),
        "chunks": {name: list(indices) for name, indices in summary.chunks.items()},
        "flagged_channels": [] if findings.health is None else _list_flagged(findings.health),
        "modes": [] if findings.modes is None else _list_modes(findings.modes),
        "notes": findings.notes,
    }


def _list_flagged(channel_health: xr.Dataset) -> list[dict[str, Any]]:
    """Describe each channel that has any flag, with the one that is masked longest first."""
    flags = channel_health["flag"].to_numpy().tolist()
    columns = [channel_health[name].to_numpy().tolist() for name in ("channel", "bad", "masked")]
    shares_by_channel = channel_health["flagged"].to_numpy().T.tolist()
    listed = []
    for name, is_bad, masked, shares in zip(*columns, shares_by_channel, strict=True):
        raised = {flag: share for flag, share in zip(flags, shares, strict=True) if share}
        if raised:
            listed.append({"name": name, "bad": is_bad, "masked": masked, "flags": raised})
    return sorted(listed, key=lambda channel: -channel["masked"])


def _list_modes(found: xr.Dataset) -> list[dict[str, Any]]:
    columns = {key: found[name].to_numpy().tolist() for key, name in _MODE_VARIABLES.items()}
    listed = []
    for index, reference in enumerate(found["reference"].to_numpy().tolist()):
        mode = {key: _finite_or_none(column[index]) for key, column in columns.items()}
        if mode["harmonic_of"] is not None:
            mode["harmonic_of"] = int(mode["harmonic_of"])
        listed.append(mode | {"reference": reference})
    return listed


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None
