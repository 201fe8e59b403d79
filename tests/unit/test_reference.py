"""The NumPy reference against SciPy, and the kernels against the reference.

The second comparison takes every file in kernels/statistics/, so a new one is checked at once.
"""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.signal

from intershot.kernels import reference
from intershot.kernels.cpu.backend import CpuKernels
from intershot.kernels.spec.segmenting import Segmenting
from intershot.kernels.spec.statistic import PACKED_MAX, PACKED_NAN, Extent, pack
from intershot.kernels.statistics import DEFAULT_STATISTICS, load_statistic, statistic_names
from support.inputs import FS, correlated_noise
from support.reference import TOLERANCE, pair_statistics

SIGNAL = correlated_noise(4, 1500) + 3
REF, CMP = np.array([0, 2, 1, 3]), np.array([1, 0, 1, 2])
STFTS = [(64, "hann", "constant"), (45, "hamming", "linear"), (32, "boxcar", "none")]


def segmenting_of(nfft=64, window="hann", detrend="constant"):
    return Segmenting(scipy.signal.get_window(window, nfft), nfft - nfft // 2, detrend, FS)


def from_reference(statistic, signal, segmenting, bins, lags, ref=REF, cmp=CMP):
    axes = statistic.axes(segmenting, bins, lags)
    return reference.pair_statistic(statistic, signal, ref, cmp, axes)


@pytest.mark.parametrize("name", [*DEFAULT_STATISTICS, "phase_locking"])
@pytest.mark.parametrize(("nfft", "window", "detrend"), STFTS)
def test_the_reference_gives_scipys_statistics(name, nfft, window, detrend):
    # Without a taper, or after removing a line, the lowest bin may hold only rounding.
    bins, lags = range(1, nfft // 2 + 1), range(-(nfft // 2), nfft - nfft // 2)
    segmenting = segmenting_of(nfft, window, detrend)
    found = from_reference(load_statistic(name), SIGNAL, segmenting, bins, lags)
    for values, ref, cmp in zip(found, REF, CMP, strict=True):
        expected = pair_statistics(SIGNAL[ref], SIGNAL[cmp], FS, nfft, 0.5, window, detrend)[name]
        if name != "cross_correlation":
            expected = expected[1:]
        if name == "cross_phase":
            values, expected = np.exp(1j * values), np.exp(1j * expected)
        np.testing.assert_allclose(values, expected, 0, 1e-11 * np.abs(expected).max())


@pytest.mark.parametrize("stft", STFTS, ids=str)
def test_the_transform_of_a_few_bins_is_that_of_all(stft):
    segmenting, bins = segmenting_of(*stft), np.array([0, 3, 16])
    expected = reference.transform(SIGNAL, segmenting, range(17))[..., bins]
    found = reference.transform_bins(SIGNAL, segmenting, bins)
    np.testing.assert_allclose(found, expected, 0, 1e-12 * np.abs(expected).max())


def test_an_average_of_parts_is_the_mean_over_the_segments_that_both_channels_have():
    segmenting = segmenting_of()
    stft = reference.transform(SIGNAL, segmenting, range(33))
    expected = np.mean(stft[0, 12:] * stft[1, 12:].conj(), axis=0)
    stft[1, :12] = np.nan
    parts = [
        reference.cross_spectra(part, REF, CMP, segmenting, np.array([[start, start + 1]]))
        for start, part in enumerate(np.split(stft, [10, 17], axis=1))
    ]
    mean = reference.average(parts)
    np.testing.assert_allclose(mean.cross[0, 0], expected, 1e-12)
    assert (mean.n_segments[0, :2].tolist(), mean.times.tolist()) == ([33, 45], [[0, 3]])
    assert reference.concatenate(parts).n_segments[:, 0].tolist() == [0, 5, 28]


@pytest.mark.parametrize("name", statistic_names())
@pytest.mark.parametrize("form", ["kernel", "formula"])
def test_a_worker_computes_what_the_reference_does(name, form):
    statistic, segmenting = load_statistic(name), segmenting_of()
    if form == "formula":
        statistic = replace(statistic, kernel=None)
    extent = Extent(64, range(2, 31), range(-9, 10), power_scale=1e-3)
    signal = SIGNAL.copy()
    signal[3, 100] = np.nan
    kernels = CpuKernels(segmenting, extent, [statistic], [(REF, CMP)])
    stored = kernels.pair_statistics(kernels.transform(signal)[1], 0)[name]
    assert stored.dtype == statistic.dtype
    if statistic.full_scale:
        found = np.where(stored == PACKED_NAN, np.nan, stored * (statistic.full_scale / PACKED_MAX))
    else:
        found = stored * (extent.power_scale if statistic.is_power else 1)

    expected = from_reference(statistic, SIGNAL, segmenting, extent.frequencies, extent.lags)[:3]
    np.testing.assert_allclose(found[:3], expected, 0, TOLERANCE * np.abs(expected).max())
    assert np.isnan(found[3]).all()


@pytest.mark.parametrize("name", statistic_names())
def test_swapping_the_channels_does_what_the_statistic_declares(name):
    statistic = load_statistic(name)
    given = statistic, SIGNAL, segmenting_of(), range(1, 32), range(-9, 10)
    forward, backward = from_reference(*given), from_reference(*given, CMP, REF)
    expected = {
        "same": forward,
        "negated": -forward,
        "mirrored": forward[..., ::-1],
        None: backward,
    }
    limit = 1e-11 * np.abs(forward).max()
    np.testing.assert_allclose(backward, expected[statistic.swapped], 0, limit)


def test_packing_rounds_clips_and_keeps_nan():
    fractions = np.array([-np.inf, -1, 0.4 / PACKED_MAX, 0.6 / PACKED_MAX, 1.5, np.nan])
    assert pack(fractions).tolist() == [-32767, -32767, 0, 1, 32767, -32768]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"from_spectra": None}, "either from_spectra or from_segments"),
        ({"from_segments": print}, "either from_spectra or from_segments"),
        ({"swapped": "mirrored"}, "no lags"),
        ({"is_power": True}, "no full_scale"),
    ],
)
def test_a_contradictory_declaration_is_refused(change, message):
    with pytest.raises(TypeError, match=message):
        replace(load_statistic("coherence"), **change)


def test_no_statistics_file_imports_numba():
    script = (
        "import sys, intershot.kernels.reference\n"
        "from intershot.kernels.statistics import load_statistic, statistic_names\n"
        "list(map(load_statistic, statistic_names()))\n"
        "print('numba' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "False\n", result.stderr
