"""Shots through a real Kafka broker, and from a real PVAccess server. Run `make test-system`."""

import json
import random
import re
import signal
import socket
import threading
from contextlib import closing, contextmanager

import h5py
import numpy as np
import pytest
import streaming_data_types as ess
import xarray as xr
from confluent_kafka import Producer
from streaming_data_types.dataarray_da00 import Variable

import intershot
from intershot._api.progress import LineDisplay, WatchDisplay
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.core.errors import RunCancelledError
from intershot.pipelines.store.slow_values import read_slow_values
from intershot.pipelines.streams.announcement import Length
from intershot.pipelines.streams.kafka import reader
from intershot.pipelines.streams.kafka.connection import Connection
from intershot.pipelines.streams.kafka.delivery import KafkaFeed
from intershot.pipelines.streams.security import load_key
from intershot.pipelines.streams.timeout import PeerTimeout
from intershot.pipelines.workflows.watch import StreamWatch, WatchSession
from support.broker import running_broker
from support.inputs import FS, ecei_counts, write_kstar, write_npz
from support.kafka_shot import FRAME, FRAME_NS, N_FRAMES, RATE, SAMPLES, Shot, frame_of
from support.processes import assert_refused, submit_here, wait_until
from support.streams import Role, assert_same_bits, free_address, in_background, statuses

pytestmark = pytest.mark.loopback_only


@pytest.fixture(scope="module")
def broker():
    # EPICS broadcasts on every interface, whatever its settings.
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run `make test-system`"
    with running_broker() as running:
        yield running


@pytest.fixture
def topic(broker):
    return broker.new_topic()


@pytest.fixture(scope="module")
def from_file(client, tmp_path_factory):
    """The store that a run on a file of the same samples gives."""
    folder = tmp_path_factory.mktemp("file")
    path = write_npz(folder / "in.npz", SAMPLES)
    return intershot.run(path, folder / "shot.zarr", client=client, progress=False).store


def test_a_published_file_gives_the_files_own_store_at_any_chunk_size(
    topic, analyse, receive, tmp_path
):
    path = write_kstar(tmp_path / "ECEI.022289.GT.h5", ecei_counts(16, 47_000))
    sent = submit_here("send", path, "--to", topic.url, "--set=stream.shot_id=22289")
    assert sent.returncode == 0, sent.stderr
    assert "Published all 5 chunks" in sent.stdout
    analyse(path, name="file.zarr")
    assert_same_bits(receive(topic.url).store, tmp_path / "file.zarr")
    assert sum(topic.committed()) == 7

    settings = {"source.chunk_size": 7000}
    analyse(path, settings, name="file-7000.zarr")
    again = receive(topic.url, settings | {"stream.shot_id": "22289"}, "again.zarr")
    assert_same_bits(again.store, tmp_path / "file-7000.zarr")


def test_frames_in_any_order_among_other_messages(broker, topic, receive, from_file, capfd):
    shot, control = Shot(), broker.new_topic(1)
    frames = [*shot.frames(), *shot.frames([4, 9]), *shot.frames([-1, N_FRAMES])]
    frames += shot.frames(range(5), source="other camera", samples=-SAMPLES)
    frames += [frames[3][:200], frames[5][:9000], b"", b"\0\0\0\0ev44" + bytes(20)]
    frames += [ess.serialise_ad00("camera", 1, shot.time_of(7), np.ones((3, FRAME), np.int16))]
    random.Random(0).shuffle(frames)
    currents = [
        ess.serialise_f144("PF1:I", 1.5 * number, shot.time_of(number)) for number in (2, 0, 2, 99)
    ]
    control.publish(shot.start, shot.stop, *currents[:1])
    topic.publish(
        *frames, *currents[1:], ess.serialise_f144("gas", np.array([1, 2]), shot.time_of(1))
    )
    store = receive(f"{topic.url},{control.name}", RATE | {"source.variable": "camera"}).store

    assert_same_bits(store, from_file)
    said = capfd.readouterr().err
    for phrase in ("skipped: 5 in all", "unusable ad00: 2", "schema ev44: 1", "shot's arrays: 1"):
        assert phrase in said
    slow = read_slow_values(store)
    assert (slow["PF1:I"].time.tolist(), slow["PF1:I"].value.tolist()) == ([0, 0.012], [0, 3])
    assert slow["gas[1]"].value.tolist() == [2]


