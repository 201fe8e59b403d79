"""Measure how fast a store is written and read."""

import itertools
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy as np
import tensorstore
import zarr
from harness import (
    CHUNK_SAMPLES,
    COMMAND,
    TIMEOUT_S,
    Report,
    by_name,
    chunks_option,
    folder_option,
    in_turns,
    local_cluster,
    scratch_folder,
    subject,
    turns_option,
    write_reference_shot,
)

import intershot
from intershot.kernels.statistics import DEFAULT_STATISTICS
from intershot.pipelines.engine import dispatch
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.tools.bench.tasks import drop_from_cache
from intershot.pipelines.tools.profile import profile_store
from intershot.pipelines.tools.synth.files import write_repeating_shot

# No setting turns the slabs and the parallel writes off, so `ingest` changes these constants.
USUAL_SLAB_BYTES = dispatch._MAX_BATCH_BYTES

# These are the shapes of a reference chunk's cross_power, and of the pieces that it is read in.
SHARD, INNER_CHUNK = (1, 18_528, 257), (1, 193, 257)

READING_TARGETS_S = {"open": 0.5, "pair": 1, "average": 1, "report": 15}
# This runs in a new interpreter that has imported nothing yet. The report's time includes its
# imports, as the command's does.
READ_ONCE = r"""
import json, pathlib, re, sys, time

job, store, folder = sys.argv[1:]
start = time.perf_counter()
import intershot

imports = 0
if job == "report":
    intershot.report(store, f"{folder}/report.html", json=f"{folder}/report.json")
else:
    open_store = intershot.open
    imports, start = time.perf_counter() - start, time.perf_counter()
    shot = open_store(store)
if job in ("pair", "average"):
    start = time.perf_counter()
    result = getattr(shot.intershot, job)("GT1303", "GT1203").load()
    assert result.coherence.max() > 0.99
seconds = time.perf_counter() - start
peak_kb = re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(json.dumps({"seconds": seconds, "imports": imports, "peak": 1024 * int(peak_kb)}))
"""

# What is read of a store, and how many times as long that may take without pairs.
DERIVING = {
    "All of one pair": (lambda shot: shot.intershot.pair("GT1303", "GT1203").load(), 1.2),
    "One pair's average": (lambda shot: shot.intershot.average("GT1303", "GT1203"), 1.2),
    "A coherence map": (lambda shot: shot.intershot.coherence_map("GT1203"), None),
    "All pairs' coherence in 8 chunks": (
        lambda shot: shot[["coherence"]].isel(time=slice(10, 18)).load(),
        1.5,
    ),
    "All pairs' four statistics in 4 chunks": (
        lambda shot: shot[list(DEFAULT_STATISTICS)].isel(time=slice(10, 14)).load(),
        1.5,
    ),
}
# In a new interpreter, this prints how much longer the first large request takes than the second.
FIRST_USE = r"""
import sys, time
import intershot

shot, times = intershot.open(sys.argv[1]), [time.perf_counter()]
for chunk in (10, 11):
    shot.coherence[chunk].load()
    times.append(time.perf_counter())
print(2 * times[1] - times[0] - times[2])
"""

main = subject(__doc__)


@main.command()
@chunks_option(250)
@turns_option(5)
@folder_option()
def ingest(chunks, turns, folder):
    """Time the ingest alone, on a KSTAR file that is not in the page cache.

    It takes turns with an ingest of one chunk at a time, and with a copy of the file to a RAM
    disk, which is what staging the input would cost.
    """
    with (
        Report() as report,
        scratch_folder(folder) as disk,
        scratch_folder("/dev/shm") as ram,
        local_cluster(disk, 1) as client,
    ):
        shot = disk / "shot.h5"
        write_repeating_shot(shot, chunks * CHUNK_SAMPLES)
        measurements = {
            "In slabs": lambda: ingest_rate(client, shot, USUAL_SLAB_BYTES),
            "One chunk at a time": lambda: ingest_rate(client, shot, slab_bytes=0),
            "A plain copy to the RAM disk": lambda: chunks / time_copy(shot, ram / "copy"),
        }
        for name, rates in in_turns(measurements, turns).items():
            report.figure(name, rates, "chunks/s")


