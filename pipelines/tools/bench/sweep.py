"""Run one trial for each combination of the swept settings, and summarise the trials."""

import itertools
import logging
import math
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from distributed import Client

from intershot.pipelines.config.cluster import ClusterConfig
from intershot.pipelines.config.loading import ConfigLike, check_kind_is_chosen, load_config
from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Source
from intershot.pipelines.core.timeline import time_extent
from intershot.pipelines.readers import open_source
from intershot.pipelines.readers.mdsplus.connection import is_mdsplus
from intershot.pipelines.store.space import total_bytes
from intershot.pipelines.streams import is_live
from intershot.pipelines.system.durable import refusing_unwritable
from intershot.pipelines.system.paths import format_size, free_bytes
from intershot.pipelines.tools.bench.trial import run_trial
from intershot.pipelines.tools.bench.workers import wait_for_workers
from intershot.pipelines.tools.synth.files import write_repeating_shot
from intershot.pipelines.workflows.plan import plan_shot

_LOG = logging.getLogger(__name__)

_MIN_CHUNKS = 4
_MIN_DEFAULT_CHUNKS = 32
_DEFAULT_CHUNKS_PER_THREAD = 8
_MAX_TRIALS = 1000

# The user's configuration may be that of a real shot, whose store and length must not apply.
_ALWAYS_UNSET = {"store.path": None, "source.max_chunks": None}
# These describe the user's own input, and would not fit the synthetic shot.
_UNSET_FOR_SYNTHETIC_INPUT: dict[str, Any] = {
    "source.time_range": None,
    "source.dark_window": None,
    "source.sample_rate": None,
    "source.shot": None,
    "source.variable": None,
    "source.t_start": None,
    "source.signals": None,
    "source.files": None,
    "source.normalise": False,
    "source.channels": None,
    "source.expect": {"shot": None, "device": None, "sample_rate": None},
    "source.bad_channels": [],
    "source.geometry": None,
    "source.transfer_functions": None,
}
_NOT_SWEEPABLE = {*_ALWAYS_UNSET, "source.path", "analysis.enabled"}

StartCluster: TypeAlias = Callable[[Config, Path], AbstractContextManager[Client]]
"""Starts the cluster that a configuration describes, for stores in the given folder."""


@dataclass(frozen=True)
class Bench:
    """What the user has asked to be tested."""

    input: str | None
    """A recorded shot, or None for the synthetic one."""
    folder: Path
    """A folder on the disk that is tested."""
    config: ConfigLike
    settings: Mapping[str, Any]
    sweeps: Mapping[str, list[Any]]
    """The values to try for each swept setting."""
    n_chunks: int | None
    """The chunks in each test, or None to choose them by the cluster's size."""


class _Trial(NamedTuple):
    swept: dict[str, Any]
    config: Config


def run_bench(
    bench: Bench, start_cluster: StartCluster, listener: Listener
) -> Generator[dict[str, Any], None, None]:
    """Yield each trial's findings as it ends. Closing the generator removes its files."""
    trials = _plan_trials(bench)
    with _scratch_folder(bench.folder) as folder:
        # Only the number of chunks depends on the cluster, so find other mistakes before it starts.
        for trial in trials:
            _prepare_input(trial.config, _MIN_CHUNKS, folder)
        for _, group in itertools.groupby(trials, _cluster_settings):
            on_this_cluster = list(group)
            first = on_this_cluster[0].config
            with start_cluster(first, folder) as client:
                n_threads = wait_for_workers(client, first.cluster)
                default_chunks = max(_MIN_DEFAULT_CHUNKS, _DEFAULT_CHUNKS_PER_THREAD * n_threads)
                for trial in on_this_cluster:
                    config = _prepare_input(trial.config, bench.n_chunks or default_chunks, folder)
                    _LOG.debug("Starting a trial of %s on %d threads.", trial.swept, n_threads)
                    yield {"settings": trial.swept} | run_trial(client, config, folder, listener)


def summarise_bench(bench: Bench, trials: list[dict[str, Any]]) -> dict[str, Any]:
    """Name the fastest trial, and say whether every checked result was within its limit."""
    best = max(trials, key=lambda trial: trial["tests"]["all"]["real_time_multiple"])
    within_limit = [
        errors["largest_error"] <= errors["limit"]
        for trial in trials
        for errors in trial["accuracy"].values()
    ]
    return {
        "input": bench.input or "synthetic",
        "folder": str(bench.folder),
        "real_time_multiple": best["tests"]["all"]["real_time_multiple"],
        "best_settings": best["settings"],
        "accurate": all(within_limit) if within_limit else None,
        "trials": trials,
    }


