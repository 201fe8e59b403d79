"""A band or a time in the wrong unit, or a changed Dataset, gets a message from every method."""

import inspect
import warnings

import numpy as np
import pytest
import xarray as xr

import intershot
from intershot._api.accessor import Accessor
from intershot._api.plot import Plots
from support.inputs import FS
from support.physics import Plasma, flat_band
from support.processes import submit_here

VELOCITY, BAND = 4000, (20e3, 60e3)
# These methods cannot do without some arguments.
NEEDED = {
    "phase_windows": {"band": BAND},
    "conditional_average": {"band": BAND},
    "mode_profile": {"band": BAND},
    "locked_mode": {"integrate": False},
    "event_windows": {"events": [0.024], "window": (-1e-3, 1e-3)},
}


def methods_with(argument, cls):
    members = inspect.getmembers(cls, inspect.isfunction)
    return [
        name
        for name, method in members
        if not name.startswith("_") and argument in inspect.signature(method).parameters
    ]


def every_call_with(argument):
    return [
        *methods_with(argument, Accessor),
        *(f"plot.{name}" for name in methods_with(argument, Plots)),
    ]


def call(shot, name, **arguments):
    owner = shot.intershot.plot if name.startswith("plot.") else shot.intershot
    method = getattr(owner, name.removeprefix("plot."))
    parameters = inspect.signature(method).parameters
    pair = {key: value for key, value in (("ref", "r0c0"), ("cmp", "r1c0")) if key in parameters}
    return method(**pair | NEEDED.get(name.removeprefix("plot."), {}) | arguments)


def analysed(plasma, **settings):
    places = {"R": plasma.R, "z": plasma.z, "phi": np.linspace(0, 2, len(plasma.R))}
    coordinates = {name: ("channel", values) for name, values in places.items()}
    coordinates["channel"] = plasma.names
    signal = xr.DataArray(plasma.signal, coordinates, ("channel", "sample"))
    return intershot.analyse(signal, FS, settings=settings)


@pytest.fixture(scope="module")
def plasma():
    return Plasma(4, n_rows=3, n_columns=2).turbulence(flat_band(10e3, 80e3), VELOCITY)


@pytest.fixture(scope="module")
def shot(plasma):
    return analysed(plasma)


# pytest turns the warning into an error, which also spares these tests the computation.
@pytest.mark.parametrize("name", every_call_with("band"))
@pytest.mark.parametrize("band", [(5, 30), (5, None)])
def test_a_band_in_kilohertz(shot, name, band):
    with pytest.raises(UserWarning, match=r"band is in Hz.*meant in kHz"):
        call(shot, name, band=band)


@pytest.mark.parametrize("name", every_call_with("time"))
def test_a_time_in_milliseconds(shot, name):
    with pytest.raises(UserWarning, match=r"time is in s.*0 to 0.08 s. Was it meant in ms"):
        call(shot, name, time=(0, 60))


@pytest.mark.parametrize("name", every_call_with("step"))
def test_a_step_in_milliseconds(shot, name):
    with pytest.raises(UserWarning, match="step is in s"):
        call(shot, name, step=5)


@pytest.mark.parametrize("name", sorted(set(methods_with("time", Accessor)) - {"modes"}))
def test_a_short_span_is_either_kept_or_widened_with_a_warning(shot, name):
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.filterwarnings("ignore", "r0c0 shows no steady mode")  # It is turbulence.
        result = call(shot, name, time=(0.022, 0.026))
    is_widened = name == "sel" or result.attrs["t_end"] - result.attrs["t_start"] > 0.0041
    assert len(caught) == is_widened
    for warning in caught:
        assert "whole chunks are used, from 0.02 to 0.04 s" in str(warning.message)
        assert warning.filename == __file__


