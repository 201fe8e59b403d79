"""Reads the raw signal across chunk edges, calibrated and masked.

A `Span` is a run of samples with no gap in time. Its samples are counted from the store's first.
"""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from intershot._reader.shot import Shot
from intershot._reader.view import View, is_number
from intershot.kernels.spec.arrays import Float64, Indices, batches
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import SAMPLE_TOLERANCE, Span, join_chunks, overlaps, within

_EDGES: WeakKeyDictionary[Shot, list[int]] = WeakKeyDictionary()


def read_signal(
    shot: Shot, rows: Indices, span: Span, level: Float64 | None = None, *, raw: bool = False
) -> Float64:
    """Return the signal as (row, sample), with NaN where a channel is masked.

    A calibrated signal is dT/T about a single level, so that there is no step between chunks. That
    `level` is by default the `mean_level` of the span's own chunks.

    If the run had preprocessing, each chunk is instead normalised and preprocessed on its own, as
    the run did it. `raw` turns that off.
    """
    edges = chunk_edges(shot)
    pieces = list(overlaps(edges, span.start, span.stop))
    chunks = np.array([chunk for chunk, _ in pieces])
    is_preprocessed = not raw and shot.is_preprocessed(rows)
    values = np.empty((len(rows), span.n_samples))
    if is_preprocessed and len(groups := shot.by_diagnostic(rows)) > 1:
        for at in groups:  # The other diagnostics keep their single level.
            values[at] = read_signal(shot, rows[at], span, None if level is None else level[at])
        return values
    for stored, (chunk, part) in zip(shot.read("signal", chunks, rows), pieces, strict=True):
        if is_preprocessed:
            stored = stored[:, : shot.n_samples[chunk]].astype(float)
            _normalise(stored, shot, rows, mean_level(shot, np.array([chunk]), rows))
            shot.preprocess(stored, chunk, rows)
        first = edges[chunk] + part.start - span.start
        target = values[:, first : first + len(part)]
        target[:] = stored[:, part.start : part.stop]
        target[shot.is_masked[chunk, rows]] = np.nan
    if not is_preprocessed:
        _normalise(values, shot, rows, mean_level(shot, chunks, rows) if level is None else level)
    return values


def read_windows(
    shot: Shot, rows: Indices, starts: Indices, length: int, max_values: int
) -> Iterator[Float64]:
    """Yield the signal in windows that begin at ascending samples, as (row, window, sample).

    Each chunk is read once, however many windows it holds. It is calibrated and masked as by
    `read_signal`, and an item has at most `max_values` values unless it is a single window.
    """
    edges = np.array(chunk_edges(shot))
    # These count, for each edge of a chunk, the windows that have begun and ended by then.
    n_begun, n_ended = (
        np.searchsorted(starts, edges),
        np.searchsorted(starts + length, edges, "right"),
    )
    chunks = np.flatnonzero(n_begun[1:] > n_ended[:-1])
    level, kept = mean_level(shot, chunks, rows), np.empty((len(rows), 0))
    for chunk in chunks.tolist():
        first, n_done, n_open = n_ended[chunk], n_ended[chunk + 1], n_begun[chunk + 1]
        begin = max(edges[chunk], starts[first])
        end = min(edges[chunk + 1], starts[n_open - 1] + length)
        part = chunk_span(shot, chunk).part(
            begin - edges[chunk], end - edges[chunk], shot.sample_rate
        )
        values = read_signal(shot, rows, part, level)
        if kept.size:
            values = np.hstack([kept, values])
        offsets = starts[first:n_open] - starts[first]
        ended, unfinished = np.split(offsets, [n_done - first])
        for batch in batches(len(ended), len(rows) * length, max_values):
            yield sliding_window_view(values, length, axis=1)[:, ended[batch]]
        kept = values[:, unfinished[0] :] if len(unfinished) else values[:, :0]


def read_chunks(shot: Shot, rows: Indices, chunks: Indices) -> Iterator[Float64]:
    """Yield each chunk as (row, sample), just as the run analysed it. Nothing is masked."""
    shot.check_unchanged()
    read = shot.store.row_reader("signal", rows)
    for chunk in chunks.tolist():
        values = read(chunk)[:, : shot.n_samples[chunk]].astype(float)
        if shot.diagnostic.is_calibrated:
            level = shot.mean_level[chunk, rows]
            _normalise(values, shot, rows, np.where(level == 0, np.nan, level))
        shot.preprocess(values, chunk, rows)
        yield values


def selected_spans(view: View) -> list[Span]:
    """Return exactly the samples of the view's interval, or of its list of spans, in order.

    A single time stands for its chunk.
    """
    shot, (start, end) = view.shot, view.interval
    if view.spans is not None:
        return [
            whole.part(first, last, shot.sample_rate)
            for whole, parts in _listed_parts(view, view.spans)
            for first, last in parts.tolist()
        ]
    if start == end:
        return list(gapless_spans(shot, view.chunks))
    found = within(list(gapless_spans(shot, view.available)), view.interval, shot.sample_rate)
    if not found:
        raise view.no_chunk_error()
    return found


