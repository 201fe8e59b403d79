"""One report on the coils, the radiometer and the camera of a shot whose physics is known."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

import intershot
from intershot import InputError
from intershot._cli import commands
from intershot._report.wording import digest
from intershot.pipelines.core.status import ChunkStatus
from support.equilibria import write_geqdsk

LENGTH, AXIS, K_Z, LATE = 0.1, 1.68, 8.0, 2.5
PHI = np.deg2rad([0, 17, 49, 95, 140, 200, 251, 310])
ECE_R = np.linspace(1.7, 2.15, 16)
CAMERA_R, CAMERA_Z = (
    np.tile(np.linspace(2.1, 1.96, 6), 4),
    np.repeat(np.linspace(-0.03, 0.06, 4), 6),
)
# Each has n, its frequency, its start and end, and its radius. q is 2 and 1.5 at the islands.
TWO_ONE, THREE_TWO = (1, 7e3, 0.03, 0.09, 2.03), (2, 22e3, 0.01, 0.06, 1.93)
KINK, FAST = (1, 11.5e3, 0.005, 0.04, 1.78), (4, 150e3, 0.02, 0.08, None)
ELMS, PICKUP_HZ = [0.066, 0.077, 0.094], 33e3


def wave(mode, t, lag):
    _, hertz, start, end, _ = mode
    gate = np.clip(np.minimum(t - start, end - t) / 1e-3, 0, 1)
    return gate * np.cos(2 * np.pi * hertz * t - lag)


def temperature(t, radii, heights):
    """Islands change sign at their radius, and the kink does not."""
    total = 0
    for mode in (TWO_ONE, THREE_TWO, KINK):
        u = (radii[:, None] - mode[4]) / 0.04
        shape = (1 if mode is KINK else 2 * u) * np.exp(-u * u)
        total = total + shape * wave(mode, t, K_Z * heights[:, None])
    return total


def after_elms(t, decay):
    return sum((t >= at) * np.exp(-np.abs(t - at) / decay) for at in ELMS)


def recording(signal, t, names, units, **places):
    coordinates = {"channel": names, "time": t} | {k: ("channel", v) for k, v in places.items()}
    return xr.DataArray(signal, coordinates, ("channel", "time"), attrs={"units": units})


def coil_signal(t, noise):
    signal = sum(wave(it, t, it[0] * PHI[:, None]) for it in (TWO_ONE, THREE_TWO, KINK, FAST))
    signal += 0.2 * noise((8, t.size)) * (1 + 150 * after_elms(t, 2e-4))
    return signal + 0.3 * np.sin(2 * np.pi * PICKUP_HZ * t)


@pytest.fixture(scope="module")
def folder(client, tmp_path_factory):
    """Three stores and an equilibrium. The camera's clock is LATE, and two share a channel name."""
    folder, noise = tmp_path_factory.mktemp("joint"), np.random.default_rng(1).standard_normal
    t = np.arange(round(LENGTH * 1e6)) / 1e6
    names = ["1", *(f"MP{it}" for it in range(2, 9))]
    coils = recording(1e-3 * coil_signal(t, noise), t, names, "T/s", phi=PHI)
    t = t[::5] + 1.3e-6
    signal = 1000 + 30 * temperature(t, ECE_R, 0 * ECE_R) + 5 * noise((16, t.size))
    signal += 4 * np.sin(2 * np.pi * PICKUP_HZ * t)
    signal -= 150 * after_elms(t, 3e-3) * np.exp(-(((ECE_R[:, None] - 2.15) / 0.05) ** 2))
    names = ["1", *(f"ECE{it}" for it in range(2, 17))]
    ece = recording(signal, t, names, "eV", R=ECE_R, z=0 * ECE_R)
    t = np.arange(round(LENGTH * 3e5)) / 3e5
    signal = 2 + 0.04 * temperature(t, CAMERA_R, CAMERA_Z) + 0.02 * noise((24, t.size))
    names = [f"GT{row:02}{column:02}" for row in range(1, 5) for column in range(1, 7)]
    camera = recording(signal, t + LATE, names, "V", R=CAMERA_R, z=CAMERA_Z)
    for name, data in {"coils": coils, "ece": ece, "camera": camera}.items():
        settings = {"analysis.statistics": [], "source.normalise": name == "camera"}
        intershot.run(data, folder / f"{name}.zarr", settings=settings, client=client)
    R, z = np.linspace(1.0, 2.4, 65), np.linspace(-0.7, 0.7, 65)
    psi = (R[:, None] - AXIS) ** 2 + z**2
    q = 0.92 + 9 * np.linspace(0, 0.52**2, 65)
    write_geqdsk(folder / "g", R, z, psi, (AXIS, 0), 0.52**2, q, time=50)
    return folder


