"""Where channels are, relative to each other."""

import numpy as np

from intershot._reader.shot import Shot
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.core.errors import InputError


def vertical_neighbours(shot: Shot, rows: Indices) -> tuple[Indices, Indices]:
    """The lower and the upper channel of each pair."""
    lower, upper = shot.diagnostic.places(rows).upward
    if len(lower) == 0:
        raise InputError("No channel lies above another, as far as their positions are known.")
    return rows[lower], rows[upper]


def separations(shot: Shot, ref: Indices, cmp: Indices) -> Float64:
    """(2, pair): from ref to cmp in R and z."""
    if (positions := shot.diagnostic.positions) is None:
        raise InputError(f"This needs the channels' R and z, which {shot.store.path} lacks.")
    return np.asarray(positions[:, cmp] - positions[:, ref], float)