@contextmanager
def other_traffic(broker, topic):
    """Keep publishing slow values, so that the topic never falls silent."""
    ending, producer = threading.Event(), Producer(broker.client_settings())

    def chatter():
        while not ending.wait(0.005):
            producer.produce(topic.name, ess.serialise_f144("coil", 1.0, 0))
        producer.flush(60)

    with in_background(chatter):
        try:
            yield
        finally:
            ending.set()


def test_data_arrays_describe_themselves_and_a_timeout_ends_them(
    broker, topic, receive, from_file, capfd
):
    shot = Shot()
    clock = Variable("time", np.float32(2 + np.arange(FRAME) / FS), axes=["time"], unit="s")
    signals = (np.ascontiguousarray(frame_of(number).T) for number in range(N_FRAMES))
    topic.publish(
        shot.start,
        *(
            ess.serialise_da00(
                "camera",
                shot.time_of(number),
                [clock, Variable("signal", data, ["time", "channel"])],
            )
            for number, data in enumerate(signals)
        ),
    )
    with other_traffic(broker, topic):
        assert_same_bits(receive(topic.url, {"stream.timeout": 4}).store, from_file)
    assert "so the shot ends here" in capfd.readouterr().err


def test_a_gap_is_missing_until_the_same_command_finds_it_filled(topic, receive, from_file):
    shot, settings = Shot(), RATE | {"stream.stall_timeout": 1}
    topic.publish(
        shot.start, *shot.frames(number for number in range(N_FRAMES) if number != 6), shot.stop
    )
    with pytest.raises(intershot.IncompleteRunError, match="lacks samples of chunks 1-2") as caught:
        receive(topic.url, settings)
    assert caught.value.summary.chunks["missing"] == (1, 2)
    topic.publish(*shot.frames([6]))
    assert_same_bits(receive(topic.url, RATE).store, from_file)


def test_the_advice_on_jittering_timestamps_works(topic, receive, from_file, capfd):
    shot, by_id = Shot(), RATE | {"kafka.place_by": "id"}
    topic.publish(shot.start, *shot.frames(jitter_ns=100_000), shot.stop)
    with pytest.raises(intershot.IncompleteRunError):
        receive(topic.url, RATE | {"stream.stall_timeout": 1})
    assert "--overwrite --set stream.shot_id=shot --set kafka.place_by=id" in capfd.readouterr().err
    with pytest.raises(intershot.InputError, match=r"--overwrite --set stream\.shot_id=shot"):
        receive(topic.url, by_id)
    again = receive(topic.url, by_id | {"stream.shot_id": "shot"}, overwrite=True)
    assert_same_bits(again.store, from_file)


def test_an_unusable_shot_holds_the_group_only_until_a_usable_one_comes(
    topic, receive, from_file, capfd, tmp_path
):
    bad, good = Shot("bad", start_ms=1000), Shot("good", start_ms=5000)
    cube = ess.serialise_ad00("camera", 0, bad.time_of(0), np.ones((2, 2, 9), np.int16))
    topic.publish(bad.start, cube, bad.stop)
    with pytest.raises(intershot.InputError, match=r"Shot bad is unusable.*\(2, 2, 9\)"):
        receive(topic.url, RATE)
    odd = ess.serialise_ad00("camera", 0, good.time_of(0), np.ones((3, FRAME), np.int16))
    topic.publish(good.start, odd, *good.frames(), good.stop)
    with pytest.raises(intershot.InputError, match=r"Set source\.sample_rate"):
        receive(topic.url)
    assert sum(topic.committed()) == 0

    store = receive(topic.url, RATE).store
    assert_same_bits(store, from_file)
    assert "To take it, set stream.shot_id=bad" in capfd.readouterr().err
    submit_here("export", store, "-o", tmp_path / "good.nxs")
    with h5py.File(tmp_path / "good.nxs") as file:
        found = [file["entry"][name][()] for name in ("entry_identifier", "start_time", "end_time")]
    assert found == [b"good", b"1970-01-01T00:00:05+00:00", b"1970-01-01T00:00:05.114000+00:00"]


