"""The coherence and phase of all pairs of one chunk, by SciPy and by spectral_connectivity.

The second is not among Intershot's dependencies: `pip install spectral_connectivity` first.
"""

import argparse
import importlib.metadata
import os

import numpy as np
import scipy.signal
from kernel_speed import in_turns, make_contenders, reference_chunk
from machine import describe_machine, spread
from spectral_connectivity import Connectivity, Multitaper
from threadpoolctl import threadpool_limits

NFFT, RATE = 512, 500e3


def with_scipy(signal):
    """One reference channel at a time."""
    rows = [scipy.signal.csd(x, signal[at:], RATE, nperseg=NFFT)[1] for at, x in enumerate(signal)]
    amplitude = np.sqrt([row[0].real for row in rows])
    ref, cmp = np.triu_indices(len(signal))
    cross = np.conj(np.vstack(rows))
    return np.abs(cross) / (amplitude[ref] * amplitude[cmp]), np.angle(cross)


def with_spectral_connectivity(signal):
    """Segments as its trials, and the Hann window as its one taper."""
    segments = np.lib.stride_tricks.sliding_window_view(signal, NFFT, axis=1)[:, :: NFFT // 2]
    taper = scipy.signal.get_window("hann", NFFT)[:, np.newaxis]
    transform = Multitaper(segments.transpose(2, 1, 0), RATE, tapers=taper, n_tapers=1)
    pairs = Connectivity.from_multitaper(transform).coherency()[0][:, *np.triu_indices(len(signal))]
    return np.abs(pairs.T), np.angle(pairs.T)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", type=int, default=32)
    n_channels = parser.parse_args().channels
    print(
        describe_machine(),
        "spectral_connectivity",
        importlib.metadata.version("spectral_connectivity"),
    )
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    signal = reference_chunk(n_channels)[1].astype(np.float64)
    contenders = make_contenders(n_channels) | {
        "SciPy": lambda: with_scipy(signal),
        "spectral_connectivity": lambda: with_spectral_connectivity(signal),
    }
    with threadpool_limits(1), np.errstate(all="ignore"):
        ours = contenders["Intershot"]()["coherence"] / 32767
        is_cross = np.not_equal(*np.triu_indices(n_channels)) & (ours[:, 1] >= 0)
        for name in ("SciPy", "spectral_connectivity"):
            theirs = contenders[name]()[0]
            np.testing.assert_allclose(theirs[is_cross], ours[is_cross, : theirs.shape[1]], 0, 2e-4)
        times = in_turns(contenders.values(), 5)
    for name, values in zip(contenders, times, strict=True):
        print(f"{name:<22} {spread(values)} ms, {spread(values / times[0])} times Intershot's")


if __name__ == "__main__":
    main()
