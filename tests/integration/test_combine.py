"""`intershot.combine`, on signals whose values are known at any moment."""

import pickle
import shutil

import numpy as np
import pytest
import scipy.io
import scipy.signal
import xarray as xr
import zarr

import intershot
from intershot import InputError
from intershot._physics.envelope import envelope
from intershot._reader import derived
from intershot._reader.origin import view_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

MODE_HZ, K_Z = 12_500.0, 9.0
BAND = (10e3, 15e3)
R, Z = np.tile(np.linspace(2.15, 2.05, 4), 5), np.repeat(np.linspace(-0.1, 0.1, 5), 4)
PIXELS = [f"GT{row:02}{column:02}" for row in range(1, 6) for column in range(1, 5)]
PHI = np.deg2rad([0, 25, 70, 160, 200, 310])


def times(rate, start, length):
    return start + np.arange(round(length * rate)) / rate


def shot_of(signal, t, names, units="V", settings=None, **places):
    coordinates = {"channel": names, "time": t} | {k: ("channel", v) for k, v in places.items()}
    data = xr.DataArray(np.atleast_2d(signal), coordinates, ("channel", "time"))
    return intershot.analyse(data.assign_attrs(units=units), settings=settings)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def tone(name, rate, start=0.0, length=0.1, hertz=MODE_HZ, **options):
    t = times(rate, start, length)
    return shot_of(np.cos(2 * np.pi * hertz * t), t, [name], **options)


def samples(shot, name):
    """Return the times and the raw values of all of a channel's samples."""
    counts, rate = shot.n_samples.values, shot.attrs["sample_rate"]
    t = [start + np.arange(n) / rate for start, n in zip(shot.t_start.values, counts, strict=True)]
    rows = shot.signal.sel(channel=name).values
    return np.concatenate(t), np.concatenate([it[:n] for it, n in zip(rows, counts, strict=True)])


def camera_of(settings=None, **places):
    """A camera in dT/T, whose channels differ in gain, and see a wave of 2 % that travels up."""
    t = times(4e5, 0, 0.1)
    wave = 0.02 * np.cos(2 * np.pi * MODE_HZ * t - K_Z * Z[:, None])
    signal = np.linspace(1, 3, 20)[:, None] * (1 + wave + 0.004 * noise(20, t.size))
    return shot_of(
        signal, t, PIXELS, settings={"source.normalise": True} | (settings or {}), **places
    )


@pytest.fixture(scope="module")
def camera():
    # Stored pairs are rounded to 16 bits, and would differ from computed ones by that.
    return camera_of({"analysis.statistics": []}, R=R, z=Z)


@pytest.fixture(scope="module")
def coils():
    """Coils with n = 2, a million times as large as the camera's signal."""
    t = times(1e6, -0.0100003, 0.12)
    signal = 2e4 * (np.cos(2 * np.pi * MODE_HZ * t - 2 * PHI[:, None]) + 0.1 * noise(6, t.size))
    return shot_of(signal, t, [f"MC{it}" for it in range(1, 7)], "T/s", phi=PHI)


@pytest.fixture(scope="module")
def both(coils, camera):
    return intershot.combine(coils, camera, names=["coils", "camera"])


@pytest.mark.parametrize(
    ("rate", "start"), [(1e6, 0), (5e5, 0.00130071), (731_707.3, -0.0020003), (2e5, 1.7e-6)]
)
@pytest.mark.parametrize("common_rate", [None, 6.1e5])
def test_samples_are_those_of_the_wave_across_all_seams(rate, start, common_rate):
    shots = tone("A", 2e5, hertz=79e3, length=0.12), tone("B", rate, start, 0.13, 79e3)
    combined = intershot.combine(*shots, sample_rate=common_rate)
    assert combined.sizes["time"] > 2
    for name in "AB":
        t, values = samples(combined, name)
        inner = (t > t[0] + 2e-4) & (t < t[-1] - 2e-4)
        assert np.abs(values - np.cos(2 * np.pi * 79e3 * t))[inner].max() < 5e-5


