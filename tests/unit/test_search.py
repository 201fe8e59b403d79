"""The search for modes on plain arrays, whose physics is put in by construction."""

import numpy as np
import pytest
import scipy.signal

from intershot._physics.modes.survey import survey
from intershot._physics.search.reduction import Signal
from intershot._physics.search.traces import Traces
from intershot.kernels.signal.envelopes import likeliest_states
from intershot.kernels.signal.sketch import sketch
from intershot.kernels.signal.tracking import FREQUENCY, SCORE, track
from intershot.pipelines.core.diagnostic import Diagnostic

PHI = np.deg2rad([0, 25, 70, 110, 160, 215, 260, 320])
RATE = 500e3
TIME = np.arange(100_000) / RATE
ON = (0.03, 0.17)


def noise(n_channels=8, n_samples=TIME.size):
    return np.random.default_rng(1).standard_normal((n_channels, n_samples))


def wave(hertz, n, during=ON, time=TIME, phi=PHI):
    phase = 2 * np.pi * np.cumsum(hertz + 0 * time) * (time[1] - time[0])
    return np.cos(phase - n * phi[:, None]) * ((time >= during[0]) & (time < during[1]))


def search(samples, rate=RATE, phi=PHI, n_stretches=1, plasma=(-np.inf, np.inf), **options):
    n_channels, length = len(samples), samples.shape[1] // n_stretches
    signals = [
        Signal(
            n_channels,
            length,
            rate,
            first / rate,
            lambda start, stop, first=first: samples[:, first + start : first + stop].copy(),
            lambda *_: np.ones(n_channels),
            lambda at: np.zeros((len(at), n_channels), bool),
            **options,
        )
        for first in range(0, samples.shape[1], length)
    ]
    diagnostic = Diagnostic(tuple(map(str, range(n_channels))), samples.dtype, rate, phi=phi)
    return survey(signals, diagnostic, np.arange(n_channels), plasma)


def assert_is(mode, hertz, n, amplitude, during=ON, cycles=3):
    length = during[1] - during[0]
    assert mode.wave.frequency == pytest.approx(hertz, abs=max(0.002 * hertz, 0.2 / length))
    assert (mode.wave.start, mode.wave.end) == pytest.approx(during, abs=cycles / hertz)
    assert mode.rms == pytest.approx(amplitude / np.sqrt(2), rel=0.1)
    assert mode.numbers.n == n


@pytest.mark.parametrize(
    ("hertz", "amplitude", "during"),
    [
        (20, 2, (0, 0.2)),  # four cycles in the record
        (200, 1, (0.05, 0.1)),  # ten slow cycles
        (100e3, 3, (0.05, 0.0501)),  # ten fast ones
        (249e3, 4, ON),
    ],
)
def test_from_a_few_cycles_a_record_to_the_nyquist_frequency(hertz, amplitude, during):
    (mode,) = search(noise() + amplitude * wave(hertz, 2, during)).modes
    assert_is(mode, hertz, 2, amplitude, during)


@pytest.mark.parametrize("rate", [10e3, 10e6])
def test_a_record_of_5_ms(rate):
    time = np.arange(round(0.005 * rate)) / rate
    (mode,) = search(noise(8, time.size) + 5 * wave(2e3, 1, (0, 1), time), rate).modes
    assert_is(mode, 2e3, 1, 5, (0, 0.005))


@pytest.mark.parametrize(
    "lines",
    [
        [(20e3, 3), (20.6e3, 3)],
        [(20e3, 9), (20.2e3, 3)],
        [(20e3, 3), (21e3, 3), (22e3, 3)],
    ],
)
def test_close_lines_with_the_same_n_are_told_apart(lines):
    found = search(noise() + sum(size * wave(hertz, 1) for hertz, size in lines)).modes
    found.sort(key=lambda mode: mode.wave.frequency)
    for mode, (hertz, size) in zip(found, lines, strict=True):
        # Beside another line, a mode's ends are only as sharp as their beat.
        assert_is(mode, hertz, 1, size, cycles=20)


MODULATED = {
    "amplitude": lambda: (1 + 0.9 * np.sin(2 * np.pi * 300 * TIME)) * wave(20e3, 1),
    "frequency": lambda: wave(20e3 + 500 * np.sin(2 * np.pi * 200 * TIME), 1),
}


