"""Takes the times of events from a list of numbers, a report or the result of `modes`."""

import json
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.errors import InputError, describe
from intershot.pipelines.core.timeline import describe_times
from intershot.pipelines.system.paths import resolve_path

Events: TypeAlias = ArrayLike | xr.Dataset | Mapping[str, Any] | list[Any] | os.PathLike[str] | None
KINDS = ("burst", "crash")


def check_kind(kind: str | None) -> None:
    if kind is not None and kind not in KINDS:
        raise InputError(f'kind must be "burst" (such as an ELM), "crash" or None, not {kind!r}.')


def event_times(view: View, events: Any, kind: str | None) -> Float64:
    """Return the times of the events of one kind within the view's time, in order and once each."""
    times, kinds = _times_and_kinds(events)
    found = sorted(set(kinds or ()))
    if kinds is None and kind is not None:
        raise InputError("kind chooses among the events of a report, and plain times have none.")
    if kind is not None and len(times):
        if kind not in found:
            raise InputError(f"No event is a {kind}: they are of the kind {' and '.join(found)}.")
        times = times[np.array(kinds) == kind]
    elif len(found) > 1:
        raise InputError(f"The events are of the kinds {' and '.join(found)}. Choose one by kind.")
    if not len(times):
        raise InputError("There is no event. If you know of some, give their times as events.")
    times = np.unique(times)
    is_inside = np.zeros(len(times), bool)
    for start, end in [view.interval] if view.spans is None else view.spans:
        is_inside |= (times >= start) & (times <= end)
    if not is_inside.any():
        raise InputError(
            f"No event lies within time: they are at {describe_times(*times[[0, -1]])}."
        )
    return np.asarray(times[is_inside])


def _times_and_kinds(events: Any) -> tuple[Float64, list[str] | None]:
    if isinstance(events, str | os.PathLike):
        events = _read_report(events)
    if isinstance(events, xr.Dataset | xr.DataArray) and "event_time" in {
        *events.coords,
        *getattr(events, "data_vars", ()),
    }:
        has_kinds = isinstance(events, xr.Dataset) and "event_kind" in events
        kinds = np.ravel(events["event_kind"]).tolist() if has_kinds else None
        return _as_times(events["event_time"]), kinds
    if isinstance(events, pd.DataFrame):
        events = events.to_dict("records")
    if isinstance(events, Mapping) and not isinstance(events, xr.Dataset):
        events = events.get("events", [events])
    if isinstance(events, list | tuple) and all(isinstance(it, Mapping) for it in events):
        kinds = [str(event.get("kind")) for event in events]
        return _as_times([event.get("time") for event in events]), kinds
    return _as_times(events), None


def _as_times(values: Any) -> Float64:
    try:
        times = np.atleast_1d(np.asarray(values))
    except (TypeError, ValueError):  # a ragged list, or a Dataset
        times = np.array([None])
    if times.ndim != 1 or times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        raise InputError(
            "events must be finite times in s, the findings of intershot.report or the path of "
            "their JSON, or the result of modes."
        )
    return times.astype(float)


def _read_report(path: str | os.PathLike[str]) -> Any:
    if path in KINDS:
        raise InputError(f'To search the shot for its events, write kind="{path}".')
    try:
        return json.loads(resolve_path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"events cannot be read as a report's JSON: {describe(error)}.") from error
