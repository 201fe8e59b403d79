"""Delta's BP files, and the child process that reads them."""

import os
import subprocess
import sys
from contextlib import closing

import adios2
import numpy as np
import psutil
import pytest

from intershot import InputError
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import bp, open_source
from support.inputs import ecei_counts, read_source, write_bp, write_kstar
from support.processes import command_of, is_alive, kill, wait_until

COUNTS = ecei_counts(16, 26_000)
VOLTS = COUNTS * 1e-4


def readers(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if "_bp_process" in command_of(child)]


def test_a_bp_file_gives_the_results_of_the_native_file(analyse, tmp_path):
    native = analyse(write_kstar(tmp_path / "in.h5", COUNTS), name="native.zarr")
    store = analyse(write_bp(tmp_path / "KSTAR_22289_ECEI_GT_0101-0208.bp", VOLTS))
    for name in ("time", "R", "z", "dark_level", "mean_level", "channel_flags", "auto_power"):
        np.testing.assert_allclose(store[name], native[name], rtol=1e-7, err_msg=name)
    np.testing.assert_allclose(store.coherence, native.coherence, atol=4e-5)
    np.testing.assert_array_equal(store.channel, native.channel)
    np.testing.assert_array_equal(store.signal[1], VOLTS[:, 10_000:20_000], strict=True)


@pytest.mark.parametrize("engine", ["BP4", "BP5"])
@pytest.mark.parametrize("step_size", [3000, 10_000, 26_000])
def test_steps_are_cut_again_to_the_chunk_size(tmp_path, engine, step_size):
    path = write_bp(tmp_path / "in.bp", VOLTS, step_size, engine)
    _, spans, samples = read_source(path, chunk_size=7000, channels=["0103", "0207"])
    assert [span.n_samples for span in spans] == [7000, 7000, 7000, 5000]
    np.testing.assert_array_equal(samples, VOLTS[[2, 14]])
    assert not readers()


@pytest.mark.parametrize("engine", ["BP4", "BP5"])
@pytest.mark.parametrize("part", ["data.0", "md.0"])
def test_a_truncated_file_is_refused_and_does_not_hang(tmp_path, engine, part):
    path = write_bp(tmp_path / "in.bp", VOLTS, engine=engine)
    os.truncate(path / part, (path / part).stat().st_size // 2)
    with pytest.raises(InputError, match="truncated"):
        read_source(path)
    assert not readers()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variable": "temperature"}, "Delta's layout"),
        ({"variable": "0101-2408"}, "should have 192 rows"),
        ({"with_attributes": False}, "stream_attrs"),
    ],
)
def test_another_layout_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read_source(write_bp(tmp_path / "in.bp", VOLTS, **options))


@pytest.mark.parametrize("harm", [psutil.Process.kill, psutil.Process.suspend])
def test_a_reader_process_that_dies_or_freezes_is_replaced(tmp_path, monkeypatch, harm):
    monkeypatch.setattr(bp, "_TIMEOUT_S", 5)
    with open_source(SourceConfig(path=write_bp(tmp_path / "in.bp", VOLTS))) as source:
        (first,) = readers()
        harm(first)
        (chunk,) = source.chunks([1])
        assert not first.is_running()
    np.testing.assert_array_equal(chunk.samples, VOLTS[:, 10_000:20_000])


@pytest.mark.parametrize("dtype", ["i1", "i2", "u4", "i8", "f4"])
def test_a_part_of_a_step_that_was_never_written_reads_as_zeros(tmp_path, dtype):
    ones = np.ones((8, 100), dtype)
    with adios2.Stream(str(tmp_path / "in.bp"), "w") as stream:
        for block in (ones, ones[:4]):
            stream.begin_step()
            stream.write("v", block, ones.shape, (0, 0), block.shape)
            stream.end_step()
    with closing(bp.BpReader(tmp_path / "in.bp")) as reader:
        stored = reader.describe()["variables"]["v"]["dtype"]
        steps = [reader.read("v", step, range(8), range(100), stored) for step in (0, 1)]
    np.testing.assert_array_equal(steps[0], ones, strict=True)
    np.testing.assert_array_equal(steps[1], np.vstack([ones[:4], 0 * ones[4:]]), strict=True)


def test_a_frozen_reader_process_does_not_outlive_a_killed_parent(tmp_path):
    script = (
        "import sys; from intershot.pipelines.readers.bp import BpReader\n"
        "reader = BpReader(sys.argv[1]); reader.describe(); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, write_bp(tmp_path / "in.bp", VOLTS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (child,) = readers(parent.pid)
        child.suspend()
        parent.kill()
    try:
        wait_until(lambda: not is_alive(child))
    finally:
        kill([child])


def test_a_fork_can_read_after_its_parent_has(tmp_path):
    script = (
        "import os, signal, sys; from intershot.pipelines.readers.bp import BpReader\n"
        "def read(): reader = BpReader(sys.argv[1]); reader.describe(); reader.close()\n"
        "read()\n"
        "if os.fork() == 0: signal.alarm(60); read(); os._exit(0)\n"
        "sys.exit(os.wait()[1] != 0)"
    )
    path = write_bp(tmp_path / "in.bp", VOLTS)
    subprocess.run([sys.executable, "-c", script, path], check=True, timeout=120)


def test_the_reader_process_imports_nothing_heavy_but_adios2_and_numpy():
    script = "import sys, intershot.pipelines.readers._bp_process; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).split()
    assert not {"dask", "h5py", "numba", "pydantic", "scipy", "zarr"} & set(modules)


@pytest.mark.parametrize("engine", ["BP4", "BP5"])
@pytest.mark.parametrize("n_bytes", [1, 41, 64, 82])
def test_a_cut_index_is_not_taken_for_a_shorter_shot(tmp_path, engine, n_bytes):
    index = write_bp(tmp_path / "in.bp", VOLTS, 3000, engine) / "md.idx"
    os.truncate(index, index.stat().st_size - n_bytes)
    with pytest.raises(InputError, match="truncated"):
        read_source(index.parent)


@pytest.mark.parametrize(("engine", "flag_at"), [("BP4", 38), ("BP5", 39)])
def test_a_file_that_was_never_closed_is_read_with_a_warning(tmp_path, engine, flag_at):
    index = write_bp(tmp_path / "KSTAR_22289.bp", VOLTS, engine=engine) / "md.idx"
    assert read_source(index.parent)[0].notes == ()
    with index.open("r+b") as file:
        file.seek(flag_at)
        file.write(b"\1")
    diagnostic, _, samples = read_source(index.parent)
    assert "writer was killed" in diagnostic.notes[0]
    np.testing.assert_array_equal(samples, VOLTS)
