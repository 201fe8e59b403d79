"""The whole pipeline from the command line, beside a plain script, the disk and bare kernels.

A time for each chunk is the difference between a long and a short run. It takes 7 GB of the RAM
disk and of the disk, and frees them. Exits with 1 if a target is missed.
"""

import argparse
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from machine import WORKERS_MALLOC, describe_machine, spread

from intershot.pipelines.tools.synth.files import write_repeating_shot

HERE = Path(__file__).parent
SHORT, LONG, CHUNK_BYTES, TIMEOUT_S = 10, 110, 61_500_000, 1200
KERNEL_LOOP = """
import time, kernel_speed
run = kernel_speed.make_contenders()["Intershot"]
run(); print(flush=True); input(); start = time.perf_counter()
for _ in range(60): run()
print((time.perf_counter() - start) / 60)
"""


def seconds_of(command, output, environment=None, reuse=False):
    os.sync()
    options = {"env": os.environ | (environment or {}), "capture_output": True}
    with reusing_pages(output.parent) if reuse else nullcontext():
        start = time.perf_counter()
        subprocess.run([*map(str, command)], check=True, timeout=TIMEOUT_S, **options)
        seconds = time.perf_counter() - start
    shutil.rmtree(output)
    return seconds


def intershot(shot, folder, n_workers, n_chunks, reuse=False):
    settings = [f"--set=source.max_chunks={n_chunks}", f"--set=cluster.workers={n_workers}"]
    command = [sys.executable, "-m", "intershot", "run", shot, "-o", folder / "out", *settings]
    return seconds_of(command, folder / "out", reuse=reuse)


def plain_script(shot, folder, n_chunks, reuse=False):
    command = [sys.executable, HERE / "plain_script.py", shot, folder / "out", n_chunks]
    return seconds_of(command, folder / "out", WORKERS_MALLOC, reuse)


@contextmanager
def reusing_pages(ram):
    """Fill the RAM disk first, and make room only as it is needed.

    A virtual machine may hand free memory back to its host, and then writes to it at a third of
    the speed, or not, as chance has it.
    """
    ending = threading.Event()
    with tempfile.TemporaryFile(dir=ram) as ballast, ThreadPoolExecutor(1) as pool:
        size = LONG * CHUNK_BYTES
        ballast.writelines(bytes(2**20) for _ in range(size // 2**20))
        ballast.flush()
        most = shutil.disk_usage(ram).used - 4 * CHUNK_BYTES

        def give_way():
            while not ending.wait(0.05):
                excess = shutil.disk_usage(ram).used - most
                ballast.truncate(max(0, os.fstat(ballast.fileno()).st_size - max(0, excess)))

        giving = pool.submit(give_way)
        try:
            yield
        finally:
            ending.set()
            giving.result()


def per_chunk(run):
    return (run(LONG) - run(SHORT)) / (LONG - SHORT)


def raw_write(folder):
    """The faster of one stream through the page cache and two that bypass it."""
    block = mmap.mmap(-1, 2**23)
    block.write(np.random.default_rng(0).bytes(len(block)))

    def write(name, flags, n_blocks):
        descriptor = os.open(folder / name, os.O_CREAT | os.O_WRONLY | flags)
        for _ in range(n_blocks):
            os.write(descriptor, block)
        os.fsync(descriptor)
        os.close(descriptor)

    times, n_blocks = [], (LONG - SHORT) * CHUNK_BYTES // len(block)
    for names, flags in ((["a"], 0), (["a", "b"], os.O_DIRECT)):
        os.sync()
        start = time.perf_counter()
        with ThreadPoolExecutor() as pool:
            list(pool.map(partial(write, flags=flags, n_blocks=n_blocks // len(names)), names))
        times.append((time.perf_counter() - start) / (LONG - SHORT))
        for name in names:
            (folder / name).unlink()
    return min(times)


def bare_kernels(n_processes):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": HERE}
    command, environment = [sys.executable, "-c", KERNEL_LOOP], os.environ | WORKERS_MALLOC
    processes = [subprocess.Popen(command, env=environment, **options) for _ in range(n_processes)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    return 1 / sum(1 / float(it.communicate(timeout=TIMEOUT_S)[0]) for it in processes)


def tiny_run(folder):
    np.savez(folder / "tiny.npz", signal=np.random.default_rng(0).random((4, 20_000)), fs=500e3)
    command = [sys.executable, "-m", "intershot", "run", folder / "tiny.npz", "-o", folder / "out"]
    return seconds_of(command, folder / "out")


def one_turn(shot, ram, disk):
    return {
        "RAM disk, as it comes": per_chunk(partial(intershot, shot, ram, 2)),
        "script, as it comes": per_chunk(partial(plain_script, shot, ram)),
        "RAM disk": per_chunk(partial(intershot, shot, ram, 2, reuse=True)),
        "plain script": per_chunk(partial(plain_script, shot, ram, reuse=True)),
        "one worker": per_chunk(partial(intershot, shot, ram, 1, reuse=True)),
        "one kernel process": bare_kernels(1),
        "two kernel processes": bare_kernels(2),
        "disk": per_chunk(partial(intershot, shot, disk, 2)),
        "raw write": raw_write(disk),
        "tiny input": tiny_run(disk),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    parser.add_argument("--ram", default="/dev/shm")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    print(describe_machine())
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with (
        tempfile.TemporaryDirectory(dir=options.ram) as ram,
        tempfile.TemporaryDirectory(dir=options.folder) as disk,
    ):
        ram, disk = Path(ram).absolute(), Path(disk).absolute()
        write_repeating_shot(ram / "shot.h5", LONG * 10_000)
        tiny_run(disk)  # compiles the kernels
        turns = [one_turn(ram / "shot.h5", ram, disk) for _ in range(options.turns)]
    times = {name: np.array([turn[name] for turn in turns]) for name in turns[0]}
    for name, values in times.items():
        print(f"{name:<22} {spread(1e3 * values)} ms")
    ours, kernels_gain = (
        times["RAM disk"],
        times["one kernel process"] / times["two kernel processes"],
    )
    targets = {
        "Plain script / RAM disk": (times["plain script"] / ours, 2.5, np.inf),
        "The same, as it comes": (
            times["script, as it comes"] / times["RAM disk, as it comes"],
            2.5,
            np.inf,
        ),
        "Disk / its bound": (times["disk"] / np.maximum(ours, times["raw write"]), 0, 1.25),
        "Second worker / kernel": (times["one worker"] / ours / kernels_gain, 0.85, np.inf),
        "Tiny input, s": (times["tiny input"], 0, 6),
    }
    for name, (values, low, high) in targets.items():
        print(
            f"{name:<24} {spread(values)}; target {f'at least {low}' if low else f'at most {high}'}"
        )
    return 0 if all(low <= np.median(it) <= high for it, low, high in targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
