"""What the workers do. Each task's first argument names the run's `Workload`.

    make_facet -> cut_columns -> contribute  ==>  degrid_batch -> take_parcel  ==>  write_shards
    (on the worker that holds the facets)         (on the batch's worker)           (on the writer)

Only the double arrows cross the network.
"""

import math
import os
import socket
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from distributed import Worker, WorkerPlugin, get_worker
from numpy.typing import NDArray
from tornado.ioloop import PeriodicCallback

from intershot.kernels.imaging import facets
from intershot.kernels.imaging.degridding import (
    CELL,
    FIRST,
    RAY,
    STOP,
    degrid,
    find_runs,
    place_runs,
)
from intershot.kernels.imaging.direct import direct_sum
from intershot.kernels.imaging.grid import Grid, Size
from intershot.kernels.spec.arrays import Complex64, Indices
from intershot.pipelines.core.stages import Stopwatch
from intershot.pipelines.store.shards import BlockWriter
from intershot.pipelines.system.dask_internals import MEMORY_LIMIT
from intershot.pipelines.system.paths import check_visible
from intershot.pipelines.system.worker import has_one_core
from intershot.pipelines.tools.imaging.meter import Meter, Reading
from intershot.pipelines.tools.imaging.observation import SPEED_OF_LIGHT, Observation, Sky
from intershot.pipelines.tools.imaging.plan import Batch

_SAMPLING_MS = 50
# About this many visibilities are checked, at least one of every shard, and fewer for many sources.
_CHECKED, _MAX_CHECKED_TERMS = 20_000, 20_000_000


class Workload(WorkerPlugin):
    """Gives every worker, also one that replaces another, the run's description and a meter."""

    def __init__(
        self, observation: Observation, grid: Grid, sky: Sky, staging: Path | None
    ) -> None:
        """`staging` is a folder in that of the array of visibilities, or None for a dry run."""
        self.observation, self.grid, self.sky, self.staging = observation, grid, sky, staging

    def setup(self, worker: Worker) -> None:
        self.meter = Meter(worker)
        self._sampling = PeriodicCallback(self.meter.sample, _SAMPLING_MS)
        self._sampling.start()

    def teardown(self, worker: Worker) -> None:
        self._sampling.stop()


class Resources(NamedTuple):
    """What a worker has."""

    threads: int
    cores: int
    memory: int
    pool: str
    """The workers of the same pool share that memory."""


class Parcel(NamedTuple):
    """The pieces that one batch has for one writer, as runs that are sorted by shard."""

    shards: Indices
    runs: Indices
    """Each run's row and range of channels in its shard."""
    values: Complex64
    """The runs' visibilities, end to end."""


class Written(NamedTuple):
    """What a writer reports."""

    shards: Indices
    checks: list[tuple[int, float, float, float]]
    """For each shard: its samples, their sums of |error|² and of |V|², and the largest error."""
    end: float
    """When the last shard was done, in seconds since 1970."""
    reading: Reading


def resources(dask_worker: Worker) -> Resources:
    """Find a worker's memory: Dask's limit, or a share of its Slurm job's, or of its machine's."""
    threads, host = dask_worker.state.nthreads, socket.gethostname()
    if limit := dask_worker.memory_manager.memory_limit:
        memory, pool = limit, dask_worker.address
    elif booked_mb := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        memory, pool = min(MEMORY_LIMIT, booked_mb * 2**20), f"{host} {os.getenv('SLURM_JOB_ID')}"
    else:
        memory, pool = MEMORY_LIMIT, host
    return Resources(threads, 1 if has_one_core() else threads, memory, pool)


