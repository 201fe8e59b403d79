"""What a sender or a receiver refuses before any sample flows."""

import json
import socket
import ssl
import threading

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from intershot import InputError
from intershot.pipelines.config.model import StreamConfig
from intershot.pipelines.streams.security import load_key, tls_context
from intershot.pipelines.streams.sst.messages import PROTOCOL, Offer
from support.inputs import write_npz
from support.processes import assert_refused, submit_here
from support.sst import SECRET, SIGNAL, receiver_of, serving

NO_SECRET = StreamConfig()


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--listen=7000"], "should be HOST:PORT"),
        (["--streams=4", "--data-ports=27001-27002"], "a port for each of the 4 streams"),
        (["--set=stream.parameters.queuelimit=0"], "QueueLimit cannot be 0"),
    ],
)
def test_a_bad_send_is_refused(tmp_path, arguments, phrase):
    shot = write_npz(tmp_path / "in.npz", SIGNAL)
    assert_refused(submit_here("send", shot, "--listen=127.0.0.1:0", *arguments), phrase)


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
    # No interface has this address, so nothing would be exposed even if it were not refused.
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
