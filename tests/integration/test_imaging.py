"""`submit-workflow bench-imaging` on real workers."""

import asyncio
import json
import os
import re
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorstore
import xarray as xr
from dask.utils import key_split
from distributed import SchedulerPlugin

from intershot._api.progress import LineDisplay
from intershot.pipelines.tools.imaging.sizes import parse_size, worker_bytes
from support.imaging import assert_accurate, relative_errors, shards_of
from support.processes import assert_refused, local_cluster, submit_here, wait_until

SMALL = ["--size=256-128-128", "--antennas=6", "--times=8", "--channels=8"]
# The field is 23 degrees wide and low in the sky, and the chunks do not divide their axes.
WIDE = [
    "--size=256-128-128", "--antennas=5", "--declination=20", "--time=9000:14000", "--times=11",
    "--time-chunk=4", "--frequency=30e6:52e6", "--channels=21", "--frequency-chunk=16",
]  # fmt: skip


def bench(client, *options):
    """Run the command on this cluster, and return its outcome with its findings."""
    cluster = ["--set=cluster.kind=existing", f"--set=cluster.address={client.scheduler.address}"]
    Path("found.json").unlink(missing_ok=True)
    result = submit_here("bench-imaging", *options, *cluster, "--json=found.json")
    has_facts = Path("found.json").exists()
    return result, json.loads(Path("found.json").read_text()) if has_facts else None


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Spy(SchedulerPlugin):
    """Notes where each task ran, and the most batches that waited at once."""

    name = "imaging-spy"

    def __init__(self):
        self.finished, self.waiting, self.most_waiting = [], set(), 0

    def transition(self, key, start, finish, *_, worker=None, **__):
        if (start, finish) == ("processing", "memory"):
            self.finished.append((key_split(key), worker))
        if key_split(key) == "degrid_batch":
            is_over = finish in ("memory", "released", "forgotten", "erred")
            (self.waiting.discard if is_over else self.waiting.add)(key)
            self.most_waiting = max(self.most_waiting, len(self.waiting))


def spy_on(client):
    client.cluster.scheduler.add_plugin(spy := Spy())
    return spy


def received_since(client, start):
    """Add up the sizes of what the workers fetched from each other, by the kind of task."""
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
    sizes = Counter()
    for entry in (it for log in logs.values() for it in log if it["start"] > start):
        for key, n_bytes in entry["keys"].items():
            sizes[key_split(key)] += n_bytes
    return sizes


def test_the_default_run_is_right_and_only_contributions_and_pieces_travel(client, tmp_path):
    spy, start = spy_on(client), time.time()
    result, facts = bench(client, "-o", "vis.zarr", "--queue=2")
    client.cluster.scheduler.remove_plugin(Spy.name)
    assert result.returncode == 0, result.stderr
    store = xr.open_zarr("vis.zarr")
    assert store.visibility.sizes == {"baseline": 120, "time": 64, "frequency": 64}
    assert store.uvw.dims == ("baseline", "time", "axis")
    assert store.attrs["complete"]
    assert_accurate("vis.zarr")
    true_error = np.sqrt(np.mean(relative_errors("vis.zarr") ** 2))
    assert facts["rms_error"] == pytest.approx(true_error, rel=0.1)
    spec = {"driver": "zarr3", "kvstore": f"file://{tmp_path}/vis.zarr/visibility/"}
    assert np.array_equal(tensorstore.open(spec).result().read().result(), store.visibility)

    shards = shards_of(tmp_path / "vis.zarr")
    assert facts["disk_bytes"] == sum(map(len, shards.values())) < 1.01 * store.visibility.nbytes
    assert {it.name for it in (tmp_path / "vis.zarr/visibility").iterdir()} == {
        *shards,
        "zarr.json",
    }
    received = received_since(client, start)
    assert received.keys() == {"contribute", "take_parcel"}
    assert facts["network_bytes"] == pytest.approx(received.total(), rel=0.02)
    # Half of each subgrid's facets are on the other worker.
    assert received["contribute"] >= facts["subgrids"] * 256**2 * 8 / 2
    holders = Counter(worker for kind, worker in spy.finished if kind == "make_facet")
    assert list(holders.values()) == [8 * facts["w_stacks"]] * 2
    assert spy.most_waiting <= 4 < facts["stages"]["degrid"]["tasks"]

    assert 50e6 < facts["peak_memory_bytes"] < 5e9
    for phrase in (
        "visibilities/s",
        "between workers",
        "Peak memory",
        f"the {facts['bottleneck']}",
    ):
        assert phrase in result.stdout
    assert (tmp_path / "vis.profile.png").read_bytes().startswith(b"\x89PNG")
    page = (Path(__file__).parents[2] / "docs/sizing.md").read_text()
    assert [key for key in facts if f"`{key}`" not in page] == []


def test_a_dry_run_with_a_layout_writes_nothing_and_leaves_nothing(client, tmp_path):
    Path("a.csv").write_text("name;east;north\nA;0;0\nB;310,5;40\nC;-90;700\n")
    result, facts = bench(client, "--size=256-128-128", "--layout=a.csv", "--times=1")
    assert result.returncode == 0, result.stderr
    assert (facts["visibilities"], facts["disk_bytes"], facts["accurate"]) == (3 * 64, 0, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "found.json"]
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert "imaging" not in str(plugins)
    wait_until(lambda: "facet" not in str(client.has_what()))


