"""The fit of n and m, on phases whose numbers, errors and wiring are put in by construction."""

import numpy as np
import pytest

from intershot._physics.mode_numbers import ModeNumbers, fit_mode_numbers
from intershot.pipelines.core.diagnostic import Diagnostic, TransferFunctions

UNEVEN = np.deg2rad([0, 31, 58, 112, 149, 215, 262, 331])
EVEN = np.arange(8) * np.pi / 4
POLOIDAL = np.deg2rad([15, 40, 80, 105, 150, 170, 220, 250, 295, 340])
# A toroidal ring on the midplane, and a poloidal one at phi = 1.
BOTH_PHI, BOTH_THETA = np.r_[UNEVEN, np.ones(10)], np.r_[np.zeros(8), POLOIDAL]


def fit(amplitudes, error=0.02, frequency=1e4, rows=None, **coils):
    amplitudes = np.atleast_2d(amplitudes)
    rows = np.arange(amplitudes.shape[1]) if rows is None else rows
    diagnostic = Diagnostic(tuple(map(str, range(max(rows) + 1))), np.dtype("f4"), 1e6, **coils)
    frequencies, errors = np.full(len(amplitudes), frequency), np.full(amplitudes.shape, error)
    return fit_mode_numbers(diagnostic, rows, frequencies, amplitudes, errors)


def waves(numbers, angles, reverse=()):
    amplitudes = np.exp(1j * (np.outer(numbers, angles) + 0.8))
    amplitudes[:, list(reverse)] *= -1
    return amplitudes


@pytest.mark.parametrize("n", [-17, -4, -1, 1, 2, 9])
def test_an_uneven_array_tells_n_and_its_sign(n):
    (mode,) = fit(waves([n], UNEVEN), phi=UNEVEN).modes
    assert (mode.n, mode.n_alternatives, mode.m, mode.is_wave) == (n, (), None, True)
    assert mode.residual < 1e-9 < 0.3 < mode.runner_up_residual
    assert mode.n_runner_up != n


def test_the_residual_is_the_rms_of_the_phase_errors():
    (mode,) = fit(waves([2], UNEVEN) * np.exp(0.2j * (-1) ** np.arange(8)), phi=UNEVEN).modes
    assert (mode.n, mode.residual) == (2, pytest.approx(0.2))


@pytest.mark.parametrize(
    ("n", "told", "alternatives"),
    [(3, 3, (-5, 11, -13, 19)), (7, -1, (7, -9, 15, -17)), (4, None, (4, -4, 12, -12, 20, -20))],
)
def test_an_even_array_gives_its_aliases_and_no_guess_at_a_sign(n, told, alternatives):
    (mode,) = fit(waves([n], EVEN), phi=EVEN).modes
    assert (mode.n, mode.n_alternatives, mode.is_wave) == (told, alternatives, True)


def test_two_close_coils_cannot_tell_neighbouring_numbers_apart():
    phi = np.deg2rad([0, 3])
    (mode,) = fit(waves([3], phi), phi=phi).modes
    assert mode.n is None
    assert {2, 3, 4} <= set(mode.n_alternatives)


def test_real_coils_errors_on_random_arrays_give_no_wrong_number_and_no_reversal():
    rng, n_right = np.random.default_rng(1), 0
    for n in rng.integers(-8, 9, 200):
        phi = rng.uniform(0, 2 * np.pi, 8)
        found = fit(waves([n], phi) * np.exp(0.25j * rng.standard_normal(8)), phi=phi)
        (mode,) = found.modes
        assert found.reversed_rows == ()
        assert mode.n in (n, None) or n in mode.n_alternatives
        n_right += mode.n == n
    assert n_right >= 190


def test_random_phases_are_seldom_a_wave():
    phases = np.random.default_rng(2).uniform(0, 2 * np.pi, (200, 8))
    found = fit(np.exp(1j * phases), phi=UNEVEN)
    assert found.reversed_rows == ()
    assert sum(mode.n is not None for mode in found.modes) <= 10
    assert sum(mode.is_wave is False for mode in found.modes) >= 190


def test_equal_phases_have_n_zero_and_are_no_wave():
    (mode,) = fit(waves([0], UNEVEN), phi=UNEVEN).modes
    assert (mode.n, mode.is_wave) == (0, False)


def test_channels_that_are_unusable_or_see_only_noise_do_not_count():
    amplitudes = waves([3], UNEVEN)
    amplitudes[0, 1] = np.nan
    amplitudes[0, [2, 5]] *= -0.03
    found = fit(amplitudes, phi=UNEVEN)
    assert (found.reversed_rows, found.modes[0].n) == ((), 3)
    assert found.modes[0].residual < 1e-9


@pytest.mark.parametrize(
    "coils", [{}, {"phi": np.full(8, np.nan)}, {"phi": np.ones(8), "theta": np.zeros(8)}]
)
def test_without_usable_angles_nothing_is_said(coils):
    found = fit(waves([1, 2], UNEVEN, reverse=[3]), **coils)
    assert (found.reversed_rows, found.modes) == ((), [ModeNumbers(), ModeNumbers()])


def test_no_modes_and_a_mode_in_one_channel():
    assert fit(np.empty((0, 8)), phi=UNEVEN).modes == []
    assert fit(np.eye(8)[0], phi=UNEVEN).modes == [ModeNumbers()]


