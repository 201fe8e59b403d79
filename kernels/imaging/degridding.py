"""Sort visibilities into cells, and interpolate those of one cell from its tower of planes.

At one time, a baseline's channels lie on a straight line through the origin. A ray is that line's
(w, u, v) in cells for each Hz. A run is the adjacent channels of one ray that lie in one cell.
"""

import functools

import numpy as np
import scipy.fft

from intershot.kernels.imaging.grid import ALONG_UV, ALONG_W, PADDING, Grid, Interpolation
from intershot.kernels.imaging.phasors import phasor
from intershot.kernels.jit import kernel
from intershot.kernels.jit.simd import Array, Index, Vector, interleaved, loop, vector_kernel
from intershot.kernels.jit.tiling import native_tiling
from intershot.kernels.spec.arrays import Complex64, Float32, Float64, Indices, Int32
from intershot.kernels.spec.pair_plan import Tiling

RAY, FIRST, STOP = range(3)
"""The first columns of a table of runs: the ray's index, and the range of channels."""
CELL = slice(3, 6)
"""The other columns: the stack, the column and the row of the run's cell."""

_N_TAPS, _N_W_TAPS, _W_BAND = ALONG_UV.support, ALONG_W.support, ALONG_W.band
_DEGREE = 9
# The positions of this many visibilities are worked out at a time.
_BLOCK = 2**16
# With rows of 2^n bytes, the FFT along a column would use only a few sets of the cache.
_ROW_PADDING = 8


def _tap_polynomials(interpolation: Interpolation) -> Float32:
    """Fit each tap's weight against a visibility's place between two points, from -1 to 1."""
    places = np.polynomial.chebyshev.chebpts1(4 * _DEGREE)
    taps = np.arange(interpolation.support) - (interpolation.support - 1) / 2
    weights = interpolation.weight(places[:, np.newaxis] / 2 - taps)
    coefficients = np.zeros((_DEGREE + 1, _N_TAPS), np.float32)
    coefficients[:, : len(taps)] = np.polyfit(places, weights, _DEGREE)
    return coefficients


_POLYNOMIALS = np.array([_tap_polynomials(axis) for axis in (ALONG_W, ALONG_UV, ALONG_UV)])


def find_runs(rays: Float64, channels: Indices, frequencies: Float64) -> Indices:
    """Divide each ray's range of `channels` (first, stop) into runs, and return their table."""
    n_runs = _find_runs(rays, channels, frequencies, np.empty((0, 6), np.int64))
    runs = np.empty((n_runs, 6), np.int64)
    _find_runs(rays, channels, frequencies, runs)
    return runs


