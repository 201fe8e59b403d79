"""Stores and commands of the first release, on files that are now read by other rules."""

import json

import numpy as np
import pytest
import xarray as xr
import zarr

import intershot
from intershot import InputError
from intershot.pipelines.readers.revision import revision_of
from support.inputs import load_store, snapshot
from support.lab_files import NAMES, TIME, WAVE, write_hdf5, write_netcdf
from support.processes import submit_here

SETTINGS = {"source.chunk_size": 1000, "stft.nfft": 128}
PROBES = "magnetics/0/b_field_pol_probe.field.data"


@pytest.fixture
def old_store(analyse, tmp_path):
    """Make the store that the first release left, if it took `variable` and `time` for WAVE."""

    def make(path, variable, time="time", samples=WAVE):
        whole = analyse(write_hdf5(tmp_path / "plain", {"signal": samples, "time": TIME}), SETTINGS)
        whole, store = whole.load().drop_attrs(deep=False), tmp_path / "out.zarr"
        root = json.loads((store / "zarr.json").read_text())
        source = root["attributes"]["source"]
        del source["reading"]
        source.update(path=str(path), revision=revision_of(path))
        source["description"].update(variable=variable, time=f"{time} in s")
        (store / "zarr.json").write_text(json.dumps(root))
        zarr.open_array(store / "chunk_status")[2:] = 0
        return store, whole

    return make


def write_imas(path):
    imas = pytest.importorskip("imas")
    ids = imas.IDSFactory().magnetics()
    ids.ids_properties.homogeneous_time, ids.time = 1, TIME
    ids.b_field_pol_probe.resize(len(WAVE))
    for probe, name, samples in zip(ids.b_field_pol_probe, NAMES, WAVE, strict=True):
        probe.name, probe.field.data, probe.position.r = name, samples, 1.5
    with imas.DBEntry(str(path), "w") as entry:
        entry.put(ids)
    return path


def write_fast_and_slow(path):
    slow = {"slow": WAVE[:, ::10], "time_slow": TIME[::10]}
    return write_hdf5(path, {"b": WAVE, "time": TIME} | slow)


def write_two_times(path):
    return write_hdf5(path, {"b": WAVE, "time": TIME, "t": 10 * TIME})


def write_other_dimension(path):
    variables = {"b": (("coil", "n"), WAVE), "ip": ("time", WAVE[0])}
    return write_netcdf(path, variables, {"time": TIME})


@pytest.mark.parametrize(
    ("write", "names"),
    [
        (write_imas, (PROBES, "magnetics/0/time")),
        (write_fast_and_slow, ("b",)),
        (write_two_times, ("b",)),
        (write_other_dimension, ("b",)),
    ],
)
def test_a_store_that_was_read_rightly_resumes(analyse, old_store, tmp_path, capsys, write, names):
    path = write(tmp_path / "in.nc")
    store, whole = old_store(path, *names)
    analyse(path, SETTINGS)
    assert "is read as an earlier release read it" in capsys.readouterr().err
    xr.testing.assert_identical(load_store(store), whole)
    before = snapshot(store)
    analyse(path, SETTINGS)
    assert snapshot(store) == before
    with pytest.raises(InputError):
        analyse(path, SETTINGS | {"stft.nfft": 256})


@pytest.mark.parametrize(
    ("arrays", "attributes", "samples"),
    [
        ({"b": WAVE, "time": TIME}, {"b": {"YInc": 0.5}}, WAVE.astype("i2")),
        ({"b": WAVE}, {"b": {"fs": 500e3, "t0": 1.5, "time_units": "ms"}}, WAVE),
        ({"b": WAVE, "time": 1.5 + (TIME - 1.5) * 1.0002}, {}, WAVE),
    ],
    ids=["gain", "start", "rate"],
)
def test_a_store_keeps_its_counts_its_start_and_its_rounding_of_the_rate(
    analyse, old_store, tmp_path, arrays, attributes, samples
):
    path = write_hdf5(tmp_path / "in", arrays | {"b": samples}, attributes)
    store, whole = old_store(path, "b", samples=samples)
    analyse(path, SETTINGS)
    xr.testing.assert_identical(load_store(store), whole)


def test_the_setting_that_settles_an_ambiguity_must_be_the_stores(analyse, old_store, tmp_path):
    path = write_fast_and_slow(tmp_path / "in")
    store, whole = old_store(path, "b")
    with pytest.raises(InputError, match=r"source\.variable was null"):
        analyse(path, SETTINGS | {"source.variable": "slow"})
    analyse(path, SETTINGS | {"source.variable": "b"})
    xr.testing.assert_identical(load_store(store), whole)


@pytest.mark.parametrize(
    ("arrays", "attributes", "cause"),
    [
        ({"time_b": 10 * TIME}, {}, "the channels, times"),
        ({}, {"b": {"valid_max": 1.0}}, "the samples of chunk 0 differ"),
    ],
)
def test_a_store_that_was_misread_is_refused(
    analyse, old_store, tmp_path, arrays, attributes, cause
):
    path = write_hdf5(tmp_path / "in", {"b": WAVE, "time": TIME} | arrays, attributes)
    store, _ = old_store(path, "b")
    before = snapshot(store)
    with pytest.raises(InputError, match=f"read the input differently: {cause}.*--overwrite"):
        analyse(path, SETTINGS)
    assert snapshot(store) == before
    assert intershot.status(store).chunks["done"] == (0, 1)


@pytest.mark.parametrize(
    ("settings", "pair"),
    [
        ({"source.channels": "0,2"}, ("0", "2")),
        ({"analysis.pairs": {"ref": ["0"], "cmp": ["2"]}}, ("0", "2")),
        ({"source.channels": "A,C"}, ("A", "C")),
    ],
)
def test_settings_may_still_number_an_imas_files_channels(analyse, tmp_path, settings, pair):
    path = write_imas(tmp_path / "in.nc")
    shot = analyse(path, SETTINGS | settings)
    np.testing.assert_array_equal(shot.signal.sel(channel=list(pair))[0], WAVE[::2, :1000])


def test_the_time_of_an_imas_file_may_still_be_named(tmp_path):
    path = write_imas(tmp_path / "in.nc")
    result = submit_here("inspect", path, "--set=source.time_variable=magnetics/0/time")
    assert "500000 Hz" in result.stdout


@pytest.mark.parametrize("dark", [False, True])
def test_a_store_resumes_though_its_files_units_are_now_read(analyse, tmp_path, dark):
    path, store = tmp_path / "in.npz", tmp_path / "out.zarr"
    arrays = {"signal": WAVE + 900 * (TIME[1000] < TIME), "time": TIME}
    np.savez(path, **arrays)  # all that was once read of it
    calibration = {"source.normalise": True, "source.dark_window": (TIME[0], TIME[900])}
    settings = SETTINGS | (calibration if dark else {})
    whole = analyse(path, settings).load().drop_attrs(deep=False)
    np.savez(path, **arrays, units="mV")
    zarr.open_array(store / "chunk_status")[2:] = 0
    analyse(path, settings)
    xr.testing.assert_identical(load_store(store), whole)
    assert whole.signal.units == "1"
    assert analyse(path, settings, "new.zarr").signal.units == "mV"