def test_a_source_that_begins_later_and_an_early_end_are_told(topic, receive, capfd, tmp_path):
    shot = Shot()
    topic.publish(shot.start, *shot.frames(range(4), source="monitor"))
    with in_background(receive, topic.url, RATE | {"stream.stall_timeout": 1}) as run:
        wait_until((tmp_path / "streamed.zarr").exists)
        topic.publish(*shot.frames(), shot.stop)
        run.result()
    said = capfd.readouterr().err
    assert "from another source, 'camera': 19" in said
    assert "The arrays end 0.09 s before" in said


def test_an_empty_shot_is_passed_over_and_a_whole_store_needs_no_topic(
    broker, topic, receive, from_file, capfd
):
    empty, shot = Shot("empty", start_ms=1000), Shot(start_ms=5000)
    topic.publish(empty.start, empty.stop, shot.start, *shot.frames(), shot.stop)
    receive(topic.url, RATE | {"stream.stall_timeout": 1, "analysis.enabled": False})
    assert "Shot empty has no array" in capfd.readouterr().err
    assert_same_bits(receive(f"kafka://{broker.address}/gone", RATE).store, from_file)


def test_arrays_that_are_dated_outside_the_shot_are_told(topic, receive, from_file, capfd):
    since_power_on = Shot(start_ms=5000)
    empty = Shot("empty")
    topic.publish(empty.start, *since_power_on.frames(range(3)))
    topic.publish(empty.stop)
    shot = Shot(start_ms=max(empty.start_ms + 200, Shot().start_ms + 1))
    wait_until(lambda: Shot().start_ms > shot.start_ms)
    topic.publish(shot.start, *shot.frames(range(-1, N_FRAMES + 1)), *since_power_on.frames([1, 2]))
    topic.publish(shot.stop)
    assert_same_bits(receive(topic.url, RATE | {"stream.stall_timeout": 1}).store, from_file)
    said = " ".join(capfd.readouterr().err.split())
    assert re.search(r"empty has no array.* outside it: 3\. .* \d\d[.\d]* years before", said)
    assert "2 in all (published during the shot, but dated outside it: 2)" in said


def test_a_relay_passes_slow_values_on(topic, receive, from_file, tmp_path):
    shot, address = Shot(), free_address()
    currents = [ess.serialise_f144("PF1:I", 1.5 * it, shot.time_of(it)) for it in (0, 2, 18)]
    flags = ["--listen", address, "--spool", tmp_path / "spool", "--set=source.sample_rate=500e3"]
    topic.publish(shot.start, *currents[:2], *shot.frames(range(10)))
    with Role("relay", topic.url, *flags) as relay:
        with in_background(receive, f"stream://{address}") as run:
            store = tmp_path / "streamed.zarr"
            wait_until(lambda: read_slow_values(store) and sum(topic.committed()) > 3)
            relay.kill()
            topic.publish(*shot.frames(range(10, N_FRAMES)), currents[2], shot.stop)
            relay.start()
            assert run.result().complete
        assert relay.wait() == 0
    assert_same_bits(store, from_file)
    found = read_slow_values(store)["PF1:I"]
    assert (found.time.tolist(), found.value.tolist()) == ([0, 0.012, 0.108], [0, 3, 27])


