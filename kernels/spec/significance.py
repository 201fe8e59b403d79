"""What a coherence and a phase from a finite number of segments can be trusted for."""

import numpy as np
from numpy.typing import ArrayLike

from intershot.kernels.spec.arrays import Float64

# The deviation of a phase that is uniformly random.
_NO_PHASE = np.pi / np.sqrt(3)


def coherence_level(n_independent: ArrayLike, chance: float) -> Float64:
    """The coherence (not squared) that two unrelated signals exceed with probability `chance`."""
    spare = np.asarray(n_independent, float) - 1
    return np.where(spare > 0, np.sqrt(1 - chance ** (1 / np.maximum(spare, 1e-3))), np.nan)


def phase_error(coherence: ArrayLike, n_independent: ArrayLike) -> Float64:
    """One standard deviation in radians. The estimated coherence costs one degree of freedom."""
    square, spare = np.square(coherence), np.asarray(n_independent, float) - 1
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.minimum(np.sqrt((1 - square) / (2 * spare * square)), _NO_PHASE))
