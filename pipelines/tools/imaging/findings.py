"""Work out a run's rates, its error and its limit from what its workers measured."""

import math
from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from intershot.kernels.imaging.grid import Grid
from intershot.kernels.spec.arrays import Float64, Indices
from intershot.pipelines.tools.imaging.meter import COMPUTING, STAGES, Reading
from intershot.pipelines.tools.imaging.observation import Observation
from intershot.pipelines.tools.imaging.plan import SHARD, STACK
from intershot.pipelines.tools.imaging.sizes import size_name
from intershot.pipelines.tools.imaging.tasks import Resources, Written
from intershot.pipelines.tools.profile import Timeline, occupancy

# These are the columns of a table of laps, which are the fields of a Lap.
_START, _SECONDS, _CPU, _BYTES = range(4)
_LIMITS = ("processors", "disk", "network")


class Findings:
    """Collects a run's measurements. Read its results only once the run has ended."""

    def __init__(
        self, observation: Observation, grid: Grid, pieces: Indices, n_sources: int, target: float
    ) -> None:
        self._observation, self._grid, self._pieces = observation, grid, pieces
        self._n_sources, self._target = n_sources, target
        self.workers: dict[str, Resources] = {}
        """All that took part, by address, with those that were lost."""
        self.n_workers = self.n_threads = 0
        self.n_losses = self.most_in_flight = 0
        self.readings: list[Reading] = []
        self._checks = np.zeros((observation.n_shards, 4))
        self._finishing_times = np.zeros(observation.n_shards)

    def add_workers(self, workers: dict[str, Resources]) -> None:
        self.workers |= workers
        self.n_workers = max(self.n_workers, len(workers))
        self.n_threads = max(self.n_threads, sum(it.threads for it in workers.values()))

    def add(self, written: Written) -> None:
        self.readings.append(written.reading)
        self._checks[written.shards] = written.checks
        self._finishing_times[written.shards] = written.end

    @property
    def rms_error(self) -> float | None:
        """The samples' RMS error over their RMS value, or None if a visibility is not finite."""
        _, squared_errors, squared_values, _ = self._checks.sum(axis=0)
        error = math.sqrt(squared_errors / squared_values)
        return error if math.isfinite(error) else None

    def facts(self) -> dict[str, Any]:
        """Return what `submit-workflow bench-imaging` prints, and writes as JSON."""
        size, shape, error = self._grid.size, self._observation.shape, self.rms_error
        seconds, shares = self._span[1] - self._span[0], self._shares()
        n_samples, _, squared_values, _ = self._checks.sum(axis=0)
        largest = self._checks[:, 3].max() / math.sqrt(squared_values / n_samples)
        network, disk = (int(self._laps((it,))[:, _BYTES].sum()) for it in ("send", "write"))
        peaks: dict[str, int] = defaultdict(int)
        for reading in self.readings:
            peaks[reading.worker] = max(peaks[reading.worker], reading.peak_bytes)
        return {
            "size": size_name(size),
            "field_deg": math.degrees(2 * math.asin(self._grid.pixel * size.image / 2)),
            "facets": size.n_facets,
            "subgrids": len(np.unique(self._pieces[:, :SHARD], axis=0)),
            "w_stacks": len(np.unique(self._pieces[:, STACK])),
            "sources": self._n_sources,
            **dict(zip(("baselines", "times", "channels"), shape, strict=True)),
            "visibilities": math.prod(shape),
            "shards": self._observation.n_shards,
            "workers": self.n_workers,
            "threads": self.n_threads,
            "worker_losses": self.n_losses,
            "most_batches_in_flight": self.most_in_flight,
            "seconds": seconds,
            "visibilities_per_second": math.prod(shape) / seconds,
            "network_bytes": network,
            "network_bytes_per_second": network / seconds,
            "disk_bytes": disk,
            "disk_bytes_per_second": disk / seconds,
            "peak_memory_bytes": max(peaks.values()),
            "peak_memory_bytes_by_worker": dict(peaks),
            "stages": {stage: self._stage_facts(stage) for stage in STAGES},
            "shares": shares,
            "bottleneck": max(_LIMITS, key=shares.__getitem__),
            "samples": int(n_samples),
            "rms_error": error,
            "largest_error": None if error is None else float(largest),
            "target_error": self._target,
            "accurate": error is not None and error <= self._target,
        }

    def timeline(self) -> Timeline:
        """Return what the figure shows, with times that count from the first task."""
        began, ended = self._span

        def laps(stage: str) -> Float64:
            return np.asarray((self._laps((stage,)) - [began, 0, 0, 0]).T)

        return Timeline(
            unit="shards",
            finishing_times=np.sort(self._finishing_times - began),
            stages={stage: laps(stage)[:2] for stage in STAGES if laps(stage).size},
            run_ends=[ended - began],
            run_threads=[self.n_threads],
            traffic={
                label: laps(stage)[[_START, _SECONDS, _BYTES]]
                for label, stage in {"between workers": "send", "to the disk": "write"}.items()
            },
        )

    def _stage_facts(self, stage: str) -> dict[str, Any]:
        laps = self._laps((stage,))
        seconds, cpu_seconds = laps[:, [_SECONDS, _CPU]].sum(axis=0).tolist()
        return {"tasks": len(laps), "seconds": seconds, "cpu_seconds": cpu_seconds}

    def _shares(self) -> dict[str, float]:
        """Divide the cores' time into computing, waiting for the disk or the network, and idling.

        A core that does not compute waits for the disk if one of its worker's threads is writing,
        and otherwise for the network if data is on its way to that worker.
        """
        totals = dict.fromkeys((*_LIMITS, "idle"), 0.0)
        for address, worker in self.workers.items():
            groups = [self._laps(it, address) for it in (COMPUTING, ("write",), ("receive",))]
            laps = np.concatenate(groups)
            ends = [*laps[:, _START], *(laps[:, _START] + laps[:, _SECONDS])]
            # A worker that was lost, or replaced one, was there only for a part of the run.
            edges = np.unique(ends if self.n_losses else [*ends, *self._span])
            computing, writing, receiving = (_under_way(group, edges) for group in groups)
            free, lengths = np.full(len(computing), worker.cores), np.diff(edges)
            wanted = computing, writing, np.where(receiving, free, 0), free
            for name, n_cores in zip(totals, wanted, strict=True):
                taken = np.minimum(free, n_cores)
                totals[name] += float(taken @ lengths)
                free = free - taken
        return {name: seconds / sum(totals.values()) for name, seconds in totals.items()}

    @cached_property
    def _span(self) -> tuple[float, float]:
        laps = self._laps(STAGES)
        return float(laps[:, _START].min()), float((laps[:, _START] + laps[:, _SECONDS]).max())

    def _laps(self, stages: tuple[str, ...], worker: str | None = None) -> Float64:
        """Return the table of these stages' laps, on one worker or on all."""
        workers = [worker] if worker else self.workers
        laps = [lap for at in workers for stage in stages for lap in self._all_laps[at, stage]]
        return np.array(laps, float).reshape(-1, 4)

    @cached_property
    def _all_laps(self) -> dict[tuple[str, str], list[Any]]:
        laps = defaultdict(list)
        for reading in self.readings:
            for stage, lap in reading.laps:
                laps[reading.worker, stage].append(lap)
        return laps


def _under_way(laps: Float64, edges: Float64) -> Float64:
    """Count the laps that are under way between each two edges, which include all their ends."""
    times, counts = occupancy(laps[:, _START], laps[:, _SECONDS])
    return np.concatenate([[0], counts])[np.searchsorted(times, edges[:-1], side="right")]
