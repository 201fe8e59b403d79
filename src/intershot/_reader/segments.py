"""Fits STFT segments into a list of spans, and accounts for the spans that are too short."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intershot._reader.samples import selected_samples
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.analysis.window import MIN_SEGMENTS
from intershot.pipelines.config.model import MAX_NFFT
from intershot.pipelines.core.errors import InputError

# At most this share of the samples may lie in spans that are too short, or the user is warned.
_MAX_UNUSED_SHARE = 0.1
_MIN_NFFT = 8
# A band is resolved if its top is this many bins from zero, and if it is this many bins wide.
_BINS_TO_TOP, _BINS_ACROSS = 16, 2


def with_fitting_segments(view: View, longest: int) -> View:
    """Set nfft to `longest`, or to as much less as lets nearly all of the spans hold a segment.

    A shortened length is 4, 5, 6 or 7 times a power of two, so that lists of similar spans, such as
    those of a mode's X and O points, mostly get the same frequencies.
    """
    lengths = np.sort(_lengths(view))
    usual = lengths[np.searchsorted(np.cumsum(lengths), _MAX_UNUSED_SHARE * lengths.sum(), "right")]
    fitting = int(min(usual, lengths.sum() // MIN_SEGMENTS))
    if fitting >= longest:
        return replace(view, nfft=longest)
    if fitting < _MIN_NFFT:
        raise InputError(
            f"With {usual} samples in a row, time is too short for a spectrum. Lengthen the spans."
        )
    unit = 2 ** (fitting.bit_length() - 3)
    return replace(view, nfft=fitting // unit * unit)


def resolving_length(view: View) -> int:
    """Return the run's segment length, or a longer one if that cannot resolve the view's band."""
    nfft = view.shot.segmenting.nfft
    if view.band is None or not 0 < view.band[1] < math.inf:
        return nfft
    low, high = view.band
    width = min(high / _BINS_TO_TOP, (high - low) / _BINS_ACROSS or math.inf)
    return max(nfft, math.ceil(min(view.shot.sample_rate / width, MAX_NFFT)))


def segment_starts(view: View) -> Indices:
    """Return the first sample of each segment. A span's segments begin at its own first sample."""
    segmenting, counts = view.segmenting, _counts(view)
    if counts.sum() < MIN_SEGMENTS:
        longest = _lengths(view).max()
        raise InputError(
            f"The spans have at most {longest} samples, and do not hold two segments of "
            f"{segmenting.nfft}. Lengthen them, lower nfft, or leave it out to have it chosen."
        )
    place_in_span = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    firsts = np.repeat(selected_samples(view)[:, 0], counts)
    return np.asarray(firsts + place_in_span * segmenting.hop)


def n_independent(view: View, is_used: NDArray[np.bool_]) -> Float64:
    """Count the independent segments that the used ones of (..., segment) are worth.

    Segments overlap within a span, and not between two spans.
    """
    counts = _counts(view)
    firsts = (np.cumsum(counts) - counts)[counts > 0]
    used = np.add.reduceat(is_used, firsts, axis=-1, dtype=np.int64)
    # This is the variance of a sum of 0, 1, 2 ... segments, in units of one segment's variance.
    numbers = np.arange(counts.max() + 1)
    variances = numbers**2 / np.maximum(view.segmenting.n_independent(numbers), 1)
    return np.asarray(used.sum(axis=-1) ** 2 / np.maximum(variances[used].sum(axis=-1), 1))


def span_attributes(view: View) -> dict[str, Any]:
    """Return the attributes that say how much of a list of spans was used, if there is a list."""
    if view.spans is None:
        return {}
    seconds = _lengths(view) / view.shot.sample_rate
    if view.nfft is None:
        return {"n_spans": len(seconds), "spans_s": float(seconds.sum())}
    is_used = _counts(view) > 0
    return {
        "n_spans": int(is_used.sum()),
        "spans_s": float(seconds[is_used].sum()),
        "n_too_short": int((~is_used).sum()),
        "too_short_s": float(seconds[~is_used].sum()),
        "nfft": view.nfft,
    }


def short_span_slips(view: View) -> list[str]:
    """Warn if much of a list of spans is too short for a segment, though some of it is not."""
    lengths, counts = _lengths(view), _counts(view)
    share = lengths[counts == 0].sum() / lengths.sum()
    if share <= _MAX_UNUSED_SHARE or counts.sum() < MIN_SEGMENTS:
        return []
    return [
        f"{np.sum(counts == 0):,} of the {len(counts):,} spans, with {100 * share:.0f} % of their "
        f"time, are shorter than a segment of {view.nfft} samples and are left out. Lower nfft, "
        "or leave it out to have it chosen."
    ]


def coarse_bin_slips(view: View) -> list[str]:
    """Warn if segments that were shortened to fit the spans cannot pick out the view's band."""
    if view.band is None:
        return []
    (low, high), width = view.band, view.bin_width
    # Under two bins, a segment's trend outweighs its oscillations.
    if high >= 2 * width and (high - low >= width or low == high):
        return []
    return [
        f"The spans hold segments of only {view.nfft} samples, whose bins are {width:.4g} Hz apart "
        f"and cannot pick out {low:g} to {high:g} Hz. Lengthen the spans, or widen the band."
    ]


def _lengths(view: View) -> Indices:
    return np.diff(selected_samples(view)).ravel()


def _counts(view: View) -> Indices:
    """Count the segments in each span."""
    segmenting = view.segmenting
    return np.maximum(0, (_lengths(view) - segmenting.nfft) // segmenting.hop + 1)
