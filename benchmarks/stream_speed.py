"""Measure how fast live shots reach a durable store, with the analysis off."""

import collections
import fcntl
import os
import re
import secrets
import select
import shutil
import statistics
import struct
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import bare_sst
import click
import numpy as np
import streaming_data_types
from confluent_kafka import Consumer, TopicPartition
from harness import (
    CHUNK_BYTES,
    COMMAND,
    TIMEOUT_S,
    Report,
    by_name,
    chunks_option,
    count_option,
    folder_option,
    local_cluster,
    restart_with_worker_malloc,
    scratch_folder,
    subject,
    turns_option,
    write_reference_shot,
)

import intershot
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.adios import sst_environment

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.broker import running_broker
from support.network import new_host, why_no_namespaces

LOOPBACK_TARGET_MB_S = 450
# This is the forwarding rate that ESS has published.
KAFKA_TARGET_MB_S = 260
N_PARTITIONS = 3

# The simulated link's addresses exist only inside its two network namespaces.
SENDER_IP, RECEIVER_IP = "192.0.2.1", "192.0.2.2"
# These come from <linux/if_tun.h>.
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
# A refused connection takes exactly one round trip.
PRINT_ROUND_TRIP_MS = (
    "import socket, time; start = time.perf_counter(); "
    f"socket.socket().connect_ex(('{SENDER_IP}', 1)); print(1e3 * (time.perf_counter() - start))"
)

# The producer makes one chunk in each step, at 20 MB/s.
STEP_S = CHUNK_BYTES / 20e6
STEPS_PER_TURN = 10
# After this many steps, a turn's last chunk has been spilled or acknowledged.
SETTLING_STEPS = 7
PRODUCED_CHUNK = bare_sst.random_chunk()

main = subject(__doc__)


@main.command()
@chunks_option(500)
@turns_option(5)
@count_option("--streams", 1, "Use this many parallel streams.")
@folder_option()
def loopback(chunks, turns, streams, folder):
    """Compare a stream on loopback with bare SST, and with the durable write alone.

    The reader of bare SST makes the same durable write.
    """
    with Report() as report, scratch_folder(folder) as scratch, local_cluster(scratch) as client:
        shot, store = write_reference_shot(scratch, chunks), scratch / "shot.zarr"
        send = [*COMMAND, "send", shot, "--listen=127.0.0.1:0", f"--streams={streams}"]

        def one_turn():
            os.sync()
            seconds = {"ours": time_delivery(send, partial(receive, client, store), chunks)}
            remove_raw_chunks(store)
            seconds["bare"] = time_bare_sst(store, chunks)
            remove_raw_chunks(store)
            seconds["write"] = time_write_alone(store, chunks)
            shutil.rmtree(store)
            return {name: megabytes(chunks) / taken for name, taken in seconds.items()}

        rates = by_name([one_turn() for _ in range(turns)])
        # The absolute target applies only to a disk that could meet it.
        is_disk_fast = np.median(rates["write"]) >= LOOPBACK_TARGET_MB_S
        target = LOOPBACK_TARGET_MB_S if is_disk_fast else None
        report.figure("Intershot", rates["ours"], "MB/s", at_least=target)
        report.figure("Bare SST", rates["bare"], "MB/s")
        report.figure("The write alone", rates["write"], "MB/s")
        report.figure("Intershot / bare SST", rates["ours"] / rates["bare"], at_least=0.5)


def time_bare_sst(store, n_chunks):
    script, stream = [sys.executable, bare_sst.__file__], [store.parent / "bare", str(n_chunks)]
    environment = sst_environment()  # The baseline gets the same tuning as Intershot.
    with subprocess.Popen([*script, "write", *stream], env=environment) as writer:
        try:
            reader = [*script, "read", *stream, store]
            seconds = subprocess.check_output(reader, env=environment, timeout=TIMEOUT_S)
            writer.wait(60)
        finally:
            writer.kill()
    return float(seconds)


