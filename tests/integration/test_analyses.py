"""Each of the accessor's results finds the physics that was put in by construction."""

import numpy as np
import pytest
import scipy.stats

import intershot
from support.inputs import FS, ecei_names, write_kstar
from support.physics import DZ, Plasma, hump

MODE_HZ, K_Z, VELOCITY = 15_625.0, 30.0, -2_500.0
MODE_BAND, BROAD_BAND = (12e3, 19e3), (50e3, 130e3)
DURING, AFTER = (0.02, 0.06), (0.06, 0.1)
PROFILE = np.tile([1.0, 2.0, -2.0, -1.0], 8)
DEAD = "r3c1"


@pytest.fixture(scope="module")
def shot(store_of):
    """Open a shot with a mode that travels up, and turbulence that drifts down 4 samples a row."""
    plasma = Plasma(5, 8, 4, noise=0.3).wave(MODE_HZ, PROFILE, K_Z, DURING)
    plasma.turbulence(hump(90e3, 15e3, gain=2), VELOCITY)
    plasma.signal[plasma.names.index(DEAD)] = 0
    plasma.signal[0, :10_000] = np.nan
    return intershot.open(store_of(plasma), bad_channels=["r7c3"])


def unmasked(array):
    """Drop the two masked channels."""
    return array.drop_sel(channel=[DEAD, "r7c3"])


def test_health(shot):
    health = shot.intershot.health()
    assert health.channel[health.bad].values.tolist() == [DEAD, "r7c3"]
    assert health.flagged.sel(channel="r0c0", flag="non_finite") == 0.2
    assert health.flagged.sel(flag="flat").idxmax() == DEAD
    assert health.flagged.sel(flag="marked_bad").idxmax() == "r7c3"
    assert health.flagged.sum() == pytest.approx(2.2)
    assert health.z.sel(channel="r2c0") == 2 * DZ


@pytest.mark.parametrize("options", [{}, {"nfft": 128, "step": 0.005}])
def test_spectrograms_hold_the_mode_while_it_is_on(shot, options):
    squares = np.delete(PROFILE, [13, 31]) ** 2
    for names, product in [(["r1c1"], 4), (["r1c0", "r2c2"], 2), ([], squares.mean())]:
        power = shot.intershot.spectrogram(*names, band=(7e3, 24e3), **options)
        in_band = power.sum("frequency") * np.diff(power.frequency)[0]
        is_on = (power.time > DURING[0]) & (power.time < DURING[1])
        np.testing.assert_allclose(in_band[is_on], product / 2, rtol=0.03)
        assert (in_band[~is_on] < 0.02).all()
        assert (power[is_on].idxmax("frequency") == MODE_HZ).all()


def test_band_rms_against_time_and_as_a_map(shot):
    rms = unmasked(shot.intershot.band_rms(band=MODE_BAND))
    expected = np.delete(np.abs(PROFILE), [13, 31]) / np.sqrt(2)
    np.testing.assert_allclose(rms[1:3], [expected] * 2, rtol=0.02)
    np.testing.assert_allclose(rms[3:], 0.3 * np.sqrt(7 / 256), rtol=0.25)
    mapped = shot.intershot.rms_map(time=DURING, band=MODE_BAND)
    np.testing.assert_allclose(unmasked(mapped), expected, rtol=0.02)
    assert mapped.sel(channel=DEAD).isnull()


def test_the_phase_about_a_reference_rises_upward_and_flips_with_the_sign(shot):
    found = unmasked(shot.intershot.coherence_map("r2c1", time=DURING, band=MODE_BAND))
    expected = np.delete(np.sign(PROFILE), [13, 31]) * np.exp(1j * K_Z * (found.z - 2 * DZ))
    assert (abs(np.exp(1j * found.cross_phase) - expected) < 0.03).all()
    assert (found.coherence > 0.99).all()


def test_the_coherence_of_neighbours_survives_a_turning_phase_and_is_noise_elsewhere(shot):
    found = shot.intershot.coherence_map(band=(70e3, 110e3))
    assert found.sizes["pair"] == 28
    assert found.coherence.isnull().sum() == 3
    assert found.coherence.min() > 0.95
    quiet = shot.intershot.coherence_map(band=(180e3, 240e3))
    assert quiet.coherence.mean() == pytest.approx(float(quiet.noise_level.mean()), rel=0.05)


