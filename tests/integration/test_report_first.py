"""A report goes ahead of the pairs, which fill in behind it."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
import zarr

import intershot
from intershot.pipelines.engine import task
from intershot.pipelines.store.reading import Store
from support.inputs import FS, assert_same_files, correlated_noise, stamp_of, write_npz
from support.processes import done_chunks, kill, submit_here, submitted, wait_until, workers_of
from support.streams import assert_same_bits, in_background, sending

N_CHUNKS, CHUNK = 80, 1000
SETTINGS = {"source.chunk_size": CHUNK, "stft.nfft": 128}
REPORT = SETTINGS | {"store.report": True}


@pytest.fixture(scope="module")
def shot(tmp_path_factory):
    time = np.arange(N_CHUNKS * CHUNK) / FS
    mode = 3 * np.sin(2 * np.pi * 20e3 * time + np.arange(4)[:, None]) * (abs(time - 0.1) < 0.04)
    noise = np.random.default_rng(0).standard_normal(mode.shape)
    return write_npz(tmp_path_factory.mktemp("in") / "shot.npz", mode + noise)


@pytest.fixture(scope="module")
def in_one_pass(shot, client, tmp_path_factory):
    store = tmp_path_factory.mktemp("one-pass") / "shot.zarr"
    return intershot.run(shot, store, settings=SETTINGS, client=client).store


def flags(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def n_awaiting(store):
    if not store.exists():
        return 0
    opened = Store(store)
    return int(opened.awaiting_pairs(opened.statuses()).sum())


def without_place(facts):
    return {
        key: value for key, value in facts.items() if key not in ("store", "store_created", "input")
    }


def hold_back_pairs(gate):
    """Make this worker's deferred pairs wait until the file `gate` exists."""
    from_store = task._from_store

    def held_back(shot, raw, depth):
        if raw.awaits_pairs:
            wait_until(gate.exists)
        return from_store(shot, raw, depth)

    held_back.original = from_store
    task._from_store = held_back


def stop_holding_back():
    task._from_store = task._from_store.original


@pytest.fixture
def gate(client, tmp_path):
    client.run(hold_back_pairs, tmp_path / "gate")
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()
    client.run(stop_holding_back)


@pytest.mark.parametrize("command", ["run", "watch"])
def test_the_report_is_whole_before_the_pairs_and_the_store_ends_the_same(
    shot, in_one_pass, client, gate, tmp_path, command
):
    store = tmp_path / "out/shot.zarr"
    page, facts = store.with_suffix(".report.html"), store.with_suffix(".report.json")
    paths = [shot, "-o", store] if command == "run" else [shot.parent, "-o", store.parent]
    cluster = {"cluster.kind": "existing", "cluster.address": client.scheduler.address}
    timing = {"watch.idle_timeout": 1, "watch.settle_time": 0.1}
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(submit_here, command, *paths, *flags(REPORT | cluster | timing))
        try:
            wait_until(page.exists)
            early, early_page = json.loads(facts.read_text()), stamp_of(page)
            status = xr.open_zarr(store, chunks=None).chunk_status.values
            opened = intershot.open(store)
        finally:
            gate.touch()
        assert run.result(120).returncode == 0

    assert set(status) == {1, 5}
    assert early["n_awaiting_pairs"] == (status == 5).sum() > N_CHUNKS / 2
    assert opened.sizes["time"] == (status == 1).sum()
    expected = without_place(intershot.report(in_one_pass))
    assert (len(expected["modes"]), expected["complete"]) == (1, True)
    assert not early["complete"]
    assert early["chunks"]["received"] == np.flatnonzero(status == 5).tolist()
    state = {key: expected[key] for key in ("complete", "running", "n_awaiting_pairs", "chunks")}
    assert without_place(early) | state == expected
    assert without_place(json.loads(facts.read_text())) == expected
    assert "The whole shot was searched" in page.read_text()
    assert stamp_of(page) == early_page
    assert_same_files(store, in_one_pass)


def test_a_stream_that_outruns_the_cluster_gets_its_report_first(
    shot, in_one_pass, receive, gate, tmp_path
):
    store = tmp_path / "streamed.zarr"
    with (
        sending(shot, f"--set=source.chunk_size={CHUNK}") as sender,
        in_background(receive, sender.address, REPORT) as run,
    ):
        try:
            wait_until(store.with_suffix(".report.html").exists)
            early = json.loads(store.with_suffix(".report.json").read_text())
        finally:
            gate.touch()
        assert run.result(120).complete
    assert (early["complete"], early["n_awaiting_pairs"] > 0) == (False, True)
    assert early["modes"] == intershot.report(in_one_pass)["modes"]
    assert_same_bits(store, in_one_pass)