@pytest.mark.parametrize("kind", MODULATED)
def test_sidebands_are_no_modes(kind):
    signal = 10 * MODULATED[kind]()
    (mode,) = search(noise() + signal).modes
    assert_is(mode, 20e3, 1, np.sqrt(2 * np.mean(signal[0, 15_000:85_000] ** 2)))


def test_repeats_that_keep_their_phase_are_each_listed_in_one_group():
    starts = 0.015 * np.arange(1, 13)
    found = search(noise() + sum(3 * wave(20e3, 1, (at, at + 0.0075)) for at in starts)).modes
    for mode, start in zip(sorted(found, key=lambda it: it.wave.start), starts, strict=True):
        assert_is(mode, 20e3, 1, 3, (start, start + 0.0075))
    assert {mode.group for mode in found} == {0}


def test_another_n_at_the_same_frequency_is_another_mode():
    found = search(noise() + 5 * wave(20e3, 1, (0, 0.1)) + 4 * wave(20e3, 2, (0.1, 0.2))).modes
    assert_is(found[0], 20e3, 1, 5, (0, 0.1))
    assert_is(found[1], 20e3, 2, 4, (0.1, 0.2))
    assert [mode.group for mode in found] == [0, 1]


def test_a_mode_goes_on_through_bursts_a_hundred_times_its_size():
    bursts = 200 * np.exp(-((TIME + 0.01) % 0.02) / 5e-4)
    found = search(noise() * (1 + bursts) + 2 * wave(20e3, 2, (0.035, 0.165)))
    (mode,) = found.modes
    assert_is(mode, 20e3, 2, 2, (0.035, 0.165))
    assert [it.time for it in found.events] == pytest.approx(0.01 + 0.02 * np.arange(10), abs=1e-4)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda signal: signal,
        lambda signal: np.rint(1000 * signal + 0.3 * noise()).astype(np.int16) / 1000,
        lambda signal: signal + 0.5 * noise() + 1e6 + 1e5 * TIME**2 * PHI[:, None],
    ],
    ids=["no noise", "rounded", "offset and drift"],
)
def test_nothing_is_added_by_rounding_or_drift(spoil):
    (mode,) = search(spoil(wave(12_345, 2))).modes
    assert_is(mode, 12_345, 2, 1)


@pytest.mark.parametrize("is_sketched", [False, True])
@pytest.mark.parametrize(
    ("units", "dtype"),
    [(1e20, "f4"), (1e-25, "f4"), (1e100, "f8"), (1e-100, "f8"), ([1e20] * 2 + [1] * 6, "f8")],
)
def test_modes_and_events_do_not_depend_on_the_units(units, dtype, is_sketched):
    burst = 20 * np.exp(-abs(TIME - 0.18) / 4e-4) * (TIME >= 0.18) * noise()[:, ::-1]
    samples = (np.reshape(units, (-1, 1)) * (noise() + 2 * wave(12_345, 2) + burst)).astype(dtype)
    stored = (lambda start, stop: sketch(samples[:, start:stop])) if is_sketched else None
    found = search(samples, sketch=stored)
    (mode,), (event,) = found.modes, found.events
    assert (mode.wave.frequency, mode.numbers.n) == (pytest.approx(12_345, abs=25), 2)
    assert mode.rms / np.max(units) == pytest.approx(np.sqrt(2), rel=0.1)
    assert (event.kind, event.time) == ("burst", pytest.approx(0.18, abs=2e-4))
    assert sorted(event.channels) == list(range(8))


def test_a_mode_in_4_of_200_channels_is_not_diluted():
    samples, time, rows = noise(200, 20_000), TIME[:20_000], [3, 70, 71, 150]
    samples[rows] += 2 * wave(25e3, 1, (0.01, 0.012), time, np.arange(4.0))
    (mode,) = search(samples, phi=None).modes
    assert_is(mode, 25e3, None, 2, (0.01, 0.012))
    assert np.flatnonzero(mode.wave.is_seen).tolist() == rows


def test_a_chirp_is_one_mode_across_the_seams_of_stretches():
    hertz = np.interp(TIME, ON, [30e3, 60e3])
    (mode,) = search(noise() + 2 * wave(hertz, -3), n_stretches=4).modes
    assert_is(mode, 45e3, -3, 2)
    np.testing.assert_allclose(
        mode.wave.frequency_at(TIME[20_000:80_000]), hertz[20_000:80_000], rtol=0.01
    )


