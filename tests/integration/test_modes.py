"""The mode search finds the modes that were put in, and nothing that only resembles one."""

import shutil

import numpy as np
import pytest
import scipy.signal

import intershot
from support.inputs import FS
from support.physics import DZ, Plasma, flat_band, hump
from support.random_shots import random_shot
from support.scoring import score


@pytest.fixture
def modes_in(store_of):
    def find(plasma, **options):
        return intershot.report(store_of(plasma, {"analysis.statistics": []}, **options))["modes"]

    return find


def assert_times(mode, during, cycles=3):
    ends = mode["frequency_start_hz"], mode["frequency_end_hz"]
    for found, expected, hertz in zip((mode["t_start"], mode["t_end"]), during, ends, strict=True):
        assert found == pytest.approx(expected, abs=cycles / hertz)


def add(plasma, signal):
    plasma.signal += signal
    return plasma


def elms(plasma, per_second):
    envelope = np.zeros(len(plasma.time))
    for start in plasma.rng.integers(0, len(envelope) - 200, int(per_second * plasma.time[-1])):
        envelope[start : start + 200] = 30 * np.hanning(200)
    return add(plasma, envelope * plasma.rng.standard_normal(len(envelope)))


def resonance_in_each_channel(plasma):
    noise = plasma.rng.standard_normal(plasma.signal.shape)
    return add(plasma, 10 * scipy.signal.lfilter(*scipy.signal.iirpeak(30e3, 30, FS), noise))


def bursts_of_turbulence(plasma):
    """Add two bursts that are as wide as the chirps below, and lie within one chunk each."""
    eddies = Plasma(10, 2, 2, seed=1, noise=0).turbulence(flat_band(20e3, 30e3, 10), 5e3).signal
    for start, stop in [(20_000, 30_000), (62_500, 67_500)]:
        plasma.signal[:, start:stop] += eddies[:, start:stop]
    return plasma


def random_walk(plasma):
    return add(plasma, np.cumsum(plasma.rng.standard_normal(len(plasma.time))))


def sawteeth(plasma):
    return add(plasma, 300 * (37 * plasma.time % 1))


NO_MODES = {
    "noise": lambda: Plasma(20, 6, 4),
    "shared noise": lambda: Plasma(40, 2, 1).turbulence(lambda f: 10 + 0 * f),
    "bands": lambda: Plasma(20, 2, 2).turbulence(flat_band(30e3, 50e3, 10), 5e3),
    "humps": lambda: Plasma(20, 2, 2).turbulence(hump(40e3, 6e3)).turbulence(hump(150e3, 20e3)),
    "bursts of turbulence": lambda: bursts_of_turbulence(Plasma(10, 2, 2)),
    "drift": lambda: random_walk(Plasma(20, 2, 2)),
    "sawteeth": lambda: sawteeth(Plasma(10, 2, 2)),
    "ELMs": lambda: elms(Plasma(30, 2, 2), 200),
    "pick-up in one channel": lambda: Plasma(5, 2, 2).wave(50e3, [0, 5, 0, 0]),
    "incoherent lines": lambda: resonance_in_each_channel(Plasma(10, 2, 2)),
}


@pytest.mark.parametrize("case", NO_MODES)
def test_what_is_no_mode_gives_none(modes_in, case):
    assert modes_in(NO_MODES[case]()) == []


WHOLE = (0, 0.2)
# Each wave is the arguments of Plasma.wave, and the strongest comes first.
WAVES = {
    "one": [(23.4e3, 1, 20, (0.04, 0.12))],
    "weak": [(23.4e3, 0.17, -20, WHOLE)],
    "80 dB up": [(23.4e3, 1e4, 20, (0.04, 0.12))],
    "at both ends of the spectrum": [(246e3, 2, 140, WHOLE), (2.3e3, 1, -5, WHOLE)],
    "three bins apart": [(23e3, 3, -20, WHOLE), (20e3, 2, 20, WHOLE)],
    "twice": [(20e3, 2, 20, (0.12, 0.18)), (20e3, 1, 20, (0.02, 0.08))],
    "chirping": [(20e3, 1, 20, (0.02, 0.18), 30e3)],
    "chirping by 15 bins a chunk": [(100e3, 2, -20, (0.04, 0.16), 10e3)],
    "chirping within one chunk": [(30e3, 3, 20, (0.04, 0.06), 20e3)],
    "one after the other": [(20e3, 3, 40, (0, 0.1)), (22e3, 2, -40, (0.1, 0.2))],
    "reversing": [(20e3, 3, 20, (0, 0.14)), (20e3, 1, -20, (0.14, 0.2))],
    "crossing": [(60e3, 2, -20, WHOLE, 30e3), (30e3, 1, 20, WHOLE, 60e3)],
}


