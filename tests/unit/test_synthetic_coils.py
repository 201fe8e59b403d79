"""The synthetic coil array's file holds the physics that it states, as SciPy measures it."""

import json
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import scipy.signal

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import open_source
from support.processes import assert_refused, submit_here


def synth(path, *options):
    return submit_here("synth", "--diagnostic", "coils", "-o", path, *options)


def samples_in(path):
    with h5py.File(path) as file:
        return file["signal"][:]


@pytest.fixture(scope="module")
def shot(tmp_path_factory):
    path = tmp_path_factory.mktemp("coils") / "coils.h5"
    assert "locks at 0.4 s" in synth(path, "--duration", "0.5").stdout
    with h5py.File(path) as file:
        truth = SimpleNamespace(**json.loads(file.attrs["Synthetic"]))
        rate, phi, names = file.attrs["sample_rate"], file["phi"][:], file["channel"].asstr()[:]
        time = file.attrs["t_start"] + np.arange(file["signal"].shape[1]) / rate
    rewired = samples_in(path) * np.where(names == truth.reversed_channel, -1.0, 1.0)[:, None]
    return SimpleNamespace(path=path, truth=truth, rate=rate, phi=phi, time=time, signal=rewired)


def phasors(shot, hertz, start, end):
    during = (shot.time >= start) & (shot.time < end)
    return (
        2 * shot.signal[:, during] @ np.exp(-2j * np.pi * hertz * shot.time[during]) / sum(during)
    )


def test_intershot_reads_it_with_its_angles(shot):
    with open_source(SourceConfig(path=str(shot.path))) as source:
        diagnostic = source.diagnostic
        assert (diagnostic.sample_rate, diagnostic.units) == (500e3, "T/s")
        assert (diagnostic.channels[6], source.spans[0].t_start) == ("MC07", -0.02)
        np.testing.assert_allclose(diagnostic.phi, shot.phi)


def test_the_tearing_mode_grows_slows_and_locks(shot):
    truth = shot.truth
    # A fit of cos(n phi) and sin(n phi) to the integrated signals gives the complex field.
    basis = np.c_[np.cos(truth.tearing_n * shot.phi), np.sin(truth.tearing_n * shot.phi)]
    is_late = shot.time > 0.265
    parts = np.linalg.lstsq(basis, shot.signal[:, is_late])[0]
    field = np.cumsum(parts[0] + 1j * parts[1]) / shot.rate
    time = shot.time[is_late]
    field -= field[time < truth.tearing_slowing_s].mean()
    turns = np.unwrap(np.angle(field)) / (2 * np.pi)

    def frequency(at):
        return np.diff(np.interp([at - 1e-3, at + 1e-3], time, turns))[0] / 2e-3

    halfway = (truth.tearing_slowing_s + truth.tearing_lock_s) / 2
    times = [0.275, halfway, truth.tearing_lock_s + 1e-3, 0.47]
    expected = truth.tearing_frequency_hz * np.array([1, 0.75, 0, 0])
    assert [frequency(at) for at in times] == pytest.approx(expected, abs=20)
    assert frequency(truth.tearing_lock_s - 2e-3) > 200
    assert abs(field[-1]) == pytest.approx(truth.tearing_locked_field_t, rel=0.2)
    onset, hertz = truth.tearing_onset_s, truth.tearing_frequency_hz
    before, after = (abs(phasors(shot, hertz, onset + t, onset + t + 1e-3)) for t in (-1e-3, 1e-3))
    assert before.max() < 0.2
    assert after == pytest.approx(2 * np.pi * hertz * truth.tearing_seed_field_t, rel=0.08)


def test_the_second_mode_has_its_n_size_and_times(shot):
    truth, hertz = shot.truth, shot.truth.second_frequency_hz
    size = 2 * np.pi * hertz * truth.second_field_t
    expected = 1j * size * np.exp(-1j * truth.second_n * shot.phi)
    for start in (truth.second_onset_s + 1e-3, truth.second_end_s - 6e-3):
        assert phasors(shot, hertz, start, start + 5e-3) == pytest.approx(expected, abs=0.1)
    for start in (truth.second_onset_s - 5e-3, truth.second_end_s):
        assert abs(phasors(shot, hertz, start, start + 5e-3)).max() < 0.1


def test_before_the_plasma_there_is_only_noise_and_pickup_in_phase(shot):
    size = shot.truth.pickup_amplitude_t_per_s
    measured = phasors(shot, shot.truth.pickup_frequency_hz, -1, 0)
    assert measured == pytest.approx(np.full(10, -1j * size), abs=0.02)
    rms = np.hypot(shot.truth.noise_rms_t_per_s, size / np.sqrt(2))
    assert shot.signal[:, shot.time < 0].std(axis=1) == pytest.approx(rms, rel=0.03)


def test_the_elms_come_at_their_times(shot):
    high_pass = scipy.signal.butter(4, 100e3, "high", fs=shot.rate, output="sos")
    power = np.mean(scipy.signal.sosfilt(high_pass, shot.signal) ** 2, axis=0)
    peaks, _ = scipy.signal.find_peaks(power, height=10, distance=2000)
    assert shot.time[peaks] == pytest.approx(shot.truth.elm_times_s, abs=2e-4)


def test_a_shorter_shot_is_the_start_of_a_longer_one_and_says_what_it_lacks(shot, tmp_path):
    assert "before the lock" in synth(tmp_path / "short.h5", "--duration", "0.09").stdout
    assert np.array_equal(samples_in(tmp_path / "short.h5"), samples_in(shot.path)[:, :45_000])


def test_it_replaces_only_a_synthetic_shot_and_only_when_told_to(tmp_path):
    path = tmp_path / "coils.h5"
    assert_refused(synth(tmp_path / "coils.bp"), "Name the output .h5")
    synth(path, "--duration", "0.02")
    first = samples_in(path)
    assert_refused(synth(path), "--overwrite")
    synth(path, "--duration", "0.02", "--seed", "1", "--overwrite")
    assert not np.array_equal(samples_in(path), first)
    with h5py.File(path, "a") as file:
        del file.attrs["Synthetic"]
    assert_refused(synth(path, "--overwrite"), "not a synthetic shot")
