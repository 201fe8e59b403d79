"""Measure the time and the memory of `submit-workflow run`, from command to exit."""

import mmap
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import psutil
from harness import (
    CHUNK_SAMPLES,
    COMMAND,
    TIMEOUT_S,
    WORKER_MALLOC,
    Report,
    count_option,
    folder_option,
    in_turns,
    local_cluster,
    scratch_folder,
    set_aside,
    subject,
    turns_option,
    write_reference_shot,
)

import intershot
from intershot.pipelines.tools.synth.files import write_repeating_shot

HERE = Path(__file__).resolve().parent
# A reference chunk takes this much in a store, with its results.
STORED_CHUNK_BYTES = 61_500_000
WORKER_TARGET_MB = 1000

main = subject(__doc__)


@main.command()
@count_option("--chunks", (10, 110), "The short and the long run have these lengths.", nargs=2)
@turns_option(3)
@folder_option()
@click.option("--ram", default="/dev/shm", help="This folder is on a RAM disk.")
def throughput(chunks, turns, folder, ram):
    """Compare the time for each chunk with a plain script, the disk and bare kernels.

    The time for each chunk comes from the difference between a long and a short run, on two cores.
    By default it takes 7 GB of the RAM disk and of the disk.
    """
    n_short, n_long = chunks
    if n_long <= n_short:
        raise click.UsageError("The second number of --chunks must be the larger.")

    def per_chunk(run, *arguments, **options):
        """Return a function that measures the seconds that `run` takes for each further chunk."""

        def measure():
            long = run(shot, n_long, *arguments, **options)
            short = run(shot, n_short, *arguments, **options)
            return (long - short) / (n_long - n_short)

        return measure

    with Report() as report, scratch_folder(ram) as ram, scratch_folder(folder) as disk:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        shot = ram / "shot.h5"
        write_repeating_shot(shot, n_long * CHUNK_SAMPLES)
        time_tiny_run(disk)  # This compiles the kernels.
        reused = partial(reusing_pages, ram, n_long * STORED_CHUNK_BYTES)
        measurements = {
            "Fresh RAM disk": per_chunk(time_intershot, ram),
            "Plain script, fresh RAM disk": per_chunk(time_plain_script, ram),
            "Reused RAM disk": per_chunk(time_intershot, ram, around=reused),
            "Plain script, reused RAM disk": per_chunk(time_plain_script, ram, around=reused),
            "One worker, reused RAM disk": per_chunk(time_intershot, ram, 1, around=reused),
            "Kernels in one process": partial(time_bare_kernels, 1),
            "Kernels in two processes": partial(time_bare_kernels, 2),
            "Disk": per_chunk(time_intershot, disk),
            "Plain durable write": partial(time_fastest_write, disk, n_long - n_short),
            "Tiny input": partial(time_tiny_run, disk),
        }
        report_throughput(report, in_turns(measurements, turns))


def report_throughput(report, times):
    report.figure("A tiny input, from command to exit", times.pop("Tiny input"), "s", at_most=6)
    for name, seconds in times.items():
        report.figure(name, 1e3 * seconds, "ms a chunk")
    fresh, reused = times["Fresh RAM disk"], times["Reused RAM disk"]
    for pages, ours in (("reused", reused), ("fresh", fresh)):
        lead = times[f"Plain script, {pages} RAM disk"] / ours
        report.figure(f"Plain script / Intershot, {pages} RAM disk", lead)
    bound = np.maximum(reused, times["Plain durable write"])
    report.figure("Disk / the slower of RAM disk and write", times["Disk"] / bound, at_most=1.25)
    workers_gain = times["One worker, reused RAM disk"] / reused
    kernels_gain = times["Kernels in one process"] / times["Kernels in two processes"]
    share = 100 * workers_gain / kernels_gain
    report.figure("A second worker's gain / a second kernel process's", share, "%", at_least=85)


@main.command()
@count_option("--chunks", (10, 110), "The short and the long run have these lengths.", nargs=2)
@turns_option(3)
@folder_option()
def cpu_time(chunks, turns, folder):
    """Compare the CPU time for a further chunk with all pairs, on a disk, with a plain script's.

    It counts the user and system time of all of a command's processes, on two cores. The script
    leaves its writing to the kernel's own threads, whose time is not counted.
    """
    n_short, n_long = chunks
    if n_long <= n_short:
        raise click.UsageError("The second number of --chunks must be the larger.")

    def per_chunk(run):
        long, short = (children_cpu_seconds(run, shot, n, disk) for n in (n_long, n_short))
        return (long - short) / (n_long - n_short)

    with Report() as report, scratch_folder(folder) as disk:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        shot = disk / "shot.h5"
        write_repeating_shot(shot, n_long * CHUNK_SAMPLES)
        time_intershot(shot, 2, disk)  # This compiles the kernels.
        runs = {"Intershot": time_intershot, "Plain script": time_plain_script}
        times = in_turns({name: partial(per_chunk, run) for name, run in runs.items()}, turns)
        for name, seconds in times.items():
            report.figure(name, 1e3 * seconds, "ms of CPU time a chunk")
        lead = times["Plain script"] / times["Intershot"]
        report.figure("Plain script / Intershot", lead, at_least=6)


