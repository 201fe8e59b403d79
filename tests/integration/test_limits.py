"""An input beyond a limit is refused at once, and below the limits memory is bounded."""

import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest

from intershot.pipelines.analysis.chunk import ChunkAnalyser
from intershot.pipelines.analysis.plan import plan_analysis
from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.timeline import Span
from intershot.pipelines.store.schema import array_specs
from intershot.pipelines.system.worker import chunks_at_once
from support.inputs import FS, correlated_noise
from support.processes import assert_refused, submit_here
from support.reference import assert_accurate, pair_statistics


@pytest.mark.parametrize(
    ("shape", "settings", "cause"),
    [
        ((20_000, 10**6), [], "over the limit of 16,384"),
        ((4000, 10**6), [], "8,002,000 pairs, over the limit of 5,000,000"),
        ((2, 10**12), [], "over 1,000,000 chunks"),
        ((192, 10**9), ["source.chunk_size=1e8"], "of memory, over the limit of 16"),
        (
            (192, 10**9),
            ["stft.overlap=0.999", "source.chunk_size=1e5"],
            "of memory, over the limit",
        ),
        ((2, 10**9), ["stft.nfft=1e8", "source.chunk_size=2e8"], "less than or equal to 4194304"),
    ],
)
def test_an_input_beyond_a_limit(tmp_path, shape, settings, cause):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("signal", shape, "f8", chunks=(1, 10_000)).attrs["fs"] = 1e6
    arguments = ["run", tmp_path / "in.h5", "-o", tmp_path / "out.zarr"]
    arguments += [f"--set={setting}" for setting in settings]
    assert_refused(submit_here(*arguments), cause)  # this first call also does the imports
    tracemalloc.start()
    try:
        submit_here(*arguments)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#" * 2**21, "over 1 MiB"),
        (b'{"a":' * 10**5, "not valid JSON"),
        (b"a=" + b"[" * 10**5, ""),
    ],
    ids=["large", "deep JSON", "deep TOML"],
)
def test_a_configuration_beyond_a_limit(tmp_path, content, cause):
    (tmp_path / "run.cfg").write_bytes(content)
    assert_refused(submit_here("config", tmp_path / "run.cfg"), cause, "run.cfg")


def test_1920_channels_are_worked_through_in_blocks():
    signal = correlated_noise(1920, 1024).astype(np.float32)
    config, diagnostic = Config(), Diagnostic(tuple(map(str, range(1920))), signal.dtype, FS)
    analysis = plan_analysis(config, diagnostic, make_window(config.stft), 1.0)
    specs = {spec.name: spec for spec in array_specs(analysis, [Span(0, 1024, 0)])}
    n_each = specs["coherence"].block_shape[1]
    analyser = ChunkAnalyser(analysis, n_each)
    next(analyser.analyse(signal).pair_groups)  # compiling takes memory too
    tracemalloc.start()
    try:
        groups = analyser.analyse(signal).pair_groups
        rows = [next(groups)["coherence"][-1] / 32767 for _ in range(4)]
        assert tracemalloc.get_traced_memory()[1] < 110e6  # all pairs would be 5,700 MB
    finally:
        tracemalloc.stop()
    for group, row in enumerate(rows, 1):
        ref, cmp = (side[group * n_each - 1] for side in np.triu_indices(1920))
        assert_accurate({"coherence": row}, pair_statistics(signal[ref], signal[cmp], FS))


def test_a_worker_analyses_large_chunks_one_at_a_time(client):
    counts = client.gather(client.map(chunks_at_once, [80 * 10**6, 300 * 10**6, 10**10]))
    assert counts == [6, 1, 1]


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from intershot._cli import commands\n"
        "for name in [[], *([name] for name in commands.commands)]:\n"
        "    commands([*name, '--help'], standalone_mode=False)\n"
        "print(sorted({'numpy', 'pydantic', 'dask', 'rich'} & sys.modules.keys()))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
    assert output.count("Usage:") > 10
    assert output.endswith("\n[]\n")
