"""When samples were taken, and how they are cut into chunks."""

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

# Times such as 0.1 s are not exact in binary: a sample this close to a limit is on it.
_SAMPLE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Span:
    """Evenly spaced samples with no gap in time, `start` to `stop` of their recording."""

    start: int
    stop: int
    t_start: float

    @property
    def n_samples(self) -> int:
        return self.stop - self.start

    def part(self, first: int, last: int, sample_rate: float) -> "Span":
        """Samples `first` up to `last`, counted from this span's beginning."""
        return Span(self.start + first, self.start + last, self.t_start + first / sample_rate)


def within(spans: Sequence[Span], interval: tuple[float, float], sample_rate: float) -> list[Span]:
    """The samples with start <= t < end."""
    kept = []
    for span in spans:
        offsets = ((t - span.t_start) * sample_rate - _SAMPLE_TOLERANCE for t in interval)
        first, last = (math.ceil(min(max(offset, 0), span.n_samples)) for offset in offsets)
        if first < last:
            kept.append(span.part(first, last, sample_rate))
    return kept


def cut_chunks(spans: Sequence[Span], chunk_size: int, sample_rate: float) -> list[Span]:
    """No chunk crosses a gap, so the last of every span may be short."""
    return [
        span.part(first, min(first + chunk_size, span.n_samples), sample_rate)
        for span in spans
        for first in range(0, span.n_samples, chunk_size)
    ]


def join_chunks(
    t_starts: Sequence[float], lengths: Sequence[int], sample_rate: float
) -> list[Span]:
    """The gapless spans that chunks laid end to end make up."""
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


def overlaps(edges: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, range]]:
    """For pieces that begin at `edges`: each one that samples start..stop touch, and where."""
    for piece in range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)):
        first, last = max(start, edges[piece]), min(stop, edges[piece + 1])
        if first < last:
            yield piece, range(first - edges[piece], last - edges[piece])
