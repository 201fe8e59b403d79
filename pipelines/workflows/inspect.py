"""`submit-workflow inspect`: say how an input is understood, and what a run would make of it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from intershot.pipelines.config.model import Config, with_absolute_input
from intershot.pipelines.core.channels import grid_cell
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.observer import Listener
from intershot.pipelines.core.source import Source
from intershot.pipelines.core.timeline import EPOCH_SECONDS, Span, describe_times, time_extent
from intershot.pipelines.readers import open_source
from intershot.pipelines.store.space import largest_parts, total_bytes
from intershot.pipelines.store.summary import describe_input, some_names, table_row
from intershot.pipelines.streams import is_live
from intershot.pipelines.system.paths import format_size, free_bytes
from intershot.pipelines.workflows.earlier_reading import with_channel_numbers
from intershot.pipelines.workflows.plan import ShotPlan, plan_shot

_MAX_WINDOWS_SHOWN = 4


def inspect_input(config: Config, listener: Listener) -> Iterator[str]:
    """Yield the lines of a table, first on the input and then on the run.

    They come one by one, so that the input is described even if the analysis is then refused.
    """
    config = with_channel_numbers(with_absolute_input(config), listener)
    if is_live(location := str(config.source.path)):
        raise InputError(f"{location} is a stream, which only a run can receive. Inspect a file.")
    with open_source(config.source) as source:
        for note in source.diagnostic.notes:
            listener.warn(note)
        yield table_row("Input", location)
        yield from (table_row(*row) for row in _input_rows(source))
        plan = plan_shot(config, source)
        for note in plan.notes:
            if note not in source.diagnostic.notes:
                listener.warn(note)
    yield from (table_row(*row) for row in _run_rows(config, source, plan))


def _input_rows(source: Source) -> Iterator[tuple[str, str]]:
    diagnostic = source.diagnostic
    description, rate = diagnostic.description, diagnostic.sample_rate
    yield "Layout", describe_input(description)
    if "variable" in description:
        signal, time = description["variable"], description.get("time")
        yield "Variables", f"signal from {signal}; time from {time}"
    yield from diagnostic.choices.items()
    yield "Channels", f"{len(diagnostic.channels)}: {some_names(diagnostic.channels)}"
    if diagnostic.has_grid and "device" not in description:
        rows, columns = map(
            set, zip(*filter(None, map(grid_cell, diagnostic.channels)), strict=True)
        )
        yield "Grid", f"{len(rows)} by {len(columns)} (rows by columns), from the channels' names"
    n_samples = sum(span.n_samples for span in source.spans)
    units = "" if diagnostic.units == "1" else f" ({diagnostic.units})"
    yield "Samples", f"{n_samples:,} of {diagnostic.dtype.name}{units}, for each channel"
    yield "Sample rate", f"{rate:.10g} Hz"
    yield "Time span", _describe_extent(source.windows, rate) + _as_date(source.windows, rate)
    if len(source.windows) > 1:
        yield "Between gaps", _describe_windows(source.windows, rate)
    if source.dark_spans:
        yield "Dark window", _describe_extent(source.dark_spans, rate)
    elif diagnostic.calibration and not diagnostic.calibration.has_dark_level:
        yield "Dark window", "none: dT/T is about each chunk's mean, with no dark level"
    elif diagnostic.is_calibrated:
        yield "Dark window", "as in the store"
    elif diagnostic.has_grid:
        yield "Dark window", "none: for dT/T, set source.normalise"
    else:
        yield "Dark window", "none: it is not ECEI"
    yield "Positions", _describe_positions(diagnostic)
    if diagnostic.angles:
        yield "Angles", _describe_angles(diagnostic)
    if (gain := diagnostic.gain) is not None:
        yield "Gains", f"{gain.min():g} to {gain.max():g}"
    if (transfer := diagnostic.transfer) is not None:
        low, high = transfer.frequencies[[0, -1]]
        largest = np.abs(transfer.phases).max()
        yield "Transfer", f"phases of up to {largest:.3g} rad, from {low:g} to {high:g} Hz"


def _run_rows(config: Config, source: Source, plan: ShotPlan) -> Iterator[tuple[str, str]]:
    rate, nfft = source.diagnostic.sample_rate, config.stft.nfft
    longest = max(span.n_samples for span in source.spans)
    yield "Chunks", f"{plan.n_chunks:,} of up to {longest:,} samples ({longest / rate:g} s)"
    if config.preprocess.steps:
        yield "Preprocessing", ", ".join(config.preprocess.steps)
    yield "Spectra", f"nfft {nfft}, in steps of {rate / nfft:g} Hz"
    if config.analysis.statistics:
        n_pairs = next(spec.shape[0] for spec in plan.specs if spec.name == "ref")
        yield "Results", f"{', '.join(config.analysis.statistics)} for {n_pairs:,} pairs"
    else:
        yield "Results", "no pairs"
    needed = total_bytes(plan.specs)
    bound = "at most " if len(plan.written) < len(plan.specs) else ""
    yield "Store size", f"{bound}{format_size(sum(needed.values()))} ({largest_parts(needed)})"
    destination = Path(config.store.path or ".").absolute()
    yield "Free", f"{format_size(free_bytes(destination))} for {destination}"


def _describe_extent(spans: Sequence[Span], rate: float) -> str:
    return describe_times(*time_extent(spans, rate), digits=10)


def _as_date(spans: Sequence[Span], rate: float) -> str:
    """Give the length and the date of a record whose times look like seconds since 1970."""
    start, end = time_extent(spans, rate)
    if not EPOCH_SECONDS[0] < start < EPOCH_SECONDS[1]:
        return ""
    date = datetime.fromtimestamp(start, UTC)
    return f" ({round(end - start, 6):g} s, from {date:%Y-%m-%d %H:%M:%S} UTC if 0 is 1970)"


def _describe_windows(windows: Sequence[Span], rate: float) -> str:
    text = ", ".join(_describe_extent([window], rate) for window in windows[:_MAX_WINDOWS_SHOWN])
    n_more = len(windows) - _MAX_WINDOWS_SHOWN
    return f"{text} and {n_more} more" if n_more > 0 else text


def _describe_angles(diagnostic: Diagnostic) -> str:
    ranges = []
    for name, angles in diagnostic.angles.items():
        if len(degrees := np.rad2deg(angles[np.isfinite(angles)])):
            some = f" for {len(degrees)} of the channels" if len(degrees) < len(angles) else ""
            ranges.append(f"{name} {degrees.min():.1f} to {degrees.max():.1f} degrees{some}")
    return ", ".join(ranges) or "unknown"


def _describe_positions(diagnostic: Diagnostic) -> str:
    if diagnostic.positions is None:
        return "unknown"
    ranges = [
        f"{name} {np.nanmin(values):.3f} to {np.nanmax(values):.3f} m"
        for name, values in zip("Rz", diagnostic.positions, strict=True)
        if np.isfinite(values).any()
    ]
    return ", ".join(ranges) or "unknown"
