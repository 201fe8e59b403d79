"""Jobs that a release submitted, and that are still queued at an upgrade, start and are found."""

import json
import shutil

import pytest
from distributed import Client, LocalCluster

import intershot
from released import releases
from released.releases import MADE_IN, each_release
from support.processes import submit_here, wait_until
from support.streams import Role


@pytest.fixture(autouse=True)
def slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", releases.stand_in_slurm(tmp_path))


@pytest.fixture
def start_job(release, monkeypatch, tmp_path):
    """Run a released job script as Slurm would, with its paths moved into the test's folder."""

    def start(name, scheduler=""):
        script = (release.folder / name).read_text().replace(str(MADE_IN), str(tmp_path))
        (tmp_path / name).write_text(script.replace("tcp://SCHEDULER:PORT", scheduler))
        monkeypatch.setenv("SLURM_JOB_ID", "812")
        monkeypatch.setenv("SLURM_JOB_CPUS_PER_NODE", "1")
        return Role(tmp_path / name, program="bash", cwd=tmp_path)

    return start


@each_release
def test_status_reads_the_job_file(release, tmp_path):
    shutil.copy(release.folder / "queued.zarr.job", tmp_path / ".queued.zarr.job")
    expected = f"812 PENDING (Priority), log {release.read('queued.zarr.job')['log']}"
    assert expected in submit_here("status", tmp_path / "queued.zarr").stdout
    release.unpack("ecei.zarr", tmp_path).rename(tmp_path / "queued.zarr")
    assert intershot.status(tmp_path / "queued.zarr").job == expected


@each_release
def test_a_queued_run_starts_and_finishes(release, start_job, tmp_path):
    release.unpack("inputs", tmp_path)
    shutil.copy(release.folder / "queued.zarr.job", tmp_path / ".queued.zarr.job")
    with start_job("batch_run.sh") as job:
        assert job.wait(180) == 0
    assert intershot.status(tmp_path / "queued.zarr").complete
    assert json.loads((tmp_path / "queued.report.json").read_text())["complete"]


@each_release
def test_a_queued_watch_starts_and_finishes(release, start_job, tmp_path):
    shot = release.unpack("inputs", tmp_path) / release.read("stores.json")["ecei.zarr"]["input"]
    (tmp_path / "today").mkdir()
    shutil.copy2(shot, tmp_path / "today")
    with start_job("batch_watch.sh") as job:
        assert job.wait(180) == 0
    assert intershot.status(tmp_path / "day" / f"{shot.stem}.zarr").complete


@each_release
def test_a_queued_worker_joins_its_scheduler(release, start_job):
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
        start_job("worker.sh", cluster.scheduler_address) as job,
    ):
        wait_until(lambda: client.nthreads() or not job.is_running)
        assert len(client.nthreads()) == 1


@each_release
def test_a_queued_worker_looks_for_its_key(release, start_job, tmp_path):
    with start_job("worker_tls.sh") as job:
        assert job.wait() == 1  # Arguments that it did not know would give 2.
        assert "key.pem" in job.log
