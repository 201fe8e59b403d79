"""A run with `[preprocess]` stores the raw signal, and the spectra of the filtered one."""

import numpy as np
import pytest
import scipy.signal

import intershot
from support.inputs import FS, write_npz
from support.reference import assert_store_accurate
from unit.test_preprocessing import BAND, SIGNAL, band_passed


def test_the_store_and_its_reader_have_the_filtered_signals_spectra(analyse, tmp_path):
    path = write_npz(tmp_path / "in.npz", SIGNAL)
    settings = {"preprocess.butterworth": BAND, "analysis.pairs": "neighbours"}
    store = analyse(path, settings)
    assert "preprocessed" not in store
    np.testing.assert_array_equal(store.signal[1], SIGNAL[:, 10_000:])
    assert_store_accurate(store, 1, band_passed(), FS)

    on_demand = intershot.open(tmp_path / "out.zarr").intershot.pair("0", "2").cross_power[1]
    wanted = np.abs(scipy.signal.csd(*band_passed()[::2], FS, nperseg=512)[1])
    np.testing.assert_allclose(on_demand[:100], wanted[:100], 1e-3)
    with pytest.raises(intershot.InputError, match=r"preprocess\.butterworth"):
        analyse(path, settings | {"preprocess.butterworth.order": 5})
