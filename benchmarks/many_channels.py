"""1,920 channels and all their pairs, on one worker that also holds the ingest actor.

It takes 18 GB of disk, which is freed afterwards. Exits with 1 if the worker passes 1 GB.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from machine import describe_machine
from whole_shot import run_watched

N_CHANNELS, N_SAMPLES = 1920, 30_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=".")
    parent, peaks = parser.parse_args().folder, []
    print(describe_machine())
    noise = 1000 * np.random.default_rng(0).standard_normal((N_CHANNELS, N_SAMPLES), np.float32)
    for dtype in ("int16", "float64"):
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            shot, store = Path(folder, "shot.npz"), Path(folder, "shot.zarr")
            np.savez(shot, signal=noise.astype(dtype), fs=500e3)
            seconds, client, (worker,) = run_watched(shot, store, "--set=cluster.workers=1")
        print(
            f"{dtype}: {seconds:.0f} s; worker {worker / 1e6:.0f} MB, client {client / 1e6:.0f} MB"
        )
        peaks.append(worker)
    return 0 if max(peaks) <= 1e9 else 1


if __name__ == "__main__":
    sys.exit(main())
