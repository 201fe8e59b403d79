"""The viewer's pictures against SciPy and against what was put into the signal."""

import io
from dataclasses import replace

import numpy as np
import pytest
import scipy.signal
import xarray as xr

import intershot
from intershot._reader.origin import view_of
from intershot._viewer import box, downloads, picture
from intershot._viewer.array_map import arrange
from intershot._viewer.choice import Box, Choice
from intershot._viewer.served import OpenShot
from support.inputs import FS, ecei_counts, write_kstar
from support.viewer import COIL_DEGREES, MODE_HZ, MODE_N, MODE_TIME, coil_data

DATA = coil_data()
WHOLE = Choice(ref="MP1", cmp="MP2", band=(0, FS / 2))


@pytest.fixture(scope="module")
def view():
    return view_of(intershot.analyse(DATA, FS))


def samples_of(column, signal, t_start=0.0):
    first, last = (round((float(column[key]) - t_start) * FS) for key in ("t_start", "t_end"))
    return signal[..., first:last]


def as_scipy(found):
    nfft = found.attrs["nfft"]
    return {"fs": FS, "nperseg": nfft, "noverlap": nfft - found.attrs["hop"], "window": "hann"}


def test_zoomed_in_each_column_is_the_periodogram_of_one_segment_even_across_chunks(view):
    found = picture.spectrogram(view, replace(WHOLE, time=(0.059, 0.061), nfft=128))
    assert found.sizes["time"] == 16  # 1,000 samples, at a hop of 64
    for column in found:
        samples = samples_of(column, DATA["MP1"])
        assert len(samples) == 128
        assert abs((column.t_start + column.t_end) / 2 - column.time) < 1 / FS
        frequencies, power = scipy.signal.periodogram(samples, FS, "hann")
        np.testing.assert_allclose(column, power, rtol=1e-5)
    np.testing.assert_allclose(found.frequency, frequencies, atol=1e-6)


def test_the_coherence_is_scipys_and_the_phase_is_the_modes_lag_and_blank_in_noise(view):
    coherence = picture.spectrogram(view, replace(WHOLE, show="coherence"))
    for column in coherence[::37]:
        pair = samples_of(column, np.array([DATA["MP1"], DATA["MP2"]]))
        expected = scipy.signal.coherence(*pair, **as_scipy(coherence))[1]
        np.testing.assert_allclose(column**2, expected, atol=1e-6)
    phase = picture.spectrogram(view, replace(WHOLE, show="phase"))
    lags = phase.sel(frequency=MODE_HZ, method="nearest").sel(time=slice(0.045, 0.115))
    np.testing.assert_allclose(lags, MODE_N * np.radians(COIL_DEGREES[1]), atol=0.15)
    assert phase.sel(frequency=slice(50e3, 240e3)).notnull().mean() == pytest.approx(0.05, abs=0.02)


def test_n_is_the_modes_where_it_is_and_blank_elsewhere(view):
    found = picture.spectrogram(view, replace(WHOLE, show="n", band=(20e3, 60e3)))
    line = found.sel(frequency=MODE_HZ, method="nearest")
    assert (line.sel(time=slice(0.045, 0.115)) == MODE_N).all()
    assert line.sel(time=slice(0.13, None)).isnull().all()


def test_a_long_segment_is_pooled_into_the_rows_and_keeps_the_modes_power(view):
    found = picture.spectrogram(view, replace(WHOLE, time=(0.07, 0.09), nfft=16384))
    assert found.sizes["frequency"] <= picture.MOST_ROWS
    height = float(found.frequency[1] - found.frequency[0])
    assert abs(found[0].idxmax() - MODE_HZ) < height
    near = found[0].sel(frequency=slice(MODE_HZ - 2 * height, MODE_HZ + 2 * height))
    assert near.sum() * height == pytest.approx(3**2 / 2, rel=0.03)


