"""Open a store, read one pair over the whole shot, and write the report: time and peak memory.

Each turn is a new process, first with the store out of the page cache and then with it in. Without
--store, the synthetic reference shot is made first, which needs 33 GB of disk, and deleted again.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "intershot"]
TIMEOUT_S = 3600
TARGETS_S = {"open": 0.5, "pair": 1.0, "average": 1.0, "report": 15.0}
MEMORY_TARGET = 1e9


def measure(job, store, folder):
    """In a process of its own. The report's time includes its imports, as a command's does."""
    start = time.perf_counter()
    import intershot

    if job == "report":
        intershot.report(store, Path(folder, "report.html"), json=Path(folder, "report.json"))
        import_seconds = 0
    else:
        open_store = intershot.open
        import_seconds, start = time.perf_counter() - start, time.perf_counter()
        shot = open_store(store)
    if job in ("pair", "average"):
        start = time.perf_counter()
        result = getattr(shot.intershot, job)("GT1303", "GT1203").load()
        assert result.coherence.max() > 0.99
    seconds = time.perf_counter() - start
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([seconds, import_seconds, peak]))


def evict(store):
    for file in filter(Path.is_file, store.glob("*/*")):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def in_new_process(job, store, folder):
    command = [sys.executable, __file__, "--measure", job, "--store", store, "--folder", folder]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=TIMEOUT_S).stdout
    return json.loads(output)


def spread(seconds):
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def make_store(folder):
    shot, store = folder / "shot.h5", folder / "shot.zarr"
    for arguments in (["synth", "-o", shot, "--duration", "10"], ["run", shot, "-o", store]):
        subprocess.run([*COMMAND, *arguments], check=True, capture_output=True, timeout=TIMEOUT_S)
    return store


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="a store of the synthetic shot")
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure, options.store, options.folder)
    from machine import describe_machine

    print(describe_machine())
    all_met = True
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        store = options.store or make_store(Path(folder))
        in_new_process("report", store, folder)  # compiles the kernels
        for job, target in TARGETS_S.items():
            turns = []
            for _ in range(options.turns):
                evict(store)
                turns.append([in_new_process(job, store, folder) for _ in ("cold", "warm")])
            cold, warm = ([turn[which][0] for turn in turns] for which in (0, 1))
            peak = max(peak for turn in turns for _, _, peak in turn)
            all_met &= statistics.median(cold) <= target and peak <= MEMORY_TARGET
            print(
                f"{job}: from the disk {spread(cold)}, from the cache {spread(warm)}; "
                f"target {target:g} s; peak {peak / 1e6:.0f} MB",
                flush=True,
            )
            if job == "open":
                print(f"  the imports before it: {spread([turn[1][1] for turn in turns])}")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
