"""Clusters and batch jobs on a real Slurm, which these tests start. Run `make test-system`."""

import json
import os
import platform
import re
import shlex
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client

import intershot
from intershot._api.progress import LineDisplay
from intershot.cluster import ClusterRequest, connect
from intershot.cluster.network import security_from
from intershot.pipelines.config.cluster import ClusterConfig
from support.browser import bokeh_elements, in_bokeh
from support.campaigns import write_shot
from support.inputs import assert_same_files, ecei_counts, write_kstar
from support.private_slurm import private_slurm
from support.processes import (
    Transcript,
    assert_refused,
    done_chunks,
    submit,
    submit_here,
    submitted,
    wait_for_progress,
    wait_until,
)
from support.shot_table import lost_server_notice, rows_in, states_in
from support.streams import Role, free_address

N_CHUNKS = 150
ANALYSIS = {"source.chunk_size": 1000, "stft.nfft": 128}
SLURM = {"kind": "slurm", "interface": "lo", "dashboard_address": "127.0.0.1:0"}
# A folder name that would run commands or add directives if a script did not quote it.
AWKWARD = 'it\'s a "shot" $(touch ran) `touch ran` %j; é\r\n#SBATCH --hold'


@pytest.fixture(scope="module")
def running_slurm():
    with private_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(running_slurm, monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", str(running_slurm.conf))
    monkeypatch.chdir(tmp_path)
    yield running_slurm
    running_slurm.cancel_all()


@pytest.fixture(scope="module")
def shot(tmp_path_factory):
    path = tmp_path_factory.mktemp("slurm") / "ECEI.022289.GT.h5"
    return write_kstar(path, ecei_counts(8, N_CHUNKS * 1000))


@pytest.fixture(scope="module")
def local_result(shot):
    settings = ANALYSIS | {"cluster.workers": 1, "cluster.dashboard_address": "127.0.0.1:0"}
    intershot.run(shot, shot.with_name("local.zarr"), settings=settings, progress=False)
    return shot.with_name("local.zarr")


def options(**cluster):
    """Return the --set flags of a Slurm run with these cluster settings."""
    settings = ANALYSIS | {f"cluster.{key}": value for key, value in (SLURM | cluster).items()}
    return [f"--set={key}={json.dumps(value, default=str)}" for key, value in settings.items()]


def assert_nothing_is_left(slurm, folder):
    wait_until(lambda: not slurm.jobs(), timeout=30)
    assert not list(folder.rglob("key.pem"))
    assert not list(folder.rglob("ran"))


def test_cancelled_jobs_are_replaced_and_the_results_are_the_same(
    slurm, shot, local_result, tmp_path
):
    store = tmp_path / 'it\'s "50%j" $(touch ran) #1' / "out.zarr"
    cluster = {
        "local_directory": "$SLURM_SUBMIT_DIR",
        "workers": 3,
        "processes": 2,
        "job_script_prologue": "ulimit -Sn 20",
    }
    with submitted("run", shot, "-o", store, *options(**cluster)) as process:
        wait_for_progress(store)
        first = slurm.jobs()
        cores = slurm.call("squeue", "-h", "--format=%c").split()
        slurm.call("scancel", *first)
        assert len(done_chunks(store)) < N_CHUNKS
        _, messages = process.communicate(timeout=150)
    assert process.returncode == 0, messages
    assert sorted(cores) == ["1", "2"]
    for job in first:
        assert f"Job {job} ended as CANCELLED" in messages
    assert "Traceback" not in messages
    assert_same_files(store, local_result)
    assert_nothing_is_left(slurm, tmp_path)
    assert not list(tmp_path.glob("intershot-*")), "a work folder was left on the node"
    assert len(list((store.parent / "intershot-jobs").glob("intershot-*.log"))) >= 3


def test_a_batch_job_on_two_nodes_keeps_text_as_text_and_shows_in_status(
    slurm, shot, local_result, tmp_path
):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    store, comment = folder / "out.zarr", 'it\'s "mine" # $(touch ran) \\n'
    directives = ["--hold", f"--comment={comment}"]
    command = ["run", shutil.copy(shot, folder), "-o", store, "--batch"]
    command += options(workers=2, processes=1, job_extra_directives=directives, walltime="00:09:00")
    result = submit_here(*command)
    assert result.returncode == 0, result.stderr
    job = result.stdout.strip()
    assert slurm.call("squeue", "-h", "--format=%i|%D|%l|%k") == f"{job}|2|9:00|{comment}\n"
    status = submit_here("status", store).stdout
    assert re.search(rf"Job +{job} PENDING \(JobHeld", status)
    assert f"{N_CHUNKS} pending" in status
    again = submit_here(*command)
    assert (again.returncode, f"Job {job} is already" in again.stderr) == (2, True), again.stderr

    slurm.call("scontrol", "release", job)
    wait_until(lambda: not slurm.jobs(), timeout=150)
    summary = intershot.status(store)
    assert summary.job.startswith(f"{job} COMPLETED"), summary.job
    (log,) = (log.read_text() for log in folder.rglob("*.log") if "Chunks" in log.read_text())
    assert "2 workers on 2 nodes" in log
    assert "Traceback" not in log
    assert_same_files(store, local_result)
    assert_nothing_is_left(slurm, tmp_path)


def test_the_dashboard_of_a_watch_shows_its_day_again_after_a_restart(slurm, chromium, tmp_path):
    address, day = free_address(), [("bad", "refused"), ("monday/7", "complete")]
    write_shot(tmp_path / "in" / "monday" / "7.npz", {40e3: 3})
    settings = options(workers=1, dashboard_address=address)
    with Role(
        "watch", "in", "-o", "out", "--report", "--set=watch.settle_time=0.1", *settings
    ) as watch:
        chromium.get(watch.wait_for(r"Live shots: (\S+)")[1])
        wait_until(lambda: [row[-1] for row in rows_in(chromium)] == ["report"], 150)
        (tmp_path / "in" / "bad.h5").write_bytes(b"not a shot")
        wait_until(lambda: states_in(chromium) == day)
        assert "bad.h5 is in no format" in rows_in(chromium)[0][4]
        wait_until(lambda: "bad, has no plots" in in_bokeh(chromium, "chunks", "model.text"))
        assert lost_server_notice(chromium) == ""
        watch.process.send_signal(signal.SIGINT)
        assert watch.wait() == 130
        assert "come back by itself" in wait_until(lambda: lost_server_notice(chromium))
        watch.start()
        wait_until(lambda: lost_server_notice(chromium) == "" and states_in(chromium) == day)
        (link,) = bokeh_elements(chromium, "shots", "a")
        chromium.get(link.get_attribute("href"))
        assert chromium.title == "7: shot report"
        assert "40 kHz" in chromium.find_element("tag name", "body").text


def test_the_capacity_test_waits_for_all_its_jobs_and_leaves_nothing(slurm, shot, tmp_path):
    result = submit("bench", shot, "-o", tmp_path / "disk", "--chunks=12", *options(workers=2))
    assert result.returncode == 0, result.stderr
    assert "2 with 4 threads, on 12 chunks" in result.stdout
    assert_nothing_is_left(slurm, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_queued_job_for_a_stream_shows_before_its_store_exists(slurm, monkeypatch):
    for variable in ("SBATCH_JOB_NAME", "SBATCH_PARTITION", "SQUEUE_PARTITION"):
        monkeypatch.setenv(variable, "debug")  # None may overrule the settings or hide the job.
    command = ["run", "stream://127.0.0.1:9", "-o", "out.zarr", "--batch"]
    job = submit_here(*command, *options(queue="stopped")).stdout.strip()
    status = submit_here("status", "out.zarr")
    assert status.returncode == 0
    assert re.search(rf"Job +{job} PENDING.*\nno store yet", status.stdout)
    slurm.call("scancel", job)
    with pytest.raises(intershot.InputError, match=f"{job} CANCELLED"):
        intershot.status("out.zarr")


@pytest.mark.parametrize(("number", "exit_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_jobs_are_cancelled_however_the_run_ends(slurm, shot, tmp_path, number, exit_status):
    with submitted("run", shot, "-o", "out.zarr", *options(workers=2, queue="stopped")) as process:
        wait_until(lambda: len(slurm.jobs()) == 2)
        os.killpg(process.pid, number)
        _, messages = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in messages) == (exit_status, False), messages
    assert_nothing_is_left(slurm, tmp_path)


def run_here(shot, store, **cluster):
    settings = ANALYSIS | {"cluster": SLURM | cluster}
    return intershot.run(shot, store, settings=settings, progress=False)


def test_a_refused_batch_job_removes_only_the_store_that_was_made_for_it(slurm, shot, local_result):
    kept = shutil.copytree(local_result, Path("kept.zarr"))
    refused = ["--batch", "--overwrite", *options(queue="nowhere")]
    for store in ("new.zarr", kept):
        assert_refused(submit_here("run", shot, "-o", store, *refused), "nvalid partition")
    assert not Path("new.zarr").exists()
    assert_same_files(kept, local_result)


def test_a_refusal_carries_slurms_message(slurm, shot):
    phrase = r"[Ii]nvalid partition.*tls://127\.0\.0\.1:\d+.*intershot-jobs"
    with pytest.raises(intershot.InputError, match=phrase):
        run_here(shot, "out.zarr", queue="nowhere", memory=0)


@pytest.mark.parametrize(
    ("cluster", "phrase"),
    [
        ({"queue": "stopped", "queue_timeout": 3}, r"within 3 s.*PENDING \(PartitionDown\)"),
        ({"python": "/no/python"}, r"FAILED.*\.log ends: .*/no/python: No such file"),
    ],
    ids=["queued", "crashing"],
)
def test_workers_that_never_join_end_the_wait_with_the_reason(
    slurm, shot, tmp_path, cluster, phrase
):
    with pytest.raises(intershot.IntershotError, match=phrase) as failure:
        run_here(shot, "out.zarr", **cluster)
    assert "tls://127.0.0.1:" in str(failure.value)
    assert str(tmp_path / "intershot-jobs") in str(failure.value)
    assert_nothing_is_left(slurm, tmp_path)


@pytest.mark.parametrize(
    ("cluster", "phrase"),
    [
        (
            {"queue": "small"},
            "is 30:00, and the partition small allows 00:05:00. Change cluster.wal",
        ),
        ({"cores": 100, "memory": "1G"}, "offers what it books. Change cluster.cores"),
    ],
    ids=["too long", "too large"],
)
def test_a_job_that_can_never_start_is_refused_with_its_setting(
    slurm, shot, tmp_path, cluster, phrase
):
    with pytest.raises(intershot.InputError, match=f"can never start.*{phrase}"):
        run_here(shot, "out.zarr", queue_timeout=60, **cluster)
    result = submit_here("run", shot, "-o", "batch.zarr", "--batch", *options(**cluster))
    assert_refused(result, "can never start", phrase)
    assert not result.stdout
    assert not list(tmp_path.glob("*batch.zarr*"))
    assert_nothing_is_left(slurm, tmp_path)


def test_a_batch_watch_on_too_many_nodes_is_refused(slurm, tmp_path):
    (tmp_path / "in").mkdir()
    cluster = options(workers=3, processes=1)
    result = submit_here("watch", "in", "-o", "out", "--batch", *cluster)
    assert_refused(result, "3 nodes", "debug allows at most 2. Change cluster.workers")
    assert_nothing_is_left(slurm, tmp_path)


@pytest.mark.parametrize("queue", ["stopped", "small,stopped"])
def test_a_job_that_may_start_later_stays_queued_and_says_why(slurm, shot, queue):
    result = submit_here("run", shot, "-o", "out.zarr", "--batch", *options(queue=queue))
    assert slurm.jobs() == result.stdout.split()
    for text in (result.stderr, submit_here("status", "out.zarr").stdout):
        assert re.search(r"(?s)cannot start for now.*cluster\.queue", text), text


def test_a_cluster_grows_with_its_backlog_without_a_dashboard(slurm, shot, local_result, tmp_path):
    config = ClusterConfig(**SLURM, workers=2, adaptive=True)
    with (
        connect(config, ClusterRequest(N_CHUNKS, tmp_path), LineDisplay()) as client,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("intershot._api.clusters.offer_dashboard", lambda *_: None)
        assert len(slurm.jobs()) == 1
        intershot.run(shot, "out.zarr", settings=ANALYSIS, client=client, progress=False)
        wait_until(lambda: len(slurm.jobs()) == 2, timeout=30)


# Prints the device that each worker would use. Slurm's GPUs are stand-ins, so nothing is computed.
LIST_GPUS = """
import os, pathlib
from intershot._api.progress import LineDisplay
from intershot.cluster import ClusterRequest, connect
from intershot.pipelines.config.loading import load_config

def gpu():
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    return visible[int(os.environ["INTERSHOT_GPU"]) % len(visible)]

cluster = {"kind": "allocation", "interface": "lo", "dashboard_address": "127.0.0.1:0", **MORE}
config = load_config({"analysis.backend": "cuda", "cluster": cluster}).cluster
request = ClusterRequest(99, pathlib.Path.cwd(), uses_gpus=True)
with connect(config, request, LineDisplay()) as client:
    client.wait_for_workers(N_WORKERS, timeout=120)
    print(*sorted(client.run(gpu).values()))
"""


@pytest.mark.parametrize(
    ("booking", "cluster", "gpus"),
    [
        ("--nodes=1 --ntasks-per-node=2 --cpus-per-task=2 --gpus-per-task=1", {}, "0 1"),
        ("--nodes=1 --gpus=2 --ntasks-per-gpu=1", {"gpus": 4, "cores": 4}, "0 1"),
        ("--nodes=1 --cpus-per-task=2 --gpus=1", {"processes": 2}, "0 0"),
    ],
    ids=["a task for each GPU", "a part of a node", "shared on purpose"],
)
def test_the_workers_of_an_allocation_have_a_gpu_each_or_a_warning(slurm, booking, cluster, gpus):
    script = f"MORE, N_WORKERS = {cluster}, {len(gpus.split())}\n{LIST_GPUS}"
    command = ["salloc", "--mem=4G", *booking.split(), sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert result.stdout.strip() == gpus, result.stderr
    assert "Starting 2 workers" in result.stderr
    assert ("must share GPUs" in result.stderr) == (gpus == "0 0")


def test_a_store_that_the_workers_cannot_see_is_reported_as_that(slurm, shot, tmp_path):
    if slurm.hidden is None:
        pytest.skip("hiding a folder from a node needs root")
    store, far = slurm.hidden / "out.zarr", {"job_extra_directives": ["-w far"]}
    with pytest.raises(intershot.IntershotError, match=f"cannot see {slurm.hidden}"):
        run_here(shot, store, **far)
    with pytest.raises(intershot.IncompleteRunError, match=f"workers cannot see {store}"):
        run_here(shot, store, scratch=tmp_path, **far)


def test_a_watch_keeps_a_private_cluster_that_adapts_and_outlives_a_time_limit(
    slurm, shot, local_result, tmp_path
):
    (tmp_path / "in").mkdir()
    cluster = options(workers=2, adaptive=True, idle_timeout=1)
    with submitted("watch", "in", "-o", "out", *cluster, "--set=watch.settle_time=0.1") as process:
        transcript = Transcript(process)
        scheduler_file = Path(transcript.wait_for(r"Scheduler file: (.*)")[1])
        transcript.wait_for("Watching")
        key, (first,) = scheduler_file.with_name("key.pem"), slurm.jobs()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (key, key.parent)] == [0o600, 0o700]
        address = json.loads(scheduler_file.read_text())["address"]
        with pytest.raises(OSError, match=r"reset|closed|Timed out"):
            Client(address.replace("tls:", "tcp:"), timeout=0.5, set_as_default=False)
        with Client(address, security=security_from(key), set_as_default=False) as client:
            assert list(client.nthreads().values()) == [2]
            (pools,) = client.run(lambda: __import__("threadpoolctl").threadpool_info()).values()
            assert {pool["num_threads"] for pool in pools} == {1}

        slurm.call("scontrol", "update", f"JobId={first}", "EndTime=now+1")
        transcript.wait_for(f"Job {first} ended as TIMEOUT")
        settings = ANALYSIS | {"cluster.kind": "existing", "cluster.scheduler_file": scheduler_file}
        intershot.run(shot, "attached.zarr", settings=settings, progress=False)
        shutil.copy(shot, "in")
        transcript.wait_for(r"complete: .*\.zarr")
        wait_until(lambda: len(slurm.jobs()) == 1)
        transcript.wait_for("Released the idle job")
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
    for store in ("attached.zarr", "out/ECEI.022289.GT.zarr"):
        assert_same_files(store, local_result)
    assert_nothing_is_left(slurm, tmp_path)


def test_the_perlmutter_preset_works_read_only_and_without_locks(
    slurm, shot, local_result, tmp_path
):
    if slurm.hidden is None or platform.machine() != "x86_64":
        pytest.skip("needs root and x86-64")
    home, checkout = tmp_path / "home", Path(__file__).parents[2]
    home.mkdir()
    locked = [
        sys.executable,
        checkout / "tests/support/locked_down.py",
        checkout,
        sys.prefix,
        home,
        "--",
    ]
    for attempt in (f"flock {tmp_path}/lock true", f"touch {home}/file"):
        assert subprocess.run([*locked, *attempt.split()], capture_output=True).returncode != 0
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, [*locked, sys.executable]))} "$@"\n')
    python.chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(home), "SCRATCH": str(tmp_path), "JUPYTERHUB_SERVICE_PREFIX": "/u/"}
    cluster = options(site="perlmutter-cpu", workers=1, python=python, dashboard_address=":0")
    result = submit("run", shot, "-o", "out.zarr", *cluster, prefix=locked, env=environment)
    assert result.returncode == 0, result.stderr
    assert re.search(r"https://jupyter\.nersc\.gov/u/proxy/127\.0\.0\.1:\d+/status", result.stderr)
    assert list((tmp_path / "intershot-jobs" / "numba").rglob("*.nbc"))
    assert_same_files("out.zarr", local_result)
