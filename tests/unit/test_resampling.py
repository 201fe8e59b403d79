"""The band-limited resampler, against sines whose values are known at any moment."""

import numpy as np
import pytest

from intershot._reader.resampling import reach, resample

STEPS = [1.0, 2.0, 2.5, np.pi, 1.000013, 0.4, 1 / np.e, 37.3]


def resampled(signal_at, step):
    positions = reach(step) + 0.3721 + step * np.arange(400)
    samples = np.arange(int(positions[-1]) + reach(step) + 2)
    return resample(signal_at(samples), positions, step), signal_at(positions)


def gains(cycles_per_sample, step):
    """The complex gain at each (frequency, position)."""
    omega = 2 * np.pi * cycles_per_sample[:, None]
    real, cosine = resampled(lambda at: np.cos(omega * at), step)
    imaginary, sine = resampled(lambda at: np.sin(omega * at), step)
    return (real + 1j * imaginary) / (cosine + 1j * sine)


@pytest.mark.parametrize("step", STEPS)
def test_gain_and_phase_are_exact_up_to_80_percent_of_the_lower_nyquist(step):
    assert np.abs(gains(np.linspace(0, 0.4, 81) / max(1, step), step) - 1).max() < 2e-5


@pytest.mark.parametrize("step", [step for step in STEPS if step > 1.1])
def test_nothing_above_the_new_nyquist_is_aliased(step):
    above = np.geomspace(0.5 / step, 0.5, 300)
    assert np.abs(gains(above, step)).max() < 2e-5


@pytest.mark.parametrize("step", STEPS)
def test_a_huge_offset_leaves_no_ripple(step):
    found, expected = resampled(lambda at: 1e9 + np.cos(0.01 * at)[None], step)
    assert np.abs(found - expected).max() < 5e-5


def test_a_missing_sample_spoils_only_the_nearest_new_one():
    signal = np.tile(np.linspace(5, 6, 400), (3, 1))
    signal[0, 200], signal[1] = np.nan, np.inf
    positions = np.arange(100.25, 300, 2)
    found = resample(signal, positions, 2.0)
    assert positions[np.isnan(found[0])].tolist() == [200.25]
    assert np.isnan(found[1]).all()
    np.testing.assert_allclose(np.delete(found[0], 50), np.delete(found[2], 50), atol=1e-12)