def ingest_rate(client, shot, slab_bytes):
    store = shot.with_suffix(".zarr")
    client.run(set_slab_bytes, slab_bytes)
    drop_from_cache(shot)
    intershot.run(shot, store, settings={"analysis.enabled": False}, client=client, progress=False)
    rate = profile_store(store).facts()["chunks_per_second"]
    shutil.rmtree(store)
    return rate


def set_slab_bytes(slab_bytes):
    """Set how much an actor on this worker has each task read."""
    dispatch._MAX_BATCH_BYTES = slab_bytes


def time_copy(shot, copy):
    drop_from_cache(shot)
    start = time.perf_counter()
    shutil.copyfile(shot, copy)
    seconds = time.perf_counter() - start
    copy.unlink()
    return seconds


@main.command()
@turns_option(20)
@folder_option()
def shard(turns, folder):
    """Compare the CPU time to write a 19 MB shard with TensorStore's.

    Both write durably and with checksums, and their results must be equal.
    """
    values = np.random.default_rng(0).random(SHARD, np.float32)
    with Report() as report, scratch_folder(folder) as scratch:
        path = scratch / "array"
        array = zarr.create_array(
            path,
            shape=(2 * turns, *SHARD[1:]),
            dtype=values.dtype,
            shards=SHARD,
            chunks=INNER_CHUNK,
            compressors=zarr.codecs.Crc32cCodec(),
            chunk_key_encoding={"name": "default", "separator": "."},
        )
        ours = BlockWriter(path, scratch, cached=False)
        theirs = tensorstore.open({"driver": "zarr3", "kvstore": path.as_uri()}).result()
        rows = itertools.count()

        def cpu_milliseconds(write):
            start = time.process_time()
            write(next(rows))
            return 1e3 * (time.process_time() - start)

        writers = {
            "Intershot": lambda row: ours.write((row,), values),
            "TensorStore": lambda row: theirs[row].write(values[0]).result(),
        }
        measurements = {name: partial(cpu_milliseconds, write) for name, write in writers.items()}
        times = in_turns(measurements, turns)
        np.testing.assert_array_equal(array[0], array[1])
        for name, milliseconds in times.items():
            report.figure(name, milliseconds, "ms of CPU time")


@main.command()
@chunks_option(500, minimum=8)
@turns_option(5)
@folder_option()
@click.option(
    "--store",
    type=click.Path(exists=True, path_type=Path),
    help="Read this store of the synthetic shot, and do not make one.",
)
def reading(chunks, turns, folder, store):
    """Time opening a store, reading one pair over the whole shot, and writing the report.

    Each measurement has a new process, first with the store out of the page cache and then with it
    in. By default the store is made first, which takes 33 GB of disk.
    """
    with Report() as report, scratch_folder(folder) as scratch:
        if store is None:
            store = scratch / "shot.zarr"
            run = [*COMMAND, "run", write_reference_shot(scratch, chunks), "-o", store]
            subprocess.run(run, check=True, capture_output=True, timeout=TIMEOUT_S)
        read_once("report", store, scratch)  # This compiles the kernels.
        for job, target in READING_TARGETS_S.items():
            cold, warm = [], []
            for _ in range(turns):
                drop_from_cache(store)
                cold.append(read_once(job, store, scratch))
                warm.append(read_once(job, store, scratch))
            cold, warm = by_name(cold), by_name(warm)
            print(job)
            report.figure("  From the disk", cold["seconds"], "s", at_most=target)
            report.figure("  From the cache", warm["seconds"], "s")
            peak = max(*cold["peak"], *warm["peak"])
            report.figure("  Peak memory", peak / 1e6, "MB", at_most=1000)
            if job == "open":
                report.figure("  The imports before it", warm["imports"], "s")


def read_once(job, store, folder):
    command = [sys.executable, "-c", READ_ONCE, job, store, folder]
    return json.loads(subprocess.check_output(command, timeout=TIMEOUT_S))