def test_a_partition_that_is_far_ahead_waits_and_loses_nothing(broker, monkeypatch):
    monkeypatch.setattr(reader, "_BUFFER_BYTES", 0)
    monkeypatch.setattr(reader, "_MIN_BUFFER_BYTES", 100_000)
    early, late = broker.new_topic(1), broker.new_topic(1)
    messages = [bytes([number]) * 60_000 for number in range(24)]
    early.publish(*messages[:12])
    late.publish(*messages[12:])
    connection = Connection(f"{late.url},{early.name}", None)
    connection.settings["max.partition.fetch.bytes"] = "200000"
    with closing(reader.TopicReader(connection, "test", PeerTimeout(60, LineDisplay()))) as merged:
        merged.seek(dict.fromkeys(merged.partitions, 0))
        found = [wait_until(merged.next).value for _ in messages]
        assert merged.has_passed(merged.ends())
        assert merged.next() is None
    assert found == messages


def test_what_the_frames_do_not_say_is_asked_for(topic, receive, tmp_path):
    shot = Shot()
    topic.publish(shot.start, *shot.frames([0]), *shot.frames([1], source="other"))
    with pytest.raises(intershot.InputError, match=r"'camera'.* Name one in source\.variable"):
        receive(topic.url, RATE)
    with pytest.raises(intershot.InputError, match=r"Set source\.sample_rate"):
        receive(topic.url, {"source.variable": "camera"})
    assert not (tmp_path / "streamed.zarr").exists()


