import json
import os
import shutil

import matplotlib.image
import numpy as np
import psutil
import pytest
import xarray as xr

import intershot
from intershot.pipelines.core.stages import STAGES, Lap
from intershot.pipelines.store.timings import TimingsWriter
from intershot.pipelines.tools.profile import profile_store
from support.inputs import correlated_noise, ecei_counts, write_kstar, write_npz
from support.processes import assert_refused, submit_here

N_CHUNKS, CHUNK_BYTES = 30, 8 * 1000 * 8
SMALL = {"source.chunk_size": 1000, "stft.nfft": 64}


@pytest.fixture(scope="module")
def finished(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    shot = write_npz(folder / "in.npz", correlated_noise(8, N_CHUNKS * 1000))
    return intershot.run(shot, folder / "shot.zarr", settings=SMALL, client=client).store


@pytest.fixture
def store(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "shot.zarr")


def test_every_stage_of_every_chunk_is_in_the_store(finished, client):
    timings = xr.open_zarr(finished / "timings", chunks=None).load()
    assert timings.stage.values.tolist() == list(STAGES)
    assert (timings.elapsed.shape, bool((timings.elapsed >= 0).all())) == ((N_CHUNKS, 6), True)
    assert (timings.start.diff("stage") >= 0).all()
    assert (timings.cpu.sel(stage=["stft", "pairs", "write"]) > 0).all()
    power, pairs = 8 * 33 * 8, 36 * (33 * (4 + 2 + 2) + 64 * 2)
    assert (timings.bytes == [CHUNK_BYTES, 0, CHUNK_BYTES, power, pairs, power + pairs]).all()
    addresses = [timings.attrs["workers"][at]["address"] for at in np.unique(timings.worker)]
    assert set(addresses) <= set(client.nthreads())
    assert timings.worker.min() >= 0


def test_the_command_prints_draws_and_writes_the_same_facts(store, tmp_path):
    result = submit_here("profile", store, "--json", tmp_path / "facts.json")
    facts = json.loads((tmp_path / "facts.json").read_text())
    assert (facts["chunks"], facts["threads"], facts["runs"]) == (N_CHUNKS, 4, 1)
    assert facts["stages"]["receive"]["bytes"] == N_CHUNKS * CHUNK_BYTES
    assert facts["real_time_multiple"] == pytest.approx(0.06 / facts["seconds"])
    assert all(f"\n  {stage} " in result.stdout for stage in STAGES)
    assert "\nBottleneck " in result.stdout
    picture = matplotlib.image.imread(tmp_path / "shot.profile.png")
    assert (np.ptp(picture[..., :3], axis=2) > 0.3).any()


def test_a_shot_that_was_received_and_analysed_later_has_both_runs(client, tmp_path):
    shot, store = write_npz(tmp_path / "in.npz", correlated_noise(2, 9000)), tmp_path / "o.zarr"
    intershot.run(shot, store, settings=SMALL | {"analysis.enabled": False}, client=client)
    said = " ".join(submit_here("profile", store).stdout.split())
    assert "9 received" in said
    assert "Unfinished 9 " in said
    intershot.fill(store, client=client)
    facts = profile_store(store).facts()
    assert (facts["runs"], {it["chunks"] for it in facts["stages"].values()}) == (2, {9})
    intershot.run(shot, store, settings=SMALL, client=client, overwrite=True)
    assert profile_store(store).facts()["runs"] == 1


def write_timings(store, arrival, receive, pace, compute, cpu, write, warm_up=0, n_analysed=600):
    """Chunks that come every `arrival` s, and that two threads begin every `pace` s."""
    shutil.rmtree(store / "timings")
    (staging := store.with_name("staging")).mkdir()
    writer = TimingsWriter(store, staging)
    writer.meet({"w": 2})
    for index in range(600):
        landed, begun = 1e9 + index * arrival + receive, 1e9 + index * pace + receive
        begun += warm_up
        laps = {
            "receive": Lap(landed - receive, receive),
            "wait": Lap(landed, begun - landed),
            "read": Lap(begun, 0),
            "stft": Lap(begun, 0),
            "pairs": Lap(begun, compute, cpu),
            "write": Lap(begun + compute, write),
        }
        writer.record(index, laps if index < n_analysed else {"receive": laps["receive"]}, "w")
        if index in (0, 300, 599):  # it grows, as a stream's does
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


def test_a_remnant_too_short_to_analyse_does_not_lower_the_multiple(analyse, tmp_path):
    analyse(write_npz(tmp_path / "in.npz", correlated_noise(2, 4010)), SMALL)
    facts = profile_store(tmp_path / "out.zarr").facts()
    assert facts["real_time_multiple"] == pytest.approx(0.008 / facts["seconds"])


def test_the_figure_is_kept_out_of_the_store(store):
    assert_refused(submit_here("profile", store, "-o", store / "a.png"), "inside a store")


def test_damaged_timings_cost_no_chunk_and_are_named(store, client, capsys):
    (store / "timings/zarr.json").write_text("{")
    (store / "coherence/c.3.0.0").unlink()
    assert intershot.fill(store, client=client).complete
    assert "timings are no longer kept" in capsys.readouterr().err
    assert_refused(submit_here("profile", store), "are damaged")
    shutil.rmtree(store / "timings")
    assert_refused(submit_here("profile", store), "no timings")


def test_each_input_byte_is_read_once_and_each_output_byte_written_once(client, tmp_path):
    def counters():
        each = [psutil.Process(pid).io_counters() for pid in client.run(os.getpid).values()]
        return np.sum([(it.read_chars, it.write_chars) for it in each], axis=0)

    counts, settings = ecei_counts(16, 1_000_000), {"source.chunk_size": 50_000}
    shot = write_kstar(tmp_path / "in.h5", counts)
    intershot.run(shot, tmp_path / "imports.zarr", settings=settings, client=client)
    before = counters()
    summary = intershot.run(shot, tmp_path / "out.zarr", settings=settings, client=client)
    read, written = counters() - before
    # The task reads each raw chunk back from the store.
    assert 2 * counts.nbytes <= read < 2.1 * counts.nbytes
    assert 0.99 * summary.size_bytes <= written < 1.1 * summary.size_bytes
