"""What a run does with an output that exists already."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

import intershot
from inputs import correlated_noise, load_store, snapshot, write_npz

SIGNAL = correlated_noise(3, 70_000)


@pytest.fixture
def shot(tmp_path):
    return write_npz(tmp_path / "in.npz", SIGNAL)


@pytest.fixture
def store(analyse, shot, tmp_path):
    analyse(shot)
    return tmp_path / "out.zarr"


def test_a_finished_store_is_left_as_it_is(shot, store, capsys):
    before = snapshot(store)
    assert intershot.run(shot, store, settings={"cluster.workers": 1}).complete
    assert snapshot(store) == before
    assert "Dashboard" not in capsys.readouterr().err


def test_only_unfinished_chunks_are_done_again(analyse, shot, store):
    whole = load_store(store)
    zarr.open_array(store / "chunk_status")[1:5] = [0, 2, 3, 5]
    before = snapshot(store)
    analyse(shot)
    changed = [file for file, stamp in snapshot(store).items() if stamp != before[file]]
    chunks_of = {
        name: sorted(int(file.name.split(".")[1]) for file in changed if file.parent.name == name)
        for name in ("coherence", "signal")
    }
    assert chunks_of == {"coherence": [1, 2, 3, 4], "signal": [1, 2, 3]}
    xr.testing.assert_identical(load_store(store), whole)


def test_a_damaged_raw_chunk_fails_after_its_retries_and_the_next_run_mends_it(
    analyse, shot, store, capsys
):
    whole = load_store(store)
    zarr.open_array(store / "chunk_status")[2] = 5
    shutil.copy(store / "signal/c.1.0.0", store / "signal/c.2.0.0")
    with pytest.raises(intershot.IncompleteRunError, match="failed: 2"):
        analyse(shot, {"cluster.retries": 1})
    messages = capsys.readouterr().err
    assert "Chunk 2 failed on attempt 2 of 2" in messages
    assert messages.count("fails its checksum") == 2
    analyse(shot)
    xr.testing.assert_identical(load_store(store), whole)


def test_a_copy_of_the_input_is_the_same_input(analyse, shot, store, tmp_path):
    zarr.open_array(store / "chunk_status")[6] = 0
    resumed = analyse(shutil.copy(shot, tmp_path / "renamed.npz"))
    assert (resumed.chunk_status == 1).all()
    assert resumed.attrs["source"]["path"].endswith("renamed.npz")


@pytest.mark.parametrize(
    ("settings", "signal", "message"),
    [
        ({"stft.nfft": 256}, SIGNAL, "stft.nfft was 512 and is now 256"),
        ({"analysis.statistics": "coherence"}, SIGNAL, "analysis.statistics"),
        ({}, SIGNAL[:, :-1], "another input"),
        ({}, SIGNAL + (np.arange(70_000) == 34_567), "samples of chunk 3 differ"),
    ],
)
def test_other_settings_or_samples_need_overwrite(analyse, shot, store, settings, signal, message):
    write_npz(shot, signal)
    (store / "notes.txt").write_text("mine")
    before = snapshot(store)
    with pytest.raises(intershot.InputError, match=f"{message}.*--overwrite"):
        analyse(shot, settings)
    assert snapshot(store) == before

    analyse(shot, settings, overwrite=True)
    analyse(shot, settings, name="fresh.zarr")
    fresh = store.with_name("fresh.zarr")
    xr.testing.assert_identical(load_store(store), load_store(fresh))
    assert {path.name for path in store.iterdir()} == {
        "notes.txt",
        *(p.name for p in fresh.iterdir()),
    }


@pytest.mark.parametrize("settings", [{"stft.window": "nope"}, {"source.channels": "x"}])
def test_a_bad_setting_does_not_cost_the_store_that_it_would_replace(
    analyse, shot, store, settings
):
    before = snapshot(store)
    with pytest.raises(intershot.InputError):
        analyse(shot, settings, overwrite=True)
    assert snapshot(store) == before


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("thesis"),
        lambda path: (path / "chapter").mkdir(parents=True),
        lambda path: zarr.open_group(path).create_array("signal", data=np.ones(3)),
    ],
)
def test_nothing_but_a_store_is_ever_replaced(analyse, shot, tmp_path, make):
    make(tmp_path / "out.zarr")
    before = snapshot(tmp_path)
    with pytest.raises(intershot.InputError, match="not an Intershot store"):
        analyse(shot, overwrite=True)
    assert snapshot(tmp_path) == before


def test_an_empty_folder_is_used_in_place(analyse, shot, tmp_path):
    """It may carry a group, or Lustre's striping."""
    (tmp_path / "out.zarr").mkdir()
    inode = (tmp_path / "out.zarr").stat().st_ino
    assert (analyse(shot).chunk_status == 1).all()
    assert (tmp_path / "out.zarr").stat().st_ino == inode


def test_a_store_that_was_killed_while_being_replaced_is_built_again(analyse, shot, store):
    whole = load_store(store)
    (store / "chunk_status/.runs").mkdir()
    (store / "zarr.json").unlink()
    shutil.rmtree(store / "coherence")
    analyse(shot)
    xr.testing.assert_identical(load_store(store), whole)
