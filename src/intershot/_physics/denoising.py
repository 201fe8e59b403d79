"""Take from frames the noise that each channel has for itself."""

import itertools
import warnings

import numpy as np

from intershot._reader.shot import batches
from intershot._reader.view import check_count
from intershot.kernels.signal.preprocessing import MEDIAN_OF_UNIT_NOISE, bayes_limit, shrink
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.geometry import Places

_WAVELET, _N_LEVELS = "sym4", 2


def denoised(
    frames: Float64, method: str, places: Places, rank: int | None, n_free: int
) -> Float64:
    """`n_free` is how many of the frames are independent, given the band."""
    result, known = frames.copy(), np.flatnonzero(np.isfinite(frames[0]))
    if method == "svd":
        result[:, known] = _leading_parts(frames[:, known], rank, n_free)
    elif (grid := places.grid()) is not None and len(grid) > 1:
        _shrink_wavelets(frames, grid, result)
    else:
        raise InputError('Wavelets need channels on a full grid or a line. Use denoise="svd".')
    return result


def _leading_parts(frames: Float64, rank: int | None, n_free: int) -> Float64:
    mean = frames.mean(axis=0)
    centred = frames - mean
    energies, patterns = np.linalg.eigh(centred.T @ centred)
    sizes, patterns = np.sqrt(np.maximum(energies[::-1], 0)), patterns[:, ::-1]
    if rank is None:
        # The threshold of Gavish and Donoho (2014) for noise of unknown size.
        short, long = sorted([max(1, n_free), frames.shape[1]])
        factor = np.polyval([0.56, -0.95, 1.82, 1.43], short / long)
        rank = max(1, int(np.sum(sizes > factor * np.median(sizes[:short]))))
    kept = patterns[:, : check_count(rank, "rank", 1)]
    return np.asarray(centred @ kept @ kept.T + mean)


def _shrink_wavelets(frames: Float64, grid: Indices, result: Float64) -> None:
    """Each frame in space, where the noise is white whatever the band."""
    axes = [1, 2] if grid.shape[1] > 1 else [1]
    # A wavelet transform depends on where the grid begins, so all beginnings are averaged.
    shifts = list(itertools.product(range(2**_N_LEVELS), repeat=len(axes)))
    for batch in batches(len(frames), grid.size, 2**19):
        images = frames[batch][:, grid]
        total = np.zeros_like(images)
        for down, across in ((*shift, 0)[:2] for shift in shifts):
            shifted = np.pad(images, [(0, 0), (down, 0), (across, 0)], "symmetric")
            total += _shrink(shifted, axes)[:, down:, across:][:, : len(grid), : grid.shape[1]]
        result[batch][:, grid] = total / len(shifts)


def _shrink(images: Float64, axes: list[int]) -> Float64:
    """BayesShrink (Chang, Yu and Vetterli 2000), with the levels estimated from all frames."""
    import pywt

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Level value", UserWarning)  # eight columns are few
        smooth, *levels = pywt.wavedecn(images, _WAVELET, level=_N_LEVELS, axes=axes)
    noise = np.median(np.abs(levels[-1]["d" * len(axes)])) / MEDIAN_OF_UNIT_NOISE
    for details in levels:
        for key, values in details.items():
            details[key] = shrink(values, bayes_limit(values, noise))
    return np.asarray(pywt.waverecn([smooth, *levels], _WAVELET, axes=axes))
