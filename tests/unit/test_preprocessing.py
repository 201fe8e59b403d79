"""The `[preprocess]` steps against SciPy and scikit-image, which Delta calls."""

import numpy as np
import pytest
import scipy.signal
from skimage.restoration import denoise_wavelet, estimate_sigma

import intershot
from support.inputs import FS, correlated_noise, write_npz
from support.results import results_of

SIGNAL = correlated_noise(3, 20_000) + 2 * np.sin(2 * np.pi * 3e3 * np.arange(20_000) / FS)
BAND = {"cutoff": [5e3, 50e3]}


@pytest.fixture
def preprocessed(tmp_path):
    def apply(steps, signal=SIGNAL):
        path = write_npz(tmp_path / "in.npz", signal)
        return results_of(path, {"preprocess": steps | {"keep": True}})

    return apply


def filtered(sections, signal=SIGNAL[:, 10_000:]):
    return scipy.signal.sosfiltfilt(sections, signal)


def band_passed(signal=SIGNAL[:, 10_000:]):
    return filtered(scipy.signal.butter(4, [5e3, 50e3], "bandpass", fs=FS, output="sos"), signal)


def denoised(signal=SIGNAL[:, 10_000:], **options):
    return np.array([denoise_wavelet(row, estimate_sigma(row), **options) for row in signal])


@pytest.mark.parametrize(
    ("steps", "sections"),
    [
        (
            {"butterworth": {"cutoff": [0.02, 0.036], "order": 5, "units": "Nyquist"}},
            scipy.signal.butter(5, [0.02, 0.036], "bandpass", output="sos"),
        ),
        (
            {"butterworth": {"cutoff": 20e3, "type": "LowPass"}},
            scipy.signal.butter(4, 20e3, fs=FS, output="sos"),
        ),
        (
            {"iir": {"passband": [5e3, 20e3], "stopband": [4e3, 22e3]}},
            scipy.signal.iirdesign([5e3, 20e3], [4e3, 22e3], 1, 40, fs=FS, output="sos"),
        ),
        (
            {"iir": {"passband": 9e4, "stopband": 5e4, "family": "cheby2", "attenuation_db": 60}},
            scipy.signal.iirdesign(9e4, 5e4, 1, 60, ftype="cheby2", fs=FS, output="sos"),
        ),
    ],
)
def test_a_filter_is_scipys_in_both_directions_over_each_chunk(preprocessed, steps, sections):
    np.testing.assert_allclose(preprocessed(steps)["preprocessed"][1], filtered(sections), 0, 1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"name": "db5", "levels": 5}, {"wavelet": "db5", "wavelet_levels": 5}),
        ({"method": "VisuShrink", "mode": "hard"}, {"method": "VisuShrink", "mode": "hard"}),
    ],
)
@pytest.mark.parametrize("unit", [1, 1e-20])
def test_wavelet_denoising_is_scikit_images_in_any_units(preprocessed, ours, theirs, unit):
    found = preprocessed({"wavelet": ours}, SIGNAL * unit)["preprocessed"][1]
    np.testing.assert_allclose(found / unit, denoised(**theirs), 0, 1e-6)


def test_the_steps_keep_their_sequence(preprocessed):
    steps = {"butterworth": BAND, "wavelet": {}}
    usual = preprocessed(steps)
    turned = preprocessed(steps | {"sequence": "wavelet,butterworth"})
    np.testing.assert_allclose(usual["preprocessed"][1], denoised(band_passed()), 0, 1e-6)
    np.testing.assert_allclose(turned["preprocessed"][1], band_passed(denoised()), 0, 1e-6)


def test_flat_and_non_finite_channels_stay_what_they_are(preprocessed):
    signal = SIGNAL.copy()
    signal[0], signal[1, 15_000] = 3.3, np.inf
    found = preprocessed({"butterworth": BAND, "wavelet": {}}, signal)
    assert found["channel_flags"].tolist() == [[1, 0, 0], [1, 2, 0]]
    assert np.isnan(found["variance"]).tolist() == [[True, False, False], [True, True, False]]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"butterworth": {"cutoff": [5e3, 3e5]}}, "must stay below 250000 Hz"),
        ({"butterworth": {"cutoff": [5e3, 5e4], "units": "nyquist"}}, "the Nyquist frequency"),
        ({"butterworth": {"cutoff": [1e-5, 2e-5]}}, 'unless it has units = "nyquist"'),
        ({"butterworth": {"cutoff": [5e4, 5e3]}}, r"\[low, high\]"),
        ({"butterworth": {"cutoff": 5e3}}, "need two frequencies"),
        ({"iir": {"passband": [5e3, 2e4], "stopband": [6e3, 3e4]}}, "inside the other"),
        ({"iir": {"passband": 5e3, "stopband": 5001, "family": "butter"}}, "the limit is 40"),
        ({"wavelet": {"name": "db55"}}, "Did you mean 'db5'"),
    ],
)
def test_a_step_that_cannot_work_is_refused(preprocessed, steps, message):
    with pytest.raises(intershot.InputError, match=message):
        preprocessed(steps)
