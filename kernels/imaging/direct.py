"""The direct Fourier sum over point sources, in float64. It shares no code with the prediction."""

import numpy as np

from intershot.kernels.spec.arrays import Complex128, Float64, batches


def direct_sum(uvw: Float64, directions: Float64, flux: Float64) -> Complex128:
    """Return V at each row of `uvw`, in wavelengths. `directions` has each source's l and m."""
    n_minus_one = np.sqrt(1 - np.sum(directions**2, axis=1)) - 1
    lmn = np.column_stack([directions, n_minus_one])
    visibilities = np.zeros(len(uvw), np.complex128)
    for sources in batches(len(flux), len(uvw)):
        visibilities += np.exp(-2j * np.pi * (uvw @ lmn[sources].T)) @ flux[sources]
    return visibilities
