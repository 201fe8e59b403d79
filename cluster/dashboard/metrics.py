"""Expose the run history's totals to Prometheus, at the scheduler's /metrics."""

import functools
from collections.abc import Iterator

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from intershot.cluster.dashboard.history import DELAY_BOUNDS_S, RunHistory

_COUNTERS = {
    "received": ("chunks_received", "Chunks written to a store as raw samples"),
    "done": ("chunks_done", "Chunks whose results are durable"),
    "lost": ("chunks_lost", "Chunks found missing, or failed for good"),
    "input_bytes": ("input_bytes", "Raw samples received"),
    "output_bytes": ("output_bytes", "Results written"),
}
_GAUGES = {
    "waiting": "Chunks that wait in a store for their turn",
    "in_flight": "Chunks that are Dask tasks",
}


def expose(history: RunHistory) -> None:
    """Show this history in place of any other.

    A process has one Prometheus registry, so with several schedulers it shows the latest run's.
    """
    _registered_collector().history = history


class _HistoryCollector(Collector):
    history = RunHistory()

    def collect(self) -> Iterator[Metric]:
        history, totals = self.history, self.history.totals
        for key, (name, meaning) in _COUNTERS.items():
            yield CounterMetricFamily(f"intershot_{name}", meaning, totals.counts[key])
        for state, meaning in _GAUGES.items():
            yield GaugeMetricFamily(
                f"intershot_chunks_{state}", meaning, history.count_chunks(state)
            )
        stages = CounterMetricFamily(
            "intershot_stage_seconds", "Time that chunks spent in each stage", labels=["stage"]
        )
        for stage, seconds in totals.stage_seconds.items():
            stages.add_metric([stage], seconds)
        yield stages
        yield HistogramMetricFamily(
            "intershot_delay_seconds",
            "From a chunk's arrival until its results are durable",
            list(zip(map(floatToGoString, DELAY_BOUNDS_S), history.delay_counts, strict=True)),
            totals.delay_seconds,
        )


@functools.cache
def _registered_collector() -> _HistoryCollector:
    collector = _HistoryCollector()
    REGISTRY.register(collector)
    return collector
