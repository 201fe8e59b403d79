"""Time the analysis of one chunk in memory, on one core."""

import dataclasses
import importlib.metadata
import itertools
import os
import time
from functools import partial

import click
import numpy as np
import scipy.signal
from harness import (
    CHUNK_SAMPLES,
    N_CHANNELS,
    Report,
    count_option,
    in_turns,
    restart_with_worker_malloc,
    subject,
    turns_option,
)
from numpy_baseline import four_statistics
from threadpoolctl import threadpool_info, threadpool_limits

from intershot.kernels.cpu.backend import CpuKernels
from intershot.kernels.jit.tiling import AVX512, native_tiling
from intershot.kernels.pairs.workspace import Workspace
from intershot.kernels.spec.pair_plan import plan_pairs
from intershot.pipelines.analysis.chunk import ChunkAnalyser
from intershot.pipelines.analysis.plan import plan_analysis
from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.ecei.calibration import measure_dark
from intershot.pipelines.tools.synth import plasma

NFFT = 512
# Each shape is a number of channels and an nfft.
OTHER_SHAPES = [(16, 512), (768, 512), (192, 500), (192, 2048)]
FULL_SCALE, PACKED_NAN = 32767, -32768

main = subject(__doc__)


@main.command("baseline")
@turns_option(30)
def against_baseline(turns):
    """Compare the kernels with NumPy and BLAS, with the core's SGEMM rate and with SciPy's welch.

    Both versions take a raw chunk to its four packed statistics, and must agree. Shapes other than
    the reference chunk's get a sixth of the turns.
    """
    restart_with_worker_malloc()
    with Report() as report, threadpool_limits(1):
        use_one_core()
        # OPENBLAS_CORETYPE can hold BLAS to narrow vectors, which would flatter the kernels.
        kernels = {pool.get("architecture", pool["prefix"]) for pool in threadpool_info()}
        print("BLAS kernels:", *kernels)
        # NumPy gains more from AVX-512 than the kernels do.
        target = 4.2 if native_tiling() == AVX512 else 6.5
        compare_with_baseline(report, N_CHANNELS, NFFT, turns, target)
        compare_with_sgemm(report, turns)
        compare_with_welch(report, turns)
        for n_channels, nfft in OTHER_SHAPES:
            compare_with_baseline(report, n_channels, nfft, max(1, turns // 6), target=1)


def compare_with_baseline(report, n_channels, nfft, n_turns, target):
    contenders = make_contenders(n_channels, nfft)
    check_agreement(contenders["Intershot"](), contenders["NumPy/BLAS"]())
    times = time_in_turns(contenders, n_turns)
    print(f"{n_channels} channels, nfft {nfft}")
    for name, milliseconds in times.items():
        report.figure(f"  {name}", milliseconds, "ms")
    report.figure("  Ratio", times["NumPy/BLAS"] / times["Intershot"], at_least=target)


def check_agreement(ours, theirs):
    is_live = ours["coherence"][:, 1] != PACKED_NAN
    ours, theirs = (
        {name: values[is_live] for name, values in results.items() if name != "auto_power"}
        for results in (ours, theirs)
    )
    for name in ("coherence", "cross_correlation"):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=1)
    is_coherent = ours["coherence"] > 0.05 * FULL_SCALE
    angle = np.pi / FULL_SCALE * (ours["cross_phase"].astype(np.float32) - theirs["cross_phase"])
    np.testing.assert_allclose(np.exp(1j * angle[is_coherent]), 1, atol=2e-4)
    np.testing.assert_allclose(
        ours["cross_power"][is_coherent], theirs["cross_power"][is_coherent], rtol=1e-4
    )


def compare_with_sgemm(report, n_turns):
    """Time the cross-spectrum alone, counting only the operations that its results need."""
    analysis, counts = reference_chunk()
    segmenting, tiling = analysis.segmenting, native_tiling()
    _, spectra = CpuKernels(segmenting, analysis.extent, [], []).transform(counts)
    blocks = plan_pairs(analysis.ref, analysis.cmp, segmenting.n_frequencies, tiling)
    work = Workspace(spectra, analysis.extent, tiling, max(len(block.pairs) for block in blocks))
    matrix = np.ones((1536, 1536), np.float32)
    contenders = {
        "Intershot": lambda: list(map(work.coherency, blocks)),
        "SGEMM": lambda: matrix @ matrix,
    }
    times = time_in_turns(contenders, n_turns)
    n_products = len(analysis.ref) * segmenting.n_frequencies * segmenting.n_segments(CHUNK_SAMPLES)
    # A real multiply-add is 2 operations, and the kernel needs three for a complex one.
    ours = 6e-6 * n_products / times["Intershot"]
    sgemm = 2e-6 * len(matrix) ** 3 / times["SGEMM"]
    print("The cross-spectrum alone")
    report.figure("  Intershot", ours, "GFLOP/s")
    report.figure("  SGEMM", sgemm, "GFLOP/s")
    report.figure("  Ratio", 100 * ours / sgemm, "%", at_least=60)


def compare_with_welch(report, n_turns):
    """Time a chunk without pairs, as `--quick` analyses it, and the STFT that the pairs need."""
    analysis, counts = reference_chunk()
    quick = ChunkAnalyser(dataclasses.replace(analysis, statistics=()), 1)
    with_stft = ChunkAnalyser(analysis, len(analysis.ref))
    dark_counts = analysis.diagnostic.calibration.dark_level / plasma.VOLTS_PER_COUNT

    def welch():
        volts = counts - dark_counts[:, np.newaxis]
        with np.errstate(all="ignore"):  # The dead channel divides by zero.
            signal = volts / volts.mean(axis=1, keepdims=True) - 1
            return scipy.signal.welch(signal, plasma.SAMPLE_RATE, nperseg=NFFT)[1]

    contenders = {
        "Intershot": lambda: quick.analyse(counts).by_channel["auto_power"],
        "Intershot, keeping the STFT": lambda: with_stft.analyse(counts).by_channel["auto_power"],
        "SciPy's welch": welch,
    }
    *ours, theirs = (run() for run in contenders.values())
    for power in ours:
        is_live = np.isfinite(power[:, 0])
        assert is_live.mean() > 0.9
        np.testing.assert_allclose(power[is_live], theirs[is_live], rtol=1e-9)
    times = time_in_turns(contenders, n_turns)
    print("A chunk without pairs")
    for name, milliseconds in times.items():
        report.figure(f"  {name}", milliseconds, "ms", at_most=5 if name == "Intershot" else None)
    report.figure("  Ratio", times["SciPy's welch"] / times["Intershot"])


@main.command()
@count_option("--channels", 32, "Take this many channels of a reference chunk.", minimum=2)
@turns_option(5)
def peers(channels, turns):
    """Compare the kernels with SciPy and with spectral_connectivity.

    Those compute only the coherence and the phase. Intershot does not depend on the second, so
    first run `pip install spectral_connectivity`.
    """
    try:
        version = importlib.metadata.version("spectral_connectivity")
    except importlib.metadata.PackageNotFoundError:
        raise click.ClickException("First run `pip install spectral_connectivity`.") from None
    signal = reference_chunk(channels)[1].astype(np.float64)
    libraries = {
        "SciPy": partial(with_scipy, signal),
        f"spectral_connectivity {version}": partial(with_spectral_connectivity, signal),
    }
    contenders = make_contenders(channels) | libraries
    with Report() as report, np.errstate(all="ignore"):
        use_one_core()
        ours = contenders["Intershot"]()["coherence"] / FULL_SCALE
        is_live_cross_pair = np.not_equal(*np.triu_indices(channels)) & (ours[:, 1] >= 0)
        for library in libraries.values():
            theirs, _ = library()
            expected = ours[is_live_cross_pair, : theirs.shape[1]]
            np.testing.assert_allclose(theirs[is_live_cross_pair], expected, rtol=0, atol=2e-4)
        with threadpool_limits(1):
            times = time_in_turns(contenders, turns)
        for name, milliseconds in times.items():
            report.figure(name, milliseconds, "ms")
            if name != "Intershot":
                report.figure("  Against Intershot", milliseconds / times["Intershot"], "times")


def with_scipy(signal):
    """Return the coherence and the phase of all pairs, taking one reference channel at a time."""
    rows = [
        scipy.signal.csd(signal[ref], signal[ref:], plasma.SAMPLE_RATE, nperseg=NFFT)[1]
        for ref in range(len(signal))
    ]
    amplitude = np.sqrt([row[0].real for row in rows])
    ref, cmp = np.triu_indices(len(signal))
    cross = np.conj(np.vstack(rows))
    return np.abs(cross) / (amplitude[ref] * amplitude[cmp]), np.angle(cross)


def with_spectral_connectivity(signal):
    """Return the same, with the segments as its trials and the Hann window as its one taper."""
    from spectral_connectivity import Connectivity, Multitaper

    segments = np.lib.stride_tricks.sliding_window_view(signal, NFFT, axis=1)[:, :: NFFT // 2]
    taper = scipy.signal.get_window("hann", NFFT)[:, np.newaxis]
    trials = segments.transpose(2, 1, 0)
    transform = Multitaper(trials, plasma.SAMPLE_RATE, tapers=taper, n_tapers=1)
    ref, cmp = np.triu_indices(len(signal))
    coherency = Connectivity.from_multitaper(transform).coherency()[0][:, ref, cmp].T
    return np.abs(coherency), np.angle(coherency)


@main.command()
@turns_option(30)
def adaptive(turns):
    """Measure what analysis.adaptive adds to a busy chunk, and saves on a quiet one."""
    analysis, counts = reference_chunk()
    # No chunk reaches the last threshold, so with it the same chunk counts as quiet.
    settings = {"Not adaptive": False, "Busy": True, "Quiet": 1 - 1e-9}

    def count_pair_groups(analyser):
        return len(list(analyser.analyse(counts).pair_groups))

    contenders = {
        name: partial(count_pair_groups, ChunkAnalyser(analysis, len(analysis.ref), setting))
        for name, setting in settings.items()
    }
    with Report() as report:
        assert [run() for run in contenders.values()] == [1, 1, 0]  # This also loads the kernels.
        times = time_in_turns(contenders, turns)
        for name, milliseconds in times.items():
            report.figure(name, milliseconds, "ms")
        for name in ("Busy", "Quiet"):
            low, median, high = np.percentile(times[name] / times["Not adaptive"], [10, 50, 90])
            print(
                f"{name} / not adaptive: {median:.2f} "
                f"(10th to 90th percentile: {low:.2f} to {high:.2f})"
            )


@main.command(hidden=True)
@turns_option(60)
def loop(turns):
    """Print the kernels' mean time for a chunk in seconds, for pipeline_speed.py.

    It prints an empty line when it is ready and then waits for one, so that several start together.
    """
    run = make_contenders()["Intershot"]
    run()
    print(flush=True)
    input()
    start = time.perf_counter()
    for _ in range(turns):
        run()
    print((time.perf_counter() - start) / turns)


def reference_chunk(n_channels=N_CHANNELS, nfft=NFFT):
    """Return an analysis and its raw counts. Channels beyond the shot's come from later chunks."""
    dark, *later = itertools.islice(plasma.counts(10**6, seed=0), 8)
    counts = np.vstack(later[3:])[:n_channels]  # The mode is present in these four chunks.
    dark = np.tile(dark, (4, 1))[:n_channels]
    calibration = measure_dark(dark, np.full(len(dark), plasma.VOLTS_PER_COUNT))
    names = tuple(map(str, range(n_channels)))
    diagnostic = Diagnostic(names, counts.dtype, plasma.SAMPLE_RATE, calibration=calibration)
    config = Config().changed("stft", nfft=nfft)
    return plan_analysis(config, diagnostic, make_window(config.stft), power_scale=1.0), counts


def make_contenders(n_channels=N_CHANNELS, nfft=NFFT):
    """Return Intershot and the baseline, as functions that analyse the same raw chunk."""
    analysis, counts = reference_chunk(n_channels, nfft)
    analyser = ChunkAnalyser(analysis, len(analysis.ref))
    window, hop = analysis.segmenting.window, analysis.segmenting.hop
    dark_counts = analysis.diagnostic.calibration.dark_level / plasma.VOLTS_PER_COUNT

    def baseline():
        with np.errstate(all="ignore"):  # The dead channel divides by zero.
            return four_statistics(
                counts, dark_counts, window, hop, plasma.SAMPLE_RATE, analysis.ref, analysis.cmp
            )

    return {"Intershot": lambda: next(analyser.analyse(counts).pair_groups), "NumPy/BLAS": baseline}


def time_in_turns(contenders, n_turns):
    """Return each contender's times in milliseconds."""

    def milliseconds(run):
        start = time.perf_counter()
        run()
        return 1e3 * (time.perf_counter() - start)

    return in_turns({name: partial(milliseconds, run) for name, run in contenders.items()}, n_turns)


def use_one_core():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


if __name__ == "__main__":
    main()
