"""The profile names the bottleneck that was built into made-up timings."""

import json
import shutil

import dask
import numpy as np
import pytest

from intershot._cli.speed_text import profile_text
from intershot._plots.profile import draw_profile
from intershot.pipelines.core.stages import STAGES, Lap
from intershot.pipelines.store.timings import TimingsWriter
from intershot.pipelines.system.worker import ONE_CORE
from intershot.pipelines.tools.profile import profile_store
from released.releases import RELEASES


@pytest.fixture
def store(tmp_path):
    """Any finished store will do, since the tests replace its timings."""
    return RELEASES[0].unpack("generic.zarr", tmp_path)


def new_timings(store):
    """Replace a store's timings with empty ones, of one worker with two threads."""
    shutil.rmtree(store / "timings")
    (staging := store.with_name("staging")).mkdir()
    writer = TimingsWriter(store, staging)
    writer.note_workers({"w": 2})
    return writer


def write_timings(
    store, arrival, receive, pace, compute, cpu, write, warm_up=0, n_analysed=600, pause=0, unpack=0
):
    """Make up timings in which a chunk comes every `arrival` s, and begins every `pace` s.

    There is one worker with two threads. `receive`, `compute` and `write` are the stages' times,
    and `cpu` is the CPU time within `compute`. The last chunk comes after a `pause`, and the first
    takes longer to receive, by `unpack`.
    """
    writer = new_timings(store)
    for index in range(600):
        stored = 1e9 + index * arrival + receive
        begun = 1e9 + index * pace + receive + warm_up
        if pause and index == 599:
            stored = begun = begun + pause
        receiving = receive + unpack * (index == 0)
        laps = {
            "receive": Lap(stored - receiving, receiving),
            "wait": Lap(stored, begun - stored),
            "read": Lap(begun, 0),
            "stft": Lap(begun, 0),
            "pairs": Lap(begun, compute, cpu),
            "write": Lap(begun + compute, write),
        }
        writer.record(index, laps if index < n_analysed else {"receive": laps["receive"]}, "w")
        if index in (0, 300, 599):  # The timings grow, as a stream's do.
            writer.flush(index + 1)


def call_it_a_stream(store):
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["source"]["stream"] = {"has_ended": True}
    (store / "zarr.json").write_text(json.dumps(root))


@pytest.mark.parametrize(
    ("times", "bottleneck", "worker_use"),
    [
        ((0.01, 0.01, 0.1, 0.18, 0.09, 0.02), "processors", 1.0),
        ((0.01, 0.01, 0.1, 0.05, 0.05, 0.15), "disk", 1.0),
        ((0.01, 0.01, 1.0, 0.1, 0.1, 0.9), "disk", 0.5),
        ((0.1, 0.1, 0.1, 0.01, 0.01, 0.01), "ingest", 0.1),
        ((0.001, 0.001, 0.01, 0.001, 0.001, 0.001), "scheduling", 0.1),
        ((0.1, 0.01, 0.1, 0.01, 0.01, 0.01), "sender", 0.1),
        # Six chunks are waiting at any time, but none for longer than 0.12 s.
        ((0.02, 0.003, 0.02, 0.002, 0.002, 0.002, 0.12), "sender", 0.1),
    ],
)
def test_the_bottleneck_that_was_put_in_is_named(store, times, bottleneck, worker_use):
    write_timings(store, *times)
    call_it_a_stream(store)
    profile = profile_store(store)
    assert (profile.bottleneck, profile.n_chunks) == (bottleneck, 600)
    assert profile.worker_use == pytest.approx(worker_use, 0.01)


@pytest.mark.parametrize(("compute", "bottleneck"), [(0.18, "sender"), (0.01, "scheduling")])
def test_dask_is_blamed_for_a_burst_only_if_threads_were_idle_during_it(store, compute, bottleneck):
    write_timings(store, 0.01, 0.01, 0.1, compute, compute, 0.01, pause=100)
    call_it_a_stream(store)
    assert profile_store(store).bottleneck == bottleneck


