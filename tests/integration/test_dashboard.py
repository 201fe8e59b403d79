"""What a scheduler serves besides the page: the counters for Prometheus, and the reports."""

import asyncio
import os
import shutil
import urllib.request
from urllib.parse import quote

import pytest
from distributed import Scheduler
from prometheus_client.parser import text_string_to_metric_families

import intershot
from intershot._api.progress import LineDisplay
from intershot.cluster.dashboard import folder_state, offer_dashboard
from intershot.cluster.dashboard.outputs import outputs_of
from intershot.pipelines.core.stages import STAGES
from support.inputs import correlated_noise, write_npz
from support.processes import wait_until
from support.shot_table import refuse
from support.viewer import fetch


def metrics_of(client):
    """Return the scheduler's metrics, each by a tuple of its name and its labels' values."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(client.dashboard_link.replace("status", "metrics"), timeout=30) as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_prometheus_counts_what_was_done(client, tmp_path):
    def run(name):
        intershot.run(shot, tmp_path / name, client=client, progress=False)
        wait_until(lambda: client.run_on_scheduler(has_ended, str(tmp_path / name)))
        return metrics_of(client)

    def has_ended(store, dask_scheduler):
        shots = dask_scheduler.plugins["intershot"].shots
        return store in shots and shots[store].latest.has_ended

    shot = write_npz(tmp_path / "shot.npz", correlated_noise(4, 50_000))
    before, after = run("first.zarr"), run("second.zarr")
    gain = {key: after[key] - before[key] for key in before if key[0].startswith("intershot_")}
    assert gain["intershot_chunks_received_total",] == gain["intershot_chunks_done_total",] == 5
    assert gain["intershot_chunks_lost_total",] == after["intershot_chunks_in_flight",] == 0
    assert gain["intershot_input_bytes_total",] == 4 * 50_000 * 8
    per_chunk = 10 * (257 * (4 + 2 + 2) + 512 * 2) + 4 * 257 * 8
    assert gain["intershot_output_bytes_total",] == 5 * per_chunk
    assert gain["intershot_delay_seconds_count",] == 5
    stages = [gain["intershot_stage_seconds_total", stage] for stage in STAGES]
    assert min(stages) > 0
    assert sum(stages) <= gain["intershot_delay_seconds_sum",]
    names = {key[-1] for key in after if key[0] == "dask_scheduler_prefix_state_totals_total"}
    assert {"analyse_chunk", "ingest_actor"} <= names
    assert not [name for name in names if name.startswith(("analyse_chunk-", "ingest_actor-"))]


@pytest.fixture(scope="module")
def reported(client, tmp_path_factory):
    """A folder with a reported shot that was run on the client's cluster."""
    folder = tmp_path_factory.mktemp("reported")
    shot = write_npz(folder / "shot.npz", correlated_noise(2, 10_000))
    intershot.run(shot, folder / "a.zarr", settings={"store.report": True}, client=client)
    return folder


def fetch_report(client, store):
    query = quote(str(store), errors="surrogateescape")
    return fetch(client.dashboard_link.replace("status", f"intershot/report?store={query}"))


def copy_shot(folder, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copytree(folder / "a.zarr", target)
    for suffix in (".report.html", ".report.json", ".outcome.json"):
        shutil.copy2(folder / f"a{suffix}", target.with_suffix(suffix))
    return target


def test_a_run_serves_its_own_report_and_nothing_else(client, reported):
    neighbour = copy_shot(reported, reported / "b.zarr")
    answer = fetch_report(client, reported / "a.zarr")
    assert answer.body == (reported / "a.report.html").read_bytes()
    assert answer.headers["Content-Security-Policy"].startswith("sandbox")
    for store in (neighbour, reported / "a.report.json", reported / "b.zarr/../a.zarr", "", "\0"):
        answer = fetch_report(client, store)
        assert (answer.status, answer.body) == (404, b"The dashboard lists no such report.\n")


@pytest.mark.parametrize("reader", ["scheduler", "worker"])
def test_a_watchs_folder_is_served_whole(client, reported, tmp_path, monkeypatch, reader):
    if reader == "worker":  # The scheduler runs in this process, and the workers do not.
        is_folder = os.path.isdir
        monkeypatch.setattr(os.path, "isdir", lambda path: path != tmp_path and is_folder(path))
        monkeypatch.delattr(folder_state, "_leads_out")
        monkeypatch.delattr(folder_state, "_reader")
    store = copy_shot(reported, tmp_path / "monday" / os.fsdecode(b"caf\xe9 & #1.zarr"))
    linked = copy_shot(reported, tmp_path / "linked.zarr")
    linked.with_suffix(".report.html").unlink()
    linked.with_suffix(".report.html").symlink_to(reported / "a.report.html")
    offer_dashboard(client, None, LineDisplay(), tmp_path, tmp_path)
    assert fetch_report(client, store).body == (reported / "a.report.html").read_bytes()
    answer = fetch_report(client, linked)
    assert (answer.status, b"not a plain file within" in answer.body) == (404, True)


def test_shots_of_several_folders_are_told_apart_and_a_folder_out_of_reach_is_named(tmp_path):
    async def look():
        address = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
        async with Scheduler(dashboard=False, **address) as scheduler:
            outputs = outputs_of(scheduler)
            for name in ("ecei", "coils", "elsewhere"):
                outputs.add(tmp_path / name, tmp_path / name)
            outputs.add(tmp_path / "ecei", tmp_path / "ecei" / "7.zarr")
            await outputs.refresh()
            return outputs

    for came, place in enumerate(("ecei/7.zarr", "coils/7.zarr", "ecei/8.zarr")):
        refuse(tmp_path / place, "No.", came)
    outputs = asyncio.run(look())
    assert [shot.name for shot in outputs.shots] == ["ecei/8", "coils/7", "ecei/7"]
    assert outputs.name_of(str(tmp_path / "coils" / "7.zarr")) == "coils/7"
    unseen = tmp_path / "elsewhere"
    assert outputs.problems == [f"The scheduler cannot see {unseen}, and has no worker to ask."]


def test_a_look_that_is_under_way_ends_with_its_scheduler(tmp_path, monkeypatch):
    async def close_during_a_look():
        address = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
        async with Scheduler(dashboard=False, **address) as scheduler:
            outputs = outputs_of(scheduler)
            monkeypatch.setattr(outputs, "_call", lambda *_: asyncio.sleep(60))
            outputs.add(tmp_path, tmp_path)
            look = outputs.refresh()
        assert look.cancelled()
        assert outputs.refresh() is look, "a page that is still open starts no other"

    asyncio.run(close_during_a_look())


def test_the_page_is_built_for_a_cluster_that_has_run_a_shot(client, reported):
    assert fetch(client.dashboard_link.replace("status", "intershot")).status == 200
