"""Synthetic reference shots through `submit-workflow run`: time, peak memory and store size.

A shot takes 66 MB of disk for each chunk, and is deleted afterwards. Exits with 1 if a worker
passes 1 GB, or if the longest shot takes over 10 % more memory than the shortest.
"""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from machine import describe_machine

COMMAND = [sys.executable, "-m", "intershot"]
SECONDS_PER_CHUNK = 0.02
TIMEOUT_S = 3600


def run_watched(shot, store, *options):
    """Seconds from command to exit, and the peak resident bytes of the client and each worker."""
    peaks = {}
    start = time.perf_counter()
    with psutil.Popen(
        [*COMMAND, "run", shot, "-o", store, *options], stdout=subprocess.DEVNULL
    ) as client:
        while client.poll() is None:
            if time.perf_counter() - start > TIMEOUT_S:
                client.terminate()
            # Processes may end while they are being looked at.
            with contextlib.suppress(psutil.Error, OSError):
                workers = [c for c in client.children() if "spawn_main" in " ".join(c.cmdline())]
                for process in (client, *workers):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    if peak := re.search(r"VmHWM:\s*(\d+) kB", status):  # kept by the kernel
                        peaks[process.pid] = 1024 * int(peak[1])
            time.sleep(0.1)
    if client.returncode != 0:
        sys.exit(f"The run ended with status {client.returncode}.")
    return time.perf_counter() - start, peaks.pop(client.pid), sorted(peaks.values())


def time_raw_write(path, n_bytes):
    """Seconds to write as many bytes durably, with nothing else to do."""
    block = np.random.default_rng(0).bytes(2**24)
    start = time.perf_counter()
    with path.open("wb") as file:
        file.writelines(block for _ in range(round(n_bytes / len(block))))
        os.fsync(file.fileno())
    return time.perf_counter() - start


def measure(n_chunks, folder):
    shot, store = folder / "shot.h5", folder / "shot.zarr"
    synth = [*COMMAND, "synth", "-o", shot, "--duration", str(n_chunks * SECONDS_PER_CHUNK)]
    subprocess.run(synth, check=True, stdout=subprocess.DEVNULL, timeout=TIMEOUT_S)
    os.sync()
    seconds, client_peak, worker_peaks = run_watched(shot, store)
    size = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    shutil.rmtree(store)
    os.sync()
    raw_seconds = time_raw_write(folder / "raw", size)
    workers = ", ".join(f"{peak / 1e6:.0f}" for peak in worker_peaks)
    print(
        f"{n_chunks} chunks: {seconds:.1f} s, store {size / 1e9:.2f} GB "
        f"(a raw durable write of it: {raw_seconds:.1f} s); "
        f"peak MB: workers {workers}, client and scheduler {client_peak / 1e6:.0f}",
        flush=True,
    )
    return max(worker_peaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    options = parser.parse_args()
    print(describe_machine())
    peaks = []
    for n_chunks in sorted(options.chunks):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            peaks.append(measure(n_chunks, Path(folder)))
    return 0 if max(peaks) <= 1e9 and peaks[-1] <= 1.1 * peaks[0] else 1


if __name__ == "__main__":
    sys.exit(main())
