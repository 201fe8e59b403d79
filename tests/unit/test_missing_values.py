"""Missing values and gains, against what the netCDF4 library reads."""

import h5py
import numpy as np
import pytest

from intershot import InputError
from intershot.pipelines.readers.containers import variable
from support.inputs import read_source
from support.lab_files import TIME, WAVE, N, assert_reads, write_hdf5

netCDF4 = pytest.importorskip("netCDF4")
FORMATS = ["NETCDF3_CLASSIC", "NETCDF4"]


def write(path, dtype, attributes=None, *, form="NETCDF4", n_written=N, unlimited=False):
    """Write counts with a few outliers. The last channel ends after `n_written` samples."""
    attributes = dict(attributes or {})
    counts = np.rint(20 * WAVE + 50 * (dtype[0] == "u"))
    counts[2, 2000:2050], counts[1, 100] = (120 if dtype[0] == "u" else -99), 110
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("time", None if unlimited else N)
        file.createDimension("channel", 4)
        file.createVariable("time", "f8", ("time",))[:] = TIME
        fill = attributes.pop("_FillValue", None)
        signal = file.createVariable("signal", dtype, ("time", "channel"), fill_value=fill)
        signal.set_auto_maskandscale(False)
        signal.setncatts(attributes)
        n_others = n_written if unlimited else N
        signal[:n_others, :3], signal[:n_written, 3] = (
            counts.T[:n_others, :3],
            counts[3, :n_written],
        )
    return path


def reference(path):
    with netCDF4.Dataset(path) as file:
        return file["signal"][:].astype(np.float64).filled(np.nan).T


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("f4", {"valid_range": np.float32([-50, 50])}),
        ("f4", {"valid_range": np.float64([-50, 50])}),
        ("f8", {"valid_min": -50.0}),
        ("i2", {"valid_max": np.int16(50)}),
        ("i2", {"valid_range": np.int16([-50, 200]), "valid_max": np.int16(0)}),
        ("i2", {"valid_range": np.int16([-50, 50]), "scale_factor": 10.0, "add_offset": 1e3}),
        ("i4", {"missing_value": np.int32([-99, 110])}),
        ("i2", {"_FillValue": -99, "missing_value": np.int16(110)}),
        ("i1", {"_Unsigned": "true", "valid_range": np.int8([1, -10])}),
        ("i2", {"_Unsigned": "true", "_FillValue": -99}),
    ],
    ids=str,
)
def test_stated_marks(tmp_path, form, dtype, attributes):
    path = write(tmp_path / "in.nc", dtype, attributes, form=form)
    wanted = reference(path)
    assert np.isnan(wanted).any()
    assert_reads(path, wanted)


@pytest.mark.parametrize("unlimited", [False, True])
@pytest.mark.parametrize("attributes", [{}, {"scale_factor": 0.5}, {"_FillValue": 77}], ids=str)
@pytest.mark.parametrize(
    ("form", "dtype"),
    [(form, dtype) for form in FORMATS for dtype in ("i2", "i4", "f4")] + [("NETCDF4", "u2")],
)
def test_what_was_never_written(tmp_path, form, dtype, attributes, unlimited):
    options = {"form": form, "n_written": 3000, "unlimited": unlimited}
    path = write(tmp_path / "in.nc", dtype, attributes, **options)
    wanted = reference(path)
    assert np.isnan(wanted[3, 3000:]).all()
    assert_reads(path, wanted)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("attributes", [{}, {"valid_range": np.int16([-200, 200])}], ids=str)
def test_integers_stay_integers_if_none_is_missing(tmp_path, form, attributes):
    path = write(tmp_path / "in.nc", "i2", attributes, form=form)
    assert assert_reads(path, reference(path)).dtype == np.int16


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "options", [{"n_written": 3000}, {"attributes": {"valid_min": np.int16(-50)}}], ids=str
)
def test_a_file_that_is_searched_in_pieces_has_its_padding_and_limits(
    tmp_path, monkeypatch, form, options
):
    monkeypatch.setattr(variable, "_VALUES_AT_ONCE", 700)
    path = write(tmp_path / "in.nc", "i2", form=form, **options)
    assert_reads(path, reference(path))


