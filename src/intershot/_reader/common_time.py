"""Finds the time that several diagnostics share, and reads each of them at the same moments."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from intershot._reader.resampling import reach, resample
from intershot._reader.samples import chunk_edges, gapless_spans, read_chunks, span_times
from intershot._reader.view import View
from intershot.kernels.spec.arrays import Float64, Indices, batches
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import (
    SAMPLE_TOLERANCE,
    Span,
    describe_times,
    overlaps,
    within,
)
from intershot.pipelines.store.memory import MemoryStore
from intershot.pipelines.system.paths import store_name

# Samples that lie this near to the common moments, in samples, are taken as they are.
_ON_GRID = 1e-5
# Rates that come from files' times differ by their rounding.
_SAME_RATE = 1e-9
_BATCH_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Part:
    """One diagnostic of a combination, or what was selected of it."""

    name: str
    view: View
    offset: float = 0.0
    """What is added to its times, in s."""

    @property
    def sample_rate(self) -> float:
        return self.view.shot.sample_rate

    def has_rate(self, sample_rate: float) -> bool:
        return math.isclose(self.sample_rate, sample_rate, rel_tol=_SAME_RATE)

    def on_common_clock(self) -> View:
        return replace(self.view, shot=self.view.shot.shifted(self.offset))

    def intervals(self) -> Float64:
        """Give the start and end of each gapless span on the common clock, as (span, 2)."""
        spans = list(gapless_spans(self.view.shot, self.view.available))
        return span_times(spans, self.sample_rate) + self.offset

    def chunks_within(self, limits: Float64) -> Indices:
        """List its chunks that have a sample in any of these spans on the common clock."""
        chunks, slack = self.view.available, 0.5 / self.sample_rate
        starts, ends = self.view.shot.chunk_times(chunks).T[..., np.newaxis] + self.offset
        is_within = (starts < limits[:, 1] - slack) & (ends > limits[:, 0] + slack)
        return np.asarray(chunks[is_within.any(axis=1)])


def make_parts(given: Sequence[View | Part], names: Any, offsets: Any) -> list[Part]:
    """Check a user's `names` and `offsets`, either of which may be None.

    What is a part already keeps its name by default, and its offset is added to.
    """
    parts = [it if isinstance(it, Part) else Part("", it) for it in given]
    if names is None:
        names = _default_names(parts)
    elif not _is_list(names, len(parts), str) or len({*names} - {""}) < len(parts):
        raise InputError(
            f"names must be a list of {len(parts)} different names, one for each diagnostic, not "
            f"{names!r}."
        )
    if offsets is None:
        offsets = [0.0] * len(parts)
    elif not (_is_list(offsets, len(parts), Real) and np.isfinite(offsets).all()):
        raise InputError(
            f"offsets must be a list of {len(parts)} times in s, one for each diagnostic, not "
            f"{offsets!r}."
        )
    return [
        Part(str(name), part.view, part.offset + float(offset))
        for part, name, offset in zip(parts, names, offsets, strict=True)
    ]


def mismatches(parts: Sequence[Part]) -> list[str]:
    """Word a warning if the parts say that they are of different shots."""
    stated = {part.name: part.view.shot.diagnostic.description.get("shot") for part in parts}
    if len({str(number) for number in stated.values() if number}) < 2:
        return []
    listed = ", ".join(f"{name} is #{number}" for name, number in stated.items() if number)
    return [f"The diagnostics are of different shots: {listed}."]


def _is_list(values: Any, length: int, kind: type) -> bool:
    is_list = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim)
    return bool(is_list and len(values) == length and all(isinstance(it, kind) for it in values))


def _default_names(parts: Sequence[Part]) -> list[str]:
    """Name each part after its store. Data in memory, and stores of one name, are numbered."""
    stores = [part.view.shot.store for part in parts]
    stems = [
        part.name or ("" if isinstance(store, MemoryStore) else store_name(store.path))
        for part, store in zip(parts, stores, strict=True)
    ]
    names = [
        stem if stem and stems.count(stem) == 1 else f"{stem or 'data'}{number}"
        for number, stem in enumerate(stems, 1)
    ]
    return names if len({*names}) == len(names) else [f"data{n + 1}" for n in range(len(names))]


class Chunk(NamedTuple):
    """The common moments `origin + k / rate`, for each k of `steps`."""

    origin: float
    steps: range


def common_chunks(parts: Sequence[Part], base: Part, sample_rate: float) -> list[Chunk]:
    """Cut the time that all parts cover into chunks. At its own rate, they are those of `base`."""
    common = base.intervals()
    for part in parts:
        ours, theirs = common[:, np.newaxis], part.intervals()
        starts, ends = np.maximum(ours, theirs)[..., 0], np.minimum(ours, theirs)[..., 1]
        common = np.column_stack([starts[starts < ends], ends[starts < ends]])
    shot, chunks = base.view.shot, []
    for span in gapless_spans(shot, base.view.available):
        origin, count = span.t_start + base.offset, span.n_samples
        edges: Sequence[int] = [edge - span.start for edge in chunk_edges(shot)]
        if not base.has_rate(sample_rate):
            count = math.ceil(count * sample_rate / base.sample_rate - SAMPLE_TOLERANCE)
            length = int(shot.n_samples.max())
            edges = range(0, count + length, length)
        is_near = (common[:, 1] > origin) & (common[:, 0] < origin + count / sample_rate)
        for interval in common[is_near].tolist():
            for kept in within([Span(0, count, origin)], interval, sample_rate):
                chunks += [
                    Chunk(origin, range(edges[index] + piece.start, edges[index] + piece.stop))
                    for index, piece in overlaps(edges, kept.start, kept.stop)
                ]
    if not chunks:
        raise no_common_time_error(parts)
    return chunks


def no_common_time_error(parts: Sequence[Part]) -> InputError:
    extents = []
    for part in parts:
        intervals = part.intervals()
        gaps = " with gaps" if len(intervals) > 1 else ""
        extents.append(f"{part.name} covers {describe_times(*intervals.flat[[0, -1]])}{gaps}")
    return InputError(
        f"The diagnostics have no time in common: {', '.join(extents)}. If their clocks differ, "
        "give offsets in s."
    )


class Resampler:
    """Reads one part at the moments of the common chunks."""

    def __init__(self, part: Part, chunks: Sequence[Chunk], sample_rate: float) -> None:
        self._shot = shot = part.view.shot
        self._step = shot.sample_rate / sample_rate
        self._counts = [len(chunk.steps) for chunk in chunks]
        # Samples beyond the selection are as good as any for the kernel to reach into.
        recorded = list(gapless_spans(shot, shot.finished))
        starts = np.array([span.t_start for span in recorded]) + part.offset
        self._spans: list[Span] = []
        self._firsts: list[float] = []
        for origin, steps in chunks:
            middle = origin + (steps.start + len(steps) / 2 - 0.25) / sample_rate
            index = max(0, int(np.searchsorted(starts, middle, side="right")) - 1)
            self._spans.append(recorded[index])
            # The origins are subtracted first, which keeps the digits of a clock far from zero.
            lead = (origin - starts[index]) * shot.sample_rate
            self._firsts.append(recorded[index].start + lead + steps.start * self._step)

    def sources(self, chunk: int) -> tuple[Indices, Indices]:
        """List the part's own chunks within a common one, and how many samples each gives it."""
        first, span = self._firsts[chunk], self._spans[chunk]
        start = min(max(span.start, round(first)), span.stop - 1)
        last = round(first + self._counts[chunk] * self._step - min(1, self._step))
        stop = min(span.stop, max(start, last) + 1)
        pieces = overlaps(chunk_edges(self._shot), start, stop)
        own, counts = np.array([(index, len(piece)) for index, piece in pieces]).T
        return own, counts

    def is_on_grid(self, chunk: int) -> bool:
        """Tell whether the part's own samples lie at the chunk's moments."""
        first, drift = self._firsts[chunk], abs(self._step - 1) * self._counts[chunk]
        return abs(first - round(first)) + drift < _ON_GRID

    def read(self, chunk: int, rows: Indices, *, as_analysed: bool) -> NDArray[Any]:
        """Give the part's own `rows` as (row, sample): raw, or just as its run analysed them."""
        first, count, step = self._firsts[chunk], self._counts[chunk], self._step
        if self.is_on_grid(chunk):
            own = self._pieces(rows, round(first), round(first) + count, as_analysed)
            return np.hstack([samples for _, samples in own])
        values, margin = np.empty((len(rows), count)), reach(step)
        # A batch holds the weights of each new sample, and the old samples of each row.
        for batch in batches(count, 2 * margin + math.ceil(step * len(rows)), _BATCH_VALUES):
            positions = first + step * np.arange(count)[batch]
            start, stop = math.floor(positions[0]) - margin, math.floor(positions[-1]) + margin + 2
            signal = self._surroundings(chunk, rows, start, stop, as_analysed)
            values[:, batch] = resample(signal, positions - start, step)
        return values

    def _surroundings(
        self, chunk: int, rows: Indices, start: int, stop: int, as_analysed: bool
    ) -> Float64:
        """Read these samples, and mirror the record where they lie beyond an end or in a gap."""
        span, is_masked = self._spans[chunk], self._shot.is_masked
        first, last = max(start, span.start), min(stop, span.stop)
        is_sound = ~is_masked[np.ix_(self.sources(chunk)[0], rows)].any(axis=0)
        pieces = []
        for own, samples in self._pieces(rows, first, last, as_analysed):
            pieces.append(samples.astype(float))
            # What spoilt a channel in the next chunk must not ring into this one.
            pieces[-1][is_sound & is_masked[own, rows]] = np.nan
        return np.pad(np.hstack(pieces), [(0, 0), (first - start, stop - last)], "reflect")

    def _pieces(
        self, rows: Indices, start: int, stop: int, as_analysed: bool
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield each of the part's own chunks that has any of these samples, with those."""
        shot = self._shot
        pieces = dict(overlaps(chunk_edges(shot), start, stop))
        if as_analysed:
            chunks = read_chunks(shot, rows, np.array(list(pieces)))
        else:
            chunks = map(shot.store.row_reader("signal", rows), pieces)
        for (own, piece), samples in zip(pieces.items(), chunks, strict=True):
            yield own, samples[:, piece.start : piece.stop]


def as_spans(chunks: Sequence[Chunk], sample_rate: float) -> list[Span]:
    """Lay the chunks end to end, as a store has them."""
    edges = [0, *itertools.accumulate(len(chunk.steps) for chunk in chunks)]
    return [
        Span(start, start + len(steps), origin + steps.start / sample_rate)
        for start, (origin, steps) in zip(edges, chunks, strict=False)
    ]