def selected_samples(view: View) -> Indices:
    """Return the start and stop of each of `selected_spans` as (span, 2), quickly for many."""
    if view.spans is None:
        return np.array([(span.start, span.stop) for span in selected_spans(view)])
    return np.concatenate([whole.start + parts for whole, parts in _listed_parts(view, view.spans)])


def _listed_parts(view: View, times: Float64) -> list[tuple[Span, Indices]]:
    """Find the samples of (span, 2) in s, as (part, 2) of each gapless span that has any.

    Spans that share a sample become one part.
    """
    rate, found = view.shot.sample_rate, []
    times = times[np.argsort(times[:, 0])]
    for whole in gapless_spans(view.shot, view.available):
        offsets = (times - whole.t_start) * rate - SAMPLE_TOLERANCE
        limits = np.ceil(np.clip(offsets, 0, whole.n_samples)).astype(int)
        firsts, lasts = limits[limits[:, 0] < limits[:, 1]].T
        if len(firsts):
            reach = np.maximum.accumulate(lasts)
            is_new = firsts >= np.append(0, reach[:-1])
            found.append((whole, np.column_stack([firsts[is_new], reach[np.roll(is_new, -1)]])))
    if not view.has_chunks:
        raise view.no_chunk_error()
    if not found:
        start, end = view.shot.extent
        raise InputError(
            f"No span holds a sample of the Dataset. The shot has one every {1 / rate:g} s, "
            f"from {start:g} to {end:g} s."
        )
    return found


def gapless_spans(shot: Shot, chunks: Indices) -> Iterator[Span]:
    """Join chunks into spans, which end where a chunk is left out or the time jumps."""
    for run in np.split(chunks, np.flatnonzero(np.diff(chunks) != 1) + 1):
        if len(run):
            offset = chunk_span(shot, run[0]).start
            starts, lengths = shot.t_start[run].tolist(), shot.n_samples[run].tolist()
            for span in join_chunks(starts, lengths, shot.sample_rate):
                yield Span(offset + span.start, offset + span.stop, span.t_start)


def chunk_span(shot: Shot, chunk: int) -> Span:
    edges = chunk_edges(shot)
    return Span(edges[chunk], edges[chunk + 1], float(shot.t_start[chunk]))


def chunks_of(shot: Shot, spans: list[Span]) -> Indices:
    """Return the chunks that hold any sample of the spans."""
    edges = chunk_edges(shot)
    return np.unique(
        [chunk for span in spans for chunk, _ in overlaps(edges, span.start, span.stop)]
    )


def span_times(spans: list[Span], sample_rate: float) -> Float64:
    """Return each span's start and end in seconds, as (span, 2)."""
    return np.array([(span.t_start, span.t_start + span.n_samples / sample_rate) for span in spans])


def seconds_to_samples(seconds: float, shot: Shot, argument: str) -> int:
    """Convert a user's duration to at least one sample. `argument` names it in the error."""
    if not (is_number(seconds) and seconds > 0):
        raise InputError(f"{argument} must be a positive number of seconds, not {seconds!r}.")
    return max(1, round(float(seconds) * shot.sample_rate))


def chunk_edges(shot: Shot) -> list[int]:
    """Return the first sample of each chunk, and then the number of all samples.

    The list is kept, since every span of a long shot asks for it. It must not be changed.
    """
    if shot not in _EDGES:
        _EDGES[shot] = [0, *np.cumsum(shot.n_samples, dtype=np.int64).tolist()]
    return _EDGES[shot]


def mean_level(shot: Shot, chunks: Indices, rows: Indices) -> Float64:
    """Return each row's mean level over the chunks in which it is not masked, or NaN.

    Only a calibrated signal has a level.
    """
    if not shot.diagnostic.is_calibrated:
        return np.full(len(rows), np.nan)
    cells = np.ix_(chunks, rows)
    weights = ~shot.is_masked[cells] * shot.n_samples[chunks, None]
    total = np.sum(shot.mean_level[cells] * weights, axis=0, where=weights > 0)
    level = np.where(total == 0, np.nan, total) / np.maximum(1, weights.sum(axis=0))
    return np.where(shot.has_level(rows), level, 1)  # 1 leaves a coil beside a camera as it is


def _normalise(values: Float64, shot: Shot, rows: Indices, level: Float64) -> None:
    """Turn (row, sample) of counts into dT/T about `level`, in place, if it is calibrated."""
    if (calibration := shot.diagnostic.calibration) is not None:
        values *= (calibration.volts_per_count[rows] / level)[:, None]
        values -= (calibration.dark_level[rows] / level + 1)[:, None]