@pytest.mark.parametrize(
    ("path", "behaviour", "t_lock"),
    [
        (lambda s: 8e3 * (1 + 0.05 * np.sin(25 * s)), "steady", np.nan),
        (lambda s: 8e3 + 4e3 * s, "chirping", np.nan),
        (lambda s: 120e3 - 100e3 * s, "chirping", np.nan),
        (lambda s: 3e3 + 5e3 * np.exp(-4 * s), "slowing", np.nan),
        (lambda s: 8e3 * (1 - s), "locking", 0.17),
        (lambda s: 8e3 * np.sqrt(1 - s), "locking", 0.17),
    ],
)
def test_the_behaviour_of_a_mode_as_coils_see_it(path, behaviour, t_lock):
    hertz = path(np.interp(TIME, ON, [0, 1]))
    size = hertz / hertz.max() if behaviour == "locking" else 1  # A coil measures dB/dt.
    (mode,) = search(noise() + 10 * size * wave(hertz, 1)).modes
    assert mode.behaviour == behaviour
    assert mode.t_lock == pytest.approx(t_lock, abs=0.002, nan_ok=True)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_faint_mode_is_followed_round_a_bend_and_across_pick_up(direction):
    hertz = np.interp(TIME, (0.15, 0.17), (60e3, 20e3))
    size = np.interp(TIME, (0.15, 0.152), (0.4, 0.17))
    samples = noise() + size * wave(hertz, 2) + 3 * wave(55e3, 0, (0, 1))
    (mode,) = search(samples[:, ::direction]).modes
    assert (mode.wave.start, mode.wave.end) == pytest.approx(ON, abs=0.002)
    time = 0.16 if direction == 1 else 0.04
    assert mode.wave.frequency_at(time) == pytest.approx(40e3, rel=0.02)


def test_a_mode_that_fades_from_the_coils_lasts_until_it_locks():
    hertz = np.interp(TIME, (0.1, 0.17), (8e3, 0))
    signal = 0.5 * hertz / 8e3 * wave(hertz, 1)
    (mode,) = search(noise() + signal).modes
    assert mode.wave.end == mode.t_lock == pytest.approx(0.17, abs=0.004)
    assert mode.rms == pytest.approx(signal[0, 15_000:85_000].std(), rel=0.1)


def test_a_weak_mode_is_not_drowned_by_the_bursts_in_its_window():
    bursts = 100 * np.exp(-((TIME + 0.001) % 0.004) / 5e-5)
    (mode,) = search(noise() * (1 + bursts) + 0.06 * wave(20e3, 2)).modes
    assert_is(mode, 20e3, 2, 0.06, cycles=200)


def test_a_mode_that_shared_noise_hides_in_each_channel_is_seen_in_their_sum():
    shared = 20 * np.random.default_rng(2).standard_normal(TIME.size)
    (mode,) = search(noise() + shared + 2 * wave(20e3, 2, (0.05, 0.053))).modes
    assert mode.wave.frequency == pytest.approx(20e3, rel=0.01)
    assert (mode.wave.start, mode.wave.end) == pytest.approx((0.05, 0.053), abs=1.5e-4)


def test_noise_reaches_a_tracks_score_no_more_often_than_the_score_says():
    rng, start = np.random.default_rng(0), np.array([[0.2, 0, 0.1, 0]])
    noises = rng.standard_normal((400, 2 * 640)).view(complex) / np.sqrt(2)
    scores = [track(it, np.ones(65), np.ones(20), 32, start)[-1, SCORE] for it in noises]
    assert np.mean(np.greater(scores, 3)) < np.exp(-3)
    at = np.arange(640)
    chirp = np.sqrt(0.3) * np.exp(2j * np.pi * (0.2 * at - 2e-5 * at**2))
    path = track(noises[0] + chirp, np.ones(65), np.ones(20), 32, start)
    assert path[-1, SCORE] > 0.3 * 640 / 2
    np.testing.assert_allclose(path[:, FREQUENCY], 0.2 - 4e-5 * 32 * np.arange(1, 21), atol=0.008)


def test_harmonics_are_followed_along_a_path():
    hertz = np.interp(TIME, ON, [9e3, 4e3])
    signal = sum(20 / order**2 * wave(order * hertz, order) for order in (1, 2, 3, 4))
    first, *others = search(noise() + signal + 1.1 * wave(5 * hertz, -2)).modes
    assert [(it.numbers.n, it.fundamental is first) for it in others] == [
        (2, True),
        (3, True),
        (4, True),
        (-2, False),
    ]


