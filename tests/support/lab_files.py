"""Four coils with a known wave, and writers of the layouts in which labs keep such channels."""

import h5py
import numpy as np
import xarray as xr

from support.inputs import FS, read_source

N = 4000
TIME = 1.5 + np.arange(N) / FS
NAMES = ("A", "B", "C", "D")
# The wave is in this bin of 512 samples, and each channel lags the one before by LAG rad.
BIN, LAG = 32, 0.5


def wave(time=TIME):
    noise = 0.2 * np.random.default_rng(1).standard_normal((4, N))
    return np.sin(2 * np.pi * BIN / 512 * FS * time - LAG * np.arange(4)[:, None]) + noise


WAVE = wave()


def write_hdf5(path, arrays, attributes=None):
    """Write datasets by name. `attributes` are by the name of their dataset or group."""
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
        for name, values in (attributes or {}).items():
            file[name].attrs.update(values)
    return path


def write_netcdf(path, variables, coordinates=None, attributes=None, engine="h5netcdf"):
    xr.Dataset(variables, coordinates, attributes).to_netcdf(path, engine=engine)
    return path


def assert_reads(path, samples=WAVE, names=None, *, t_start=1.5, rate=FS, note=None, **settings):
    """Check all that is read. There must be no warning, unless `note` is a part of one."""
    diagnostic, spans, found = read_source(path, chunk_size=1500, **settings)
    np.testing.assert_array_equal(found, samples)
    assert diagnostic.sample_rate == rate
    assert abs(spans[0].t_start - t_start) < 1e-9
    assert names is None or diagnostic.channels == tuple(names)
    assert note in " ".join(diagnostic.notes) if note else diagnostic.notes == ()
    return diagnostic
