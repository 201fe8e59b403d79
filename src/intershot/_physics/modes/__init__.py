"""Finds the modes of a shot, and its pick-up and events, as a Dataset.

`signals` reads the view for `_physics.search`. `survey` sorts out what that finds, with the help
of `behaviour` and `structure`, and `surfaces` finds where a mode lies. With `incremental`, a run
searches a long shot while it arrives. `matching` and `merging` join several diagnostics' modes,
and `lone_channel` tells whether a diagnostic of one channel sees them too.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.labels import about
from intershot._physics.modes import structure
from intershot._physics.modes.signals import RawSignal, plasma_time
from intershot._physics.modes.surfaces import locate_surfaces, with_m_from_q
from intershot._physics.modes.survey import Mode, Survey, survey
from intershot._physics.search import FEWEST_CYCLES, Searched
from intershot._physics.search.reduction import Signal
from intershot._physics.search.ridges import SHORTEST_WINDOW, searched_band
from intershot._physics.search.waves import Wave
from intershot._reader.samples import gapless_spans, selected_spans, span_times
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.timeline import Span

_N_PATH_POINTS = 64


def modes(view: View, searched: Searched | None = None) -> xr.Dataset:
    """Return the view's modes, strongest first, with its pick-up and its events."""
    shot, spans, raw = view.shot, selected_spans(view), RawSignal(view)
    parts, gaps = raw.without_gaps(spans) if len(raw.rows) >= 2 else ([], [])
    signals = raw.stretches(parts) if parts else []
    found = Survey(raw.rows)
    if signals:
        elsewhere = partial(raw.stretches, _ends_of_shot(view, spans))
        found = survey(
            signals,
            shot.diagnostic,
            raw.rows,
            plasma_time(shot),
            elsewhere,
            searched,
            shot.equilibria,
        )
    low, high = view.band or (0, np.inf)
    found = replace(
        found,
        modes=[mode for mode in found.modes if _passes_through(mode.wave, low, high)],
        pickup=[wave for wave in found.pickup if low <= wave.frequency <= high],
    )
    times = shot.chunk_times(view.plasma_chunks)
    variables = _mode_variables(view, found, times) | _other_variables(view, found)
    gap_start, gap_end = span_times(gaps, shot.sample_rate).reshape(-1, 2).T
    variables["gap_start"] = "gap", gap_start, about("start of a gap in most channels", "s")
    variables["gap_end"] = "gap", gap_end, about("end of a gap in most channels", "s")
    limits = span_times(spans, shot.sample_rate)
    coordinates = labels.channel_coordinates(shot, view.rows, limits) | {
        "mode": np.arange(len(found.modes)),
        "time": labels.time_coordinates(shot, times)["time"],
    }
    attributes = labels.provenance(view, limits)
    attributes |= {"n_untested": found.n_untested} | _searched(signals)
    return with_m_from_q(xr.Dataset(variables, coordinates, attributes))


def _ends_of_shot(view: View, spans: list[Span]) -> list[Span]:
    """Return as many of the shot's first and last samples as `spans` has, unless it has them."""
    whole, rate = list(gapless_spans(view.shot, view.shot.finished)), view.shot.sample_rate
    first, last, count = whole[0], whole[-1], sum(span.n_samples for span in spans)
    ends = []
    if first.start < spans[0].start:
        ends.append(first.part(0, min(count, first.n_samples), rate))
    if last.stop > spans[-1].stop:
        ends.append(last.part(max(0, last.n_samples - count), last.n_samples, rate))
    return ends


def _passes_through(wave: Wave, low: float, high: float) -> bool:
    reach = wave.bandwidth / 2
    return bool(wave.frequencies.min() - reach <= high and wave.frequencies.max() + reach >= low)


def _searched(signals: list[Signal]) -> dict[str, Any]:
    """Return the attributes that say what could have been seen. They are NaN if nothing could."""
    band, shortest = np.full(2, np.nan), np.nan
    if signals:
        rate = signals[0].sample_rate
        band = rate * np.array(searched_band(max(signal.n_samples for signal in signals)))
        shortest = SHORTEST_WINDOW / rate
    return {
        "searched_band": band.tolist(),
        "shortest_s": shortest,
        "fewest_cycles": FEWEST_CYCLES,
        "is_reduced": int(any(signal.sketch for signal in signals)),
    }


