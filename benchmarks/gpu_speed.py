"""Check the CUDA back end's accuracy, and compare its speed with CuPy's batched matrix products.

It needs only NumPy, SciPy and the packages of the `cuda` extra, and runs from a checkout without an
install. It exits with 1 if a result is wrong, or if a target for an H100 is missed.
With NUMBA_ENABLE_CUDASIM=1 it checks a tiny chunk, and times nothing.
"""

import argparse
import importlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.signal

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

from intershot.kernels import BackendError
from intershot.kernels.backend import make_kernels
from intershot.kernels.cuda.device import is_simulated, this_threads_device
from intershot.kernels.signal.levels import VoltageScale
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.statistic import Extent
from intershot.kernels.statistics import DEFAULT_STATISTICS, load_statistic

RATE, DARK_COUNTS, FULL_SCALE = 500e3, 300.0, 32767
N_THREADS = 4
# These targets are for an H100.
TARGET_RATIO, TARGET_MS = 2, 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50, help="Time each version this often.")
    n_rounds = parser.parse_args().rounds
    n_channels, n_samples, nfft = (4, 60, 12) if is_simulated() else (192, 10_000, 512)
    counts = make_counts(n_channels, n_samples)
    ref, cmp = np.triu_indices(n_channels)
    segmenting = Segmenting(scipy.signal.get_window("hann", nfft), nfft // 2, "constant", RATE)
    try:
        ours = make_ours(counts, segmenting, ref, cmp)
    except BackendError as error:
        sys.exit(str(error))
    xp = np if is_simulated() else importlib.import_module("cupy")
    baseline = make_baseline(xp, counts, segmenting, ref, cmp)
    check("Intershot", ours(), counts, nfft, ref, cmp)
    check("Baseline", baseline(), counts, nfft, ref, cmp)
    if is_simulated():
        print("This was the simulator, so nothing is timed.")
        return 0
    print(xp.cuda.runtime.getDeviceProperties(xp.cuda.Device().id)["name"].decode())
    transfers = make_transfers(counts, ours())
    return 0 if compare_speed(ours, baseline, transfers, len(ref), n_rounds) else 1


def make_counts(n_channels, n_samples):
    """Make channels that each see a common signal a sample later. The last channel is dead."""
    rng = np.random.default_rng(0)
    common = rng.standard_normal(n_samples + n_channels)
    shared = np.array([common[n_channels - row :][:n_samples] for row in range(n_channels)])
    counts = 10_000 + 200 * (shared + 0.5 * rng.standard_normal(shared.shape))
    counts[-1] = 9000
    return counts.astype(np.int16)


def make_ours(counts, segmenting, ref, cmp):
    """Return a function that analyses the chunk with the CUDA back end."""
    nfft, statistics = segmenting.nfft, [load_statistic(name) for name in DEFAULT_STATISTICS]
    extent = Extent(nfft, range(nfft // 2 + 1), range(-(nfft // 2), nfft - nfft // 2))
    kernels = make_kernels("cuda", segmenting, extent, statistics, [(ref, cmp)])
    voltage = VoltageScale(np.ones(len(counts)), np.full(len(counts), DARK_COUNTS))
    return lambda: kernels.pair_statistics(kernels.transform(counts, voltage)[1], 0)


def make_baseline(xp, counts, segmenting, ref, cmp):
    """Return a function that does the same with the array library `xp`.

    It has the same precision, and uses the same pinned transfers.
    """
    device, nfft, n_channels = this_threads_device(), segmenting.nfft, len(counts)
    n_segments = segmenting.n_segments(counts.shape[1])
    density = segmenting.n_sides / (RATE * n_segments * np.sum(segmenting.window**2))
    cuts = np.add.outer(segmenting.hop * np.arange(n_segments), np.arange(nfft))
    tables = (
        cuts,
        segmenting.window,
        ref,
        cmp,
        density.astype("f4"),
        segmenting.n_sides.astype("f4"),
    )
    with device.working():
        cuts, window, ref, cmp, density, sides = map(device.upload, tables)

    def pack(fraction):
        clipped = xp.clip(xp.rint(fraction * xp.float32(FULL_SCALE)), -FULL_SCALE, FULL_SCALE)
        return xp.fmax(clipped, xp.float32(-FULL_SCALE - 1)).astype(xp.int16)

    def run():
        with device.working(), np.errstate(all="ignore"):
            volts = device.upload(counts) - DARK_COUNTS
            segments = (volts / volts.mean(axis=1, keepdims=True) - 1)[:, cuts]
            segments = (segments - segments.mean(axis=2, keepdims=True)) * window
            x = xp.fft.rfft(segments).transpose(2, 0, 1).astype(xp.complex64, order="C")
            products = x @ x.conj().transpose(0, 2, 1)
            power = products.reshape(len(x), -1)[:, :: n_channels + 1].real.T
            cross = xp.ascontiguousarray(products[:, ref, cmp].T)
            size, gain, weight = xp.abs(cross), 1 / xp.sqrt(power), 1 / xp.sqrt(power @ sides)
            lags = xp.fft.irfft(cross, nfft, norm="forward") * (weight[ref] * weight[cmp])[:, None]
            results = {
                "cross_power": size * density,
                "coherence": pack(size * gain[ref] * gain[cmp]),
                "cross_phase": pack(xp.angle(cross) / xp.float32(np.pi)),
                "cross_correlation": xp.fft.fftshift(pack(lags), axes=1),
            }
            return {name: device.download(values) for name, values in results.items()}

    return run


def make_transfers(counts, results):
    """Return a function that only moves the samples and the results. No version can be faster."""
    device = this_threads_device()
    with device.working():
        on_device = [device.upload(values) for values in results.values()]

    def run():
        with device.working():
            return device.upload(counts), [device.download(values) for values in on_device]

    return run


def leaving_results_on_the_gpu(n_pairs):
    """Give a context in which this thread downloads no array that has a row for each pair."""
    device = this_threads_device()
    download = device.download
    return mock.patch.object(
        device, "download", lambda values: values if len(values) == n_pairs else download(values)
    )


def largest_errors(results, counts, nfft, ref, cmp):
    """Compare about 200 pairs with SciPy in float64. Each error is a share of what is allowed."""
    volts = counts - DARK_COUNTS
    signal = volts / volts.mean(axis=1, keepdims=True) - 1
    options = {"fs": RATE, "nperseg": nfft}
    rows = np.flatnonzero(cmp < len(counts) - 1)[:: max(1, len(ref) // 200)]
    x, y = signal[ref[rows]], signal[cmp[rows]]
    found = {name: values[rows] for name, values in results.items()}
    cross = scipy.signal.csd(x, y, **options)[1].conj()
    two_sided = scipy.signal.csd(x, y, return_onesided=False, **options)[1].conj()
    xx, yy = (scipy.signal.welch(channels, **options)[1] for channels in (x, y))
    scale, total = np.sqrt(xx * yy), np.sqrt(xx.sum(axis=1) * yy.sum(axis=1))[:, None]
    lags = np.fft.fftshift(np.fft.ifft(two_sided, norm="forward").real, axes=1) / total
    angle = np.angle(np.exp(1j * np.pi / FULL_SCALE * found["cross_phase"]) / cross)
    errors = {
        "cross_power": (found["cross_power"] - np.abs(cross)) / scale / 2e-4,
        "coherence": (found["coherence"] / FULL_SCALE - np.abs(cross) / scale) / 2e-4,
        "cross_phase": angle[np.abs(cross) > 0.05 * scale] / 1e-3,
        "cross_correlation": (found["cross_correlation"] / FULL_SCALE - lags) / 2e-4,
    }
    return {name: np.abs(values).max() for name, values in errors.items()}


def check(name, results, counts, nfft, ref, cmp):
    errors = largest_errors(results, counts, nfft, ref, cmp)
    shares = [f"{statistic} {share:.2f}" for statistic, share in errors.items()]
    print(f"{name}, share of the allowed error:", *shares)
    is_dead_marked = (results["coherence"][cmp == len(counts) - 1] == -FULL_SCALE - 1).all()
    if not (is_dead_marked and all(share <= 1 for share in errors.values())):
        sys.exit(f"{name} is wrong.")


def milliseconds(run):
    start = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - start)


def in_turns(functions, n_rounds):
    """Give a row of times for each function. A first turn, which allocates memory, is left out."""
    return np.transpose([list(map(milliseconds, functions)) for _ in range(n_rounds + 1)][1:])


def show(name, values):
    print(f"  {name:<21} {np.median(values):.2f} ({values.min():.2f} to {values.max():.2f})")


def show_comparison(title, our_times, their_times):
    print(title)
    show("Intershot, ms", our_times)
    show("CuPy, ms", their_times)
    show("Ratio", their_times / our_times)


def throughput(run, n_rounds):
    """Give the milliseconds for each chunk when several threads analyse chunks at once."""
    with ThreadPoolExecutor(N_THREADS) as pool:

        def run_many():
            list(pool.map(milliseconds, [run] * 10 * N_THREADS))

        return in_turns([run_many], -(-n_rounds // 10))[0] / (10 * N_THREADS)


def compare_speed(ours, baseline, transfers, n_pairs, n_rounds):
    """Time the two versions in turns, and tell whether both targets are met."""
    our_times, their_times, least_times = in_turns([ours, baseline, transfers], n_rounds)
    show_comparison("With all transfers", our_times, their_times)
    show("Transfers alone, ms", least_times)
    with leaving_results_on_the_gpu(n_pairs):
        show_comparison("With the results left on the GPU", *in_turns([ours, baseline], n_rounds))
    print(f"With {N_THREADS} threads, whose transfers overlap with computing")
    show("Intershot, ms", throughput(ours, n_rounds))
    ratio, time_ms = np.median(their_times / our_times), np.median(our_times)
    verdicts = {
        f"a ratio of {TARGET_RATIO}": ratio >= TARGET_RATIO,
        f"{TARGET_MS} ms": time_ms <= TARGET_MS,
    }
    for target, is_met in verdicts.items():
        print(f"Target on an H100, with all transfers, {target}: {'met' if is_met else 'MISSED'}")
    return all(verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
