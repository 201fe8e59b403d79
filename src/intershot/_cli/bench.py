"""`submit-workflow bench`: a trial for every combination of the swept settings."""

import itertools
import math
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client

import intershot
from intershot import cluster
from intershot._api.progress import LineDisplay
from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.config.loading import ConfigLike, check_kind_is_chosen, load_config
from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.errors import InputError, RunStoppedError
from intershot.pipelines.core.observer import Progress
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import MAX_CHUNKS
from intershot.pipelines.readers import open_source
from intershot.pipelines.store.space import bytes_needed
from intershot.pipelines.streams import is_live
from intershot.pipelines.system.durable import refusing_unwritable
from intershot.pipelines.system.paths import format_size, free_bytes
from intershot.pipelines.tools.bench.trial import run_trial
from intershot.pipelines.tools.synth.files import write_repeating_shot
from intershot.pipelines.workflows.plan import plan_shot

LEAST_CHUNKS = 4

_CHUNKS_PER_THREAD, _USUAL_CHUNKS, _MOST_TRIALS = 8, 32, 1000
# With no count to wait for, a cluster is taken as whole when no worker has joined for so long.
_SETTLING_S = 3.0
_POLL_S = 0.2
# A configuration's input and outputs are a real shot's, and are not touched.
_UNSET = {"store.path": None, "source.max_chunks": None}
_SET_BY_THE_TEST = {*_UNSET, "source.path", "analysis.enabled"}
_SYNTHETIC = {
    f"source.{key}": None
    for key in ("time_range", "dark_window", "sample_rate", "shot", "variable", "channels")
} | {"source.expect": dict.fromkeys(("shot", "device", "sample_rate")), "source.bad_channels": []}


@dataclass(frozen=True)
class Bench:
    input: str | None
    folder: Path
    config: ConfigLike
    settings: Mapping[str, Any]
    sweeps: Mapping[str, list[Any]]
    n_chunks: int | None


def run_bench(bench: Bench) -> Generator[dict[str, Any], None, None]:
    """Each trial's findings as it ends. Close it, so that its files go."""
    trials, display = _plan_trials(bench), _Display()
    with _scratch(bench.folder) as folder:
        inputs = {Path(str(trials[0][1].source.path)).parent} if bench.input else set()
        # Only the number of chunks depends on the cluster, so mistakes show before it starts.
        for _, config in trials:
            _with_input(config, LEAST_CHUNKS, folder)
        for (settings, uses_gpus), group in itertools.groupby(trials, _cluster_of):
            request = cluster.ClusterRequest(MAX_CHUNKS, folder, tuple(inputs), uses_gpus)
            with cluster.connect(settings, request, display) as client:
                n_threads = _await_workers(client, settings)
                n_chunks = bench.n_chunks or max(_USUAL_CHUNKS, _CHUNKS_PER_THREAD * n_threads)
                for swept, config in group:
                    config = _with_input(config, n_chunks, folder)
                    yield {"settings": swept} | run_trial(client, config, folder, display)


def summarise_bench(bench: Bench, trials: list[dict[str, Any]]) -> dict[str, Any]:
    best = max(trials, key=lambda trial: trial["tests"]["all"]["real_time_multiple"])
    errors = [it for trial in trials for it in trial["accuracy"].values()]
    return {
        "intershot": intershot.__version__,
        "input": bench.input or "synthetic",
        "folder": str(bench.folder),
        "real_time_multiple": best["tests"]["all"]["real_time_multiple"],
        "best_settings": best["settings"],
        "accurate": all(it["largest_error"] <= it["limit"] for it in errors) if errors else None,
        "trials": trials,
    }


def _cluster_of(trial: tuple[Any, Config]) -> tuple[ClusterConfig, bool]:
    return trial[1].cluster, trial[1].analysis.uses_gpus


def _plan_trials(bench: Bench) -> list[tuple[dict[str, Any], Config]]:
    if math.prod(map(len, bench.sweeps.values())) > _MOST_TRIALS:
        raise InputError(f"That sweep has over {_MOST_TRIALS:,} combinations.")
    if bench.input and is_live(bench.input):
        raise InputError(f"{bench.input} is a stream, and the test reads its input several times.")
    for key in bench.sweeps.keys() & _SET_BY_THE_TEST:
        raise InputError(f"The test sets {key} itself, so it cannot be swept.")
    # The cluster's settings change slowest, so that each cluster starts once.
    keys = sorted(bench.sweeps, key=lambda key: not key.startswith("cluster."))
    base, trials = _UNSET | ({} if bench.input else _SYNTHETIC), []
    for values in itertools.product(*(bench.sweeps[key] for key in keys)):
        swept = dict(zip(keys, values, strict=True))
        config = load_config(
            bench.config, base, bench.settings, swept, {"source.path": bench.input}
        )
        check_kind_is_chosen(config)
        if config.cluster.kind == "existing" and "cluster.workers" in swept:
            raise InputError(
                "An existing cluster has its workers, so cluster.workers cannot be swept."
            )
        trials.append((swept, with_absolute_input(config) if bench.input else config))
    return trials


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    absent = [it for it in (parent, *parent.parents) if not it.exists()]
    with refusing_unwritable(parent):
        parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix="intershot-bench-", dir=parent)
    try:
        with scratch as folder:
            yield Path(folder)
    finally:
        for made in absent:
            if not any(made.iterdir()):
                made.rmdir()


def _with_input(config: Config, n_chunks: int, folder: Path) -> Config:
    """Refuses what cannot be run, or would not fit."""
    if config.source.path is None:
        n_samples = n_chunks * config.source.chunk_size
        path = folder / f"shot-{n_samples}.h5"
        if not path.exists():
            for earlier in folder.glob("shot-*.h5"):
                earlier.unlink()
            write_repeating_shot(path, n_samples)
        config = config.changed("source", path=str(path))
    with open_source(config.source.model_copy(update={"max_chunks": n_chunks})) as source:
        plan = plan_shot(config, source)
    if plan.n_chunks < LEAST_CHUNKS:
        raise InputError(f"The input has {plan.n_chunks} chunks, and a test needs {LEAST_CHUNKS}.")
    needed = sum(bytes_needed(plan.specs, [ChunkStatus.PENDING] * plan.n_chunks).values())
    if needed > (free := free_bytes(folder)):
        raise InputError(
            f"{plan.n_chunks} chunks need {format_size(needed)} in {folder.parent}, and "
            f"{format_size(free)} is free. Give fewer with --chunks, or another folder with -o."
        )
    return config.changed("source", max_chunks=n_chunks)


def _await_workers(client: Client, config: ClusterConfig) -> int:
    """Gives their threads."""
    wanted = None if config.kind == "existing" else config.workers
    patience = 0 if config.kind == "local" else _SETTLING_S
    threads: dict[str, int] = {}
    changed = time.monotonic()
    while True:
        before, threads = threads, client.nthreads(callback_timeout=config.timeout)
        changed = changed if len(threads) == len(before) else time.monotonic()
        idle = time.monotonic() - changed
        if threads and (len(threads) >= wanted if wanted else idle >= patience):
            return sum(threads.values())
        if idle > config.max_queue_wait:
            count = f"Only {len(threads)} of {wanted}" if wanted else "No"
            raise RunStoppedError(f"{count} workers came within {config.queue_limit}.")
        time.sleep(_POLL_S)


class _Display(LineDisplay):
    def warn(self, message: str) -> None:
        if "source.max_chunks" not in message:  # the test itself has cut the input short
            super().warn(message)

    def progress(self, progress: Progress) -> None:
        pass