def _mode_variables(view: View, found: Survey, chunk_times: Float64) -> dict[str, Any]:
    about_rms, n_modes = labels.about_rms(view.shot), len(found.modes)
    described = {
        "frequency": about("mean frequency", "Hz"),
        "frequency_start": about("frequency at its start", "Hz"),
        "frequency_end": about("frequency at its end", "Hz"),
        "bandwidth": about("width of a broad mode at half its height", "Hz"),
        "t_start": about("start", "s"),
        "t_end": about("end", "s"),
        "t_lock": about("time at which its rotation stops", "s"),
        "behaviour": about("behaviour of its frequency"),
        "group": about("number that its repeats share"),
        "harmonic_of": about("index of its fundamental"),
        "n": about("toroidal mode number"),
        "m": about("poloidal mode number"),
        "residual": about("RMS phase error of the best mode numbers", "rad"),
        "n_runner_up": about("toroidal mode number that fits next best"),
        "runner_up_residual": about("RMS phase error of the runner-up", "rad"),
        "rms": about_rms,
        "peak_coherence": about("highest coherence of the reference with another channel"),
        "reference": about("reference channel"),
        "centre_R": about("major radius of the centre of its power", "m"),
        "centre_z": about("height of the centre of its power", "m"),
        "k_z": about("upward wavenumber", "rad/m"),
        "phase_inversion_radius": about("major radius at which its phase inverts", "m"),
        "surface_q": about("safety factor where it lies"),
        "surface_q_error": about("uncertainty of that safety factor, from its place"),
        "m_from_q": about("whether m is named from the safety factor"),
    }
    along = {
        "amplitude": ("channel", len(view.rows), about_rms),
        "cross_phase": ("channel", len(view.rows), about("phase lag", "rad")),
        "coherence": ("channel", len(view.rows), about("coherence with the reference")),
        "path": ("time", len(chunk_times), about("frequency", "Hz")),
        "path_time": ("point", _N_PATH_POINTS, about("time", "s")),
        "path_frequency": ("point", _N_PATH_POINTS, about("frequency", "Hz")),
        "path_rms": ("point", _N_PATH_POINTS, about_rms),
    }
    surfaces = locate_surfaces(view.shot, found.rows, [mode.wave for mode in found.modes])
    rows = [
        _describe(view, found, mode, chunk_times) | surface
        for mode, surface in zip(found.modes, surfaces, strict=True)
    ]
    types = {"behaviour": str, "reference": str, "group": int, "m_from_q": bool}
    variables: dict[str, Any] = {
        name: ("mode", np.array([row[name] for row in rows], types.get(name, float)), labelled)
        for name, labelled in described.items()
    }
    for name, (dimension, size, labelled) in along.items():
        values = np.reshape([row[name] for row in rows], (n_modes, size))
        variables[name] = ("mode", dimension), values, labelled
    for name in ("n_alternatives", "m_alternatives"):
        lists = [getattr(mode.numbers, name) for mode in found.modes]
        values = np.full((n_modes, max(map(len, lists), default=0)), np.nan)
        for row, numbers in zip(values, lists, strict=True):
            row[: len(numbers)] = numbers
        variables[name] = ("mode", name[:-1]), values, about(f"other {name[0]} that fit as well")
    return variables


def _describe(view: View, found: Survey, mode: Mode, chunk_times: Float64) -> dict[str, Any]:
    """Return one mode's values of the variables."""
    wave, numbers, top = mode.wave, mode.numbers, structure.reference(mode.wave)
    coherence = wave.coherence * wave.coherence[top]
    peak_coherence = np.delete(coherence, top).max()
    coherence[top] = 1
    lags = np.where(wave.is_seen, np.angle(wave.pattern * wave.pattern[top].conj()), np.nan)
    points = np.linspace(wave.start, wave.end, _N_PATH_POINTS)
    power = np.maximum(0, np.interp(points, wave.times, wave.power))
    starts, ends = np.clip(chunk_times, wave.start, wave.end).T
    return {
        "frequency": wave.frequency,
        "frequency_start": wave.frequencies[0],
        "frequency_end": wave.frequencies[-1],
        "bandwidth": wave.bandwidth or None,
        "t_start": wave.start,
        "t_end": wave.end,
        "t_lock": mode.t_lock,
        "behaviour": mode.behaviour,
        "group": mode.group,
        "harmonic_of": found.modes.index(mode.fundamental)
        if mode.fundamental in found.modes
        else None,
        "n": numbers.n,
        "m": numbers.m,
        "residual": numbers.residual,
        "n_runner_up": numbers.n_runner_up,
        "runner_up_residual": numbers.runner_up_residual,
        "rms": mode.rms,
        "peak_coherence": peak_coherence,
        "reference": view.shot.channels[found.rows[top]],
        "centre_R": mode.centre[0],
        "centre_z": mode.centre[1],
        "k_z": mode.k_z,
        "m_from_q": False,
        "amplitude": _for_all_channels(view, found, structure.amplitudes(wave)),
        "cross_phase": _for_all_channels(view, found, lags),
        "coherence": _for_all_channels(view, found, coherence),
        "path": np.where(ends > starts, wave.frequency_at((starts + ends) / 2), np.nan),
        "path_time": points,
        "path_frequency": wave.frequency_at(points),
        "path_rms": mode.rms * np.sqrt(power * wave.duration / wave.energy),
    }


def _other_variables(view: View, found: Survey) -> dict[str, Any]:
    events, pickup = found.events, found.pickup
    is_seen = np.zeros((len(events), len(view.rows)), bool)
    for row, event in zip(is_seen, events, strict=True):
        row[:] = np.isin(view.rows, found.rows[list(event.channels)])
    radii = [event.inversion_radius for event in events]
    sizes = [structure.largest_rms(wave) for wave in pickup]
    return {
        "pickup_frequency": ("pickup", [it.frequency for it in pickup], about("frequency", "Hz")),
        "pickup_rms": ("pickup", sizes, labels.about_rms(view.shot)),
        "event_time": ("event", [event.time for event in events], about("time", "s")),
        "event_duration": ("event", [it.duration for it in events], about("duration", "s")),
        "event_kind": ("event", np.array([it.kind for it in events], str), about("kind")),
        "inversion_radius": ("event", radii, about("inversion radius", "m")),
        "sees_event": (("event", "channel"), is_seen, about("whether the channel sees it")),
        "is_searched": ("channel", np.isin(view.rows, found.rows), about("fit to be searched")),
        "is_reversed": (
            "channel",
            np.isin(view.rows, found.reversed_rows),
            about("wired reversed"),
        ),
    }


def _for_all_channels(view: View, found: Survey, values: Float64) -> Float64:
    """Spread the values of the searched channels over the view's, with NaN for the others."""
    spread = np.full(len(view.rows), np.nan)
    spread[np.isin(view.rows, found.rows)] = values
    return spread
