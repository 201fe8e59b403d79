"""Analytic equilibria, written as G-EQDSK files. Field lines give their q and theta*."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from freeqdsk import geqdsk
from scipy.integrate import solve_ivp
from scipy.optimize import brentq


@dataclass(frozen=True)
class Solovev:
    """Solov'ev's equilibrium with a constant F. Its psi is 0 on the axis, in Wb/rad."""

    R0: float = 1.8
    edge: float = 2.3
    """The boundary's R on the outer midplane."""
    elongation: float = 1.7
    q0: float = 1.05
    z0: float = 0.05

    @property
    def F(self):
        return 2 * self.q0 * self.R0**3 / self.elongation

    def psi(self, R, z):
        return (R**2 - self.R0**2) ** 2 / 4 + (R * (z - self.z0) / self.elongation) ** 2

    def rho(self, R, z):
        return np.sqrt(self.psi(R, z) / self.psi(self.edge, self.z0))

    def outer_R(self, rho):
        return np.sqrt(self.R0**2 + rho * (self.edge**2 - self.R0**2))

    @cache  # noqa: B019  (the few equilibria live as long as the tests)
    def field_line(self, rho):
        """Follow a field line once round, and return its r and phi against the direction."""

        def slopes(direction, state):
            r, across, up = state[0], np.cos(direction), np.sin(direction)
            R, z = self.R0 + r * across, self.z0 + r * up
            B_R = -self.psi(R, z + 1e-20j).imag / 1e-20 / R
            B_z = self.psi(R + 1e-20j, z).imag / 1e-20 / R
            turning = (B_z * across - B_R * up) / r
            return (B_R * across + B_z * up) / turning, self.F / R**2 / turning

        start = self.outer_R(rho) - self.R0, 0
        options = {"method": "DOP853", "rtol": 1e-9, "atol": 1e-12, "dense_output": True}
        return solve_ivp(slopes, (0, 2 * np.pi), start, **options).sol

    def q(self, rho):
        return self.field_line(max(float(rho), 1e-4))(2 * np.pi)[1] / (2 * np.pi)

    def theta_star(self, rho, direction):
        return self.field_line(rho)(np.mod(direction, 2 * np.pi))[1] / self.q(rho)

    def rho_with(self, q):
        return brentq(lambda rho: self.q(rho) - q, 0, 1, xtol=1e-6)

    @cache  # noqa: B019
    def q_profile(self, count):
        """Give q against evenly spaced psi, through a polynomial, since field lines are slow."""
        series = np.polynomial.Chebyshev.interpolate(
            lambda flux: [self.q(np.sqrt(it)) for it in flux], 10, (0, 1)
        )
        return series(np.linspace(0, 1, count))

    def grid(self, n_R=65, n_z=49):
        a = self.edge - self.R0
        height = 2 * a * self.elongation
        return self.R0 + np.linspace(-2 * a, 1.5 * a, n_R), np.linspace(-height, height, n_z)

    def write(self, path, **options):
        R, z = self.grid()
        psi, boundary = self.psi(R[:, None], z), self.psi(self.edge, self.z0)
        axis = self.R0, self.z0
        return write_geqdsk(path, R, z, psi, axis, boundary, self.q_profile(len(R)), **options)


def write_geqdsk(path, R, z, psi, axis, boundary, q, *, factor=1, offset=0, q_sign=1, time=0):
    """Write psi, which is 0 on the axis, as `factor` psi + `offset`. The `time` is in ms."""
    content = {
        "nx": len(R), "ny": len(z), "rleft": R[0], "rdim": np.ptp(R), "zmid": z.mean(),
        "zdim": np.ptp(z), "rcentr": axis[0], "rmagx": axis[0], "zmagx": axis[1], "bcentr": 1.0,
        "cpasma": 1e6, "simagx": offset, "sibdry": factor * boundary + offset,
        "psi": factor * psi + offset, "qpsi": q_sign * q, "fpol": 1 + 0 * R, "pres": 0 * R,
    }  # fmt: skip
    with path.open("w") as file:
        geqdsk.write(content, file, time=time)
    return path
