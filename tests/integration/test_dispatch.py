"""Which chunks share a task, in what order, and how a worker's tasks share its memory."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest

from intershot.pipelines.config.loading import load_config
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.engine.assignment import Assignment, RunMode
from intershot.pipelines.engine.dispatch import Backlog, Dispatcher
from intershot.pipelines.engine.memory import MemoryBudget
from intershot.pipelines.engine.shared_input import SharedInput
from intershot.pipelines.engine.task import Depth, RawChunk
from support.processes import wait_until

REPORT = {"store.report": True}


def backlog_of(unread, settings=None, chunk_bytes=1000, seconds_per_chunk=0.2):
    backlog = Backlog(load_config(settings), chunk_bytes)
    backlog.input = SharedInput(SourceConfig(), "revision")
    backlog.add_unread(unread)
    if seconds_per_chunk:
        for depth in Depth:
            backlog.note_speed(depth, seconds_per_chunk)
    return backlog


def drain(backlog, n_slots=4):
    batches = []
    while backlog:
        batches.append(list(backlog.take(n_slots, is_behind=True).indices))
    return batches


def test_ranges_cover_each_chunk_once_never_span_a_gap_and_shrink_at_the_end():
    wanted = [index for index in range(200) if index not in (3, 50, 51)]
    batches = drain(backlog_of(wanted))
    assert [index for batch in batches for index in batch] == wanted
    assert all(batch == list(range(batch[0], batch[-1] + 1)) for batch in batches)
    assert [len(batch) for batch in batches[:2] + batches[-4:]] == [3, 8, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"seconds_per_chunk": None}, 1),
        ({"seconds_per_chunk": 0.9}, 2),
        ({"seconds_per_chunk": 60}, 1),
        ({"chunk_bytes": 10**7}, 3),
        ({"chunk_bytes": 10**9}, 1),
    ],
)
def test_slow_or_large_chunks_make_short_batches(options, size):
    assert max(map(len, drain(backlog_of(range(200), **options)))) == size


def test_the_last_chunks_still_share_tasks_if_they_are_quick():
    assert drain(backlog_of(range(4), seconds_per_chunk=0.03)) == [[0, 1, 2], [3]]


@pytest.mark.parametrize(
    ("seconds", "has_ended", "sizes"),
    [([0.024, 0.09], False, [4, 1]), ([0.2, 0.18], False, [1] * 5), ([0.024, 0.09], True, [1] * 5)],
)
def test_a_stream_gets_no_more_tasks_when_its_workers_slow_down(seconds, has_ended, sizes):
    backlog = Backlog(load_config(None), 1000)
    for each in seconds:
        backlog.note_speed(Depth.PAIRS, each)
    backlog.expects_more = not has_ended
    for index in range(5):
        backlog.add_stored(RawChunk(index, 100, 1))
    assert list(map(len, drain(backlog))) == sizes


def test_a_chunk_that_has_failed_goes_alone():
    backlog = backlog_of(range(200))
    backlog.isolate(2)
    assert drain(backlog)[:3] == [[0, 1], [2], list(range(3, 11))]


@pytest.mark.parametrize(
    ("settings", "is_behind", "depth"),
    [
        (REPORT, True, Depth.CHANNELS),
        (REPORT, False, Depth.PAIRS),
        ({}, True, Depth.PAIRS),
        (REPORT | {"analysis.enabled": False}, True, Depth.RAW),
    ],
)
def test_pairs_wait_only_for_a_report_on_a_cluster_that_is_behind(settings, is_behind, depth):
    assert backlog_of(range(9), settings).take(4, is_behind=is_behind).depth is depth


def test_deferred_pairs_go_last():
    backlog = backlog_of([7], REPORT)
    backlog.add_stored(RawChunk(0, 100, 1, awaits_pairs=True))
    backlog.add_stored(RawChunk(5, 100, 1))
    batches = [backlog.take(4, is_behind=True) for _ in range(3)]
    assert [(*batch.indices, batch.depth) for batch in batches] == [
        (5, Depth.CHANNELS),
        (7, Depth.CHANNELS),
        (0, Depth.PAIRS),
    ]


def test_deferred_pairs_keep_to_their_limit_and_other_chunks_pass_them(client, tmp_path):
    assignment = Assignment(RunMode.FILE, load_config(REPORT), tmp_path, tmp_path)
    dispatcher = Dispatcher(client, assignment, 1000, on_end=lambda _: None)
    dispatcher.first_chunk.end()
    for index in range(5):
        dispatcher.add(RawChunk(index, 100, 1, awaits_pairs=True))
    try:
        dispatcher.submit(4, max_deferred=1)
        dispatcher.add(RawChunk(9, 100, 1))
        dispatcher.submit(4, max_deferred=1)
        assert dispatcher.chunks_in_flight == [0, 9]
        dispatcher.submit(4, max_deferred=math.inf)
        assert dispatcher.chunks_in_flight == [0, 1, 2, 3, 4, 9]
    finally:
        dispatcher.release_all()


def test_a_large_task_waits_for_the_memory_and_is_not_overtaken():
    budget, admitted, go_on = MemoryBudget(), [], threading.Event()

    def task(name, share):
        with budget.reserve(share):
            admitted.append(name)
            assert go_on.wait(60)

    with ThreadPoolExecutor(4) as pool:
        tasks = [pool.submit(task, "small", Fraction(1, 3)) for _ in range(2)]
        wait_until(lambda: len(admitted) == 2)
        for n_waiting, late in enumerate([("large", Fraction(1)), ("late", Fraction(1, 3))], 1):
            tasks.append(pool.submit(task, *late))
            wait_until(lambda n=n_waiting: len(budget._queue) == n)
        assert admitted == ["small", "small"]
        go_on.set()
    assert [task.exception() for task in tasks] == [None] * 4
    assert admitted == ["small", "small", "large", "late"]