@pytest.mark.parametrize("case", WAVES)
def test_each_wave_is_one_mode_and_the_strongest_comes_first(modes_in, case):
    plasma = Plasma(10)
    for wave in WAVES[case]:
        plasma.wave(*wave)
    for mode, (hertz, amplitude, k_z, during, *end) in zip(
        modes_in(plasma), WAVES[case], strict=True
    ):
        assert mode["frequency_hz"] == pytest.approx(
            np.mean([hertz, *end]), abs=500 if end else 100
        )
        assert_times(mode, during, cycles=20 if amplitude < 1 else 3)
        assert mode["k_z_rad_per_m"] == pytest.approx(k_z, abs=2 if amplitude < 1 else 1)
        assert mode["rms"] == pytest.approx(
            amplitude / np.sqrt(2), rel=0.2 if amplitude < 1 else 0.07
        )
        assert mode["harmonic_of"] is None
        if end:
            assert np.sign(mode["frequency_end_hz"] - mode["frequency_start_hz"]) == np.sign(
                end[0] - hertz
            )


def test_each_fishbone_is_a_mode_with_its_sweep(modes_in):
    plasma = Plasma(6)
    for start, amplitude in [(0.025, 3), (0.085, 1)]:
        plasma.wave(20e3, amplitude, -20, (start, start + 0.005), 10e3)
    for mode, start in zip(modes_in(plasma), (0.025, 0.085), strict=True):
        assert_times(mode, (start, start + 0.005))
        ends = mode["frequency_start_hz"], mode["frequency_end_hz"]
        assert ends == pytest.approx((20e3, 10e3), abs=1e3)
        assert mode["k_z_rad_per_m"] == pytest.approx(-20, abs=1)


def test_a_mode_that_takes_over_within_a_chunk_is_another(modes_in):
    plasma = Plasma(8, 6, 1).wave(20e3, 3, 40, (0, 0.09)).wave(22e3, 3, -40, (0.09, 0.16))
    found = sorted(mode["k_z_rad_per_m"] for mode in modes_in(plasma))
    assert found == pytest.approx([-40, 40], abs=2)


def test_a_chirp_whose_wavenumber_drifts_is_one_mode(modes_in):
    plasma = Plasma(6, 6, 1)
    frequency, k_z = np.linspace([20e3, 100], [30e3, 10], len(plasma.time)).T
    phase = 2 * np.pi * np.cumsum(frequency) / FS - np.outer(plasma.z, k_z)
    (mode,) = modes_in(add(plasma, 3 * np.cos(phase)))
    assert_times(mode, (0, 0.12))


@pytest.mark.parametrize(("amplitude", "lost"), [(3, slice(None)), ([0, 3, 3, 0], 1)])
def test_a_mode_goes_on_through_a_chunk_that_could_not_show_it(modes_in, amplitude, lost):
    plasma = Plasma(5, 4, 1).wave(20e3, amplitude, during=(0.02, 0.08))
    plasma.signal[lost, 25_000] = np.nan
    (mode,) = modes_in(plasma)
    assert_times(mode, (0.02, 0.08))


@pytest.mark.parametrize("signs", [[-1, -1, -1, 1, 1, 1], [1, 1, -1], [1, 1, -2, -2, 1, 1]])
def test_a_phase_inversion_along_z_does_not_change_k_z(modes_in, signs):
    (mode,) = modes_in(Plasma(2, len(signs), 1).wave(20e3, 3 * np.array(signs), 20))
    assert mode["k_z_rad_per_m"] == pytest.approx(20, abs=1)


