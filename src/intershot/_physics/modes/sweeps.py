"""A chirp within one chunk makes as wide a line as turbulence does. Its segments tell which."""

import numpy as np

from intershot._physics.modes.lines import Line
from intershot._physics.modes.tracks import Track
from intershot._reader.raw_spectra import transform
from intershot._reader.samples import chunk_span, read_signal
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64

_CHUNKS_EACH = 3
_MARGIN_BINS = 2
# Turbulence is nearly as wide in each segment as in all, and has less than half of this.
_LEAST_SWEPT_SHARE = 0.6
_LOUD = 0.25


def is_swept(view: View, track: Track) -> bool:
    """Whether its lines owe their width to a narrow one that moves."""
    strongest = sorted(track.lines, key=lambda line: -line.variance)[:_CHUNKS_EACH]
    shares = [_swept_share(*_ridge(view, line)) for line in strongest]
    return bool(np.median(shares) > _LEAST_SWEPT_SHARE)


def end_bins(view: View, track: Track) -> tuple[float, float]:
    """Where it starts and ends: in its first and last chunk or, if it is wide, segment."""
    first, last = track.lines[0], track.lines[-1]
    if not track.is_wide:
        return first.centre, last.centre
    return _loud_centres(view, first)[0], _loud_centres(view, last)[-1]


def _ridge(view: View, line: Line) -> tuple[Float64, Float64, Float64]:
    """For each segment: the power as a share of the highest, its mean bin, and the variance."""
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
    """How much of the variance in frequency lies between the segments, and not within them."""
    weights = power**2  # a burst must outweigh the many segments of noise around it
    between = weights @ (centres - np.average(centres, weights=weights)) ** 2
    return float(between / (between + weights @ variances)) if between else 0.0


def _loud_centres(view: View, line: Line) -> list[float]:
    power, centres, _ = _ridge(view, line)
    return list(centres[power > _LOUD])
