"""`send` and `relay` as real processes on loopback, compared with a run from the same file."""

import os
import time

import numpy as np
import pytest
import xarray as xr

import intershot
from intershot import InputError
from support.inputs import correlated_noise, ecei_counts, snapshot, write_kstar, write_npz
from support.processes import assert_refused, fill, submit_here, wait_until
from support.streams import Role, assert_same_bits, free_address, in_background, sending, statuses

SMALL = {"source.chunk_size": 1000, "stft.nfft": 128}
SEND_SMALL = ["--set=source.chunk_size=1000"]


@pytest.fixture
def shot(tmp_path):
    return write_npz(tmp_path / "in.npz", correlated_noise(4, 20_000))


@pytest.fixture
def slow_shot(tmp_path):
    """Write a shot of twenty chunks, each of which takes 0.2 s in real time."""
    return write_npz(tmp_path / "slow.npz", correlated_noise(4, 20_000), fs=5000)


def tiny_units(path):
    signal = (1e-21 * correlated_noise(5, 12_100)).astype(">f4")
    return write_npz(path / "in.npz", signal, channel=["Θ", "b", "c", "d", "e"], R=np.arange(5))


def pulsed(path):
    return write_kstar(path / "in.h5", ecei_counts(8, 20_500), TriggerTime=[-0.012, 0.015, 60])


def plain_kstar(path):
    return write_kstar(path / "in.h5", ecei_counts(8, 20_000))


@pytest.mark.parametrize(
    ("write", "at_sender", "streams"),
    [
        (tiny_units, {"source.bad_channels": "b"}, 3),
        (pulsed, {}, 1),
        (plain_kstar, {"source.time_range": [0.01, 0.02], "source.channels": "0102-0105"}, 1),
    ],
    ids=["tiny units, parallel streams", "gaps in time", "dark window left out"],
)
def test_a_streamed_file_gives_the_bits_of_a_run_from_it(
    analyse, receive, tmp_path, write, at_sender, streams
):
    path = write(tmp_path)
    analyse(path, SMALL | at_sender)
    options = [f"--set={key}={value}" for key, value in at_sender.items()]
    with sending(path, *SEND_SMALL, *options) as sender:
        summary = receive(sender.address, {"stft.nfft": 128, "stream.streams": streams})
        assert sender.wait() == 0
        assert f"Delivered all {summary.n_chunks} chunks" in sender.log
    assert_same_bits(tmp_path / "streamed.zarr", tmp_path / "out.zarr")


def test_the_roles_start_in_any_order_and_say_what_they_wait_for(
    analyse, receive, shot, tmp_path, capsys
):
    analyse(shot, SMALL)
    first, second, spool = free_address(), free_address(), tmp_path / "spool"
    with (
        in_background(receive, f"stream://{second}", SMALL) as run,
        Role("relay", f"stream://{first}", "--listen", second, "--spool", spool) as relay,
    ):
        relay.wait_for(rf"Waiting for the sender at stream://{first} \(connection refused\)")
        wait_until(lambda: f"a relay, which waits for stream://{first}" in capsys.readouterr().err)
        with sending(shot, *SEND_SMALL, listen=first) as sender:
            assert run.result().complete
            assert (sender.wait(), relay.wait()) == (0, 0)
    assert_same_bits(tmp_path / "streamed.zarr", tmp_path / "out.zarr")
    assert list(spool.iterdir()) == []


