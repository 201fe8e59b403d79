"""Interpret KSTAR's ECEI attributes, which every ECEI file and Delta's stream carry.

They give the sample rate, the times of the samples, and the tuning that places the channels.
"""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.channels import Cell, channel_name
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.timeline import MAX_CHUNKS, Span, time_extent
from intershot.pipelines.ecei.calibration import usual_dark_window
from intershot.pipelines.ecei.optics import Tuning, channel_positions
from intershot.pipelines.readers.attributes import (
    SYNTHETIC_ATTRIBUTE,
    as_number,
    as_numbers,
    as_text,
)
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.timing import starting_at

_TUNING_ATTRIBUTES = ("TFcurrent", "LoFreq", "LensFocus", "LensZoom")
# The cyclotron harmonic that the camera sees in the ordinary and the extraordinary mode.
_HARMONICS = {"O": 1, "X": 2}
# A shorter pulse in TriggerTime is taken for a mistake.
_MIN_PULSE_SAMPLES = 100
# A value outside these ranges means that an attribute is not in its layout's units.
_RATES_HZ = (1e3, 1e8)
_RADII_M = (0.1, 10)


@dataclass(frozen=True)
class EceiLayout:
    """The units in which one format keeps the attributes and the samples."""

    name: str
    hz_per_rate_unit: float
    amps_per_current_unit: float
    volts_per_count: float
    usual_shot: int | None = None
    """If only one campaign has this layout, a shot of it. It chooses the optics by default."""


DELTA_LAYOUT = EceiLayout(
    "Delta BP", hz_per_rate_unit=1, amps_per_current_unit=1, volts_per_count=1
)


def ecei_recording(
    config: SourceConfig,
    layout: EceiLayout,
    attributes: Mapping[str, Any],
    *,
    device: str,
    cells: Sequence[Cell],
    dtype: np.dtype[Any],
    n_samples: int,
    read: Callable[[Sequence[int], int, int], Samples],
) -> Recording:
    """Describe an ECEI file whose times and positions all follow from its attributes."""
    if n_samples == 0:
        raise InputError(f"{config.path} holds no samples.")
    diagnostic = ecei_diagnostic(
        config, layout, attributes, device=device, cells=cells, dtype=dtype
    )
    spans = trigger_spans(attributes, diagnostic.sample_rate, n_samples, str(config.path))
    spans = starting_at(spans, config.t_start)
    return Recording(
        Path(str(config.path)),
        diagnostic,
        spans,
        read,
        volts_per_count=layout.volts_per_count,
        dark_window=usual_dark_window(spans, diagnostic.sample_rate),
    )


def ecei_diagnostic(
    config: SourceConfig,
    layout: EceiLayout,
    attributes: Mapping[str, Any],
    *,
    device: str,
    cells: Sequence[Cell],
    dtype: np.dtype[Any],
    positions: Float64 | None = None,
) -> Diagnostic:
    """Describe the camera. Without `positions`, they are computed from the attributes."""
    path = str(config.path)
    sample_rate = config.sample_rate or _stated_rate(attributes, layout, path)
    is_synthetic = SYNTHETIC_ATTRIBUTE in attributes
    shot_in_name = _shot_in_name(path)
    candidates = (config.shot, shot_in_name, config.expect.shot)
    shot = next((number for number in candidates if number is not None), None)
    notes: tuple[str, ...] = ()
    if positions is None:
        # A synthetic shot has the same optics whatever it is called.
        optics_shot = config.shot if is_synthetic else shot or layout.usual_shot
        positions, notes = _locate_channels(device, optics_shot, cells, attributes, layout)
        is_only_expected = shot is not None and config.shot is None and shot_in_name is None
        if positions is not None and is_only_expected:
            notes += (
                "The input's name has no shot number, so z has the optics of the configuration's, "
                f"{shot}. For another campaign, set source.shot.",
            )
    if shot_in_name not in (None, shot):
        notes += (
            f"source.shot contradicts the file's name. Shot {shot} is used, not {shot_in_name}.",
        )
    return Diagnostic(
        channels=tuple(channel_name(device, cell) for cell in cells),
        dtype=dtype,
        sample_rate=sample_rate,
        units="V" if layout.volts_per_count == 1 else "count",
        positions=positions,
        description={
            "layout": layout.name,
            "device": device,
            "shot": shot,
            "synthetic": is_synthetic,
        },
        notes=notes,
    )