def test_workers_that_are_killed_in_both_phases_change_nothing(shot, in_one_pass, tmp_path):
    store = tmp_path / "shot.zarr"
    with submitted("run", shot, "-o", store, *flags(REPORT | {"cluster.workers": 2})) as process:
        for is_due in (lambda: n_awaiting(store) >= 3, lambda: len(done_chunks(store)) >= 10):
            wait_until(is_due)
            kill(workers_of(process))
        _, messages = process.communicate(timeout=120)
    assert (process.returncode, "The ingest actor was lost" in messages) == (0, True), messages
    facts = json.loads(store.with_suffix(".report.json").read_text())
    assert without_place(facts) == without_place(intershot.report(in_one_pass))
    assert_same_files(store, in_one_pass)


def test_pairs_that_fail_afterwards_correct_the_report(shot, client, gate, tmp_path):
    store = tmp_path / "shot.zarr"
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(intershot.run, shot, store, settings=REPORT, client=client)
        try:
            wait_until(store.with_suffix(".report.html").exists)
            (store / "signal/c.70.0.0").write_bytes(b"damaged")
        finally:
            gate.touch()
        with pytest.raises(intershot.IncompleteRunError, match="failed: 70"):
            run.result(120)
    facts = json.loads(store.with_suffix(".report.json").read_text())
    assert (facts["complete"], facts["chunks"]["failed"]) == (False, [70])
    assert "Incomplete" in store.with_suffix(".report.html").read_text()


def test_a_run_that_stops_among_the_pairs_still_has_its_whole_report(shot, in_one_pass, tmp_path):
    store = tmp_path / "shot.zarr"
    shutil.copytree(in_one_pass, store)
    zarr.open_array(store / "chunk_status")[10:] = 5
    facts = intershot.report(store, tmp_path / "page.html")
    assert (facts["complete"], facts["running"], facts["n_awaiting_pairs"]) == (False, False, 70)
    assert facts["modes"] == intershot.report(in_one_pass)["modes"]
    assert "lacks the pairs of 70 chunks" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("is_due", "settings"),
    [
        (lambda store: n_awaiting(store) >= 3, REPORT),
        (lambda store: n_awaiting(store) >= 3, SETTINGS),
        (lambda store: len(done_chunks(store)) >= 5, REPORT),
    ],
    ids=["among the channels", "resumed without a report", "among the pairs"],
)
def test_a_run_that_is_killed_in_either_phase_resumes(
    shot, in_one_pass, client, tmp_path, is_due, settings
):
    store = tmp_path / "shot.zarr"
    with submitted("run", shot, "-o", store, *flags(REPORT | {"cluster.workers": 1})) as process:
        wait_until(lambda: is_due(store))
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(60)
    assert not intershot.status(store).complete
    assert not intershot.report(store)["complete"]
    assert intershot.run(shot, store, settings=settings, client=client).complete
    assert_same_files(store, in_one_pass)
    if settings is REPORT:
        facts = json.loads(store.with_suffix(".report.json").read_text())
        assert without_place(facts) == without_place(intershot.report(in_one_pass))


def test_ctrl_c_during_the_report_ends_the_run_cleanly(shot, tmp_path):
    store = tmp_path / "shot.zarr"
    with submitted("run", shot, "-o", store, *flags(REPORT | {"cluster.workers": 1})) as process:
        wait_until(lambda: len(done_chunks(store)) >= 3)
        os.killpg(process.pid, signal.SIGINT)
        _, messages = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in messages) == (130, False), messages


def test_an_adaptive_run_with_preprocessing_ends_the_same(analyse, tmp_path):
    samples = correlated_noise(4, 40 * CHUNK)
    samples[:, 20 * CHUNK :] = np.random.default_rng(1).standard_normal((4, 20 * CHUNK))
    path = write_npz(tmp_path / "in.npz", samples)
    more = {"analysis.adaptive": True, "preprocess.keep": True}
    assert set(analyse(path, SETTINGS | more, "plain.zarr").chunk_status.values) == {1, 4}
    analyse(path, REPORT | more, "reported.zarr")
    assert_same_files(tmp_path / "reported.zarr", tmp_path / "plain.zarr")


@pytest.mark.parametrize("status", [0, 5])
def test_old_flags_do_not_vouch_for_results_that_were_lost(analyse, tmp_path, status):
    path, store = write_npz(tmp_path / "in.npz", correlated_noise(2, 9000)), tmp_path / "out.zarr"
    whole = analyse(path, SETTINGS).load()
    zarr.open_array(store / "chunk_status").with_config({"write_empty_chunks": True})[:] = status
    (store / "variance/c.0.0").unlink()
    analyse(path, SETTINGS | {"analysis.enabled": False})
    zarr.open_array(store / "variance")[0] = 1.0  # as the first chunk's commit would
    assert n_awaiting(store) == 0
    xr.testing.assert_equal(analyse(path, SETTINGS), whole)
