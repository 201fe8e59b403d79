"""The truth of the random shots, against what SciPy measures in their samples."""

import numpy as np
import pytest
import scipy.signal

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers import open_source
from support.random_modes import KINDS
from support.random_shots import random_shot

SEEDS = range(60)


@pytest.fixture(scope="module")
def shots():
    """Each shot at amplitude 1, with its modes alone and with all the rest, in units of noise."""
    both = [(random_shot(seed, 1), random_shot(seed, 0).signal) for seed in SEEDS]
    return [
        (shot, (shot.signal - rest) / shot.noise[:, None], rest / shot.noise[:, None])
        for shot, rest in both
    ]


def times(shot):
    return shot.t_start + np.arange(shot.signal.shape[1]) / shot.sample_rate


def lone_modes(shots):
    """Yield each mode that has its time to itself, with its shot and its analytic signal."""
    for shot, waves, _ in shots:
        for mode in shot.modes:
            if sum(m.t_start < mode.t_end and m.t_end > mode.t_start for m in shot.modes) == 1:
                during = (times(shot) >= mode.t_start) & (times(shot) < mode.t_end)
                yield shot, mode, scipy.signal.hilbert(waves[:, during])


def test_the_shots_vary_and_a_seed_repeats(shots):
    kinds = {mode.kind for shot, *_ in shots for mode in shot.modes}
    assert kinds == {*KINDS, "close pair"}
    assert {len(shot.modes) for shot, *_ in shots} == {0, 1, 2, 3, 4}
    assert max(shot.signal.size for shot, *_ in shots) <= 2_000_000
    assert np.array_equal(random_shot(7).signal, random_shot(7).signal)


def test_modes_are_only_where_the_truth_says(shots):
    for shot, waves, _ in shots:
        step, is_quiet = 0.5 / shot.sample_rate, np.ones(waves.shape[1], bool)
        for mode in shot.modes:
            is_quiet &= (times(shot) < mode.t_start - step) | (times(shot) > mode.t_end + step)
        assert not waves[:, is_quiet].any()


def test_a_mode_has_its_rms_amplitude_and_path(shots):
    found = list(lone_modes(shots))
    assert len(found) > 20
    for shot, mode, wave in found:
        rms = np.sqrt(np.mean(wave.real**2, axis=1))
        assert (rms * shot.noise).max() == pytest.approx(mode.rms, rel=0.03)
        at_the_top = np.sqrt(2) * rms.max() / np.sqrt(np.mean(mode.envelope**2))
        assert at_the_top == pytest.approx(1, rel=0.06)
        best = wave[rms.argmax()]
        thirds = np.array_split(best[1:] * best[:-1].conj(), 3)
        measured = [np.angle(third.sum()) / (2 * np.pi) * shot.sample_rate for third in thirds]
        weights = np.array_split(mode.envelope**2, 3)
        paths = zip(np.array_split(mode.frequencies, 3), weights, strict=True)
        expected = [np.average(path, weights=weight) for path, weight in paths]
        margin = 0.03 * mode.frequency_hz + 0.3 * mode.width_hz
        assert measured == pytest.approx(expected, abs=margin)


def test_phases_fall_with_n_phi_once_reversed_coils_are_turned_back(shots):
    with_angles = [each for each in lone_modes(shots) if each[0].phi is not None]
    assert any(shot.reversed_channels for shot, *_ in with_angles)
    for shot, mode, wave in with_angles:
        polarity = np.where(np.isin(shot.names, shot.reversed_channels), -1, 1)
        relative = polarity * (wave @ wave[0].conj()) * np.exp(1j * mode.n * shot.phi)
        assert abs(np.angle(relative / relative[0])).max() < 0.3


def test_noise_is_the_deviation_of_the_white_noise(shots):
    plain = [rest for shot, _, rest in shots if not (shot.backgrounds + shot.events + shot.pickup)]
    assert plain
    for rest in plain:
        assert rest.std(axis=1) == pytest.approx(1, abs=0.05)


def test_pickup_and_bursts_are_where_the_truth_says(shots):
    n_lines = n_bursts = 0
    for shot, _, rest in shots:
        rest = scipy.signal.detrend(rest, type="constant")
        for line in (line for line in shot.pickup if line.amplitude > 1):
            sizes = 2 * abs(rest @ np.exp(2j * np.pi * line.frequency_hz * times(shot)))
            assert sizes.max() / rest.shape[1] == pytest.approx(line.amplitude, rel=0.25)
            n_lines += 1
        power = np.mean(np.diff(rest) ** 2, axis=0)
        for event in shot.events:
            start = round((event.time - shot.t_start) * shot.sample_rate)
            span = round(event.decay_s * shot.sample_rate)
            assert power[start : start + span].mean() > 3 * power[start - span : start - 1].mean()
            n_bursts += 1
    assert min(n_lines, n_bursts) > 10


def test_intershot_reads_the_file(tmp_path):
    shot = random_shot(3)
    with open_source(SourceConfig(path=str(shot.write(tmp_path / "shot.npz")))) as source:
        assert source.diagnostic.sample_rate == shot.sample_rate
        assert list(source.diagnostic.channels) == shot.names
