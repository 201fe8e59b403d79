"""A shot with an equilibrium: its channels' flux coordinates, its maps and its fit of m."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

import intershot
from intershot._physics.array_spectra import mode_number
from intershot._reader.origin import view_of
from support.equilibria import Solovev

SHAPED, LATER = Solovev(), Solovev(R0=1.85, q0=1.3)
WIDE = Solovev(edge=2.42, q0=1.4)  # its q passes 3/2, 2 and 3
RATE, N = 200e3, 20_000
TIME = np.arange(N) / RATE
R, Z = (it.ravel() for it in np.meshgrid([2.1, 2.17, 2.24, 2.35], np.linspace(-0.2, 0.2, 5)))
OUTER_COILS = [0, 1, 2, 3, 4, *range(12, 21)]


def data_of(lags, noise=0.1, **coordinates):
    signal = np.cos(2 * np.pi * 10e3 * TIME - lags[:, None])
    signal += noise * np.random.default_rng(1).standard_normal(signal.shape)
    coordinates = {name: ("channel", values) for name, values in coordinates.items()}
    return xr.DataArray(signal, coordinates | {"time": TIME}, ("channel", "time"))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("equilibria")
    return [SHAPED.write(folder / "g000001.00040"), LATER.write(folder / "g000001.00080")]


@pytest.fixture(scope="module")
def camera(files):
    return intershot.analyse(data_of(5 * Z, R=R, z=Z), equilibrium=files)


def test_the_dataset_has_each_channels_flux_radius_and_q(camera):
    rho = SHAPED.rho(R, Z)
    np.testing.assert_allclose(camera.rho_pol, rho, atol=2e-5)
    np.testing.assert_allclose(camera.q, [SHAPED.q(it) if it < 1 else np.nan for it in rho], 1e-4)
    assert (camera.rho_tor.notnull() == (rho < 1)).all()
    assert camera.equilibrium_time == 0.04
    assert camera.auto_power.sel(channel="2").q == camera.q[2]


def test_an_equilibrium_that_cannot_be_meant_gives_a_warning(files):
    with pytest.warns(UserWarning, match="has no effect"):
        intershot.analyse(data_of(Z), equilibrium=files)
    with pytest.warns(UserWarning, match="No channel lies on the grid"):
        intershot.analyse(data_of(Z, R=R + 3, z=Z), equilibrium=files)
    with pytest.warns(UserWarning, match="is at 40 s, and the shot runs from 0 to 0.1 s"):
        intershot.analyse(data_of(Z, R=R, z=Z), equilibrium={40: files[0]})


def coils_seeing(m, n, *, n_toroidal=5, sense=1, places=("R", "z", "phi")):
    """Make a poloidal and a toroidal array on a wall, with the phases of the surface q = m / n."""
    theta = np.concatenate([np.linspace(0, 2 * np.pi, 16, endpoint=False), np.zeros(n_toroidal)])
    phi = np.deg2rad([0] * 16 + [40, 95, 170, 215, 290][:n_toroidal])
    lags = n * phi + m * WIDE.theta_star(WIDE.rho_with(abs(m / n)), theta)
    wall = {"R": WIDE.R0 + 1.3 * np.cos(theta), "z": WIDE.z0 + 1.3 * np.sin(theta)}
    known = wall | {"phi": phi, "theta": sense * theta}
    return data_of(lags, **{name: known[name] for name in places})


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return WIDE.write(tmp_path_factory.mktemp("equilibria") / "wide", factor=-2 * np.pi)


@pytest.mark.parametrize(("m", "n"), [(2, 1), (3, 1), (3, 2), (-5, 2), (-3, -1)])
def test_m_is_right_with_straight_field_line_angles(wide, m, n):
    shot = intershot.analyse(coils_seeing(m, n), equilibrium=wide)
    fit = shot.intershot.mode_number(band=(9e3, 11e3))
    assert (fit.m, fit.n) == (m, n)
    assert fit.m_residual.sel(candidate=m) < 0.01
    rho = WIDE.rho_with(abs(m / n))
    assert fit.resonant_rho_pol == pytest.approx(rho, abs=1e-3)
    exact = WIDE.theta_star(rho, np.arctan2(fit.z - WIDE.z0, fit.R - WIDE.R0).values)
    np.testing.assert_allclose(np.exp(1j * fit.theta_star), np.exp(1j * exact), atol=2e-3)


def test_geometric_angles_give_the_wrong_m(wide):
    coils = coils_seeing(3, 1, places=("phi", "theta"))
    plain = intershot.analyse(coils.isel(channel=slice(16))).intershot.mode_number(band=10e3)
    assert plain.m != 3
    assert plain.m_residual.idxmin() != 3
    # Without positions, theta is the direction from the axis.
    assert intershot.analyse(coils, equilibrium=wide).intershot.mode_number(band=10e3).m == 3


def test_a_poloidal_array_alone_and_a_theta_that_runs_clockwise(wide, figures):
    alone = intershot.analyse(coils_seeing(3, 2, n_toroidal=0, places="Rz"), equilibrium=wide)
    ax = alone.intershot.plot.mode_number(band=10e3)
    assert "m = 3, residual 0.00 rad" in ax.get_title()
    assert "θ*" in ax.get_xlabel()
    radius = alone.intershot.mode_number(band=10e3).resonant_rho_pol
    assert radius == pytest.approx(WIDE.rho_with(1.5), abs=1e-3)
    coils = coils_seeing(3, 1, sense=-1, places=("R", "z", "phi", "theta"))
    assert intershot.analyse(coils, equilibrium=wide).intershot.mode_number(band=10e3).m == -3


def test_the_search_finds_m_and_a_reversed_coil_with_the_equilibrium_of_the_modes_time(wide, files):
    coils = coils_seeing(3, 1)
    coils[:, :12_000] = 0.1 * np.random.default_rng(2).standard_normal((len(coils), 12_000))
    coils[6] *= -1
    shot = intershot.analyse(coils, equilibrium={0.05: files[0], 0.08: wide})
    mode = shot.intershot.modes().isel(mode=0)
    assert (mode.m, mode.n, mode.residual < 0.02) == (3, 1, True)
    assert mode.channel[mode.is_reversed].values.tolist() == ["6"]


def test_an_m_from_the_outer_side_alone_gives_a_warning(wide):
    shot = intershot.analyse(coils_seeing(2, 1), equilibrium=wide)
    with pytest.warns(UserWarning, match="less than half a turn"):
        shot.intershot.mode_number(band=10e3, channels=OUTER_COILS)


def test_the_search_takes_no_m_from_the_outer_side_and_names_it_from_q(wide):
    """The coils' phases are those of m = 3, as a shaped plasma's may be. The island is at q = 2."""
    coils = intershot.analyse(coils_seeing(3, 1)[OUTER_COILS], equilibrium=wide)
    alone = coils.intershot.modes().isel(mode=0)
    assert (alone.n, alone.m.isnull(), alone.m_alternatives.count()) == (1, True, 0)
    assert mode_number(view_of(coils).narrowed(band=10e3)).m.isnull()  # as the viewer asks
    # The coils' positions are on the wall, and are not the mode's.
    assert intershot.combine(coils, coils).intershot.modes().centre_R.isnull().all()
    radii = WIDE.outer_R(WIDE.rho_with(2)) + np.linspace(-0.05, 0.05, 8)
    ece = data_of(np.repeat([0, np.pi], 4), R=radii, z=WIDE.z0 + 0 * radii)
    both = intershot.combine(coils, intershot.analyse(ece)).intershot.modes().isel(mode=0)
    assert (both.m, both.n, both.m_from_q) == (2, 1, True)


def test_a_radiometer_that_sees_only_the_inner_lobes_has_no_inversion_at_the_axis(wide):
    radii = WIDE.R0 + np.linspace(-0.25, 0.25, 12)
    ece = data_of(np.repeat([0, np.pi], 6), R=radii, z=WIDE.z0 + 0 * radii)
    shot = intershot.analyse(ece, equilibrium=wide).intershot
    assert shot.modes().phase_inversion_radius.isnull().values.tolist() == [True]
    assert shot.mode_profile().inversion_radius.isnull()


def test_a_cameras_positions_are_no_angles(camera):
    with pytest.raises(intershot.InputError, match="needs the channels' phi or theta"):
        camera.intershot.mode_number()


LATE, BAND = (0.06, 0.1), (8e3, 12e3)
# These results have values for channels or pairs. The first seven are drawn as maps.
RESULTS = {
    "health": {},
    "images": {"band": BAND, "step": 4e-3},
    "rms_map": {},
    "moments": {},
    "coherence_map": {"band": BAND},
    "phase_velocity": {"band": BAND},
    "conditional_average": {"ref": "0", "band": BAND},
    "band_rms": {},
    "correlation": {"ref": "0"},
    "mode_profile": {"band": BAND},
    "modes": {},
    "sel": {},
}
MAPS = {name: RESULTS[name] for name in list(RESULTS)[:7]}
MAPS |= {"correlation_image": {"ref": "0", "lag": 0}, "mode": {}}


def surfaces_in(ax):
    return {line.get_gid(): line.get_data() for line in ax.lines if line.get_gid()}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_takes_the_equilibrium_of_its_own_time(camera, name):
    result = getattr(camera.intershot, name)(time=LATE, **RESULTS[name])
    assert result.equilibrium_time == 0.08
    np.testing.assert_allclose(result.rho_pol, LATER.rho(result.R, result.z), atol=2e-5)


@pytest.mark.parametrize("name", MAPS)
def test_a_map_shows_the_chosen_surface_and_keeps_its_limits(camera, figures, name):
    draw = partial(getattr(camera.intershot.plot, name), time=LATE, **MAPS[name])
    ax, bare = (np.ravel(draw(surfaces=it))[-1] for it in (1.5, False))
    assert list(surfaces_in(ax)) == [text.get_text() for text in ax.texts] == ["q = 3/2"]
    np.testing.assert_allclose(
        LATER.rho(*surfaces_in(ax)["q = 3/2"]), LATER.rho_with(1.5), atol=1e-4
    )
    assert not surfaces_in(bare)
    assert ax.axis() == bare.axis()


def test_a_movie_has_round_surfaces_by_default(camera, figures, tmp_path):
    ax = figures.subplots()[1]
    movie = camera.intershot.plot.movie(time=(0.01, 0.01002), step=1e-5, ax=ax)
    movie.save(tmp_path / "movie.gif", writer="pillow")
    drawn = surfaces_in(ax)
    np.testing.assert_allclose(SHAPED.rho(*drawn["LCFS"]), 1, atol=1e-5)
    np.testing.assert_allclose(SHAPED.rho(*drawn[r"$\rho_\mathrm{pol}$ = 0.8"]), 0.8, atol=1e-5)


def test_a_profile_marks_where_it_crosses_the_surfaces(files, figures):
    radii = np.linspace(1.9, 2.4, 12)
    shot = intershot.analyse(data_of(radii, R=radii, z=0 * radii + 0.05), equilibrium=files[0])
    drawn = surfaces_in(shot.intershot.plot.rms_map(surfaces={"q": [1.5, 9], "rho_pol": 1}))
    expected = {"q = 3/2": SHAPED.outer_R(SHAPED.rho_with(1.5)), "LCFS": SHAPED.edge}
    assert {name: x[0] for name, (x, _) in drawn.items()} == pytest.approx(expected, abs=1e-4)


def test_surfaces_that_cannot_be_drawn_are_refused(camera, figures):
    for wrong in ("2/1", [-2], {"psi": 1}):
        with pytest.raises(intershot.InputError, match="surfaces must be"):
            camera.intershot.plot.rms_map(surfaces=wrong)
    with pytest.raises(intershot.InputError, match="opened with equilibrium="):
        intershot.analyse(data_of(Z, R=R, z=Z)).intershot.plot.rms_map(surfaces=[2])


def test_a_result_with_flux_coordinates_can_be_saved(camera, tmp_path):
    rms = camera.intershot.rms_map()
    rms.to_netcdf(tmp_path / "rms.nc", engine="h5netcdf")
    xr.testing.assert_equal(xr.load_dataarray(tmp_path / "rms.nc", engine="h5netcdf"), rms)