def prepare(name: str) -> None:
    """Look for the store, and predict one visibility, so that no timed task has to compile."""
    if staging := _workload(name).staging:
        check_visible(staging, staging.parents[1])
    grid, frequencies = Grid(Size(128, 64, 128), 1e-4), np.ones(1)
    facet = facets.transform_facet(grid, 0, np.zeros((64, 64), np.float32), 0, range(1))
    part = facets.contribution(grid.size, facets.cut_column(grid.size, facet, 0), 0)
    image = facets.sum_contributions(grid.size, [part.astype(np.complex64)])
    rays, values = np.zeros((1, 3)), np.empty(1, np.complex64)
    runs = find_runs(rays, np.array([[0, 1]]), frequencies)
    degrid(grid, image, rays, frequencies, runs, np.zeros(1, np.int64), values)
    place_runs(runs, values, np.empty((1, 2), np.complex64))


def read_meter(name: str, dask_worker: Worker) -> Reading | None:
    """Return what is left on a worker's meter. One that is only just joining has none."""
    return _workload(name, dask_worker).meter.read() if name in dask_worker.plugins else None


def make_facet(name: str, number: int, stack: int, columns: range) -> facets.Facet:
    """Paint a facet's sources into a dense image, and transform all of that."""
    workload = _workload(name)
    grid, sky = workload.grid, workload.sky
    with workload.meter.computing("facets"):
        places = sky.pixels - facets.facet_corner(grid.size, number)
        is_own = np.all((places >= 0) & (places < grid.size.facet), axis=1)
        pixels = np.full((grid.size.facet, grid.size.facet), 0, np.float32)
        np.add.at(pixels, (places[is_own, 1], places[is_own, 0]), sky.flux[is_own])
        return facets.transform_facet(grid, number, pixels, stack, columns)


def cut_columns(name: str, own: list[facets.Facet], column: int) -> list[facets.Column]:
    workload = _workload(name)
    with workload.meter.computing("columns"):
        return [facets.cut_column(workload.grid.size, facet, column) for facet in own]


def contribute(name: str, columns: list[facets.Column], rows: list[int]) -> dict[int, Complex64]:
    """Return each of this worker's facets' contributions to these rows, as (row, l, m)."""
    workload = _workload(name)
    size = workload.grid.size
    with workload.meter.computing("contributions"):
        return {
            it.facet: np.array([facets.contribution(size, it, row) for row in rows], np.complex64)
            for it in columns
        }