def time_write_alone(store, n_chunks):
    chunk, writer = bare_sst.random_chunk(), BlockWriter(store / "signal", store, cached=False)
    start = time.perf_counter()
    for index in range(n_chunks):
        writer.write((index,), chunk[np.newaxis])
    return time.perf_counter() - start


@main.command()
@chunks_option(250)
@count_option("--streams", [1, 2, 4], "Try this many streams. Repeat for more.", multiple=True)
@click.option("--round-trip-ms", default=150.0, help="The link has this round-trip time.")
@folder_option()
def long_link(chunks, streams, round_trip_ms, folder):
    """Measure parallel streams over a simulated long link. It needs root.

    TUN devices with 9000-byte packets join two network namespaces, and this script delays each
    packet. The link has no other limit and loses nothing, so TCP's buffers bound each stream.
    """
    if reason := why_no_namespaces():
        sys.exit(reason)
    os.environ["INTERSHOT_SECRET"] = secrets.token_hex(16)
    with (
        Report() as report,
        scratch_folder(folder) as scratch,
        new_host() as sender,
        new_host() as receiver,
        delayed_link(sender, receiver, delay_s=round_trip_ms / 2e3),
    ):
        shot, store = write_reference_shot(scratch, chunks), scratch / "shot.zarr"
        round_trip = receiver.run(sys.executable, "-c", PRINT_ROUND_TRIP_MS, capture_output=True)
        report.figure("Round trip", float(round_trip), "ms")
        buffer_sizes = sender.run("cat", "/proc/sys/net/ipv4/tcp_wmem", capture_output=True)
        report.figure("TCP's largest send buffer", int(buffer_sizes.split()[2]) / 2**20, "MiB")

        def receive_there(address):
            command = [*receiver.prefix, *receive_command(address, store)]
            subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT_S)

        for n_streams in streams:
            options = [f"--listen={SENDER_IP}:0", f"--streams={n_streams}"]
            send = [*sender.prefix, *COMMAND, "send", shot, *options]
            seconds = time_delivery(send, receive_there, chunks)
            shutil.rmtree(store)
            report.figure(f"With --streams={n_streams}", megabytes(chunks) / seconds, "MB/s")


@contextmanager
def delayed_link(sender, receiver, delay_s):
    """Join two hosts by a link that delays each packet by `delay_s` in either direction."""
    ends = [add_tun_device(sender, SENDER_IP), add_tun_device(receiver, RECEIVER_IP)]
    is_over = threading.Event()
    forwarder = threading.Thread(target=forward_packets, args=(ends, delay_s, is_over))
    forwarder.start()
    try:
        yield
    finally:
        is_over.set()
        forwarder.join(10)


def add_tun_device(host, address):
    """Give a host a TUN device, and return the file descriptor that carries its packets."""
    device, descriptor = f"delay{secrets.token_hex(3)}", os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH", device.encode(), IFF_TUN | IFF_NO_PI))
    os.set_blocking(descriptor, False)
    subprocess.run(["ip", "link", "set", device, "netns", str(host.pid)], check=True, timeout=30)
    host.run("ip", "link", "set", device, "mtu", "9000", "txqueuelen", "10000")
    host.configure(device, address)
    return descriptor


def forward_packets(ends, delay_s, is_over):
    """Pass each packet to the other end when it is due. TCP's windows bound the queue."""
    other_end = {ends[0]: ends[1], ends[1]: ends[0]}
    queue = collections.deque()  # Each item is (due time, destination, packet).
    while not is_over.is_set():
        timeout = max(0, queue[0][0] - time.monotonic()) if queue else 0.1
        readable, _, _ = select.select(ends, [], [], timeout)
        for end in readable:
            with suppress(BlockingIOError):
                for _ in range(64):
                    queue.append((time.monotonic() + delay_s, other_end[end], os.read(end, 2**16)))
        while queue and queue[0][0] <= time.monotonic():
            _, destination, packet = queue.popleft()
            os.write(destination, packet)


