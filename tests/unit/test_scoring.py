"""The scorer of random shots, on answers that are right or wrong by construction."""

from dataclasses import replace

import numpy as np
import pytest

from support.random_modes import TrueMode
from support.random_shots import RandomShot, TrueEvent, TruePickup, random_shot
from support.scoring import score

# It has 50 cycles, so three of them take 3 ms.
STEADY = TrueMode(
    "steady", "steady", np.linspace(0.1, 0.15, 51), np.full(51, 1e3), np.ones(51), 2.0, 5.0, n=2
)


def entry(mode, **changes):
    keys = ("frequency_hz", "t_start", "t_end", "rms", "n", "behaviour", "t_lock")
    return {key: getattr(mode, key) for key in keys} | changes


def scored(modes, entries, facts=None, **truth):
    shot = RandomShot(np.empty((2, 10_000)), 1e4, modes=modes, **truth)
    return score(shot, {"modes": entries} | (facts or {}))


@pytest.mark.parametrize(
    ("truth", "answer", "faults"),
    [
        ({}, {}, []),
        ({}, {"t_start": 0.1029, "t_end": 0.1529}, []),
        ({}, {"t_start": 0.1031}, ["start"]),
        ({}, {"t_end": 0.1469}, ["end"]),
        ({}, {"t_start": 0, "t_end": 1}, ["start", "end"]),
        ({"rise_s": 0.007}, {"t_start": 0.106, "t_end": 0.144}, ["end"]),
        ({"width_hz": 300}, {"t_start": 0.109, "frequency_hz": 1070}, []),
        ({"frequencies": np.full(51, 4e3)}, {"t_start": 0.1014, "t_end": 0.1516}, ["end"]),
        ({}, {"frequency_hz": 1025}, ["frequency"]),
        ({}, {"n": -2}, ["n"]),
        ({}, {"n": None}, ["n"]),
        ({}, {"n": -4, "n_alternatives": [2]}, ["n"]),
        ({"n": None}, {}, []),
        ({"n": None}, {"n": 2}, ["n"]),
        ({"aliases": (-4,)}, {"n": None}, []),
        ({"aliases": (-4,)}, {"n": -4, "n_alternatives": [2]}, []),
        ({"aliases": (-4,)}, {"n": -4, "n_alternatives": []}, ["n"]),
        ({"aliases": (-4,)}, {"n": 3, "n_alternatives": [2]}, ["n"]),
    ],
)
def test_a_mode_is_found_only_within_the_tolerances(truth, answer, faults):
    mode = replace(STEADY, **truth)
    result = scored([mode], [entry(mode, **answer)])
    assert list(result.modes[0].faults) == faults
    assert result.modes[0].found == (not faults) == (not result.modes[0].reason)
    assert result.invented == []


@pytest.mark.parametrize("elsewhere", [{"frequency_hz": 2e3}, {"t_start": 0.2, "t_end": 0.25}])
def test_an_entry_elsewhere_is_invented(elsewhere):
    result = scored([STEADY], [entry(STEADY, **elsewhere)])
    assert (result.modes[0].reason, len(result.invented)) == ("not listed", 1)


def test_a_mode_in_pieces_is_missed_and_the_smaller_piece_is_invented():
    pieces = [entry(STEADY, t_end=0.11), entry(STEADY, t_start=0.11)]
    result = scored([STEADY], pieces)
    assert result.modes[0].reason.startswith("in 2 pieces; start off by +0.01 s")
    assert result.invented == pieces[:1]
    assert len(result.describe().splitlines()) == 2


def test_one_entry_cannot_stand_for_both_of_a_close_pair():
    pair = [replace(STEADY, n=None, frequencies=np.full(51, hertz)) for hertz in (1e3, 1015.0)]
    assert [each.found for each in scored(pair, [entry(pair[1])]).modes] == [False, True]


def test_rms_and_behaviour_are_measured_but_do_not_decide():
    locking = replace(STEADY, behaviour="locking", frequencies=np.linspace(2e3, 0, 51))
    answers = [{"rms": 2.4}, {"behaviour": "slowing"}, {"t_lock": 0.13}, {"t_lock": None}]
    results = [scored([locking], [entry(locking, **answer)]).modes[0] for answer in answers]
    assert all(each.found for each in results)
    assert [each.behaviour_right for each in results] == [True, False, False, False]
    assert results[0].rms_error == pytest.approx(0.2)


def test_pickup_events_and_reversed_coils_are_each_matched_once():
    pickup = [TruePickup(1e3, 1), TruePickup(2e3, 1)]
    events = [TrueEvent(0.2, 1e-2), TrueEvent(0.4, 1e-2), TrueEvent(0.6, 1e-4), TrueEvent(0.8, 1)]
    times = {0.2009: "burst", 0.2001: "burst", 0.4011: "burst", 0.6003: "burst", 0.8: "crash"}
    facts = {
        "pickup": [{"frequency_hz": 1004}, {"frequency_hz": 2011}],
        "events": [{"time": time, "kind": kind} for time, kind in times.items()],
        "reversed_channels": ["C002"],
    }
    result = scored([STEADY], [], facts, pickup=pickup, events=events, reversed_channels=["C001"])
    assert (result.missed_pickup, result.invented_pickup) == (pickup[1:], facts["pickup"][1:])
    assert (result.missed_events, result.invented_events) == (events[1:], facts["events"][1:])
    assert (result.missed_reversed, result.invented_reversed) == (["C001"], ["C002"])


def test_the_truth_of_any_random_shot_is_a_perfect_answer():
    for seed in range(40):
        shot = random_shot(seed)
        result = score(shot, {"modes": [entry(mode) for mode in reversed(shot.modes)]})
        assert all(each.found and each.rms_error == 0 for each in result.modes), seed
        assert result.invented == []
