"""Makes the coordinates and attributes that the results share."""

from typing import Any

from intershot._reader.flux import flux_coordinates
from intershot._reader.segments import span_attributes
from intershot._reader.shot import Shot
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.store.memory import MemoryStore


def about(long_name: str, units: str = "1") -> dict[str, str]:
    """Return a variable's attributes."""
    return {"long_name": long_name, "units": units}


def quantity(shot: Shot) -> str:
    """Return the name of what the shot's channels measure."""
    return "δT/T" if shot.diagnostic.is_calibrated else "signal"


def about_power(shot: Shot, kind: str = "power") -> dict[str, str]:
    """Return the attributes of a spectral density."""
    return about(f"{kind} of {quantity(shot)}", shot.about("auto_power")["units"])


def about_rms(shot: Shot) -> dict[str, str]:
    return about(f"RMS of {quantity(shot)}", shot.units)


def channel_coordinates(shot: Shot, rows: Indices, times: Float64 | None = None) -> dict[str, Any]:
    """Return the channels' names and places. The result's `times` choose the equilibrium."""
    coordinates = {"channel": ("channel", shot.channels[rows], about("channel"))}
    if (positions := shot.diagnostic.positions) is not None:
        coordinates["R"] = ("channel", positions[0, rows], shot.about("R"))
        coordinates["z"] = ("channel", positions[1, rows], shot.about("z"))
        coordinates |= flux_coordinates(shot, "channel", positions[:, rows], times)
    for name, angles in shot.diagnostic.angles.items():
        coordinates[name] = ("channel", angles[rows], shot.about(name))
    return coordinates


def pair_coordinates(
    shot: Shot, ref: Indices, cmp: Indices, times: Float64 | None = None
) -> dict[str, Any]:
    """Return the names of each pair's channels and, if it is known, the pair's midpoint."""
    coordinates = {
        "ref": ("pair", shot.channels[ref], shot.about("ref")),
        "cmp": ("pair", shot.channels[cmp], shot.about("cmp")),
    }
    if (positions := shot.diagnostic.positions) is not None:
        midpoints = (positions[:, ref] + positions[:, cmp]) / 2
        for name, row in zip(("R", "z"), midpoints, strict=True):
            coordinates[name] = ("pair", row, shot.about(name))
        coordinates |= flux_coordinates(shot, "pair", midpoints, times)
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


def shot_name(shot: Shot) -> str:
    """Return a name for titles: the shot's number and device, or else the store's name."""
    facts = shot.diagnostic.description
    if facts.get("shot"):
        name = f"#{facts['shot']} {facts.get('device') or ''}".strip()
    else:
        name = "data" if isinstance(shot.store, MemoryStore) else shot.store.path.stem
    return f"{name} (synthetic)" if facts.get("synthetic") else name