@pytest.fixture(scope="module")
def stores(folder):
    return [folder / f"{name}.zarr" for name in ("coils", "ece", "camera")]


@pytest.fixture(scope="module")
def facts(folder, stores):
    options = {"offsets": [0, 0, -LATE], "equilibrium": folder / "g"}
    return intershot.report(stores, folder / "all.html", json=folder / "all.json", **options)


def entry(facts, mode):
    (found,) = [it for it in facts["modes"] if abs(it["frequency_hz"] / mode[1] - 1) < 0.02]
    return found


def test_each_mode_has_one_entry_with_the_best_of_each_diagnostic(facts):
    assert len(facts["modes"]) == 4
    for mode in (TWO_ONE, THREE_TWO, KINK, FAST):
        found = entry(facts, mode)
        assert found["n"] == mode[0]
        assert (found["t_start"], found["t_end"]) == pytest.approx(mode[2:4], abs=3e-3)
        assert found["R"] == (mode[4] and pytest.approx(mode[4], abs=0.01))
    island = entry(facts, TWO_ONE)
    assert list(island["seen_by"]) == ["coils", "ece", "camera"]
    assert island["inversion_radius_m"] == pytest.approx(2.03, abs=0.005)
    assert island["k_z_rad_per_m"] == pytest.approx(K_Z, rel=0.05)
    assert entry(facts, KINK)["inversion_radius_m"] is None
    assert list(entry(facts, FAST)["seen_by"]) == ["coils"]


def test_q_names_m(facts):
    named = [entry(facts, mode) for mode in (TWO_ONE, THREE_TWO, KINK, FAST)]
    assert [it["m"] for it in named] == [2, 3, 1, None]
    assert [it["m_from_q"] for it in named] == [True, True, True, False]
    assert named[0]["q"] == pytest.approx(0.92 + 9 * 0.35**2, abs=0.04)
    assert re.search(r"m/n = 3/2 mode .* inverts at R = 1\.93 m, where q = 1\.\d\d", digest(facts))


def test_a_size_comes_with_its_own_units(facts):
    assert facts["units"] == "mixed"
    fast = entry(facts, FAST)
    assert (fast["units"], fast["rms"]) == ("T/s", pytest.approx(1e-3 / np.sqrt(2), rel=0.1))
    own = {report["name"]: report for report in facts["diagnostics"]}
    for mode in facts["modes"]:
        report, indices = own[mode["diagnostic"]], mode["seen_by"][mode["diagnostic"]]
        assert mode["rms"] in [report["modes"][index]["rms"] for index in indices]
        assert mode["units"] == report["units"]


def test_events_and_pickup_are_listed_once(facts):
    assert [it["time"] for it in facts["events"]] == pytest.approx(ELMS, abs=3e-4)
    assert {(it["kind"], *it["seen_by"]) for it in facts["events"]} == {("burst", "coils", "ece")}
    assert {"coils:1", "ECE16"} <= set(facts["events"][0]["channels"])
    (line,) = facts["pickup"]
    assert line["frequency_hz"] == pytest.approx(PICKUP_HZ, rel=1e-3)
    assert list(line["seen_by"]) == ["coils", "ece"]


