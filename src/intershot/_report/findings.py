"""Examining a store for a report, and giving the findings as the JSON of docs/report.md."""

import math
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from intershot._physics.health import health
from intershot._physics.labels import quantity, shot_name
from intershot._physics.modes import modes
from intershot._physics.search import Searched
from intershot._reader.shot import Shot
from intershot._reader.view import Channels, View, open_shot
from intershot.pipelines.config.types import as_names
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import describe_times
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
    "n": "n",
    "m": "m",
    "residual_rad": "residual",
    "n_runner_up": "n_runner_up",
    "runner_up_residual_rad": "runner_up_residual",
    "t_lock": "t_lock",
    "bandwidth_hz": "bandwidth",
    "group": "group",
    "inversion_radius_m": "phase_inversion_radius",
    "q": "surface_q",
}
_WHOLE_NUMBERS = ("harmonic_of", "n", "m", "n_runner_up", "group")
_PLAIN = ("reference", "behaviour", "m_from_q")
_ALTERNATIVES = ("n_alternatives", "m_alternatives")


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


def open_for_report(store: str | os.PathLike[str], *, mask: bool, bad_channels: Channels) -> Shot:
    """Open a store. The report uses no pairs, so it also takes the chunks that lack only those."""
    shot = open_shot(store, mask=mask, bad_channels=bad_channels)
    shot.count_chunks_awaiting_pairs()
    return shot


def reopened(shot: Shot, *, mask: bool, bad_channels: Channels) -> Shot:
    """Return a shot that was opened for a report, with other masks."""
    other = Shot(shot.store, mask=mask, bad_channels=as_names(bad_channels))
    other.count_chunks_awaiting_pairs()
    other.equilibria = shot.equilibria
    return other


def examine(
    shot: Shot, bad_channels: Channels, searched: Searched | None = None, offset: float = 0.0
) -> Findings:
    """Find how complete the shot is, which channels are sound, and which modes it has.

    `offset` is added to all its times.
    """
    statuses = np.where(_awaits_pairs(shot), ChunkStatus.RECEIVED, shot.statuses)
    summary = describe_store(shot.store, statuses.tolist())
    start, end = summary.time_range
    summary = replace(summary, time_range=(start + offset, end + offset))
    view = View.whole(shot.shifted(offset))
    if len(shot.finished) == 0:
        return Findings(summary, view, None, None, ["No chunk has been analysed."])
    channel_health = health(view)
    notes = []
    found = modes(view, searched)
    if len(view.rows) < 2:
        notes.append("Coherent modes need two channels or more.")
    elif found["is_searched"].sum() < 2:
        view = View.whole(reopened(shot, mask=False, bad_channels=bad_channels).shifted(offset))
        found = modes(view)
        if found["is_searched"].sum() < 2:
            notes.append("Fewer than two channels have a signal, so nothing was searched.")
        else:
            notes.append(
                "Hardly a channel is sound, so the spectrogram and the modes use flagged ones."
            )
    notes += _limits_of_search(found, channel_health)
    return Findings(summary, view, channel_health, found, notes)


def _limits_of_search(found: xr.Dataset, channel_health: xr.Dataset) -> list[str]:
    notes = []
    if found.sizes["gap"]:
        starts, ends = found["gap_start"].to_numpy(), found["gap_end"].to_numpy()
        when = f"from {describe_times(starts[0], ends[0])}"
        if len(starts) > 1:
            when = f"in {len(starts)} spans from {describe_times(starts[0], ends[-1])}"
        notes.append(f"Most channels have no finite samples {when}, so nothing is seen there.")
    is_clipped = channel_health["flagged"].sel(flag="clipped")[found["is_searched"].to_numpy()] > 0
    if found.sizes["mode"] > 1 and is_clipped.mean() >= 0.5:
        notes.append(
            "Most channels are clipped at times. That gives a strong mode harmonics and aliases, "
            "which may be listed as modes."
        )
    if found.attrs["n_untested"]:
        notes.append(
            "The shot has so many lines that the weakest were not followed. In Python, "
            "shot.intershot.modes takes a shorter time or fewer channels."
        )
    if found.attrs["is_reduced"]:
        notes.append(
            "The shot is large, so only those sums of its channels that show a line were searched. "
            "A weak mode of under 200 samples may be missed."
        )
    return notes


