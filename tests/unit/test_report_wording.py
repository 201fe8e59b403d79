"""The sentences of the report, from made-up findings."""

import pytest

from intershot._report import quantities, tables
from intershot._report.groups import find_groups
from intershot._report.wording import digest, findings


def mode(start, end, first, last=None, **changes):
    """Return a mode of the JSON that runs from `first` to `last` kHz."""
    last = first if last is None else last
    unknown = "harmonic_of n m residual_rad t_lock bandwidth_hz R z k_z_rad_per_m group"
    return {
        **dict.fromkeys(unknown.split()),
        "t_start": start,
        "t_end": end,
        "frequency_hz": 500 * (first + last),
        "frequency_start_hz": 1e3 * first,
        "frequency_end_hz": 1e3 * last,
        "behaviour": "steady" if first == last else "chirping",
        "rms": 1.0,
        "peak_coherence": 0.95,
        "n_alternatives": [],
        "m_alternatives": [],
        **changes,
    }


def shot(*modes, **changes):
    """Return the JSON of a sound shot of 1 s, in which a mode without a group gets its own."""
    return {
        "modes": [
            it | {"group": 100 + index} if it["group"] is None else it
            for index, it in enumerate(modes)
        ],
        "time_range": [0, 1],
        "quantity": "signal",
        "units": "1",
        "complete": True,
        "running": False,
        "n_awaiting_pairs": 0,
        "length_known": True,
        "n_chunks": 2,
        "n_analysed": 2,
        "chunks": {"done": [0, 1], "missing": []},
        "has_plasma": None,
        "n_channels": 8,
        "searched": {"n_channels": 8},
        **{key: [] for key in ("flagged_channels", "events", "pickup", "reversed_channels")},
        "notes": [],
        **changes,
    }


def event(time, kind="burst", radius=None):
    return {"time": time, "kind": kind, "inversion_radius_m": radius}


def test_a_locking_mode_leads_however_weak_it_is():
    strong = [mode(0.1, 0.9, 20 * 1.3**index, rms=100) for index in range(7)]
    locking = mode(0.5, 0.84, 7, 0.8, behaviour="locking", t_lock=0.85, n=1, rms=0.01)
    sentences = findings(shot(*strong, locking))
    assert sentences[0] == (
        "An n = 1 mode appeared at 0.500 s, slowed from 7 kHz and locked at 0.850 s."
    )
    assert sentences[5:] == ["Three lesser modes were found too."]


def test_repeats_and_their_harmonics_are_one_sentence():
    starts = [0.105 + 0.025 * index for index in range(6)]
    bursts = [mode(start, start + 0.004, 26.1, 16.9, n=1, group=0) for start in starts]
    harmonic = mode(0.105, 0.109, 52, 34, n=2, harmonic_of=0, rms=5)
    assert findings(shot(*bursts, harmonic)) == [
        "Six n = 1 bursts chirped from 26 to 17 kHz between 0.105 and 0.234 s, with a harmonic."
    ]


def test_a_brief_unlike_repeat_does_not_stretch_a_modes_times():
    earlier = mode(0.01, 0.02, 2.4, group=0)
    slowing = mode(0.1, 0.5, 4.5, 2.3, behaviour="slowing", group=0)
    assert findings(shot(earlier, slowing)) == [
        "A mode slowed from 4.5 to 2.3 kHz between 0.100 and 0.500 s. "
        "It was also seen between 0.010 and 0.020 s."
    ]


def test_lines_that_run_side_by_side_share_a_sentence_but_keep_their_rows():
    facts = shot(*(mode(0.1, 0.45, 128 + 4 * n, n=n) for n in (5, 3, 4)), mode(0.6, 0.9, 141, n=3))
    assert findings(facts) == [
        "Three modes with n = 3, 4 and 5 ran side by side at 140 to 148 kHz, "
        "from 0.100 to 0.450 s.",
        "An n = 3 mode ran at 141 kHz from 0.600 to 0.900 s.",
    ]
    rows = [tables.group_row(facts, group) for group in find_groups(facts["modes"])]
    assert [row["Mode"] + row["n"] for row in rows] == ["A3", "B4", "C5", "D3"]


def test_a_long_chirp_comes_before_larger_blips_with_digits_that_suit_a_short_record():
    blips = [
        mode(3.32 + 6e-4 * index, 3.3205 + 6e-4 * index, 20, rms=2.5, peak_coherence=0.85)
        for index in range(8)
    ]
    chirp = mode(3.32231, 3.32374, 98, 78, peak_coherence=0.98)
    sentences = findings(shot(*blips, chirp, time_range=[3.32, 3.325]))
    assert sentences[0] == "A mode chirped from 98 to 78 kHz between 3.32231 and 3.32374 s."


