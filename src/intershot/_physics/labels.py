"""Makes the coordinates and attributes that the results share."""

from typing import Any

import numpy as np

from intershot._reader.combined import CombinedShot
from intershot._reader.flux import flux_coordinates
from intershot._reader.segments import span_attributes
from intershot._reader.shot import Shot
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.store.memory import MemoryStore


def about(long_name: str, units: str = "1") -> dict[str, str]:
    """Return a variable's attributes."""
    return {"long_name": long_name, "units": units}


def quantity(shot: Shot, rows: Indices | None = None) -> str:
    """Return the name of what these channels measure, by default all."""
    diagnostics = shot.diagnostics_of(_or_all(shot, rows))
    return "δT/T" if all(it.is_calibrated for it in diagnostics) else "signal"


def about_signal(shot: Shot, rows: Indices | None, kind: str = "") -> dict[str, str]:
    """Return the attributes of these channels' signal, or of a `kind` of value in its units."""
    name = quantity(shot, rows)
    return about(f"{kind} of {name}" if kind else name, shot.units_of(_or_all(shot, rows)))


def about_power(
    shot: Shot, kind: str = "power", ref: Indices | None = None, cmp: Indices | None = None
) -> dict[str, str]:
    """Return the attributes of the spectral density of the channels `ref`, or of pairs."""
    ref = _or_all(shot, ref)
    cmp = ref if cmp is None else cmp
    names = dict.fromkeys(quantity(shot, side) for side in (ref, cmp))
    return about(f"{kind} of {' and '.join(names)}", shot.power_units(ref, cmp))


def about_rms(shot: Shot, rows: Indices | None = None) -> dict[str, str]:
    return about_signal(shot, rows, "RMS")


def _or_all(shot: Shot, rows: Indices | None) -> Indices:
    return np.arange(len(shot.channels)) if rows is None else rows


def channel_coordinates(shot: Shot, rows: Indices, times: Float64 | None = None) -> dict[str, Any]:
    """Return the channels' names and places. The result's `times` choose the equilibrium."""
    coordinates = {"channel": ("channel", shot.channels[rows], about("channel"))}
    if (positions := shot.diagnostic.positions) is not None:
        coordinates["R"] = ("channel", positions[0, rows], shot.about("R"))
        coordinates["z"] = ("channel", positions[1, rows], shot.about("z"))
        coordinates |= flux_coordinates(shot, "channel", positions[:, rows], times)
    for name, angles in shot.diagnostic.angles.items():
        coordinates[name] = ("channel", angles[rows], shot.about(name))
    return coordinates | shot.channel_labels(rows)


def pair_coordinates(
    shot: Shot, ref: Indices, cmp: Indices, times: Float64 | None = None
) -> dict[str, Any]:
    """Return the names of each pair's channels and, if it is known, the pair's midpoint."""
    coordinates: dict[str, Any] = {
        "ref": ("pair", shot.channels[ref], shot.about("ref")),
        "cmp": ("pair", shot.channels[cmp], shot.about("cmp")),
    }
    if (positions := shot.diagnostic.positions) is not None:
        midpoints = (positions[:, ref] + positions[:, cmp]) / 2
        for name, row in zip(("R", "z"), midpoints, strict=True):
            coordinates[name] = ("pair", row, shot.about(name))
        coordinates |= flux_coordinates(shot, "pair", midpoints, times)
    if diagnostic := shot.channel_labels(ref).get("diagnostic"):
        coordinates["diagnostic"] = ("pair", *diagnostic[1:])
    return coordinates


def pair_names(shot: Shot, ref: int, cmp: int) -> dict[str, Any]:
    return {"ref": shot.channels[ref], "cmp": shot.channels[cmp]}


def frequency_coordinate(view: View) -> dict[str, Any]:
    return {"frequency": ("frequency", view.frequencies, about("frequency", "Hz"))}


def time_coordinates(shot: Shot, limits: Float64) -> dict[str, Any]:
    """Return the coordinates for spans whose starts and ends are `limits`, as (time, 2).

    As in the store, a span's time is the mean of its samples' times.
    """
    start, end = limits.T
    return {
        "time": ("time", (start + end - 1 / shot.sample_rate) / 2, about("time", "s")),
        "t_start": ("time", start, about("time of the first sample", "s")),
        "t_end": ("time", end, about("time after the last sample", "s")),
    }


def provenance(view: View, limits: Float64) -> dict[str, Any]:
    """Return the attributes that say which shot, time and band a result comes from."""
    attributes = {
        "shot": shot_name(view.shot),
        "t_start": float(limits.min()),
        "t_end": float(limits.max()),
    }
    if view.band is not None:
        attributes["band"] = [max(view.band[0], 0.0), min(view.band[1], view.shot.sample_rate / 2)]
    return attributes | span_attributes(view)


def joined_name(shots: list[Shot]) -> str:
    """Return one name for several diagnostics of a shot: its number, if any of them states it."""
    numbered = [shot for shot in shots if shot.diagnostic.description.get("shot")]
    return " + ".join(dict.fromkeys(map(shot_name, numbered or shots)))


def shot_name(shot: Shot) -> str:
    """Return a name for titles: the shot's number and device, or else the store's name."""
    if isinstance(shot, CombinedShot):
        return joined_name([part.view.shot for part in shot.parts])
    facts = shot.diagnostic.description
    if facts.get("shot"):
        name = f"#{facts['shot']} {facts.get('device') or ''}".strip()
    else:
        name = "data" if isinstance(shot.store, MemoryStore) else shot.store.path.stem
    return f"{name} (synthetic)" if facts.get("synthetic") else name