def children_cpu_seconds(run, *arguments):
    """Call `run`, and return the CPU time of the processes that it has started and waited for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(*arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def time_intershot(shot, n_chunks, folder, n_workers=2, around=nullcontext):
    settings = [f"--set=source.max_chunks={n_chunks}", f"--set=cluster.workers={n_workers}"]
    store = folder / "out"
    return time_command([*COMMAND, "run", shot, "-o", store, *settings], store, around)


def time_plain_script(shot, n_chunks, folder, around=nullcontext):
    store = folder / "out"
    command = [sys.executable, HERE / "plain_script.py", shot, store, str(n_chunks)]
    return time_command(command, store, around, os.environ | WORKER_MALLOC)


def time_tiny_run(folder):
    shot, store = folder / "tiny.npz", folder / "out"
    np.savez(shot, signal=np.random.default_rng(0).random((4, 20_000)), fs=500e3)
    return time_command([*COMMAND, "run", shot, "-o", store], store)


def time_command(command, store, around=nullcontext, environment=None):
    """Time a command inside the context `around()`, and then remove the store that it wrote."""
    os.sync()
    with around():
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=environment, timeout=TIMEOUT_S)
        seconds = time.perf_counter() - start
    set_aside(store)
    return seconds


@contextmanager
def reusing_pages(ram, n_bytes):
    """Fill the RAM disk with `n_bytes` of ballast, and free those pages only as they are needed.

    A virtual machine may hand free memory back to its host, and then writes to it at a third of
    the speed. Whether that happens is a matter of chance, which this takes out of the figures.
    """
    is_over = threading.Event()
    with tempfile.TemporaryFile(dir=ram) as ballast, ThreadPoolExecutor(1) as pool:
        ballast.writelines(bytes(2**20) for _ in range(n_bytes // 2**20))
        ballast.flush()
        most_used = shutil.disk_usage(ram).used - 4 * STORED_CHUNK_BYTES

        def shrink_ballast():
            while not is_over.wait(0.05):
                excess = max(0, shutil.disk_usage(ram).used - most_used)
                ballast.truncate(max(0, os.fstat(ballast.fileno()).st_size - excess))

        shrinking = pool.submit(shrink_ballast)
        try:
            yield
        finally:
            is_over.set()
            shrinking.result()


def time_bare_kernels(n_processes):
    """Return the seconds for each chunk when these processes run nothing but the kernels."""
    command = [sys.executable, HERE / "kernel_speed.py", "loop"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen(command, env=os.environ | WORKER_MALLOC, **options)
        for _ in range(n_processes)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    rates = [1 / float(process.communicate(timeout=TIMEOUT_S)[0]) for process in processes]
    return 1 / sum(rates)


def time_fastest_write(folder, n_chunks):
    """Return the seconds to write a chunk's bytes durably, by the faster of two plain ways."""
    n_bytes = n_chunks * STORED_CHUNK_BYTES
    through_cache = time_durable_write(folder, n_bytes)
    direct = time_durable_write(folder, n_bytes, n_files=2, flags=os.O_DIRECT)
    return min(through_cache, direct) / n_chunks


def time_durable_write(folder, n_bytes, n_files=1, flags=0, block_bytes=2**23):
    """Return the seconds to write and flush `n_bytes`, shared among files written at once."""
    block = mmap.mmap(-1, block_bytes)  # O_DIRECT needs memory that is aligned to pages.
    block.write(np.random.default_rng(0).bytes(block_bytes))

    def write(path):
        descriptor = os.open(path, os.O_CREAT | os.O_WRONLY | flags)
        for _ in range(round(n_bytes / block_bytes / n_files)):
            os.write(descriptor, block)
        os.fsync(descriptor)
        os.close(descriptor)

    paths = [folder / f"plain-{number}" for number in range(n_files)]
    os.sync()
    start = time.perf_counter()
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, paths))
    seconds = time.perf_counter() - start
    for path in paths:
        path.unlink()
    return seconds