def test_a_watch_takes_each_shot_once_and_keeps_them_apart(topic, client, from_file, tmp_path):
    first = Shot("same")
    second = Shot("same", first.time_of(N_FRAMES) // 10**6)
    topic.publish(first.start, *first.frames())  # Its stop never comes.
    frames = second.frames(samples=-SAMPLES)
    topic.publish(*frames[:2], second.start, *frames[2:], second.stop)
    config, lines = load_config(RATE), []
    session = WatchSession(config, tmp_path, client, WatchDisplay(lines.append))
    with in_background(StreamWatch(session, topic.url, load_key(config.stream)).run):
        try:
            wait_until(lambda: len(session.outcomes) == 2)
        finally:
            session.ending.set()
    assert list(session.outcomes.values()) == [True, True]
    assert len(lines) == 2
    assert_same_bits(tmp_path / "same.zarr", from_file)
    stored = xr.open_zarr(tmp_path / "same-2.zarr", chunks=None).signal.values
    np.testing.assert_array_equal(np.hstack(stored)[:, :57_000], -SAMPLES)
    assert sum(topic.committed()) == 2 * N_FRAMES + 3


class SlowDisk:
    """A sink on which a chunk is durable only when the test says so."""

    name = "slow disk"

    def __init__(self, announcement):
        self.announcement = announcement
        self.stored, self.length, self.given = ChunkSet(), Length(0), []

    def extend_to(self, length):
        self.length = length

    def put(self, chunk, checksum):
        self.given.append(chunk.index)


def test_offsets_stay_behind_what_is_durable_and_an_open_shot_is_found_again(broker):
    topic, shot, ending = broker.new_topic(1), Shot(), []
    topic.publish(shot.start, *shot.frames())
    config = load_config(RATE | {"source.path": topic.url})
    peer_timeout = PeerTimeout(60, LineDisplay(), lambda: bool(ending))
    with closing(KafkaFeed(config, peer_timeout)) as feed:
        disk = SlowDisk(feed.await_handshake().announcement)
        with in_background(feed.deliver, disk) as delivery:
            try:
                wait_until(lambda: sorted(disk.given) == [0, 1, 2, 3, 4])
                # Chunk 2 begins in frame 6, which follows the start.
                disk.stored = ChunkSet.of([0, 1, 3])
                assert wait_until(lambda: topic.committed()[0] > 1 and topic.committed()) == [7]
            finally:
                ending.append(True)
            with pytest.raises(RunCancelledError):
                delivery.result()
    with closing(KafkaFeed(config, PeerTimeout(60, LineDisplay()))) as feed:
        assert feed.await_handshake().announcement == disk.announcement


def test_a_message_limit_says_what_to_raise_and_leaves_no_shot(broker, tmp_path):
    topic = broker.new_topic(max_message_bytes=50_000)
    path = write_npz(tmp_path / "in.npz", SAMPLES)
    assert_refused(submit_here("send", path, "--to", topic.url), "max.message.bytes", "at least 81")
    assert topic.read() == []
    raised = broker.new_topic(1, max_message_bytes=82_000)
    assert submit_here("send", path, "--to", raised.url).returncode == 0


def test_tls_and_sasl_pass_through_and_the_password_goes_nowhere(
    broker, topic, receive, tmp_path, capfd
):
    def client_file(password):
        path = tmp_path / f"{len(password)}.properties"
        path.write_text(
            "# as the facility gave it\nsecurity.protocol=SASL_SSL\nsasl.mechanism = PLAIN\n"
            f"sasl.username=physicist\nsasl.password={password}\nssl.ca.location={broker.certificate}"
        )
        return path

    url = f"kafka://{broker.secure_address}/{topic.name}"
    path = write_npz(tmp_path / "in.npz", SAMPLES)
    right, wrong = client_file(broker.password), client_file(f"{broker.password}0")
    refused = submit_here("send", path, "--to", url, f"--set=kafka.client_file={wrong}")
    assert_refused(refused, "Invalid username or password")
    with pytest.raises(intershot.InputError, match="Invalid username or password") as caught:
        receive(url, {"kafka.client_file": wrong})
    sent = submit_here("send", path, "--to", url, f"--set=kafka.client_file={right}")
    summary = receive(url, {"kafka.client_file": right})
    assert summary.complete
    printed = submit_here("config", f"--set=kafka.client_file={right}").stdout
    texts = [refused.stderr, str(caught.value), sent.stderr, printed, *capfd.readouterr()]
    files = [file.read_bytes() for file in summary.store.rglob("*") if file.is_file()]
    assert broker.password.encode() not in b"".join([*files, *map(str.encode, texts)])


@contextmanager
def pva_server(shot_number=0, since=0.0):
    """Run a PVAccess server, and yield a function that posts an update."""
    from p4p.nt import NTNDArray, NTScalar
    from p4p.server import Server
    from p4p.server.thread import SharedPV

    types = {
        "CAM": NTNDArray(),
        "PF1:I": NTScalar("d"),
        "SHOT": NTScalar("i"),
        "NOTE": NTScalar("s"),
    }
    first = {"CAM": np.zeros(0, np.int16), "PF1:I": 7.0, "SHOT": shot_number, "NOTE": "text"}
    variables = {
        name: SharedPV(initial=types[name].wrap(first[name], timestamp=since)) for name in types
    }

    def post(name, content, time_ns, number=None, camera_ns=0):
        value = types[name].wrap(content)
        value["timeStamp.secondsPastEpoch"], value["timeStamp.nanoseconds"] = divmod(time_ns, 10**9)
        if number is not None:
            value["uniqueId"] = number
            stamp = divmod(camera_ns, 10**9)
            value["dataTimeStamp.secondsPastEpoch"], value["dataTimeStamp.nanoseconds"] = stamp
        variables[name].post(value)

    with Server(providers=[variables]):
        yield post


def forwarding(topic, monkeypatch):
    monkeypatch.setenv("EPICS_PVA_ADDR_LIST", "127.0.0.1")
    monkeypatch.setenv("EPICS_PVA_AUTO_ADDR_LIST", "NO")
    return Role("forward", "CAM", "PF1:I", "NOTE", "--shot-variable=SHOT", "--to", topic.url)


def n_published(topic, schema=b"ad00"):
    return sum(value[4:8] == schema for value in topic.read())


def post_frames(post, shot, numbers):
    for number in numbers:
        post("CAM", frame_of(number), shot.time_of(number), 700 + number)


def test_epics_to_store_equals_the_file_though_consumer_and_broker_are_killed(
    broker, topic, client, from_file, tmp_path, monkeypatch
):
    store = tmp_path / "shot.zarr"
    run = ["run", topic.url, "-o", store, "--set=source.sample_rate=500e3"]
    local = ["--set=cluster.workers=1", "--set=cluster.dashboard_address=127.0.0.1:0"]
    with (
        forwarding(topic, monkeypatch) as forward,
        pva_server() as post,
        Role(*run, *local) as consumer,
    ):
        for name in ("CAM", "PF1:I", "SHOT"):
            forward.wait_for(f"{name} is connected")
        shot = Shot()
        post("SHOT", 22289, shot.time_of(0))
        post_frames(post, shot, range(8))
        post("PF1:I", 8.5, shot.time_of(5))
        wait_until(lambda: statuses(store).tolist() == [1, 1] and sum(topic.committed()) > 3)
        consumer.kill()

        post_frames(post, shot, range(8, 12))
        settings = RATE | {"stream.timeout": 120}
        with in_background(
            intershot.run, topic.url, store, settings=settings, client=client
        ) as again:
            wait_until(lambda: len(statuses(store)) == 3)
            broker.kill()
            post_frames(post, shot, range(12, N_FRAMES))
            post("SHOT", 0, shot.time_of(N_FRAMES))
            broker.start()
            assert again.result().complete
    assert_same_bits(store, from_file)
    assert read_slow_values(store)["PF1:I"].value.tolist() == [7.0, 8.5]
    assert n_published(topic) == N_FRAMES


def test_the_forwarder_reconnects_to_epics_and_counts_what_it_missed(topic, monkeypatch):
    def counters():
        beats = [value for value in topic.read() if value[4:8] == b"x5f2"]
        return beats and json.loads(ess.deserialise_x5f2(beats[-1]).status_json)["variables"]

    shot = Shot()
    with forwarding(topic, monkeypatch) as forward:
        with pva_server() as post:
            forward.wait_for("CAM is connected")
            post_frames(post, shot, [0, 1])
            wait_until(lambda: n_published(topic) == 2)
        forward.wait_for("CAM is disconnected")
        with pva_server() as post:
            post_frames(post, shot, [5])
            forward.wait_for("EPICS dropped 3 frames of CAM before ID 705")
            wait_until(lambda: (found := counters()) and found["CAM"]["published"] == 3)
            assert counters()["CAM"]["dropped_by_epics"] == 3
            forward.process.send_signal(signal.SIGTERM)
            assert forward.wait() == 130
        assert "NOTE is not forwarded" in forward.log
        assert "3 published, 3 dropped by epics, 0 undelivered" in forward.log


def test_a_camera_whose_clock_began_at_power_on_is_forwarded_into_its_shot(
    topic, receive, from_file, monkeypatch
):
    with forwarding(topic, monkeypatch) as forward, pva_server() as post:
        for name in ("CAM", "SHOT"):
            forward.wait_for(f"{name} is connected")
        shot = Shot()
        post("SHOT", 22289, shot.time_of(0))
        forward.wait_for("has started")
        for number in range(N_FRAMES):
            camera_ns = 5000 * 10**9 + number * FRAME_NS
            post("CAM", frame_of(number), shot.time_of(number), 700 + number, camera_ns)
        post("SHOT", 0, shot.time_of(N_FRAMES))
        assert_same_bits(receive(topic.url, RATE | {"stream.timeout": 20}).store, from_file)
        assert len(re.findall(r"dataTimeStamp of CAM is [\d.]+ years behind", forward.log)) == 1
