"""One set of settings through the four tests."""

import asyncio
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, Future, KilledWorker

from intershot.kernels.backend import BackendError
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.errors import RunStoppedError, describe
from intershot.pipelines.core.observer import Observer
from intershot.pipelines.core.stages import Lap
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.engine.task import RawChunk, TaskOptions
from intershot.pipelines.engine.warm_up import warm_workers
from intershot.pipelines.store.reading import Store
from intershot.pipelines.tools.bench import tasks
from intershot.pipelines.tools.bench.accuracy import check_accuracy
from intershot.pipelines.tools.profile import RECEIVE, WRITE, profile_store
from intershot.pipelines.workflows.run import run_shot


def run_trial(client: Client, config: Config, folder: Path, observer: Observer) -> dict[str, Any]:
    """Its store lies in `folder`, and is removed again."""
    store = folder / f"{secrets.token_hex(4)}.zarr"
    config = config.changed("store", path=str(store)).changed("analysis", enabled=True)
    warm_workers(client, config)

    observer.say("Ingest only")
    _run(client, config.changed("analysis", enabled=False), observer)
    rates = {"ingest": _steady_rate(store, RECEIVE)}
    rates |= _halves(client, config, store, observer)
    shutil.rmtree(store)

    observer.say("All together")
    _run(client, config, observer)
    rates["all"] = _steady_rate(store, WRITE)
    profile, threads = profile_store(store), client.nthreads()
    for rate in rates.values():
        rate["real_time_multiple"] = rate["chunks_per_second"] * profile.chunk_seconds
    facts = {
        "workers": len(threads),
        "threads": sum(threads.values()),
        "chunks": profile.n_chunks,
        "tests": rates,
        "bottleneck": profile.bottleneck,
        "pair_read_seconds": _pair_read_seconds(store),
        "accuracy": check_accuracy(store),
    }
    shutil.rmtree(store)
    return facts


def _run(client: Client, config: Config, observer: Observer) -> None:
    _on_every_worker(client, config, tasks.drop_from_cache, Path(str(config.source.path)))
    run_shot(config, lambda _: nullcontext(client), observer, overwrite=False)


def _steady_rate(store: Path, stage: int) -> dict[str, float]:
    """From the end of the first chunk, which goes alone, to that of the last."""
    profile = profile_store(store)
    timings, took = profile.timings, np.isfinite(profile.timings.start[:, stage])
    if len(profile.run_ends) > 1 or took.sum() < max(2, profile.n_chunks):
        raise RunStoppedError(
            "A worker was lost during the test, or its timings were, so there is no rate to give."
        )
    ends = (timings.start + timings.elapsed)[took, stage]
    return _rate(len(ends) - 1, np.ptp(ends), timings.bytes[took, stage].mean())


def _halves(
    client: Client, config: Config, path: Path, observer: Observer
) -> dict[str, dict[str, float]]:
    store, staging = Store(path), path / ".staging"
    staging.mkdir()
    rows = zip(*(store.read(it).tolist() for it in ("n_samples", "signal_crc32c")), strict=True)
    chunks = [RawChunk(index, *row) for index, row in enumerate(rows)]
    chunks = [
        it
        for it, state in zip(chunks, store.statuses(), strict=True)
        if state is ChunkStatus.RECEIVED
    ]
    model = max(chunks, key=lambda chunk: chunk.n_samples)
    task_options = TaskOptions.of(config)
    shot, whole = (
        (path, staging, task_options),
        (path, staging, replace(task_options, adaptive=False)),
    )
    try:
        _on_every_worker(client, config, tasks.prepare, *whole, model)
        observer.say("Compute only")
        compute = _map(client, config, partial(tasks.compute_only, *shot), chunks)
        observer.say("Write only")
        write = _map(client, config, partial(tasks.write_only, *whole, model), chunks)
    finally:
        _on_every_worker(client, config, tasks.forget)
    return {"compute": compute, "write": write}


def _map(
    client: Client, config: Config, task: Callable[[RawChunk], Lap], chunks: Sequence[RawChunk]
) -> dict[str, float]:
    futures: list[Future[Lap]] = client.map(task, chunks, key="bench", pure=False)
    try:
        laps = [future.result(config.cluster.timeout) for future in futures]
    except (OSError, KilledWorker, BackendError) as error:
        raise RunStoppedError(f"The test's tasks did not finish: {describe(error)}.") from error
    finally:
        client.cancel(futures)
    seconds = max(it.start + it.seconds for it in laps) - min(it.start for it in laps)
    return _rate(len(laps), seconds, laps[0].n_bytes)


def _rate(n_chunks: int, seconds: float, bytes_each: float) -> dict[str, float]:
    rate = float(n_chunks / seconds)
    return {"chunks_per_second": rate, "bytes_per_second": rate * float(bytes_each)}


def _on_every_worker(
    client: Client, config: Config, function: Callable[..., None], *arguments: Any
) -> None:
    try:
        client.run(_in_a_thread, function, *arguments, callback_timeout=config.cluster.timeout)
    except (OSError, BackendError) as error:
        raise RunStoppedError(f"A worker could not prepare: {describe(error)}.") from error


async def _in_a_thread(function: Callable[..., None], *arguments: Any) -> None:
    await asyncio.to_thread(function, *arguments)


def _pair_read_seconds(path: Path) -> float | None:
    """To read one pair of one chunk, which is what small inner chunks are for."""
    store = Store(path)
    names = store.config.analysis.statistics
    done = np.flatnonzero(store.read("chunk_status") == ChunkStatus.DONE).tolist()
    if not (names and done):
        return None
    readers, start = [store.row_reader(name, np.array([0])) for name in names], time.perf_counter()
    for chunk in done:
        for read in readers:
            read(chunk)
    return (time.perf_counter() - start) / len(done)