@pytest.mark.parametrize(("budget", "coverage"), [(2**20, 1), (80_000, 1), (20_000, 0.25)])
def test_the_work_stays_within_its_budget_and_the_coverage_is_told(
    view, monkeypatch, budget, coverage
):
    transformed, transform = [], picture.transform
    monkeypatch.setattr(picture, "MOST_VALUES", budget)
    monkeypatch.setattr(picture, "MOST_COLUMNS", 25)
    monkeypatch.setattr(
        picture, "transform", lambda *given: transformed.append(given[0].size) or transform(*given)
    )
    found = picture.spectrogram(view, replace(WHOLE, nfft=32))
    assert 0 < sum(transformed) <= budget
    assert found.attrs["coverage"] == pytest.approx(coverage)
    for column in found[::6]:
        expected = scipy.signal.welch(samples_of(column, DATA["MP1"]), **as_scipy(found))[1]
        np.testing.assert_allclose(column, expected, rtol=1e-5)


def test_chunks_that_are_not_there_stay_blank_and_nothing_is_read_across_them(view):
    holed = replace(view, available=np.array([0, 1, 2, 5, 6, 7]))
    found = picture.spectrogram(holed, replace(WHOLE, nfft=256))
    assert found.sel(time=slice(0.061, 0.099)).isnull().all()
    assert found.drop_sel(time=found.time.sel(time=slice(0.06, 0.1))).notnull().all()
    assert not ((found.t_end > 0.06 + 1e-9) & (found.t_start < 0.1 - 1e-9)).any()


def test_a_cameras_column_is_dt_over_t_about_its_own_level(client, tmp_path):
    counts = ecei_counts(2, 66_000)
    counts[:, 36_000:] += 8000  # The plasma gets hotter, and its fluctuations stay as they are.
    source, store = write_kstar(tmp_path / "ECEI.022289.GT.h5", counts), tmp_path / "shot.zarr"
    intershot.run(source, store, settings={"analysis.statistics": []}, client=client)
    view = view_of(intershot.open(store))
    found = picture.spectrogram(view, Choice(ref="GT0101", cmp="GT0102", band=WHOLE.band, nfft=256))
    power = found.sel(frequency=slice(20e3, 230e3)).mean("frequency")
    before, after = (power.sel(time=slice(*it)).mean() for it in ((0.01, 0.045), (0.07, 0.11)))
    assert before / after == pytest.approx(1.8**2, rel=0.05)


def test_the_trace_keeps_a_single_spike_and_zoomed_in_is_the_samples(monkeypatch):
    signal = np.random.default_rng(0).standard_normal((2, 80_000))
    signal[0, 41_234] = 50
    view, choice = view_of(intershot.analyse(signal, FS)), Choice(ref="0")
    assert picture.trace(view, choice)["maximum"].max() == 50
    close = picture.trace(view, replace(choice, time=(41_200 / FS, 41_300 / FS)))
    np.testing.assert_allclose(close["minimum"], signal[0, 41_200:41_300], rtol=1e-6)
    monkeypatch.setattr(picture, "_MOST_TRACE_SAMPLES", 20_000)
    thinned = picture.trace(view, choice)
    assert (thinned.t_end - thinned.t_start).sum() == pytest.approx(20_000 / FS)


@pytest.mark.parametrize(
    ("time", "band", "nfft"),
    [
        (MODE_TIME, (30e3, 33e3), None),
        ((0.06, 0.0605), (10e3, 50e3), None),
        (MODE_TIME, (28e3, 35e3), 256),
    ],
)
def test_a_box_holds_the_modes_amplitude_lags_and_n(view, time, band, nfft):
    found = box.examine(view, replace(WHOLE, box=Box(time, band), nfft=nfft), None)
    alive = found.rms.channel != "MP3"
    np.testing.assert_allclose(found.rms[alive], 3 / np.sqrt(2), rtol=0.15)
    lags = found.structure["cross_phase"] - MODE_N * np.radians(COIL_DEGREES)
    np.testing.assert_allclose(np.angle(np.exp(1j * lags[alive])), 0, atol=0.2)
    assert found.fit["n"] == MODE_N


