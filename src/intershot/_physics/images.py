"""The band-passed signal of every channel, as frames."""

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.denoising import denoised
from intershot._physics.filtering import filtered
from intershot._physics.interpolation import fill_in
from intershot._physics.labels import about
from intershot._reader.samples import samples_in, span_times, stretches
from intershot._reader.view import View
from intershot.pipelines.core.errors import InputError

_MAX_VALUES = 5 * 10**7


def images(view: View, step: float | None, denoise: str | None, rank: int | None) -> xr.DataArray:
    if denoise not in (None, "svd", "wavelet"):
        raise InputError(f'denoise must be "svd", "wavelet" or None, not {denoise!r}.')
    if rank is not None and denoise != "svd":
        raise InputError('rank is for denoise="svd".')
    shot, spans = view.shot, stretches(view)
    stride = 1 if step is None else samples_in(step, shot, "step")
    n_frames = -(-sum(span.n_samples for span in spans) // stride)
    if n_frames * len(view.rows) > _MAX_VALUES:
        raise InputError(
            f"That would be {n_frames:,} frames, and {_MAX_VALUES // len(view.rows):,} fit. "
            "Give a shorter time, or a step in seconds between frames."
        )
    times = np.concatenate(
        [it.t_start + np.arange(it.n_samples) / shot.sample_rate for it in spans]
    )
    frames = np.empty((n_frames, len(view.rows)))
    for batch, signal in filtered(view, spans):
        frames[:, batch] = signal[:, ::stride].T

    # A frame without any channel, as before the plasma, stays NaN.
    is_lit = np.isfinite(frames).any(axis=1)
    is_bad = np.asarray(~np.isfinite(frames[is_lit]).all(axis=0))
    if is_bad.all() or not is_lit.any():
        raise InputError(
            "Every channel is masked at some moment of this time. Choose another, or open the "
            "store with mask=False."
        )
    places = shot.diagnostic.places(view.rows)
    lit = frames if is_lit.all() else frames[is_lit]
    fill_in(lit, is_bad, places)
    if denoise is not None:
        low, high = np.clip(view.band or (0, np.inf), 0, shot.sample_rate / 2)
        n_free = min(len(lit), round(2 * (high - low) * len(lit) * stride / shot.sample_rate))
        lit = denoised(lit, denoise, places, rank, n_free)
    frames[is_lit] = lit

    coordinates = labels.channel_coordinates(shot, view.rows) | {
        "time": ("time", times[::stride], about("time", "s")),
        "filled": ("channel", is_bad, about("masked, and filled in from the others")),
    }
    attributes = about(labels.quantity(shot), shot.units)
    attributes |= labels.provenance(view, span_times(spans, shot.sample_rate))
    return xr.DataArray(frames, coordinates, ("time", "channel"), "signal", attributes)
