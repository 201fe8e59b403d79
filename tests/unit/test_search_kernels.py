"""The search's vector kernels against plain NumPy, at every vector width."""

import numpy as np
import pytest

from intershot.kernels.jit.tiling import AVX2, AVX512, PORTABLE
from intershot.kernels.signal import demodulation, sketch, spectrogram, transients
from intershot.kernels.spec.arrays import median
from intershot.kernels.spec.sketch import MEANS, N_MEANS, NOISE, PATTERNS

SAMPLE_TYPES = [np.int16, np.uint16, np.float32, np.float64]


@pytest.fixture(params=[PORTABLE, AVX2, AVX512], ids=lambda tiling: f"{tiling.n_lanes} lanes")
def tiling(request, monkeypatch):
    for module in (demodulation, sketch, spectrogram, transients):
        monkeypatch.setattr(module, "native_tiling", lambda: request.param)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize(("nfft", "n_bins"), [(32, 17), (120, 42), (2 * 67, 68)])
@pytest.mark.parametrize("n_traces", [1, 2, 5, 16])
def test_spectrogram(tiling, nfft, n_bins, n_traces):
    traces = (3 + noise(700, n_traces)).astype(np.float32)
    starts = np.linspace(0, 700 - nfft, 11).astype(np.int64)
    out = np.empty((11, n_bins, n_traces), np.complex64)
    spectrogram.spectrogram(traces, starts, nfft, out)

    window = np.hanning(nfft + 1)[:-1, None]
    for start, found in zip(starts, out, strict=True):
        frame = traces[start : start + nfft].astype(float)
        frame -= np.average(frame, axis=0, weights=window[:, 0])
        expected = np.fft.rfft(frame * window, axis=0) * 2 / window.sum()
        np.testing.assert_allclose(found[1:], expected[1:n_bins], atol=1e-5)
        np.testing.assert_array_equal(found[0], found[1])


@pytest.mark.parametrize("dtype", SAMPLE_TYPES)
@pytest.mark.parametrize(("n_channels", "n_traces", "n_samples"), [(2, 1, 3), (21, 6, 333)])
def test_projection(tiling, dtype, n_channels, n_traces, n_samples):
    samples = (20_000 + 50 * noise(n_channels, n_samples)).astype(dtype)
    offsets, weights = samples[:, 0] + 0.5, noise(n_traces, n_channels)
    weights[:, 1] = 0
    out = np.empty((n_samples, n_traces), np.float32)
    demodulation.project(samples, offsets.astype(float), weights, out)
    np.testing.assert_allclose(out, (samples.T - offsets.astype(float)) @ weights.T, atol=1e-3)


@pytest.mark.parametrize("n_traces", [1, 4, 37])
def test_demodulation_gives_a_chirps_amplitude_whatever_its_offset(tiling, n_traces):
    def phase(time):
        return 2 * np.pi * (0.01 * time + 1e-6 * time**2)

    times, amplitudes = np.arange(5000.0), noise(n_traces, 2) @ [1, 1j]
    traces = 10 + (np.exp(1j * phase(times))[:, None] * amplitudes).real
    phases = 2 * np.pi * np.arange(-2.0, 80)  # The outer nodes lie beyond the samples.
    nodes = np.interp(phases, phase(np.arange(-500.0, 6000)), np.arange(-500.0, 6000))
    found = demodulation.demodulate(traces.astype(np.float32), nodes, phases)
    is_inside = (nodes > 150) & (nodes < 4850)
    np.testing.assert_allclose(found[is_inside] / amplitudes, 1, atol=0.02)
    assert not found[[0, -1]].any()


@pytest.mark.parametrize("dtype", SAMPLE_TYPES)
def test_sketch_has_the_noise_the_means_and_a_lines_pattern(tiling, dtype):
    lags = np.linspace(0, 5, 21)
    line = 40 * np.cos(0.3 * np.arange(4801) - lags[:, None])
    samples = (20_000 + line + 50 * noise(21, 4801)).astype(dtype)
    found, exact = sketch.sketch(samples), samples.astype(float)

    np.testing.assert_allclose(found[:, NOISE], np.sqrt(np.mean(np.diff(exact) ** 2, 1) / 2), 1e-5)
    parts = np.split(exact, np.arange(1, N_MEANS) * 4801 // N_MEANS, axis=1)
    np.testing.assert_allclose(found[:, MEANS].T, [part.mean(axis=1) for part in parts], 1e-6)
    pattern, *others = np.ascontiguousarray(found[:, PATTERNS]).view(np.complex64).T
    assert abs(pattern @ np.exp(1j * lags)) > 0.99 * np.sqrt(21) * np.linalg.norm(pattern)
    assert not np.any(others)


def test_sketch_gives_zeros_for_a_channel_that_is_not_finite(tiling):
    samples = noise(3, 1000)
    clean = sketch.sketch(samples)
    samples[1, 500] = np.nan
    np.testing.assert_array_equal(sketch.sketch(samples), clean * [[1], [0], [1]])


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("n_channels", "n_values"), [(2, 27), (19, 203)])
def test_contrast_does_not_depend_on_a_channels_lane(tiling, signed, n_channels, n_values):
    series = noise(n_channels, n_values).astype(np.float32)
    contrast, runner_up = transients.contrast_with_flanks(series, signed)
    alone = [transients.contrast_with_flanks(row[None], signed)[0][:, 0] for row in series]
    np.testing.assert_array_equal(contrast.T, alone)
    np.testing.assert_array_equal(runner_up, np.sort(abs(contrast), axis=1)[:, -2])
    assert (contrast.min() < 0) == signed


@pytest.mark.parametrize("shape", [(1,), (2,), (7,), (4, 3)])
def test_median(shape):
    assert median(noise(*shape)) == np.median(noise(*shape))
