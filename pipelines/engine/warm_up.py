"""Have every worker import and compile before a shot arrives, and not during it."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, Worker, WorkerPlugin

from intershot.kernels.signal.sketch import sketch
from intershot.pipelines.analysis.chunk import ChunkAnalyser
from intershot.pipelines.analysis.plan import plan_analysis
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic
from intershot.pipelines.core.errors import InputError, RunStoppedError, describe
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.readers import load_readers
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.schema import SKETCH
from intershot.pipelines.streams import load_feeds
from intershot.pipelines.system.compiling import before_compiling, compiling_notice, load_compiler

_N_CHANNELS = 2
COMPILING_TOPIC = "intershot-compiling"
_LOG = logging.getLogger(__name__)


def warm_workers(client: Client, config: Config) -> None:
    """Return when the present workers are warm. Workers that join later warm themselves."""
    plugin = _WarmUp(_kernel_settings(config, config.analysis.built_in))

    async def warm() -> dict[str, Exception | None]:
        await client.register_plugin(plugin, name="intershot-warm-up")
        outcomes: dict[str, Exception | None] = await client.run(plugin.wait, on_error="return")
        return outcomes

    try:
        outcomes = client.sync(warm, callback_timeout=config.cluster.timeout)
    except (ImportError, OSError) as error:
        raise RunStoppedError(f"The workers did not warm up: {describe(error)}.") from error
    for worker, failure in outcomes.items():
        # A worker that went away meanwhile is replaced like any other.
        if failure is not None and not isinstance(failure, OSError):
            raise RunStoppedError(f"The worker {worker} did not warm up: {describe(failure)}.")


def announce_compiling(client: Client, config: Config, listener: Listener) -> None:
    """Tell the user, once, if a worker has to compile. The plugin stays for the cluster's life."""
    first = threading.Lock()

    def announce(event: tuple[float, str]) -> None:
        if first.acquire(blocking=False):
            listener.say(event[1])

    async def start() -> None:
        client.subscribe_topic(COMPILING_TOPIC, announce)
        await client.register_plugin(_CompilingAlarm(), name=COMPILING_TOPIC)

    try:
        client.sync(start, callback_timeout=config.cluster.timeout)
    except Exception as error:  # noqa: BLE001  (the run itself says what ails the workers)
        _LOG.info("The workers will not say when they compile: %s", describe(error))


def share_compiling(client: Client, config: Config, store: Path) -> None:
    """Have each worker of a new local cluster compile, or load, a different part of the kernels.

    Left to their tasks, all would compile the same kernels in the same order. They share a cache.
    """
    workers = list(client.nthreads())
    if len(workers) < 2 or not config.analysis.enabled or config.analysis.uses_gpus:
        return
    # The correlation takes as long as all the other statistics.
    slow = [name for name in config.analysis.built_in if name == "cross_correlation"]
    others = [name for name in config.analysis.built_in if name not in slow]
    parts = [partial(_sketch, dtype) for dtype in _sketched_types(store)]
    groups = [group for group in (slow, others) if group] or [[]]
    parts += [partial(_analyse, _kernel_settings(config, group)) for group in groups]

    async def share() -> None:
        shares = {worker: parts[index :: len(workers)] for index, worker in enumerate(workers)}
        await asyncio.gather(
            *(client.run(_call_all, own, workers=[name]) for name, own in shares.items() if own)
        )

    try:
        client.sync(share, callback_timeout=config.cluster.timeout)
    except Exception as error:  # noqa: BLE001  (the run itself says what ails the workers)
        _LOG.info("The tasks will compile their own kernels: %s", describe(error))


def load_code() -> None:
    """Import what any run needs, with all that Numba loads for its first kernel."""
    import intershot.pipelines.engine.actor  # noqa: F401

    load_readers()
    load_compiler()


def warm_up(config: Config) -> None:
    """Import what a run needs, and compile its kernels by analysing one tiny chunk."""
    load_code()
    load_feeds()
    _analyse(config)
    for dtype in (np.int16, np.float64):
        _sketch(np.dtype(dtype))


def _kernel_settings(config: Config, statistics: Sequence[str]) -> Config:
    """Keep only the settings that decide which kernels are compiled."""
    analysis = config.analysis.model_dump(include={"adaptive", "backend"})
    analysis["statistics"] = statistics
    return Config.model_validate({"stft": config.stft, "analysis": analysis})


def _sketched_types(store: Path) -> list[np.dtype[Any]]:
    """Give the samples' type if the run sketches its chunks. Before a store exists, guess."""
    try:
        existing = Store(store)
        return [existing.dtype("signal")] if SKETCH in existing.array_names else []
    except InputError:  # a stream or a watch, whose shots are mostly a camera's
        return [np.dtype(np.int16)]


def _analyse(config: Config) -> None:
    ones = np.ones(_N_CHANNELS)
    calibration = Calibration(ones, 0 * ones, 0.1 * ones)
    diagnostic = Diagnostic(("a", "b"), np.dtype(np.float64), 1.0, calibration=calibration)
    analysis = plan_analysis(config, diagnostic, np.ones(config.stft.nfft), 1.0)
    n_samples = config.stft.nfft + config.stft.hop
    samples = np.random.default_rng(0).uniform(4, 5, n_samples) * ones[:, None]
    # The channels are equal, so that an adaptive analysis does not skip their pairs.
    analyser = ChunkAnalyser(
        analysis, len(analysis.ref), config.analysis.adaptive, config.analysis.backend
    )
    list(analyser.analyse(samples).pair_groups)
    if config.analysis.backend == "cuda":  # it compiles its first kernels for each sample type
        analyser.analyse((100 * samples).astype(np.int16))


def _sketch(dtype: np.dtype[Any]) -> None:
    sketch(np.random.default_rng(0).uniform(0, 100, (_N_CHANNELS, 1000)).astype(dtype))


async def _call_all(functions: Sequence[Callable[[], None]]) -> None:
    for function in functions:
        await asyncio.to_thread(function)


class _CompilingAlarm(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        @cache
        def tell_client() -> None:
            worker.log_event(COMPILING_TOPIC, compiling_notice("the kernels of the analysis"))

        self._listening = ExitStack()
        self._listening.enter_context(before_compiling(lambda _: tell_client()))

    def teardown(self, worker: Worker) -> None:
        self._listening.close()


class _WarmUp(WorkerPlugin):
    def __init__(self, config: Config) -> None:
        self._config = config

    def setup(self, worker: Worker) -> None:
        """Warm up in a thread: a worker that compiles on its event loop sends no heartbeat."""
        threading.Thread(target=warm_up, args=(self._config,), daemon=True).start()

    async def wait(self) -> None:
        await asyncio.to_thread(warm_up, self._config)


if __name__ == "__main__":
    warm_up(Config())
