"""Whole runs on files as labs keep them."""

import numpy as np
import pytest

import intershot
from support.inputs import FS
from support.lab_files import BIN, LAG, NAMES, TIME, WAVE, N, wave, write_hdf5, write_netcdf
from support.streams import sending

SMALL = {"source.chunk_size": 1300}


def test_files_with_a_late_channel_and_the_store_beside_them(client, tmp_path):
    for row, name in enumerate(NAMES):
        time = TIME + 8e-6 * (name == "B")
        write_hdf5(tmp_path / f"{name}.h5", {"volts": wave(time)[row], "time": time})
    settings = SMALL | {"source.files": [f"{name}.h5" for name in NAMES]}
    for _ in range(2):  # the second run finds the same input, and nothing to do
        intershot.run(tmp_path, tmp_path / "out.zarr", settings=settings, client=client)
    pair = intershot.open(tmp_path / "out.zarr").intershot.pair("A", "B")
    phase = pair.cross_phase[:3, BIN].to_numpy()
    assert np.isnan(phase[0])
    assert phase[1:] == pytest.approx([LAG, LAG], abs=0.05)


def test_a_normalised_camera_gives_the_same_images_from_a_file_and_a_stream(
    client, receive, tmp_path
):
    depth = 0.01 * np.arange(1, 13).reshape(3, 4, 1)
    frames = 1e-3 * (1 + depth * WAVE[0])
    path = write_hdf5(tmp_path / "in.h5", {"frames": frames, "fs": FS})
    source = {"source.chunk_size": N // 2, "source.normalise": True}
    pairs = {"analysis.pairs": "neighbours"}
    intershot.run(path, tmp_path / "out.zarr", settings=source | pairs, client=client)
    with sending(path, *(f"--set={key}={str(it).lower()}" for key, it in source.items())) as sender:
        receive(sender.address, pairs)
    for name in ("out.zarr", "streamed.zarr"):
        shot = intershot.open(tmp_path / name)
        assert shot.sizes["pair"] == 3 * 3 + 2 * 4
        assert not shot.channel_flags.any()
        rms = shot.intershot.images(time=(0, 0.004)).std("time")
        np.testing.assert_allclose(rms, depth.ravel() * WAVE[0].std(), 0.03)


@pytest.mark.parametrize(("value", "stored"), [(-32767, np.float32(np.nan)), (5, np.int16(5))])
def test_workers_agree_on_whether_netcdfs_integers_are_missing(analyse, tmp_path, value, stored):
    counts = np.rint(100 * WAVE).astype(np.int16)
    counts[2, 1500] = value
    path = write_netcdf(tmp_path / "in", {"signal": (("coil", "time"), counts)}, {"time": TIME})
    shot = analyse(path, {"source.chunk_size": 1000, "stft.nfft": 128})
    np.testing.assert_array_equal(shot.signal.values[1, 2, 500], stored, strict=True)
