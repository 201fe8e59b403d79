"""Chunks a second when they are tiny and the disk is RAM, beside Dask tasks that do nothing.

Both have the same cluster, and as many tasks in flight. A rate is taken between a tenth and
nine tenths of the way, so that starting and ending do not count.
"""

import argparse
import contextlib
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from distributed import as_completed
from machine import describe_machine, local_cluster

from intershot.cluster.dashboard import offer_dashboard
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.engine.ingest import TASKS_PER_THREAD
from intershot.pipelines.workflows.run import run_shot

CHUNK_SIZE, NFFT, N_CHANNELS = 64, 16, 2
TARGET_RATE, TARGET_RATIO = 100, 0.7


class Clock:
    def __init__(self):
        self.times, self.counts = [], []

    def note(self, n_done):
        self.times.append(time.perf_counter())
        self.counts.append(n_done)

    def progress(self, progress):
        self.note(progress.n_done)

    def say(self, message):
        pass

    def warn(self, message):
        sys.exit(message)

    def rate(self):
        marks = np.array([0.1, 0.9]) * self.counts[-1]
        return float(np.diff(marks)[0] / np.diff(np.interp(marks, self.counts, self.times))[0])


def bare_rate(client, n_tasks):
    clock, window = Clock(), TASKS_PER_THREAD * sum(client.nthreads().values())
    futures = as_completed(
        [client.submit(abs, index, pure=False) for index in range(window)],
        loop=client.loop,
        with_results=True,
    )
    for n_done, _ in enumerate(futures, start=1):
        clock.note(n_done)
        if n_done + window <= n_tasks:
            futures.add(client.submit(abs, n_done, pure=False))
    return clock.rate()


def intershot_rate(client, shot):
    clock, store = Clock(), shot.with_suffix(".zarr")
    settings = {"source.chunk_size": CHUNK_SIZE, "stft.nfft": NFFT}
    config = load_config(settings, {"source.path": shot, "store.path": store})
    run_shot(config, lambda _: contextlib.nullcontext(client), clock, overwrite=False)
    shutil.rmtree(store)
    return clock.rate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=2000)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--folder", default="/dev/shm")
    options = parser.parse_args()
    print(describe_machine())
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as name,
        local_cluster(Path(name)) as client,
    ):
        offer_dashboard(client, None, Clock())
        shot, n_samples = Path(name, "shot.npz"), options.chunks * CHUNK_SIZE
        signal = np.random.default_rng(0).standard_normal((N_CHANNELS, n_samples))
        np.savez(shot, signal=signal, time=np.arange(n_samples) / 500e3)
        turns = [
            (intershot_rate(client, shot), bare_rate(client, options.chunks))
            for _ in range(options.turns)
        ]
    series = [*zip(*turns, strict=True), [100 * ours / bare for ours, bare in turns]]
    labels = ("Intershot, chunks/s", "Bare Dask, tasks/s", "Ratio, %")
    for label, values in zip(labels, series, strict=True):
        print(f"{label}: {statistics.median(values):.0f} ({min(values):.0f} to {max(values):.0f})")
    rate, _, percent = map(statistics.median, series)
    return 0 if rate >= TARGET_RATE and percent >= 100 * TARGET_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
