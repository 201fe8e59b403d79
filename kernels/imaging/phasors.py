"""A complex exponential that vectorises, which the C library's does not."""

import numpy as np

from intershot.kernels.jit import kernel


@kernel
def phasor(cycles: float) -> complex:
    """Return exp(2 pi i cycles) to 1e-8, from the series of a quarter of the angle."""
    x = (cycles - np.rint(cycles)) * (np.pi / 2)
    y = x * x
    sine = x * (1 + y * (-1 / 6 + y * (1 / 120 + y * (-1 / 5040 + y * (1 / 362880)))))
    cosine = 1 + y * (-1 / 2 + y * (1 / 24 + y * (-1 / 720 + y * (1 / 40320 - y * (1 / 3628800)))))
    sine, cosine = 2 * sine * cosine, cosine * cosine - sine * sine
    return complex(cosine * cosine - sine * sine, 2 * sine * cosine)
