"""Fill in bad channels from the good ones around them."""

import numpy as np
from numpy.typing import NDArray

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.core.geometry import Places

# Of R against z. A mode is often much narrower across the flux surfaces than along them.
_STRETCHES = (1.0, 2.0, 0.5, 4.0, 0.25, 8.0)
# It only keeps two channels at one position from making the equations singular.
_SMOOTHING = 1e-9


def fill_in(frames: Float64, is_bad: NDArray[np.bool_], places: Places) -> None:
    """In place, in (frame, channel). A channel without a position stays NaN."""
    good, bad = (np.flatnonzero(which & places.is_known) for which in (~is_bad, is_bad))
    frames[:, is_bad] = np.nan
    if not (len(good) and len(bad)):
        return
    points = np.column_stack([places.x, places.y] if places.is_plane else [places.line[0]])
    points = (points - points[good].mean(axis=0)) / (np.ptp(points[places.is_known], 0).max() or 1)
    is_smooth = np.linalg.matrix_rank(points[good], 1e-3) == 2
    known = frames[:, good]
    if is_smooth and len(good) > 4:
        unit = known[:: max(1, len(known) // 2000)] / (np.abs(known).max() or 1)
        scales = [np.array([stretch, 1]) for stretch in _STRETCHES]
        points *= min(scales, key=lambda scale: _misfit(points[good] * scale, unit))
    inverse = _inverse(points[good], is_smooth)
    frames[:, bad] = known @ (_basis(points[bad], points[good], is_smooth) @ inverse).T


def _misfit(points: Float64, frames: Float64) -> float:
    """The typical error when a channel is left out and filled in, by Rippa's (1999) formula."""
    inverse = _inverse(points, is_smooth=True)[: len(points)]
    errors = np.sum((frames @ inverse) ** 2, axis=0)
    return float(np.median(errors / np.maximum(np.diag(inverse) ** 2, 1e-100)))


def _inverse(points: Float64, is_smooth: bool) -> Float64:
    """From the values at the points to the coefficients of `_basis`."""
    basis, n_points = _basis(points, points, is_smooth), len(points)
    equations = _SMOOTHING * np.diag(np.arange(basis.shape[1]) < n_points)
    equations[:n_points] += basis
    equations[n_points:, :n_points] = basis[:, n_points:].T
    return np.asarray(np.linalg.inv(equations)[:, :n_points], float)


def _basis(at: Float64, points: Float64, is_smooth: bool) -> Float64:
    """A thin-plate spline's, or else that of straight lines between the points."""
    distances, ones = np.linalg.norm(at[:, None] - points, axis=-1), np.ones(len(at))
    if not is_smooth:
        return np.column_stack([-distances, ones])
    return np.column_stack([distances**2 * np.log(np.maximum(distances, 1e-100)), ones, at])
