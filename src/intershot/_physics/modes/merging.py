"""Makes one Dataset of the modes of several diagnostics, each of which was searched on its own.

A mode that several see has one entry, in which each fact comes from the diagnostic that measures it
best: n from the coils, the radius from a radial array, and the height and k_z from a camera.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._physics.modes import modes
from intershot._physics.modes.matching import Match, Matches, Sighting, is_aliased, match
from intershot._physics.modes.surfaces import with_m_from_q
from intershot._reader.combined import CombinedShot
from intershot._reader.common_time import Part
from intershot._reader.samples import selected_spans, span_times
from intershot._reader.shot import MIXED_UNITS, Shot, shared_units
from intershot._reader.view import View

_TOROIDAL = ("n", "n_alternatives", "residual", "n_runner_up", "runner_up_residual")
_RADIAL = ("centre_R", "phase_inversion_radius", "surface_q", "surface_q_error")
_FULL_COHERENCE = 0.99


@dataclass(frozen=True)
class Merged:
    modes: xr.Dataset
    """It has the variables of `modes`, without those against time."""
    matches: Matches
    """The sightings behind each of its entries. The first one gives the entry's size."""


def modes_of_any(view: View) -> xr.Dataset:
    """Return a view's modes. Each diagnostic of a combination is searched at its own rate."""
    if not isinstance(shot := view.shot, CombinedShot):
        return modes(view)
    limits = span_times(selected_spans(view), shot.sample_rate)
    parts, found = shot.parts_in(view), []
    for part, (_, places) in zip(parts, shot.store.split(view.rows), strict=True):
        own = replace(part.on_common_clock(), interval=(float(limits.min()), float(limits.max())))
        own.shot.equilibria = shot.equilibria
        found.append(renamed(modes(own), part, shot.channels[view.rows[places]].tolist()))
    merged, times = merge(found, parts).modes, shot.chunk_times(view.plasma_chunks)
    starts, ends = np.clip(
        times.T[:, None], merged["t_start"].data[:, None], merged["t_end"].data[:, None]
    )
    paths = zip(
        (starts + ends) / 2, merged["path_time"].data, merged["path_frequency"].data, strict=True
    )
    path = np.reshape([np.interp(*it) for it in paths], starts.shape)
    merged["path"] = (
        ("mode", "time"),
        np.where(ends > starts, path, np.nan),
        about("frequency", "Hz"),
    )
    merged = merged.sel(channel=shot.channels[view.rows])
    merged = merged.assign_coords(labels.channel_coordinates(shot, view.rows, limits))
    merged = merged.assign_coords(time=labels.time_coordinates(shot, times)["time"])
    return merged.assign_attrs(labels.provenance(view, limits))


def in_one_diagnostic(shot: Shot, mode: xr.Dataset) -> xr.Dataset:
    """Narrow one mode to the diagnostic that maps it best, with the units and reference of that."""
    if "diagnostic" not in mode.coords:
        return mode
    rows = np.array(shot.find_channels(mode["channel"].to_numpy().tolist(), "channels"))
    is_seen = np.isfinite(mode["cross_phase"].to_numpy())
    places = next(it for it in shot.by_diagnostic(rows) if is_seen[it].any())
    own = mode.isel(channel=places)
    return own.assign(
        amplitude=own["amplitude"].assign_attrs(labels.about_rms(shot, rows[places])),
        reference=own["channel"].to_numpy()[np.nanargmax(own["coherence"])],
    )


def renamed(found: xr.Dataset, part: Part, names: Sequence[str]) -> xr.Dataset:
    """Give a part's channels the `names` that they have among all the diagnostics'."""
    new = dict(zip(part.view.shot.channels[part.view.rows].tolist(), names, strict=True))
    return found.assign(
        {
            key: (
                found[key].dims,
                np.array([new[it] for it in found[key].values], str),
                found[key].attrs,
            )
            for key in ("channel", "reference")
            if key in found.variables
        }
    )