def _plan_trials(bench: Bench) -> list[_Trial]:
    if math.prod(map(len, bench.sweeps.values())) > _MAX_TRIALS:
        raise InputError(f"That sweep has over {_MAX_TRIALS:,} combinations.")
    if bench.input and is_mdsplus(bench.input):
        raise InputError(
            f"Every trial would fetch {bench.input} again. Run it once, and bench with its store."
        )
    if bench.input and is_live(bench.input):
        raise InputError(f"{bench.input} is a stream, and the test reads its input several times.")
    if not_sweepable := bench.sweeps.keys() & _NOT_SWEEPABLE:
        raise InputError(f"The test sets {min(not_sweepable)} itself, so it cannot be swept.")

    unset = _ALWAYS_UNSET if bench.input else _ALWAYS_UNSET | _UNSET_FOR_SYNTHETIC_INPUT
    # The cluster's settings change slowest, so that each cluster starts once.
    keys = sorted(bench.sweeps, key=lambda key: not key.startswith("cluster."))
    trials = []
    for values in itertools.product(*(bench.sweeps[key] for key in keys)):
        swept = dict(zip(keys, values, strict=True))
        config = load_config(
            bench.config, unset, bench.settings, swept, {"source.path": bench.input}
        )
        check_kind_is_chosen(config)
        if config.cluster.kind == "existing" and "cluster.workers" in swept:
            raise InputError(
                "An existing cluster already has its workers, so cluster.workers cannot be swept."
            )
        trials.append(_Trial(swept, with_absolute_input(config) if bench.input else config))
    return trials


def _cluster_settings(trial: _Trial) -> tuple[ClusterConfig, bool]:
    """Return the settings that two trials must share to run on the same cluster."""
    return trial.config.cluster, trial.config.analysis.uses_gpus


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """Make a temporary folder in `parent`, and afterwards also remove the parents made for it."""
    absent = [folder for folder in (parent, *parent.parents) if not folder.exists()]
    with refusing_unwritable(parent):
        parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix="intershot-bench-", dir=parent)
    try:
        with scratch as name:
            yield Path(name)
    finally:
        for folder in absent:
            if not any(folder.iterdir()):
                folder.rmdir()


def _prepare_input(config: Config, n_chunks: int, folder: Path) -> Config:
    """Return `config` with an input of at most `n_chunks` chunks, synthetic if it has none.

    Refuse an input that cannot be analysed, or whose store would not fit in `folder`.
    """
    if config.source.path is None:
        shot = _synthetic_shot(folder, n_chunks * config.source.chunk_size)
        config = config.changed("source", path=str(shot))
    with open_source(config.changed("source", max_chunks=n_chunks).source) as source:
        plan = plan_shot(config, source)
        time_range = _time_range_of(source)
    if plan.n_chunks < _MIN_CHUNKS:
        raise InputError(f"The input has {plan.n_chunks} chunks, and a test needs {_MIN_CHUNKS}.")
    needed = sum(total_bytes(plan.specs).values())
    if needed > (free := free_bytes(folder)):
        raise InputError(
            f"{plan.n_chunks} chunks need {format_size(needed)} in {folder.parent}, and "
            f"{format_size(free)} is free. Give fewer with --chunks, or another folder with -o."
        )
    # A run warns when source.max_chunks cuts its input short, but not when a time range does.
    return config.changed("source", time_range=time_range, max_chunks=None)


def _synthetic_shot(folder: Path, n_samples: int) -> Path:
    """Write a shot of this length unless it is there already. Only one is kept, to save space."""
    path = folder / f"shot-{n_samples}.h5"
    if not path.exists():
        for earlier in folder.glob("shot-*.h5"):
            earlier.unlink()
        write_repeating_shot(path, n_samples)
    return path


def _time_range_of(source: Source) -> tuple[float, float]:
    """Return the time range that selects exactly the samples of `source`."""
    sample_rate = source.diagnostic.sample_rate
    start, end = time_extent(source.windows, sample_rate)
    # Limits that lie midway between two samples are safe from rounding.
    half_sample = 0.5 / sample_rate
    return start - half_sample, end - half_sample
