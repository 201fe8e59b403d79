"""The arrays that the dashboard's page draws."""

import numpy as np

from intershot.cluster.dashboard import series
from intershot.cluster.dashboard.history import Sample
from intershot.pipelines.engine.telemetry import SpectrogramColumn


def test_the_spectrogram_leaves_out_flagged_channels_and_shows_gaps():
    power = np.array([[1.0, 100.0], [1e9, 1e9], [np.nan, np.nan]])
    columns = [
        SpectrogramColumn.of(power, np.array([False, True, True]), t, 1.0, 0.0, 1e3)
        for t in (5, 8, 6)
    ]
    picture = series.spectrogram(columns)
    np.testing.assert_array_equal(picture["image"], [[0, 0, np.nan, 0], [20, 20, np.nan, 20]])
    assert (picture["x"], picture["dw"], picture["y"], picture["dh"]) == (5, 4, -0.5, 2)


def test_rates_follow_a_steady_stream():
    samples = [Sample(t, int(3e6 * t), int(40e6 * t), np.nan) for t in np.arange(0, 5, 0.25)]
    rates = series.rates_and_delays(samples)
    np.testing.assert_allclose(
        [rates["input"][1:], rates["output"][1:]], np.repeat([[3], [40]], 19, 1)
    )
