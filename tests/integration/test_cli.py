"""The command line, where it starts a cluster or writes an ADIOS2 file."""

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

import intershot
from support.inputs import correlated_noise, snapshot, write_npz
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


@pytest.mark.parametrize("output", ["out.zarr", "new.zarr"])
def test_a_cluster_that_cannot_start_changes_no_file(analyse, shot, tmp_path, output):
    analyse(shot)
    before = snapshot(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"--set=cluster.dashboard_address=127.0.0.1:{taken.getsockname()[1]}"
        result = submit_here("run", shot, "-o", tmp_path / output, "--overwrite", address)
    assert_refused(result, "cluster.dashboard_address")
    assert snapshot(tmp_path) == before


def test_synth_replaces_a_file_only_when_told_to(tmp_path):
    arguments = ["synth", "-o", tmp_path / "shot.bp", "--duration", "0.02"]
    assert submit_here(*arguments).returncode == 0
    before = snapshot(tmp_path)
    assert_refused(submit_here(*arguments), "--overwrite")
    assert snapshot(tmp_path) == before
    assert submit_here(*arguments, "--overwrite").returncode == 0
    assert snapshot(tmp_path) != before


def test_inspect_predicts_the_size_of_the_store(client, tmp_path):
    path = write_npz(tmp_path / "in.npz", correlated_noise(40, 50_000))
    result = submit_here("inspect", path)
    assert result.returncode == 0, result.stderr
    size, unit = re.search(r"(?m)^Store size\s\s+(\S+) (\S+)", result.stdout).groups()
    summary = intershot.run(path, tmp_path / "out.zarr", client=client)
    assert (float(size) * 1e6, unit) == (pytest.approx(summary.size_bytes, 0.02), "MB")