@main.command()
@turns_option(20, minimum=2)
@folder_option()
def sender_overhead(turns, folder):
    """Measure how much Sender.put slows a producer of 20 MB/s, with the link up and down.

    The producer computes in pure Python, so any thread beside it would slow it. It works in short
    turns with and without putting, since the machine's speed drifts by far more than the cost. The
    receiver runs on the same machine.
    """
    with Report() as report:
        seconds_per_iteration = produce(20, 10**6)[0] / (20 * 10**6)
        n_iterations = round(STEP_S / seconds_per_iteration)
        for label, is_link_up in (("Link up", True), ("Link down", False)):
            with scratch_folder(folder) as scratch, open_sender(scratch, is_link_up) as sender:
                figures = measure_overhead(sender, n_iterations, turns)
            low, median, high = statistics.quantiles(figures["slowing"], n=4)
            print(label)
            report.figure("  Slowing", median, "%", at_most=3)
            print(f"    Quartiles: {low:+.1f} to {high:+.1f} %")
            report.figure("  Time inside put", figures["inside"], "%")
            report.figure("  The producer's rate", figures["rate"], "MB/s")


@contextmanager
def open_sender(folder, is_link_up):
    """Give a sender whose chunks are either received by a run, or spilled to `folder`."""
    with intershot.Sender(
        "127.0.0.1:0",
        sample_rate=5e5,
        spill=folder / "spill",
        close_timeout=30 if is_link_up else 0,
        progress=False,
    ) as sender:
        sender.put(PRODUCED_CHUNK)
        with receiving(sender, folder / "shot.zarr") if is_link_up else nullcontext():
            yield sender


@contextmanager
def receiving(sender, store):
    """Start a run, wait until it has the sender's first chunk, and later check that it got all."""
    command = receive_command(sender.address, store)
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **output) as run:
        try:
            next(line for line in run.stderr if "1 chunks done" in line)
            yield
            sender.close()
            run.communicate(timeout=60)
        finally:
            run.kill()
    if not sender.delivered:
        sys.exit("The link was not up.")


def measure_overhead(sender, n_iterations, n_turns):
    """Compare each turn that puts its chunks with the turns before and after it, which do not."""
    turns = []
    before, _ = produce(STEPS_PER_TURN, n_iterations)
    for _ in range(n_turns):
        produce(SETTLING_STEPS, n_iterations, sender)  # The sender reaches its steady state.
        with_sender, inside_put = produce(STEPS_PER_TURN, n_iterations, sender)
        produce(SETTLING_STEPS, n_iterations)
        after, _ = produce(STEPS_PER_TURN, n_iterations)
        without_sender = (before + after) / 2
        turns.append(
            {
                "slowing": 100 * (with_sender / without_sender - 1),
                "inside": 100 * inside_put / with_sender,
                "rate": megabytes(STEPS_PER_TURN) / with_sender,
            }
        )
        before = after
    return by_name(turns)


def produce(n_steps, n_iterations, sender=None):
    """Run the producer, and return the seconds that it took in all and inside `put`."""
    start, inside_put = time.perf_counter(), 0
    for _ in range(n_steps):
        total = 0
        for number in range(n_iterations):
            total += number * number % 7
        if sender:
            before = time.perf_counter()
            sender.put(PRODUCED_CHUNK)
            inside_put += time.perf_counter() - before
    return time.perf_counter() - start, inside_put


