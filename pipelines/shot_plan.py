"""Everything about a run that can be worked out, and refused, before the output is touched."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from intershot.pipelines.analysis import plan_analysis
from intershot.pipelines.config import Config, StftConfig
from intershot.pipelines.errors import InputError
from intershot.pipelines.power_scale import probe_power_scale
from intershot.pipelines.source import Header, Source
from intershot.pipelines.store.creation import root_attributes
from intershot.pipelines.store.identity import source_record
from intershot.pipelines.store.schema import ArraySpec, array_specs
from intershot.pipelines.store.space import format_size
from intershot.pipelines.timeline import Span
from intershot.pipelines.windowing import MIN_SEGMENTS, make_window

_MAX_WORKING_BYTES = 16 * 10**9


@dataclass(frozen=True)
class ShotPlan:
    specs: list[ArraySpec]
    attributes: dict[str, Any]
    n_chunks: int
    is_analysed: bool
    is_adaptive: bool

    @property
    def written(self) -> list[ArraySpec]:
        """The arrays that this run is sure to fill."""
        if not self.is_analysed:
            return [spec for spec in self.specs if spec.name == "signal"]
        return [spec for spec in self.specs if not (self.is_adaptive and "pair" in spec.dimensions)]


def plan_shot(config: Config, source: Source) -> ShotPlan:
    # What can be refused is refused before the probes, which read whole chunks.
    _check_chunk_size(source.header, max(span.n_samples for span in source.spans), config.stft)
    plan_analysis(config, source.header, make_window(config.stft), 1.0)
    record = source_record(source, str(config.source.path))
    return lay_out(config, source.header, source.spans, probe_power_scale(source), record)


def lay_out(
    config: Config,
    header: Header,
    spans: Sequence[Span],
    power_scale: float,
    source: dict[str, Any],
    growing_to: int | None = None,
) -> ShotPlan:
    _check_chunk_size(header, growing_to or max(span.n_samples for span in spans), config.stft)
    analysis = plan_analysis(config, header, make_window(config.stft), power_scale)
    specs = array_specs(analysis, spans, growing_to, config.store.inner_pairs)
    attributes = root_attributes(config, analysis, source)
    return ShotPlan(
        specs, attributes, len(spans), config.analysis.enabled, bool(config.analysis.adaptive)
    )


def _check_chunk_size(header: Header, longest: int, stft: StftConfig) -> None:
    least = stft.nfft + (MIN_SEGMENTS - 1) * stft.hop
    if longest < least:
        raise InputError(
            f"The input has only {longest} samples in a row, and two segments of stft.nfft "
            f"({stft.nfft}) need {least}. Lower stft.nfft."
        )
    # The samples, their preprocessed form, and the STFT.
    working_bytes = len(header.channels) * longest * (16 + 4 * stft.nfft / stft.hop)
    if working_bytes > _MAX_WORKING_BYTES:
        raise InputError(
            f"One chunk would take {format_size(working_bytes)} of memory, over the limit of "
            f"{format_size(_MAX_WORKING_BYTES)}. Lower source.chunk_size or stft.overlap."
        )
