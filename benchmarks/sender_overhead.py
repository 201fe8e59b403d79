"""How much `Sender.put` slows a compute-bound producer of 20 MB/s, with the link up and down.

The producer is pure Python, so that it would feel any thread beside it. It works in short turns
with and without putting, since the machine's speed drifts by far more than the cost. Every other
process runs on the same machine, the receiver too. Exits with 1 above 3 %.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from machine import describe_machine
from stream_timing import CHUNK_BYTES, COMMAND

import intershot

STEP_S = CHUNK_BYTES / 20e6
STEPS_PER_TURN = 10
# After a turn, until the last of its chunks has been spilled or acknowledged.
SETTLING_STEPS = 7
CHUNK = np.random.default_rng(0).integers(1, 10_000, (192, 10_000), np.int16)


def compute(n_rounds):
    total = 0
    for number in range(n_rounds):
        total += number * number % 7
    return total


def time_steps(n_steps, n_rounds, sender=None):
    """Seconds in all, and inside `put`."""
    start, putting = time.perf_counter(), 0
    for _ in range(n_steps):
        compute(n_rounds)
        if sender:
            before = time.perf_counter()
            sender.put(CHUNK)
            putting += time.perf_counter() - before
    return time.perf_counter() - start, putting


@contextlib.contextmanager
def receiving(sender, store):
    run = [*COMMAND, "run", sender.address, "-o", store, "--set=analysis.enabled=false"]
    run += ["--set=cluster.workers=1"]
    with subprocess.Popen(run, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as it:
        try:
            next(line for line in it.stderr if "1 chunks done" in line)
            yield
            sender.close()
            it.communicate(timeout=60)
        finally:
            it.kill()
    if not sender.delivered:
        sys.exit("The link was not up.")


def measure(folder, n_rounds, n_turns, is_up):
    options = {"spill": folder / "spill", "close_timeout": 30 * is_up, "progress": False}
    with intershot.Sender("127.0.0.1:0", sample_rate=5e5, **options) as sender:
        sender.put(CHUNK)
        with receiving(sender, folder / "shot.zarr") if is_up else contextlib.nullcontext():
            costs, shares = [], []
            before, _ = time_steps(STEPS_PER_TURN, n_rounds)
            for _ in range(n_turns):
                # The first steps of a turn only bring the helper to its steady state.
                time_steps(SETTLING_STEPS, n_rounds, sender)
                putting, inside = time_steps(STEPS_PER_TURN, n_rounds, sender)
                time_steps(SETTLING_STEPS, n_rounds)
                after, _ = time_steps(STEPS_PER_TURN, n_rounds)
                costs.append(100 * (2 * putting / (before + after) - 1))
                shares.append(100 * inside / putting)
                before = after
    low, cost, high = statistics.quantiles(costs, n=4)
    print(
        f"Link {'up' if is_up else 'down'}: {cost:+.1f} % (quartiles {low:+.1f} to {high:+.1f}); "
        f"{statistics.median(shares):.2f} % of the time is inside put; "
        f"{STEPS_PER_TURN * CHUNK_BYTES / 1e6 / putting:.0f} MB/s in the last turn",
        flush=True,
    )
    return cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--folder", default=".", help="on the disk to spill to")
    options = parser.parse_args()
    print(describe_machine())
    n_rounds = round(10**6 * STEP_S * 20 / time_steps(20, 10**6)[0])
    costs = []
    for is_up in (True, False):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            costs.append(measure(Path(folder).absolute(), n_rounds, options.turns, is_up))
    return 0 if max(costs) <= 3 else 1


if __name__ == "__main__":
    sys.exit(main())
