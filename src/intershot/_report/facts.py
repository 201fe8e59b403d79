"""The findings as plain values. docs/report.md describes them."""

import math
from typing import Any

import numpy as np
import xarray as xr

from intershot._physics.labels import quantity, shot_name
from intershot._report.findings import Findings

FORMAT_VERSION = 1

_MODE_NUMBERS = {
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


def as_json(findings: Findings) -> dict[str, Any]:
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
        "flagged_channels": [] if findings.health is None else _channels(findings.health),
        "modes": [] if findings.modes is None else _modes(findings.modes),
        "notes": findings.notes,
    }


def _channels(health: xr.Dataset) -> list[dict[str, Any]]:
    """The worst first."""
    shares, flags = health["flagged"].to_numpy().T, health["flag"].to_numpy().tolist()
    names, masked, is_bad = (health[it].to_numpy().tolist() for it in ("channel", "masked", "bad"))
    return [
        {
            "name": names[row],
            "bad": is_bad[row],
            "masked": masked[row],
            "flags": {flag: it for flag, it in zip(flags, shares[row].tolist(), strict=True) if it},
        }
        for row in sorted(np.flatnonzero(shares.any(axis=1)), key=lambda row: -masked[row])
    ]


def _modes(modes: xr.Dataset) -> list[dict[str, Any]]:
    columns = {key: modes[name].to_numpy().tolist() for key, name in _MODE_NUMBERS.items()}
    listed = []
    for index, reference in enumerate(modes["reference"].to_numpy().tolist()):
        mode = {key: it[index] if math.isfinite(it[index]) else None for key, it in columns.items()}
        if mode["harmonic_of"] is not None:
            mode["harmonic_of"] = int(mode["harmonic_of"])
        listed.append(mode | {"reference": reference})
    return listed
