"""Which modes are harmonics of others."""

import numpy as np

from intershot.kernels.spec.arrays import Float64

_MAX_ORDER = 12
# Some multiple of a low frequency is near any line, so a high order needs one just below it.
_MAX_ORDERS_APART = 2
_MAX_OFFSET_BINS, _OFFSET_BINS_AN_ORDER, _JITTER_BINS_AN_ORDER = 0.4, 0.1, 0.25
_LEAST_SHARE_OF_TIME = 0.7
_PHASE_TOLERANCE, _RELATIVE_TOLERANCE = 0.15, 0.2


def fundamentals(paths: Float64, phase_steps: Float64) -> Float64:
    """For each mode, the lowest of which its frequency and wavenumber are one multiple, or NaN.

    `paths` is (mode, time) in bins, and `phase_steps` is k_z times the channels' spacing.
    """
    found, highest_order = np.full(len(paths), np.nan), np.ones(len(paths))
    rising = np.argsort(np.nanmean(paths, axis=1)).tolist() if len(paths) else []
    for place, mode in enumerate(rising):
        own = np.isfinite(paths[mode])
        lower = np.array(rising[:place], int)
        lower = lower[np.isfinite(paths[lower][:, own]).mean(axis=1) > _LEAST_SHARE_OF_TIME]
        for other in lower:
            order = _order(paths[mode, own], paths[other, own])
            is_next = 2 <= order <= min(_MAX_ORDER, highest_order[other] + _MAX_ORDERS_APART)
            if is_next and not _differ(phase_steps[mode], order * phase_steps[other]):
                found[mode], highest_order[other] = other, max(order, highest_order[other])
                break
    return found


def _order(path: Float64, lower: Float64) -> int:
    """The whole multiple that `path` is for most of its time, or 0."""
    order = round(float(np.nanmedian(path / lower)))
    offsets = path - order * lower
    follows = np.mean(np.abs(offsets) < _JITTER_BINS_AN_ORDER * order) > _LEAST_SHARE_OF_TIME
    allowed = min(_MAX_OFFSET_BINS, _OFFSET_BINS_AN_ORDER * order)
    return order if follows and abs(np.nanmedian(offsets)) < allowed else 0


def _differ(step: float, expected: float) -> bool:
    """Up to whole turns, which the channels cannot tell. False if either is unknown."""
    offset = (step - expected + np.pi) % (2 * np.pi) - np.pi
    return bool(abs(offset) > _PHASE_TOLERANCE + _RELATIVE_TOLERANCE * abs(expected))