@pytest.mark.parametrize(
    ("numbers", "subject", "doubt"),
    [
        ({"n": 1, "m": 2}, "An m/n = 2/1 mode", ""),
        ({"n": 0}, "An n = 0 mode", ""),
        ({"m": 3}, "An m = 3 mode", ""),
        ({"n": -9, "n_alternatives": [-15]}, "A mode", " Its n is probably -9, but could be -15."),
        (
            {"n_alternatives": [4, -4, 12, -12, 20, -20]},
            "A mode",
            " The array cannot tell its n, which could be 4, -4, 12 or 3 others.",
        ),
        (
            {"n": 1, "m": 2, "m_alternatives": [3]},
            "An n = 1 mode",
            " Its m is probably 2, but could be 3.",
        ),
        ({"residual_rad": 1.2}, "A mode", " No mode number fits its phases."),
        ({}, "A mode", ""),
    ],
)
def test_a_number_stands_bare_only_if_it_has_no_alternative(numbers, subject, doubt):
    assert findings(shot(mode(0.1, 0.2, 15, **numbers))) == [
        f"{subject} ran at 15 kHz from 0.100 to 0.200 s.{doubt}"
    ]


def test_the_surest_repeat_gives_the_number_unless_another_contradicts_it():
    def numbers(**second):
        repeats = mode(0.1, 0.2, 15, group=0, **second), mode(0.3, 0.4, 15, group=0, n=2)
        return find_groups(shot(*repeats)["modes"])[0].numbers("n")

    assert numbers() == numbers(n=-4, n_alternatives=[2]) == (2, [])
    assert numbers(n=-4, n_alternatives=[8]) == (2, [-4])


def test_events_reversed_coils_and_pickup_get_a_sentence_each():
    events = [event(index / 1000) for index in range(1000)]
    events += [event(0.25, "crash", 1.83), event(0.5, "crash")]
    pickup = [{"frequency_hz": hertz} for hertz in (47_000, 47_020)]
    assert findings(shot(events=events, pickup=pickup, reversed_channels=["MC07"])) == [
        "No coherent mode was found.",
        "Two crashes, such as sawteeth, came at 0.250 and 0.500 s, "
        "with the inversion at R = 1.83 m.",
        "1,000 bursts, such as ELMs, came between 0.000 and 0.999 s, about every 1 ms.",
        "MC07 seems to be wired in reverse, and the mode numbers allow for that.",
        "Two steady lines at 47 and 47.02 kHz are pick-up, and were set aside.",
    ]


def test_irregular_events_are_given_no_period():
    events = [event(time) for time in (0.1, 0.11, 0.3, 0.35, 0.9)]
    assert findings(shot(events=events))[1].endswith("between 0.100 and 0.900 s.")


def test_health_and_completeness_come_last_unless_something_is_wrong():
    sound, found = "8 of 8 channels are sound.", "No coherent mode was found."
    assert digest(shot()).splitlines() == [found, sound, "Complete: 2 chunks (2 done)."]
    lossy = shot(complete=False, chunks={"done": [0], "missing": [1]})
    assert digest(lossy).splitlines() == ["Incomplete: 2 chunks (1 done, 1 missing).", found, sound]
    bad = [{"bad": True}] * 8
    assert digest(shot(flagged_channels=bad)).startswith("0 of 8 channels are sound (8 bad).")
    dark = digest(shot(flagged_channels=bad, has_plasma=False))
    assert dark.startswith("There was no plasma")
    assert "bad" not in dark


def test_digits_resolve_what_they_describe():
    facts = shot(time_range=[0, 10])
    assert quantities.time_span(facts, 4.00011, 4.00032) == "4.00011 to 4.00032 s"
    assert quantities.time_span(facts, -1e-9, 4.00032) == "0.000 to 4.000 s"
    assert quantities.frequency_span(100_400, 99_800) == "100.4 to 99.8 kHz"
    assert quantities.frequency_span(1200, 300) == "1.2 to 0.3 kHz"
    assert quantities.amplitude(shot(units="T"), 3.14e-8) == "3.1e-08 T"
    assert quantities.amplitude(shot(quantity="δT/T"), 0.0275001) == "2.8 %"
