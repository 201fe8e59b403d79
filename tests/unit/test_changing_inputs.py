"""An input that changes after it was opened never gives another shot's samples."""

import os

import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.source import Gap
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.readers import open_source
from support.inputs import FS, write_npz

TIME = np.arange(30_000) / FS


def write(path, value):
    signal = np.full((2, len(TIME)), value, np.float32)
    dataset = xr.Dataset({"signal": (("channel", "time"), signal)}, {"time": TIME})
    match path.suffix:
        case ".npz":
            write_npz(path, signal)
        case ".h5":
            with h5py.File(path, "w") as file:
                file.update(signal=signal, time=TIME)
        case ".mat":
            scipy.io.savemat(path, {"signal": signal, "time": TIME})
        case ".nc":
            dataset.to_netcdf(path, engine="scipy")
        case ".zarr":
            dataset.to_zarr(path, consolidated=False)
    os.utime(path, (0, 0))  # A file system's clock may not tick before the test changes the file.
    return path


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".mat", ".nc"])
@pytest.mark.parametrize("is_replaced", [True, False], ids=["replaced", "deleted"])
def test_a_file_is_kept_when_its_name_is_lost(tmp_path, suffix, is_replaced):
    path = write(tmp_path / f"a{suffix}", 1)
    with open_source(SourceConfig(path=path)) as source:
        path.unlink()
        if is_replaced:
            write(path, 2)
        assert [np.unique(it.samples).tolist() for it in source.chunks(range(3))] == [[1]] * 3


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".nc", ".zarr"])
def test_chunks_fail_once_the_input_holds_another_shot(tmp_path, suffix):
    path, other = write(tmp_path / f"a{suffix}", 1), write(tmp_path / f"b{suffix}", 2)
    with open_source(SourceConfig(path=path)) as source:
        (first,) = source.chunks([0])
        if path.is_dir():
            path.rename(tmp_path / "old")
            other.rename(path)
        else:
            path.write_bytes(other.read_bytes())
        (last,) = source.slab(range(2, 3))
    assert np.all(first.samples == 1)
    assert isinstance(last, Gap)
    assert (last.status, "after it was opened" in last.reason) == (ChunkStatus.FAILED, True)
