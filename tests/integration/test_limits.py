"""An input beyond a limit is refused at once, and below the limits memory is bounded."""

import itertools
import json
import struct
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from intershot.pipelines.analysis.chunk import ChunkAnalyser
from intershot.pipelines.analysis.plan import plan_analysis, select_pairs
from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.config.model import Config, PairLists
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
        (b"a." * 10**5 + b"a=1", "dotted parts"),
        (b"[" + b"'a' . \"b\" ." * 10**4 + b"a]", "dotted parts"),
        (b"a={" + b"a." * 10**5 + b"a=1}", "dotted parts"),
        (b"".join(b"k%d.a.a.a.a=1\n" % number for number in range(10**4)), "dotted parts"),
    ],
    ids=["large", "deep JSON", "deep TOML", "key", "quoted header", "inline key", "many keys"],
)
def test_a_configuration_beyond_a_limit(tmp_path, content, cause):
    (tmp_path / "run.cfg").write_bytes(content)
    assert_refused(submit_here("config", tmp_path / "run.cfg"), cause, "run.cfg")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"a." * 10**5: 1}, "nested too deeply"),
        ({f"stft.k{number}": 1 for number in range(1000)}, "990 more mistakes"),
        ({"a" * 10**5: 1}, "Unknown setting"),
        ({"stft.nfft": "a" * 10**5}, "stft.nfft"),
        ({"source.channels": ["0101-9999"] * 40_000}, "over the limit of 32,768"),
        ({"source.geometry": "${" * 10**5}, "too many"),
        ({"diagnostic": {"datasource": {"channel_range": ["0101-9999"] * 200}}}, "no longer"),
    ],
)
def test_outsize_settings_get_a_short_refusal(tmp_path, settings, cause):
    (tmp_path / "run.json").write_text(json.dumps(settings))
    result = submit_here("config", tmp_path / "run.json")
    assert_refused(result, cause)
    assert len(result.stderr) < 1000


def test_outsize_values_of_set():
    assert_refused(submit_here("config", "--set", "a={" + "a." * 10**4 + "a=1}"), "dotted parts")
    assert_refused(submit_here("config", "--set", "stft.nfft=" + "1" * 5000), "stft.nfft")


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_dots_in_text_and_comments_are_no_keys(tmp_path, quote):
    dotted = "a." * 50
    (tmp_path / "run.toml").write_text(f"# it's {dotted}\nwatch.pattern = {quote}#{dotted}{quote}")
    assert load_config(tmp_path / "run.toml").watch.pattern == f"#{dotted}"


def inspect_in_little_memory(path, *arguments):
    submit_here("inspect", path, *arguments)  # this first call does the imports
    tracemalloc.start()
    try:
        result = submit_here("inspect", path, *arguments)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    return result


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("channel", (2,), "S1000000000"),
        ("channel", (2, 10**9), "S1"),
        ("channel", (2,), ("f8", 10**8)),
        ("t_start", (1,), "S1000000000"),
        ("signal", (2000,), [("time", "f8"), ("Te", "f8"), ("remark", "S1000000000")]),
    ],
)
def test_a_header_that_declares_gigabytes_of_text(tmp_path, name, shape, dtype):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset(name, shape, np.dtype(dtype))
        if name != "signal":
            file["signal"], file.attrs["fs"] = correlated_noise(2, 2000), FS
    assert_refused(inspect_in_little_memory(tmp_path / "in.h5"), f"'{name}' declares")
    if name == "channel":
        remedy = "--set=source.channel_names=numbered"
        assert inspect_in_little_memory(tmp_path / "in.h5", remedy).returncode == 0


def test_integers_that_were_never_written_are_not_searched(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        signal = file.create_dataset("signal", (2, 10**12), "i2", chunks=(1, 10_000))
        signal.attrs.update(fs=1e6, valid_min=-5)
    assert_refused(inspect_in_little_memory(tmp_path / "in.h5"), "over 1,000,000 chunks")


def test_linked_groups_do_not_multiply_without_end(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["signal"], file.attrs["fs"] = correlated_noise(2, 2000), FS
        for level in range(30):  # the last group has 2**30 names
            below = file.create_group(str(level + 1))
            file.require_group(str(level)).update(left=below, right=below)
    assert "(2, 2000)" in submit_here("inspect", tmp_path / "in.h5").stdout


@pytest.mark.parametrize("value", [{"a": 1}, np.array([["a", "b"]], object)])
def test_a_matlab_struct_or_cell_that_declares_millions_of_elements(tmp_path, value):
    path = tmp_path / "in.mat"
    scipy.io.savemat(path, {"notes": value, "signal": correlated_noise(2, 2000), "fs": FS})
    with path.open("r+b") as file:
        file.seek(160)  # the first variable's dimensions
        file.write(struct.pack("=2i", 10_000, 10_000))
    assert "(2, 2000)" in inspect_in_little_memory(path).stdout


_SOME = st.lists(st.sampled_from("abcd"), min_size=1, max_size=3)


@given(st.lists(st.builds(PairLists, ref=_SOME, cmp=_SOME, both_orders=st.booleans()), min_size=1))
def test_lists_of_pairs_keep_the_first_of_each_repeat(tables):
    expected = []
    for table in tables:
        for pair in itertools.product(table.ref, table.cmp):
            if pair not in expected and (table.both_orders or pair[::-1] not in expected):
                expected.append(pair)
    ref, cmp = select_pairs(tuple(tables), Diagnostic(tuple("abcd"), np.dtype(float), FS))
    assert [("abcd"[i], "abcd"[j]) for i, j in zip(ref, cmp, strict=True)] == expected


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
