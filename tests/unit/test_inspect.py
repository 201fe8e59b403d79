"""What `submit-workflow inspect` says about an input."""

import re

import numpy as np

from support.inputs import FS, correlated_noise, ecei_counts, snapshot, write_kstar
from support.processes import assert_refused, submit_here


def rows(result):
    assert result.returncode == 0, result.stderr
    return dict(re.split(r"\s\s+", line, maxsplit=1) for line in result.stdout.splitlines())


def test_it_says_what_was_understood_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kstar(tmp_path / "in.h5", ecei_counts(16, 26_000), TriggerTime=[-0.012, 0.03, 9])
    before = snapshot(tmp_path)
    result = submit_here("inspect", "in.h5", "--set=source.channels=0101-0204")
    found = rows(result)
    assert found["Layout"] == "KSTAR ECEI, device GT"
    assert found["Channels"].startswith("8: GT0101")
    assert (found["Sample rate"], found["Time span"]) == ("500000 Hz", "-0.012 to 0.07 s")
    assert found["Between gaps"] == "-0.012 to 0.018 s, 0.048 to 0.07 s"
    assert found["Dark window"] == "-0.011 to -0.001 s"
    assert found["Chunks"] == "4 of up to 10,000 samples (0.02 s)"
    assert found["Results"].endswith("for 36 pairs")
    assert "set source.shot" in result.stderr
    assert "Dashboard" not in result.stderr
    assert snapshot(tmp_path) == before


def test_it_names_a_generic_files_variables_even_if_the_analysis_is_refused(tmp_path):
    np.savez(tmp_path / "in.npz", te=correlated_noise(2, 600), time_ms=np.arange(600) / FS * 1e3)
    result = submit_here("inspect", tmp_path / "in.npz")
    assert_refused(result, "Lower stft.nfft")
    assert "signal from te; time from time_ms in ms" in result.stdout


def test_a_stream_is_not_dialled():
    assert_refused(submit_here("inspect", "stream://127.0.0.1:1"), "only a run can receive")
