"""Measure what it costs to coordinate a run: Dask's task rate, its traffic and its latency."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import partial

import click
import dask
import numpy as np
import psutil
import xarray as xr
from distributed import Client, LocalCluster, as_completed
from harness import (
    CHUNK_BYTES,
    CHUNK_SAMPLES,
    CHUNK_SECONDS,
    COMMAND,
    N_CHANNELS,
    Report,
    by_name,
    chunks_option,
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
from intershot.cluster.dashboard import offer_dashboard
from intershot.cluster.startup import DASK_SETTINGS
from intershot.pipelines.analysis.chunk import ChunkResults
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.engine import task
from intershot.pipelines.engine.dispatch import TASKS_PER_THREAD
from intershot.pipelines.engine.warm_up import warm_workers
from intershot.pipelines.tools.synth.files import write_repeating_shot
from intershot.pipelines.workflows.run import run_shot

TINY_CHANNELS, TINY_CHUNK_SIZE, TINY_NFFT = 2, 64, 16
# This finds a connection's two addresses, its process and its byte counter in the output of `ss`.
SS_ENTRY = re.compile(r"(\S+:\d+) +(\S+:\d+) +users:.*?pid=(\d+).*\n.*?bytes_received:(\d+)")
WAIT_TIMEOUT_S = 180

main = subject(__doc__)


@main.command()
@chunks_option(2000, minimum=100)
@turns_option(5)
@folder_option("/dev/shm")
def task_rate(chunks, turns, folder):
    """Compare the rate of tiny chunks with that of Dask tasks that do nothing.

    Both use the same cluster, with as many tasks in flight.
    """
    with Report() as report, scratch_folder(folder) as scratch, local_cluster(scratch) as client:
        offer_dashboard(client, None, RateMeter())  # A user's run pays for its telemetry too.
        shot, n_samples = scratch / "shot.npz", chunks * TINY_CHUNK_SIZE
        samples = np.random.default_rng(0).standard_normal((TINY_CHANNELS, n_samples))
        np.savez(shot, signal=samples, time=np.arange(n_samples) / 500e3)
        measurements = {
            "ours": partial(intershot_rate, client, shot),
            "bare": partial(bare_dask_rate, client, chunks),
        }
        rates = in_turns(measurements, turns)
        # The target is twice the rate that real time needs.
        report.figure("Intershot", rates["ours"], "chunks/s", at_least=100)
        report.figure("Bare Dask", rates["bare"], "tasks/s")
        report.figure("Ratio", 100 * rates["ours"] / rates["bare"], "%", at_least=70)


class RateMeter:
    """Observes a run, and records how many chunks were done at what time."""

    def __init__(self):
        self._times, self._counts = [], []

    def record(self, n_done):
        self._times.append(time.perf_counter())
        self._counts.append(n_done)

    def rate(self):
        """Return the rate between 10 % and 90 % of the way, without the start and the end."""
        first, last = 0.1 * self._counts[-1], 0.9 * self._counts[-1]
        start, end = np.interp([first, last], self._counts, self._times)
        return (last - first) / (end - start)

    def progress(self, progress):
        self.record(progress.n_done)

    def say(self, message):
        pass

    def warn(self, message):
        sys.exit(message)


def intershot_rate(client, shot, more_settings=None):
    meter, store = RateMeter(), shot.with_suffix(".zarr")
    settings = {"source.chunk_size": TINY_CHUNK_SIZE, "stft.nfft": TINY_NFFT}
    config = load_config(settings, more_settings or {}, {"source.path": shot, "store.path": store})
    run_shot(config, lambda _: nullcontext(client), meter, overwrite=False)
    shutil.rmtree(store)
    return meter.rate()


def bare_dask_rate(client, n_tasks):
    meter = RateMeter()
    n_in_flight = TASKS_PER_THREAD * sum(client.nthreads().values())
    first = [client.submit(abs, index, pure=False) for index in range(n_in_flight)]
    futures = as_completed(first, loop=client.loop, with_results=True)
    for n_done, _ in enumerate(futures, start=1):
        meter.record(n_done)
        if n_done + n_in_flight <= n_tasks:
            futures.add(client.submit(abs, n_done, pure=False))
    return meter.rate()


@main.command()
@chunks_option(8000, minimum=100)
@count_option("--workers", 4, "Start this many worker processes.", minimum=2)
@count_option("--slots", 128, "The workers have this many threads together.")
@count_option("--kernel-ms", 100, "The stub sleeps this long for each chunk.")
@turns_option(3)
@folder_option("/dev/shm")
def many_slots(chunks, workers, slots, kernel_ms, turns, folder):
    """Measure how many chunks a second one actor and one scheduler carry over many worker slots.

    A stub that sleeps takes the kernels' place, and the chunks have 192 channels but few samples.
    All else is real: the tasks read, write and report, and the actor keeps the journal. A batch has
    as many of these chunks as it would have of the reference shot's.
    """
    with Report() as report, scratch_folder(folder) as scratch, dask.config.set(DASK_SETTINGS):
        shot, shape = scratch / "shot.npz", (chunks * TINY_CHUNK_SIZE, N_CHANNELS)
        samples = np.random.default_rng(0).integers(-1000, 1000, shape, np.int16)
        np.savez(shot, signal=samples, fs=500e3)
        with (
            LocalCluster(
                n_workers=workers,
                threads_per_worker=max(1, slots // workers),
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                memory_limit=0,
                local_directory=scratch,
            ) as cluster,
            Client(cluster) as client,
        ):
            offer_dashboard(client, None, RateMeter())
            client.run(install_stub, kernel_ms / 1e3)
            n_slots = sum(client.nthreads().values())
            results = by_name([carry_stub_shot(client, shot, chunks) for _ in range(turns)])
        report.figure(f"{n_slots} slots could do", 1e3 * n_slots / kernel_ms, "chunks/s")
        report.figure("Intershot", results["rate"], "chunks/s", at_least=500)
        report.figure("CPU time of the ingest actor", results["actor"], "ms a chunk")
        report.figure(
            "CPU time of the scheduler and the client", results["scheduler"], "ms a chunk"
        )


def install_stub(seconds):
    """Replace the kernels on this worker by a sleep that gives results of the usual form."""

    class SleepingAnalyser:
        def __init__(self, *_):
            pass

        def analyse(self, samples):
            time.sleep(seconds)
            n_channels = len(samples)
            rows = {"variance": np.ones(n_channels), "channel_flags": np.zeros(n_channels, "u2")}
            by_channel = {"auto_power": np.ones((n_channels, TINY_NFFT // 2 + 1))}
            return ChunkResults(rows, by_channel, iter(()), n_groups=0, is_quiet=False)

    task.ChunkAnalyser = SleepingAnalyser


def carry_stub_shot(client, shot, n_chunks):
    with actor_cpu_seconds(client) as actor:
        before = time.process_time()
        rate = intershot_rate(client, shot, {"analysis.statistics": []})
        scheduler = time.process_time() - before
    return {
        "rate": rate,
        "actor": 1e3 * actor[0] / n_chunks,
        "scheduler": 1e3 * scheduler / n_chunks,
    }


@main.command()
@count_option("--chunks", (50, 350), "The short and the long run have these lengths.", nargs=2)
@turns_option(2)
@folder_option()
def actor_cost(chunks, turns, folder):
    """Measure the ingest actor's CPU time for a further reference chunk of a file.

    That is all the time that its worker's process spends outside tasks, less what a worker without
    an actor spends so. It includes the actor's share of Dask's event loop.
    """
    n_short, n_long = chunks
    if n_long <= n_short:
        raise click.UsageError("The second number of --chunks must be the larger.")

    def cost(n_chunks, settings):
        store, settings = scratch / "shot.zarr", settings | {"source.max_chunks": n_chunks}
        with actor_cpu_seconds(client) as actor:
            intershot.run(shot, store, settings=settings, client=client, progress=False)
        set_aside(store)
        return actor[0]

    def per_chunk(settings):
        return 1e3 * (cost(n_long, settings) - cost(n_short, settings)) / (n_long - n_short)

    with Report() as report, scratch_folder(folder) as scratch, local_cluster(scratch, 2) as client:
        shot = scratch / "shot.h5"
        write_repeating_shot(shot, n_long * CHUNK_SAMPLES)
        warm_workers(client, load_config(None))
        cost(8, {})
        runs = {"Without pairs": {"analysis.statistics": []}, "With all pairs": {}}
        measurements = {name: partial(per_chunk, settings) for name, settings in runs.items()}
        for name, times in in_turns(measurements, turns).items():
            report.figure(name, times, "ms a chunk", at_most=2)


@contextmanager
def actor_cpu_seconds(client):
    """Yield a list that afterwards holds the actor's CPU time for the run in the block.

    The actor's worker is the one that has spent the most time outside its tasks. The others show
    what Dask's own running costs any worker, which is subtracted.
    """
    before, result = client.run(cpu_seconds_outside_tasks), []
    yield result
    after = client.run(cpu_seconds_outside_tasks)
    *others, busiest = sorted(after[worker] - before[worker] for worker in after)
    result.append(busiest - np.mean(others))


def cpu_seconds_outside_tasks():
    threads = [it for it in threading.enumerate() if "Dask-Default-Threads" in it.name]
    in_tasks = sum(time.clock_gettime(time.pthread_getcpuclockid(it.ident)) for it in threads)
    return time.process_time() - in_tasks


@main.command()
@chunks_option(100)
@count_option("--workers", 3, "Start this many workers.")
@folder_option()
def chunk_costs(chunks, workers, folder):
    """Count the bytes and the CPU time that a reference chunk costs, and project real time.

    The traffic comes from Linux's counters for every TCP connection, so it includes heartbeats and
    telemetry. It needs `ss`, from iproute2.
    """
    with (
        Report() as report,
        scratch_folder(folder) as scratch,
        local_cluster(scratch, workers) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        shot, store = write_reference_shot(scratch, chunks), scratch / "shot.zarr"
        warm_workers(client, load_config(None))
        cpu_before = cpu_seconds(client)
        pids = set(client.run(os.getpid).values())
        tcp_before, files_before = tcp_counters(), file_counters(pids)
        tcp_after = dict(tcp_before)
        run = pool.submit(intershot.run, shot, store, client=client, progress=False)
        # A connection's counter vanishes when it closes, so keep the last value that was seen.
        while wait([run], timeout=0.2).not_done:
            tcp_after |= tcp_counters()
        tcp_after |= tcp_counters()
        stored = run.result().size_bytes / chunks
        read, written = (file_counters(pids) - files_before) / chunks
        cpu = (cpu_seconds(client) - cpu_before) / chunks
        traffic = sum_traffic(tcp_before, tcp_after, pids)
        if not traffic["scheduler"]:
            sys.exit("The output of `ss` shows no connection of the scheduler.")

        print("For each chunk")
        report.figure("  Raw samples", CHUNK_BYTES / 1e6, "MB")
        report.figure("  Stored", stored / 1e6, "MB")
        labels = {"scheduler": "To and from the scheduler and client", "workers": "Between workers"}
        for kind, label in labels.items():
            report.figure(f"  {label}", traffic[kind] / chunks / 1e3, "kB", at_most=50)
        report.figure("  CPU time of the workers, with the ingest actor", 1e3 * cpu, "ms")
        print(f"The workers read {read / CHUNK_BYTES:.3f} times the input's bytes.")
        print(f"The workers write {written / stored:.3f} times the store's bytes.")
        print("Projected for real time")
        report.figure("  Busy cores", cpu / CHUNK_SECONDS)
        report.figure("  Writing", stored / CHUNK_SECONDS / 1e9, "GB/s")


def cpu_seconds(client):
    return sum(client.run(time.process_time).values())


def file_counters(pids):
    """Return the bytes that these processes have read and written so far."""
    counters = [psutil.Process(pid).io_counters() for pid in pids]
    return np.sum([(counter.read_chars, counter.write_chars) for counter in counters], axis=0)


def tcp_counters():
    """Return the bytes that each loopback socket has received, by (address, peer, process)."""
    listing = subprocess.check_output(["ss", "-Htinp", "src", "127.0.0.1"], text=True, timeout=30)
    return {
        (address, peer, int(pid)): int(n_bytes)
        for address, peer, pid, n_bytes in SS_ENTRY.findall(listing)
    }


def sum_traffic(before, after, worker_pids):
    """Sum the bytes between workers, and those of this process, which holds the scheduler."""
    owners = {(address, peer): pid for address, peer, pid in after}
    totals = Counter()
    for (address, peer, pid), n_bytes in after.items():
        ends = {pid, owners.get((peer, address))}
        n_new = n_bytes - before.get((address, peer, pid), 0)
        if os.getpid() in ends:
            totals["scheduler"] += n_new
        elif len(ends & worker_pids) == 2:
            totals["workers"] += n_new
    return totals


@main.command()
@chunks_option(25)
@turns_option(7)
@folder_option()
def first_result(chunks, turns, folder):
    """Measure how soon `watch` gives the first result of a shot.

    Shots come from a folder, and from a stream at the digitiser's pace. A result counts once the
    store marks its chunk as done.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with Report() as report, scratch_folder(folder) as scratch:
        shot, log = write_reference_shot(scratch, chunks), scratch / "log"
        inbox, output = scratch / "in", scratch / "out"
        inbox.mkdir()
        command = [*COMMAND, "watch", inbox, f"stream://{address}", "-o", output]
        from_file, from_stream = [], []
        with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as watch:
            try:
                wait_until(lambda: "Watching" in log.read_text())
                for turn in range(turns):
                    from_file.append(offer_file(shot, inbox, output / f"file{turn}.zarr", log))
                    store = output / f"stream{turn}.zarr"
                    from_stream.append(offer_stream(shot, address, store, log))
            finally:
                watch.send_signal(signal.SIGINT)
        report_delays(report, "File", "its appearing, with watch.settle_time", from_file)
        report_delays(report, "Stream", "the sender's listening", from_stream)


