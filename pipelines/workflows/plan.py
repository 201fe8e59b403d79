"""Everything about a run that can be worked out, and refused, before the output is touched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from intershot.kernels.statistics import statistic_names
from intershot.pipelines.analysis.custom import check_formula
from intershot.pipelines.analysis.plan import plan_analysis
from intershot.pipelines.analysis.power_scale import probe_power_scale
from intershot.pipelines.analysis.window import MIN_SEGMENTS, make_window
from intershot.pipelines.config.model import Config, StftConfig, select_rows
from intershot.pipelines.config.preprocess import PreprocessConfig
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.slips import band_slips, lower_edge_slips, time_slips
from intershot.pipelines.core.source import Gap, Source
from intershot.pipelines.core.timeline import Span, time_extent, within
from intershot.pipelines.readers.channel_tables import with_tables
from intershot.pipelines.readers.names import some_of
from intershot.pipelines.store.creation import root_attributes
from intershot.pipelines.store.reading import Store
from intershot.pipelines.store.resuming import source_record
from intershot.pipelines.store.schema import ArraySpec, array_specs
from intershot.pipelines.streams.announcement import Announcement, Length
from intershot.pipelines.streams.stored import DarkWindow, must_measure_dark, stream_record
from intershot.pipelines.system.paths import format_size

_MAX_WORKING_BYTES = 16 * 10**9
_SHORTEST_RAMP = 32


@dataclass(frozen=True)
class ShotPlan:
    """The arrays and attributes of the store that a run fills."""

    specs: list[ArraySpec]
    attributes: dict[str, Any]
    n_chunks: int
    is_analysed: bool
    is_adaptive: bool
    notes: tuple[str, ...]
    """What the user should hear about how the input and its tables were understood."""

    @property
    def written(self) -> list[ArraySpec]:
        """The arrays that this run is sure to fill."""
        if not self.is_analysed:
            return [spec for spec in self.specs if spec.name == "signal"]
        return [spec for spec in self.specs if not (self.is_adaptive and "pair" in spec.dimensions)]


def plan_shot(config: Config, source: Source) -> ShotPlan:
    """Plan the store for a recorded input."""
    # Bad settings are refused before `probe_power_scale`, which reads whole chunks.
    _check_chunk_size(source.diagnostic, max(span.n_samples for span in source.spans), config.stft)
    plan_analysis(config, source.diagnostic, make_window(config.stft), 1.0)
    record = source_record(source, str(config.source.path))
    plan = _plan_store(config, source.diagnostic, source.spans, probe_power_scale(source), record)
    extent = time_extent(source.windows, source.diagnostic.sample_rate)
    slips = time_slips("frames.time_range", config.frames.time_range, extent)
    return replace(plan, notes=(*plan.notes, *slips, *_notes_on_ramps(source)))


def _filter_slips(config: PreprocessConfig, n_samples: int, sample_rate: float) -> list[str]:
    """Warn of filters that seem not to be in Hz. A notch may well be that low."""
    slips = []
    butterworth, iir = config.butterworth, config.iir
    if butterworth and butterworth.units == "hz" and butterworth.type in ("bandpass", "lowpass"):
        slips += band_slips("preprocess.butterworth.cutoff", butterworth.cutoff[-1], sample_rate)
    if iir and iir.units == "hz" and iir.passband[-1] < iir.stopband[-1]:
        slips += band_slips("preprocess.iir.passband", iir.passband[-1], sample_rate)
    edges = {}
    if butterworth and butterworth.units == "hz" and butterworth.type == "highpass":
        edges["preprocess.butterworth.cutoff"] = butterworth.cutoff[0]
    if iir and iir.units == "hz" and len(iir.passband) == 1 and iir.passband[0] > iir.stopband[0]:
        edges["preprocess.iir.passband"] = iir.passband[0]
    for name, edge in edges.items():
        slips += lower_edge_slips(name, edge, n_samples / sample_rate, sample_rate)
    return slips


def _notes_on_ramps(source: Source) -> list[str]:
    """Warn of a column of times or of row numbers that was saved among the channels."""
    (first,) = source.chunks([0])
    if isinstance(first, Gap) or first.samples.shape[1] < _SHORTEST_RAMP:
        return []
    probes = first.samples[:, :: first.samples.shape[1] // _SHORTEST_RAMP].astype(float)
    with np.errstate(all="ignore"):
        steps = np.diff(probes)
        is_ramp = np.ptp(steps, axis=1) < 0.1 * steps.min(axis=1)
    names = [source.diagnostic.channels[row] for row in np.flatnonzero(is_ramp)]
    if not names:
        return []
    return [
        f"These channels rise in even steps, as times do: {some_of(names)}. To leave them out, set "
        "source.channels."
    ]


def plan_from_store(config: Config, store: Store) -> ShotPlan:
    """Work out the plan of an existing store again, without its input."""
    rows = zip(store.read("n_samples").tolist(), store.read("t_start"), strict=True)
    spans = [Span(0, n_samples, t_start) for n_samples, t_start in rows]
    source = store.attributes["source"]
    return _plan_store(config, store.diagnostic(), spans, store.power_scale, source)


def adopt_settings(config: Config, announcement: Announcement) -> Config:
    """Take over the settings that a sender decides, since it has cut and timed the chunks."""
    source = config.source
    for name in ("chunk_size", "sample_rate"):
        asked, announced = getattr(source, name), getattr(announcement, name)
        if name in source.model_fields_set and asked not in (None, announced):
            raise InputError(
                f"source.{name} is {asked:g} here and {announced:g} at the sender, which decides "
                "it. Set it there, or analyse the finished store again with the other value."
            )
    adopted = {
        "chunk_size": announcement.chunk_size,
        "bad_channels": source.bad_channels or announcement.bad_channels,
    }
    return config.changed("source", **adopted)


def plan_stream(config: Config, announcement: Announcement) -> ShotPlan:
    """Plan the store for the shot that a sender has announced."""
    source, timeline = config.source, announcement.timeline
    if source.time_range and not within(
        timeline.windows(), source.time_range, timeline.sample_rate
    ):
        raise InputError(
            "source.time_range [{:.15g}, {:.15g}] s holds no sample of ".format(*source.time_range)
            + f"{source.path}, which starts at {timeline.span(0).t_start:.15g} s."
        )
    diagnostic = with_tables(announcement.diagnostic(), source)
    diagnostic = diagnostic.select(select_rows(source, announcement.channels))
    if must_measure_dark(announcement, source):
        DarkWindow(announcement, source)  # refuses a window that lies outside the stream
        assert diagnostic.calibration is not None
        unknown = np.full(len(diagnostic.channels), np.nan)
        calibration = replace(diagnostic.calibration, dark_level=unknown, dark_noise=unknown)
        diagnostic = replace(diagnostic, calibration=calibration)
    n_chunks = 1 if announcement.is_open_ended else timeline.n_chunks
    plan = _plan_store(
        config,
        diagnostic,
        [timeline.span(index) for index in range(n_chunks)],
        announcement.power_scale,
        stream_record(str(source.path), announcement, Length.announced(announcement)),
        growing_to=timeline.longest if announcement.is_open_ended else None,
    )
    if announcement.is_open_ended:
        return plan
    extent = time_extent(timeline.windows(), timeline.sample_rate)
    slips = time_slips("source.time_range", source.time_range, extent)
    slips += time_slips("frames.time_range", config.frames.time_range, extent)
    return replace(plan, notes=(*plan.notes, *slips))


def _plan_store(
    config: Config,
    diagnostic: Diagnostic,
    spans: Sequence[Span],
    power_scale: float,
    source: dict[str, Any],
    growing_to: int | None = None,
) -> ShotPlan:
    longest = growing_to or max(span.n_samples for span in spans)
    _check_chunk_size(diagnostic, longest, config.stft)
    analysis = plan_analysis(config, diagnostic, make_window(config.stft), power_scale)
    for statistic in analysis.statistics:
        # Custom statistics have their own trial, and the tests compare kernels with formulas.
        if statistic.kernel is None and statistic.name in statistic_names():
            check_formula(statistic, analysis.segmenting, analysis.extent)
    specs = array_specs(analysis, spans, growing_to, config.store.inner_pairs)
    attributes = root_attributes(config, analysis, source)
    is_analysed, is_adaptive = config.analysis.enabled, bool(config.analysis.adaptive)
    notes = (*diagnostic.notes, *_filter_slips(config.preprocess, longest, diagnostic.sample_rate))
    return ShotPlan(specs, attributes, len(spans), is_analysed, is_adaptive, notes)


def _check_chunk_size(diagnostic: Diagnostic, longest: int, stft: StftConfig) -> None:
    least = stft.nfft + (MIN_SEGMENTS - 1) * stft.hop
    if longest < least:
        raise InputError(
            f"The input has only {longest} samples in a row, and two segments of stft.nfft "
            f"({stft.nfft}) need {least}. Lower stft.nfft."
        )
    # A worker holds the samples, their preprocessed form, and the STFT.
    working_bytes = len(diagnostic.channels) * longest * (16 + 4 * stft.nfft / stft.hop)
    if working_bytes > _MAX_WORKING_BYTES:
        raise InputError(
            f"One chunk would take {format_size(working_bytes)} of memory, over the limit of "
            f"{format_size(_MAX_WORKING_BYTES)}. Lower source.chunk_size or stft.overlap."
        )