@pytest.mark.parametrize(("unpack", "bottleneck"), [(6, "ingest"), (0, "processors")])
def test_unpacking_the_input_counts_though_it_comes_before_any_result(store, unpack, bottleneck):
    write_timings(store, 0.007, 0.007, 0.01, 0.018, 0.018, 0.002, unpack=unpack)
    assert profile_store(store).bottleneck == bottleneck


@pytest.mark.parametrize(("chunk_bytes", "is_advised"), [(16_000, True), (3_840_000, False)])
def test_larger_chunks_are_advised_if_small_ones_wait_for_the_disk(store, chunk_bytes, is_advised):
    write_timings(store, 0.01, 0.01, 0.1, 0.05, 0.05, 0.15)
    facts = profile_store(store).facts()
    facts["stages"]["receive"]["bytes"] = 600 * chunk_bytes
    assert facts["bottleneck"] == "disk"
    assert ("source.chunk_size" in profile_text(facts)) is is_advised


def test_dask_is_not_blamed_for_the_chunks_of_an_earlier_run(store):
    """Their pairs may be waiting for the report, though a killed run's timings do not show it."""
    writer = new_timings(store)
    for index in range(600):
        laps = {stage: Lap(1e9 + index * 0.01, 0.001) for stage in STAGES[2:]}
        writer.record(index, {"wait": Lap(1e9, index * 0.01), **laps}, "w")
    writer.flush(600)
    assert profile_store(store).bottleneck == "unknown"


def test_a_slow_start_is_not_taken_for_the_bottleneck(store):
    write_timings(store, 0.01, 0.01, 0.1, 0.18, 0.09, 0.02, warm_up=60)
    profile = profile_store(store)
    assert (profile.bottleneck, profile.worker_use) == ("processors", pytest.approx(0.5, 0.01))


def test_chunks_that_only_wait_do_not_raise_the_rate(store):
    write_timings(store, 0.01, 0.01, 0.1, 0.18, 0.09, 0.02, n_analysed=100)
    facts = profile_store(store).facts()
    assert (facts["chunks"], facts["chunks_per_second"]) == (100, pytest.approx(10, 0.02))


def test_a_busy_ingest_is_named_even_if_a_slow_start_has_left_a_queue(store):
    write_timings(store, 0.1, 0.098, 0.1, 0.05, 0.05, 0.01, warm_up=2)
    profile = profile_store(store)
    assert (profile.bottleneck, profile.ingest_use) == ("ingest", pytest.approx(0.95, abs=0.01))


@pytest.mark.parametrize(
    ("cores", "bottleneck", "core_use"),
    [
        (2, "disk", 0.53),
        (1, "processors", 1),  # one thread's wait is hidden by the other's work
    ],
)
def test_waiting_for_the_disk_counts_if_it_leaves_cores_idle(store, cores, bottleneck, core_use):
    with dask.config.set({ONE_CORE: cores == 1}):
        write_timings(store, 0.01, 0.01, 0.1, 0.106, 0.106, 0.094)
    facts = profile_store(store).facts()
    assert (facts["bottleneck"], facts["disk_wait"]) == (bottleneck, pytest.approx(0.47))
    assert facts["core_use"] == pytest.approx(core_use, abs=0.01)


def write_tasks(store, tasks, n_busy=2):
    """Make up a run on one core from each task's chunk and its (elapsed, CPU) times by stage.

    `n_busy` of two threads take the tasks in turns. A chunk's first task reads the input.
    """
    with dask.config.set({ONE_CORE: True}):
        writer = new_timings(store)
    clocks, earlier = [1e9, 1e9], {}
    for number, (index, times) in enumerate(tasks):
        laps = {}
        for stage in STAGES[index in earlier :]:
            seconds, cpu = times.get(stage, (0, 0))
            has_bytes = stage == ("read" if index in earlier else "receive")
            laps[stage] = Lap(clocks[number % n_busy], seconds, cpu, 1000 * has_bytes)
            clocks[number % n_busy] += seconds
        if index in earlier:
            laps = {stage: lap.plus(earlier[index][stage]) for stage, lap in laps.items()}
        earlier[index] = laps
        writer.record(index, laps, "w")
        if number % 150 == 0:
            writer.flush(len(earlier))
    writer.flush(len(earlier))