def test_one_default_fill_in_the_middle_of_a_large_file_is_missing(tmp_path):
    n_samples, middle = 2**24 + 1000, 2**23 + 5
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("channel", 4)
        file.createDimension("sample", n_samples)
        file.fs = 1e6
        signal = file.createVariable("signal", "i2", ("channel", "sample"))
        signal[:] = np.ones((1, n_samples), "i2")
        signal[2, middle] = np.ma.masked
    assert (tmp_path / "in.nc").stat().st_size > 2**27
    samples = read_source(tmp_path / "in.nc", time_range=[(middle - 3.5) / 1e6, 8.39])[2]
    assert np.argwhere(np.isnan(samples)).tolist() == [[2, 3]]
    (tmp_path / "in.nc").unlink()


def test_a_limit_that_the_type_cannot_hold_is_ignored_with_a_warning(tmp_path):
    path = write(tmp_path / "in.nc", "i2", {"valid_range": [-0.5, 0.5]})
    with pytest.warns(UserWarning, match="cannot be safely cast"):
        wanted = reference(path)
    assert_reads(path, wanted, note="valid_range of 'signal' is not applied")


def test_samples_whose_times_were_never_written_are_left_out(tmp_path):
    path = write_hdf5(
        tmp_path / "in", {"signal": WAVE, "time": np.where(TIME[3000] > TIME, TIME, np.nan)}
    )
    assert_reads(path, WAVE[:, :3000], note="The last 1,000 samples are left out")


@pytest.mark.parametrize(("fill", "is_missing"), [(-9e40, True), (-999, True), (-1, False)])
def test_hdf5s_own_fill_value(tmp_path, fill, is_missing):
    with h5py.File(tmp_path / "in", "w") as file:
        file["time"] = TIME
        file.create_dataset("signal", (4, N), "f8", fillvalue=fill)[:, :3000] = WAVE[:, :3000]
    rest = np.nan if is_missing else fill
    assert_reads(tmp_path / "in", np.where(np.arange(N) < 3000, WAVE, rest))


def test_hdf5_blocks_that_were_never_written_get_a_warning(tmp_path):
    with h5py.File(tmp_path / "in", "w") as file:
        file["time"] = TIME
        file.create_dataset("signal", (4, N), "f8", chunks=(4, 500))[:, :3000] = WAVE[:, :3000]
    assert_reads(tmp_path / "in", WAVE * (np.arange(N) < 3000), note="never written")


GAINS, OFFSETS = np.array([1e-3, 2e-3, 4e-3, 1e-4]), np.array([0, 1, 2, 3.0])
COUNTS = (WAVE / GAINS[:, None]).astype("i2")


@pytest.mark.parametrize(
    "arrange",
    [np.asarray, np.transpose, lambda it: it[np.newaxis], lambda it: it.reshape(2, 2, N)],
)
def test_each_channel_has_its_own_gain_and_offset(tmp_path, arrange):
    packing = {"signal": {"scale_factor": GAINS, "add_offset": OFFSETS}}
    path = write_hdf5(tmp_path / "in", {"signal": arrange(COUNTS), "time": TIME}, packing)
    wanted = COUNTS * GAINS[:, None] + OFFSETS[:, None]
    names = assert_reads(path, wanted).channels
    assert_reads(path, wanted[[1, 3]], channels=[names[1], names[3]])


def test_gains_that_fit_no_axis_are_refused(tmp_path):
    packing = {"signal": {"scale_factor": GAINS[:3]}}
    with pytest.raises(InputError, match="scale_factor of 'signal' has 3 values"):
        read_source(write_hdf5(tmp_path / "in", {"signal": COUNTS, "time": TIME}, packing))


def test_gains_in_a_variable_are_not_passed_over_in_silence(tmp_path):
    path = write_hdf5(tmp_path / "in", {"signal": COUNTS, "time": TIME, "gain": GAINS})
    assert_reads(path, COUNTS, note="'gain' is not applied")