def degrid_batch(name: str, batch: Batch, parts: list[dict[int, Complex64]]) -> dict[int, Parcel]:
    """Sum each subgrid and degrid its pieces. Return them by the batch that writes them."""
    workload = _workload(name)
    observation, grid = workload.observation, workload.grid
    _, height, width = observation.shard_shape
    by_facet = {facet: values for part in parts for facet, values in part.items()}
    with workload.meter.computing("degrid"):
        # The runs go by writer and then by shard, so that each parcel is one slice of them.
        writers, shards = np.unique([batch.writers, batch.shards], axis=1)
        rays, channels = observation.rays(grid, shards)
        runs = find_runs(rays, channels, observation.frequencies)
        runs = runs[_is_in_batch(runs, shards[runs[:, RAY] // height], batch)]
        starts = np.concatenate([[0], np.cumsum(runs[:, STOP] - runs[:, FIRST])])
        values = np.empty(starts[-1], np.complex64)
        for place, row in enumerate(batch.subgrids):
            # Adding in the facets' order makes the sum the same wherever they are held.
            in_order = [by_facet[facet][place] for facet in range(grid.size.n_facets)]
            image = facets.sum_contributions(grid.size, in_order)
            own = np.flatnonzero(runs[:, CELL.stop - 1] == row)
            degrid(grid, image, rays, observation.frequencies, runs[own], starts[own], values)

        of_run, rows = np.divmod(runs[:, RAY], height)
        first_channel = runs[:, FIRST] // width * width
        in_shard = np.column_stack([rows, runs[:, FIRST : STOP + 1] - first_channel[:, np.newaxis]])
        parcels = {}
        for writer in batch.destinations:
            first, stop = np.searchsorted(writers[of_run], [writer, writer + 1])
            # A view would keep the whole batch in memory while its parcel waits.
            own_values = values[starts[first] : starts[stop]].copy()
            own_runs = in_shard[first:stop].copy()
            parcels[writer] = Parcel(shards[of_run[first:stop]], own_runs, own_values)
        return parcels


def take_parcel(parcels: dict[int, Parcel], writer: int) -> Parcel:
    """Make one parcel a result of its own, since Dask sends only whole results."""
    return parcels[writer]


def write_shards(name: str, parcels: list[Parcel]) -> Written:
    """Put each shard together from its pieces, check samples of it, and write it once."""
    workload = _workload(name)
    observation, staging, meter = workload.observation, workload.staging, workload.meter
    shards = np.unique(np.concatenate([parcel.shards for parcel in parcels]))
    with meter.computing("check"):
        blocks = _assemble(observation, shards, parcels)
        checks = [_check(workload, shard, block) for shard, block in blocks.items()]
    if staging:
        watch, n_bytes = Stopwatch(), 0
        writer = BlockWriter(staging.parent, staging, cached=False)
        for shard, block in blocks.items():
            position = tuple(map(int, np.unravel_index(shard, observation.shard_counts)))
            n_bytes += writer.write(position, block[np.newaxis])
        meter.note("write", watch.lap("write", n_bytes))
    return Written(shards, checks, time.time(), meter.read())


def _workload(name: str, worker: Worker | None = None) -> Workload:
    plugin = (worker or get_worker()).plugins[name]
    assert isinstance(plugin, Workload)
    return plugin


def _is_in_batch(runs: Indices, shards: Indices, batch: Batch) -> NDArray[np.bool_]:
    """Say which runs belong to the batch's pieces. `shards` has the shard of each run."""
    stacks, columns, rows = runs[:, CELL].T
    n_shards = int(batch.shards.max()) + 1
    is_piece = np.isin(rows * n_shards + shards, batch.rows * n_shards + batch.shards)
    return np.asarray((stacks == batch.stack) & (columns == batch.column) & is_piece)


def _assemble(
    observation: Observation, shards: Indices, parcels: list[Parcel]
) -> dict[int, Complex64]:
    """Fill the shards. What no piece covers stays NaN, and those at the ends are smaller."""
    corners = np.transpose(np.unravel_index(shards, observation.shard_counts))
    corners = corners * observation.shard_shape
    shapes = np.minimum(observation.shard_shape, observation.shape - corners)[:, 1:]
    blocks = {
        shard: np.full(shape, np.nan, np.complex64)
        for shard, shape in zip(shards.tolist(), shapes, strict=True)
    }
    for parcel in parcels:
        starts = np.concatenate([[0], np.cumsum(parcel.runs[:, STOP] - parcel.runs[:, FIRST])])
        own, firsts, counts = np.unique(parcel.shards, return_index=True, return_counts=True)
        for shard, first, stop in zip(own.tolist(), firsts, firsts + counts, strict=True):
            values = parcel.values[starts[first] : starts[stop]]
            place_runs(parcel.runs[first:stop], values, blocks[shard])
    return blocks


def _check(workload: Workload, shard: int, block: Complex64) -> tuple[int, float, float, float]:
    """Compare random samples of a shard with the direct sum. Any NaN in it makes the error NaN."""
    observation, sky = workload.observation, workload.sky
    n_in_all = min(_CHECKED, _MAX_CHECKED_TERMS / len(sky.flux))
    n_samples = min(block.size, math.ceil(n_in_all / observation.n_shards))
    samples = np.random.default_rng(shard).choice(block.size, n_samples, replace=False)
    rows, columns = np.divmod(samples, block.shape[1])
    position = np.unravel_index(shard, observation.shard_counts)
    baseline, first_time, channel = np.multiply(position, observation.shard_shape)
    per_metre = observation.frequencies[channel + columns, np.newaxis] / SPEED_OF_LIGHT
    uvw = observation.uvw(baseline, first_time + rows) * per_metre
    expected = direct_sum(uvw, sky.directions(workload.grid), sky.flux)
    errors = np.abs(block[rows, columns] - expected)
    if not np.isfinite(block.view(np.float32)).all():
        errors[:] = np.nan
    return n_samples, np.sum(errors**2), np.sum(np.abs(expected) ** 2), errors.max()