@main.command()
@chunks_option(500)
@turns_option(5)
@folder_option()
def kafka(chunks, turns, folder):
    """Compare a run from a filled Kafka topic with a bare consumer. It needs `make kafka`.

    The bare consumer makes the same durable write. The broker shares the cores and the disk.
    """
    restart_with_worker_malloc()  # The bare consumer runs in this process, and must have it too.
    with Report() as report, scratch_folder(folder) as scratch:
        shot, store = write_reference_shot(scratch, chunks), scratch / "shot.zarr"
        with running_broker(scratch, ()) as broker, local_cluster(scratch) as client:
            topic = broker.new_topic(N_PARTITIONS)
            send = [*COMMAND, "send", shot, "--to", topic.url, "--set=stream.shot_id=reference"]
            subprocess.run(send, check=True, timeout=TIMEOUT_S)
            shot.unlink()

            def one_turn():
                os.sync()
                start = time.perf_counter()
                receive(client, store, topic.url, {"stream.shot_id": "reference"})
                seconds = {"ours": time.perf_counter() - start}
                remove_raw_chunks(store)
                seconds["bare"] = time_bare_consumer(broker, topic, store, chunks)
                shutil.rmtree(store)
                return {name: megabytes(chunks) / taken for name, taken in seconds.items()}

            rates = by_name([one_turn() for _ in range(turns)])
        report.figure("Intershot, the whole run", rates["ours"], "MB/s", at_least=KAFKA_TARGET_MB_S)
        report.figure("The bare consumer", rates["bare"], "MB/s")
        report.figure("Ratio", 100 * rates["ours"] / rates["bare"], "%", at_least=60)


def time_bare_consumer(broker, topic, store, n_chunks):
    """Time a consumer that is tuned like Intershot's, but keeps no order, checksums or offsets."""
    writer, start = BlockWriter(store / "signal", store, cached=False), time.perf_counter()
    settings = {
        "max.partition.fetch.bytes": 2**23,
        "fetch.queue.backoff.ms": 5,
        "group.id": "bare",
        "enable.auto.commit": False,
    }
    with closing(Consumer(broker.client_settings(**settings))) as consumer:
        consumer.assign([TopicPartition(topic.name, number, 0) for number in range(N_PARTITIONS)])
        while n_chunks:
            message = consumer.poll(60).value()
            if message[4:8] == b"ad00":  # These bytes name the message's schema.
                frame = streaming_data_types.deserialise_ad00(message)
                writer.write((frame.unique_id,), frame.data[np.newaxis])
                n_chunks -= 1
        return time.perf_counter() - start


def time_delivery(send, receive_from, n_chunks):
    """Run the command `send`, and call `receive_from` with the address that it listens on.

    Return the seconds from the receiver's subscription, which comes before SST starts, to its last
    acknowledgement. Both times are taken from the lines that the sender prints.
    """
    first_mark, last_mark = "Sending shot", f" {n_chunks}/{n_chunks} chunks done"
    times = {}
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(send, **output) as sender:

        def note_marks():
            for line in sender.stderr:
                for mark in (first_mark, last_mark):
                    if mark in line:
                        times.setdefault(mark, time.perf_counter())

        try:
            address = re.search(r"stream://[\d.]+:\d+", sender.stderr.readline())[0]
            watcher = threading.Thread(target=note_marks)
            watcher.start()
            receive_from(address)
            if sender.wait(60) != 0:
                sys.exit(f"The sender ended with status {sender.returncode}.")
            watcher.join(10)
        finally:
            sender.kill()
    return times[last_mark] - times[first_mark]


def receive(client, store, address, settings=None):
    settings = {"analysis.enabled": False} | (settings or {})
    intershot.run(address, store, settings=settings, client=client, progress=False)


def receive_command(address, store):
    settings = ["--set=analysis.enabled=false", "--set=cluster.workers=1"]
    return [*COMMAND, "run", address, "-o", store, *settings]


def remove_raw_chunks(store):
    """Empty the store's signal, so that a baseline can write the same files again."""
    for shard in store.glob("signal/c.*"):
        shard.unlink()
    os.sync()


def megabytes(n_chunks):
    return n_chunks * CHUNK_BYTES / 1e6


if __name__ == "__main__":
    main()