def test_pick_up_is_steady_always_there_and_without_structure():
    always = (0, 1)
    lines = 5 * wave(50, 0, always) + wave(33e3, 0, always)
    modes = 3 * wave(15e3, 0) + 2 * wave(60e3, 2, always)
    found = search(noise() + lines + modes)
    assert [it.frequency for it in found.pickup] == pytest.approx([50, 33e3], abs=1)
    assert [mode.numbers.n for mode in found.modes] == [0, 2]


def test_a_line_from_before_the_plasma_is_pick_up_whatever_its_phases():
    found = search(noise() + wave(60e3, 2, (0, 1)) + wave(20e3, 2, (0.05, 1)), plasma=(0.05, 1))
    assert [it.frequency for it in found.pickup] == pytest.approx([60e3], abs=1)
    (mode,) = found.modes
    assert_is(mode, 20e3, 2, 1, (0.05, 0.2))


def test_pick_up_from_before_the_plasma_may_drift():
    found = search(noise() + 3 * wave(31e3 + 1500 * TIME, 0, (0, 1)), plasma=(0.05, 1))
    assert (found.modes, len(found.pickup)) == ([], 1)


def test_fishbones_that_fall_far_do_not_lock():
    starts = 0.02 * np.arange(1, 5)
    bursts = [
        wave(np.interp(TIME, (at, at + 0.004), (20e3, 3e3)), 1, (at, at + 0.004)) for at in starts
    ]
    assert [mode.behaviour for mode in search(noise() + 20 * sum(bursts)).modes] == ["chirping"] * 4


def test_parallel_chirps_are_told_apart_by_three_coils():
    paths = {n: np.interp(TIME, ON, (1, 0.9)) * (126e3 + 8e3 * n) for n in (3, 4, 5, 6)}
    signal = sum(3 * wave(hertz, n) for n, hertz in paths.items())
    found = sorted(
        mode.wave.frequency for mode in search((noise() + signal)[:3], phi=PHI[:3]).modes
    )
    assert found == pytest.approx([0.95 * hertz[0] for hertz in paths.values()], rel=0.003)


def test_a_thermal_quench_is_a_crash_and_a_change_of_gain_is_none():
    levels = np.linspace(1000, 5000, 8)[:, None]
    (quench,) = search(10 * noise() + levels * np.interp(TIME, (0.1, 0.1003), (1, 0.2))).events
    assert (quench.kind, quench.time) == ("crash", pytest.approx(0.10015, abs=1e-4))
    assert search((10 * noise() + levels) * np.where(TIME < 0.1, 1, 0.2)).events == []


def test_the_lines_of_regular_pulses_are_no_modes():
    pulses = 30 * np.exp(-((TIME + 0.005) % 0.0125) / 2e-3) * np.linspace(0.5, 1, 8)[:, None]
    assert search(noise() + pulses * ((TIME > 0.02) & (TIME < 0.15))).modes == []


def test_each_level_is_the_signal_at_half_the_rate_without_aliases():
    at = np.arange(4001.0)
    slow, fast = np.sin(2 * np.pi * 0.17 * at), np.sin(2 * np.pi * 0.33 * at)
    halved = Traces(np.column_stack([slow, fast, at / 4000]).astype(np.float32)).levels[1]
    expected = np.column_stack([slow, 0 * fast, at / 4000])[::2]
    np.testing.assert_allclose(halved[20:-20], expected[20:-20], atol=1e-4)
    np.testing.assert_allclose(halved[:, 2], expected[:, 2], atol=1e-6)


def test_demodulating_gives_scipys_analytic_signal():
    at = np.arange(20_000.0)
    sample = (2 + np.sin(at / 3000)) * np.cos(2 * np.pi * at / 40 + at / 5000)
    nodes = np.arange(2000.0, 18_000, 40)
    found = Traces(sample[:, None].astype(np.float32)).demodulate(nodes, 2 * np.pi * nodes / 40)
    expected = scipy.signal.hilbert(sample)[nodes.astype(int)]
    np.testing.assert_allclose(found[:, 0], expected, atol=0.01)


def test_the_likeliest_states_are_the_best_of_all():
    every = np.array(list(np.ndindex((2,) * 10)))
    switches = np.abs(np.diff(every, prepend=0, append=0)).sum(axis=1)
    for gains in np.random.default_rng(0).normal(0, 2, (50, 10)):
        best = every[np.argmax(every @ gains - 1.5 * switches)]
        assert likeliest_states(gains, 1.5).tolist() == best.astype(bool).tolist()
