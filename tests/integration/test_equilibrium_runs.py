"""A store that is opened, followed and reported on with an equilibrium."""

import numpy as np
import pytest

import intershot
from support.equilibria import Solovev


def test_coils_with_only_positions_get_their_m_from_a_store(client, tmp_path):
    exact, time = Solovev(edge=2.42, q0=1.4), np.arange(20_000) / 200e3
    theta = np.append(np.linspace(0, 2 * np.pi, 16, endpoint=False), np.zeros(4))
    phi = np.deg2rad([0] * 16 + [40, 95, 170, 290])
    lags = 2 * phi + 3 * exact.theta_star(exact.rho_with(1.5), theta)
    signal = np.cos(2 * np.pi * 10e3 * time - lags[:, None])
    signal += 0.1 * np.random.default_rng(0).standard_normal(signal.shape)
    R, z = exact.R0 + 1.3 * np.cos(theta), exact.z0 + 1.3 * np.sin(theta)
    np.savez(tmp_path / "in.npz", signal=signal, time=time, R=R, z=z, phi=phi)
    store = intershot.run(tmp_path / "in.npz", tmp_path / "coils.zarr", client=client).store
    file = exact.write(tmp_path / "g")

    for shot in (
        intershot.open(store, equilibrium=file),
        *intershot.follow(store, equilibrium=file),
    ):
        assert shot.intershot.mode_number(band=10e3).m == 3
        # Two coils lie just inside the boundary, as they may in a poor equilibrium.
        np.testing.assert_array_equal(shot.q.notnull(), exact.rho(R, z) < 1)
    (mode,) = intershot.report(store, equilibrium=file)["modes"]
    assert (mode["m"], mode["n"]) == (3, 2)
    with pytest.raises(intershot.InputError, match="does not exist"):
        intershot.open(store, equilibrium=tmp_path / "absent")