def merge(found: Sequence[xr.Dataset], parts: Sequence[Part]) -> Merged:
    """Join the parts' Datasets of `modes`, which must be on the common clock."""
    matches = match(found, [part.sample_rate for part in parts])
    largest = [float(it["rms"].data.max(initial=0)) or 1 for it in found]
    has_plane = [it.view.shot.diagnostic.places(it.view.rows).is_plane for it in parts]

    def relative_rms(mode: Match) -> float:
        return float(max(it["rms"] / largest[it.source] for it in mode))

    in_order = sorted(map(_clearest_first, matches.modes), key=relative_rms, reverse=True)
    rows = [_mode_row(mode, has_plane) for mode in in_order]
    for row, mode, related in zip(rows, in_order, _relations(in_order), strict=True):
        row |= related | {"relative_rms": relative_rms(mode)}
    events = sorted(map(_telling_first, matches.events), key=lambda it: it[0]["event_time"])
    lines = sorted(matches.pickup, key=lambda it: it[0]["pickup_frequency"])
    variables = _variables(found, "mode", in_order, rows)
    variables |= _variables(found, "event", events, [it[0].values for it in events])
    variables |= _variables(found, "pickup", lines, [it[0].values for it in lines])
    if shared_units([part.view.shot.diagnostic for part in parts]) == MIXED_UNITS:
        for name in ("rms", "amplitude", "path_rms", "pickup_rms"):
            variables[name].attrs = about("RMS of signal", MIXED_UNITS)
    for name in ("gap_start", "gap_end", "is_searched", "is_reversed"):
        variables[name] = xr.Variable.concat(
            [it[name].variable for it in found], found[0][name].dims[0]
        )
    variables["relative_rms"] = xr.Variable(
        "mode",
        np.array([row["relative_rms"] for row in rows], float),
        about("RMS as a share of the diagnostic's largest mode"),
    )
    names = np.array([part.name for part in parts])
    for name, dimension, entries in (("rms", "mode", in_order), ("pickup_rms", "pickup", lines)):
        sources = names[[entry[0].source for entry in entries]]
        label = about(f"diagnostic that {name} is of")
        variables[f"{name}_diagnostic"] = xr.Variable(dimension, sources, label)
    channels = np.concatenate([it["channel"].to_numpy() for it in found])
    dataset = xr.Dataset(
        variables, {"mode": np.arange(len(rows)), "channel": channels}, _searched(found)
    )
    return Merged(with_m_from_q(dataset), Matches(in_order, events, lines))


def _clearest_first(mode: Match) -> Match:
    """Rank a mode's sightings by what they say of its course, without comparing their sizes."""

    def rank(sighting: Sighting) -> tuple[bool, bool, float]:
        clarity = -np.log(1 - min(sighting["peak_coherence"], _FULL_COHERENCE) ** 2)
        is_locking = bool(np.isfinite(sighting["t_lock"]))
        return is_aliased(sighting, mode), not is_locking, -sighting.duration * clarity

    return sorted(mode, key=rank)


def _telling_first(event: Match) -> Match:
    """Put first a crash that inverts, as a sawtooth's does, and then a burst.

    An ELM is a burst to the coils, and a crash without an inversion to a radiometer.
    """
    return sorted(
        event, key=lambda it: (np.isnan(it["inversion_radius"]), it["event_kind"] != "burst")
    )


def _surest(mode: Match, name: str) -> Sighting:
    """Return the sighting that tells n or m best. An alias would have the wrong sign."""

    def doubt(sighting: Sighting) -> tuple[Any, ...]:
        count = np.isfinite(sighting[f"{name}_alternatives"]).sum()
        is_unknown = np.isnan(sighting[name]) or (name == "m" and sighting["m_from_q"])
        return is_unknown, is_unknown and not count, np.isnan(sighting["residual"]), count

    return min((it for it in mode if not is_aliased(it, mode)), key=doubt, default=mode[0])


def _mode_row(mode: Match, has_plane: list[bool]) -> dict[str, Any]:
    """Take each of a mode's values from the sighting that is best for it."""

    def best(rank: Callable[[Sighting], Any], *names: str) -> dict[str, Any]:
        chosen = min(mode, key=rank)
        return {name: chosen[name] for name in names}

    def radial_rank(it: Sighting) -> tuple[bool, ...]:
        is_unknown = np.isnan([it["centre_R"], it["phase_inversion_radius"]])
        return _is_on_wall(it), *is_unknown, np.isfinite(it["residual"]), has_plane[it.source]

    def vertical_rank(it: Sighting) -> tuple[bool, ...]:
        is_unknown = np.isnan([it["centre_z"], it["k_z"]])
        return _is_on_wall(it), *is_unknown, not has_plane[it.source]

    row = mode[0].values | _course(mode)
    row |= best(radial_rank, *_RADIAL) | best(vertical_rank, "centre_z", "k_z")
    if all(map(_is_on_wall, mode)):
        row |= dict.fromkeys(("centre_R", "centre_z"), np.nan)
    toroidal, poloidal = _surest(mode, "n"), _surest(mode, "m")
    row |= {name: toroidal[name] for name in _TOROIDAL}
    return row | {name: poloidal[name] for name in ("m", "m_alternatives", "m_from_q")}


