"""The raw signal across chunk edges, calibrated and masked."""

from collections.abc import Iterator

import numpy as np

from intershot._reader.shot import Shot
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.analysis.preprocessing import preprocess
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span, join_chunks, overlaps, within


def chunk_span(shot: Shot, chunk: int) -> Span:
    """Samples are counted from the store's first."""
    start = int(shot.n_samples[:chunk].sum())
    return Span(start, start + int(shot.n_samples[chunk]), float(shot.t_start[chunk]))


def unbroken(shot: Shot, chunks: Indices) -> Iterator[Span]:
    """The stretches of these chunks that have no gap in time."""
    for run in np.split(chunks, np.flatnonzero(np.diff(chunks) != 1) + 1):
        if len(run):
            offset = chunk_span(shot, run[0]).start
            starts, lengths = shot.t_start[run].tolist(), shot.n_samples[run].tolist()
            for span in join_chunks(starts, lengths, shot.sample_rate):
                yield Span(offset + span.start, offset + span.stop, span.t_start)


def stretches(view: View) -> list[Span]:
    """Exactly the samples of the view's interval. A single time stands for its chunk."""
    shot, (start, end) = view.shot, view.interval
    if start == end:
        return list(unbroken(shot, view.chunks))
    found = within(list(unbroken(shot, view.available)), view.interval, shot.sample_rate)
    if not found:
        raise view.emptiness()
    return found


def span_times(spans: list[Span], sample_rate: float) -> Float64:
    """(span, 2): start and end."""
    return np.array([(it.t_start, it.t_start + it.n_samples / sample_rate) for it in spans])


def chunks_of(shot: Shot, spans: list[Span]) -> Indices:
    edges = np.cumsum([0, *shot.n_samples]).tolist()
    return np.unique([chunk for it in spans for chunk, _ in overlaps(edges, it.start, it.stop)])


def read_signal(
    shot: Shot, rows: Indices, span: Span, level_of: Indices | None = None, *, raw: bool = False
) -> Float64:
    """(row, sample), with NaN where a channel is masked.

    ECEI is dT/T about one level, so that there is no step between chunks. That is the mean over
    the chunks `level_of`, by default the span's own. But unless `raw`, a store that has
    preprocessing gives each chunk as its run had it.
    """
    edges = np.cumsum([0, *shot.n_samples]).tolist()
    pieces = list(overlaps(edges, span.start, span.stop))
    chunks, steps = np.array([chunk for chunk, _ in pieces]), () if raw else shot.steps
    values = np.empty((len(rows), span.n_samples))
    for stored, (chunk, part) in zip(shot.read("signal", chunks, rows), pieces, strict=True):
        if steps:
            stored = stored[:, : shot.n_samples[chunk]].astype(float)
            _normalise(stored, shot, np.array([chunk]), rows)
            preprocess(stored, steps)
        first = edges[chunk] + part.start - span.start
        target = values[:, first : first + len(part)]
        target[:] = stored[:, part.start : part.stop]
        target[shot.is_masked[chunk, rows]] = np.nan
    if not steps:
        _normalise(values, shot, chunks if level_of is None else level_of, rows)
    return values


def samples_in(seconds: float, shot: Shot, argument: str) -> int:
    if not (isinstance(seconds, int | float | np.number) and 0 < seconds < np.inf):
        raise InputError(f"{argument} must be a positive number of seconds, not {seconds!r}.")
    return max(1, round(float(seconds) * shot.sample_rate))


def _normalise(values: Float64, shot: Shot, chunks: Indices, rows: Indices) -> None:
    if (calibration := shot.diagnostic.calibration) is not None:
        level = _mean_level(shot, chunks, rows)
        values *= (calibration.volts_per_count[rows] / level)[:, None]
        values -= (calibration.dark_level[rows] / level + 1)[:, None]


def _mean_level(shot: Shot, chunks: Indices, rows: Indices) -> Float64:
    cells = np.ix_(chunks, rows)
    weights = ~shot.is_masked[cells] * shot.n_samples[chunks, None]
    total = np.sum(shot.mean_level[cells] * weights, axis=0, where=weights > 0)
    return np.asarray(np.where(total == 0, np.nan, total) / np.maximum(1, weights.sum(axis=0)))