@pytest.mark.parametrize(
    ("time", "band", "rms"),
    [
        ((0.01, 0.11), (2e3, 200e3), 0.707),
        ((0.01, 0.11), (8e3, 100e3), 0.0),
        ((0.0, 0.5), (0.0, 5.6e3), 0.707),
        ((0.0, 0.5), (5.6e3, 9e3), 0.0),
    ],
)
def test_a_box_holds_all_of_a_line_just_inside_it_and_none_of_one_just_outside(time, band, rms):
    noise = 0.01 * np.random.default_rng(0).standard_normal(250_000)
    view = view_of(intershot.analyse(np.cos(2 * np.pi * 5e3 * np.arange(250_000) / FS) + noise, FS))
    found = box.examine(view, Choice(ref="0", box=Box(time, band)), None)
    assert found.rms.item() == pytest.approx(rms, abs=0.02)


def test_the_downloads_open_with_xarray_and_have_the_numbers_and_their_units(view):
    snapshot, query = OpenShot(view).snapshot(), {"ref": "MP1", "time": "0.05,0.051"}
    name, content = downloads.as_file(snapshot, query)
    data = xr.load_dataset(io.BytesIO(content))
    assert (name, data["power"].units, data.shot) == ("data-power.nc", "1/Hz", "data")
    np.testing.assert_allclose(data["trace_maximum"], DATA["MP1"][25_000:25_500], rtol=1e-6)
    name, content = downloads.as_file(snapshot, query | {"box": "0.05,0.1,30000,33000"})
    data = xr.load_dataset(io.BytesIO(content))
    assert (name, data["fit_n"], data["rms"].channel[0]) == ("data-box.nc", MODE_N, "MP1")


@pytest.mark.parametrize(
    ("geometry", "labels", "n_placed"),
    [
        ({"R": [1, 1, 2, 2], "z": [0, 1, 0, 1]}, ("R (m)", "z (m)"), 4),
        ({"R": [1, 1, 1, 1], "z": [0, 0, 0, 0], "phi": [0, 1, 2, 3]}, ("phi (°)", ""), 4),
        ({"phi": [0, 1, 0, 0], "theta": [0, 0, 1, 2]}, ("phi (°)", "theta (°)"), 4),
        ({"theta": [0, 1, 2, 3]}, ("theta (°)", ""), 4),
        ({"R": [1, 2, 2, np.nan], "z": [0, 0, 0, np.nan]}, ("R (m)", "z (m)"), 2),
        ({}, ("channel number", ""), 4),
    ],
)
def test_every_channel_has_a_point_of_its_own_on_the_map(geometry, labels, n_placed):
    data = dict.fromkeys("abcd", DATA["MP1"][:2000])
    data |= {key: np.array(values, float) for key, values in geometry.items()}
    found = arrange(view_of(intershot.analyse(data, FS)))
    assert (found.labels, found.is_placed.sum()) == (labels, n_placed)
    assert np.isfinite([found.x, found.y]).all()
    assert len(set(zip(found.x, found.y, strict=True))) == 4


def test_probes_on_opposite_walls_do_not_fill_the_space_between_them():
    places = {"R": np.repeat([0.1, 0.8], 6), "z": np.tile(0.04 * np.arange(6), 2)}
    data = dict.fromkeys("abcdefghijkl", DATA["MP1"][:2000]) | places
    assert arrange(view_of(intershot.analyse(data, FS))).cell == pytest.approx((0.12, 0.04))


def test_many_channels_without_places_stand_in_rows_whose_axes_add_up_to_their_number():
    found = arrange(view_of(intershot.analyse(DATA["MP1"][:60_000].reshape(30, -1), FS)))
    np.testing.assert_array_equal(found.x + found.y, np.arange(30))
    assert found.x.max() == 9
