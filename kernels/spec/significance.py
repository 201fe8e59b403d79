"""The significance of a coherence and the error of a phase, given the number of segments."""

import numpy as np
from numpy.typing import ArrayLike

from intershot.kernels.spec.arrays import Float64

# The standard deviation of a uniformly random phase, which no error can exceed.
_RANDOM_PHASE_ERROR = np.pi / np.sqrt(3)


def coherence_level(n_independent: ArrayLike, chance: float) -> Float64:
    """Give the coherence (not squared) that unrelated signals exceed with probability `chance`."""
    n_degrees = np.asarray(n_independent, float) - 1
    level = np.sqrt(1 - chance ** (1 / np.maximum(n_degrees, 1e-3)))
    return np.where(n_degrees > 0, level, np.nan)


def phase_error(coherence: ArrayLike, n_independent: ArrayLike) -> Float64:
    """Give the standard deviation of a cross-phase, in radians."""
    square = np.square(coherence)
    n_degrees = np.asarray(n_independent, float) - 1  # estimating the coherence costs one
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.sqrt((1 - square) / (2 * n_degrees * square))
        return np.asarray(np.minimum(error, _RANDOM_PHASE_ERROR))
