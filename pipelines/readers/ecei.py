"""What the ECEI formats share: their attributes, time base, positions and channel datasets."""

import itertools
import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from io import RawIOBase
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.channels import Cell, channel_name, rectangle
from intershot.pipelines.core.diagnostic import Diagnostic
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.source import Samples
from intershot.pipelines.core.timeline import MAX_CHUNKS, Span, time_extent
from intershot.pipelines.ecei.calibration import usual_dark_window
from intershot.pipelines.ecei.optics import Tuning, channel_positions
from intershot.pipelines.readers.attributes import as_number, as_numbers, as_text
from intershot.pipelines.readers.containers.hdf5 import plain_offset
from intershot.pipelines.readers.recording import Recording

SYNTHETIC_ATTRIBUTE = "Synthetic"
_TUNING_ATTRIBUTES = ("TFcurrent", "LoFreq", "LensFocus", "LensZoom")
_HARMONICS = {"O": 1, "X": 2}
_MIN_PULSE_SAMPLES = 100
# Beyond these, an attribute is in other units than its layout's.
_RATES_HZ, _RADII_M = (1e3, 1e8), (0.1, 10)
CHANNEL_NAME = re.compile(r"(?:ECEI_)?([A-Z]+)(\d\d)(\d\d)")


@dataclass(frozen=True)
class EceiLayout:
    """How one file format scales the same attributes and samples."""

    name: str
    hz_per_rate_unit: float
    amps_per_current_unit: float
    volts_per_count: float
    usual_shot: int | None = None
    """One of the only campaign that has this layout."""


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
    if n_samples == 0:
        raise InputError(f"{config.path} holds no samples.")
    diagnostic = ecei_diagnostic(
        config, layout, attributes, device=device, cells=cells, dtype=dtype
    )
    spans = trigger_spans(attributes, diagnostic.sample_rate, n_samples, str(config.path))
    dark_window = usual_dark_window(spans, diagnostic.sample_rate)
    path = Path(str(config.path))
    return Recording(path, diagnostic, spans, read, layout.volts_per_count, dark_window)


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
    """Without `positions`, they follow from the attributes."""
    path = str(config.path)
    stated = as_number(attributes.get("SampleRate")) * layout.hz_per_rate_unit
    if config.sample_rate is None and not _RATES_HZ[0] <= stated <= _RATES_HZ[1]:
        found = f" (it gives {stated:g} Hz)" * (stated > 0)
        raise InputError(
            f"{path} has no usable SampleRate attribute{found}: set source.sample_rate (Hz)."
        )
    is_synthetic = SYNTHETIC_ATTRIBUTE in attributes
    named, notes = _shot_in_name(path), tuple[str, ...]()
    shot = next((it for it in (config.shot, named, config.expect.shot) if it is not None), None)
    if positions is None:
        # A synthetic shot has the same optics whatever it is called.
        campaign = config.shot if is_synthetic else shot or layout.usual_shot
        positions, notes = _locate(device, campaign, cells, attributes, layout)
        if positions is not None and (config.shot, named) == (None, None) and shot is not None:
            notes += (
                f"The input's name has no shot number, so z has the optics of the configuration's, "
                f"{shot}. For another campaign, set source.shot.",
            )
    if named not in (None, shot):
        notes += (f"source.shot contradicts the file's name. Shot {shot} is used, not {named}.",)
    return Diagnostic(
        channels=tuple(channel_name(device, cell) for cell in cells),
        dtype=dtype,
        sample_rate=config.sample_rate or stated,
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
    """Triples of (start, pulse length, end): recording is on for a pulse, then off for one."""
    trigger = as_numbers(attributes.get("TriggerTime"))
    problem = InputError(
        f"The TriggerTime attribute of {path} is {list(trigger) or 'missing'}; it should be "
        "(start, end), or triples of (start, pulse length, end) that follow one another in time."
    )
    while len(trigger) > 3 and not any(trigger[-3:]):  # windows that were not used
        del trigger[-3:]
    if not trigger or not np.isfinite(trigger).all():
        raise problem
    if len(trigger) <= 2:
        return [Span(0, n_samples, trigger[0])]
    if len(trigger) % 3 or min(trigger[1::3]) * sample_rate < _MIN_PULSE_SAMPLES:
        raise problem
    windows = np.reshape(trigger, (-1, 3))
    windows[-1, 2] = math.inf  # the data ends where the samples end

    spans: list[Span] = []
    position = 0
    for start, pulse, end in windows.tolist():
        if spans and start < time_extent(spans, sample_rate)[1] - 0.5 / sample_rate:
            raise problem
        for t_start in (start + 2 * pulse * k for k in itertools.count()):
            length = min(round(min(pulse, end - t_start) * sample_rate), n_samples - position)
            if length <= 0 or len(spans) >= max_spans:
                break
            spans.append(Span(position, position + length, t_start))
            position += length
    return spans


def _shot_in_name(path: str) -> int | None:
    match = re.search(r"(?i)(?:ECEI|KSTAR)[._-](\d{5,6})(?!\d)", Path(path).name)
    return int(match[1]) if match else None


def _locate(
    device: str,
    shot: int | None,
    cells: Sequence[Cell],
    attributes: Mapping[str, Any],
    layout: EceiLayout,
) -> tuple[Float64 | None, tuple[str, ...]]:
    """The channels' positions, and what the user should know about them."""
    values = {name: as_number(attributes.get(name)) for name in _TUNING_ATTRIBUTES}
    mode = as_text(attributes.get("Mode", "")).upper() or "X"
    harmonic = as_number(attributes.get("HarmNum", _HARMONICS.get(mode)))
    unusable = [name for name, value in values.items() if not math.isfinite(value)]
    unusable += ["TFcurrent"] * (values["TFcurrent"] == 0) + ["Mode"] * (not harmonic >= 1)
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
    if shot is None and device not in ("L", "G") and SYNTHETIC_ATTRIBUTE not in attributes:
        return positions, (
            "The file's name has no shot number, so z assumes the optics of shots 12298 to "
            "34999. For another campaign, set source.shot.",
        )
    return positions, ()


class ChannelDatasets:
    def __init__(self, path: Path, file: Any, raw: RawIOBase, found: Mapping[str, Any]) -> None:
        """`found` has each channel's dataset, or None. `raw` is the same file as plain bytes."""
        absent = sorted(name for name, it in found.items() if not getattr(it, "size", 0))
        names = sorted(found.keys() - absent)
        if not names:
            raise InputError(f"{path} holds no samples.")
        matches = list(filter(None, map(CHANNEL_NAME.fullmatch, names)))
        devices = sorted({match[1] for match in matches})
        if len(devices) > 1:
            raise InputError(f"{path} mixes the devices {' and '.join(devices)}.")
        self.device = devices[0]
        self.cells = [(int(match[2]), int(match[3])) for match in matches]
        self.datasets = datasets = [found[name] for name in names]
        self.n_samples = datasets[0].size
        for name, dataset in zip(names, datasets, strict=True):
            if dataset.ndim != 1:
                raise InputError(f"{dataset.name} in {path} has shape {dataset.shape}, not 1-D.")
            if dataset.size != self.n_samples:
                raise InputError(
                    f"The channels of {path} differ in length: {names[0]} has {self.n_samples} "
                    f"samples and {name} has {dataset.size}."
                )
        self.dtype = np.result_type(*{dataset.dtype for dataset in datasets})
        self.grain = max((it.chunks[0] for it in datasets if it.chunks), default=1)
        self.notes = [f"Left out, as they hold no samples: {', '.join(absent)}."] * bool(absent)
        # Through h5py, a chunk's 192 short reads take most of a stream's time.
        self._offsets = [
            plain_offset(it, file) if it.dtype == self.dtype else None for it in datasets
        ]
        self._raw = raw

    def read(self, rows: Sequence[int], start: int, stop: int) -> Samples:
        samples = np.empty((len(rows), stop - start), self.dtype)
        for target, row in zip(samples, rows, strict=True):
            if (offset := self._offsets[row]) is None:
                target[:] = self.datasets[row][start:stop]
                continue
            position = offset + start * self.dtype.itemsize
            if os.preadv(self._raw.fileno(), [target.data], position) < target.nbytes:
                raise OSError("the file is truncated")
        return samples


LAYOUT = EceiLayout("Delta BP", hz_per_rate_unit=1, amps_per_current_unit=1, volts_per_count=1)


def choose_variable(names: list[str], config: SourceConfig) -> str:
    candidates = [name for name in names if rectangle(name)]
    if config.variable in candidates:
        return str(config.variable)
    if config.variable is None and len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise InputError(f"Set source.variable to one of {candidates}, which {config.path} holds.")
    raise InputError(
        f"{config.path} has no complete step in Delta's layout, which is a 2-D variable named "
        f"after its channels, such as '0101-2408'. Its 2-D variables: {names or 'none'}."
    )


def describe_variable(
    name: str, shapes: Sequence[Sequence[int]], stream_attrs: str | None, config: SourceConfig
) -> tuple[dict[str, Any], str, list[Cell]]:
    """The shot's attributes, the device and the channels."""
    device, cells = rectangle(name) or ("", [])
    if any(shape[0] != len(cells) for shape in shapes):
        raise InputError(
            f"The variable '{name}' of {config.path} should have {len(cells)} rows in every "
            f"step, one for each channel of its name, but it starts with shape {shapes[0]}."
        )
    try:
        attributes = json.loads(stream_attrs or "")
    except json.JSONDecodeError:
        attributes = None
    if not isinstance(attributes, dict):
        raise InputError(
            f"{config.path} has no 'stream_attrs' attribute with a JSON object, where Delta's "
            "layout keeps the sample rate and the trigger time."
        )
    return attributes, str(attributes.get("dev") or device or "ECEI"), cells
