"""The command line's help, and what it refuses before a cluster starts."""

import os
import subprocess
import sys

import click
import pytest

from intershot._cli import commands
from support.inputs import correlated_noise, ecei_counts, snapshot, write_kstar, write_npz
from support.processes import assert_refused, submit_here


@pytest.fixture
def shot(tmp_path):
    return write_npz(tmp_path / "in.npz", correlated_noise(3, 30_100))


def test_every_command_and_option_has_help():
    for command in commands.commands.values():
        assert command.help, command.name
        for parameter in command.params:
            if isinstance(parameter, click.Option):
                assert parameter.help, (command.name, parameter.name)


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from intershot._cli import commands\n"
        "for name in ['', *commands.commands]:\n"
        "    commands([*name.split(), '--help'], standalone_mode=False)\n"
        "print('Imported:', *{'numpy', 'pydantic', 'distributed', 'zarr'} & set(sys.modules))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert result.stdout.endswith("Imported:\n"), result.stdout[-100:] + result.stderr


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


def test_synth_never_replaces_a_measurement(tmp_path):
    path = write_kstar(tmp_path / "shot.h5", ecei_counts(2, 7000))
    before = snapshot(tmp_path)
    assert_refused(submit_here("synth", "-o", path, "--overwrite"), "not a synthetic shot")
    assert snapshot(tmp_path) == before
