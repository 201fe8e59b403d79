"""Run the imaging workload on a cluster: place its tasks, bound their queue and replace facets.

Every task is tied to one worker, so that Dask never moves a facet. When a worker is lost, the
client gives its facets to others, and plans again for the shards that are not yet written.
"""

import logging
import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Future, KilledWorker

from intershot.kernels.imaging.grid import Grid, Size
from intershot.kernels.spec.arrays import Indices
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.core.errors import InputError, RunStoppedError, describe
from intershot.pipelines.core.observer import Observer, Progress
from intershot.pipelines.system.durable import refusing_unwritable
from intershot.pipelines.system.paths import format_size
from intershot.pipelines.tools.bench.workers import wait_for_workers
from intershot.pipelines.tools.imaging import tasks
from intershot.pipelines.tools.imaging.findings import Findings
from intershot.pipelines.tools.imaging.observation import Observation, Sky
from intershot.pipelines.tools.imaging.plan import SHARD, Batch, divide, find_pieces, shard_bytes
from intershot.pipelines.tools.imaging.sizes import nearest_size, size_name, worker_bytes
from intershot.pipelines.tools.imaging.store import VisibilityStore

_LOG = logging.getLogger(__name__)

_POLL_S = 0.25
# A nanny replaces its worker within this time. After it, the others go on if they have the memory.
_REPLACEMENT_S = 15.0
# A subgrid's tower costs about as much as this many visibilities for each of its points.
_VISIBILITIES_PER_POINT = 2


@dataclass(frozen=True)
class ImagingBench:
    """What the user has asked to be tested."""

    size: Size
    observation: Observation
    sky: Sky
    cluster: ClusterConfig
    queue: int
    """The most batches in flight for each worker."""
    target_error: float
    output: Path | None
    overwrite: bool = False


def run_imaging(
    bench: ImagingBench,
    start_cluster: Callable[[], AbstractContextManager[Client]],
    observer: Observer,
) -> Findings:
    """Predict all the visibilities, and return what was measured. The caller judges the error."""
    observation, store = bench.observation, None
    grid = observation.grid(bench.size)
    if bench.output:
        store = VisibilityStore(
            bench.output, observation, grid, bench.sky, overwrite=bench.overwrite
        )
    with ExitStack() as stack:
        client = stack.enter_context(start_cluster())
        wait_for_workers(client, bench.cluster)
        workers = _find_workers(client, bench.cluster)
        if refusal := _memory_refusal(bench, workers):
            raise InputError(refusal)
        observer.say("Planning, and loading the kernels.")
        pieces = find_pieces(observation, grid)
        if refusal := _memory_refusal(bench, workers, pieces):
            raise InputError(refusal)
        if store:
            stack.callback(store.close)
            with refusing_unwritable(store.path):
                store.create()
        name = f"intershot-imaging-{secrets.token_hex(4)}"
        workload = tasks.Workload(observation, grid, bench.sky, store.staging if store else None)
        findings = Findings(observation, grid, pieces, len(bench.sky.flux), bench.target_error)
        try:
            if bench.cluster.kind == "existing":
                stack.callback(_remove_plugin, client, name)
            client.register_plugin(workload, name)
            _Loop(client, bench, grid, name, findings, observer).run(pieces, workers)
        except (OSError, MemoryError) as error:
            raise RunStoppedError(f"The test's tasks did not finish: {describe(error)}.") from error
        if store:
            with refusing_unwritable(store.path):
                store.mark_complete(findings.rms_error)
    return findings


def _remove_plugin(client: Client, name: str) -> None:
    """Leave an existing cluster as it was. A failure to do so must not hide the run's outcome."""
    try:
        client.unregister_worker_plugin(name)
    except (OSError, ValueError) as error:
        _LOG.info("The plugin %s is left on the workers: %s", name, describe(error))


def _ask_workers(
    client: Client, config: ClusterConfig, question: Callable[..., Any], *arguments: Any
) -> dict[str, Any]:
    """Return each worker's answer, without those of workers that are just being lost."""
    answers = client.run(question, *arguments, on_error="return", callback_timeout=config.timeout)
    given = {}
    for address, answer in answers.items():
        if isinstance(answer, OSError):
            _LOG.info("The worker %s does not answer: %s", address, describe(answer))
        elif isinstance(answer, Exception):
            raise RunStoppedError(f"The worker {address} failed: {describe(answer)}.") from answer
        else:
            given[address] = answer
    return given


