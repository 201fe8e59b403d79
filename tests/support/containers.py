"""One small generic input, and a writer of it for every container but MATLAB's."""

import h5py
import numpy as np
import xarray as xr

from support.inputs import FS, correlated_noise

SIGNAL = correlated_noise(3, 2500).astype(np.float32)
TIME = 1.5 + np.arange(2500) / FS
NAMES = ["b", "a", "\u03b2 2"]


def dataset(signal=SIGNAL, time=TIME):
    positions = {"R": ("channel", [2.0, 2.1, 1.9]), "z": ("channel", [10, 0, -10], {"units": "cm"})}
    coordinates = {"time": time, "channel": np.array(NAMES, object), **positions}
    return xr.Dataset({"signal": (("channel", "time"), signal, {"units": "eV"})}, coordinates)


def plain_arrays(data):
    arrays = {name: data[name].values for name in ("signal", "time", "R")}
    return arrays | {"z": data.z.values / 100, "channel": np.char.encode(NAMES, "utf-8")}


def to_hdf5(data, path):
    with h5py.File(path, "w") as file:
        for name, values in plain_arrays(data).items():
            file.create_dataset(
                name, data=values.astype(values.dtype.newbyteorder(">")), compression=1
            )


def to_npz(save):
    def write(data, path):
        with path.open("wb") as file:
            save(file, **plain_arrays(data))

    return write


# These containers keep the dimensions' names and the attributes.
LABELLED = {
    "netcdf4": lambda data, path, **kw: data.to_netcdf(path, engine="h5netcdf", **kw),
    "netcdf3": lambda data, path, **kw: data.to_netcdf(path, engine="scipy", **kw),
    "zarr2": lambda data, path, **kw: data.to_zarr(path, zarr_format=2, **kw),
    "zarr3": lambda data, path, **kw: data.to_zarr(path, zarr_format=3, consolidated=False, **kw),
}
WRITERS = LABELLED | {
    "hdf5": to_hdf5,
    "npz": to_npz(np.savez),
    "npz-zip": to_npz(np.savez_compressed),
}
