"""Real processes killed, frozen, interrupted and starved of disk in the middle of a run."""

import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import psutil
import pytest
import xarray as xr

import intershot
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.engine.warm_up import warm_workers
from support.inputs import assert_same_files, ecei_counts, load_store, snapshot, write_bp
from support.processes import (
    assert_refused,
    done_chunks,
    fill,
    is_alive,
    kill,
    local_cluster,
    rest,
    submit,
    submit_here,
    submitted,
    wait_for_progress,
    wait_until,
    workers_of,
)

N_CHUNKS = 120
SETTINGS = {"source.chunk_size": 1000, "stft.nfft": 128}


@pytest.fixture(scope="module")
def shot(tmp_path_factory):
    """Through ADIOS2, so that its child process is part of every fault."""
    folder = tmp_path_factory.mktemp("faults")
    yield write_bp(folder / "KSTAR_22289.bp", ecei_counts(16, N_CHUNKS * 1000) * 1e-4)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def undisturbed(shot, client):
    intershot.run(shot, shot.with_name("whole.zarr"), settings=SETTINGS, client=client)
    return shot.with_name("whole.zarr")


@pytest.fixture
def store(tmp_path):
    yield tmp_path / "out.zarr"
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="module")
def spare_client(client):
    """Started after the shared cluster, since each restores the settings that it found."""
    with local_cluster(2) as spare:
        yield spare


@pytest.fixture
def expendable(spare_client):
    """Two warm workers that a test may harm, since their nannies replace them."""
    spare_client.wait_for_workers(2, timeout=90)
    warm_workers(spare_client, load_config(None))
    return spare_client


def command(shot, store, n_workers=1):
    settings = SETTINGS | {"cluster.workers": n_workers}
    return ["run", shot, "-o", store, *(f"--set={key}={value}" for key, value in settings.items())]


def shards_of(store, chunks):
    return {
        file: stamp
        for file, stamp in snapshot(store / "coherence").items()
        if file.name != "zarr.json" and int(file.name.split(".")[1]) in chunks
    }


def assert_resumes(shot, store, undisturbed, client, capsys):
    done = done_chunks(store)
    assert 0 < len(done) < N_CHUNKS
    before = shards_of(store, done)
    assert intershot.run(shot, store, settings=SETTINGS, client=client).complete
    assert f"Resuming: {N_CHUNKS - len(done)} of {N_CHUNKS} chunks" in capsys.readouterr().err
    assert shards_of(store, done) == before
    assert_same_files(store, undisturbed)
    assert not list(store.rglob(".*")), "a claim or a draft was left in the store"


def worker_process(client, *, with_actor):
    found = client.run(lambda dask_worker: (os.getpid(), bool(dask_worker.state.actors)))
    (pid,) = (pid for pid, has_actor in found.values() if has_actor == with_actor)
    return psutil.Process(pid)


@pytest.mark.parametrize(
    ("with_actor", "message"), [(False, "is gone"), (True, "The ingest actor was lost")]
)
def test_a_killed_worker_changes_nothing(
    shot, store, undisturbed, expendable, capsys, with_actor, message
):
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(intershot.run, shot, store, settings=SETTINGS, client=expendable)
        wait_for_progress(store)
        worker_process(expendable, with_actor=with_actor).kill()
        assert len(done_chunks(store)) < N_CHUNKS
        assert run.result(120).complete
    assert message in capsys.readouterr().err
    assert_same_files(store, undisturbed)


def test_a_worker_that_takes_long_to_restart_is_not_given_up():
    setting = {"distributed.deploy.lost-worker-timeout": "1ms"}  # and not Dask's 15 s
    with dask.config.set(setting), local_cluster(1) as client:
        (first,) = client.nthreads()
        worker_process(client, with_actor=False).kill()
        wait_until(lambda: set(client.nthreads()) - {first}, timeout=60)


def test_a_frozen_worker_ends_the_run_at_its_timeout(shot, store, expendable):
    settings = SETTINGS | {"cluster.timeout": 6}
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(intershot.run, shot, store, settings=settings, client=expendable)
        wait_for_progress(store)
        frozen = worker_process(expendable, with_actor=False)
        frozen.suspend()
        try:
            with pytest.raises(intershot.IncompleteRunError, match=r"cluster\.timeout"):
                run.result(120)
        finally:
            frozen.resume()


