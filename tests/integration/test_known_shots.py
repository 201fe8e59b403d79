"""The report on shots that were not made here: three real ones, and synthetic cases.

The real shots' answers are model-labelled: they were read from spectrograms. The recordings are
from fusion-flap's nti-wavelet-tools.
"""

import subprocess
import sys

import numpy as np
import pytest
import scipy.io

import intershot


@pytest.fixture
def report_of(client, tmp_path):
    def report(path, **settings):
        settings = {"analysis.statistics": []} | settings
        run = intershot.run(path, tmp_path / f"{path.stem}.zarr", settings=settings, client=client)
        return intershot.report(run.store, tmp_path / "report.html")

    return report


@pytest.fixture
def case(public_data, tmp_path):
    def write(name, file=None):
        if not (path := tmp_path / f"{file or name}.npz").exists():
            script = public_data("cases/modes.py")
            subprocess.run([sys.executable, script, tmp_path, name], check=True, timeout=120)
        return path

    return write


def column(entries, key):
    return [entry[key] for entry in entries]


def near(modes, hertz, share=0.1):
    chosen = [mode for mode in modes if abs(mode["frequency_hz"] / hertz - 1) < share]
    return sorted(chosen, key=lambda mode: mode["t_start"])


def test_sawteeth_and_their_precursor_in_ece(report_of, public_data):
    facts = report_of(public_data("data/aug_25091_ece.nc"))
    assert column(facts["events"], "kind") == ["crash", "crash"]
    assert column(facts["events"], "time") == pytest.approx([2.442, 2.483], abs=1e-3)
    precursor, before, *harmonics = facts["modes"]
    assert precursor["behaviour"] == "slowing"
    assert (precursor["t_start"], precursor["t_end"]) == pytest.approx((2.447, 2.483), abs=1.5e-3)
    assert precursor["frequency_start_hz"] > 4.4e3
    assert precursor["frequency_end_hz"] == pytest.approx(2.3e3, abs=100)
    assert before["t_end"] == pytest.approx(2.442, abs=1e-3)
    assert set(column(harmonics, "harmonic_of")) == {0}
    orders = [round(mode["frequency_end_hz"] / 2.25e3) for mode in harmonics]
    assert orders[:3] == [2, 3, 4]


def test_a_chirp_in_soft_x_rays(report_of, public_data):
    facts = report_of(public_data("data/aug_30951_sxr.mat"))
    chirp = max(
        facts["modes"], key=lambda mode: mode["frequency_hz"] * (mode["t_end"] - mode["t_start"])
    )
    assert chirp["behaviour"] == "chirping"
    assert chirp["t_start"] == pytest.approx(0.6373, abs=1e-4)
    assert 0.6387 <= chirp["t_end"] < 0.6395  # It fades slowly.
    assert chirp["frequency_start_hz"] == pytest.approx(98e3, rel=0.06)
    assert chirp["frequency_end_hz"] == pytest.approx(78e3, rel=0.03)
    # The many steady lines are pick-up. Below 30 kHz, bursts of ringing pass for modes.
    assert [mode for mode in facts["modes"] if mode["frequency_hz"] > 30e3] == [chirp]


def test_a_burst_pick_up_and_a_weak_mode_in_coils(report_of, public_data, tmp_path):
    saved = scipy.io.readsav(public_data("data/aug_23418_mirnov.sav"))
    angles = {name: saved[name] for name in ("phi", "theta")}
    np.savez(tmp_path / "coils.npz", signal=saved["data"], time=saved["timeax"], **angles)
    facts = report_of(tmp_path / "coils.npz")
    assert column(facts["events"], "time") == pytest.approx([3.32476], abs=1e-4)
    lines = np.round(column(facts["pickup"], "frequency_hz"), -3)
    assert set(lines) >= {450e3, 500e3, 550e3, 650e3, 750e3, 850e3, 950e3}
    assert max(column(facts["modes"], "frequency_hz")) < 400e3
    (mode,) = near(facts["modes"], 218.8e3, 0.03)
    assert (mode["t_start"], mode["t_end"]) == pytest.approx((3.3236, 3.3244), abs=2e-4)
    assert (mode["n"], mode["n_runner_up"] % 6) == (-9, 3)


