"""Everything about a run that can be worked out, and refused, before the output is touched."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from intershot.pipelines.analysis import MIN_SEGMENTS, make_window, plan_analysis
from intershot.pipelines.config import Config, StftConfig
from intershot.pipelines.errors import InputError
from intershot.pipelines.power_scale import choose_power_scale, spectral_decades
from intershot.pipelines.source import Chunk, Gap, Source
from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.store.creation import root_attributes
from intershot.pipelines.store.identity import source_record
from intershot.pipelines.store.schema import ArraySpec, array_specs
from intershot.pipelines.store.space import format_size

_MAX_WORKING_BYTES = 16 * 10**9
_N_PROBES = 4


@dataclass(frozen=True)
class ShotPlan:
    specs: list[ArraySpec]
    attributes: dict[str, Any]
    n_chunks: int


def plan_shot(config: Config, source: Source) -> ShotPlan:
    _check_chunk_size(source, config.stft)
    # dT/T has no units, and its source has already been read for the dark level.
    power_scale = 1.0 if source.header.is_ecei else choose_power_scale(_probe(source))
    analysis = plan_analysis(config, source.header, make_window(config.stft), power_scale)
    attributes = root_attributes(config, analysis, source_record(source, str(config.source.path)))
    return ShotPlan(array_specs(analysis, source.spans), attributes, len(source.spans))


def _check_chunk_size(source: Source, stft: StftConfig) -> None:
    longest = max(span.n_samples for span in source.spans)
    least = stft.nfft + (MIN_SEGMENTS - 1) * stft.hop
    if longest < least:
        raise InputError(
            f"The input has only {longest} samples in a row, and two segments of stft.nfft "
            f"({stft.nfft}) need {least}. Lower stft.nfft."
        )
    # Raw and float64 samples, and the STFT.
    working_bytes = len(source.header.channels) * longest * (16 + 4 * stft.nfft / stft.hop)
    if working_bytes > _MAX_WORKING_BYTES:
        raise InputError(
            f"One chunk would take {format_size(working_bytes)} of memory, over the limit of "
            f"{format_size(_MAX_WORKING_BYTES)}. Lower source.chunk_size or stft.overlap."
        )


def _probe(source: Source) -> list[float]:
    """The signal's levels in a few chunks across the shot, or in the first that has any."""
    n_chunks = len(source.spans)
    probes = sorted({round(index) for index in np.linspace(0, n_chunks - 1, _N_PROBES)})
    decades: list[float] = []
    failure: Gap | None = None
    is_readable = False
    for count, item in enumerate(source.chunks([*probes, *range(n_chunks)]), start=1):
        if isinstance(item, Chunk):
            is_readable = True
            decades += spectral_decades(item.samples, source.header.sample_rate)
        elif item.status is ChunkStatus.FAILED:
            failure = failure or item
        if decades and count >= len(probes):
            break
    if failure and not is_readable:
        raise InputError(f"The input is unreadable. Chunk {failure.index} {failure.reason}")
    return decades
