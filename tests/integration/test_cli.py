import contextlib
import ipaddress
import os
import pty
import re
import socket
import subprocess
import urllib.request

import psutil
import pytest
import xarray as xr

from support.inputs import correlated_noise, ecei_counts, snapshot, write_kstar, write_npz
from support.processes import (
    COMMAND,
    assert_refused,
    submit,
    submit_here,
    submitted,
    wait_for_progress,
)


@pytest.fixture
def shot(tmp_path):
    return write_npz(tmp_path / "in.npz", correlated_noise(3, 30_100))


def test_a_run_from_a_configuration_logs_plain_lines_and_status_agrees(shot, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(
        '[source]\npath = "in.npz"\n[store]\npath = "a [b]/out.zarr"\n[stft]\nnfft = 64'
    )
    result = submit("run", "-c", config, "--set", "stft.nfft=128", cwd="/")
    assert result.returncode == 0, result.stderr
    assert re.search(r"Dashboard: http://127\.0\.0\.1:\d+/status", result.stderr)
    assert re.search(r"4/4 chunks done", result.stderr)
    assert all(re.match(r"\d\d:\d\d:\d\d [ -~]+$", line) for line in result.stderr.splitlines())

    store = tmp_path / "a [b]/out.zarr"
    assert xr.open_zarr(store).sizes["frequency"] == 65
    status = submit("status", store)
    assert (status.returncode, status.stdout) == (0, result.stdout)
    assert "4: 3 done, 1 too short" in status.stdout


def test_a_terminal_gets_a_bar_with_rate_and_time_left(tmp_path):
    shot = write_npz(tmp_path / "in.npz", correlated_noise(3, 1_000_000))
    controller, terminal = pty.openpty()
    environment = {"TERM": "xterm", "COLUMNS": "100", "LANG": "C.UTF-8"}
    command = [COMMAND, "run", shot, "-o", tmp_path / "out.zarr", "--set=cluster.workers=1"]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        screen = b""
        with (
            os.fdopen(controller, "rb", 0) as stream,
            contextlib.suppress(OSError),
        ):  # EIO at the end
            while piece := stream.read(4096):
                screen += piece
    assert process.returncode == 0
    assert re.search(
        r"\u2501.*\d+/100 chunks done, [\d.]+ chunks/s, 0:00:\d\d left", screen.decode()
    )


def test_the_dashboard_answers_and_nothing_reaches_beyond_loopback(tmp_path):
    shot = write_npz(tmp_path / "in.npz", correlated_noise(2, 2_000_000))
    arguments = ["run", shot, "-o", tmp_path / "out.zarr", "--set", "source.chunk_size=1000"]
    with submitted(*arguments) as process:
        link = process.stderr.readline().split()[-1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            link, timeout=30
        ) as page:
            assert "Bokeh" in page.read().decode()
        wait_for_progress(tmp_path / "out.zarr")
        family = [process, *process.children(recursive=True)]
        sockets = [found for member in family for found in member.net_connections()]
    assert sum(found.status == psutil.CONN_LISTEN for found in sockets) >= 3
    assert all(ipaddress.ip_address(found.laddr.ip).is_loopback for found in sockets), sockets


def truncated(path):
    write_kstar(path, ecei_counts(4, 20_000))
    os.truncate(path, 90_000)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.mkdir(), "is a folder"),
        (lambda path: path.write_text("time,signal\n0,1\n"), "no format that Intershot reads"),
        (truncated, "truncated"),
        (lambda path: write_kstar(path, ecei_counts(4, 700)), "only 700 samples"),
    ],
)
def test_a_bad_input_exits_2_and_creates_nothing(tmp_path, make, cause):
    make(tmp_path / "in.h5")
    before = set(tmp_path.iterdir())
    result = submit_here("run", tmp_path / "in.h5", "-o", tmp_path / "new/out.zarr")
    assert_refused(result, cause)
    assert len(result.stderr.splitlines()) == 1
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "in.npz"], "no output"),
        (["run", "-o", "out.zarr"], "no input"),
        (["run", "in.npz", "-o", "in.npz/out.zarr"], "one inside the other"),
        (["run", "in.npz", "-o", "/proc/out.zarr"], "/proc/out.zarr"),
        (["run", "in.npz", "-o", "out.zarr", "--set", "stft.nftt=64"], "Did you mean 'stft.nfft'"),
        (["run", "in.npz", "-o", "out.zarr", "--set", "stft.window=kaiser"], "stft.window"),
        (["run", "in.npz", "-o", "out.zarr", "--set", "analysis.max_lag=32"], "6.4e-05"),
        (
            ["run", "in.npz", "-o", "out.zarr", "--set", "analysis.frequency_range=[10,20]"],
            "976.562 Hz",
        ),
        (["status", "in.npz"], "not an Intershot store"),
        (["status", "out.zarr"], "does not exist"),
        (["synth", "-o", "in.npz", "--overwrite"], ".h5"),
    ],
)
def test_a_bad_command_exits_2_and_changes_nothing(shot, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    before = snapshot(tmp_path)
    assert_refused(submit_here(*arguments), cause)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("output", ["out.zarr", "new.zarr"])
def test_a_cluster_that_cannot_start_changes_no_file(analyse, shot, tmp_path, output):
    analyse(shot)
    before = snapshot(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"--set=cluster.dashboard_address=127.0.0.1:{taken.getsockname()[1]}"
        result = submit_here("run", shot, "-o", tmp_path / output, "--overwrite", address)
    assert_refused(result, "cluster.dashboard_address")
    assert snapshot(tmp_path) == before


def test_synth_never_replaces_a_measurement(tmp_path):
    path = write_kstar(tmp_path / "shot.h5", ecei_counts(2, 7000))
    before = snapshot(tmp_path)
    assert_refused(submit_here("synth", "-o", path, "--overwrite"), "not a synthetic shot")
    assert snapshot(tmp_path) == before


def test_synth_replaces_a_file_only_when_told_to(tmp_path):
    arguments = ["synth", "-o", tmp_path / "shot.bp", "--duration", "0.02"]
    assert submit_here(*arguments).returncode == 0
    before = snapshot(tmp_path)
    assert_refused(submit_here(*arguments), "--overwrite")
    assert snapshot(tmp_path) == before
    assert submit_here(*arguments, "--overwrite").returncode == 0
    assert snapshot(tmp_path) != before
