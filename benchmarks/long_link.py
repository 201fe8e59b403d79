"""The rate of 1, 2 and 4 streams over a simulated link with 150 ms of round trip. Needs root.

Two network namespaces are joined by TUN devices with 9000-byte packets, which this program
holds back. The link has no other limit and loses nothing, so TCP's buffers bound each stream.
"""

import argparse
import collections
import contextlib
import fcntl
import os
import secrets
import select
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from machine import describe_machine
from stream_timing import CHUNK_BYTES, COMMAND, TIMEOUT_S, time_delivery, write_reference_shot

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.network import new_host, why_no_namespaces

SENDER, RECEIVER = "192.0.2.1", "192.0.2.2"
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
ROUND_TRIP = (
    "import socket, time; start = time.perf_counter(); "
    f"socket.socket().connect_ex(('{SENDER}', 1)); print(1e3 * (time.perf_counter() - start))"
)


def plug_in(host, address):
    device, descriptor = f"delay{secrets.token_hex(3)}", os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH", device.encode(), IFF_TUN | IFF_NO_PI))
    os.set_blocking(descriptor, False)
    subprocess.run(["ip", "link", "set", device, "netns", str(host.pid)], check=True, timeout=30)
    host.run("ip", "link", "set", device, "mtu", "9000", "txqueuelen", "10000")
    host.configure(device, address)
    return descriptor


def hold_back(ends, delay_s, is_over):
    """What is held is bounded by the TCP windows."""
    held, other = collections.deque(), dict(zip(ends, ends[::-1], strict=True))
    while not is_over.is_set():
        wait = max(0, held[0][0] - time.monotonic()) if held else 0.1
        for end in select.select(ends, [], [], wait)[0]:
            with contextlib.suppress(BlockingIOError):
                for _ in range(64):
                    held.append((time.monotonic() + delay_s, other[end], os.read(end, 2**16)))
        while held and held[0][0] <= time.monotonic():
            os.write(*held.popleft()[1:])


def measure(folder, hosts, n_streams, n_chunks):
    store = folder / "shot.zarr"

    def receive(address):
        run = [*COMMAND, "run", address, "-o", store, "--set=analysis.enabled=false"]
        run += ["--set=cluster.workers=1"]
        subprocess.run([*hosts[1].prefix, *run], check=True, capture_output=True, timeout=TIMEOUT_S)

    send = [*COMMAND, "send", folder / "shot.h5", f"--listen={SENDER}:0", f"--streams={n_streams}"]
    seconds = time_delivery([*hosts[0].prefix, *send], receive, n_chunks)
    shutil.rmtree(store)
    return n_chunks * CHUNK_BYTES / 1e6 / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=250)
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--round-trip-ms", type=float, default=150)
    parser.add_argument("--folder", default=".", help="for the shot and the store")
    options = parser.parse_args()
    if reason := why_no_namespaces():
        sys.exit(reason)
    print(describe_machine())
    os.environ["INTERSHOT_SECRET"] = secrets.token_hex(16)
    is_over = threading.Event()
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        new_host() as sender,
        new_host() as receiver,
    ):
        write_reference_shot(Path(folder, "shot.h5"), options.chunks)
        ends = [plug_in(sender, SENDER), plug_in(receiver, RECEIVER)]
        link = threading.Thread(target=hold_back, args=(ends, options.round_trip_ms / 2e3, is_over))
        link.start()
        try:
            round_trip = float(receiver.run(sys.executable, "-c", ROUND_TRIP, capture_output=True))
            limit = sender.run("cat", "/proc/sys/net/ipv4/tcp_wmem", capture_output=True).split()[2]
            print(f"Round trip {round_trip:.0f} ms; TCP send buffer up to {int(limit):,} bytes")
            for n_streams in options.streams:
                rate = measure(
                    Path(folder).absolute(), (sender, receiver), n_streams, options.chunks
                )
                print(f"{n_streams} streams: {rate:.1f} MB/s", flush=True)
        finally:
            is_over.set()
            link.join(10)


if __name__ == "__main__":
    main()
