"""A run that cannot start removes the empty store that it made, and never another run's."""

import shutil

import pytest

import intershot
from intershot import InputError
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.workflows import output
from intershot.pipelines.workflows.run import Run, checked_in_advance, run_shot
from support.inputs import write_npz
from support.sst import SIGNAL, SMALL, Quiet
from support.streams import free_address


@pytest.fixture
def shot(tmp_path):
    return write_npz(tmp_path / "in.npz", SIGNAL)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "out.zarr"


def run_of(source, store):
    config = load_config(SMALL, {"source.path": source, "store.path": store})
    return Run.for_input(config, Quiet(), overwrite=False)


def refuse_job(source, store, meanwhile):
    def submit():
        with checked_in_advance(run_of(source, store), Quiet()):
            meanwhile()
            raise InputError("no such partition")

    with pytest.raises(InputError, match="no such partition"):
        submit()


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_refused_job_leaves_what_another_run_has_stored(client, shot, store, is_stream):
    source = f"stream://{free_address()}" if is_stream else shot
    refuse_job(source, store, lambda: intershot.run(shot, store, settings=SMALL, client=client))
    assert intershot.status(store).complete


def test_a_refused_job_leaves_the_empty_store_of_another_job(shot, store):
    def submit_another():
        shutil.rmtree(store)
        with checked_in_advance(run_of(shot, store), Quiet()):
            pass

    refuse_job(shot, store, submit_another)
    assert len(intershot.status(store).chunks["pending"]) == 12


@pytest.mark.parametrize("meanwhile", [lambda _: None, shutil.rmtree])
def test_a_refused_job_leaves_nothing_of_its_own(shot, store, meanwhile):
    refuse_job(shot, store, lambda: meanwhile(store))
    assert not store.exists()


def test_a_failed_cluster_leaves_what_another_run_stored_before_the_lease(
    client, shot, store, monkeypatch
):
    create_new = output.create_new

    def overtaken(*arguments):
        monkeypatch.undo()
        create_new(*arguments)
        intershot.run(shot, store, settings=SMALL | {"analysis.enabled": False}, client=client)
        return True

    def connect(_):
        raise InputError("no cluster")

    monkeypatch.setattr(output, "create_new", overtaken)
    with pytest.raises(InputError, match="no cluster"):
        run_shot(run_of(shot, store).config, connect, Quiet(), overwrite=False)
    assert len(intershot.status(store).chunks["received"]) == 12
