"""Finds the coherent modes of a shot.

1. `lines` finds the spectral lines in each chunk.
2. `tracks` joins them from chunk to chunk.
3. `sweeps` tells a fast chirp from turbulence, which is as wide.
4. `successions` cuts a track where another mode takes over.
5. `structure` keeps the tracks that are coherent, and measures them in each channel.
6. `harmonics` relates the modes to each other.
"""

from typing import Any

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._physics.modes.harmonics import fundamentals
from intershot._physics.modes.lines import find_lines
from intershot._physics.modes.structure import Structure, find_structures, largest_rms, locate
from intershot._physics.modes.successions import split
from intershot._physics.modes.sweeps import end_bins, is_swept
from intershot._physics.modes.tracks import Track, find_tracks
from intershot._reader.view import View

MAX_CANDIDATES = 200


def modes(view: View) -> xr.Dataset:
    """Return the view's coherent modes, strongest first."""
    shot, chunks = view.shot, view.plasma_chunks
    tested, n_untested = _candidates(view)
    structures = zip(tested, find_structures(view, tested), strict=True)
    found = [
        (track, _describe(view, track, structure)) for track, structure in structures if structure
    ]
    found.sort(key=lambda mode: -mode[1]["rms"])

    paths = np.full((len(found), len(chunks)), np.nan)
    for path, (track, _) in zip(paths, found, strict=True):
        places = np.searchsorted(chunks, [line.chunk for line in track.lines])
        path[places] = [line.centre for line in track.lines]
    rows = [row for _, row in found]
    variables: dict[str, Any] = {}
    for name, (dimensions, description) in _variables(view).items():
        shape = (len(rows), len(view.rows)) if dimensions else (len(rows),)  # even with no mode
        values = np.reshape([row[name] for row in rows], shape)
        variables[name] = (("mode", *dimensions), values, description)
    variables["path"] = (("mode", "time"), paths * view.bin_width, about("frequency", "Hz"))
    harmonic_of = fundamentals(
        paths, np.array([row["k_z"] for row in rows]) * _vertical_spacing(view)
    )
    variables["harmonic_of"] = ("mode", harmonic_of, about("index of its fundamental"))
    times = shot.chunk_times(chunks)
    coordinates = labels.channel_coordinates(shot, view.rows) | {
        "mode": np.arange(len(rows)),
        "time": labels.time_coordinates(shot, times)["time"],
    }
    attributes = labels.provenance(view, times) | {"n_untested": n_untested}
    return xr.Dataset(variables, coordinates, attributes)


def _candidates(view: View) -> tuple[list[Track], int]:
    """Return the strongest tracks in the band, and how many weaker ones were left out."""
    low, high = np.divide(view.band or (0, np.inf), view.bin_width)
    tracks = []
    for track in find_tracks(view, view.plasma_chunks, find_lines(view, view.plasma_chunks)):
        centres = [line.centre for line in track.lines]
        is_near = min(centres) <= high and max(centres) >= low
        if is_near and (not track.is_wide or is_swept(view, track)):
            tracks.append(track)
    parts = [part for track in tracks[:MAX_CANDIDATES] for part in split(view, track)]
    in_band = [part for part in parts if low <= _mean_bin(part) <= high]
    return in_band, len(tracks[MAX_CANDIDATES:])


def _vertical_spacing(view: View) -> float:
    """Return the median distance between vertical neighbours, or NaN if there are none."""
    places = view.shot.diagnostic.places(view.rows)
    lower, upper = places.upward
    return float(np.median(places.y[upper] - places.y[lower])) if len(lower) else np.nan


def _variables(view: View) -> dict[str, tuple[tuple[str, ...], dict[str, str]]]:
    """Return each variable's dimensions after "mode", and its attributes."""
    about_rms = labels.about_rms(view.shot)
    return {
        "frequency": ((), about("mean frequency", "Hz")),
        "frequency_start": ((), about("frequency at its start", "Hz")),
        "frequency_end": ((), about("frequency at its end", "Hz")),
        "t_start": ((), about("start of its first chunk", "s")),
        "t_end": ((), about("end of its last chunk", "s")),
        "rms": ((), about_rms),
        "peak_coherence": ((), about("highest coherence of the reference with another channel")),
        "reference": ((), about("reference channel")),
        "centre_R": ((), about("major radius of the centre of its power", "m")),
        "centre_z": ((), about("height of the centre of its power", "m")),
        "k_z": ((), about("upward wavenumber", "rad/m")),
        "amplitude": (("channel",), about_rms),
        "cross_phase": (("channel",), about("phase lag", "rad")),
        "coherence": (("channel",), about("coherence with the reference")),
    }


def _describe(view: View, track: Track, structure: Structure) -> dict[str, Any]:
    """Return one mode's values of the `_variables`."""
    shot, rms = view.shot, largest_rms(track, structure)
    first, last = end_bins(view, track)
    radius, height, wavenumber = locate(view, structure)
    return {
        "frequency": _mean_bin(track) * view.bin_width,
        "frequency_start": first * view.bin_width,
        "frequency_end": last * view.bin_width,
        "t_start": shot.t_start[track.lines[0].chunk],
        "t_end": shot.t_end[track.lines[-1].chunk],
        "rms": rms,
        "peak_coherence": structure.best_coherence,
        "reference": shot.channels[structure.reference],
        "centre_R": radius,
        "centre_z": height,
        "k_z": wavenumber,
        "amplitude": rms * np.abs(structure.amplitude),
        "cross_phase": np.where(structure.is_significant, np.angle(structure.amplitude), np.nan),
        "coherence": structure.coherence,
    }


def _mean_bin(track: Track) -> float:
    """Return a track's mean frequency in bins, weighted by its lines' variance."""
    centres, variances = np.array([(line.centre, line.variance) for line in track.unshared_lines]).T
    return float(np.average(centres, weights=variances if variances.any() else None))
