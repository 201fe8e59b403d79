"""Gives the signal itself against time, as its extremes in bins."""

import math

import xarray as xr

from intershot._physics import labels
from intershot._physics.envelope import Envelope, envelope_of_spans
from intershot._physics.labels import about
from intershot._reader.samples import seconds_to_samples, selected_spans
from intershot._reader.view import View
from intershot.pipelines.core.errors import InputError

_MAX_VALUES = 2**24
# There are more bins than a page has pixels, unless the channels are thousands.
_USUAL_BINS, _FEWEST_BINS, _USUAL_VALUES = 4000, 500, 2**22


def traces(view: View, step: float | None) -> xr.Dataset:
    """Return each channel's minimum, maximum and mean in bins of `step` seconds."""
    shot, spans = view.shot, selected_spans(view)
    if step is None:
        width = math.ceil(sum(span.n_samples for span in spans) / usual_bin_count(view))
    else:
        width = seconds_to_samples(step, shot, "step")
        width = min(width, max(span.n_samples for span in spans))
        n_bins = sum(math.ceil(span.n_samples / width) for span in spans)
        if n_bins * len(view.rows) > _MAX_VALUES:
            raise InputError(
                f"That would be {n_bins:,} bins, and {_MAX_VALUES // len(view.rows):,} fit. "
                "Give a longer step, a shorter time or fewer channels."
            )
    return labelled(view, envelope_of_spans(view, spans, width))


def usual_bin_count(view: View) -> int:
    return min(_USUAL_BINS, max(_FEWEST_BINS, _USUAL_VALUES // len(view.rows)))


def labelled(view: View, found: Envelope) -> xr.Dataset:
    shot, dims = view.shot, ("time", "channel")
    variables = {
        name: (dims, getattr(found, name).T, labels.about_signal(shot, view.rows, name))
        for name in ("minimum", "maximum", "mean")
    }
    masked = {"masked": (dims, found.is_masked.T, about("whether its results are hidden"))}
    coordinates = labels.channel_coordinates(shot, view.rows, found.limits)
    coordinates |= labels.time_coordinates(shot, found.limits)
    attributes = labels.provenance(view, found.limits) | labels.about_signal(shot, view.rows)
    return xr.Dataset(variables | masked, coordinates, attributes)