@main.command()
@count_option("--chunks", [50, 500], "Run a shot of this length. Repeat for more.", multiple=True)
@folder_option()
def whole_shot(chunks, folder):
    """Measure the time, the peak memory and the store's size for shots of several lengths.

    A shot takes 66 MB of disk for each chunk.
    """
    peaks = []
    with Report() as report:
        for n_chunks in sorted(chunks):
            with scratch_folder(folder) as scratch:
                shot, store = write_reference_shot(scratch, n_chunks), scratch / "shot.zarr"
                os.sync()
                run = watch_run(shot, store)
                size = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
                shutil.rmtree(store)
                write_seconds = time_durable_write(scratch, size, block_bytes=2**24)
            print(f"{n_chunks} chunks")
            report_run(report, run)
            report.figure("  Store", size / 1e9, "GB")
            report.figure("  A plain durable write of as many bytes", write_seconds, "s")
            peaks.append(max(run.worker_peaks))
        report.figure("Worker memory, longest / shortest shot", peaks[-1] / peaks[0], at_most=1.1)


@main.command()
@count_option("--channels", 1920, "The shot has this many channels.")
@folder_option()
def many_channels(channels, folder):
    """Measure the peak memory for three chunks of very many channels, with all their pairs.

    There is one worker, which also holds the ingest actor. By default it takes 18 GB of disk.
    """
    shape = (channels, 3 * CHUNK_SAMPLES)
    noise = 1000 * np.random.default_rng(0).standard_normal(shape, np.float32)
    with Report() as report:
        for dtype in ("int16", "float64"):
            with scratch_folder(folder) as scratch:
                shot = scratch / "shot.npz"
                np.savez(shot, signal=noise.astype(dtype), fs=500e3)
                run = watch_run(shot, scratch / "shot.zarr", "--set=cluster.workers=1")
            print(f"{dtype} samples")
            report_run(report, run)


@main.command()
@count_option("--shots", 4, "Run this many shots at once.")
@count_option("--chunks", 40, "Each shot has as many samples as this many reference chunks.")
@folder_option()
def several_shots(shots, chunks, folder):
    """Measure the peak memory of two workers that run several shots at once, with all pairs.

    It does so with reference chunks, and with chunks so long that a worker has the memory for only
    one. By default it takes 10 GB of disk.
    """
    with Report() as report, scratch_folder(folder) as scratch:
        shot = scratch / "shot.h5"
        write_repeating_shot(shot, chunks * CHUNK_SAMPLES)
        for chunk_size in (CHUNK_SAMPLES, 10 * CHUNK_SAMPLES):
            with scratch_folder(scratch) as output, local_cluster(output, 2) as client:
                settings = {"source.chunk_size": chunk_size}
                run = partial(intershot.run, shot, settings=settings, client=client, progress=False)
                with ThreadPoolExecutor(shots) as pool:
                    list(pool.map(run, [output / f"{number}.zarr" for number in range(shots)]))
                peak = max(map(peak_memory, client.run(os.getpid).values()))
            label = f"Peak memory of a worker, chunks of {chunk_size:,} samples"
            report.figure(label, peak / 1e6, "MB", at_most=WORKER_TARGET_MB)


def peak_memory(pid):
    """Return a process's peak resident memory in bytes, which the kernel keeps, or else 0."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


class WatchedRun(NamedTuple):
    """A run's time from command to exit, and its processes' peak resident memory in bytes."""

    seconds: float
    client_peak: int
    worker_peaks: list[int]


def watch_run(shot, store, *options):
    peaks = {}
    start = time.perf_counter()
    command = [*COMMAND, "run", shot, "-o", store, *options]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as client:
        while client.poll() is None:
            if time.perf_counter() - start > TIMEOUT_S:
                client.terminate()
            # A process may end while it is being looked at.
            with suppress(psutil.Error, OSError):
                for process in (client, *workers_of(client)):
                    if peak := peak_memory(process.pid):
                        peaks[process.pid] = peak
            time.sleep(0.1)
    if client.returncode != 0:
        sys.exit(f"The run ended with status {client.returncode}.")
    return WatchedRun(time.perf_counter() - start, peaks.pop(client.pid), sorted(peaks.values()))


def workers_of(command):
    """List a command's local workers, which it has spawned or its fork server has forked."""
    lines = {child: " ".join(child.cmdline()) for child in command.children()}
    spawned = [child for child, line in lines.items() if "spawn_main" in line]
    servers = [child for child, line in lines.items() if "forkserver" in line]
    return spawned + [worker for server in servers for worker in server.children()]


def report_run(report, run):
    report.figure("  From command to exit", run.seconds, "s")
    for peak in run.worker_peaks:
        report.figure("  Peak memory of a worker", peak / 1e6, "MB", at_most=WORKER_TARGET_MB)
    report.figure("  Peak memory of the client and scheduler", run.client_peak / 1e6, "MB")


if __name__ == "__main__":
    main()
