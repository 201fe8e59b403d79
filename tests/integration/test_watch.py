"""A run day: `submit-workflow watch` on a cluster that stays up."""

import contextlib
import os
import shutil
import signal
import time

import dask
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import intershot
from intershot._cli import commands
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.config.model import WatchConfig
from intershot.pipelines.engine.warm_up import warm_workers
from intershot.pipelines.workflows.watch.arrivals import Arrivals
from support.inputs import (
    correlated_noise,
    ecei_counts,
    load_store,
    snapshot,
    write_kstar,
    write_npz,
)
from support.processes import Transcript, local_cluster, submit_here, submitted, wait_until
from support.streams import free_address

ANALYSIS = {"source.chunk_size": 2000, "stft.nfft": 128}
OPTIONS = [f"--set={key}={value}" for key, value in ANALYSIS.items()]
BRIEF = ["--set=watch.settle_time=0.1", "--set=watch.idle_timeout=0.5", *OPTIONS]


def attached_to(client):
    return ["--set=cluster.kind=existing", f"--set=cluster.address={client.scheduler.address}"]


@contextlib.contextmanager
def watching(*arguments):
    with submitted("watch", *arguments, *OPTIONS, "--set=watch.settle_time=0.2") as process:
        transcript = Transcript(process)
        transcript.wait_for("Watching")
        yield transcript
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        assert "Traceback" not in transcript.read()


def signal_in(store):
    return np.hstack(list(load_store(store).signal.values))


def test_every_shot_in_a_folder_gets_its_own_store(client, analyse, tmp_path):
    folder, output = tmp_path / "in", tmp_path / "in" / "stores"
    (folder / "22289").mkdir(parents=True)
    for seed, device in enumerate(("GT", "GR")):
        counts = ecei_counts(8, 20_000, seed=seed)
        write_kstar(folder / "22289" / f"ECEI.022289.{device}.h5", counts, device)
    (folder / "broken.h5").write_bytes(b"no shot")
    (folder / "notes.txt").write_text("no shot")
    whole = write_kstar(tmp_path / "ECEI.022290.GT.h5", ecei_counts(8, 20_000, seed=2))
    first, second = (correlated_noise(3, 8000, seed) for seed in (3, 4))

    with watching(folder, "-o", output, *attached_to(client)) as transcript:
        transcript.wait_for("broken.h5: Warning: .* no format")
        # A copy from another host that breaks off, and goes on later.
        (folder / whole.name).write_bytes(whole.read_bytes()[:100_000])
        transcript.wait_for(f"{whole.name}: Warning: .*truncated")
        shutil.copy(whole, folder)
        write_npz(folder / "probe.npz", first)
        transcript.wait_for(r"complete: .*probe\.zarr")
        write_npz(folder / "probe.npz", second)
        for name in ("22289/ECEI.022289.GT", "22289/ECEI.022289.GR", "ECEI.022290.GT", "probe-2"):
            transcript.wait_for(rf"\bcomplete: {output}/{name}\.zarr")
    assert "notes.txt" not in transcript.text
    expected = analyse(whole, ANALYSIS).load().drop_attrs(deep=False)
    xr.testing.assert_identical(load_store(output / "ECEI.022290.GT.zarr"), expected)
    assert load_store(output / "22289/ECEI.022289.GR.zarr").channel[0] == "GR0101"
    np.testing.assert_array_equal(signal_in(output / "probe.zarr"), first)
    np.testing.assert_array_equal(signal_in(output / "probe-2.zarr"), second)

    before = snapshot(output)
    again = submit_here("watch", folder, "-o", output, *attached_to(client), *BRIEF)
    assert again.returncode == 3
    assert f"1 of 5 shots went wrong: {folder}/broken.h5." in again.stderr
    assert again.stdout.count("complete") == 4
    assert snapshot(output) == before