def test_no_phase_is_added_at_any_frequency_even_with_a_huge_offset():
    hertz = np.arange(4, 205, 8) * 2e5 / 512
    phases = np.random.default_rng(0).uniform(0, 6, (len(hertz), 1))

    def comb(name, t):
        return shot_of(1e7 + np.cos(2 * np.pi * hertz[:, None] * t + phases).sum(0), t, [name])

    shots = comb("A", times(2e5, 0.01, 0.06)), comb("B", times(613_700, 0.00201234, 0.06))
    mean = (
        intershot.combine(*shots).intershot.average("A", "B").sel(frequency=hertz, method="nearest")
    )
    assert np.abs(mean.cross_phase).max() < 1e-4
    np.testing.assert_allclose(mean.cmp_power, mean.ref_power, 1e-4)


def test_a_line_above_the_common_nyquist_is_removed():
    _, values = samples(intershot.combine(tone("A", 2e5), tone("B", 1e6, -0.01, 0.12, 150e3)), "B")
    assert np.abs(values).max() < 2e-5


def test_frequencies_that_resampling_has_made_or_weakened_get_a_warning():
    shots, names = (tone("fast", 1e6), tone("slow", 1e5)), ["coil", "ece"]
    raised = intershot.combine(*shots, names=names, sample_rate=1e6).intershot
    raised.average("fast", "slow", band=(0, 40e3))
    raised.average("fast", "fast")
    for call in (
        lambda: raised.average("fast", "slow"),
        lambda: raised.coherence_map("slow", band=(80e3, 120e3), channels="coil"),
        lambda: raised.rms_map(band=(80e3, 120e3)),
    ):
        with pytest.warns(UserWarning, match="ece was sampled at 100000 Hz.* above 50000 Hz"):
            call()
    with pytest.warns(UserWarning, match="coil is resampled.* above 40000 Hz"):
        intershot.combine(*shots, names=names).intershot.rms_map(band=(45e3, 49e3))


def test_the_slowest_diagnostic_is_untouched(both, camera):
    assert both.attrs["sample_rate"] == camera.attrs["sample_rate"]
    own = both.sel(channel=PIXELS)
    np.testing.assert_array_equal(own.signal, camera.signal)
    np.testing.assert_array_equal(own.time, camera.time)
    np.testing.assert_allclose(own.auto_power, camera.auto_power, 1e-8)
    np.testing.assert_allclose(own.variance, camera.variance)


def test_a_cross_spectrum_is_scipys_in_the_products_units(both):
    (_, x), (_, y) = (samples(both.isel(time=[1]), name) for name in ("MC1", "GT0101"))
    expected = scipy.signal.csd(y / y.mean() - 1, x, 4e5, nperseg=512)[1]
    found = both.intershot.pair("MC1", "GT0101").isel(time=1)
    np.testing.assert_allclose(found.cross_power * np.exp(1j * found.cross_phase), expected, 1e-6)
    for result in (found, both.intershot.average("MC1", "GT0101", nfft=128)):
        units = [result[it].units for it in ("ref_power", "cmp_power", "cross_power")]
        assert units == ["(T/s)^2/Hz", "1/Hz", "(T/s)/Hz"]
    mixed = intershot.combine(tone("A", 2e5, units="eV"), tone("B", 3e5, units="T/s"))
    assert mixed.intershot.spectrogram("A", "B").units == "eV (T/s)/Hz"


def test_the_kernels_give_what_numpy_does(both, monkeypatch):
    expected = both.intershot.coherence_map("MC1", band=BAND)
    power, coherence = (both[it][1:2].load() for it in ("cross_power", "coherence"))
    monkeypatch.setattr(derived, "_LARGE_CHUNK", 0)
    xr.testing.assert_allclose(both.intershot.coherence_map("MC1", band=BAND), expected, atol=1e-5)
    np.testing.assert_allclose(both.coherence[1:2], coherence, atol=2e-4)
    np.testing.assert_allclose(both.cross_power[1:2], power, 2e-3)


