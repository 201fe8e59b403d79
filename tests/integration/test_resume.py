"""What a run does with an output that exists already."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

import intershot
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.supervisor import Supervisor
from intershot.pipelines.store.journal import Journal
from intershot.pipelines.store.metadata import remove_root
from intershot.pipelines.store.reading import Store
from support.inputs import (
    correlated_noise,
    ecei_counts,
    load_store,
    snapshot,
    write_kstar,
    write_npz,
)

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
    remove_root(store)
    shutil.rmtree(store / "coherence")
    analyse(shot)
    xr.testing.assert_identical(load_store(store), whole)


@pytest.mark.parametrize(
    ("file", "unfinished"),
    [
        ("coherence/c.1.0.0", {"received": (1,)}),
        ("signal/c.4.0.0", {"pending": (4,)}),
        ("variance/c.0.0", {"received": tuple(range(7))}),
    ],
)
def test_chunks_whose_files_were_purged_are_done_again(analyse, shot, store, file, unfinished):
    whole = load_store(store)
    (store / file).unlink()
    chunks = intershot.status(store).chunks
    assert {name: found for name, found in chunks.items() if found and name != "done"} == unfinished
    analyse(shot)
    xr.testing.assert_identical(load_store(store), whole)


def test_a_store_that_lost_a_whole_array_is_refused_but_can_be_analysed_again(analyse, shot, store):
    whole = load_store(store)
    shutil.rmtree(store / "coherence")
    with pytest.raises(intershot.InputError, match="has lost its coherence"):
        analyse(shot)
    analyse(store, name="again.zarr")
    xr.testing.assert_equal(load_store(store.with_name("again.zarr")), whole)


def test_overwrite_spares_a_users_arrays_and_what_a_link_points_to(analyse, shot, store, tmp_path):
    zarr.create_array(store / "mine", data=np.arange(3))
    (store / "cross_power").rename(tmp_path / "elsewhere")
    (store / "cross_power").symlink_to(tmp_path / "elsewhere")
    before = snapshot(store / "mine") | snapshot(tmp_path / "elsewhere")
    assert np.isfinite(analyse(shot, overwrite=True).cross_power).all()
    assert snapshot(store / "mine") | snapshot(tmp_path / "elsewhere") == before


def test_overwrite_leaves_no_array_of_another_kind_of_input(analyse, shot, store, tmp_path):
    names = {path.name for path in store.iterdir()}
    kstar = write_kstar(tmp_path / "in.h5", ecei_counts(2, 7000))
    analyse(kstar, {"analysis.statistics": "phase_locking"}, overwrite=True)
    analyse(shot, overwrite=True)
    assert {path.name for path in store.iterdir()} == names


def test_no_chunk_is_marked_done_after_a_commit_has_failed(store, tmp_path):
    zarr.open_array(store / "chunk_status")[0] = 0
    journal = Journal(Store(store), staging=tmp_path / "staging")
    journal.record(0, ChunkStatus.RECEIVED, {"n_segments": 38})
    with pytest.raises(FileNotFoundError):
        journal.take_commit()()
    (tmp_path / "staging").mkdir()
    journal.record(0, ChunkStatus.DONE)
    journal.take_commit()()
    assert intershot.status(store).chunks["pending"] == (0,)


def test_a_workers_refusal_fails_a_fill_although_skipped_chunks_count_as_complete(
    analyse, client, tmp_path, monkeypatch
):
    def refuse(*arguments):
        raise intershot.InputError("The worker cannot read the store.")

    noise = np.random.default_rng(0).standard_normal((3, 20_000))
    analyse(write_npz(tmp_path / "noise.npz", noise), {"analysis.adaptive": 0.99})
    assert intershot.status(tmp_path / "out.zarr").complete
    monkeypatch.setattr(Supervisor, "fill_store", refuse)
    with pytest.raises(intershot.InputError, match="The worker cannot read"):
        intershot.fill(tmp_path / "out.zarr", client=client)