@main.command()
@chunks_option(60)
@turns_option(5)
@folder_option()
def verify(chunks, turns, folder):
    """Compare the rate of `verify` with that of a plain read, of files not in the page cache."""
    with Report() as report, scratch_folder(folder) as scratch:
        store = scratch / "shot.zarr"
        run = [*COMMAND, "run", write_reference_shot(scratch, chunks), "-o", store]
        subprocess.run(run, check=True, capture_output=True, timeout=TIMEOUT_S)
        files = sorted(filter(Path.is_file, store.rglob("*")))
        megabytes = sum(file.stat().st_size for file in files) / 1e6

        def rate(read):
            drop_from_cache(store)
            start = time.perf_counter()
            read()
            return megabytes / (time.perf_counter() - start)

        def check():
            assert intershot.verify(store).sound

        check()  # This does the imports.
        readers = {
            "A plain read": partial(read_files, files, n_threads=1),
            "A plain read with eight threads": partial(read_files, files, n_threads=8),
            "Verifying": check,
        }
        rates = in_turns({name: partial(rate, read) for name, read in readers.items()}, turns)
        for name, values in rates.items():
            report.figure(name, values, "MB/s")
        *plain, verifying = rates.values()
        share = 100 * verifying / max(plain, key=np.median)
        report.figure("Verifying, against the faster plain read", share, "%", at_least=80)


def read_files(files, n_threads):
    def read(file):
        buffer = bytearray(2**20)
        with file.open("rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass

    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(read, files))


@main.command()
@chunks_option(60, minimum=20)
@turns_option(7)
@folder_option()
def deriving(chunks, turns, folder):
    """Time reading a store without pairs, as a multiple of the time with them.

    Both stores are in the page cache. Each turn opens them anew, so that nothing that was computed
    is kept, but the kernels stay loaded. Both must give the same values.
    """
    with Report() as report, scratch_folder(folder) as scratch:
        shot, stores = write_reference_shot(scratch, chunks), {}
        for name, options in {"stored": [], "derived": ["--set", "analysis.statistics=[]"]}.items():
            stores[name] = scratch / f"{name}.zarr"
            run = [*COMMAND, "run", shot, "-o", stores[name], *options]
            subprocess.run(run, check=True, capture_output=True, timeout=TIMEOUT_S)
        compare_readings(report, stores, turns)


def compare_readings(report, stores, turns):
    for label, (read, target) in DERIVING.items():
        stored, derived = (read(intershot.open(store)).coherence for store in stores.values())
        np.testing.assert_allclose(derived, stored, atol=2e-4)
        del stored, derived
        readings = {name: partial(time_reading, read, store) for name, store in stores.items()}
        times = in_turns(readings, turns)
        wall, cpu = (times["derived"] / times["stored"]).T
        print(label)
        report.figure("  With pairs", times["stored"][:, 0], "s")
        report.figure("  Without", wall, "times as long", at_most=target)
        report.figure("  In CPU time", cpu, "times as much")
    seconds = subprocess.check_output(
        [sys.executable, "-c", FIRST_USE, stores["derived"]], timeout=TIMEOUT_S
    )
    report.figure("Loading the kernels, once in a process", float(seconds), "s")


def time_reading(read, store):
    """Give the wall time and the CPU time of reading from a newly opened store."""
    shot = intershot.open(store)
    start = np.array([time.perf_counter(), time.process_time()])
    read(shot)
    return np.array([time.perf_counter(), time.process_time()]) - start


@main.command()
@turns_option(5)
@folder_option("/dev/shm")
def long_shot(turns, folder):
    """Time a pair's spectrogram over 10,000 chunks without pairs, against one over 1,000.

    The chunks are tiny, so that any step whose time grows faster than their number stands out.
    """
    with Report() as report, scratch_folder(folder) as scratch:
        settings = {"analysis.statistics": [], "stft.nfft": 64, "source.chunk_size": 256}
        stores = {}
        for n_chunks in (1_000, 10_000):
            path = scratch / f"{n_chunks}.npz"
            signal = np.random.default_rng(0).normal(size=(2, 256 * n_chunks))
            np.savez(path, signal=signal, time=np.arange(signal.shape[1]) / 1e5, channel=["a", "b"])
            store = path.with_suffix(".zarr")
            stores[n_chunks] = intershot.run(path, store, settings=settings, progress=False).store
        for label, options in {"By chunk": {}, "With another nfft": {"nfft": 32}}.items():

            def read(shot, options=options):
                return shot.intershot.spectrogram("a", "b", **options)

            readings = {size: partial(time_reading, read, store) for size, store in stores.items()}
            times = in_turns(readings, turns)
            ratios = times[10_000][:, 0] / times[1_000][:, 0]
            report.figure(label, ratios, "times as long", at_most=11)


if __name__ == "__main__":
    main()
