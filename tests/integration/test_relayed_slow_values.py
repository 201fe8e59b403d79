"""Slow values pass from a spool over a stream. `system/test_kafka.py` puts them into the spool."""

import math

import numpy as np
import pytest

from intershot.pipelines.core.source import Chunk
from intershot.pipelines.store.shards import checksum
from intershot.pipelines.store.slow_values import Reading, read_slow_values
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.sst import subscriber
from intershot.pipelines.streams.sst.messages import MAX_MESSAGE_BYTES, SlowValues
from intershot.pipelines.streams.sst.spool import open_spool
from support.sst import SIGNAL, Quiet, receiver_of
from support.streams import Role, sending

SHOT = Announcement(
    shot_id="7",
    channels=tuple("abcd"),
    dtype=SIGNAL.dtype.name,
    sample_rate=5e5,
    chunk_size=6000,
    windows=((0, 12_000),),
    is_open_ended=False,
    description={"layout": "test", "kafka_job_id": "7"},
)
ZERO = "2026-01-02T03:04:05+00:00"
# These take three messages.
TIMES = np.arange(45_000) / 3e4
ODD = [math.nan, math.inf, -0.0, 5e-324]
READINGS = [
    *(Reading("PF1:I", time, time / 3) for time in TIMES.tolist()),
    *(Reading("Δ gas[1]", -1.0 * number, value) for number, value in enumerate(ODD)),
]


@pytest.fixture
def spool(tmp_path):
    with open_spool(tmp_path / "spool", Quiet(), SHOT) as opened:
        for index, samples in enumerate(map(np.ascontiguousarray, np.hsplit(SIGNAL, 2))):
            opened.put(Chunk(index, samples), checksum(samples))
        opened.slow_values(ZERO).add(READINGS)
    return opened.path


def assert_has_all_readings(folder):
    found = read_slow_values(folder)
    np.testing.assert_array_equal(found["PF1:I"].time, TIMES)
    np.testing.assert_array_equal(found["PF1:I"].value, TIMES / 3)
    assert found["Δ gas[1]"].value.tobytes() == np.array(ODD[::-1]).tobytes()


def test_they_pass_through_a_relay_that_is_killed_after_its_sender_has_gone(
    spool, receive, tmp_path
):
    with (
        sending(spool) as send,
        Role("relay", send.address, "--listen=127.0.0.1:0", "--spool", tmp_path / "next") as relay,
    ):
        assert send.wait() == 0
        assert not spool.exists()
        relay.kill()
        relay.start()
        address = relay.wait_for(r"(?s)Listening.*Listening on (stream://[\d.]+:\d+)")[1]
        store = receive(address).store
        assert relay.wait() == 0
    assert_has_all_readings(store)
    assert list((tmp_path / "next").iterdir()) == []


def test_a_broken_connection_loses_and_doubles_none(spool, tmp_path, monkeypatch):
    take = subscriber.Inbox.take_slow_values

    def break_once(inbox, batch):
        take(inbox, batch)
        if inbox.n_batches == 2:
            raise ConnectionError

    monkeypatch.setattr(subscriber.Inbox, "take_slow_values", break_once)
    with sending(spool) as send, open_spool(tmp_path / "next", Quiet(), SHOT) as sink:
        receiver_of(send.address).deliver(sink)
        assert send.wait() == 0
    assert_has_all_readings(sink.path)


def test_a_receiver_that_does_not_ask_gets_none_and_the_sender_says_so(
    spool, tmp_path, monkeypatch
):
    monkeypatch.setattr(subscriber, "SlowValueSink", type(None))
    with sending(spool) as send, open_spool(tmp_path / "next", Quiet(), SHOT) as sink:
        receiver_of(send.address).deliver(sink)
        assert send.wait() == 0
        assert "45,004 readings of slow values are left out" in send.log
    assert (len(sink.stored), read_slow_values(sink.path)) == (2, {})


@pytest.mark.parametrize("file", ["zarr.json", "time/c.0", "source/c.1"])
def test_damaged_ones_are_set_aside_and_the_chunks_stay(spool, file):
    (spool / "slow_values" / file).unlink()
    with open_spool(spool, Quiet()) as opened:
        assert (len(opened.held), opened.inventory().n_readings) == (2, 0)
    assert len(list(spool.glob("slow_values.*.damaged"))) == 1


def test_a_batch_fits_a_message_whatever_the_names():
    batch = SlowValues.from_first([Reading("\x01" * 10**6, 1 / 3, -1e-300 / 3)] * 20_000, ZERO)
    assert batch.readings
    assert len(batch.model_dump_json()) < MAX_MESSAGE_BYTES