def test_each_channel_keeps_its_size_and_units(both):
    rms = both.intershot.rms_map(band=BAND)
    assert rms.units == "mixed"
    assert rms.channel_units.values.tolist() == 6 * ["T/s"] + 20 * ["1"]
    np.testing.assert_allclose(rms, np.repeat([2e4, 0.02], [6, 20]) / np.sqrt(2), 0.01)
    assert both.intershot.rms_map(channels="coils").units == "T/s"
    assert both.intershot.rms_map(channels="camera").long_name == "RMS of δT/T"


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("spectrogram", {}),
        ("wavenumber_spectrum", {"band": BAND}),
        ("phase_velocity", {"band": BAND}),
        ("coherence_map", {"band": BAND}),
        ("band_rms", {"band": BAND}),
        ("moments", {"band": BAND}),
        ("health", {}),
        ("correlation", {"ref": "GT0202"}),
        ("bicoherence", {"ref": "GT0202", "nfft": 32}),
        ("images", {"time": (0.02, 0.03), "band": BAND, "denoise": "svd"}),
        ("images", {"time": (0.024, 0.026), "denoise": "wavelet"}),
    ],
)
def test_coils_change_nothing_in_a_cameras_results(both, camera, method, options):
    found, expected = (getattr(it.intershot, method)(**options) for it in (both, camera))
    if "channel" in found.dims:
        found = found.sel(channel=PIXELS).drop_vars(["diagnostic", "channel_units", "phi"])
    elif "pair" in found.dims:
        assert (found.diagnostic == "camera").all()
        found = found.drop_vars("diagnostic")
    xr.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * (method != "spectrogram"))


def test_a_coil_is_the_reference_of_a_cameras_phase_map(both, figures):
    found = both.intershot.coherence_map("MC1", band=MODE_HZ).sel(channel=PIXELS)
    assert found.coherence.min() > 0.99
    np.testing.assert_allclose(found.cross_phase, K_Z * Z, atol=0.01)
    ax = both.intershot.plot.coherence_map("MC1", band=MODE_HZ, show="phase")
    np.testing.assert_allclose(ax.collections[0].get_array(), K_Z * Z, atol=0.01)


@pytest.mark.parametrize("twice", [False, True])
def test_a_camera_without_positions_keeps_its_grid(coils, figures, twice):
    combined = intershot.combine(coils, *[camera_of()] * (1 + twice))
    assert combined.intershot.coherence_map(band=BAND).sizes["pair"] == 16 * (1 + twice)
    assert combined.intershot.plot.coherence_map("MC1", band=BAND).get_xlabel() == "column"
    assert combined.intershot.plot.coherence_map(band=BAND).get_xlabel() == "column"


def test_a_colon_in_a_stores_own_names_makes_no_grid(figures):
    names = [f"TREE:{it}" for it in PIXELS]
    shot = shot_of(noise(20, 4000), times(4e5, 0, 0.01), names)
    assert shot.intershot.plot.rms_map().get_xlabel() == "channel number"


def test_a_combination_is_combined_again_as_its_diagnostics(coils, camera):
    late = tone("late", 7e5, start=2.0)
    first = intershot.combine(coils, camera, names=["coils", "camera"], offsets=[1e-5, 0])
    part = first.isel(time=[1, 2]).sel(channel=["MC2", "GT0101", "GT0302"])
    again = intershot.combine(part, late, offsets=[1e-5, 0, -2.0])
    assert again.diagnostic.values.tolist() == ["coils", "camera", "camera", "data3"]
    np.testing.assert_allclose(again.t_start, part.t_start)
    lag = again.intershot.average("late", "MC2", band=MODE_HZ).cross_phase
    assert lag == pytest.approx(2 * PHI[1] + 2 * np.pi * MODE_HZ * 2e-5, abs=0.01)


def test_a_figure_of_sizes_shows_one_diagnostic(both, figures):
    plot = both.intershot.plot
    percent = plot.rms_map(band=BAND).collections[0].get_array()
    np.testing.assert_allclose(percent, np.sqrt(2), 0.01)
    assert plot.band_rms(band=BAND, channels="coils").get_ylabel() == "RMS of signal (T/s)"
    for draw in (plot.rms_map, plot.band_rms, plot.images):
        with pytest.raises(InputError, match="cannot share a scale"):
            draw(time=0.05, channels=["MC1", "GT0101"])
    placed = tone("A", 4e5, R=[2.0], z=[0.0]), tone("B", 4e5, R=[2.0], z=[0.1])
    with pytest.raises(InputError, match="of one diagnostic"):
        intershot.combine(*placed).intershot.wavenumber_spectrum("A", "B")