def test_the_phase_velocity_has_the_right_sign_and_turn(shot):
    """The turbulence's phase is beyond -pi in most of its band."""
    found = shot.intershot.phase_velocity(time=AFTER, band=BROAD_BAND).dropna("pair")
    assert found.sizes["pair"] == 25
    np.testing.assert_allclose(found.velocity, VELOCITY, rtol=0.005)
    assert 0.6 < np.std((found.velocity - VELOCITY) / found.velocity_error) < 1.6
    mode = shot.intershot.phase_velocity(time=DURING, band=MODE_BAND).dropna("pair")
    np.testing.assert_allclose(mode.velocity, 2 * np.pi * MODE_HZ / K_Z, rtol=0.03)
    assert shot.intershot.phase_velocity(band=(180e3, 240e3)).velocity.count() <= 1


@pytest.mark.parametrize("nfft", [None, 255])
def test_a_channel_that_leads_peaks_at_a_positive_lag(shot, nfft):
    found = unmasked(shot.intershot.correlation("r4c0", band=BROAD_BAND, nfft=nfft))
    np.testing.assert_allclose(found.idxmax("lag"), -(found.z - 4 * DZ) / VELOCITY, atol=1e-12)
    assert found.sel(channel="r4c0", lag=0) == pytest.approx(1)
    assert found.max("lag").min() > 0.9


def test_the_wavenumber_spectrum_has_both_waves_and_all_the_power(shot):
    found = shot.intershot.wavenumber_spectrum(time=DURING)
    step = float(found.wavenumber[1] - found.wavenumber[0])
    at_mode = found.sel(frequency=MODE_HZ)
    assert at_mode.power.idxmax() == pytest.approx(K_Z, abs=step)
    assert at_mode.mean_wavenumber == pytest.approx(K_Z, abs=0.5)
    drifting = found.power.sel(frequency=56e3, method="nearest")
    expected = 2 * np.pi * float(drifting.frequency) / VELOCITY
    assert drifting.rolling(wavenumber=9, center=True).mean().idxmax() == pytest.approx(
        expected, abs=12
    )

    downward = shot.intershot.wavenumber_spectrum("r2c0", "r1c0", time=DURING)
    assert downward.mean_wavenumber.sel(frequency=MODE_HZ) == pytest.approx(-K_Z, abs=1)
    mean = shot.intershot.average("r2c0", "r1c0", time=DURING, nfft=512)
    np.testing.assert_allclose(
        downward.power.sum("wavenumber") * step, (mean.ref_power + mean.cmp_power) / 2
    )


def test_images_show_the_wave_with_bad_channels_filled_and_marked(shot):
    frames = shot.intershot.images(time=(0.035, 0.045), band=(8e3, 30e3), step=1e-5)
    assert frames.channel[frames.filled].values.tolist() == [DEAD, "r7c3"]
    np.testing.assert_allclose(frames.time, 0.035 + 1e-5 * np.arange(1000))
    error = frames - true_wave(frames)
    assert (unmasked(error).std("time") < 0.1).all()
    assert error.sel(channel=DEAD).std() < 0.3 * np.sqrt(2)


def true_wave(frames):
    phase = 2 * np.pi * MODE_HZ * (frames.time - DURING[0] + 1 / FS) - K_Z * frames.z
    return np.cos(phase) * PROFILE


@pytest.mark.parametrize(("denoise", "gain"), [("svd", 0.35), ("wavelet", 0.7)])
def test_denoising_brings_the_frames_nearer_to_the_wave(store_of, denoise, gain):
    plasma = Plasma(1, 12, 8, noise=2).wave(MODE_HZ, 1, k_z=15)
    accessor = intershot.open(store_of(plasma, {"analysis.statistics": []})).intershot
    options = {"time": (0.008, 0.012), "band": (8e3, 30e3)}
    plain, clean = accessor.images(**options), accessor.images(denoise=denoise, **options)
    wave = np.cos(2 * np.pi * MODE_HZ * (plain.time + 1 / FS) - 15 * plain.z)
    assert (clean - wave).std() < gain * (plain - wave).std()


def test_ecei_images_are_dt_over_t_without_a_seam_atchunk_edges(client, tmp_path):
    """The level falls by a fifth in each chunk, so a level for each chunk would leave steps."""
    time = np.arange(40_000) / FS - 0.02
    volts = np.where(time < 0, 0, 2 - 20 * time + 0.04 * np.sin(2 * np.pi * 5e3 * time))
    noise = np.random.default_rng(0).normal(0, 0.003, (16, len(time))) * (time < 0)
    counts = np.rint(1e4 * (volts + noise + 0.3)).astype(np.int16)
    path = write_kstar(tmp_path / "in.h5", counts, TriggerTime=[-0.02, 61, 60], LensFocus=None)
    shot = intershot.open(intershot.run(path, tmp_path / "s.zarr", client=client).store)
    assert shot.channel.values.tolist() == ecei_names(16)
    frames = shot.intershot.images(time=(0.01, 0.05), band=(2e3, 12e3))
    expected = 0.04 / 1.4 * np.sin(2 * np.pi * 5e3 * frames.time)
    assert abs(frames - expected).max() < 1e-4

    whole = shot.intershot.images(step=1e-3)
    assert (whole.isnull().all("channel") == (whole.time < -1e-9)).all()
    with pytest.raises(intershot.InputError, match="needs the channels' R and z"):
        shot.intershot.phase_velocity()
    assert shot.intershot.coherence_map().sizes["pair"] == 8


