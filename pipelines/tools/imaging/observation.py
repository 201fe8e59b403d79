"""What is observed: the baselines, the times, the frequencies and the point sources."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from intershot.kernels.imaging.grid import MAX_FIELD, Grid, Size
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.core.errors import InputError

SPEED_OF_LIGHT = 299_792_458.0
_SIDEREAL_DAY_S = 86_164.0905
# A shard takes whole chunks of time up to these limits. A longer one would touch many subgrids.
_SHARD_BYTES, _SHARD_SECONDS = 2**22, 900.0
# The client plans every shard, and every baseline's ray at each time in each chunk of channels.
_MAX_SHARDS, _MAX_RAYS = 5_000_000, 2_000_000_000


class Axis(NamedTuple):
    """Equally spaced times or frequencies, with both ends included."""

    ends: tuple[float, float]
    n_values: int
    chunk: int

    def values(self) -> Float64:
        return np.linspace(*self.ends, self.n_values)


class Sky(NamedTuple):
    """Point sources, each at the centre of a pixel."""

    pixels: Indices
    """Each source's position along l and m, counted from the middle of the image."""
    flux: Float64

    @classmethod
    def random(cls, size: Size, n_sources: int, seed: int) -> "Sky":
        pixels = np.random.default_rng(seed).integers(size.image, size=(n_sources, 2))
        return cls(pixels - size.image // 2, np.ones(n_sources))

    def directions(self, grid: Grid) -> Float64:
        """Return each source's l and m."""
        return np.asarray(self.pixels * grid.pixel, float)


@dataclass(frozen=True, eq=False)
class Observation:
    """Every pair of antennas, at every time and frequency.

    A shard is one baseline, one or more chunks of time, and one chunk of frequencies. Shards are
    numbered in C order.
    """

    antennas: Float64
    """Positions in m, towards the meridian on the equator, the east and the north pole."""
    declination: float
    """That of the image's centre, in degrees."""
    time: Axis
    """In seconds after the image's centre crosses the meridian."""
    frequency: Axis
    rotations: Float64
    """For each time, the matrix that turns a baseline into (u, v, w).

    Workers get these as numbers, since their own sines might differ in the last bit.
    """

    @classmethod
    def of(
        cls, antennas: Float64, declination: float, time: Axis, frequency: Axis
    ) -> "Observation":
        time, frequency = (
            it._replace(chunk=min(it.chunk, it.n_values)) for it in (time, frequency)
        )
        hour_angle = 2 * np.pi * time.values() / _SIDEREAL_DAY_S
        sin, cos, zero = np.sin(hour_angle), np.cos(hour_angle), np.zeros(time.n_values)
        sin_dec, cos_dec = math.sin(math.radians(declination)), math.cos(math.radians(declination))
        rows = [
            [sin, cos, zero],
            [-sin_dec * cos, sin_dec * sin, zero + cos_dec],
            [cos_dec * cos, -cos_dec * sin, zero + sin_dec],
        ]
        observation = cls(antennas, declination, time, frequency, np.array(rows).transpose(2, 0, 1))
        observation._check_count()
        return observation

    @cached_property
    def pairs(self) -> Indices:
        """The two antennas of each baseline, as (2, baseline). It points to the second."""
        return np.array(np.triu_indices(len(self.antennas), 1))

    @cached_property
    def frequencies(self) -> Float64:
        return self.frequency.values()

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of baselines, times and frequencies."""
        return math.comb(len(self.antennas), 2), self.time.n_values, self.frequency.n_values

    @cached_property
    def shard_shape(self) -> tuple[int, int, int]:
        time, n_channels = self.time, self.frequency.chunk
        n_chunks = min(
            -(-time.n_values // time.chunk), _SHARD_BYTES // 8 // time.chunk // n_channels
        )
        if (duration := time.ends[1] - time.ends[0]) > _SHARD_SECONDS:
            n_chunks = min(n_chunks, int(_SHARD_SECONDS / duration * time.n_values / time.chunk))
        return 1, max(1, n_chunks) * time.chunk, n_channels

    @cached_property
    def shard_counts(self) -> tuple[int, ...]:
        return tuple(-(-n // each) for n, each in zip(self.shape, self.shard_shape, strict=True))

    @property
    def n_shards(self) -> int:
        return math.prod(self.shard_counts)

    def grid(self, size: Size) -> Grid:
        """Choose the pixel that just resolves the longest baseline, or that gives `MAX_FIELD`."""
        longest = np.linalg.norm(self._baselines(np.arange(self.shape[0])), axis=1).max()
        wavelength = SPEED_OF_LIGHT / self.frequency.ends[1]
        return Grid(size, min(wavelength / (2 * float(longest)), MAX_FIELD / size.image))

    def uvw(self, baselines: Indices, times: Indices) -> Float64:
        """Return (u, v, w) in m on a last axis, for indices that broadcast against each other."""
        # A matrix product might round differently on the client and on a worker.
        terms = self.rotations[times] * self._baselines(baselines)[..., np.newaxis, :]
        return np.asarray(terms[..., 0] + terms[..., 1] + terms[..., 2])

    def rays(self, grid: Grid, shards: Indices) -> tuple[Float64, Indices]:
        """Return the ray and the range of channels of each row of these shards, end to end.

        The rows beyond the last time have no channels.
        """
        (_, n_times, n_channels), (_, height, width) = self.shape, self.shard_shape
        baselines, rows, columns = np.unravel_index(shards[:, np.newaxis], self.shard_counts)
        times = rows * height + np.arange(height)
        uvw = self.uvw(baselines, np.minimum(times, n_times - 1))
        first = np.broadcast_to(columns * width, times.shape)
        stop = np.where(times < n_times, np.minimum(first + width, n_channels), first)
        rays = grid.in_cells(uvw.reshape(-1, 3) / SPEED_OF_LIGHT)
        return rays, np.column_stack([first.ravel(), stop.ravel()])

    def _baselines(self, baselines: Indices) -> Float64:
        first, second = self.pairs[:, baselines]
        return np.asarray(self.antennas[second] - self.antennas[first])

    def _check_count(self) -> None:
        n_rays = self.n_shards * self.shard_shape[1]
        if self.n_shards > _MAX_SHARDS or n_rays > _MAX_RAYS:
            raise InputError(
                f"That is too much to plan: {self.n_shards:,} shards with {n_rays:,} rows, where "
                f"the limits are {_MAX_SHARDS:,} and {_MAX_RAYS:,}. Give a larger "
                "--frequency-chunk, or fewer antennas or times."
            )