def test_two_devices_stream_at_once_and_a_bad_shot_does_not_stop_the_next(client, tmp_path):
    addresses = [free_address(), free_address()]
    signals = [correlated_noise(3, 8000, seed) for seed in range(3)]

    def sender(address, shot_id):
        options = {"sample_rate": 1e5, "shot_id": shot_id, "progress": False, "chunk_size": 2000}
        return intershot.Sender(address, spill=tmp_path / address, **options)

    streams = [f"stream://{address}" for address in addresses]
    with watching(*streams, "-o", tmp_path / "out", *attached_to(client)) as transcript:
        with sender(addresses[0], 7) as one, sender(addresses[1], 7) as other:
            one.put(signals[0])
            transcript.wait_for(r"7: Receiving")
            other.put(signals[1])
            transcript.wait_for(r"(?s)7: Receiving.*7: Receiving")
        transcript.wait_for(r"(?s)complete: .*complete: ")
        with contextlib.suppress(ZeroDivisionError), sender(addresses[0], 8) as failing:
            failing.put(signals[2])
            raise ZeroDivisionError
        transcript.wait_for(r"incomplete: .*8\.zarr")
        with sender(addresses[0], "../9") as last:
            last.put(signals[2])
        transcript.wait_for(r"\bcomplete: .*/out/_._9\.zarr")
    for name, signal_put in zip(("7", "7-2", "_._9"), signals, strict=True):
        np.testing.assert_array_equal(signal_in(tmp_path / "out" / f"{name}.zarr"), signal_put)


def test_a_restarted_watch_finishes_a_shot_whose_sender_has_gone(
    client, receive, analyse, tmp_path
):
    shot, address = (
        write_kstar(tmp_path / "ECEI.022289.GT.h5", ecei_counts(8, 20_000)),
        free_address(),
    )
    with submitted("send", shot, f"--listen={address}", *OPTIONS):
        store = receive(
            f"stream://{address}", ANALYSIS | {"analysis.enabled": False}, "out/1.zarr"
        ).store
    assert len(intershot.status(store).chunks["received"]) == 10
    patient = [*BRIEF, "--set=watch.idle_timeout=3"]
    result = submit_here(
        "watch", f"stream://{address}", "-o", store.parent, *attached_to(client), *patient
    )
    assert (result.returncode, result.stdout) == (0, f"complete: {store} (10 of 10 chunks done)\n")
    assert result.stderr.count("connection refused") == 1
    np.testing.assert_array_equal(load_store(store).coherence, analyse(shot, ANALYSIS).coherence)


def test_two_folders_keep_their_shots_apart_in_either_order(client, tmp_path):
    signals = {name: correlated_noise(3, 8000, seed) for seed, name in enumerate("AB")}
    for name, samples in signals.items():
        (tmp_path / name).mkdir()
        write_npz(tmp_path / name / "7.npz", samples)
    for order in ("AB", "BA"):
        folders = [tmp_path / name for name in order]
        result = submit_here(
            "watch", *folders, "-o", tmp_path / "out", *attached_to(client), *BRIEF
        )
        assert (result.returncode, "Warning" in result.stderr) == (0, False), result.stderr
    assert len(list(tmp_path.glob("out/*/*.zarr"))) == 2
    assert dask.config.get("scheduler", None) is None, "runs in threads changed Dask's settings"
    for name, samples in signals.items():
        np.testing.assert_array_equal(signal_in(tmp_path / "out" / name / "7.zarr"), samples)


def test_a_warm_cluster_compiles_nothing_for_a_shot(tmp_path):
    def compiled():
        import gc

        from numba.core.registry import CPUDispatcher

        kernels = [it for it in gc.get_objects() if type(it) is CPUDispatcher]
        return sorted(f"{it.__name__}{types}" for it in kernels for types in it.signatures)

    with local_cluster(1) as client:
        warm_workers(client, load_config(None))
        before = client.run(compiled)
        for shot in (
            write_kstar(tmp_path / "ECEI.022289.GT.h5", ecei_counts(16, 30_000)),
            write_npz(tmp_path / "probe.npz", correlated_noise(3, 25_000).astype(np.float32)),
        ):
            intershot.run(shot, shot.with_suffix(".zarr"), client=client, progress=False)
        assert client.run(compiled) == before
    assert any("sum_products" in name for names in before.values() for name in names)


