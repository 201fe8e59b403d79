"""Tells a chirp within one chunk from turbulence, whose line is as wide, by its segments."""

import numpy as np

from intershot._physics.modes.lines import Line
from intershot._physics.modes.tracks import Track
from intershot._reader.samples import chunk_span, read_signal
from intershot._reader.view import View
from intershot.kernels.reference import transform
from intershot.kernels.spec.arrays import Float64

_CHUNKS_PER_TRACK = 3
_MARGIN_BINS = 2
# Turbulence is nearly as wide in one segment as in all, so its share is under half of this.
_MIN_SWEPT_SHARE = 0.6
# A segment with this share of the highest power belongs to the chirp.
_MIN_RELATIVE_POWER = 0.25


def is_swept(view: View, track: Track) -> bool:
    """Return whether a track's lines owe their width to a narrow line that moves."""
    strongest = sorted(track.lines, key=lambda line: -line.variance)[:_CHUNKS_PER_TRACK]
    shares = [_swept_share(*_ridge(view, line)) for line in strongest]
    return bool(np.median(shares) > _MIN_SWEPT_SHARE)


def end_bins(view: View, track: Track) -> tuple[float, float]:
    """Return a track's frequency in bins in its first and last chunk or, if wide, segment."""
    first, last = track.lines[0], track.lines[-1]
    if not track.is_wide:
        return first.centre, last.centre
    return _strong_centres(view, first)[0], _strong_centres(view, last)[-1]


def _ridge(view: View, line: Line) -> tuple[Float64, Float64, Float64]:
    """Return each segment's relative power, its mean bin, and its variance about that bin."""
    shot = view.shot
    stop = min(line.core.stop + _MARGIN_BINS, shot.segmenting.nfft // 2 + 1)
    bins = range(max(1, line.core.start - _MARGIN_BINS), stop)
    signal = read_signal(shot, line.references[:2], chunk_span(shot, line.chunk))
    power = np.abs(transform(signal, shot.segmenting, bins)) ** 2
    power = np.sum(power / power.mean(axis=(1, 2), keepdims=True), axis=0)
    # Noise far from a segment's peak would pull its centre to the middle, and widen it.
    power = np.maximum(power - np.median(power), 0)
    power = power[power.any(axis=1)] if power.any() else np.ones_like(power)
    total, places = power.sum(axis=1), np.array(bins)
    centres = power @ places / total
    variances = np.sum(power * (places - centres[:, None]) ** 2, axis=1) / total
    return total / total.max(), centres, variances


def _swept_share(power: Float64, centres: Float64, variances: Float64) -> float:
    """Return the share of the variance in frequency that lies between the segments."""
    weights = power**2  # a burst must outweigh the many segments of noise around it
    between = weights @ (centres - np.average(centres, weights=weights)) ** 2
    return float(between / (between + weights @ variances)) if between else 0.0


def _strong_centres(view: View, line: Line) -> list[float]:
    power, centres, _ = _ridge(view, line)
    return list(centres[power > _MIN_RELATIVE_POWER])
