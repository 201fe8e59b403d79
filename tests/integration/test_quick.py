"""`--quick`, which writes the report and stores no pairs."""

import json

import numpy as np
import pytest
import scipy.signal
import xarray as xr

import intershot
from support.inputs import FS, assert_same_files
from support.physics import Plasma
from support.processes import submit_here

PAIR_STATISTICS = {"cross_power", "coherence", "cross_phase", "cross_correlation"}


@pytest.fixture
def plasma():
    return Plasma(2, 2, 1).wave(20e3, 3, during=(0.005, 0.015))


@pytest.fixture
def shot(plasma, tmp_path):
    (tmp_path / "in").mkdir()
    return plasma.write(tmp_path / "in/a.npz")


@pytest.fixture
def attach(client):
    return ["--set=cluster.kind=existing", f"--set=cluster.address={client.scheduler.address}"]


def test_run_watch_and_python_write_the_same_store_and_a_report(
    plasma, shot, client, attach, tmp_path
):
    timing = ["--set=watch.idle_timeout=1", "--set=watch.settle_time=0.1"]
    run = submit_here("run", shot, "-o", tmp_path / "run.zarr", "--quick", *attach)
    watch = submit_here("watch", shot.parent, "-o", tmp_path / "out", "--quick", *attach, *timing)
    assert (run.returncode, watch.returncode) == (0, 0), run.stderr + watch.stderr
    settings = {"analysis.statistics": [], "store.report": True}
    store = intershot.run(shot, tmp_path / "python.zarr", settings=settings, client=client).store
    for made in (store, tmp_path / "run.zarr", tmp_path / "out/a.zarr"):
        assert_same_files(made, store)
        facts = json.loads(made.with_suffix(".report.json").read_text())
        assert (facts["complete"], len(facts["modes"])) == (True, 1)
        assert "A mode ran at 20" in made.with_suffix(".report.html").read_text()

    assert not PAIR_STATISTICS & set(xr.open_zarr(store).variables)
    _, squared = scipy.signal.coherence(*plasma.signal[:, :10_000], FS, nperseg=512)
    np.testing.assert_allclose(intershot.open(store).coherence[0, 1], np.sqrt(squared), atol=1e-4)


def test_a_quick_store_as_the_input_gives_the_pairs(analyse, shot, attach, tmp_path):
    quick = tmp_path / "quick.zarr"
    overruled = "--set=analysis.statistics=coherence"
    assert submit_here("run", shot, "-o", quick, "--quick", overruled, *attach).returncode == 0
    assert intershot.status(quick).statistics == ()
    assert "add --quick" in submit_here("run", shot, "-o", quick, *attach).stderr
    xr.testing.assert_equal(analyse(quick, name="later.zarr"), analyse(shot))


def test_a_batch_job_is_quick_too(shot, tmp_path):
    result = submit_here("run", shot, "-o", tmp_path / "a.zarr", "--quick", "--batch", "--dry-run")
    assert "analysis.statistics=[]" in result.stdout
    assert "store.report=true" in result.stdout
