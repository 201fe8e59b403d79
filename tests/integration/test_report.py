"""`intershot.report` and its command. tests/system/test_report_page.py opens the page."""

import json
import re
import shutil

import numpy as np
import pytest
import zarr

import intershot
from intershot.pipelines.tools.synth.coils import TRUTH
from support.inputs import snapshot
from support.physics import Plasma
from support.processes import assert_refused, submit_here
from support.reports import NEIGHBOURS, two_mode_plasma


@pytest.fixture(scope="module")
def store(store_of):
    return store_of(two_mode_plasma(), NEIGHBOURS)


def test_an_unfinished_store_says_so_and_a_mode_goes_on_through_a_lost_chunk(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "shot.zarr")
    zarr.open_array(copy / "chunk_status")[:] = [1, 1, 1, 2, 1, 0]
    facts = intershot.report(copy)
    assert (facts["complete"], facts["chunks"]["missing"]) == (False, [3])
    times = [(mode["t_start"], mode["t_end"]) for mode in facts["modes"]]
    np.testing.assert_allclose(times, [(0, 0.1), (0.04, 0.1)], atol=1 / 20e3)

    zarr.open_array(copy / "chunk_status").with_config({"write_empty_chunks": True})[:] = 0
    assert submit_here("report", copy).returncode == 0
    assert "Incomplete: 6 chunks (6 pending)" in (tmp_path / "shot.report.html").read_text()


def test_a_mode_that_keeps_returning_is_listed_each_time_and_drawn_once(store_of, tmp_path):
    plasma = Plasma(26, 2, 2)
    for start in np.arange(13) * 0.04:
        plasma.wave(20e3, 3, 20, (start, start + 0.02))
    facts = intershot.report(store_of(plasma), tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    starts = sorted(mode["t_start"] for mode in facts["modes"])
    np.testing.assert_allclose(starts, np.arange(13) * 0.04, atol=3 / 20e3)
    assert page.count('<polygon class="bold"') >= 13  # A close-up draws some of them again.
    assert re.findall(r'alt="The structure of mode (.)"', page) == ["A"]
    assert "A mode came 13 times at 20" in page


def test_clipped_channels_are_searched(store_of):
    plasma = Plasma(1, 2, 1).wave(20e3, 2, during=(0.005, 0.015))
    plasma.signal = np.minimum(plasma.signal, 1)
    facts = intershot.report(store_of(plasma))
    assert [channel["flags"] for channel in facts["flagged_channels"]] == [{"clipped": 1}] * 2
    assert facts["modes"][0]["frequency_hz"] == pytest.approx(20e3, abs=50)
    assert facts["searched"]["n_channels"] == 2
    assert "Most channels are clipped" in facts["notes"][0]


def test_a_shot_whose_channels_are_all_dead_says_that_nothing_was_searched(store_of, tmp_path):
    facts = intershot.report(store_of(Plasma(1, 2, 1, noise=0)), tmp_path / "r.html")
    assert (facts["modes"], facts["searched"]) == ([], None)
    assert "nothing was searched" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nothing.zarr"], "does not exist"),
        (["shot.zarr", "-o", "shot.h5"], "left alone"),
        (["shot.zarr", "-o", "."], "is a folder"),
        (["shot.zarr", "--json", "shot.zarr/zarr.json"], "inside a store"),
        (["shot.zarr", "-o", "a.html", "--json", "a.html"], "cannot both"),
        (["shot.zarr", "--json", "a.json", "-o", "/proc/a.html"], "Cannot write"),
        (["shot.zarr", "--bad-channels", "r9c9"], "r9c9"),
    ],
)
def test_a_bad_command_exits_2_and_changes_nothing(store, tmp_path, monkeypatch, arguments, cause):
    shutil.copytree(store, tmp_path / "shot.zarr")
    (tmp_path / "shot.h5").write_text("a measurement")
    monkeypatch.chdir(tmp_path)
    before = snapshot(tmp_path)
    assert_refused(submit_here("report", *arguments), cause)
    assert snapshot(tmp_path) == before


def test_run_and_watch_write_it_beside_each_store(client, tmp_path):
    (tmp_path / "in").mkdir()
    path = Plasma(1, 2, 1).wave(20e3, 3, during=(0.005, 0.015)).write(tmp_path / "in/a.npz")
    attach = ["--set=cluster.kind=existing", f"--set=cluster.address={client.scheduler.address}"]
    timing = ["--set=watch.idle_timeout=1", "--set=watch.settle_time=0.1"]
    run = submit_here("run", path, "-o", tmp_path / "b.zarr", "--report", *attach)
    watch = submit_here("watch", path.parent, "-o", tmp_path / "out", "--report", *attach, *timing)
    assert (run.returncode, watch.returncode) == (0, 0), run.stderr + watch.stderr
    (watched,) = (tmp_path / "out").rglob("*.zarr")
    for made in (tmp_path / "b.zarr", watched):
        assert len(json.loads(made.with_suffix(".report.json").read_text())["modes"]) == 1
        assert "A mode ran at 20" in made.with_suffix(".report.html").read_text()
    for result in (run, watch):
        assert "A mode ran at 20 kHz" in result.stdout + result.stderr


def test_the_synthetic_coils_are_reported_as_they_were_made(client, tmp_path):
    assert submit_here("synth", "--diagnostic", "coils", "-o", tmp_path / "c.h5").returncode == 0
    facts = intershot.report(
        intershot.run(tmp_path / "c.h5", tmp_path / "c.zarr", client=client).store
    )
    assert facts["shot"] == "c (synthetic)"
    assert [mode["n"] for mode in facts["modes"]] == [TRUTH.tearing_n, TRUTH.second_n]
    three_cycles = 3 / facts["modes"][0]["frequency_end_hz"]
    assert facts["modes"][0]["t_lock"] == pytest.approx(TRUTH.tearing_lock_s, abs=three_cycles)
    assert [it["time"] for it in facts["events"]] == pytest.approx(TRUTH.elm_times_s, abs=2e-4)
    assert [it["frequency_hz"] for it in facts["pickup"]] == pytest.approx(
        [TRUTH.pickup_frequency_hz], abs=1
    )
    assert facts["reversed_channels"] == [TRUTH.reversed_channel]