def trigger_spans(
    attributes: Mapping[str, Any],
    sample_rate: float,
    n_samples: int,
    path: str,
    max_spans: int = MAX_CHUNKS + 1,
) -> list[Span]:
    """Work out from the TriggerTime attribute when `n_samples` samples were taken.

    The attribute is a start time, (start, end), or triples of (start, pulse length, end). From
    a triple's start to its end, the digitiser records for one pulse length and pauses for one.
    """
    trigger = as_numbers(attributes.get("TriggerTime"))
    problem = InputError(
        f"The TriggerTime attribute of {path} is {list(trigger) or 'missing'}; it should be "
        "(start, end), or triples of (start, pulse length, end) that follow one another in time."
    )
    while len(trigger) > 3 and not any(trigger[-3:]):  # unused triples are zeros
        del trigger[-3:]
    if not trigger or not np.isfinite(trigger).all():
        raise problem
    if len(trigger) <= 2:
        return [Span(0, n_samples, trigger[0])]
    if len(trigger) % 3 or min(trigger[1::3]) * sample_rate < _MIN_PULSE_SAMPLES:
        raise problem
    triples = np.reshape(trigger, (-1, 3))
    triples[-1, 2] = math.inf  # the last one goes on for as long as there are samples

    spans: list[Span] = []
    position = 0
    for start, pulse, end in triples.tolist():
        if spans and start < time_extent(spans, sample_rate)[1] - 0.5 / sample_rate:
            raise problem
        for cycle in itertools.count():
            t_start = start + 2 * pulse * cycle
            length = min(round(min(pulse, end - t_start) * sample_rate), n_samples - position)
            if length <= 0 or len(spans) >= max_spans:
                break
            spans.append(Span(position, position + length, t_start))
            position += length
    return spans


def _stated_rate(attributes: Mapping[str, Any], layout: EceiLayout, path: str) -> float:
    """Return the SampleRate attribute in Hz, or refuse one that is absent or implausible."""
    rate = as_number(attributes.get("SampleRate")) * layout.hz_per_rate_unit
    if not _RATES_HZ[0] <= rate <= _RATES_HZ[1]:
        found = f" (it gives {rate:g} Hz)" if rate > 0 else ""
        raise InputError(
            f"{path} has no usable SampleRate attribute{found}: set source.sample_rate (Hz)."
        )
    return rate


def _shot_in_name(path: str) -> int | None:
    match = re.search(r"(?i)(?:ECEI|KSTAR)[._-](\d{5,6})(?!\d)", Path(path).name)
    return int(match[1]) if match else None


def _locate_channels(
    device: str,
    shot: int | None,
    cells: Sequence[Cell],
    attributes: Mapping[str, Any],
    layout: EceiLayout,
) -> tuple[Float64 | None, tuple[str, ...]]:
    """Return the channels' positions or None, and notes on what is assumed or lacking."""
    values = {name: as_number(attributes.get(name)) for name in _TUNING_ATTRIBUTES}
    mode = as_text(attributes.get("Mode", "")).upper() or "X"
    harmonic = as_number(attributes.get("HarmNum", _HARMONICS.get(mode)))
    unusable = [name for name, value in values.items() if not math.isfinite(value)]
    if values["TFcurrent"] == 0:
        unusable.append("TFcurrent")
    if math.isnan(harmonic) or harmonic < 1:
        unusable.append("Mode")
    if unusable:
        return None, (f"Channel positions are not stored: no usable {', '.join(unusable)}.",)
    tuning = Tuning(
        tf_current_a=values["TFcurrent"] * layout.amps_per_current_unit,
        harmonic=round(harmonic),
        lo_frequency_ghz=values["LoFreq"],
        lens_focus_mm=values["LensFocus"],
        lens_zoom_mm=values["LensZoom"],
    )
    positions = channel_positions(device, shot, cells, tuning)
    if positions is None:
        return None, (f"Channel positions are not stored: device {device} has no known optics.",)
    if not _RADII_M[0] < positions[0, 0] < _RADII_M[1]:
        cause = f"TFcurrent and LoFreq give R = {positions[0, 0]:.3g} m"
        return None, (f"Channel positions are not stored: {cause}.",)
    # The devices L and G had the same optics in every campaign.
    if shot is None and device not in ("L", "G") and SYNTHETIC_ATTRIBUTE not in attributes:
        return positions, (
            "The file's name has no shot number, so z assumes the optics of shots 12298 to "
            "34999. For another campaign, set source.shot.",
        )
    return positions, ()
