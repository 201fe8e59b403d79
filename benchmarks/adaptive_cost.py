"""What `analysis.adaptive` adds to a busy reference chunk, and saves on a quiet one."""

import argparse
import time

import numpy as np
from kernel_speed import reference_chunk
from machine import describe_machine

from intershot.pipelines.analysis.chunk import ChunkAnalyser

SETTINGS = {"not adaptive": False, "busy": True, "quiet": 1 - 1e-9}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    n_rounds = parser.parse_args().rounds
    print(describe_machine())
    analysis, counts = reference_chunk()
    analysers = [ChunkAnalyser(analysis, len(analysis.ref), it) for it in SETTINGS.values()]
    times = np.empty((len(SETTINGS), 1 + n_rounds))
    for turn in range(1 + n_rounds):  # the first loads the kernels
        for row, (name, analyser) in enumerate(zip(SETTINGS, analysers, strict=True)):
            start = time.perf_counter()
            n_groups = len(list(analyser.analyse(counts).pair_groups))
            times[row, turn] = time.perf_counter() - start
            assert n_groups == (name != "quiet")
    for name, seconds in zip(SETTINGS, times[:, 1:], strict=True):
        low, ratio, high = np.percentile(seconds / times[0, 1:], [10, 50, 90])
        print(
            f"{name:<13}{1e3 * np.median(seconds):6.1f} ms; {ratio:.2f} ({low:.2f} to {high:.2f})"
        )


if __name__ == "__main__":
    main()
