"""The CPU's pass from raw samples to their levels and spectra, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.signal

from intershot.kernels.cpu import backend
from intershot.kernels.cpu.backend import CpuKernels
from intershot.kernels.jit.simd import tracing
from intershot.kernels.signal.levels import VoltageScale
from intershot.kernels.spec.segmenting import Segmenting
from support.inputs import FS, correlated_noise
from unit.test_kernels import TILINGS, whole_extent

# The first length has the FFT in lanes, and the second has SciPy's.
BOTH_FFTS = pytest.mark.parametrize("nfft", [60, 63])
DETRENDS = pytest.mark.parametrize("detrend", ["constant", "linear", "none"])
# Neither the channels nor the samples fill whole vectors.
COUNTS = np.rint(60 + 8 * correlated_noise(11, 1013))


def transform(samples, nfft, detrend="constant", voltage=None, preprocess=None, **options):
    window = scipy.signal.get_window("hann", nfft)
    segmenting = Segmenting(window, nfft - nfft // 2, detrend, FS)
    kernels = CpuKernels(segmenting, whole_extent(nfft), [], [], **options)
    return kernels.transform(samples, voltage, preprocess)


def assert_spectra_of(spectra, signal, nfft, detrend="constant"):
    options = {"window": "hann", "nperseg": nfft, "noverlap": nfft // 2}
    options["detrend"] = False if detrend == "none" else detrend
    power = scipy.signal.welch(signal, FS, **options)[1]
    np.testing.assert_allclose(spectra.auto_power, power, rtol=1e-10)
    stft = scipy.signal.spectrogram(signal, FS, mode="complex", **options)[2].swapaxes(1, 2)
    found = spectra.stft(range(nfft // 2 + 1))
    found, stft = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (found, stft))
    np.testing.assert_allclose(found, stft, rtol=0, atol=2e-7)


def assert_levels_of(levels, signal):
    np.testing.assert_array_equal(levels.lowest, signal.min(axis=1))
    np.testing.assert_array_equal(levels.highest, signal.max(axis=1))
    np.testing.assert_allclose(levels.mean, signal.mean(axis=1), rtol=1e-13)
    np.testing.assert_allclose(levels.deviation, signal.std(axis=1), rtol=1e-11)
    counts = [np.unique(row, return_counts=True)[1][[0, -1]].max() for row in signal]
    assert levels.n_at_extreme.tolist() == counts


@BOTH_FFTS
@pytest.mark.parametrize(
    "dtype", ["i1", "u1", "i2", ">i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", ">f4", "f8", "g"]
)
def test_every_type_of_sample_gives_the_same(dtype, nfft):
    signal = COUNTS.clip(50, 75) - (0 if "u" in dtype else 65)
    levels, spectra = transform(signal.astype(dtype), nfft)
    assert_levels_of(levels, signal)
    assert_spectra_of(spectra, signal, nfft)


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "u4"])
def test_integers_may_span_their_whole_range(dtype):
    limits = np.iinfo(dtype)
    samples = np.random.default_rng(0).integers(limits.min, limits.max, (3, 500)).astype(dtype)
    samples[:, [0, -1]] = limits.min, limits.max
    levels, spectra = transform(samples, 60)
    assert_levels_of(levels, samples.astype(float))
    assert_spectra_of(spectra, samples.astype(float), 60)


def test_no_type_or_layout_of_samples_is_compiled_for():
    transform(COUNTS, 60)
    n_compiled = len(tracing._run.signatures)
    read_only = np.frombuffer(COUNTS.astype("i2").tobytes(), "i2").reshape(COUNTS.shape)
    strided = np.repeat(COUNTS, 2, axis=1)[:, ::2]
    for samples in (read_only, strided, np.asfortranarray(COUNTS, "f4"), COUNTS.astype("u1")):
        assert_spectra_of(transform(samples, 60)[1], COUNTS, 60)
    transform(COUNTS, 100, "linear", keeps_stft=False)
    assert len(tracing._run.signatures) == n_compiled
    assert COUNTS.flags.writeable


@BOTH_FFTS
@DETRENDS
@pytest.mark.parametrize("preprocess", [None, lambda rows, signal: None], ids=["fused", "apart"])
def test_calibration_gives_dt_over_t_whatever_the_sign_of_the_level(nfft, detrend, preprocess):
    volts_per_count, dark_level = np.linspace(0.01, 0.02, 11), np.resize([0.2, 3.0], 11)
    volts = COUNTS * volts_per_count[:, None] - dark_level[:, None]
    voltage = VoltageScale(volts_per_count, dark_level)
    levels, spectra = transform(COUNTS.astype("i2"), nfft, detrend, voltage, preprocess)
    assert_levels_of(levels, COUNTS)
    assert_spectra_of(spectra, volts / volts.mean(axis=1, keepdims=True) - 1, nfft, detrend)


@BOTH_FFTS
def test_a_channel_without_dt_over_t_has_no_spectrum(nfft):
    counts = np.tile([1, 3, 2, 2], (4, 50)).astype("i2")
    voltage = VoltageScale(np.array([1.0, 1, 1, 0]), np.array([0, 2, np.nan, 1]))
    _, spectra = transform(counts, nfft, voltage=voltage)
    assert spectra.has_spectrum.tolist() == [True, False, False, False]
    assert not spectra.normalised[:, 1:].any()


@BOTH_FFTS
@DETRENDS
def test_samples_after_the_last_segment_count_only_for_the_levels(nfft, detrend):
    signal = COUNTS[:3].copy()
    signal[0, -1], signal[1, :-1], signal[2, -1] = 1e150, 5, np.nan
    levels, spectra = transform(signal, nfft, detrend)
    assert spectra.has_spectrum.tolist() == [True, False, False]
    np.testing.assert_array_equal(levels.highest, signal.max(axis=1))
    clean = transform(COUNTS[:3], nfft, detrend)[1]
    np.testing.assert_array_equal(spectra.auto_power[0], clean.auto_power[0])
    np.testing.assert_array_equal(spectra.normalised[:, 0], clean.normalised[:, 0])


@BOTH_FFTS
def test_a_huge_sample_where_the_window_is_zero_does_not_hide_the_rest(nfft):
    signal = COUNTS.copy()
    signal[:, 0] = -9e40  # which IMAS writes for a missing value
    assert_spectra_of(transform(signal, nfft, "none")[1], signal, nfft, "none")


@pytest.mark.parametrize("size", [1e-70, 1e30])
def test_the_size_of_the_window_does_not_matter(size):
    segmenting = Segmenting(size * scipy.signal.get_window("hann", 60), 30, "constant", FS)
    _, spectra = CpuKernels(segmenting, whole_extent(60), [], []).transform(COUNTS)
    assert_spectra_of(spectra, COUNTS, 60)


@BOTH_FFTS
@pytest.mark.parametrize("tiling", TILINGS, ids=str)
def test_the_power_is_the_same_when_the_stft_is_not_kept(nfft, tiling):
    kept = transform(COUNTS, nfft, tiling=tiling)[1]
    dropped = transform(COUNTS, nfft, tiling=tiling, keeps_stft=False)[1]
    assert_spectra_of(kept, COUNTS, nfft)
    np.testing.assert_array_equal(dropped.auto_power, kept.auto_power)
    np.testing.assert_array_equal(dropped.variance, kept.variance)
    with pytest.raises(ValueError, match="without keeping"):
        dropped.stft(range(3))


@BOTH_FFTS
@pytest.mark.parametrize("tiling", TILINGS, ids=str)
def test_samples_that_are_copied_go_in_batches(monkeypatch, nfft, tiling):
    monkeypatch.setattr(backend, "_BATCH_SAMPLES", 1)
    voltage = VoltageScale(np.ones(11), np.arange(11.0))
    levels, spectra = transform(COUNTS.astype("i4"), nfft, voltage=voltage, tiling=tiling)
    volts = COUNTS - voltage.dark_level[:, None]
    assert_levels_of(levels, COUNTS)
    assert_spectra_of(spectra, volts / volts.mean(axis=1, keepdims=True) - 1, nfft)
