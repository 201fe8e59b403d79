"""One raw reference chunk to its four packed statistics, on one core, beside NumPy and BLAS.

Exits with 1 if the two disagree, or if the kernels miss their target.
"""

import argparse
import itertools
import os
import sys
import time

import numpy as np
from machine import describe_machine
from numpy_baseline import four_statistics
from threadpoolctl import threadpool_limits

from intershot.kernels import tiling as tilings
from intershot.pipelines.analysis import plan_analysis
from intershot.pipelines.chunk_analysis import ChunkAnalyser
from intershot.pipelines.config import Config
from intershot.pipelines.ecei.dark import measure_dark
from intershot.pipelines.source import Header
from intershot.pipelines.synthetic import plasma
from intershot.pipelines.windowing import make_window


def reference_chunk():
    dark, *_, counts = itertools.islice(plasma.counts(10**6, seed=0), 5)
    calibration = measure_dark(dark, np.full(len(dark), plasma.VOLTS_PER_COUNT))
    header = Header(
        tuple(plasma.CHANNELS), counts.dtype, plasma.SAMPLE_RATE, calibration=calibration
    )
    config = Config()
    return plan_analysis(config, header, make_window(config.stft), power_scale=1.0), counts


def make_contenders():
    analysis, counts = reference_chunk()
    calibration, segmenting = analysis.header.calibration, analysis.segmenting
    analyser = ChunkAnalyser(analysis, len(analysis.ref))
    dark_counts = calibration.dark_level / plasma.VOLTS_PER_COUNT
    arguments = (
        dark_counts,
        segmenting.window,
        segmenting.hop,
        plasma.SAMPLE_RATE,
        analysis.ref,
        analysis.cmp,
    )

    def baseline():
        with np.errstate(all="ignore"):  # the dead channel
            return four_statistics(counts, *arguments)

    return {"Intershot": lambda: next(analyser.analyse(counts).pair_groups), "NumPy/BLAS": baseline}


def check_agreement(ours, theirs):
    live = ours["coherence"][:, 1] != -32768
    ours, theirs = (
        {name: values[live] for name, values in side.items() if name != "auto_power"}
        for side in (ours, theirs)
    )
    for name in ("coherence", "cross_correlation"):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=1)
    coherent = ours["coherence"] > 0.05 * 32767
    turn = np.pi / 32767 * (ours["cross_phase"].astype(np.float32) - theirs["cross_phase"])
    np.testing.assert_allclose(np.exp(1j * turn[coherent]), 1, atol=2e-4)
    np.testing.assert_allclose(ours["cross_power"][coherent], theirs["cross_power"][coherent], 1e-4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    n_rounds = parser.parse_args().rounds
    print(describe_machine())
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    contenders = make_contenders()
    times = {name: [] for name in contenders}
    with threadpool_limits(1):
        check_agreement(*(run() for run in contenders.values()))
        for _ in range(n_rounds):  # in turns, so that a change in the machine hits both
            for name, run in contenders.items():
                start = time.perf_counter()
                run()
                times[name].append(1e3 * (time.perf_counter() - start))

    for name, values in times.items():
        print(
            f"{name:<11} median {np.median(values):6.1f} ms, {min(values):.1f} to {max(values):.1f}"
        )
    low, ratio, high = np.percentile(
        np.divide(times["NumPy/BLAS"], times["Intershot"]), [10, 50, 90]
    )
    target = 2 if tilings.native_tiling() == tilings.AVX512 else 3
    print(f"Ratio       median {ratio:.2f} (10 % {low:.2f}, 90 % {high:.2f}); target {target}")
    return 0 if ratio >= target else 1


if __name__ == "__main__":
    sys.exit(main())
