"""Makes frames of the band-passed signal: fills in the masked channels, and removes noise."""

import itertools
import warnings
from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from intershot._physics import labels
from intershot._physics.filtering import filtered
from intershot._physics.labels import about
from intershot._reader.samples import seconds_to_samples, selected_spans, span_times
from intershot._reader.view import View, check_count
from intershot.kernels.signal.preprocessing import MEDIAN_OF_UNIT_NOISE, bayes_limit, shrink
from intershot.kernels.spec.arrays import Float64, Indices, batches
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.geometry import Places

_MAX_VALUES = 5 * 10**7
# The spline is tried with R scaled by each of these, since a mode is often much narrower across
# the flux surfaces than along them.
_ASPECT_RATIOS = (1.0, 2.0, 0.5, 4.0, 0.25, 8.0)
_CROSS_VALIDATION_FRAMES = 2000
# This is just enough to keep two channels at one position from making the equations singular.
_REGULARISATION = 1e-9
_WAVELET = "sym4"
_N_WAVELET_LEVELS = 2


def images(view: View, step: float | None, denoise: str | None, rank: int | None) -> xr.DataArray:
    """Return the band-passed signal as (time, channel), with a frame every `step` seconds."""
    if denoise not in (None, "svd", "wavelet"):
        raise InputError(f'denoise must be "svd", "wavelet" or None, not {denoise!r}.')
    if rank is not None and denoise != "svd":
        raise InputError('rank is for denoise="svd".')
    shot, spans = view.shot, selected_spans(view)
    stride = 1 if step is None else seconds_to_samples(step, shot, "step")
    n_frames = len(range(0, sum(span.n_samples for span in spans), stride))
    if n_frames * len(view.rows) > _MAX_VALUES:
        raise InputError(
            f"That would be {n_frames:,} frames, and {_MAX_VALUES // len(view.rows):,} fit. "
            "Give a shorter time, or a step in seconds between frames."
        )
    times = np.concatenate(
        [span.t_start + np.arange(span.n_samples) / shot.sample_rate for span in spans]
    )
    frames = np.empty((n_frames, len(view.rows)))
    for batch, signal in filtered(view, spans):
        frames[:, batch] = signal[:, ::stride].T

    groups, is_bad = shot.by_diagnostic(view.rows), np.ones(len(view.rows), bool)
    for group in groups:
        columns = slice(None) if len(groups) == 1 else group
        # A lone coil beside a camera has no neighbours to tell its noise by.
        method = None if len(group) == 1 < len(groups) else denoise
        own = replace(view, rows=view.rows[group])
        frames[:, columns], is_bad[group] = _cleaned(own, frames[:, columns], stride, method, rank)
    if is_bad.all():
        raise InputError(
            "Every channel is masked at some moment of this time. Choose another, or open the "
            "store with mask=False."
        )

    coordinates = labels.channel_coordinates(shot, view.rows, times) | {
        "time": ("time", times[::stride], about("time", "s")),
        "filled": ("channel", is_bad, about("masked, and filled in from the others")),
    }
    attributes = labels.about_signal(shot, view.rows)
    attributes |= labels.provenance(view, span_times(spans, shot.sample_rate))
    return xr.DataArray(frames, coordinates, ("time", "channel"), "signal", attributes)


def _cleaned(
    view: View, frames: Float64, stride: int, denoise: str | None, rank: int | None
) -> tuple[Float64, NDArray[np.bool_]]:
    """Fill in and denoise the frames of one diagnostic, and tell which channels were masked."""
    # A frame in which every channel is masked, as before the plasma, stays NaN.
    has_data = np.isfinite(frames).any(axis=1)
    is_bad = np.asarray(~np.isfinite(frames[has_data]).all(axis=0) | ~has_data.any())
    if is_bad.all():
        return frames, is_bad
    places, rate = view.shot.diagnostic.places(view.rows), view.shot.sample_rate
    usable = frames if has_data.all() else frames[has_data]
    _fill_in(usable, is_bad, places)
    if denoise is not None:
        # A band of width B has 2 B independent samples a second.
        low, high = np.clip(view.band or (0, np.inf), 0, rate / 2)
        n_independent = round(2 * (high - low) * len(usable) * stride / rate)
        usable = _denoise(usable, denoise, places, rank, min(len(usable), n_independent))
    frames[has_data] = usable
    return frames, is_bad