def test_a_relay_holds_a_shot_through_a_restart_and_never_passes_it_off_as_the_next(
    analyse, receive, shot, tmp_path, capsys
):
    analyse(shot, SMALL)
    first, second, spool = free_address(), free_address(), tmp_path / "spool"
    with Role("relay", f"stream://{first}", "--listen", second, "--spool", spool) as relay:
        with sending(shot, *SEND_SMALL, listen=first) as sender:
            assert sender.wait() == 0
            relay.kill()
            next(spool.glob("*/0000003-*.npy")).write_bytes(b"damaged at rest")
            sender.start()
            relay.start()
            assert sender.wait() == 0
            assert "set aside as damaged" in relay.log
        relay.kill()
        with intershot.Sender(first, sample_rate=1, spill=tmp_path, close_timeout=0) as next_shot:
            relay.start()
            relay.wait_for("has not put a chunk yet")
            next_shot.put(np.ones((2, 1000)))
            assert relay.wait() == 2
            assert "holds undelivered chunks (0-19)" in relay.log
        relay.start()
        receive(f"stream://{second}", SMALL)
        assert relay.wait() == 0
    assert "left in its spool, and no sender has confirmed" in capsys.readouterr().err
    assert_same_bits(tmp_path / "streamed.zarr", tmp_path / "out.zarr")


def test_a_full_spool_only_slows_the_stream(analyse, receive, shot, tmp_path, small_disk):
    analyse(shot, SMALL)
    enter, folder, seen_from_here = small_disk
    ballast = seen_from_here / "ballast"
    fill(ballast)
    os.truncate(ballast, ballast.stat().st_size - 10 * 2**15)  # Half of the chunks now fit.
    with (
        sending(shot, *SEND_SMALL) as sender,
        Role(
            "relay", sender.address, "--listen=127.0.0.1:0", "--spool", folder, prefix=enter
        ) as relay,
    ):
        relay.wait_for("Waiting for room in .*, whose disk is full")
        assert sender.is_running
        receive(relay.address, SMALL)
        assert (sender.wait(), relay.wait()) == (0, 0)
    assert_same_bits(tmp_path / "streamed.zarr", tmp_path / "out.zarr")


def test_chunks_wait_in_the_store_for_a_dark_window_at_the_end(analyse, receive, tmp_path, capsys):
    counts = ecei_counts(8, 20_000)[:, ::-1]
    path = write_kstar(tmp_path / "in.h5", counts, TriggerTime=[1.0, 61.1, 60])
    analyse(path, SMALL)
    with sending(path, *SEND_SMALL) as sender:
        receive(sender.address, SMALL)
    assert "dark window (1.03 to 1.04 s). Until that arrives" in capsys.readouterr().err
    assert_same_bits(tmp_path / "streamed.zarr", tmp_path / "out.zarr")


def test_a_sender_that_never_returns_leaves_gaps_that_a_later_run_fills(
    analyse, receive, slow_shot, tmp_path
):
    whole, store = analyse(slow_shot, SMALL), tmp_path / "streamed.zarr"
    with sending(slow_shot, *SEND_SMALL, "--realtime", listen=free_address()) as sender:
        with in_background(receive, sender.address, SMALL | {"stream.timeout": 4}) as run:
            # A received chunk is enough: on a busy machine, the shot may end before one is done.
            wait_until(lambda: np.isin(statuses(store), [1, 5]).any())
            sender.kill()
            with pytest.raises(intershot.IncompleteRunError, match="Gave up after 4 s") as caught:
                run.result()
        done, missing = (caught.value.summary.chunks[name] for name in ("done", "missing"))
        assert sorted(done + missing) == list(range(20))
        assert "-19). The others are usable" in str(caught.value)
        partial = xr.open_zarr(store, chunks=None).coherence
        np.testing.assert_array_equal(partial[list(done)], whole.coherence[list(done)])
        assert partial[list(missing)].isnull().all()

        sender.start()
        started = time.monotonic()
        receive(sender.address, SMALL)
        assert time.monotonic() - started > 0.2 * len(missing), "it was not paced"
        assert sender.wait() == 0
    assert_same_bits(store, tmp_path / "out.zarr")


def test_a_shot_can_be_received_now_and_analysed_when_its_sender_is_gone(
    analyse, receive, shot, tmp_path
):
    analyse(shot, SMALL)
    with sending(shot, *SEND_SMALL) as sender:
        address = sender.address
        summary = receive(address, SMALL | {"analysis.enabled": False})
        assert sender.wait() == 0
    assert (len(summary.chunks["received"]), summary.complete) == (20, False)
    assert receive(address, SMALL).complete
    assert_same_bits(tmp_path / "streamed.zarr", tmp_path / "out.zarr")