def test_other_slips_of_time(shot, figures):
    with pytest.raises(intershot.InputError, match="meant in ms"):
        call(shot, "average", time=(20, 60))
    with pytest.warns(UserWarning, match="meant in µs"):
        call(shot, "average", time=(0, 60_000))
    with pytest.warns(UserWarning, match="max_lag is in seconds") as caught:
        call(shot, "plot.correlation", max_lag=50)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "span", "n_bins"),
    [
        ({"band": 0}, (0, 0.08), 1),
        ({"band": (12.1e3, 12.2e3)}, (0, 0.08), 1),
        ({"band": (30, 100), "nfft": 20_000}, (0, 0.08), 3),
        ({"band": (1, None)}, (0, 0.08), 256),
        ({"band": (100, None)}, (0, 0.08), 256),
        ({"band": (25, None), "nfft": 20_000}, (0, 0.08), 10_000),
        ({"time": 0.025}, (0.02, 0.04), 257),
        ({"time": (0.022, 0.026), "nfft": 128}, (0.022, 0.026), 65),
        ({"time": (-0.5, 0.5)}, (0, 0.08), 257),
        ({"time": (0.02, None)}, (0.02, 0.08), 257),
        ({"time": (0, 1e9)}, (0, 0.08), 257),
    ],
)
def test_what_is_meant_gets_no_warning(shot, arguments, span, n_bins):
    mean = call(shot, "average", **arguments)
    assert (mean.t_start, mean.t_end) == pytest.approx(span)
    assert mean.sizes["frequency"] == n_bins


def test_changed_positions_are_ignored_aloud_where_they_matter(shot):
    in_cm = shot.assign_coords(z=100 * shot.z)
    with pytest.warns(UserWarning, match="changed z.*source.geometry"):
        found = in_cm.intershot.phase_velocity(band=BAND)
    np.testing.assert_allclose(found.velocity, VELOCITY, rtol=0.02)
    xr.testing.assert_identical(call(in_cm, "average"), call(shot, "average"))
    assert in_cm.intershot.sel(channels="r1c0").z.item() == 2


@pytest.mark.parametrize("name", sorted(set(every_call_with("channels")) - {"sel"}))
def test_every_method_across_channels_notices_changed_positions(shot, name):
    with pytest.raises(UserWarning, match="changed R and phi"):
        call(shot.assign_coords(R=shot.R + 0.01, phi=-shot.phi), name)


@pytest.mark.parametrize("hertz", [1e3, 1e6, 1 / (2 * np.pi)])
def test_a_selection_in_another_unit_of_frequency_is_the_same_bins(shot, hertz):
    changed = shot.assign_coords(frequency=shot.frequency / hertz)
    part = changed.sel(frequency=slice(BAND[0] / hertz, BAND[1] / hertz))
    with pytest.warns(UserWarning, match="frequency was changed"):
        found, same_part = part.intershot.rms_map(), changed.intershot.sel(band=BAND)
    np.testing.assert_array_equal(found, shot.intershot.rms_map(band=BAND))
    np.testing.assert_array_equal(same_part.frequency, part.frequency)


def test_swapped_names_are_noticed_without_positions(plasma):
    shot = intershot.analyse(plasma.signal[:2], FS)
    with pytest.warns(UserWarning, match="channel was changed"):
        shot.assign_coords(channel=["1", "0"]).intershot.average("0", "1")


