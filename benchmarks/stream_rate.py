"""Reference chunks from `send` to a durable store on loopback, with the analysis off.

Takes turns with bare SST, whose reader makes the same durable write, and with that write alone.
Exits with 1 below half of bare SST's rate, or below 450 MB/s if the disk allows that.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bare_sst
import numpy as np
from machine import describe_machine, local_cluster
from stream_timing import CHUNK_BYTES, COMMAND, TIMEOUT_S, time_delivery, write_reference_shot

import intershot
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.adios import sst_environment

TARGET_MB_S = 450


def time_bare_sst(store, n_chunks):
    script, shared = [sys.executable, bare_sst.__file__], [store.parent / "bare", str(n_chunks)]
    environment = sst_environment()  # with our tuning
    with subprocess.Popen([*script, "write", *shared], env=environment) as writer:
        try:
            reader = [*script, "read", *shared, store]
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


def measure(folder, client, options):
    store = folder / "shot.zarr"

    def receive(address):
        settings = {"analysis.enabled": False}
        intershot.run(address, store, settings=settings, client=client, progress=False)

    def emptied():
        for shard in store.glob("signal/c.*"):
            shard.unlink()
        os.sync()
        return store

    send = [*COMMAND, "send", folder / "shot.h5", "--listen=127.0.0.1:0"]
    os.sync()
    seconds = {
        "Intershot": time_delivery(
            [*send, f"--streams={options.streams}"], receive, options.chunks
        ),
        "bare SST": time_bare_sst(emptied(), options.chunks),
        "the write alone": time_write_alone(emptied(), options.chunks),
    }
    shutil.rmtree(store)
    return {name: options.chunks * CHUNK_BYTES / 1e6 / taken for name, taken in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=500)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--streams", type=int, default=1)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    options = parser.parse_args()
    print(describe_machine())
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        local_cluster(Path(folder)) as client,
    ):
        write_reference_shot(Path(folder, "shot.h5"), options.chunks)
        turns = [measure(Path(folder).absolute(), client, options) for _ in range(options.turns)]
    medians = {}
    for name in turns[0]:
        rates = [turn[name] for turn in turns]
        medians[name] = statistics.median(rates)
        print(f"{name}: {medians[name]:.0f} MB/s ({min(rates):.0f} to {max(rates):.0f})")
    ratios = [turn["Intershot"] / turn["bare SST"] for turn in turns]
    ratio = statistics.median(ratios)
    print(f"Intershot / bare SST: {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    is_fast = medians["Intershot"] >= TARGET_MB_S or medians["the write alone"] < TARGET_MB_S
    return 0 if ratio >= 0.5 and is_fast else 1


if __name__ == "__main__":
    sys.exit(main())
