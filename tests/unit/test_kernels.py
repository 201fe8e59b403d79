"""The kernels against SciPy in float64."""

import math
from pathlib import Path

import numpy as np
import pytest
import scipy.signal

from intershot.kernels.cpu.backend import CpuKernels
from intershot.kernels.jit import cache
from intershot.kernels.jit import tiling as tilings
from intershot.kernels.jit.simd import vector_kernel
from intershot.kernels.signal.lane_fft import plan_fft
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.statistic import PACKED_MAX, PACKED_NAN, Extent
from intershot.kernels.statistics import DEFAULT_STATISTICS, load_statistic
from support.inputs import FS, correlated_noise
from support.reference import assert_accurate, pair_statistics

# SciPy gives the answers for these. test_reference.py checks any others against their formulas.
STATISTICS = [load_statistic(name) for name in (*DEFAULT_STATISTICS, "phase_locking")]
TILINGS = [tilings.AVX512, tilings.AVX2, tilings.PORTABLE]


def compute(signal, pairs, tiling=None, extent=None, **stft):
    """Run the kernels, and give every statistic unpacked, and the spectra."""
    stft = {"nfft": 512, "overlap": 0.5, "window": "hann", "detrend": "constant"} | stft
    nfft = stft["nfft"]
    window = scipy.signal.get_window(stft["window"], nfft)
    segmenting = Segmenting(window, nfft - math.floor(stft["overlap"] * nfft), stft["detrend"], FS)
    extent = extent or whole_extent(nfft)
    kernels = CpuKernels(segmenting, extent, STATISTICS, [tuple(np.array(pairs).T)], tiling)
    _, spectra = kernels.transform(signal)
    results = kernels.pair_statistics(spectra, 0)
    for statistic in STATISTICS:
        packed = results[statistic.name]
        if statistic.full_scale is None:
            results[statistic.name] = packed.astype(np.float64) * extent.power_scale
        else:
            values = packed * (statistic.full_scale / PACKED_MAX)
            results[statistic.name] = np.where(packed == PACKED_NAN, np.nan, values)
    return results, spectra


