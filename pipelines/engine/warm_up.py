"""Have every worker import and compile before a shot arrives, and not during it."""

import asyncio
import threading

import numpy as np
from distributed import Client, Worker, WorkerPlugin

from intershot.kernels.signal.sketch import sketch
from intershot.pipelines.analysis.chunk import ChunkAnalyser
from intershot.pipelines.analysis.plan import plan_analysis
from intershot.pipelines.config.model import Config
from intershot.pipelines.core.diagnostic import Calibration, Diagnostic
from intershot.pipelines.core.errors import RunStoppedError, describe
from intershot.pipelines.readers import load_readers
from intershot.pipelines.streams import load_feeds

_N_CHANNELS = 2


def warm_workers(client: Client, config: Config) -> None:
    """Return when the present workers are warm. Workers that join later warm themselves."""
    analysis = config.analysis.model_dump(include={"adaptive", "backend"})
    analysis["statistics"] = config.analysis.built_in
    plugin = _WarmUp(Config.model_validate({"stft": config.stft, "analysis": analysis}))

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


def warm_up(config: Config) -> None:
    """Import what a run needs, and compile its kernels by analysing one tiny chunk."""
    import intershot.pipelines.engine.actor  # noqa: F401

    load_readers()
    load_feeds()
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
    for dtype in (np.int16, np.float64):
        sketch(np.random.default_rng(0).uniform(0, 100, (_N_CHANNELS, 1000)).astype(dtype))
    if config.analysis.backend == "cuda":  # it compiles its first kernels for each sample type
        analyser.analyse((100 * samples).astype(np.int16))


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