def test_units_that_are_not_stated_are_not_taken_for_the_same():
    for units, expected in ("V", "V"), ("1", "mixed"):
        combined = intershot.combine(tone("A", 2e5, units=units), tone("B", 4e5, units=units))
        assert combined.intershot.rms_map().units == expected


def test_a_cameras_angle_does_not_enter_the_coils_fit(coils, figures):
    combined = intershot.combine(camera_of(R=R, z=Z, phi=np.full(20, 1.0)), coils)
    fit = combined.intershot.mode_number(band=BAND)
    assert (fit.n, fit.sizes["channel"]) == (2, 6)
    assert combined.intershot.plot.mode_number(band=BAND).has_data()


def test_coils_that_were_recorded_apart_give_n_together():
    shots = []
    for index, phi in enumerate(PHI):
        t = times(3e5 + 1.1e5 * index, -1.3e-6 * index, 0.03)
        signal = np.cos(2 * np.pi * MODE_HZ * t - 3 * phi) + 0.1 * noise(t.size, seed=index)
        shots.append(shot_of(signal, t, [f"MC{index}"], phi=[phi]))
    assert intershot.combine(*shots).intershot.mode_number(band=BAND).n == 3


@pytest.mark.parametrize("time", [None, (0.03, 0.05)])
def test_a_runs_preprocessing_applies_to_its_own_channels(camera, time):
    # The cutoff lies above the common Nyquist frequency, so the filter must run at its own rate.
    t = times(1e6, 0, 0.1)
    signal = np.cos(2 * np.pi * MODE_HZ * t) + np.cos(2 * np.pi * 1e5 * t)
    band_pass = {"preprocess.butterworth": {"type": "bandpass", "cutoff": [5e4, 3e5], "order": 4}}
    combined = intershot.combine(shot_of(signal, t, ["MC1"], settings=band_pass), camera)
    options = {"time": time, "nfft": time and 512, "channels": ["MC1", "GT0101"]}
    coil, pixel = combined.intershot.rms_map(band=BAND, **options)
    assert coil < 0.01  # What is left comes from the run's filter starting anew in each chunk.
    assert pixel == pytest.approx(0.02 / np.sqrt(2), 0.02)
    passed = combined.intershot.rms_map(band=(9e4, 11e4), **options)[0]
    assert passed == pytest.approx(1 / np.sqrt(2), 0.01)
    frames = combined.intershot.images(time=(0.02, 0.03)).sel(channel=PIXELS)
    np.testing.assert_allclose(frames, camera.intershot.images(time=(0.02, 0.03)), atol=1e-12)


@pytest.mark.parametrize("fault", [np.nan, 0.0])
def test_a_fault_masks_its_own_chunks_and_does_not_ring_into_others(fault):
    t = times(4e5, 0, 0.2)
    signal = np.tile(1000 + np.cos(2 * np.pi * 1e3 * t), (2, 1))
    signal[0, 20_000:30_000] = fault
    combined = intershot.combine(tone("A", 2e5, length=0.2), shot_of(signal, t, ["B", "C"]))
    assert combined.masked.sel(channel="B").values.tolist() == [False, True, False, False]
    assert not combined.masked.sel(channel=["A", "C"]).any()
    t, values = samples(combined.isel(time=[0, 2, 3]), "B")
    assert np.abs(values - 1000 - np.cos(2 * np.pi * 1e3 * t)).max() < 0.01
    assert combined.intershot.average("A", "B").n_segments == 3 * 38


def test_selections_and_their_gaps_are_kept(coils, camera):
    part = coils.isel(time=[2, 3, 7, 8]).sel(channel=["MC4", "MC2"])
    combined = intershot.combine(part, camera.intershot.sel(band=BAND, channels="0101-0202"))
    assert combined.channel.values.tolist() == [
        "MC4",
        "MC2",
        "GT0101",
        "GT0102",
        "GT0201",
        "GT0202",
    ]
    assert BAND[0] <= combined.frequency.min() < combined.frequency.max() <= BAND[1]
    np.testing.assert_allclose(combined.t_start, [0.01, 0.025, 0.06, 0.075], atol=1e-9)
    assert combined.n_samples.values.tolist() == [6000, 2000, 6000, 2000]
    mean = combined.intershot.average("MC2", "GT0101", band=MODE_HZ)
    assert mean.cross_phase.item() == pytest.approx(K_Z * Z[0] - 2 * PHI[1], abs=0.02)


