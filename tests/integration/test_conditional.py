"""Windows, mean waveforms and radial profiles give back the physics that was put in."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import xarray as xr

import intershot
from intershot import InputError
from support import island

QUICK = {"analysis.statistics": []}
RATE, RADII = 2e5, np.linspace(1.70, 2.15, 16)
TIME = np.arange(60_000) / RATE
CRASHES = np.array([0.04, 0.09, 0.15, 0.2, 0.26])


def wrapped(angles):
    return np.angle(np.exp(1j * angles))


def noise(*shape):
    return np.random.default_rng(3).standard_normal(shape)


def radiometer(signal, **options):
    data = {"signal": signal, "R": RADII, "z": 0 * RADII}
    return intershot.analyse(data, RATE, QUICK | options).intershot


@pytest.fixture(scope="module")
def camera():
    return intershot.analyse(island.camera(), settings=QUICK).intershot


@pytest.fixture(scope="module")
def coil():
    return intershot.analyse(island.coil(), settings=QUICK).intershot


def crash(lag):
    """Return the change of each channel after a crash, which inverts at R = 1.82 m."""
    size = -200 * np.tanh((1.82 - RADII) / 0.02) * np.exp(-(((RADII - 1.75) / 0.15) ** 2))
    return size[:, None] * np.exp(-np.abs(lag) / 5e-3) * (lag > -1e-9)


@pytest.fixture(scope="module")
def sawteeth():
    return 2000 + sum(crash(TIME - at) for at in CRASHES) + 20 * noise(16, len(TIME))


@pytest.mark.parametrize(("phase", "width"), [(0, np.pi / 2), (np.pi, 1), (1, 0.3), (-2, 5)])
def test_phase_windows_follow_an_uneven_rotation(coil, phase, width):
    windows = coil.phase_windows("coil", island.BAND, phase, width)
    assert 238 <= len(windows) <= 240
    expected = phase + np.array([-width, width]) / 2
    assert abs(wrapped(island.turning(windows.values) - expected))[4:-4].max() < 0.04
    # Those at the record's ends may be cut short, and are still at the right phase.
    assert abs(wrapped(island.turning(windows.values) - phase)).max() < width / 2 + 0.2


def test_phase_windows_within_a_time_are_those_of_the_whole_shot(coil):
    whole = coil.phase_windows("coil", island.BAND, np.pi, 1).values
    first, last = whole[[50, 90], 1] + 1e-4, whole[[60, 99], 1] + 1e-4
    part = coil.phase_windows("coil", island.BAND, np.pi, 1, time=np.c_[first, last])
    np.testing.assert_allclose(part, whole[np.r_[51:61, 91:100]], atol=1e-6)


def test_a_window_shorter_than_a_sample_is_found_in_every_cycle():
    shot = radiometer(np.cos(2 * np.pi * 21.3e3 * TIME) + 1e-4 * noise(16, len(TIME)))
    # Elements of other results serve as numbers.
    windows = shot.phase_windows("0", (19e3, 24e3), xr.DataArray(-np.pi), 0.1, time=(0.1, 0.2))
    turns = np.arange(2130, 4260)[:, None] + 0.5 + np.array([-0.05, 0.05]) / (2 * np.pi)
    np.testing.assert_allclose(windows, turns / 21.3e3, atol=0.01 / RATE, rtol=0)


@pytest.mark.parametrize("method", ["phase_windows", "conditional_average"])
def test_the_phase_of_noise_gets_a_warning(method):
    growing = np.clip(TIME - 0.18, 0, None) * 50 + (TIME > 0.18)
    shot = radiometer(growing * np.cos(2 * np.pi * 7e3 * TIME) + noise(16, len(TIME)))
    find = getattr(shot, method)
    with pytest.warns(UserWarning, match="3 shows no steady mode in this band for"):
        assert find("3", band=(5e3, 9e3)).noise_share == pytest.approx(0.6, abs=0.08)
    assert find("3", band=(5e3, 9e3), time=(0.18, None)).noise_share == 0


def test_no_window_lies_where_the_reference_is_masked():
    data = island.coil()
    data[0, 55_000] = np.nan
    shot = intershot.analyse(data, settings=QUICK).intershot
    windows = shot.phase_windows("coil", island.BAND)
    assert 214 <= len(windows) <= 218
    assert windows[windows[:, 1] > 0.05].min() > 0.06


@pytest.mark.parametrize("phase", [0, np.pi])
def test_the_turbulence_is_coherent_at_the_x_point_and_not_at_the_o_point(camera, coil, phase):
    windows = coil.phase_windows("coil", island.BAND, phase, np.pi / 2)
    found = camera.coherence_map(time=windows, band=island.TURBULENCE_BAND)
    # A Hann window weights the middle of a span, and the eddies fill 80 kHz of the 250.
    angles = phase + np.linspace(-np.pi / 4, np.pi / 4, 63)[:56]
    sizes = island.eddy_size(found.R.values[:, None], angles)
    power = np.average(sizes**2, axis=1, weights=np.hanning(56) ** 2) * 250 / 80
    expected = power / (power + island.NOISE**2)
    np.testing.assert_allclose(found.coherence, expected, atol=0.09 if phase == 0 else 0.035)
    at_island = found.coherence[abs(found.R - island.RADIUS) < 0.015].mean()
    assert at_island == pytest.approx(0.91 if phase else 0.17, abs=0.04)


def test_the_mean_over_the_phase_is_a_clean_picture_of_the_island():
    data = xr.concat(
        [island.camera(), 0 * island.camera()[:1].assign_coords(channel=["coil"])], "channel"
    )
    data[-1] = np.cos(island.turning(data.time.values))
    data[:-1] += 0.3 * data.time  # a drift far larger than the errors
    shot = intershot.analyse(data, settings=QUICK).intershot
    mean = shot.conditional_average("coil", band=island.BAND, channels="0101-0408")
    angles = mean.phase - 5 * mean.z
    # Each phase stands for a bin, over which the island's sharp edge is averaged.
    truth = np.mean(
        [island.temperature(mean.R, angles + it) for it in np.linspace(-0.09, 0.09, 9)], 0
    )
    misfit = (mean.signal - mean.level).T - (truth - truth.mean(axis=1, keepdims=True))
    assert abs(misfit).max() < 0.2 * island.NOISE
    assert float((misfit / mean.error).std()) == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(mean.level, truth.mean(axis=1) + 0.3 * 0.06, atol=4e-4)
    assert set(np.unique(mean.n_averaged)) <= {237, 238, 239}


def test_many_cycles_of_few_samples_keep_their_crests():
    angle = 2 * np.pi * RATE / 7.1234 * TIME
    signal = np.cos(angle) + 0.5 * np.cos(2 * angle) + 0.01 * noise(16, len(TIME))
    mean = radiometer(signal).conditional_average("0", band=(RATE / 8, RATE / 6), channels="5")
    truth = np.cos(mean.phase) + 0.5 * np.cos(2 * mean.phase)
    np.testing.assert_allclose(mean.signal[:, 0], truth, atol=0.01)


def test_samples_that_recur_at_the_same_phases_get_no_empty_bins():
    signal = np.cos(2 * np.pi * RATE / 8 * TIME) + 0.01 * noise(16, len(TIME))
    mean = radiometer(signal).conditional_average("0", band=(RATE / 9, RATE / 7), channels="5")
    np.testing.assert_allclose(mean.signal[:, 0], np.cos(np.arange(8) * np.pi / 4), atol=0.01)


def test_a_bin_holds_the_mean_over_its_width():
    angle = 2 * np.pi * 21.3e3 * TIME
    signal = np.cos(angle) + RADII[:, None] * np.sin(2 * angle) + noise(16, len(TIME))
    signal[0] = np.cos(angle)
    mean = radiometer(signal).conditional_average("0", band=(19e3, 24e3), channels="5", n_phases=8)
    assert mean.sizes["phase"] == 8
    phase = mean.phase.values
    truth = np.sinc(1 / 8) * np.cos(phase) + np.sinc(2 / 8) * RADII[5] * np.sin(2 * phase)
    np.testing.assert_allclose(mean.signal[:, 0], truth, atol=0.04)


@pytest.mark.parametrize("hertz", [2e3, 21.3e3])
@pytest.mark.parametrize("disturbance", ["little", "ramp", "narrow"])
def test_the_errors_of_a_cycle_are_true(hertz, disturbance):
    white = noise(16, len(TIME))
    narrow = scipy.signal.butter(2, [hertz - 100, hertz + 100], "band", fs=RATE, output="sos")
    added = {
        "little": 0.3 * white,
        "ramp": white + 1e4 * TIME,
        "narrow": white + 30 * scipy.signal.sosfilt(narrow, white),
    }[disturbance]
    angle = 2 * np.pi * (hertz + 1.7) * TIME
    signal = np.cos(angle) + 2 * np.sin(2 * angle) + added
    signal[0] = np.cos(angle)
    mean = radiometer(signal).conditional_average("0", band=(0.7 * hertz, 1.3 * hertz))
    width = 1 / mean.sizes["phase"]
    truth = np.sinc(width) * np.cos(mean.phase) + 2 * np.sinc(2 * width) * np.sin(2 * mean.phase)
    scores = ((mean.signal - mean.level - truth) / mean.error)[:, 1:]
    assert float(np.sqrt((scores**2).mean())) == pytest.approx(1, abs=0.25)


def test_a_drift_between_events_is_no_error_of_the_change(sawteeth):
    shot = radiometer(sawteeth + 3000 * TIME)
    mean = shot.conditional_average(events=CRASHES, window=(-2e-3, 6e-3), step=xr.DataArray(1e-5))
    assert float(np.sqrt((mean.error**2).mean())) == pytest.approx(20 / np.sqrt(10), rel=0.05)


def test_the_mean_round_events_is_that_of_their_samples(sawteeth):
    events = [*CRASHES[::-1], CRASHES[0], 0.0005, 0.299]
    mean = radiometer(sawteeth).conditional_average(events=events, window=(-1e-3, 0.04))
    repeats = np.array(
        [sawteeth[:, at - 200 : at + 8000] for at in np.rint(CRASHES * RATE).astype(int)]
    )
    np.testing.assert_allclose(mean.lag, np.arange(-200, 8000) / RATE)
    np.testing.assert_allclose(mean.signal.T, repeats.mean(axis=0))
    changes = repeats - repeats[..., :200].mean(axis=2, keepdims=True)
    np.testing.assert_allclose(mean.error.T, changes.std(axis=0, ddof=1) / np.sqrt(5))
    np.testing.assert_allclose(mean.level, 2000, atol=2.5)
    assert (mean.event_time.values.tolist(), mean.n_left_out) == (CRASHES.tolist(), 2)
    assert (mean.n_averaged == 5).all()


def test_a_step_averages_lags_and_a_masked_channel_loses_only_that_event(sawteeth):
    signal = sawteeth.copy()
    signal[2, 18_500] = np.nan
    shot = radiometer(signal)
    mean = shot.conditional_average(events=CRASHES, window=(-2e-3, 6e-3), step=1e-4)
    assert mean.n_averaged.values.tolist() == [5, 5, 4, *[5] * 13]
    misfit = (mean.signal - 2000).T - crash(mean.lag.values)
    assert float(misfit.std()) == pytest.approx(20 / np.sqrt(5 * 20), rel=0.1)
    assert float(np.sqrt((mean.error**2).mean())) == pytest.approx(2, rel=0.1)


def test_events_come_from_a_search_a_report_or_its_file(sawteeth, tmp_path):
    shot = radiometer(sawteeth)
    modes = shot.modes()
    listed = [{"time": at, "kind": "crash"} for at in CRASHES] + [{"time": 0.1, "kind": "burst"}]
    (path := tmp_path / "shot.report.json").write_text(json.dumps({"events": listed}))
    for events in (None, modes, listed, {"events": listed}, pd.DataFrame(listed), path, str(path)):
        windows = shot.event_windows(events, (-2e-3, -1e-3), kind="crash", time=(0.05, None))
        np.testing.assert_allclose(windows, CRASHES[1:, None] - [2e-3, 1e-3], atol=5e-5)
    with pytest.raises(InputError, match="kinds burst and crash"):
        shot.event_windows(path)
    for given in (
        {"kind": "crash"},
        {"events": modes.event_time},
        {"events": shot.event_windows(modes)},
    ):
        mean = shot.conditional_average(**given, channels="1")
        assert (mean.lag[0], mean.lag[-1]) == pytest.approx((-0.055 / 4, 0.055 / 2), abs=5e-5)
        assert mean.signal[:, 0].idxmin() == pytest.approx(0, abs=5e-4)


def drifting(shape):
    """Return a mode that slows from 22 to 12 kHz, with a harmonic that crosses the band."""
    angle = 2 * np.pi * np.cumsum(np.linspace(22e3, 12e3, len(TIME))) / RATE
    harmonic = 4 * np.exp(-(((RADII - 2.05) / 0.1) ** 2))
    return shape[:, None] * np.cos(angle) + harmonic[:, None] * np.cos(2 * angle)


@pytest.mark.parametrize("ref", [None, "6"])
def test_the_profile_of_a_drifting_island_is_free_of_noise_and_harmonics(ref):
    offset = (RADII - 1.93) / 0.04
    shape = 40 * offset * np.exp(-(offset**2))
    shot = radiometer(drifting(shape) + 20 * noise(16, len(TIME)))
    profile = shot.mode_profile(ref, band=(11e3, 30e3))
    assert profile.inversion_radius == pytest.approx(1.93, abs=0.002)
    assert profile.frequency == pytest.approx(17e3, rel=0.02)
    assert (abs(profile.amplitude - abs(shape) / np.sqrt(2)) < 4 * profile.amplitude_error).all()
    assert profile.amplitude_error.max() < 0.25
    lags = np.where(offset > 0, np.pi, 0) - (np.pi if offset[int(profile.ref)] > 0 else 0)
    assert abs(wrapped(profile.cross_phase - lags))[6:11].max() < 0.1
    assert profile.cross_phase[[0, 1, 2]].isnull().all()


def test_a_radiometer_needs_no_z_for_its_profile_and_its_images(figures):
    offset = (RADII - 1.93) / 0.04
    signal = drifting(40 * offset * np.exp(-(offset**2))) + noise(16, len(TIME))
    shot = intershot.analyse({"signal": signal, "R": RADII}, RATE, QUICK).intershot
    profile = shot.mode_profile(band=(11e3, 30e3))
    assert profile.inversion_radius == pytest.approx(1.93, abs=0.002)
    assert profile.row_z.isnull().all()
    assert shot.plot.mode_profile(band=(11e3, 30e3))[1].get_xlabel() == "R (m)"
    assert shot.plot.traces(show="image").get_ylabel() == "R (m)"
    assert shot.plot.conditional_average(events=CRASHES).get_ylabel() == "R (m)"


def test_a_steady_island_whose_centre_shows_only_noise_is_no_pick_up():
    shape = np.array([0, 0, 0, 1, 2, 3, 2, 0, 0, -2, -3, -2, -1, 0, 0, 0])[:, None]
    wave = np.cos(2 * np.pi * 7013 * TIME)
    profile = radiometer(shape * wave + noise(16, len(TIME))).mode_profile()
    assert profile.inversion_radius == pytest.approx(RADII[7:9].mean(), abs=0.003)
    with pytest.raises(intershot.InputError, match="pick-up at 7013 Hz"):
        radiometer(abs(shape) * wave + noise(16, len(TIME))).mode_profile()


def test_without_a_band_the_profile_is_the_strongest_modes_and_a_kink_does_not_invert():
    shape = 30 * np.exp(-(((RADII - 1.8) / 0.06) ** 2))
    is_on = (TIME > 0.1) & (TIME < 0.2)
    profile = radiometer(is_on * drifting(shape) + 10 * noise(16, len(TIME))).mode_profile()
    assert np.isnan(profile.inversion_radius)
    assert (profile.t_start, profile.t_end) == pytest.approx((0.1, 0.2), abs=0.003)
    np.testing.assert_allclose(profile.amplitude, shape / np.sqrt(2), atol=0.5)


def test_a_cameras_profile_is_one_row_and_every_row_has_its_inversion(camera):
    profile = camera.mode_profile(band=island.BAND)
    angles = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    first_harmonic = island.temperature(profile.R.values[:, None], angles) @ np.cos(angles) / 128
    np.testing.assert_allclose(profile.amplitude, abs(first_harmonic) / np.sqrt(2), atol=3e-4)
    assert abs(profile.z).values.tolist() == [0.008] * 8
    assert profile.row_inversion_radius.values == pytest.approx([island.RADIUS] * 4, abs=5e-4)


def test_the_sawtooth_precursor_of_asdex_upgrade_is_a_kink(public_data):
    data = xr.load_dataset(public_data("data/aug_25091_ece.nc"))
    shot = intershot.analyse(data, settings=QUICK).intershot
    profile = shot.mode_profile(time=(2.447, 2.482), band=(2e3, 5e3))
    assert np.isnan(profile.inversion_radius)
    assert (profile.ref, profile.channel[0]) == ("ECE60", "ECE60")
    assert profile.amplitude.sel(channel="ECE17").isnull()
    # These are SciPy's cross-phases at the mode's frequency, as in test_asdex_upgrade.py.
    lags = profile.cross_phase.sel(channel=["ECE59", "ECE55", "ECE50"])
    assert lags.values == pytest.approx([-0.037, -0.102, -0.705], abs=0.06)


def test_noise_has_no_profile():
    with pytest.raises(InputError, match="No two channels are coherent"):
        radiometer(noise(16, len(TIME))).mode_profile(band=(10e3, 30e3))


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("phase_windows", {"ref": "coil", "band": 2e3}, r"needs a band \(low, high\)"),
        ("phase_windows", {"ref": "coil", "band": (1999, 2001)}, "cannot settle"),
        (
            "phase_windows",
            {"ref": "coil", "band": island.BAND, "width": 90},
            "width must be in rad",
        ),
        ("phase_windows", {"ref": "coil", "band": island.BAND, "phase": "X"}, "phase must be a"),
        ("event_windows", {"events": [0.1]}, "One event needs a window"),
        ("event_windows", {"events": [0.1], "window": 1e-3}, r"window must be \(start, end\)"),
        ("event_windows", {"events": []}, "There is no event"),
        ("event_windows", {"events": [[0.1, 0.2]]}, "events must be finite times"),
        ("event_windows", {"events": "crash"}, 'write kind="crash"'),
        ("event_windows", {"events": "absent.json"}, "cannot be read as a report's JSON"),
        ("event_windows", {"kind": "ELM"}, 'kind must be "burst"'),
        ("event_windows", {"events": [0.1], "kind": "crash"}, "plain times have none"),
        ("event_windows", {"events": [0.1], "time": (0, 0.05)}, "No event lies within time"),
        ("conditional_average", {}, "Give either ref and band"),
        ("conditional_average", {"ref": "coil", "events": [0.1]}, "Give either ref and band"),
        ("conditional_average", {"ref": "coil"}, "needs a band"),
        ("conditional_average", {"ref": "coil", "step": 1e-3}, "window and step are for events"),
        ("conditional_average", {"events": [0.1], "n_phases": 8}, "n_phases is for a mode"),
        ("conditional_average", {"events": [40, 60]}, "No event has its whole window"),
        ("conditional_average", {"ref": [0.05, 0.1]}, "write events="),
        ("moments", {"time": [{"time": 0.1, "kind": "burst"}]}, "give it event_windows"),
        ("mode_profile", {"band": island.BAND}, "two channels at different, known R"),
    ],
)
def test_bad_arguments_are_refused(coil, method, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(coil, method)(**arguments)
