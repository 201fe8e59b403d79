"""A real server and receiver, with faults that a sound sender would never make."""

import json
import socket
import ssl
import threading
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
import xarray as xr
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

import intershot
from intershot import InputError
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.readers import open_source
from intershot.pipelines.streams.security import load_key, tls_context
from intershot.pipelines.streams.sst import server as session
from intershot.pipelines.streams.sst.feed import Receiver
from intershot.pipelines.streams.sst.messages import PROTOCOL, Offer
from intershot.pipelines.streams.sst.outbox import RecordedOutbox
from intershot.pipelines.streams.sst.server import Server
from intershot.pipelines.streams.sst.spool import open_spool
from intershot.pipelines.streams.timeout import PeerTimeout
from support.inputs import correlated_noise, write_npz
from support.processes import assert_refused, command_of, submit_here, wait_until
from support.streams import free_address, in_background, sending

SIGNAL = correlated_noise(4, 12_000)
SMALL = {"source.chunk_size": 1000, "stft.nfft": 128}
SECRET = "correct horse battery staple"
NO_SECRET = load_config(None).stream


class Quiet:
    say = warn = progress = staticmethod(lambda _: None)


class WatchedOutbox(RecordedOutbox):
    """Damages a chunk, after its checksum was taken, as often as `damage` says."""

    def __init__(self, *arguments):
        super().__init__(*arguments, Quiet(), is_paced=False)
        self.damage, self.reads, self.on_acknowledged = {}, [], lambda stored: None

    def read(self, index, into):
        checksum = super().read(index, into)
        if self.reads.count(index) < self.damage.get(index, 0):
            into[1, 5] += 1
        self.reads.append(index)
        return checksum

    def acknowledge(self, stored):
        self.on_acknowledged(stored)


@contextmanager
def serving(tmp_path, signal=SIGNAL, settings=None):
    path = write_npz(tmp_path / "in.npz", signal)
    config = load_config(SMALL, {"source.path": path}, settings or {})
    with (
        open_source(config.source) as source,
        Server("127.0.0.1:0", config.stream, load_key(config.stream), Quiet()) as server,
    ):
        server.outbox = WatchedOutbox(source, config)
        yield server
        server.check()


def receiver_of(address, **settings):
    config = load_config({"stream": settings}, {"source.path": address})
    return Receiver(
        config, load_key(config.stream), PeerTimeout(settings.get("timeout", 60), Quiet())
    )


def stored_signal(summary):
    return np.hstack(xr.open_zarr(summary.store, chunks=None).signal.values)


def test_a_damaged_chunk_is_sent_again_and_a_hopeless_one_holds_up_no_other(
    receive, tmp_path, capsys
):
    with serving(tmp_path) as server:
        server.outbox.damage = {2: 2, 5: 99}
        with pytest.raises(intershot.IncompleteRunError, match=r"damaged.*missing: 5\)") as caught:
            receive(server.address, SMALL)
    assert capsys.readouterr().err.count("Chunk 2 arrived damaged") == 2
    kept = np.r_[:5000, 6000:12_000]
    np.testing.assert_array_equal(stored_signal(caught.value.summary)[:, kept], SIGNAL[:, kept])


def test_a_damaged_sequence_number_puts_no_chunk_in_the_wrong_place(receive, tmp_path, monkeypatch):
    sound, wrong = session.stamp, [9]

    def stamp(announcement, index, *facts):
        sealed = sound(announcement, index, *facts)
        return [wrong.pop(), *sealed[1:]] if index == 1 and wrong else sealed

    monkeypatch.setattr(session, "stamp", stamp)
    with serving(tmp_path) as server:
        np.testing.assert_array_equal(stored_signal(receive(server.address, SMALL)), SIGNAL)
    assert not wrong


def test_a_chunk_that_comes_twice_is_written_once(tmp_path, monkeypatch):
    send_next = session.Session._send_next

    async def send_twice(self, lane, slot):
        await send_next(self, lane, slot)
        self._sent -= ChunkSet.of(i for i in range(12) if self._outbox.reads.count(i) == 1)

    monkeypatch.setattr(session.Session, "_send_next", send_twice)
    written = []
    with (
        serving(tmp_path) as server,
        open_spool(tmp_path / "spool", Quiet(), server.outbox.announcement) as spool,
    ):
        put = spool.put
        spool.put = lambda chunk, checksum: (written.append(chunk.index), put(chunk, checksum))
        receiver_of(server.address, streams=2).deliver(spool)
    assert len(server.outbox.reads) > 12
    assert sorted(written) == list(range(12))


