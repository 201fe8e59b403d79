"""A real server and receiver, with faults that a sound sender would never make."""

import asyncio
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr

import intershot
from intershot import InputError
from intershot.pipelines.config.model import StreamConfig
from intershot.pipelines.core.chunk_set import ChunkSet
from intershot.pipelines.streams.announcement import Announcement
from intershot.pipelines.streams.sst import server as server_module
from intershot.pipelines.streams.sst.lanes import ReaderLane, WriterLane
from intershot.pipelines.streams.sst.spool import open_spool
from support.inputs import correlated_noise, write_npz
from support.processes import command_of, wait_until
from support.sst import SECRET, SIGNAL, SMALL, Quiet, receiver_of, serving
from support.streams import free_address, in_background, sending


def stored_signal(summary):
    return np.hstack(xr.open_zarr(summary.store, chunks=None).signal.values)


def test_a_damaged_chunk_is_sent_again_and_one_that_stays_damaged_holds_up_no_other(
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
    make_stamp, wrong = server_module.make_stamp, [9]

    def damage_one_stamp(announcement, index, *facts):
        stamp = make_stamp(announcement, index, *facts)
        return [wrong.pop(), *stamp[1:]] if index == 1 and wrong else stamp

    monkeypatch.setattr(server_module, "make_stamp", damage_one_stamp)
    with serving(tmp_path) as server:
        np.testing.assert_array_equal(stored_signal(receive(server.address, SMALL)), SIGNAL)
    assert not wrong


def test_a_chunk_that_comes_twice_is_written_once(tmp_path, monkeypatch):
    send_next = server_module.Session._send_next

    async def send_twice(self, lane, slot):
        await send_next(self, lane, slot)
        sent_once = [index for index in range(12) if self._outbox.reads.count(index) == 1]
        self._in_flight -= ChunkSet.of(sent_once)

    monkeypatch.setattr(server_module.Session, "_send_next", send_twice)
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
                # The reader has 4 slots, SST queues 3 steps and blocks in 1, and the writer has 3.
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
        return [
            lane for lane in lanes if any(end.laddr.port == port for end in lane.net_connections())
        ]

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
    files = [path for path in store.rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in file.read_bytes() for file in files)


def test_a_reader_sleeps_while_the_rest_of_a_chunk_is_on_its_way():
    n_samples = 2**24  # No socket's buffer holds such a chunk.
    shot = Announcement(
        shot_id="large", channels=("0",), dtype="int16", sample_rate=1, chunk_size=n_samples,
        windows=((0, 9 * n_samples),), is_open_ended=False, description={"layout": "test"},
    )  # fmt: skip

    async def send_and_freeze(writer, reader):
        reader.connect(StreamConfig(), await writer.await_contact())
        writing, reading = (psutil.Process(it._child.process.pid) for it in (writer, reader))
        writer.slots.chunk(0, n_samples)[:] = 7

        def n_reads():
            return reading.io_counters().read_count

        async def pass_on(n_steps):
            for _ in range(n_steps):
                reader.submit(0)
                await writer.await_slot()
                await reader.await_slot()

        for _ in range(3):  # The first steps also carry SST's formats.
            writer.submit(0, n_samples=1, stamp=[0, 0, 0])
            await pass_on(1)
        reading.suspend()
        n_written = writing.io_counters().write_chars
        for length in (1, n_samples):
            writer.submit(0, n_samples=length, stamp=[0, 0, 0])
        wait_until(lambda: max(unread_bytes(reading)) > 10_000)
        writing.suspend()
        assert writing.io_counters().write_chars - n_written < 2 * n_samples
        reading.resume()
        wait_until(lambda: not any(unread_bytes(reading)))
        before = n_reads()
        await asyncio.sleep(0.3)
        assert n_reads() - before < 1000
        writing.resume()
        await pass_on(2)
        assert (reader.slots.chunk(0, n_samples) == 7).all()

    with (
        closing(WriterLane(shot, StreamConfig(), "127.0.0.1", None)) as writer,
        closing(ReaderLane(shot)) as reader,
    ):
        asyncio.run(asyncio.wait_for(send_and_freeze(writer, reader), 60))


def unread_bytes(process):
    """List the number of bytes that wait in each of a process's TCP sockets."""
    ports = {f"{it.laddr.port:04X}" for it in process.net_connections("tcp4")}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return [int(row[4].partition(":")[2], 16) for row in rows if row[1][-4:] in ports]
