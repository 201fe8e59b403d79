"""ECEI calibration and the channel flags."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from intershot.pipelines.analysis.chunk import ChunkAnalyser
from intershot.pipelines.analysis.plan import plan_analysis
from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic
from intershot.pipelines.core.status import ChannelFlag as Flag
from support.inputs import FS, correlated_noise, ecei_names

NOISE = correlated_noise(1, 4000)[0]
SINE = np.sin(2 * np.pi * np.arange(4000) / 8)


def results_of(rows, calibration=None):
    diagnostic = Diagnostic(tuple(ecei_names(len(rows))), rows.dtype, FS, calibration=calibration)
    analysis = plan_analysis(Config(), diagnostic, make_window(Config().stft), power_scale=1.0)
    return ChunkAnalyser(analysis, 100).analyse(rows)


def flags_of(row, calibration=None):
    return results_of(row[np.newaxis], calibration).rows["channel_flags"][0]


def through_fft(rows, band=(0, FS)):
    """Filter as a user might before saving. The length is odd, so a constant leaves residue."""
    frequency = np.fft.rfftfreq(3001, 1 / FS)
    is_kept = (frequency >= band[0]) & (frequency <= band[1])
    return np.fft.irfft(np.fft.rfft(rows[..., :3001]) * is_kept, 3001)


def ecei_flags_of(volts, dark_noise=0.002):
    calibration = Calibration(np.array([1e-4]), np.array([0.25]), np.array([dark_noise]))
    return flags_of((volts + 0.25) * 1e4, calibration)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (NOISE, 0),
        (NOISE - 50, 0),
        (SINE, 0),
        (np.rint(np.maximum(0.8 * NOISE, -1.4)), 0),
        (np.rint(20 * np.sin(np.arange(4000) / 90)), 0),
        (np.full(4000, 7, np.uint8), Flag.FLAT),
        (np.r_[np.zeros(3999), 1], Flag.FLAT),
        (through_fft(np.full(4000, 0.37)), Flag.FLAT),
        (np.float32(-0.37) + np.float32(3e-8) * np.sign(NOISE).astype(">f4"), Flag.FLAT),
        (1e-8 * NOISE, 0),
        (1e9 + 1e-3 * NOISE, 0),
        ((1e3 + 1e-2 * NOISE).astype("f4"), 0),
        (2**30 + np.rint(NOISE).astype("i4"), 0),
        (np.r_[NOISE[1:], np.nan], Flag.NON_FINITE),
        (np.full(4000, np.inf), Flag.NON_FINITE),
        (np.minimum(NOISE, 0), Flag.CLIPPED),
        (np.maximum(NOISE, -1), Flag.CLIPPED),
        (np.sign(NOISE), Flag.CLIPPED),
        (NOISE * 1e30, Flag.POWER_OUT_OF_RANGE),
        (NOISE * 1e-30, Flag.POWER_OUT_OF_RANGE),
    ],
)
def test_flags_of_any_diagnostic(row, expected):
    assert flags_of(row) == expected


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(("size", "constant"), [(1e-8, 1.2e-6), (1, 0.37), (50, -800.1)])
def test_residue_alone_is_flat_and_has_no_results(size, constant, dtype):
    rows = np.array([size * NOISE, np.full(4000, constant), size * NOISE[::-1], NOISE * np.nan])
    rows = through_fft(rows, (60e3, 120e3)).astype(dtype)
    given = rows.copy()
    assert np.ptp(rows[1]) > 0
    results = results_of(rows)
    assert results.rows["channel_flags"].tolist() == [0, Flag.FLAT, 0, Flag.NON_FINITE]
    assert np.isnan(results.by_channel["auto_power"]).all(axis=1).tolist() == [0, 1, 0, 1]
    # Of the ten pairs, only the three among the live channels have a power.
    assert np.isfinite(next(results.pair_groups)["cross_power"]).any(axis=1).sum() == 3
    np.testing.assert_array_equal(rows, given)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        (1e-8 * NOISE, 1e6 * NOISE),
        (1e-3 * NOISE, 1e13 + 1e11 * NOISE),
        (1e-12 * NOISE, 100 * NOISE),
        (1e-16 + 1e-18 * NOISE, NOISE),
        (1e-18 * NOISE, 1e19 + 1e17 * NOISE),
        (1e-20 * NOISE, 1e-15 * NOISE),
    ],
    ids=["gains", "volts and a density", "picoamperes", "joules", "far apart", "all tiny"],
)
def test_a_small_signal_beside_a_large_one_is_not_residue(small, large):
    flags = results_of(np.array([small, large])).rows["channel_flags"]
    assert not (flags & Flag.FLAT.value).any()


@pytest.mark.parametrize(
    ("volts", "dark_noise", "expected"),
    [
        (1 + 0.02 * NOISE, 0.002, 0),
        (0.009 + 0.002 * NOISE, 0.002, Flag.LOW_SIGNAL),
        (-1 + 0.02 * NOISE, 0.002, Flag.LOW_SIGNAL),
        (1 + 0.02 * NOISE, 0.31, Flag.LOW_SIGNAL),
        (1 + 0.02 * NOISE, 0.29, 0),
        (1 + 0.02 * NOISE, 0.0009, Flag.SATURATED),
        (1 + 0.0008 * NOISE, 0.002, Flag.SATURATED),
        (np.r_[1 + 0.02 * NOISE[:2000], np.full(2000, 2.0)], 0.002, Flag.CLIPPED),
        (np.zeros(4000), 0.002, Flag.FLAT | Flag.LOW_SIGNAL | Flag.SATURATED),
        (1 + 0.02 * NOISE, np.nan, 0),
    ],
)
def test_flags_of_ecei(volts, dark_noise, expected):
    assert ecei_flags_of(volts, dark_noise) == expected


@given(st.floats(-0.02, 0.04), st.floats(-0.03, 0.03), st.floats(0.001, 0.01))
def test_low_signal_goes_by_the_median_of_a_skewed_signal(level, skew, dark_noise):
    volts = level + skew * NOISE**2 + 0.002 * NOISE
    median = np.median(volts)
    is_low = median <= 0.01 or dark_noise / median > 0.3
    assert bool(ecei_flags_of(volts, dark_noise) & Flag.LOW_SIGNAL.value) == is_low
