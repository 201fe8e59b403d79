import os
import subprocess
import sys

import pytest
import xarray as xr
from distributed import Client

import intershot
from support.inputs import correlated_noise, load_store, write_npz
from support.processes import wait_until


@pytest.fixture
def shot(tmp_path):
    return write_npz(tmp_path / "in.npz", correlated_noise(3, 30_000))


def run_script(folder, text, **environment):
    (folder / "script.py").write_text(text)
    command = [sys.executable, "script.py"]
    options = {"cwd": folder, "env": os.environ | environment, "timeout": 180}
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_the_public_names():
    expected = [
        "Campaign",
        "IncompleteRunError",
        "InputError",
        "IntershotError",
        "Sender",
        "Summary",
        "Verification",
        "analyse",
        "campaign",
        "combine",
        "fill",
        "follow",
        "open",
        "report",
        "run",
        "run_many",
        "statistic",
        "status",
        "verify",
    ]
    assert intershot.__all__ == expected
    assert all(getattr(intershot, name).__doc__ for name in expected)


def test_the_summary_describes_the_store(shot, tmp_path, client):
    config = {"analysis": {"statistics": ["coherence"], "pairs": "neighbours"}}
    summary = intershot.run(shot, tmp_path / "out.zarr", config=config, client=client)
    assert summary == intershot.status(tmp_path / "out.zarr")
    assert (summary.store, summary.complete, summary.writer) == (tmp_path / "out.zarr", True, None)
    assert (summary.n_chunks, summary.n_channels, summary.n_pairs) == (3, 3, 2)
    assert (summary.chunks["done"], summary.statistics) == ((0, 1, 2), ("coherence",))
    assert summary.time_range == pytest.approx((0, 0.06))


def test_a_users_client_is_left_running_and_clean(analyse, shot, client):
    analyse(shot)
    wait_until(lambda: not client.cluster.scheduler.tasks)
    assert client.submit(abs, -2).result(30) == 2


def test_a_client_of_threads_gives_the_same(analyse, shot, tmp_path):
    analyse(shot)
    with Client(
        processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as threads:
        intershot.run(shot, tmp_path / "threads.zarr", client=threads)
    xr.testing.assert_identical(
        load_store(tmp_path / "threads.zarr"), load_store(tmp_path / "out.zarr")
    )
    with pytest.raises(intershot.InputError, match="must be running"):
        intershot.run(shot, tmp_path / "closed.zarr", client=threads)


def test_work_in_flight_is_bounded(analyse, tmp_path, client):
    scheduler = client.cluster.scheduler
    scheduler.transition_log.clear()
    analyse(
        write_npz(tmp_path / "in.npz", correlated_noise(8, 1_000_000)), {"source.chunk_size": 2500}
    )
    processing, most, results = set(), 0, 0
    for transition in list(scheduler.transition_log):
        if transition.finish == "waiting":
            processing.add(transition.key)
        elif transition.finish == "memory":
            processing.discard(transition.key)
            results += 1
        most = max(most, len(processing))
    assert 400 / 8 < results <= 400 + 1  # A task has up to eight chunks, and one is the actor.
    assert 2 <= most <= 2 * sum(client.nthreads().values())


def test_a_script_needs_no_main_guard_and_keeps_its_environment(shot, tmp_path):
    script = (
        "import os, intershot\n"
        "print('started')\n"
        "run, before = intershot.run, dict(os.environ)\n"
        "print(run('in.npz', 'out.zarr', progress=False).complete, os.environ == before)"
    )
    result = run_script(tmp_path, script)
    assert (result.stdout.split(), result.stderr) == (["started", "True", "True"], "")


def test_kernels_work_where_no_cache_can_be_written(tmp_path):
    script = (
        "import numpy as np\n"
        "from intershot.kernels.signal import levels\n"
        "from intershot.kernels.jit.simd import tracing\n"
        "print(levels.to_float64(np.array([[1, 3]]))[1].mean, tracing._run.stats.cache_path)"
    )
    nowhere = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "/proc/x",
    }
    result = run_script(tmp_path, script, **nowhere)
    assert result.stdout.split() == ["[2.]", "None"], result.stderr
