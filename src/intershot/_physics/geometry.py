"""Finds the neighbours and distances that a result needs, or says why the shot has none."""

import numpy as np

from intershot._reader.shot import Shot
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.core.errors import InputError


def vertical_neighbours(shot: Shot, rows: Indices) -> tuple[Indices, Indices]:
    """Pair each channel with the next one up, and return the lower rows and the upper rows."""
    lower, upper = shot.diagnostic.places(rows).upward
    if len(lower) == 0:
        raise InputError("No channel lies above another, as far as their positions are known.")
    return rows[lower], rows[upper]


def separations(shot: Shot, ref: Indices, cmp: Indices) -> Float64:
    """Return the steps from `ref` to `cmp` in R and in z, in metres, as (2, pair)."""
    if (positions := shot.diagnostic.positions) is None:
        raise InputError(f"This needs the channels' R and z, which {shot.store.path} lacks.")
    return np.asarray(positions[:, cmp] - positions[:, ref], float)
