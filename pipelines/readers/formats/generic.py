"""Any diagnostic, in a general-purpose file: a `signal` and its `time`.

A container lists the file's variables. `layouts` finds the signal, its time and its channels
among them. docs/inputs.md gives the rules.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers.containers.hdf5 import is_hdf5, open_hdf5
from intershot.pipelines.readers.containers.matlab import is_matlab, open_matlab
from intershot.pipelines.readers.containers.matlab_hdf5 import is_matlab_hdf5, open_matlab_hdf5
from intershot.pipelines.readers.containers.netcdf3 import is_netcdf3, open_netcdf3
from intershot.pipelines.readers.containers.npz import is_npy, is_npz, open_npy, open_npz
from intershot.pipelines.readers.containers.zarr_group import open_zarr
from intershot.pipelines.readers.layouts import recording_from_variables
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.system.paths import is_zarr

NAME = "NetCDF, HDF5, Zarr, NPZ or MATLAB"
# The first that matches is used. MATLAB 7.3 is a kind of HDF5, and MATLAB 4 has no signature.
_CONTAINERS = (
    ("NetCDF", is_netcdf3, open_netcdf3),
    ("NPZ", is_npz, open_npz),
    ("NPY", is_npy, open_npy),
    ("Zarr", is_zarr, open_zarr),
    ("MATLAB 7.3", is_matlab_hdf5, open_matlab_hdf5),
    ("HDF5 or NetCDF-4", is_hdf5, open_hdf5),
    ("MATLAB", is_matlab, open_matlab),
)


def recognises(location: str) -> bool:
    return any(matches(Path(location)) for _, matches, _ in _CONTAINERS)


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    path = Path(location)
    layout, open_container = next(
        (layout, opener) for layout, matches, opener in _CONTAINERS if matches(path)
    )
    with open_container(path) as variables:
        yield recording_from_variables(path, variables, layout, config)