def test_a_chunk_is_acknowledged_only_once_the_store_shows_it(receive, tmp_path):
    early = []

    def compare(stored):
        chunks = intershot.status(tmp_path / "streamed.zarr").chunks
        early.append(set(stored) - {*chunks["received"], *chunks["done"]})

    with serving(tmp_path) as server:
        server.outbox.on_acknowledged = compare
        receive(server.address, SMALL)
    assert len(early) > 1
    assert not any(early)


def test_a_busy_cluster_does_not_hold_up_the_stream(receive, client, tmp_path):
    release = tmp_path / "release"

    def occupy(_):
        deadline = time.monotonic() + 90
        while not release.exists() and time.monotonic() < deadline:
            time.sleep(0.05)

    with serving(tmp_path) as server:
        outbox, server.outbox = server.outbox, None
        with in_background(receive, server.address, SMALL) as run:
            wait_until(
                lambda: any(client.run(lambda dask_worker: len(dask_worker.state.actors)).values())
            )
            blockers = client.map(occupy, range(16), priority=10**6, pure=False)
            try:
                wait_until(lambda: all(len(tasks) >= 2 for tasks in client.processing().values()))
                server.outbox = outbox
                wait_until(lambda: server.is_delivered)
                assert len(intershot.status(tmp_path / "streamed.zarr").chunks["received"]) == 12
            finally:
                release.touch()
            assert run.result().complete
            client.gather(blockers)


def test_a_slow_disk_holds_the_sender_back_and_a_second_receiver_is_turned_away(tmp_path):
    may_write = threading.Event()
    signal, settings = correlated_noise(4, 60_000), {"stream.parameters.queuelimit": 3}
    with (
        serving(tmp_path, signal, settings) as server,
        open_spool(tmp_path / "first", Quiet(), server.outbox.announcement) as first,
        open_spool(tmp_path / "second", Quiet(), server.outbox.announcement) as second,
    ):
        put = first.put
        first.put = lambda *arguments: (may_write.wait(60), put(*arguments))
        with in_background(receiver_of(server.address).deliver, first) as delivery:
            try:
                wait_until(lambda: len(server.outbox.reads) >= 4 + 3)
                with pytest.raises(intershot.IntershotError, match="sending to another receiver"):
                    receiver_of(server.address, timeout=2).deliver(second)
                # The reader's slots, SST's queue and the step that waits on it, the writer's slots.
                assert len(server.outbox.reads) <= 4 + 3 + 1 + 3
            finally:
                may_write.set()
            delivery.result()
        assert (len(first.held), len(second.held)) == (60, 0)


def test_a_frozen_sst_process_is_replaced_on_the_same_pinned_port(tmp_path):
    port, frozen = int(free_address().rpartition(":")[2]), []

    def listeners():
        children = psutil.Process().children()
        lanes = [child for child in children if "_sst_process" in command_of(child)]
        return [it for it in lanes if port in [end.laddr.port for end in it.net_connections()]]

    settings = {"stream.data_ports": port, "stream.parameters.QueueLimit": 1}
    with (
        serving(tmp_path, correlated_noise(4, 40_000), settings) as server,
        open_spool(tmp_path / "spool", Quiet(), server.outbox.announcement) as spool,
    ):
        put = spool.put

        def freeze_once(chunk, checksum):
            if chunk.index == 3 and not frozen:
                frozen.extend(listeners())
                frozen[0].suspend()
            put(chunk, checksum)

        spool.put = freeze_once
        receiver_of(server.address, stall_timeout=3).deliver(spool)
        assert len(spool.held) == 40
    assert not frozen[0].is_running()


