"""Runs and watches of an MDSplus tree, on a stand-in server."""

import os
import signal

import numpy as np
import pytest

import intershot
from intershot.pipelines.core.errors import RunStoppedError
from intershot.pipelines.engine import raw_write
from support.inputs import assert_same_files, load_store
from support.mdsip import Server, Signal, coil_shot, plain
from support.processes import Transcript, assert_refused, submit_here, submitted, wait_until

pytest.importorskip("mdsthin")

SETTINGS = {"source.signals": r"\MP0,\MP1,\MP2", "source.chunk_size": 5000}
OPTIONS = [f"--set={key}={value}" for key, value in SETTINGS.items()]


def attached_to(client):
    return ["--set=cluster.kind=existing", f"--set=cluster.address={client.scheduler.address}"]


def n_fetches(server):
    return sum("RAW_OF" in text for text, _ in server.requests)


def assert_holds(store, nodes):
    samples = np.hstack(list(intershot.open(store).signal.values))
    np.testing.assert_array_equal(samples, [plain(node) for node in nodes.values()])


def test_the_current_shot_is_fetched_once_and_gives_its_physics(analyse, tmp_path):
    with Server({7: coil_shot(), 8: coil_shot(seed=1)}, current=7) as server:

        def move_on(text, n_bytes):
            server.current = 8

        server.fault = move_on
        analyse(f"{server.url}/0", SETTINGS)
    assert n_fetches(server) == 3
    assert_holds(tmp_path / "out.zarr", server.shots[7])
    assert intershot.status(tmp_path / "out.zarr").input == f"{server.url}/7"
    shot = intershot.open(tmp_path / "out.zarr")
    # MP1's gain is negative, so its counts alone would be half a turn off.
    pair = shot.intershot.pair("MP0", "MP1").sel(frequency=31_250)
    np.testing.assert_allclose(pair.cross_phase, 0.5, atol=0.01)
    np.testing.assert_allclose(shot.variance, 0.5 + 0.05**2, rtol=0.01)
    assert submit_here("profile", tmp_path / "out.zarr").returncode == 0


def test_a_store_keeps_the_counts_and_gives_what_the_volts_would(analyse, tmp_path):
    nodes = coil_shot(n_samples=23_000, t_start=0.01)
    nodes["\\MP2"].value = lambda raw: raw * np.float32(3e-4) + np.float32(2)
    in_volts = {name: Signal(plain(it), None, it.dimension, "V") for name, it in nodes.items()}
    with Server({7: nodes, 8: in_volts}) as server:
        analyse(f"{server.url}/7", SETTINGS | {"analysis.statistics": []}, "counts.zarr")
        analyse(f"{server.url}/8", SETTINGS, "volts.zarr")
    analyse(tmp_path / "counts.zarr", {"source.chunk_size": 5000}, "again.zarr")

    stored = load_store(tmp_path / "counts.zarr")
    counts = np.hstack(list(stored.signal.values))[:, :23_000]
    np.testing.assert_array_equal(counts, [it.raw for it in nodes.values()], strict=True)
    np.testing.assert_allclose(stored["signal-gain"], [1e-4, -2e-4, 3e-4], rtol=1e-6)
    np.testing.assert_allclose(stored["signal-offset"], [0, 0, 2], rtol=1e-6)
    assert (stored.signal.units, stored["signal-gain"].units) == ("count", "V")

    volts = intershot.open(tmp_path / "volts.zarr")
    for name in ("counts.zarr", "again.zarr"):
        shot = intershot.open(tmp_path / name)
        assert (shot.signal.units, shot.signal.dtype, shot.auto_power.units) == (
            "V",
            "f4",
            "V^2/Hz",
        )
        np.testing.assert_allclose(shot.signal, volts.signal, rtol=0, atol=1e-6)
        np.testing.assert_allclose(shot.variance, volts.variance, rtol=1e-5)
        ours, theirs = (it.intershot.pair("MP1", "MP2") for it in (shot, volts))
        np.testing.assert_allclose(ours.cross_power, theirs.cross_power, rtol=1e-2)
        np.testing.assert_allclose(ours.cross_phase.sel(frequency=31_250), 0.5, atol=0.01)
    ours, theirs = (
        intershot.report(tmp_path / it)["modes"] for it in ("counts.zarr", "volts.zarr")
    )
    assert ours[0]["rms"] == pytest.approx(theirs[0]["rms"], rel=1e-3)


def test_an_empty_node_flags_only_its_channel(analyse, tmp_path):
    with Server({7: coil_shot() | {"\\MP1": None}}) as server:
        analyse(f"{server.url}/7", SETTINGS)
    summary = intershot.status(tmp_path / "out.zarr")
    assert summary.complete
    assert summary.flagged_channels == {"non_finite": ("MP1",)}