@pytest.fixture(scope="module")
def coupled(store_of):
    """Make three waves whose phases wander, and return the plasma and its accessor.

    They are locked in row 0 and free in row 1. Row 2 has only the wave at the sum frequency, row 3
    is gamma-distributed, and row 4 is noise.
    """
    plasma = Plasma(10, 5, 1, noise=0.2)
    wander = np.cumsum(plasma.rng.normal(0, 0.04, (3, len(plasma.time))), axis=1)
    first, second, free = 2 * np.pi * np.outer([48, 20, 68], plasma.time) * FS / 512 + wander
    plasma.signal[:2] += np.cos(first) + np.cos(second)
    plasma.signal[[0, 2]] += np.cos(first + second - 1.0)
    plasma.signal[1] += np.cos(free)
    plasma.signal[3] = plasma.rng.gamma(4, size=len(plasma.time))
    plasma.signal *= 1e-60
    return plasma, intershot.open(store_of(plasma, {"analysis.statistics": []})).intershot


def test_bicoherence_tells_locked_waves_from_free_ones(coupled):
    accessor = coupled[1]

    def at(result, f1, f2):
        return result.sel(f1=f1 * FS / 512, f2=f2 * FS / 512)

    locked, free = accessor.bicoherence("r0c0"), accessor.bicoherence("r1c0", band=(0, 1e5))
    assert at(locked, 48, 20).squared_bicoherence > 0.9
    assert at(locked, 48, 20).biphase == pytest.approx(1.0, abs=0.05)
    assert at(locked, 68, -20).biphase == pytest.approx(-1.0, abs=0.05)
    assert at(free, 48, 20).squared_bicoherence < 0.05
    assert at(accessor.bicoherence("r1c0", "r2c0"), 48, 20).squared_bicoherence > 0.9
    assert at(locked, 200, 100).squared_bicoherence.isnull()

    noise = accessor.bicoherence("r4c0")
    values = noise.squared_bicoherence
    assert 0.03 < (values > noise.significance_level).sum() / values.count() < 0.055


def test_moments_leave_out_the_rise_and_the_fall_of_the_plasma(client, tmp_path):
    time = np.arange(60_000) / FS - 0.02
    level = np.interp(time, [0, 0.005, 0.075, 0.08], [0, 2, 2, 0])
    noise = np.random.default_rng(0).normal(0, 0.003, (8, len(time))) * (time < 0)
    volts = level * (1 + 0.02 * np.sin(2 * np.pi * 5e3 * time)) + noise + 0.3
    counts = np.rint(1e4 * volts).astype(np.int16)
    path = write_kstar(tmp_path / "in.h5", counts, TriggerTime=[-0.02, 61, 60], LensFocus=None)
    shot = intershot.open(intershot.run(path, tmp_path / "s.zarr", client=client).store)
    found = shot.intershot.moments()
    assert (found.t_start, found.t_end) == pytest.approx((0.02, 0.06))
    np.testing.assert_allclose(found.deviation, 0.02 / np.sqrt(2), rtol=0.01)
    np.testing.assert_allclose(found.kurtosis, -1.5, atol=0.01)  # that of a sine
    assert (shot.intershot.moments(time=(0, 0.06)).skewness < -3).all()


def test_skewness_and_kurtosis(coupled, shot):
    plasma, accessor = coupled
    found, rows = accessor.moments(time=(0.01, 0.19)), plasma.signal[:, 5000:95_000] * 1e60
    np.testing.assert_allclose(found.skewness, scipy.stats.skew(rows, axis=1), atol=1e-9)
    np.testing.assert_allclose(found.kurtosis, scipy.stats.kurtosis(rows, axis=1), atol=1e-9)
    assert (found.skewness[3], found.kurtosis[3]) == pytest.approx(
        (1, 1.5), rel=0.1
    )  # those of gamma(4)
    sine = shot.intershot.moments(time=(0.03, 0.05), band=MODE_BAND)
    np.testing.assert_allclose(unmasked(sine).kurtosis, -1.5, atol=0.03)
    assert sine.kurtosis.sel(channel=DEAD).isnull()
