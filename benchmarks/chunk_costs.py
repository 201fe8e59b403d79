"""What a reference chunk costs in bytes and CPU time, and so what real time needs.

Bytes are every TCP connection's counters, from `ss`, so heartbeats and pulses count too.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import psutil
from machine import describe_machine, local_cluster
from stream_timing import CHUNK_BYTES, SECONDS_PER_CHUNK, write_reference_shot

import intershot
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.engine.warm_up import warm_workers

TARGET_BYTES = 50_000
SOCKET = re.compile(r"(\S+:\d+) +(\S+:\d+) +users:.*?pid=(\d+).*\n.*?bytes_received:(\d+)")


def read_counters(counters):
    """Update {(local, peer, pid): bytes received}. A connection that has closed keeps its last."""
    listing = subprocess.run(
        ["ss", "-Htinp", "src", "127.0.0.1"], capture_output=True, text=True, check=True, timeout=30
    ).stdout
    counters.update({(us, peer, int(pid)): int(n) for us, peer, pid, n in SOCKET.findall(listing)})
    return counters


def file_bytes(pids):
    each = [psutil.Process(pid).io_counters() for pid in pids]
    return np.sum([(it.read_chars, it.write_chars) for it in each], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=100)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--folder", default=".", help="for the shot and the store")
    options = parser.parse_args()
    print(describe_machine())
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as name,
        local_cluster(Path(name), options.workers) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        shot, store = Path(name, "shot.h5"), Path(name, "shot.zarr")
        write_reference_shot(shot, options.chunks)
        warm_workers(client, load_config(None))
        cpu_before = sum(client.run(time.process_time).values())
        workers, before = set(client.run(os.getpid).values()), read_counters({})
        after, moved = dict(before), file_bytes(workers)
        run = pool.submit(intershot.run, shot, store, client=client, progress=False)
        while wait([run], timeout=0.2).not_done:
            read_counters(after)
        read_counters(after)
        stored = run.result().size_bytes
        read, written = file_bytes(workers) - moved
        cpu = (sum(client.run(time.process_time).values()) - cpu_before) / options.chunks

    owners = {(us, peer): pid for us, peer, pid in after}
    totals = Counter()
    for (us, peer, pid), n_bytes in after.items():
        ends = {pid, owners.get((peer, us))}
        kind = "head" if os.getpid() in ends else "workers" if len(ends & workers) == 2 else "other"
        totals[kind] += (n_bytes - before.get((us, peer, pid), 0)) / options.chunks
    print(f"A chunk: {CHUNK_BYTES / 1e6:.2f} MB raw, {stored / options.chunks / 1e6:.1f} MB stored")
    print(f"To and from the scheduler and the client: {totals['head'] / 1e3:.1f} kB a chunk")
    print(f"Read: {read / options.chunks / CHUNK_BYTES:.3f} times the input, with its journal")
    print(f"Written: {written / stored:.3f} times the store")
    print(f"Between workers: {totals['workers'] / 1e3:.1f} kB a chunk")
    print(f"CPU time of the workers, the actor's included: {1e3 * cpu:.0f} ms a chunk")
    cores, rate = cpu / SECONDS_PER_CHUNK, stored / options.chunks / SECONDS_PER_CHUNK
    print(f"Projected for real time: {cores:.1f} busy cores, and {rate / 1e9:.1f} GB/s of writing")
    return 0 if 0 < totals["head"] <= TARGET_BYTES and totals["workers"] <= TARGET_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
