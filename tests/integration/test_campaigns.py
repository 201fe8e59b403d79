"""Many shots: analysing a list of them, comparing each with the one before, and searching them."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from distributed import get_worker

import intershot
from intershot._api.extras import Extras
from intershot._api.report_jobs import ReportPool
from intershot._report import page as page_module
from intershot._report.changes import find_shot_before
from intershot.pipelines.catalogue import State
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import RunCancelledError
from intershot.pipelines.engine.actor import IngestActor
from intershot.pipelines.store.reading import Store
from intershot.pipelines.workflows.watch import session
from released.releases import RELEASES
from support.campaigns import multiply, write_shot
from support.inputs import snapshot, stamp_of
from support.processes import COMMAND, submit_here, wait_until

QUICK = {"source.chunk_size": 5000, "stft.nfft": 128, "analysis.statistics": []}
SHOTS = {
    "monday/9": {"modes": {20e3: 2, 90e3: 2}},
    "tuesday/10": {"modes": {20e3: 5, 53e3: 2}, "dead": [3]},
    "tuesday/other_9": {"modes": {7e3: 3}, "n_channels": 3},
}
CHANGES = (
    r"Compared with 9: The mode at 53 kHz is new\. The mode at 90 kHz is gone\. The mode at 20 kHz "
    r"\(2\.[456] times the amplitude\) is stronger\. Channel 3 went bad\."
)


def facts_of(folder, name):
    return json.loads((folder / f"{name}.report.json").read_text())


def found(folder, *options):
    result = submit_here("find", folder, *options)
    assert result.returncode == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout))), result.stderr


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name, recipe in SHOTS.items():
        write_shot(folder / f"{name}.npz", **recipe)
    (folder / "monday/8.h5").write_bytes(b"no shot")
    return folder


@pytest.fixture(scope="module")
def campaign(inputs, client, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(page_module, "render")  # so that only the workers can draw
        output = tmp_path_factory.mktemp("campaign")
        return intershot.run_many(inputs, output, settings=QUICK, client=client)


def test_a_bad_shot_is_a_row_and_the_others_get_their_reports(campaign):
    shots = campaign.shots.set_index("shot")
    assert shots.state.to_dict() == {"monday/8": "refused"} | dict.fromkeys(SHOTS, "complete")
    assert "no format that Intershot reads" in shots.reason["monday/8"]
    assert shots.bad_channels["tuesday/10"] == ["3"]
    assert shots.report["monday/9"] == str(campaign.folder / "monday/9.report.html")
    assert (shots.came <= shots.ended).all()
    listed = intershot.campaign(campaign.folder)
    assert listed.shots.number.tolist() == [8, 9, 9, 10]
    modes = listed.modes.groupby("shot").frequency_hz.agg(lambda it: set(it.round(-3)))
    assert modes.to_dict() == {name: set(recipe["modes"]) for name, recipe in SHOTS.items()}
    assert {"shot", "store", *facts_of(campaign.folder, "monday/9")["modes"][0]} < {*listed.modes}
    assert listed.modes.query("n == 1").empty


def test_a_report_compares_with_the_same_diagnostics_shot_before(campaign):
    for name in ("monday/9", "tuesday/other_9"):
        assert facts_of(campaign.folder, name)["changes"] is None
    store = campaign.folder / "tuesday/10.zarr"
    assert intershot.report(store) == facts_of(campaign.folder, "tuesday/10")
    assert re.search(CHANGES, submit_here("report", store, "--json", "/dev/null").stdout)
    assert "<li>Channel 3 went bad.</li>" in store.with_suffix(".report.html").read_text()


def test_a_report_is_amended_when_the_shot_before_ends_later(inputs, client, tmp_path, capfd):
    def run(name, number):
        settings, store = QUICK | {"store.report": True}, tmp_path / f"{number}.zarr"
        intershot.run(inputs / f"{name}.npz", store, settings=settings, client=client)

    run("tuesday/10", 5)
    run("tuesday/10", 10)
    assert "Compared with 5: The modes are much the same." in capfd.readouterr().err
    run("monday/9", 9)
    assert re.search(f"The report of 10 is brought up to date. {CHANGES}", capfd.readouterr().err)
    assert [facts_of(tmp_path, it)["changes"]["before"] for it in (9, 10)] == ["5", "9"]
    intershot.report(tmp_path / "10.zarr", tmp_path / "anew.html")
    assert (tmp_path / "10.report.html").read_text() == (tmp_path / "anew.html").read_text()


@pytest.mark.parametrize(
    "expected",
    [
        {"101/in": None, "101/out": None, "102/in": "101/in", "102/out": "101/out"},
        {"a/101": None, "b/101": None, "b/102": "b/101", "a/102": "a/101", "a/103": "a/102"},
        {"in_101": None, "out_101": None, "in_102": "in_101", "new_102": "out_101"},
        {"20240501_1": None, "20240501_2": "20240501_1", "20240502_1": "20240501_2"},
        {"run12_shot1": None, "run12_shot2": "run12_shot1"},
        {"5_in": None, "5_out": None},
    ],
)
def test_two_arrays_of_one_shot_are_not_taken_for_each_other(campaign, tmp_path, expected):
    for index, name in enumerate(expected):

        def change(_, record, __, name=name):
            record |= {"input": f"/data/{name}.h5", "subfolder": name.rpartition("/")[0]}

        multiply(campaign.folder / "monday/9.zarr", tmp_path, [index], change)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        for file in tmp_path.glob(f"{index}.*"):
            copy = tmp_path / (name + file.name.removeprefix(str(index)))
            file.rename(copy)
        for array in ("channel_flags", "chunk_status"):
            source = campaign.folder / "monday/9.zarr" / array
            shutil.copytree(source, tmp_path / f"{name}.zarr" / array, dirs_exist_ok=True)
    befores = {name: find_shot_before(tmp_path / f"{name}.zarr") for name in expected}
    assert {name: shot and shot.name for name, shot in befores.items()} == expected


def test_a_folder_of_stores_and_files_warns_and_a_pattern_takes_the_files(client, tmp_path, capfd):
    data, options = tmp_path / "data", {"client": client}
    options["settings"] = QUICK | {"store.report": False}
    first, _ = (write_shot(data / f"{number}.npz", {}) for number in (1, 2))
    intershot.run(first, data / "1.zarr", **options)
    assert intershot.run_many(data, data / "out", **options).shots.shot.tolist() == ["1"]
    assert "other files, such as 2.npz" in capfd.readouterr().err
    done = intershot.run_many(data / "*.npz", tmp_path / "all", **options)
    assert done.shots.shot.tolist() == ["1", "2"]
    lost = next((tmp_path / "all/2.zarr/signal").glob("c.*"))
    lost.unlink()
    intershot.run_many(data / "*.npz", tmp_path / "all", **options)
    assert lost.exists()


@pytest.mark.parametrize("pattern", ["", "*.npz"])
def test_shots_without_numbers_come_in_the_order_in_which_people_count(client, tmp_path, pattern):
    names = ["20261231_9", "20261231_10"]
    for name in names:
        write_shot(tmp_path / f"in/{name}.npz", {})
    options = {"settings": QUICK | {"store.report": False}, "client": client}
    done = intershot.run_many(tmp_path / "in" / pattern, tmp_path / "out", **options)
    assert done.shots.sort_values("came").shot.tolist() == names


def test_a_shot_that_was_mended_by_hand_gets_no_second_row(client, tmp_path):
    samples = np.random.default_rng(0).standard_normal((2, 20_000))
    (tmp_path / "in").mkdir()
    np.savez(file := tmp_path / "in/401.npz", fast=samples, other=samples, sample_rate=1e5)
    mended = QUICK | {"source.variable": "fast"}
    intershot.run(file, tmp_path / "out/401.zarr", settings=mended, client=client)
    settings = QUICK | {"cluster.kind": "existing", "cluster.address": client.scheduler.address}
    settings |= {"watch.settle_time": 0.05, "watch.idle_timeout": 0.2}
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    assert (
        "source.variable"
        in submit_here("watch", file.parent, "-o", tmp_path / "out", *flags).stderr
    )
    assert [it.name for it in (tmp_path / "out").glob("*.outcome.json")] == ["401.outcome.json"]


def test_a_subfolder_of_the_output_may_be_a_link(inputs, client, tmp_path):
    for name in ("out", "other_disk"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/monday").symlink_to(tmp_path / "other_disk")
    shutil.copytree(inputs / "monday", tmp_path / "in/monday")
    done = intershot.run_many(tmp_path / "in", tmp_path / "out", settings=QUICK, client=client)
    assert done.shots.state.tolist() == ["refused", "complete"]
    assert done.modes.store.tolist() == [str(tmp_path / "other_disk/9.zarr")] * 2


def test_find_copes_with_an_odd_folder_and_with_its_output(campaign, tmp_path):
    multiply(campaign.folder / "monday/9.zarr", tmp_path / "放电.zarr", [1])
    command, environment = [COMMAND, "find", tmp_path], os.environ | {"PYTHONIOENCODING": "latin1"}
    run = partial(subprocess.run, command, env=environment, stderr=subprocess.PIPE, timeout=60)
    assert rb'"\u653e\u7535.zarr/1"' in run(stdout=subprocess.PIPE, check=True).stdout
    with Path("/dev/full").open("wb") as full:
        result = run(stdout=full, check=False)
    assert result.stderr == b"Error: Cannot write the modes: No space left on device.\n"


def test_a_comparison_that_an_interrupt_cut_off_is_made_up_for(
    inputs, client, tmp_path, monkeypatch
):
    shots, options = [inputs / "tuesday/10.npz", inputs / "monday/9.npz"], {"client": client}
    intershot.run_many(shots[:1], tmp_path, settings=QUICK, **options)
    with monkeypatch.context() as interrupted:
        interrupted.setattr(Extras, "_compare_anew", Mock(side_effect=RunCancelledError))
        intershot.run_many(shots, tmp_path, settings=QUICK, **options)
    assert facts_of(tmp_path, "10")["changes"] is None
    drawn = stamp_of(tmp_path / "9.report.html")
    intershot.run_many(shots, tmp_path, settings=QUICK, **options)
    assert facts_of(tmp_path, "10")["changes"]["before"] == "9"
    assert stamp_of(tmp_path / "9.report.html") == drawn


def test_a_campaign_is_analysed_again_from_its_stores(campaign, client, tmp_path, capfd):
    options = {"client": client, "settings": QUICK | {"stft.nfft": 256, "store.report": False}}
    again = intershot.run_many(campaign.folder, tmp_path, **options)
    assert sorted(again.shots.shot) == list(SHOTS)
    assert [Store(tmp_path / f"{name}.zarr").config.stft.nfft for name in SHOTS] == [256] * 3
    assert f"[{'#' * 24}] 3/3 shots done" in capfd.readouterr().err
    assert "No report has searched 3 of the 3 shots" in found(tmp_path)[1]

    before = snapshot(tmp_path)
    assert intershot.run_many(campaign.folder, tmp_path, **options).shots.equals(again.shots)
    assert sorted(intershot.run_many(campaign, tmp_path, **options).shots.shot) == list(SHOTS)
    assert "Nothing to do" in capfd.readouterr().err
    options["settings"]["stft.nfft"] = 64
    refused = intershot.run_many(campaign.folder, tmp_path, **options).shots
    assert set(refused.state) == {"refused"}
    assert refused.reason.str.contains("stft.nfft was 256.*overwrite=True").all()
    assert snapshot(tmp_path) == before
    one = [campaign.folder / "monday/9.zarr"]
    intershot.run_many(one, tmp_path / "monday", overwrite=True, **options)
    assert Store(tmp_path / "monday/9.zarr").config.stft.nfft == 64


@pytest.mark.parametrize(
    ("inputs", "settings", "phrase"),
    [
        ([], {}, "empty list"),
        ([1, 2], {}, "not int"),
        ({"a": "1.h5"}, {}, "not dict"),
        (["1.h5", float("nan")], {}, "dropna"),
        ("absent", {}, "does not exist"),
        (".", {}, "There is no shot"),
        (["stream://127.0.0.1:1"], {}, "is a stream"),
        (["out/1.zarr"], {}, "holds the input"),
        (["1.h5"], {"stft.window": "han3"}, "stft.window"),
    ],
)
def test_a_list_that_cannot_work_is_refused(tmp_path, monkeypatch, inputs, settings, phrase):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(intershot.InputError, match=phrase):
        intershot.run_many(inputs, "out", settings=settings)
    assert list(tmp_path.iterdir()) == []


def test_a_restarted_watch_opens_no_finished_shot(inputs, campaign, client, monkeypatch):
    executed, execute = [], session.execute
    monkeypatch.setattr(session, "execute", lambda *it: executed.append(it[0]) or execute(*it))
    settings = QUICK | {"cluster.kind": "existing", "cluster.address": client.scheduler.address}
    settings |= {"watch.settle_time": 0.05, "watch.idle_timeout": 0.2}
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    result = submit_here("watch", inputs, "-o", campaign.folder, "--report", *flags)
    assert [run.config.source.path for run in executed] == [str(inputs / "monday/8.h5")]
    assert f"complete: {campaign.folder}/monday/9.zarr (4 of 4 chunks done)" in result.stdout
    assert "1 of 4 shots went wrong" in result.stderr


def test_reports_run_side_by_side_and_keep_off_an_actors_worker(client, tmp_path):
    def meet(name):
        (tmp_path / name).touch()
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        return get_worker().address

    pool = ReportPool(client, ClusterConfig(), threading.Event())
    other = threading.Thread(target=pool.call, args=(meet, "a"))
    other.start()
    pool.call(meet, "b")
    other.join(60)
    for taken, free in (list(client.nthreads()), list(client.nthreads())[::-1]):
        wait_until(lambda: not any(client.has_what().values()))
        actor = client.submit(IngestActor, actor=True, key=f"ingest_actor-{taken}", workers=[taken])
        actor.result(60)
        assert pool.call(meet, "a") == free
        actor.cancel()


def test_find_selects_modes_and_text_stays_text(campaign, tmp_path):
    def change(number, record, facts):
        facts["modes"][0] |= {"n": -number, "frequency_hz": 1e3 * number, "t_end": number}
        facts["modes"][0] |= {"behaviour": "locking" if number == 2 else "steady"}
        facts["modes"][0] |= {"reference": " =1+1;@x\x1b[2J", "t_start": 0}

    multiply(campaign.folder / "tuesday/other_9.zarr", tmp_path / "=cmd", [1, 2, 3], change)

    def numbers(*options):
        return [int(row["number"]) for row in found(tmp_path, *options)[0]]

    assert numbers() == [1, 2, 3]
    assert numbers("--frequency", "1500:") == numbers("--min-duration", "2") == [2, 3]
    assert numbers("--frequency", "1e3:2e3", "--n", "-2", "--n", "-3") == [2]
    assert (numbers("--behaviour", "locking"), numbers("--m", "1")) == ([2], [])
    assert "meant in kHz" in found(tmp_path, "--frequency", "1:2")[1]
    (row,), _ = found(tmp_path, "--n", "-1")
    assert (row["shot"], row["n"], row["reference"]) == ("'=cmd/1", "-1", "' =1+1;@x\\u001b[2J")
    (mode,) = json.loads(submit_here("find", tmp_path, "--n=-1", "--json").stdout)
    labels = {"shot": "=cmd/1", "number": 1, "store": str(tmp_path / "=cmd/1.zarr")}
    assert mode == labels | facts_of(tmp_path, "=cmd/1")["modes"][0]
    for bad in ("--frequency=5", "--frequency=9:1", "--behaviour=odd", "--min-duration=nan"):
        assert submit_here("find", tmp_path, bad).returncode == 2
    for path in ("absent", "=cmd/1.zarr"):
        assert submit_here("find", tmp_path / path).returncode == 2

    (tmp_path / "4.outcome.json").write_text('{"format": "intershot-outcome", "format_version": 2}')
    assert "Upgrade Intershot" in found(tmp_path)[1]
    with pytest.warns(UserWarning, match="format_version 2"):
        assert intershot.campaign(tmp_path).shots.state.tolist()[-1] == "unreadable"


@pytest.mark.parametrize("release", RELEASES, ids=lambda it: it.folder.name)
def test_a_released_report_is_found_and_serves_as_the_shot_before(release, tmp_path):
    store = release.unpack("ecei.zarr", tmp_path)
    shutil.copy(release.folder / "report.json", tmp_path / "ecei.report.json")
    (row,), _ = found(tmp_path, "--frequency", "6e3:7e3")
    assert (row["number"], row["n"], row["reference"]) == ("22289", "", "GT0302")
    assert found(tmp_path, "--n=1") == ([], "Warning: Modes that are left out for lack of n: 1.\n")
    later = shutil.copytree(store, tmp_path / "later.zarr")
    root = json.loads((later / "zarr.json").read_text())
    root["attributes"]["source"]["description"]["shot"] = 22290
    (later / "zarr.json").write_text(json.dumps(root))
    changes = intershot.report(later)["changes"]
    assert (changes["before_number"], changes["gone"], changes["went_bad"]) == (22289, [], [])


def test_the_manual_has_every_key_and_its_examples_run(campaign, client, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs/campaigns.md").read_text()
    record = json.loads((campaign.folder / "tuesday/10.outcome.json").read_text())
    changes = facts_of(campaign.folder, "tuesday/10")["changes"]
    keys = [*record, *record["store"], *changes, *campaign.shots, *campaign.events, *State]
    assert [key for key in keys if f"`{key}`" not in text] == []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(intershot, "run_many", partial(intershot.run_many, client=client))
    for number in (101, 102):
        write_shot(tmp_path / "in.npz", {20e3: number - 99}).rename(f"{number}.h5")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    assert names["strongest"].to_dict() == pytest.approx({101: 2**0.5, 102: 4.5**0.5}, rel=0.05)
    assert names["finer"].shots.n_modes.tolist() == [1, 1]
