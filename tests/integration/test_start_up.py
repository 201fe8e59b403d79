"""A command forks its workers from one server, and explains and shares the work of compiling."""

import os
import re
import subprocess
import sys
import urllib.request

import psutil
import pytest

import intershot
from intershot._physics.compiling import GROUPS, find_kernel
from intershot.cluster.fork_server import WORKER_ENVIRONMENT
from support.inputs import correlated_noise, write_npz
from support.physics import Plasma
from support.processes import is_alive, submit, submitted, wait_until, workers_of
from support.streams import Role

TWO_WORKERS = ("--set", "cluster.workers=2", "--set", "cluster.dashboard_address=127.0.0.1:0")


@pytest.fixture
def shot(tmp_path):
    return write_npz(tmp_path / "in.npz", correlated_noise(2, 20_000))


def both_workers(process):
    return wait_until(lambda: len(found := workers_of(process)) == 2 and found)


def test_forked_workers_have_their_settings_and_outlive_a_killed_server(shot, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    settings = (*TWO_WORKERS, "--set", "watch.settle_time=0.1")
    with submitted("watch", inbox, "-o", tmp_path / "out", *settings) as process:
        while "Live shots" not in (line := process.stderr.readline()):
            assert line
        workers = both_workers(process)
        (server,) = {worker.parent() for worker in workers}
        assert server != process
        assert server.num_threads() == 1, "a fork would lose the others, with the locks they hold"
        expected = {name: str(value) for name, value in WORKER_ENVIRONMENT.items()}
        assert expected.items() <= workers[0].environ().items()

        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(line.split()[-1], timeout=60) as page:
            assert 'href="intershot"' in page.read().decode()

        while "Watching" not in (line := process.stderr.readline()):
            assert line
        server.kill()
        wait_until(lambda: not any(map(is_alive, workers)))
        both_workers(process)
        shot.rename(inbox / shot.name)
        assert process.stdout.readline().startswith("complete")

        family = process.children(recursive=True)
        process.terminate()
        process.wait(60)
        wait_until(lambda: not any(map(is_alive, family)))


def test_a_refused_run_does_not_leave_its_server_importing(tmp_path):
    with submitted("run", tmp_path / "absent.npz", "-o", tmp_path / "out.zarr") as process:
        servers = wait_until(
            lambda: [it for it in process.children() if "forkserver" in " ".join(it.cmdline())]
        )
        assert process.wait(100) == 2
        assert not any(psutil.pid_exists(server.pid) for server in servers)


def test_workers_are_spawned_if_the_servers_socket_cannot_be_made(shot, tmp_path):
    (folder := tmp_path / ("long" * 30)).mkdir()
    environment = os.environ | {"TMPDIR": str(folder)}
    result = submit("run", shot, "-o", tmp_path / "out.zarr", "-v", env=environment)
    assert result.returncode == 0, result.stderr
    # A newer Python finds a shorter folder by itself.
    assert "workers will be spawned" in result.stderr or sys.version_info >= (3, 13)


def test_the_server_does_not_import_from_the_working_folder(shot, tmp_path):
    (tmp_path / "zarr.py").write_text("raise SystemExit('this is not the library')")
    result = submit("run", shot, "-o", "out.zarr", cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_a_short_run_does_not_import_bokeh(shot, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "intershot", "run", shot, "-o", "out.zarr"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, result.stderr
    assert re.search(r"\| +distributed$", result.stderr, re.MULTILINE)
    assert not re.search(r"\| +bokeh$", result.stderr, re.MULTILINE)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_compiling_is_announced_once_and_shared_and_then_not_needed(tmp_path):
    path = Plasma(4, 2, 2).wave(12e3, 3).write(tmp_path / "in.npz")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    arguments = ("run", path, "-o", tmp_path / "s.zarr", "--report", "--overwrite", "-v")
    first, second = (submit(*arguments, *TWO_WORKERS, env=environment) for _ in range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert re.findall(r"Compiling the kernels of the (\w+)", first.stderr) == ["analysis", "search"]
    assert "12 kHz" in first.stderr
    assert "Compiling" not in second.stderr

    # The log names each kernel that the command itself, or one of its workers, did not find.
    compiled = re.findall(r"Compiling (\w+\.\w+)-", first.stderr)
    assert "tracing._run" in compiled
    assert not {name for group in GROUPS for name in group} & set(compiled)
    assert not [name for name in compiled if name.startswith("sketch.")]  # this shot has none


@pytest.mark.parametrize("call", ["report(store)", "open(store).intershot.modes()"])
def test_python_also_announces_that_it_compiles_the_search(store_of, tmp_path, call):
    store = store_of(Plasma(4, 2, 2).wave(12e3, 3))
    program = f"import intershot; store = {str(store)!r}; intershot.{call}"
    with Role(
        "-c", program, program=sys.executable, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    ) as python:
        python.wait_for("Compiling the kernels of the search")


def test_the_listed_kernels_and_types_are_those_that_a_search_uses(store_of):
    plasma = Plasma(4, 2, 2).wave(12e3, 3, during=(0.02, 0.06))  # Only a mode with ends is tracked.
    intershot.open(store_of(plasma)).intershot.modes()
    for group in GROUPS:
        for name, types in group.items():
            assert types in find_kernel(name).signatures, f"update {name} in GROUPS"


def test_several_threads_may_load_the_compiler_at_once():
    program = """
import sys
from concurrent.futures import ThreadPoolExecutor
from intershot.pipelines.system.compiling import load_compiler
sys.setswitchinterval(1e-6)
list(ThreadPoolExecutor(8).map(lambda _: load_compiler(), range(64)))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr.decode()