def test_a_weak_mode_in_many_channels_has_its_true_size(modes_in):
    (mode,) = modes_in(Plasma(8, 8, 6).wave(23.4e3, 0.15, 20))
    assert mode["rms"] == pytest.approx(0.15 / np.sqrt(2), rel=0.05)


def test_a_harmonic_has_a_multiple_of_both_frequency_and_wavenumber(modes_in):
    harmonics = [(20e3, 60), (40e3, 120), (60e3, 180)]  # the last is beyond pi a row
    others = [(80e3, 20), (101e3, 300), (200e3, 600)]  # the wrong k, a bin off, or far above
    plasma = Plasma(2, 6, 1)
    for place, (hertz, k_z) in enumerate(harmonics + others):
        plasma.wave(hertz, 6 - place, k_z)
    assert [mode["harmonic_of"] for mode in modes_in(plasma)] == [None, 0, 0, None, None, None]
    unplaced = modes_in(Plasma(2, 2, 1).wave(4e3, 3, 60).wave(42e3, 1, 60), positions=False)
    assert [mode["harmonic_of"] for mode in unplaced] == [None, None]


def test_a_wandering_mode_among_elms_and_turbulence_is_one_mode(modes_in):
    plasma = elms(Plasma(20, 2, 2), 50).turbulence(hump(70e3, 20e3))
    frequency = 30e3 + 4e3 * np.sin(2 * np.pi * 8 * plasma.time)
    (mode,) = modes_in(add(plasma, 5 * np.cos(2 * np.pi * np.cumsum(frequency) / FS)))
    assert_times(mode, (0, 0.4))


def test_a_mode_in_three_channels_is_located_and_its_harmonic_is_named(modes_in):
    where = np.isin(np.arange(48), [13, 19, 25])  # rows 2 to 4 of column 1
    first, second = modes_in(Plasma(3, 8, 6).wave(9e3, 2 * where, 20).wave(18e3, where, 40))
    assert (first["R"], first["z"]) == pytest.approx((2.015, 3 * DZ), abs=0.001)
    assert (first["harmonic_of"], second["harmonic_of"]) == (None, 0)
    assert second["k_z_rad_per_m"] == pytest.approx(40, abs=2)


def test_scattered_positions_tell_k_z_from_a_radial_wavenumber(modes_in):
    plasma = Plasma(2, 10, 4)
    plasma.R, plasma.z = 2 + plasma.rng.uniform(0, 0.1, 40), plasma.rng.uniform(0, 0.2, 40)
    phase = 2 * np.pi * 20e3 * plasma.time - (-25 * plasma.z + 40 * plasma.R)[:, None]
    (mode,) = modes_in(add(plasma, 3 * np.cos(phase)))
    assert mode["k_z_rad_per_m"] == pytest.approx(-25, abs=0.5)


def test_what_the_positions_do_not_tell_is_null(modes_in):
    (mode,) = modes_in(Plasma(1).wave(20e3, during=(0, 0.01)), positions=False)
    assert (mode["R"], mode["z"], mode["k_z_rad_per_m"]) == (None, None, None)
    (mode,) = modes_in(Plasma(1, 1, 5).wave(20e3, during=(0, 0.01)))
    assert (mode["R"], mode["k_z_rad_per_m"]) == (pytest.approx(2.03, abs=0.002), None)


def test_the_chunks_and_the_stft_make_no_difference(store_of):
    plasma = elms(Plasma(6), 30).wave(30e3, 2, 20, (0.013, 0.087), 18e3).wave(90e3, 1, 0)
    usual, other = (
        intershot.report(store_of(plasma, {"analysis.statistics": []} | settings))
        for settings in ({}, {"source.chunk_size": 3750, "stft.nfft": 100})
    )
    assert (len(usual["modes"]), len(usual["pickup"]), len(usual["events"])) == (1, 1, 3)
    for key in ("modes", "pickup", "events", "searched"):
        assert other[key] == usual[key]


