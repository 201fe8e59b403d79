"""The CUDA back end without a GPU: in Numba's simulator, as PTX, and its refusals."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import intershot
from intershot.cluster import ClusterRequest, connect
from intershot.cluster.slurm import allocation
from intershot.pipelines.config.cluster import ClusterConfig
from support.inputs import FS, correlated_noise, write_npz
from support.processes import assert_refused, submit
from support.reference import assert_store_accurate

ROOT = Path(__file__).parents[2]
SIMULATED = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
SIGNAL = correlated_noise(3, 200)
TINY = {"source.chunk_size": 100, "stft.nfft": 14}
CUDA = [f"--set={key}={value}" for key, value in (TINY | {"analysis.backend": "cuda"}).items()]
ONLY_WHAT_A_BARE_MACHINE_HAS = """
import runpy, sys
for name in ("dask", "distributed", "zarr", "pydantic", "xarray", "h5py", "click"):
    sys.modules[name] = None
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
# The simulator's threads take turns anyway, and waking each other across cores is slow.
PYTEST_ON_ONE_CORE = """
import os, pytest
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
raise SystemExit(pytest.main())
"""


def python(*arguments, env=SIMULATED):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=220)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def shot(tmp_path):
    return write_npz(tmp_path / "in.npz", SIGNAL)


def test_the_kernels_in_the_simulator():
    python(
        "-c",
        PYTEST_ON_ONE_CORE,
        "-q",
        "-p",
        "no:cacheprovider",
        ROOT / "tests/gpu/test_small_chunks.py",
    )


def test_the_command_makes_the_cpus_store_which_the_cpu_can_finish(shot, analyse, client, tmp_path):
    result = submit("run", shot, "-o", tmp_path / "gpu.zarr", *CUDA, env=SIMULATED)
    assert result.returncode == 0, result.stderr
    store, usual = xr.open_zarr(tmp_path / "gpu.zarr", chunks=None), analyse(shot, TINY)
    assert_store_accurate(store, 1, SIGNAL[:, 100:], FS, nfft=14)
    for name, variable in usual.variables.items():
        assert (store[name].attrs, store[name].dtype) == (variable.attrs, variable.dtype)
    (tmp_path / "gpu.zarr/coherence/c.1.0.0").unlink()
    assert intershot.fill(tmp_path / "gpu.zarr", client=client).complete


def test_the_benchmark_needs_no_other_packages_and_its_two_versions_are_right():
    output = python("-c", ONLY_WHAT_A_BARE_MACHINE_HAS, ROOT / "benchmarks/gpu_speed.py")
    assert len(re.findall("share of the allowed error", output)) == 2


def test_every_kernel_compiles_for_a100_and_h100_once_with_its_tile_in_registers(tmp_path):
    command = ROOT / "tests/support/cuda_ptx.py", 80, 90
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    facts, again = (json.loads(python(*command, env=environment)) for _ in range(2))
    sources = "".join(path.read_text() for path in (ROOT / "kernels/cuda").glob("*.py"))
    assert set(facts) == set(re.findall(r"@cuda\.jit\ndef (\w+)", sources))
    for name, builds in facts.items():
        assert [build["targets"] for build in builds] == [["sm_80"], ["sm_90"]], name
        assert [build["targets"] for build in again[name]] == [[], []], f"{name} was not cached"
        assert all(build["is_cubin"] for build in builds + again[name]), name
        assert all(build["n_taken"] == build["n_given"] for build in builds), name
    assert not any(build["has_local_memory"] for build in facts["sum_products"])
    for name in ("sum_products", "cross_phase", "pack_lags"):
        assert not any(build["has_float64"] for build in facts[name]), name


def test_a_kernel_compiles_without_the_alias_that_numpy_2_5_removed():
    script = (
        "import numpy\n"
        "vars(numpy).pop('row_stack', None)\n"
        "from intershot.kernels.cuda import machine_code, stft\n"
        "print(machine_code.to_ptx(stft.keep_phases, [('<f4', 5)] * 2, 90))"
    )
    assert ".entry" in python("-c", script, env=os.environ)


def test_without_a_gpu_a_run_is_refused_and_never_falls_back(shot, tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = submit("run", shot, "-o", tmp_path / "out.zarr", *CUDA, env=hidden)
    assert_refused(result, 'or set analysis.backend = "cpu"')
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.skipif(bool(importlib.util.find_spec("cupy")), reason="there may be a GPU")
def test_workers_without_a_gpu_stop_the_run_at_once(shot, analyse, capsys):
    with pytest.raises(
        intershot.IncompleteRunError, match=r"cannot use its GPU.*\[cuda\]"
    ) as caught:
        analyse(shot, TINY | {"analysis.backend": "cuda"})
    assert not caught.value.summary.chunks["done"] + caught.value.summary.chunks["failed"]
    assert "attempt" not in capsys.readouterr().err


def test_each_local_worker_has_its_own_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr("intershot.cluster.local.count_gpus", lambda: 2)
    config = ClusterConfig(dashboard_address="127.0.0.1:0")
    with connect(config, ClusterRequest(1, tmp_path, uses_gpus=True), None) as client:
        assert sorted(client.run(os.getenv, "INTERSHOT_GPU").values()) == ["0", "1"]


def test_an_allocations_gpu_workers_share_out_its_cores(monkeypatch, tmp_path):
    for name, value in {"ID": "1", "CPUS_PER_NODE": "128(x2)"}.items():
        monkeypatch.setenv(f"SLURM_JOB_{name}", value)
    config = ClusterConfig(kind="allocation", processes=4)
    n_nodes, n_workers, shape = allocation._size(
        config, ClusterRequest(500, tmp_path, uses_gpus=True)
    )
    assert (n_nodes, n_workers, shape.n_threads) == (2, 8, 32)


def test_a_cpu_run_imports_nothing_of_cuda():
    script = (
        "import sys, intershot._api.running, intershot.cluster.local\n"
        "from intershot.pipelines.config.model import Config\n"
        "from intershot.pipelines.engine.warm_up import warm_up\n"
        "warm_up(Config())\n"
        "print(*sys.modules)"
    )
    output = python("-c", script, env=os.environ)
    assert "intershot.kernels.cpu" in output
    assert not re.search(r"cupy|kernels\.cuda|numba\.cuda", output)
