"""The profile names the bottleneck that was built into made-up timings."""

import json
import shutil

import pytest

from intershot.pipelines.core.stages import Lap
from intershot.pipelines.store.timings import TimingsWriter
from intershot.pipelines.tools.profile import profile_store
from released.releases import RELEASES


@pytest.fixture
def store(tmp_path):
    """Any finished store will do, since the tests replace its timings."""
    return RELEASES[0].unpack("generic.zarr", tmp_path)


def write_timings(store, arrival, receive, pace, compute, cpu, write, warm_up=0, n_analysed=600):
    """Make up timings in which a chunk comes every `arrival` s, and begins every `pace` s.

    There is one worker with two threads. `receive`, `compute` and `write` are the stages' times,
    and `cpu` is the CPU time within `compute`.
    """
    shutil.rmtree(store / "timings")
    (staging := store.with_name("staging")).mkdir()
    writer = TimingsWriter(store, staging)
    writer.note_workers({"w": 2})
    for index in range(600):
        stored = 1e9 + index * arrival + receive
        begun = 1e9 + index * pace + receive + warm_up
        laps = {
            "receive": Lap(stored - receive, receive),
            "wait": Lap(stored, begun - stored),
            "read": Lap(begun, 0),
            "stft": Lap(begun, 0),
            "pairs": Lap(begun, compute, cpu),
            "write": Lap(begun + compute, write),
        }
        writer.record(index, laps if index < n_analysed else {"receive": laps["receive"]}, "w")
        if index in (0, 300, 599):  # The timings grow, as a stream's do.
            writer.flush(index + 1)


@pytest.mark.parametrize(
    ("times", "bottleneck", "worker_use"),
    [
        ((0.01, 0.01, 0.1, 0.18, 0.09, 0.02), "processors", 1.0),
        ((0.01, 0.01, 0.1, 0.05, 0.05, 0.15), "disk", 1.0),
        ((0.01, 0.01, 1.0, 0.1, 0.1, 0.9), "disk", 0.5),
        ((0.1, 0.1, 0.1, 0.01, 0.01, 0.01), "ingest", 0.1),
        ((0.001, 0.001, 0.01, 0.001, 0.001, 0.001), "scheduling", 0.1),
        ((0.1, 0.01, 0.1, 0.01, 0.01, 0.01), "sender", 0.1),
    ],
)
def test_the_bottleneck_that_was_put_in_is_named(store, times, bottleneck, worker_use):
    write_timings(store, *times)
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["source"]["stream"] = {"has_ended": True}
    (store / "zarr.json").write_text(json.dumps(root))
    profile = profile_store(store)
    assert (profile.bottleneck, profile.n_chunks) == (bottleneck, 600)
    assert profile.worker_use == pytest.approx(worker_use, 0.01)


def test_a_slow_start_is_not_taken_for_the_bottleneck(store):
    write_timings(store, 0.01, 0.01, 0.1, 0.18, 0.09, 0.02, warm_up=60)
    profile = profile_store(store)
    assert (profile.bottleneck, profile.worker_use) == ("processors", pytest.approx(0.5, 0.01))


def test_chunks_that_only_wait_do_not_raise_the_rate(store):
    write_timings(store, 0.01, 0.01, 0.1, 0.18, 0.09, 0.02, n_analysed=100)
    facts = profile_store(store).facts()
    assert (facts["chunks"], facts["chunks_per_second"]) == (100, pytest.approx(10, 0.02))
