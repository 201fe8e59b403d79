"""The kernels against SciPy on a whole chunk of the reference shot: 18,528 pairs."""

import numpy as np
import pytest
import scipy.signal

from support.inputs import FS, correlated_noise
from support.reference import assert_accurate, pair_statistics
from unit.test_kernels import TILINGS, all_pairs, compute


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
