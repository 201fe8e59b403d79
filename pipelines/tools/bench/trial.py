"""One trial: time the ingest, the computing and the writing alone, and then a whole run."""

import asyncio
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from distributed import Client, Future, KilledWorker

from intershot.kernels import BackendError
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import RunStoppedError, describe
from intershot.pipelines.core.observer import Listener, Progress
from intershot.pipelines.core.stages import Lap
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.task import raw_chunks
from intershot.pipelines.engine.warm_up import warm_workers
from intershot.pipelines.store.reading import Store
from intershot.pipelines.tools.bench.accuracy import check_accuracy
from intershot.pipelines.tools.bench.tasks import HalfTasks, drop_from_cache
from intershot.pipelines.tools.profile import RECEIVE, WRITE, Profile, profile_store
from intershot.pipelines.workflows.run import run_shot

_Rate: TypeAlias = dict[str, float]


def run_trial(client: Client, config: Config, folder: Path, listener: Listener) -> dict[str, Any]:
    """Run the four tests on a temporary store in `folder`, and return their findings."""
    store = folder / f"{secrets.token_hex(4)}.zarr"
    config = config.changed("store", path=str(store)).changed("analysis", enabled=True)
    warm_workers(client, config)

    listener.say("Ingest only")
    _run_uncached(client, config.changed("analysis", enabled=False), listener)
    rates = {"ingest": _steady_rate(profile_store(store), RECEIVE)}
    rates |= _time_half_tasks(client, config, store, listener)
    shutil.rmtree(store)

    listener.say("All together")
    _run_uncached(client, config, listener)
    profile = profile_store(store)
    rates["all"] = _steady_rate(profile, WRITE)
    for rate in rates.values():
        rate["real_time_multiple"] = rate["chunks_per_second"] * profile.chunk_seconds

    threads = client.nthreads()
    findings = {
        "workers": len(threads),
        "threads": sum(threads.values()),
        "chunks": profile.n_chunks,
        "tests": rates,
        "bottleneck": profile.bottleneck,
        "pair_read_seconds": _pair_read_seconds(store),
        "accuracy": check_accuracy(store),
    }
    shutil.rmtree(store)
    return findings


def _run_uncached(client: Client, config: Config, listener: Listener) -> None:
    """Run the shot with its input out of the page cache, as a new shot's would be."""
    _on_every_worker(client, config, drop_from_cache, Path(str(config.source.path)))
    run_shot(config, lambda _: nullcontext(client), _WithoutProgress(listener), overwrite=False)


class _WithoutProgress:
    """Passes on a run's messages and warnings, but not its progress."""

    def __init__(self, listener: Listener) -> None:
        self.say, self.warn = listener.say, listener.warn

    def progress(self, progress: Progress) -> None:
        pass


def _steady_rate(profile: Profile, stage: int) -> _Rate:
    """Return the rate at which chunks left a stage, without the first, which runs alone."""
    timings = profile.timings
    is_timed = np.isfinite(timings.start[:, stage])
    if len(profile.run_ends) > 1 or is_timed.sum() < max(2, profile.n_chunks):
        raise RunStoppedError(
            "A worker or its timings were lost during the test, so no rate can be given."
        )
    ends = (timings.start + timings.elapsed)[is_timed, stage]
    return _rate(len(ends) - 1, np.ptp(ends), timings.bytes[is_timed, stage].mean())


def _time_half_tasks(
    client: Client, config: Config, store: Path, listener: Listener
) -> dict[str, _Rate]:
    """Time the computing alone and the writing alone, on a store that holds only raw chunks."""
    staging = store / ".staging"
    staging.mkdir()
    opened = Store(store)
    chunks = raw_chunks(opened, opened.statuses(), ChunkStatus.RECEIVED)
    longest = max(chunks, key=lambda chunk: chunk.n_samples)
    tasks = HalfTasks(store, staging, config, template=longest)
    try:
        _on_every_worker(client, config, tasks.prepare)
        listener.say("Compute only")
        compute = _time_tasks(client, config, tasks.compute_only, chunks)
        listener.say("Write only")
        write = _time_tasks(client, config, tasks.write_only, chunks)
    finally:
        _on_every_worker(client, config, tasks.release)
    return {"compute": compute, "write": write}


def _time_tasks(
    client: Client, config: Config, task: Callable[[Any], Lap], chunks: Sequence[Any]
) -> _Rate:
    """Run `task` on every chunk, and return the rate from the first start to the last end."""
    futures: list[Future[Lap]] = client.map(task, chunks, key="bench", pure=False)
    try:
        laps = [future.result(config.cluster.timeout) for future in futures]
    except (OSError, KilledWorker, BackendError) as error:
        raise RunStoppedError(f"The test's tasks did not finish: {describe(error)}.") from error
    finally:
        client.cancel(futures)
    seconds = max(lap.start + lap.seconds for lap in laps) - min(lap.start for lap in laps)
    return _rate(len(laps), seconds, laps[0].n_bytes)


def _rate(n_chunks: int, seconds: float, bytes_per_chunk: float) -> _Rate:
    rate = float(n_chunks / seconds)
    return {"chunks_per_second": rate, "bytes_per_second": rate * float(bytes_per_chunk)}


def _on_every_worker(
    client: Client, config: Config, function: Callable[..., None], *arguments: Any
) -> None:
    try:
        client.run(_in_a_thread, function, *arguments, callback_timeout=config.cluster.timeout)
    except (OSError, BackendError) as error:
        raise RunStoppedError(f"A worker could not prepare: {describe(error)}.") from error


async def _in_a_thread(function: Callable[..., None], *arguments: Any) -> None:
    """Keep `function` off the worker's event loop, which must go on sending heartbeats."""
    await asyncio.to_thread(function, *arguments)


def _pair_read_seconds(path: Path) -> float | None:
    """Return the mean time to read one pair of one chunk, which `store.inner_pairs` affects."""
    store = Store(path)
    statistics = store.config.analysis.statistics
    done = np.flatnonzero(store.read("chunk_status") == ChunkStatus.DONE).tolist()
    if not (statistics and done):
        return None
    readers = [store.row_reader(name, np.array([0])) for name in statistics]
    start = time.perf_counter()
    for chunk in done:
        for read in readers:
            read(chunk)
    return (time.perf_counter() - start) / len(done)
