"""Beyond a limit the refusal allocates nothing, and below it memory is bounded."""

import subprocess
import sys
import tracemalloc

import h5py
import pytest

from processes import assert_refused, submit_here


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
    arguments += [f"--set={it}" for it in settings]
    assert_refused(submit_here(*arguments), cause)  # and imports what it needs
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
