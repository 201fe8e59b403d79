"""A report that fails harms nothing else, and one that is up to date is left alone."""

import json
import os
import subprocess
import sys

import pytest

import intershot
from intershot import _report
from intershot._api import report_jobs
from intershot._api.report_files import report_paths
from intershot._plots import frame_files
from intershot._report import page as page_module
from intershot.pipelines.store.lease import draft_beside
from support.inputs import correlated_noise, ecei_counts, write_kstar, write_npz
from support.processes import submit_here
from support.sst import serving, start_sender
from support.streams import free_address, in_background

SMALL = {"source.chunk_size": 1000, "stft.nfft": 128}
REPORT = SMALL | {"store.report": True}


@pytest.fixture
def shot(tmp_path):
    (tmp_path / "in").mkdir()
    return write_npz(tmp_path / "in" / "shot.npz", correlated_noise(3, 8000))


@pytest.fixture
def watch(client, tmp_path):
    def run(source, idle_s=0.5):
        settings = SMALL | {
            "cluster.kind": "existing",
            "cluster.address": client.scheduler.address,
            "watch.settle_time": 0.1,
            "watch.idle_timeout": idle_s,
        }
        flags = [f"--set={key}={value}" for key, value in settings.items()]
        return submit_here("watch", source, "-o", tmp_path / "out", "--report", *flags)

    return run


def fail(*_, **__):
    raise OverflowError("too many pixels")


def break_reports():
    """Make this worker's reports fail, from their preparation on."""
    from intershot._physics.search import __main__ as warming

    page_module.working = page_module.render, warming.search_once, set(report_jobs._PREPARED)
    page_module.render = warming.search_once = fail
    report_jobs._PREPARED.clear()


def mend_reports():
    from intershot._physics.search import __main__ as warming

    page_module.render, warming.search_once, report_jobs._PREPARED = page_module.working


def written(*files):
    return [(file.stat().st_mtime_ns, file.read_bytes()) for file in files]


def break_off(address, shot_id, spill):
    """Stream a shot whose end never comes."""
    sender = start_sender(address, shot_id=shot_id, spill=spill, progress=False)
    with pytest.raises(ZeroDivisionError), sender:  # noqa: PT012
        sender.put(correlated_noise(3, 4000))
        raise ZeroDivisionError


