"""Spectra from a store's raw signal, with other segments or at other times than the run's.

This file chooses and reads the samples. The arithmetic is that of `kernels/reference.py`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from intershot._reader import segments
from intershot._reader.samples import (
    chunks_of,
    mean_level,
    read_signal,
    read_windows,
    seconds_to_samples,
    selected_spans,
    span_times,
)
from intershot._reader.view import View
from intershot.kernels.reference import CrossSpectra, average, cross_spectra, transform
from intershot.kernels.spec.arrays import Complex128, Indices, batches
from intershot.kernels.spec.segmenting import Segmenting
from intershot.pipelines.analysis.window import MIN_SEGMENTS
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span

# A long interval is transformed in pieces of about this many values, to bound memory.
_PIECE_VALUES = 2**22
# The segments of a list of spans are gathered into smaller pieces, which stay in the cache.
_GATHERED_VALUES = 2**19
_MAX_COLUMNS = 10**5


def of_spans(view: View, spans: list[Span], ref: Indices, cmp: Indices) -> Iterator[CrossSpectra]:
    """Yield the pairs' mean spectra in each span, which is analysed as a run analyses a chunk."""
    rows, (ref, cmp) = distinct_rows(ref, cmp)
    segmenting, bins = view.segmenting, view.bins
    for span in spans:
        stft = transform(read_signal(view.shot, rows, span), segmenting, bins)
        yield multiply(stft, ref, cmp, segmenting, span)


def over_interval(view: View, ref: Indices, cmp: Indices) -> Iterator[CrossSpectra]:
    """Yield the pairs' spectra over exactly the view's interval, in parts to be averaged."""
    rows, (ref, cmp) = distinct_rows(ref, cmp)
    for span, stft in transforms(view, rows):
        yield multiply(stft, ref, cmp, view.segmenting, span)


def over_span_list(view: View, ref: Indices, cmp: Indices) -> CrossSpectra:
    """Average the pairs' spectra over all segments that lie wholly within one of the spans."""
    rows, (ref, cmp) = distinct_rows(ref, cmp)
    segmenting, is_unmasked = view.segmenting, []

    def parts() -> Iterator[CrossSpectra]:
        for _, stft in transforms(view, rows):
            is_unmasked.append(np.isfinite(stft[..., 0]))
            yield cross_spectra(stft, ref, cmp, segmenting)

    mean = average(parts())
    is_used = np.hstack(is_unmasked)
    n_independent = [
        segments.n_independent(view, is_used[ref[pairs]] & is_used[cmp[pairs]])
        for pairs in batches(len(ref), is_used.shape[1], _PIECE_VALUES)
    ]
    times = span_times(selected_spans(view), view.shot.sample_rate)
    limits = np.array([[times.min(), times.max()]])
    return replace(mean, n_independent=np.concatenate(n_independent)[None], times=limits)


def transforms(view: View, rows: Indices) -> Iterator[tuple[Span, Complex128]]:
    """Yield the STFT of the view's time in pieces of (row, segment, bin).

    Each comes with the unbroken span that it lies in or, for a list, with one that covers them all.
    """
    if view.spans is not None:
        yield from _listed_transforms(view, rows)
        return
    shot, segmenting, spans = view.shot, view.segmenting, selected_spans(view)
    nfft, hop = segmenting.nfft, segmenting.hop
    _check_length(max(span.n_samples for span in spans), segmenting, "The time span")
    level = mean_level(shot, chunks_of(shot, spans), rows)
    for span in spans:
        numbers = range(segmenting.n_segments(span.n_samples))
        for batch in batches(len(numbers), len(rows) * nfft, _PIECE_VALUES):
            first, last = numbers[batch][0], numbers[batch][-1]
            piece = span.part(first * hop, last * hop + nfft, shot.sample_rate)
            yield span, transform(read_signal(shot, rows, piece, level), segmenting, view.bins)


def _listed_transforms(view: View, rows: Indices) -> Iterator[tuple[Span, Complex128]]:
    segmenting, bins, spans = view.segmenting, view.bins, selected_spans(view)
    cover, starts = replace(spans[0], stop=spans[-1].stop), segments.segment_starts(view)
    for windows in read_windows(view.shot, rows, starts, segmenting.nfft, _GATHERED_VALUES):
        stft = transform(windows.reshape(-1, segmenting.nfft), segmenting, bins)
        yield cover, stft.reshape(len(rows), -1, len(bins))


def columns(view: View, step: float | None) -> list[Span]:
    """Cut the view's interval into the columns of a spectrogram, each `step` seconds long.

    By default a column is as long as a chunk, or as two segments if that is longer.
    """
    shot, segmenting, spans = view.shot, view.segmenting, selected_spans(view)
    _check_length(max(span.n_samples for span in spans), segmenting, "The time span")
    least = _least_samples(segmenting)
    if step is None:
        length = max(int(shot.n_samples.max()), least)
    else:
        length = seconds_to_samples(step, shot, "step")
    _check_length(length, segmenting, "step")
    if sum(span.n_samples for span in spans) > _MAX_COLUMNS * length:
        raise InputError(f"That would be over {_MAX_COLUMNS:,} times. Raise step, or give a time.")
    return [
        span.part(first, min(first + length, span.n_samples), shot.sample_rate)
        for span in spans
        for first in range(0, span.n_samples - least + 1, length)
    ]


def multiply(
    stft: Complex128, ref: Indices, cmp: Indices, segmenting: Segmenting, span: Span
) -> CrossSpectra:
    """Form the pairs' mean spectra from an STFT, and label them with the span's times."""
    return cross_spectra(stft, ref, cmp, segmenting, span_times([span], segmenting.sample_rate))


def distinct_rows(ref: Indices, cmp: Indices) -> tuple[Indices, Indices]:
    """List the pairs' channels once each, and give the pairs as (ref or cmp, pair) of that list."""
    pairs = np.array([ref, cmp])
    is_used = np.bincount(pairs.ravel()) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[pairs]


def _least_samples(segmenting: Segmenting) -> int:
    return segmenting.nfft + (MIN_SEGMENTS - 1) * segmenting.hop


def _check_length(n_samples: int, segmenting: Segmenting, what: str) -> None:
    if n_samples < (least := _least_samples(segmenting)):
        raise InputError(
            f"{what} has {n_samples} samples in a row, and two segments of {segmenting.nfft} need "
            f"{least} ({least / segmenting.sample_rate:g} s). Lengthen it, or lower nfft."
        )