def test_a_wait_for_the_other_thread_does_not_hide_a_slow_disk(store):
    """The core computes for 70 ms in every 100, and the threads wait 47 % of their time."""
    times = {"stft": (0.046, 0.01), "pairs": (0.03, 0.03), "write": (0.124, 0.03)}
    write_tasks(store, [(index, times) for index in range(200)])
    facts = profile_store(store).facts()
    assert (facts["bottleneck"], facts["disk_wait"]) == ("disk", pytest.approx(0.47))
    assert facts["core_use"] == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize(("cpu", "bottleneck"), [(0.005, "ingest"), (0.09, "processors")])
def test_the_tasks_reading_is_the_workers_time_and_not_the_actors(store, cpu, bottleneck):
    times = {"receive": (0.18, cpu), "stft": (0.01, 0.01), "write": (0.01, 0.001)}
    write_tasks(store, [(index, times) for index in range(200)])
    facts = profile_store(store).facts()
    assert (facts["bottleneck"], facts["chunks_read_by_tasks"]) == (bottleneck, 200)
    assert (facts["worker_use"], facts["ingest_use"]) == (pytest.approx(1), 0)


def test_a_chunks_two_tasks_count_each_at_its_own_time(store):
    first = {"receive": (0.02, 0.02), "stft": (0.08, 0.08)}
    second = {"stft": (0.08, 0.08), "pairs": (0.02, 0.02), "write": (0.3, 0.01)}
    write_tasks(store, [(index, times) for times in (first, second) for index in range(200)])
    profile = profile_store(store)
    assert (profile.seconds, profile.worker_use) == (pytest.approx(50), pytest.approx(1))
    assert (profile.bottleneck, profile.n_chunks) == ("disk", 200)
    starts = np.repeat(np.r_[0:10:0.1, 10:50:0.4], 2)
    np.testing.assert_allclose(profile.tasks.start, starts, atol=1e-3)
    np.testing.assert_allclose(profile.finishing_times, starts[200:] + 0.4, atol=1e-3)


def test_the_figure_has_only_the_panels_that_a_run_has_something_for(store):
    def panels():
        return [ax.get_ylabel() for ax in draw_profile(profile_store(store), "shot").axes]

    write_tasks(store, [(index, {"stft": (0.1, 0.1)}) for index in range(20)])
    assert panels() == ["chunks finished", "busy worker threads"]
    store.with_name("staging").rmdir()
    write_timings(store, arrival=0.01, receive=0.005, pace=0.02, compute=0.03, cpu=0.03, write=0)
    assert panels()[2:] == ["a chunk's time in the queue (s)", "chunks in the\ningest actor"]


def test_a_core_that_is_left_to_the_report_is_not_blamed_on_dask(store):
    first, second = {"receive": (0.01, 0.01)}, {"pairs": (0.02, 0.02)}
    write_tasks(store, [(index, it) for it in (first, second) for index in range(200)], n_busy=1)
    assert profile_store(store).bottleneck == "unknown"


def test_a_released_stores_timings_are_read_and_added_to(store):
    before = profile_store(store).facts()
    assert (before["runs"], before["chunks_read_by_tasks"]) == (1, 0)
    assert before["ingest_use"] > 0
    (staging := store.with_name("staging")).mkdir()
    writer = TimingsWriter(store, staging)
    writer.note_workers({"w": 2})
    writer.record(0, {stage: Lap(4e9 + at, 1) for at, stage in enumerate(STAGES[1:])}, "w")
    writer.flush(1)
    after = profile_store(store)
    assert (len(after.run_ends), np.diff(after.run_ends)) == (2, pytest.approx(5))
    assert after.n_chunks == before["chunks"]
