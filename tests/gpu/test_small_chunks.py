"""The CUDA kernels against SciPy in float64, on chunks that are small enough to simulate.

integration/test_cuda.py runs this file in Numba's simulator, so it needs no GPU.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.signal

import intershot
from intershot.kernels import BackendError
from intershot.kernels.backend import make_kernels
from intershot.kernels.cuda.device import this_threads_device
from intershot.kernels.signal.levels import VoltageScale
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.statistic import Extent
from support.inputs import FS, correlated_noise, ecei_counts, write_kstar
from support.results import results_of
from unit.test_kernels import all_pairs, check, compute, whole_extent


@pytest.mark.parametrize(
    "stft",
    [
        {"nfft": 20},
        {"nfft": 9, "overlap": 0.9, "detrend": "linear", "window": "hamming"},
        {"nfft": 6, "overlap": 0, "detrend": "none", "window": "boxcar"},
    ],
    ids=repr,
)
def test_every_statistic(stft):
    check(correlated_noise(3, 70) + 3, all_pairs(3), **stft)


def test_pairs_in_any_order_across_tiles_and_cropped():
    pairs = [(18, 2), (2, 18), (5, 10), (16, 16), (15, 16), (7, 12), (0, 18)]
    check(correlated_noise(19, 30), pairs, extent=Extent(12, range(2, 6), range(-2, 4)), nfft=12)


def test_every_pair_of_a_full_tile():
    check(correlated_noise(16, 12), [(i, j) for i in range(16) for j in range(16)], nfft=4)


def test_units_offsets_and_a_strong_line_do_not_matter():
    plain = correlated_noise(4, 64)
    plain[3] += 1e8 * np.sin(2 * np.pi * np.arange(64) / 4)
    signal = plain * [[1e-21], [1e19], [1], [1]] + [[0], [0], [1e13], [0]]
    like = signal - [[0], [0], [1e13], [0]]
    check(
        signal,
        all_pairs(4),
        like=like,
        extent=whole_extent(16, 1e-4),
        omit=["cross_power"],
        nfft=16,
    )
    check(plain[:2] * 1e-21, [(0, 1)], extent=whole_extent(16, 1e-42), nfft=16)


def test_a_bad_channel_gives_nan_in_its_own_pairs_only():
    signal, pairs = correlated_noise(6, 43), all_pairs(6)
    clean, _ = compute(signal, pairs, nfft=8)
    signal[1], signal[2, 7], signal[3, -1], signal[4] = 0.1, np.nan, -np.inf, np.inf
    results, spectra = compute(signal, pairs, nfft=8)
    is_spared = np.array([set(pair) <= {0, 5} for pair in pairs])
    for name, values in results.items():
        assert np.isnan(values[~is_spared]).all(), name
        np.testing.assert_array_equal(values[is_spared], clean[name][is_spared])
    assert np.isnan(spectra.auto_power).all(axis=1).tolist() == [False, *[True] * 4, False]


def test_a_bin_without_any_power_does_not_spoil_the_correlation():
    results, _ = compute(np.tile([[1.0, -1], [-2, 2]], 8), [(0, 1)], nfft=8, window="boxcar")
    np.testing.assert_array_equal(results["coherence"][0], [np.nan] * 4 + [1])
    np.testing.assert_allclose(results["cross_correlation"][0], [-1, 1] * 4)


@pytest.mark.parametrize("dtype", ["i2", "u4", "f2"])
def test_levels_and_calibration(dtype):
    counts = np.rint(200 + 9 * correlated_noise(2, 150)).clip(max=205).astype(dtype)
    segmenting = Segmenting(scipy.signal.get_window("hann", 8), 8, "constant", FS)
    kernels = make_kernels("cuda", segmenting, whole_extent(8), [], [])
    levels, spectra = kernels.transform(counts, VoltageScale(np.full(2, 0.01), np.array([0.5, -1])))
    exact, volts = counts.astype(float), counts.astype(float) * 0.01 - [[0.5], [-1]]
    found = levels.lowest, levels.highest, levels.mean, levels.deviation, levels.n_at_extreme
    wanted = [measure(exact, axis=1) for measure in (np.min, np.max, np.mean, np.std)]
    np.testing.assert_allclose(found, [*wanted, (exact == 205).sum(axis=1)], 1e-12)
    relative = volts / volts.mean(axis=1, keepdims=True) - 1
    np.testing.assert_allclose(
        spectra.auto_power, scipy.signal.welch(relative, FS, "hann", 8, 0)[1]
    )


def test_too_little_memory_names_the_remedy():
    device = this_threads_device()
    with pytest.raises(BackendError, match=r"too little memory.*chunk_size"), device.working():
        device.empty((2**55,), np.uint8)


def test_threads_do_not_disturb_each_other():
    signals = [correlated_noise(2, 20, seed) for seed in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda signal: check(signal, [(0, 1)], nfft=4), signals))


def test_a_block_has_one_shared_memory_however_its_threads_take_turns(monkeypatch):
    empty = np.empty

    def yielding_empty(*arguments, **options):
        time.sleep(0.005)
        return empty(*arguments, **options)

    monkeypatch.setattr(np, "empty", yielding_empty)
    check(correlated_noise(2, 20), [(0, 1)], nfft=4)


@intershot.statistic(units="{power}")
def quadrature(x, y, frequency):
    return (x * y.conj()).mean(axis=1).imag


@pytest.mark.parametrize(
    "more",
    [
        {},
        {
            "analysis": {"adaptive": 0.1, "statistics": ["coherence", quadrature]},
            "preprocess": {"keep": True, "butterworth": {"cutoff": 1e5, "type": "lowpass"}},
        },
    ],
    ids=["usual", "on the host"],
)
def test_a_chunks_results_and_flags_are_the_cpus(tmp_path, more):
    counts = ecei_counts(3, 6000 + 80)
    counts[2, 6000:] = 7
    path = write_kstar(tmp_path / "in.h5", counts)
    settings = {"source.time_range": [0, 1], "stft.nfft": 12} | more
    found, wanted = (
        results_of(path, settings | {"analysis.backend": name}) for name in ("cuda", "cpu")
    )
    assert found["channel_flags"][0].tolist() == wanted["channel_flags"][0].tolist()
    assert found["channel_flags"][0, 2] & 1
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        if getattr(values, "dtype", None) == np.int16:
            np.testing.assert_allclose(
                np.abs(found[name].astype(int)), np.abs(values.astype(int)), 0, 1
            )
        elif name not in ("channel", "notes"):
            np.testing.assert_allclose(found[name], values, 1e-5, 1e-6 * np.nanmax(np.abs(values)))