def _is_on_wall(sighting: Sighting) -> bool:
    """Tell whether a sighting is by coils, whose positions say nothing of the mode's."""
    is_in_plasma = np.isfinite([sighting["phase_inversion_radius"], sighting["surface_q"]]).any()
    return bool(np.isfinite(sighting["residual"]) and not is_in_plasma)


def _course(mode: Match) -> dict[str, Any]:
    """Continue the clearest sighting's path with the others, where those see the mode longer."""
    lead, true = mode[0], [it for it in mode if not is_aliased(it, mode)] or mode
    start = min(it["t_start"] for it in true)
    end = lead["t_end"] if np.isfinite(lead["t_lock"]) else max(it["t_end"] for it in true)
    times = np.linspace(start, end, len(lead["path_time"]))
    path = lead.frequency_at(times)
    for sighting in reversed(true):
        is_inside = (times >= sighting["t_start"]) & (times <= sighting["t_end"])
        path[is_inside] = sighting.frequency_at(times[is_inside])
    sizes = np.interp(times, lead["path_time"], lead["path_rms"], left=np.nan, right=np.nan)
    ends = {"t_start": start, "t_end": end, "frequency_start": path[0], "frequency_end": path[-1]}
    return ends | {"path_time": times, "path_frequency": path, "path_rms": sizes}


def _relations(modes: list[Match]) -> list[dict[str, Any]]:
    """Give each mode its `harmonic_of` and its `group`. The sighting that tells n decides."""
    place_of = {(it.source, it.index): place for place, mode in enumerate(modes) for it in mode}
    judges = [_surest(mode, "n") for mode in modes]
    bases = [
        None if np.isnan(it["harmonic_of"]) else place_of.get((it.source, int(it["harmonic_of"])))
        for it in judges
    ]
    for place in np.argsort([mode[0]["frequency"] for mode in modes]).tolist():
        if (base := bases[place]) is not None:
            is_lower = modes[base][0]["frequency"] < modes[place][0]["frequency"]
            bases[place] = (base if bases[base] is None else bases[base]) if is_lower else None

    # A repeat that one diagnostic alone sees joins the group of those that the others see too.
    group_of: dict[tuple[int, int], tuple[int, int]] = {}
    keys = [(judge.source, int(judge["group"])) for judge in judges]
    for place in sorted(range(len(modes)), key=lambda place: -len(modes[place])):
        keys[place] = group_of.get(keys[place], keys[place])
        for sighting in modes[place]:
            group_of.setdefault((sighting.source, int(sighting["group"])), keys[place])
    in_time = np.argsort([min(it["t_start"] for it in mode) for mode in modes], kind="stable")
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys[it] for it in in_time))}
    return [
        {"harmonic_of": base, "group": numbers[key]} for base, key in zip(bases, keys, strict=True)
    ]


def _variables(
    found: Sequence[xr.Dataset], dimension: str, entries: list[Match], rows: list[dict[str, Any]]
) -> dict[str, xr.Variable]:
    """Make the variables along one dimension. Those of the channels come from all sightings."""
    variables = {}
    for name, first in found[0].data_vars.items():
        if first.dims[0] != dimension or "time" in first.dims:
            continue
        own, values = [it[name] for it in found], [row[str(name)] for row in rows]
        if first.ndim == 1:
            array = np.array(values, str if first.dtype.kind == "U" else first.dtype)
        elif "channel" in first.dims:
            blank = False if first.dtype == bool else np.nan
            blocks = [np.full((len(rows), it.shape[1]), blank) for it in own]
            for place, entry in enumerate(entries):
                for sighting in reversed(entry):
                    blocks[sighting.source][place] = sighting[str(name)]
            array = np.hstack(blocks)
        else:
            array = np.full((len(rows), max(it.shape[1] for it in own)), np.nan)
            for target, each in zip(array, values, strict=True):
                target[: len(each)] = each
        variables[str(name)] = xr.Variable(first.dims, array, first.attrs)
    return variables


def _searched(found: Sequence[xr.Dataset]) -> dict[str, Any]:
    """Return the attributes that say what any of the diagnostics could have seen."""
    lows, highs = np.transpose([it.attrs["searched_band"] for it in found])
    return {
        "searched_band": [float(np.fmin.reduce(lows)), float(np.fmax.reduce(highs))],
        "shortest_s": float(np.fmin.reduce([it.attrs["shortest_s"] for it in found])),
        "fewest_cycles": found[0].attrs["fewest_cycles"],
        "n_untested": sum(it.attrs["n_untested"] for it in found),
        "is_reduced": max(it.attrs["is_reduced"] for it in found),
    }