def test_a_jump_in_a_records_time_is_a_gap():
    t = np.concatenate([times(5e5, 0, 0.03), times(5e5, 0.06, 0.04)])
    with pytest.warns(UserWarning, match="gap"):
        jumping = shot_of(np.cos(2 * np.pi * MODE_HZ * t), t, ["B"])
    combined = intershot.combine(tone("A", 2e5), jumping)
    np.testing.assert_allclose(combined.t_start, [0, 0.06])
    assert abs(combined.intershot.average("A", "B", band=MODE_HZ).cross_phase) < 1e-5


def test_an_offset_brings_a_clock_into_line():
    t = times(7e5, 0, 0.1)
    late = shot_of(np.cos(2 * np.pi * MODE_HZ * t), t + 5.0000123, ["B"])
    with pytest.raises(InputError, match=r"no time in common: data1 covers 0 to 0\.1 s, data2"):
        intershot.combine(tone("A", 2e5), late)
    for offsets, start in ([0, -5.0000123], 0), ([5.0000123, 0], 5.0000123):
        combined = intershot.combine(tone("A", 2e5), late, offsets=offsets)
        assert combined.t_start[0] == pytest.approx(start)
        assert abs(combined.intershot.average("A", "B", band=MODE_HZ).cross_phase) < 1e-5


def test_a_short_common_time_gets_shorter_segments():
    combined = intershot.combine(
        tone("A", 1e4, length=1, hertz=1e3), tone("B", 1e6, 0.3, 0.03, 1e3)
    )
    assert (combined.n_samples.item(), combined.sizes["frequency"]) == (300, 65)
    assert abs(combined.intershot.average("A", "B", band=1e3).cross_phase) < 1e-3
    with pytest.raises(InputError, match="too little time in common"):
        intershot.combine(tone("A", 2e5), tone("B", 1e6, 0.09999))


def test_only_names_that_clash_get_a_prefix():
    t = times(2e5, 0, 0.02)
    shots = [shot_of(noise(2, t.size), t, names) for names in (["1", "a"], ["1", "b"])]
    combined = intershot.combine(*shots, names=["ece", "sxr"])
    assert combined.channel.values.tolist() == ["ece:1", "a", "sxr:1", "b"]
    assert combined.intershot.average("sxr:1", "ece:a").cmp == "a"
    with pytest.raises(InputError, match="Say which, as in ece:1 or sxr:1"):
        combined.intershot.average("1", "a")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": "ab"}, "names must be a list of 2"),
        ({"names": ["a", "a"]}, "different names"),
        ({"offsets": 1e-3}, "offsets must be a list of 2"),
        ({"offsets": [0, np.nan]}, "offsets must be"),
        ({"sample_rate": 500}, "sample_rate is in Hz"),
        ({"sample_rate": "fast"}, "sample_rate is in Hz"),
    ],
)
def test_a_bad_argument_is_refused(coils, camera, options, message):
    with pytest.raises(InputError, match=message):
        intershot.combine(coils, camera, **options)


def test_what_is_no_shot_is_refused(coils, camera):
    for shots, message in [
        ((), "Give the diagnostics"),
        ((coils, np.zeros(9)), "not ndarray"),
        ((coils, xr.Dataset()), "needs the Dataset that"),
        ((coils, camera.isel(time=[])), "no finished chunk"),
    ]:
        with pytest.raises(InputError, match=message):
            intershot.combine(*shots)
    with pytest.warns(UserWarning, match="time was changed"):
        intershot.combine(coils, camera.assign_coords(time=camera.time + 0.01))


