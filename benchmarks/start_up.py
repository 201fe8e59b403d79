"""Measure how long a command takes to start, with compiled kernels and without."""

import os
import resource
import shutil
import subprocess
import time

import numpy as np
from harness import (
    COMMAND,
    TIMEOUT_S,
    Report,
    folder_option,
    scratch_folder,
    subject,
    turns_option,
    write_reference_shot,
)

main = subject(__doc__)


@main.command()
@turns_option(9)
@folder_option()
def tiny(turns, folder):
    """Time a run on two chunks of four channels, from command to exit."""
    with Report() as report, scratch_folder(folder) as scratch:
        shot, store = scratch / "tiny.npz", scratch / "tiny.zarr"
        np.savez(shot, signal=np.random.default_rng(0).random((4, 20_000)), fs=500e3)
        times = []
        for _ in range(1 + turns):  # The first may have to compile.
            times.append(time_command("run", shot, "-o", store))
            shutil.rmtree(store)
        wall, cpu = np.transpose(times[1:])
        report.figure("From command to exit", wall, "s", at_most=2)
        report.figure("CPU time of all its processes", cpu, "s")


@main.command()
@folder_option()
def cold(folder):
    """Time the first run and the first report with an empty kernel cache, and then the second.

    The shot has 60 reference chunks, which is enough for the run to sketch them.
    """
    with Report() as report, scratch_folder(folder) as scratch:
        shot, store = write_reference_shot(scratch, 60), scratch / "shot.zarr"
        os.environ["NUMBA_CACHE_DIR"] = str(scratch / "kernels")
        commands = {
            "run": (shot, "-o", store, "--overwrite", "--set", "analysis.pairs=neighbours"),
            "report": (store, "-o", scratch / "report.html"),
        }
        for name, arguments in commands.items():
            first, second = (time_command(name, *arguments) for _ in range(2))
            wall, cpu = first - second
            report.figure(f"The first {name} takes longer by", wall, "s")
            report.figure("  In CPU time", cpu, "s")


def time_command(*arguments):
    """Give a command's wall time, and the CPU time of all its processes."""
    start = clocks()
    subprocess.run([*COMMAND, *arguments], check=True, capture_output=True, timeout=TIMEOUT_S)
    return clocks() - start


def clocks():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter(), usage.ru_utime + usage.ru_stime])


if __name__ == "__main__":
    main()