def test_a_run_selects_channels_and_skips_chunks_outside_its_time_range(receive, shot, tmp_path):
    with sending(shot, *SEND_SMALL) as sender:
        selection = {"source.channels": "1,3", "source.time_range": [0.004, 0.009]}
        summary = receive(sender.address, SMALL | selection)
    assert (summary.complete, summary.chunks["done"]) == (True, (2, 3, 4))
    signal = xr.open_zarr(summary.store, chunks=None).signal.values
    np.testing.assert_array_equal(np.hstack(signal), correlated_noise(4, 20_000)[[1, 3]])


def test_a_store_takes_no_other_shot_and_no_other_settings(receive, analyse, shot, tmp_path):
    address, store = free_address(), tmp_path / "streamed.zarr"
    with sending(shot, *SEND_SMALL, listen=address) as sender:
        for settings, phrase in [
            ({"source.chunk_size": 2000}, "2000 here and 1000 at the sender"),
            ({"stream.shot_id": 7}, "asks for 7"),
            ({"source.dark_window": [0, 1]}, "is for ECEI data"),
            ({"stft.nfft": 1024}, "only 1000 samples in a row"),
        ]:
            with pytest.raises(InputError, match=phrase):
                receive(sender.address, settings)
            assert not store.exists()
        receive(sender.address, SMALL)
    before = snapshot(store)
    with pytest.raises(InputError, match=r"stft.nfft was 128"):
        receive(f"stream://{address}")
    with pytest.raises(InputError, match="was made from the stream"):
        analyse(shot, SMALL, name=store.name)
    write_npz(shot, correlated_noise(4, 20_000, seed=1))
    with sending(shot, *SEND_SMALL, listen=address) as sender:
        with pytest.raises(InputError, match="now offers another shot"):
            receive(sender.address, SMALL)
        assert snapshot(store) == before
        receive(sender.address, SMALL, overwrite=True)
    first = xr.open_zarr(store, chunks=None).signal[0]
    np.testing.assert_array_equal(first, correlated_noise(4, 20_000, seed=1)[:, :1000])


def test_what_the_sender_cannot_read_is_missing_and_both_ends_say_so(
    analyse, receive, shot, tmp_path
):
    analyse(shot, SMALL)
    (tmp_path / "out.zarr/signal/c.7.0.0").unlink()
    with sending(tmp_path / "out.zarr", *SEND_SMALL) as sender:
        with pytest.raises(intershot.IncompleteRunError, match=r"never arrived.*\(missing: 7\)"):
            receive(sender.address, SMALL)
        assert sender.wait() == 3
        assert "1 of 20 chunks are not known to be delivered (7)" in sender.log


def test_a_peer_that_never_comes_ends_each_role_with_status_3(receive, shot, tmp_path):
    nobody, short_timeout = f"stream://{free_address()}", "--set=stream.timeout=2"
    with (
        sending(shot, short_timeout) as sender,
        Role(
            "relay", nobody, "--listen=127.0.0.1:0", "--spool", tmp_path / "s", short_timeout
        ) as relay,
    ):
        with pytest.raises(intershot.IntershotError, match=r"Gave up after 1 s .* refused"):
            receive(nobody, {"stream.timeout": 1})
        assert (sender.wait(), relay.wait()) == (3, 3)
        assert "Waiting for a receiver to connect" in sender.log
    assert not (tmp_path / "streamed.zarr").exists()


def test_parameters_that_adios2_rejects_are_refused(shot):
    nonsense = "--set=stream.parameters.MarshalMethod=nonsense"
    result = submit_here("send", shot, "--listen=127.0.0.1:0", nonsense)
    assert_refused(result, "SST does not start")
