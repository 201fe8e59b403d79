"""fluctana's cache of KSTAR's ECEI from shot 35000, and of DIII-D's: the channels at the root."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.source import Source
from intershot.pipelines.core.timeline import Span, within
from intershot.pipelines.ecei.calibration import usual_dark_window
from intershot.pipelines.readers.attributes import as_number
from intershot.pipelines.readers.containers.hdf5 import as_variable, is_hdf5, open_file
from intershot.pipelines.readers.ecei import (
    CHANNEL_NAME,
    ChannelDatasets,
    EceiLayout,
    ecei_diagnostic,
    trigger_spans,
)
from intershot.pipelines.readers.recording import RecordedSource, Recording
from intershot.pipelines.readers.timing import read_time_axis, stated_units

_LAYOUT = EceiLayout(
    "fluctana cache",
    hz_per_rate_unit=1,
    amps_per_current_unit=1e3,
    volts_per_count=1e-6,
    usual_shot=35_000,
)
_DIII_D = ("LFS", "HFS")
_DARK_WINDOW, _DIII_D_DARK_WINDOW = (-0.08, -0.02), (-0.04, -0.01)
_LEAST_DARK_SAMPLES = 100
# No digitiser reaches this in volts, and in microvolts it is below the noise.
_MOST_VOLTS = 50


def recognises(location: str) -> bool:
    if not is_hdf5(Path(location)):
        return False
    with open_file(Path(location)) as file:
        first = next(_channel_names(file), None)
        return first is not None and ("TIME" in file or first[:-4].removeprefix("ECEI_") in file)


@contextmanager
def open_source(config: SourceConfig) -> Iterator[Source]:
    path = Path(str(config.path))
    with open_file(path) as file, path.open("rb", buffering=0) as raw:
        channels = ChannelDatasets(path, file, raw, {it: file[it] for it in _channel_names(file)})
        attributes = dict(file[channels.device].attrs) if channels.device in file else {}
        attributes |= _time_base(path, file, channels.n_samples, attributes, config)
        is_diii_d, is_in_volts = channels.device in _DIII_D, _is_in_volts(channels)
        layout = replace(_LAYOUT, volts_per_count=1) if is_in_volts else _LAYOUT
        diagnostic = ecei_diagnostic(
            config,
            layout,
            attributes,
            device=channels.device,
            cells=channels.cells,
            dtype=channels.dtype,
            # DIII-D's are placeholders.
            positions=None if is_diii_d else _positions(channels),
        ).with_notes(*channels.notes)
        rate = diagnostic.sample_rate
        spans = trigger_spans(attributes, rate, channels.n_samples, str(path))
        dark = _dark_window(_DIII_D_DARK_WINDOW if is_diii_d else _DARK_WINDOW, spans, rate)
        recording = Recording(
            path,
            diagnostic,
            spans,
            channels.read,
            layout.volts_per_count,
            dark,
            channels.grain,
            is_by_channel=True,
        )
        yield RecordedSource(recording, config)


def _channel_names(file: Any) -> Iterator[str]:
    for name in file:
        match = CHANNEL_NAME.fullmatch(name)
        is_channel = match and (name.startswith("ECEI_") or match[1] in _DIII_D)
        if is_channel and hasattr(file.get(name), "shape"):
            yield name


def _time_base(
    path: Path, file: Any, n_samples: int, attributes: Mapping[str, Any], config: SourceConfig
) -> dict[str, float]:
    """TIME overrules the attributes, whose rate fluctana has rounded to whole kHz."""
    if getattr(file.get("TIME"), "shape", None) != (n_samples,):
        return {}
    time = as_variable("TIME", file["TIME"])
    units = config.time_units or stated_units(time)
    t_start, rate = read_time_axis(time, path, units, config.sample_rate)
    stated = as_number(attributes.get("SampleRate"))
    is_same = math.isclose(stated, rate, rel_tol=1e-6)
    return {"TriggerTime": t_start, "SampleRate": stated if is_same else rate}


def _is_in_volts(channels: ChannelDatasets) -> bool:
    """fluctana's first caches kept the floats that MDSplus gave."""
    if channels.dtype.kind != "f":
        return False
    middle = channels.n_samples // 2
    samples = channels.read(
        range(len(channels.cells)), middle, min(middle + 100, channels.n_samples)
    )
    return not (np.abs(samples[np.isfinite(samples)]) > _MOST_VOLTS).any()


def _positions(channels: ChannelDatasets) -> Any:
    positions = np.array(
        [[as_number(it.attrs.get(key)) for it in channels.datasets] for key in ("RPOS", "ZPOS")]
    )
    return positions if np.isfinite(positions).all() and (positions[0] > 0).all() else None


def _dark_window(usual: tuple[float, float], spans: list[Span], rate: float) -> tuple[float, float]:
    n_samples = sum(span.n_samples for span in within(spans, usual, rate))
    return usual if n_samples >= _LEAST_DARK_SAMPLES else usual_dark_window(spans, rate)
