"""Every container of a generic input gives the same samples, and refuses the same faults."""

import h5py
import numpy as np
import pytest

from intershot import InputError
from intershot.pipelines.readers.containers.memory_map import in_pieces
from support.containers import LABELLED, NAMES, SIGNAL, TIME, WRITERS, dataset, to_hdf5
from support.inputs import FS, read_source, write_npz


@pytest.mark.parametrize("order", [("channel", "time"), ("time", "channel")])
@pytest.mark.parametrize("container", WRITERS)
def test_every_container_in_either_order_gives_the_same(tmp_path, container, order):
    path = tmp_path / "no-suffix"
    WRITERS[container](dataset().transpose(*order), path)
    diagnostic, spans, samples = read_source(path, chunk_size=1000)
    np.testing.assert_array_equal(samples, SIGNAL, strict=True)
    assert (diagnostic.channels, diagnostic.sample_rate) == (tuple(NAMES), FS)
    np.testing.assert_allclose(diagnostic.positions, [[2.0, 2.1, 1.9], [0.1, 0, -0.1]])
    assert [span.n_samples for span in spans] == [1000, 1000, 500]
    np.testing.assert_allclose([span.t_start for span in spans], TIME[::1000], atol=1e-12)

    diagnostic, spans, samples = read_source(
        path, channels=[NAMES[2], "b"], time_range=TIME[[100, 900]].tolist()
    )
    np.testing.assert_array_equal(samples, SIGNAL[::2, 100:900])
    assert diagnostic.channels == ("b", NAMES[2])
    np.testing.assert_allclose(diagnostic.positions[0], [2.0, 1.9])


@pytest.mark.parametrize("container", LABELLED)
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.001, "add_offset": 1.0, "_FillValue": -32768},
        {"_FillValue": -9e9},
    ],
)
def test_packed_and_missing_values_are_decoded(tmp_path, container, encoding):
    signal = np.where(np.arange(2500) == 17, np.nan, SIGNAL.astype(np.float64))
    LABELLED[container](dataset(signal), tmp_path / "packed", encoding={"signal": encoding})
    diagnostic, _, samples = read_source(tmp_path / "packed")
    np.testing.assert_allclose(samples, signal, atol=6e-4)
    assert diagnostic.units == "eV"


@pytest.mark.parametrize("container", LABELLED)
def test_dimension_names_settle_a_square_array(tmp_path, container):
    LABELLED[container](
        dataset(SIGNAL[:, :3], TIME[:3]).transpose("time", "channel"), tmp_path / "sq"
    )
    np.testing.assert_array_equal(read_source(tmp_path / "sq")[2], SIGNAL[:, :3])


def test_a_sample_rate_stands_in_for_time_and_another_variable_can_be_named(tmp_path):
    np.savez(tmp_path / "bare.npz", data=SIGNAL.T)
    diagnostic, spans, samples = read_source(
        tmp_path / "bare.npz", variable="data", sample_rate=1e3
    )
    assert (diagnostic.channels, diagnostic.sample_rate, spans[0].t_start) == (
        ("0", "1", "2"),
        1e3,
        0,
    )
    np.testing.assert_array_equal(samples, SIGNAL)


def test_a_file_that_the_caller_has_open_can_be_read(tmp_path):
    to_hdf5(dataset(), tmp_path / "open.h5")
    with h5py.File(tmp_path / "open.h5"):
        np.testing.assert_array_equal(read_source(tmp_path / "open.h5")[2], SIGNAL)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"time": TIME}, "nor any other array of samples"),
        ({"signal": np.stack([[SIGNAL, SIGNAL]] * 2), "time": TIME}, "must be 2-D"),
        ({"signal": SIGNAL[:, :0], "time": TIME[:0]}, "holds no samples"),
        ({"signal": SIGNAL, "time": TIME[1:]}, "does not match"),
        ({"signal": SIGNAL, "time": TIME * 0}, "does not advance"),
        ({"signal": SIGNAL, "time": np.where(np.arange(2500) == 9, np.nan, TIME)}, "sample 9"),
        ({"signal": SIGNAL, "time": TIME, "channel": ["a", "b"]}, "there are 3 channels"),
        ({"signal": SIGNAL, "time": TIME, "channel": np.array(NAMES, object)}, "pickled"),
    ],
)
def test_what_cannot_be_understood_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_source(tmp_path / "bad.npz")