def offer_file(shot, inbox, store, log):
    arrival = inbox / f"{store.stem}.h5"
    os.link(shot, arrival)
    delays = time_first_result(store, log)
    arrival.unlink()
    return delays


def offer_stream(shot, address, store, log):
    options = ["--listen", address, "--realtime", f"--set=stream.shot_id={store.stem}"]
    send = [*COMMAND, "send", shot, *options]
    with subprocess.Popen(send, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as sender:
        try:
            sender.stderr.readline()  # Its first line says that it is listening.
            return time_first_result(store, log)
        finally:
            sender.kill()


def time_first_result(store, log):
    """Return the seconds to the first result: from the first raw chunk, and from now."""
    offered = time.monotonic()
    stored = wait_until((store / "signal" / "c.0.0.0").exists)
    done = wait_until(lambda: has_result(store))
    wait_until(lambda: f"complete: {store}" in log.read_text())
    if not np.isfinite(xr.open_zarr(store, chunks=None).coherence[0, 1]).any():
        sys.exit("The first chunk has no result.")
    shutil.rmtree(store)
    return done - stored, done - offered


def has_result(store):
    """Look at the status as bytes, since polling with Zarr would take a core from the workers."""
    block = store / "chunk_status" / "c.0"
    done, n_checksum_bytes = 1, 4
    return block.exists() and done in block.read_bytes()[:-n_checksum_bytes]


def wait_until(condition):
    """Poll a condition, and return the time at which it was first true."""
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"The watch made no progress for {WAIT_TIMEOUT_S} s.")
        time.sleep(0.005)
    return time.monotonic()


def report_delays(report, source, offer, delays):
    since_stored, since_offered = np.transpose(delays)
    print(source)
    report.figure("  From the first raw chunk in the store", since_stored, "s", at_most=1)
    report.figure("    In the first shot", since_stored[0], "s")
    report.figure(f"  From {offer}", since_offered, "s")
    report.figure("    In the first shot", since_offered[0], "s")


if __name__ == "__main__":
    main()
