"""Channels with their own times are aligned, padded or refused."""

from pathlib import Path

import numpy as np
import pytest

from intershot import InputError
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.readers.names import natural_key
from intershot.pipelines.readers.per_channel import Channel, combine_channels
from intershot.pipelines.readers.timing import timing_of

RATE = 500e3
TICKS = np.arange(1000)


def channel(name, ticks, rate=RATE, time_type="f8", **more):
    """Make a channel whose every sample is the tick of the clock at which it was taken."""
    values = ticks.astype(np.int16)
    timing = timing_of((1.5 + ticks / rate).astype(time_type), "t", "in", SourceConfig())
    return Channel(name, lambda a, b: values[a:b], len(values), timing, values.dtype, **more)


def combined(*channels, rows=None, **settings):
    recording = combine_channels(Path("in"), channels, SourceConfig(**settings))
    rows, end = rows or range(len(channels)), recording.spans[-1].stop
    parts = [recording.read(rows, start, min(start + 300, end)) for start in range(0, end, 300)]
    return recording, np.hstack(parts)


def only(ticks, among):
    return np.where(np.isin(among, ticks), among, np.nan)


def test_channels_that_fit_keep_their_type():
    recording, samples = combined(channel("a", TICKS), channel("b", TICKS))
    np.testing.assert_array_equal(samples, np.int16([TICKS, TICKS]), strict=True)
    assert (recording.diagnostic.sample_rate, recording.diagnostic.notes) == (RATE, ())


@pytest.mark.parametrize("time_type", ["f8", "f4"])
def test_late_short_and_empty_channels_are_padded(time_type):
    own = [TICKS + 4, TICKS, TICKS[:700]]
    channels = [
        channel(name, ticks, RATE, time_type) for name, ticks in zip("abc", own, strict=True)
    ]
    recording, samples = combined(*channels, Channel("d"))
    np.testing.assert_array_equal(samples, [only(t, np.arange(1004)) for t in [*own, []]])
    assert recording.spans[0].t_start == 1.5
    assert [note.rpartition(": ")[2] for note in recording.diagnostic.notes] == ["d.", "a, b, c."]


def test_a_gap_is_kept_only_where_no_channel_has_samples():
    a, b = np.r_[0:500, 2000:2500], np.r_[0:600, 2100:2500]
    recording, samples = combined(channel("a", a), channel("b", b), t_start=0)
    np.testing.assert_array_equal(samples, [only(t, np.union1d(a, b)) for t in (a, b)])
    assert [span.t_start for span in recording.spans] == pytest.approx([0, 2000 / RATE])


def test_each_channel_has_its_own_gain_and_place():
    first = channel("a", TICKS, gain=0.5, offset=1, units="V", position=(2, 0.1), phi=1)
    recording, samples = combined(first, channel("b", TICKS, gain=-2, units="V"))
    np.testing.assert_array_equal(samples, [TICKS / 2 + 1, -2 * TICKS])
    np.testing.assert_array_equal(recording.diagnostic.positions, [[2, np.nan], [0.1, np.nan]])
    np.testing.assert_array_equal(recording.diagnostic.phi, [1, np.nan])
    assert (recording.diagnostic.units, recording.diagnostic.theta) == ("V", None)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"ticks": TICKS + 0.3}, r"c starts 6e-07 s \(0.30 samples\) after a"),
        ({"ticks": TICKS, "rate": 50e3}, "a, b at 500000 Hz; c at 50000 Hz"),
        ({"ticks": TICKS, "rate": 500_100}, "different sample rates"),
        ({"ticks": TICKS + 5000}, "c starts at 1.51 s and shares no time"),
    ],
)
def test_a_channel_that_does_not_fit_is_refused_unless_it_is_left_out(other, cause):
    channels = channel("a", TICKS), channel("b", TICKS), channel("c", **other)
    with pytest.raises(InputError, match=cause):
        combined(*channels)
    samples = combined(*channels, rows=[0, 1], channels=["a", "b"])[1]
    np.testing.assert_array_equal(samples, [TICKS, TICKS])
    assert combined(*channels, sample_rate=RATE, t_start=0)[1].shape == (3, 1000)


def test_natural_order():
    names = ["ch1", "Ch2", "ch2b", "ch10", "probe"]
    assert sorted(set(names), key=natural_key) == names