def test_all_workers_killed_twice_change_nothing(shot, store, undisturbed):
    with submitted(*command(shot, store, n_workers=2)) as process:
        n_done = 0
        for _ in range(2):
            wait_for_progress(store, n_done + 10)
            workers = workers_of(process)
            assert workers
            kill(workers)
            n_done = len(done_chunks(store))
            assert n_done < N_CHUNKS
        _, messages = process.communicate(timeout=120)
    assert process.returncode == 0, messages
    assert "Traceback" not in messages
    assert_same_files(store, undisturbed)


@pytest.mark.parametrize(
    ("send", "number", "exit_status"),
    [
        (os.kill, signal.SIGKILL, -9),
        (os.killpg, signal.SIGKILL, -9),
        (os.killpg, signal.SIGINT, 130),
        (os.killpg, signal.SIGTERM, 130),
    ],
    ids=["kill-parent", "kill-all", "ctrl-c", "terminate"],
)
def test_an_ended_run_leaves_no_process_and_resumes(
    shot, store, undisturbed, client, capsys, send, number, exit_status
):
    with submitted(*command(shot, store)) as process:
        wait_for_progress(store)
        children = process.children(recursive=True)
        try:
            send(process.pid, number)
            _, messages = process.communicate(timeout=60)
            wait_until(lambda: not any(map(is_alive, children)), timeout=20)
        finally:
            kill(children)
    assert process.returncode == exit_status, messages
    assert "Traceback" not in messages
    assert intershot.status(store).writer is None
    assert_resumes(shot, store, undisturbed, client, capsys)


def test_ctrl_c_while_the_cluster_starts_is_as_clean(shot, store):
    with submitted(*command(shot, store)) as process:
        workers = wait_until(lambda: store.exists() and workers_of(process))
        os.killpg(process.pid, signal.SIGINT)
        _, messages = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in messages) == (130, False), messages
    assert not any(map(is_alive, workers))


def test_a_store_in_use_is_refused_and_its_run_is_unharmed(shot, store, undisturbed):
    with submitted(*command(shot, store)) as process:
        wait_for_progress(store)
        process.suspend()  # so that it cannot finish first
        for more in ([], ["--overwrite"]):
            assert_refused(
                submit_here(*command(shot, store), *more), "in use", f"process {process.pid}"
            )
        assert f"running (process {process.pid}" in submit_here("status", store).stdout
        process.resume()
        _, messages = process.communicate(timeout=120)
    assert process.returncode == 0, messages
    assert_same_files(store, undisturbed)


def test_the_store_opens_at_any_moment_and_done_means_readable(shot, store, undisturbed):
    counts, whole = set(), load_store(undisturbed)
    with submitted(*command(shot, store)) as process:
        wait_until(store.exists)
        while process.poll() is None:
            began, opened = time.monotonic(), xr.open_zarr(store, chunks=None)
            status = opened.chunk_status.values
            counts.add(int(np.sum(status == 1)))
            for chunk in np.flatnonzero(status == 1)[-1:]:
                seen = opened.isel(time=chunk).drop_attrs(deep=False)
                xr.testing.assert_identical(seen, whole.isel(time=chunk))
            last = opened.coherence.sel(time=whole.time[-1]).values
            assert np.isnan(last).all() or np.array_equal(last, whole.coherence[-1])
            if not status.any():  # the cluster is still starting
                rest(since=began)
    assert process.returncode == 0
    assert 0 in counts
    assert len(counts) > 3


def test_a_full_disk_is_refused_first_or_stops_a_run_that_resumes(shot, undisturbed, small_disk):
    enter, folder, seen_from_here = small_disk
    arguments, ballast = command(shot, folder / "out.zarr"), seen_from_here / "ballast"
    store = seen_from_here / "out.zarr"

    ballast.write_bytes(bytes(82 * 2**20))
    refusal = submit(*arguments, prefix=enter)
    assert_refused(refusal, "18.9 MB is free", "analysis.statistics")
    estimate = float(re.search(r"needs ([\d.]+) MB", refusal.stderr)[1]) * 1e6
    assert not store.exists()

    ballast.unlink()
    with submitted(*arguments, prefix=enter) as process:
        wait_for_progress(store)
        fill(ballast)
        _, messages = process.communicate(timeout=120)
    assert process.returncode == 3, messages
    assert "The disk or the quota is full" in messages
    assert "Traceback" not in messages
    assert_refused(submit(*arguments, prefix=enter), "Not enough disk space")

    ballast.unlink()
    result = submit(*arguments, prefix=enter)
    assert (result.returncode, "Resuming" in result.stderr) == (0, True), result.stderr
    assert_same_files(store, undisturbed)
    used = sum(512 * file.stat().st_blocks for file in store.rglob("*"))
    assert used <= estimate <= 1.1 * used
