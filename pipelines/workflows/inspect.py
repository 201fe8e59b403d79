"""What an input is understood to be, and what a run would make of it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Source
from intershot.pipelines.core.status import ChunkStatus
from intershot.pipelines.core.timeline import time_extent
from intershot.pipelines.readers import open_source
from intershot.pipelines.store.space import bytes_needed, largest_parts
from intershot.pipelines.store.summary import describe_input, some_names, table_row
from intershot.pipelines.streams import is_live
from intershot.pipelines.system.paths import format_size, free_bytes
from intershot.pipelines.workflows.plan import ShotPlan, plan_shot

_MOST_WINDOWS_SHOWN = 4


def inspect_input(config: Config, listener: Listener) -> Iterator[str]:
    """Line by line, so that the input is described even if the analysis is then refused."""
    config = with_absolute_input(config)
    if is_live(location := str(config.source.path)):
        raise InputError(f"{location} is a stream, which only a run can receive. Inspect a file.")
    with open_source(config.source) as source:
        for note in source.diagnostic.notes:
            listener.warn(note)
        yield table_row("Input", location)
        yield from (table_row(*row) for row in _input_rows(source))
        plan = plan_shot(config, source)
    yield from (table_row(*row) for row in _run_rows(config, source, plan))


def _input_rows(source: Source) -> Iterator[tuple[str, str]]:
    diagnostic, facts, rate = (
        source.diagnostic,
        source.diagnostic.description,
        source.diagnostic.sample_rate,
    )
    n_samples, windows = sum(span.n_samples for span in source.spans), source.windows
    yield "Layout", describe_input(facts)
    if "variable" in facts:
        yield "Variables", f"signal from {facts['variable']}; time from {facts.get('time')}"
    yield "Channels", f"{len(diagnostic.channels)}: {some_names(diagnostic.channels)}"
    units = f" ({diagnostic.units})" * (diagnostic.units != "1")
    yield "Samples", f"{n_samples:,} of {diagnostic.dtype.name}{units}, for each channel"
    yield "Sample rate", f"{rate:.10g} Hz"
    yield "Time span", _interval(time_extent(windows, rate))
    if len(windows) > 1:
        shown = [_interval(time_extent([it], rate)) for it in windows[:_MOST_WINDOWS_SHOWN]]
        more = f" and {len(windows) - len(shown)} more" * (len(windows) > len(shown))
        yield "Between gaps", ", ".join(shown) + more
    if source.dark_spans:
        yield "Dark window", _interval(time_extent(source.dark_spans, rate))
    else:
        yield (
            "Dark window",
            "as in the store" if diagnostic.is_calibrated else "none: it is not ECEI",
        )
    ranges = [
        f"{name} {np.nanmin(values):.3f} to {np.nanmax(values):.3f} m"
        for name, values in zip(
            "Rz", [] if diagnostic.positions is None else diagnostic.positions, strict=False
        )
        if np.isfinite(values).any()
    ]
    yield "Positions", ", ".join(ranges) or "unknown"


def _run_rows(config: Config, source: Source, plan: ShotPlan) -> Iterator[tuple[str, str]]:
    specs, rate, stft = (
        {spec.name: spec for spec in plan.specs},
        source.diagnostic.sample_rate,
        config.stft,
    )
    longest = max(span.n_samples for span in source.spans)
    yield "Chunks", f"{plan.n_chunks:,} of up to {longest:,} samples ({longest / rate:g} s)"
    if config.preprocess.steps:
        yield "Preprocessing", ", ".join(config.preprocess.steps)
    yield "Spectra", f"nfft {stft.nfft}, in steps of {rate / stft.nfft:g} Hz"
    statistics = ", ".join(config.analysis.statistics)
    yield (
        "Results",
        f"{statistics} for {specs['ref'].shape[0]:,} pairs" if statistics else "no pairs",
    )
    needed = bytes_needed(plan.specs, [ChunkStatus.PENDING] * plan.n_chunks)
    bound = "at most " * (len(plan.written) < len(plan.specs))
    yield "Store size", f"{bound}{format_size(sum(needed.values()))} ({largest_parts(needed)})"
    where = Path(config.store.path or ".").absolute()
    yield "Free", f"{format_size(free_bytes(where))} for {where}"


def _interval(limits: tuple[float, float]) -> str:
    return "{:.10g} to {:.10g} s".format(*(round(limit, 12) for limit in limits))