def test_a_failed_report_does_not_hide_that_a_run_is_incomplete(
    receive, tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr(_report, "examine", fail)
    with serving(tmp_path) as server:
        server.outbox.damage = {2: 99}
        with pytest.raises(intershot.IncompleteRunError) as caught:
            receive(server.address, REPORT)
    assert caught.value.summary.chunks["missing"] == (2,)
    assert "There is no report. OverflowError: too many pixels" in capfd.readouterr().err


def test_a_watch_outlives_failed_reports_and_draws_each_only_once(watch, client, tmp_path):
    address, out = free_address(), tmp_path / "out"
    client.run(break_reports)
    try:
        with in_background(watch, f"stream://{address}", 6) as watching:
            break_off(address, 1, tmp_path / "spill")
            with start_sender(address, shot_id=2, spill=tmp_path / "spill", progress=False) as it:
                it.put(correlated_noise(3, 4000))
            result = watching.result()
    finally:
        client.run(mend_reports)
    assert "The reports could not be prepared. OverflowError" in result.stderr
    assert result.stderr.count("There is no report. OverflowError") == 2
    assert "1 of 2 shots went wrong" in result.stderr
    assert intershot.status(out / "2.zarr").complete

    watch(f"stream://{address}")
    drawn = written(*report_paths(out / "1.zarr"))
    assert "kept from before" in watch(f"stream://{address}").stderr
    assert written(*report_paths(out / "1.zarr")) == drawn


def test_a_restarted_watch_keeps_a_users_page_and_draws_what_is_lacking(watch, shot, tmp_path):
    store = tmp_path / "out" / "shot.zarr"
    page, facts = report_paths(store)
    assert watch(shot.parent).returncode == 0
    plain = page.read_bytes()
    assert submit_here("report", store, "--bad-channels", "1").returncode == 0
    users = written(page, facts)
    assert page.read_bytes() != plain
    assert "kept from before" in watch(shot.parent).stderr
    assert written(page, facts) == users

    facts.write_text("{")
    watch(shot.parent)
    assert (written(page), json.loads(facts.read_text())["complete"]) == (users[:1], True)
    page.unlink()
    watch(shot.parent)
    assert page.read_bytes() not in (b"", users[0][1])


def test_a_report_follows_its_store_and_no_outdated_page_stays(client, shot, tmp_path, monkeypatch):
    store = tmp_path / "shot.zarr"
    page, facts = report_paths(store)
    options = {"client": client, "progress": False}
    intershot.run(shot, store, settings=REPORT | {"analysis.enabled": False}, **options)
    unfinished = page.read_bytes()
    intershot.fill(store, settings={"store.report": True}, **options)
    assert (json.loads(facts.read_text())["n_analysed"], page.read_bytes() != unfinished) == (
        8,
        True,
    )

    other = write_npz(tmp_path / "other.npz", correlated_noise(2, 8000))
    with monkeypatch.context() as broken:
        broken.setattr(page_module, "render", fail)
        assert intershot.run(other, store, settings=REPORT, overwrite=True, **options).complete
    assert not page.exists()
    intershot.run(other, store, settings=REPORT, **options)
    assert (json.loads(facts.read_text())["n_channels"], page.exists()) == (2, True)


def test_a_run_that_is_asked_for_a_report_again_draws_it_again(client, shot, tmp_path):
    store = tmp_path / "shot.zarr"
    page, _ = report_paths(store)
    intershot.run(shot, store, settings=REPORT, client=client)
    page.write_text("<html>an earlier release's findings</html>")
    intershot.run(shot, store, settings=REPORT, client=client)
    assert page.stat().st_size > 1000


def test_frames_are_drawn_again_only_if_they_would_differ(client, tmp_path, monkeypatch, capfd):
    shot = write_kstar(tmp_path / "ECEI.022289.GT.h5", ecei_counts(16, 8000))

    def frames(settings):
        intershot.run(shot, tmp_path / "shot.zarr", settings=settings, client=client)
        return sorted((tmp_path / "shot.frames").iterdir())

    start = 0.001
    settings = SMALL | {"frames.time_range": [start, start + 5e-6]}
    files = frames(settings)
    drawn = written(*files)
    assert written(*frames(settings)) == drawn
    files[-1].unlink()
    assert frames(settings) == files
    assert len(frames(SMALL | {"frames.time_range": [start, start + 9e-6]})) == len(files) + 2
    monkeypatch.setattr(frame_files, "images", fail)
    frames(settings)
    assert "There are no frames. OverflowError" in capfd.readouterr().err


def test_the_drafts_of_a_killed_process_are_removed_and_no_others(watch, shot, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    live = draft_beside(out / "other.zarr")
    elsewhere, stale = (out / f".intershot-1_1_0_{number}@node" for number in (1, 2))
    released, users = out / ".intershot-0123456789ab", out / ".intershot-notes"
    for folder in (live, elsewhere, stale, released, users):
        folder.mkdir()
    before = set(out.iterdir())
    killed_while_building = (
        "import os, pathlib, sys; from intershot.pipelines.store import creation; "
        "creation.create_group = lambda *_, **__: os._exit(9); "
        "creation.create_new(pathlib.Path(sys.argv[1]), [], {})"
    )
    subprocess.run([sys.executable, "-c", killed_while_building, out / "shot.zarr"], timeout=60)
    assert len(set(out.iterdir()) - before) == 1
    for folder in (live, stale, released, users):
        os.utime(folder, (0, 0))
    assert watch(shot.parent).returncode == 0
    assert set(out.glob(".*")) == {live, elsewhere, users}
