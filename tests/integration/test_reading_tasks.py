"""Tasks read a seekable file themselves, and the ingest actor reads any other."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import psutil
import pytest
import scipy.io
import xarray as xr
import zarr

import intershot
from intershot.pipelines.engine.dispatch import Dispatcher
from support.inputs import (
    FS,
    assert_same_files,
    correlated_noise,
    ecei_counts,
    write_bp,
    write_kstar,
    write_npz,
)
from support.processes import wait_until

N_CHUNKS, CHUNK = 60, 500
SETTINGS = {"source.chunk_size": CHUNK, "stft.nfft": 64}
SIGNAL = correlated_noise(8, N_CHUNKS * CHUNK)
COUNTS = ecei_counts(8, N_CHUNKS * CHUNK)


def write_hdf5(path, signal=SIGNAL, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("signal", data=signal, **options).attrs["fs"] = FS
    return path


def write_zarr(path):
    zarr.create_array(path, data=SIGNAL, chunks=(4, 700), attributes={"fs": FS})


def write_matlab(path):
    scipy.io.savemat(path, {"signal": SIGNAL, "fs": FS}, appendmat=False)


def bytes_read_back(store):
    return xr.open_zarr(store / "timings", chunks=None).bytes.sel(stage="read").values


def stored_signal(shot):
    return np.hstack(list(shot.signal.values))


@pytest.mark.parametrize(
    ("write", "samples", "is_seekable"),
    [
        (lambda path: write_kstar(path, COUNTS), COUNTS, True),
        (lambda path: write_bp(path, COUNTS * 1e-4, step_size=1300), COUNTS * 1e-4, True),
        (lambda path: write_npz(path, SIGNAL), SIGNAL, True),
        (lambda path: write_hdf5(path, chunks=(2, 800), compression="gzip"), SIGNAL, True),
        (write_zarr, SIGNAL, True),
        (lambda path: write_hdf5(path, chunks=(2, 8000), compression="gzip"), SIGNAL, False),
        (lambda path: np.savez_compressed(path, signal=SIGNAL, fs=FS), SIGNAL, False),
        (write_matlab, SIGNAL, False),
    ],
    ids=["KSTAR", "BP", "NPZ", "short blocks", "Zarr", "long blocks", "zipped NPZ", "MATLAB"],
)
def test_only_what_the_actor_read_is_read_back_and_no_worker_keeps_the_input(
    analyse, client, tmp_path, write, samples, is_seekable
):
    path = tmp_path / "shot.npz"  # NumPy insists on this name, and Intershot goes by the content
    write(path)
    np.testing.assert_array_equal(stored_signal(analyse(path, SETTINGS)), samples)
    expected = 0 if is_seekable else samples.nbytes // N_CHUNKS
    assert bytes_read_back(tmp_path / "out.zarr").tolist() == [expected] * N_CHUNKS
    for worker in map(psutil.Process, client.run(os.getpid).values()):
        assert not [file for file in worker.open_files() if str(path) in file.path]
        assert not worker.children()


def test_tasks_and_the_actor_write_the_same_store(analyse, tmp_path):
    analyse(write_hdf5(tmp_path / "plain.h5"), SETTINGS, "tasks.zarr")
    analyse(write_hdf5(tmp_path / "long.h5", chunks=(8, 8000)), SETTINGS, "actor.zarr")
    assert_same_files(tmp_path / "tasks.zarr", tmp_path / "actor.zarr")


def hold_back_tasks(gate):
    """Make this worker's ingest actor submit nothing between opening its input and `gate`."""
    hand_out = Dispatcher.hand_out

    def held_back(self, *arguments):
        (gate.parent / "opened").touch()
        wait_until(gate.exists)
        hand_out(self, *arguments)

    held_back.original = hand_out
    Dispatcher.hand_out = held_back


def stop_holding_back():
    Dispatcher.hand_out = Dispatcher.hand_out.original


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_the_run_keeps_to_the_file_that_it_began_with(analyse, client, tmp_path, capsys, fate):
    path, gate = write_hdf5(tmp_path / "in.h5"), tmp_path / "gate"
    client.run(hold_back_tasks, gate)
    try:
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(analyse, path, SETTINGS)
            wait_until((tmp_path / "opened").exists)
            path.unlink()
            if fate == "replaced":
                write_hdf5(path, -SIGNAL)
            gate.touch()
            shot = run.result(120)
    finally:
        client.run(stop_holding_back)
    assert (shot.chunk_status == 1).all()
    np.testing.assert_array_equal(stored_signal(shot), SIGNAL)
    assert capsys.readouterr().err.count("reads the rest itself") == 1


def test_a_file_that_is_rewritten_in_place_between_runs_is_read_afresh(analyse, tmp_path):
    analyse(write_hdf5(tmp_path / "in.h5"), SETTINGS)
    shot = analyse(write_hdf5(tmp_path / "in.h5", SIGNAL[:3]), SETTINGS, "second.zarr")
    np.testing.assert_array_equal(stored_signal(shot), SIGNAL[:3])


def test_an_unreadable_block_fails_only_its_chunk(analyse, tmp_path):
    path = write_hdf5(tmp_path / "in.h5", chunks=(8, CHUNK), fletcher32=True)
    with h5py.File(path) as file:
        offset = file["signal"].id.get_chunk_info(25).byte_offset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"damage")
    with pytest.raises(intershot.IncompleteRunError, match=r"1 of 60 .*failed: 25\)"):
        analyse(path, SETTINGS)


def test_a_chunk_whose_analysis_fails_keeps_its_samples_and_spares_its_batch(
    analyse, client, tmp_path, capsys
):
    trigger = tmp_path / "trigger"

    @intershot.statistic(units="1", dims=("pair",))
    def fussy(x, y, frequency):
        if np.abs(x).max() > 1e3 and trigger.exists():
            raise ValueError("too loud")
        return np.abs(x).mean(axis=(1, 2))

    signal, settings = SIGNAL.copy(), SETTINGS | {"analysis.statistics": [fussy]}
    signal[:, 25 * CHUNK : 26 * CHUNK] *= 1e9
    path = write_npz(tmp_path / "in.npz", signal)
    whole = analyse(path, settings, "whole.zarr")
    trigger.touch()
    with pytest.raises(intershot.IncompleteRunError, match=r"1 of 60 .*failed: 25\)"):
        analyse(path, settings | {"cluster.retries": 1})
    assert capsys.readouterr().err.count("too loud") == 2

    trigger.unlink()
    shutil.move(path, tmp_path / "gone.npz")
    intershot.fill(tmp_path / "out.zarr", settings={"analysis.statistics": [fussy]}, client=client)
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "out.zarr", chunks=None), whole)