def test_a_run_resumes_unless_the_tree_has_changed(analyse, tmp_path):
    store = tmp_path / "out.zarr"
    with Server({7: coil_shot()}) as server:
        location = f"{server.url}/7"
        analyse(location, SETTINGS, "whole.zarr")
        server.fault = lambda text, n_bytes: n_bytes == 40_000 and "cut"
        with pytest.raises(RunStoppedError, match="connection was lost"):
            analyse(location, SETTINGS | {"source.timeout": 0.5})
        server.fault = lambda text, n_bytes: None
        analyse(location, SETTINGS)
        for file in [*store.glob("signal/c.1.*"), *store.glob("coherence/c.2.*")]:
            file.unlink()
        assert not intershot.status(store).complete
        analyse(location, SETTINGS | {"source.timeout": 30})
        assert_same_files(store, tmp_path / "whole.zarr")
        for name in ("signal/c.1.0.0", "coherence/c.1.0.0", "signal-gain/c.0", "signal_crc32c/c.0"):
            (store / name).unlink()
        assert intershot.verify(store, repair=True).sound
        assert_same_files(store, tmp_path / "whole.zarr")

        server.shots[7]["\\MP0"].value = lambda raw: raw * np.float32(5e-4)
        with pytest.raises(intershot.InputError, match="calibration or positions differ"):
            analyse(location, SETTINGS)
        server.shots[7] = coil_shot(seed=1)
        with pytest.raises(intershot.InputError, match="samples of chunk 0 differ"):
            analyse(location, SETTINGS)
        analyse(location, SETTINGS, overwrite=True)
        assert_holds(store, server.shots[7])


def test_samples_count_as_received_while_the_rest_are_written(analyse, tmp_path, monkeypatch):
    received, write = [], raw_write._SignalWriter.write

    def look_and_write(*arguments, **options):
        received.append(intershot.status(tmp_path / "out.zarr").chunks["received"])
        return write(*arguments, **options)

    monkeypatch.setattr(raw_write, "_COMMIT_S", 0)
    monkeypatch.setattr(raw_write._SignalWriter, "write", look_and_write)
    with Server({7: coil_shot()}) as server:
        analyse(f"{server.url}/7", SETTINGS)
    assert received == [(), (0,), (0, 1), (0, 1, 2)]


def test_a_watch_follows_the_current_shot_and_waits_for_its_data(client, tmp_path):
    shots = {number: coil_shot(seed=number) for number in (7, 8, 9, 10)}
    options = [*OPTIONS, *attached_to(client), "--set=watch.settle_time=0.2", "-o", tmp_path]
    with (
        Server({7: shots[7]}, current=7) as server,
        submitted("watch", server.url, *options) as process,
    ):
        transcript = Transcript(process)
        transcript.wait_for(r"complete: .*mirnov_7\.zarr")

        # The number comes first, then an empty tree, and then the signals one by one.
        server.current = 8
        transcript.wait_for("Waiting for shot 8")
        server.shots[8] = dict.fromkeys(shots[8])
        transcript.wait_for("Waiting for the data of shot 8")
        server.shots[8]["\\MP0"] = shots[8]["\\MP0"]
        transcript.wait_for("Waiting for the rest of the data of shot 8")
        server.shots[8] = shots[8]
        transcript.wait_for(r"complete: .*mirnov_8\.zarr")

        # Two shots pass while the server is down, and one digitiser of the second is very late.
        server.is_down = True
        server.hang_up()
        transcript.wait_for("No MDSplus server answers .* keeps trying")
        server.shots |= {9: shots[9], 10: shots[10] | {"\\MP2": None}}
        server.current, server.is_down = 10, False
        transcript.wait_for(r"complete: .*mirnov_9\.zarr")
        transcript.wait_for(r"complete: .*mirnov_10\.zarr")
        server.shots[10] = shots[10]
        transcript.wait_for(r"complete: .*mirnov_10-2\.zarr")
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        assert "Traceback" not in transcript.read()
    for name, number in {"7": 7, "8": 8, "9": 9, "10-2": 10}.items():
        assert_holds(tmp_path / f"mirnov_{name}.zarr", shots[number])
    assert len(list(tmp_path.glob("*.zarr"))) == 5


def test_a_watch_finishes_an_earlier_shot_and_ends_when_idle(client, analyse, tmp_path):
    brief = ["--set=watch.settle_time=0.1", "--set=watch.idle_timeout=0.3", "-o", tmp_path]
    with Server({3: coil_shot()}, current=70) as server:
        analyse(f"{server.url}/3", SETTINGS | {"analysis.enabled": False}, "mirnov_3.zarr")
        assert not intershot.status(tmp_path / "mirnov_3.zarr").complete
        result = submit_here("watch", server.url, *OPTIONS, *attached_to(client), *brief)
        assert result.returncode == 0, result.stderr
        assert intershot.status(tmp_path / "mirnov_3.zarr").complete

        server.is_down = True
        result = submit_here("watch", server.url, *OPTIONS, *attached_to(client), *brief)
        assert result.returncode == 3
        assert "No MDSplus server answers" in result.stderr
        assert submit_here("watch", f"{server.url}/3", *OPTIONS, *brief).returncode == 2


def test_a_bench_is_refused(tmp_path):
    with Server({7: coil_shot()}) as server:
        assert_refused(submit_here("bench", f"{server.url}/7", "-o", tmp_path), "its store")
    assert server.requests == []


def test_ctrl_c_ends_a_wait_for_the_server(tmp_path):
    with Server({7: coil_shot()}) as server:
        server.fault = lambda text, n_bytes: "EXECUTE" in text and "silence"
        with submitted("run", f"{server.url}/7", "-o", tmp_path / "a.zarr", *OPTIONS) as process:
            wait_until(lambda: any("EXECUTE" in text for text, _ in server.requests))
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(30) == 130
    assert list(tmp_path.iterdir()) == []