@pytest.mark.parametrize("container", ["netcdf4", "netcdf3", "hdf5", "npz", "npz-zip"])
def test_a_truncated_file_is_refused(tmp_path, container):
    path = tmp_path / "cut"
    WRITERS[container](dataset(), path)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(InputError, match="truncated"):
        read_source(path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"channels": ["ECE2"]}, "Did you mean 'ECE02'"),
        ({"bad_channels": ["x"]}, "source.bad_channels names 'x'"),
        ({"time_range": [3, 4]}, "covers 0 to 0.005 s"),
        ({"dark_window": [0, 0.001]}, "for ECEI data"),
    ],
)
def test_a_selection_that_misses_is_refused(tmp_path, settings, message):
    path = write_npz(tmp_path / "in.npz", SIGNAL, channel=["ECE01", "ECE02", "ECE03"])
    with pytest.raises(InputError, match=message):
        read_source(path, **settings)


def test_hdf5_links_are_followed_and_the_nearest_time_is_taken(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["time"], file["raw/ece"], file["raw/clock"] = TIME * 7, SIGNAL, TIME * 1e3
        file["raw/clock"].attrs["unit"] = "ms"
        for name, target in {
            "signal": "/raw/ece",
            "time": "/raw/clock",
            "up": "/",
            "x": "/no",
        }.items():
            file[f"diag/{name}"] = h5py.SoftLink(target)
    diagnostic, _, samples = read_source(tmp_path / "in.h5", variable="diag/signal")
    assert diagnostic.sample_rate == FS
    np.testing.assert_array_equal(samples, SIGNAL)


def test_names_come_from_the_other_dimension_and_netcdfs_default_fill_is_nan(tmp_path):
    signal = np.where(np.arange(2500) < 2400, SIGNAL, np.float32(9.96921e36))
    dataset(signal).rename(channel="probe").to_netcdf(tmp_path / "in.nc", engine="h5netcdf")
    diagnostic, _, samples = read_source(tmp_path / "in.nc")
    assert diagnostic.channels == tuple(NAMES)
    np.testing.assert_array_equal(samples, np.where(np.arange(2500) < 2400, SIGNAL, np.nan))


@pytest.mark.parametrize(
    "layout", [{"chunks": (3, 500)}, {"chunks": (1, 200), "shards": (3, 1000)}]
)
def test_a_zarr_array_with_a_file_missing_gets_a_warning(tmp_path, layout):
    LABELLED["zarr3"](dataset(), tmp_path / "in.zarr", encoding={"signal": layout})
    assert read_source(tmp_path / "in.zarr")[0].notes == ()
    (tmp_path / "in.zarr/signal/c/0/1").unlink()
    assert "have no file" in read_source(tmp_path / "in.zarr")[0].notes[0]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("index", [np.s_[:, 5:9], np.s_[3:60, :], np.s_[7:8, 30:], np.s_[9:9, :]])
def test_a_mapped_file_is_read_a_few_rows_at_a_time(order, index):
    values, shapes = np.arange(70 * 50).reshape(70, 50), []

    def read(part):
        shapes.append(values[part].shape)
        return values[part]

    as_if_huge = 2**20
    found = in_pieces(read, values.shape, as_if_huge, order)(index)
    np.testing.assert_array_equal(found, values[index], strict=True)
    assert max(shape[order == "F"] for shape in shapes) <= 16
