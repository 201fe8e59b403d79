"""How soon a `watch` gives the first result of a reference shot.

Shots come from a folder, and as a stream at the digitiser's pace. A chunk is usable from when its
samples are in the store, and a result readable from when the store marks its chunk done.
"""

import argparse
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from machine import describe_machine
from stream_timing import COMMAND, write_reference_shot

TARGET_S = 1.0
TIMEOUT_S = 180


def moment_of(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("Timed out.")
        time.sleep(0.005)
    return time.monotonic()


def has_result(store):
    """Read as bytes, since a Zarr library in this loop would take a core from the workers."""
    block = store / "chunk_status" / "c.0"
    return block.exists() and 1 in block.read_bytes()[:-4]


def time_shot(store, log, offered):
    usable = moment_of((store / "signal" / "c.0.0.0").exists)
    readable = moment_of(lambda: has_result(store))
    moment_of(lambda: f"complete: {store}" in log.read_text())
    if not np.isfinite(xr.open_zarr(store, chunks=None).coherence[0, 1]).any():
        sys.exit("The first chunk has no result.")
    shutil.rmtree(store)
    return readable - usable, readable - offered


def from_folder(folder, turn):
    os.link(folder / "shot.h5", folder / "in" / f"file{turn}.h5")
    times = time_shot(folder / "out" / f"file{turn}.zarr", folder / "log", time.monotonic())
    (folder / "in" / f"file{turn}.h5").unlink()
    return times


def from_stream(folder, turn, address):
    options = ["--listen", address, "--realtime", f"--set=stream.shot_id=stream{turn}"]
    send = [*COMMAND, "send", folder / "shot.h5", *options]
    with subprocess.Popen(send, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as sender:
        try:
            sender.stderr.readline()  # it is listening
            return time_shot(
                folder / "out" / f"stream{turn}.zarr", folder / "log", time.monotonic()
            )
        finally:
            sender.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=25)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    options = parser.parse_args()
    print(describe_machine())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).resolve()
        (folder / "in").mkdir()
        write_reference_shot(folder / "shot.h5", options.chunks)
        command = [*COMMAND, "watch", folder / "in", f"stream://{address}", "-o", folder / "out"]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(command, stdout=log, stderr=log) as watch,
        ):
            try:
                moment_of(lambda: "Watching" in (folder / "log").read_text())
                turns = [
                    (*from_folder(folder, turn), *from_stream(folder, turn, address))
                    for turn in range(options.turns)
                ]
            finally:
                watch.send_signal(signal.SIGINT)
    labels = [
        "File, from the first usable chunk",
        "File, from its appearing (with 2 s of watch.settle_time)",
        "Stream, from the first usable chunk",
        "Stream, from the sender's listening",
    ]
    series = list(zip(*turns, strict=True))
    for label, values in zip(labels, series, strict=True):
        spread = f"{min(values):.2f} to {max(values):.2f}; the first shot {values[0]:.2f}"
        print(f"{label}: {statistics.median(values):.2f} s ({spread})")
    return 0 if max(map(statistics.median, series[::2])) <= TARGET_S else 1


if __name__ == "__main__":
    sys.exit(main())
