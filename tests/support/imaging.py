"""A direct sum for the stores of `bench-imaging`, which uses nothing of Intershot."""

import numpy as np
import xarray as xr


def relative_errors(path):
    """Return every visibility's error, as a share of the RMS visibility."""
    store = xr.open_zarr(path, chunks=None).load()
    u, v, w = (store.uvw.values[..., axis, np.newaxis] for axis in range(3))
    expected = np.zeros(store.visibility.shape, complex)
    sources = store.source_l.values, store.source_m.values, store.source_flux.values
    for east, north, flux in zip(*sources, strict=True):
        path_m = u * east + v * north + w * (np.sqrt(1 - east**2 - north**2) - 1)
        expected += flux * np.exp(-2j * np.pi * path_m * store.frequency.values / 299_792_458)
    return np.abs(store.visibility.values - expected) / np.sqrt(np.mean(np.abs(expected) ** 2))


def assert_accurate(path):
    errors = relative_errors(path)
    assert np.sqrt(np.mean(errors**2)) < 3e-6
    assert errors.max() < 2e-5


def shards_of(path):
    return {file.name: file.read_bytes() for file in (path / "visibility").glob("c.*")}
