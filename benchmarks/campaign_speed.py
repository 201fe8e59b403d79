"""Measure queries and a watch among 10,000 shots, and the cost of a further shot in run_many."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
import numpy as np
import psutil
from harness import (
    COMMAND,
    TIMEOUT_S,
    Report,
    count_option,
    folder_option,
    local_cluster,
    scratch_folder,
    turns_option,
)

import intershot
from intershot.pipelines.catalogue import Catalogue
from intershot.pipelines.catalogue.record import as_text
from intershot.pipelines.readers.revision import revision_of

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.campaigns import multiply, write_shot

N_MODES, N_FURTHER, IDLE_S = 5, 20, 5


@click.command(help=__doc__)
@count_option("--shots", 10_000, "The campaign has this many shots, with five modes each.")
@turns_option(3)
@folder_option()
def main(shots, turns, folder):
    with Report() as report, scratch_folder(folder) as scratch:
        with local_cluster(scratch) as client:
            store = measure_run_many(report, scratch, client)
        inputs, output = build_campaign(store, scratch, shots)
        measure_queries(report, output, shots, turns)
        measure_watch(report, inputs, output, shots)


def measure_run_many(report, scratch, client):
    """Time tiny shots of four channels and two chunks on a warm cluster, and give one's store."""
    paths = [write_shot(scratch / f"tiny/{n}.npz", {20e3: 3}) for n in range(4 + N_FURTHER)]
    options = {"client": client, "progress": False}
    intershot.run_many(paths[:4], scratch / "many", **options)
    seconds, done = timed(lambda: intershot.run_many(paths[4:], scratch / "many", **options))
    assert done.shots.n_modes.tolist() == [1] * N_FURTHER
    report.figure("A further tiny shot with its report", seconds / N_FURTHER, "s", at_most=1)
    return scratch / "many/0.zarr"


def build_campaign(store, scratch, n_shots):
    """Copy one shot's record and report. The inputs are empty, so a run on one would fail."""
    inputs, output, rng = scratch / "in", scratch / "out", np.random.default_rng(0)
    inputs.mkdir()

    def change(number, record, facts):
        (path := inputs / f"{number}.npz").touch()
        record["input"], record["store"]["revision"] = str(path), revision_of(path)
        # Stores that have changed since their runs ended would be searched for lost files.
        record["ended"] = as_text(time.time() + 60)
        record["modes"] = facts["modes"] = [
            facts["modes"][0] | {"frequency_hz": rng.uniform(1e3, 1e5), "n": n, "group": n}
            for n in range(N_MODES)
        ]

    multiply(store, output, range(100, 100 + n_shots), change)
    return inputs, output


def measure_queries(report, output, n_shots, turns):
    def find(*options):
        command = [*COMMAND, "find", output, *options]
        return subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT_S).stdout

    def seconds_of(call):
        return [timed(call)[0] for _ in range(turns)]

    seconds, printed = timed(lambda: find("--n=1", "--json"))
    assert len(json.loads(printed)) == n_shots
    report.figure("The first find, which builds the index", seconds, "s")
    some = seconds_of(lambda: find("--n=1", "--frequency=5e3:15e3"))
    report.figure("find, from command to exit, for 2 % of the modes", some, "s", at_most=1)
    report.figure("  For all of them", seconds_of(find), "s")
    tables = seconds_of(lambda: intershot.campaign(output))
    report.figure("intershot.campaign", tables, "s", at_most=1)

    catalogue = Catalogue(output)
    for _ in range(2):  # A folder that has just changed is listed again for two seconds.
        catalogue.refresh()
        time.sleep(2)
    catalogue.refresh()
    report.figure("A refresh of the list", 1e3 * np.array(seconds_of(catalogue.refresh)), "ms")
    (output / "notes.txt").touch()
    report.figure("  After a change", 1e3 * timed(catalogue.refresh)[0], "ms")


def measure_watch(report, inputs, output, n_shots):
    command = [*COMMAND, "watch", inputs, "-o", output, "--report", "--set=watch.settle_time=0.1"]
    command.append("--set=cluster.dashboard_address=127.0.0.1:0")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as watch:
        try:
            assert all(watch.stdout.readline().startswith("complete") for _ in range(n_shots))
            seconds = time.perf_counter() - start
            report.figure("A watch has passed all finished shots after", seconds, "s", at_most=10)
            time.sleep(20)  # It now checks each of the older stores once for lost files.
            process = psutil.Process(watch.pid)
            before = sum(process.cpu_times()[:2])
            time.sleep(IDLE_S)
            share = (sum(process.cpu_times()[:2]) - before) / IDLE_S
            report.figure("  Its own process then takes", 100 * share, "% of a core")
            start = time.perf_counter()
            shutil.copy(inputs.parent / "tiny/0.npz", inputs / "99999.npz")
            assert "99999.zarr" in watch.stdout.readline()
            record, deadline = output / "99999.outcome.json", start + 120
            while json.loads(record.read_text())["modes"] is None:
                assert time.perf_counter() < deadline
                time.sleep(0.02)
            report.figure(
                "  A new tiny shot has its report after", time.perf_counter() - start, "s"
            )
        finally:
            os.killpg(watch.pid, signal.SIGINT)


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


if __name__ == "__main__":
    main()
