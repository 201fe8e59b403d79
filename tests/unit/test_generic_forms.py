"""Generic files as they are really saved, against the clean file's results."""

import struct

import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr

from intershot import InputError
from support.inputs import FS, correlated_noise, read_source, write_npz
from support.results import assert_same_results, results_of

# Whole numbers, so that every type holds them exactly.
SIGNAL = np.rint(100 * correlated_noise(3, 3000))
TIME = 1.5 + np.arange(3000) / FS
NAMES = ["\u03b2 2", "\ucc44\ub110", "\u00e9lectron"]
SMALL = {"source.chunk_size": 1000, "stft.nfft": 64}


def small_results(path, settings=None):
    return results_of(path, SMALL | (settings or {}))


@pytest.fixture
def clean(tmp_path):
    def results(signal=SIGNAL, t_start=1.5, **more):
        return small_results(write_npz(tmp_path / "clean.npz", signal, t_start=t_start, **more))

    return results


@pytest.fixture
def saved(tmp_path):
    def save(arrays):
        np.savez(tmp_path / "in.npz", **arrays)
        return tmp_path / "in.npz"

    return save


@pytest.mark.parametrize(
    ("arrays", "t_start"),
    [
        ({"signal": SIGNAL.T, "time": TIME}, 1.5),
        ({"signal": np.asfortranarray(SIGNAL).astype(">i2"), "time": TIME}, 1.5),
        ({"signal": SIGNAL[np.newaxis], "time": TIME[:, np.newaxis]}, 1.5),
        ({"signal": SIGNAL, "time": TIME.astype(np.float32)}, 1.5),
        ({"signal": SIGNAL, "time_ms": TIME * 1e3}, 1.5),
        ({"signal": SIGNAL, "t_us": np.arange(3000) * 2 + 1_500_000}, 1.5),
        ({"signal": SIGNAL, "time": np.datetime64("2026-01-05", "us") + np.arange(3000) * 2}, 0),
        (
            {
                "signal": SIGNAL,
                "time": np.timedelta64(1500, "ms") + np.arange(3000) * np.timedelta64(2, "us"),
            },
            1.5,
        ),
        ({"signal": SIGNAL, "fs": FS}, 0),
        ({"signal": SIGNAL.T, "sample_rate_kHz": [500], "t0": 1.5}, 1.5),
        ({"signal": SIGNAL, "time": np.arange(3000), "Fs": FS}, 0),
        ({"signal": SIGNAL, "time": np.arange(3000) + 500_000, "fs": FS, "t0_ms": 500}, 1.5),
        ({"signal": SIGNAL, "time": TIME * 1e3, "time_units": "ms"}, 1.5),
        ({"signal": SIGNAL, "fs": 500, "fs_units": "kHz", "t0": 1.5, "t0_unit": "seconds"}, 1.5),
        ({"data": SIGNAL, "t": TIME, "gain": np.ones((3, 2))}, 1.5),
        ({"Signal": SIGNAL, "Time": TIME, "current": TIME * 0}, 1.5),
        ({"arr_0": SIGNAL, "arr_1": TIME}, 1.5),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_plain_arrays(saved, clean, arrays, t_start):
    assert_same_results(small_results(saved(arrays)), clean(t_start=t_start))


@pytest.mark.parametrize(
    ("time", "units", "t_start"),
    [
        (TIME * 1e3, "ms", 1.5),
        (TIME * 1e6, "\u00b5s", 1.5),
        ((TIME * 1e3).astype(np.float32), "[ms]", 1.5),
        (np.arange(3000) * 2000 + 17 * 10**17, "nanoseconds since 1970-01-01", 1.7e9),
    ],
)
def test_time_with_units(tmp_path, clean, time, units, t_start):
    data = xr.Dataset({"te": (("t", "probe"), SIGNAL.T)}, {"t": ("t", time, {"units": units})})
    data.to_netcdf(tmp_path / "in.nc", engine="h5netcdf")
    found = small_results(tmp_path / "in.nc")
    assert_same_results(found, clean(), but=["t_start"])
    assert found["t_start"][0] == pytest.approx(t_start)


@pytest.mark.parametrize("holder", ["ece", "ece/raw", "ece/raw/data"])
@pytest.mark.parametrize("container", [h5py.File, zarr.open_group])
def test_the_nearest_sample_rate_holds(tmp_path, clean, holder, container):
    file = container(tmp_path / "in", mode="w")
    file["ece/raw/data"], file["fs"], file["time"] = SIGNAL, np.array([1e3]), np.arange(100.0)
    file.attrs["sample_rate"] = 2e3
    file[holder].attrs.update({"sampling_rate": FS, "t_start": 1.5})
    del file
    assert_same_results(small_results(tmp_path / "in"), clean())


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_array_by_itself(tmp_path, clean, version):
    zarr.create_array(tmp_path / "in", data=SIGNAL, zarr_format=version).attrs["fs"] = FS
    assert_same_results(small_results(tmp_path / "in"), clean(t_start=0))


@pytest.mark.parametrize(("rate", "note"), [(FS, ""), (1e6, "The first is used")])
def test_the_signals_own_coordinate_is_its_time_beside_a_rate(tmp_path, clean, rate, note):
    time = ("zeit", TIME * 1e3, {"units": "ms"})
    data = xr.Dataset({"te": (("probe", "zeit"), SIGNAL)}, {"zeit": time}, {"fs": rate})
    data.to_netcdf(tmp_path / "in.nc", engine="scipy")
    found = small_results(tmp_path / "in.nc")
    assert_same_results(found, clean())
    assert found["notes"].partition(":")[0] == note


def test_float32_time_hides_no_gap_of_a_few_of_its_steps(saved):
    time = 60 + (np.arange(3000) + 10 * (np.arange(3000) >= 1500)) / FS
    spans = read_source(saved({"signal": SIGNAL, "time": time.astype(np.float32)}))[1]
    assert [span.n_samples for span in spans] == [1500, 1500]
    assert spans[1].t_start == np.float32(time[1500])


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_packed_values_and_a_stretch_of_fill_values(tmp_path, clean, engine):
    signal = SIGNAL / 4 + 7
    signal[1, 1200:1300] = np.nan
    packing = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 7.0, "_FillValue": -32768}
    data = xr.Dataset({"signal": (("channel", "time"), signal)}, {"time": TIME})
    data.to_netcdf(tmp_path / "in.nc", engine=engine, encoding={"signal": packing})
    found, whole = small_results(tmp_path / "in.nc"), clean(SIGNAL / 4 + 7)
    assert_same_results(found, clean(signal))
    is_lost = np.zeros((3, 6), bool)
    is_lost[1, [1, 3, 4]] = True
    assert (found["coherence"][is_lost] == -32768).all()
    np.testing.assert_array_equal(found["coherence"][~is_lost], whole["coherence"][~is_lost])


@pytest.mark.parametrize("shape", [(3000,), (1, 3000), (3000, 1)])
def test_a_single_channel(saved, clean, shape):
    found = small_results(saved({"probe": SIGNAL[0].reshape(shape), "time": TIME}))
    assert_same_results(found, clean(SIGNAL[:1]))


def save_matlab(version):
    def save(path, arrays):
        if version == "7.3":
            hdf5storage.savemat(str(path), arrays, format="7.3", store_python_metadata=False)
        else:
            scipy.io.savemat(path, arrays, format=min(version, "5"), do_compression=version == "7")
        return path

    return save


MATLAB = {version: save_matlab(version) for version in ("4", "5", "7", "7.3")}


@pytest.mark.parametrize("version", MATLAB)
@pytest.mark.parametrize(
    "arrays",
    [
        {"signal": SIGNAL, "time": TIME[np.newaxis]},
        {"data": SIGNAL.T.astype(np.int16), "t": TIME[:, np.newaxis]},
        {"x": SIGNAL.astype(np.float32), "Fs": FS, "t0": 1.5},
    ],
    ids=",".join,
)
def test_matlab(tmp_path, clean, version, arrays):
    assert_same_results(small_results(MATLAB[version](tmp_path / "in.mat", arrays)), clean())


@pytest.mark.parametrize("version", ["5", "7", "7.3"])
def test_a_matlab_struct_with_a_cell_array_of_names(tmp_path, clean, version):
    positions = {"R": np.array([2.0, 2.1, 2.2]), "z": np.array([0.0, 0.1, 0.2])}
    fields = {"Te": SIGNAL.T, "time": TIME, "names": np.array(NAMES, object), **positions}
    path = MATLAB[version](tmp_path / "in.mat", {"ece": fields, "comment": "shot 7"})
    wanted = clean(channel=NAMES, **positions)
    assert_same_results(small_results(path), wanted)
    assert_same_results(small_results(path, {"source.variable": "ece.Te"}), wanted)


@pytest.mark.parametrize("version", MATLAB)
def test_matlabs_complex_samples_and_truncated_files(tmp_path, clean, version):
    path = MATLAB[version](tmp_path / "in.mat", {"time": TIME, "iq": 5 + 1j * SIGNAL})
    assert_same_results(small_results(path, {"source.complex_part": "imag"}), clean())
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(InputError, match="truncated"):
        small_results(path, {"source.complex_part": "imag"})


@pytest.mark.parametrize(("n_samples", "dtype"), [(3000, np.float64), (300, np.int16)])
def test_a_large_double_matrix_that_matlab_saved_as_integers_is_double(tmp_path, n_samples, dtype):
    """A small one keeps the type of its bytes, which is what existing stores of it hold."""
    path = MATLAB["5"](tmp_path / "in.mat", {"x": SIGNAL[:, :n_samples].astype("i2"), "fs": FS})
    content, class_at, int16, double = bytearray(path.read_bytes()), 144, 10, 6
    assert struct.unpack_from("=I", content, class_at) == (int16,)
    struct.pack_into("=I", content, class_at, double)
    path.write_bytes(content)
    expected = SIGNAL[:, :n_samples].astype(dtype)
    np.testing.assert_array_equal(read_source(path)[2], expected, strict=True)


@pytest.mark.parametrize("version", ["5", "7"])
def test_a_mat_5_file_that_is_cut_in_an_unused_variable_is_refused(tmp_path, version):
    arrays = {"signal": SIGNAL, "time": TIME, "unused": correlated_noise(2, 2000)}
    path = MATLAB[version](tmp_path / "in.mat", arrays)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(InputError, match="the file is truncated"):
        read_source(path)


@pytest.mark.parametrize("version", MATLAB)
def test_a_complex_matlab_vector_is_not_taken_for_the_time(tmp_path, clean, version):
    arrays = {"signal": SIGNAL, "iq": TIME + 1j, "clock": TIME}
    assert_same_results(small_results(MATLAB[version](tmp_path / "in.mat", arrays)), clean())


UNEVEN = TIME + np.sin(np.arange(3000) / 100) / FS


@pytest.mark.parametrize(
    ("arrays", "cause", "key", "value"),
    [
        ({"a": 0 * SIGNAL, "b": SIGNAL, "time": TIME}, "several that could be", "variable", "b"),
        ({"signal": SIGNAL, "t": TIME, "tt": 2 * TIME}, "could be the time", "time_variable", "t"),
        ({"signal": SIGNAL, "t0": 1.5}, "no sample rate", "sample_rate", FS),
        ({"signal": SIGNAL, "time": UNEVEN}, "not evenly spaced", "sample_rate", FS),
        ({"signal": SIGNAL, "time": TIME[::-1]}, "runs backwards", "sample_rate", FS),
        ({"signal": SIGNAL, "time": TIME * 1e3, "fs": FS}, "gives 500 Hz, and", "time_units", "MS"),
        ({"signal": SIGNAL + 1j, "time": TIME}, "complex", "complex_part", "real"),
        (
            {"signal": SIGNAL, "time": TIME, "channel": ["a", "b", "a"]},
            "duplicate channel names",
            "channel_names",
            "numbered",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguity_names_the_setting_that_settles_it(saved, clean, arrays, cause, key, value):
    with pytest.raises(InputError, match=cause) as caught:
        small_results(saved(arrays))
    assert f"source.{key}" in str(caught.value)
    assert_same_results(small_results(saved(arrays), {f"source.{key}": value}), clean())


def test_a_square_array_needs_its_time_axis(saved):
    square = correlated_noise(96, 96)
    path = saved({"signal": square.T, "time": TIME[:96]})
    with pytest.raises(InputError, match=r"is square.*source\.time_axis"):
        small_results(path)
    longer = write_npz(path.with_name("longer.npz"), np.hstack([square, square]), t_start=1.5)
    wanted = small_results(longer, {"source.chunk_size": 96, "source.max_chunks": 1})
    assert_same_results(small_results(path, {"source.time_axis": 0}), wanted)


@pytest.mark.parametrize(
    ("arrays", "note"),
    [
        ({"x": TIME}, "from 'x', as seconds, which gives 500000 Hz"),
        ({"time": TIME * 1e3}, "from 'time', as seconds, which gives 500 Hz from 1500 s"),
        ({"time": TIME, "R": [180, 190, 200]}, "'R' has no units and is taken as metres"),
    ],
)
def test_a_guess_is_said(saved, arrays, note):
    assert note in small_results(saved({"signal": SIGNAL} | arrays))["notes"]


@pytest.mark.parametrize("arrays", [{"time": TIME}, {"t": TIME, "Fs": FS}])
def test_what_is_clear_gets_no_warning(saved, arrays):
    assert small_results(saved({"signal": SIGNAL} | arrays))["notes"] == ""