def test_a_slow_mode_under_a_fast_digitiser(report_of, case):
    (mode,) = report_of(case("slow_mode"))["modes"]
    assert (mode["behaviour"], mode["n"]) == ("steady", 1)
    assert (mode["frequency_hz"], mode["rms"]) == pytest.approx((3e3, 0.707), rel=0.01)


def test_a_short_chirp(report_of, case):
    (mode,) = report_of(case("short_chirp"))["modes"]
    assert (mode["behaviour"], mode["t_start"]) == ("chirping", pytest.approx(2.2e-3, abs=5e-5))
    ends = mode["frequency_start_hz"], mode["frequency_end_hz"]
    assert ends == pytest.approx((100e3, 79e3), rel=0.04)


def test_a_broad_mode(report_of, case):
    (mode,) = report_of(case("broad_mode"))["modes"]
    assert (mode["behaviour"], mode["n"]) == ("broad", -2)
    assert (mode["frequency_hz"], mode["bandwidth_hz"]) == pytest.approx((40e3, 12e3), abs=1.5e3)
    assert (mode["t_start"], mode["t_end"]) == pytest.approx((0.02, 0.1), abs=0.002)


def test_a_short_mode_and_a_reversed_coil(report_of, case):
    facts = report_of(case("short_mode"))
    (mode,) = facts["modes"]
    assert (mode["n"], facts["reversed_channels"]) == (3, ["MP5"])
    assert (mode["frequency_hz"], mode["rms"]) == pytest.approx((15e3, 0.707), rel=0.02)
    assert (mode["t_start"], mode["t_end"]) == pytest.approx((0.04, 0.06), abs=2e-4)


def test_rounding_residue_is_flagged_and_is_no_mode(report_of, case):
    facts = report_of(case("rounding_residue"))
    assert (facts["modes"], len(facts["flagged_channels"])) == ([], 2)


def test_a_tokamak_shot_in_its_coils(report_of, case):
    facts = report_of(case("tokamak", "tokamak_coils"))
    modes = facts["modes"]
    assert len(modes) == 17
    assert (modes[0]["behaviour"], modes[0]["n"]) == ("locking", 1)
    assert (modes[0]["t_start"], modes[0]["t_lock"]) == pytest.approx((0.5, 0.85), abs=0.002)
    assert modes[1]["n"] == 2
    assert (modes[1]["t_start"], modes[1]["t_end"]) == pytest.approx((0.3, 0.7), abs=0.002)
    precursors, fishbones = near(modes, 11e3), near(modes[2:], 19.5e3)
    assert column(precursors, "t_end") == pytest.approx(0.05 * np.arange(1, 6), abs=3e-4)
    assert column(fishbones, "t_start") == pytest.approx(0.105 + 0.025 * np.arange(6), abs=5e-4)
    assert set(column(fishbones, "behaviour")) == {"chirping"}
    for repeats in (precursors, fishbones):
        assert (len(set(column(repeats, "group"))), set(column(repeats, "n"))) == (1, {1})
    alfven = sorted(near(modes, 142e3), key=lambda mode: mode["frequency_hz"])
    assert column(alfven, "n") == [3, 4, 5, 6]
    assert column(alfven, "t_end") == pytest.approx([0.45] * 4, abs=0.002)
    assert column(facts["pickup"], "frequency_hz") == pytest.approx([33e3, 66e3, 99e3], abs=5)
    assert column(facts["events"], "time") == pytest.approx(0.32 + 0.023 * np.arange(13), abs=1e-4)


def test_the_same_shot_in_its_ece(report_of, case):
    facts = report_of(case("tokamak", "tokamak_ece"))
    crashes = [event for event in facts["events"] if event["kind"] == "crash"]
    assert column(crashes, "time") == pytest.approx(0.05 * np.arange(1, 6), abs=1e-4)
    assert column(crashes, "inversion_radius_m") == pytest.approx([1.82] * 5, abs=0.01)
    islands = [mode for mode in facts["modes"] if mode["t_start"] > 0.26]
    assert column(islands, "R") == pytest.approx([2.03, 1.93], abs=0.005)
    assert islands[0]["t_lock"] == pytest.approx(0.85, abs=0.002)
    assert column(facts["pickup"], "frequency_hz") == pytest.approx([33e3], abs=5)