def whole_extent(nfft, power_scale=1.0):
    return Extent(nfft, range(nfft // 2 + 1), range(-(nfft // 2), nfft - nfft // 2), power_scale)


def check(signal, pairs, tiling=None, extent=None, omit=(), like=None, **stft):
    """Compare the kernels with SciPy, which gets `like` if its rounding would spoil `signal`."""
    results, _ = compute(signal, pairs, tiling, extent, **stft)
    nfft = stft.get("nfft", 512)
    extent, like = extent or whole_extent(nfft), signal if like is None else like
    for row, (ref, cmp) in enumerate(pairs):
        actual = {name: values[row] for name, values in results.items() if name not in omit}
        expected = pair_statistics(like[ref], like[cmp], FS, **stft)
        assert_accurate(actual, expected, extent.frequencies, np.add(extent.lags, nfft // 2))


def all_pairs(n_channels):
    return list(zip(*np.triu_indices(n_channels), strict=True))


@pytest.mark.parametrize("nfft", [2, 3, 500, 509, 2048, 20_000, 32_768, 36_000])
def test_extreme_and_prime_lengths(nfft):
    check(correlated_noise(3, 6 * nfft), all_pairs(3), nfft=nfft, window="hamming")


@pytest.mark.parametrize("tiling", TILINGS, ids=str)
@pytest.mark.parametrize("nfft", [2, 4, 6, 10, 16, 30, 96, 250, 360, 1024, 8192])
def test_both_ffts_of_every_radix_and_vector_width(tiling, nfft):
    assert plan_fft(nfft, float) is not None
    check(correlated_noise(2, 4 * nfft), all_pairs(2), tiling, nfft=nfft, window="hamming")


def test_the_phase_is_right_all_round_the_circle_and_on_the_axes():
    angles = np.linspace(-np.pi, np.pi, 721)
    tones = np.cos(2 * np.pi * np.arange(32) / 4 - angles[:, np.newaxis])
    results, _ = compute(tones, [(360, row) for row in range(721)], nfft=16)
    error = np.angle(np.exp(1j * (results["cross_phase"][:, 4] - angles)))
    assert np.abs(error).max() < 0.5 * np.pi / PACKED_MAX + 3e-6


@pytest.mark.parametrize("unit", [1e-140, 1e-21, 1e19, 1e140])
def test_units_do_not_matter(unit):
    check(correlated_noise(3, 4000) * unit, all_pairs(3), extent=whole_extent(512, unit**2))


def test_channels_in_wildly_different_units_keep_their_coherence():
    signal = correlated_noise(3, 4000)
    check(signal * [[1e-250], [1], [1e250]], all_pairs(3), omit=["cross_power"], like=signal)


@pytest.mark.parametrize("detrend", ["constant", "linear"])
def test_a_large_offset_does_not_matter(detrend):
    signal = correlated_noise(3, 4000) + 1e13
    check(signal, all_pairs(3), like=signal - 1e13, detrend=detrend)


def test_a_strong_line_does_not_hide_the_rest():
    line = 1e8 * np.sin(2 * np.pi * 64 / 512 * np.arange(6000))
    check(correlated_noise(3, 6000) + line, all_pairs(3))


def test_the_stop_band_of_filtered_data_is_right():
    band = scipy.signal.butter(8, [0.1, 0.2], "bandpass", output="sos")
    signal = scipy.signal.sosfiltfilt(band, correlated_noise(3, 12_000))[:, 2000:-2000]
    power = scipy.signal.welch(signal[0], nperseg=512)[1]
    assert power.min() < 1e-14 * power.max()
    check(signal, all_pairs(3))


def test_rounding_does_not_add_up_over_many_equal_segments():
    tones = np.tile(np.sin(2 * np.pi * np.arange(8) / 8 + [[0.3], [1.1]]), 200_000)
    results, _ = compute(tones, [(0, 1)], nfft=16)
    expected = pair_statistics(*tones[:, :24], FS, nfft=16)  # every segment is the same
    assert_accurate({name: values[0] for name, values in results.items()}, expected)


def test_signs_when_cmp_lags_ref():
    x = np.random.default_rng(1).standard_normal(20_005)
    results, _ = compute(np.array([x[5:], x[:-5]]), [(0, 1), (1, 0)])
    delay_phase = 2 * np.pi * 5 * np.arange(5, 40) / 512
    np.testing.assert_allclose(results["cross_phase"][0, 5:40], delay_phase, atol=0.03)
    np.testing.assert_allclose(results["cross_phase"][1, 5:40], -delay_phase, atol=0.03)
    assert (results["cross_correlation"].argmax(axis=1) - 256).tolist() == [-5, 5]


def test_the_correlation_is_tapered_and_circular_as_documented():
    x = np.random.default_rng(2).standard_normal(400_300)
    results, _ = compute(np.array([x[300:], x[172:-128], x[:-300]]), [(0, 1), (0, 2)])
    assert results["cross_correlation"][0].max() == pytest.approx(0.66, abs=0.01)
    assert (results["cross_correlation"].argmax(axis=1) - 256).tolist() == [-128, 512 - 300]


def test_phase_locking_reads_lower_than_a_known_coherence():
    common, *separate = np.random.default_rng(3).standard_normal((3, 200_000))
    results, _ = compute(common + 0.5 * np.array(separate), [(0, 1)])
    assert results["coherence"].mean() == pytest.approx(0.8, abs=0.005)
    assert results["phase_locking"].mean() == pytest.approx(0.70, abs=0.01)


@pytest.mark.parametrize("detrend", ["constant", "linear", "none"])
@pytest.mark.parametrize(
    ("where", "value"),
    [(np.s_[:], 0.0), (np.s_[:], 0.1), (np.s_[:], np.inf), (7, np.nan), (-1, -np.inf)],
)
def test_a_bad_channel_gives_nan_in_its_own_pairs_only(where, value, detrend):
    signal, pairs = correlated_noise(5, 3000), all_pairs(5)
    clean, _ = compute(signal, pairs, detrend=detrend)
    signal[2, where] = value
    results, spectra = compute(signal, pairs, detrend=detrend)
    affected = np.array([2 in pair for pair in pairs])
    for name, values in results.items():
        assert np.isnan(values[affected]).all(), name
        np.testing.assert_array_equal(values[~affected], clean[name][~affected])
    assert np.isnan(spectra.auto_power).all(axis=1).tolist() == [False, False, True, False, False]


def test_a_bin_without_any_power_does_not_spoil_the_correlation():
    signal = np.tile([[1.0, -1.0], [-2.0, 2.0]], 64)
    results, _ = compute(signal, [(0, 1)], nfft=8, window="boxcar")
    np.testing.assert_array_equal(results["coherence"][0], [np.nan] * 4 + [1])
    np.testing.assert_array_equal(results["cross_power"][0, :4], 0)
    np.testing.assert_allclose(results["cross_correlation"][0], [-1, 1] * 4)


def test_a_vector_formula_without_a_name_of_its_own_is_refused():
    with pytest.raises(TypeError, match="top-level function"):
        vector_kernel(lambda tiling: None)


def test_an_edit_to_any_file_of_the_kernels_makes_their_machine_code_stale(monkeypatch):
    read_bytes, digest = Path.read_bytes, cache._digest_of_kernels.__wrapped__
    before = digest()
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: b"" if path.name == "coherence.py" else read_bytes(path)
    )
    assert digest() != before
