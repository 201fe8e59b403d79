"""What may be done to each channel of a chunk before its STFT."""

import warnings

import numpy as np

from intershot.kernels.spec.arrays import Float64

MEDIAN_OF_UNIT_NOISE = 0.6744897501960817


def filter_both_ways(sections: Float64, row: Float64) -> Float64:
    """As `scipy.signal.sosfiltfilt`, and with less padding if the row is too short for that."""
    from scipy.signal import sosfiltfilt

    is_short = len(row) <= 3 * (2 * len(sections) + 1)
    return np.asarray(sosfiltfilt(sections, row, padlen=len(row) - 1 if is_short else None))


def shrink_wavelets(
    row: Float64, *, wavelet: str, levels: int | None, is_universal: bool, mode: str
) -> Float64:
    """BayesShrink (Chang, Yu and Vetterli 2000), or VisuShrink (Donoho and Johnstone 1994)."""
    import pywt

    finest = np.abs(pywt.dwt(row, "db2")[1])
    if not finest.any():
        return row
    noise = np.median(finest[finest > 0]) / MEDIAN_OF_UNIT_NOISE
    levels = levels or max(1, pywt.dwt_max_level(len(row), wavelet) - 3)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Level value", UserWarning)  # a last chunk is short
        smooth, *details = pywt.wavedec(row, wavelet, level=levels)
    for values in details:
        limit = (
            noise * np.sqrt(2 * np.log(len(row))) if is_universal else bayes_limit(values, noise)
        )
        values[:] = shrink(values, limit) if mode == "soft" else values * (np.abs(values) >= limit)
    return np.asarray(pywt.waverec([smooth, *details], wavelet)[: len(row)])


def bayes_limit(details: Float64, noise: float) -> float:
    """The noise's variance over the signal's deviation, whatever the units."""
    if noise == 0:
        return 0.0
    excess = np.mean((details / noise) ** 2) - 1
    return float(noise / np.sqrt(excess)) if excess > 0 else np.inf


def shrink(values: Float64, limit: float) -> Float64:
    return np.asarray(np.sign(values) * np.maximum(np.abs(values) - limit, 0))