def test_the_json_keeps_the_keys_of_one_store_and_the_manual_has_the_new_ones(folder, facts):
    single = intershot.report(folder / "coils.zarr")
    assert facts["format_version"] == 1
    assert json.loads((folder / "all.json").read_text()) == facts
    assert facts["time_range"] == pytest.approx([0, LENGTH], abs=1e-5)
    assert (facts["n_channels"], facts["chunks"]["done"]) == (48, list(range(15)))
    manual = (Path(__file__).parents[2] / "docs/report.md").read_text()
    for old, new in [
        (single, facts),
        *((single[it][0], facts[it][0]) for it in ("modes", "events", "pickup")),
    ]:
        assert old.keys() <= new.keys()
        assert [key for key in new if f"`{key}`" not in manual] == []


def test_the_page_shows_a_mode_under_one_letter_in_each_diagnostic(folder, facts):
    page, index = (folder / "all.html").read_text(), facts["modes"].index(entry(facts, TWO_ONE))
    captions = re.findall(rf'"letter">(\w)</b> (\w+): [^<]*\(mode {index} in', page)
    assert [name for _, name in captions] == ["coils", "ece", "camera"]
    assert len({letter for letter, _ in captions}) == 1


def test_a_combination_has_the_same_modes_over_its_common_time(folder, stores, figures):
    shot = intershot.combine(*stores, offsets=[0, 0, -LATE], equilibrium=folder / "g")
    modes = shot.intershot.modes().sortby("frequency")
    np.testing.assert_allclose(modes.frequency, [7e3, 11.5e3, 22e3, 150e3], 0.01)
    np.testing.assert_array_equal([modes.n, modes.m], [[1, 1, 2, 4], [2, 1, 3, np.nan]])
    late = shot.intershot.modes(time=(0.045, 0.065), band=(5e3, 15e3), channels=["coils", "ece"])
    assert (late.sizes["mode"], late.sizes["channel"]) == (1, 24)
    assert late.t_start.item() == pytest.approx(0.045, abs=2e-3)
    amplitude, _ = shot.intershot.plot.mode(band=(6e3, 8e3))
    assert len(amplitude.collections[0].get_array()) == 24


def test_one_store_with_both_n_and_a_radius_gets_m(folder):
    t = np.arange(20_000) / 2e5
    u = (ECE_R[:, None] - 1.93) / 0.1
    signal = u * np.exp(-u * u) * wave(THREE_TWO, t, 0)
    signal = np.vstack([signal, wave(THREE_TWO, t, 2 * PHI[:, None])])
    signal += 0.05 * np.random.default_rng(0).standard_normal(signal.shape)
    blank = np.full(16, np.nan)
    places = {"R": [*ECE_R, *blank[:8]], "z": [*0 * ECE_R, *blank[:8]], "phi": [*blank, *PHI]}
    data = recording(signal, t, list(map(str, range(24))), "V", **places)
    modes = intershot.analyse(data, equilibrium=folder / "g").intershot.modes()
    assert (modes.n.item(), modes.m.item(), modes.m_from_q.item()) == (2, 3, True)


def test_an_alias_and_a_neighbour_are_told_apart():
    """A radiometer without a low-pass filter sees 150 kHz at 50 kHz, and 7.6 kHz is not 7 kHz."""
    noise, t = np.random.default_rng(2).standard_normal, np.arange(100_000) / 1e6
    signal = wave(FAST, t, 4 * PHI[:, None]) + wave(TWO_ONE, t, PHI[:, None])
    coils = recording(signal + 0.2 * noise(signal.shape), t, list("abcdefgh"), "T/s", phi=PHI)
    t, lags = t[::5], 5 * ECE_R[:, None]
    signal = wave(FAST, t, lags) + wave((1, 7.6e3, *TWO_ONE[2:]), t, lags)
    ece = recording(signal + 0.2 * noise(signal.shape), t, list(map(str, range(16))), "eV")
    shot = intershot.combine(intershot.analyse(ece), intershot.analyse(coils))
    modes = shot.intershot.modes().sortby("frequency")
    np.testing.assert_allclose(modes.frequency, [7e3, 7.6e3, 150e3], 0.01)
    assert modes.cross_phase.notnull().sum("channel").values.tolist() == [8, 16, 24]


