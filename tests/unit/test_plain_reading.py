"""Samples that are read as plain bytes are those that h5py gives."""

import os

import h5py
import numpy as np
import pytest

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import open_source
from intershot.pipelines.readers.containers.hdf5 import open_hdf5
from intershot.pipelines.readers.containers.plain import PlainChannels
from support.inputs import FS, read_source
from support.lab_files import TIME, WAVE, N, write_hdf5

LAYOUTS = {
    "matrix": lambda samples: {"signal": samples},
    "camera": lambda samples: {"signal": samples.reshape(2, 2, N)},
    "datasets": lambda samples: {f"ch{row}": it for row, it in enumerate(samples)},
}


@pytest.mark.parametrize("dtype", ["<f8", ">f4", ">i2"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_chunks_of_any_channels_in_any_order(tmp_path, layout, dtype):
    samples = (100 * WAVE).astype(dtype)
    with h5py.File(path := tmp_path / "in", "w", userblock_size=512) as file:
        file.update(LAYOUTS[layout](samples), time=TIME + (np.arange(N) >= 1750))
    with open_hdf5(path) as variables:
        assert all(map(PlainChannels.of, variables.values()))
    config = SourceConfig(path=path, chunk_size=300, channel_names=list("abcd"), channels="b,d")
    with open_source(config) as source:
        every = range(len(source.spans))
        for chunk in (*source.chunks([*every, 3, 3, 4, 9, 0]), *source.slab(every[2:11])):
            span = source.spans[chunk.index]
            np.testing.assert_array_equal(chunk.samples, samples[1::2, span.start : span.stop])


def test_more_chunks_than_one_system_call_takes(tmp_path):
    path = write_hdf5(tmp_path / "in", {"signal": WAVE, "time": TIME})
    np.testing.assert_array_equal(read_source(path, chunk_size=1)[2], WAVE)


def test_each_datasets_own_missing_values(tmp_path):
    samples = np.array([[1.0, -5.0, 9.969209968386869e36] * 100] * 2)
    arrays = {"a": samples[0], "b": samples[1], "fs": FS}
    expected = np.where(samples > 1e36, np.nan, samples)
    np.testing.assert_array_equal(read_source(write_hdf5(tmp_path / "in", arrays))[2], expected)
    expected[1, 1::3] = np.nan
    path = write_hdf5(tmp_path / "in", arrays, {"b": {"_FillValue": -5.0}})
    np.testing.assert_array_equal(read_source(path)[2], expected)


def test_a_file_that_was_cut_short_gives_no_samples(tmp_path):
    path = write_hdf5(tmp_path / "in", {"time": TIME, "signal": WAVE})
    with open_hdf5(path) as variables:
        plain = PlainChannels.of(variables["signal"])
        os.truncate(path, plain.places[3].position + 800)
        np.testing.assert_array_equal(plain.read([3], [0, 100])[0], WAVE[3:, :100])
        with pytest.raises(OSError, match="truncated"):
            plain.read([3], [0, 100, 200])