def as_json(findings: Findings) -> dict[str, Any]:
    """Return the findings as plain values, with None in place of NaN."""
    summary, shot = findings.summary, findings.view.shot
    return {
        "format_version": FORMAT_VERSION,
        "shot": shot_name(shot),
        "store": str(summary.store),
        "store_created": shot.store.attributes["created"],
        "input": summary.input,
        "input_description": summary.input_description,
        "n_channels": summary.n_channels,
        "sample_rate": summary.sample_rate,
        "time_range": list(summary.time_range),
        "quantity": quantity(shot),
        "units": shot.units,
        **state_as_json(summary, int(_awaits_pairs(shot).sum())),
        "length_known": summary.length_known,
        "n_chunks": summary.n_chunks,
        "n_analysed": len(shot.finished),
        "has_plasma": _has_plasma(shot),
        "flagged_channels": [] if findings.health is None else _list_flagged(findings.health),
        **search_as_json(findings.modes),
        "notes": findings.notes,
    }


def search_as_json(found: xr.Dataset | None) -> dict[str, Any]:
    """Return the keys that come from the search for modes."""
    return {"modes": [] if found is None else _list_modes(found), **_list_others(found)}


def state_as_json(summary: Summary, n_awaiting_pairs: int) -> dict[str, Any]:
    """Return the keys that change while a run stores the pairs behind its report."""
    return {
        "complete": summary.complete,
        "running": summary.writer is not None,
        "n_awaiting_pairs": n_awaiting_pairs,
        "chunks": {name: list(indices) for name, indices in summary.chunks.items()},
    }


def covers_whole_shot(facts: dict[str, Any]) -> bool:
    """Tell whether the store is complete, or lacks only pairs, which the report does not use."""
    unfinished = (
        facts["chunks"].get(it.name.lower(), ()) for it in ChunkStatus if not it.is_settled
    )
    return bool(facts["length_known"] and sum(map(len, unfinished)) == facts["n_awaiting_pairs"])


def _awaits_pairs(shot: Shot) -> NDArray[np.bool_]:
    return np.asarray((shot.statuses == ChunkStatus.DONE) & ~shot.is_done)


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


def _has_plasma(shot: Shot) -> bool | None:
    """Tell whether any chunk has plasma. Only a calibrated camera can tell."""
    if not (shot.diagnostic.is_calibrated and len(shot.finished)):
        return None
    return not shot.is_dark[shot.finished].all()


def _list_modes(found: xr.Dataset) -> list[dict[str, Any]]:
    names = [*_MODE_VARIABLES.values(), *_PLAIN, *_ALTERNATIVES]
    listed = []
    for row in _rows(found, names):
        mode: dict[str, Any] = {
            key: _finite_or_none(row[name]) for key, name in _MODE_VARIABLES.items()
        }
        mode |= {key: int(mode[key]) for key in _WHOLE_NUMBERS if mode[key] is not None}
        mode |= {key: [int(it) for it in row[key] if math.isfinite(it)] for key in _ALTERNATIVES}
        listed.append(mode | {key: row[key] for key in _PLAIN})
    return listed


def _list_others(found: xr.Dataset | None) -> dict[str, Any]:
    """Return the keys for what the search found besides modes, and for what it could have."""
    if found is None:
        return {"pickup": [], "events": [], "reversed_channels": [], "searched": None}
    channels, attributes = found["channel"].to_numpy(), found.attrs
    searched = {
        "frequency_hz": attributes["searched_band"],
        "shortest_s": attributes["shortest_s"],
        "fewest_cycles": attributes["fewest_cycles"],
        "n_channels": int(found["is_searched"].sum()),
    }
    about_events = ["event_time", "event_kind", "event_duration", "inversion_radius", "sees_event"]
    return {
        "pickup": [
            {"frequency_hz": row["pickup_frequency"], "rms": row["pickup_rms"]}
            for row in _rows(found, ["pickup_frequency", "pickup_rms"])
        ],
        "events": [
            {
                "time": row["event_time"],
                "kind": row["event_kind"],
                "duration_s": row["event_duration"],
                "inversion_radius_m": _finite_or_none(row["inversion_radius"]),
                "channels": channels[row["sees_event"]].tolist(),
            }
            for row in _rows(found, about_events)
        ],
        "reversed_channels": channels[found["is_reversed"].to_numpy()].tolist(),
        "searched": searched if math.isfinite(attributes["shortest_s"]) else None,
    }


def _rows(found: xr.Dataset, names: list[str]) -> list[dict[str, Any]]:
    """Return plain values of these variables, with a dict for each place along their first axis."""
    columns = [found[name].to_numpy().tolist() for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None
