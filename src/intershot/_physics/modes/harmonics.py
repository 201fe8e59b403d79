"""Finds the modes that are harmonics of others."""

import numpy as np

from intershot.kernels.spec.arrays import Float64

_MAX_ORDER = 12
# Any line is near some multiple of a low frequency. So a high order counts only if another
# harmonic was found at most this many orders below it.
_MAX_ORDERS_APART = 2
# These limit how far a harmonic may lie from the exact multiple: typically, and in one chunk.
_MAX_OFFSET_BINS, _OFFSET_BINS_PER_ORDER = 0.4, 0.1
_JITTER_BINS_PER_ORDER = 0.25
_MIN_SHARE_OF_TIME = 0.7
_PHASE_TOLERANCE, _RELATIVE_TOLERANCE = 0.15, 0.2


def fundamentals(paths: Float64, phase_steps: Float64) -> Float64:
    """Return the index of each mode's fundamental, or NaN if the mode is no harmonic.

    The fundamental is the lowest mode of whose frequency and wavenumber it has the same multiple.
    `paths` is (mode, time) in bins, and `phase_steps` is k_z times the channels' spacing.
    """
    found, highest_order = np.full(len(paths), np.nan), np.ones(len(paths))
    rising = np.argsort(np.nanmean(paths, axis=1)).tolist() if len(paths) else []
    for place, mode in enumerate(rising):
        is_on = np.isfinite(paths[mode])
        lower = np.array(rising[:place], int)
        lower = lower[np.isfinite(paths[lower][:, is_on]).mean(axis=1) > _MIN_SHARE_OF_TIME]
        for other in lower:
            order = _order(paths[mode, is_on], paths[other, is_on])
            is_next = 2 <= order <= min(_MAX_ORDER, highest_order[other] + _MAX_ORDERS_APART)
            if is_next and not _phases_differ(phase_steps[mode], order * phase_steps[other]):
                found[mode], highest_order[other] = other, max(order, highest_order[other])
                break
    return found


def _order(path: Float64, lower: Float64) -> int:
    """Return the whole multiple of `lower` that `path` follows for most of its time, or 0."""
    order = round(float(np.nanmedian(path / lower)))
    offsets = path - order * lower
    follows = np.mean(np.abs(offsets) < _JITTER_BINS_PER_ORDER * order) > _MIN_SHARE_OF_TIME
    allowed = min(_MAX_OFFSET_BINS, _OFFSET_BINS_PER_ORDER * order)
    return order if follows and abs(np.nanmedian(offsets)) < allowed else 0


def _phases_differ(step: float, expected: float) -> bool:
    """Return whether two phase steps differ, modulo 2 pi. An unknown one differs from none."""
    offset = (step - expected + np.pi) % (2 * np.pi) - np.pi
    return bool(abs(offset) > _PHASE_TOLERANCE + _RELATIVE_TOLERANCE * abs(expected))