def degrid(
    grid: Grid,
    image: Complex64,
    rays: Float64,
    frequencies: Float64,
    runs: Indices,
    starts: Indices,
    out: Complex64,
) -> None:
    """Predict the runs of one cell from its coarse image. Each goes into `out` from its start."""
    planes, first_plane = _tower(grid, image, _planes_used(grid, rays, frequencies, runs))
    origin = np.array([-first_plane, *2 * [grid.size.plane // 2]], float)
    origin -= np.array([_N_W_TAPS, _N_TAPS, _N_TAPS]) / 2 - 1
    lengths = runs[:, STOP] - runs[:, FIRST]
    cuts = np.flatnonzero(np.diff(np.cumsum(lengths) // _BLOCK)) + 1
    for block, block_starts in zip(np.split(runs, cuts), np.split(starts, cuts), strict=True):
        n_values = int(np.sum(block[:, STOP] - block[:, FIRST]))
        corners, places = np.empty((3, n_values), np.int32), np.empty((3, n_values), np.float32)
        _locate(rays, frequencies, block, grid.cell_shape, origin, corners, places)
        values = np.empty(n_values, np.complex64)
        as_floats = planes.view(np.float32), values.view(np.float32)
        _interpolate(native_tiling(), _POLYNOMIALS, corners, places, *as_floats)
        _finish(rays, frequencies, block, grid.stack_planes, values, block_starts, out)


def _planes_used(grid: Grid, rays: Float64, frequencies: Float64, runs: Indices) -> Indices:
    """List the planes that any of the runs touches, counted from the middle of their cell."""
    own = rays[runs[:, RAY]]
    w = np.where(own[:, 1] < 0, -own[:, 0], own[:, 0])
    ends = w * frequencies[[runs[:, FIRST], runs[:, STOP] - 1]] - runs[:, CELL.start]
    ends *= grid.stack_planes
    # The slack covers `_locate`, which may round the same position the other way.
    lowest = np.floor(ends.min(axis=0) - 1e-6).astype(int) - (_N_W_TAPS // 2 - 1)
    highest = np.floor(ends.max(axis=0) + 1e-6).astype(int) + _N_W_TAPS // 2
    planes = np.arange(lowest.min(), highest.max() + 1)
    n_begun = np.searchsorted(np.sort(lowest), planes, side="right")
    return planes[n_begun > np.searchsorted(np.sort(highest), planes, side="left")]


def _tower(grid: Grid, image: Complex64, used: Indices) -> tuple[Complex64, int]:
    """Return the planes from the first that is used to the last, and the number of the first."""
    width, subgrid = grid.size.plane, grid.size.subgrid
    planes = np.empty((used[-1] - used[0] + 1, width, width), np.complex64)
    work = np.empty((subgrid, subgrid + _ROW_PADDING), np.complex64)
    for plane in used:
        _turn(image, _coarse_cycles(grid), plane, work)
        along_v = scipy.fft.fft(work[:, :subgrid], axis=1, overwrite_x=True)[:, :width]
        planes[plane - used[0]] = scipy.fft.fft(along_v, axis=0, overwrite_x=True)[:width]
    return planes, int(used[0])


@functools.lru_cache(maxsize=1)
def _coarse_cycles(grid: Grid) -> Float64:
    """Return the phase of one plane across a coarse image, less the middle of its range."""
    pixels = np.fft.fftfreq(grid.size.subgrid) * PADDING * grid.size.image
    return grid.cycles_per_plane(pixels[:, np.newaxis], pixels) + _W_BAND


@kernel
def _turn(image: Complex64, cycles: Float64, plane: int, out: Complex64) -> None:
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            out[row, column] = image[row, column] * phasor(-plane * cycles[row, column])


@kernel
def _find_runs(rays: Float64, channels: Indices, frequencies: Float64, runs: Indices) -> int:
    """Count the runs, and enter as many as `runs` has room for."""
    n_runs = 0
    for ray in range(len(rays)):
        first, stop = channels[ray, 0], channels[ray, 1]
        while first < stop:
            cell = _cell_of(rays, ray, frequencies[first])
            # A ray never returns to a cell, so bisect. Mostly its last channel is in this one.
            inside, outside, probe = first, stop, stop - 1
            while probe > inside:
                if _cell_of(rays, ray, frequencies[probe]) == cell:
                    inside = probe
                else:
                    outside = probe
                probe = (inside + outside) // 2
            if n_runs < len(runs):
                runs[n_runs, RAY], runs[n_runs, FIRST], runs[n_runs, STOP] = ray, first, outside
                runs[n_runs, 3], runs[n_runs, 4], runs[n_runs, 5] = cell
            n_runs, first = n_runs + 1, outside
    return n_runs


@kernel
def _cell_of(rays: Float64, ray: int, frequency: float) -> tuple[int, int, int]:
    """Round one product on each axis. With no sum to fuse, every processor finds the same cell."""
    signed = _sign(rays, ray) * frequency
    w, u, v = rays[ray, 0] * signed, rays[ray, 1] * signed, rays[ray, 2] * signed
    return int(np.rint(w)), int(np.rint(u)), int(np.rint(v))


@kernel
def _sign(rays: Float64, ray: int) -> float:
    """Return -1 for a ray that is mirrored to u >= 0, and whose visibilities are conjugated."""
    return -1.0 if rays[ray, 1] < 0 else 1.0


@kernel
def _locate(
    rays: Float64,
    frequencies: Float64,
    runs: Indices,
    cell_shape: Float64,
    origin: Float64,
    corners: Int32,
    places: Float32,
) -> None:
    """Find each visibility's first tap in the tower, and its place between two points."""
    start = 0
    for run in runs:
        own = frequencies[run[FIRST] : run[STOP]]
        for axis in range(3):
            slope, cell = _sign(rays, run[RAY]) * rays[run[RAY], axis], run[3 + axis]
            scale, offset = cell_shape[axis], origin[axis]
            own_corners, own_places = corners[axis, start:], places[axis, start:]
            for channel in range(len(own)):
                # The origin comes last, so that rounding does not depend on the tower's height.
                position = (slope * own[channel] - cell) * scale
                below = np.floor(position)
                own_corners[channel] = np.int32(below + offset)
                own_places[channel] = 2 * (position - below) - 1
        start += len(own)


@vector_kernel
def _interpolate(
    _tiling: Tiling, polynomials: Array, corners: Array, places: Array, planes: Array, out: Array
) -> None:
    """Sum 6 x 8 x 8 points for each visibility. A vector holds the complex points of one row."""
    polynomials.assume_ending(3, _DEGREE + 1, _N_TAPS)
    for index in loop(0, corners.shape[1]):
        along_w, along_u, along_v = (_taps(polynomials, places, axis, index) for axis in range(3))
        plane, row, column = (corners.index(axis, index) for axis in range(3))
        by_row = []
        for u in range(_N_TAPS):
            points = [
                planes.load(plane + w, row + u, column * 2, n_lanes=2 * _N_TAPS)
                for w in range(_N_W_TAPS)
            ]
            by_row.append(_weighted_sum(points, along_w))
        total = _weighted_sum(by_row, along_u) * interleaved(along_v, along_v)
        while (half := len(total) // 2) > 1:
            total = total.pick(range(half)) + total.pick(range(half, 2 * half))
        out.store(total, index * 2)


def _taps(polynomials: Array, places: Array, axis: int, index: Index) -> Vector:
    place = places.spread(axis, index, n_lanes=_N_TAPS)
    weights = polynomials.load(axis, 0, 0, n_lanes=_N_TAPS)
    for power in range(1, _DEGREE + 1):
        weights = weights * place + polynomials.load(axis, power, 0, n_lanes=_N_TAPS)
    return weights


def _weighted_sum(vectors: list[Vector], weights: Vector) -> Vector:
    terms = [vector * weights.pick([lane] * len(vector)) for lane, vector in enumerate(vectors)]
    return sum(terms[1:], terms[0])


@kernel
def _finish(
    rays: Float64,
    frequencies: Float64,
    runs: Indices,
    stack_planes: int,
    values: Complex64,
    starts: Indices,
    out: Complex64,
) -> None:
    """Restore the phase that `_coarse_cycles` left out, and undo the mirroring."""
    done = 0
    for index in range(len(runs)):
        run = runs[index]
        own, sign = frequencies[run[FIRST] : run[STOP]], _sign(rays, run[RAY])
        slope, stack = sign * rays[run[RAY], 0], run[3]
        source, target = values[done:], out[starts[index] :]
        for channel in range(len(own)):
            plane = (slope * own[channel] - stack) * stack_planes
            value = source[channel] * phasor(plane * _W_BAND)
            target[channel] = complex(value.real, sign * value.imag)
        done += len(own)


@kernel
def place_runs(runs: Indices, values: Complex64, block: Complex64) -> None:
    """Copy runs, whose values lie end to end, to their rows and channels in a block."""
    done = 0
    for run in runs:
        source, target = values[done:], block[run[RAY], run[FIRST] : run[STOP]]
        for channel in range(len(target)):
            target[channel] = source[channel]
        done += len(target)
