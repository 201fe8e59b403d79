"""Makes the lists of spans for conditional analysis: at one phase of a mode, or round events."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.filtering import filtered, stretches_round
from intershot._physics.labels import about
from intershot._reader.samples import selected_spans, span_times
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, runs_of_true
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span

# The Hilbert transform reaches far, so this many periods are read on either side of a span.
_MARGIN_PERIODS = 20
# By default, a window covers these shares of the usual time between events.
_SHARE_BEFORE, _SHARE_AFTER = 0.25, 0.5


def phase_windows(view: View, ref: int, phase: float, width: float) -> xr.DataArray:
    """Return the spans in which band-passed `ref` is cos(p), with p near enough to `phase`."""
    if not _is_number(phase):
        raise InputError(f"phase must be a number in rad, not {phase!r}.")
    if not (_is_number(width) and 0 < width <= 2 * np.pi + 1e-6):
        raise InputError(f"width must be in rad, above 0 and at most 2 pi, not {width!r}.")
    spans, rate = selected_spans(view), view.shot.sample_rate
    found = [
        span.t_start + _crossings(angles - phase, width / 2) / rate
        for span, angles in zip(spans, mode_phase(view, ref, spans), strict=True)
    ]
    if not len(limits := np.concatenate(found)):
        raise InputError("No sample has that phase. Raise width, or lengthen time.")
    attributes = labels.provenance(replace(view, spans=None), span_times(spans, rate))
    windows = _as_windows(limits, attributes | {"phase": float(phase), "width": float(width)})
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
    if not (len(ends) == 2 and all(map(_is_number, ends)) and ends[0] < ends[1]):
        raise InputError(
            "window must be (start, end) in s from each event, the lower first, such as "
            f"(-1e-3, 2e-3) for 1 ms before to 2 ms after: not {window!r}."
        )
    return float(ends[0]), float(ends[1])


def mode_phase(view: View, ref: int, spans: list[Span]) -> list[Float64]:
    """Return, for each span's samples, the unwrapped p for which `ref` in the band is cos(p).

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
    phases = []
    for stretch, inside in stretches_round(view, spans, margin):
        ((_, (signal,)),) = filtered(replace(view, rows=np.array([ref])), [stretch])
        angles = np.full(len(signal), np.nan)
        for start, stop in runs_of_true(np.isfinite(signal)):
            if (count := stop - start) > 2 * settling:
                # The padding keeps one end from wrapping round to the other.
                analytic = hilbert(signal[start:stop], next_fast_len(count + min(count, margin)))
                settled = analytic[settling : count - settling]
                angles[start + settling : stop - settling] = np.unwrap(np.angle(settled))
        phases += [angles[it.start - stretch.start : it.stop - stretch.start] for it in inside]
    if all(np.isnan(angles).all() for angles in phases):
        raise InputError(
            f"{view.shot.channels[ref]} has no phase in this time: it is masked, or a filter of "
            f"this band cannot settle, which takes {settling / rate:g} s at each end of the record."
        )
    return phases


def _crossings(angles: Float64, limit: float) -> Float64:
    """Return where each run of angles within `limit` of 0 starts and ends, in samples as (run, 2).

    The ends lie between samples, so that they suit a diagnostic with another rate too.
    """
    wrapped = np.pad(_wrap(angles), 1, constant_values=np.nan)
    starts, stops = runs_of_true(np.abs(wrapped) <= limit).T

    def share_inside(inside: Float64, outside: Float64) -> Float64:
        step = _wrap(outside - inside)
        return np.asarray((np.copysign(limit, step) - inside) / step)

    # A run that the span's end or a mask cuts off holds just its own samples.
    before = np.nan_to_num(share_inside(wrapped[starts], wrapped[starts - 1]), nan=0)
    after = np.nan_to_num(share_inside(wrapped[stops - 1], wrapped[stops]), nan=1)
    return np.asarray(np.column_stack([starts - before, stops - 1 + after]) - 1)


def _wrap(angles: Float64) -> Float64:
    return np.asarray((angles + np.pi) % (2 * np.pi) - np.pi)


def _as_windows(limits: Float64, attributes: dict[str, Any]) -> xr.DataArray:
    # Labels along edge would make xarray refuse windows[windows[:, 0] > 0.1].
    return xr.DataArray(limits, None, ("span", "edge"), "time", about("time", "s") | attributes)


def _is_number(value: Any) -> bool:
    """Tell whether a value is one finite real number, such as an element of a result."""
    array = np.asarray(value)
    return array.ndim == 0 and array.dtype.kind in "iuf" and bool(np.isfinite(array))