def test_a_combination_can_be_pickled_and_saved(both, tmp_path):
    copy = pickle.loads(pickle.dumps(both))
    xr.testing.assert_identical(copy.intershot.rms_map(), both.intershot.rms_map())
    both.intershot.sel(time=0.03, channels=["MC1", "GT0101"]).to_netcdf(tmp_path / "part.nc")
    assert xr.load_dataset(tmp_path / "part.nc").diagnostic.values.tolist() == ["coils", "camera"]


def test_a_store_is_read_lazily_and_only_where_it_is_finished(client, camera, tmp_path):
    store, t = tmp_path / "coil.zarr", times(1e6, 0, 0.1)
    data = {"MC1": np.cos(2 * np.pi * MODE_HZ * t), "MC2": noise(t.size), "time": t}
    intershot.run(data, store, client=client)
    zarr.open_array(store / "chunk_status")[[3, 8, 9]] = 0
    combined = intershot.combine(intershot.open(store, bad_channels="MC2"), camera)
    np.testing.assert_allclose(combined.t_start, [0, 0.025, 0.04, 0.05, 0.075])
    assert combined.diagnostic[0] == "coil"
    assert combined.masked.sel(channel="MC2").all()
    assert (
        intershot.combine(store, camera).intershot.average("MC1", "GT0301", band=MODE_HZ).coherence
        > 0.99
    )
    shutil.rmtree(store)
    with pytest.raises(InputError, match="replaced or removed"):
        combined.intershot.average("MC1", "GT0301")


def test_a_clock_far_from_zero_loses_no_phase():
    def late(name, rate):
        signal = np.cos(2 * np.pi * 79e3 * times(rate, 0, 0.15))
        return intershot.analyse({name: signal}, rate, {"source.t_start": 1.7e9})

    combined = intershot.combine(late("A", 2e5), late("B", 731_707.3))
    assert np.abs(combined.intershot.pair("A", "B", band=79e3).cross_phase).max() < 1e-4


def test_a_coil_that_is_masked_throughout_keeps_its_trace(camera):
    t = times(4e5, 0, 0.1)
    clipped = shot_of(np.clip(2 * np.cos(2 * np.pi * 1e3 * t), -1, 1), t, ["MC1"])
    combined = intershot.combine(camera, clipped)
    assert combined.masked.sel(channel="MC1").all()
    trace = envelope(view_of(combined).narrowed(channels="MC1"), 10)
    np.testing.assert_array_equal([trace.minimum, trace.maximum], [[10 * [-1]], [10 * [1]]])
    assert combined.intershot.images(time=(0.01, 0.011)).sel(channel=PIXELS).notnull().all()


def test_a_camera_is_averaged_over_a_coils_phase(both, figures):
    mean = both.intershot.conditional_average("MC1", band=BAND, channels="camera")
    expected = 0.02 * np.cos(mean.phase.values[:, None] - K_Z * Z)
    np.testing.assert_allclose(mean.signal, expected, atol=1.5e-3)
    assert mean.signal.long_name == "mean δT/T"
    assert both.intershot.mode_profile("MC1", band=BAND).amplitude.long_name == "RMS of δT/T"
    assert both.intershot.plot.conditional_average("MC1", band=BAND)[0].has_data()


def test_real_coils_give_the_same_n_if_two_are_at_another_rate(public_data):
    """ASDEX Upgrade shot 23418, of which SciPy resamples two coils from 2 to 1.7 MHz."""
    saved = scipy.io.readsav(public_data("data/aug_23418_mirnov.sav"))
    signal, phi = saved["data"].astype(float), saved["phi"].astype(float)
    signal = signal if len(signal) == 4 else signal.T
    slower = scipy.signal.resample_poly(signal[2:], 17, 20, axis=1, window=("kaiser", 9))
    combined = intershot.combine(
        shot_of(signal[:2], 3.32 + np.arange(signal.shape[1]) / 2e6, ["a", "b"], phi=phi[:2]),
        shot_of(slower, 3.32 + np.arange(slower.shape[1]) / 1.7e6, ["c", "d"], phi=phi[2:]),
    )
    for hertz, n in {179.7e3: -7, 203.1e3: -8, 218.8e3: -9}.items():
        band = hertz - 4e3, hertz + 4e3
        assert combined.intershot.mode_number(time=(3.3236, 3.3244), band=band, nfft=204).n == n
