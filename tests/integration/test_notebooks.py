"""The demo works as a newcomer runs it, and the notebooks run on its store."""

import json
import math
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
import xarray as xr

from intershot.pipelines.tools.synth import coils
from intershot.pipelines.tools.synth.plasma import TRUTH
from support.physics import Plasma, hump
from support.processes import submit

ON_ARRAYS, *NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def execute(path, folder):
    """Run a notebook in a real kernel, and return its printed text and its number of pictures."""
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit it without outputs"
    nbclient.execute(notebook, cwd=folder, timeout=200)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert "Warning" not in text
    return text, sum("image/png" in output.get("data", {}) for output in outputs)


def test_the_first_notebook_needs_only_arrays(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    text, n_pictures = execute(ON_ARRAYS, tmp_path)
    phase = float(text.partition("phase")[2].split()[0])
    assert phase == pytest.approx(2 * math.radians(25), abs=0.02)
    assert "n = 2\n" in text
    assert n_pictures == 2


@pytest.mark.timeout(600)
def test_the_demo_ends_with_its_report_and_the_notebooks_run_on_its_store(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("INTERSHOT_STORE", raising=False)
    result = submit("demo", cwd=tmp_path)
    try:
        assert result.returncode == 0, result.stderr
        folder = tmp_path / "intershot-demo"
        assert str(folder / "shot.zarr") in result.stdout
        assert result.stdout.rstrip().endswith(str(folder / "shot.report.html"))
        opened = xr.open_zarr(folder / "shot.zarr", chunks=None)
        assert opened.attrs["source"]["description"]["layout"] == "Delta BP"
        assert (opened.chunk_status == 1).all()
        check_the_report_is_the_truth(json.loads((folder / "shot.report.json").read_text()))

        (tmp_path / "notebooks").mkdir()
        first, island, turbulence, live = (
            execute(path, tmp_path / "notebooks") for path in NOTEBOOKS[:4]
        )
    finally:
        shutil.rmtree(tmp_path)  # over a gigabyte
    assert "flagged: GT0503 GT1107 GT1802 GT2206" in first[0]
    velocity = float(turbulence[0].partition("median velocity:")[2].split()[0])
    assert 1e3 * velocity == pytest.approx(TRUTH.turbulence_velocity_m_per_s, rel=0.01)
    assert "15: 15 done" in live[0]
    assert [n_pictures for _, n_pictures in (first, island, turbulence, live)] == [2, 6, 5, 1]


def check_the_report_is_the_truth(facts):
    faulty = {TRUTH.dead_channel, TRUTH.weak_channel, TRUTH.clipped_channel, TRUTH.noisy_channel}
    assert {channel["name"] for channel in facts["flagged_channels"]} == faulty
    modes = sorted(
        facts["modes"], key=lambda mode: (round(mode["frequency_hz"], -3), mode["t_end"])
    )
    expected = [(order, times) for order in (1, 2) for times in [(0.04, 0.16), (0.24, 0.28)]]
    for mode, (order, times) in zip(modes, expected, strict=True):
        assert mode["frequency_hz"] == pytest.approx(order * TRUTH.mode_frequency_hz, abs=20)
        assert (mode["t_start"], mode["t_end"]) == pytest.approx(times, abs=0.0025)  # half a ramp
        assert mode["k_z_rad_per_m"] == pytest.approx(order * TRUTH.mode_k_z_rad_per_m, rel=0.02)
        assert (mode["R"], mode["z"]) == pytest.approx((TRUTH.mode_radius_m, 0), abs=0.003)
        assert (mode["harmonic_of"] is not None) == (order == 2)


@pytest.mark.timeout(300)
def test_the_notebook_on_coils_follows_the_tearing_mode_until_it_locks(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    text, n_pictures = execute(NOTEBOOKS[4], tmp_path)
    assert f"reversed: {coils.TRUTH.reversed_channel}\n" in text
    assert f"n = {coils.TRUTH.tearing_n}, alternatives: []" in text
    t_lock = float(text.rpartition("locks at")[2].split()[0])
    assert t_lock == pytest.approx(coils.TRUTH.tearing_lock_s, abs=0.005)
    assert n_pictures == 3


@pytest.mark.timeout(300)
def test_the_island_study_finds_the_physics_that_its_files_were_made_with(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    (path,) = NOTEBOOKS[5:]
    text, n_pictures = execute(path, tmp_path)

    def number_after(words):
        return float(text.partition(words)[2].split()[0].rstrip(","))

    assert "m/n = 2/1 at 2.0 kHz\nseen by camera and coils" in text
    assert number_after("inversion at R =") == pytest.approx(2.1, abs=0.002)
    assert number_after("where q =") == pytest.approx(2, abs=0.02)
    assert number_after("at the X point:") > 0.88
    assert number_after("at the O point:") < 0.3
    assert (number_after("velocity:"), number_after("inside,")) == pytest.approx((3, 8), rel=0.03)
    assert n_pictures == 6


def test_the_notebooks_take_another_store_from_one_variable(store_of, monkeypatch, figures):
    plasma = Plasma(4).wave(31e3, k_z=-25).turbulence(hump(70e3, 20e3), velocity=8e3)
    monkeypatch.setenv("INTERSHOT_STORE", str(store_of(plasma)))
    names = {}
    for path in NOTEBOOKS[:3]:
        cells = nbformat.read(path, as_version=4).cells
        exec("\n".join(cell.source for cell in cells if cell.cell_type == "code"), names)
        assert ("import intershot" in path.read_text()) == (path != NOTEBOOKS[0])
    assert names["frequency"] == pytest.approx(31e3, abs=20)
    assert names["velocity"].median() == pytest.approx(8e3, rel=0.02)
