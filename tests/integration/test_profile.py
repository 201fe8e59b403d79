"""The timings that real runs keep, and what `submit-workflow profile` makes of them."""

import json
import os
import shutil

import matplotlib.image
import numpy as np
import psutil
import pytest
import xarray as xr

import intershot
from intershot.pipelines.core.stages import STAGES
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
    assert (timings.bytes == [CHUNK_BYTES, 0, 0, power, pairs, power + pairs]).all()
    addresses = [timings.attrs["workers"][index]["address"] for index in np.unique(timings.worker)]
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
    assert (facts["runs"], {stage["chunks"] for stage in facts["stages"].values()}) == (2, {9})
    intershot.run(shot, store, settings=SMALL, client=client, overwrite=True)
    assert profile_store(store).facts()["runs"] == 1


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
        workers = [psutil.Process(pid).io_counters() for pid in client.run(os.getpid).values()]
        return np.sum([(worker.read_chars, worker.write_chars) for worker in workers], axis=0)

    counts, settings = ecei_counts(16, 1_000_000), {"source.chunk_size": 50_000}
    shot = write_kstar(tmp_path / "in.h5", counts)
    intershot.run(shot, tmp_path / "imports.zarr", settings=settings, client=client)
    before = counters()
    summary = intershot.run(shot, tmp_path / "out.zarr", settings=settings, client=client)
    read, written = counters() - before
    assert counts.nbytes <= read < 1.1 * counts.nbytes
    assert 0.99 * summary.size_bytes <= written < 1.1 * summary.size_bytes