def _find_workers(client: Client, config: ClusterConfig) -> dict[str, tasks.Resources]:
    """Ask the workers what they have, and divide each pool of memory among its workers."""
    found = _ask_workers(client, config, tasks.resources)
    n_sharing = Counter(it.pool for it in found.values())
    return {
        address: it._replace(memory=it.memory // n_sharing[it.pool])
        for address, it in sorted(found.items())
    }


def _memory_refusal(
    bench: ImagingBench, workers: dict[str, tasks.Resources], pieces: Indices | None = None
) -> str | None:
    """Say why the workers lack the memory, if they do. Without pieces, only the size counts."""
    if not workers:
        return "No worker answers."
    n_workers, memory = len(workers), min(it.memory for it in workers.values())
    n_cores = max(it.cores for it in workers.values())

    def needed(size: Size, n_workers: int = n_workers) -> int:
        return worker_bytes(size, n_workers, n_cores, bench.queue)

    shortage = f"on each of {n_workers:,} workers, and each has {format_size(memory)}."
    if needed(bench.size) > memory:
        refusal = f"{size_name(bench.size)} needs {format_size(needed(bench.size))} {shortage}"
        if nearest := nearest_size(bench.size, lambda size: needed(size) <= memory):
            refusal += f" The nearest size that fits is {nearest}."
        counts = range(n_workers, bench.size.n_facets + 1)
        if enough := next((n for n in counts if needed(bench.size, n) <= memory), None):
            return f"{refusal} This size needs {enough:,} such workers."
        return f"{refusal} This size needs smaller facets, or more memory for each worker."
    if pieces is None:
        return None
    height = bench.observation.shard_shape[1]
    unfinished = shard_bytes(divide(pieces, height, n_workers), height, n_workers, n_cores)
    if (total := needed(bench.size) + unfinished) > memory:
        return (
            f"With its unfinished shards, the test needs {format_size(total)} {shortage} Give a "
            "smaller --frequency-chunk or --time-chunk, or fewer visibilities."
        )
    return None


class _WorkerLostError(Exception):
    """A worker has gone, with its facets and the pieces that waited on it."""


class _InFlight(NamedTuple):
    worker: str
    cost: int
    future: Future[Any]
    """The batch's last task."""


class _Loop:
    """Submits the batches in order, and waits for the oldest whenever the queue is full."""

    def __init__(
        self,
        client: Client,
        bench: ImagingBench,
        grid: Grid,
        name: str,
        findings: Findings,
        observer: Observer,
    ) -> None:
        self._client, self._bench, self._size, self._name = client, bench, grid.size, name
        self._findings, self._observer = findings, observer
        self._is_written = np.zeros(bench.observation.n_shards, bool)
        self._workers: list[str] = []
        self._holders: dict[int, str] = {}
        """By facet, the worker that holds it."""
        self._stack: int | None = None
        self._facets: dict[int, Future[Any]] = {}
        self._column: int | None = None
        self._columns: dict[str, Future[Any]] = {}
        """By worker, what its facets give to that column."""
        self._parcels: dict[int, list[Future[Any]]] = defaultdict(list)
        """By the batch that will write them."""
        self._queue: deque[_InFlight] = deque()
        self._priority = 0
        self._n_batches = self._n_done = 0

    def run(self, pieces: Indices, workers: dict[str, tasks.Resources]) -> None:
        n_workers, n_failures = len(workers), 0
        height = self._bench.observation.shard_shape[1]
        try:
            while (n_left := np.count_nonzero(~self._is_written)) > 0:
                self._findings.add_workers(workers)
                self._deal_facets(list(workers))
                try:
                    for future in [self._submit(it, tasks.prepare, self._name) for it in workers]:
                        self._result(future)
                    self._work_through(divide(pieces, height, len(workers)))
                except _WorkerLostError:
                    self._abandon_batches()
                    pieces = pieces[~self._is_written[pieces[:, SHARD]]]
                    has_advanced = np.count_nonzero(~self._is_written) < n_left
                    n_failures = 1 if has_advanced else n_failures + 1
                    self._findings.n_losses += 1
                    if n_failures > self._bench.cluster.retries:
                        raise RunStoppedError(
                            "Workers were lost more often in a row than cluster.retries allows. "
                            "They may have run out of memory."
                        ) from None
                    self._observer.warn("A worker was lost. Its facets are made again.")
                    workers = self._await_replacement(n_workers, pieces)
            last = _ask_workers(self._client, self._bench.cluster, tasks.read_meter, self._name)
            self._findings.readings += [last[it] for it in workers if it in last]
        finally:
            self._facets.clear()
            self._abandon_batches()

    def _deal_facets(self, workers: list[str]) -> None:
        """Give each facet that has no holder to the worker with the fewest. The others stay."""
        self._workers = workers
        n_held = Counter(self._holders.values())
        for facet in range(self._size.n_facets):
            if self._holders.get(facet) not in workers:
                self._holders[facet] = holder = min(workers, key=n_held.__getitem__)
                self._facets.pop(facet, None)
                n_held[holder] += 1

    def _work_through(self, plan: list[Batch]) -> None:
        self._n_batches = self._n_done + len(plan)
        # A facet that outlives a lost worker still has these columns, since plans only shrink.
        last_columns = {batch.stack: batch.column for batch in plan}
        for batch in plan:
            if batch.stack != self._stack:
                # The queue is emptied first, so that no worker holds two stacks' facets.
                self._wait_until_queue_has(0)
                self._facets.clear()
                self._stack, self._column = batch.stack, None
            self._wait_until_queue_has(self._bench.queue * len(self._workers) - 1)
            self._priority -= 1
            if batch.column != self._column:
                self._start_column(batch, range(batch.column, last_columns[batch.stack] + 1))
            self._start_batch(batch)
        self._wait_until_queue_has(0)

    def _start_column(self, batch: Batch, columns: range) -> None:
        by_holder = defaultdict(list)
        for facet, holder in self._holders.items():
            if facet not in self._facets:
                arguments = self._name, facet, batch.stack, columns
                self._facets[facet] = self._submit(holder, tasks.make_facet, *arguments)
            by_holder[holder].append(self._facets[facet])
        self._column = batch.column
        self._columns = {
            holder: self._submit(holder, tasks.cut_columns, self._name, own, batch.column)
            for holder, own in by_holder.items()
        }

    def _start_batch(self, batch: Batch) -> None:
        """Submit a batch's tasks, for the worker that has the least left to do."""
        load: Counter[str] = Counter()
        for earlier in self._queue:
            load[earlier.worker] += 0 if earlier.future.done() else earlier.cost
        # Of equally idle workers, the one that has waited longest gets it.
        worker = min(self._workers, key=load.__getitem__)
        self._workers.remove(worker)
        self._workers.append(worker)
        rows = batch.subgrids
        parts = [
            self._submit(holder, tasks.contribute, self._name, columns, rows)
            for holder, columns in self._columns.items()
        ]
        parcels = self._submit(worker, tasks.degrid_batch, self._name, batch, parts)
        for writer in batch.destinations:
            self._parcels[writer].append(self._submit(worker, tasks.take_parcel, parcels, writer))
        if own := self._parcels.pop(batch.index, None):
            last = self._submit(worker, tasks.write_shards, self._name, own)
        else:  # It writes nothing, and the client only needs to know when it is done.
            last = self._submit(worker, len, parcels)
        towers = _VISIBILITIES_PER_POINT * len(rows) * self._size.subgrid**2
        self._queue.append(_InFlight(worker, towers + int(batch.counts.sum()), last))
        self._findings.most_in_flight = max(self._findings.most_in_flight, len(self._queue))
        _LOG.debug("Batch %d has %d subgrids, and goes to %s.", batch.index, len(rows), worker)

    def _submit(self, worker: str, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = self._client.submit(
            task, *arguments, workers=[worker], priority=self._priority, pure=False
        )
        return future

    def _wait_until_queue_has(self, n_batches: int) -> None:
        while len(self._queue) > n_batches:
            result = self._result(self._queue.popleft().future)
            if isinstance(result, tasks.Written):
                self._is_written[result.shards] = True
                self._findings.add(result)
            # Batches cost about the same, whereas the outer subgrids finish few shards.
            self._n_done += 1
            self._observer.progress(Progress(self._n_done, self._n_batches))

    def _result(self, future: Future[Any]) -> Any:
        """Wait for a task, and look for lost workers, whose tasks Dask would hold for ever."""
        timeout = self._bench.cluster.timeout
        deadline = time.monotonic() + timeout
        while True:
            try:
                return future.result(_POLL_S)
            except (KilledWorker, CancelledError) as error:
                raise _WorkerLostError from error
            except TimeoutError:
                if future.status == "error":  # The task itself has raised it.
                    raise
            if not set(self._workers) <= self._client.nthreads(callback_timeout=timeout).keys():
                raise _WorkerLostError
            if time.monotonic() > deadline:
                raise RunStoppedError(f"No batch was finished for {timeout:g} s (cluster.timeout).")

    def _abandon_batches(self) -> None:
        """Let go of everything but the facets. Dask then cancels and frees it."""
        self._queue.clear()
        self._parcels.clear()
        self._column, self._columns = None, {}

    def _await_replacement(self, n_wanted: int, pieces: Indices) -> dict[str, tasks.Resources]:
        config, began = self._bench.cluster, time.monotonic()
        while True:
            waited, workers = time.monotonic() - began, _find_workers(self._client, config)
            if len(workers) >= n_wanted or waited > min(_REPLACEMENT_S, config.max_queue_wait):
                if not (refusal := _memory_refusal(self._bench, workers, pieces)):
                    return workers
                if waited > config.max_queue_wait:
                    raise RunStoppedError(
                        f"The lost workers were not replaced within {config.queue_limit}. {refusal}"
                    )
            time.sleep(_POLL_S)
