"""Makes the lists of spans for conditional analysis: at one phase of a mode, or round events."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.filtering import filtered, stretches_round
from intershot._physics.labels import about
from intershot._reader.samples import selected_spans, span_times
from intershot._reader.view import View, is_number
from intershot.kernels.spec.arrays import Float64, runs_of_true
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span

# The Hilbert transform reaches far, so this many periods are read on either side of a span.
_MARGIN_PERIODS = 20
# By default, a window covers these shares of the usual time between events.
_SHARE_BEFORE, _SHARE_AFTER = 0.25, 0.5
# The envelope A of a steady mode has mean(A)² / mean(A²) = 1, and that of noise has pi / 4. A mode
# with three times the noise's power has 0.89. This is judged over so many independent values.
_LEAST_STEADINESS, _VALUES_JUDGED = 0.87, 16


@dataclass(frozen=True)
class ModePhase:
    """The phase of a mode in some spans."""

    angles: list[Float64]
    """For each span's samples, the unwrapped p for which the band-passed reference is cos(p)."""
    noise_share: float
    """The share of the samples with a phase in which the reference fluctuates like noise."""


def phase_windows(view: View, ref: int, phase: float, width: float) -> xr.DataArray:
    """Return the spans in which band-passed `ref` is cos(p), with p near enough to `phase`."""
    if not is_number(phase):
        raise InputError(f"phase must be a number in rad, not {phase!r}.")
    if not (is_number(width) and 0 < width <= 2 * np.pi + 1e-6):
        raise InputError(f"width must be in rad, above 0 and at most 2 pi, not {width!r}.")
    phase, width = float(phase), float(width)
    spans, rate = selected_spans(view), view.shot.sample_rate
    mode = mode_phase(view, ref, spans)
    found = [
        span.t_start + (start + _crossings(angles[start:stop] - phase, width / 2)) / rate
        for span, angles in zip(spans, mode.angles, strict=True)
        for start, stop in runs_of_true(np.isfinite(angles))
    ]
    if not len(limits := np.concatenate(found)):
        raise InputError("The mode never has that phase. Raise width, or lengthen time.")
    attributes = labels.provenance(replace(view, spans=None), span_times(spans, rate))
    attributes |= {"phase": phase, "width": width, "noise_share": mode.noise_share}
    windows = _as_windows(limits, attributes)
    return windows.assign_coords(ref=view.shot.channels[ref])


def event_windows(view: View, events: Float64, window: Any) -> xr.DataArray:
    """Return a span round each event, whose time is the coordinate `event_time`."""
    limits = events[:, np.newaxis] + checked_window(window, events)
    windows = _as_windows(limits, labels.provenance(replace(view, spans=None), limits))
    return windows.assign_coords(event_time=("span", events, about("time of the event", "s")))


def checked_window(window: Any, events: Float64) -> tuple[float, float]:
    """Return a user's (start, end) relative to an event, or for None one that suits the events."""
    if window is None:
        if len(events) < 2:
            raise InputError("One event needs a window, such as (-1e-3, 2e-3) in s round it.")
        usual = float(np.median(np.diff(events)))
        return -_SHARE_BEFORE * usual, _SHARE_AFTER * usual
    ends = list(window) if np.iterable(window) else []
    if not (len(ends) == 2 and all(map(is_number, ends)) and ends[0] < ends[1]):
        raise InputError(
            "window must be (start, end) in s from each event, the lower first, such as "
            f"(-1e-3, 2e-3) for 1 ms before to 2 ms after: not {window!r}."
        )
    return float(ends[0]), float(ends[1])


def mode_phase(view: View, ref: int, spans: list[Span]) -> ModePhase:
    """Return the phase of `ref` in the view's band, from its analytic signal.

    It is NaN where `ref` is masked. It is also NaN for one over the band's width from there and
    from the ends of the recording, where the filter has not settled.
    """
    from scipy.fft import next_fast_len
    from scipy.signal import hilbert

    rate = view.shot.sample_rate
    low, high = view.band or (0, math.inf)
    if not 0 < low < high < math.inf:
        raise InputError("A mode's phase needs a band (low, high) in Hz round it, above 0 Hz.")
    settling = math.ceil(rate / (high - low))
    margin = settling + math.ceil(_MARGIN_PERIODS * rate / low)
    phases, sizes = [], []
    for stretch, inside in stretches_round(view, spans, margin):
        ((_, (signal,)),) = filtered(replace(view, rows=np.array([ref])), [stretch])
        angles, envelope = np.full((2, len(signal)), np.nan)
        for start, stop in runs_of_true(np.isfinite(signal)):
            if (count := stop - start) > 2 * settling:
                # The padding keeps one end from wrapping round to the other.
                analytic = hilbert(signal[start:stop], next_fast_len(count + min(count, margin)))
                settled = analytic[settling : count - settling]
                angles[start + settling : stop - settling] = np.unwrap(np.angle(settled))
                envelope[start + settling : stop - settling] = np.abs(settled)
        parts = [slice(it.start - stretch.start, it.stop - stretch.start) for it in inside]
        phases += [angles[part] for part in parts]
        sizes += [envelope[part] for part in parts]
    if all(np.isnan(angles).all() for angles in phases):
        raise InputError(
            f"{view.shot.channels[ref]} has no phase in this time: it is masked, or a filter of "
            f"this band cannot settle, which takes {settling / rate:g} s at each end of the record."
        )
    return ModePhase(phases, _noise_share(np.concatenate(sizes), _VALUES_JUDGED * settling))


def _noise_share(envelope: Float64, length: int) -> float:
    """Return the share of an envelope's blocks of about `length` that are as uneven as noise's."""
    known = envelope[np.isfinite(envelope)]
    blocks = np.array_split(known, max(1, len(known) // length))
    return float(np.mean([it.mean() ** 2 <= _LEAST_STEADINESS * np.mean(it**2) for it in blocks]))


def _crossings(angles: Float64, limit: float) -> Float64:
    """Return the runs in which unwrapped angles are within `limit` of a whole turn, as (run, 2).

    Their ends are in samples, and lie between them, so that they suit another sample rate too. A
    run that the angles' start or end cuts off holds just its own samples.
    """
    if limit >= np.pi:
        return np.array([[0.0, len(angles)]])
    ends, counts = [], []
    for edge in (-limit, limit):
        turns = (angles - edge) / (2 * np.pi)
        counts.append(whole := np.floor(turns))
        before = np.flatnonzero(np.diff(whole))
        crossed = np.maximum(whole[before], whole[before + 1])
        ends.append(before + (crossed - turns[before]) / np.diff(turns)[before])
    # Within a run, the angle has passed its lower edge once more than its upper one.
    is_inside = counts[0] != counts[1]
    ends.append(np.array([0.0, len(angles)])[is_inside[[0, -1]]])
    return np.sort(np.concatenate(ends)).reshape(-1, 2)


def _as_windows(limits: Float64, attributes: dict[str, Any]) -> xr.DataArray:
    # Labels along edge would make xarray refuse windows[windows[:, 0] > 0.1].
    return xr.DataArray(limits, None, ("span", "edge"), "time", about("time", "s") | attributes)
