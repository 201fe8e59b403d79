"""Spectra from the raw signal, in float64, for a few pairs or a few chunks."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from intershot._reader.cross_spectra import CrossSpectra
from intershot._reader.samples import chunks_of, read_signal, samples_in, span_times, stretches
from intershot._reader.shot import batches
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Complex128, Float64, Indices
from intershot.kernels.spec.segmenting import Segmenting
from intershot.pipelines.analysis.window import MIN_SEGMENTS
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span

_PIECE_VALUES = 2**22
_MAX_COLUMNS = 10**5


def cut_segments(signal: Float64, segmenting: Segmenting) -> Float64:
    """(channel, segment, sample), detrended and not yet windowed."""
    segments = sliding_window_view(signal, segmenting.nfft, axis=-1)[:, :: segmenting.hop]
    if segmenting.detrend == "none":
        return segments
    segments = segments - segments[..., :1]  # exact, so a large offset costs the mean no digits
    segments -= segments.mean(axis=-1, keepdims=True)
    if segmenting.detrend == "linear":
        ramp = np.arange(segmenting.nfft) - (segmenting.nfft - 1) / 2
        segments -= (segments @ ramp / (ramp @ ramp))[..., None] * ramp
    return segments


def transform(signal: Float64, segmenting: Segmenting, bins: range) -> Complex128:
    """(channel, segment, bin), scaled so that the mean of X conj(Y) is the one-sided density."""
    spectra = np.fft.rfft(cut_segments(signal, segmenting) * segmenting.window)
    return np.asarray(spectra[..., bins.start : bins.stop] * _gains(segmenting)[bins])


def transform_bins(signal: Float64, segmenting: Segmenting, bins: Indices) -> Complex128:
    """As `transform`, by a matrix product, which is several times faster for a few bins."""
    turns = np.outer(bins, np.arange(segmenting.nfft)) / segmenting.nfft
    waves = np.exp(-2j * np.pi * turns) * segmenting.window * _gains(segmenting)[bins, None]
    # Detrending is a symmetric projection, so it can be done to the waves in the signal's place.
    real, imag = (cut_segments(part, segmenting)[:, 0] for part in (waves.real, waves.imag))
    matrix = np.ascontiguousarray((real + 1j * imag).T).view(float)
    segments = sliding_window_view(signal, segmenting.nfft, axis=-1)[:, :: segmenting.hop]
    return np.array([np.ascontiguousarray(row) @ matrix for row in segments]).view(complex)


def transforms(view: View, rows: Indices) -> Iterator[tuple[Span, Complex128]]:
    """All segments of the view's interval, a bounded number at a time, each with its stretch."""
    shot, segmenting, spans = view.shot, view.segmenting, stretches(view)
    nfft, hop = segmenting.nfft, segmenting.hop
    _check_length(max(span.n_samples for span in spans), segmenting, "The time span")
    level_of = chunks_of(shot, spans)
    for span in spans:
        segments = range(segmenting.n_segments(span.n_samples))
        for batch in batches(len(segments), len(rows) * nfft, _PIECE_VALUES):
            first, last = segments[batch][0], segments[batch][-1]
            piece = span.part(first * hop, last * hop + nfft, shot.sample_rate)
            yield span, transform(read_signal(shot, rows, piece, level_of), segmenting, view.bins)


def over_interval(view: View, ref: Indices, cmp: Indices) -> Iterator[CrossSpectra]:
    rows, (ref, cmp) = _distinct(ref, cmp)
    for span, spectra in transforms(view, rows):
        yield multiply(spectra, ref, cmp, view.segmenting, span)


def of_spans(
    view: View, spans: list[Span], ref: Indices, cmp: Indices, *, phases_only: bool = False
) -> Iterator[CrossSpectra]:
    """Each span is analysed as a run analyses a chunk."""
    rows, (ref, cmp) = _distinct(ref, cmp)
    segmenting, bins = view.segmenting, view.bins
    for span in spans:
        spectra = transform(read_signal(view.shot, rows, span), segmenting, bins)
        if phases_only:
            spectra /= np.maximum(np.abs(spectra), np.finfo(float).tiny)
        yield multiply(spectra, ref, cmp, segmenting, span)


def columns(view: View, step: float | None) -> list[Span]:
    """The interval in spans of `step` seconds. By default that is a chunk, or two segments."""
    shot, segmenting, spans = view.shot, view.segmenting, stretches(view)
    _check_length(max(span.n_samples for span in spans), segmenting, "The time span")
    least = _least_samples(segmenting)
    length = (
        max(int(shot.n_samples.max()), least) if step is None else samples_in(step, shot, "step")
    )
    _check_length(length, segmenting, "step")
    if sum(span.n_samples for span in spans) > _MAX_COLUMNS * length:
        raise InputError(f"That would be over {_MAX_COLUMNS:,} times. Raise step, or give a time.")
    return [
        span.part(first, min(first + length, span.n_samples), shot.sample_rate)
        for span in spans
        for first in range(0, span.n_samples - least + 1, length)
    ]


def _gains(segmenting: Segmenting) -> Float64:
    energy = segmenting.window @ segmenting.window
    return np.asarray(np.sqrt(segmenting.n_sides / (segmenting.sample_rate * energy)))


def _least_samples(segmenting: Segmenting) -> int:
    return segmenting.nfft + (MIN_SEGMENTS - 1) * segmenting.hop


def _check_length(n_samples: int, segmenting: Segmenting, what: str) -> None:
    if n_samples < (least := _least_samples(segmenting)):
        raise InputError(
            f"{what} has {n_samples} samples in a row, and two segments of {segmenting.nfft} need "
            f"{least} ({least / segmenting.sample_rate:g} s). Lengthen it, or lower nfft."
        )


def _distinct(ref: Indices, cmp: Indices) -> tuple[Indices, Indices]:
    rows, places = np.unique([ref, cmp], return_inverse=True)
    return rows, places.reshape(2, -1)


def multiply(
    spectra: Complex128, ref: Indices, cmp: Indices, segmenting: Segmenting, span: Span
) -> CrossSpectra:
    """A pair's means are over the segments that both channels have."""
    is_valid = np.isfinite(spectra[..., 0])
    spectra[~is_valid] = 0
    power = spectra.real**2 + spectra.imag**2
    shared = (is_valid[ref] & is_valid[cmp]).astype(float)
    counts = shared.sum(axis=1)
    cross = np.empty((len(ref), spectra.shape[2]), complex)
    ref_power, cmp_power = np.empty((2, *cross.shape))
    for pairs in batches(len(ref), spectra[0].size, 2**17):
        x, y, weights = ref[pairs], cmp[pairs], shared[pairs, None]
        cross[pairs] = np.einsum("psf,psf->pf", spectra[x], spectra[y].conj())
        ref_power[pairs], cmp_power[pairs] = (weights @ power[x])[:, 0], (weights @ power[y])[:, 0]
    share = 1 / np.where(counts > 0, counts, np.nan)[None, :, None]
    times = span_times([span], segmenting.sample_rate)
    ref_power, cmp_power = ref_power * share, cmp_power * share
    tallies = counts[None], segmenting.n_independent(counts)[None]
    return CrossSpectra(np.asarray(cross * share, complex), ref_power, cmp_power, *tallies, times)
