"""Which findings of two diagnostics are one thing, and which m follows from q."""

import numpy as np
import pytest
import xarray as xr

from intershot._physics.modes.matching import match
from intershot._physics.modes.surfaces import with_m_from_q

NAN = np.nan


def findings(*modes, pickup=(), events=()):
    """Each mode is steady, and has its frequency, start, end and n. The record lasts 1 s."""
    frequency, start, end, n = np.reshape(modes, (-1, 4)).T
    blank = np.full(len(n), NAN)
    by_mode = {"frequency": frequency, "t_start": start, "t_end": end, "n": n, "m": blank}
    by_mode |= {"bandwidth": blank, "behaviour": ["steady"] * len(n)}
    return xr.Dataset(
        {name: ("mode", values) for name, values in by_mode.items()}
        | {
            "n_alternatives": (("mode", "n_alternative"), blank[:, None]),
            "path_time": (("mode", "point"), np.column_stack([start, end])),
            "path_frequency": (("mode", "point"), np.column_stack([frequency, frequency])),
            "pickup_frequency": ("pickup", list(pickup)),
            "event_time": ("event", list(events)),
            "event_duration": ("event", [1e-4] * len(events)),
        },
        attrs={"t_start": 0, "t_end": 1},
    )


def members(matches):
    return sorted([(it.source, it.index) for it in each] for each in matches)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        # The second diagnostic sees two pieces of one mode.
        ([(9e3, 0.1, 0.6, 1)], [(9e3, 0.1, 0.3, NAN), (9e3, 0.4, 0.6, NAN)], [[0, 1, 1]]),
        # Of two lines side by side, only the nearer is the same.
        ([(9e4, 0.1, 0.6, 3), (9.05e4, 0.1, 0.6, 4)], [(9.04e4, 0.1, 0.6, NAN)], [[0], [0, 1]]),
        ([(9e3, 0.1, 0.3, 1)], [(9e3, 0.28, 0.6, NAN)], [[0], [1]]),
        ([(9e3, 0.1, 0.6, 1)], [(9e3, 0.1, 0.6, 2)], [[0], [1]]),
    ],
)
def test_modes_are_one_if_time_frequency_and_n_agree(ours, theirs, expected):
    found = members(match([findings(*ours), findings(*theirs)], [1e6, 5e5]).modes)
    assert [[source for source, _ in each] for each in found] == expected


@pytest.mark.parametrize(
    ("mode", "counts"),
    [((33e3, 0.2, 0.4, NAN), (0, 1)), ((33e3, 0, 1, 2), (1, 0)), ((33e3, 0.2, 0.4, 2), (1, 1))],
)
def test_a_line_is_pickup_unless_it_has_a_waves_phases(mode, counts):
    found = match([findings(mode), findings(pickup=[33e3])], [1e6, 5e5])
    assert (len(found.modes), len(found.pickup)) == counts


def test_an_event_pairs_only_with_its_nearest():
    found = match(
        [findings(events=[0.1, 0.1005, 0.3]), findings(events=[0.1004, 0.302])], [1e6] * 2
    )
    assert members(found.events) == [[(0, 0)], [(0, 1), (1, 0)], [(0, 2)], [(1, 1)]]


@pytest.mark.parametrize(
    ("n", "other_n", "m", "other_m", "q", "expected"),
    [
        (2, NAN, NAN, NAN, 1.47, [3]),
        (-1, NAN, NAN, NAN, 2.1, [-2]),
        (1, NAN, NAN, NAN, 1.5, [NAN]),  # no rational surface of this n is near
        (0, NAN, NAN, NAN, 2.0, [NAN]),
        (1, NAN, 3, NAN, 2.0, [3]),  # a measured m stays
        (6, NAN, NAN, NAN, 2.02, [12, 13, 11]),
        (1, -7, NAN, NAN, 2.0, [2, -14]),
        (1, NAN, NAN, -2, 2.0, [-2]),  # the coils could not choose
    ],
)
def test_m_is_named_from_q_only_where_that_tells(n, other_n, m, other_m, q, expected):
    values = {"n": n, "m": m, "surface_q": q, "surface_q_error": 0.02}
    found = xr.Dataset({name: ("mode", [float(it)]) for name, it in values.items()}).assign(
        m_from_q=("mode", [False]),
        n_alternatives=(("mode", "n_alternative"), [[other_n]]),
        m_alternatives=(("mode", "m_alternative"), [[other_m]]),
    )
    named = with_m_from_q(found).isel(mode=0)
    np.testing.assert_array_equal([named.m, *named.m_alternatives], expected)
    assert named.m_from_q == (np.isnan(m) and np.isfinite(expected[0]))
