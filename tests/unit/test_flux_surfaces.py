"""A shot with an equilibrium: its channels' flux coordinates, its maps and its fit of m."""

import numpy as np
import pytest
import xarray as xr

import intershot
from support.equilibria import Solovev

SHAPED, LATER = Solovev(), Solovev(R0=1.85, q0=1.3)
RATE, N = 200e3, 20_000
TIME = np.arange(N) / RATE
R, Z = (it.ravel() for it in np.meshgrid([2.1, 2.17, 2.24, 2.35], np.linspace(-0.2, 0.2, 5)))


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
