"""One raw chunk to its four packed statistics, on one core, beside NumPy and BLAS.

Exits with 1 if the two disagree, or if the kernels miss a target.
"""

import argparse
import itertools
import os
import sys
import time

import numpy as np
from machine import WORKERS_MALLOC, describe_machine, spread
from numpy_baseline import four_statistics
from threadpoolctl import threadpool_info, threadpool_limits

from intershot.kernels.cpu.backend import CpuKernels
from intershot.kernels.jit.tiling import AVX512, native_tiling
from intershot.kernels.pairs.statistic import Workspace
from intershot.kernels.spec.pair_plan import plan_pairs
from intershot.pipelines.analysis.chunk import ChunkAnalyser
from intershot.pipelines.analysis.plan import plan_analysis
from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.ecei.calibration import measure_dark
from intershot.pipelines.tools.synth import plasma

OTHER_SHAPES = [(16, 512), (768, 512), (192, 500), (192, 2048)]


def reference_chunk(n_channels=192, nfft=512):
    """More than 192 channels come from later chunks."""
    dark, *later = itertools.islice(plasma.counts(10**6, seed=0), 8)
    counts, dark = np.vstack(later[3:])[:n_channels], np.tile(dark, (4, 1))[:n_channels]
    calibration = measure_dark(dark, np.full(len(dark), plasma.VOLTS_PER_COUNT))
    names = tuple(map(str, range(n_channels)))
    diagnostic = Diagnostic(names, counts.dtype, plasma.SAMPLE_RATE, calibration=calibration)
    config = Config().changed("stft", nfft=nfft)
    return plan_analysis(config, diagnostic, make_window(config.stft), power_scale=1.0), counts


def make_contenders(n_channels=192, nfft=512):
    analysis, counts = reference_chunk(n_channels, nfft)
    calibration, segmenting = analysis.diagnostic.calibration, analysis.segmenting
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


def in_turns(contenders, n_rounds):
    """Milliseconds. In turns, so that a change in the machine hits all."""
    times = np.empty((n_rounds, len(contenders)))
    for turn, (place, run) in itertools.product(range(n_rounds), enumerate(contenders)):
        start = time.perf_counter()
        run()
        times[turn, place] = 1e3 * (time.perf_counter() - start)
    return times.T


def compare(shape, n_rounds, target):
    contenders = make_contenders(*shape).values()
    check_agreement(*(run() for run in contenders))
    ours, theirs = in_turns(contenders, n_rounds)
    print(
        f"{shape[0]} channels, nfft {shape[1]}: Intershot {spread(ours)} ms, NumPy/BLAS "
        f"{spread(theirs)} ms, ratio {spread(theirs / ours)}; target {target}"
    )
    return np.median(theirs / ours) >= target


def compare_with_sgemm(n_rounds, target=0.6):
    """Counting only the operations that the wanted pairs and frequencies need."""
    (analysis, counts), tiling = reference_chunk(), native_tiling()
    segmenting, matrix = analysis.segmenting, np.ones((1536, 1536), np.float32)
    _, spectra = CpuKernels(segmenting, analysis.extent, [], []).transform(counts)
    blocks = plan_pairs(analysis.ref, analysis.cmp, segmenting.n_frequencies, tiling)
    work = Workspace(spectra, analysis.extent, tiling, max(len(it.pairs) for it in blocks))
    ours, sgemm = in_turns(
        [lambda: list(map(work.coherency, blocks)), lambda: matrix @ matrix], n_rounds
    )
    n_products = len(analysis.ref) * segmenting.n_frequencies * segmenting.n_segments(10_000)
    rate, peak = 8e-6 * n_products / ours, 2e-6 * len(matrix) ** 3 / sgemm
    print(
        f"Cross-spectrum {spread(rate)} GFLOP/s, SGEMM {spread(peak)} GFLOP/s, ratio "
        f"{spread(rate / peak)}; target {target}"
    )
    return np.median(rate / peak) >= target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    n_rounds = parser.parse_args().rounds
    if not WORKERS_MALLOC.items() <= os.environ.items():  # it is read when a process starts
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | WORKERS_MALLOC)
    print(describe_machine())
    # OPENBLAS_CORETYPE can hold BLAS to narrower vectors than the CPU's, which would flatter us.
    print("BLAS kernels:", *{it.get("architecture", it["prefix"]) for it in threadpool_info()})
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with threadpool_limits(1):
        met = [compare((192, 512), n_rounds, 3 if native_tiling() == AVX512 else 4.5)]
        met += [compare_with_sgemm(n_rounds)]
        met += [compare(shape, max(1, n_rounds // 6), 1) for shape in OTHER_SHAPES]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
