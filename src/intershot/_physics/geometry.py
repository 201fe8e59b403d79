"""Where channels are, relative to each other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot._reader.shot import Shot
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.core.channels import grid_cell
from intershot.pipelines.core.errors import InputError

# How far to the side, as a share of the distance ahead, a neighbour may lie.
_CONE = 0.3
# A step to the side counts as this many ahead, so that a channel's own column wins.
_SIDE_COST = 3


@dataclass(frozen=True)
class Places:
    """(R, z) where they are known, else ECEI's columns and rows, else the channels' order."""

    x: Float64
    y: Float64
    labels: tuple[str, str]

    @classmethod
    def of(cls, names: ArrayLike, positions: ArrayLike | None) -> "Places":
        if positions is not None and np.isfinite(positions).all(axis=0).any():
            radius, height = np.asarray(positions, float)
            return cls(radius, height, ("R (m)", "z (m)"))
        cells = [grid_cell(str(name)) for name in np.asarray(names)]
        if None not in cells and len(set(cells)) == len(cells):
            rows, columns = np.array(cells, float).T
            return cls(columns, rows, ("column", "row"))
        return cls(np.arange(len(cells), dtype=float), np.zeros(len(cells)), ("channel number", ""))

    @classmethod
    def in_shot(cls, shot: Shot, rows: Indices) -> "Places":
        positions = shot.diagnostic.positions
        return cls.of(shot.channels[rows], None if positions is None else positions[:, rows])

    @property
    def is_known(self) -> NDArray[np.bool_]:
        return np.isfinite(self.x) & np.isfinite(self.y)

    @cached_property
    def upward(self) -> tuple[Indices, Indices]:
        """Each channel that has one, and the next above it."""
        return _next_along(self.y, self.x)

    @cached_property
    def outward(self) -> tuple[Indices, Indices]:
        return _next_along(self.x, self.y)

    @property
    def is_plane(self) -> bool:
        """And not a line of sight, even a tilted or a broken one."""
        return min(len(self.upward[0]), len(self.outward[0])) >= max(1, self.is_known.sum() / 3)

    @property
    def line(self) -> tuple[Float64, str]:
        """The coordinate in which the channels are spread most, and its label."""
        is_upright = np.ptp(self.y[self.is_known]) > np.ptp(self.x[self.is_known])
        return (self.y, self.labels[1]) if is_upright else (self.x, self.labels[0])

    def grid(self) -> Indices | None:
        """(row, column) of the channels, if they make up a full grid or a line."""
        if not self.is_plane:
            return np.argsort(self.line[0])[:, None] if self.is_known.all() else None
        above = dict(zip(*self.upward, strict=True))
        columns = [[foot] for foot in np.argsort(self.x) if foot not in self.upward[1]]
        for column in columns:
            while column[-1] in above:
                column.append(above[column[-1]])
        is_full = len(set(map(len, columns))) == 1 and len(set(np.ravel(columns))) == len(self.x)
        return np.array(columns).T if is_full else None


def vertical_neighbours(shot: Shot, rows: Indices) -> tuple[Indices, Indices]:
    """The lower and the upper channel of each pair."""
    lower, upper = Places.in_shot(shot, rows).upward
    if len(lower) == 0:
        raise InputError("No channel lies above another, as far as their positions are known.")
    return rows[lower], rows[upper]


def separations(shot: Shot, ref: Indices, cmp: Indices) -> Float64:
    """(2, pair): from ref to cmp in R and z."""
    if (positions := shot.diagnostic.positions) is None:
        raise InputError(f"This needs the channels' R and z, which {shot.store.path} lacks.")
    return np.asarray(positions[:, cmp] - positions[:, ref], float)


def _next_along(ahead: Float64, side: Float64) -> tuple[Indices, Indices]:
    pairs = []
    for channel in range(len(ahead)):
        forward, sideways = ahead - ahead[channel], np.abs(side - side[channel])
        candidates = np.flatnonzero((forward > 0) & (sideways <= _CONE * forward))
        if len(candidates):
            cost = forward[candidates] + _SIDE_COST * sideways[candidates]
            pairs.append((channel, candidates[np.argmin(cost)]))
    first, second = np.array(pairs, np.int64).reshape(-1, 2).T
    return first, second
