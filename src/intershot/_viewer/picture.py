"""Computes a spectrogram of any part of a shot from the raw signal, at a cost that its size bounds.

The time is cut into equal columns, each of which averages the segments around its centre. Zoomed
in, that is one segment. Zoomed out, it is as many as the budget allows.
"""

import bisect
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from intershot._physics import labels
from intershot._physics.array_spectra import mode_number_spectrogram
from intershot._physics.envelope import envelope
from intershot._physics.health import health
from intershot._reader.samples import (
    chunk_edges,
    gapless_spans,
    mean_level,
    read_signal,
    span_times,
)
from intershot._reader.view import View
from intershot._report.groups import Facts, find_groups
from intershot._viewer.choice import SEGMENT_LENGTHS, Choice, Range, overlap
from intershot.kernels.reference import CrossSpectra, concatenate, cross_spectra, transform
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.significance import coherence_level
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span, describe_times

MOST_COLUMNS, MOST_ROWS = 1000, 600
MOST_VALUES = 3 * 2**22
"""A picture transforms at most this many values: channels times segments times their length."""
# n costs a fit over the channels in each coherent cell, and so has fewer.
_MOST_PHASES_OF_N, _MOST_COLUMNS_OF_N = 400_000, 250
# The coherence of one segment is always 1, so all but the power average at least this many.
_COHERENT_SEGMENTS = 8
# The segments are chosen for a picture that is this many times as wide as it is high.
_ASPECT = 2.5
_FEW_ROWS = 48
_PIECE_VALUES = 2**17
_TRACE_BINS, _MOST_TRACE_SAMPLES = 2000, 2**24
_NOISE_CHANCE = 0.05
# By default the band ends this far above the highest mode.
_HEADROOM = 1.5


@dataclass(frozen=True)
class _Columns:
    edges: Float64
    """The columns' borders on the time axis."""
    runs: list[dict[int, Span]]
    """For each gapless span, the samples that its columns analyse, by the column's index."""
    segmenting: Segmenting
    n_segments: int

    @property
    def spans(self) -> dict[int, Span]:
        return {index: span for spans in self.runs for index, span in spans.items()}


