"""When samples were taken, and how they are cut into chunks."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from intershot.pipelines.core.chunk_set import ChunkSet

MAX_CHUNKS = 1_000_000

# Times such as 0.1 s are not exact in binary: a sample this close to a limit is on it.
SAMPLE_TOLERANCE = 1e-3
# Times in this range are likely seconds since 1970: it runs from 1985 to 2128.
EPOCH_SECONDS = (5e8, 5e9)


@dataclass(frozen=True)
class Span:
    """Evenly spaced samples with no gap in time, from index `start` to `stop` of a recording."""

    start: int
    stop: int
    t_start: float

    @property
    def n_samples(self) -> int:
        return self.stop - self.start

    def part(self, first: int, last: int, sample_rate: float) -> "Span":
        """Take the samples from `first` up to `last`, counted from this span's beginning."""
        return Span(self.start + first, self.start + last, self.t_start + first / sample_rate)


class Timeline:
    """Gives the same chunks as `cut_chunks`, but one at a time, as a stream may have no end."""

    def __init__(
        self, windows: Sequence[tuple[float, int]], chunk_size: int, sample_rate: float
    ) -> None:
        """`windows` has (t_start, n_samples) for each stretch without a gap."""
        self._chunk_size, self.sample_rate = chunk_size, sample_rate
        lengths = [length for _, length in windows]
        self._starts = [0, *itertools.accumulate(lengths)]
        self._first_chunks = [0, *itertools.accumulate(-(-n // chunk_size) for n in lengths)]
        self._windows = [
            Span(start, start + length, t_start)
            for start, (t_start, length) in zip(self._starts, windows, strict=False)
        ]
        self.n_samples, self.n_chunks = self._starts[-1], self._first_chunks[-1]
        self.longest = min(chunk_size, max(lengths))

    def span(self, index: int, n_samples: int | None = None) -> Span:
        """Find a chunk's samples. The last is cut short if the stream ends after `n_samples`."""
        at = bisect.bisect_right(self._first_chunks, index) - 1
        window, first = self._windows[at], (index - self._first_chunks[at]) * self._chunk_size
        stop = window.stop if n_samples is None else min(window.stop, n_samples)
        last = min(first + self._chunk_size, stop - window.start)
        return window.part(first, last, self.sample_rate)

    def count(self, n_samples: int) -> int:
        """Count the chunks that hold the first `n_samples`."""
        return self.index_of(n_samples - 1) + 1 if n_samples else 0

    def chunks(self, n_samples: int) -> ChunkSet:
        """Return the chunks that hold the first `n_samples`."""
        return ChunkSet.below(self.count(n_samples))

    def index_of(self, sample: int) -> int:
        at = bisect.bisect_right(self._starts, sample) - 1
        return self._first_chunks[at] + (sample - self._starts[at]) // self._chunk_size

    def is_boundary(self, n_samples: int) -> bool:
        """Tell whether the first `n_samples` are a whole number of chunks."""
        return n_samples == 0 or self.span(self.index_of(n_samples - 1)).stop == n_samples

    def windows(self, n_samples: int | None = None) -> list[Span]:
        """List the gapless spans of the first `n_samples`, or of all samples."""
        stop = self.n_samples if n_samples is None else n_samples
        return [
            Span(window.start, min(window.stop, stop), window.t_start)
            for window in self._windows
            if window.start < stop
        ]


def within(spans: Sequence[Span], interval: tuple[float, float], sample_rate: float) -> list[Span]:
    """Keep the samples whose time is in the interval: start <= t < end."""
    kept = []
    for span in spans:
        offsets = ((t - span.t_start) * sample_rate - SAMPLE_TOLERANCE for t in interval)
        first, last = (math.ceil(min(max(offset, 0), span.n_samples)) for offset in offsets)
        if first < last:
            kept.append(span.part(first, last, sample_rate))
    return kept


def cut_chunks(spans: Sequence[Span], chunk_size: int, sample_rate: float) -> list[Span]:
    """Cut spans into chunks. No chunk crosses a gap, so the last of every span may be short."""
    return [
        span.part(first, min(first + chunk_size, span.n_samples), sample_rate)
        for span in spans
        for first in range(0, span.n_samples, chunk_size)
    ]


def join_chunks(
    t_starts: Sequence[float], lengths: Sequence[int], sample_rate: float
) -> list[Span]:
    """Join consecutive chunks into spans, with a new span after every gap in time."""
    spans: list[Span] = []
    for t_start, length in zip(t_starts, lengths, strict=True):
        last = spans[-1] if spans else Span(0, 0, -math.inf)
        if abs((t_start - last.t_start) * sample_rate - last.n_samples) < 0.5:
            spans[-1] = Span(last.start, last.stop + length, last.t_start)
        else:
            spans.append(Span(last.stop, last.stop + length, t_start))
    return spans


def time_extent(spans: Sequence[Span], sample_rate: float) -> tuple[float, float]:
    return spans[0].t_start, spans[-1].t_start + spans[-1].n_samples / sample_rate


def describe_times(start: float, end: float, digits: int = 6) -> str:
    """Write "START to END s", with more digits where the span is short for its distance from 0."""
    largest, length = max(abs(start), abs(end)), end - start
    if 0 < length < largest < math.inf:
        digits = min(16, max(digits, 4 + math.ceil(math.log10(largest / length))))
    # Rounding keeps a time of 0 from showing as 1e-18.
    return f"{round(start, 12):z.{digits}g} to {round(end, 12):z.{digits}g} s"


def overlaps(edges: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, range]]:
    """Find the samples from `start` to `stop` in a recording whose pieces begin at `edges`.

    Yield the index of each piece that has some of them, and their range within that piece.
    """
    for piece in range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)):
        first, last = max(start, edges[piece]), min(stop, edges[piece + 1])
        if first < last:
            yield piece, range(first - edges[piece], last - edges[piece])
