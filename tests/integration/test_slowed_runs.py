"""`profile` names the part of a real run that was slowed down on purpose."""

import time
from functools import partial

import numpy as np
import pytest
from distributed import SchedulerPlugin

import intershot
from intershot.pipelines.tools.profile import profile_store
from support.inputs import FS, correlated_noise, write_npz
from support.processes import local_cluster
from support.streams import free_address, in_background

N_CHUNKS, CHUNK = 40, 1000
SMALL = {"source.chunk_size": CHUNK, "stft.nfft": 64}
SIGNAL = correlated_noise(2, N_CHUNKS * CHUNK)


@pytest.fixture(scope="module")
def client():
    """One worker of its own, since the tests change its code."""
    with local_cluster(1) as client:
        yield client


@pytest.fixture
def slow_down(client):
    """Give a function that makes the worker wait whenever it writes one array."""

    def install(array, seconds):
        from intershot.pipelines.store.shards import BlockWriter

        write = BlockWriter.plain_write = getattr(BlockWriter, "plain_write", BlockWriter.write)

        def slow_write(self, *arguments):
            if self._array.name == array:
                time.sleep(seconds)
            write(self, *arguments)

        BlockWriter.write = slow_write

    yield partial(client.run, install)
    client.run(install, None, 0)


@pytest.fixture
def profile(client, tmp_path):
    def run(path=None, settings=None):
        path = path or write_npz(tmp_path / "in.npz", SIGNAL)
        options = {"settings": SMALL | (settings or {}), "client": client, "progress": False}
        return profile_store(intershot.run(path, tmp_path / "out.zarr", **options).store)

    return run


def test_a_slow_disk(profile, slow_down):
    slow_down("coherence", 0.3)
    assert profile().bottleneck == "disk"


def test_a_slow_disk_behind_the_report(profile, slow_down):
    slow_down("coherence", 0.3)
    found = profile(settings={"store.report": True})
    assert len(found.tasks.start) > N_CHUNKS, "no pairs were put off"
    assert (found.bottleneck, found.is_read_by_task.all()) == ("disk", True)
    assert found.worker_use <= 1


def test_a_costly_statistic(profile):
    @intershot.statistic(units="1")
    def costly(x, y, frequency):
        end = time.thread_time() + 0.15
        while time.thread_time() < end:
            np.sin(np.arange(1e5))
        return np.abs(x * y).mean(axis=1)

    assert profile(settings={"analysis.statistics": [costly]}).bottleneck == "processors"


@pytest.mark.parametrize("is_seekable", [True, False])
def test_a_slow_raw_write(profile, slow_down, tmp_path, is_seekable):
    save = np.savez if is_seekable else np.savez_compressed
    save(tmp_path / "in.npz", signal=SIGNAL, fs=FS)
    slow_down("signal", 0.3 if is_seekable else 0.15)
    found = profile(tmp_path / "in.npz")
    assert (found.bottleneck, found.is_read_by_task.any()) == ("ingest", is_seekable)


def test_a_slow_scheduler(profile, client):
    class Dawdler(SchedulerPlugin):
        name = "dawdler"

        def transition(self, key, start, finish, *arguments, **options):
            if finish == "processing":
                time.sleep(1)

    client.register_plugin(Dawdler())
    try:
        assert profile().bottleneck == "scheduling"
    finally:
        client.unregister_scheduler_plugin("dawdler")


def test_a_slow_sender(profile, tmp_path):
    address = free_address()
    options = {"channels": ["a", "b"], "sample_rate": FS, "spill": tmp_path / "spill"}
    with in_background(profile, f"stream://{address}") as run:
        with intershot.Sender(address, chunk_size=CHUNK, **options) as sender:
            for chunk in np.split(SIGNAL[:, : 25 * CHUNK], 25, axis=1):
                sender.put(chunk)
                time.sleep(0.3)
        assert run.result().bottleneck == "sender"
