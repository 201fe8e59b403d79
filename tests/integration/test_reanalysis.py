"""An earlier store as the input."""

import numpy as np
import pytest
import xarray as xr
import zarr

import intershot
from support.inputs import correlated_noise, ecei_counts, load_store, write_kstar, write_npz


@pytest.mark.parametrize(
    "settings",
    [
        {"stft.nfft": 128, "analysis.statistics": ["phase_locking"]},
        {"source.chunk_size": 3000, "source.channels": "0102-0104"},
        {"source.chunk_size": 25_000, "source.dark_window": [-0.011, -0.009]},
    ],
)
def test_a_store_gives_what_its_file_gives(analyse, tmp_path, settings):
    path = write_kstar(tmp_path / "in.h5", ecei_counts(8, 24_100), TriggerTime=[-0.012, 0.024, 9])
    analyse(path, {"analysis.statistics": []}, name="first.zarr")
    again = analyse(tmp_path / "first.zarr", settings, name="again.zarr")
    direct = analyse(path, settings, name="direct.zarr")
    np.testing.assert_allclose(again.time, direct.time, atol=1e-12)
    times = ["time", "t_start"]
    xr.testing.assert_equal(again.drop_vars(times), direct.drop_vars(times))


def test_chunks_that_never_arrived_are_missing_until_they_do(analyse, tmp_path):
    path = write_npz(tmp_path / "in.npz", correlated_noise(3, 30_000))
    analyse(path, name="first.zarr")
    zarr.open_array(tmp_path / "first.zarr/chunk_status")[1] = 0
    with pytest.raises(intershot.IncompleteRunError, match="missing: 1"):
        analyse(tmp_path / "first.zarr")
    partial = load_store(tmp_path / "out.zarr")
    assert partial.chunk_status.values.tolist() == [1, 2, 1]
    is_empty = np.isnan(partial.coherence).all(["pair", "frequency"])
    assert is_empty.values.tolist() == [False, True, False]

    analyse(path, name="first.zarr")
    analyse(tmp_path / "first.zarr")
    xr.testing.assert_equal(load_store(tmp_path / "out.zarr"), load_store(tmp_path / "first.zarr"))


@pytest.mark.parametrize("name", ["first.zarr", "first.zarr/inner.zarr", "."])
def test_a_store_is_never_written_over_its_own_input(analyse, tmp_path, name):
    analyse(write_npz(tmp_path / "in.npz", correlated_noise(2, 2000)), name="first.zarr")
    with pytest.raises(intershot.InputError, match="The input and the output"):
        analyse(tmp_path / "first.zarr", name=name, overwrite=True)