def test_a_store_is_replaced_only_on_request(client, tmp_path):
    assert bench(client, *SMALL, "--antennas=7", "-o", "vis.zarr")[0].returncode == 0
    (tmp_path / "vis.zarr/notes.txt").write_text("Mine.")
    assert_refused(bench(client, *SMALL, "-o", "vis.zarr")[0], "--overwrite")
    assert bench(client, *SMALL, "-o", "vis.zarr", "--overwrite")[0].returncode == 0
    assert len(shards_of(tmp_path / "vis.zarr")) == 15
    assert (tmp_path / "vis.zarr/notes.txt").exists()


@pytest.mark.parametrize("slow", ["disk", "network"])
def test_a_slow_disk_or_network_is_named_and_holds_the_queue_back(client, slow):
    def slow_down(dask_worker):
        from intershot.pipelines.store.shards import BlockWriter

        write, get_data = dask_worker.sound = BlockWriter.write, dask_worker.handlers["get_data"]

        def write_slowly(*arguments):
            time.sleep(0.3)
            return write(*arguments)

        async def send_slowly(comm, who=None, **options):
            await asyncio.sleep(0.3 if who else 0)
            return await get_data(comm, who=who, **options)

        if slow == "disk":
            BlockWriter.write = write_slowly
        else:
            dask_worker.handlers["get_data"] = send_slowly

    def mend(dask_worker):
        from intershot.pipelines.store.shards import BlockWriter

        BlockWriter.write, dask_worker.handlers["get_data"] = dask_worker.sound

    spy = spy_on(client)
    client.run(slow_down)
    try:
        result, facts = bench(client, *SMALL, "--queue=2", "-o", "vis.zarr")
    finally:
        client.run(mend)
        client.cluster.scheduler.remove_plugin(Spy.name)
    assert (result.returncode, facts["bottleneck"]) == (0, slow), result.stdout
    assert spy.most_waiting <= 4 < facts["stages"]["degrid"]["tasks"]


def test_one_worker_sends_nothing_and_stores_what_two_do(client, tmp_path):
    assert bench(client, *WIDE, "-o", "two.zarr")[1]["network_bytes"] > 0
    with local_cluster(1) as own:
        assert bench(own, *WIDE, "-o", "one.zarr")[1]["network_bytes"] == 0
    assert shards_of(tmp_path / "one.zarr") == shards_of(tmp_path / "two.zarr")


def test_a_worker_that_fails_to_answer_is_not_left_out_silently(client):
    def book(text):
        os.environ["SLURM_MEM_PER_NODE"] = text

    faulty = [min(client.nthreads())]
    client.run(book, "plenty", workers=faulty)
    try:
        result, _ = bench(client, *SMALL)
    finally:
        client.run(lambda: os.environ.pop("SLURM_MEM_PER_NODE"), workers=faulty)
    assert result.returncode == 3
    assert f"The worker {faulty[0]} failed" in result.stderr


@pytest.mark.parametrize("fault", ["inexact", "one NaN"])
def test_the_check_finds_a_worker_that_computes_wrongly(client, fault):
    def spoil():
        from intershot.pipelines.tools.imaging import tasks

        def place_runs(runs, values, block):
            spoilt = values * np.complex64(1 + 3e-5 * (fault == "inexact"))
            if fault == "one NaN":
                spoilt[0] = np.nan
            place_runs.sound(runs, spoilt, block)

        place_runs.sound, tasks.place_runs = tasks.place_runs, place_runs

    def mend():
        from intershot.pipelines.tools.imaging import tasks

        tasks.place_runs = tasks.place_runs.sound

    client.run(spoil)
    try:
        result, facts = bench(client, *SMALL, "--times=64", "--channels=256")
    finally:
        client.run(mend)
    assert (result.returncode, facts["accurate"]) == (3, False)
    assert "miss the target error of 1e-05" in result.stderr
    assert facts["rms_error"] == (pytest.approx(3e-5, rel=0.1) if fault == "inexact" else None)


def test_a_size_beyond_the_memory_is_refused_with_one_that_fits(client, tmp_path):
    def limit(n_bytes, dask_worker):
        dask_worker.memory_manager.memory_limit = n_bytes

    client.run(limit, 2_000_000_000)
    try:
        result, _ = bench(client, *SMALL, "--size=32k-4k-1k", "-o", "vis.zarr")
    finally:
        client.run(limit, None)
    assert_refused(result, "each of 2 workers, and each has 2 GB", "such workers")
    nearest = parse_size(re.search(r"fits is (\S+)\.", result.stderr)[1]).size
    assert 1e9 < worker_bytes(nearest, n_workers=2, n_cores=1, queue=4) <= 2e9
    assert not list(tmp_path.iterdir())


def test_a_killed_workers_facets_are_made_again_and_the_result_is_the_same(
    client, tmp_path, monkeypatch
):
    result, calm = bench(client, *WIDE, "-o", "calm.zarr")
    assert result.returncode == 0, result.stderr
    assert calm["w_stacks"] >= 3
    assert calm["field_deg"] > 22
    assert_accurate("calm.zarr")

    with local_cluster(2) as own:
        victims, spy = [min(own.run(os.getpid).items())], spy_on(own)
        lost = victims[0][0]

        def kill_halfway(_display, progress):
            if victims and progress.n_done > progress.n_chunks / 2:
                os.kill(victims.pop()[1], signal.SIGKILL)

        monkeypatch.setattr(LineDisplay, "progress", kill_halfway)
        result, facts = bench(own, *WIDE, "-o", "killed.zarr", "--queue=1")
    assert result.returncode == 0, result.stderr
    assert facts["worker_losses"] == 1
    assert "Its facets are made again" in result.stderr
    holders = {worker for kind, worker in spy.finished if kind == "make_facet"}
    assert lost in holders
    assert len(holders) == 3
    assert shards_of(tmp_path / "killed.zarr") == shards_of(tmp_path / "calm.zarr")
    assert facts["rms_error"] == calm["rms_error"]
