"""Where channels lie relative to each other, and which of them are neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intershot.kernels.spec.arrays import Float64, Indices, batches
from intershot.pipelines.core.channels import device_of, grid_cell

# How far to the side, as a share of the distance ahead, a neighbour may lie.
_CONE = 0.3
# A step to the side counts as this many ahead, so that a channel's own column wins.
_SIDE_COST = 3


@dataclass(frozen=True)
class Places:
    """The channels as points in a plane.

    The coordinates are R and z where those are known. Otherwise they are the columns and rows in
    ECEI channel names, or else the channels' order along a line.
    """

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

    @property
    def is_known(self) -> NDArray[np.bool_]:
        return np.isfinite(self.x) & np.isfinite(self.y)

    @cached_property
    def upward(self) -> tuple[Indices, Indices]:
        """The indices of the channels that have a neighbour above, and of those neighbours."""
        return _next_along(self.y, self.x)

    @cached_property
    def outward(self) -> tuple[Indices, Indices]:
        """The same as `upward`, towards larger x."""
        return _next_along(self.x, self.y)

    @cached_property
    def rows(self) -> list[Indices]:
        """The runs of channels that follow each other outwards, from the lowest up."""
        known = np.flatnonzero(self.is_known)
        known = known[np.argsort(self.x[known], kind="stable")]
        if not self.is_plane:
            return [known]
        outer = dict(zip(*self.outward, strict=True))
        outermost = np.arange(len(self.x))
        for channel in known[::-1]:
            outermost[channel] = outermost[outer.get(channel, channel)]
        rows = [known[outermost[known] == end] for end in np.unique(outermost[known])]
        return sorted(rows, key=lambda row: self.y[row].mean())

    @property
    def is_plane(self) -> bool:
        """Whether the channels cover an area, and not just a line, even a tilted or broken one."""
        return min(len(self.upward[0]), len(self.outward[0])) >= max(1, self.is_known.sum() / 3)

    @property
    def line(self) -> tuple[Float64, str]:
        """The coordinate in which the channels are spread most, and its label."""
        is_upright = np.ptp(self.y[self.is_known]) > np.ptp(self.x[self.is_known])
        return (self.y, self.labels[1]) if is_upright else (self.x, self.labels[0])

    def grid(self) -> Indices | None:
        """Arrange the channels' indices as (row, column), if they fill a grid or a line."""
        if not self.is_plane:
            return np.argsort(self.line[0])[:, None] if self.is_known.all() else None
        above = dict(zip(*self.upward, strict=True))
        columns = [[foot] for foot in np.argsort(self.x) if foot not in self.upward[1]]
        for column in columns:
            while column[-1] in above:
                column.append(above[column[-1]])
        is_full = len(set(map(len, columns))) == 1 and len(set(np.ravel(columns))) == len(self.x)
        return np.array(columns).T if is_full else None


def grid_neighbours(names: Sequence[str]) -> list[tuple[int, int]]:
    """Pair each ECEI channel with the next one inwards and the next one up, in its own device."""
    indices = {
        (device_of(name), *cell): index
        for index, name in enumerate(names)
        if (cell := grid_cell(name))
    }
    return [
        (index, indices[neighbour])
        for (device, row, column), index in indices.items()
        for neighbour in ((device, row, column + 1), (device, row + 1, column))
        if neighbour in indices
    ]


def _next_along(ahead: Float64, side: Float64) -> tuple[Indices, Indices]:
    nearest = np.full(len(ahead), -1)
    for batch in batches(len(ahead), len(ahead), most=2**16):
        forward, sideways = ahead - ahead[batch, None], np.abs(side - side[batch, None])
        is_candidate = (forward > 0) & (sideways <= _CONE * forward)
        cost = np.where(is_candidate, forward + _SIDE_COST * sideways, np.inf)
        nearest[batch] = np.where(is_candidate.any(axis=1), cost.argmin(axis=1), -1)
    return np.flatnonzero(nearest >= 0), nearest[nearest >= 0]
