"""`submit-workflow run` with the CUDA back end, on a real GPU."""

import os

import numpy as np
import pytest
import xarray as xr
import zarr

from support.inputs import FS, assert_same_files, correlated_noise, write_npz
from support.processes import (
    assert_refused,
    done_chunks,
    kill,
    submit,
    submitted,
    wait_for_progress,
    workers_of,
)
from support.reference import assert_store_accurate

CUDA = "--set=analysis.backend=cuda"
SIGNAL = np.rint(1000 * correlated_noise(24, 50_000)).astype(np.int16)


def run(*arguments):
    result = submit("run", *arguments)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr


@pytest.fixture
def shot(tmp_path):
    return write_npz(tmp_path / "in.npz", SIGNAL)


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_either_back_end_finishes_the_others_store(shot, tmp_path, first, second):
    path = tmp_path / "out.zarr"
    run(shot, "-o", path, f"--set=analysis.backend={first}")
    zarr.open_array(path / "chunk_status")[3] = 0
    (path / "coherence/c.3.0.0").unlink()
    run(shot, "-o", path, f"--set=analysis.backend={second}")
    store = xr.open_zarr(path, chunks=None)
    for chunk in (2, 3):
        samples = SIGNAL[:, 10_000 * chunk :][:, :10_000]
        assert_store_accurate(store, chunk, samples, FS, range(0, 300, 13))


def test_a_killed_worker_is_replaced_and_changes_no_bit(tmp_path):
    shot = write_npz(tmp_path / "in.npz", np.tile(SIGNAL, 20))
    options = CUDA, "--set=source.chunk_size=1000"
    run(shot, "-o", tmp_path / "clean.zarr", *options)
    with submitted("run", shot, "-o", tmp_path / "out.zarr", *options) as process:
        wait_for_progress(tmp_path / "out.zarr")
        kill(workers_of(process)[:1])
        assert len(done_chunks(tmp_path / "out.zarr")) < 1000
        _, errors = process.communicate(timeout=180)
    assert process.returncode == 0, errors
    assert_same_files(tmp_path / "out.zarr", tmp_path / "clean.zarr")


def test_a_real_measurement_with_dead_channels(public_data, tmp_path):
    path = public_data("data/aug_25091_ece.nc")
    run(path, "-o", tmp_path / "aug.zarr", CUDA, "--set=stft.nfft=256")
    store, signal = (
        xr.open_zarr(tmp_path / "aug.zarr").load(),
        xr.load_dataset(path, engine="h5netcdf").signal.values,
    )
    dead = store.channel.values[np.ptp(signal, axis=1) == 0].tolist()
    is_dead = np.isin(store.ref.values.tolist(), dead) | np.isin(store.cmp.values.tolist(), dead)
    assert len(dead) == 7
    assert (np.isnan(store.coherence.values[0]) == is_dead[:, None]).all()
    assert_store_accurate(store, 0, signal, 31_250, np.flatnonzero(~is_dead)[::7], nfft=256)


def test_a_hidden_gpu_is_named_as_the_cause(shot, tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = submit("run", shot, "-o", tmp_path / "out.zarr", CUDA, env=hidden)
    assert_refused(result, "No GPU is visible")


def test_too_little_gpu_memory_stops_the_run_and_names_the_remedy(shot, tmp_path):
    limited = os.environ | {"CUPY_GPU_MEMORY_LIMIT": str(2**21)}
    result = submit("run", shot, "-o", tmp_path / "out.zarr", CUDA, env=limited)
    assert result.returncode != 0
    assert "The GPU has too little memory" in result.stderr
    assert "Traceback" not in result.stderr
