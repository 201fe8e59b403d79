"""Bursts and crashes are found in signals that hold them by construction, and in no others."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.signal

from intershot._physics.events import EventFinder
from intershot._physics.events.bins import BinCollector
from intershot.kernels.signal.transients import FLANK_GROUPS, GROUP, contrast_with_flanks
from intershot.pipelines.tools.synth import plasma

BLOCK = 10_000
RATE = 2e5
TIME = np.arange(40_000) / RATE
PHASES = np.linspace(0, 2 * np.pi, 8, endpoint=False)[:, None]
RADII = np.linspace(1.6, 2.05, 16)
CRASHES = [0.03, 0.07, 0.11, 0.15, 0.19]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def find(signal, rate=RATE, radii=None):
    """Add the blocks backwards and from two threads, and return the events."""
    finder = EventFinder(*signal.shape, rate)

    def add(start):
        finder.add(start, np.ascontiguousarray(signal[:, start : start + BLOCK]))

    def read(start, stop):
        assert 0 <= start < stop <= signal.shape[1]
        return signal[:, start:stop]

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, reversed(range(0, signal.shape[1], BLOCK))))
    return finder.events(read, radii)


def assert_events(events, kind, times, within=2e-4):
    assert [event.kind for event in events] == [kind] * len(times)
    assert [event.time for event in events] == pytest.approx(times, abs=within)


def decays(starts, seconds, time=TIME):
    return sum(np.exp(-abs(time - start) / seconds) * (time >= start) for start in starts)


def sawteeth(inversion=1.8, axis=1.6):
    """Return sawteeth that cool the core and heat what is beyond `inversion`, in unit noise."""
    minor = abs(RADII - axis)[:, None]
    profile = np.tanh((inversion - axis - minor) / 0.04) * np.exp(-((minor / 0.35) ** 2))
    return 1000 + 10 * profile * ((TIME - CRASHES[0]) % 0.04 / 0.04) + noise(16, TIME.size)


def filtered(signal, edges, kind):
    shaped = scipy.signal.sosfilt(scipy.signal.butter(2, edges, kind, output="sos"), signal)
    return shaped / shaped.std()


@pytest.mark.parametrize(("rate", "decay"), [(1e4, 2e-3), (5e5, 4e-4), (1e7, 5e-5)])
@pytest.mark.parametrize("n_channels", [2, 24])
def test_bursts_are_timed_at_any_rate(rate, decay, n_channels):
    time = np.arange(25_000) / rate
    # The second lies across two blocks.
    starts = np.array([4_000, 9_995, 18_000]) / rate
    burst = decays(starts, decay, time) * noise(n_channels, time.size, seed=1)
    events = find(noise(n_channels, time.size) + 10 * burst, rate)
    assert_events(events, "burst", starts, within=decay / 2)
    assert all(0.5 * decay < event.duration < 4 * decay for event in events)


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"),
    [
        (1e-8, 1e-2, "f8"),
        (1e-8, 0, "f4"),
        *[(3, 128, "u1"), (3, 0, "i1")],
        *[(100, 1e4, "i2"), (100, 5e4, "u2")],
        *[(100, -2e9, "i4"), (100, 4e9, "u4")],
        *[(100, -1e15, "i8"), (100, 1e15, "u8")],
    ],
)
def test_events_do_not_depend_on_units_or_a_dead_channel(gain, offset, dtype):
    signal = sawteeth() - 1000 + 8 * decays([0.09], 4e-4) * noise(16, TIME.size, seed=1)
    signal[3] = 0
    events = find((offset + gain * signal).astype(dtype), radii=RADII)
    assert_events([event for event in events if event.kind == "crash"], "crash", CRASHES)
    assert_events([event for event in events if event.kind == "burst"], "burst", [0.09])
    assert not any(3 in event.channels for event in events)


def test_a_burst_names_the_channels_that_see_it_with_the_clearest_first():
    sizes = np.array([0, 6, 0, 0, 50, 0, 17, 0])[:, None]
    (event,) = find(noise(8, TIME.size) + sizes * decays([0.1], 1e-3) * noise(TIME.size, seed=1))
    assert event.channels == (4, 6, 1)


@pytest.mark.parametrize("frequency", [3e3, 60e3])
def test_a_burst_is_found_beneath_a_stronger_mode(frequency):
    signal = 25 * np.cos(2 * np.pi * frequency * TIME - PHASES) + noise(8, TIME.size)
    signal += 15 * decays([0.1], 5e-4) * noise(8, TIME.size, seed=1)
    assert_events(find(signal), "burst", [0.1])


def test_an_oversampled_burst_is_found():
    time = np.arange(100_000) / 1e7
    slow = filtered(noise(4, time.size, seed=1), 0.01, "low")
    signal = noise(4, time.size) + 10 * decays([5e-3], 3e-4, time) * slow
    assert_events(find(signal, 1e7), "burst", [5e-3])


@pytest.mark.parametrize(("inversion", "axis"), [(1.735, 1.6), (1.85, 1.6), (1.93, 1.8)])
def test_a_crash_has_its_outer_inversion_radius_from_unordered_channels(inversion, axis):
    order = np.random.default_rng(0).permutation(16)
    radii = RADII[order]
    radii[order == 1] = np.nan
    events = find(sawteeth(inversion, axis)[order], radii=radii)
    assert_events(events, "crash", CRASHES)
    assert [event.inversion_radius for event in events] == pytest.approx([inversion] * 5, abs=0.01)


def test_a_crash_without_radii_has_no_inversion_radius():
    events = find(sawteeth())
    assert_events(events, "crash", CRASHES)
    assert np.isnan([event.inversion_radius for event in events]).all()


def test_a_crash_is_found_under_a_precursor_as_large_as_itself():
    growth = np.exp(((TIME - CRASHES[0]) % 0.04 - 0.04) / 0.01)
    core = np.exp(-(((RADII[:, None] - 1.68) / 0.08) ** 2))
    signal = sawteeth() + 10 * core * growth * np.cos(2 * np.pi * 2.5e3 * TIME)
    assert_events(find(signal, radii=RADII), "crash", CRASHES)


def test_a_crash_with_a_burst_is_one_event():
    signal = sawteeth() + 6 * decays(CRASHES, 2e-4) * noise(16, TIME.size, seed=1)
    assert_events(find(signal, radii=RADII), "crash", CRASHES)


@pytest.mark.parametrize("is_one_reversed", [False, True])
def test_a_drop_at_the_edge_is_a_burst(is_one_reversed):
    signal = noise(16, TIME.size)
    signal[11:] -= 8 * decays([0.05, 0.12], 5e-3)
    if is_one_reversed:
        signal[13] *= -1
    events = find(signal, radii=RADII)
    assert_events(events, "burst", [0.05, 0.12])
    assert set(events[0].channels) == {11, 12, 13, 14, 15}


def switched(frequency):
    return 100 * np.cos(2 * np.pi * frequency * TIME - PHASES) * (abs(TIME - 0.1) < 0.0413)


def fishbones():
    age = TIME % 0.025
    size = np.sin(np.pi * np.clip((age - 0.01) / 2e-3, 0, 1)) ** 2
    frequency = 10e3 + 8e3 * np.exp(-np.clip(age - 0.01, 0, None) / 1e-3)
    return 50 * size * np.cos(2 * np.pi * np.cumsum(frequency) / RATE - PHASES)


def locking():
    frequency = 7e3 * np.sqrt(np.clip((0.15 - TIME) / 0.1, 0, 1))
    return 50 * np.cos(2 * np.pi * np.cumsum(frequency) / RATE - PHASES)


def spikes():
    signal = 100.0 * (np.random.default_rng(1).random((8, TIME.size)) < 1e-3)
    signal[:, 12_345] = 100
    return signal


NO_EVENTS = {
    "white noise": lambda: 0,
    "shared noise": lambda: 30 * noise(TIME.size, seed=1),
    "red noise": lambda: np.cumsum(noise(8, TIME.size, seed=1) + noise(TIME.size, seed=2), axis=1),
    "turbulence that starts": lambda: (
        20 * filtered(noise(TIME.size, seed=1), [0.1, 0.3], "band") * (TIME > 0.08)
    ),
    "a slow mode that is switched": lambda: switched(120),
    "a mode that is switched": lambda: switched(2e3),
    "a fast mode that is switched": lambda: switched(45e3),
    "fishbones": fishbones,
    "a mode that locks": locking,
    "spikes": spikes,
    "a burst in one channel": lambda: (
        30 * (PHASES == 0) * decays([0.1], 1e-3) * noise(TIME.size, seed=1)
    ),
    "a lasting change of offset": lambda: 50.0 * (TIME > 0.1),
}


@pytest.mark.parametrize("name", NO_EVENTS)
def test_nothing_is_invented_in(name):
    assert find(noise(8, TIME.size) + NO_EVENTS[name](), radii=RADII[::2]) == []


def test_the_synthetic_shots_rise_from_dark_is_no_event():
    assert find(np.hstack(list(plasma.counts(40_000, seed=0))), plasma.SAMPLE_RATE) == []


@pytest.mark.parametrize("shape", [(1, 5_000), (2, 1), (2, 50), (3, 10_002)])
def test_odd_records_have_no_events(shape):
    assert find(noise(*shape), 1e4) == []


@pytest.mark.parametrize(
    ("start", "shape"), [(5, (2, BLOCK)), (BLOCK, (2, BLOCK)), (0, (3, BLOCK))]
)
def test_a_block_that_does_not_fit_is_refused(start, shape):
    with pytest.raises(ValueError, match="No block of shape"):
        EventFinder(2, 15_000, RATE).add(start, np.zeros(shape))


def test_bins_match_numpy_across_blocks_and_when_widened():
    signal = 1e3 + np.cumsum(noise(2, 20_000), axis=1)
    collector = BinCollector(*signal.shape, 1e6)
    for start in (BLOCK, 0):
        collector.add(start, signal[:, start : start + BLOCK].copy())
    bins = collector.finish().widened(1e-4)
    parts = (signal - signal[:, :1]).reshape(2, -1, 100)
    bends = np.hstack(
        [np.pad(np.diff(block, 2), ((0, 0), (1, 1)), "edge") for block in np.hsplit(signal, 2)]
    )
    np.testing.assert_allclose(bins.level, parts.mean(axis=2), atol=1e-3)
    np.testing.assert_allclose(bins.variance, parts.var(axis=2), rtol=1e-3)
    np.testing.assert_allclose(bins.roughness, (bends**2).reshape(2, -1, 100).mean(2), rtol=1e-3)


def test_contrast_matches_numpy():
    series = noise(300, (2 * FLANK_GROUPS + 1) * GROUP).astype(np.float32)
    groups = series.reshape(300, -1, GROUP).copy()
    centres, deviations = [], []
    for flank in (groups[:, :FLANK_GROUPS], groups[:, -FLANK_GROUPS:]):
        centres.append(np.median(flank.mean(axis=2), axis=1, keepdims=True))
        variances = flank.var(axis=2, ddof=1) + (flank.mean(axis=2) - centres[-1]) ** 2
        deviations.append(np.sqrt(np.median(variances, axis=1, keepdims=True)))
    own = groups[:, FLANK_GROUPS]
    expected = (own - own.clip(np.minimum(*centres), np.maximum(*centres))) / np.maximum(
        *deviations
    )
    contrast, runner_up = contrast_with_flanks(series, True)
    middle = contrast.T.reshape(groups.shape)[:, FLANK_GROUPS]
    np.testing.assert_allclose(middle, expected, atol=1e-5)
    np.testing.assert_array_equal(runner_up, np.sort(abs(contrast), axis=1)[:, -2])
