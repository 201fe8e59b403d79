"""Evaluates a sampled signal between its samples, band-limited and with no added phase.

The kernel is a sinc under a Kaiser window, centred on each new sample, so any ratio of rates and
any start are treated alike. Up to 80 % of the lower Nyquist frequency its gain is 1 within 2e-5,
and from that frequency on it is below 2e-5.
"""

import functools
import math

import numpy as np

from intershot.kernels.spec.arrays import Float64

# The kernel reaches this many samples of the lower rate to either side.
_HALF_WIDTH = 33
# The gain is one half at this share of the lower Nyquist frequency.
_CUTOFF = 0.9
_KAISER_BETA = 10.2
# The kernel is tabulated this often in a sample of the lower rate. Between those it is linear.
_TABLE_STEPS = 2048


def reach(step: float) -> int:
    """Count the samples that are needed on either side, if new ones are `step` samples apart."""
    return math.ceil(_HALF_WIDTH * max(1.0, step))


def resample(signal: Float64, positions: Float64, step: float) -> Float64:
    """Evaluate (row, sample) at positions that are counted in samples, and lie `step` apart.

    Each position needs `reach(step)` samples on either side. A sample that is not finite spoils
    only the new ones to which it is the nearest.
    """
    from scipy.sparse import csr_array

    is_missing = ~np.isfinite(signal)
    if is_missing.any():
        signal = _bridged(signal, ~is_missing)
    before, n_taps = np.floor(positions).astype(np.int32), 2 * reach(step)
    columns = before[:, np.newaxis] + np.arange(1 - reach(step), 1 + reach(step), dtype=np.int32)
    weights = _weights(positions - before, step)
    row_starts = n_taps * np.arange(len(positions) + 1, dtype=np.int32)
    shape = len(positions), signal.shape[1]
    values = (csr_array((weights.ravel(), columns.ravel(), row_starts), shape) @ signal.T).T
    values[is_missing[:, np.rint(positions).astype(int)]] = np.nan
    return np.asarray(values)


def _weights(fractions: Float64, step: float) -> Float64:
    """Give the kernel as (position, tap), for positions this far behind a sample."""
    table, slopes = _table(step)
    places = fractions * len(slopes)
    rows = np.minimum(places.astype(int), len(slopes) - 1)
    weights = slopes[rows]
    weights *= (places - rows)[:, np.newaxis]
    weights += table[rows]
    return np.asarray(weights)


@functools.lru_cache(maxsize=8)
def _table(step: float) -> tuple[Float64, Float64]:
    """Give the kernel for fractions from 0 to 1, and its change from each to the next."""
    width = max(1.0, step)
    fractions = np.linspace(0, 1, math.ceil(_TABLE_STEPS / width) + 1)
    distances = (np.arange(1 - reach(step), 1 + reach(step)) - fractions[:, np.newaxis]) / width
    inside = np.maximum(1 - (distances / _HALF_WIDTH) ** 2, 0)
    table = np.sinc(_CUTOFF * distances) * (np.i0(_KAISER_BETA * np.sqrt(inside)) - 1)
    # With sums of exactly 1, even an offset far larger than the signal leaves no ripple.
    table /= table.sum(axis=1, keepdims=True)
    return table, np.diff(table, axis=0)


def _bridged(signal: Float64, is_known: np.ndarray) -> Float64:
    """Put straight lines in place of the unknown samples, and hold the value at an end."""
    bridged, everywhere = np.where(is_known, signal, 0.0), np.arange(signal.shape[1])
    for row in np.flatnonzero(is_known.any(axis=1) & ~is_known.all(axis=1)):
        known = np.flatnonzero(is_known[row])
        bridged[row] = np.interp(everywhere, known, signal[row, known])
    return bridged
