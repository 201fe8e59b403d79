"""The folder page's filters, and its points against the shot number."""

import math

import numpy as np
import pytest

from intershot._viewer.trend import MAX_POINTS, TrendFinder, parse_filter
from intershot.pipelines.catalogue.query import ModeFilter
from support.shot_table import mode, outcome


def test_the_fields_make_the_filter_of_find():
    texts = {"from_khz": "5", "to_khz": " 2e1 ", "min_duration": ".1", "n": "1, -2", "m": "3 4"}
    wanted = ModeFilter((5e3, 20e3), 0.1, (1, -2), (3, 4), ("locking",))
    assert parse_filter(texts | {"behaviour": "locking"}) == (wanted, [])
    assert parse_filter({"n": " "}) == (ModeFilter((0, math.inf)), [])


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("from_khz", "nan"),
        ("to_khz", "-1"),
        ("min_duration", "1 s"),
        ("n", "1.5"),
        ("behaviour", "x"),
    ],
)
def test_a_bad_field_is_named_and_left_out(key, text):
    wanted, (complaint,) = parse_filter({key: text, "m": "2"})
    assert wanted == ModeFilter(m=(2,))
    assert f"'{text}' is ignored" in complaint


def test_every_mode_is_a_point_or_is_counted():
    shots = [
        outcome("a", number=7, modes=[mode(5e3, n=1, rho=0.5), mode(9e3, t_end=0.75)]),
        outcome("b", number=None, modes=[mode(6e3, n=1)]),
        outcome("c", number=9),
    ]
    finder = TrendFinder()
    for quantity, values in {"frequency_hz": [5, 9], "duration": [1, 0.75], "rho": [0.5]}.items():
        trend = finder.find(shots, ModeFilter(), quantity)
        assert trend.xy.tolist() == [[7] * len(values), values]
        assert (trend.shots, trend.n_modes, trend.n_unnumbered) == (shots, 3, 1)
    assert trend.other_quantities == ["rho"]
    assert finder.find(shots, ModeFilter(n=(1,)), "n").shots == shots[:2]
    shots[0] = outcome("a", number=7, modes=[])
    assert finder.find(shots, ModeFilter(n=(1,)), "n").shots == [shots[1]]


def test_a_crowd_is_thinned_without_its_outlier_and_a_zoom_brings_it_back():
    frequencies = np.random.default_rng(0).uniform(1e3, 50e3, (1500, 10))
    frequencies[700, 5] = 60e3
    shots = [
        outcome(str(number), number=number, modes=list(map(mode, row)))
        for number, row in enumerate(frequencies.tolist())
    ]
    trend = TrendFinder().find(shots, ModeFilter(), "frequency_hz")
    points, is_thinned = trend.visible(*trend.extent())
    assert is_thinned
    assert MAX_POINTS / 2 < len(points) <= MAX_POINTS
    assert max(point.value for point in points) == 60
    points, is_thinned = trend.visible((99.5, 199.5), (0, 25))
    assert (len(points), is_thinned) == (np.sum(frequencies[100:200] <= 25e3), False)