class Silence:
    def say(self, message):
        pass


def test_a_file_is_ready_once_it_has_settled_and_is_closed(tmp_path):
    arrivals = Arrivals(tmp_path, set(), WatchConfig(settle_time=0.05), Silence())
    shot = tmp_path / "shot.bp" / "data.0"
    shot.parent.mkdir()
    (tmp_path / ".shot.h5.Xy12Zq").touch()
    (tmp_path / "shot.h5.part").touch()
    with shot.open("wb") as copy:
        for _ in range(3):
            assert arrivals.ready() == []
            time.sleep(0.06)
        copy.write(b"more")
    assert arrivals.ready() == []
    assert wait_until(arrivals.ready) == [shot.parent]
    arrivals.take(shot.parent)
    assert (arrivals.ready(), arrivals.has_untaken) == ([], False)


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["-o", "out"], "nothing to watch"),
        (["absent", "-o", "out"], "not a folder or a stream"),
        ([".", "-o", "."], "holds the watched"),
        (["stream://nowhere", "-o", "out"], "HOST:PORT"),
        ([".", "-o", "out", "--set=stft.window=han3"], "stft.window"),
        (
            [
                ".",
                "-o",
                "out",
                "--set=cluster.kind=existing",
                "--set=cluster.timeout=0.2",
                "--set=cluster.scheduler_file=no.json",
            ],
            "Cannot read a scheduler's address",
        ),
    ],
)
def test_a_watch_that_cannot_work_is_refused(tmp_path, monkeypatch, arguments, phrase):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(commands, ["watch", *arguments])
    assert (result.exit_code, phrase in result.output) == (2, True), result.output
    assert not list(tmp_path.iterdir())


def test_an_imas_folder_is_one_shot(client, public_data, tmp_path):
    pytest.importorskip("imas")
    shutil.copytree(public_data("data/vest_imas"), tmp_path / "in/vest")
    arguments = (tmp_path / "in", "-o", tmp_path / "out", *BRIEF, *attached_to(client))
    result = submit_here("watch", *arguments)
    assert result.returncode == 0, result.stderr
    assert [store.name for store in (tmp_path / "out").glob("*.zarr")] == ["vest.zarr"]


def test_a_pattern_with_a_slash_makes_each_folder_of_channels_one_shot(client, tmp_path):
    folder, samples = tmp_path / "in", correlated_noise(2, 8000)
    (shot := folder / "monday" / "shot7").mkdir(parents=True)
    for row in range(2):
        write_npz(shot / f"coil{row}.npz", samples[row : row + 1])
    watch = ["watch", folder, *attached_to(client), *BRIEF]
    apart = submit_here(*watch, "-o", tmp_path / "apart")
    assert apart.stdout.count("complete") == 2
    assert apart.stderr.count("set watch.pattern to '*/'") == 1

    together = submit_here(*watch, "-o", tmp_path / "out", "--set=watch.pattern=shot*/")
    assert (together.returncode, together.stdout.count("complete")) == (0, 1)
    np.testing.assert_array_equal(signal_in(tmp_path / "out/monday/shot7.zarr"), samples)


def test_a_stray_file_is_no_failure_unless_the_pattern_names_it(client, tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_npz(folder / "7.npz", correlated_noise(2, 8000))
    (folder / "screen.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    (folder / "README").write_text("The shots of Monday.\n")
    watch = ["watch", folder, "-o", tmp_path / "out", *attached_to(client), *BRIEF]
    result = submit_here(*watch)
    assert (result.returncode, result.stderr.count("and is skipped")) == (0, 2)
    assert submit_here(*watch, "--set=watch.pattern=*.png").returncode == 3


def test_a_pattern_may_ask_for_text_files(tmp_path):
    (tmp_path / "7.txt").write_text("0 1\n")
    config = WatchConfig(pattern="*.txt", settle_time=1e-9)
    arrivals = Arrivals(tmp_path, set(), config, listener=None)
    wait_until(lambda: arrivals.ready() == [tmp_path / "7.txt"])
