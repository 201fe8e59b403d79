"""The kernels against SciPy for random shapes, and for all pairs of a full-sized chunk."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from intershot.kernels.spec.statistic import Extent
from support.inputs import FS, correlated_noise
from support.reference import assert_accurate, pair_statistics
from unit.test_kernels import TILINGS, all_pairs, check, compute


@pytest.mark.parametrize("tiling", TILINGS, ids=str)
@given(st.data())
def test_any_shape_and_selection_matches_scipy(tiling, data):
    n_channels, nfft = data.draw(st.integers(1, 21)), data.draw(st.integers(4, 140))
    stft = {
        "nfft": nfft,
        "overlap": data.draw(st.sampled_from([0, 0.25, 0.5, 0.9])),
        "window": data.draw(st.sampled_from(["hann", "hamming", "boxcar", ("kaiser", 8.0)])),
        "detrend": data.draw(st.sampled_from(["constant", "linear", "none"])),
    }
    channel = st.integers(0, n_channels - 1)
    pairs = data.draw(st.lists(st.tuples(channel, channel), min_size=1, max_size=8, unique=True))
    first = data.draw(st.integers(0, nfft // 2 - 1))
    reach = data.draw(st.integers(0, (nfft - 1) // 2))
    bins = range(first, data.draw(st.integers(first + 2, nfft // 2 + 1)))
    n_samples = data.draw(st.integers(2 * nfft, 9 * nfft))
    signal = correlated_noise(n_channels, n_samples, data.draw(st.integers(0, 999)))
    check(signal + 3, pairs, tiling, Extent(nfft, bins, range(-reach, reach + 1)), **stft)


@pytest.fixture(scope="module")
def reference_chunk():
    """A chunk of the reference shot's size, and every pair's coherency from SciPy."""
    signal = correlated_noise(192, 10_000)
    x = scipy.signal.spectrogram(signal, FS, "hann", 512, 256, mode="complex")[2].swapaxes(0, 1)
    ref, cmp = np.triu_indices(192)
    cross = (x @ x.conj().swapaxes(1, 2))[:, ref, cmp].T
    power = np.sum(np.abs(x) ** 2, axis=2).T
    return signal, cross / np.sqrt(power[ref] * power[cmp])


@pytest.mark.parametrize("tiling", TILINGS, ids=str)
def test_a_reference_chunk_is_right_for_every_pair(reference_chunk, tiling):
    signal, expected_coherency = reference_chunk
    results, spectra = compute(signal, all_pairs(192), tiling)
    ref, cmp = np.triu_indices(192)
    coherency = results["coherence"] * np.exp(1j * results["cross_phase"])
    assert np.abs(coherency - expected_coherency).max() < 2e-4
    np.testing.assert_allclose(spectra.auto_power, scipy.signal.welch(signal, FS, nperseg=512)[1])
    for row in range(0, len(ref), 701):
        expected = pair_statistics(signal[ref[row]], signal[cmp[row]], FS)
        assert_accurate({name: values[row] for name, values in results.items()}, expected)
