"""`intershot.analyse` takes data in the forms that users hold it in, or says what is wrong."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import xarray as xr

import intershot
from intershot import InputError
from intershot.pipelines.workflows import analyse as workflow
from support.inputs import FS, correlated_noise
from support.reference import TOLERANCE, assert_store_accurate

N = 20_000
SIGNAL = correlated_noise(3, N)
SIGNAL.flags.writeable = False
TIME = 2 + np.arange(N) / FS
DURATIONS = (np.arange(N) * 2000 + 2 * 10**9).astype("m8[ns]")
DATES = np.datetime64("2024-05-01T12:00") + DURATIONS
# These are neither in alphabetical nor in natural order.
NAMES = ["p10", "b", "p2"]
BY_NAME = dict(zip(NAMES, SIGNAL, strict=True))
NUMBERS = ["0", "1", "2"]


def labelled(time=TIME, **attributes):
    return xr.DataArray(SIGNAL, {"channel": NAMES, "time": time}, attrs=attributes)


def samples_of(shot):
    return np.hstack([it.signal.values[:, : it.n_samples.item()] for it in shot_chunks(shot)])


def shot_chunks(shot):
    return [shot.isel(time=index) for index in range(shot.sizes["time"])]


# Each has the data, the sample rate to give, and the expected names and start.
FORMS = {
    "array": (SIGNAL, FS, NUMBERS, 0),
    "array by time": (np.ascontiguousarray(SIGNAL.T), FS, NUMBERS, 0),
    "strided view": (np.repeat(SIGNAL, 2, axis=1)[:, ::2], FS, NUMBERS, 0),
    "big-endian": (SIGNAL.astype(">f8"), np.float32(FS), NUMBERS, 0),
    "nothing masked": (np.ma.array(SIGNAL), int(FS), NUMBERS, 0),
    "lists of channels": (SIGNAL.tolist(), FS, NUMBERS, 0),
    "lists of samples": (SIGNAL.T.tolist(), FS, NUMBERS, 0),
    "tuple of arrays": (tuple(SIGNAL), FS, NUMBERS, 0),
    "dict": (BY_NAME, FS, NAMES, 0),
    "dict of lists": ({name: it.tolist() for name, it in BY_NAME.items()}, FS, NAMES, 0),
    "dict of columns": ({name: it[:, None] for name, it in BY_NAME.items()}, FS, NAMES, 0),
    "dict by number": (dict(enumerate(SIGNAL)), FS, NUMBERS, 0),
    "dict with a time": (BY_NAME | {"time": TIME}, None, NAMES, 2),
    "dict with t_ms": (BY_NAME | {"t_ms": 1e3 * TIME}, None, NAMES, 2),
    "dict with dates": (BY_NAME | {"when": DATES}, None, NAMES, 0),
    "dict with a rate": (BY_NAME | {"fs": FS, "t_start": 2}, None, NAMES, 2),
    "dict as an NPZ": ({"signal": SIGNAL, "time": TIME, "channel": NAMES}, None, NAMES, 2),
    "dict of DataArrays": ({it: labelled().sel(channel=it) for it in NAMES}, None, NAMES, 2),
    "DataArray": (labelled(), None, NAMES, 2),
    "DataArray by time": (labelled().T.rename("Te"), None, NAMES, 2),
    "DataArray in Dask": (labelled().chunk(time=7000), None, NAMES, 2),
    "DataArray in ms": (labelled(xr.Variable("time", TIME * 1e3, {"units": "ms"})), None, NAMES, 2),
    "DataArray with a rate": (labelled(sample_rate=FS).drop_vars("time"), None, NAMES, 0),
    "bare DataArray": (xr.DataArray(SIGNAL), FS, NUMBERS, 0),
    "durations": (labelled(DURATIONS), None, NAMES, 2),
    "dates": (labelled(DATES), None, NAMES, 0),
    "dates in a zone": (labelled(pd.DatetimeIndex(DATES, tz="Asia/Seoul")), None, NAMES, 0),
    "Dataset": (labelled().to_dataset(name="Te"), None, NAMES, 2),
    "Dataset by channel": (
        labelled().assign_coords(channel=NUMBERS).to_dataset("channel"),
        None,
        NUMBERS,
        2,
    ),
    "DataFrame": (pd.DataFrame(BY_NAME, TIME), None, NAMES, 2),
    "DataFrame with a time": (pd.DataFrame(BY_NAME | {"time": TIME}), None, NAMES, 2),
    "DataFrame with dates": (
        pd.DataFrame(BY_NAME, pd.DatetimeIndex(DATES, tz="UTC")),
        None,
        NAMES,
        0,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_samples_names_and_times(form):
    data, sample_rate, names, t_start = FORMS[form]
    shot = intershot.analyse(data, sample_rate)
    assert shot.channel.values.tolist() == names
    assert shot.attrs["sample_rate"] == FS
    np.testing.assert_allclose(shot.t_start, [t_start, t_start + 0.02], rtol=0, atol=1e-12)
    np.testing.assert_array_equal(samples_of(shot), SIGNAL)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i2", "i8"])
def test_every_statistic_of_a_chunk_is_scipys(dtype):
    signal = (100 * SIGNAL[:, :15_000]).astype(dtype)
    shot = intershot.analyse(signal, FS)
    np.testing.assert_array_equal(samples_of(shot), signal)
    assert_store_accurate(shot, 0, signal[:, :10_000], FS)
    assert_store_accurate(shot, 1, signal[:, 10_000:], FS)


def test_the_average_of_one_chunk_is_the_root_of_scipys_coherence():
    shot = intershot.analyse(SIGNAL, FS, {"stft.nfft": 256, "source": {"chunk_size": N}})
    frequency, squared = scipy.signal.coherence(SIGNAL[0], SIGNAL[2], FS)
    mean = shot.intershot.average(0, 2)
    np.testing.assert_allclose(mean.frequency, frequency)
    np.testing.assert_allclose(mean.coherence, np.sqrt(squared), rtol=0, atol=TOLERANCE)


def test_large_chunks_go_through_threads_to_the_same_result():
    signal = correlated_noise(16, 30_000)
    shot = intershot.analyse(signal, FS)
    for chunk in range(3):
        part = signal[:, chunk * 10_000 : (chunk + 1) * 10_000]
        assert_store_accurate(shot, chunk, part, FS, pairs=[17])


@pytest.mark.parametrize("data", [SIGNAL[0], SIGNAL[0].tolist(), {"0": SIGNAL[0]}, [SIGNAL[0]]])
def test_a_single_channel(data):
    assert_store_accurate(intershot.analyse(data, FS), 0, SIGNAL[:1, :10_000], FS)


def test_units_and_positions_come_from_attributes_and_coordinates():
    where = {
        "R": ("channel", [180, 190, 200], {"units": "cm"}),
        "phi_deg": ("channel", [0, 90, 180]),
    }
    whole = labelled(units="eV").assign_coords(where)
    as_dict = {"R": [1.8, 1.9, 2], "phi_deg": [0, 90, 180]}
    as_dict |= {name: labelled(units="eV").sel(channel=name, drop=True) for name in NAMES}
    for data in whole, as_dict, {name: whole.sel(channel=name) for name in NAMES}:
        shot = intershot.analyse(data)
        assert shot.auto_power.units == "eV^2/Hz"
        np.testing.assert_allclose(shot.R, [1.8, 1.9, 2])
        np.testing.assert_allclose(shot.phi, [0, np.pi / 2, np.pi])


@pytest.mark.parametrize("names", [["x", "y", "z"], ["n", "T", "signal"], ["a/b", "c*", "d, e"]])
def test_no_name_takes_a_channel_out_of_a_dict(names):
    shot = intershot.analyse(dict(zip(names, SIGNAL, strict=True)), FS)
    assert shot.channel.values.tolist() == names
    assert shot.t_start[0] == 0
    np.testing.assert_array_equal(samples_of(shot), SIGNAL)


@pytest.mark.parametrize(
    "settings",
    [{"source.variable": "p*"}, {"source.variable": ["p10", "p2"]}, {"source.channels": "p10,p2"}],
)
def test_settings_select_among_a_dicts_channels(settings):
    np.testing.assert_array_equal(samples_of(intershot.analyse(BY_NAME, FS, settings)), SIGNAL[::2])


@pytest.mark.parametrize("form", ["nan", "masked", "masked integers", "masked in a list"])
def test_a_missing_sample_masks_only_its_channel_and_chunk(form):
    is_missing = np.zeros(SIGNAL.shape, bool)
    is_missing[1, 12_345] = True
    data = {
        "nan": np.where(is_missing, np.nan, SIGNAL),
        "masked": np.ma.array(SIGNAL, mask=is_missing),
        "masked integers": np.ma.array((1000 * SIGNAL).astype("i2"), mask=is_missing),
        "masked in a list": list(np.ma.array(SIGNAL, mask=is_missing)),
    }[form]
    shot = intershot.analyse(data, FS)
    assert shot.masked.values.tolist() == [[False, False, False], [False, True, False]]
    np.testing.assert_array_equal(np.isnan(samples_of(shot)), is_missing)
    assert shot.intershot.average(0, 1).coherence.notnull().all()


def test_a_short_channel_is_padded_with_a_warning_at_the_callers_line():
    with pytest.warns(UserWarning, match="padded as missing: 1") as caught:
        shot = intershot.analyse([SIGNAL[0], SIGNAL[1, :15_000]], FS)
    assert caught[0].filename == __file__
    assert shot.masked.values.tolist() == [[False, False], [False, True]]


@pytest.mark.parametrize("time", [TIME, DURATIONS, DATES], ids=["s", "durations", "dates"])
def test_channels_with_their_own_times_are_aligned(time):
    whole = xr.DataArray(SIGNAL[0], {"time": time})
    as_dict = {"whole": whole, "late": whole[4:]}
    for data in as_dict, xr.Dataset({"whole": whole, "late": whole[4:].rename(time="time_late")}):
        with pytest.warns(UserWarning, match="padded"):
            shot = intershot.analyse(data)
        np.testing.assert_array_equal(shot.signal[1], [SIGNAL[0, 10_000:]] * 2)


def test_a_camera_and_a_relative_fluctuation():
    frames = 100 + correlated_noise(6, N).reshape(2, 3, N)
    shot = intershot.analyse(frames, FS, {"source.normalise": True})
    first = frames.reshape(6, N)[:, :10_000]
    assert_store_accurate(shot, 0, first / first.mean(axis=1, keepdims=True) - 1, FS, pairs=[4])


def test_channels_on_different_clocks_are_refused():
    data = [xr.DataArray(SIGNAL[0], {"time": TIME + lag}) for lag in (0, 0.5 / FS)]
    with pytest.raises(InputError, match="not a whole number of samples"):
        intershot.analyse(data)


def test_the_result_outlives_changes_to_the_data_its_file_and_earlier_reads(tmp_path):
    signal = SIGNAL.copy()
    labelled().to_netcdf(tmp_path / "in.nc", engine="h5netcdf")
    with xr.open_dataarray(tmp_path / "in.nc", engine="h5netcdf") as on_disk:
        shots = [intershot.analyse(signal, FS), intershot.analyse(on_disk)]
    signal[:] = 0
    (tmp_path / "in.nc").unlink()
    for shot in shots:
        shot.signal.copy().values[:] = 0
        shot.variance.copy().values[:] = 0
        assert_store_accurate(shot, 1, SIGNAL[:, 10_000:], FS)
        np.testing.assert_array_equal(samples_of(shot), SIGNAL)


@pytest.mark.parametrize("limits", [{"valid_range": [-900, 900]}, {"valid_max": 900}])
@pytest.mark.parametrize("gain", [np.float32(12.3), -0.001])
def test_a_valid_range_stays_in_counts_when_xarray_has_unpacked_them(limits, gain):
    counts = (100 * SIGNAL).astype("i2")
    counts[1, :3] = -900, 900, 901
    packed = labelled(scale_factor=gain, **limits).copy(data=counts).to_dataset(name="Te")
    for data in packed, xr.decode_cf(packed):
        samples = samples_of(intershot.analyse(data))
        np.testing.assert_allclose(samples, np.where(counts > 900, np.nan, gain * counts), 1e-6)


def test_a_pickle_and_a_copy_keep_the_accessor():
    shot = intershot.analyse(BY_NAME, FS)
    pickled = pickle.dumps(shot)
    assert len(pickled) < 2 * SIGNAL.nbytes
    expected = shot.intershot.average("b", "p2", nfft=128)
    for other in pickle.loads(pickled), copy.deepcopy(shot):
        xr.testing.assert_identical(other.intershot.average("b", "p2", nfft=128), expected)


def test_pairs_that_are_too_many_to_keep_are_computed_on_demand(monkeypatch):
    settings = {"analysis.statistics": ["coherence", "phase_locking"]}
    kept = intershot.analyse(SIGNAL, FS, settings)
    monkeypatch.setattr(workflow, "_MAX_PAIR_BYTES", 0)
    shot = intershot.analyse(SIGNAL, FS, settings)
    assert len(pickle.dumps(shot)) < len(pickle.dumps(kept)) - 4 * kept.coherence.size
    assert_store_accurate(shot, 1, SIGNAL[:, 10_000:], FS)
    assert {name: it.attrs for name, it in shot.items()} == {
        name: it.attrs for name, it in kept.items()
    }
    xr.testing.assert_identical(shot.chunk_status, kept.chunk_status)


def test_a_thousand_channels_take_little_more_memory_than_their_samples():
    signal = correlated_noise(1000, 1024)
    shot = intershot.analyse(signal, FS)
    assert shot.coherence.nbytes > 10**9
    assert_store_accurate(shot.isel(pair=[1, 400_000]), 0, signal, FS)


def test_many_pairs_on_demand_go_through_the_kernels(monkeypatch, caplog):
    signal = correlated_noise(60, 10_000)
    monkeypatch.setattr(workflow, "_MAX_PAIR_BYTES", 0)
    with caplog.at_level("DEBUG", "intershot._reader.derived"):
        assert_store_accurate(intershot.analyse(signal, FS), 0, signal, FS, pairs=[1, 1000])
    assert "with the kernels" in caplog.text


def test_data_that_cannot_fit_the_memory_is_refused_before_it_is_copied():
    huge = np.broadcast_to(np.resize(SIGNAL[0], 10**7), (16_000, 10**7))
    settings = {"analysis.pairs": "neighbours", "source.chunk_size": 1000}
    with pytest.raises(InputError, match=r"TB of memory.*intershot\.run"):
        intershot.analyse(huge, FS, settings)


@pytest.mark.parametrize(
    ("data", "sample_rate", "settings", "message"),
    [
        (SIGNAL, None, None, "Give its sample rate"),
        (BY_NAME, None, None, "sample_rate"),
        (SIGNAL, 0, None, "sample_rate"),
        (SIGNAL, np.nan, None, "sample_rate"),
        (SIGNAL, TIME, None, "sample_rate"),
        (SIGNAL, {"stft.nfft": 64}, None, "settings="),
        (SIGNAL, FS, {"source.sample_rate": 1}, "only one"),
        (SIGNAL, FS, "run.toml", "mapping"),
        (SIGNAL, FS, {"stft.nftt": 64}, "nfft"),
        (SIGNAL, FS, {"store.path": "a.zarr"}, "store.path has no meaning"),
        (SIGNAL, FS, {"cluster": {"workers": 2}}, "cluster.workers has no meaning"),
        (SIGNAL, FS, {"source.path": "a.h5"}, "source.path has no meaning"),
        (SIGNAL, FS, {"source.files": ["a.h5"]}, "source.files has no meaning"),
        (SIGNAL, FS, {"analysis.enabled": False}, "analysis.enabled has no meaning"),
        (SIGNAL, FS, {"source.variable": "Te"}, "single array"),
        (BY_NAME, FS, {"source.variable": "p3"}, "no channel 'p3'"),
        ("shot.h5", FS, None, "use intershot.run"),
        (["a.h5", "b.h5"], FS, None, "use intershot.run"),
        (None, FS, None, "not NoneType"),
        (3.0, FS, None, "not float"),
        (SIGNAL > 0, FS, None, "not values of bool"),
        ([], FS, None, "no samples"),
        ({}, FS, None, "no array of samples"),
        (BY_NAME | {"c": [1.0, None] * 10_000}, FS, None, "'c' in <data> holds object"),
        ({1: SIGNAL[0], "1": SIGNAL[1]}, FS, None, "same name"),
        (SIGNAL[:, :600], FS, None, "Lower stft.nfft"),
        (SIGNAL + 0j, FS, None, "complex_part"),
        (labelled(TIME[::-1]), None, None, "backwards"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_used_is_refused_with_the_cause(data, sample_rate, settings, message):
    with pytest.raises(InputError, match=message):
        intershot.analyse(data, sample_rate, settings)


def test_a_result_is_taken_neither_for_data_nor_for_a_store():
    shot = intershot.analyse(SIGNAL, FS)
    with pytest.raises(InputError, match="holds Intershot's results"):
        intershot.analyse(shot)
    for call in intershot.open, intershot.report:
        with pytest.raises(InputError, match="must be a path, not Dataset"):
            call(shot)


def test_no_file_is_written_and_no_process_or_socket_is_made(tmp_path):
    script = """
import os, sys, numpy as np, intershot
signal = np.random.default_rng(0).standard_normal((2, 20_000))
intershot.analyse(signal, 1e5)  # Numba checks that it can write its cache when it loads a kernel.
seen = []
def note(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write or event.startswith(("socket.", "subprocess.", "os.fork", "os.mkdir", "os.posix")):
        seen.append((event, arguments))
sys.addaudithook(note)
intershot.analyse(signal, 2e5).intershot.average(0, 1)
print(seen, "distributed" in sys.modules)
"""
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert result.stdout == "[] False\n", result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_message_calls_a_column_by_its_own_name():
    with pytest.raises(intershot.InputError, match=r"no sample rate for 'A':"):
        intershot.analyse(pd.DataFrame({"A": np.ones(5000), "B": np.ones(5000)}))
