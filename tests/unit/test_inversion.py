"""An island's phase inverts at its centre, and nothing else is taken for an inversion."""

import numpy as np
import pytest

from intershot._physics.inversion import radial_profile, row_profiles
from intershot.pipelines.core.geometry import Places

RADII = np.linspace(1.70, 2.15, 16)


def island(radii, centre):
    offset = (radii - centre) / 0.04
    return 2 * offset * np.exp(-(offset**2) + 0.7j)


def kink(radii):
    return np.exp(-(((radii - 1.8) / 0.1) ** 2) + 0.7j)


def measured(amplitudes, error=0.01, seed=0):
    noise = np.random.default_rng(seed).standard_normal((len(amplitudes), 2)) @ [1, 1j]
    return amplitudes + error * noise / np.sqrt(2), np.full(len(amplitudes), error)


def line(radii):
    return Places(radii, 0.01 * radii, ("R (m)", "z (m)"))


@pytest.mark.parametrize("centre", [1.8, 1.93, 2.03, 2.045])
@pytest.mark.parametrize("n_channels", [16, 90])
def test_an_island_inverts_at_its_centre_in_any_order_of_channels(centre, n_channels):
    radii = np.random.default_rng(1).permutation(np.linspace(1.70, 2.15, n_channels))
    found = radial_profile(line(radii), *measured(island(radii, centre)))
    assert found.inversion_radius == pytest.approx(centre, abs=0.003)
    assert abs(found.inversion_radius - centre) <= found.uncertainty <= 0.0301
    assert radii[found.indices].tolist() == sorted(radii)


@pytest.mark.parametrize("axis", [np.nan, 1.69])
@pytest.mark.parametrize("innermost", [1.2, 1.44, 1.48, 1.6])
@pytest.mark.parametrize("parity", [-1, 1])
def test_an_array_across_the_magnetic_axis_finds_the_island(axis, innermost, parity):
    radii = np.arange(innermost, 2.2, 0.02)
    amplitudes = island(np.abs(radii - 1.7), 0.245) * np.where(radii < 1.7, 1.1 * parity, 1)
    for seed in range(5):
        found = radial_profile(line(radii), *measured(amplitudes, seed=seed), axis)
        assert abs(found.inversion_radius - 1.7) == pytest.approx(0.245, abs=0.003)


def test_a_kink_does_not_invert_at_a_known_axis():
    radii = np.arange(1.4, 2.0, 0.02)
    amplitudes = measured(island(radii / 3, 1.705 / 3))
    assert radial_profile(line(radii), *amplitudes)[1] == pytest.approx(1.705, abs=0.003)
    assert np.isnan(radial_profile(line(radii), *amplitudes, axis=1.69).inversion_radius)


def test_a_dead_channel_at_the_centre_widens_the_uncertainty():
    amplitudes, errors = measured(island(RADII, 1.94))
    amplitudes[8] = errors[8] = np.nan
    found = radial_profile(line(RADII), amplitudes, errors)
    assert found[1:] == pytest.approx((1.94, 0.03), abs=0.002)


@pytest.mark.parametrize("reversed_channel", [None, 0, 3, 5])
def test_a_kink_has_no_inversion_even_with_a_reversed_channel(reversed_channel):
    amplitudes = np.where(np.arange(16) == reversed_channel, -kink(RADII), kink(RADII))
    found = radial_profile(line(RADII), *measured(amplitudes))
    assert np.isnan(found.inversion_radius)


@pytest.mark.parametrize("k_r", [10, 20, 30, 45, 60])
def test_a_wave_that_travels_along_r_has_no_inversion(k_r):
    amplitudes = kink(RADII) * np.exp(1j * k_r * RADII)
    assert np.isnan(radial_profile(line(RADII), *measured(amplitudes)).inversion_radius)


def test_noise_has_no_inversion():
    found = [radial_profile(line(RADII), *measured(0 * RADII, seed=seed)) for seed in range(200)]
    assert np.isnan([it.inversion_radius for it in found]).all()


def test_a_camera_follows_a_curved_surface_row_by_row():
    radii, heights = np.tile(np.linspace(2.17, 2.03, 8), 9), np.repeat(np.linspace(-0.2, 0.2, 9), 8)
    places = Places(radii, heights, ("R (m)", "z (m)"))
    amplitudes = measured(island(radii, 2.11 - 0.8 * heights**2) * np.exp(12j * heights))
    rows = row_profiles(places, *amplitudes)
    expected = 2.11 - 0.8 * np.linspace(-0.2, 0.2, 9) ** 2
    assert [row.inversion_radius for row in rows] == pytest.approx(expected, abs=0.002)
    assert radial_profile(places, *amplitudes).indices.tolist() == list(range(39, 31, -1))