def test_only_the_same_secret_is_admitted_and_it_is_kept_nowhere(
    receive, tmp_path, monkeypatch, capsys
):
    right, wrong = tmp_path / "right", tmp_path / "wrong"
    right.write_bytes(b"\xef\xbb\xbf" + SECRET.encode() + b"\r\n")
    wrong.write_text(SECRET.upper())
    shot = write_npz(tmp_path / "in.npz", SIGNAL)
    with sending(shot, f"--secret-file={right}") as sender:
        with pytest.raises(InputError, match="secret here is not the one"):
            receive(sender.address, {"stream.secret_file": wrong})
        with pytest.raises(InputError, match="secret here is not set"):
            receive(sender.address)
        monkeypatch.setenv("INTERSHOT_SECRET", SECRET)
        store = receive(sender.address).store
        assert sender.wait() == 0
        assert SECRET not in sender.log + capsys.readouterr().err
    assert not any(SECRET.encode() in it.read_bytes() for it in store.rglob("*") if it.is_file())


def test_a_client_that_skips_its_own_checks_learns_nothing(tmp_path, monkeypatch):
    careless = tls_context(load_key(NO_SECRET), is_server=False)
    careless.verify_mode = ssl.CERT_NONE
    monkeypatch.setenv("INTERSHOT_SECRET", SECRET)
    with serving(tmp_path) as server:
        host, port = server.address.removeprefix("stream://").split(":")
        with careless.wrap_socket(socket.create_connection((host, port), 10)) as connection:
            assert connection.version() == "TLSv1.3"
            try:
                answer = connection.send(b"GET / HTTP/1.1\r\n\r\n") and connection.recv(100)
            except OSError:
                answer = b""
        assert answer == b""


def test_listening_beyond_loopback_needs_a_good_secret(tmp_path):
    shot = write_npz(tmp_path / "in.npz", SIGNAL)
    # An address that no interface has, so that nothing would be exposed were this not refused.
    assert_refused(submit_here("send", shot, "--listen=192.0.2.1:0"), "needs a shared secret")
    (tmp_path / "short").write_text("hunter2")
    result = submit_here("send", shot, "--listen=127.0.0.1:0", "--secret-file", tmp_path / "short")
    assert_refused(result, "must have 16 to")
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"channels": [str(row) for row in range(20_000)]}, "at most 16384"),
        ({"chunk_size": 10**9, "windows": [[0, 10**10]]}, "the limit is 268,435,456"),
        ({"windows": [[0, 10**12]]}, "the limit is 1,000,000 chunks"),
        ({"dtype": "object"}, "dtype"),
        ({"units": "x" * 5_000_000}, "the limit is 4,194,304 bytes"),
    ],
)
def test_sizes_that_a_sender_announces_are_checked(tmp_path, changes, phrase):
    with serving(tmp_path) as sound:
        offer = Offer(announcement=sound.outbox.announcement, inventory=sound.outbox.inventory())
    message = offer.model_dump(mode="json")
    message["announcement"] |= changes

    def lie(connection):
        with pytest.raises(ConnectionClosed):  # noqa: PT012
            connection.send(json.dumps(message))
            connection.recv(30)

    context = tls_context(load_key(NO_SECRET), is_server=True)
    with serve(lie, "127.0.0.1", 0, ssl=context, subprotocols=[PROTOCOL]) as liar:
        threading.Thread(target=liar.serve_forever, daemon=True).start()
        with pytest.raises(InputError, match=phrase):
            receiver_of("stream://{}:{}".format(*liar.socket.getsockname())).await_handshake()


def test_a_sender_drops_a_receiver_that_asks_too_much_and_serves_the_next(tmp_path):
    context = tls_context(load_key(NO_SECRET), is_server=False)
    receipt = {"stored": [[0, 10**15]], "declined": [], "length": {"n_samples": 0}}
    asking = {"kind": "subscription", "receiver": "x", "host": "127.0.0.1", "streams": 10**6}
    with serving(tmp_path) as server:
        uri = server.address.replace("stream", "wss")
        with connect(uri, ssl=context, subprotocols=[PROTOCOL], proxy=None) as connection:
            connection.recv(30)
            connection.send(json.dumps(asking | {"receipt": receipt}))
            with pytest.raises(ConnectionClosed):
                connection.recv(30)
        assert (
            receiver_of(server.address).await_handshake().announcement == server.outbox.announcement
        )
