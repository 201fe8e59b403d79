"""The coherent modes of a shot: lines in its spectra, followed in time and tested for coherence."""

from typing import Any

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._physics.modes.lines import find_lines
from intershot._physics.modes.structure import Structure, find_structures, locate
from intershot._physics.modes.tracks import Track, find_tracks
from intershot._reader.view import View

MAX_CANDIDATES = 200

_MAX_HARMONIC = 12
_HARMONIC_TOLERANCE_BINS = 0.25


def modes(view: View) -> xr.Dataset:
    shot, chunks = view.shot, view.lit_chunks
    low, high = view.band or (0, np.inf)
    tracks = find_tracks(view, chunks, find_lines(view, chunks))
    tracks = [track for track in tracks if low <= _centre(track) * view.bin_width <= high]
    tested = tracks[:MAX_CANDIDATES]
    found = [it for it in zip(tested, find_structures(view, tested), strict=True) if it[1]]

    paths = np.full((len(found), len(chunks)), np.nan)
    for path, (track, _) in zip(paths, found, strict=True):
        places = np.searchsorted(chunks, [line.chunk for line in track.lines])
        path[places] = [line.centre for line in track.lines]
    rows = [_describe(view, track, structure) for track, structure in found if structure]
    variables: dict[str, Any] = {
        name: (("mode", *others), np.reshape([row[name] for row in rows], shape), attributes)
        for name, (others, attributes) in _variables(view).items()
        for shape in [(len(rows), *[len(view.rows)] * len(others))]
    }
    variables["path"] = (("mode", "time"), paths * view.bin_width, about("frequency", "Hz"))
    variables["harmonic_of"] = ("mode", _fundamentals(paths), about("its fundamental, or -1"))
    times = labels.chunk_times(shot, chunks)
    coordinates = labels.channel_coordinates(shot, view.rows) | {
        "mode": np.arange(len(rows)),
        "time": labels.time_coordinates(shot, times)["time"],
    }
    attributes = labels.provenance(view, times) | {"n_untested": len(tracks) - len(tested)}
    return xr.Dataset(variables, coordinates, attributes)


def _variables(view: View) -> dict[str, tuple[tuple[str, ...], dict[str, str]]]:
    about_rms = about(f"RMS of {labels.quantity(view.shot)}", view.shot.units)
    return {
        "frequency": ((), about("mean frequency", "Hz")),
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
    shot, rms = view.shot, np.sqrt(track.variance)
    radius, height, wavenumber = locate(view, structure)
    return {
        "frequency": _centre(track) * view.bin_width,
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


def _centre(track: Track) -> float:
    centres, variances = np.array([(line.centre, line.variance) for line in track.lines]).T
    return float(np.average(centres, weights=variances if variances.any() else None))


def _fundamentals(paths: Any) -> Any:
    """For each mode, the lowest of which it is a whole multiple for most of its time."""
    found = np.full(len(paths), -1)
    rising = np.argsort(np.nanmean(paths, axis=1)) if len(paths) else found
    for mode, path in enumerate(paths):
        own, others = path[np.isfinite(path)], paths[rising][:, np.isfinite(path)]
        orders = np.rint(own / others)
        is_multiple = np.abs(own - orders * others) < _HARMONIC_TOLERANCE_BINS * orders
        fits = np.mean(is_multiple & (orders >= 2) & (orders <= _MAX_HARMONIC), axis=1) > 0.7
        if fits.any():
            found[mode] = rising[np.argmax(fits)]
    return found
