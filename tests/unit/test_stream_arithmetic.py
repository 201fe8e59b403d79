"""Chunk sets and a stream's cuts, compared with Python's sets and with a file's cuts."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from intershot import InputError
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.timeline import Span, Timeline, cut_chunks
from intershot.pipelines.streams.announcement import Length
from intershot.pipelines.streams.feed import ChunkCutter

RATE = 3e5
NUMBERS = st.sets(st.integers(0, 200))
WINDOWS = st.lists(st.integers(1, 50), min_size=1, max_size=4).map(
    lambda lengths: [(0.1 * index - 0.13, length) for index, length in enumerate(lengths)]
)


def chunks_of(windows, chunk_size, n_samples):
    """Cut the first `n_samples` of the windows as a file would be cut."""
    starts = np.cumsum([0] + [length for _, length in windows]).tolist()
    spans = [
        Span(start, min(start + length, n_samples), t_start)
        for start, (t_start, length) in zip(starts, windows, strict=False)
    ]
    return cut_chunks(spans, chunk_size, RATE)


@given(NUMBERS, NUMBERS)
def test_a_chunk_set_is_a_set(first, second):
    ours, other = ChunkSet.of(first), ChunkSet.of(second)
    assert [list(ours | other), list(ours & other), list(ours - other)] == [
        sorted(first | second),
        sorted(first & second),
        sorted(first - second),
    ]
    assert [index for start, stop in ours.ranges() for index in range(start, stop)] == sorted(first)
    assert ChunkSet.from_ranges(ours.ranges()) == ours
    assert (len(ours), ours.first) == (len(first), min(first, default=-1))


@given(WINDOWS, st.integers(1, 20), st.data())
def test_a_stream_that_ends_anywhere_is_cut_as_a_file_is(windows, chunk_size, data):
    timeline = Timeline(windows, chunk_size, RATE)
    n_samples = data.draw(st.integers(0, timeline.n_samples))
    found = [timeline.span(index, n_samples) for index in range(timeline.count(n_samples))]
    assert found == chunks_of(windows, chunk_size, n_samples)


@given(WINDOWS, st.integers(1, 20), st.integers(1, 30), st.sets(st.integers(0, 10)))
def test_steps_give_exactly_the_chunks_that_no_gap_touches(windows, chunk_size, width, lost):
    timeline, found = Timeline(windows, chunk_size, RATE), {}
    sink = SimpleNamespace(
        announcement=SimpleNamespace(timeline=timeline),
        stored=ChunkSet(),
        put=lambda chunk, _: found.update({chunk.index: chunk.samples[0].tolist()}),
    )
    cutter, samples = ChunkCutter(sink), np.arange(timeline.n_samples)[np.newaxis]
    for step, start in enumerate(range(0, timeline.n_samples, width)):
        if step not in lost:
            cutter.add(start, samples[:, start : start + width])
    spans = chunks_of(windows, chunk_size, timeline.n_samples)
    whole = [range(span.start, span.stop) for span in spans]
    assert found == {
        index: list(chunk)
        for index, chunk in enumerate(whole)
        if not any(sample // width in lost for sample in chunk)
    }


@pytest.mark.parametrize(
    ("first", "second"),
    [(Length(20, True), Length(30)), (Length(25), Length(30)), (Length(0), Length(101))],
)
def test_lengths_that_cannot_be_of_one_shot_are_refused(first, second):
    timeline = Timeline([(0, 100)], 10, RATE)
    for one, other in [(first, second), (second, first)]:
        with pytest.raises(InputError):
            one.merged(other, timeline)