def test_toroidal_and_poloidal_arrays_give_n_and_m():
    (mode,) = fit(
        waves([2], BOTH_PHI) * waves([-3], BOTH_THETA), phi=BOTH_PHI, theta=BOTH_THETA
    ).modes
    assert (mode.n, mode.m, mode.n_alternatives, mode.m_alternatives) == (2, -3, (), ())


def test_arrays_that_each_know_one_angle_give_n_and_m():
    phi, theta = np.r_[UNEVEN, np.full(10, np.nan)], np.r_[np.full(8, np.nan), POLOIDAL]
    (mode,) = fit(waves([2], BOTH_PHI) * waves([-3], BOTH_THETA), phi=phi, theta=theta).modes
    assert (mode.n, mode.m) == (2, -3)


def test_n_survives_a_theta_that_is_not_along_straight_field_lines():
    straight = BOTH_THETA - 0.6 * np.sin(BOTH_THETA)
    found = fit(waves([2], BOTH_PHI) * waves([5], straight), phi=BOTH_PHI, theta=BOTH_THETA)
    assert (found.modes[0].n, found.modes[0].m, found.reversed_rows) == (2, None, ())


@pytest.mark.parametrize("spread", [0.003, 0.02])
def test_a_theta_that_hardly_varies_gives_no_m(spread):
    theta = 0.3 + spread * np.array([1, -1, 0, 1, 1, -1, 0, -1])
    (mode,) = fit(waves([2], UNEVEN) * waves([3], theta), phi=UNEVEN, theta=theta).modes
    assert (mode.n, mode.m) == (2, None)


def test_coils_along_a_helix_cannot_part_n_from_m():
    (mode,) = fit(waves([5], UNEVEN), phi=UNEVEN, theta=UNEVEN).modes
    assert (mode.n, mode.m, mode.is_wave) == (None, None, True)


@pytest.mark.parametrize("reverse", [(0,), (4,), (2, 7)])
def test_one_mode_shows_the_reversed_coils_among_eight(reverse):
    found = fit(waves([3], UNEVEN, reverse), phi=UNEVEN)
    assert (found.reversed_rows, found.modes[0].n) == (reverse, 3)


def test_reversed_rows_count_among_the_shots_channels():
    phi = np.r_[0, 0, UNEVEN]
    assert fit(waves([3], UNEVEN, [4]), rows=np.arange(2, 10), phi=phi).reversed_rows == (6,)


@pytest.mark.parametrize("n_coils", [3, 4])
def test_one_mode_never_reverses_one_of_a_few_coils_however_often_it_returns(n_coils):
    phi = UNEVEN[::2][:n_coils]
    for n in range(1, 7):
        assert fit(waves([n] * 10, phi, reverse=[1]), phi=phi).reversed_rows == ()


def test_a_reversal_that_cannot_be_proved_leaves_no_bare_wrong_number():
    phi = UNEVEN[::2]
    for n in range(1, 7):
        (mode,) = fit(waves([n], phi, reverse=[1]), phi=phi).modes
        assert mode.n is None or n in mode.n_alternatives


def test_several_modes_together_show_a_reversed_coil_among_four():
    phi, numbers = UNEVEN[[0, 1, 3, 6]], [1, 2, 3, -1, -2]
    found = fit(waves(numbers, phi, reverse=[2]), phi=phi)
    assert (found.reversed_rows, [mode.n for mode in found.modes]) == ((2,), numbers)


def test_pick_up_says_nothing_on_the_wiring_and_is_not_reversed_with_a_coil():
    assert fit(waves([0], UNEVEN, reverse=[1]), phi=UNEVEN).reversed_rows == ()
    found = fit(np.vstack([waves([2], UNEVEN, reverse=[5]), waves([0], UNEVEN)]), phi=UNEVEN)
    assert (found.reversed_rows, [mode.n for mode in found.modes]) == ((5,), [2, 0])


def test_an_inversion_in_channels_at_one_phi_is_not_blamed_on_the_wiring():
    found = fit(waves([1, 2], POLOIDAL, reverse=[3]), phi=np.ones(10), theta=POLOIDAL)
    assert found.reversed_rows == ()
    # Here a radiometer's four channels stand among the coils.
    phi = np.r_[UNEVEN, np.full(4, 3.0)]
    assert fit(waves([1, 2], phi, reverse=[11]), phi=phi).reversed_rows == ()


def test_gains_and_transfer_functions_are_taken_out():
    delays = 1e-6 * np.array([0, 3, 1, 0, 4, 2, 0, 3])
    table = np.array([0, 3e5])
    transfer = TransferFunctions(table, -2 * np.pi * np.outer(delays, table))
    gain = np.array([1, -2, 1, 1, 0.5, 1, 1, 1])
    measured = waves([4], UNEVEN) * gain * np.exp(2j * np.pi * 2e5 * delays)
    assert fit(measured, frequency=2e5, phi=UNEVEN).modes[0].n != 4
    found = fit(measured, frequency=2e5, phi=UNEVEN, gain=gain, transfer=transfer)
    assert (found.reversed_rows, found.modes[0].n) == ((), 4)
    assert found.modes[0].residual < 1e-9
