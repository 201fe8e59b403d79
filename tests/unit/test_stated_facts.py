"""What a file states of its times, units and gains is followed, or else warned of."""

import re

import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr

import intershot
from intershot import InputError
from support.inputs import FS, read_source
from support.lab_files import TIME, WAVE, N, assert_reads, write_hdf5, write_netcdf

A, B = WAVE[:2]
LATE = TIME + 4 / FS
ALIGNED = np.array([np.r_[A, [np.nan] * 4], np.r_[[np.nan] * 4, B]])
COUNTS = (1000 * WAVE[:2]).astype("i2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in"


def write_matlab(path, variables):
    scipy.io.savemat(path, variables, appendmat=False)
    return path


def write_folder(path):
    path.mkdir()
    np.savez(path / "a.npz", x=TIME, y=A)
    np.savez(path / "b.npz", x=LATE, y=B)
    return path


def samples_of(shot):
    return shot.signal.values[0, :, : shot.n_samples.values[0]]


UNUSUAL_TIMES = {
    "dimensions": lambda path: write_netcdf(
        path, {"a": ("n", A), "b": ("m", B)}, {"n": TIME, "m": LATE}
    ),
    "glued": lambda path: write_hdf5(path, {"a": A, "b": B, "ta": TIME, "tb": LATE}),
    "suffixed": lambda path: write_hdf5(path, {"a": A, "b": B, "time": TIME, "b_dim0": LATE}),
    "structs": lambda path: write_matlab(
        path, {"a": {"data": A, "dim": TIME}, "b": {"data": B, "dim": LATE}}
    ),
    "files": write_folder,
}


@pytest.mark.parametrize("rate", [None, FS])
@pytest.mark.parametrize("layout", UNUSUAL_TIMES)
def test_own_times_of_unusual_names_are_aligned_with_or_without_a_rate(path, layout, rate):
    assert_reads(UNUSUAL_TIMES[layout](path), ALIGNED, "ab", note="padded", sample_rate=rate)


def test_a_vector_of_any_name_that_rises_at_the_rate_is_the_time(path):
    assert_reads(write_hdf5(path, {"data": WAVE, "clock": TIME}), sample_rate=FS)


def test_the_rate_tells_the_units_of_own_times(path):
    write_hdf5(path, {"a": A, "b": B, "time_a": 1e3 * TIME, "time_b": 1e3 * LATE})
    assert_reads(path, ALIGNED, note="padded", sample_rate=FS)


def test_a_nearer_statement_of_time_wins_or_is_ambiguous(path):
    write_hdf5(path, {"time": 10 * TIME, "g/data": WAVE, "g/dim": TIME})
    assert_reads(path, note="taken from 'g/dim'")
    cell = np.empty(1, object)
    cell[0] = TIME
    assert_reads(write_matlab(path, {"time": 10 * TIME, "g": {"data": WAVE.T, "dim": cell}}))
    for far in (10 * TIME, TIME - 1):
        write_hdf5(path, {"time": far, "g/data": WAVE}, {"g/data": {"dt": 2e-6, "t0": 1.5}})
        assert_reads(path, note="nearer")
        assert_reads(path, note="nearer", sample_rate=FS)
    write_hdf5(path, {"time": 10 * TIME, "g/data": WAVE, "g/clock": TIME})
    with pytest.raises(InputError, match="one of them: time, g/clock"):
        read_source(path)


@pytest.mark.parametrize("common", [{"time": TIME}, {"fs": FS}], ids=["time", "rate"])
@pytest.mark.parametrize(
    ("starts", "t_start"),
    [((1.5, LATE[0]), 1.5), (("2024-01-01T12:00:00", "2024-01-01T12:00:00.000008"), 0)],
)
def test_channels_start_at_their_own_starts(path, common, starts, t_start):
    attributes = {name: {"StartTime": start} for name, start in zip("ab", starts, strict=True)}
    write_hdf5(path, {"a": A, "b": B} | common, attributes)
    assert_reads(path, ALIGNED, t_start=t_start, note="padded")


@pytest.mark.parametrize("name", ["trigger_time", "TOffset", "start", "x0"])
def test_delays_are_warned_of_if_they_differ(path, name):
    for late, note in ((2.0, f"'{name}' is not applied"), (1.0, None)):
        write_hdf5(path, {"a": A, "b": B, "time": TIME}, {"a": {name: 1.0}, "b": {name: late}})
        assert_reads(path, WAVE[:2], note=note)


def test_a_time_that_is_passed_over_is_warned_of(path):
    write_hdf5(path, {"a/y": A, "a/time": TIME, "b/y": B, "b/time": LATE})
    assert_reads(path, WAVE[:2], note="its own time 'b/time'", time_variable="a/time")
    write_hdf5(path, {"a": A, "b": B, "time": TIME, "time_late": LATE})
    assert_reads(path, WAVE[:2], note="'time_late' starts elsewhere")
    assert_reads(path, WAVE[:2], time_variable="time")


@pytest.mark.parametrize(
    ("arrays", "attributes"),
    [
        *(
            ({"time": 1e3 * TIME, name: "ms"}, {})
            for name in ("t_units", "TimeUnits", "tunit", "xunits")
        ),
        ({"time": 1e3 * TIME}, {"time": {"long_name": "Time [ms]"}}),
        ({"time": TIME}, {"time": {"long_name": "Time, every 2 us"}, "/": {"xunits": "m"}}),
        ({"TimeMs": 1e3 * TIME}, {}),
        ({}, {"signal": {"SampleRate": 500, "SampleRateUnit": "kHz", "t0": 1.5}}),
        ({}, {"signal": {"fs": FS, "t0": 1500, "time_units": "ms"}}),
        ({}, {"signal": {"sample_rate": "500 kHz", "t0": "1500 ms"}}),
    ],
)
def test_units_however_they_are_stated(path, arrays, attributes):
    assert_reads(write_hdf5(path, {"signal": WAVE} | arrays, attributes))


def test_a_start_without_the_steps_units_is_warned_of(path):
    write_hdf5(path, {"signal": WAVE}, {"signal": {"dt": 2e-3, "dt_units": "ms", "t0": 1500}})
    assert_reads(path, t_start=1500, note="set source.time_units=ms")
    assert_reads(path, time_units="ms")


def test_whole_nanoseconds_since_1970_are_exact(path):
    time = 1_539_000_000_123_456_789 + 2000 * np.arange(N)
    write_hdf5(path, {"a/y": A, "a/t_ns": time, "b/y": B, "b/t_ns": time + 8000})
    np.testing.assert_array_equal(read_source(path)[2], ALIGNED)
    write_hdf5(path, {"a/y": A, "a/t_ns": time, "b/y": B, "b/t_ns": time + 100})
    with pytest.raises(InputError, match=r"\(0.05 samples\)"):
        read_source(path)


@pytest.mark.parametrize(("start", "rate"), [(10, 2e6), (3.3, 5e6), (50, 5e5), (10, 1_953_125)])
def test_short_float32_times_give_the_round_rate_that_wrote_them(path, start, rate):
    write_hdf5(path, {"signal": WAVE, "time": np.float32(start + np.arange(N) / rate)})
    assert read_source(path)[0].sample_rate == pytest.approx(rate, 0 if rate % 10 == 0 else 3e-4)


def test_one_missing_sample_among_float32_times_is_a_gap(path):
    counts = np.arange(N) + (np.arange(N) >= 2000)
    write_hdf5(path, {"signal": WAVE, "time": np.float32(10 + counts / FS)})
    diagnostic, spans, _ = read_source(path)
    assert (diagnostic.sample_rate, [span.start for span in spans]) == (FS, [0, 2000])


def test_a_time_range_selects_an_even_part(path):
    times = np.r_[TIME[:2000], 2 + np.arange(2000) / 5e4]
    write_hdf5(path, {"signal": WAVE, "time": times})
    with pytest.raises(InputError, match=r"source\.time_range"):
        read_source(path)
    assert_reads(path, WAVE[:, :2000], time_range=[0, 1.9])
    assert_reads(path, WAVE[:, 2000:], t_start=2, rate=5e4, time_range=[1.9, 3])
    write_hdf5(path, {"signal": WAVE, "time": np.r_[TIME[:3000], np.zeros(1000)]})
    assert_reads(path, WAVE[:, :3000], note="The last 1,000 samples are left out")


@pytest.mark.parametrize("arrange", [np.column_stack, np.vstack])
def test_a_matrix_whose_first_column_is_the_time(path, arrange):
    write_matlab(path, {"data": arrange([TIME, *WAVE])})
    with pytest.raises(InputError, match='"column 1"'):
        read_source(path)
    assert_reads(path, time_variable="column 1")


def test_fast_signals_are_not_taken_for_slow_ones_in_silence(path):
    write_hdf5(path, {"b": WAVE, "ip": A[:1000], "time": 4 * TIME[:1000]})
    assert_reads(path, t_start=0, sample_rate=FS)
    variables = {"b": (("coil", "n"), WAVE), "ip": ("time", A[:1000])}
    write_netcdf(path, variables, {"time": 4 * TIME[:1000]}, {"dt": 4 / FS})
    assert_reads(path, t_start=0, rate=FS / 4, note="meant for another signal", variable="b")
    write_hdf5(path, {"ch1": A, "ch2": B[::2], "time": TIME})
    assert "ch2 did not stop early but had a lower sample rate" in read_source(path)[0].notes[0]
    assert_reads(path, [A], channels=["ch1"])


def test_a_step_that_is_given_for_the_rate_is_warned_of():
    with pytest.warns(UserWarning, match="set source.sample_rate to 500000"):
        intershot.analyse(WAVE, 2e-6)


@pytest.mark.parametrize("name", ["gain", "ScaleFactor", "slope", "volts_per_count"])
def test_a_gain_is_warned_of_until_it_is_named(path, name):
    arrays = {"a": COUNTS[0], "b": COUNTS[1], "time": TIME}
    write_hdf5(path, arrays, {"a": {name: 0.5}, "b": {name: 4.0}})
    assert_reads(path, COUNTS, note=f"set source.gain_variable={name}")
    assert_reads(path, COUNTS * [[0.5], [4]], gain_variable=name)
    write_hdf5(path, {"signal": COUNTS, "time": TIME, name: [0.5, 4]})
    assert_reads(path, COUNTS * [[0.5], [4]], gain_variable=name)
    with pytest.raises(InputError, match="has no gain 'other'"):
        read_source(path, gain_variable="other")


def test_keysights_gains_apply(path):
    axis = {"XInc": 2e-6, "XOrg": 1.5}
    groups = {"1": axis | {"YInc": 0.5, "YOrg": 1.0}, "2": axis | {"YInc": 4.0, "YOrg": 0.0}}
    write_hdf5(path, {"1/data": COUNTS[0], "2/data": COUNTS[1]}, groups)
    assert_reads(path, COUNTS * [[0.5], [4]] + [[1], [0]])
    assert_reads(path, COUNTS, gain_variable="none")


def test_the_advice_for_a_quiet_camera_works():
    time = TIME - 1.502
    current = 1e-6 * (0.5 + (time > 0) * (2 + 0.02 * WAVE) + 1e-3 * WAVE[::-1])
    settings = {"source.normalise": True, "source.dark_window": [-0.002, -0.001]}
    settings["source.time_range"] = [0.001, 0.006]
    with pytest.warns(UserWarning, match="volts_per_unit") as caught:
        assert intershot.analyse(
            {"signal": current, "time": time}, None, settings
        ).channel_flags.all()
    settings["source.volts_per_unit"] = re.search(r"unit=(\S+)\.", str(caught[0].message))[1]
    assert not intershot.analyse(
        {"signal": current, "time": time}, None, settings
    ).channel_flags.any()


@pytest.mark.parametrize("order", [("R", "z", "time"), ("z", "R", "time"), ("time", "R", "z")])
def test_a_square_cameras_dimensions_place_its_pixels(order):
    axes = xr.Dataset(coords={"R": [1.0, 1.1], "z": [0.0, 0.3]})
    shot = intershot.analyse((axes.R + axes.z + xr.DataArray(A, {"time": TIME})).transpose(*order))
    np.testing.assert_allclose(samples_of(shot)[:, 0] - A[0], shot.R + shot.z)


@pytest.mark.parametrize(
    "data",
    [
        {"a": A, "b": B, "time_a": TIME, "time_b": LATE},
        {"a": {"data": A, "time": TIME}, "b": {"data": B, "time": LATE}},
        {"a": pd.Series(A), "b": pd.Series(B, np.arange(N) + 4)},
    ],
    ids=["flat", "nested", "index"],
)
def test_own_times_in_a_dict(data):
    with pytest.warns(UserWarning, match="missing"):
        np.testing.assert_array_equal(samples_of(intershot.analyse(data, FS)), ALIGNED)


def test_rows_that_pandas_dropped_are_missing():
    frame = pd.DataFrame({"a": A})
    with pytest.warns(UserWarning, match="placed by their index"):
        samples = samples_of(intershot.analyse(frame.drop(range(20, 30)), FS))
    np.testing.assert_array_equal(samples[0], np.r_[A[:20], [np.nan] * 10, A[30:]])
    np.testing.assert_array_equal(samples_of(intershot.analyse(frame[101::2], FS))[0], A[101::2])


def test_a_valid_range_does_not_outlive_arithmetic(path):
    array = xr.DataArray(A, {"time": TIME}, attrs={"valid_range": [-2.0, 2.0]})
    array.to_netcdf(path, engine="h5netcdf")
    scaled = (1000 * xr.load_dataarray(path, engine="h5netcdf")).assign_attrs(array.attrs)
    with pytest.warns(UserWarning, match="outside its valid range"):
        np.testing.assert_array_equal(samples_of(intershot.analyse(scaled))[0], 1000 * A)


def test_a_folder_with_a_file_of_times(path):
    path.mkdir()
    for name, values in (("ch1", A), ("ch2", B), ("time", TIME)):
        np.save(path / name, values)
    assert_reads(path, WAVE[:2], ["ch1", "ch2"], note="taken from time.npy")
    assert_reads(path, WAVE[:2], time_variable="time")
    assert_reads(path, WAVE[:2], sample_rate=FS)


def test_a_folder_with_a_zarr_store_for_each_channel(path):
    for name, values, time in (("a", A, TIME), ("b", B, LATE)):
        dataset = xr.Dataset({"signal": ("time", values)}, {"time": time})
        dataset.to_zarr(path / f"{name}.zarr", consolidated=False)
    assert_reads(path, ALIGNED, "ab", note="padded")
