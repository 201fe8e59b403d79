"""Run `submit-workflow` as a user does, and wait on conditions."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import zarr
from click.testing import CliRunner

from intershot import cluster
from intershot._api.progress import LineDisplay
from intershot._cli import commands
from intershot.pipelines.config.cluster import ClusterConfig

COMMAND = str(Path(sys.executable).with_name("submit-workflow"))


@contextlib.contextmanager
def local_cluster(n_workers):
    """Start a cluster without TLS, so that other commands can join it by its address."""
    config = ClusterConfig(workers=n_workers, dashboard_address="127.0.0.1:0", tls=False)
    request = cluster.ClusterRequest(1, Path(tempfile.gettempdir()))
    with cluster.connect(config, request, LineDisplay()) as client:
        yield client


def submit(*arguments, prefix=(), **options):
    command = [*prefix, COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=180, **options)


def submit_here(*arguments):
    """In this process, for a command that would spend its time on imports."""
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


@contextlib.contextmanager
def submitted(*arguments, prefix=()):
    """A command in the background, in its own process group, and ended whatever happens."""
    with psutil.Popen(
        [*prefix, COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                kill([process, *process.children(recursive=True)])


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def workers_of(process):
    """The command's local workers, which its fork server starts unless they use GPUs."""
    spawned = [child for child in process.children() if "spawn_main" in command_of(child)]
    servers = [child for child in process.children() if "forkserver" in command_of(child)]
    return spawned + [worker for server in servers for worker in server.children()]


def command_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def rest(since):
    """So that polling does not take a core from what it waits for."""
    time.sleep(min(0.2, max(0.02, 3 * (time.monotonic() - since))))


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        if result := condition():
            return result
        assert began < deadline, "timed out"
        rest(since=began)


def done_chunks(store):
    if not store.exists():
        return []
    return np.flatnonzero(zarr.open_array(store / "chunk_status", mode="r")[:] == 1).tolist()


def wait_for_progress(store, n_done=3):
    wait_until(lambda: len(done_chunks(store)) >= n_done)


def fill(file):
    with pytest.raises(OSError, match="No space"), file.open("ab") as stream:
        stream.writelines(bytes(2**20) for _ in range(101))


def assert_refused(result, *phrases):
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    assert "Dashboard" not in result.stderr, "a cluster was started"
    for phrase in phrases:
        assert phrase in result.stderr


class Transcript:
    """What a background command has printed so far, on either stream."""

    def __init__(self, process):
        self._process, self.text = process, ""
        for pipe in (process.stdout, process.stderr):
            os.set_blocking(pipe.fileno(), False)

    def read(self):
        for pipe in (self._process.stdout, self._process.stderr):
            self.text += (pipe.buffer.read() or b"").decode(errors="replace")
        return self.text

    def wait_for(self, pattern, timeout=120):
        deadline = time.monotonic() + timeout
        while True:
            has_ended = self._process.poll() is not None
            if found := re.search(pattern, self.read()):
                return found
            assert not has_ended, self.text
            assert time.monotonic() < deadline, self.text
            time.sleep(0.02)
