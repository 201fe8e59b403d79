"""Filtering and wavelet denoising of one channel's samples, before their STFT."""

import warnings

import numpy as np

from intershot.kernels.spec.arrays import Float64

MEDIAN_OF_UNIT_NOISE = 0.6744897501960817
"""The median magnitude of Gaussian noise whose standard deviation is 1."""


def filter_both_ways(sections: Float64, row: Float64) -> Float64:
    """Apply `scipy.signal.sosfiltfilt`, with less padding if the row is too short for its own."""
    from scipy.signal import sosfiltfilt

    is_short = len(row) <= 3 * (2 * len(sections) + 1)
    return np.asarray(sosfiltfilt(sections, row, padlen=len(row) - 1 if is_short else None))


def shrink_wavelets(
    row: Float64, *, wavelet: str, levels: int | None, is_universal: bool, mode: str
) -> Float64:
    """Denoise a row by thresholding its wavelet coefficients.

    The method is BayesShrink (Chang, Yu and Vetterli 2000) or, with `is_universal`, VisuShrink
    (Donoho and Johnstone 1994). `mode` is "soft" or "hard".
    """
    import pywt

    finest = np.abs(pywt.dwt(row, "db2")[1])
    if not finest.any():
        return row
    noise = np.median(finest[finest > 0]) / MEDIAN_OF_UNIT_NOISE
    levels = levels or max(1, pywt.dwt_max_level(len(row), wavelet) - 3)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Level value", UserWarning)  # a last chunk is short
        smooth, *details = pywt.wavedec(row, wavelet, level=levels)
    universal_limit = noise * np.sqrt(2 * np.log(len(row)))
    for values in details:
        limit = universal_limit if is_universal else bayes_limit(values, noise)
        if mode == "soft":
            values[:] = shrink(values, limit)
        else:
            values *= np.abs(values) >= limit
    return np.asarray(pywt.waverec([smooth, *details], wavelet)[: len(row)])


def bayes_limit(details: Float64, noise: float) -> float:
    """Give BayesShrink's threshold: the noise's variance over the signal's deviation.

    Only ratios are squared, so that it works in any units.
    """
    if noise == 0:
        return 0.0
    excess = np.mean((details / noise) ** 2) - 1
    return float(noise / np.sqrt(excess)) if excess > 0 else np.inf


def shrink(values: Float64, limit: float) -> Float64:
    """Apply a soft threshold, which moves each value towards zero by `limit` at most."""
    return np.asarray(np.sign(values) * np.maximum(np.abs(values) - limit, 0))
