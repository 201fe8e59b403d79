"""`--verbose`, and the same records in Python."""

import logging

import pytest
from distributed import Client, LocalCluster

import intershot
from support.inputs import correlated_noise, write_npz
from support.processes import submit

QUIET_DASHBOARD = "cluster.dashboard_address=127.0.0.1:0"


@pytest.fixture
def shot(tmp_path):
    return write_npz(tmp_path / "in.npz", correlated_noise(2, 20_000))


def workers_level():
    return logging.getLogger("intershot").level


def test_verbose_adds_the_steps_of_the_client_and_the_workers_to_standard_error(shot, tmp_path):
    arguments = ["run", shot, "-o", tmp_path / "out.zarr", "--set", QUIET_DASHBOARD]
    verbose = submit("--verbose", *arguments, "--set", "cluster.workers=1")
    assert verbose.returncode == 0, verbose.stderr
    assert "A file run has opened" in verbose.stderr
    steps = ["raw samples of chunk 0.", "Analysed chunk 0 and", "Committed the status of chunk 0."]
    assert [verbose.stderr.count(step) for step in steps] == [1, 1, 1]
    assert "intershot.pipelines" not in verbose.stdout

    assert "A file run has opened" in submit(*arguments, "-v").stderr
    assert "intershot.pipelines" not in submit(*arguments).stderr


def test_python_gets_the_workers_records_and_leaves_their_level_as_it_was(
    analyse, client, shot, caplog
):
    before = client.run(workers_level)
    with caplog.at_level(logging.DEBUG, "intershot"):
        analyse(shot)
    assert caplog.text.count("raw samples of chunk 0.") == 1
    assert client.run(workers_level) == before


def test_a_program_that_logs_everything_gets_no_plugin_on_its_workers(analyse, shot, caplog):
    with caplog.at_level(logging.DEBUG):
        analyse(shot)
    assert "A file run has opened" in caplog.text
    assert "raw samples of chunk 0." not in caplog.text


def test_a_run_goes_on_if_the_workers_logs_cannot_be_had(
    analyse, client, shot, caplog, monkeypatch
):
    async def unanswered(*arguments, **options):
        raise TimeoutError

    monkeypatch.setattr(client, "register_plugin", unanswered)
    with caplog.at_level(logging.DEBUG, "intershot"):
        assert analyse(shot).chunk_status.values.tolist() == [1, 1]
    assert "Some workers' steps may not be shown" in caplog.text


def test_a_worker_in_the_clients_process_logs_each_step_once(shot, tmp_path, caplog):
    in_process = LocalCluster(
        processes=False,
        n_workers=1,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )
    with caplog.at_level(logging.DEBUG, "intershot"), in_process, Client(in_process) as client:
        intershot.run(shot, tmp_path / "out.zarr", client=client)
    assert caplog.text.count("raw samples of chunk 0.") == 1
