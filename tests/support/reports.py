"""The shots that the tests of the report share."""

import numpy as np

from support.inputs import FS, write_npz
from support.physics import Plasma

NEIGHBOURS = {"analysis.pairs": "neighbours"}
# HTML, Matplotlib and Jinja would each take a part of these for markup.
ODD_NAMES = [
    "<script>document.title='run'</script>",
    '"><img src=x>',
    r"$\x{$ {{ 7*7 }} 温度 &amp;",
]
LONG_NAME = "MagneticFieldProbe_" * 5


def two_mode_plasma():
    """Return six chunks with modes at 20 and 50 kHz, and three dead channels with odd names."""
    plasma = Plasma(6).wave(20e3, 2, k_z=20).wave(50e3, 1, k_z=-10, during=(0.04, 0.1))
    plasma.names[:3] = ODD_NAMES
    plasma.signal[:3] = 0
    return plasma


def busy_coils(path):
    """Write 0.3 s of eight coils: 30 chirps with n = -2, a steady n = 1 mode, and 20 bursts.

    The coil with the long name is reversed.
    """
    rng, time = np.random.default_rng(0), np.arange(150_000) / FS
    phi = np.deg2rad([0, 17, 49, 95, 140, 200, 251, 310])[:, None]
    age = time % 0.01
    chirp = np.cos(2 * np.pi * (150e3 * age - 4e6 * age**2) + 2 * phi) * (age < 0.003)
    signal = 3 * chirp + 2 * np.cos(2 * np.pi * 4e3 * time - phi) * (time > 0.1)
    is_burst = (np.abs(age - 0.006) < 1e-4) & (time > 0.1)
    signal += rng.standard_normal(signal.shape) * np.where(is_burst, 30, 1)
    signal[3] *= -1
    names = [LONG_NAME if row == 3 else f"MP{row}" for row in range(8)]
    return write_npz(path, 1e-7 * signal, t_start=1234.5, phi=phi[:, 0], channel=names)
