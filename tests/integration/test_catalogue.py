"""Each shot's outcome lasts on disk, and the index over those is only a cache."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import zarr

import intershot
from intershot.pipelines.catalogue import Catalogue, listing
from intershot.pipelines.catalogue.index import INDEX_NAME
from intershot.pipelines.catalogue.recording import Recorder
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.workflows.watch import folders
from released.releases import RELEASES
from support.campaigns import multiply, write_shot
from support.inputs import correlated_noise, snapshot, write_npz
from support.processes import submit_here, wait_until

SMALL = {"source.chunk_size": 2000, "stft.nfft": 128}


def listed(folder):
    catalogue = Catalogue(folder)
    catalogue.refresh()
    return {shot.name: shot for shot in catalogue.shots}


@pytest.fixture(scope="module")
def finished(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    shot = write_shot(folder / "in.npz", {20e3: 3}, dead=[2])
    settings = SMALL | {"store.report": True}
    return intershot.run(shot, folder / "out/41.zarr", settings=settings, client=client).store


@pytest.fixture
def watch(client, tmp_path):
    def run(*more):
        settings = SMALL | {
            "cluster.kind": "existing",
            "cluster.address": client.scheduler.address,
            "watch.settle_time": 0.05,
            "watch.idle_timeout": 0.2,
        }
        flags = [f"--set={key}={value}" for key, value in settings.items()]
        return submit_here("watch", tmp_path / "in", "-o", tmp_path / "out", *flags, *more)

    (tmp_path / "in").mkdir()
    return run


def test_a_record_holds_the_findings_without_the_report(finished, tmp_path):
    shutil.copytree(finished.parent, tmp_path / "copy", copy_function=shutil.copy)
    shot = listed(tmp_path)["copy/41"]
    assert (shot.state, shot.number, shot.bad_channels) == ("complete", 41, ("2",))
    assert (shot.store, shot.report) == (
        tmp_path / "copy/41.zarr",
        tmp_path / "copy/41.report.html",
    )
    assert time.time() - 600 < shot.came < shot.ended < time.time()
    assert [round(mode["frequency_hz"], -2) for mode in shot.modes] == [20e3]
    assert "20 kHz" in shot.headline
    for file in tmp_path.glob("copy/*.report.*"):
        file.unlink()
    assert listed(tmp_path)["copy/41"] == shot._replace(has_page=False, is_reported=False)
    shutil.rmtree(shot.store)
    assert listed(tmp_path) == {}


def test_an_overwritten_store_does_not_inherit_findings(finished, client, tmp_path):
    shutil.copytree(finished.parent, tmp_path / "out")
    other = write_npz(tmp_path / "other.npz", correlated_noise(2, 8000))
    intershot.run(other, tmp_path / "out/41.zarr", settings=SMALL, client=client, overwrite=True)
    shot = listed(tmp_path / "out")["41"]
    assert (shot.n_modes, shot.report, shot.bad_channels) == (None, None, ())


@pytest.mark.parametrize("command", ["rm -r {1} && mv {0} {1}", "cp -a {0}/. {1}"])
def test_a_store_that_is_replaced_by_hand_does_not_inherit_findings(
    finished, watch, client, tmp_path, command
):
    # It is older than the report, so the files' times do not tell.
    other = write_shot(tmp_path / "in/41.npz", {50e3: 3})
    store = intershot.run(other, tmp_path / "other.zarr", settings=SMALL, client=client).store
    out = shutil.copytree(finished.parent, tmp_path / "out", copy_function=shutil.copy)
    for file in out.glob("*.*"):
        file.touch()
    multiply(finished, out, range(100, 150))  # so that there is an index
    assert listed(out)["41"].n_modes == 1
    subprocess.run(command.format(store, out / "41.zarr"), shell=True, check=True, timeout=60)
    shot = listed(out)["41"]
    assert (shot.input, shot.n_modes, shot.report, shot.bad_channels) == (
        str(other),
        None,
        None,
        (),
    )
    assert watch("--report").returncode == 0
    assert "50 kHz" in listed(out)["41"].headline
    assert str(other) in (out / "41.report.html").read_text()


def test_any_report_on_one_store_gives_a_shot_its_modes(finished, client, tmp_path):
    shot = write_shot(tmp_path / "in.npz", {50e3: 3})
    a = intershot.run(shot, tmp_path / "a.zarr", settings=SMALL, client=client).store
    with pytest.warns(UserWarning, match="No report has searched 1 of the 1 shots"):
        intershot.campaign(tmp_path)
    intershot.report([a, finished], json=tmp_path / "a.report.json")
    assert listed(tmp_path)["a"].n_modes is None
    intershot.report(finished, json=tmp_path / "a.report.json")
    intershot.report(a)  # which writes no file
    assert listed(tmp_path)["a"].n_modes is None
    intershot.report(a, json=tmp_path / "elsewhere.json")
    assert "50 kHz" in listed(tmp_path)["a"].headline
    assert submit_here("report", a, "--bad-channels", "1").returncode == 0
    shot = listed(tmp_path)["a"]
    assert (shot.n_modes, shot.bad_channels, shot.has_page) == (1, ("1",), True)


def test_a_report_on_a_part_does_not_stand_for_the_whole_shot(finished, client, tmp_path):
    store = shutil.copytree(finished, tmp_path / "41.zarr")
    zarr.open_array(store / "chunk_status")[1:] = ChunkStatus.PENDING
    assert submit_here("report", store).returncode == 0
    assert (listed(tmp_path)["41"].state, listed(tmp_path)["41"].n_modes) == ("incomplete", 0)
    assert "lacking for 1 of the 1 shots, such as 41" in submit_here("find", tmp_path).stderr
    intershot.run(listed(tmp_path)["41"].input, store, settings=SMALL, client=client)
    assert (listed(tmp_path)["41"].state, listed(tmp_path)["41"].n_modes) == ("complete", None)


@pytest.mark.parametrize("n_checked_first", [50, 0])
def test_a_restarted_watch_mends_a_finished_store(watch, tmp_path, monkeypatch, n_checked_first):
    monkeypatch.setattr(folders, "_N_CHECKED_FIRST", n_checked_first)
    write_shot(tmp_path / "in/7.npz", {20e3: 3})
    store = tmp_path / "out/7.zarr"
    assert watch("--set=analysis.adaptive=0.999").returncode == 0
    assert listed(store.parent)["7"].n_skipped > 0
    assert watch("--set=analysis.adaptive=1e-9").returncode == 0
    assert listed(store.parent)["7"].n_skipped == 0
    lost = next((store / "coherence").glob("c.*"))
    lost.unlink()
    assert "Resuming: 1 of 10 chunks are left" in watch().stderr
    assert lost.exists()
    # A shot that is put aside is analysed again.
    (store.parent / "old").mkdir()
    for file in store.parent.glob("7.*"):
        file.rename(store.parent / "old" / file.name)
    assert (watch().returncode, set(listed(store.parent))) == (0, {"7", "old/7"})


def test_a_watch_records_refusals_until_the_file_is_mended(watch, tmp_path):
    good = write_npz(tmp_path / "in/7.npz", correlated_noise(2, 8000))
    content = good.read_bytes()
    (tmp_path / "in/7.h5").write_bytes(b"no shot")

    def states():
        return sorted((it.input[-3:], it.state) for it in listed(tmp_path / "out").values())

    watch()
    assert states() == [(".h5", "refused"), ("npz", "complete")]
    refused = next(it for it in listed(tmp_path / "out").values() if it.store is None)
    assert "no format that Intershot reads" in refused.reason
    assert refused.came == pytest.approx((tmp_path / "in/7.h5").stat().st_ctime, abs=2e-3)
    good.write_bytes(content[:1000])
    watch()
    assert states() == [(".h5", "refused"), ("npz", "complete"), ("npz", "refused")]
    good.write_bytes(content)
    watch()
    assert states() == [(".h5", "refused"), ("npz", "complete")]
    before = snapshot(tmp_path / "out")
    assert watch("--set=stft.nfft=64").stderr.count("other settings") == 1
    assert snapshot(tmp_path / "out") == before


def test_a_running_shot_shows_as_interrupted_once_its_process_is_killed(client, tmp_path):
    shot = write_npz(tmp_path / "in.npz", correlated_noise(2, 8000))
    store = tmp_path / "out/1.zarr"
    intershot.run(shot, store, settings=SMALL | {"analysis.enabled": False}, client=client)
    assert listed(store.parent)["1"].reason == "4 of 4 chunks are unfinished (4 received)."
    program = (
        "import pathlib, sys; from intershot.pipelines.store.lease import acquire_lease; "
        "lease = acquire_lease(pathlib.Path(sys.argv[1]), print); lease.__enter__(); input()"
    )
    catalogue = Catalogue(store.parent)

    def state():
        catalogue.refresh()
        return catalogue.get("1").state

    with subprocess.Popen([sys.executable, "-c", program, store], stdin=subprocess.PIPE) as run:
        Recorder(store, None).begin(is_new=False)
        wait_until(lambda: (store / "chunk_status/.runs").exists())
        assert (state(), catalogue.shots[0].ended) == ("running", None)
        run.send_signal(signal.SIGKILL)
    assert state() == "interrupted"
    came = catalogue.shots[0].came
    intershot.fill(store, client=client)
    assert (state(), catalogue.shots[0].came) == ("complete", came)


def test_a_later_record_is_refused_and_a_damaged_one_is_replaced(finished, client, tmp_path):
    shutil.copytree(finished.parent, tmp_path, dirs_exist_ok=True)
    file, store = tmp_path / "41.outcome.json", tmp_path / "41.zarr"
    whole = json.loads(file.read_text())
    file.write_text(json.dumps(whole | {"format_version": 2}))
    shot = listed(tmp_path)["41"]
    assert (shot.state, "Upgrade Intershot" in shot.reason) == ("unreadable", True)
    with pytest.raises(intershot.InputError, match=r"outcome\.json has format_version 2"):
        intershot.fill(store, client=client)
    for damage in ("{", "[]", json.dumps(whole | {"came": "Monday"})):
        file.write_text(damage)
        assert (listed(tmp_path)["41"].state, listed(tmp_path)["41"].n_modes) == ("complete", 1)
    intershot.fill(store, client=client)
    assert json.loads(file.read_text())["modes"] == whole["modes"]


def test_a_record_has_no_credentials(tmp_path):
    url = "https://me:hunter2@127.0.0.1/7.h5?token=secret"
    Recorder(tmp_path / "7.zarr", None).turn_away(url, OSError(f"No answer from '{url}'."))
    shot = listed(tmp_path)["7"]
    assert (shot.state, shot.input) == ("failed", "https://127.0.0.1/7.h5")
    assert shot.reason == "OSError: No answer from 'https://127.0.0.1/7.h5'."


def test_the_index_is_only_a_cache(finished, tmp_path, monkeypatch):
    multiply(finished, tmp_path, range(100, 160))
    expected, read, read_outcome = listed(tmp_path), [], listing.read_outcome
    assert sorted(shot.number for shot in expected.values()) == list(range(100, 160))
    monkeypatch.setattr(listing, "read_outcome", lambda *it: read.append(it) or read_outcome(*it))
    assert (listed(tmp_path), read) == (expected, [])

    index = tmp_path / INDEX_NAME
    whole = index.read_bytes()
    for damaged in (b"", whole[:-9], whole.replace(b"complete", b"refused!")):
        index.write_bytes(damaged)
        assert listed(tmp_path) == expected
    read.clear()
    facts = json.loads((tmp_path / "100.report.json").read_text())
    (tmp_path / "100.report.json").write_text(json.dumps(facts | {"modes": []}))
    shutil.rmtree(tmp_path / "101.zarr")
    now = listed(tmp_path)
    assert (now["100"].n_modes, "101" in now, len(read)) == (0, False, 2)

    index.unlink()
    index.mkdir()  # so that it cannot be written, even by root
    assert listed(tmp_path) == now
    assert [path.name for path in tmp_path.glob(".*")] == [INDEX_NAME]


def test_a_refresh_tells_of_changes_in_any_subfolder(finished, tmp_path):
    catalogue = Catalogue(tmp_path / "out")
    assert (catalogue.refresh(), catalogue.shots) == (False, [])
    multiply(finished, tmp_path / "out/a", [1])
    multiply(finished, tmp_path / os.fsdecode(b"out/b\xff"), [2])
    (tmp_path / "out/a/loop").symlink_to(tmp_path / "out")
    (tmp_path / "out/foreign.zarr").mkdir()
    (tmp_path / "out/foreign.zarr/zarr.json").write_text("{}")
    assert (catalogue.refresh(), catalogue.refresh()) == (True, False)
    assert [shot.name for shot in catalogue.shots] == ["b\udcff/2", "a/1"]
    shutil.rmtree(tmp_path / "out/a")
    assert (catalogue.refresh(), len(catalogue.shots)) == (True, 1)


@pytest.mark.parametrize("release", RELEASES, ids=lambda it: it.folder.name)
def test_a_released_folder_is_listed_as_it_is(release, tmp_path):
    for name in ("ecei", "generic", "unfinished", "stream-part"):
        release.unpack(f"{name}.zarr", tmp_path)
    shutil.copy(release.folder / "report.json", tmp_path / "ecei.report.json")
    before, shots = snapshot(tmp_path), listed(tmp_path)
    ecei = shots["ecei"]
    assert (ecei.state, ecei.number, ecei.device) == ("complete", 22289, "GT")
    np.testing.assert_allclose([mode["frequency_hz"] for mode in ecei.modes], [6252.304], atol=1e-3)
    assert ecei.headline == "A mode ran at 6.25 kHz from 0.024 to 0.072 s."
    assert (shots["generic"].state, shots["generic"].n_modes) == ("complete", None)
    for name in ("unfinished", "stream-part"):
        assert (shots[name].state != "complete", bool(shots[name].reason)) == (True, True)
    assert snapshot(tmp_path) == before


def test_the_catalogue_is_light_to_import():
    program = "import sys, intershot.pipelines.catalogue; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