def test_a_single_channel_counts_for_the_modes_that_it_sees(client, stores, tmp_path):
    """The loop has its own rate and clock. It sees the 2/1, the ELMs and a line beside the 3/2."""
    t = np.arange(70_000) / 7e5
    noise = np.random.default_rng(3).standard_normal(t.size) * (1 + 50 * after_elms(t, 2e-4))
    signal = 50 + wave(TWO_ONE, t, 1) + 20 * np.cos(2 * np.pi * 22.6e3 * t) + noise
    loop = tmp_path / "loop.zarr"
    data = recording([signal], t + LATE, ["L"], "V")
    intershot.run(data, loop, settings={"analysis.statistics": []}, client=client)
    facts = intershot.report([loop, stores[1]], offsets=[-LATE, 0])
    assert entry(facts, TWO_ONE)["seen_by"]["loop"] == []
    assert sum("loop" in mode["seen_by"] for mode in facts["modes"]) == 1
    assert [list(entry(facts, it)["seen_by"]) for it in (THREE_TWO, KINK)] == [["ece"], ["ece"]]
    assert facts["headline"] in digest(facts)


def test_bad_channels_clocks_and_unfinished_stores(stores, tmp_path):
    unfinished, empty = (shutil.copytree(stores[1], tmp_path / name) for name in ("ece", "none"))
    zarr.open_array(unfinished / "chunk_status")[1] = 0
    zarr.open_array(empty / "chunk_status")[:] = ChunkStatus.MISSING
    page, bad = tmp_path / "page.html", ["ece:1", "0101"]
    facts = intershot.report([empty, unfinished, stores[2]], page, bad_channels=bad)
    assert [it["name"] for it in facts["flagged_channels"]] == ["ece:1", "GT0101"]
    assert not facts["complete"]
    assert all(len(mode["seen_by"]) == 1 for mode in facts["modes"])
    for note in ("no time in common", "ece: The store is incomplete", "none: No chunk has been"):
        assert note in page.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bad_channels": "1"}, "coils:1 or ece:1"),
        ({"bad_channels": "MP99"}, "not among the 48 channels"),
        ({"offsets": [0, 1]}, "a list of 3 times"),
        ({"equilibrium": "nowhere"}, "nowhere"),
    ],
)
def test_a_bad_argument_is_refused(stores, options, message):
    with pytest.raises(InputError, match=message):
        intershot.report(stores, **options)


def test_nothing_is_written_into_any_store(stores):
    with pytest.raises(InputError, match="inside a store"):
        intershot.report(stores, stores[2] / "page.html")
    with pytest.raises(InputError, match="is empty"):
        intershot.report([])


def test_the_command_takes_several_stores(folder, stores):
    arguments = ["report", *map(str, stores[:2]), "--equilibrium", str(folder / "g")]
    result = CliRunner().invoke(commands, [*arguments, "--names", "mirnov,ece", "--offsets", "0,0"])
    assert "An m/n = 2/1 mode" in result.output
    assert "mirnov, ece" in (folder / "coils+ece.report.html").read_text()
    assert not (folder / "coils.report.html").exists()


def test_the_manuals_example_runs(folder, figures, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("coils", "ece"):
        (tmp_path / f"{name}.zarr").symlink_to(folder / f"{name}.zarr")
    page, names = (Path(__file__).parents[2] / "docs/combining.md").read_text(), {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    assert names["mean"].coherence.sel(frequency=7e3, method="nearest") > 0.5
