"""A shot's modes are told from those of the shot before by their frequencies and their numbers."""

import json
from pathlib import Path

import pytest

from intershot._report.changes import compare, describe_changes, section
from intershot.pipelines.catalogue.outcome import as_outcome
from intershot.pipelines.catalogue.record import State, new_record


def mode(khz, rms=1.0, n=None, **more):
    hertz = 1e3 * khz
    return {
        **dict.fromkeys(["frequency_hz", "frequency_start_hz", "frequency_end_hz"], hertz),
        **dict.fromkeys(["m", "t_lock", "harmonic_of"]),
        **{"t_start": 0.1, "t_end": 0.5, "rms": rms, "n": n, "peak_coherence": 0.9},
        **{"behaviour": "steady", "n_alternatives": [], "m_alternatives": []},
        **more,
    }


def outcome(place, modes=(), location="in.h5", **more):
    record = new_record(State.COMPLETE, location, 0) | {"modes": list(modes)} | more
    return as_outcome(Path("/day"), place, record, has_store=True)


def compared(then, now, place="7.zarr", bad=(), own=None, **more):
    then, now = ([it | {"group": n} for n, it in enumerate(modes)] for modes in (then, now))
    flagged = [{"name": name, "bad": True} for name in bad]
    facts = {"has_plasma": None, "modes": now, "flagged_channels": flagged, "units": "V"}
    facts |= {"searched": {"frequency_hz": [10, 1e5]}, "length_known": True}
    facts |= {"chunks": {"done": [0]}, "n_awaiting_pairs": 0} | (own or {})
    return facts | {"changes": compare(facts, ["B", "C"], outcome(place, then, **more))}


LOCKING = mode(4, n=1, frequency_start_hz=7e3, frequency_end_hz=0, t_lock=0.5, behaviour="locking")


@pytest.mark.parametrize(
    ("then", "now", "text"),
    [
        ([mode(20)], [mode(22, 1.3)], "The modes are much the same."),
        ([mode(20)], [mode(20), mode(23)], "The mode at 23 kHz is new."),
        ([mode(20)], [mode(20), mode(20.2, t_start=0.4)], "The modes are much the same."),
        ([mode(20)], [mode(40)], "The mode at 40 kHz is new. The mode at 20 kHz is gone."),
        ([mode(20, n=2)], [mode(28, n=2)], "The modes are much the same."),
        (
            [mode(20, n=2)],
            [mode(20, n=3)],
            "The mode at 20 kHz (n = 3) is new. The mode at 20 kHz (n = 2) is gone.",
        ),
        ([mode(20, n=2)], [mode(20, n=-6, n_alternatives=[2])], "The modes are much the same."),
        ([mode(20)], [mode(20, 3)], "The mode at 20 kHz (3 times the amplitude) is stronger."),
        ([mode(20, 4)], [mode(20)], "The mode at 20 kHz (0.25 times the amplitude) is weaker."),
        ([mode(8, n=1)], [LOCKING], "The mode at 4 kHz (n = 1) has locked."),
        ([], [LOCKING], "The mode at 4 kHz (n = 1) is new, and has locked."),
        ([LOCKING], [LOCKING], "The modes are much the same."),
        ([LOCKING], [mode(8, n=1)], "The mode at 8 kHz (n = 1) no longer locks."),
        (
            [mode(7, n=1), LOCKING],
            [mode(7, n=1)],
            "The mode at 4 kHz (n = 1) is gone.",
        ),
        ([mode(20)], [mode(20), mode(20.2, 3, t_start=0.4)], "The mode at 20.2 kHz is new."),
        (
            [mode(20), mode(140)],
            [mode(20)],
            "The mode at 140 kHz may be gone, or outside this search.",
        ),
        ([mode(20)], [mode(20), mode(40, harmonic_of=0)], "The modes are much the same."),
    ],
)
def test_the_sentences(then, now, text):
    assert describe_changes(compared(then, now)) == [f"Compared with 7: {text}"]


def test_an_incomplete_shot_calls_no_mode_gone():
    changes = compared([mode(70)], [], own={"chunks": {"done": [0], "pending": [1]}})["changes"]
    assert (changes["gone"], len(changes["maybe_gone"])) == ([], 1)


def test_the_units_and_the_band_of_the_shot_before_limit_the_comparison(tmp_path):
    earlier = {"units": "mV", "searched": {"frequency_hz": [10, 50e3]}}
    (tmp_path / "7.report.json").write_text(json.dumps(earlier))
    facts = compared([mode(20, 1000)], [mode(20), mode(70)], str(tmp_path / "7.zarr"))
    text = "Compared with 7: The mode at 70 kHz lies outside the earlier search."
    assert describe_changes(facts) == [text]


def test_a_bad_channel_that_is_no_longer_recorded_has_not_recovered():
    assert compared([], [], bad_channels=["A", "B"])["changes"]["no_longer_bad"] == ["B"]


def test_names_stay_text_on_the_page():
    facts = compared([], [], "<b>.zarr", bad=["<!-- /changes -->", "B"], bad_channels=["B", "C"])
    assert facts["changes"]["went_bad"] == ["<!-- /changes -->"]
    assert facts["changes"]["no_longer_bad"] == ["C"]
    assert (section(facts).count("<!--"), "<b>" in section(facts)) == (2, False)


@pytest.mark.parametrize(
    ("place", "location", "number"),
    [
        ("ECEI.022289.GT.zarr", "a.h5", 22289),
        ("22289/probe2.zarr", "a.h5", 22289),
        ("20261231/shot7.zarr", "a.h5", 7),
        ("7-12.zarr", "/in/7.npz", 7),
        ("probe-2.zarr", "/in/probe.npz", None),
        ("run-2.zarr", "/in/run-2.npz", 2),
    ],
)
def test_a_shots_number_comes_from_its_name_unless_the_data_has_one(place, location, number):
    assert outcome(place, location=location).number == number
    assert outcome(place, location=location, shot=5).number == 5