def test_a_band_selects_by_the_path(store_of):
    plasma = Plasma(4).wave(60e3, 2, 20, (0.01, 0.07), 20e3).wave(100e3, 1, 20)
    results = intershot.open(store_of(plasma, {"analysis.statistics": []})).intershot
    assert results.modes(band=(55e3, 58e3)).frequency.values == pytest.approx([40e3], abs=500)
    assert results.modes(band=(65e3, 95e3)).sizes["mode"] == 0


def test_a_mode_that_fills_the_chosen_time_is_not_taken_for_pick_up(store_of):
    plasma = Plasma(5).wave(20e3, 2, 0, (0.03, 0.07)).wave(50e3, 1, 0)
    found = intershot.open(store_of(plasma)).intershot.modes(time=(0.045, 0.055))
    assert found.frequency.values == pytest.approx([20e3], abs=20)
    assert found.pickup_frequency.values == pytest.approx([50e3], abs=20)
    assert (found.t_start.item(), found.t_end.item()) == pytest.approx((0.045, 0.055))


def test_a_channel_that_dies_does_not_shrink_a_mode(modes_in):
    plasma = Plasma(4, 4, 1).wave(20e3, [2, 2, 3, 4], 20)
    plasma.signal[3, 30_000:] = 0
    (mode,) = modes_in(plasma)
    assert mode["rms"] == pytest.approx(4 / np.sqrt(2), rel=0.05)


def test_a_large_shot_is_searched_alike_with_and_without_its_sketches(store_of):
    plasma = Plasma(18, 24, 8, noise=100)
    few, others = (np.isin(np.arange(192), rows) for rows in ([40, 48, 56, 64], [7, 15, 23]))
    plasma.wave(9e3, 300, 15, (0.05, 0.3)).wave(150e3, 150 * few, -30, (0.1, 0.102))
    plasma.wave(100, 120 * others, 40, (0.1, 0.3))
    plasma.signal = np.rint(plasma.signal).astype(np.int16)
    store = store_of(plasma, {"analysis.statistics": []})
    facts = intershot.report(store)
    assert "sums of its channels" in facts["notes"][0]
    expected = [(9e3, 300, (0.05, 0.3)), (150e3, 150, (0.1, 0.102)), (100, 120, (0.1, 0.3))]
    for mode, (hertz, amplitude, during) in zip(facts["modes"], expected, strict=True):
        assert mode["frequency_hz"] == pytest.approx(hertz, rel=0.005)
        assert mode["rms"] == pytest.approx(amplitude / np.sqrt(2), rel=0.1)
        assert_times(mode, during, cycles=10 if hertz > 100e3 else 3)
    assert not [name for name in intershot.open(store).variables if "sketch" in name]

    # An earlier release wrote no sketches, even when it resumed a store that has some.
    for shard in list((store / "search-sketch").glob("c.*"))[::2]:
        shard.unlink()
    assert intershot.report(store) == facts
    shutil.rmtree(store / "search-sketch")
    assert intershot.report(store) == facts


def test_random_shots(store_of):
    """These seeds were used for tuning. benchmarks/mode_search.py scores others."""
    shots = map(random_shot, range(60))
    scores = [
        score(shot, intershot.report(store_of(shot, {"analysis.statistics": []}))) for shot in shots
    ]
    assert np.mean([mode.found for each in scores for mode in each.modes]) >= 0.95
    assert np.mean([len(each.invented) for each in scores]) < 0.1


def test_a_gap_in_all_channels_is_named_and_neither_cuts_nor_makes_a_mode(store_of):
    plasma = Plasma(6, 4, 2).wave(20e3, 3, 20, (0.01, 0.11))
    plasma.signal[:, 28_000:33_000] = np.nan
    facts = intershot.report(store_of(plasma, {"analysis.statistics": []}))
    (mode,) = facts["modes"]
    assert_times(mode, (0.01, 0.11))
    assert facts["events"] == []
    assert "no finite samples from 0.056 to 0.066 s" in facts["notes"][0]


def test_an_island_that_fills_the_record_is_no_pick_up(modes_in):
    profile = 10 * np.array([0.2, 0.6, 1, 0.4, -0.4, -1, -0.6, -0.2])
    (mode,) = modes_in(Plasma(2, 1, 8).wave(5e3, profile), positions=False)
    assert_times(mode, (0, 0.04))