def fitted(view: View, choice: Choice, report: Facts | None) -> tuple[Choice, list[str]]:
    """Cut a choice to the shot, choose what it leaves open, and say what had to be dropped.

    The defaults are the channel that sees the main mode, its neighbour, and the band of all modes.
    """
    names, complaints = view.shot.channels, []
    modes = report["modes"] if report else []
    main = [group for group in find_groups(modes) if group.is_main]
    is_bad = health(view)["bad"].to_numpy()
    good = (view.rows if is_bad.all() else view.rows[~is_bad]).tolist()

    def find(name: str | None, argument: str) -> int | None:
        try:
            return None if name is None else view.find(name, argument)
        except InputError as error:
            complaints.append(str(error))
            return None

    if (ref := find(choice.ref, "ref")) is None:
        seeing = (row for it in main for row in good if names[row] == it.lead["reference"])
        ref = next(seeing, good[len(good) // 2])
    if (cmp := find(choice.cmp, "cmp")) is None:
        cmp = _neighbour(view, ref, good)
    whole = whole_band(view)
    time = visible_time(view, choice.time)
    if choice.time and not overlap(choice.time, extent(view)):
        complaints.append(f"The shot has nothing from {describe_times(*choice.time)}.")
    band = choice.band and overlap(choice.band, whole)
    if choice.band and band is None:
        complaints.append(f"The shot has nothing from {choice.band[0]:g} to {choice.band[1]:g} Hz.")
    box = choice.box and choice.box.within(extent(view), whole)
    if choice.box and box is None:
        complaints.append("The box lies outside the shot.")
    if band is None and modes:
        top = max(max(it["frequency_start_hz"], it["frequency_end_hz"]) for it in modes)
        band = overlap((0, float(f"{_HEADROOM * top:.2g}")), whole)
    choice = replace(choice, ref=str(names[ref]), cmp=str(names[cmp]))
    return replace(choice, time=time, band=band or whole, box=box), complaints


def whole_band(view: View) -> Range:
    whole = 0.0, view.shot.sample_rate / 2
    return (view.band and overlap(view.band, whole)) or whole


def shows_n(view: View) -> bool:
    """Tell whether the channels lie at different toroidal angles."""
    phi = view.shot.diagnostic.phi
    return phi is not None and len(set(phi[_rows_with_phi(view)])) > 1


def spectrogram(view: View, choice: Choice) -> xr.DataArray:
    """Return the chosen quantity as (time, frequency), in equal steps along both.

    `choice` must name its channels and its band. A column without samples is NaN, and so is a
    phase whose coherence noise could have. The coordinates `t_start` and `t_end` give the samples
    that a column comes from.
    """
    shot, time = view.shot, choice.time or extent(view)
    assert choice.ref is not None
    assert choice.cmp is not None
    assert choice.band is not None
    if choice.show == "n" and not shows_n(view):
        raise InputError("n needs channels at different phi, which this shot lacks.")
    pair = np.array([view.find(choice.ref, "ref"), view.find(choice.cmp, "cmp")])
    rows = {"power": pair[:1], "n": _rows_with_phi(view)}.get(choice.show, pair)
    least = 1 if choice.show == "power" else _COHERENT_SEGMENTS
    nfft = choice.nfft or segment_length(view, time, choice.band, least)
    # The bins just outside the band are there too, since the picture's edges cut through them.
    margin = shot.sample_rate / nfft / 2
    view = view.narrowed(band=(choice.band[0] - margin, choice.band[1] + margin), nfft=nfft)
    columns = _plan_columns(view, time, len(rows), least, is_n=choice.show == "n")
    if not (spans := columns.spans):
        raise InputError(
            f"From {describe_times(*time)} there are too few samples for segments of {nfft}."
        )

    n_pooled = math.ceil(len(view.bins) / MOST_ROWS)
    if choice.show == "n":
        numbers = mode_number_spectrogram(view, None, list(spans.values()))
        # A line's n is kept, where a mean with its empty neighbours would lose it.
        values = np.fmax.reduceat(numbers.to_numpy(), np.arange(0, len(view.bins), n_pooled), 1)
        attributes = labels.about("toroidal mode number n")
    else:
        spectra = _pool(concatenate(_spectra(view, columns, rows)), n_pooled)
        values, attributes = _quantity(view, rows, spectra, choice.show, n_pooled)

    n_columns = len(columns.edges) - 1
    picture, limits = np.full((n_columns, values.shape[1]), np.nan), np.full((2, n_columns), np.nan)
    picture[list(spans)] = values
    limits[:, list(spans)] = span_times(list(spans.values()), shot.sample_rate).T
    lowest, height = view.frequencies[0] - margin, n_pooled * view.bin_width
    centres = (columns.edges[:-1] + columns.edges[1:]) / 2
    frequencies = lowest + (np.arange(values.shape[1]) + 0.5) * height
    coordinates = {
        "time": ("time", centres, labels.about("time", "s")),
        "t_start": ("time", limits[0], labels.about("time of the first sample", "s")),
        "t_end": ("time", limits[1], labels.about("time after the last sample", "s")),
        "frequency": ("frequency", frequencies, labels.about("frequency", "Hz")),
    }
    length = nfft + (columns.n_segments - 1) * columns.segmenting.hop
    about = {
        "shot": labels.shot_name(shot),
        "channels": "all" if choice.show == "n" else " and ".join(shot.channels[rows]),
        "nfft": nfft,
        "hop": columns.segmenting.hop,
        "n_segments": columns.n_segments,
        "coverage": min(1.0, length * n_columns / ((time[1] - time[0]) * shot.sample_rate)),
        "time_range": list(time),
        "frequency_range": [lowest, lowest + height * values.shape[1]],
    }
    return xr.DataArray(
        picture, coordinates, ("time", "frequency"), choice.show, attributes | about
    )


def trace(view: View, choice: Choice) -> xr.Dataset:
    """Return the reference channel's extremes in bins of time, or its samples if they are few.

    No flag hides them. Of a very long time, only evenly spread chunks are read.
    """
    assert choice.ref is not None
    shot, time = view.shot, choice.time or extent(view)
    rows, chunks = np.array([view.find(choice.ref, "ref")]), view.available
    is_shown = (shot.t_end[chunks] > time[0]) & (shot.t_start[chunks] < time[1])
    step = math.ceil(shot.n_samples[chunks[is_shown]].sum() / _MOST_TRACE_SAMPLES)
    if step > 1:
        chunks = chunks[is_shown][::step]
    found = envelope(replace(view, available=chunks, rows=rows, band=None), _TRACE_BINS, time)
    about = labels.about_signal(shot, rows)
    return xr.Dataset(
        {
            "minimum": ("time", found.minimum[0], about),
            "maximum": ("time", found.maximum[0], about),
            "masked": ("time", found.is_masked[0], labels.about("whether its spectra are hidden")),
        },
        labels.time_coordinates(shot, found.limits),
        {"channel": choice.ref, "chunk_step": max(step, 1)},
    )


def extent(view: View) -> Range:
    """Return the start of the first finished chunk and the end of the last, in s."""
    if not len(chunks := view.available):
        raise view.no_chunk_error()
    return float(view.shot.t_start[chunks[0]]), float(view.shot.t_end[chunks[-1]])


def visible_time(view: View, time: Range | None) -> Range | None:
    """Limit a time to the shot and to a few samples, or return None for all of the shot."""
    whole = extent(view)
    if time is None or (part := overlap(time, whole)) is None:
        return None
    if part[1] - part[0] > 0.9999 * (whole[1] - whole[0]):
        return None
    shortest = SEGMENT_LENGTHS[0] / view.shot.sample_rate
    return part[0], max(part[1], part[0] + shortest)


def segment_length(view: View, time: Range, band: Range, n_averaged: int) -> int:
    """Choose the segments that share out the resolution evenly between time and frequency."""
    rate = view.shot.sample_rate
    n_samples, band_share = (time[1] - time[0]) * rate, max((band[1] - band[0]) / rate, 1e-9)
    lengths_in_column = (n_averaged + 1) / 2 if n_averaged > 1 else 0.5
    balanced = math.sqrt(n_samples / (lengths_in_column * _ASPECT * band_share))
    # In a short time, a few rows would show nothing, so the columns give way as long as they can.
    balanced = max(balanced, min(_FEW_ROWS / band_share, n_samples / (5 * (n_averaged + 1))))
    longest = max(span.n_samples for span in gapless_spans(view.shot, view.available))
    # The factor rounds to the nearest power of two.
    most = min(math.sqrt(2) * balanced, MOST_ROWS / band_share, longest / (2 * lengths_in_column))
    return int(max((it for it in SEGMENT_LENGTHS if it <= most), default=SEGMENT_LENGTHS[0]))


def _rows_with_phi(view: View) -> Indices:
    phi = view.shot.diagnostic.phi
    return view.rows[:0] if phi is None else view.rows[np.isfinite(phi[view.rows])]


def _neighbour(view: View, ref: int, good: list[int]) -> int:
    """Return the good channel above `ref`, or else the next one."""
    lower, upper = (view.rows[it].tolist() for it in view.shot.diagnostic.places(view.rows).upward)
    above = [row for below, row in zip(lower, upper, strict=True) if below == ref and row in good]
    others = sorted(set(good) - {ref}, key=lambda row: (abs(row - ref), -row))
    return int(next(iter([*above, *others]), ref))


def _plan_columns(view: View, time: Range, n_rows: int, least: int, *, is_n: bool) -> _Columns:
    segmenting, rate = view.segmenting, view.shot.sample_rate
    nfft, hop, n_samples = segmenting.nfft, segmenting.hop, (time[1] - time[0]) * rate
    budget = max(least, MOST_VALUES // (n_rows * nfft))
    most = MOST_COLUMNS
    if is_n:
        most = min(_MOST_COLUMNS_OF_N, _MOST_PHASES_OF_N // (len(view.bins) * n_rows))
    n_columns = max(1, min(round(n_samples / hop), most, budget // least))
    n_segments = max(least, math.ceil(n_samples / n_columns / hop - 0.5))
    if n_segments > budget // n_columns:
        n_segments = budget // n_columns
        if not is_n:  # Less overlap covers more of the time at the same cost.
            hop = min(max(hop, math.ceil(n_samples / n_columns / n_segments)), max(hop, nfft))
    length, shortest = nfft + (n_segments - 1) * hop, nfft + (min(least, 2) - 1) * hop
    edges = np.linspace(*time, n_columns + 1)

    runs, taken = [], set[int]()
    for run in gapless_spans(view.shot, view.available):
        borders = (edges - run.t_start) * rate
        touched = np.flatnonzero((borders[1:] > 0.5) & (borders[:-1] < run.n_samples - 0.5))
        if run.n_samples < shortest or not len(touched):
            continue
        size = min(length, run.n_samples)
        firsts = np.rint((borders[touched] + borders[touched + 1] - size) / 2).astype(int)
        firsts = np.clip(firsts, 0, run.n_samples - size).tolist()
        spans = {
            index: run.part(first, first + size, rate)
            for index, first in zip(touched.tolist(), firsts, strict=True)
            if index not in taken
        }
        taken |= spans.keys()
        runs.append(spans)
    return _Columns(edges, runs, replace(segmenting, hop=hop), n_segments)


def _spectra(view: View, columns: _Columns, rows: Indices) -> Iterator[CrossSpectra]:
    """Yield the mean spectra of the first and the last row, with the columns as the times.

    This gives what `raw_spectra.of_spans` does, but neighbouring columns share one read and one
    transform, which is several times quicker for a thousand short ones.
    """
    shot, segmenting, edges = view.shot, columns.segmenting, chunk_edges(view.shot)
    back_to_back = replace(segmenting, hop=segmenting.nfft)

    @functools.cache
    def level_of_chunks(first: int, last: int) -> Float64:
        return mean_level(shot, np.arange(first, last), rows)

    def level(span: Span) -> Float64:
        first = bisect.bisect_right(edges, span.start) - 1
        return level_of_chunks(first, bisect.bisect_left(edges, span.stop))

    for spans in columns.runs:
        for piece in _pieces(list(spans.values()), len(rows), segmenting):
            whole = Span(piece[0].start, piece[-1].stop, piece[0].t_start)
            signal = read_signal(shot, rows, whole)
            n_segments = segmenting.n_segments(piece[0].n_samples)
            firsts = np.array([span.start - whole.start for span in piece])
            starts = firsts[:, None] + segmenting.hop * np.arange(n_segments)
            windows = np.lib.stride_tricks.sliding_window_view(signal, segmenting.nfft, axis=1)
            segments = windows[:, starts].reshape(len(rows), len(piece), -1)
            if shot.diagnostic.is_calibrated and not shot.is_preprocessed(rows):
                # Each column is dT/T about its own level, and not about that of the piece.
                ratio = (level(whole) / np.array([level(span) for span in piece])).T[..., None]
                ratio = np.nan_to_num(ratio, nan=1)
                segments *= ratio
                segments += ratio - 1
            stft = transform(segments.reshape(len(rows) * len(piece), -1), back_to_back, view.bins)
            ref = np.arange(len(piece))
            found = cross_spectra(stft, ref, ref + (len(rows) - 1) * len(piece), segmenting)
            # The columns went in as pairs, and come out as times.
            by_column = {
                name: values.swapaxes(0, 1)
                for name, values in vars(found).items()
                if name != "times"
            }
            yield CrossSpectra(**by_column, times=span_times(piece, shot.sample_rate))


def _pieces(spans: list[Span], n_rows: int, segmenting: Segmenting) -> Iterator[list[Span]]:
    """Group equally long columns of one run, so that each group's work stays in the cache."""
    piece: list[Span] = []
    for span in spans:
        n_transformed = len(piece) * segmenting.n_segments(span.n_samples) * segmenting.nfft
        if piece and n_rows * max(n_transformed, span.start - piece[0].start) >= _PIECE_VALUES:
            yield piece
            piece = []
        piece.append(span)
    if piece:
        yield piece


def _pool(spectra: CrossSpectra, n_bins: int) -> CrossSpectra:
    """Average neighbouring bins, where there are more than the picture has rows."""
    if n_bins == 1:
        return spectra
    total = spectra.cross.shape[2]
    starts = np.arange(0, total, n_bins)
    pooled: dict[str, Any] = {
        name: np.add.reduceat(getattr(spectra, name), starts, axis=2)
        / np.diff(starts, append=total)
        for name in ("cross", "ref_power", "cmp_power")
    }
    return replace(spectra, **pooled)


def _quantity(
    view: View, rows: Indices, spectra: CrossSpectra, show: str, n_pooled: int
) -> tuple[Float64, dict[str, str]]:
    if show == "power":
        return spectra.ref_power[:, 0], labels.about_power(view.shot, "power", rows)
    coherence = np.where(spectra.n_segments > 1, spectra.coherence[:, 0], np.nan)
    if show == "coherence":
        return coherence, labels.about("coherence")
    n_bins = max(1.0, n_pooled / view.segmenting.bins_per_independent)
    levels = coherence_level(n_bins * spectra.n_independent, _NOISE_CHANCE)
    phase = np.where(coherence > levels, spectra.phase[:, 0], np.nan)
    return phase, labels.about("cross-phase", "rad")