def test_a_selection_from_a_shifted_time_is_the_same_chunks(shot):
    part = shot.assign_coords(time=1e3 * shot.time - 40).sel(time=slice(0, None))
    with pytest.warns(UserWarning, match="time was changed"):
        found = call(part, "average")
    xr.testing.assert_identical(found, call(shot, "average", time=(0.04, 0.08)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it.assign_coords(lag=1e6 * it.lag), "lag was changed"),
        (lambda it: it.assign(signal=2 * it.signal), "changed signal"),
        (lambda it: it.assign(masked=it.masked | (it.channel == "r0c0")), "changed masked"),
        (lambda it: it.assign_coords(channel=it.channel.values[::-1]), "channel was changed"),
        (lambda it: it.drop_isel(frequency=[12, 13]), "2 that the selection left out"),
        (lambda it: it.isel(frequency=12, drop=True), "frequency was dropped or renamed"),
        (lambda it: it.rename(channel="coil").isel(coil=[0, 1]), "channel was dropped or renamed"),
    ],
)
def test_other_changes_get_a_warning(shot, change, message):
    with pytest.raises(UserWarning, match=message):
        call(change(shot), "correlation")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it.assign_coords(channel=list("abcdef")), "channels were renamed"),
        (lambda it: it.assign_coords(chunk_index=it.chunk_index + 1), "needs the Dataset"),
        (
            lambda it: it.assign_coords(frequency=it.frequency / 7e4).isel(frequency=slice(5, 9)),
            "cannot tell which bins",
        ),
    ],
)
def test_a_change_that_hides_the_selection_is_refused(shot, change, message):
    with pytest.raises(intershot.InputError, match=message):
        change(shot).intershot.rms_map()


@pytest.mark.parametrize(
    "keep",
    [
        lambda it: it.copy(deep=True).load(),
        lambda it: it.chunk(time=1).compute(),
        lambda it: it.transpose(*reversed(list(it.dims))),
        lambda it: it.sortby("z", ascending=False).isel(time=slice(None, None, -1)),
        lambda it: it[["variance"]],
        lambda it: it.rename(time="t", frequency="f"),
        lambda it: it.swap_dims(channel="phi"),
        lambda it: it.assign(decibels=np.log10(it.auto_power)).assign_coords(ms=1e3 * it.time),
        lambda it: it.isel(pair=0, lag=0, sample=slice(5)),
    ],
)
def test_what_changes_nothing_gets_no_warning(shot, keep):
    expected = shot.intershot.rms_map()
    np.testing.assert_allclose(keep(shot).intershot.rms_map().reindex_like(expected), expected)


def test_one_chunk_channel_and_bin_get_no_warning(shot):
    found = shot.isel(time=1, channel=2, frequency=30).intershot.rms_map()
    expected = shot.intershot.rms_map(time=0.03, band=30 * FS / 512, channels="r1c0")
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("key", "value", "unit"),
    [
        ("source.time_range", [0, 60], "ms"),
        ("preprocess.butterworth", {"cutoff": [5, 30]}, "kHz"),
        ("preprocess.iir", {"passband": 30, "stopband": 60}, "kHz"),
        ("preprocess.butterworth", {"cutoff": 5, "type": "highpass", "order": 1}, "kHz"),
        ("preprocess.iir", {"passband": 30, "stopband": 10}, "kHz"),
    ],
)
def test_a_setting_in_the_wrong_unit(plasma, key, value, unit):
    with pytest.warns(UserWarning, match=f"{key}.*meant in {unit}"):
        analysed(plasma, **{key: value})


def test_a_short_part_of_a_generous_time_range_gets_no_warning(plasma):
    settings = {"source.time_range": [0, 0.5], "source.max_chunks": 1, "source.chunk_size": 1000}
    with pytest.warns(UserWarning, match="source.max_chunks is 1"):  # any other is raised again
        assert analysed(plasma, **settings).sizes["time"] == 1


@pytest.mark.parametrize(("kind", "cutoff"), [("bandstop", [45, 55]), ("highpass", 100)])
def test_a_filter_against_the_mains_frequency_gets_no_warning(plasma, kind, cutoff):
    hum = {"cutoff": cutoff, "type": kind, "order": 1}
    assert analysed(plasma, **{"preprocess.butterworth": hum}).sizes["time"] == 4


def test_export_warns_too(plasma, store_of, tmp_path):
    export = ["export", store_of(plasma), "-o", tmp_path / "part.nc", "--overwrite", "--time"]
    assert "Warning: --time is in s" in submit_here(*export, 0, 60).stderr
    assert "whole chunks are used" in submit_here(*export, 0.021, 0.022).stderr
    assert submit_here(*export, 0.02, 0.06).stderr == ""