def _fill_in(frames: Float64, is_bad: NDArray[np.bool_], places: Places) -> None:
    """Interpolate the bad channels of (frame, channel) from the good ones, in place.

    Channels that span a plane get a thin-plate spline, whose aspect ratio is chosen by
    cross-validation. Those on a line are joined linearly. A channel without a position stays NaN.
    """
    good = np.flatnonzero(~is_bad & places.is_known)
    bad = np.flatnonzero(is_bad & places.is_known)
    frames[:, is_bad] = np.nan
    if not (len(good) and len(bad)):
        return
    points = np.column_stack([places.x, places.y] if places.is_plane else [places.line[0]])
    extent = np.ptp(points[places.is_known], axis=0).max() or 1
    points = (points - points[good].mean(axis=0)) / extent
    is_thin_plate = np.linalg.matrix_rank(points[good], 1e-3) == 2
    known = frames[:, good]
    if is_thin_plate and len(good) > 4:
        stride = max(1, len(known) // _CROSS_VALIDATION_FRAMES)
        sample = known[::stride] / (np.abs(known).max() or 1)
        scales = [np.array([ratio, 1]) for ratio in _ASPECT_RATIOS]
        points *= min(scales, key=lambda scale: _leave_one_out_error(points[good] * scale, sample))
    solution = _spline_solution(points[good], is_thin_plate)
    weights = _spline_basis(points[bad], points[good], is_thin_plate) @ solution
    frames[:, bad] = known @ weights.T


def _leave_one_out_error(points: Float64, frames: Float64) -> float:
    """Return the median squared error of a channel that is left out and interpolated.

    Rippa's (1999) formula gives it without fitting a spline for each channel.
    """
    solution = _spline_solution(points, is_thin_plate=True)[: len(points)]
    errors = np.sum((frames @ solution) ** 2, axis=0)
    return float(np.median(errors / np.maximum(np.diag(solution) ** 2, 1e-100)))


def _spline_solution(points: Float64, is_thin_plate: bool) -> Float64:
    """Return the matrix that turns values at the points into coefficients of `_spline_basis`."""
    basis, n_points = _spline_basis(points, points, is_thin_plate), len(points)
    equations = _REGULARISATION * np.diag(np.arange(basis.shape[1]) < n_points)
    equations[:n_points] += basis
    equations[n_points:, :n_points] = basis[:, n_points:].T
    return np.asarray(np.linalg.inv(equations)[:, :n_points], float)


def _spline_basis(targets: Float64, points: Float64, is_thin_plate: bool) -> Float64:
    """Evaluate at each target a radial function for every point, and then the polynomial terms."""
    distances = np.linalg.norm(targets[:, None] - points, axis=-1)
    ones = np.ones(len(targets))
    if not is_thin_plate:
        return np.column_stack([-distances, ones])
    return np.column_stack([distances**2 * np.log(np.maximum(distances, 1e-100)), ones, targets])


def _denoise(
    frames: Float64, method: str, places: Places, rank: int | None, n_independent: int
) -> Float64:
    """Remove the noise that channels do not share. `n_independent` counts independent frames."""
    result, known = frames.copy(), np.flatnonzero(np.isfinite(frames[0]))
    if method == "svd":
        result[:, known] = _truncate_svd(frames[:, known], rank, n_independent)
    elif (grid := places.grid()) is not None and len(grid) > 1:
        _denoise_by_wavelets(frames, grid, result)
    else:
        raise InputError('Wavelets need channels on a full grid or a line. Use denoise="svd".')
    return result


def _truncate_svd(frames: Float64, rank: int | None, n_independent: int) -> Float64:
    """Keep the `rank` strongest spatial patterns, by default those that stand above the noise."""
    mean = frames.mean(axis=0)
    centred = frames - mean
    energies, patterns = np.linalg.eigh(centred.T @ centred)
    singular_values, patterns = np.sqrt(np.maximum(energies[::-1], 0)), patterns[:, ::-1]
    if rank is None:
        # This is the threshold of Gavish and Donoho (2014) for noise of unknown size.
        short, long = sorted([max(1, n_independent), frames.shape[1]])
        factor = np.polyval([0.56, -0.95, 1.82, 1.43], short / long)
        threshold = factor * np.median(singular_values[:short])
        rank = max(1, int(np.sum(singular_values > threshold)))
    kept = patterns[:, : check_count(rank, "rank", 1)]
    return np.asarray(centred @ kept @ kept.T + mean)


def _denoise_by_wavelets(frames: Float64, grid: Indices, result: Float64) -> None:
    """Denoise each frame into `result`. This works in space, where noise is white in any band."""
    n_rows, n_columns = grid.shape
    axes = [1, 2] if n_columns > 1 else [1]
    # Cycle spinning: a wavelet transform depends on where the grid begins, so shifts are averaged.
    offsets = range(2**_N_WAVELET_LEVELS)
    shifts = list(itertools.product(offsets, offsets if n_columns > 1 else [0]))
    for batch in batches(len(frames), grid.size, 2**19):
        pictures = frames[batch][:, grid]
        total = np.zeros_like(pictures)
        for down, across in shifts:
            shifted = np.pad(pictures, [(0, 0), (down, 0), (across, 0)], "symmetric")
            denoised = _bayes_shrink(shifted, axes)
            total += denoised[:, down : down + n_rows, across : across + n_columns]
        result[batch][:, grid] = total / len(shifts)


def _bayes_shrink(pictures: Float64, axes: list[int]) -> Float64:
    """Apply BayesShrink (Chang, Yu and Vetterli 2000), with thresholds from all the pictures."""
    import pywt

    with warnings.catch_warnings():
        # PyWavelets warns that ECEI's eight columns are few for two levels.
        warnings.filterwarnings("ignore", "Level value", UserWarning)
        smooth, *levels = pywt.wavedecn(pictures, _WAVELET, level=_N_WAVELET_LEVELS, axes=axes)
    finest_details = levels[-1]["d" * len(axes)]
    noise = np.median(np.abs(finest_details)) / MEDIAN_OF_UNIT_NOISE
    for details in levels:
        for key, values in details.items():
            details[key] = shrink(values, bayes_limit(values, noise))
    return np.asarray(pywt.waverecn([smooth, *levels], _WAVELET, axes=axes))
