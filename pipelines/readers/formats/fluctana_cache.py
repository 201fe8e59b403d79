"""The HDF5 files in which fluctana caches ECEI data: KSTAR's from shot 35000, and DIII-D's.

The root has one dataset for each channel, the time in `TIME`, and an item that is named after
the device and holds the ECEI attributes.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from intershot.kernels.spec.arrays import Float64
from intershot.pipelines.config.model import SourceConfig
from intershot.pipelines.core.channels import device_of
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.core.timeline import Span, within
from intershot.pipelines.ecei.calibration import usual_dark_window
from intershot.pipelines.readers.attributes import as_number
from intershot.pipelines.readers.containers.hdf5 import as_variable, is_hdf5, open_file
from intershot.pipelines.readers.ecei import EceiLayout, ecei_diagnostic, trigger_spans
from intershot.pipelines.readers.ecei_hdf5 import (
    CHANNEL_NAME,
    ChannelDatasets,
    ReadEach,
    read_each_from,
)
from intershot.pipelines.readers.recording import Recording
from intershot.pipelines.readers.timing import read_times

NAME = "fluctana cache"
_LAYOUT = EceiLayout(
    NAME, hz_per_rate_unit=1, amps_per_current_unit=1e3, volts_per_count=1e-6, usual_shot=35_000
)
_DIII_D_DEVICES = ("LFS", "HFS")
# The dark windows in s, which are used if the record has enough samples there.
_KSTAR_DARK_WINDOW = (-0.08, -0.02)
_DIII_D_DARK_WINDOW = (-0.04, -0.01)
_MIN_DARK_SAMPLES = 100
# This tells volts from microvolts: no digitiser reaches 50 V, and 50 uV is below the noise.
_MAX_VOLTS = 50


def recognises(location: str) -> bool:
    if not is_hdf5(Path(location)):
        return False
    with open_file(Path(location)) as file:
        return is_layout_of(file)


def is_layout_of(file: Any) -> bool:
    first = next(_channel_names(file), None)
    if first is None:
        return False
    return "TIME" in file or device_of(first).removeprefix("ECEI_") in file


@contextmanager
def open_recording(location: str, config: SourceConfig) -> Iterator[Recording]:
    path = Path(location)
    with open_file(path) as file, path.open("rb", buffering=0) as raw:
        yield recording_of(path, file, partial(read_each_from, raw), config)


def recording_of(path: Path, file: Any, read_each: ReadEach, config: SourceConfig) -> Recording:
    """Describe an open h5py `file`, which may be remote."""
    found = {name: file[name] for name in _channel_names(file)}
    channels = ChannelDatasets(path, file, read_each, found)
    attributes = dict(file[channels.device].attrs) if channels.device in file else {}
    attributes |= _time_attributes(path, file, channels.n_samples, attributes, config)
    is_diii_d = channels.device in _DIII_D_DEVICES
    layout = replace(_LAYOUT, volts_per_count=1) if _is_in_volts(channels) else _LAYOUT
    diagnostic = ecei_diagnostic(
        config,
        layout,
        attributes,
        device=channels.device,
        cells=channels.cells,
        dtype=channels.dtype,
        # The positions in a DIII-D file are placeholders.
        positions=None if is_diii_d else _stated_positions(channels),
    ).with_notes(*channels.notes)
    rate = diagnostic.sample_rate
    spans = trigger_spans(attributes, rate, channels.n_samples, str(path))
    preferred = _DIII_D_DARK_WINDOW if is_diii_d else _KSTAR_DARK_WINDOW
    return Recording(
        path,
        diagnostic,
        spans,
        channels.read,
        volts_per_count=layout.volts_per_count,
        dark_window=_dark_window(preferred, spans, rate),
        block_size=channels.block_size,
        is_by_channel=True,
        plain=channels.plain,
        is_seekable=True,
    )


def _channel_names(file: Any) -> Iterator[str]:
    """List the root's datasets with names like ECEI_GT1203, or like LFS0301 for DIII-D."""
    for name in file:
        match = CHANNEL_NAME.fullmatch(name)
        is_channel = match and (name.startswith("ECEI_") or match[1] in _DIII_D_DEVICES)
        if is_channel and hasattr(file.get(name), "shape"):
            yield name


def _time_attributes(
    path: Path, file: Any, n_samples: int, attributes: Mapping[str, Any], config: SourceConfig
) -> dict[str, float]:
    """Derive TriggerTime and SampleRate from the dataset TIME, if it fits the samples.

    They overrule the file's own attributes, whose rate fluctana has rounded to whole kHz.
    """
    if getattr(file.get("TIME"), "shape", None) != (n_samples,):
        return {}
    time = as_variable("TIME", file["TIME"])
    timing = read_times(time, path, config)
    if timing.restarts:
        raise InputError(
            f"'TIME' in {path} is not evenly spaced: it jumps at sample {timing.restarts[0][0]}. "
            "If the samples are evenly spaced all the same, set source.sample_rate (Hz)."
        )
    t_start, rate = timing.t_start, timing.sample_rate
    stated = as_number(attributes.get("SampleRate"))
    is_same = math.isclose(stated, rate, rel_tol=1e-6)
    return {"TriggerTime": t_start, "SampleRate": stated if is_same else rate}


def _is_in_volts(channels: ChannelDatasets) -> bool:
    """Recognise an early cache, which has the volts that MDSplus gave and not microvolts."""
    if channels.dtype.kind != "f":
        return False
    start = channels.n_samples // 2
    stop = min(start + 100, channels.n_samples)
    samples = channels.read(range(len(channels.cells)), start, stop)
    return not (np.abs(samples[np.isfinite(samples)]) > _MAX_VOLTS).any()


def _stated_positions(channels: ChannelDatasets) -> Float64 | None:
    """Return R and z from the datasets' attributes, if every channel has plausible ones."""
    radii = [as_number(dataset.attrs.get("RPOS")) for dataset in channels.datasets]
    heights = [as_number(dataset.attrs.get("ZPOS")) for dataset in channels.datasets]
    positions = np.array([radii, heights])
    return positions if np.isfinite(positions).all() and min(radii) > 0 else None


def _dark_window(
    preferred: tuple[float, float], spans: list[Span], rate: float
) -> tuple[float, float]:
    n_samples = sum(span.n_samples for span in within(spans, preferred, rate))
    return preferred if n_samples >= _MIN_DARK_SAMPLES else usual_dark_window(spans, rate)
