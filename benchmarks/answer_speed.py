"""Measure how long a physicist waits for a shot's report, on two cores."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import click
import numpy as np
from harness import (
    CHUNK_SECONDS,
    COMMAND,
    TIMEOUT_S,
    WORKER_MALLOC,
    Report,
    by_name,
    chunks_option,
    count_option,
    folder_option,
    in_turns,
    scratch_folder,
    set_aside,
    subject,
    turns_option,
    write_reference_shot,
)

from intershot.pipelines.store.timings import read_timings

HERE = Path(__file__).resolve().parent
WAIT_TIMEOUT_S = 300

main = subject(__doc__)
shot_option = click.option(
    "--shot",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="Use this file of `submit-workflow synth`, which saves the time to write one.",
)


@main.command()
@count_option("--chunks", (100, 500), "The short and the long run have these lengths.", nargs=2)
@turns_option(2)
@folder_option()
@shot_option
def quick(chunks, turns, folder, shot):
    """Time `run --quick` from command to report, and a script that only runs SciPy's Welch.

    The time for a further chunk comes from the difference between a long and a short run. By
    default it takes 4 GB of disk.
    """
    n_short, n_long = chunks
    if n_long <= n_short:
        raise click.UsageError("The second number of --chunks must be the larger.")
    use_two_cores()
    with Report() as report, scratch_folder(folder) as scratch:
        shot = shot or write_reference_shot(scratch, n_long)
        time_quick_run(shot, min(n_short, 20), scratch)  # This compiles the kernels.
        measurements = {
            (name, n_chunks): partial(measure, shot, n_chunks, scratch)
            for name, measure in (("ours", time_quick_run), ("welch", time_welch_script))
            for n_chunks in chunks
        }
        times = in_turns(measurements, turns)
        ours, welch = (
            (times[name, n_long] - times[name, n_short]) / (n_long - n_short)
            for name in ("ours", "welch")
        )
        for n_chunks in chunks:
            report.figure(
                f"{n_chunks} chunks, from command to report", times["ours", n_chunks], "s"
            )
            report.figure("  The Welch script", times["welch", n_chunks], "s")
        report.figure("A further chunk", 1e3 * ours, "ms", at_most=1e3 * CHUNK_SECONDS)
        report.figure("  The Welch script", 1e3 * welch, "ms")
        report.figure(
            "The Welch script / Intershot, for a further chunk", welch / ours, at_least=1.5
        )


def time_quick_run(shot, n_chunks, folder):
    return time_run(shot, n_chunks, folder, "--quick")["report"]


def time_welch_script(shot, n_chunks, folder):
    command = [sys.executable, HERE / "welch_script.py", shot, folder / "welch.npy", str(n_chunks)]
    os.sync()
    start = time.perf_counter()
    subprocess.run(command, check=True, env=os.environ | WORKER_MALLOC, timeout=TIMEOUT_S)
    seconds = time.perf_counter() - start
    (folder / "welch.npy").unlink()
    return seconds


@main.command()
@chunks_option(500)
@turns_option(1)
@folder_option()
@shot_option
def report_first(chunks, turns, folder, shot):
    """Measure when the report appears in `run --report` with all pairs.

    A shot takes 66 MB of disk for each chunk.
    """
    use_two_cores()
    with Report() as report, scratch_folder(folder) as scratch:
        shot = shot or write_reference_shot(scratch, chunks)
        time_run(shot, min(chunks, 20), scratch, "--report")  # This compiles the kernels.
        times = by_name([time_run(shot, chunks, scratch, "--report") for _ in range(turns)])
        report.figure("From command to report", times["report"], "s")
        report.figure("From command to exit", times["exit"], "s")
        report.figure("Report / exit", 100 * times["report"] / times["exit"], "%", at_most=45)


def time_run(shot, n_chunks, folder, flag):
    """Return the seconds from the command until its `report` is written, and until its `exit`."""
    store = folder / "shot.zarr"
    command = [*COMMAND, "run", shot, "-o", store, flag, f"--set=source.max_chunks={n_chunks}"]
    os.sync()
    start = time.time()
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    ended = time.time()
    if result.returncode != 0:
        sys.exit(result.stderr)
    return {"report": take_report(store, n_chunks) - start, "exit": ended - start}


@main.command()
@chunks_option(500)
@turns_option(3)
@folder_option()
@shot_option
@click.option("--channels", default="GT0101-GT2408", help="Send only these channels.")
def watch(chunks, turns, folder, shot, channels):
    """Time a warm `watch --quick`, from the last sample of a real-time stream to the report.

    The sender shares the two cores. The last sample counts as taken one shot's length after the
    first, so any delay of the sender or the receiver is part of the figure.
    """
    use_two_cores()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with Report() as report, scratch_folder(folder) as scratch:
        shot, log = shot or write_reference_shot(scratch, chunks), scratch / "log"
        command = [*COMMAND, "watch", f"stream://{address}", "-o", scratch / "out", "--quick"]
        with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
            try:
                wait_for(log, "Watching")
                stores = [scratch / "out" / f"shot{turn}.zarr" for turn in range(turns)]
                sent = [shot, f"--set=source.channels={channels}"]
                delays = by_name([time_stream(sent, chunks, address, it, log) for it in stores])
            finally:
                process.send_signal(signal.SIGINT)
        report.figure("From the last sample until it is in the store", delays["stored"], "s")
        report.figure("From the last sample until it is analysed", delays["analysed"], "s")
        report.figure("From the last sample to the report", delays["report"], "s", at_most=3)


def time_stream(sent, n_chunks, address, store, log):
    settings = [f"--set=stream.shot_id={store.stem}", f"--set=source.max_chunks={n_chunks}"]
    send = [*COMMAND, "send", *sent, "--listen", address, "--realtime", *settings]
    os.sync()
    subprocess.run(send, check=True, capture_output=True, timeout=WAIT_TIMEOUT_S)
    wait_for(log, f"{store.stem}: Report:")
    timings = read_timings(store)
    ends = timings.start + timings.elapsed
    # No chunk arrives before its last sample is taken, so the most punctual one dates the shot.
    after_last = (n_chunks - 1 - np.arange(n_chunks)) * CHUNK_SECONDS
    last_sample = np.min(timings.start[:, 0] + after_last)
    return {
        "stored": ends[:, 0].max() - last_sample,
        "analysed": np.nanmax(ends) - last_sample,
        "report": take_report(store, n_chunks) - last_sample,
    }


def take_report(store, n_chunks):
    """Check a report, remove it with its store, and return when its page was written."""
    page, facts = store.with_suffix(".report.html"), store.with_suffix(".report.json")
    found, written = json.loads(facts.read_text()), page.stat().st_mtime
    if not (found["complete"] and found["n_analysed"] == n_chunks and found["modes"]):
        sys.exit(f"The report does not have {n_chunks} chunks and their modes.")
    set_aside(store)
    page.unlink()
    facts.unlink()
    return written


def wait_for(log, text):
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while text not in log.read_text():
        if time.monotonic() > deadline:
            sys.exit(f"The watch did not say '{text}' in {WAIT_TIMEOUT_S} s:\n{log.read_text()}")
        time.sleep(0.1)


def use_two_cores():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


if __name__ == "__main__":
    main()
